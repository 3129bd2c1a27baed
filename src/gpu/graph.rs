//! CUDA graphs: work that is recorded once, and then launched with one call.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use super::driver::CUgraphExec;
use super::{Device, Stream, StreamRef};
use crate::error::Result;

/// Synchronising a whole device is an error while any thread captures on it, and TensorRT does so
/// when it builds, loads and meets new shapes. TensorRT-RTX 1.6 also crashes if one context is
/// enqueued while another is captured. Captures take this for writing, but never queue for it.
static CAPTURES: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    /// How many of this thread's [`NoCaptures`] exist.
    static HOLDS: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct NoCaptures {
    _shared: RwLockReadGuard<'static, ()>,
}

impl Drop for NoCaptures {
    fn drop(&mut self) {
        HOLDS.set(HOLDS.get() - 1);
    }
}

/// Waits for the capture under way, and lets no other begin until the result is dropped. A plugin
/// may come here from within that capture, which cannot wait for itself.
pub(crate) fn hold_off_captures() -> Option<NoCaptures> {
    (!IS_CAPTURING.get()).then(|| {
        HOLDS.set(HOLDS.get() + 1);
        NoCaptures { _shared: CAPTURES.read().unwrap_or_else(PoisonError::into_inner) }
    })
}

/// This thread's right to capture.
struct Capturing {
    _alone: RwLockWriteGuard<'static, ()>,
}

impl Capturing {
    fn try_new() -> Option<Self> {
        let _alone = match CAPTURES.try_write() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        IS_CAPTURING.set(true);
        Some(Capturing { _alone })
    }

    /// Waits for the other threads' builds and launches. `None` if this thread is in one itself.
    fn wait_for_turn() -> Option<Self> {
        // A writer that queued would stop other threads' launches for the length of a build.
        while HOLDS.get() == 0 && !IS_CAPTURING.get() {
            match Capturing::try_new() {
                None => std::thread::sleep(std::time::Duration::from_micros(50)),
                turn => return turn,
            }
        }
        None
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        IS_CAPTURING.set(false);
    }
}

#[derive(Debug)]
pub(crate) struct Graph {
    device: Device,
    handle: CUgraphExec,
}

// SAFETY: a graph may be used from any thread, one at a time.
unsafe impl Send for Graph {}

impl Graph {
    /// Records what `work` enqueues on `stream`, without running it. `None` means that another
    /// thread is busy in TensorRT, for which this waits only if `must` says so.
    pub fn capture(
        stream: &Stream,
        must: bool,
        work: impl FnOnce(StreamRef) -> Result<()>,
    ) -> Result<Option<Self>> {
        // In this mode, what other threads do with CUDA is none of the capture's business.
        const THREAD_LOCAL: u32 = 1;
        let turn = if must { Capturing::wait_for_turn() } else { Capturing::try_new() };
        let Some(_capturing) = turn else { return Ok(None) };
        let stream = stream.get();
        let (device, driver) = (stream.device, stream.device.driver());
        let (mut graph, mut handle) = (null_mut(), null_mut());
        // SAFETY: the stream is ours, the capture is ended on every path, and each pointer is to a
        // place for a result. The instance does not need the graph that it was made from.
        unsafe {
            driver.cuStreamBeginCapture_v2(stream.handle, THREAD_LOCAL)?;
            let worked = catch_unwind(AssertUnwindSafe(|| work(stream)));
            let mut made = driver.cuStreamEndCapture(stream.handle, &mut graph);
            if made.is_ok() && matches!(worked, Ok(Ok(()))) {
                made = driver.cuGraphInstantiate(&mut handle, graph, null_mut(), null_mut(), 0);
            }
            if !graph.is_null() {
                device.release(|driver| driver.cuGraphDestroy(graph));
            }
            worked.unwrap_or_else(|panic| resume_unwind(panic))?;
            made.map(|()| Some(Graph { device, handle }))
        }
    }

    /// # Safety
    /// All that the recorded work touches is still there, and is left alone until it is done.
    pub unsafe fn launch(&self, stream: StreamRef) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.device.driver().cuGraphLaunch(self.handle, stream.handle) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuGraphExecDestroy(self.handle) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_does_not_wait_for_itself() {
        // Other tests may be holding captures off.
        let capturing = std::iter::repeat_with(Capturing::try_new).flatten().next();
        assert!(hold_off_captures().is_none() && Capturing::try_new().is_none());
        drop(capturing);
        let held = hold_off_captures();
        assert!(held.is_some() && Capturing::wait_for_turn().is_none());
    }
}
