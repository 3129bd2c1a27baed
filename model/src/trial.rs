//! A trial run in FP32 on made-up inputs, which shows the tensors that FP16 cannot hold. For `nvinfer`.

use std::collections::{HashMap, HashSet};

use crate::infer::Facts;
use crate::onnx::{Node, ValueInfo, ops};
use crate::passes::editor::{Editor, names_of};
use crate::passes::order::prune;
use crate::{DataType, Dim, Model, Result, Tensor, TensorInfo};

/// Which tensors a trial run measures.
pub struct Probes {
    measured: Vec<String>,
    /// In order, each other tensor with those that bound it.
    bounded: Vec<(String, Vec<String>)>,
}

impl Probes {
    /// Makes `model` give one vector: the largest magnitude of each tensor that is measured. No
    /// tensor need outlive its readers, so a run takes little more memory than an ordinary one.
    pub fn attach(model: &mut Model) -> Result<Self> {
        let wanted = HashSet::<String>::from_iter(model.activations()?);
        let mut probes = Self { measured: Vec::new(), bounded: Vec::new() };
        model.edit(|proto| {
            let (graph, mut peaks) = (&mut proto.graph, Vec::new());
            let mut names = names_of(graph);
            let (mut editor, nodes) = Editor::new(graph, &mut names, None);
            let (flat, mut shares) = (editor.ints("peak", "shape", &[-1]), HashSet::new());
            let mut known = HashSet::<String>::new();
            for node in nodes {
                let (outputs, sources) = (node.outputs.clone(), bounds(&node, &shares));
                let sources = sources.filter(|all| all.iter().all(|name| known.contains(name)));
                let is_share = matches!(node.standard_op(), "HardSigmoid" | "Sigmoid");
                editor.push(node);
                for name in outputs.into_iter().filter(|name| wanted.contains(name)) {
                    if is_share {
                        shares.insert(name);
                        continue;
                    }
                    known.insert(name.clone());
                    if let Some(sources) = &sources {
                        probes.bounded.push((name, sources.clone()));
                        continue;
                    }
                    let row = editor.op(&name, "Reshape", &[&name, &flat]);
                    let magnitudes = editor.op(&name, "Abs", &[&row]);
                    peaks.push(editor.op(&name, "ReduceMax", &[&magnitudes]));
                    probes.measured.push(name);
                }
            }
            let parts = Vec::from_iter(peaks.iter().map(String::as_str));
            let all = editor.node("peak", "Concat", &parts);
            let all = editor.add(all.with("axis", 0));
            let shape = Some(vec![Dim::Fixed(peaks.len())]);
            graph.outputs = vec![ValueInfo::new(&TensorInfo::new(all, DataType::F32, shape))];
            prune(graph);
            Ok(())
        })?;
        Ok(probes)
    }

    /// Whether the model computes nothing in floats.
    pub fn is_empty(&self) -> bool {
        self.measured.is_empty()
    }

    /// The tensors' largest magnitudes, from the vector that a run gave.
    pub fn peaks(&self, vector: &[f32]) -> HashMap<String, f32> {
        let mut peaks = HashMap::from_iter(self.measured.iter().cloned().zip(vector.to_vec()));
        for (name, sources) in &self.bounded {
            let peak = sources.iter().filter_map(|it| peaks.get(it)).copied().fold(0.0, f32::max);
            peaks.insert(name.clone(), peak);
        }
        peaks
    }
}

/// The inputs whose largest magnitude is about that of the node's output, and no smaller. `shares`
/// lie between 0 and 1.
fn bounds(node: &Node, shares: &HashSet<String>) -> Option<Vec<String>> {
    let count = match (node.standard_op(), &node.inputs[..]) {
        ("Concat", all) => all.len(),
        ("Mul", [_, gate]) if shares.contains(gate) => 1,
        (
            "Flatten" | "Identity" | "MaxPool" | "Relu" | "Reshape" | "Resize" | "Squeeze"
            | "Transpose" | "Unsqueeze",
            [_, ..],
        ) => 1,
        _ => return None,
    };
    Some(node.inputs[..count].to_vec())
}

/// A reference that is quicker, for being exact to only five digits.
#[cfg(feature = "reference")]
pub fn reference(model: &Model) -> Result<crate::Reference> {
    Ok(crate::Reference::new(model)?.rough())
}

/// For each integer input that is an index: the rows of the smallest table that it indexes, or 1 if
/// that is no constant.
pub fn table_sizes(model: &Model) -> HashMap<String, usize> {
    let graph = &model.proto.graph;
    let (facts, mut sizes) = (Facts::of(graph, None), HashMap::<String, usize>::new());
    for node in graph.nodes.iter().rev() {
        let (op, site) = (node.standard_op(), facts.site(node));
        let rows = || site.input(0).fixed_shape()?.get(site.axis(0).ok()?).copied();
        let passed = node.outputs.first().and_then(|name| sizes.get(name)).copied();
        let indexed = (op.starts_with("Gather") || op.starts_with("Scatter"))
            .then(|| rows().filter(|_| op == "Gather").unwrap_or(1));
        for (input, size) in
            [(0, passed.filter(|_| ops::is_movement(op) || op == "Cast")), (1, indexed)]
        {
            if let Some((name, size)) = node.input(input).zip(size) {
                sizes
                    .entry(name.to_owned())
                    .and_modify(|least| *least = size.min(*least))
                    .or_insert(size);
            }
        }
    }
    sizes
}

/// An input's values: noise from 0 to 1 for floats, any bytes, and 1 for masks and other integers.
///
/// Indices into a table of `rows` are drawn log-uniformly. A vocabulary has its common and its
/// special tokens first, and it is those that a model gives its largest activations.
pub fn made_up(
    data_type: DataType,
    shape: &[usize],
    rows: Option<usize>,
    seed: u64,
) -> Option<Tensor> {
    let mut state = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = |_| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let uniform = (state >> 11) as f64 / (1_u64 << 53) as f64;
        match rows {
            _ if data_type.is_float() => uniform,
            Some(rows) => ((rows + 1) as f64).powf(uniform).floor() - 1.0,
            None if data_type == DataType::U8 => uniform * 256.0,
            None => 1.0,
        }
    };
    let values = (0..crate::data_type::element_count(shape)?).map(value).collect();
    Tensor::new(shape, values).ok()?.rounded(data_type)
}
