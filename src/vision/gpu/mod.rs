//! A batch's way through the GPU: upload, preprocess, engine, the task's kernels, download.
//!
//! One context does every run. Uploads and downloads have streams of their own and a slot of memory
//! for each batch in flight, so that they overlap the runs of other batches.

pub mod engine;
pub mod feed;
pub mod kernels;
pub mod upload;

use std::ops::Range;
use std::time::Duration;

use engine::ImageEngine;
use feed::{Feeder, Lanes, Placed};
use kernels::Kernels;
use upload::Route;

use super::network::{OutputInfo, Ports};
use super::pipeline::{ANSWER_ALIGNMENT, Answer, SLOTS, Task};
use super::{Frame, Preprocess};
use crate::engine::Engine;
use crate::error::{Result, TensorFault};
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Event, Float, NanScan, Staging, Stream, StreamRef};
use crate::image::recipe::Recipe;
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
    /// One of a stream. It runs as a full batch even if it is not, because TensorRT-RTX takes about
    /// a second to compile for a new shape.
    Stream,
}

/// What a task's kernels work on.
pub struct Batch<'a> {
    pub kernels: &'a Kernels,
    pub stream: StreamRef,
    pub frames: &'a [Placed],
    pub outputs: &'a [OutputInfo],
    /// Where each of those is.
    pub addresses: &'a [CUdeviceptr],
    /// Where each frame's answer is. They follow each other, aligned.
    pub answers: &'a [CUdeviceptr],
}

struct Slot {
    lanes: Lanes,
    answers: Staging,
    /// Where each frame's answer is in those.
    places: Vec<Range<usize>>,
    /// For each output, with a row for each frame.
    nan: Vec<NanScan>,
    done: Event,
}

/// Its owner calls [`Gpu::settle`] before it drops this.
pub struct Gpu {
    device: Device,
    engine: ImageEngine,
    feeder: Feeder,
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
        ports: &Ports,
        preprocess: &Preprocess,
        mapped: bool,
    ) -> Result<Self> {
        let device = engine.device();
        let _current = device.enter()?;
        let engine = ImageEngine::new(engine, ports)?;
        let slot = |_| {
            let nan = engine.outputs.iter().map(|_| NanScan::new(device, engine.batch[1]));
            let (lanes, answers, places) = Default::default();
            Ok(Slot {
                lanes,
                answers,
                places,
                nan: nan.collect::<Result<_>>()?,
                done: Event::new(device)?,
            })
        };
        Ok(Gpu {
            feeder: Feeder::new(device, Recipe::new(preprocess, engine.input.clone())?)?,
            uploads: Stream::new(device)?,
            downloads: Stream::new(device)?,
            handover: Event::new(device)?,
            marks: (0..6).map(|_| Event::timed(device)).collect::<Result<_>>()?,
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            device,
            engine,
            mapped,
        })
    }

    pub fn recipe(&self) -> &Recipe {
        &self.feeder.recipe
    }

    pub fn outputs(&self) -> &[OutputInfo] {
        &self.engine.outputs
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
    /// The slot is idle, and so are all the others unless `schedule` is `Stream`. The frames' memory and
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
            Schedule::Stream => [self.uploads.get(), self.downloads.get()],
        };
        let [fewest, most] = self.engine.batch;
        let batch = if schedule == Schedule::Stream { most } else { frames.len().max(fewest) };
        assert!(frames.len() <= most);
        let mark = |gpu: &Gpu, index: usize| match schedule {
            Schedule::Timed => gpu.marks[index].record_on(work),
            _ => Ok(()),
        };

        // SAFETY: the slot's memory is idle, and the caller keeps the frames. The engine's buffers
        // are used only on `work`, in order, and every batch of a stream has the same size.
        unsafe {
            mark(self, 0)?;
            let route = Route { mapped: self.mapped, stream: uploads, event: &self.handover };
            self.feeder.place(&mut self.slots[slot].lanes, frames, task.reads_frame(), route)?;
            work.follow(uploads, &self.handover)?;
            mark(self, 1)?;
            self.feeder.preprocess(
                &self.slots[slot].lanes.frames,
                self.engine.input_address,
                work,
            )?;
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

    /// Enqueues the task's kernels, and gives the download that is to follow: to, from and bytes.
    ///
    /// # Safety
    /// The slot's frames are placed, and its answers are idle. Both stay so until the GPU is done.
    unsafe fn postprocess(
        &mut self,
        slot: usize,
        task: &dyn Task,
    ) -> Result<Option<(*mut u8, CUdeviceptr, usize)>> {
        let Slot { lanes: Lanes { frames, .. }, answers, places, nan, .. } = &mut self.slots[slot];
        places.clear();
        let mut bytes = 0_usize;
        for frame in &*frames {
            let start = bytes.next_multiple_of(ANSWER_ALIGNMENT);
            bytes = start + task.answer_bytes(frame.sampling.frame_size());
            places.push(start..bytes);
        }
        let host = answers.host(self.device, bytes)?;
        let (address, download) = if self.mapped || task.is_sparse() || bytes <= SMALL_ANSWERS {
            (self.device.mapped_address(host.as_ptr())?, None)
        } else {
            let (host, address) = (host.as_ptr(), answers.device(self.device, bytes)?);
            (address, Some((host, address, bytes)))
        };
        let batch = Batch {
            kernels: &self.feeder.kernels,
            stream: self.engine.stream(),
            frames,
            outputs: &self.engine.outputs,
            addresses: &self.engine.output_addresses,
            answers: &Vec::from_iter(places.iter().map(|it| address + it.start as CUdeviceptr)),
        };
        for ((output, &values), nan) in batch.outputs.iter().zip(batch.addresses).zip(nan) {
            nan.clear();
            let Some(float) = Float::of(output.info.data_type()) else { continue };
            // SAFETY: the frames are at most a batch.
            unsafe { nan.enqueue(batch.stream, values, float, [frames.len(), output.len()])? };
        }
        // SAFETY: each answer has the room that the task asked for, and the caller keeps the rest.
        unsafe { task.on_gpu(&batch)? };
        Ok(download)
    }

    /// Waits for the batch that was submitted to `slot`.
    pub fn wait(&self, slot: usize) -> Result<()> {
        self.slots[slot].done.synchronize()
    }

    pub fn is_done(&self, slot: usize) -> Result<bool> {
        self.slots[slot].done.is_done()
    }

    /// Waits for all that was enqueued. After a failure the GPU does no more, so it is only logged.
    pub fn settle(&self) {
        for stream in [self.uploads.get(), self.engine.stream(), self.downloads.get()] {
            self.device.release(|_| stream.synchronize());
        }
    }

    /// An answer of a slot that has been waited for, unless the frame's outputs hold a NaN.
    pub fn answer(&self, slot: usize, index: usize) -> Result<Answer<'_>> {
        let Slot { lanes, answers, places, nan, .. } = &self.slots[slot];
        if let Some(output) = nan.iter().position(|scan| scan.found(index)) {
            return Err(TensorFault::NanScores.of(self.outputs()[output].info.name()));
        }
        let (sampling, bytes) = (&lanes.frames[index].sampling, answers.host_bytes());
        let (size, mapping) = (sampling.frame_size(), sampling.mapping);
        Ok(Answer { size, mapping, bytes: &bytes[places[index].clone()] })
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
