//! Rewriting a graph node by node.

use crate::Tensor;
use crate::infer::Facts;
use crate::names::Names;
use crate::onnx::{Graph, Node, Weight};

/// Every tensor name and node name of a graph and its subgraphs. A new one is unlike all of them.
pub(crate) fn names_of(graph: &Graph) -> Names {
    let mut names = Names::default();
    for graph in graph.with_subgraphs() {
        for name in graph.defined().chain(graph.nodes.iter().map(|node| node.name.as_str())) {
            names.reserve(name);
        }
    }
    names
}

/// Takes a graph's nodes, and is given them back in order, changed or among new ones. It knows
/// the facts of all that it has been given.
pub(crate) struct Editor<'a> {
    pub(crate) facts: Facts<'a>,
    pub(crate) names: &'a mut Names,
    graph: &'a mut Graph,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(
        graph: &'a mut Graph,
        names: &'a mut Names,
        outer: Option<&'a Facts<'a>>,
    ) -> (Self, Vec<Node>) {
        let nodes = std::mem::take(&mut graph.nodes);
        (Self { facts: Facts::start(graph, outer), names, graph }, nodes)
    }

    /// Appends a node. Whether its inputs go together is for the runtime to judge.
    pub(crate) fn push(&mut self, node: Node) {
        let _ = self.facts.add_node(&node);
        self.graph.nodes.push(node);
    }

    /// Makes a node with one output, both named after `base`, for [`Self::add`].
    pub(crate) fn node(&mut self, base: &str, op: &str, inputs: &[&str]) -> Node {
        let name = self.names.fresh(&format!("{base}/{op}"));
        Node::new(op, &name, inputs, &[&name])
    }

    /// Appends a node from [`Self::node`], and gives its output.
    pub(crate) fn add(&mut self, node: Node) -> String {
        let output = node.outputs[0].clone();
        self.push(node);
        output
    }

    /// Appends a new node that has no attributes, and gives its output.
    pub(crate) fn op(&mut self, base: &str, op: &str, inputs: &[&str]) -> String {
        let node = self.node(base, op, inputs);
        self.add(node)
    }

    /// Adds a weight, and gives its name.
    pub(crate) fn constant(&mut self, base: &str, role: &str, tensor: Tensor) -> String {
        let name = self.names.fresh(&format!("{base}/{role}"));
        let weight = Weight::from_tensor(&name, tensor);
        self.facts.add_weight(&weight);
        self.graph.weights.push(weight);
        name
    }

    pub(crate) fn ints(&mut self, base: &str, role: &str, values: &[i64]) -> String {
        self.constant(base, role, Tensor::vector(values.to_vec()))
    }
}
