//! TensorRT 8 clamps 64-bit constants to 32 bits, with only a warning.

use std::collections::HashMap;

use super::form::Refusal;
use super::target::Support;
use crate::onnx::{Graph, Node, Weight, ops};
use crate::{DataType, Tensor};

/// The least and the greatest value of a tensor that holds some which do not fit.
type Extremes = HashMap<String, (i64, i64)>;

const LEAST: i64 = i32::MIN as i64;
const GREATEST: i64 = i32::MAX as i64;

/// Clamps the constants here, after checking that it changes no result.
pub(super) fn clamp(graph: &mut Graph) -> Result<(), Box<Refusal>> {
    let mut extremes = Extremes::new();
    visit(graph, &mut extremes)?;
    let Some(output) = graph.outputs.iter().find(|output| extremes.contains_key(&output.name))
    else {
        return Ok(());
    };
    let writer = graph.nodes.iter().find(|node| node.outputs.contains(&output.name));
    Err(refusal(writer.unwrap_or(&Node::default()), extremes[&output.name]))
}

fn visit(graph: &mut Graph, extremes: &mut Extremes) -> Result<(), Box<Refusal>> {
    for weight in graph.weights.iter_mut().filter(|weight| weight.data_type() == DataType::I64) {
        let Ok(tensor) = weight.to_tensor() else { continue };
        let values = tensor.as_slice::<i64>().unwrap_or_default();
        let (low, high) = values.iter().fold((0, 0), |(low, high), &x| (x.min(low), x.max(high)));
        if low < LEAST || high > GREATEST {
            extremes.insert(weight.name.clone(), (low, high));
            let clamped = values.iter().map(|&x| x.clamp(LEAST, GREATEST)).collect();
            let data = Weight::from_tensor("", Tensor::vector::<i64>(clamped)).raw_data;
            weight.set_data(DataType::I64, data);
        }
    }
    for node in &mut graph.nodes {
        node.subgraphs_mut().try_for_each(|inner| visit(inner, extremes))?;
        let mut results = node.subgraphs().flat_map(|inner| &inner.outputs);
        if let Some(&found) = results.find_map(|output| extremes.get(&output.name)) {
            return Err(refusal(node, found));
        }
        for (index, name) in node.inputs.iter().enumerate() {
            let Some(&(low, high)) = extremes.get(name) else { continue };
            match (node.standard_op(), index) {
                ("Slice", 1..) | ("Loop", 0) | ("Shape" | "Size", _) => {}
                // No other value reaches such a bound.
                ("Min", _) | ("Clip", 2) if low >= LEAST && is_only(node, extremes) => {}
                ("Max", _) | ("Clip", 1) if high <= GREATEST && is_only(node, extremes) => {}
                (op, _) if passes_on(node, op, index) => {
                    for output in &node.outputs {
                        let (least, greatest) = extremes.entry(output.clone()).or_default();
                        (*least, *greatest) = (low.min(*least), high.max(*greatest));
                    }
                }
                _ => return Err(refusal(node, (low, high))),
            }
        }
    }
    Ok(())
}

/// Whether some operand of a minimum or a maximum fits in 32 bits.
fn is_only(node: &Node, extremes: &Extremes) -> bool {
    node.inputs.iter().any(|name| !extremes.contains_key(name))
}

fn passes_on(node: &Node, op: &str, input: usize) -> bool {
    ops::is_movement(op) && input == 0
        || matches!(op, "Concat" | "Where")
        || op == "Cast" && node.int("to") == Some(DataType::I64.code())
}

fn refusal(node: &Node, (low, high): (i64, i64)) -> Box<Refusal> {
    let value = if high > GREATEST { high } else { low };
    Box::new(Refusal {
        node: Node::new(&node.op, node.label(), &[], &[]),
        description: format!("uses the int64 value {value}, too large for 32 bits"),
        support: Support::INT64,
        obstacle: None,
    })
}
