//! Computing in FP16, for the versions of TensorRT that take every type from the graph.
//!
//! `plan` chooses a precision for each node, and `rewrite` retypes the tensors and adds the casts
//! that those choices need. A new reason to stay in FP32 is a change to `plan` alone.

mod plan;
mod range;
mod rewrite;

use std::fmt;

use self::plan::Choice;
use super::order::prune;
use crate::infer::Facts;
use crate::onnx::Graph;
use crate::{Model, Result};

/// What [`Model::convert_to_fp16`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fp16Report {
    /// How many nodes went from FP32 to FP16.
    pub converted: usize,
    /// The nodes that had to stay in FP32, in the graph's order.
    pub kept: Vec<KeptNode>,
}

/// A node that stays in FP32.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeptNode {
    /// Its name, or its first output's if it has none.
    pub name: String,
    /// Its operation.
    pub operation: String,
    /// Why it stays.
    pub reason: KeepReason,
}

/// Why a node stays in FP32.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeepReason {
    /// One of its weights is too large or too small for FP16.
    #[non_exhaustive]
    WeightOutOfRange {
        /// The weight.
        weight: String,
    },
    /// It reads a tensor that was computed from such a weight, or from wide integers.
    #[non_exhaustive]
    InputOutOfRange {
        /// The tensor.
        tensor: String,
    },
    /// It computes a shape, a scale or an index, and FP16 cannot count past 2048.
    ShapeArithmetic,
    /// It quantises, dequantises, or reads what was dequantised.
    Quantized,
    /// It has no FP16 form that this crate knows, or holds a subgraph.
    Unsupported,
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WeightOutOfRange { weight } => {
                write!(f, "weight {weight:?} is outside FP16's range")
            }
            Self::InputOutOfRange { tensor } => write!(f, "{tensor:?} may be outside FP16's range"),
            Self::ShapeArithmetic => f.write_str("it computes a shape, a scale or an index"),
            Self::Quantized => f.write_str("it works on quantised values"),
            Self::Unsupported => f.write_str("it has no known FP16 form"),
        }
    }
}

impl fmt::Display for KeptNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}) stays in FP32: {}", self.name, self.operation, self.reason)
    }
}

impl Model {
    /// Moves the model's FP32 computation and weights to FP16, and reports what had to stay.
    ///
    /// Inputs and outputs keep their names and types, behind casts. The opset is raised first.
    pub fn convert_to_fp16(&mut self) -> Result<Fp16Report> {
        let mut model = self.clone();
        model.raise_opset()?;
        let report = model.edit(|proto| convert(&mut proto.graph))?;
        *self = model;
        Ok(report)
    }
}

fn convert(graph: &mut Graph) -> Result<Fp16Report> {
    prune(graph);
    let outputs = &graph.outputs;
    graph.nodes.retain(|node| {
        let weight = node.constant().filter(|w| outputs.iter().all(|output| output.name != w.name));
        weight.map(|weight| graph.weights.push(weight)).is_none()
    });
    let facts = Facts::of(graph, None);
    let choices = plan::choose(graph, &facts)?;
    let mut report = Fp16Report::default();
    for (node, choice) in graph.nodes.iter().zip(&choices) {
        match choice {
            Choice::Half => report.converted += 1,
            Choice::Keep(reason) => report.kept.push(KeptNode {
                name: node.label().to_owned(),
                operation: node.op.clone(),
                reason: reason.clone(),
            }),
            Choice::Leave | Choice::Either => {}
        }
    }
    rewrite::apply(graph, &facts, &choices)?;
    prune(graph);
    Ok(report)
}
