//! The kernels of `kernels/limbs.cu`, with their struct and their memory.

use super::{Limbs, PART_WORDS};
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceBuffer, Kernel, Module, ptx};
use crate::vision::gpu::Batch;

const THREADS: [u32; 2] = [256, 1];

#[repr(C)]
struct Maps {
    values: CUdeviceptr,
    is_half: i32,
    frame_stride: i32,
}

#[repr(C)]
struct Job {
    /// The heat maps, and the fields.
    maps: [Maps; 2],
    links: CUdeviceptr,
    peaks: CUdeviceptr,
    answers: CUdeviceptr,
    answer_words: i32,
    parts: i32,
    size: [i32; 2],
    enlarged: [i32; 2],
    is_openpose: i32,
    threshold: f32,
}

/// Batches take turns with its memory, on one stream.
pub struct Kernels {
    find_peaks: Kernel,
    score_limbs: Kernel,
    links: DeviceBuffer<i32>,
    peaks: DeviceBuffer<u32>,
}

impl Kernels {
    /// `parts` counts those of all the frames of a batch.
    pub fn new(device: Device, links: &[[usize; 4]], parts: usize) -> Result<Self> {
        let _current = device.enter()?;
        let module = Module::load(device, ptx::LIMBS)?;
        let links = Vec::from_iter(links.as_flattened().iter().map(|&number| number as i32));
        Ok(Kernels {
            find_peaks: module.kernel(c"find_peaks")?,
            score_limbs: module.kernel(c"score_limbs")?,
            links: DeviceBuffer::from_slice(device, &links)?,
            peaks: DeviceBuffer::zeros(device, parts * PART_WORDS)?,
        })
    }

    /// # Safety
    /// As for [`Task::on_gpu`](crate::vision::pipeline::Task::on_gpu). `self` was made for `task`, and
    /// for as many frames.
    pub unsafe fn enqueue(&self, task: &Limbs, batch: &Batch) -> Result<()> {
        let job = Job {
            maps: [0, batch.outputs.len() - 1].map(|index| Maps {
                values: batch.addresses[index],
                is_half: batch.outputs[index].is_half().into(),
                frame_stride: batch.outputs[index].len() as i32,
            }),
            links: self.links.address(),
            peaks: self.peaks.address(),
            answers: batch.answers[0],
            answer_words: task.answer_words() as i32,
            parts: task.skeleton.points as i32,
            size: task.size.map(|side| side as i32),
            enlarged: task.enlarged.map(|side| side as i32),
            is_openpose: task.is_openpose.into(),
            threshold: task.threshold,
        };
        let [parts, links, frames] =
            [task.skeleton.points, task.links.len(), batch.frames.len()].map(|it| it as u32);
        // SAFETY: this is the kernels' struct and block. The outputs have each part's and each link's
        // channels, and the answers follow each other with no gaps.
        unsafe {
            self.find_peaks.launch(batch.stream, [parts, frames], THREADS, &job)?;
            self.score_limbs.launch(batch.stream, [links, frames], THREADS, &job)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_takes_this_struct() {
        ptx::assert_takes::<Job>(ptx::LIMBS, "find_peaks");
        ptx::assert_takes::<Job>(ptx::LIMBS, "score_limbs");
    }
}
