//! Finds the nodes that the outputs need, and an order in which to compute them.

use std::collections::HashMap;

use super::node::Node;
use super::{Checked, ensure};

/// The nodes of a file by name.
pub(super) struct Index<'a> {
    pub(super) nodes: &'a [Node<'a>],
    by_name: HashMap<&'a str, usize>,
}

/// The part of the graph that is imported. Numbers are positions in the file's list of nodes.
pub(super) struct Schedule {
    /// Each node after its inputs, and those that depend on no input before all others.
    pub(super) order: Vec<usize>,
    pub(super) inputs: Vec<Vec<usize>>,
    /// One entry for each time that a node is read.
    pub(super) readers: Vec<Vec<usize>>,
    /// Whether a node is fed, or depends on one that is.
    pub(super) varies: Vec<bool>,
}

impl<'a> Index<'a> {
    pub(super) fn new(nodes: &'a [Node<'a>]) -> Checked<Self> {
        ensure!(!nodes.is_empty(), "its graph has no nodes");
        let mut by_name = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            ensure!(!node.id.is_empty(), "a node of operation {:?} has no name", node.operation);
            let unique = by_name.insert(&*node.id, position).is_none();
            ensure!(unique, "two nodes are named {:?}", node.id);
        }
        Ok(Self { nodes, by_name })
    }

    /// Also knows TensorFlow's `name:0` for a node's only output.
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).or_else(|| self.by_name.get(name.strip_suffix(":0")?)).copied()
    }

    pub(super) fn inputs(&self, position: usize) -> Checked<Vec<usize>> {
        let node = &self.nodes[position];
        let find = |name: &str| {
            let missing = || format!("node {:?} reads {name:?}, which does not exist", node.id);
            self.find(name).ok_or_else(missing)
        };
        node.inputs.iter().map(|name| find(name)).collect()
    }

    /// What the `MarkOutput` nodes read or, in a file without any, the results that nothing reads.
    pub(super) fn default_outputs(&self) -> Checked<Vec<usize>> {
        let all = 0..self.nodes.len();
        let operation = |position: usize| &*self.nodes[position].operation;
        let (mut outputs, mut taken) = (Vec::new(), vec![false; self.nodes.len()]);
        for mark in all.clone().filter(|&position| operation(position) == "MarkOutput") {
            let new = |&output: &usize| !std::mem::replace(&mut taken[output], true);
            outputs.extend(self.inputs(mark)?.into_iter().filter(new));
        }
        if outputs.is_empty() {
            let read = self.nodes.iter().flat_map(|node| &node.inputs);
            read.filter_map(|name| self.find(name)).for_each(|position| taken[position] = true);
            let computes = |position| !matches!(operation(position), "Input" | "Const");
            outputs.extend(all.filter(|&position| !taken[position] && computes(position)));
        }
        ensure!(!outputs.is_empty(), "it marks no output, and no node could be one");
        Ok(outputs)
    }

    /// Walks back from `outputs` as far as the nodes that are `fed` from outside.
    pub(super) fn schedule(&self, outputs: &[usize], fed: &[bool]) -> Checked<Schedule> {
        #[derive(Clone, Copy, PartialEq)]
        enum State {
            New,
            Open,
            Done,
        }
        let count = self.nodes.len();
        let (mut inputs, mut readers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        let (mut states, mut varies) = (vec![State::New; count], fed.to_vec());
        let mut order = Vec::new();
        // A stack of its own, since a chain of nodes can be longer than the call stack allows.
        let mut stack: Vec<(usize, bool)> = outputs.iter().rev().map(|&at| (at, false)).collect();
        while let Some((position, leaving)) = stack.pop() {
            match states[position] {
                State::New => {
                    states[position] = State::Open;
                    // Anchors do not depend on their inputs, which a converted graph may lack.
                    if !fed[position] && self.nodes[position].operation != "_GridAnchor_TRT" {
                        inputs[position] = self.inputs(position)?;
                    }
                    stack.push((position, true));
                    stack.extend(inputs[position].iter().rev().map(|&input| (input, false)));
                }
                State::Open => {
                    let name = &self.nodes[position].id;
                    ensure!(leaving, "node {name:?} is part of a cycle: it depends on itself");
                    states[position] = State::Done;
                    for &input in &inputs[position] {
                        readers[input].push(position);
                        varies[position] |= varies[input];
                    }
                    order.push(position);
                }
                State::Done => {}
            }
        }
        // So that an operation can look ahead at the weights of the one that follows it.
        order.sort_by_key(|&position| varies[position]);
        Ok(Schedule { order, inputs, readers, varies })
    }
}
