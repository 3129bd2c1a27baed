//! Looking at what a graph does with its batch size, before anything is rewritten.

use std::collections::HashSet;

use super::set_batch;
use crate::infer::{Facts, Num};
use crate::onnx::{Graph, ValueInfo};
use crate::passes::interface::forget_shapes;
use crate::{Dim, TensorInfo};

/// A name for the batch axis that no file has.
pub(super) const AXIS: &str = "the batch under test";

/// A batch that few lengths are a multiple of.
const ODD_BATCH: i64 = 7;

/// For a graph that declares a dynamic batch: the sizes that it may be fixed at further in, the
/// likeliest first. There are none if a batch runs through it and comes out along axis 0.
pub(super) fn sizes_inside(graph: &mut Graph) -> Vec<i64> {
    let inputs: Vec<TensorInfo> = graph.inputs.iter().map(ValueInfo::info).collect();
    forget_shapes(graph);
    set_batch(graph, &inputs, &Dim::Fixed(ODD_BATCH as usize));
    let mut facts = Facts::start(graph, None);
    let conflicts = graph.nodes.iter().filter(|node| facts.add_node(node).is_err()).count();
    let rows = |output: &ValueInfo| facts.get(&output.name).shape.as_ref()?.first()?.int();
    if conflicts == 0 && graph.outputs.iter().filter_map(rows).all(|rows| rows % ODD_BATCH == 0) {
        return Vec::new();
    }
    let reshapes = graph.nodes.iter().filter(|node| node.standard_op() == "Reshape");
    let leading =
        reshapes.filter_map(|node| facts.site(node).input(1).values.as_ref()?.first()?.int());
    // Any other size is taken only from a graph that cannot run as it is.
    let other = leading.filter(|&size| size > 1 && size != ODD_BATCH && conflicts > 0).take(1);
    [1].into_iter().chain(other).collect()
}

/// Whether the length of [`AXIS`] is an output, or is computed with as the data is.
pub(super) fn size_reaches_data(graph: &Graph) -> bool {
    let facts = Facts::as_stated(graph).with_nodes(graph);
    let (batch, mut sizes) = (facts.symbol(Some(AXIS)), HashSet::new());
    for node in &graph.nodes {
        let mut read = node.reads().into_iter().filter(|name| sizes.contains(name)).peekable();
        let reads_size = read.peek().is_some();
        let computes = node.op != "Resize" && read.any(|name| facts.get(name).data_type.is_float());
        let follows = |value: &Num| value.has(batch) || reads_size && matches!(value, Num::Unknown);
        for name in &node.outputs {
            match &facts.get(name).values {
                Some(values) => sizes.extend(values.iter().any(follows).then_some(name.as_str())),
                None if computes => return true,
                None => {}
            }
        }
    }
    graph.outputs.iter().any(|output| sizes.contains(&*output.name))
}
