//! Reading a tensor's shape as that of a batch of pictures.

use nvinfer_model::{DataType, Dim, TensorInfo};

use super::frame::MAX_SIDE;
use crate::error::{Error, Result};

/// The order of the axes of a tensor that holds pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Batch, channel, row, column.
    Nchw,
    /// Batch, row, column, channel.
    Nhwc,
}

/// One frame's part of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Planes {
    pub channels: usize,
    pub width: usize,
    pub height: usize,
    pub layout: Layout,
}

impl Planes {
    /// `axes` leaves out the batch.
    pub fn new(axes: [usize; 3], layout: Layout) -> Self {
        let (([channels, height, width], Layout::Nchw) | ([height, width, channels], Layout::Nhwc)) =
            (axes, layout);
        Planes { channels, width, height, layout }
    }

    pub fn shape(&self, batch: usize) -> [usize; 4] {
        match self.layout {
            Layout::Nchw => [batch, self.channels, self.height, self.width],
            Layout::Nhwc => [batch, self.height, self.width, self.channels],
        }
    }

    pub fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    pub fn len(&self) -> usize {
        self.channels * self.width * self.height
    }

    /// The elements from one channel to the next, and from one pixel to the next.
    pub fn strides(&self) -> [usize; 2] {
        match self.layout {
            Layout::Nchw => [self.width * self.height, 1],
            Layout::Nhwc => [1, self.channels],
        }
    }

    /// Whether the kernels, which count in `i32`, can index it.
    pub fn is_addressable(&self) -> bool {
        self.size().iter().all(|side| (1..=MAX_SIDE).contains(side))
            && (1..=i32::MAX as usize / (self.width * self.height)).contains(&self.channels)
    }
}

pub(crate) fn unsuitable<T>(tensor: &TensorInfo, reason: &str) -> Result<T> {
    Err(Error::Network { reason: format!("{tensor} {reason}") })
}

/// A network's input that frames can be written to.
#[derive(Clone, Debug)]
pub(crate) struct ImageInput {
    pub name: String,
    /// `F32` or `F16`.
    pub data_type: DataType,
    pub planes: Planes,
}

impl ImageInput {
    /// For an input whose axes are all fixed, but for the first.
    pub fn declared(info: &TensorInfo) -> Result<Self> {
        let axes = info.shape().and_then(|shape| shape.iter().skip(1).map(Dim::fixed).collect());
        match axes as Option<Vec<usize>> {
            Some(axes) => ImageInput::new(info, &axes),
            None => unsuitable(info, "has no fixed size: give the input a shape"),
        }
    }

    pub fn frame_bytes(&self) -> usize {
        self.planes.len() * if self.data_type == DataType::F16 { 2 } else { 4 }
    }

    /// `axes` leaves out the batch.
    pub fn new(info: &TensorInfo, axes: &[usize]) -> Result<Self> {
        if !matches!(info.data_type(), DataType::F32 | DataType::F16) {
            return unsuitable(info, "must hold f32 or f16 to take pictures");
        }
        let planes = match *axes {
            [channels @ (1 | 3), height, width] => {
                Some(Planes::new([channels, height, width], Layout::Nchw))
            }
            [height, width, channels @ (1 | 3)] => {
                Some(Planes::new([height, width, channels], Layout::Nhwc))
            }
            _ => None,
        };
        match planes.filter(Planes::is_addressable) {
            Some(planes) => {
                Ok(ImageInput { name: info.name().to_owned(), data_type: info.data_type(), planes })
            }
            None => unsuitable(info, "is not [N, C, H, W] or [N, H, W, C] with 1 or 3 channels"),
        }
    }
}
