//! The nodes that stay in FP32 for what their results are used for, however small those are.
//!
//! FP16 counts only to 2048, and loses a probability under 6e-8. A learned layer's output is no more
//! exact than its weights, so each search ends at one.

use std::collections::{HashMap, HashSet};

use super::KeepReason;
use crate::infer::Facts;
use crate::onnx::{Graph, Node, ops};
use crate::{DataType, Tensor};

/// A product of at most this many terms transforms coordinates, and is no learned layer.
const MOST_COORDINATES: i64 = 4;

/// A table with values from here on holds anchors or strides in pixels.
const LEAST_PIXELS: f32 = 16.0;

/// By index, the nodes of `graph` that stay. They are in order, and its constants are weights.
pub(super) fn find(graph: &Graph, facts: &Facts) -> HashMap<usize, KeepReason> {
    let mut uses = Uses::new(graph, facts);
    for (index, node) in graph.nodes.iter().enumerate() {
        if let Some((input, reason)) = needs_exact_input(node, facts) {
            uses.keep_sources(node.input(input), &reason, |_| true);
            uses.kept.insert(index, reason);
        }
    }
    uses.keep_deviations();
    uses.keep_masks();
    uses.keep_decoding();
    uses.kept
}

fn needs_exact_input(node: &Node, facts: &Facts) -> Option<(usize, KeepReason)> {
    let to = node.int("to").map(DataType::from_code);
    Some(match node.standard_op() {
        "Cast" if matches!(to, Some(DataType::I32 | DataType::I64)) => {
            (facts.site(node).input(0).data_type == DataType::F32)
                .then_some((0, KeepReason::Index))?
        }
        "Cos" | "Sin" | "Tan" => (0, KeepReason::Angle),
        "DeformConv" => (2, KeepReason::Position),
        "GridSample" | "MaxRoiPool" | "RoiAlign" => (1, KeepReason::Position),
        "NonMaxSuppression" => (0, KeepReason::Position),
        "Log" | "Log1p" | "ReduceLogSum" => (0, KeepReason::Logarithm),
        _ => return None,
    })
}

struct Uses<'a> {
    graph: &'a Graph,
    facts: &'a Facts<'a>,
    writers: HashMap<&'a str, usize>,
    /// The tensors that depend on the inputs' values.
    varying: HashSet<&'a str>,
    /// The nodes with weights, and their biases.
    learned: HashSet<usize>,
    kept: HashMap<usize, KeepReason>,
}

impl<'a> Uses<'a> {
    fn new(graph: &'a Graph, facts: &'a Facts<'a>) -> Self {
        let varying = graph.inputs.iter().map(|input| &*input.name).collect();
        let (writers, learned, kept) = Default::default();
        let mut uses = Self { graph, facts, writers, varying, learned, kept };
        for (index, node) in graph.nodes.iter().enumerate() {
            if uses.is_learned(node) {
                uses.learned.insert(index);
            }
            let outputs = node.outputs.iter().map(String::as_str);
            uses.writers.extend(outputs.clone().map(|name| (name, index)));
            if !matches!(node.standard_op(), "Shape" | "Size") && reads_any(node, &uses.varying) {
                uses.varying.extend(outputs);
            }
        }
        uses
    }

    fn is_learned(&self, node: &Node) -> bool {
        let (data, constants): (Vec<&String>, Vec<_>) =
            node.inputs.iter().partition(|x| self.varying.contains(&***x));
        let lengths = |name: &str| self.facts.get(name).shape.clone().unwrap_or_default();
        match node.standard_op() {
            "Attention" | "Conv" | "ConvTranspose" | "Gemm" => true,
            "MatMul" => {
                let terms = node.input(0).and_then(|x| lengths(x).last()?.int());
                !constants.is_empty() && terms.is_none_or(|terms| terms > MOST_COORDINATES)
            }
            "Einsum" => constants.iter().any(|x| {
                lengths(x).iter().filter(|dim| dim.int() > Some(MOST_COORDINATES)).count() > 1
            }),
            "Add" | "BatchNormalization" => {
                let product = |x: &str| self.writers.get(x).filter(|at| self.learned.contains(at));
                let is_bias = |x: &&String| lengths(x).iter().filter(|dim| !dim.is(1)).count() <= 1;
                matches!(data[..], [x] if product(x).is_some_and(|&at| self.graph.nodes[at].op != "Add"))
                    && constants.iter().all(is_bias)
            }
            op => ops::is_recurrent(op),
        }
    }

    /// Keeps the nodes that compute `tensors` in floats, as far back as `reaches` allows.
    fn keep_sources(
        &mut self,
        tensors: impl IntoIterator<Item = &'a str>,
        reason: &KeepReason,
        reaches: impl Fn(usize) -> bool,
    ) {
        let mut waiting = Vec::from_iter(tensors);
        while let Some(name) = waiting.pop() {
            let is_float = self.facts.get(name).data_type == DataType::F32;
            let Some(&at) = self.writers.get(name).filter(|_| is_float) else { continue };
            if !self.learned.contains(&at) && reaches(at) && !self.kept.contains_key(&at) {
                self.kept.insert(at, reason.clone());
                waiting.extend(self.graph.nodes[at].reads());
            }
        }
    }

    /// A layer norm that is written out stays whole: its mean cancels most of a large value.
    fn keep_deviations(&mut self) {
        let graph = self.graph;
        for square in graph.nodes.iter().filter(|node| node.standard_op() == "Pow") {
            let writer = |name: Option<&str>, op: &str| {
                self.writers.get(name?).copied().filter(|&at| graph.nodes[at].standard_op() == op)
            };
            let Some(sub) = writer(square.input(0), "Sub") else { continue };
            if let Some(mean) = writer(graph.nodes[sub].input(1), "ReduceMean") {
                self.kept.extend([sub, mean].map(|at| (at, KeepReason::Deviation)));
            }
        }
    }

    /// An input that is added to the scores of a softmax may hold the lowest FP32. As minus infinity
    /// it would give NaN where a whole row is masked.
    fn keep_masks(&mut self) {
        let passes = |node: &Node| {
            let op = node.standard_op();
            ops::is_movement(op) || matches!(op, "Add" | "Cast" | "Div" | "Mul" | "Sub" | "Where")
        };
        let inputs = self.graph.inputs.iter().filter(|input| input.data_type() == DataType::F32);
        let mut raw: HashSet<&str> = inputs.map(|input| &*input.name).collect();
        let is_computed =
            |raw: &HashSet<&str>, x: &str| self.varying.contains(x) && !raw.contains(x);
        for node in self.graph.nodes.iter().filter(|node| passes(node)) {
            if reads_any(node, &raw) && !node.inputs.iter().any(|x| is_computed(&raw, x)) {
                raw.extend(node.outputs.iter().map(String::as_str));
            }
        }
        let mut scores = HashSet::new();
        for node in self.graph.nodes.iter().rev() {
            if ops::is_softmax(node.standard_op()) || passes(node) && writes_any(node, &scores) {
                scores.extend(node.inputs.iter().map(String::as_str));
            }
        }
        let mut masked = HashSet::new();
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let masks = || node.inputs.iter().map(String::as_str).filter(|x| raw.contains(x));
            let is_on_the_way = writes_any(node, &scores) && passes(node);
            let adds = node.op == "Add" && masks().count() == 1 && !writes_any(node, &raw);
            if is_on_the_way && adds
                || (is_on_the_way || ops::is_softmax(node.standard_op()))
                    && reads_any(node, &masked)
            {
                self.keep_sources(masks(), &KeepReason::Mask, |_| true);
                self.kept.entry(index).or_insert(KeepReason::Mask);
                masked.extend(
                    node.outputs
                        .iter()
                        .map(String::as_str)
                        .filter(|_| !ops::is_softmax(node.standard_op())),
                );
            }
        }
    }

    /// After the last learned layers, arithmetic on parts of a tensor or with a table of pixels is
    /// that of boxes or keypoints. It stays, with what leads to it there and what comes of it.
    fn keep_decoding(&mut self) {
        let (mut tail, mut before_layer) = (HashSet::new(), HashSet::new());
        for (index, node) in self.graph.nodes.iter().enumerate().rev() {
            if self.learned.contains(&index) || writes_any(node, &before_layer) {
                before_layer.extend(node.reads());
            } else {
                tail.insert(index);
            }
        }
        let weights = self.graph.weights.iter().map(|weight| (&*weight.name, weight));
        let weights: HashMap<&str, _> = weights.collect();
        let has_pixels = |name: &String| {
            let table =
                weights.get(&**name).and_then(|it| it.to_tensor().ok()).filter(|it| it.len() > 1);
            let values = table.as_ref().and_then(|it| Tensor::as_slice::<f32>(it).ok());
            values.unwrap_or_default().iter().any(|x| x.abs() >= LEAST_PIXELS)
        };
        let (mut parts, mut decoded) = (HashSet::new(), HashSet::new());
        for (index, node) in self.graph.nodes.iter().enumerate().filter(|(at, _)| tail.contains(at))
        {
            let (op, outputs) = (node.standard_op(), node.outputs.iter().map(String::as_str));
            let floats = outputs.filter(|x| {
                self.varying.contains(x) && self.facts.get(x).data_type == DataType::F32
            });
            let floats: Vec<&str> = floats.collect();
            let computes =
                matches!(op, "Add" | "Div" | "Exp" | "Max" | "Min" | "Mul" | "Pow" | "Sub");
            let starts =
                computes && (reads_any(node, &parts) || node.inputs.iter().any(has_pixels));
            if starts && !floats.is_empty() {
                self.keep_sources(node.reads(), &KeepReason::Decoding, |at| tail.contains(&at));
            }
            if starts && !floats.is_empty() || reads_any(node, &decoded) {
                self.kept.entry(index).or_insert(KeepReason::Decoding);
                decoded.extend(&floats);
            }
            let takes_apart = matches!(op, "Gather" | "Slice" | "Split")
                && node.input(0).is_some_and(|x| self.varying.contains(x));
            if takes_apart || reads_any(node, &parts) {
                parts.extend(floats);
            }
        }
    }
}

fn reads_any(node: &Node, tensors: &HashSet<&str>) -> bool {
    node.reads().iter().any(|name| tensors.contains(name))
}

fn writes_any(node: &Node, tensors: &HashSet<&str>) -> bool {
    node.outputs.iter().any(|name| tensors.contains(&**name))
}
