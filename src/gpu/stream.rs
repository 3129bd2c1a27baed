//! Streams.

use std::fmt;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::CudaStream;

use super::driver::{CUdeviceptr, CUstream};
use super::{Device, Event};
use crate::error::{Error, Result, invalid};

/// A queue of work for a GPU. Clones share it.
///
/// One can also be made of cudarc's `Arc<CudaStream>`, with `try_from`.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    raw: StreamRef,
    /// The flags that it was created with, unless it is cudarc's.
    flags: u32,
    cudarc: Option<Arc<CudaStream>>,
}

/// Streams are used again instead of being destroyed. TensorRT-RTX 1.6 records events on the streams
/// of other contexts, to judge by its crashes, and does not learn that one is gone.
static IDLE: Mutex<Vec<(StreamRef, u32)>> = Mutex::new(Vec::new());

impl Stream {
    /// A stream that does not wait for the legacy default stream.
    pub fn new(device: Device) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        Stream::with_flags(device, NON_BLOCKING)
    }

    /// One whose work and the legacy default stream's wait for each other.
    pub(crate) fn blocking(device: Device) -> Result<Self> {
        Stream::with_flags(device, 0)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let raw = match idle.iter().position(|it| (it.0.device, it.1) == (device, flags)) {
            Some(index) => idle.swap_remove(index).0,
            None => {
                let (_current, mut handle) = (device.enter()?, null_mut());
                // SAFETY: `handle` is a place for the result.
                unsafe { device.driver().cuStreamCreate(&mut handle, flags)? };
                StreamRef { device, handle }
            }
        };
        Ok(Stream(Arc::new(Inner { raw, flags, cudarc: None })))
    }

    /// Waits for all of its work.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device().enter()?;
        self.get().synchronize()
    }

    /// Makes its later work wait until the GPU has reached `event`. This returns at once.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _current = self.device().enter()?;
        self.get().wait(event)
    }

    /// Its GPU.
    pub fn device(&self) -> Device {
        self.0.raw.device
    }

    /// Its handle, for other CUDA code. It is valid for as long as a clone exists.
    pub fn as_raw(&self) -> CUstream {
        self.0.raw.handle
    }

    pub(crate) fn get(&self) -> StreamRef {
        self.0.raw
    }
}

impl TryFrom<Arc<CudaStream>> for Stream {
    type Error = Error;

    /// Fails unless the stream is in its GPU's primary context.
    fn try_from(stream: Arc<CudaStream>) -> Result<Self> {
        let device = Device::new(stream.context().ordinal())?;
        if stream.context().cu_ctx() != device.context() {
            return invalid("stream", format!("it is not in the primary context of {device:?}"));
        }
        let raw = StreamRef { device, handle: stream.cu_stream() };
        Ok(Stream(Arc::new(Inner { raw, flags: 0, cudarc: Some(stream) })))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p}, on {:?})", self.as_raw(), self.device())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        match self.cudarc.take() {
            // cudarc makes its context current as it drops a stream.
            Some(stream) => drop((stream, self.raw.device.enter())),
            None => {
                IDLE.lock().unwrap_or_else(PoisonError::into_inner).push((self.raw, self.flags))
            }
        }
    }
}

/// Anybody's stream, while its owner is borrowed. The device's context must be current for each call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StreamRef {
    pub device: Device,
    pub handle: CUstream,
}

// SAFETY: a stream may be used from any thread.
unsafe impl Send for StreamRef {}
// SAFETY: and by several at once.
unsafe impl Sync for StreamRef {}

impl StreamRef {
    /// The stream that the driver keeps for each thread.
    pub fn per_thread(device: Device) -> Self {
        StreamRef { device, handle: std::ptr::without_provenance_mut(2) }
    }

    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.device.driver().cuStreamSynchronize(self.handle) }
    }

    /// Makes later work on this stream wait for what `other` holds now.
    pub fn follow(self, other: StreamRef, event: &Event) -> Result<()> {
        if self == other { Ok(()) } else { event.record_on(other).and_then(|()| self.wait(event)) }
    }

    fn wait(self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are live.
        unsafe { self.device.driver().cuStreamWaitEvent(self.handle, event.handle, 0) }
    }

    /// # Safety
    /// Both ranges hold `bytes`, and are left alone until the stream has done the copy.
    pub unsafe fn upload(self, to: CUdeviceptr, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.device.driver().cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.handle) }
    }

    /// # Safety
    /// The range holds `bytes`, and is left alone until the stream has cleared it.
    pub unsafe fn clear(self, address: CUdeviceptr, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.device.driver().cuMemsetD8Async(address, 0, bytes, self.handle) }
    }

    /// Uploads `rows` rows of `bytes` each, which are `pitch` apart on the host, leaving no gaps.
    ///
    /// # Safety
    /// As for [`StreamRef::upload`].
    #[cfg(feature = "vision")]
    pub unsafe fn upload_rows(
        self,
        to: CUdeviceptr,
        from: *const u8,
        [bytes, rows]: [usize; 2],
        pitch: usize,
    ) -> Result<()> {
        use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};
        if bytes == pitch {
            // SAFETY: the caller vouches for the rows, which make one range.
            return unsafe { self.upload(to, from, bytes * rows) };
        }
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: from.cast(),
            srcDevice: 0,
            srcArray: null_mut(),
            srcPitch: pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to,
            dstArray: null_mut(),
            dstPitch: bytes,
            WidthInBytes: bytes,
            Height: rows,
        };
        // SAFETY: the caller vouches for the rows.
        unsafe { self.device.driver().cuMemcpy2DAsync_v2(&copy, self.handle) }
    }

    /// # Safety
    /// As for [`StreamRef::upload`].
    pub unsafe fn download(self, to: *mut u8, from: CUdeviceptr, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.device.driver().cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.handle) }
    }

    /// # Safety
    /// As for [`StreamRef::upload`].
    pub unsafe fn copy(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.device.driver().cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle) }
    }
}
