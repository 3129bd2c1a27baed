//! Events.

use std::ptr::null_mut;
use std::time::Duration;

use super::driver::CUevent;
use super::{Device, Stream, StreamRef};
use crate::error::Result;

/// A point in a [`Stream`], which other streams and the host can wait for.
#[derive(Debug)]
pub struct Event {
    device: Device,
    pub(super) handle: CUevent,
}

// SAFETY: an event may be used from any thread.
unsafe impl Send for Event {}
// SAFETY: and by several at once.
unsafe impl Sync for Event {}

impl Event {
    /// An event that keeps no time, which is the cheaper kind.
    pub fn new(device: Device) -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        Event::with_flags(device, DISABLE_TIMING)
    }

    /// An event that notes when the GPU reaches it.
    pub fn timed(device: Device) -> Result<Self> {
        Event::with_flags(device, 0)
    }

    /// A timed event for which [`Event::synchronize`] sleeps, instead of spinning.
    pub fn blocking(device: Device) -> Result<Self> {
        const BLOCKING_SYNC: u32 = 1;
        Event::with_flags(device, BLOCKING_SYNC)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let (_current, mut handle) = (device.enter()?, null_mut());
        // SAFETY: `handle` is a place for the result.
        unsafe { device.driver().cuEventCreate(&mut handle, flags)? };
        Ok(Event { device, handle })
    }

    /// Puts the event after the work that `stream` holds now.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let _current = self.device.enter()?;
        self.record_on(stream.get())
    }

    /// The device's context must be current.
    pub(crate) fn record_on(&self, stream: StreamRef) -> Result<()> {
        // SAFETY: the event and the stream are live.
        unsafe { self.device.driver().cuEventRecord(self.handle, stream.handle) }
    }

    /// Whether the GPU has reached it. This does not wait.
    pub fn is_done(&self) -> Result<bool> {
        let _current = self.device.enter()?;
        // SAFETY: the event is live.
        unsafe { self.device.driver().has_reached(self.handle) }
    }

    /// Waits until the GPU has reached it.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: the event is live.
        unsafe { self.device.driver().cuEventSynchronize(self.handle) }
    }

    /// The time between two timed events that the GPU has reached.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        let (_current, mut milliseconds) = (self.device.enter()?, 0.0);
        // SAFETY: both events are live, and `milliseconds` is a place for the result.
        unsafe {
            self.device.driver().cuEventElapsedTime(
                &mut milliseconds,
                earlier.handle,
                self.handle,
            )?
        };
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// Its handle, for other CUDA code. It is valid for as long as this exists.
    pub fn as_raw(&self) -> CUevent {
        self.handle
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
