//! The way that one tensor's data takes between the caller and TensorRT.

use super::buffers::{Buffer, Layout, Place};
use super::nan::NanCheck;
use crate::cuda::driver::CUdeviceptr;
use crate::cuda::{DeviceMemory, PinnedMemory, StreamRef};
use crate::engine::Port;
use crate::shape::Shape;
use crate::{DataType, Device, Result, ShapeRange, TensorFault};

/// TensorRT requires this of every address.
const ALIGNMENT: CUdeviceptr = 256;

/// All that a captured graph remembers of one tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Route {
    /// What TensorRT is given.
    pub address: CUdeviceptr,
    bytes: usize,
    copy: Copy,
    /// Counts the allocations, since a new one may land at the old address.
    generation: u64,
}

/// What is copied to `address` before the run, for an input, or from it afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Copy {
    #[default]
    Nothing,
    Pinned(*mut u8),
    /// The caller's device memory, which TensorRT cannot use itself.
    Device(CUdeviceptr),
    /// Nothing, since TensorRT writes this shape tensor to the pinned memory.
    InPlace,
}

#[derive(Default)]
pub(super) struct Slot {
    /// The caller's buffer. It is cleared before each run, and read only during it.
    pub buffer: Option<Buffer>,
    pub shape: Shape,
    /// The elements of an input that is a shape tensor.
    pub values: Vec<i64>,
    pub route: Route,
    /// For an output that must not reach the host with a NaN. A captured graph refers to it.
    pub nan_check: Option<NanCheck>,
    device: Option<DeviceMemory>,
    pinned: Option<PinnedMemory>,
    generation: u64,
}

impl Slot {
    /// Copies an input that is a shape tensor to `values`, and to where TensorRT reads it.
    ///
    /// # Safety
    /// The buffer is still borrowed and has the shape's length, and no run is in flight.
    pub unsafe fn stage_values(&mut self, port: &Port, device: Device) -> Result<()> {
        let Some(Buffer { place: Place::Host(given), .. }) = self.buffer else {
            return Err(port.error(TensorFault::NotOnHost));
        };
        let bytes = port.bytes(&self.shape);
        let pinned = self.pinned_memory(device, bytes)?;
        // SAFETY: both hold `bytes`, and the caller's cannot be this slot's memory.
        let staged = unsafe {
            pinned.copy_from_nonoverlapping(given, bytes);
            std::slice::from_raw_parts(pinned, bytes)
        };
        self.values.clear();
        if port.info.data_type() == DataType::I64 {
            self.values.extend(staged.as_chunks().0.iter().map(|&it| i64::from_ne_bytes(it)));
        } else {
            let values = staged.as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it));
            self.values.extend(values.map(i64::from));
        }
        Ok(())
    }

    /// Where TensorRT finds a shape tensor, once that is staged or prepared.
    pub fn host_address(&self) -> *mut u8 {
        self.pinned.as_ref().map_or(std::ptr::null_mut(), PinnedMemory::as_ptr)
    }

    /// The bytes of the shape, for which the caller's buffer must have room.
    fn checked_bytes(&self, port: &Port) -> Result<usize> {
        match self.buffer {
            Some(Buffer { layout: Layout::Exactly(shape), .. }) if shape != Some(self.shape) => {
                Err(port.error(TensorFault::OtherShape { shape: self.shape.to_vec() }))
            }
            Some(buffer) if buffer.len < self.shape.volume() => {
                let shape = Box::new(ShapeRange::fixed(&self.shape));
                Err(port.error(TensorFault::Length { given: buffer.len, shape }))
            }
            _ => Ok(port.bytes(&self.shape)),
        }
    }

    /// Chooses the route for the buffer and shape, and stages an input from the host.
    ///
    /// # Safety
    /// The buffer is still borrowed, an input's has the shape's length, and no run is in flight.
    pub unsafe fn prepare(&mut self, port: &Port, device: Device) -> Result<()> {
        let bytes = self.checked_bytes(port)?;
        let (address, copy) = match self.buffer.map(|buffer| buffer.place) {
            _ if port.is_shape_tensor => {
                let pinned = self.pinned_memory(device, bytes)?;
                let copy = if port.is_input { Copy::Pinned(pinned) } else { Copy::InPlace };
                (self.device_memory(device, bytes)?, copy)
            }
            // An empty buffer's address may be null, which TensorRT refuses.
            _ if bytes == 0 => (self.device_memory(device, 0)?, Copy::Nothing),
            Some(Place::Device { address, .. }) if address % ALIGNMENT == 0 => {
                (address, Copy::Nothing)
            }
            Some(Place::Device { address, .. }) => {
                (self.device_memory(device, bytes)?, Copy::Device(address))
            }
            host => {
                let (address, pinned) =
                    (self.device_memory(device, bytes)?, self.pinned_memory(device, bytes)?);
                if let (true, Some(Place::Host(values))) = (port.is_input, host) {
                    // SAFETY: both hold `bytes`, and the caller's cannot be this slot's memory.
                    unsafe { pinned.copy_from_nonoverlapping(values, bytes) };
                }
                (address, Copy::Pinned(pinned))
            }
        };
        self.set_route(device, address, bytes, copy)
    }

    fn set_route(
        &mut self,
        device: Device,
        address: CUdeviceptr,
        bytes: usize,
        copy: Copy,
    ) -> Result<()> {
        self.route = Route { address, bytes, copy, generation: self.generation };
        match (copy, &mut self.nan_check) {
            (Copy::Pinned(_), Some(check)) => check.prepare(device, bytes),
            _ => Ok(()),
        }
    }

    /// Chooses the route for an output that TensorRT is writing to `address`, and enqueues its copy.
    ///
    /// # Safety
    /// `address` holds the shape's bytes. It, the slot and its buffer are left alone until the stream
    /// has done the copy, and no earlier copy is in flight.
    pub unsafe fn fetch(
        &mut self,
        port: &Port,
        address: CUdeviceptr,
        stream: StreamRef,
    ) -> Result<()> {
        let bytes = self.checked_bytes(port)?;
        let copy = match self.buffer.map(|buffer| buffer.place) {
            _ if bytes == 0 => Copy::Nothing,
            Some(Place::Device { address, .. }) => Copy::Device(address),
            _ => Copy::Pinned(self.pinned_memory(stream.device, bytes)?),
        };
        self.set_route(stream.device, address, bytes, copy)?;
        // SAFETY: both ends hold the route's bytes, and the caller vouches for the rest.
        unsafe { self.enqueue_copy(port, stream) }
    }

    fn device_memory(&mut self, device: Device, bytes: usize) -> Result<CUdeviceptr> {
        if let Some(memory) = self.device.as_ref().filter(|memory| memory.len() >= bytes) {
            return Ok(memory.address());
        }
        // The old memory goes first, so that the peak is not the sum of the two.
        (self.device, self.generation) = (None, self.generation + 1);
        Ok(self.device.insert(DeviceMemory::new(device, bytes)?).address())
    }

    fn pinned_memory(&mut self, device: Device, bytes: usize) -> Result<*mut u8> {
        if let Some(memory) = self.pinned.as_ref().filter(|memory| memory.len() >= bytes) {
            return Ok(memory.as_ptr());
        }
        (self.pinned, self.generation) = (None, self.generation + 1);
        Ok(self.pinned.insert(PinnedMemory::new(device, bytes)?).as_ptr())
    }

    /// Enqueues the route's copy, if it has one, and the search for NaN in a large output.
    ///
    /// # Safety
    /// The slot was prepared for this run, and is left alone until the stream has done the copy.
    pub unsafe fn enqueue_copy(&self, port: &Port, stream: StreamRef) -> Result<()> {
        let Route { address, bytes, copy, .. } = self.route;
        // SAFETY: `prepare` saw to it that both ends hold `bytes`.
        unsafe {
            match (copy, port.is_input) {
                (Copy::Nothing | Copy::InPlace, _) => Ok(()),
                (Copy::Pinned(host), true) => stream.upload(address, host, bytes),
                (Copy::Pinned(host), false) => {
                    if let Some(check) = &self.nan_check {
                        check.enqueue(stream, address, bytes, self.shape.volume())?;
                    }
                    stream.download(host, address, bytes)
                }
                (Copy::Device(theirs), true) => stream.copy(address, theirs, bytes),
                (Copy::Device(theirs), false) => stream.copy(theirs, address, bytes),
            }
        }
    }

    /// Hands an output that has reached the host over to the caller's slice, if there is one,
    /// and then checks it for NaN.
    ///
    /// # Safety
    /// The run is over, and the buffer is still borrowed.
    pub unsafe fn deliver(&mut self, port: &Port) -> Result<()> {
        let (Copy::Pinned(_) | Copy::InPlace, Some(pinned)) = (self.route.copy, &mut self.pinned)
        else {
            return Ok(());
        };
        let bytes = &mut pinned.bytes_mut()[..self.route.bytes];
        normalise(port.info.data_type(), bytes);
        if let Some(Buffer { place: Place::Host(values), .. }) = self.buffer {
            // SAFETY: `prepare` checked the slice's length, and the bytes are valid elements.
            unsafe { values.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        match &self.nan_check {
            Some(check) if check.fails(bytes) => Err(port.error(TensorFault::Nan)),
            _ => Ok(()),
        }
    }

    /// The output of the last run, unless it went to the caller's buffer.
    pub fn kept(&self) -> Option<&[u8]> {
        match (&self.buffer, &self.pinned) {
            (Some(_), _) => None,
            (None, Some(pinned)) => Some(&pinned.bytes()[..self.route.bytes]),
            (None, None) => Some(&[]),
        }
    }
}

/// Makes bytes from the GPU valid elements: only 0 and 1 are a `bool`.
pub(crate) fn normalise(data_type: DataType, bytes: &mut [u8]) {
    if data_type == DataType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
