//! Rewriting a model into forms that tract runs correctly.

use crate::infer::Facts;
use crate::names::Names;
use crate::onnx::{Graph, Node, ops};
use crate::passes::editor::{Editor, names_of};
use crate::passes::order::prune;
use crate::{DataType, Model, Result};

pub(super) fn prepare(model: &Model) -> Result<Model> {
    let mut model = model.clone();
    model.raise_opset()?;
    model.edit(|proto| {
        prune(&mut proto.graph);
        let mut names = names_of(&proto.graph);
        rewrite(&mut proto.graph, &mut names, None);
        Ok(())
    })?;
    Ok(model)
}

fn rewrite(graph: &mut Graph, names: &mut Names, outer: Option<&Facts>) {
    let mut taken = Names::default();
    for name in graph.weight_names().chain(graph.inputs.iter().map(|input| input.name.as_str())) {
        taken.reserve(name);
    }
    let (mut editor, nodes) = Editor::new(graph, names, outer);
    for mut node in nodes {
        for inner in node.subgraphs_mut() {
            rewrite(inner, editor.names, Some(&editor.facts));
        }
        // tract wants no two nodes and weights to share a name, which ONNX allows.
        node.name = taken.fresh(node.label());
        let roundings = widen(&mut editor, &mut node);
        editor.push(node);
        roundings.into_iter().for_each(|cast| editor.push(cast));
    }
}

/// Makes an FP16 node compute in FP32, and gives the casts that round its results. A GPU sums in
/// FP32 too, while tract would sum in FP16, slowly and with a far larger error.
fn widen(editor: &mut Editor, node: &mut Node) -> Vec<Node> {
    let op = node.standard_op();
    if op.is_empty()
        || op.starts_with("Cast")
        || ops::is_movement(op)
        || node.subgraphs().next().is_some()
    {
        return Vec::new();
    }
    let is_half = |editor: &Editor, name: &str| editor.facts.get(name).data_type == DataType::F16;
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
        if data_type == DataType::F16 && !name.is_empty() {
            let wide = editor.names.fresh(&format!("{name}/fp32"));
            let mut cast = editor.node(name, "Cast", &[&wide]).with("to", DataType::F16);
            cast.outputs = vec![std::mem::replace(name, wide)];
            roundings.push(cast);
        }
    }
    roundings
}
