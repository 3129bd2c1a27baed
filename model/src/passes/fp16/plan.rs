//! Choosing each node's precision.

use std::collections::{HashMap, HashSet};

use super::bounds::{Bounds, Hazard};
use super::range::{is_out_of_range, too_small};
use super::{HalfOptions, KeepReason, uses};
use crate::infer::Facts;
use crate::onnx::{Graph, Node, Weight, ops};
use crate::passes::int8::between_quantizers;
use crate::{DataType, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Choice {
    /// Its FP32 operands and results become FP16.
    Half,
    /// They must stay FP32.
    Keep(KeepReason),
    /// It stays as it is, since FP16 would gain nothing.
    Leave,
    /// It takes its input in whichever type that has, and its result does not change.
    Either,
}

/// Whether an FP32 input of a node in FP16 becomes FP16 too.
pub(super) fn follows_node(node: &Node, input: usize) -> bool {
    node.op != "Resize" || input == 0
}

pub(super) fn choose(graph: &Graph, facts: &Facts, options: &HalfOptions) -> Result<Vec<Choice>> {
    let mut plan = Plan {
        facts,
        options,
        bounds: Bounds::new(facts),
        inverse: HashSet::new(),
        weights: graph.weights.iter().map(|weight| (weight.name.as_str(), weight)).collect(),
        varying: graph.inputs.iter().map(|input| input.name.as_str()).collect(),
        measured: HashSet::new(),
        exact: shape_operands(graph),
        wide: HashSet::new(),
        tiny: too_small(graph, &options.peaks),
        dequantized: HashSet::new(),
        half: HashSet::new(),
    };
    let fused = between_quantizers(graph);
    let used = if options.by_use { uses::find(graph, facts) } else { HashMap::new() };
    let nodes = graph.nodes.iter().enumerate();
    let choices = nodes.map(|(at, node)| plan.visit(node, fused.contains(&at), used.get(&at)));
    let mut choices = choices.collect::<Result<Vec<_>>>()?;
    // A weight that is only moved about, and then read in FP16 alone, can be FP16 from the start.
    let mut full: HashSet<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
    for (node, choice) in graph.nodes.iter().zip(&mut choices).rev() {
        let fixed = node.outputs.iter().all(|name| !plan.varying.contains(name.as_str()));
        let free = node.outputs.iter().all(|name| !full.contains(name.as_str()));
        if *choice == Choice::Leave
            && fixed
            && free
            && ops::is_movement(node.standard_op())
            && plan.has_floats(node)
        {
            *choice = Choice::Half;
        }
        let inputs = node.inputs.iter().enumerate();
        let in_full = inputs.filter(|&(i, _)| *choice != Choice::Half || !follows_node(node, i));
        full.extend(in_full.map(|(_, name)| name.as_str()).chain(node.captures()));
    }
    Ok(choices)
}

/// The tensors that are shapes or scales, and those from which they are worked out.
fn shape_operands(graph: &Graph) -> HashSet<&str> {
    let mut exact = HashSet::new();
    for node in graph.nodes.iter().rev() {
        let op = node.standard_op();
        let arithmetic = ops::is_movement(op)
            || ops::is_unary(op)
            || ops::is_broadcast(op) && !ops::is_comparison(op);
        let first = match op {
            _ if arithmetic && node.outputs.iter().any(|name| exact.contains(name.as_str())) => 0,
            "ConstantOfShape" | "Range" => 0,
            "Expand" | "Reshape" | "Resize" | "Slice" | "Tile" | "TopK" => 1,
            _ => continue,
        };
        exact.extend(node.inputs.iter().skip(first).map(String::as_str).filter(|n| !n.is_empty()));
    }
    exact
}

/// What is known about the tensors so far.
struct Plan<'a> {
    facts: &'a Facts<'a>,
    options: &'a HalfOptions,
    bounds: Bounds<'a>,
    weights: HashMap<&'a str, &'a Weight>,
    /// They depend on the inputs' values.
    varying: HashSet<&'a str>,
    /// They depend on the inputs' shapes.
    measured: HashSet<&'a str>,
    /// They go into a shape.
    exact: HashSet<&'a str>,
    /// They may be outside FP16's range.
    wide: HashSet<&'a str>,
    /// FP16 would round them to nothing, and that would show.
    tiny: HashSet<&'a str>,
    /// They are one over such a tensor, so a product with them is back in range.
    inverse: HashSet<&'a str>,
    dequantized: HashSet<&'a str>,
    /// They are given in FP16.
    half: HashSet<&'a str>,
}

impl<'a> Plan<'a> {
    /// `used` is why the use of its result keeps the node in FP32, if it does.
    fn visit(
        &mut self,
        node: &'a Node,
        in_int8_layer: bool,
        used: Option<&KeepReason>,
    ) -> Result<Choice> {
        let (op, reads) = (node.standard_op(), node.reads());
        let outputs = node.outputs.iter().map(String::as_str);
        let any = |set: &HashSet<&str>| reads.iter().any(|name| set.contains(name));
        if matches!(op, "Shape" | "Size") {
            self.measured.extend(outputs);
            return Ok(Choice::Either);
        }
        let (varies, measured) = (any(&self.varying), any(&self.measured));
        let at_risk = varies && self.options.is_narrow() && self.operands(node).next().is_some();
        let hazard = self.bounds.visit(node).filter(|_| at_risk);
        let choice = if in_int8_layer {
            Choice::Keep(KeepReason::Quantized)
        } else if self.has_floats(node) {
            match (self.choose(node, varies, measured, hazard.as_ref())?, used) {
                (Choice::Keep(own), _) if own != KeepReason::Unsupported => Choice::Keep(own),
                (Choice::Either, _) => Choice::Either,
                (_, Some(reason)) if varies => Choice::Keep(reason.clone()),
                (choice, _) => choice,
            }
        } else {
            Choice::Leave
        };
        if self.gives_inverse(node) {
            self.inverse.extend(outputs.clone());
        } else if hazard.is_some_and(|hazard| hazard.escapes) || self.gives_wide(node)? {
            self.wide.extend(outputs.clone());
        }
        if op == "DequantizeLinear" || ops::is_movement(op) && any(&self.dequantized) {
            self.dequantized.extend(outputs.clone());
        }
        if varies {
            self.varying.extend(outputs.clone());
        } else if measured {
            self.measured.extend(outputs.clone());
        }
        if choice == Choice::Half || op == "Cast" && self.input_type(node) == self.options.data_type
        {
            self.half
                .extend(outputs.filter(|name| self.facts.get(name).data_type == DataType::F32));
        }
        Ok(choice)
    }

    fn choose(
        &self,
        node: &Node,
        varies: bool,
        measured: bool,
        hazard: Option<&Hazard>,
    ) -> Result<Choice> {
        let op = node.standard_op();
        let keep = |reason| Ok(Choice::Keep(reason));
        let operands: Vec<&str> = self.operands(node).map(|(_, name)| name).collect();
        if op == "Cast" && node.int("to") != Some(DataType::F32.code()) {
            return Ok(Choice::Either);
        } else if op.ends_with("uantizeLinear")
            || operands.iter().any(|name| self.dequantized.contains(name))
        {
            return keep(KeepReason::Quantized);
        } else if measured && !varies || self.is_exact(node) {
            return keep(KeepReason::ShapeArithmetic);
        } else if self.options.pinned.contains(node.label()) {
            return keep(KeepReason::Pinned);
        } else if let Some(reason) = self.near_limit(node) {
            return keep(reason);
        } else if let Some(hazard) = hazard {
            return keep(hazard.reason.clone());
        } else if let Some((_, weight)) = self.unfit_weights(node)?.first() {
            return keep(KeepReason::WeightOutOfRange { weight: (*weight).to_owned() });
        } else if let Some(tensor) = operands
            .iter()
            .find(|name| self.wide.contains(*name) || op == "Mul" && self.inverse.contains(*name))
        {
            return keep(KeepReason::InputOutOfRange { tensor: (*tensor).to_owned() });
        } else if !varies {
            return Ok(Choice::Leave);
        } else if !self.has_half_form(node) {
            return keep(KeepReason::Unsupported);
        }
        let half = match (op, self.input_type(node)) {
            ("Cast", DataType::Bool | DataType::I8 | DataType::U8) => true,
            ("Cast", from) if from != DataType::F32 => false,
            // These take the type that they are given, so as to need no cast of their own.
            _ if is_exact_in_any_type(op) => {
                let mut varying =
                    operands.iter().filter(|name| self.varying.contains(*name)).peekable();
                varying.peek().is_none() || varying.any(|name| self.half.contains(name))
            }
            _ => true,
        };
        Ok(if half { Choice::Half } else { Choice::Leave })
    }

    fn near_limit(&self, node: &Node) -> Option<KeepReason> {
        let operands = self.operands(node).map(|(_, name)| name);
        node.outputs.iter().map(String::as_str).chain(operands).find_map(|name| {
            let &peak = self.options.peaks.get(name).filter(|_| self.options.is_narrow())?;
            if peak > HalfOptions::NEAR_LIMIT {
                return Some(KeepReason::NearLimit { tensor: name.to_owned(), peak });
            }
            self.tiny.contains(name).then(|| KeepReason::NearZero { tensor: name.to_owned(), peak })
        })
    }

    fn gives_inverse(&self, node: &Node) -> bool {
        let has = |set: &HashSet<&str>, index| node.input(index).is_some_and(|x| set.contains(x));
        let exponents = || self.facts.site(node).input(1).floats();
        match node.standard_op() {
            "Reciprocal" => has(&self.wide, 0),
            "Div" => has(&self.wide, 1) && !has(&self.varying, 0),
            "Pow" => {
                has(&self.wide, 0) && exponents().is_some_and(|all| all.iter().all(|&p| p < 0.0))
            }
            op => (ops::is_movement(op) || op == "Sqrt") && has(&self.inverse, 0) && op != "Concat",
        }
    }

    fn is_exact(&self, node: &Node) -> bool {
        let op = node.standard_op();
        let arithmetic = ops::is_movement(op) || ops::is_unary(op) || ops::is_broadcast(op);
        arithmetic && node.outputs.iter().any(|name| self.exact.contains(name.as_str()))
    }

    /// Whether a value that FP16 cannot hold may come out of the node. It is followed through
    /// element-wise work and reductions, up to the first node that rescales it.
    fn gives_wide(&self, node: &Node) -> Result<bool> {
        let op = node.standard_op();
        let bounded = matches!(
            op,
            "Erf"
                | "HardSigmoid"
                | "Log"
                | "Sigmoid"
                | "Sign"
                | "Softsign"
                | "Tanh"
                | "Sin"
                | "Cos"
        );
        let rescales = op == "Mul" && node.inputs.iter().any(|x| self.inverse.contains(x.as_str()));
        if bounded || rescales || ops::is_normalization(op) || ops::is_comparison(op) {
            return Ok(false);
        } else if op == "Cast" && self.input_type(node) != DataType::F32 {
            let narrow = matches!(
                self.input_type(node),
                DataType::Bool
                    | DataType::I8
                    | DataType::U8
                    | DataType::F16
                    | DataType::BF16
                    | DataType::F64
            );
            return Ok(!narrow);
        } else if let Some(fill) = node.attribute("value").and_then(|value| value.tensor.as_ref()) {
            return Ok(self.options.is_narrow()
                && fill.data_type() == DataType::F32
                && is_out_of_range(node, 0, fill)?);
        }
        let passes = ops::is_movement(op)
            || ops::is_unary(op)
            || ops::is_broadcast(op)
            || ops::is_pooling(op)
            || ops::is_reduction(op);
        let inherited = self.operands(node).filter(|(_, name)| passes && self.wide.contains(name));
        let sources: Vec<usize> =
            inherited.chain(self.unfit_weights(node)?).map(|(i, _)| i).collect();
        // Dividing by such a value is how a network gets back into range.
        Ok(!sources.is_empty() && (op != "Div" || !sources.contains(&1)))
    }

    fn unfit_weights<'n>(&self, node: &'n Node) -> Result<Vec<(usize, &'n str)>> {
        let mut unfit = Vec::new();
        for (input, name) in self.operands(node).filter(|_| self.options.is_narrow()) {
            if let Some(weight) = self.weights.get(name)
                && is_out_of_range(node, input, weight)?
            {
                unfit.push((input, name));
            }
        }
        Ok(unfit)
    }

    /// The inputs that would become FP16 with the node, and their positions.
    fn operands<'n>(&self, node: &'n Node) -> impl Iterator<Item = (usize, &'n str)> {
        let inputs = node.inputs.iter().map(String::as_str).enumerate();
        inputs.filter(|&(i, name)| {
            follows_node(node, i) && self.facts.get(name).data_type == DataType::F32
        })
    }

    fn input_type(&self, node: &Node) -> DataType {
        self.facts.site(node).input(0).data_type
    }

    fn has_floats(&self, node: &Node) -> bool {
        let gives = node.outputs.iter().any(|name| self.facts.get(name).data_type == DataType::F32);
        gives || self.operands(node).next().is_some()
    }

    #[rustfmt::skip]
    fn has_half_form(&self, node: &Node) -> bool {
        let op = node.standard_op();
        // An operand of unknown type may be FP32, and would not be converted with the others.
        let typed = |name: &&str| self.facts.get(name).data_type != DataType::Other;
        let statistics = ops::is_normalization(op) && node.outputs.len() > 1;
        let families = [ops::is_unary, ops::is_broadcast, ops::is_reduction, ops::is_pooling,
            ops::is_normalization, is_exact_in_any_type];
        let listed = families.iter().any(|family| family(op)) || matches!(op,
            "Attention" | "Conv" | "ConvTranspose" | "DeformConv" | "Einsum" | "GRU" | "Gemm"
            | "LSTM" | "MatMul" | "RNN" | "Resize" | "RotaryEmbedding" | "ScatterElements"
            | "ScatterND");
        // ONNX has no Einsum in BF16, and TensorRT-RTX builds no such deconvolution.
        let lacks = matches!(op, "Celu" | "IsInf")
            || matches!(op, "ConvTranspose" | "Einsum") && !self.options.is_narrow();
        listed && !statistics && !lacks && node.reads().iter().all(typed)
    }
}

/// Whether it only copies or compares its elements.
fn is_exact_in_any_type(op: &str) -> bool {
    ops::is_movement(op)
        || ops::is_comparison(op)
        || matches!(op, "ArgMax" | "ArgMin" | "Cast" | "TopK")
}
