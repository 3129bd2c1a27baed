//! The streams that a context's runs go to.
//!
//! TensorRT may go on using a stream that it has seen, so it sees only ours, which are never
//! destroyed. A caller's stream gets graphs and events, and can be dropped after any run.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use crate::Result;
use crate::cuda::{Event, Stream, StreamRef};
use crate::engine::Shared;

pub(super) struct Streams {
    /// Non-blocking, as a capture needs: other threads may use the default stream meanwhile.
    pub own: Stream,
    /// For an engine with a C++ plugin. What that launches on the default stream keeps its place
    /// among the work on this one.
    blocking: Option<Stream>,
    pub callers: Option<Arc<CudaStream>>,
    event: Event,
}

impl Streams {
    /// The device's context must be current, here and in each method.
    pub fn new(engine: &Shared) -> Result<Self> {
        let blocking = engine.has_foreign_plugin.then(|| Stream::blocking(engine.device));
        Ok(Streams {
            own: Stream::new(engine.device)?,
            blocking: blocking.transpose()?,
            callers: None,
            event: Event::new(engine.device)?,
        })
    }

    fn ours(&self) -> StreamRef {
        self.blocking.as_ref().unwrap_or(&self.own).get()
    }

    /// Where a run starts, and a graph is replayed: the caller's stream, or else ours.
    pub fn front(&self) -> StreamRef {
        let ours = self.ours();
        self.callers.as_ref().map_or(ours, |it| StreamRef { handle: it.cu_stream(), ..ours })
    }

    /// Makes the run wait for what `other` holds now.
    pub fn follow(&self, other: StreamRef) -> Result<()> {
        self.front().follow(other, &self.event)
    }

    /// The stream to give TensorRT, which waits for what the front one holds now.
    pub fn for_tensorrt(&self) -> Result<StreamRef> {
        if self.callers.is_some() {
            self.ours().follow(self.front(), &self.event)?;
        }
        Ok(self.ours())
    }

    /// Waits for a run, wherever it went.
    pub fn synchronize(&self) -> Result<()> {
        let ours = if self.callers.is_some() { self.ours().synchronize() } else { Ok(()) };
        self.front().synchronize().and(ours)
    }
}
