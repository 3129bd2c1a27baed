//! Computing a node whose inputs are all constants.
//!
//! It covers the operations with which exporters make shapes, masks and tables. Any other node
//! stays in the graph. The results' shapes and types come from inference.

mod math;
mod moves;

use crate::infer::Site;
use crate::onnx::ops;
use crate::{DataType, Tensor};

/// Whether [`evaluate`] may know the operation, so that reading the constants is worth it.
pub(crate) fn may_evaluate(op: &str) -> bool {
    let families = [ops::is_unary, ops::is_broadcast, ops::is_movement, ops::is_reduction];
    families.iter().any(|family| family(op))
        || matches!(op, "ConstantOfShape" | "CumSum" | "Range" | "ScatterND")
}

/// The node's only output, which has this type and shape. `inputs` has `None` for those left out.
pub(crate) fn evaluate(
    site: Site,
    inputs: &[Option<Tensor>],
    data_type: DataType,
    shape: &[usize],
) -> Option<Tensor> {
    match site.node.standard_op() {
        "Cast" => inputs.first()?.as_ref()?.rounded(data_type),
        op if ops::is_reshape(op) => inputs.first()?.as_ref()?.reshape(shape).ok(),
        op if ops::is_movement(op) || matches!(op, "ConstantOfShape" | "ScatterND" | "Where") => {
            moves::evaluate(site, inputs, data_type, shape)
        }
        _ => math::evaluate(site, inputs, data_type, shape),
    }
}

/// How far apart neighbours lie along each axis of a row-major tensor.
fn strides(shape: &[usize]) -> Vec<isize> {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
    (0..shape.len()).map(stride).collect()
}

/// The strides with which a tensor of shape `from` is read as one with `rank` axes.
fn broadcast_strides(from: &[usize], rank: usize) -> Option<Vec<isize>> {
    let own = strides(from).into_iter().zip(from).map(|(s, &n)| if n == 1 { 0 } else { s });
    Some(std::iter::repeat_n(0, rank.checked_sub(from.len())?).chain(own).collect())
}

/// The offset of each element of a strided view, in row-major order.
fn offsets(shape: &[usize], start: isize, strides: Vec<isize>) -> impl Iterator<Item = usize> {
    let (mut index, mut offset) = (vec![0; shape.len()], start);
    (0..shape.iter().product()).map(move |_: usize| {
        let current = offset as usize;
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                offset += strides[axis];
                break;
            }
            offset -= strides[axis] * (shape[axis] - 1) as isize;
            index[axis] = 0;
        }
        current
    })
}

/// The offset in `tensor` of each element of its broadcast to `shape`.
fn broadcast(tensor: &Tensor, shape: &[usize]) -> Option<impl Iterator<Item = usize>> {
    Some(offsets(shape, 0, broadcast_strides(tensor.shape(), shape.len())?))
}

/// Each element's index along one axis of `shape`, in row-major order.
fn along(shape: &[usize], axis: usize) -> impl Iterator<Item = usize> {
    offsets(shape, 0, (0..shape.len()).map(|other| isize::from(other == axis)).collect())
}
