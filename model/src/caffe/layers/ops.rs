//! Steps that several layers share.

use std::ops::Range;

use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::{Blob, Fault, Layer};
use crate::{DataType, Value};

pub(super) fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// The product of some axes of a blob. Its whole shape is within the limits, so this is too.
pub(super) fn count(dims: &[usize]) -> usize {
    dims.iter().product()
}

impl<'a> Layer<'a> {
    pub(super) fn exactly<const N: usize>(&self) -> Result<&'a [Blob; N], Fault> {
        let given = self.bottoms.len();
        self.bottoms.try_into().map_err(|_| format!("it takes {N} bottoms, not {given}").into())
    }

    pub(super) fn bottom(&self) -> Result<&'a Blob, Fault> {
        let given = self.bottoms.len();
        ensure!(given == 1, "it takes one bottom, not {given}");
        Ok(&self.bottoms[0])
    }

    /// The first of one or more bottoms.
    pub(super) fn first(&self) -> Result<&'a Blob, Fault> {
        self.bottoms.first().ok_or_else(|| "it has no bottom".into())
    }

    /// The first of bottoms that must have one shape.
    pub(super) fn first_of_equals(&self) -> Result<&'a Blob, Fault> {
        let first = self.first()?;
        for other in self.bottoms {
            ensure!(other.shape == first.shape, "its bottoms differ in shape: {first} and {other}");
        }
        Ok(first)
    }

    /// Adds nodes that lead up to the layer's main one, which thereby keeps the layer's name.
    pub(super) fn prepare<T>(&mut self, nodes: impl FnOnce(&mut Self) -> T) -> T {
        self.graph.layer(&format!("{}/input", self.name()));
        let prepared = nodes(self);
        self.graph.layer(self.name());
        prepared
    }

    /// Reshapes without writing the first axis down, so that the batch can become dynamic.
    pub(super) fn reshape(&mut self, x: &Blob, shape: &[usize]) -> Blob {
        if x.shape == shape {
            return x.clone();
        }
        let mut target = signed(shape);
        if let Some(first) = target.first_mut() {
            *first = if x.shape.first() == shape.first() { 0 } else { -1 };
        }
        x.reshaped(self.graph.reshape(x.value, &target), shape)
    }

    /// Takes a range along each of some axes.
    pub(super) fn slice(&mut self, x: &Blob, ranges: &[(usize, Range<usize>)]) -> Blob {
        let (mut shape, mut lists) = (x.shape.clone(), [const { Vec::new() }; 3]);
        for (axis, range) in ranges.iter().filter(|(axis, range)| range.len() < x.shape[*axis]) {
            shape[*axis] = range.len();
            for (list, number) in lists.iter_mut().zip([range.start, range.end, *axis]) {
                list.push(number as i64);
            }
        }
        if shape == x.shape {
            return x.clone();
        }
        let [starts, ends, axes] = lists.map(|list| self.graph.ints(&list));
        x.reshaped(self.graph.op("Slice", [x.value, starts, ends, axes]), shape)
    }

    /// Pads the height and the width of an image.
    pub(super) fn pad(
        &mut self,
        x: Value,
        before: [usize; 2],
        after: [usize; 2],
        with: f32,
    ) -> Value {
        let pads = self.graph.ints(&signed(&[[0, 0], before, [0, 0], after].concat()));
        let with = self.graph.scalar(with);
        self.graph.op("Pad", [x, pads, with])
    }

    pub(super) fn with_scalar(&mut self, operation: &str, x: Value, scalar: f32) -> Value {
        let scalar = self.graph.scalar(scalar);
        self.graph.op(operation, [x, scalar])
    }

    /// `scale * x + shift`, without the steps that change nothing.
    pub(super) fn linear(&mut self, x: Value, scale: f32, shift: f32) -> Value {
        let x = if scale == 1.0 { x } else { self.with_scalar("Mul", x, scale) };
        if shift == 0.0 { x } else { self.with_scalar("Add", x, shift) }
    }

    pub(super) fn square(&mut self, x: Value) -> Value {
        self.graph.op("Mul", [x, x])
    }

    pub(super) fn mean(&mut self, x: Value, axes: &[usize], keep: bool) -> Value {
        let node = self.graph.node("ReduceMean", [x]).attribute("axes", signed(axes));
        node.attribute("keepdims", keep).add()
    }

    pub(super) fn sum(&mut self, x: Value, axes: &[usize], keep: bool) -> Value {
        let axes = self.graph.ints(&signed(axes));
        self.graph.node("ReduceSum", [x, axes]).attribute("keepdims", keep).add()
    }

    pub(super) fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Value {
        self.graph.node("Gather", [x, indices]).attribute("axis", axis as i64).add()
    }

    /// The `k` largest values along an axis, in falling order, and their indices.
    pub(super) fn top_k(&mut self, x: Value, k: usize, axis: usize) -> (Value, Value) {
        let k = self.graph.ints(&[k as i64]);
        let both = self.graph.node("TopK", [x, k]).attribute("axis", axis as i64).add_outputs(2);
        (both[0], both[1])
    }

    pub(super) fn cast(&mut self, x: Value, to: DataType) -> Value {
        self.graph.node("Cast", [x]).attribute("to", to).add()
    }

    /// A constant that lines up with the axes of `x` from `axis` on.
    pub(super) fn aligned(&mut self, role: &str, mut blob: Stored, x: &Blob, axis: usize) -> Value {
        blob.shape = alignment(&blob.shape, x, axis);
        self.constant(role, blob)
    }
}

/// `shape` with 1s around it, so that it starts at `axis` of `x`.
pub(super) fn alignment(shape: &[usize], x: &Blob, axis: usize) -> Vec<usize> {
    let size = |index: usize| shape.get(index.checked_sub(axis)?).copied();
    (0..x.rank()).map(|index| size(index).unwrap_or(1)).collect()
}
