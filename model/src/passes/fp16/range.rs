//! Which weights and tensors FP16 cannot hold.

use std::collections::{BTreeMap, HashSet};

use super::HalfOptions;
use crate::onnx::{Graph, Node, Weight};
use crate::{Result, f16};

/// Exporters write the largest `f32` for "no bound".
const UNBOUNDED: f32 = 1e30;

/// Whether `node` would be wrong with `weight`, its input number `input`, rounded to FP16.
pub(super) fn is_out_of_range(node: &Node, input: usize, weight: &Weight) -> Result<bool> {
    let data = weight.data()?;
    let values = data.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let magnitudes = values.map(f32::abs).filter(|magnitude| magnitude.is_finite());
    let largest = magnitudes.clone().fold(0.0, f32::max);
    if f16::from_f32(largest).is_infinite() {
        return Ok(node.op != "Clip" || largest < UNBOUNDED);
    }
    Ok(match (node.op.as_str(), input) {
        // A variance is a divisor, so each one counts however small it is beside the others.
        ("BatchNormalization", 4) => {
            let epsilon = node.float("epsilon").unwrap_or(1e-5);
            let lost = |x: f32| (f16::from_f32(x).to_f32() - x).abs() > 0.01 * (x + epsilon);
            magnitudes.clone().any(lost)
        }
        // A bias that rounds to zero changes nothing, unless it is a lone epsilon.
        ("Conv" | "ConvTranspose" | "Gemm", 2) | ("PRelu", 1) => false,
        (op, 2..) if op.ends_with("Normalization") => false,
        ("Add" | "Sub", _) if data.len() > size_of::<f32>() => false,
        _ => largest > 0.0 && largest < f16::MIN_POSITIVE.to_f32(),
    })
}

/// The tensors whose `peaks` are near zero, unless they only end up added to something larger.
pub(super) fn too_small<'a>(graph: &'a Graph, peaks: &BTreeMap<String, f32>) -> HashSet<&'a str> {
    let is_tiny =
        |name: &str| peaks.get(name).is_some_and(|&it| it > 0.0 && it < HalfOptions::NEAR_ZERO);
    let outputs = graph.outputs.iter().map(|output| &*output.name);
    let mut tiny: HashSet<&str> = outputs.filter(|name| is_tiny(name)).collect();
    for node in graph.nodes.iter().rev() {
        let adds = match node.standard_op() {
            "Conv" | "ConvTranspose" | "Gemm" => node.input(2).is_some(),
            op => matches!(op, "Add" | "Sub" | "Sum"),
        };
        let shows = |name: &String| if is_tiny(name) { tiny.contains(&**name) } else { !adds };
        if node.outputs.iter().any(shows) {
            tiny.extend(node.reads().into_iter().filter(|name| is_tiny(name)));
        }
    }
    tiny
}
