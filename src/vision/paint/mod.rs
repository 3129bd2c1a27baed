//! A segmenter's task: from a grid of scores to classes, counts, masks and overlays.

#[cfg(feature = "reference")]
mod twin;

use std::ops::Range;

use nvinfer_model::Stretch;

use super::gpu::Batch;
use super::gpu::kernels::{Grid, Mapping, Paint};
use super::pipeline::Task;
use super::{Palette, Upsample};
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceBuffer};
#[cfg(feature = "reference")]
use crate::image::frame::Pixels;
use crate::image::sampling::{Axis, Sampling};
use crate::image::shapes::Planes;

pub(super) struct Painter {
    pub grid: Planes,
    /// Upsampling that the network left to the kernel: across, and down.
    stretches: Option<[Stretch; 2]>,
    /// Classes, overlay, mask.
    pub render: [bool; 3],
    pub upsample: Upsample,
    /// One of the classes.
    pub ignored: Option<usize>,
    pub threshold: f32,
    /// One for each class.
    colours: Vec<[u8; 4]>,
    scratch: Option<Scratch>,
}

/// What the kernels need on the GPU. Frames take turns with it, on one stream.
struct Scratch {
    palette: DeviceBuffer<u8>,
    best: DeviceBuffer<u16>,
    /// Not part of the answer, which may be host memory: atomics there are slow at best.
    counts: DeviceBuffer<u32>,
}

/// Where each part is in an answer. One that was not asked for is empty.
#[derive(Clone)]
pub(super) struct Parts {
    pub counts: Range<usize>,
    pub classes: Range<usize>,
    pub overlay: Range<usize>,
    pub mask: Range<usize>,
}

impl Painter {
    pub fn new(
        grid: Planes,
        stretches: Option<[Stretch; 2]>,
        device: Option<Device>,
    ) -> Result<Self> {
        let classes = grid.channels.max(2);
        let scratch = device.map(|device| -> Result<_> {
            Ok(Scratch {
                palette: DeviceBuffer::zeros(device, 4 * classes)?,
                best: DeviceBuffer::zeros(device, grid.width * grid.height)?,
                counts: DeviceBuffer::zeros(device, classes)?,
            })
        });
        let mut painter = Painter {
            grid,
            stretches,
            render: [true, false, false],
            upsample: Upsample::default(),
            ignored: None,
            threshold: 0.5,
            colours: vec![[0; 4]; classes],
            scratch: scratch.transpose()?,
        };
        painter.set_palette(&Palette::default())?;
        Ok(painter)
    }

    pub fn classes(&self) -> usize {
        self.colours.len()
    }

    pub fn set_palette(&mut self, palette: &Palette) -> Result<()> {
        self.colours = (0..self.classes()).map(|class| palette.color(class)).collect();
        let Some(scratch) = &mut self.scratch else { return Ok(()) };
        scratch.palette.copy_from_slice(self.colours.as_flattened())
    }

    /// Wider elements come first, which keeps each part aligned.
    pub fn parts(&self, [width, height]: [usize; 2]) -> Parts {
        let after = |before: &Range<usize>, part: usize, bytes: usize| {
            before.end..before.end + usize::from(self.render[part]) * bytes * width * height
        };
        let counts = 0..size_of::<u32>() * self.classes();
        let classes = after(&counts, 0, size_of::<u16>());
        let overlay = after(&classes, 1, 3);
        Parts { mask: after(&overlay, 2, 3), counts, classes, overlay }
    }

    fn mappings(&self, Sampling { columns, rows, .. }: &Sampling) -> [Mapping; 2] {
        let plain = self.grid.size().map(|length| Stretch { length, step: 1.0, origin: 0.0 });
        let [across, down] = self.stretches.unwrap_or(plain);
        [mapping(columns, across), mapping(rows, down)]
    }

    fn interpolates(&self) -> bool {
        self.upsample == Upsample::Bilinear || self.stretches.is_some()
    }
}

/// Undoes `axis`, for scores that after `stretch` cover the input evenly, each at the centre of its
/// cell.
fn mapping(axis: &Axis, stretch: Stretch) -> Mapping {
    let (zoom, offset, input) =
        (axis.resized as f64 / axis.frame as f64, axis.offset as f64, axis.input as f64);
    let density = stretch.length as f64 / input;
    // The first pixel whose centre is at or after this edge of the input.
    let pixel_at =
        |edge: f64| ((edge - offset) / zoom - 0.5).ceil().clamp(0.0, axis.frame as f64) as i32;
    Mapping {
        scale: (zoom * density * stretch.step) as f32,
        shift: (((0.5 * zoom + offset) * density - 0.5) * stretch.step + stretch.origin) as f32,
        start: pixel_at(0.0),
        end: pixel_at(input),
    }
}

impl Task for Painter {
    fn reads_frame(&self) -> bool {
        self.render[1]
    }

    fn answer_bytes(&self, size: [usize; 2]) -> usize {
        self.parts(size).mask.end
    }

    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()> {
        let scratch = self.scratch.as_ref().expect("a painter for an engine has a device");
        let is_half = batch.outputs[0].is_half();
        let frame_bytes = self.grid.len() * if is_half { 2 } else { 4 };
        for (index, frame) in batch.frames.iter().enumerate() {
            let size = frame.sampling.frame_size();
            let Parts { counts, classes, overlay, mask } = self.parts(size);
            let address = |part: &Range<usize>| match part.is_empty() {
                true => 0,
                false => batch.answers[index] + part.start as CUdeviceptr,
            };
            let job = Paint {
                frame: frame.picture,
                grid: Grid {
                    scores: batch.addresses[0] + (index * frame_bytes) as CUdeviceptr,
                    best: scratch.best.address(),
                    counts: scratch.counts.address(),
                    is_half: is_half.into(),
                    size: self.grid.size().map(|side| side as i32),
                    channels: self.grid.channels as i32,
                    strides: self.grid.strides().map(|stride| stride as i32),
                    ignored: self.ignored.map_or(-1, |class| class as i32),
                    threshold: self.threshold,
                },
                palette: scratch.palette.address(),
                classes: address(&classes),
                overlay: address(&overlay),
                mask: address(&mask),
                mappings: self.mappings(&frame.sampling),
                size: size.map(|side| side as i32),
                bilinear: self.interpolates().into(),
            };
            // SAFETY: the scratch was made for this grid, and the parts are within the answer. The
            // frame is read only for an overlay, and then all of it was placed.
            unsafe {
                batch.kernels.paint(batch.stream, &job)?;
                batch.stream.copy(address(&counts), scratch.counts.address(), counts.len())?;
            }
        }
        Ok(())
    }

    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], frame: Pixels, sampling: &Sampling, answer: &mut [u8]) {
        twin::paint(self, &outputs[0], frame, self.mappings(sampling), answer);
    }
}
