//! Which `QuantizeLinear` and `DequantizeLinear` (Q/DQ) nodes TensorRT can keep in INT8.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use super::target::{OLDEST, RTX, Support, Target};
use crate::onnx::{Graph, Node, Weight};
use crate::{DataType, Tensor};

const INT8_CONVOLUTIONS: Support = Support::since(OLDEST, (1, 7));
/// A DQ node may read an integer constant, with no Q node before it.
pub(super) const INTEGER_WEIGHTS: Support = Support::since((10, 0), RTX);

pub(super) struct Quantization {
    /// Whether any Q/DQ node of 8 bits stays.
    pub keeps_int8: bool,
    /// Whether a value that is quantised in floats is rounded, as well as clipped.
    pub rounds: bool,
    /// The tensors that a node other than a DQ reads.
    computed_on: HashSet<String>,
    outputs: HashSet<String>,
    /// Why some nodes compute in floats now, if any does.
    reason: Cell<Option<&'static str>>,
    lacks_convolutions: bool,
}

impl Quantization {
    pub fn of(graph: &Graph, target: Target) -> Self {
        let graphs = graph.with_subgraphs();
        let nodes = || graphs.iter().flat_map(|graph| &graph.nodes);
        let having = |op| nodes().filter(move |node| node.standard_op() == op);
        let weights = graphs.iter().flat_map(|graph| &graph.weights);
        let weights: HashMap<&str, &Weight> =
            weights.map(|weight| (&*weight.name, weight)).collect();
        let is_symmetric = |node: &Node| match node.input(2) {
            Some(zero) => weights
                .get(zero)
                .and_then(|it| it.to_tensor().ok())
                .is_some_and(|it| is_centre(&it)),
            None => node.int("output_dtype") == Some(DataType::I8.code()),
        };
        let quantizes_data =
            |node: &&Node| !weights.contains_key(node.input(0).unwrap_or_default());
        let activations: Vec<bool> =
            having("QuantizeLinear").filter(quantizes_data).map(is_symmetric).collect();
        let dequantized: HashSet<&String> =
            having("DequantizeLinear").flat_map(|node| &node.outputs).collect();
        let mut operands =
            having("Conv").chain(having("ConvTranspose")).flat_map(|node| node.inputs.first());
        // A model that is for several versions is left for the builder of each to lower again.
        let lacks_convolutions = target.is_one_version()
            && !target.has(INT8_CONVOLUTIONS)
            && operands.any(|name| dequantized.contains(name));
        let others = nodes().filter(|node| node.standard_op() != "DequantizeLinear");
        let has_any = !dequantized.is_empty() || !activations.is_empty();
        let from_input =
            |node: &Node| graph.inputs.iter().any(|input| node.input(0) == Some(&input.name));
        // In a model with any zero points, a few lie in the middle by chance.
        let is_mostly_symmetric =
            2 * activations.iter().filter(|&&it| it).count() >= activations.len().max(1);
        let gives_integers =
            graph.outputs.iter().any(|it| matches!(it.data_type(), DataType::I8 | DataType::U8));
        Self {
            rounds: !target.is_parser() || gives_integers || !erases_a_part(graph, &weights),
            keeps_int8: !lacks_convolutions
                && (is_mostly_symmetric
                    || activations.is_empty()
                        && (target.has(INTEGER_WEIGHTS)
                            || having("DequantizeLinear").any(from_input))),
            computed_on: others
                .filter(|_| has_any)
                .flat_map(Node::reads)
                .map(str::to_owned)
                .collect(),
            outputs: graph.outputs.iter().map(|output| output.name.clone()).collect(),
            reason: Cell::new(None),
            lacks_convolutions,
        }
    }

    /// Whether a node other than a DQ reads this tensor of the source.
    pub fn is_computed_on(&self, tensor: &str) -> bool {
        self.computed_on.contains(tensor)
    }

    pub fn is_output(&self, tensor: &str) -> bool {
        self.outputs.contains(tensor)
    }

    /// Notes that something computes in floats now. The first reason is the one that is given.
    pub fn note_floats(&self, reason: &'static str) {
        let reason = if self.lacks_convolutions {
            "TensorRT-RTX has no INT8 convolutions before 1.7"
        } else {
            reason
        };
        self.reason.set(self.reason.get().or(Some(reason)));
    }

    pub fn note(&self) -> Option<String> {
        Some(format!("quantised layers compute in floats, since {}", self.reason.get()?))
    }
}

/// Whether a concatenation rounds one of its parts to a few steps at most.
///
/// onnxruntime's quantiser gives a YOLO's boxes and scores one scale, which makes every score 0.
fn erases_a_part(graph: &Graph, weights: &HashMap<&str, &Weight>) -> bool {
    const FEW_STEPS: f32 = 4.0;
    let scale = |name: &str| weights.get(name)?.to_tensor().ok()?.to_f32().ok()?.first().copied();
    let having = |op| graph.nodes.iter().filter(move |node| node.standard_op() == op);
    let of_part: HashMap<&str, &str> = having("DequantizeLinear")
        .filter_map(|node| Some((&**node.outputs.first()?, node.input(1)?)))
        .collect();
    let of_whole: HashMap<&str, &str> =
        having("QuantizeLinear").filter_map(|node| node.input(0).zip(node.input(1))).collect();
    let erases = |node: &Node| {
        let whole = scale(of_whole.get(&**node.outputs.first()?)?)?;
        let parts = node.inputs.iter().filter_map(|name| scale(of_part.get(&**name)?));
        Some(parts.reduce(f32::min)? * 255.0 <= whole * FEW_STEPS)
    };
    having("Concat").any(|node| erases(node) == Some(true))
}

/// Whether a zero point lies in the middle of the range of 8 bits, as TensorRT's always does.
pub(super) fn is_centre(zero: &Tensor) -> bool {
    let centre = match zero.data_type() {
        DataType::I8 => 0,
        DataType::U8 => 128,
        _ => return false,
    };
    zero.as_bytes().iter().all(|&byte| byte == centre)
}
