//! A max pooling that halves an image, as the maximum of four strided slices.
//!
//! Windows that overlap would be read several times over, and are slower in this form.

use super::Rewrite;
use super::sweep::{Change, View};
use crate::passes::editor::Editor;
use crate::{DataType, Result};

pub(super) fn rewrite(
    view: &View,
    index: usize,
    patch: &mut Editor,
    sizes_are_final: bool,
) -> Result<Option<Change>> {
    let node = &view.nodes[index];
    let (base, x) = (node.label(), node.inputs[0].as_str());
    let fact = view.facts.get(x);
    let each = |name, value| node.ints(name).is_none_or(|list| list.iter().all(|&it| it == value));
    let halves = ["kernel_shape", "strides"].iter().all(|name| node.ints(name) == Some(&[2, 2]));
    let suits = node.standard_op() == "MaxPool"
        && (fact.data_type, fact.rank()) == (DataType::F32, Some(4))
        && halves
        && each("pads", 0)
        && each("dilations", 1);
    // Where a length is odd and is rounded up, the last window reaches past the end.
    let rounds_up = node.int("ceil_mode") == Some(1) || node.has_same_padding();
    let is_covered = |axis| match (view.length(x, axis), view.length(&node.outputs[0], axis)) {
        (Some(input), Some(output)) => output > 0 && output == input / 2,
        _ => false,
    };
    if !(suits && is_covered(2) && is_covered(3)) || rounds_up && !sizes_are_final {
        return Ok(None);
    }

    // These ends hold for an input that is given another size later.
    let end = |start| if start == 0 { -1 } else { i32::MAX.into() };
    let [axes, steps] =
        [("axes", [2, 3]), ("steps", [2, 2])].map(|(role, list)| patch.ints(base, role, &list));
    let slices = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|place| {
        let starts = patch.ints(base, "starts", &place);
        let ends = patch.ints(base, "ends", &place.map(end));
        patch.op(base, "Slice", &[x, &starts, &ends, &axes, &steps])
    });
    patch.op(base, "Max", &slices.each_ref().map(String::as_str));
    let what = "is the maximum of four slices";
    Ok(Some(Change { rewrite: Rewrite::Pooling, what, absorbed: Vec::new() }))
}
