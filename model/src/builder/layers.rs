//! The common layers of convolutional networks.

use super::{GraphBuilder, NodeBuilder, Value};
use crate::Tensor;

/// How a convolution or a pooling slides over its input. Each list has a number for each spatial
/// axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Window {
    kernel: Vec<i64>,
    strides: Vec<i64>,
    pads: Vec<i64>,
    dilations: Vec<i64>,
    groups: usize,
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

impl Window {
    /// A kernel of this size, with stride 1, no padding, no dilation and one group.
    pub fn new(kernel: impl AsRef<[usize]>) -> Self {
        let kernel = signed(kernel.as_ref());
        let (ones, pads) = (vec![1; kernel.len()], vec![0; 2 * kernel.len()]);
        Self { kernel, strides: ones.clone(), pads, dilations: ones, groups: 1 }
    }

    /// Sets the step from one position to the next.
    pub fn strides(self, strides: impl AsRef<[usize]>) -> Self {
        Self { strides: signed(strides.as_ref()), ..self }
    }

    /// Sets the padding before and after each axis.
    pub fn pads(self, before: impl AsRef<[usize]>, after: impl AsRef<[usize]>) -> Self {
        Self { pads: signed(&[before.as_ref(), after.as_ref()].concat()), ..self }
    }

    /// Sets the distance between the kernel's elements.
    pub fn dilations(self, dilations: impl AsRef<[usize]>) -> Self {
        Self { dilations: signed(dilations.as_ref()), ..self }
    }

    /// Splits a convolution's channels into groups that do not mix.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    fn apply<'a>(&self, node: NodeBuilder<'a>) -> NodeBuilder<'a> {
        let mut node = node
            .attribute("kernel_shape", self.kernel.as_slice())
            .attribute("strides", self.strides.as_slice())
            .attribute("pads", self.pads.as_slice());
        // Not every operation has these two.
        if self.dilations.iter().any(|&dilation| dilation != 1) {
            node = node.attribute("dilations", self.dilations.as_slice());
        }
        if self.groups == 1 { node } else { node.attribute("group", self.groups as i64) }
    }
}

impl GraphBuilder {
    /// Adds a constant list of `i64`, which is how operations take shapes, axes and indices.
    pub fn ints(&mut self, values: &[i64]) -> Value {
        self.constant(&format!("{}/ints", self.layer), Tensor::vector(values.to_vec()))
    }

    /// Adds a constant `f32` with no axes.
    pub fn scalar(&mut self, value: f32) -> Value {
        self.constant(&format!("{}/scalar", self.layer), Tensor::scalar(value))
    }

    /// Convolves `x`, which is `[N, C, ...]`, with `weight`, which is `[M, C / groups, ...]`.
    pub fn conv(&mut self, x: Value, weight: Value, bias: Option<Value>, window: &Window) -> Value {
        window.apply(self.node("Conv", [Some(x), Some(weight), bias])).add()
    }

    /// Adds a transposed convolution, whose `weight` is `[C, M / groups, ...]`.
    pub fn conv_transpose(
        &mut self,
        x: Value,
        weight: Value,
        bias: Option<Value>,
        window: &Window,
    ) -> Value {
        window.apply(self.node("ConvTranspose", [Some(x), Some(weight), bias])).add()
    }

    /// Takes the largest value of each window.
    pub fn max_pool(&mut self, x: Value, window: &Window) -> Value {
        window.apply(self.node("MaxPool", [x])).add()
    }

    /// Takes the mean of each window, not counting its padding.
    pub fn average_pool(&mut self, x: Value, window: &Window) -> Value {
        window.apply(self.node("AveragePool", [x])).add()
    }

    /// Normalises each channel with its `[scale, bias, mean, variance]`.
    pub fn batch_norm(&mut self, x: Value, parameters: [Value; 4], epsilon: f32) -> Value {
        let inputs = std::iter::once(x).chain(parameters);
        self.node("BatchNormalization", inputs).attribute("epsilon", epsilon).add()
    }

    /// Adds a fully connected layer from `[N, K]` to `[N, M]`, whose `weight` is `[M, K]`.
    pub fn linear(&mut self, x: Value, weight: Value, bias: Option<Value>) -> Value {
        self.node("Gemm", [Some(x), Some(weight), bias]).attribute("transB", true).add()
    }

    /// Replaces negative values with zero.
    pub fn relu(&mut self, x: Value) -> Value {
        self.op("Relu", [x])
    }

    /// Turns scores into probabilities along one axis.
    pub fn softmax(&mut self, x: Value, axis: i64) -> Value {
        self.node("Softmax", [x]).attribute("axis", axis).add()
    }

    /// Joins tensors along one axis.
    pub fn concat(&mut self, parts: impl IntoIterator<Item = Value>, axis: i64) -> Value {
        self.node("Concat", parts).attribute("axis", axis).add()
    }

    /// Changes the shape. A 0 keeps that axis's length, and one -1 takes what is left.
    pub fn reshape(&mut self, x: Value, shape: &[i64]) -> Value {
        let shape = self.ints(shape);
        self.op("Reshape", [x, shape])
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Value {
        self.node("Transpose", [x]).attribute("perm", signed(order)).add()
    }
}
