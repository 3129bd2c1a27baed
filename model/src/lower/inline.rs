//! Functions and subgraphs: writing their nodes into the graph that uses them.

use std::collections::HashMap;

use super::emit::{Call, Value, obstacle};
use super::form::{Form, Outputs, form};
use super::target::RTX;
use super::walk::Walk;
use crate::Tensor;
use crate::infer::{Facts, Rule, known};
use crate::onnx::{Attribute, Function, Graph, Node, ValueInfo};
use crate::passes::scopes;

/// The most trips of a loop that are written out.
const MOST_TRIPS: usize = 1024;

pub(super) static CALL: Form = form("").when("calls a function", |_| true).by(call_function);

static UNLIKE_RANKS: Form = form("")
    .when("has branches that give tensors of different ranks, and a condition that is not known in advance", |_| true)
    .no_parser();

static UNLIKE_LENGTHS: Form = form("")
    .when("has branches that give tensors of different shapes, and a condition that is not known in advance", |_| true)
    .since((10, 0), RTX);

pub(super) fn function_of<'a>(walk: &Walk<'a>, node: &Node) -> Option<&'a Function> {
    let found = walk.functions.get(&(node.domain.clone(), node.op.clone(), node.overload.clone()));
    found.copied().filter(|_| !walk.settings.plugins.contains(&node.op))
}

fn call_function<'w>(call: &Call<'w>) -> Outputs<'w> {
    let function = known(function_of(call.walk, &call.node))?;
    let named = |name: &String| ValueInfo { name: name.clone(), ..ValueInfo::default() };
    let mut body = Graph {
        inputs: function.inputs.iter().map(named).collect(),
        outputs: function.outputs.iter().map(named).collect(),
        nodes: function.nodes.clone(),
        ..Graph::default()
    };
    let given: Vec<&Attribute> = call.node.attributes.iter().chain(&function.defaults).collect();
    bind_attributes(&mut body, &given);
    scopes::separate(&mut body);
    let inputs: Vec<Value> = (0..function.inputs.len()).map(|index| call.input(index)).collect();
    Ok(copy(call.walk, body, &inputs))
}

/// Fills in the attributes that refer to the caller's. Those that it does not give are left out.
fn bind_attributes(graph: &mut Graph, given: &[&Attribute]) {
    for node in &mut graph.nodes {
        node.subgraphs_mut().for_each(|inner| bind_attributes(inner, given));
        let bound = |own: Attribute| match &*own.reference {
            "" => Some(own),
            name => Some(Attribute {
                name: own.name.clone(),
                ..(*given.iter().find(|it| it.name == name)?).clone()
            }),
        };
        node.attributes =
            std::mem::take(&mut node.attributes).into_iter().filter_map(bound).collect();
    }
}

/// Writes the nodes of `body` under new names, so that it can be written again.
pub(super) fn copy<'w>(
    walk: &'w Walk<'w>,
    mut body: Graph,
    inputs: &[Value<'w>],
) -> Vec<Value<'w>> {
    let mut new = HashMap::new();
    for name in body.with_subgraphs().into_iter().flat_map(Graph::defined) {
        new.insert(name.to_owned(), walk.state.borrow_mut().fresh(name));
    }
    body.rename(&new);
    rename_nodes(walk, &mut body);
    for (input, value) in std::mem::take(&mut body.inputs).iter().zip(inputs) {
        walk.alias(&input.name, value.name());
    }
    walk.enter(&mut body, true);
    body.nodes.into_iter().for_each(|node| walk.visit(node));
    body.outputs.iter().map(|output| walk.value(&walk.resolve(&output.name))).collect()
}

fn rename_nodes(walk: &Walk, graph: &mut Graph) {
    for node in &mut graph.nodes {
        if !node.name.is_empty() {
            node.name = walk.state.borrow_mut().fresh(&node.name);
        }
        node.subgraphs_mut().for_each(|inner| rename_nodes(walk, inner));
    }
}

pub(super) fn is_decided(call: &Call) -> bool {
    call.input(0).int().is_ok()
}

pub(super) fn taken_branch<'w>(call: &Call<'w>) -> Outputs<'w> {
    let name = if call.input(0).int()? != 0 { "then_branch" } else { "else_branch" };
    Ok(copy(call.walk, known(call.node.subgraph(name))?.clone(), &[]))
}

/// The form of a lowered `If` whose branches differ more than the target allows.
pub(super) fn unlike_branches(walk: &Walk, node: &Node) -> Option<&'static Form> {
    let (yes, no) = (node.subgraph("then_branch")?, node.subgraph("else_branch")?);
    let state = walk.state.borrow();
    let shapes = |graph: &Graph| {
        let facts = Facts::of(graph, Some(&state.facts));
        Vec::from_iter(graph.outputs.iter().map(|output| facts.get(&output.name).shape.clone()))
    };
    let difference = |(a, b): (Option<_>, Option<_>)| {
        let (a, b): (Vec<crate::infer::Num>, Vec<_>) = a.zip(b)?;
        if a.len() != b.len() {
            return Some(&UNLIKE_RANKS);
        }
        a.iter().zip(&b).any(|(a, b)| a.differs(b)).then_some(&UNLIKE_LENGTHS)
    };
    let mut differences = shapes(yes).into_iter().zip(shapes(no)).filter_map(difference);
    differences.find(|form| !walk.settings.target.has(form.support))
}

pub(super) fn uses_sequences(call: &Call) -> bool {
    let (state, reads) = (call.walk.state.borrow(), call.node.reads());
    reads.iter().any(|name| state.sequences.contains_key(&call.walk.resolve(name)))
}

/// Writes a loop out, trip by trip.
pub(super) fn unroll<'w>(call: &Call<'w>) -> Outputs<'w> {
    const VARIES: &str = "has a number of trips that is not known in advance";
    let (walk, body) = (call.walk, known(call.node.subgraph("body"))?);
    let fixed = |value: Value| -> Rule<i64> { value.int().or_else(|_| obstacle(VARIES)) };
    let limit = call.optional(0).map(fixed).transpose()?;
    let mut goes_on = call.optional(1).unwrap_or_else(|| walk.constant(Tensor::scalar(true)));
    let mut states: Vec<Value> = call.inputs().into_iter().skip(2).collect();
    let mut trips: Vec<Vec<Value>> = Vec::new();
    while limit.is_none_or(|limit| (trips.len() as i64) < limit)
        && (call.optional(1).is_none() || fixed(goes_on)? != 0)
    {
        if trips.len() == MOST_TRIPS {
            return obstacle(&format!("has more than {MOST_TRIPS} trips"));
        }
        let inputs = [&[walk.int(trips.len() as i64), goes_on], &states[..]].concat();
        let mut results = copy(walk, body.clone(), &inputs).into_iter();
        goes_on = known(results.next())?;
        states = results.by_ref().take(states.len()).collect();
        trips.push(results.collect());
    }
    for index in 0..trips.first().map_or(0, Vec::len) {
        let rows: Vec<Value> = trips.iter().map(|trip| trip[index].unsqueeze(&[0])).collect();
        states.push(walk.concat(&rows, 0));
    }
    Ok(states)
}
