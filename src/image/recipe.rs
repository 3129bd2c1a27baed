//! Preprocessing options as they apply to one input, and the CPU twin of the kernel.

use std::collections::VecDeque;
use std::sync::Arc;

use nvinfer_model::Tensor;

use super::frame::Pixels;
use super::sampling::Sampling;
use super::shapes::{ImageInput, Planes};
use super::{ChannelOrder, Fit, Preprocess, Resize};
use crate::error::{Error, Result};

/// A smaller crop keeps next to nothing, and would make the resized frame absurdly large.
const LEAST_CROP: f64 = 0.01;
const KEPT_SIZES: usize = 16;

pub(crate) struct Recipe {
    pub input: ImageInput,
    pub swap_red_and_blue: bool,
    /// A letterbox's colour.
    pub fill: [u8; 3],
    /// A value is `(byte - mean - mean_image) * scale`.
    pub mean: [f32; 3],
    /// Planar, at the input's size.
    pub mean_image: Option<Vec<f32>>,
    pub scale: [f32; 3],
    fit: Fit,
    resize: Resize,
    /// Those of the last few sizes, since a stream's sources keep theirs.
    samplings: VecDeque<Arc<Sampling>>,
}

fn invalid<T>(option: &'static str, reason: String) -> Result<T> {
    Err(Error::InvalidOption { option, reason })
}

impl Recipe {
    pub fn new(options: &Preprocess, input: ImageInput) -> Result<Self> {
        let &Preprocess { fit, resize, order, mean, ref mean_image, scale } = options;
        if let Fit::Crop(share) = fit
            && !(LEAST_CROP..=1.0).contains(&share)
        {
            return invalid("fit", format!("a crop of {share} is not from {LEAST_CROP} to 1"));
        }
        for (option, values) in [("mean", mean), ("scale", scale)] {
            if !values.iter().all(|value| value.is_finite()) {
                return invalid(option, format!("{values:?} is not finite"));
            }
        }
        Ok(Recipe {
            swap_red_and_blue: order == ChannelOrder::Bgr,
            fill: if let Fit::Letterbox(colour) | Fit::Corner(colour) = fit {
                colour
            } else {
                [0; 3]
            },
            mean_image: mean_image.as_ref().map(|mean| centre(mean, input.planes)).transpose()?,
            samplings: VecDeque::new(),
            input,
            mean,
            scale,
            fit,
            resize,
        })
    }

    pub fn sampling(&mut self, frame: [usize; 2]) -> Arc<Sampling> {
        if let Some(known) = self.samplings.iter().find(|known| known.frame_size() == frame) {
            return known.clone();
        }
        let new = Arc::new(Sampling::new(frame, self.input.planes.size(), self.fit, self.resize));
        self.samplings.push_front(new.clone());
        self.samplings.truncate(KEPT_SIZES);
        new
    }

    /// One frame's values. The twin of `preprocess` in `kernels/vision.cu`.
    pub fn on_cpu(&mut self, frame: Pixels) -> Vec<f32> {
        let sampling @ Sampling { columns, rows, .. } = &*self.sampling(frame.geometry.size());
        let planes @ Planes { width, height, channels, .. } = self.input.planes;
        let top = rows.used().start;
        let narrowed: Vec<[u8; 3]> = (rows.used().filter(|_| !rows.is_paired))
            .flat_map(|y| (0..width).map(move |x| columns.blend(x, |x| frame.rgb(x, y))))
            .collect();

        let [channel_stride, pixel_stride] = planes.strides();
        let mut values = vec![0.0; planes.len()];
        for pixel in 0..width * height {
            let (x, y) = (pixel % width, pixel / width);
            let mut colour = if columns.span(x).is_empty() || rows.span(y).is_empty() {
                self.fill
            } else if rows.is_paired {
                sampling.interpolate(x, y, |x, y| frame.rgb(x, y))
            } else {
                rows.blend(y, |y| narrowed[(y - top) * width + x])
            };
            if channels == 1 {
                colour[0] = luma(colour);
            } else if self.swap_red_and_blue {
                colour.reverse();
            }
            for (channel, &byte) in colour[..channels].iter().enumerate() {
                let mut value = f32::from(byte) - self.mean[channel];
                if let Some(mean) = &self.mean_image {
                    value -= mean[channel * width * height + pixel];
                }
                values[channel * channel_stride + pixel * pixel_stride] =
                    value * self.scale[channel];
            }
        }
        values
    }
}

/// BT.601's weights, with 16 bits of fraction.
fn luma(colour: [u8; 3]) -> u8 {
    let [red, green, blue] = colour.map(u32::from);
    ((19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16) as u8
}

/// The middle of a mean image, at the input's size.
fn centre(mean: &Tensor, input: Planes) -> Result<Vec<f32>> {
    let (height, width) = match *mean.shape() {
        [1, channels, height, width] | [channels, height, width]
            if channels == input.channels && height >= input.height && width >= input.width =>
        {
            (height, width)
        }
        _ => {
            let (given, needed) = (mean.shape(), [input.channels, input.height, input.width]);
            return invalid(
                "mean_image",
                format!("{given:?} does not cover the input's {needed:?}"),
            );
        }
    };
    let (top, left) = ((height - input.height) / 2, (width - input.width) / 2);
    let values = mean.to_f32()?;
    let rows = values
        .chunks(height * width)
        .flat_map(|plane| plane.chunks(width).skip(top).take(input.height));
    Ok(rows.flat_map(|row| &row[left..left + input.width]).copied().collect())
}
