//! Reports from a build under way, and cancelling it.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::c_char;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{Callback, IProgressMonitor, Library, This, hold_panic};

use crate::error::{Error, Result};
use crate::gpu::keeping_context;

/// How far one phase of a build has come. Phases nest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// TensorRT's name for the phase.
    pub phase: String,
    /// How many phases it is inside of.
    pub depth: usize,
    /// The steps that are done.
    pub done: usize,
    /// The steps that it has.
    pub total: usize,
}

pub(super) type Observer = Arc<dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync>;

struct State {
    observer: Observer,
    phases: Mutex<HashMap<String, Progress>>,
    cancelled: AtomicBool,
    /// Kept here, so that it reaches this build's caller from whichever thread it happened on.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

pub(super) struct Monitor(Callback<IProgressMonitor, State>);

impl Monitor {
    pub fn new(trt: &Library, observer: Observer) -> Result<Self> {
        let state = State {
            observer,
            phases: Mutex::default(),
            cancelled: AtomicBool::new(false),
            panic: Mutex::default(),
        };
        let callback = Callback::<IProgressMonitor, _>::new(trt, state)?;
        Ok(Monitor(callback.phaseStart(start).stepComplete(step).phaseFinish(finish)))
    }

    pub fn as_ptr(&self) -> *mut IProgressMonitor {
        self.0.as_ptr()
    }

    /// Passes on what the observer did: it may have cancelled the build, or panicked.
    pub fn check(&self) -> Result<()> {
        let state = self.0.state();
        let panic = state.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
        if state.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

impl State {
    fn phases(&self) -> MutexGuard<'_, HashMap<String, Progress>> {
        self.phases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the result of `update` to the observer. Returns `false` if that cancels or panics.
    fn report(&self, update: impl FnOnce() -> Option<Progress>) -> bool {
        let observe = || update().is_none_or(|progress| (self.observer)(&progress).is_continue());
        let hold = |panic| {
            hold_panic(|| *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic));
            false
        };
        if !self.cancelled.load(Ordering::Relaxed)
            && !catch_unwind(AssertUnwindSafe(|| keeping_context(observe))).unwrap_or_else(hold)
        {
            self.cancelled.store(true, Ordering::Relaxed);
        }
        !self.cancelled.load(Ordering::Relaxed)
    }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { copy_string(name) }.unwrap_or_default().to_string_lossy().into_owned()
}

unsafe extern "C" fn start(
    this: This<State>,
    phase: *const c_char,
    parent: *const c_char,
    steps: i32,
) {
    // SAFETY: the monitor outlives the build, which passes C strings or null.
    let (state, phase, parent) = unsafe { (this.state(), text(phase), text(parent)) };
    state.report(|| {
        let mut phases = state.phases();
        let depth = phases.get(&parent).map_or(0, |parent| parent.depth + 1);
        let progress =
            Progress { phase: phase.clone(), depth, done: 0, total: steps.try_into().unwrap_or(0) };
        phases.insert(phase, progress.clone());
        Some(progress)
    });
}

unsafe extern "C" fn step(this: This<State>, phase: *const c_char, step: i32) -> bool {
    // SAFETY: as in `start`.
    let (state, phase) = unsafe { (this.state(), text(phase)) };
    state.report(|| {
        let progress = state.phases().get(&phase)?.clone();
        Some(Progress { done: (usize::try_from(step).ok()? + 1).min(progress.total), ..progress })
    })
}

unsafe extern "C" fn finish(this: This<State>, phase: *const c_char) {
    // SAFETY: as in `start`.
    let (state, phase) = unsafe { (this.state(), text(phase)) };
    state.report(|| {
        state.phases().remove(&phase).map(|progress| Progress { done: progress.total, ..progress })
    });
}
