//! One form of an operation has several spellings, from opset to opset. The table and the rules see
//! one of them, and the lowered graph gets that of its own opset.

use super::target::{RTX, Support};
use super::walk::Walk;
use crate::onnx::{self, Node, ops};

/// Attributes, and the opsets that brought them. Before that, the table has seen to it that they
/// have their default values, or values that change nothing.
const LATER_ATTRIBUTES: [(&str, &str, i64); 22] = [
    ("AveragePool", "dilations", 19),
    ("BatchNormalization", "training_mode", 14),
    ("Cast", "round_mode", 24),
    ("Cast", "saturate", 19),
    ("DequantizeLinear", "block_size", 21),
    ("DequantizeLinear", "output_dtype", 23),
    ("GRU", "layout", 14),
    ("GroupNormalization", "stash_type", 21),
    ("LSTM", "layout", 14),
    ("LpPool", "ceil_mode", 18),
    ("LpPool", "dilations", 18),
    ("QuantizeLinear", "block_size", 21),
    ("QuantizeLinear", "output_dtype", 21),
    ("QuantizeLinear", "precision", 23),
    ("QuantizeLinear", "saturate", 19),
    ("RNN", "layout", 14),
    ("Range", "stash_type", 27),
    ("Reshape", "allowzero", 14),
    ("Resize", "antialias", 18),
    ("Resize", "keep_aspect_ratio_policy", 18),
    ("RoiAlign", "coordinate_transformation_mode", 16),
    ("SpaceToDepth", "mode", 28),
];

pub(super) fn normalize(walk: &Walk, node: &mut Node) {
    if !onnx::is_standard(&node.domain) {
        return;
    }
    node.domain.clear();
    let is_empty = |name: &str| walk.value(name).fact(|fact| fact.is_empty());
    match node.op.as_str() {
        op if ops::is_reduction(op) => {
            let axes = node
                .input(1)
                .map(|name| if is_empty(name) { Ok(vec![]) } else { walk.value(name).ints() });
            if let Some(Ok(axes)) = axes {
                node.inputs.truncate(1);
                node.set("axes", axes);
            }
            if node.ints("axes").is_some_and(<[i64]>::is_empty) {
                node.take("axes");
            }
            if node.attribute("axes").is_some() || node.int("noop_with_empty_axes") == Some(0) {
                node.take("noop_with_empty_axes");
            }
        }
        "GridSample" => match node.text("mode") {
            // The default means the same in each opset, and each parser reads it rightly.
            Some("linear" | "bilinear") => _ = node.take("mode"),
            Some("cubic") => node.set("mode", "bicubic"),
            _ => {}
        },
        // TensorRT 10.0 to 10.8 refuse the attribute even at its default.
        "ScatterElements" | "ScatterND" if node.text("reduction") == Some("none") => {
            node.take("reduction");
        }
        "Resize" => {
            node.inputs.iter_mut().skip(1).filter(|name| is_empty(name)).for_each(String::clear);
            while node.inputs.pop_if(|name| name.is_empty()).is_some() {}
        }
        "RoiAlign" if walk.source_opset < 16 => {
            node.set("coordinate_transformation_mode", "output_half_pixel");
        }
        // The parsers take all axes for the default, and ONNX the first few.
        "Slice" if node.inputs.len() >= 3 && node.input(3).is_none() => {
            let starts = walk.value(&node.inputs[1]);
            if let Ok(count @ ..=64) = starts.fixed(0) {
                let axes = walk.ints(&Vec::from_iter(0..count)).cast(starts.data_type());
                node.set_input(3, axes.name());
            }
        }
        "Split" => _ = node.take("num_outputs"),
        // The parsers take 0 for the default.
        "Trilu" if node.attribute("upper").is_none() => node.set("upper", 1),
        _ => {}
    }
}

pub(super) fn spell(walk: &Walk, node: &mut Node) {
    let (op, opset) = (node.standard_op().to_owned(), walk.opset);
    for (_, name, _) in LATER_ATTRIBUTES.iter().filter(|it| it.0 == op && opset < it.2) {
        node.take(name);
    }
    match op.as_str() {
        _ if op == "ReduceSum" || ops::is_reduction(&op) && opset >= 18 => {
            if let Some(axes) = node.take("axes") {
                node.set_input(1, walk.ints(&axes.ints).name());
            }
        }
        // With a computed kernel or bias, the parsers do not take it from the kernel.
        "Conv" | "ConvTranspose" if node.attribute("kernel_shape").is_none() => {
            let kernel =
                walk.value(node.input(1).unwrap_or_default()).fact(|fact| fact.fixed_shape());
            if let Some([_, _, sizes @ ..]) = kernel.as_deref() {
                node.set("kernel_shape", Vec::from_iter(sizes.iter().map(|&size| size as i64)));
            }
        }
        "GridSample" if opset >= 20 && node.text("mode") == Some("bicubic") => {
            node.set("mode", "cubic")
        }
        "Shape" if opset < 15 => node.attributes.clear(),
        "Split" if opset >= 18 && node.input(1).is_none() => {
            node.set("num_outputs", node.outputs.len() as i64);
        }
        // TensorRT 8.2 would register the name of a shared constant twice.
        "DequantizeLinear" | "QuantizeLinear"
            if !walk.settings.target.has(Support::since((8, 5), RTX)) =>
        {
            for name in node.inputs.iter_mut().skip(1) {
                if let Some(tensor) = walk.value(name).tensor() {
                    *name = walk.constant(tensor).name();
                }
            }
        }
        _ => {}
    }
}
