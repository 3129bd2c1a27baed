//! Convolutions that add up too many products for FP16.
//!
//! TensorRT's FP16 kernels may keep their running sums in FP16, and no setting forbids it. Each step
//! then rounds, so the relative error of a result is roughly `5e-5 * sqrt(n)`, where `n` counts the
//! products of one sum in every convolution that leads to it. A sum taken in `g` parts has about
//! the error of one with `1 / g` of the products.

use std::collections::HashMap;

use super::Rewrite;
use super::sweep::{Change, View};
use crate::onnx::{Graph, Node};
use crate::passes::editor::Editor;
use crate::{Result, Tensor};

/// With more products than this behind an output, its error is expected to pass 1e-2.
const MOST_IN_ALL: usize = 1 << 16;
/// The most products that a part is to have.
const MOST_IN_A_PART: usize = 1280;
/// Tensor cores take channels in multiples of this.
const ALIGNMENT: usize = 8;
/// Adding the parts up must cost well under the convolution: at most this share of its work.
const MOST_EXTRA_WORK: f64 = 0.5;

/// The products in each sum of a convolution.
fn products(view: &View, node: &Node) -> Option<usize> {
    let kernel = node.input(1).filter(|_| node.standard_op() == "Conv")?;
    let mut lengths = (1..view.facts.get(kernel).rank()?).map(|axis| view.length(kernel, axis));
    lengths.try_fold(1_usize, |all, length| all.checked_mul(length?))
}

/// Whether so many products lead to one of the outputs that FP16 is expected to miss 1e-2.
pub(super) fn are_too_long(graph: &Graph) -> bool {
    let (view, mut behind) = (View::new(graph), HashMap::<&str, usize>::new());
    behind.extend(graph.inputs.iter().map(|input| (input.name.as_str(), 0)));
    for node in view.nodes {
        let each = node.reads().into_iter().filter_map(|name| behind.get(name).copied());
        // A skip connection carries the signal past the errors of the other branch.
        let before = match node.standard_op() {
            "Add" | "Sum" => each.min(),
            _ => each.max(),
        };
        if let Some(before) = before {
            let all = before.saturating_add(products(&view, node).unwrap_or(0));
            behind.extend(node.outputs.iter().map(|name| (name.as_str(), all)));
        }
    }
    graph.outputs.iter().any(|output| behind.get(output.name.as_str()) > Some(&MOST_IN_ALL))
}

/// A grouped convolution that gives each part of the sums, and a 1x1 convolution that adds them up.
pub(super) fn split(view: &View, index: usize, patch: &mut Editor) -> Result<Option<Change>> {
    let (node, base) = (&view.nodes[index], view.nodes[index].label());
    let is_long = |&products: &usize| products > MOST_IN_A_PART;
    let Some(products) = products(view, node).filter(is_long) else { return Ok(None) };
    let (Some((shape, weights)), 1) = (view.floats(node, 1), node.int("group").unwrap_or(1)) else {
        return Ok(None);
    };
    let [outputs @ (1..), inputs, height, width] = shape[..] else { return Ok(None) };
    let wanted = products.div_ceil(MOST_IN_A_PART).next_power_of_two();
    let each = inputs.div_ceil(wanted).next_multiple_of(ALIGNMENT);
    let (parts, taps) = (inputs.div_ceil(each), height * width);
    if parts == 1 || (parts * outputs) as f64 > MOST_EXTRA_WORK * products as f64 {
        return Ok(None);
    }

    let mut x = node.inputs[0].clone();
    if parts * each > inputs {
        let pads = patch.ints(base, "pads", &[0, 0, 0, 0, 0, (parts * each - inputs) as i64, 0, 0]);
        x = patch.op(base, "Pad", &[&x, &pads]);
    }
    let mut grouped = vec![0.0; parts * outputs * each * taps];
    for (output, filter) in weights.chunks(products).enumerate() {
        for (part, piece) in filter.chunks(each * taps).enumerate() {
            grouped[(part * outputs + output) * each * taps..][..piece.len()]
                .copy_from_slice(piece);
        }
    }
    let grouped = Tensor::new([parts * outputs, each, height, width], grouped)?;
    let grouped = patch.constant(base, "parts", grouped);
    let mut conv = patch.node(base, "Conv", &[&x, &grouped]);
    conv.attributes.extend(node.attributes.iter().filter(|it| it.name != "group").cloned());
    let partial = patch.add(conv.with("group", parts as i64));

    let channels = parts * outputs;
    let ones = (0..outputs * channels).map(|at| f32::from(at % outputs == at / channels));
    let ones = patch.constant(base, "sum", Tensor::new([outputs, channels, 1, 1], ones.collect())?);
    let operands = Vec::from_iter([&*partial, &ones].into_iter().chain(node.input(2)));
    let sum = patch.node(base, "Conv", &operands).with("kernel_shape", [1_i64, 1]);
    patch.add(sum);
    let what = "takes its sums in parts, which FP16 rounds less";
    Ok(Some(Change { rewrite: Rewrite::LongSums, what, absorbed: Vec::new() }))
}
