//! What a classifier and a segmenter share: frames go in, and each comes out with an answer.
//!
//! Work is in flight only within a call here, and a guard on that call's own stack waits for it. So
//! neither a panic nor `mem::forget` can free a frame that the GPU is reading.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

#[cfg(feature = "reference")]
use super::cpu::Cpu;
use super::gpu::{Batch, Gpu, Schedule};
use super::network::{Runs, Scores};
use super::{AsFrame, Frame, Network, Preprocess};
use crate::engine::Engine;
use crate::error::{Error, Result, TensorFault};
#[cfg(feature = "reference")]
use crate::image::frame::Pixels;
use crate::image::recipe::Recipe;
#[cfg(feature = "reference")]
use crate::image::sampling::Sampling;
use crate::run::Context;

/// The batches in flight: one being uploaded, one running, and one being downloaded or read.
pub(super) const SLOTS: usize = 3;

/// Each answer of a batch starts at the next multiple of this.
pub(super) const ANSWER_ALIGNMENT: usize = 8;

/// What is made of a network's scores. For each frame it is a block of bytes, the answer.
pub(super) trait Task {
    /// Whether it reads all of the frame, and not only the part that the network sees.
    fn reads_frame(&self) -> bool;

    /// The size of the answer for a frame of this size.
    fn answer_bytes(&self, size: [usize; 2]) -> usize;

    /// Enqueues the kernels that write the batch's answers.
    ///
    /// # Safety
    /// The scores are those that the task was made for, and each answer has the room that it asked
    /// for. They, the frames and `self` are left alone until the stream is done.
    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()>;

    /// The twin of [`Task::on_gpu`], for one frame. `answer` starts as zeros.
    #[cfg(feature = "reference")]
    fn on_cpu(&self, scores: &[f32], frame: Pixels, sampling: &Sampling, answer: &mut [u8]);
}

/// A task's bytes for a frame of this size. They are aligned for a `u32`, and may end in padding.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub size: [usize; 2],
    pub bytes: &'a [u8],
}

pub(super) enum Pipeline {
    Gpu(Box<Gpu>),
    #[cfg(feature = "reference")]
    Cpu(Box<Cpu>),
}

impl Pipeline {
    pub fn new(network: Network, preprocess: &Preprocess) -> Result<Self> {
        let output = network.output.as_deref();
        let on_gpu = |engine: &Engine| {
            let mapped = network.mapped_memory.unwrap_or(engine.device().is_integrated());
            Ok(Pipeline::Gpu(Box::new(Gpu::new(engine, output, preprocess, mapped)?)))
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
                Ok(Pipeline::Cpu(Box::new(Cpu::new(model, output, preprocess)?)))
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

    /// What goes into the network, and what comes out.
    pub fn ends(&self) -> (&Recipe, &Scores) {
        match self {
            Pipeline::Gpu(gpu) => (gpu.recipe(), gpu.scores()),
            #[cfg(feature = "reference")]
            Pipeline::Cpu(cpu) => (&cpu.recipe, &cpu.scores),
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
            Pipeline::Gpu(gpu) if gpu.has_nan(slot, index) => {
                Err(TensorFault::NanScores.of(gpu.scores().info.name()))
            }
            Pipeline::Gpu(gpu) => Ok(gpu.answer(slot, index)),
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
    pub fn run_all<T: AsFrame + Send, E: From<Error>>(
        &mut self,
        task: &dyn Task,
        frames: impl Iterator<Item = T> + Send,
        mut each: impl FnMut(T, Answer) -> Result<(), E>,
    ) -> Result<(), E> {
        let (most, stopped) = (self.gpu().map_or(1, Gpu::max_batch_size), &AtomicBool::new(false));
        thread::scope(move |scope| {
            let (sender, batches) = mpsc::sync_channel(1);
            scope.spawn(move || {
                let mut frames = frames.take_while(|_| !stopped.load(Ordering::Relaxed)).fuse();
                let batches = iter::repeat_with(|| frames.by_ref().take(most).collect::<Vec<T>>());
                batches
                    .take_while(|batch| !batch.is_empty())
                    .try_for_each(|batch| sender.send(batch))
                    .ok();
            });
            let result = Flight::new(self, task).stream(&batches, &mut each);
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
        assert!(position < SLOTS && (position == 0 || schedule == Schedule::Later));
        self.batches.push_back(batch);
        let frames: Vec<Frame> = self.batches[position].iter().map(T::as_frame).collect();
        // SAFETY: the slot is not one of those in flight. The frames' owners are neither moved nor
        // touched until `deliver` has waited for them, or `drop` has.
        unsafe {
            self.pipeline.submit((self.delivered + position) % SLOTS, &frames, self.task, schedule)
        }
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

    fn stream<E: From<Error>>(
        &mut self,
        batches: &mpsc::Receiver<Vec<T>>,
        each: &mut impl FnMut(T, Answer) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut schedule = Schedule::First;
        loop {
            // A camera's answer must not wait for its next frame.
            let next = match self.batches.len() {
                0 => batches.recv().ok(),
                SLOTS => None,
                _ => batches.try_recv().ok(),
            };
            match next {
                None if self.batches.is_empty() => return Ok(()),
                None => self.deliver(each)?,
                Some(batch) => {
                    if let Err(error) = self.submit(batch, schedule) {
                        (1..self.batches.len()).try_for_each(|_| self.deliver(each))?;
                        return Err(error.into());
                    }
                    schedule = Schedule::Later;
                }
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
