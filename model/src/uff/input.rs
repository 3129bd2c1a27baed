//! The shapes and layouts of a graph's inputs.

use super::emit::{Emitter, Flow, Operand};
use super::graph::Schedule;
use super::node::Node;
use super::size::{self, Size};
use super::{Checked, ensure};
use crate::{DataType, UffOrder};

/// For each node, the nearest one after it that tells where its channels are. The file does not
/// say so of an input, and the shape stored with it cannot be trusted to.
pub(super) fn witnesses(nodes: &[Node], schedule: &Schedule) -> Vec<Option<usize>> {
    let mut witnesses = vec![None; nodes.len()];
    for &position in schedule.order.iter().rev() {
        witnesses[position] = schedule.readers[position].iter().find_map(|&reader| {
            let is_data = schedule.inputs[reader][0] == position;
            match &*nodes[reader].operation {
                "Conv" | "ConvTranspose" | "Pool" | "BatchNorm" | "LRN" | "Transpose" => {
                    is_data.then_some(reader)
                }
                "Identity" | "Unary" | "Activation" | "LeakyRelu" | "Binary" | "Pad" | "Concat"
                | "StridedSlice" => witnesses[reader],
                _ => None,
            }
        });
    }
    witnesses
}

/// What the graph shows of an input's layout.
pub(super) struct Witness<'a> {
    pub(super) node: &'a Node<'a>,
    /// Its second input, if that is known already.
    pub(super) weights: Option<&'a Operand>,
}

impl Witness<'_> {
    fn channels_first(&self, rank: usize) -> bool {
        match &*self.node.operation {
            "LRN" => false,
            // A graph that starts by moving axis 1 to the end was made to be fed channels first.
            "Transpose" => {
                matches!(self.node.ints("permutation"), Ok(Some([0, .., 1])))
            }
            _ => self.node.order(0, rank).is_ok_and(|order| order[1] == 1),
        }
    }

    /// Whether `shape` only fits this convolution if it is read as channels first.
    fn contradicts(&self, shape: &[Size]) -> bool {
        let Some(weights) = self.weights.map(Operand::shape) else { return false };
        let Ok(order) = self.node.order(1, weights.len()) else { return false };
        let channels = weights[order[1]];
        shape[1] == channels && shape.last() != Some(&channels)
    }
}

/// Adds an input. `given` is the user's shape for it, in the layout that `order` names.
pub(super) fn declare(
    out: &mut Emitter,
    node: &Node,
    given: Option<&[usize]>,
    order: UffOrder,
    witness: Option<Witness>,
) -> Checked<Operand> {
    let is_input = node.operation == "Input";
    let data_type = if is_input { node.data_type("dtype")? } else { None }.unwrap_or(DataType::F32);
    let shape = match given {
        Some(shape) => shape.iter().map(|&length| Size::of(length)).collect(),
        None => stored_shape(node)?,
    };
    size::check(&shape)?;

    let rank = shape.len();
    let (mut shape, mut layout) = (shape, size::identity(rank));
    if rank >= 4 && !witness.as_ref().is_some_and(|witness| witness.channels_first(rank)) {
        // Graphs that were edited for TensorRT store the shape of the NCHW buffer that feeds them.
        let is_nchw = match given {
            Some(_) => order == UffOrder::Nchw,
            None => witness.is_some_and(|witness| witness.contradicts(&shape)),
        };
        if is_nchw {
            shape[1..].rotate_left(1);
        }
        if is_nchw || order == UffOrder::Nchw {
            layout[1..].rotate_right(1);
        }
    }
    let dims = size::permuted(&shape, &layout).into_iter().map(Size::dim);
    Flow::new(out.graph.input(&node.id, data_type, dims), data_type, shape, layout)
        .map(Operand::Computed)
}

fn stored_shape(node: &Node) -> Checked<Vec<Size>> {
    let advice = "give the input a shape, with its batch axis";
    let stored = node.ints("shape")?.unwrap_or_default();
    ensure!(!stored.is_empty(), "the file holds no shape for it; {advice}");
    ensure!(!stored[1..].contains(&-1), "its shape {stored:?} has unknown sizes; {advice}");
    Ok(stored
        .iter()
        .map(|&size| if size == -1 { Size::BATCH } else { Size::fixed(size) })
        .collect())
}
