//! Waking a task when the GPU reaches an event.
//!
//! The driver calls back on a thread of its own, where no CUDA call is allowed. A waker may run any
//! code, so one thread of ours calls the wakers of the whole process.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::task::Waker;
use std::thread;

use super::driver::CUstream;
use super::{Device, Event, Stream};
use crate::error::Result;

type Task = Arc<Mutex<Option<Waker>>>;

static TO_WAKE: LazyLock<Sender<Task>> = LazyLock::new(|| {
    let (sender, tasks) = mpsc::channel::<Task>();
    let wake_all = move || {
        for task in tasks {
            let waker = task.lock().unwrap_or_else(PoisonError::into_inner).take();
            let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
        }
    };
    let thread = thread::Builder::new().name("nvinfer-wake".into());
    thread.spawn(wake_all).expect("a thread can be started");
    sender
});

/// A request to wake one task, once.
pub(crate) struct Wakeup {
    task: Task,
    /// A callback holds up the stream that it is on, so it has its own.
    _stream: Stream,
}

impl Wakeup {
    /// Wakes `waker` when the GPU has reached `event`, or has failed.
    pub fn after(device: Device, event: &Event, waker: &Waker) -> Result<Self> {
        LazyLock::force(&TO_WAKE);
        let (_current, stream) = (device.enter()?, Stream::new(device)?);
        stream.wait(event)?;
        let task = Arc::new(Mutex::new(Some(waker.clone())));
        let theirs = Arc::into_raw(task.clone());
        // SAFETY: the stream is live. The driver calls back once, unless this fails.
        unsafe {
            let (handle, data) = (stream.as_raw(), theirs.cast_mut().cast());
            let added = device.driver().cuStreamAddCallback(handle, reached, data, 0);
            added.inspect_err(|_| drop(Arc::from_raw(theirs)))?;
        }
        Ok(Wakeup { task, _stream: stream })
    }

    /// Wakes `waker` instead, unless the event has been reached already.
    pub fn redirect(&self, waker: &Waker) {
        *self.task.lock().unwrap_or_else(PoisonError::into_inner) = Some(waker.clone());
    }
}

unsafe extern "C" fn reached(_: CUstream, _: u32, task: *mut c_void) {
    // SAFETY: this is the reference that `Wakeup::after` gave up.
    let _ = TO_WAKE.send(unsafe { Arc::from_raw(task.cast_const().cast()) });
}
