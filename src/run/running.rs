//! A run in flight.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Bindings;
use crate::error::{Error, Result};
use crate::gpu::Wakeup;

/// A run that [`Context::submit`](super::Context::submit) has started. It owns the bindings until the
/// GPU is done with them.
///
/// [`wait`](Self::wait) for it, ask whether it [is done](Self::is_done), or `.await` it on any
/// executor. Dropping it waits for the GPU, and forgetting it leaks the buffers.
#[must_use = "dropping it waits for the run, and drops its outputs"]
pub struct Running {
    /// `None` once the future has given them back.
    bindings: Option<Bindings>,
    wakeup: Option<Wakeup>,
}

const FINISHED: &str = "the run has been awaited already";

impl Running {
    pub(super) fn new(bindings: Bindings) -> Self {
        Running { bindings: Some(bindings), wakeup: None }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.bindings.as_ref().is_none_or(|it| it.0.done.is_done().unwrap_or(true))
    }

    /// Waits for the GPU, and gives the bindings back with their outputs.
    pub fn wait(mut self) -> Result<Bindings, RunError> {
        self.finish()
    }

    fn finish(&mut self) -> Result<Bindings, RunError> {
        let mut bindings = self.bindings.take().expect(FINISHED);
        let result = bindings.0.done.synchronize().and_then(|()| bindings.0.deliver());
        RunError::unless(result, bindings)
    }
}

impl Future for Running {
    type Output = Result<Bindings, RunError>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        // The waker goes first: the GPU may get there between the two.
        self.wakeup.iter().for_each(|wakeup| wakeup.redirect(task.waker()));
        if self.is_done() {
            return Poll::Ready(self.finish());
        }
        if self.wakeup.is_none() {
            let tensors = &self.bindings.as_ref().expect(FINISHED).0;
            match Wakeup::after(tensors.engine.device(), &tensors.done, task.waker()) {
                Ok(wakeup) => self.wakeup = Some(wakeup),
                Err(_) => return Poll::Ready(self.finish()),
            }
        }
        Poll::Pending
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}

/// Why a submitted run was refused or failed, with its bindings. `?` turns it into an [`Error`].
#[derive(Debug)]
pub struct RunError(Box<(Error, Bindings)>);

impl RunError {
    pub(super) fn unless(result: Result<()>, bindings: Bindings) -> Result<Bindings, Self> {
        match result {
            Ok(()) => Ok(bindings),
            Err(error) => Err(RunError(Box::new((error, bindings)))),
        }
    }

    /// The cause, and the bindings with all of their buffers.
    pub fn into_parts(self) -> (Error, Bindings) {
        *self.0
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl std::error::Error for RunError {}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        error.into_parts().0
    }
}
