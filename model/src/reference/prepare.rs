//! Making of a model the one that tract is given, for certain inputs.

use super::operands;
use crate::infer::Facts;
use crate::names::Names;
use crate::onnx::{Graph, Node, Weight, ops};
use crate::passes::editor::{Editor, names_of};
use crate::{DataType, Dim, Model, Result, Target, Tensor};

/// Fixes the shapes of `inputs`, which are in the model's order, and makes constants of those that
/// are `operands`.
pub(super) fn prepare(model: &Model, inputs: &[&Tensor], operands: &[bool]) -> Result<Model> {
    let mut model = model.clone();
    model.edit(|proto| {
        let (graph, mut given) = (&mut proto.graph, inputs.iter().zip(operands));
        graph.inputs.retain_mut(|input| {
            let (&tensor, &is_operand) = given.next().expect("the inputs were checked");
            input.set_shape(Some(&Vec::from_iter(tensor.shape().iter().map(Dim::from))));
            let is_constant = operands::is_constant(tensor, is_operand);
            graph
                .weights
                .extend(is_constant.then(|| Weight::from_tensor(&input.name, tensor.clone())));
            !is_constant
        });
        widen_all(graph, &mut names_of(graph), None);
        Ok(())
    })?;
    model.lower(Target::CPU)?;
    model.edit(|proto| {
        // tract looks for unsigned numbers in the wrong field, unless they are raw bytes.
        proto.visit_weights(&mut |weight| {
            if weight.data_type() != DataType::Other {
                weight.set_data(weight.data_type(), Some(weight.data()?));
            }
            Ok(())
        })?;
        let graph = &mut proto.graph;
        // Once more, for the nodes that were in functions.
        widen_all(graph, &mut names_of(graph), None);
        super::bf16::emulate(graph)?;
        name_apart(graph, &mut names_of(graph));
        Ok(())
    })?;
    Ok(model)
}

/// tract wants no two nodes, weights or inputs to share a name, which ONNX allows.
fn name_apart(graph: &mut Graph, names: &mut Names) {
    for node in &mut graph.nodes {
        node.name = names.fresh(node.label());
        node.subgraphs_mut().for_each(|inner| name_apart(inner, names));
    }
}

fn widen_all(graph: &mut Graph, names: &mut Names, outer: Option<&Facts>) {
    let (mut editor, nodes) = Editor::new(graph, names, outer);
    for mut node in nodes {
        node.subgraphs_mut().for_each(|inner| widen_all(inner, editor.names, Some(&editor.facts)));
        let roundings = widen(&mut editor, &mut node);
        editor.push(node);
        roundings.into_iter().for_each(|cast| editor.push(cast));
    }
}

/// Makes a 16-bit node compute in FP32, and gives the casts that round its results. A GPU sums in
/// FP32 too, while tract would sum in FP16, slowly and with a far larger error.
fn widen(editor: &mut Editor, node: &mut Node) -> Vec<Node> {
    let op = node.standard_op();
    if op.is_empty()
        || op.starts_with("Cast")
        || matches!(op, "Shape" | "Size")
        || ops::is_movement(op)
        || node.subgraphs().next().is_some()
    {
        return Vec::new();
    }
    let halves = [DataType::F16, DataType::BF16];
    let is_half = |editor: &Editor, name: &str| halves.contains(&editor.facts.get(name).data_type);
    if !node.inputs.iter().any(|name| is_half(editor, name)) {
        return Vec::new();
    }
    let types = editor.facts.site(node).output_types();
    if types.contains(&DataType::Other) {
        return Vec::new();
    }
    for name in &mut node.inputs {
        if is_half(editor, name) {
            let cast = editor.node(name, "Cast", &[name]).with("to", DataType::F32);
            *name = editor.add(cast);
        }
    }
    let mut roundings = Vec::new();
    for (name, data_type) in node.outputs.iter_mut().zip(types) {
        if halves.contains(&data_type) && !name.is_empty() {
            let wide = editor.names.fresh(&format!("{name}/fp32"));
            let mut cast = editor.node(name, "Cast", &[&wide]).with("to", data_type);
            cast.outputs = vec![std::mem::replace(name, wide)];
            roundings.push(cast);
        }
    }
    roundings
}
