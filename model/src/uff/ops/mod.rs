//! One function for each UFF operation, with the meaning that TensorFlow gives it.

mod conv;
mod dense;
mod join;
mod normalize;
mod pointwise;
mod pool;
mod reduce;
mod reshape;
mod slice;
pub(super) mod ssd;
mod window;

use super::array::Array;
use super::emit::{Emitter, Operand};
use super::node::{Node, required};
use super::size::{self, Size};
use super::{Checked, ensure};
use crate::import::limits::MAX_RANK;
use crate::{DataType, Value};

pub(super) type Operation = fn(&mut Emitter, &mut Step) -> Checked<Operand>;

/// The function for one of UFF's own operations, other than `Input`, or of an SSD's plugins.
pub(super) fn find(operation: &str) -> Option<Operation> {
    Some(match operation {
        "Const" => constant,
        "Identity" | "MarkOutput" => |_, step| step.inputs().map(|[x]| x),
        "Conv" => conv::conv,
        "ConvTranspose" => conv::conv_transpose,
        "Pool" => pool::pool,
        "FullyConnected" => dense::fully_connected,
        "Binary" => pointwise::binary_node,
        "Unary" => pointwise::unary_node,
        "Activation" => pointwise::activation,
        "LeakyRelu" => pointwise::leaky_relu,
        "Softmax" => normalize::softmax,
        "BatchNorm" => normalize::batch_norm,
        "LRN" => normalize::lrn,
        "Reshape" => reshape::reshape_node,
        "Flatten" => reshape::flatten,
        "Transpose" => reshape::transpose_node,
        "Squeeze" => reshape::squeeze_node,
        "ExpandDims" => reshape::expand_dims_node,
        "Shape" => reshape::shape,
        "Concat" => join::concat_node,
        "Stack" => join::stack,
        "Pad" => join::pad_node,
        "StridedSlice" => slice::strided_slice,
        "Gather" | "GatherV2" => slice::gather,
        "Reduce" => reduce::reduce,
        "ArgMax" | "ArgMin" => reduce::arg_extreme,
        "_FlattenConcat_TRT" => ssd::flatten_concat,
        "_GridAnchor_TRT" => ssd::grid_anchor,
        ssd::NMS => ssd::nms,
        _ => return None,
    })
}

/// A node, and what surrounds it.
pub(super) struct Step<'a> {
    pub(super) node: &'a Node<'a>,
    pub(super) operands: Vec<Operand>,
    /// The node that gave the first operand.
    pub(super) previous: Option<&'a Node<'a>>,
    /// The node that reads this one's result, if nothing else does and it is no output.
    pub(super) next: Option<Next<'a>>,
    /// What the previous node left for this one to do.
    pub(super) received: Option<Handover>,
    /// What this node leaves for `next`.
    pub(super) handover: Option<Handover>,
}

pub(super) struct Next<'a> {
    pub(super) node: &'a Node<'a>,
    /// Which of its inputs the result is.
    pub(super) slot: usize,
    /// Its other input, if it has two and that one is constant.
    pub(super) constant: Option<Array>,
}

/// How two neighbouring nodes share their work, so that they become one layer.
pub(super) enum Handover {
    /// The bias is added already, so the `Binary` node only passes on this input.
    BiasAdded(usize),
    /// The columns come in another order, which these weights of a `FullyConnected` match.
    Weights(Array),
    /// The `Conv` is to add these zeros before and after each of TensorFlow's axes.
    Padding(Vec<[usize; 2]>),
}

impl Step<'_> {
    fn inputs<const N: usize>(&self) -> Checked<[Operand; N]> {
        let wrong = |given: Vec<_>| format!("it has {} inputs instead of {N}", given.len());
        self.operands.clone().try_into().map_err(wrong)
    }

    fn function(&self) -> Checked<&str> {
        required("func", self.node.text("func"))
    }

    fn axis(&self, rank: usize) -> Checked<usize> {
        size::axis(required("axis", self.node.int("axis"))?, rank)
    }

    /// Takes over the next node's work if that is to add one constant to each channel.
    fn take_bias(
        &mut self,
        out: &mut Emitter,
        shape: &[Size],
        channel_axis: usize,
        data_type: DataType,
    ) -> Checked<Option<Value>> {
        let Some(Next { node, slot, constant: Some(bias) }) = &self.next else { return Ok(None) };
        let mut per_channel = vec![Size::ONE; shape.len()];
        per_channel[channel_axis] = shape[channel_axis];
        let given = size::with_rank(&Operand::Constant(bias.clone()).shape(), shape.len());
        let adds = node.operation == "Binary" && node.text("func") == Ok(Some("add"));
        if !adds || given != per_channel || bias.floats().is_err() {
            return Ok(None);
        }
        self.handover = Some(Handover::BiasAdded(*slot));
        out.place(&Operand::Constant(bias.reshaped(&[bias.len()])), &[0], data_type).map(Some)
    }
}

/// A short list of integers that shapes the graph, and so must be known now.
fn integers<'a>(operand: &'a Operand, what: &str) -> Checked<&'a [Size]> {
    let name = operand.name();
    let varies = || format!("its {what}, {name:?}, must be constant but depends on input values");
    let values = operand.constant().ok_or_else(varies)?.ints()?;
    ensure!(values.len() <= 2 * MAX_RANK, "its {what}, {name:?}, has too many elements");
    Ok(values)
}

fn lengths(shape: &[Size]) -> Checked<Vec<usize>> {
    shape.iter().map(|size| size.length()).collect()
}

fn constant(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let node = step.node;
    let data_type = required("dtype", node.data_type("dtype"))?;
    let shape = node.ints("shape")?.unwrap_or_default();
    let shape = lengths(&shape.iter().map(|&size| Size::fixed(size)).collect::<Vec<_>>())?;
    let bytes = required("values", node.blob("values"))?;
    Array::decode(data_type, &shape, bytes, &mut out.budget).map(Operand::Constant)
}
