//! From frames to a network's input, on the GPU.

use std::sync::Arc;

use nvinfer_model::DataType;

use super::kernels::{self, GROUP, Kernels, Picture};
use super::upload::{Lane, Region, Route};
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceBuffer, StreamRef, copy};
use crate::image::recipe::Recipe;
use crate::image::sampling::Sampling;
use crate::vision::Frame;

/// A frame of a batch, as kernels see it.
pub struct Placed {
    pub picture: Picture,
    pub sampling: Arc<Sampling>,
    tables: [CUdeviceptr; 2],
}

/// The memory for the frames of one batch.
#[derive(Default)]
pub struct Lanes {
    lanes: Vec<Lane>,
    pub frames: Vec<Placed>,
}

/// Its owner waits for the GPU before dropping it, and makes the device's context current for each call.
pub struct Feeder {
    pub recipe: Recipe,
    pub kernels: Kernels,
    mean_image: Option<DeviceBuffer<f32>>,
}

impl Feeder {
    pub fn new(device: Device, recipe: Recipe) -> Result<Self> {
        let mean_image =
            recipe.mean_image.as_ref().map(|mean| DeviceBuffer::from_slice(device, mean));
        Ok(Feeder { mean_image: mean_image.transpose()?, kernels: Kernels::load(device)?, recipe })
    }

    /// Uploads what the network sees of `frames`, or with `whole` all of them.
    ///
    /// # Safety
    /// The lanes are idle. They and the frames are left alone until the GPU has read them.
    pub unsafe fn place(
        &mut self,
        Lanes { lanes, frames: placed }: &mut Lanes,
        frames: &[Frame],
        whole: bool,
        route: Route,
    ) -> Result<()> {
        lanes.resize_with(lanes.len().max(frames.len()), Lane::default);
        placed.clear();
        let (mut copies, mut staged) = (Vec::new(), Vec::new());
        for (&frame, lane) in frames.iter().zip(&mut *lanes) {
            let sampling = self.recipe.sampling(frame.size());
            let region = match whole {
                true => Region::whole(frame.geometry),
                false => Region::new(
                    frame.geometry,
                    sampling.columns.used(),
                    sampling.needed_rows.clone(),
                ),
            };
            // SAFETY: the lane is idle.
            unsafe { lane.stage(frame, &region, route.stream.device, &mut copies)? };
            staged.push((frame, region, sampling));
        }
        copy::copy_all(copies.iter().map(|rows| rows.to.len()).sum(), copies);

        for ((frame, region, sampling), lane) in staged.into_iter().zip(lanes) {
            // SAFETY: the lane is idle, and the caller keeps the frame.
            let (tables, picture) = unsafe {
                let tables = lane.place_tables(&sampling, route.stream)?;
                (tables, lane.place_pixels(frame, &region, route)?)
            };
            placed.push(Placed { picture, sampling, tables });
        }
        Ok(())
    }

    /// Enqueues the kernels that write the frames to the input at `address`.
    ///
    /// # Safety
    /// The frames are placed, and the input has room for them. Both stay so until the stream is done.
    pub unsafe fn preprocess(
        &self,
        frames: &[Placed],
        address: CUdeviceptr,
        stream: StreamRef,
    ) -> Result<()> {
        let Recipe { input, swap_red_and_blue, fill: [red, green, blue], mean, scale, .. } =
            &self.recipe;
        for (group, frames) in frames.chunks(GROUP).enumerate() {
            let job = kernels::Preprocess {
                sources: std::array::from_fn(|index| {
                    let Placed { picture, tables, .. } = frames[index.min(frames.len() - 1)];
                    kernels::Source { picture, tables }
                }),
                mean_image: self.mean_image.as_ref().map_or(0, DeviceBuffer::address),
                input: address + (group * GROUP * input.frame_bytes()) as CUdeviceptr,
                size: input.planes.size().map(|side| side as i32),
                channels: input.planes.channels as i32,
                strides: input.planes.strides().map(|stride| stride as i32),
                is_half: i32::from(input.data_type == DataType::F16),
                swap_red_and_blue: i32::from(*swap_red_and_blue),
                is_paired: frames[0].sampling.rows.is_paired.into(),
                fill: [*red, *green, *blue, 0],
                mean: *mean,
                scale: *scale,
            };
            // SAFETY: the tables name only pixels that were placed, and the sizes are the input's.
            unsafe { self.kernels.preprocess(stream, &job, frames.len())? };
        }
        Ok(())
    }
}
