//! What a classifier, a segmenter and a detector share: frames go in, and each comes out with an answer.
//!
//! Work is in flight only within a call here, and a guard on that call's own stack waits for it. So
//! neither a panic nor `mem::forget` can free a frame that the GPU is reading.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

#[cfg(feature = "reference")]
use super::cpu::Cpu;
use super::gpu::{Batch, Gpu, Schedule};
use super::network::{OutputInfo, Ports, Runs};
use super::{AsFrame, Frame, Mapping, Network, Preprocess, TryFrame};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::gpu::Device;
#[cfg(feature = "reference")]
use crate::image::frame::Pixels;
use crate::image::recipe::Recipe;
#[cfg(feature = "reference")]
use crate::image::sampling::Sampling;
use crate::run::Context;

/// The batches in flight: one being uploaded, one running, and one being downloaded or read.
pub(super) const SLOTS: usize = 3;

/// How often a stream that waits for frames looks at the GPU.
const POLL: Duration = Duration::from_micros(100);

/// Each answer of a batch starts at the next multiple of this.
pub(super) const ANSWER_ALIGNMENT: usize = 8;

/// What is made of a network's outputs. For each frame it is a block of bytes, the answer.
pub(super) trait Task {
    /// Whether it reads all of the frame, and not only the part that the network sees.
    fn reads_frame(&self) -> bool {
        false
    }

    /// Whether its kernels write only a little of an answer. They then write to the host, and the
    /// rest of the answer holds anything.
    fn is_sparse(&self) -> bool {
        false
    }

    /// The size of the answer for a frame of this size.
    fn answer_bytes(&self, size: [usize; 2]) -> usize;

    /// Enqueues the kernels that write the batch's answers.
    ///
    /// # Safety
    /// The outputs are those that the task was made for, and each answer has the room that it asked
    /// for. They, the frames and `self` are left alone until the stream is done.
    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()>;

    /// The twin of [`Task::on_gpu`], for one frame. `answer` starts as zeros.
    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], frame: Pixels, sampling: &Sampling, answer: &mut [u8]);
}

/// A task's bytes for a frame of this size. They are aligned for a `u32`, and may end in padding.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub size: [usize; 2],
    pub mapping: Mapping,
    pub bytes: &'a [u8],
}

pub(super) enum Pipeline {
    Gpu(Box<Gpu>),
    #[cfg(feature = "reference")]
    Cpu(Box<Cpu>),
}

impl Pipeline {
    pub fn new(network: Network, ports: &Ports, preprocess: &Preprocess) -> Result<Self> {
        let on_gpu = |engine: &Engine| {
            let mapped = network.mapped_memory.unwrap_or(engine.device().is_integrated());
            Ok(Pipeline::Gpu(Box::new(Gpu::new(engine, ports, preprocess, mapped)?)))
        };
        match &network.runs {
            Runs::Engine(engine) => on_gpu(engine),
            #[cfg(feature = "model")]
            Runs::Build(builder, model) => on_gpu(&builder.build(model)?),
            #[cfg(feature = "reference")]
            Runs::Reference(_) if network.mapped_memory == Some(true) => {
                Err(needs_gpu("mapped_memory"))
            }
            #[cfg(feature = "reference")]
            Runs::Reference(model) => {
                Ok(Pipeline::Cpu(Box::new(Cpu::new(model, ports, preprocess)?)))
            }
        }
    }

    fn gpu(&self) -> Option<&Gpu> {
        match self {
            Pipeline::Gpu(gpu) => Some(gpu),
            #[cfg(feature = "reference")]
            Pipeline::Cpu(_) => None,
        }
    }

    pub fn context(&self) -> Option<&Context> {
        self.gpu().map(Gpu::context)
    }

    pub fn device(&self) -> Option<Device> {
        self.context().map(|context| context.engine().device())
    }

    pub fn max_batch_size(&self) -> usize {
        self.gpu().map_or(1, Gpu::max_batch_size)
    }

    /// What goes into the network, and what comes out.
    pub fn ends(&self) -> (&Recipe, &[OutputInfo]) {
        match self {
            Pipeline::Gpu(gpu) => (gpu.recipe(), gpu.outputs()),
            #[cfg(feature = "reference")]
            Pipeline::Cpu(cpu) => (&cpu.recipe, &cpu.outputs),
        }
    }

    /// # Safety
    /// As for [`Gpu::submit`].
    unsafe fn submit(
        &mut self,
        slot: usize,
        frames: &[Frame],
        task: &dyn Task,
        schedule: Schedule,
    ) -> Result<()> {
        match self {
            // SAFETY: the caller's promise is the same.
            Pipeline::Gpu(gpu) => unsafe { gpu.submit(slot, frames, task, schedule) },
            #[cfg(feature = "reference")]
            Pipeline::Cpu(cpu) => cpu.submit(slot, frames[0], task),
        }
    }

    fn wait(&self, slot: usize) -> Result<()> {
        self.gpu().map_or(Ok(()), |gpu| gpu.wait(slot))
    }

    fn answer(&self, slot: usize, index: usize) -> Result<Answer<'_>> {
        match self {
            Pipeline::Gpu(gpu) => gpu.answer(slot, index),
            #[cfg(feature = "reference")]
            Pipeline::Cpu(cpu) => Ok(cpu.answer(slot)),
        }
    }

    fn alone(&mut self, task: &dyn Task, frame: Frame, schedule: Schedule) -> Result<()> {
        let mut flight = Flight::new(self, task);
        flight.submit(vec![frame], schedule)?;
        flight.deliver(&mut |_, _| Ok(()))
    }

    pub fn run(&mut self, task: &dyn Task, frame: Frame) -> Result<Answer<'_>> {
        self.alone(task, frame, Schedule::Alone)?;
        self.answer(0, 0)
    }

    pub fn profile(
        &mut self,
        task: &dyn Task,
        frame: Frame,
        report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        self.alone(task, frame, Schedule::Timed)?;
        match self {
            Pipeline::Gpu(gpu) => gpu.profile(report),
            #[cfg(feature = "reference")]
            Pipeline::Cpu(_) => Err(needs_gpu("profile")),
        }
    }

    /// Draws `frames` on a thread of their own, and gives each to `each` with its answer, in order.
    pub fn run_all<T: TryFrame + Send, E: From<Error> + From<T::Error>>(
        &mut self,
        task: &dyn Task,
        frames: impl Iterator<Item = T> + Send,
        mut each: impl FnMut(T::Frame, Answer) -> Result<(), E>,
    ) -> Result<(), E> {
        let stopped = &AtomicBool::new(false);
        thread::scope(move |scope| {
            // With the frame that the thread holds, one batch waits.
            let (sender, ready) = mpsc::sync_channel(self.max_batch_size() - 1);
            scope.spawn(move || {
                let mut frames = frames.take_while(|_| !stopped.load(Ordering::Relaxed));
                frames.try_for_each(|frame| sender.send(frame)).ok();
            });
            let result = Flight::new(self, task).stream(&ready, &mut each);
            stopped.store(true, Ordering::Relaxed);
            result
        })
    }
}

#[cfg(feature = "reference")]
fn needs_gpu(option: &'static str) -> Error {
    Error::InvalidOption { option, reason: "it is for an engine, not the CPU reference".to_owned() }
}

/// The batches in flight. It holds their frames, and waits for the GPU before it lets go of them.
struct Flight<'a, T> {
    pipeline: &'a mut Pipeline,
    task: &'a dyn Task,
    /// The oldest is in the slot `delivered % SLOTS`, and the others are in the slots after it.
    batches: VecDeque<Vec<T>>,
    delivered: usize,
}

impl<'a, T: AsFrame> Flight<'a, T> {
    fn new(pipeline: &'a mut Pipeline, task: &'a dyn Task) -> Self {
        Flight { pipeline, task, batches: VecDeque::new(), delivered: 0 }
    }

    fn submit(&mut self, batch: Vec<T>, schedule: Schedule) -> Result<()> {
        let position = self.batches.len();
        assert!(position < SLOTS && (position == 0 || schedule == Schedule::Stream));
        self.batches.push_back(batch);
        let frames: Vec<Frame> = self.batches[position].iter().map(T::as_frame).collect();
        // SAFETY: the slot is not one of those in flight. The frames' owners are neither moved nor
        // touched until `deliver` has waited for them, or `drop` has.
        unsafe {
            self.pipeline.submit((self.delivered + position) % SLOTS, &frames, self.task, schedule)
        }
    }

    /// Whether the oldest batch is still on the GPU.
    fn is_busy(&self) -> Result<bool> {
        let gpu = self.pipeline.gpu().filter(|_| !self.batches.is_empty());
        Ok(!gpu.map_or(Ok(true), |gpu| gpu.is_done(self.delivered % SLOTS))?)
    }

    /// Waits for the oldest batch, and hands it over.
    fn deliver<E: From<Error>>(
        &mut self,
        each: &mut impl FnMut(T, Answer) -> Result<(), E>,
    ) -> Result<(), E> {
        let slot = self.delivered % SLOTS;
        self.pipeline.wait(slot)?;
        self.delivered += 1;
        let mut frames = self.batches.pop_front().into_iter().flatten().enumerate();
        frames.try_for_each(|(index, frame)| each(frame, self.pipeline.answer(slot, index)?))
    }

    fn stream<Item: TryFrame<Frame = T>, E: From<Error> + From<Item::Error>>(
        &mut self,
        ready: &mpsc::Receiver<Item>,
        each: &mut impl FnMut(T, Answer) -> Result<(), E>,
    ) -> Result<(), E> {
        let most = self.pipeline.max_batch_size();
        // The CPU has finished a frame when it has taken it.
        let slots = if self.pipeline.gpu().is_some() { SLOTS } else { 1 };
        let (mut batch, mut end) = (Vec::new(), None);
        loop {
            while batch.len() < most && end.is_none() && self.batches.len() < slots {
                // No answer waits for a later frame, which a camera may never give.
                let is_busy = most > 1 && self.is_busy()?;
                let next = match self.batches.is_empty() && batch.is_empty() {
                    true => ready.recv().map_err(Into::into),
                    false => ready.recv_timeout(if is_busy { POLL } else { Duration::ZERO }),
                };
                match next.map(Item::try_frame) {
                    Ok(Ok(frame)) => batch.push(frame),
                    Ok(Err(error)) => end = Some(Err(error.into())),
                    Err(RecvTimeoutError::Disconnected) => end = Some(Ok(())),
                    Err(RecvTimeoutError::Timeout) if is_busy => {}
                    Err(RecvTimeoutError::Timeout) => break,
                }
            }
            // A batch that is not full starts only when the GPU has nothing else to do.
            if batch.len() == most || !batch.is_empty() && self.batches.is_empty() {
                if let Err(error) = self.submit(std::mem::take(&mut batch), Schedule::Stream) {
                    (1..self.batches.len()).try_for_each(|_| self.deliver(each))?;
                    return Err(error.into());
                }
            } else if self.batches.is_empty() {
                return end.unwrap_or(Ok(()));
            } else {
                self.deliver(each)?;
            }
        }
    }
}

impl<T> Drop for Flight<'_, T> {
    fn drop(&mut self) {
        if let (false, Some(gpu)) = (self.batches.is_empty(), self.pipeline.gpu()) {
            gpu.settle();
        }
    }
}
