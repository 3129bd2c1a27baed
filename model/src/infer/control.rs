//! What `If`, `Loop` and `Scan` give.

use super::{Fact, Facts, Num, UNKNOWN};
use crate::onnx::{Graph, Node};

pub(super) fn infer(facts: &Facts, node: &Node) -> Vec<Fact> {
    let results = |graph: &Graph| -> Vec<Fact> {
        let inner = Facts::of(graph, Some(facts));
        graph.outputs.iter().map(|output| inner.get(&output.name).clone()).collect()
    };
    // A length may change from one trip to the next, and the results of all trips gain an axis.
    let repeated = |results: &[Fact], states: usize| -> Vec<Fact> {
        let fact = |(index, result): (usize, &Fact)| {
            let rank = result.rank().map(|rank| rank + usize::from(index >= states));
            Fact { shape: rank.map(|rank| vec![Num::Unknown; rank]), ..typed(result) }
        };
        results.iter().enumerate().map(fact).collect()
    };
    let all_but = |count: usize| node.inputs.len().saturating_sub(count);
    match (node.standard_op(), &node.subgraphs().map(results).collect::<Vec<_>>()[..]) {
        ("If", [a, b]) => a.iter().zip(b).map(|(a, b)| either(a, b)).collect(),
        // The body's first output is its condition.
        ("Loop", [body]) => repeated(body.get(1..).unwrap_or_default(), all_but(2)),
        ("Scan", [body]) => {
            repeated(body, all_but(node.int("num_scan_inputs").unwrap_or(0) as usize))
        }
        _ => Vec::new(),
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
