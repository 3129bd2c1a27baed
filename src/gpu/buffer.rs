//! Typed device memory, for programs that do not use cudarc's.

use std::marker::PhantomData;

use nvinfer_model::{DataType, Element, Tensor};

use super::driver::CUdeviceptr;
use super::{Device, DeviceMemory, Stream, StreamRef};
use crate::error::{Error, Result};

/// Elements in a GPU's memory, for [`Bindings::bind`](crate::Bindings::bind) or
/// [`Context::run_into`](crate::Context::run_into).
///
/// cudarc's `CudaSlice` serves as well, but needs CUDA 11.2; this works on a Jetson TX2 or Nano too.
/// Each method waits for a run that still uses the buffer, and has finished its work when it returns.
#[derive(Debug)]
pub struct DeviceBuffer<T: Element> {
    memory: DeviceMemory,
    /// The stream of a run that may still be using it.
    pub(crate) pending: Option<Stream>,
    elements: PhantomData<T>,
}

impl<T: Element> DeviceBuffer<T> {
    fn uninitialised(device: Device, len: usize) -> Result<Self> {
        let memory = DeviceMemory::new(device, len.saturating_mul(size_of::<T>()))?;
        Ok(DeviceBuffer { memory, pending: None, elements: PhantomData })
    }

    /// Device memory from elsewhere, such as a decoder's surface. `owner` is dropped in its place,
    /// once no run uses it.
    ///
    /// # Safety
    /// `address` holds `len` elements in the primary context of `device`, for as long as `owner`
    /// exists. Other code uses them only before or after our work on them, as a
    /// [`Stream::wait`] on the context's stream can arrange.
    pub unsafe fn from_raw(
        device: Device,
        address: CUdeviceptr,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe {
            DeviceMemory::foreign(device, address, len * size_of::<T>(), Box::new(owner))
        };
        DeviceBuffer { memory, pending: None, elements: PhantomData }
    }

    /// `len` zeros.
    pub fn zeros(device: Device, len: usize) -> Result<Self> {
        let buffer = Self::uninitialised(device, len)?;
        let (address, bytes) = (buffer.address(), buffer.memory.len());
        // SAFETY: the range is the buffer's, and `finish` waits.
        buffer.finish(|stream| unsafe { stream.clear(address, bytes) })?;
        Ok(buffer)
    }

    /// A copy of `values`.
    pub fn from_slice(device: Device, values: &[T]) -> Result<Self> {
        let mut buffer = Self::uninitialised(device, values.len())?;
        buffer.copy_from_slice(values)?;
        Ok(buffer)
    }

    /// Overwrites the buffer with `values`, which must be as long.
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.len() {
            let reason =
                format!("the slice has {} elements, and the buffer {}", values.len(), self.len());
            return Err(Error::InvalidOption { option: "copy_from_slice", reason });
        }
        // SAFETY: both ranges have this size, and `finish` waits.
        self.finish(|stream| unsafe {
            stream.upload(self.address(), values.as_ptr().cast(), size_of_val(values))
        })
    }

    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut bytes = vec![0u8; self.memory.len()];
        // SAFETY: both ranges have this size, and `finish` waits.
        self.finish(|stream| unsafe {
            stream.download(bytes.as_mut_ptr(), self.address(), bytes.len())
        })?;
        normalise(T::TYPE, &mut bytes);
        Ok(Tensor::from_bytes(T::TYPE, [self.len()], &bytes)?.as_slice()?.to_vec())
    }

    fn finish(&self, work: impl FnOnce(StreamRef) -> Result<()>) -> Result<()> {
        let _current = self.device().enter()?;
        self.pending.iter().try_for_each(Stream::synchronize)?;
        let stream = StreamRef::per_thread(self.device());
        work(stream).and(stream.synchronize())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.len() / size_of::<T>()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The GPU that holds it.
    pub fn device(&self) -> Device {
        self.memory.device()
    }

    /// Its address, for other CUDA code.
    pub fn address(&self) -> CUdeviceptr {
        self.memory.address()
    }
}

impl<T: Element> Drop for DeviceBuffer<T> {
    fn drop(&mut self) {
        if let Some(stream) = &self.pending {
            self.device().release(|_| stream.synchronize());
        }
    }
}

/// Makes bytes from the GPU valid elements: only 0 and 1 are a `bool`.
pub(crate) fn normalise(data_type: DataType, bytes: &mut [u8]) {
    if data_type == DataType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
