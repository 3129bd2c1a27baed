//! Which nodes need which: sorting them, and dropping those that nothing needs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use crate::onnx::{Graph, Node};
use crate::{Error, Result};

impl Node {
    /// The tensors of the enclosing graphs that this node's subgraphs read.
    pub(crate) fn captures(&self) -> Vec<&str> {
        let mut captured = Vec::new();
        for graph in self.subgraphs() {
            let local: HashSet<&str> = graph.defined().collect();
            let outputs = graph.outputs.iter().map(|output| output.name.as_str());
            let read = graph.nodes.iter().flat_map(Node::reads).chain(outputs);
            captured.extend(read.filter(|name| !local.contains(name)));
        }
        captured
    }

    /// Its inputs and its captures.
    pub(crate) fn reads(&self) -> Vec<&str> {
        let inputs = self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty());
        inputs.chain(self.captures()).collect()
    }
}

impl Graph {
    /// The names of this graph's own tensors.
    pub(crate) fn defined(&self) -> impl Iterator<Item = &str> {
        let computed = self.nodes.iter().flat_map(|node| &node.outputs);
        let named = self.inputs.iter().map(|input| &input.name).chain(computed);
        named.map(String::as_str).chain(self.weight_names()).filter(|name| !name.is_empty())
    }
}

/// Puts each node after those that it reads, moving none without need. ONNX asks for that order,
/// but TensorRT does not, so files without it exist.
pub(crate) fn sort(graph: &mut Graph) -> Result<()> {
    let defined: HashSet<&str> = graph.defined().collect();
    let outputs = graph.outputs.iter().map(|output| output.name.as_str());
    let mut read = graph.nodes.iter().flat_map(Node::reads).chain(outputs);
    if let Some(name) = read.find(|name| !defined.contains(name)) {
        return Err(Error::InvalidGraph(format!("tensor {name:?} is used, but nothing gives it")));
    }
    sort_nodes(graph)
}

fn sort_nodes(graph: &mut Graph) -> Result<()> {
    graph.nodes.iter_mut().flat_map(Node::subgraphs_mut).try_for_each(sort_nodes)?;
    let mut writers = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if writers.insert(name.as_str(), index).is_some() {
                return Err(Error::InvalidGraph(format!("two nodes write tensor {name:?}")));
            }
        }
    }
    let count = graph.nodes.len();
    let (mut waits, mut readers) = (vec![0_usize; count], vec![Vec::new(); count]);
    for (index, node) in graph.nodes.iter().enumerate() {
        for &writer in node.reads().into_iter().filter_map(|name| writers.get(name)) {
            waits[index] += 1;
            readers[writer].push(index);
        }
    }
    let mut ready: BinaryHeap<_> = (0..count).filter(|&i| waits[i] == 0).map(Reverse).collect();
    let mut sorted = Vec::with_capacity(count);
    while let Some(Reverse(index)) = ready.pop() {
        sorted.push(std::mem::take(&mut graph.nodes[index]));
        for &reader in &readers[index] {
            waits[reader] -= 1;
            ready.extend((waits[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some(stuck) = waits.iter().position(|&wait| wait > 0) {
        let node = graph.nodes[stuck].label();
        return Err(Error::InvalidGraph(format!("node {node:?} depends on a cycle")));
    }
    graph.nodes = sorted;
    Ok(())
}

/// Drops the nodes and weights that no output needs, and gives the names of the tensors that are
/// needed. Inputs stay. The nodes must be in order.
pub(crate) fn prune(graph: &mut Graph) -> HashSet<String> {
    let mut live: HashSet<String> = graph.outputs.iter().map(|o| o.name.clone()).collect();
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let needed = node.outputs.iter().any(|name| live.contains(name));
        if needed {
            live.extend(node.reads().into_iter().map(str::to_owned));
        }
        needed
    });
    graph.nodes.reverse();
    graph.weights.retain(|weight| live.contains(&weight.name));
    graph.sparse_weights.retain(|sparse| live.contains(&sparse.values.name));
    graph.value_info.retain(|value| live.contains(&value.name));
    live
}
