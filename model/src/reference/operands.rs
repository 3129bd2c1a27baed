//! The inputs whose values tract must know in advance, because they are axes, sizes or conditions.

use std::collections::HashSet;

use crate::Tensor;
use crate::evaluate::may_evaluate;
use crate::onnx::{ModelProto, Node, ops};

/// A larger input is data, whatever is computed from it.
const MOST_ELEMENTS: usize = 256;

/// Whether an input becomes a constant of the plan. tract panics on many empty ones that are not.
pub(super) fn is_constant(input: &Tensor, is_operand: bool) -> bool {
    input.is_empty() || is_operand && input.len() <= MOST_ELEMENTS
}

/// For each input of a model whose nodes are in order, whether an operand is computed from it.
pub(super) fn find(model: &ModelProto) -> Vec<bool> {
    let functions: HashSet<_> = model.functions.iter().map(|it| (&it.domain, &it.name)).collect();
    let mut needed: HashSet<&str> = HashSet::new();
    // Subgraphs come before the graphs that they read from.
    for node in model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes).rev() {
        let is_needed = node.outputs.iter().any(|name| needed.contains(&**name));
        let passes_on = is_needed && (may_evaluate(node.standard_op()) || node.op == "CastLike");
        let first = match passes_on || functions.contains(&(&node.domain, &node.op)) {
            true => 0,
            false => first_operand(node),
        };
        needed
            .extend(node.inputs.iter().skip(first).map(String::as_str).filter(|it| !it.is_empty()));
    }
    model.graph.inputs.iter().map(|input| needed.contains(&*input.name)).collect()
}

/// The input from which on a node's inputs are operands.
#[rustfmt::skip]
fn first_operand(node: &Node) -> usize {
    match node.standard_op() {
        "BlackmanWindow" | "ConstantOfShape" | "HammingWindow" | "HannWindow" | "If" | "Loop"
        | "MelWeightMatrix" | "Range" => 0,
        "AffineGrid" | "CenterCropPad" | "CumSum" | "DFT" | "Dropout" | "Expand" | "OneHot" | "Pad"
        | "Resize" | "STFT" | "SequenceAt" | "SequenceErase" | "Slice" | "Split" | "SplitToSequence"
        | "Tile" | "TopK" | "Trilu" => 1,
        op if ops::is_reduction(op) || ops::is_reshape(op) => 1,
        "NonMaxSuppression" | "SequenceInsert" => 2,
        _ => usize::MAX,
    }
}
