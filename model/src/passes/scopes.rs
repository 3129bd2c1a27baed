//! Names across graphs and subgraphs.
//!
//! ONNX lets a subgraph use a name that its sibling has, or that the outer graph defines later. A
//! pass that moves or renames a tensor could then join two that have nothing to do with each other.

use std::collections::HashMap;

use super::editor::names_of;
use crate::names::Names;
use crate::onnx::{Graph, Node};

impl Node {
    /// Gives each tensor of this node and of its subgraphs the name that `new` has for it, if any.
    pub(crate) fn rename(&mut self, new: &HashMap<String, String>) {
        self.inputs.iter_mut().chain(&mut self.outputs).for_each(|name| replace(name, new));
        self.subgraphs_mut().for_each(|graph| graph.rename(new));
    }
}

impl Graph {
    /// The same for a graph.
    pub(crate) fn rename(&mut self, new: &HashMap<String, String>) {
        let values = self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.value_info);
        let sparse = self.sparse_weights.iter_mut().map(|sparse| &mut sparse.values);
        let weights = self.weights.iter_mut().chain(sparse).map(|weight| &mut weight.name);
        values.map(|value| &mut value.name).chain(weights).for_each(|name| replace(name, new));
        self.nodes.iter_mut().for_each(|node| node.rename(new));
    }
}

fn replace(name: &mut String, new: &HashMap<String, String>) {
    if let Some(new) = new.get(name) {
        name.clone_from(new);
    }
}

/// Renames the tensors of subgraphs until no two tensors anywhere in `graph` share a name.
pub(crate) fn separate(graph: &mut Graph) {
    if graph.nodes.iter().any(|node| node.subgraphs().next().is_some()) {
        let mut taken = names_of(graph);
        separate_from(graph, &mut Names::default(), &mut taken);
    }
}

/// Renames the tensors of `graph` and its subgraphs whose names were `seen`, to ones not `taken`.
pub(crate) fn separate_from(graph: &mut Graph, seen: &mut Names, taken: &mut Names) {
    let mut defined: Vec<&str> = graph.defined().collect();
    defined.sort_unstable();
    defined.dedup();
    let mut new = HashMap::new();
    for name in defined {
        if !seen.reserve(name) {
            let fresh = taken.fresh(name);
            seen.reserve(&fresh);
            new.insert(name.to_owned(), fresh);
        }
    }
    if !new.is_empty() {
        graph.rename(&new);
    }
    for inner in graph.nodes.iter_mut().flat_map(Node::subgraphs_mut) {
        separate_from(inner, seen, taken);
    }
}
