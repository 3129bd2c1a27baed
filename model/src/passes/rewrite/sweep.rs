//! Trying one rule at each node of a graph.

use std::collections::{HashMap, HashSet};

use super::{Rewrite, Rewritten};
use crate::infer::Facts;
use crate::onnx::{Graph, Node, Weight};
use crate::passes::editor::{Editor, names_of};
use crate::passes::order::prune;
use crate::{DataType, Result};

/// A graph as rules look at it.
pub(super) struct View<'a> {
    pub nodes: &'a [Node],
    pub facts: Facts<'static>,
    constants: HashMap<String, Weight>,
    readers: HashMap<&'a str, Vec<usize>>,
    writers: HashMap<&'a str, usize>,
    outputs: HashSet<&'a str>,
}

impl<'a> View<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (mut readers, mut writers) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            writers.extend(node.outputs.iter().map(|name| (name.as_str(), index)));
            node.reads().into_iter().for_each(|name| readers.entry(name).or_default().push(index));
        }
        let constants = graph.nodes.iter().filter_map(Node::constant);
        let constants = graph.weights.iter().cloned().chain(constants);
        View {
            nodes: &graph.nodes,
            facts: Facts::of(graph, None),
            constants: constants.map(|weight| (weight.name.clone(), weight)).collect(),
            outputs: graph.outputs.iter().map(|output| output.name.as_str()).collect(),
            readers,
            writers,
        }
    }

    /// The node that gives `tensor`.
    pub fn writer(&self, tensor: &str) -> Option<usize> {
        self.writers.get(tensor).copied()
    }

    /// The node that reads `tensor`, if it does so once and nothing else needs it.
    pub fn only_reader(&self, tensor: &str) -> Option<usize> {
        match self.readers.get(tensor)?[..] {
            [reader] if !self.outputs.contains(tensor) => Some(reader),
            _ => None,
        }
    }

    /// The shape and the values of an input that is an FP32 constant.
    pub fn floats(&self, node: &Node, input: usize) -> Option<(Vec<usize>, Vec<f32>)> {
        let weight = self.constants.get(node.input(input)?)?;
        let weight = Some(weight).filter(|weight| weight.data_type() == DataType::F32)?;
        let data = weight.data().ok()?;
        let values = data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Some((weight.shape().ok()?, values))
    }

    /// The length of one of a tensor's axes, if it is fixed.
    pub fn length(&self, tensor: &str, axis: usize) -> Option<usize> {
        self.facts.get(tensor).shape.as_ref()?.get(axis)?.int()?.try_into().ok()
    }

    /// Whether two tensors are known to have one shape.
    pub fn same_shape(&self, a: &str, b: &str) -> bool {
        let shapes = self.facts.get(a).shape.as_ref().zip(self.facts.get(b).shape.as_ref());
        shapes.is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same(b)))
    }
}

/// What a rule made of a node.
pub(super) struct Change {
    pub rewrite: Rewrite,
    pub what: &'static str,
    /// The other nodes that the patch stands for. The last of all gives its output's name.
    pub absorbed: Vec<usize>,
}

/// `rule` looks at the node with an index, and if it gives a change, gives the editor of an empty
/// patch what takes the node's place.
pub(super) fn run(
    graph: &mut Graph,
    rule: impl Fn(&View, usize, &mut Editor) -> Result<Option<Change>>,
) -> Result<Vec<Rewritten>> {
    let (view, mut names) = (View::new(graph), names_of(graph));
    let (mut replaced, mut weights, mut report) = (HashMap::new(), Vec::new(), Vec::new());
    for (index, node) in graph.nodes.iter().enumerate() {
        if replaced.contains_key(&index) || node.input(0).is_none() || node.outputs.len() != 1 {
            continue;
        }
        let (base, mut patch) = (node.label(), Graph::default());
        let (mut editor, _) = Editor::new(&mut patch, &mut names, None);
        let Some(Change { rewrite, what, absorbed }) = rule(&view, index, &mut editor)? else {
            continue;
        };
        let last = absorbed.iter().fold(index, |last, &other| last.max(other));
        let end = patch.nodes.last_mut().expect("a change has a node");
        end.outputs.clone_from(&graph.nodes[last].outputs);
        replaced.extend(absorbed.iter().chain([&index]).map(|&gone| (gone, Vec::new())));
        replaced.insert(last, patch.nodes);
        weights.append(&mut patch.weights);
        let absorbed = absorbed.iter().map(|&gone| graph.nodes[gone].label().to_owned()).collect();
        report.push(Rewritten { rewrite, node: base.to_owned(), absorbed, what });
    }
    let nodes = std::mem::take(&mut graph.nodes).into_iter().enumerate();
    graph.nodes = nodes.flat_map(|(i, node)| replaced.remove(&i).unwrap_or(vec![node])).collect();
    graph.weights.append(&mut weights);
    prune(graph);
    Ok(report)
}
