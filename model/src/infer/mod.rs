//! Type and shape inference.
//!
//! It goes through the nodes once, in order, and so can follow a pass that is writing them. The
//! values of small tensors are followed too, because shapes are computed from them. What it
//! cannot tell stays unknown: it never guesses. Operations are read in their forms from opset 7 on.
//!
//! Only the inputs' types and fixed lengths are taken from the file. Axes that share a name may
//! differ, and the shapes that it states for computed tensors may be left from another input size.

mod control;
mod einsum;
mod layout;
mod num;
mod shapes;
mod types;
mod values;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

pub(crate) use self::control::body_inputs;
pub(crate) use self::einsum::{Equation, Label};
pub(crate) use self::layout::{reshaped, slices};
pub(crate) use self::num::{Num, Symbol};
use crate::onnx::{Graph, Node, ValueInfo, Weight};
use crate::{DataType, Dim};

/// The most elements whose values are followed.
const MAX_VALUES: usize = 256;
/// The most axes that are followed. TensorRT has 8.
const MAX_RANK: usize = 64;

pub(crate) type Shape = Vec<Num>;

/// What is known about a tensor.
#[derive(Clone, Debug)]
pub(crate) struct Fact {
    /// [`DataType::Other`] if it is unknown.
    pub(crate) data_type: DataType,
    pub(crate) shape: Option<Shape>,
    /// One for each element of `shape`, which is then fixed.
    pub(crate) values: Option<Vec<Num>>,
}

static UNKNOWN: Fact = Fact { data_type: DataType::Other, shape: None, values: None };

impl Fact {
    pub(crate) fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    pub(crate) fn ints(&self) -> Option<Vec<i64>> {
        self.values.as_ref()?.iter().map(Num::int).collect()
    }

    pub(crate) fn floats(&self) -> Option<Vec<f64>> {
        self.values.as_ref()?.iter().map(Num::float).collect()
    }

    /// Its shape, if every length is known.
    pub(crate) fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.as_ref()?.iter().map(|dim| dim.int()?.try_into().ok()).collect()
    }

    /// Whether it is known to have no elements.
    pub(crate) fn is_empty(&self) -> bool {
        self.shape.iter().flatten().any(|dim| dim.is(0))
    }

    fn of_weight(weight: &Weight) -> Self {
        let shape: Shape = weight.dims.iter().map(|&dim| dim.into()).collect();
        let values = small(&shape).and_then(|_| {
            let tensor = weight.to_tensor().ok()?;
            Some(match tensor.cast(DataType::I64) {
                Ok(ints) => ints.as_slice::<i64>().ok()?.iter().map(|&x| x.into()).collect(),
                Err(_) => tensor.to_f32().ok()?.into_iter().map(|x| Num::real(x.into())).collect(),
            })
        });
        Self { data_type: weight.data_type(), shape: Some(shape), values }
    }
}

/// The lengths of `shape`, if it is fixed and small enough for its values to be followed.
fn small(shape: &[Num]) -> Option<Vec<usize>> {
    let length = |dim: &Num| usize::try_from(dim.int()?).ok().filter(|&n| n <= MAX_VALUES);
    let dims: Vec<usize> = shape.iter().map(length).collect::<Option<_>>()?;
    (crate::data_type::element_count(&dims)? <= MAX_VALUES).then_some(dims)
}

/// Why a rule gave no shape.
pub(crate) enum Gap {
    /// Too little is known.
    Unknown,
    /// The node cannot run on such inputs.
    Conflict(String),
}

pub(crate) type Rule<T> = Result<T, Gap>;

pub(crate) fn known<T>(value: Option<T>) -> Rule<T> {
    value.ok_or(Gap::Unknown)
}

/// The facts of one graph's tensors, and through `outer` those of the graphs around it.
#[derive(Default)]
pub(crate) struct Facts<'a> {
    outer: Option<&'a Facts<'a>>,
    tensors: HashMap<String, Fact>,
    /// The tensors that are weights or `Constant` nodes.
    constants: HashSet<String>,
    /// What the graph says about computed tensors. It fills in a type or a rank that no rule gives.
    declared: HashMap<String, ValueInfo>,
    /// The name of each symbol that has one.
    symbols: Rc<RefCell<Vec<Option<String>>>>,
    /// The symbol of each name, if what the file states is believed.
    named: Option<RefCell<HashMap<String, Symbol>>>,
}

impl<'a> Facts<'a> {
    /// Knows a graph's inputs and weights, and none of its nodes yet.
    pub(crate) fn start(graph: &Graph, outer: Option<&'a Facts<'a>>) -> Self {
        let symbols = outer.map(|outer| outer.symbols.clone()).unwrap_or_default();
        let mut facts = Self { outer, symbols, ..Self::default() };
        facts.enter(graph, outer.is_some());
        facts
    }

    /// The same, believing the names of axes and the shapes that the file states. That describes a
    /// model as its author meant it, and is no ground for dropping or folding a node.
    pub(crate) fn as_stated(graph: &Graph) -> Self {
        let mut facts = Self { named: Some(RefCell::default()), ..Self::default() };
        facts.enter(graph, false);
        facts
    }

    /// Knows all that can be known about a graph.
    pub(crate) fn of(graph: &Graph, outer: Option<&'a Facts<'a>>) -> Self {
        Self::start(graph, outer).with_nodes(graph)
    }

    pub(crate) fn with_nodes(mut self, graph: &Graph) -> Self {
        for node in &graph.nodes {
            // The outputs of a node in conflict are unknown, which is all that matters here.
            let _ = self.add_node(node);
        }
        self
    }

    /// Learns a graph's inputs and weights. No run checks the lengths of a subgraph's inputs.
    pub(crate) fn enter(&mut self, graph: &Graph, is_subgraph: bool) {
        let declared = graph.value_info.iter().chain(&graph.outputs);
        self.declared.extend(declared.map(|value| (value.name.clone(), value.clone())));
        for input in &graph.inputs {
            let fact = self.of_declared(input, !is_subgraph);
            self.insert(&input.name, fact);
        }
        graph.weights.iter().for_each(|weight| self.add_weight(weight));
    }

    /// Adds to what a subgraph declares of its inputs.
    pub(crate) fn assume(&mut self, graph: &Graph, inputs: &[Fact]) {
        for (input, fact) in graph.inputs.iter().zip(inputs).filter(|(_, it)| it.shape.is_some()) {
            self.insert(&input.name, fact.clone());
        }
    }

    pub(crate) fn get(&self, name: &str) -> &Fact {
        self.tensors.get(name).or_else(|| Some(self.outer?.get(name))).unwrap_or(&UNKNOWN)
    }

    pub(crate) fn is_constant(&self, name: &str) -> bool {
        self.constants.contains(name)
    }

    pub(crate) fn add_weight(&mut self, weight: &Weight) {
        self.constants.insert(weight.name.clone());
        self.insert(&weight.name, Fact::of_weight(weight));
    }

    /// Infers a node's outputs. Fails, saying why, if its inputs cannot go together.
    pub(crate) fn add_node(&mut self, node: &Node) -> Result<(), String> {
        if let Some(weight) = node.constant() {
            self.add_weight(&weight);
            return Ok(());
        }
        let (outputs, conflict) = match node.subgraphs().next() {
            Some(_) => (control::infer(self, node), None),
            None => self.site(node).infer(),
        };
        // The rank of these follows the lengths, so the stated one may be stale.
        let has_steady_rank = !matches!(node.standard_op(), "If" | "Squeeze");
        let mut outputs = outputs.into_iter();
        for name in &node.outputs {
            let mut fact = outputs.next().unwrap_or_else(|| UNKNOWN.clone());
            if let Some(declared) = self.declared.get(name) {
                if fact.data_type == DataType::Other {
                    fact.data_type = declared.data_type();
                }
                let is_believed = self.named.is_some();
                if fact.shape.is_none() && (is_believed || has_steady_rank) {
                    // Many files state an empty shape for one that is unknown.
                    let stated = self.of_declared(declared, is_believed).shape;
                    fact.shape = stated.filter(|shape| is_believed || !shape.is_empty());
                }
            }
            self.insert(name, fact);
        }
        conflict.map_or(Ok(()), Err)
    }

    pub(crate) fn site<'s>(&'s self, node: &'s Node) -> Site<'s> {
        Site { facts: self, node }
    }

    /// A new symbol, unless names are believed and this one has a symbol already.
    pub(crate) fn symbol(&self, name: Option<&str>) -> Symbol {
        let fresh = || {
            let mut symbols = self.symbols.borrow_mut();
            symbols.push(name.map(str::to_owned));
            symbols.len() - 1
        };
        match self.named.as_ref().zip(name) {
            Some((named, name)) => *named.borrow_mut().entry(name.to_owned()).or_insert_with(fresh),
            None => fresh(),
        }
    }

    /// A tensor's shape, as a graph would declare it.
    pub(crate) fn dims(&self, name: &str) -> Option<Vec<Dim>> {
        let dim = |dim: &Num| match dim {
            Num::Term(length, symbols) if symbols.is_empty() => Dim::Fixed(*length as usize),
            Num::Term(1, one) if one.len() == 1 => {
                Dim::Dynamic(self.symbols.borrow()[one[0]].clone())
            }
            _ => Dim::Dynamic(None),
        };
        Some(self.get(name).shape.as_ref()?.iter().map(dim).collect())
    }

    fn insert(&mut self, name: &str, mut fact: Fact) {
        if fact.rank().is_some_and(|rank| rank > MAX_RANK) {
            (fact.shape, fact.values) = (None, None);
        }
        // A length that is unknown is still equal to itself further on.
        for dim in fact.shape.iter_mut().flatten() {
            if !matches!(dim, Num::Term(0.., _)) {
                *dim = Num::symbol(self.symbol(None));
            }
        }
        if !name.is_empty() {
            self.tensors.insert(name.to_owned(), fact);
        }
    }

    /// Without `lengths`, only the type and the rank are taken.
    fn of_declared(&self, value: &ValueInfo, lengths: bool) -> Fact {
        let dim = |dim: Dim| match dim {
            _ if !lengths => Num::Unknown,
            Dim::Fixed(length) => Num::from(length as i64),
            Dim::Dynamic(name) => Num::symbol(self.symbol(name.as_deref())),
        };
        let shape = value.shape().map(|shape| shape.into_iter().map(dim).collect());
        Fact { data_type: value.data_type(), shape, values: None }
    }
}

/// A node, and the facts of its inputs.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    facts: &'a Facts<'a>,
    pub(crate) node: &'a Node,
}

impl<'a> Site<'a> {
    pub(crate) fn input(self, index: usize) -> &'a Fact {
        self.node.input(index).map_or(&UNKNOWN, |name| self.facts.get(name))
    }

    pub(crate) fn shape(self, index: usize) -> Rule<&'a [Num]> {
        known(self.input(index).shape.as_deref())
    }

    /// A list that is an attribute in old opsets and an input in new ones. `None` if it is neither.
    pub(crate) fn list(self, attribute: &str, index: usize) -> Rule<Option<Vec<i64>>> {
        match (self.node.ints(attribute), self.node.input(index)) {
            (Some(list), _) => Ok(Some(list.to_vec())),
            (None, Some(_)) => known(self.input(index).ints()).map(Some),
            (None, None) => Ok(None),
        }
    }

    /// The `axis` attribute, counted from the front of the first input.
    pub(crate) fn axis(self, default: i64) -> Rule<usize> {
        axis(self.node.int("axis").unwrap_or(default), self.shape(0)?.len())
    }

    /// The axes of the first input that `axes` names, or all of them.
    pub(crate) fn axes(self, index: usize) -> Rule<Vec<usize>> {
        let rank = self.shape(0)?.len();
        match self.list("axes", index)?.filter(|axes| !axes.is_empty()) {
            Some(axes) => axes.into_iter().map(|one| axis(one, rank)).collect(),
            None if self.node.int("noop_with_empty_axes") == Some(1) => Ok(Vec::new()),
            None => Ok((0..rank).collect()),
        }
    }

    /// The order of a `Transpose`.
    pub(crate) fn permutation(self) -> Rule<Vec<usize>> {
        let rank = self.shape(0)?.len();
        let Some(order) = self.node.ints("perm") else { return Ok((0..rank).rev().collect()) };
        if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
            return Err(Gap::Conflict(format!("cannot put {rank} axes in the order {order:?}")));
        }
        Ok(order.iter().map(|&axis| axis as usize).collect())
    }

    pub(crate) fn output_types(self) -> Vec<DataType> {
        (0..self.node.outputs.len()).map(|output| types::infer(self, output)).collect()
    }

    /// The facts of the outputs, and the reason if the inputs cannot go together.
    pub(crate) fn infer(self) -> (Vec<Fact>, Option<String>) {
        let (shapes, conflict) = match shapes::infer(self) {
            Ok(shapes) => (shapes, None),
            Err(Gap::Unknown) => (Vec::new(), None),
            Err(Gap::Conflict(reason)) => (Vec::new(), Some(reason)),
        };
        let fact = |index: usize| {
            let (data_type, shape) = (types::infer(self, index), shapes.get(index).cloned());
            let dims = shape.as_deref().and_then(small).filter(|_| index == 0);
            let values = dims.and_then(|dims| values::infer(self, data_type, &dims));
            Fact { data_type, shape, values }
        };
        ((0..self.node.outputs.len()).map(fact).collect(), conflict)
    }
}

/// An axis that may count from the back, counted from the front.
pub(crate) fn axis(axis: i64, rank: usize) -> Rule<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    let index = usize::try_from(index).ok().filter(|&index| index < rank);
    index.ok_or_else(|| Gap::Conflict(format!("names axis {axis} of a tensor with {rank} axes")))
}
