//! A trial run in FP32 on made-up inputs, which shows the tensors that FP16 cannot hold. For `nvinfer`.

use std::collections::{HashMap, HashSet};

use crate::infer::Facts;
use crate::onnx::{ValueInfo, ops};
use crate::passes::editor::{Editor, names_of};
use crate::passes::order::prune;
use crate::{DataType, Dim, Model, Result, Tensor, TensorInfo};

/// Makes `model` give one vector: the largest magnitude of each of the tensors that are returned.
/// No tensor need outlive its readers, so a run takes little more memory than an ordinary one.
pub fn measure_peaks(model: &mut Model) -> Result<Vec<String>> {
    let (wanted, mut tensors) = (HashSet::<String>::from_iter(model.activations()?), Vec::new());
    model.edit(|proto| {
        let (graph, mut peaks) = (&mut proto.graph, Vec::new());
        let mut names = names_of(graph);
        let (mut editor, nodes) = Editor::new(graph, &mut names, None);
        let flat = editor.ints("peak", "shape", &[-1]);
        for node in nodes {
            let outputs = node.outputs.clone();
            editor.push(node);
            for name in outputs.into_iter().filter(|name| wanted.contains(name)) {
                let row = editor.op(&name, "Reshape", &[&name, &flat]);
                let magnitudes = editor.op(&name, "Abs", &[&row]);
                peaks.push(editor.op(&name, "ReduceMax", &[&magnitudes]));
                tensors.push(name);
            }
        }
        let all = editor.node("peak", "Concat", &Vec::from_iter(peaks.iter().map(String::as_str)));
        let all = editor.add(all.with("axis", 0));
        let shape = Some(vec![Dim::Fixed(peaks.len())]);
        graph.outputs = vec![ValueInfo::new(&TensorInfo::new(all, DataType::F32, shape))];
        prune(graph);
        Ok(())
    })?;
    Ok(tensors)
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
