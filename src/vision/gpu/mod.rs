//! A batch's way through the GPU: upload, preprocess, engine, the task's kernels, download.
//!
//! One context does every run. Uploads and downloads have streams of their own and a slot of memory
//! for each batch in flight, so that they overlap the runs of other batches.

mod engine;
pub mod kernels;
mod upload;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use engine::ImageEngine;
use kernels::{Kernels, Picture};
use nvinfer_model::DataType;
use upload::{Lane, Region, Route};

use super::network::Scores;
use super::pipeline::{ANSWER_ALIGNMENT, Answer, SLOTS, Task};
use super::{Frame, Preprocess};
use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceBuffer, Event, Float, NanScan, Staging, Stream, StreamRef, copy};
use crate::image::recipe::Recipe;
use crate::image::sampling::Sampling;
use crate::run::Context;

/// Up to this size, kernels write answers straight to the host: that is quicker than a download.
const SMALL_ANSWERS: usize = 16 << 10;

/// Whether this batch runs alone or overlaps others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// Nothing overlaps it, so one stream does it all, and soonest.
    Alone,
    /// Alone, and with its stages timed.
    Timed,
    /// The first of a stream. It is full, unless it is also the last.
    First,
    /// A later one. It runs as a full batch even if it is not, because TensorRT-RTX takes about
    /// a second to compile for a new shape.
    Later,
}

/// A frame of a batch, as a task's kernels see it.
pub struct Placed {
    pub picture: Picture,
    pub sampling: Arc<Sampling>,
    tables: [CUdeviceptr; 2],
    /// Within the batch's answers, which follow each other.
    pub answer: Range<usize>,
}

/// What a task's kernels work on.
pub struct Batch<'a> {
    pub kernels: &'a Kernels,
    pub stream: StreamRef,
    pub frames: &'a [Placed],
    pub scores: CUdeviceptr,
    pub is_half: bool,
    pub answers: CUdeviceptr,
}

struct Slot {
    lanes: Vec<Lane>,
    frames: Vec<Placed>,
    answers: Staging,
    /// With a row for each frame's scores.
    nan: NanScan,
    done: Event,
}

/// Its owner calls [`Gpu::settle`] before it drops this.
pub struct Gpu {
    device: Device,
    engine: ImageEngine,
    recipe: Recipe,
    mean_image: Option<DeviceBuffer<f32>>,
    kernels: Kernels,
    mapped: bool,
    uploads: Stream,
    downloads: Stream,
    /// Makes one stream wait for another.
    handover: Event,
    /// Around the five stages of a timed batch.
    marks: Vec<Event>,
    slots: Vec<Slot>,
}

impl Gpu {
    pub fn new(
        engine: &Engine,
        output: Option<&str>,
        preprocess: &Preprocess,
        mapped: bool,
    ) -> Result<Self> {
        let device = engine.device();
        let _current = device.enter()?;
        let engine = ImageEngine::new(engine, output)?;
        let recipe = Recipe::new(preprocess, engine.input.clone())?;
        let mean_image =
            recipe.mean_image.as_ref().map(|mean| DeviceBuffer::from_slice(device, mean));
        let slot = |_| {
            let (nan, done) = (NanScan::new(device, engine.batch[1])?, Event::new(device)?);
            Ok(Slot {
                lanes: Vec::new(),
                frames: Vec::new(),
                answers: Staging::default(),
                nan,
                done,
            })
        };
        Ok(Gpu {
            mean_image: mean_image.transpose()?,
            kernels: Kernels::load(device)?,
            uploads: Stream::new(device)?,
            downloads: Stream::new(device)?,
            handover: Event::new(device)?,
            marks: (0..6).map(|_| Event::timed(device)).collect::<Result<_>>()?,
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            device,
            engine,
            recipe,
            mapped,
        })
    }

    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    pub fn scores(&self) -> &Scores {
        &self.engine.scores
    }

    pub fn context(&self) -> &Context {
        &self.engine.context
    }

    pub fn max_batch_size(&self) -> usize {
        self.engine.batch[1]
    }

    /// Enqueues all the work for `frames`, which are at least one and at most a batch.
    ///
    /// # Safety
    /// The slot is idle, and so are all the others unless `schedule` is `Later`. The frames' memory and
    /// `task` are left alone until [`Gpu::wait`] succeeds or [`Gpu::settle`] returns, even if this
    /// fails or panics.
    pub unsafe fn submit(
        &mut self,
        slot: usize,
        frames: &[Frame],
        task: &dyn Task,
        schedule: Schedule,
    ) -> Result<()> {
        let _current = self.device.enter()?;
        let work = self.engine.stream();
        let [uploads, downloads] = match schedule {
            Schedule::Alone | Schedule::Timed => [work; 2],
            Schedule::First | Schedule::Later => [self.uploads.get(), self.downloads.get()],
        };
        let [fewest, most] = self.engine.batch;
        let batch = if schedule == Schedule::Later { most } else { frames.len().max(fewest) };
        let mark = |gpu: &Gpu, index: usize| match schedule {
            Schedule::Timed => gpu.marks[index].record_on(work),
            _ => Ok(()),
        };

        // SAFETY: the slot's memory is idle, and the caller keeps the frames. The engine's buffers
        // are used only on `work`, in order, and every batch of a stream has the size of its first.
        unsafe {
            mark(self, 0)?;
            self.place(slot, frames, task, uploads)?;
            work.follow(uploads, &self.handover)?;
            mark(self, 1)?;
            self.preprocess(slot)?;
            mark(self, 2)?;
            self.engine.enqueue(batch)?;
            mark(self, 3)?;
            let download = self.postprocess(slot, task)?;
            mark(self, 4)?;
            downloads.follow(work, &self.handover)?;
            if let Some((to, from, bytes)) = download {
                downloads.download(to, from, bytes)?;
            }
            mark(self, 5)?;
        }
        self.slots[slot].done.record_on(downloads)
    }

    /// # Safety
    /// As for [`Gpu::submit`].
    unsafe fn place(
        &mut self,
        slot: usize,
        frames: &[Frame],
        task: &dyn Task,
        stream: StreamRef,
    ) -> Result<()> {
        let Slot { lanes, frames: placed, .. } = &mut self.slots[slot];
        let route = Route { mapped: self.mapped, stream, event: &self.handover };
        lanes.resize_with(lanes.len().max(frames.len()), Lane::default);
        placed.clear();
        let (mut copies, mut staged) = (Vec::new(), Vec::new());
        for (&frame, lane) in frames.iter().zip(&mut *lanes) {
            let sampling = self.recipe.sampling(frame.size());
            let needed = match task.reads_frame() {
                true => frame.size().map(|side| 0..side),
                false => [sampling.columns.used(), sampling.rows.used()],
            };
            let region = Region::new(frame.geometry, needed);
            // SAFETY: the lane is the idle slot's.
            unsafe { lane.stage(frame, &region, self.device, &mut copies)? };
            staged.push((frame, region, sampling));
        }
        copy::copy_all(copies.iter().map(|rows| rows.to.len()).sum(), copies);

        let mut start = 0;
        for ((frame, region, sampling), lane) in staged.into_iter().zip(lanes) {
            // SAFETY: the lane is the idle slot's, and the caller keeps the frame.
            let (tables, picture) = unsafe {
                (lane.place_tables(&sampling, stream)?, lane.place_pixels(frame, &region, route)?)
            };
            let answer = start..start + task.answer_bytes(frame.size());
            start = answer.end.next_multiple_of(ANSWER_ALIGNMENT);
            placed.push(Placed { picture, sampling, tables, answer });
        }
        Ok(())
    }

    /// # Safety
    /// The slot's frames are placed, and stay so until the engine's stream is done.
    unsafe fn preprocess(&self, slot: usize) -> Result<()> {
        let Recipe { input, swap_red_and_blue, fill: [red, green, blue], mean, scale, .. } =
            &self.recipe;
        for (index, frame) in self.slots[slot].frames.iter().enumerate() {
            let job = kernels::Preprocess {
                frame: frame.picture,
                columns: frame.tables[0],
                rows: frame.tables[1],
                mean_image: self.mean_image.as_ref().map_or(0, DeviceBuffer::address),
                input: self.engine.input_address(index),
                size: input.planes.size().map(|side| side as i32),
                channels: input.planes.channels as i32,
                strides: input.planes.strides().map(|stride| stride as i32),
                is_half: i32::from(input.data_type == DataType::F16),
                swap_red_and_blue: i32::from(*swap_red_and_blue),
                fill: [*red, *green, *blue, 0],
                mean: *mean,
                scale: *scale,
            };
            // SAFETY: the tables name only pixels that were placed, and the sizes are the input's.
            unsafe { self.kernels.preprocess(self.engine.stream(), &job)? };
        }
        Ok(())
    }

    /// Enqueues the task's kernels, and gives the download that is to follow: to, from and bytes.
    ///
    /// # Safety
    /// As for [`Gpu::preprocess`], and the slot's answers are idle.
    unsafe fn postprocess(
        &mut self,
        slot: usize,
        task: &dyn Task,
    ) -> Result<Option<(*mut u8, CUdeviceptr, usize)>> {
        let Slot { frames, answers, nan, .. } = &mut self.slots[slot];
        let bytes = frames.last().map_or(0, |frame| frame.answer.end);
        let host = answers.host(self.device, bytes)?;
        let (address, download) = if self.mapped || bytes <= SMALL_ANSWERS {
            (self.device.mapped_address(host.as_ptr())?, None)
        } else {
            let (host, address) = (host.as_ptr(), answers.device(self.device, bytes)?);
            (address, Some((host, address, bytes)))
        };
        let batch = Batch {
            kernels: &self.kernels,
            stream: self.engine.stream(),
            frames,
            scores: self.engine.scores_address,
            is_half: self.engine.scores.info.data_type() == DataType::F16,
            answers: address,
        };
        let scores = &self.engine.scores;
        let float = Float::of(scores.info.data_type()).expect("scores are FP32 or FP16");
        nan.clear();
        // SAFETY: the frames are at most a batch, each answer has the room that the task asked for,
        // and the caller keeps the rest.
        unsafe {
            nan.enqueue(batch.stream, batch.scores, float, [frames.len(), scores.len()])?;
            task.on_gpu(&batch)?;
        }
        Ok(download)
    }

    /// Waits for the batch that was submitted to `slot`.
    pub fn wait(&self, slot: usize) -> Result<()> {
        self.slots[slot].done.synchronize()
    }

    /// Waits for all that was enqueued. After a failure the GPU does no more, so it is only logged.
    pub fn settle(&self) {
        for stream in [self.uploads.get(), self.engine.stream(), self.downloads.get()] {
            self.device.release(|_| stream.synchronize());
        }
    }

    /// Whether the scores of a frame hold a NaN. The slot has been waited for.
    pub fn has_nan(&self, slot: usize, index: usize) -> bool {
        self.slots[slot].nan.found(index)
    }

    /// An answer of a slot that has been waited for.
    pub fn answer(&self, slot: usize, index: usize) -> Answer<'_> {
        let Slot { frames, answers, .. } = &self.slots[slot];
        let Placed { sampling, answer, .. } = &frames[index];
        Answer { size: sampling.frame_size(), bytes: &answers.host_bytes()[answer.clone()] }
    }

    /// Reports the stages of the timed batch that has just been waited for, with the engine's
    /// layers, from a second run, in the place of the engine.
    pub fn profile(&mut self, mut report: impl FnMut(&str, Duration)) -> Result<()> {
        let stages = self.marks.windows(2).map(|pair| pair[1].since(&pair[0]));
        let stages: Vec<Duration> = stages.collect::<Result<_>>()?;
        report("[upload]", stages[0]);
        report("[preprocess]", stages[1]);
        self.engine.profile(&mut report)?;
        report("[postprocess]", stages[3]);
        report("[download]", stages[4]);
        Ok(())
    }
}
