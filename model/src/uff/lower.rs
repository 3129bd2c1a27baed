//! Takes the nodes through their operations, and names the results.

use std::collections::{HashMap, HashSet};

use super::array::Budget;
use super::emit::{Emitter, Operand};
use super::graph::Schedule;
use super::input::{self, Witness};
use super::node::Node;
use super::ops::{self, Handover, Next, Step};
use super::size::{self, Size};
use super::{Checked, custom};
use crate::{GraphBuilder, ImportOptions};

/// What is to be imported. The lists have an entry for each node of the file.
pub(super) struct Lowering<'a> {
    pub(super) nodes: &'a [Node<'a>],
    pub(super) schedule: Schedule,
    /// Whether the node is an input of the model.
    pub(super) fed: Vec<bool>,
    /// The shape that the user gave it.
    pub(super) shapes: Vec<Option<&'a [usize]>>,
    pub(super) outputs: Vec<(&'a str, usize)>,
    pub(super) options: &'a ImportOptions,
}

/// A node's right to name the tensor that it gives, since several nodes can give the same one.
/// The strongest wins, and of equals the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Unnamed,
    /// The tensor holds the node's values in another order, so the name gets a suffix.
    Reordered,
    Result,
    /// The tensor is an input or output of the model.
    Interface,
}

type Results = HashMap<usize, Operand>;

impl<'a> Lowering<'a> {
    pub(super) fn run(&self, file_bytes: usize) -> Checked<GraphBuilder> {
        let mut out = Emitter::new(Budget::new(file_bytes));
        let witnesses = input::witnesses(self.nodes, &self.schedule);
        let outputs: HashSet<usize> = self.outputs.iter().map(|&(_, position)| position).collect();
        let mut unread: Vec<usize> = self.schedule.readers.iter().map(Vec::len).collect();
        let (mut results, mut handovers, mut claims) =
            (Results::new(), HashMap::new(), HashMap::new());

        for &position in &self.schedule.order {
            let (node, inputs) = (&self.nodes[position], &self.schedule.inputs[position]);
            let is_output = outputs.contains(&position);
            let mut step = Step {
                node,
                operands: inputs.iter().map(|input| results[input].clone()).collect(),
                previous: inputs.first().and_then(|&input| self.built_in(input)),
                next: self.next(position, &results).filter(|_| !is_output),
                received: handovers.remove(&position),
                handover: None,
            };
            out.begin(&node.id);
            if self.is_nms(position) && !self.schedule.readers[position].is_empty() {
                return Err(blame(node, "it must be an output, since a detector does its NMS"));
            }
            let result = if self.fed[position] {
                let witness = witnesses[position].map(|at| Witness {
                    node: &self.nodes[at],
                    weights: self.schedule.inputs[at].get(1).and_then(|at| results.get(at)),
                });
                let order = self.options.uff_order.unwrap_or_default();
                input::declare(&mut out, node, self.shapes[position], order, witness)
            } else {
                self.compute(&mut out, &mut step)
            };
            let result = result.map_err(|reason| blame(node, &reason))?.named(&node.id);

            if let Operand::Computed(flow) = &result {
                let claim = match step.handover {
                    Some(Handover::BiasAdded(_) | Handover::Padding(_)) => Claim::Unnamed,
                    Some(Handover::Weights(_)) => Claim::Reordered,
                    None if self.is_nms(position) => Claim::Unnamed,
                    None if self.fed[position] => Claim::Interface,
                    None if is_output && flow.layout.is_sorted() => Claim::Interface,
                    None if is_output => Claim::Reordered,
                    None => Claim::Result,
                };
                let held = claims.entry(flow.tensor).or_insert(Claim::Unnamed);
                if claim > *held {
                    *held = claim;
                    if claim == Claim::Reordered {
                        out.graph.suggest_name(flow.tensor, &format!("{}/stored", node.id));
                    } else {
                        out.graph.set_name(flow.tensor, &node.id);
                    }
                }
            }
            if let Some(handover) = step.handover {
                handovers.insert(self.schedule.readers[position][0], handover);
            }
            results.insert(position, result);
            for input in inputs {
                unread[*input] -= 1;
                if unread[*input] == 0 && !outputs.contains(input) {
                    results.remove(input);
                }
            }
        }

        for &(name, position) in &self.outputs {
            let result = &results[&position];
            let renamed = format!("{}/scores", self.nodes[position].id);
            let name = if self.is_nms(position) { &renamed } else { name };
            out.begin(name);
            let tensor = out.place(result, &size::identity(result.rank()), result.data_type());
            let tensor = tensor.map_err(|reason| blame(&self.nodes[position], &reason))?;
            let shape = result.shape().into_iter().map(Size::dim);
            out.graph.declare(tensor, result.data_type(), shape);
            out.graph.output(name, tensor);
        }
        Ok(out.graph)
    }

    fn compute(&self, out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
        match self.options.uff_operations.find(step.node) {
            Some(closure) => custom::lower(closure, out, step.node, &step.operands),
            None => ops::find(&step.node.operation).ok_or("it is not supported")?(out, step),
        }
    }

    /// The node, unless the user has replaced it with an input or a closure.
    fn built_in(&self, position: usize) -> Option<&'a Node<'a>> {
        let node = &self.nodes[position];
        (!self.fed[position] && self.options.uff_operations.find(node).is_none()).then_some(node)
    }

    fn is_nms(&self, position: usize) -> bool {
        self.built_in(position).is_some_and(|node| node.operation == ops::ssd::NMS)
    }

    fn next(&self, position: usize, results: &Results) -> Option<Next<'a>> {
        let &[reader] = &self.schedule.readers[position][..] else { return None };
        let (slot, other) = match self.schedule.inputs[reader][..] {
            [first, other] if first == position => (0, Some(other)),
            [other, _] => (1, Some(other)),
            [first, ..] if first == position => (0, None),
            _ => return None,
        };
        let constant = other.and_then(|other| results.get(&other)?.constant().cloned());
        Some(Next { node: self.built_in(reader)?, slot, constant })
    }
}

fn blame(node: &Node, reason: &str) -> String {
    // Sizes print as `batch` or `12*batch`, in or out of a shape.
    let about_batch = reason.split([' ', '[', '(', '*']).any(|word| {
        word.strip_prefix(size::BATCH).is_some_and(|rest| rest.starts_with([',', ']', ')']))
    }) || reason.ends_with(size::BATCH);
    let advice = "; if the graph needs a fixed batch size, give the input a shape";
    let advice = if about_batch { advice } else { "" };
    format!("node {:?} ({}): {reason}{advice}", node.id, node.operation)
}
