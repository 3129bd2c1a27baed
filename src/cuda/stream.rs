//! Streams and events. The device's context must be current for each call.

use std::ptr::null_mut;

use super::Device;
use super::driver::{CUdeviceptr, CUevent, CUstream};
use crate::Result;

/// A stream of our own, which does not wait for the legacy default stream.
#[derive(Debug)]
pub(crate) struct Stream(StreamRef);

// SAFETY: a stream may be used from any thread.
unsafe impl Send for Stream {}

impl Stream {
    pub fn new(device: Device) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        let mut handle = null_mut();
        // SAFETY: `handle` is a place for the result.
        unsafe { device.driver().cuStreamCreate(&mut handle, NON_BLOCKING)? };
        Ok(Stream(StreamRef { device, handle }))
    }

    pub fn get(&self) -> StreamRef {
        self.0
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again.
        self.0.device.release(|driver| unsafe { driver.cuStreamDestroy_v2(self.0.handle) });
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
        let driver = self.device.driver();
        // SAFETY: both streams and the event are live.
        unsafe {
            driver.cuEventRecord(event.handle, other.handle)?;
            driver.cuStreamWaitEvent(self.handle, event.handle, 0)
        }
    }

    /// # Safety
    /// Both ranges hold `bytes`, and are left alone until the stream has done the copy.
    pub unsafe fn upload(self, to: CUdeviceptr, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.device.driver().cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.handle) }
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

/// An event that orders streams, and keeps no time.
#[derive(Debug)]
pub(crate) struct Event {
    device: Device,
    handle: CUevent,
}

// SAFETY: an event may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    pub fn new(device: Device) -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        let mut handle = null_mut();
        // SAFETY: `handle` is a place for the result.
        unsafe { device.driver().cuEventCreate(&mut handle, DISABLE_TIMING)? };
        Ok(Event { device, handle })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
