//! Notes in a plan's metadata what TensorRT was given, for profiles of it.

use std::collections::BTreeMap;

use nvinfer_model::{Model, Rewritten, TensorInfo};

use super::compile::BuildNetwork;
use super::options::Options;
use super::shapes;
use crate::build::Precision;
use crate::plan::{Node, NodeCosts};

/// Describes `prepared`, which `rewrites` and other passes made of `source`.
pub(super) fn describe(
    network: &BuildNetwork,
    options: &Options,
    [source, prepared]: [&Model; 2],
    rewrites: &[Rewritten],
) -> NodeCosts {
    let usual =
        |input: TensorInfo| Some((input.name().to_owned(), shapes::of_input(&input, options)?.opt));
    let shapes = prepared.inputs().into_iter().filter_map(usual).collect();
    let costs = nvinfer_model::cost::of(prepared, source, &shapes);
    let typed = matches!(options.precision, Precision::Fp32) || !network.takes_flags();
    let weight_bytes = typed.then(|| costs.iter().map(|cost| cost.weight_bytes).sum());

    let mut absorbed = BTreeMap::<&str, Vec<&String>>::new();
    for rewritten in rewrites {
        absorbed.entry(&rewritten.node).or_default().extend(&rewritten.absorbed);
    }
    let nodes = costs.into_iter().map(|cost| {
        let mut sources = Vec::from_iter(cost.source);
        // What was folded in may have had others folded into it before.
        let mut next = 0;
        while let Some(source) = sources.get(next) {
            for &name in absorbed.get(&**source).into_iter().flatten() {
                if !sources.contains(name) {
                    sources.push(name.clone());
                }
            }
            next += 1;
        }
        Node {
            name: cost.name,
            sources,
            operation: cost.operation,
            bias: cost.bias,
            flops: cost.flops,
            parameters: cost.parameters,
            reads: cost.reads,
            writes: cost.writes,
        }
    });
    NodeCosts { shapes, weight_bytes, nodes: nodes.collect() }
}
