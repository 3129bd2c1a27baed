//! The streams that a context's runs go to.

use crate::engine::Shared;
use crate::error::Result;
use crate::gpu::{Event, Stream, StreamRef};

pub(super) struct Streams {
    /// Where a run starts and ends, and where graphs are replayed. Others may use it at any time, so
    /// nothing is captured on it.
    pub front: Stream,
    /// What TensorRT is given, since it may go on using a stream that it has seen. Non-blocking, as
    /// a capture needs: other threads may use the default stream meanwhile.
    pub capture: Stream,
    /// Takes its place outside a capture, for an engine with a C++ plugin. What that launches on the
    /// default stream keeps its place among the work on this one.
    blocking: Option<Stream>,
    /// For uploads and for downloads that overlap other runs.
    copies: Option<[Stream; 2]>,
    event: Event,
}

impl Streams {
    pub fn new(engine: &Shared) -> Result<Self> {
        let blocking = engine.has_foreign_plugin.then(|| Stream::blocking(engine.device));
        Ok(Streams {
            front: Stream::new(engine.device)?,
            capture: Stream::new(engine.device)?,
            blocking: blocking.transpose()?,
            copies: None,
            event: Event::new(engine.device)?,
        })
    }

    /// Makes later work on `stream` wait for what `other` holds now. The device's context must be
    /// current, here and below.
    pub fn order(&self, other: StreamRef, stream: StreamRef) -> Result<()> {
        stream.follow(other, &self.event)
    }

    /// Has `work` enqueue on TensorRT's stream, as if that were the front one.
    pub fn through_tensorrt(&self, work: impl FnOnce(StreamRef) -> Result<()>) -> Result<()> {
        let (front, ours) =
            (self.front.get(), self.blocking.as_ref().unwrap_or(&self.capture).get());
        self.order(front, ours)?;
        work(ours)?;
        self.order(ours, front)
    }

    pub fn copies(&mut self) -> Result<[Stream; 2]> {
        let device = self.front.device();
        match &mut self.copies {
            Some(streams) => Ok(streams.clone()),
            none => Ok(none.insert([Stream::new(device)?, Stream::new(device)?]).clone()),
        }
    }

    /// Waits for all that a failed launch may have left on any of them.
    pub fn synchronize_all(&self) -> Result<()> {
        let optional = self.blocking.iter().chain(self.copies.iter().flatten());
        let all = optional.chain([&self.capture, &self.front]);
        all.map(Stream::synchronize).reduce(Result::and).unwrap_or(Ok(()))
    }
}
