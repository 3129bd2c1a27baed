//! Streams and events. The device's context must be current for each call.

use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use super::Device;
use super::driver::{CUdeviceptr, CUevent, CUstream};
use crate::Result;

/// A stream of our own.
#[derive(Debug)]
pub(crate) struct Stream {
    raw: StreamRef,
    flags: u32,
}

// SAFETY: a stream may be used from any thread.
unsafe impl Send for Stream {}

/// Streams are used again instead of being destroyed. TensorRT-RTX 1.6 records events on the streams
/// of other contexts, to judge by its crashes, and does not learn that one is gone.
static IDLE: Mutex<Vec<Stream>> = Mutex::new(Vec::new());

impl Stream {
    /// One that does not wait for the legacy default stream.
    pub fn new(device: Device) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        Stream::with_flags(device, NON_BLOCKING)
    }

    /// One whose work and the legacy default stream's wait for each other.
    pub fn blocking(device: Device) -> Result<Self> {
        Stream::with_flags(device, 0)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = idle.iter().position(|it| (it.raw.device, it.flags) == (device, flags))
        {
            return Ok(idle.swap_remove(index));
        }
        let mut handle = null_mut();
        // SAFETY: `handle` is a place for the result.
        unsafe { device.driver().cuStreamCreate(&mut handle, flags)? };
        Ok(Stream { raw: StreamRef { device, handle }, flags })
    }

    pub fn get(&self) -> StreamRef {
        self.raw
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let same = Stream { raw: self.raw, flags: self.flags };
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).push(same);
    }
}

/// Anybody's stream. It is held only for the length of a call, while its owner is borrowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StreamRef {
    pub device: Device,
    pub handle: CUstream,
}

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
        event.record(other)?;
        // SAFETY: the stream and the event are live.
        unsafe { self.device.driver().cuStreamWaitEvent(self.handle, event.handle, 0) }
    }

    /// # Safety
    /// Both ranges hold `bytes`, and are left alone until the stream has done the copy.
    pub unsafe fn upload(self, to: CUdeviceptr, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.device.driver().cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.handle) }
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

/// A point in a stream, which other streams and the host can wait for.
#[derive(Debug)]
pub(crate) struct Event {
    device: Device,
    handle: CUevent,
}

// SAFETY: an event may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    /// An event that keeps no time, which is the cheaper kind.
    pub fn new(device: Device) -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        Event::with_flags(device, DISABLE_TIMING)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: `handle` is a place for the result.
        unsafe { device.driver().cuEventCreate(&mut handle, flags)? };
        Ok(Event { device, handle })
    }

    /// Puts the event after what `stream` holds now.
    pub fn record(&self, stream: StreamRef) -> Result<()> {
        // SAFETY: the event and the stream are live.
        unsafe { self.device.driver().cuEventRecord(self.handle, stream.handle) }
    }

    /// An event that notes when the GPU reaches it.
    pub fn timed(device: Device) -> Result<Self> {
        Event::with_flags(device, 0)
    }

    /// A timed event that [`Event::synchronize`] waits for asleep.
    pub fn blocking(device: Device) -> Result<Self> {
        const BLOCKING_SYNC: u32 = 1;
        Event::with_flags(device, BLOCKING_SYNC)
    }

    /// Waits without ever giving up the core.
    pub fn spin(&self) -> Result<()> {
        // SAFETY: the event is live.
        while !unsafe { self.device.driver().has_reached(self.handle)? } {
            std::hint::spin_loop();
        }
        Ok(())
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.device.driver().cuEventSynchronize(self.handle) }
    }

    /// The time between two timed events that the GPU has reached.
    pub fn since(&self, earlier: &Event) -> Result<std::time::Duration> {
        let (driver, mut milliseconds) = (self.device.driver(), 0.0);
        // SAFETY: both events are live, and `milliseconds` is a place for the result.
        unsafe { driver.cuEventElapsedTime(&mut milliseconds, earlier.handle, self.handle)? };
        Ok(std::time::Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
