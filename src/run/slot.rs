//! One tensor of a run: where its data is, and the way that it takes to or from TensorRT.

use nvinfer_model::DataType;

use super::OwnedBuffer;
use super::nan::NanCheck;
use crate::engine::Port;
use crate::error::{Error, Result, TensorFault};
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Buffer, Device, Layout, Place, Staging, StreamRef, copy, normalise};
use crate::shape::{Shape, ShapeRange};

/// TensorRT requires this of every address.
const ALIGNMENT: CUdeviceptr = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Route {
    /// What TensorRT is given.
    pub address: CUdeviceptr,
    bytes: usize,
    copy: Copy,
}

/// What is copied to the route's address before the run, for an input, or from it afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Copy {
    #[default]
    Nothing,
    /// The slot's own pinned memory.
    Staged(*mut u8),
    /// The caller's pinned memory.
    Pinned(*mut u8),
    /// Device memory that TensorRT cannot use itself.
    Device(CUdeviceptr),
    /// Nothing, since TensorRT writes this shape tensor to the slot's pinned memory.
    InPlace(*mut u8),
}

/// Where a tensor's data is.
#[derive(Default)]
pub(super) struct Storage {
    /// The caller's buffer: one that a call has borrowed, or the memory of `owned`.
    pub buffer: Option<Buffer>,
    pub owned: Option<Box<dyn OwnedBuffer>>,
    /// Whether the caller has had `owned` since `buffer` was read from it.
    pub is_lent: bool,
    /// Whether a run has used `owned` since then.
    pub is_in_use: bool,
    pub staging: Staging,
    /// How many bytes of `staging` hold an input, if it was given one.
    pub filled: Option<usize>,
    /// Whether they are still to be uploaded.
    pub is_on_host: bool,
}

#[derive(Default)]
pub(super) struct Slot {
    pub storage: Storage,
    pub shape: Shape,
    /// For an input, whether `shape` was given. For an output, whether TensorRT has told it.
    pub has_shape: bool,
    /// The elements of an input that is a shape tensor.
    pub values: Vec<i64>,
    pub stays_on_device: bool,
    /// Whether a run has written this output.
    pub has_result: bool,
    pub route: Route,
    /// For an output that must not reach the host with a NaN.
    nan_check: Option<NanCheck>,
    checks_nan: bool,
}

impl Slot {
    /// Has `write` put an input into the slot's own memory on the host.
    ///
    /// # Safety
    /// No run is in flight.
    pub unsafe fn stage(
        &mut self,
        port: &Port,
        device: Device,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let bytes = port.bytes(&self.shape);
        self.storage.filled = None;
        let staged = &mut self.storage.staging.host(device, bytes)?.bytes_mut()[..bytes];
        write(staged);
        self.values.clear();
        if port.is_shape_tensor && port.info.data_type() == DataType::I64 {
            self.values.extend(staged.as_chunks().0.iter().map(|&it| i64::from_ne_bytes(it)));
        } else if port.is_shape_tensor {
            let values = staged.as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it));
            self.values.extend(values.map(i64::from));
        }
        (self.storage.filled, self.storage.is_on_host) = (Some(bytes), true);
        Ok(())
    }

    pub fn too_short(&self, given: usize, port: &Port) -> Error {
        port.error(TensorFault::Length { given, shape: Box::new(ShapeRange::fixed(&self.shape)) })
    }

    /// The bytes of the shape, for which the caller's buffer must have room.
    fn checked_bytes(&self, port: &Port) -> Result<usize> {
        match self.storage.buffer {
            Some(Buffer { layout: Layout::Exactly(shape), .. }) if shape != Some(self.shape) => {
                Err(port.error(TensorFault::OtherShape { shape: self.shape.to_vec() }))
            }
            Some(buffer) if buffer.len < self.shape.volume() => {
                Err(self.too_short(buffer.len, port))
            }
            _ => Ok(port.bytes(&self.shape)),
        }
    }

    /// Chooses the route of an input. No run may be in flight if its staging memory is too small.
    pub fn route_input(&mut self, port: &Port, device: Device) -> Result<()> {
        let bytes = self.checked_bytes(port)?;
        let Storage { buffer, owned, staging, filled, is_on_host, .. } = &mut self.storage;
        // An input that the engine updates in place must not be one that is only borrowed.
        let is_updated = port.alias.is_some();
        let copy = match buffer.map(|buffer| buffer.place) {
            // An empty buffer's address may be null, which TensorRT refuses.
            _ if bytes == 0 => Copy::Nothing,
            Some(Place::Device { address, .. }) if !is_updated || owned.is_some() => {
                if address % ALIGNMENT == 0 {
                    self.route = Route { address, bytes, copy: Copy::Nothing };
                    return Ok(());
                } else if is_updated {
                    let reason =
                        "it is updated in place, so its buffer must be aligned to 256 bytes";
                    return Err(port.error(TensorFault::Unusable { reason }));
                }
                Copy::Device(address)
            }
            Some(Place::Device { address, .. }) => Copy::Device(address),
            Some(Place::Pinned(start, _)) => Copy::Pinned(start),
            _ if *is_on_host => Copy::Staged(staging.host(device, bytes)?.as_ptr()),
            _ if filled.is_none_or(|filled| filled < bytes) => {
                let stream = StreamRef::per_thread(device);
                // SAFETY: the memory holds `bytes`, and the stream is waited for.
                unsafe { stream.clear(staging.device(device, bytes)?, bytes)? };
                stream.synchronize()?;
                *filled = Some(bytes);
                Copy::Nothing
            }
            _ => Copy::Nothing,
        };
        // All that was written is uploaded, since a later run may have a larger shape.
        let bytes = if let Copy::Staged(_) = copy { filled.unwrap_or(bytes) } else { bytes };
        self.route = Route { address: staging.device(device, bytes)?, bytes, copy };
        Ok(())
    }

    /// Chooses the route of an output, likewise. `written_at` is where TensorRT is bound to write it.
    pub fn route_output(
        &mut self,
        port: &Port,
        device: Device,
        written_at: Option<CUdeviceptr>,
    ) -> Result<()> {
        let bytes = self.checked_bytes(port)?;
        let Storage { buffer, staging, .. } = &mut self.storage;
        let copy = match buffer.map(|buffer| buffer.place) {
            _ if port.is_shape_tensor => Copy::InPlace(staging.host(device, bytes)?.as_ptr()),
            _ if bytes == 0 => Copy::Nothing,
            Some(Place::Device { address, .. })
                if address % ALIGNMENT == 0 && written_at.is_none() =>
            {
                self.route = Route { address, bytes, copy: Copy::Nothing };
                return Ok(());
            }
            Some(Place::Device { address, .. }) => Copy::Device(address),
            Some(Place::Pinned(start, _)) => Copy::Pinned(start),
            None if self.stays_on_device && written_at.is_some() && port.alias.is_none() => {
                Copy::Device(staging.device(device, bytes)?)
            }
            None if self.stays_on_device => Copy::Nothing,
            _ => Copy::Staged(staging.host(device, bytes)?.as_ptr()),
        };
        let address = written_at.map_or_else(|| staging.device(device, bytes), Ok)?;
        self.route = Route { address, bytes, copy };
        if self.checks_nan && self.host_copy().is_some() {
            self.nan_check = self.nan_check.take().or_else(|| NanCheck::new(port.info.data_type()));
        }
        self.nan_check.as_mut().map_or(Ok(()), |check| check.prepare(device, bytes))
    }

    pub fn set_nan_check(&mut self, is_wanted: bool) {
        self.checks_nan = is_wanted;
    }

    fn nan_check(&self) -> Option<&NanCheck> {
        self.nan_check.as_ref().filter(|_| self.checks_nan)
    }

    /// The pinned memory that the route copies from or to, and the bytes.
    pub fn host_copy(&self) -> Option<(*mut u8, usize)> {
        match self.route.copy {
            Copy::Staged(host) | Copy::Pinned(host) => Some((host, self.route.bytes)),
            _ => None,
        }
    }

    /// Where TensorRT is to write this output, which is a shape tensor.
    pub fn host_address(&self) -> *mut u8 {
        if let Copy::InPlace(host) = self.route.copy { host } else { std::ptr::null_mut() }
    }

    /// Whether its copy can be part of a graph. The caller's memory may be freed, and other memory
    /// may land at its address, so copies of that are enqueued.
    pub fn has_own_copy(&self) -> bool {
        matches!(self.route.copy, Copy::Staged(_))
    }

    /// All that a captured graph remembers of this tensor besides its shape.
    pub fn graph_key(&self, with_copies: bool) -> [u64; 3] {
        match with_copies && self.has_own_copy() {
            true => {
                let size = 2 * self.route.bytes as u64 + u64::from(self.checks_nan);
                [self.route.address, self.storage.staging.id(), size]
            }
            false => [self.route.address, 0, 0],
        }
    }

    /// Enqueues the route's copy, if it has one, and the search for NaN in a large output.
    ///
    /// # Safety
    /// The slot was routed for this run, and is left alone until the stream has done the copy.
    pub unsafe fn enqueue_copy(&self, port: &Port, stream: StreamRef) -> Result<()> {
        let Route { address, bytes, copy } = self.route;
        // SAFETY: routing saw to it that both ends hold `bytes`.
        unsafe {
            match (copy, port.is_input) {
                (Copy::Nothing | Copy::InPlace(_), _) => Ok(()),
                (Copy::Staged(host) | Copy::Pinned(host), true) => {
                    stream.upload(address, host, bytes)
                }
                (Copy::Staged(host) | Copy::Pinned(host), false) => {
                    if let Some(check) = self.nan_check() {
                        check.enqueue(stream, address, bytes, self.shape.volume())?;
                    }
                    stream.download(host, address, bytes)
                }
                (Copy::Device(theirs), true) => stream.copy(address, theirs, bytes),
                (Copy::Device(theirs), false) => stream.copy(theirs, address, bytes),
            }
        }
    }

    /// Makes an output that has reached the host valid, hands it over to the caller's slice if there
    /// is one, and then checks it for NaN.
    ///
    /// # Safety
    /// The run is over, and the route's memory and the buffer are still the slot's to write.
    pub unsafe fn deliver(&mut self, port: &Port) -> Result<()> {
        let (Copy::Staged(host) | Copy::Pinned(host) | Copy::InPlace(host)) = self.route.copy
        else {
            return Ok(());
        };
        // SAFETY: routing saw to it that the memory holds these bytes.
        let bytes = unsafe { std::slice::from_raw_parts_mut(host, self.route.bytes) };
        normalise(port.info.data_type(), bytes);
        if let Some(Buffer { place: Place::Host(to) | Place::Pinned(to, _), .. }) =
            self.storage.buffer
            && to != host
        {
            // SAFETY: routing checked the buffer's length, and the bytes are valid elements.
            copy::copy(unsafe { std::slice::from_raw_parts_mut(to, bytes.len()) }, bytes);
        }
        let fails = self.nan_check().is_some_and(|check| check.fails(bytes));
        self.nan_check.iter_mut().for_each(NanCheck::clear);
        if fails { Err(port.error(TensorFault::Nan)) } else { Ok(()) }
    }

    /// The output of the last run, if that came to the slot's own memory on the host.
    pub fn kept(&self) -> Option<&[u8]> {
        match self.route.copy {
            _ if self.storage.buffer.is_some() || !self.has_result => None,
            Copy::Staged(_) | Copy::InPlace(_) => {
                self.storage.staging.host_bytes().get(..self.route.bytes)
            }
            _ => (self.route.bytes == 0).then_some(&[]),
        }
    }
}
