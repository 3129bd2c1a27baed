//! The kernels of `kernels/boxes.cu`, with their structs and their memory.

use nvinfer_model::DataType;

use super::layout::{self, Activation, Layout};
use super::{Boxes, Merging, ROW};
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceBuffer, Kernel, Module, ptx};
use crate::vision::detect::options::Options;
use crate::vision::gpu::Batch;
use crate::vision::gpu::kernels::{TILE, tiles};

const THREADS: u32 = 256;
/// The sizes of the kernels' `Counts` and `Found`, in words.
const COUNTS: usize = 3;
const FOUND: usize = 7;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct View {
    values: CUdeviceptr,
    data_type: i32,
    frame_stride: i32,
    start: i32,
    strides: [i32; 2],
}

#[repr(C)]
struct Decode {
    /// Boxes, scores, objectness, labels and extras.
    views: [View; 5],
    cells: CUdeviceptr,
    thresholds: CUdeviceptr,
    counts: CUdeviceptr,
    keys: CUdeviceptr,
    kept: CUdeviceptr,
    entered: CUdeviceptr,
    answers: CUdeviceptr,
    threshold_count: i32,
    key_capacity: i32,
    answer_words: i32,
    anchors: i32,
    classes: i32,
    /// -1 for none.
    background: i32,
    activation: Activation,
    takes_every_class: i32,
    has_boxes_by_class: i32,
    is_centred: i32,
    is_exponential: i32,
    factors: [f32; 4],
    merging: Merging,
    overlap: f32,
    across_classes: i32,
    /// 0 for no limit.
    most_of_a_class: i32,
    limit: i32,
    point_values: i32,
}

#[repr(C)]
struct Masks {
    coefficients: View,
    prototypes: View,
    counts: CUdeviceptr,
    kept: CUdeviceptr,
    masks: CUdeviceptr,
    answer_words: i32,
    limit: i32,
    channels: i32,
    size: [i32; 2],
    prototype_size: [i32; 2],
}

/// Batches take turns with its memory, on one stream.
pub struct Kernels {
    find_candidates: Kernel,
    select_boxes: Kernel,
    make_masks: Kernel,
    frames: usize,
    /// A power of two that holds all of a frame's candidates.
    key_capacity: usize,
    cells: DeviceBuffer<f32>,
    thresholds: DeviceBuffer<f32>,
    counts: DeviceBuffer<u32>,
    keys: DeviceBuffer<u64>,
    kept: DeviceBuffer<u32>,
    entered: DeviceBuffer<u32>,
}

impl Kernels {
    /// For batches of up to so many `frames`. It is still to be configured.
    pub fn new(device: Device, layout: &Layout, frames: usize) -> Result<Self> {
        let candidates = layout.anchors * if layout.takes_every_class { layout.classes } else { 1 };
        if candidates > 1 << 30 {
            return crate::vision::network::refuse("it gives over 2^30 candidates for a frame");
        }
        let (_current, key_capacity) = (device.enter()?, candidates.next_power_of_two());
        let module = Module::load(device, ptx::BOXES)?;
        Ok(Kernels {
            find_candidates: module.kernel(c"find_candidates")?,
            select_boxes: module.kernel(c"select_boxes")?,
            make_masks: module.kernel(c"make_masks")?,
            cells: DeviceBuffer::from_slice(device, layout.cells.as_flattened())?,
            thresholds: DeviceBuffer::zeros(device, 0)?,
            counts: DeviceBuffer::zeros(device, frames * COUNTS)?,
            keys: DeviceBuffer::zeros(device, frames * key_capacity)?,
            kept: DeviceBuffer::zeros(device, 0)?,
            entered: DeviceBuffer::zeros(device, frames * layout.classes)?,
            frames,
            key_capacity,
        })
    }

    pub fn configure(&mut self, options: &Options) -> Result<()> {
        let device = self.keys.device();
        let kept = DeviceBuffer::zeros(device, self.frames * options.limit * FOUND)?;
        (self.thresholds, self.kept) = (DeviceBuffer::from_slice(device, &options.table())?, kept);
        Ok(())
    }

    /// # Safety
    /// As for [`Task::on_gpu`](crate::vision::pipeline::Task::on_gpu). `self` was made and configured
    /// for `task`, and for as many frames.
    pub unsafe fn enqueue(&self, task: &Boxes, batch: &Batch) -> Result<()> {
        let (Boxes { layout, options, .. }, frames) = (task, batch.frames.len() as u32);
        let view = |view: layout::View| {
            let (output, types) = (
                &batch.outputs[view.output],
                [DataType::F32, DataType::F16, DataType::I32, DataType::I64],
            );
            let code = types.iter().position(|&it| it == output.info.data_type());
            View {
                values: batch.addresses[view.output],
                data_type: code.expect("the layout checked the types") as i32,
                frame_stride: output.len() as i32,
                start: view.start as i32,
                strides: view.strides.map(|stride| stride as i32),
            }
        };
        let views = [
            Some(layout.boxes),
            Some(layout.scores),
            layout.objectness,
            layout.labels,
            Some(layout.extras),
        ];
        let job = Decode {
            views: views.map(|it| it.map(view).unwrap_or_default()),
            cells: if self.cells.is_empty() { 0 } else { self.cells.address() },
            thresholds: self.thresholds.address(),
            counts: self.counts.address(),
            keys: self.keys.address(),
            kept: self.kept.address(),
            entered: self.entered.address(),
            answers: batch.answers[0],
            threshold_count: self.thresholds.len() as i32,
            key_capacity: self.key_capacity as i32,
            answer_words: task.answer_words(options.limit) as i32,
            anchors: layout.anchors as i32,
            classes: layout.classes as i32,
            background: layout.background.map_or(-1, |class| class as i32),
            activation: layout.activation,
            takes_every_class: layout.takes_every_class.into(),
            has_boxes_by_class: layout.has_boxes_by_class.into(),
            is_centred: layout.is_centred.into(),
            is_exponential: layout.is_exponential.into(),
            factors: layout.factors,
            merging: options.merging,
            overlap: options.overlap,
            across_classes: options.across_classes.into(),
            most_of_a_class: layout
                .most_of_a_class
                .map_or(0, |most| most.min(layout.anchors) as i32),
            limit: options.limit as i32,
            point_values: (task.row_words() - ROW) as i32,
        };
        let blocks = (layout.anchors as u32).div_ceil(THREADS);
        // SAFETY: these are the kernels' struct and block. The views lie within the outputs, each
        // frame has its part of the memory, and the answers follow each other with no gaps.
        unsafe {
            self.find_candidates.launch(batch.stream, [blocks, frames], [THREADS, 1], &job)?;
            self.select_boxes.launch(batch.stream, [frames, 1], [THREADS, 1], &job)?;
        }
        let Some(prototypes) = layout.prototypes else { return Ok(()) };
        let masks = Masks {
            coefficients: view(layout.extras),
            prototypes: view(prototypes.view),
            counts: job.counts,
            kept: job.kept,
            masks: job.answers + (size_of::<u32>() * task.masks_start()) as CUdeviceptr,
            answer_words: job.answer_words,
            limit: job.limit,
            channels: prototypes.channels as i32,
            size: task.size.map(|side| side as i32),
            prototype_size: prototypes.size.map(|side| side as i32),
        };
        let blocks = tiles(masks.size).iter().product();
        // SAFETY: as above, and the prototypes are no larger than the input.
        unsafe { self.make_masks.launch(batch.stream, [blocks, frames], TILE, &masks) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_takes_these_structs() {
        ptx::assert_takes::<Decode>(ptx::BOXES, "find_candidates");
        ptx::assert_takes::<Decode>(ptx::BOXES, "select_boxes");
        ptx::assert_takes::<Masks>(ptx::BOXES, "make_masks");
    }
}
