//! Keeping TensorRT-RTX from fusing a short reduction into a later one.
//!
//! Version 1.6 unrolls a reduction of up to six values. If the result is combined with those values
//! and reduced again, as in `softmax(x + softmax(x))`, the fused kernel is wrong by up to 0.15.

use std::collections::{HashMap, HashSet};

use super::editor::{Editor, names_of};
use crate::infer::{Facts, Num};
use crate::names::Names;
use crate::onnx::ops::{self, is_reduction, is_softmax};
use crate::onnx::{Graph, Node};
use crate::{Model, Result, Tensor};

const MOST_UNROLLED: i64 = 6;

impl Model {
    /// Puts a cumulative sum over one element, which nothing is fused across, after each such
    /// short reduction.
    #[doc(hidden)]
    pub fn protect_reductions(&mut self) -> Result<()> {
        let opset = self.opset();
        self.edit(|proto| {
            let mut names = names_of(&proto.graph);
            protect(&mut proto.graph, &mut names, None, opset);
            Ok(())
        })
    }
}

fn protect(graph: &mut Graph, names: &mut Names, outer: Option<&Facts>, opset: u32) {
    let weights: HashSet<String> = graph.weights.iter().map(|it| it.name.clone()).collect();
    let (mut editor, nodes) = Editor::new(graph, names, outer);
    let at_risk = joined_and_reduced(&nodes, &weights);
    for mut node in nodes {
        node.subgraphs_mut().for_each(|it| protect(it, editor.names, Some(&editor.facts), opset));
        let is_at_risk = matches!(&node.outputs[..], [output] if at_risk.contains(output));
        if !is_at_risk || !is_short(&editor.facts, &node) {
            editor.push(node);
            continue;
        }
        let (base, result) = (node.label().to_owned(), editor.names.fresh(&node.outputs[0]));
        let outputs = std::mem::replace(&mut node.outputs, vec![result.clone()]);
        editor.push(node);
        let on_first_axis = |editor: &mut Editor, op, x: &str| match opset {
            ..13 => editor.node(&base, op, &[x]).with("axes", vec![0_i64]),
            _ => {
                let axes = editor.ints(&base, "axes", &[0]);
                editor.node(&base, op, &[x, &axes])
            }
        };
        let row = on_first_axis(&mut editor, "Unsqueeze", &result);
        let (row, axis) = (editor.add(row), editor.constant(&base, "axis", Tensor::scalar(0_i64)));
        let copy = editor.op(&base, "CumSum", &[&row, &axis]);
        let last = on_first_axis(&mut editor, "Squeeze", &copy);
        editor.push(Node { outputs, ..last });
    }
}

/// Whether it reduces from two to six floats. A softmax of dynamic length may.
fn is_short(facts: &Facts, node: &Node) -> bool {
    let (op, site) = (node.standard_op(), facts.site(node));
    let count = || {
        let axes = if is_softmax(op) { vec![site.axis(-1).ok()?] } else { site.axes(1).ok()? };
        let shape = site.shape(0).ok()?;
        Num::product(&Vec::from_iter(axes.into_iter().map(|axis| shape[axis].clone()))).int()
    };
    (is_softmax(op) || is_reduction(op))
        && site.input(0).data_type.is_float()
        && count().map_or(is_softmax(op), |count| (2..=MOST_UNROLLED).contains(&count))
}

/// The tensors that meet another computed one, and then reach a reduction, element by element.
fn joined_and_reduced(nodes: &[Node], weights: &HashSet<String>) -> HashSet<String> {
    let mut is_joined = HashMap::<&String, bool>::new();
    for node in nodes.iter().rev() {
        let op = node.standard_op();
        let passes = ops::is_unary(op) || ops::is_broadcast(op) || op == "Cast";
        let joins = || node.inputs.iter().filter(|name| !weights.contains(*name)).count() > 1;
        let state = match node.outputs.first().and_then(|name| is_joined.get(name)) {
            _ if is_softmax(op) || is_reduction(op) || op.ends_with("Normalization") => false,
            Some(&later) if passes => later || joins(),
            _ => continue,
        };
        node.inputs.iter().for_each(|name| *is_joined.entry(name).or_default() |= state);
    }
    is_joined.into_iter().filter(|(_, joined)| *joined).map(|(name, _)| name.clone()).collect()
}
