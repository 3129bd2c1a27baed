//! The state of a set of bindings: a slot for each tensor, and the run that may be using them.

use std::ops::Range;

use super::slot::{Route, Slot};
use crate::engine::Engine;
use crate::error::{Result, TensorFault};
use crate::gpu::{Buffer, Event, Input, Layout, Place, Stream, copy};

pub(super) struct Tensors {
    pub slots: Vec<Slot>,
    /// The stream on which the last run ends, until that has been waited for.
    pub pending: Option<Stream>,
    /// Whether the outputs of that run are still to be delivered.
    pub is_undelivered: bool,
    /// Marks the end of a submitted run.
    pub done: Event,
    pub engine: Engine,
}

// SAFETY: the raw pointers are to memory that the slots own, or to a caller's buffers, which are
// used only within the call that borrowed them. Nothing is changed through a shared reference.
unsafe impl Send for Tensors {}
// SAFETY: as above.
unsafe impl Sync for Tensors {}

impl Tensors {
    pub fn new(engine: &Engine) -> Result<Self> {
        for port in &engine.0.ports {
            if let Some(reason) = port.obstacle {
                return Err(port.error(TensorFault::Unusable { reason }));
            }
        }
        Ok(Tensors {
            slots: engine.0.ports.iter().map(|_| Slot::default()).collect(),
            pending: None,
            is_undelivered: false,
            done: Event::new(engine.device())?,
            engine: engine.clone(),
        })
    }

    /// The index of an input or an output.
    pub fn find(&self, name: &str) -> Result<usize> {
        let ports = &self.engine.0.ports;
        ports.iter().position(|port| port.info.name() == name).ok_or_else(|| {
            let known = ports.iter().map(|port| port.info.name().to_owned()).collect();
            TensorFault::Unknown { role: "input or output", known }.of(name)
        })
    }

    /// `buffer` in the terms of the tensor `index`, if it suits that.
    pub fn checked(&self, index: usize, buffer: Buffer) -> Result<Buffer> {
        let port = &self.engine.0.ports[index];
        port.check_type(buffer.data_type)?;
        Err(port.error(match buffer.place {
            _ if buffer.layout == Layout::Scattered => TensorFault::NotContiguous,
            Place::Device { .. } if port.is_shape_tensor => TensorFault::NotOnHost,
            Place::Device { context, .. } if context != self.engine.device().context() => {
                TensorFault::OtherDevice
            }
            _ => return Ok(buffer.holding(port.info.data_type())),
        }))
    }

    /// Gives the tensor `index` its shape in `profiles`, and its data. That is copied if it is in
    /// pageable memory or is not to be borrowed.
    ///
    /// # Safety
    /// No run is in flight. With `borrows`, the data outlives the next run and the slot's use of it.
    pub unsafe fn set_input(
        &mut self,
        index: usize,
        input: Input,
        profiles: Range<usize>,
        borrows: bool,
    ) -> Result<()> {
        let buffer = self.checked(index, input.buffer)?;
        let (port, slot) = (&self.engine.0.ports[index], &mut self.slots[index]);
        let shape = port.fit(input.shape, buffer.len, profiles)?;
        let host = match buffer.place {
            Place::Pinned(..) | Place::Device { .. } if borrows && !port.is_shape_tensor => None,
            Place::Host(start) | Place::Pinned(start, _) => Some(start),
            Place::Device { .. } => {
                let reason = "only host data is written to bindings; bind a device buffer instead";
                return Err(port.error(TensorFault::Unusable { reason }));
            }
        };
        (slot.shape, slot.has_shape) = (shape, true);
        slot.storage.buffer = host.is_none().then_some(buffer);
        let Some(start) = host else { return Ok(()) };
        // SAFETY: the input is borrowed and fits the shape, so it cannot be the slot's own memory.
        unsafe {
            let write = |to: &mut [u8]| copy::copy(to, std::slice::from_raw_parts(start, to.len()));
            slot.stage(port, self.engine.device(), write)
        }
    }

    /// Reads the buffers that their owner has had meanwhile, and checks that each input has data.
    pub fn check_inputs(&mut self, profiles: Range<usize>) -> Result<()> {
        for index in 0..self.slots.len() {
            let storage = &mut self.slots[index].storage;
            if let Some(owned) = storage.owned.as_mut().filter(|_| storage.is_lent) {
                let view = owned.view().buffer;
                self.slots[index].storage.buffer = Some(self.checked(index, view)?);
                self.slots[index].storage.is_lent = false;
            }
            let (port, slot) = (&self.engine.0.ports[index], &mut self.slots[index]);
            match (slot.storage.buffer, slot.storage.filled) {
                _ if !port.is_input => {}
                (Some(buffer), _) if !slot.has_shape => {
                    slot.shape = port.fit(None, buffer.len, profiles.clone())?;
                }
                (Some(_), _) => {}
                (None, Some(filled)) if filled >= port.bytes(&slot.shape) => {}
                (None, _) if slot.stays_on_device && !slot.storage.is_on_host => {
                    if !slot.has_shape {
                        let largest = port.range.max.iter().product();
                        slot.shape = port.fit(None, largest, profiles.clone())?;
                    }
                }
                (None, Some(filled)) => {
                    let size = port.info.data_type().size().unwrap_or(1);
                    return Err(slot.too_short(filled / size, port));
                }
                (None, None) => return Err(port.error(TensorFault::Missing)),
            }
        }
        Ok(())
    }

    /// Chooses each route, but not that of an output whose size `is_unknown` until the run.
    pub fn route(&mut self, is_unknown: impl Fn(usize) -> bool) -> Result<()> {
        let (ports, device) = (&self.engine.0.ports, self.engine.device());
        if let Some(stream) = &self.pending
            && ports.iter().zip(&self.slots).enumerate().any(|(index, (port, slot))| {
                let bytes = port.bytes(&slot.shape);
                let needs_zeros = port.is_input && slot.storage.filled.is_some_and(|it| it < bytes);
                is_unknown(index) || needs_zeros || slot.storage.staging.may_replace(bytes)
            })
        {
            stream.synchronize()?;
        }
        for (port, slot) in ports.iter().zip(&mut self.slots).filter(|(port, _)| port.is_input) {
            slot.route_input(port, device)?;
        }
        for (index, port) in ports.iter().enumerate().filter(|(_, port)| !port.is_input) {
            let updated = port.alias.map(|input| &self.slots[input]);
            let written_at = updated.map(|input| input.route.address);
            let follows_input = updated.is_some_and(|input| {
                let is_bound = matches!(
                    input.storage.buffer,
                    Some(Buffer { place: Place::Device { .. }, .. })
                );
                input.stays_on_device || input.storage.owned.is_some() && is_bound
            });
            let slot = &mut self.slots[index];
            slot.stays_on_device |= follows_input;
            slot.has_shape = !is_unknown(index);
            if slot.has_shape {
                slot.route_output(port, device, written_at)?;
            } else {
                slot.route = Route::default();
            }
        }
        Ok(())
    }

    /// Gives up the last run's outputs, which may still be on their way.
    pub fn forget_results(&mut self) {
        for (port, slot) in self.engine.0.ports.iter().zip(&mut self.slots) {
            slot.has_result = false;
            slot.has_shape &= port.is_input;
        }
    }

    /// Takes note of a run that ends on `stream`.
    pub fn launched(&mut self, stream: &Stream) {
        (self.pending, self.is_undelivered) = (Some(stream.clone()), true);
        for (port, slot) in self.engine.0.ports.iter().zip(&mut self.slots) {
            slot.has_result = !port.is_input;
            slot.storage.is_in_use = true;
            slot.storage.is_on_host &= port.bytes(&slot.shape) == 0;
            if let Some(Buffer { place: Place::Device { stream, .. }, .. }) =
                &mut slot.storage.buffer
            {
                *stream = None;
            }
        }
    }

    /// Waits for the last run, and delivers its outputs if that has not been done.
    pub fn finish(&mut self) -> Result<()> {
        self.pending.iter().try_for_each(Stream::synchronize)?;
        self.deliver()
    }

    /// The same for a run that is known to be over.
    pub fn deliver(&mut self) -> Result<()> {
        self.pending = None;
        if !std::mem::take(&mut self.is_undelivered) {
            return Ok(());
        }
        let outputs = self.engine.0.ports.iter().zip(&mut self.slots);
        let outputs = outputs.filter(|(_, slot)| slot.has_result);
        // SAFETY: the run is over. Whoever takes host memory from a slot comes here first.
        let delivered = outputs.map(|(port, slot)| unsafe { slot.deliver(port) });
        // All are delivered, even after one with a NaN.
        delivered.reduce(Result::and).unwrap_or(Ok(()))
    }
}

impl Drop for Tensors {
    fn drop(&mut self) {
        // cudarc makes its context current as it drops a buffer.
        let _current = self.engine.device().enter();
        if let Some(Err(error)) = self.pending.as_ref().map(Stream::synchronize) {
            log::warn!("{error}");
        }
        self.slots.clear();
    }
}
