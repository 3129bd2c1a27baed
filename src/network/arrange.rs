//! Layers that move, convert or make elements, and compute nothing.

use nvinfer_model::{DataType, Tensor};
use nvinfer_sys::{Dims64, Method, Permutation};

use super::call::{Argument, Enumerator, Tensors, call, dims};
use super::{Network, Value};
use crate::error::{Result, invalid};

/// A number for each axis: an array, or a [`Value`] with one axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Extents<'n> {
    /// Known now.
    Fixed(Vec<i64>),
    /// Computed in each run, such as from [`Network::shape`].
    Computed(Value<'n>),
}

impl<const N: usize> From<[i64; N]> for Extents<'_> {
    fn from(extents: [i64; N]) -> Self {
        Extents::Fixed(extents.into())
    }
}

impl From<Vec<i64>> for Extents<'_> {
    fn from(extents: Vec<i64>) -> Self {
        Extents::Fixed(extents)
    }
}

impl<'n> From<Value<'n>> for Extents<'n> {
    fn from(value: Value<'n>) -> Self {
        Extents::Computed(value)
    }
}

impl<'n> Extents<'n> {
    /// What a layer is made with, and the input that then overrides it.
    fn split(self, rank: usize) -> Result<(Dims64, Option<Value<'n>>)> {
        match self {
            Extents::Fixed(extents) => Ok((dims(&extents)?, None)),
            Extents::Computed(value) => Ok((dims(&vec![1; rank])?, Some(value))),
        }
    }
}

/// What is read beyond a tensor's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfBounds {
    /// Nothing: it is an error.
    Refuse,
    /// The other end.
    Wrap,
    /// The element at the edge.
    Clamp,
    /// Zero.
    Zero,
    /// The mirror image.
    Reflect,
}

impl<'n, 'w> Argument<'n, 'w, i32> for OutOfBounds {
    fn pass(self, net: &Network<'n, 'w>) -> Result<i32> {
        let [name, before_8_5] = match self {
            OutOfBounds::Refuse => ["SampleMode::kSTRICT_BOUNDS", "SliceMode::kDEFAULT"],
            OutOfBounds::Wrap => ["SampleMode::kWRAP", "SliceMode::kWRAP"],
            OutOfBounds::Clamp => ["SampleMode::kCLAMP", "SliceMode::kCLAMP"],
            OutOfBounds::Zero => ["SampleMode::kFILL", "SliceMode::kFILL"],
            OutOfBounds::Reflect => ["SampleMode::kREFLECT", "SliceMode::kREFLECT"],
        };
        Enumerator(name).pass(net).or_else(|_| Enumerator(before_8_5).pass(net))
    }
}

/// What [`Network::fill`] fills with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Fill<'n> {
    /// The scalar `start`, plus each index times its axis's element of `steps`.
    Linear {
        /// The first element.
        start: Value<'n>,
        /// One step for each axis.
        steps: Value<'n>,
    },
    /// Random numbers, spread evenly from `min` to `max`. TensorRT-RTX 1.6 draws the same ones in
    /// each run, and 8.5 the same sequence in each context.
    Uniform {
        /// The lower bound.
        min: f64,
        /// The upper bound.
        max: f64,
    },
    /// Random numbers with a normal distribution of this `mean` and standard `deviation`.
    Normal {
        /// The centre.
        mean: f64,
        /// The standard deviation.
        deviation: f64,
    },
}

impl<'n> Network<'n, '_> {
    /// `x` again, as another value.
    pub fn identity(&self, x: Value<'n>) -> Result<Value<'n>> {
        self.result(call!(self, INetworkDefinition_addIdentity(self.handle, x))?)
    }

    /// Converts each element to another type.
    pub fn cast(&self, x: Value<'n>, to: DataType) -> Result<Value<'n>> {
        if self.has(Method::INetworkDefinition_addCast) {
            return self.result(call!(self, INetworkDefinition_addCast(self.handle, x, to))?);
        }
        let layer = call!(self, INetworkDefinition_addIdentity(self.handle, x))?;
        call!(self, ILayer_setOutputType(layer.base(), 0_usize, to))?;
        self.result(layer)
    }

    /// The extents of `x`: `i64` from TensorRT 10, and `i32` before.
    pub fn shape(&self, x: Value<'n>) -> Result<Value<'n>> {
        self.result(call!(self, INetworkDefinition_addShape(self.handle, x))?)
    }

    /// The same elements in another shape. One extent may be -1, for what is left.
    pub fn reshape(&self, x: Value<'n>, shape: impl Into<Extents<'n>>) -> Result<Value<'n>> {
        let (fixed, computed) = shape.into().split(0)?;
        let layer = call!(self, INetworkDefinition_addShuffle(self.handle, x))?;
        call!(self, IShuffleLayer_setZeroIsPlaceholder(layer, false))?;
        match computed {
            Some(shape) => self.attach(layer, 1, shape)?,
            None => call!(self, IShuffleLayer_setReshapeDimensions(layer, &fixed))?,
        }
        self.result(layer)
    }

    /// Reorders the axes: the result's axis `i` is axis `order[i]` of `x`.
    pub fn transpose(&self, x: Value<'n>, order: &[usize]) -> Result<Value<'n>> {
        let shape = x.shape()?;
        if x.mask("transpose", order)?.count_ones() as usize != shape.len() {
            return invalid("transpose", format!("{order:?} leaves out an axis of {shape:?}"));
        }
        let order = Permutation {
            order: std::array::from_fn(|axis| *order.get(axis).unwrap_or(&axis) as i32),
        };
        let layer = call!(self, INetworkDefinition_addShuffle(self.handle, x))?;
        call!(self, IShuffleLayer_setFirstTranspose(layer, &order))?;
        self.result(layer)
    }

    /// Removes `axes`, whose extents are 1.
    pub fn squeeze(&self, x: Value<'n>, axes: &[usize]) -> Result<Value<'n>> {
        x.mask("squeeze", axes)?;
        let axes = self.axes(axes)?;
        self.result(call!(self, INetworkDefinition_addSqueeze(self.handle, x, axes))?)
    }

    /// Inserts extents of 1, which are the result's `axes`.
    pub fn unsqueeze(&self, x: Value<'n>, axes: &[usize]) -> Result<Value<'n>> {
        let axes = self.axes(axes)?;
        self.result(call!(self, INetworkDefinition_addUnsqueeze(self.handle, x, axes))?)
    }

    fn axes(&self, axes: &[usize]) -> Result<Value<'n>> {
        self.constant(Tensor::vector(dims(axes)?.d[..axes.len()].to_vec()))
    }

    /// Joins `parts` along `axis`.
    pub fn concat(&self, parts: &[Value<'n>], axis: usize) -> Result<Value<'n>> {
        let Some(first) = parts.first() else { return invalid("concat", "there are no parts") };
        let (axis, all) = (first.axis("concat", axis)?, Tensors::new(parts));
        let layer =
            call!(self, INetworkDefinition_addConcatenation(self.handle, &all, parts.len()))?;
        call!(self, IConcatenationLayer_setAxis(layer, axis))?;
        self.result(layer)
    }

    /// On each axis, `size` elements from `start` on, `stride` apart. With a negative start, or a
    /// size beyond the end, it pads.
    pub fn slice(
        &self,
        x: Value<'n>,
        start: impl Into<Extents<'n>>,
        size: impl Into<Extents<'n>>,
        stride: impl Into<Extents<'n>>,
        outside: OutOfBounds,
    ) -> Result<Value<'n>> {
        let rank = x.shape()?.len();
        let [start, size, stride] =
            [start.into().split(rank)?, size.into().split(rank)?, stride.into().split(rank)?];
        let layer =
            call!(self, INetworkDefinition_addSlice(self.handle, x, &start.0, &size.0, &stride.0))?;
        call!(self, ISliceLayer_setMode(layer, outside))?;
        for (index, (_, computed)) in (1..).zip([start, size, stride]) {
            self.attach(layer, index, computed)?;
        }
        self.result(layer)
    }

    /// Adds zeros around the last two axes. A negative amount crops.
    pub fn pad(&self, x: Value<'n>, before: [i64; 2], after: [i64; 2]) -> Result<Value<'n>> {
        let (before, after) = (dims(&before)?, dims(&after)?);
        self.result(call!(self, INetworkDefinition_addPaddingNd(self.handle, x, &before, &after))?)
    }

    /// Reverses the first `lengths[i]` elements along `axis`, for each `i` along `batch_axis`.
    pub fn reverse_sequence(
        &self,
        x: Value<'n>,
        lengths: Value<'n>,
        batch_axis: usize,
        axis: usize,
    ) -> Result<Value<'n>> {
        x.mask("reverse_sequence", &[batch_axis, axis])?;
        let layer = call!(self, INetworkDefinition_addReverseSequence(self.handle, x, lengths))?;
        call!(self, IReverseSequenceLayer_setBatchAxis(layer, batch_axis))?;
        call!(self, IReverseSequenceLayer_setSequenceAxis(layer, axis))?;
        self.result(layer)
    }

    /// Makes a tensor of `shape`.
    pub fn fill(
        &self,
        shape: impl Into<Extents<'n>>,
        data_type: DataType,
        fill: Fill<'n>,
    ) -> Result<Value<'n>> {
        let (fixed, computed) = shape.into().split(1)?;
        let kind = Enumerator(match fill {
            Fill::Linear { .. } => "FillOperation::kLINSPACE",
            Fill::Uniform { .. } => "FillOperation::kRANDOM_UNIFORM",
            Fill::Normal { .. } => "FillOperation::kRANDOM_NORMAL",
        });
        let layer = if self.has(Method::INetworkDefinition_addFillV2) {
            call!(self, INetworkDefinition_addFillV2(self.handle, &fixed, kind, data_type))?
        } else {
            let layer = call!(self, INetworkDefinition_addFill(self.handle, &fixed, kind))?;
            call!(self, ILayer_setOutputType(layer.base(), 0_usize, data_type))?;
            layer
        };
        self.attach(layer, 0, computed)?;
        match fill {
            Fill::Linear { start, steps } => {
                self.attach(layer, 1, start)?;
                self.attach(layer, 2, steps)?;
            }
            Fill::Uniform { min: alpha, max: beta }
            | Fill::Normal { mean: alpha, deviation: beta } => {
                call!(self, IFillLayer_setAlpha(layer, alpha))?;
                call!(self, IFillLayer_setBeta(layer, beta))?;
            }
        }
        self.result(layer)
    }
}
