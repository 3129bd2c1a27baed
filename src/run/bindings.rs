//! The inputs and outputs of a run, owned apart from any context.

use std::any::{Any, type_name};
use std::fmt;

use nvinfer_model::{DataType, Tensor};

use super::tensors::Tensors;
use super::{Outputs, OwnedBuffer};
use crate::engine::Engine;
use crate::error::{Result, TensorFault};
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Buffer, Input, Place, StreamRef, normalise};
use crate::shape::Shape;

/// The inputs and outputs of an engine, with the memory that holds them. Any
/// [`Context`](super::Context) of that engine can run them, without waiting.
///
/// ```no_run
/// # fn run(engine: &nvinfer::Engine, pixels: &[f32]) -> nvinfer::Result<()> {
/// let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
/// bindings.write("image", pixels)?;
/// let running = context.submit(bindings)?;
/// // The CPU is free here.
/// let mut bindings = running.wait()?;
/// let logits: &[f32] = bindings.outputs()?.get("logits")?;
/// # Ok(()) }
/// ```
///
/// | an input or output that is | is in | and each run |
/// |---|---|---|
/// | [written](Self::write), or an output that is left alone | memory of the bindings | uploads it if it is new, or downloads it |
/// | [bound](Self::bind) | your buffer | uses a device buffer in place, and copies a pinned one |
/// | [kept on the device](Self::keep_on_device) | device memory of the bindings | uses it in place |
///
/// While a run is in flight, a method that touches host memory waits for it, and so does dropping.
/// Device buffers are handed out at once, and whatever uses them next is ordered after the run.
pub struct Bindings(pub(super) Box<Tensors>);

impl Engine {
    /// Bindings with no data yet.
    pub fn bindings(&self) -> Result<Bindings> {
        Ok(Bindings(Box::new(Tensors::new(self)?)))
    }
}

fn unusable<T>(name: &str, reason: &'static str) -> Result<T> {
    Err(TensorFault::Unusable { reason }.of(name))
}

impl Bindings {
    /// Copies host data to the input `name`, for all later runs. It takes the place of a bound buffer.
    pub fn write<'a>(&mut self, name: &str, data: impl Into<Input<'a>>) -> Result<()> {
        let (tensors, data) = (&mut *self.0, data.into());
        let index = tensors.engine.find(name, true)?;
        let (_current, profiles) =
            (tensors.engine.device().enter()?, tensors.engine.optimization_profiles().len());
        tensors.finish()?;
        // SAFETY: the run is over, and nothing is borrowed.
        unsafe { tensors.set_input(index, data, 0..profiles, false)? };
        tensors.slots[index].storage.owned = None;
        Ok(())
    }

    /// Like [`write`](Self::write), with no copy: `fill` writes the bytes of an input of this `shape`
    /// straight to the pinned memory that is uploaded. They start as what was there before.
    pub fn fill(
        &mut self,
        name: &str,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (index, _current) = (self.0.engine.find(name, true)?, self.0.engine.device().enter()?);
        self.0.finish()?;
        self.set_shape(name, shape)?;
        let Tensors { engine, slots, .. } = &mut *self.0;
        let (port, slot) = (&engine.0.ports[index], &mut slots[index]);
        (slot.storage.buffer, slot.storage.owned) = (None, None);
        let write = |bytes: &mut [u8]| {
            fill(bytes);
            normalise(port.info.data_type(), bytes);
        };
        // SAFETY: the run is over.
        unsafe { slot.stage(port, engine.device(), write) }
    }

    /// Gives the input or output `name` a buffer, in place of any that it had.
    ///
    /// An input's shape follows from the buffer's length, unless [`set_shape`](Self::set_shape) is
    /// called afterwards. An output's buffer may be longer than the output.
    pub fn bind(&mut self, name: &str, mut buffer: impl OwnedBuffer) -> Result<()> {
        let (index, _current) = (self.0.find(name)?, self.0.engine.device().enter()?);
        self.0.checked(index, buffer.view().buffer)?;
        let port = &self.0.engine.0.ports[index];
        if port.is_shape_tensor && port.is_input {
            return unusable(name, "it is a shape tensor, whose values are given by `write`");
        }
        self.hand_over(index)?;
        let slot = &mut self.0.slots[index];
        (slot.has_shape, slot.has_result) = (false, false);
        let storage = &mut slot.storage;
        (storage.filled, storage.is_on_host) = (None, false);
        (storage.is_lent, storage.buffer) = (true, None);
        storage.owned = Some(Box::new(buffer));
        Ok(())
    }

    /// Gives the input `name` a shape, which may take less than all of its data.
    pub fn set_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let index = self.0.engine.find(name, true)?;
        let port = &self.0.engine.0.ports[index];
        let length = Shape::new(shape).map_or(0, |shape| shape.volume());
        let slot = &mut self.0.slots[index];
        (slot.shape, slot.has_shape) = (port.fit(Some(shape), length, 0..0)?, true);
        Ok(())
    }

    /// Leaves the input or output `name` in device memory of the bindings, at its
    /// [`address`](Self::address). An output is then not downloaded.
    ///
    /// An input that was never written starts as zeros, in its largest shape unless it is given one.
    /// It becomes zeros again whenever its shape outgrows its data.
    pub fn keep_on_device(&mut self, name: &str) -> Result<()> {
        let index = self.0.find(name)?;
        if self.0.engine.0.ports[index].is_shape_tensor {
            return Err(TensorFault::NotOnHost.of(name));
        }
        self.0.slots[index].stays_on_device = true;
        Ok(())
    }

    /// Makes the last run's `output` the next run's `input`, with its shape. The two swap their
    /// memory, so nothing is copied and nothing is waited for.
    ///
    /// The output must be [kept on the device](Self::keep_on_device), or bound to a device buffer.
    ///
    /// ```no_run
    /// # fn run(engine: &nvinfer::Engine, start: &[f32]) -> nvinfer::Result<()> {
    /// let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    /// bindings.write("state", start)?;
    /// bindings.keep_on_device("next")?;
    /// for _ in 0..1000 {
    ///     context.enqueue(&mut bindings)?;
    ///     bindings.feed_back("next", "state")?;
    /// }
    /// let end = bindings.read("state")?;
    /// # Ok(()) }
    /// ```
    pub fn feed_back(&mut self, output: &str, input: &str) -> Result<()> {
        let Tensors { engine, slots, .. } = &mut *self.0;
        let (from, to) = (engine.find(output, false)?, engine.find(input, true)?);
        let (source, target) = (&engine.0.ports[from], &engine.0.ports[to]);
        target.check_type(source.info.data_type())?;
        let [given, taken] = slots.get_disjoint_mut([from, to]).expect("an input is no output");
        let is_on_device = match given.storage.buffer {
            Some(buffer) => matches!(buffer.place, Place::Device { .. }),
            None => given.stays_on_device,
        };
        if !given.has_result {
            return unusable(output, "no run has written it since it was last bound or fed back");
        } else if source.alias == Some(to) {
            return Ok(());
        } else if !is_on_device || source.alias.is_some() || target.is_shape_tensor {
            return unusable(output, "only an output in device memory of its own can be fed back");
        }
        taken.shape = target.fit(Some(&given.shape), given.shape.volume(), 0..0)?;
        std::mem::swap(&mut given.storage, &mut taken.storage);
        (taken.has_shape, given.has_result) = (true, false);
        taken.storage.filled = Some(source.bytes(&given.shape));
        (taken.storage.is_on_host, given.storage.is_on_host) = (false, false);
        given.stays_on_device = true;
        Ok(())
    }

    /// The buffer that is bound to `name`, to read, to fill, or to pass to a kernel.
    pub fn buffer<B: OwnedBuffer>(&mut self, name: &str) -> Result<&mut B> {
        let index = self.bound::<B>(name)?;
        let owned: &mut dyn Any =
            self.0.slots[index].storage.owned.as_deref_mut().expect("it is bound");
        Ok(owned.downcast_mut().expect("it has this type"))
    }

    /// Takes back the buffer that is bound to `name`.
    pub fn take<B: OwnedBuffer>(&mut self, name: &str) -> Result<B> {
        let index = self.bound::<B>(name)?;
        let slot = &mut self.0.slots[index];
        (slot.storage.buffer, slot.storage.filled, slot.has_result) = (None, None, false);
        let owned: Box<dyn Any> = slot.storage.owned.take().expect("it is bound");
        Ok(*owned.downcast().expect("it has this type"))
    }

    /// The index of `name`, whose buffer is a `B` and is now ready for its owner.
    fn bound<B: OwnedBuffer>(&mut self, name: &str) -> Result<usize> {
        let index = self.0.find(name)?;
        let owned = self.0.slots[index].storage.owned.as_deref();
        if !owned.is_some_and(|owned| (owned as &dyn Any).is::<B>()) {
            return Err(TensorFault::NotBound { wanted: type_name::<B>() }.of(name));
        }
        let _current = self.0.engine.device().enter()?;
        self.hand_over(index).map(|()| index)
    }

    /// Sees to it that the owner of a bound buffer cannot disturb the run in flight.
    fn hand_over(&mut self, index: usize) -> Result<()> {
        let tensors = &mut *self.0;
        let storage = &mut tensors.slots[index].storage;
        match (storage.buffer, &mut storage.owned, &tensors.pending) {
            (Some(Buffer { place: Place::Pinned(start, _), len, data_type, .. }), ..) => {
                let is_written = storage.is_in_use && data_type == DataType::Bool;
                tensors.finish()?;
                if is_written {
                    // Also for a run whose outputs were given up, and so never delivered.
                    // SAFETY: the buffer is ours and idle, and holds `len` bytes.
                    normalise(data_type, unsafe { std::slice::from_raw_parts_mut(start, len) });
                }
            }
            (_, Some(owned), Some(stream)) if storage.is_in_use => {
                owned.order_after(stream, &tensors.done)?
            }
            _ => {}
        }
        let storage = &mut tensors.slots[index].storage;
        (storage.is_lent, storage.is_in_use) = (true, false);
        Ok(())
    }

    /// Waits for the last run, and gives the outputs that it brought to the host.
    pub fn outputs(&mut self) -> Result<Outputs<'_>> {
        self.0.finish()?;
        Ok(Outputs { engine: &self.0.engine, slots: &self.0.slots })
    }

    /// Waits for the last run, and copies the input or output `name` from wherever it is.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        let (index, device) = (self.0.find(name)?, self.0.engine.device());
        let _current = device.enter()?;
        self.0.finish()?;
        let shape = self.shape(name)?.to_vec();
        let Tensors { engine, slots, done, .. } = &mut *self.0;
        let (port, slot) = (&engine.0.ports[index], &slots[index]);
        if !port.is_input && !slot.has_result {
            return unusable(name, "no run has written it");
        }
        let (data_type, mut bytes) = (port.info.data_type(), vec![0; port.bytes(&slot.shape)]);
        let on_host =
            slot.kept().or(slot.storage.is_on_host.then(|| slot.storage.staging.host_bytes()));
        if let Some(there) = on_host.and_then(|it| it.get(..bytes.len())) {
            return Ok(Tensor::from_bytes(data_type, shape, there)?);
        }
        // An output that is updated in place has no memory of its own.
        let input = port.alias.filter(|_| !port.is_input && slot.storage.owned.is_none());
        let is_result = !port.is_input && input.is_none();
        let storage = &mut slots[input.unwrap_or(index)].storage;
        let view = storage.owned.as_mut().map(|owned| owned.view().buffer.holding(data_type));
        let holds_all = is_result || storage.filled >= Some(bytes.len());
        let stream = StreamRef::per_thread(device);
        let address = match (view, storage.staging.device_address()) {
            (Some(view), _) if view.len < shape.iter().product() => {
                return Err(TensorFault::Missing.of(name));
            }
            (Some(Buffer { place: Place::Host(start) | Place::Pinned(start, _), .. }), _) => {
                // SAFETY: the buffer is ours and idle, and holds as many elements.
                let there = unsafe { std::slice::from_raw_parts(start, bytes.len()) };
                return Ok(Tensor::from_bytes(data_type, shape, there)?);
            }
            (Some(Buffer { place: Place::Device { address, stream: writer, .. }, .. }), _) => {
                writer
                    .map_or(Ok(()), |handle| stream.follow(StreamRef { device, handle }, done))?;
                address
            }
            (None, Some(address)) if holds_all => address,
            (None, _) => return Err(TensorFault::Missing.of(name)),
        };
        // SAFETY: both hold as many bytes, and the stream is waited for.
        unsafe { stream.download(bytes.as_mut_ptr(), address, bytes.len()) }
            .and(stream.synchronize())?;
        normalise(data_type, &mut bytes);
        Ok(Tensor::from_bytes(data_type, shape, &bytes)?)
    }

    /// The shape of an input, or that of an output after a run or
    /// [`Context::prepare`](super::Context::prepare). This does not wait.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        let index = self.0.find(name)?;
        let (port, slot) = (&self.0.engine.0.ports[index], &self.0.slots[index]);
        match slot.has_shape || port.is_input && slot.route.address != 0 {
            true => Ok(&slot.shape),
            false => unusable(name, "its shape is not known before a run, or depends on the data"),
        }
    }

    /// Where a tensor that is [kept on the device](Self::keep_on_device) is, for your own kernels on
    /// the context's [stream](super::Context::stream).
    ///
    /// It is known after a run or [`Context::prepare`](super::Context::prepare), and holds until the
    /// tensor grows or is fed back.
    pub fn address(&self, name: &str) -> Result<CUdeviceptr> {
        let index = self.0.find(name)?;
        let port = &self.0.engine.0.ports[index];
        let slot = &self.0.slots[port.alias.filter(|_| !port.is_input).unwrap_or(index)];
        match slot.storage.staging.device_address() {
            Some(address) if slot.stays_on_device && slot.storage.owned.is_none() => Ok(address),
            _ => unusable(name, "it is not kept on the device, or has not been prepared"),
        }
    }

    /// The engine that they are for.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }
}

impl fmt::Debug for Bindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.engine.0.ports.iter().map(|port| port.info.name());
        f.write_str("Bindings ")?;
        f.debug_map().entries(names.map(|name| (name, self.shape(name).ok()))).finish()
    }
}
