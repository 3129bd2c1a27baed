//! Computing in FP16 or BF16.
//!
//! `plan` chooses a precision for each node, and `rewrite` retypes the tensors and adds the casts
//! that those choices need. Where TensorRT has precision flags, only the choices are used.

mod bounds;
mod opset;
mod options;
mod plan;
mod range;
mod rewrite;
mod uses;

use std::fmt;

pub use self::options::HalfOptions;
use self::plan::Choice;
use super::order::prune;
use crate::infer::Facts;
use crate::onnx::Graph;
use crate::{Error, Model, Result};

/// What [`Model::convert_to_fp16`] or [`Model::convert_to_half`] did.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Fp16Report {
    /// How many nodes went from FP32 to 16 bits.
    pub converted: usize,
    /// The nodes that had to stay in FP32, in the graph's order.
    pub kept: Vec<KeptNode>,
}

/// A node that stays in FP32.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeptNode {
    /// Its name, or its first output's if it has none.
    pub name: String,
    /// Its operation.
    pub operation: String,
    /// The tensors that it gives.
    pub outputs: Vec<String>,
    /// Why it stays.
    pub reason: KeepReason,
}

/// Why a node stays in FP32.
///
/// | `KeepReason` | when |
/// |---|---|
/// | `Pinned` | it was asked for |
/// | `NearLimit` | in the search, a tensor that it reads or gives passed 16376 |
/// | `NearZero` | in the search, all of such a tensor was under 1.2e-4, and it is not just added to something larger |
/// | `Squares` | `x * x`, `Pow`, and the norms that are made of them, where the result may pass 65504 |
/// | `Exponential` | `Exp`, `Sinh`, `Cosh`, `ReduceLogSumExp` or a varying exponent, where the result may pass 65504 |
/// | `WideReduction` | a sum or mean of 1024 values or more, or of an unknown number, or a `ReduceProd`, that may pass 65504 |
/// | `WeightOutOfRange` | a weight exceeds 65504, all of it is under 6.1e-5 (biases aside), or a variance would change by over 1% |
/// | `InputOutOfRange` | it reads such a power or sum, or what came from such a weight or from wide integers, up to the first node that rescales it |
/// | `ShapeArithmetic` | it computes from a shape, or computes a shape or a scale |
/// | `Quantized` | Q/DQ nodes, the nodes that read their results, and those inside an INT8 layer; only `convert_to_fp16` lists these |
/// | `Unsupported` | plugins, functions, subgraphs, and operations with no known 16-bit form |
///
/// "May pass" is worked out from bounds. A tensor of which nothing is known is at most 65504, and constants, clips and
/// activations narrow that. So the square of a sigmoid stays in FP16, as does `Exp(x - ReduceMax(x))`.
///
/// These values need more digits than FP16 has. The nodes that compute them stay in FP32, back to the last layer with weights.
///
/// | `KeepReason` | what |
/// |---|---|
/// | `Index` | a float that is cast to an integer |
/// | `Position` | a sampling grid, the offsets of `DeformConv`, and the boxes of `RoiAlign` and NMS |
/// | `Angle` | the argument of `Sin`, `Cos` or `Tan`, as in rotary embeddings |
/// | `Logarithm` | the argument of `Log` |
/// | `Mask` | a float input that is added to a softmax's scores, so that a row that is wholly masked gives no NaN |
/// | `Decoding` | after the last learned layers, arithmetic on parts of a tensor or with a table of pixels: boxes, keypoints, areas |
/// | `Deviation` | the mean of a layer norm that is written out, and its subtraction |
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum KeepReason {
    /// It was asked for.
    Pinned,
    /// On sample data, a tensor that it reads or gives came near FP16's limit, or passed it.
    #[non_exhaustive]
    NearLimit {
        /// The tensor.
        tensor: String,
        /// Its largest magnitude.
        peak: f32,
    },
    /// On sample data, all of a tensor that it reads or gives was too small for FP16.
    #[non_exhaustive]
    NearZero {
        /// The tensor.
        tensor: String,
        /// Its largest magnitude.
        peak: f32,
    },
    /// It takes squares or higher powers, of values that may be 256 or more.
    Squares,
    /// It subtracts the mean in a layer norm that is written out.
    Deviation,
    /// It takes exponentials, of values that may be over 11.
    Exponential,
    /// It adds up 1024 values or more, or multiplies values together.
    WideReduction,
    /// One of its weights is too large or too small for FP16.
    #[non_exhaustive]
    WeightOutOfRange {
        /// The weight.
        weight: String,
    },
    /// It reads a tensor that was computed from such a weight, power or sum, or from wide integers.
    #[non_exhaustive]
    InputOutOfRange {
        /// The tensor.
        tensor: String,
    },
    /// It computes a shape or a scale, and FP16 cannot count past 2048.
    ShapeArithmetic,
    /// Its result becomes an integer, such as an index.
    Index,
    /// It computes a sampling grid, or the boxes that a node reads.
    Position,
    /// It computes an angle, or its sine, cosine or tangent.
    Angle,
    /// It computes a logarithm, or its argument.
    Logarithm,
    /// It adds an input to the scores of a softmax, as a mask that may hold the lowest FP32.
    Mask,
    /// It turns the last layers' results into boxes, keypoints or the like.
    Decoding,
    /// It quantises, dequantises, or reads what was dequantised.
    Quantized,
    /// It has no FP16 form that this crate knows, or holds a subgraph.
    Unsupported,
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pinned => f.write_str("it is pinned"),
            Self::NearLimit { tensor, peak } => {
                write!(f, "{tensor:?} reached {peak:.0} in a trial run, and FP16 ends at 65504")
            }
            Self::NearZero { tensor, peak } => {
                write!(f, "{tensor:?} was at most {peak:.1e} in a trial run, too small for FP16")
            }
            Self::Squares => f.write_str("its squares or powers may overflow FP16"),
            Self::Deviation => f.write_str("it subtracts the mean in a layer norm"),
            Self::Exponential => f.write_str("its exponentials may overflow FP16"),
            Self::WideReduction => f.write_str("it reduces so many values that FP16 may overflow"),
            Self::WeightOutOfRange { weight } => {
                write!(f, "weight {weight:?} is outside FP16's range")
            }
            Self::InputOutOfRange { tensor } => write!(f, "{tensor:?} may be outside FP16's range"),
            Self::ShapeArithmetic => f.write_str("it computes a shape or a scale"),
            Self::Index => f.write_str("it computes an index or another integer"),
            Self::Position => f.write_str("it computes or reads positions"),
            Self::Angle => f.write_str("it computes or reads an angle"),
            Self::Logarithm => f.write_str("it computes a logarithm or its argument"),
            Self::Mask => f.write_str("it applies a mask that may be outside FP16's range"),
            Self::Decoding => f.write_str("it decodes the network's head"),
            Self::Quantized => f.write_str("it works on quantised values"),
            Self::Unsupported => f.write_str("it has no known 16-bit form"),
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
        self.convert_to_half(&HalfOptions::fp16())
    }

    /// The same to FP16 or BF16, with pinned nodes and what sample data showed.
    pub fn convert_to_half(&mut self, options: &HalfOptions) -> Result<Fp16Report> {
        let mut model = self.clone();
        model.raise_opset()?;
        let report = model.edit(|proto| {
            if !options.is_narrow() {
                opset::raise_for_bf16(proto)?;
            }
            let graph = &mut proto.graph;
            let (facts, choices, report) = choose(graph, options)?;
            rewrite::apply(graph, &facts, &choices, options.data_type)?;
            prune(graph);
            Ok(report)
        })?;
        *self = model;
        Ok(report)
    }

    /// What [`convert_to_half`](Self::convert_to_half) would report. Nothing is converted.
    pub fn plan_half(&self, options: &HalfOptions) -> Result<Fp16Report> {
        let mut model = self.clone();
        model.raise_opset()?;
        model.edit(|proto| Ok(choose(&mut proto.graph, options)?.2))
    }
}

fn choose(
    graph: &mut Graph,
    options: &HalfOptions,
) -> Result<(Facts<'static>, Vec<Choice>, Fp16Report)> {
    let labels = || graph.nodes.iter().map(|node| node.label());
    let mut unknown = options.pinned.clone();
    labels().for_each(|label| _ = unknown.remove(label));
    if let Some(name) = unknown.pop_first() {
        let known = labels().take(3).map(str::to_owned).collect();
        return Err(Error::UnknownName { kind: "node", name, known });
    }
    prune(graph);
    let outputs = &graph.outputs;
    graph.nodes.retain(|node| {
        let weight = node.constant().filter(|w| outputs.iter().all(|output| output.name != w.name));
        weight.map(|weight| graph.weights.push(weight)).is_none()
    });
    let facts = Facts::of(graph, None);
    let choices = plan::choose(graph, &facts, options)?;
    let mut report = Fp16Report::default();
    for (node, choice) in graph.nodes.iter().zip(&choices) {
        match choice {
            Choice::Half => report.converted += 1,
            Choice::Keep(reason) => report.kept.push(KeptNode {
                name: node.label().to_owned(),
                operation: node.op.clone(),
                outputs: node.outputs.clone(),
                reason: reason.clone(),
            }),
            Choice::Leave | Choice::Either => {}
        }
    }
    Ok((facts, choices, report))
}
