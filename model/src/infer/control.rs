//! What `If`, `Loop` and `Scan` give.

use super::{Fact, Facts, Num, UNKNOWN};
use crate::onnx::{Graph, Node};

pub(super) fn infer(facts: &Facts, node: &Node) -> Vec<Fact> {
    let inputs = body_inputs(facts, node);
    let graphs: Vec<_> = node.subgraphs().map(|graph| results(facts, graph, &inputs)).collect();
    let (first, count) = states(node);
    match (node.standard_op(), &graphs[..]) {
        ("If", [a, b]) => a.iter().zip(b).map(|(a, b)| either(a, b)).collect(),
        ("Loop" | "Scan", [body]) => {
            let stacked = |fact: &Fact| {
                let shape = fact.rank().map(|rank| vec![Num::Unknown; rank + 1]);
                Fact { shape, ..typed(fact) }
            };
            // A loop's body gives its condition first.
            let rows = body.iter().skip(first / 2 + count).map(stacked);
            inputs.into_iter().skip(first).take(count).chain(rows).collect()
        }
        _ => Vec::new(),
    }
}

/// The first input of a `Loop` or a `Scan` that is carried from trip to trip, and their number.
fn states(node: &Node) -> (usize, usize) {
    let first = if node.op == "Loop" { 2 } else { 0 };
    let scanned = node.int("num_scan_inputs").unwrap_or(0) as usize;
    (first, node.inputs.len().saturating_sub(scanned).saturating_sub(first))
}

fn results(outer: &Facts, graph: &Graph, inputs: &[Fact]) -> Vec<Fact> {
    let mut facts = Facts::start(graph, Some(outer));
    facts.assume(graph, inputs);
    let facts = facts.with_nodes(graph);
    graph.outputs.iter().map(|output| facts.get(&output.name).clone()).collect()
}

/// What holds for the inputs of a body on every trip. A length holds if the first trip has it, and
/// each trip that has it passes it on.
pub(crate) fn body_inputs(facts: &Facts, node: &Node) -> Vec<Fact> {
    let ("Loop" | "Scan", Some(body)) = (node.standard_op(), node.subgraph("body")) else {
        return Vec::new();
    };
    let (first, count) = states(node);
    let initial = |(index, name): (usize, &String)| {
        let fact = facts.get(name);
        let shape = match index.checked_sub(first + count) {
            _ if index < first => return UNKNOWN.clone(),
            None => fact.shape.clone(),
            Some(_) => fact.rank().and_then(|rank| Some(vec![Num::Unknown; rank.checked_sub(1)?])),
        };
        Fact { shape, ..typed(fact) }
    };
    let mut inputs: Vec<Fact> = node.inputs.iter().enumerate().map(initial).collect();
    // To do this at each level of nested loops would take exponential time.
    let is_innermost = body
        .with_subgraphs()
        .iter()
        .flat_map(|it| &it.nodes)
        .all(|it| it.subgraph("body").is_none());
    loop {
        let next = if is_innermost { results(facts, body, &inputs) } else { Vec::new() };
        let mut is_settled = true;
        for (index, state) in inputs.iter_mut().skip(first).take(count).enumerate() {
            let after = next.get(first / 2 + index).and_then(|fact| fact.shape.as_ref());
            for (axis, dim) in state.shape.iter_mut().flatten().enumerate() {
                if !matches!(dim, Num::Unknown)
                    && !after.is_some_and(|it| it.get(axis).is_some_and(|it| it.same(dim)))
                {
                    (*dim, is_settled) = (Num::Unknown, false);
                }
            }
        }
        if is_settled {
            return inputs;
        }
    }
}

fn typed(fact: &Fact) -> Fact {
    Fact { data_type: fact.data_type, ..UNKNOWN.clone() }
}

fn either(a: &Fact, b: &Fact) -> Fact {
    let shapes = a.shape.as_ref().zip(b.shape.as_ref()).filter(|(x, y)| x.len() == y.len());
    let dim = |(x, y): (&Num, &Num)| if x.same(y) { x.clone() } else { Num::Unknown };
    Fact { shape: shapes.map(|(x, y)| x.iter().zip(y).map(dim).collect()), ..typed(a) }
}
