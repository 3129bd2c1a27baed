//! Layers that take or give indices.

use nvinfer_model::Tensor;

use super::call::{Enumerator, call, choices};
use super::{Network, Value};
use crate::error::Result;

choices! {
    /// Which end of an order.
    Rank = "TopKOperation" {
        /// The greatest, from the top down.
        Greatest = "kMAX",
        /// The least, from the bottom up.
        Least = "kMIN",
    }
}

choices! {
    /// What the four numbers of a box are.
    BoxFormat = "BoundingBoxFormat" {
        /// Two opposite corners.
        Corners = "kCORNER_PAIRS",
        /// The centre, the width and the height.
        CenterAndSize = "kCENTER_SIZES",
    }
}

/// What an index of [`Network::gather`] picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gather {
    /// A slice across this axis, as in ONNX's `Gather`.
    Slices(usize),
    /// An element along this axis, as in `GatherElements`.
    Elements(usize),
    /// A slice by its coordinates after this many batch axes, as in `GatherND`.
    Coordinates(usize),
}

/// What an index of [`Network::scatter`] replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scatter {
    /// An element along this axis, as in ONNX's `ScatterElements`.
    Elements(usize),
    /// A slice by its coordinates, as in `ScatterND`.
    Coordinates,
}

/// Which boxes [`Network::non_max_suppression`] keeps.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Suppression<'n> {
    per_class: Value<'n>,
    overlap: Value<'n>,
    score: Option<Value<'n>>,
    format: BoxFormat,
    candidates: Option<usize>,
}

impl<'n> Suppression<'n> {
    /// At most `per_class` of each class, with an intersection over union of at most `overlap`.
    /// Both are scalars: an `i32` and an `f32`.
    pub fn new(per_class: Value<'n>, overlap: Value<'n>) -> Self {
        Suppression {
            per_class,
            overlap,
            score: None,
            format: BoxFormat::Corners,
            candidates: None,
        }
    }

    /// Only those with a score above this scalar. The default is 0.
    pub fn score_above(self, score: Value<'n>) -> Self {
        Suppression { score: Some(score), ..self }
    }

    /// The default is [`BoxFormat::Corners`].
    pub fn format(self, format: BoxFormat) -> Self {
        Suppression { format, ..self }
    }

    /// Looks only at this many of the best boxes of each image.
    pub fn candidates(self, count: usize) -> Self {
        Suppression { candidates: Some(count), ..self }
    }
}

impl<'n> Network<'n, '_> {
    /// Picks from `data` by `indices`. TensorRT promises no check of their range, and its headers
    /// call a negative index into a dynamic axis undefined behaviour.
    pub fn gather(&self, data: Value<'n>, indices: Value<'n>, gather: Gather) -> Result<Value<'n>> {
        let (mode, axis) = match gather {
            Gather::Slices(axis) => ("GatherMode::kDEFAULT", axis),
            Gather::Elements(axis) => ("GatherMode::kELEMENT", axis),
            Gather::Coordinates(axes) => ("GatherMode::kND", axes),
        };
        let axis = data.axis("gather", axis)?;
        let layer = call!(
            self,
            INetworkDefinition_addGatherV2(self.handle, data, indices, Enumerator(mode))
        )?;
        match gather {
            Gather::Coordinates(_) => call!(self, IGatherLayer_setNbElementWiseDims(layer, axis))?,
            _ => call!(self, IGatherLayer_setGatherAxis(layer, axis))?,
        }
        self.result(layer)
    }

    /// `data` with `updates` at `indices`. TensorRT promises no check of their range, and its
    /// headers call two writes to one element undefined behaviour.
    pub fn scatter(
        &self,
        data: Value<'n>,
        indices: Value<'n>,
        updates: Value<'n>,
        scatter: Scatter,
    ) -> Result<Value<'n>> {
        let (mode, axis) = match scatter {
            Scatter::Elements(axis) => ("ScatterMode::kELEMENT", Some(data.axis("scatter", axis)?)),
            Scatter::Coordinates => ("ScatterMode::kND", None),
        };
        let mode = Enumerator(mode);
        let layer =
            call!(self, INetworkDefinition_addScatter(self.handle, data, indices, updates, mode))?;
        axis.map_or(Ok(()), |axis| call!(self, IScatterLayer_setAxis(layer, axis)))?;
        self.result(layer)
    }

    /// Adds an `axis` as long as the scalar `depth`, with `values[1]` at `indices` and `values[0]`
    /// elsewhere.
    pub fn one_hot(
        &self,
        indices: Value<'n>,
        values: Value<'n>,
        depth: Value<'n>,
        axis: usize,
    ) -> Result<Value<'n>> {
        self.result(call!(
            self,
            INetworkDefinition_addOneHot(self.handle, indices, values, depth, axis)
        )?)
    }

    /// The `k` elements along `axis` that rank first, and their indices.
    pub fn top_k(&self, x: Value<'n>, rank: Rank, k: usize, axis: usize) -> Result<[Value<'n>; 2]> {
        let axes = x.mask("top_k", &[axis])?;
        self.results(call!(self, INetworkDefinition_addTopK(self.handle, x, rank, k, axes))?)
    }

    /// The coordinates of the elements that are not zero, as `[rank, count]`. It needs
    /// [`Capabilities::data_dependent_shapes`](crate::Capabilities::data_dependent_shapes).
    pub fn non_zero(&self, x: Value<'n>) -> Result<Value<'n>> {
        self.raw.trt.require("NonZero", |can| can.data_dependent_shapes)?;
        self.result(call!(self, INetworkDefinition_addNonZero(self.handle, x))?)
    }

    /// The `[image, class, box]` of each box that is kept, and their count. `boxes` is
    /// `[batch, boxes, 4]` or `[batch, boxes, classes, 4]`, and `scores` is `[batch, boxes, classes]`.
    /// It needs [`Capabilities::data_dependent_shapes`](crate::Capabilities::data_dependent_shapes).
    pub fn non_max_suppression(
        &self,
        boxes: Value<'n>,
        scores: Value<'n>,
        keep: Suppression<'n>,
    ) -> Result<[Value<'n>; 2]> {
        self.raw.trt.require("NonMaxSuppression", |can| can.data_dependent_shapes)?;
        let score = keep.score.map_or_else(|| self.constant(Tensor::scalar(0.0_f32)), Ok)?;
        let layer =
            call!(self, INetworkDefinition_addNMS(self.handle, boxes, scores, keep.per_class))?;
        self.attach(layer, 3, keep.overlap)?;
        self.attach(layer, 4, score)?;
        call!(self, INMSLayer_setBoundingBoxFormat(layer, keep.format))?;
        if let Some(count) = keep.candidates {
            call!(self, INMSLayer_setTopKBoxLimit(layer, count))?;
        }
        self.results(layer)
    }
}
