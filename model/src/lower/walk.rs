//! One pass through a graph, which writes the lowered graph node by node.
//!
//! No two tensors of the source share a name, so one set of maps serves all its subgraphs. While
//! the walk lasts, a tensor of the source is an alias of the new one that stands for it. At the end
//! the new tensors take the source's names.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::emit::{Call, Value};
use super::fold::fold;
use super::form::{Form, Refusal, form, key};
use super::quantization::Quantization;
use super::rules::sequences::Sequence;
use super::table::FORMS;
use super::{Lowering, edges, inline, spelling};
use crate::DataType;
use crate::infer::{Fact, Facts, Gap, body_inputs};
use crate::names::Names;
use crate::onnx::{Function, Graph, Node, Weight};
use crate::passes::editor::names_of;
use crate::passes::order::prune;

/// How deep rules, calls and subgraphs may nest.
const MAX_DEPTH: usize = 100;

pub(super) struct Walk<'a> {
    pub settings: &'a Lowering,
    pub source_opset: i64,
    pub opset: i64,
    /// By domain, name and overload.
    pub functions: HashMap<(String, String, String), &'a Function>,
    pub quantization: Quantization,
    /// The facts of the source at the only lengths that it will be run with, if those are known.
    pub at_run_time: Option<Facts<'static>>,
    /// The forms that the target lacks, by operation, each with its place in the table.
    lacking: HashMap<&'static str, Vec<(usize, &'static Form)>>,
    pub state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub facts: Facts<'static>,
    pub names: Names,
    /// Every tensor of the new graph, in order of appearance.
    pub tensors: IndexSet<String>,
    pub constants: HashMap<String, Weight>,
    /// By its first output, each node as it was before any rule replaced it.
    pub origins: HashMap<String, Node>,
    pub sequences: HashMap<String, Sequence>,
    /// For an 8-bit or 16-bit tensor, the wider one that holds the same values.
    pub carriers: HashMap<String, String>,
    pub notes: Vec<String>,
    aliases: HashMap<String, String>,
    final_names: HashMap<String, String>,
    /// By output. Only those of nodes that are still needed at the end are errors.
    refusals: HashMap<String, Refusal>,
    /// The graph that is being written, after those around it.
    graphs: Vec<Graph>,
    /// The name and the operation of the source's node that is being lowered.
    source: Node,
    depth: usize,
}

impl<'a> Walk<'a> {
    pub fn new(
        settings: &'a Lowering,
        graph: &Graph,
        functions: &'a [Function],
        [source_opset, opset]: [i64; 2],
    ) -> Self {
        let mut lacking = HashMap::<_, Vec<_>>::new();
        for (place, form) in FORMS.iter().enumerate() {
            if !settings.target.has(form.support) || form.opset > opset {
                for operation in form.operations.split_whitespace() {
                    lacking.entry(operation).or_default().push((place, form));
                }
            }
        }
        Self {
            settings,
            source_opset,
            opset,
            functions: functions
                .iter()
                .map(|f| ((f.domain.clone(), f.name.clone(), f.overload.clone()), f))
                .collect(),
            quantization: Quantization::of(graph, settings.target),
            at_run_time: settings.narrow(&graph.inputs).map(|inputs| {
                let start = Graph { inputs, weights: graph.weights.clone(), ..Graph::default() };
                Facts::start(&start, None).with_nodes(graph)
            }),
            lacking,
            state: RefCell::new(State {
                names: names_of(graph),
                // The first is the input that is left out.
                tensors: [String::new()].into(),
                ..State::default()
            }),
        }
    }

    /// Gives the lowered graph, and the notes for the user.
    pub fn run(self, mut graph: Graph) -> Result<(Graph, Vec<String>), Box<Refusal>> {
        self.lower_graph(&mut graph, None);
        let State { facts, final_names, refusals, sequences, mut notes, .. } =
            self.state.into_inner();
        let nodes = graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
        let refused =
            nodes.flat_map(|node| &node.outputs).filter_map(|x| refusals.get_key_value(x));
        // A sequence is needed only because of what reads it.
        if let Some((_, refusal)) = refused.min_by_key(|(name, _)| sequences.contains_key(*name)) {
            return Err(Box::new(refusal.clone()));
        }
        notes.extend(self.quantization.note());
        edges::describe(&mut graph, &facts);
        graph.rename(&final_names);
        Ok((graph, notes))
    }

    /// `inputs` is what is known of a subgraph's inputs, and `None` for the main graph.
    fn lower_graph(&self, graph: &mut Graph, inputs: Option<&[Fact]>) {
        let is_subgraph = inputs.is_some();
        self.state.borrow_mut().graphs.push(Graph::default());
        let narrow = if is_subgraph { Vec::new() } else { edges::widen_inputs(self, graph) };
        self.enter(graph, is_subgraph);
        self.state.borrow_mut().facts.assume(graph, inputs.unwrap_or_default());
        edges::narrow_inputs(self, narrow);
        std::mem::take(&mut graph.nodes).into_iter().for_each(|node| self.visit(node));
        self.give_outputs(graph, is_subgraph);
        let state = &mut *self.state.borrow_mut();
        let written = state.graphs.pop().expect("it was pushed above");
        (graph.nodes, graph.weights) = (written.nodes, written.weights);
        // What the file states of a tensor may be stale, so it is kept only where it is needed.
        let is_opaque = |node: &&Node| {
            let (outputs, _) = state.facts.site(node).infer();
            outputs.iter().any(|fact| fact.data_type == DataType::Other || fact.shape.is_none())
        };
        let opaque: HashSet<&String> =
            graph.nodes.iter().filter(is_opaque).flat_map(|node| &node.outputs).collect();
        graph.value_info.retain(|value| opaque.contains(&value.name));
        prune(graph);
    }

    /// Takes over a graph's inputs and weights.
    pub fn enter(&self, graph: &mut Graph, is_subgraph: bool) {
        let state = &mut *self.state.borrow_mut();
        state.facts.enter(graph, is_subgraph);
        state.tensors.extend(graph.inputs.iter().map(|input| input.name.clone()));
        graph.weights.drain(..).for_each(|weight| state.add_weight(weight));
    }

    /// Has each output made by a node of its own graph, as the parsers demand.
    fn give_outputs(&self, graph: &mut Graph, is_subgraph: bool) {
        let mut given = HashSet::new();
        let made = self
            .state
            .borrow_mut()
            .graph()
            .nodes
            .iter()
            .flat_map(|node| node.outputs.clone())
            .collect();
        let made: HashSet<String> = made;
        for output in &mut graph.outputs {
            let (name, holder) = (output.name.clone(), self.resolve(&output.name));
            if !is_subgraph && graph.inputs.iter().any(|input| input.name == name) {
                output.set_data_type(self.state.borrow().facts.get(&name).data_type);
                continue;
            }
            self.state.borrow_mut().source = Node::new("Identity", &name, &[], &[]);
            output.name = if is_subgraph {
                holder.clone()
            } else {
                edges::widen_output(self, output, &holder)
            };
            let state = &mut *self.state.borrow_mut();
            let has_name = state.final_names.get(&holder).unwrap_or(&holder) == &name;
            let is_own =
                output.name == holder && made.contains(&holder) && (is_subgraph || has_name);
            if is_own && given.insert(holder.clone()) {
                continue;
            }
            let copy = state.new_node("Identity", vec![output.name.clone()], 1);
            output.name.clone_from(&copy.outputs[0]);
            state.push(copy);
            if !is_subgraph {
                if has_name {
                    let other = state.names.fresh(&format!("{name}/value"));
                    state.final_names.insert(holder, other);
                }
                state.final_names.insert(output.name.clone(), name);
            }
        }
    }

    /// The tensor that stands for one of the source.
    pub fn resolve(&self, name: &str) -> String {
        self.state.borrow().aliases.get(name).map_or(name, String::as_str).to_owned()
    }

    pub fn alias(&self, name: &str, tensor: String) {
        self.state.borrow_mut().aliases.insert(name.to_owned(), tensor);
    }

    /// Lowers a node of the source.
    pub fn visit(&self, mut node: Node) {
        node.inputs.iter_mut().for_each(|name| *name = self.resolve(name));
        let (names, first_new) = (node.outputs.clone(), self.state.borrow().tensors.len());
        let source = Node::new(&node.op, node.label(), &[], &[]);
        let outer = std::mem::replace(&mut self.state.borrow_mut().source, source);
        let tensors = self.lower(node, true);
        let state = &mut *self.state.borrow_mut();
        state.source = outer;
        for (name, tensor) in names.into_iter().zip(tensors) {
            if !name.is_empty() && name != tensor {
                if state.tensors.get_index_of(&tensor) >= Some(first_new) {
                    state.final_names.insert(tensor.clone(), name.clone());
                }
                state.aliases.insert(name, tensor);
            }
        }
    }

    /// Writes what stands for `node`, and gives a tensor for each of its outputs.
    pub fn lower(&self, mut node: Node, is_source: bool) -> Vec<String> {
        for names in [&mut node.inputs, &mut node.outputs] {
            while names.pop_if(|name| name.is_empty()).is_some() {}
        }
        spelling::normalize(self, &mut node);
        if let Some(constant) = fold(self, &node, is_source) {
            return vec![constant];
        }
        let call = Call::new(self, node);
        self.state.borrow_mut().depth += 1;
        let tensors = if self.state.borrow().depth > MAX_DEPTH {
            let why = format!("nests more than {MAX_DEPTH} deep, as when a function calls itself");
            self.refuse(call.node, &form("").when("cannot be inlined", |_| true), Some(why))
        } else if let Some(form) = self.form_of(&call) {
            self.replace(call, form)
        } else {
            self.keep(call.node)
        };
        self.state.borrow_mut().depth -= 1;
        tensors
    }

    /// The first of the forms that the target lacks which the node has.
    fn form_of(&self, call: &Call) -> Option<&'static Form> {
        let node = &call.node;
        if inline::function_of(self, node).is_some() {
            return Some(&inline::CALL);
        }
        let operation = key(node)?;
        let any = if node.domain.is_empty() { "*" } else { "ms.*" };
        let first =
            |key: &str| self.lacking.get(key)?.iter().find(|(_, form)| (form.applies)(call));
        let both = first(&operation).into_iter().chain(first(any));
        Some(both.min_by_key(|(place, _)| *place)?.1)
    }

    fn replace(&self, call: Call, form: &Form) -> Vec<String> {
        let (_, conflict) = call.infer(|site| site.infer());
        let first_new = self.state.borrow().tensors.len();
        let results = match (form.replace, conflict) {
            (None, _) => Err(None),
            (_, Some(conflict)) => Err(Some(conflict)),
            (Some(rule), None) => rule(&call).map_err(|gap| match gap {
                Gap::Conflict(reason) => Some(reason),
                Gap::Unknown => {
                    Some("has a shape or an operand that is not known in advance".into())
                }
            }),
        };
        let mut tensors: Vec<String> = match results {
            Ok(values) => values.into_iter().map(Value::name).collect(),
            Err(obstacle) => return self.refuse(call.node, form, obstacle),
        };
        let mut node = call.node;
        tensors.truncate(node.outputs.len());
        if tensors.len() < node.outputs.len() {
            let mut rest = node.clone();
            rest.outputs.drain(..tensors.len());
            let why = format!("gives more than {} outputs", tensors.len());
            tensors.extend(self.refuse(rest, form, Some(why)));
        }
        let is_new =
            |name: &&String| self.state.borrow().tensors.get_index_of(*name) >= Some(first_new);
        // A tensor that is only passed on keeps the origin that it has.
        if let Some(first) = tensors.first().filter(is_new) {
            node.outputs.clone_from(&tensors);
            self.state.borrow_mut().remember(first, &node);
        }
        tensors
    }

    /// Writes the node as it is, and notes that it must not be needed in the end.
    pub fn refuse(&self, node: Node, form: &Form, obstacle: Option<String>) -> Vec<String> {
        if self.settings.plugins.contains(&node.op) {
            return self.keep(node);
        }
        let state = &mut *self.state.borrow_mut();
        let description = match form.description {
            own if node.op == state.source.op => own.to_owned(),
            "" => format!("needs {}", node.op),
            own => format!("needs a {} that {own}", node.op),
        };
        let refusal =
            Refusal { node: state.source.clone(), description, support: form.support, obstacle };
        let outputs = node.outputs.iter().filter(|name| !name.is_empty());
        state.refusals.extend(outputs.map(|name| (name.clone(), refusal.clone())));
        // Its subgraphs must go on reading what they did, so that nothing else is blamed.
        let mut node = node;
        node.subgraphs_mut().for_each(|graph| graph.rename(&state.aliases));
        state.push(node)
    }

    /// Writes the node with no look at the table, and lowers its subgraphs.
    pub fn keep(&self, mut node: Node) -> Vec<String> {
        let source = self.state.borrow().source.clone();
        let inputs = body_inputs(&self.state.borrow().facts, &node);
        node.subgraphs_mut().for_each(|graph| self.lower_graph(graph, Some(&inputs)));
        self.state.borrow_mut().source = source;
        if let Some(unlike) = inline::unlike_branches(self, &node) {
            return self.refuse(node, unlike, None);
        }
        let normal = node.subgraphs().next().is_none().then(|| node.clone());
        spelling::spell(self, &mut node);
        let state = &mut *self.state.borrow_mut();
        if let Some((normal, first)) = normal.as_ref().zip(node.outputs.first()) {
            state.remember(first, normal);
        }
        state.push(node)
    }
}

impl State {
    fn graph(&mut self) -> &mut Graph {
        self.graphs.last_mut().expect("a graph is being written")
    }

    /// A name for something that stands for the source's node.
    pub fn fresh(&mut self, role: &str) -> String {
        self.names.fresh(&format!("{}/{role}", self.source.name))
    }

    pub fn new_node(&mut self, op: &str, inputs: Vec<String>, outputs: usize) -> Node {
        let name = self.fresh(op);
        let outputs = (0..outputs).map(|i| if i == 0 { name.clone() } else { self.fresh(op) });
        Node { inputs, outputs: outputs.collect(), ..Node::new(op, &name, &[], &[]) }
    }

    pub fn add_weight(&mut self, weight: Weight) {
        self.facts.add_weight(&weight);
        self.tensors.insert(weight.name.clone());
        self.constants.insert(weight.name.clone(), weight.clone());
        self.graph().weights.push(weight);
    }

    fn push(&mut self, node: Node) -> Vec<String> {
        // Whether its inputs go together is for the target to judge.
        let _ = self.facts.add_node(&node);
        let outputs = node.outputs.clone();
        self.tensors.extend(outputs.iter().cloned());
        self.graph().nodes.push(node);
        outputs
    }

    fn remember(&mut self, tensor: &str, node: &Node) {
        if node.subgraphs().next().is_none() {
            self.origins.insert(tensor.to_owned(), node.clone());
        }
    }
}
