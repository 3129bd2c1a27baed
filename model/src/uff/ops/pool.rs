//! `Pool`.

use super::window::{self, Sliding};
use super::{Step, join};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::{Node, required};
use crate::uff::size;
use crate::uff::{Checked, ensure};

pub(super) fn pool(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [mut x]) = (step.node, step.inputs()?);
    let operation = match step.function()? {
        "max" => "MaxPool",
        "avg" => "AveragePool",
        other => return Err(format!("its `func` {other:?} is unknown")),
    };
    let (input, data_type) = (x.shape(), x.float_type()?);
    let (layout, spatial) = window::image(node, &input)?;
    required("kernel", node.ints("kernel"))?;
    let sliding = Sliding::new(node, window::per_axis(node, "kernel", spatial.len(), 1)?)?;
    ensure!(sliding.dilations.iter().all(|&step| step == 1), "a pool cannot be dilated");
    let (counts, mut pads) = sliding.over(&spatial)?;

    // ONNX's border is never the maximum, counts in a mean as a whole or not at all, and must be
    // narrower than the kernel. Where that differs from zeros, they are added for real.
    let mut counts_zeros = sliding.zeros.iter().any(|&zeros| zeros != [0, 0]);
    let narrow = sliding.zeros.iter().zip(&sliding.kernel).all(|(zeros, &size)| zeros[0] < size);
    let harmless = operation == "AveragePool" || step.previous.is_some_and(is_never_negative);
    if counts_zeros && (sliding.same || !narrow || !harmless) {
        let mut zeros = vec![[0, 0]; input.len()];
        for (axis, &[before, after]) in sliding.zeros.iter().enumerate() {
            zeros[layout[axis + 2]] = [before, after];
            pads[axis] = [pads[axis][0] - before, pads[axis][1] - after];
        }
        x = out.aside("Pad", |out| join::pad(out, &x, &zeros))?;
        counts_zeros = false;
    }

    let x = out.place(&x, &layout, data_type)?;
    let pads: Vec<usize> = (0..2).flat_map(|end| pads.iter().map(move |pad| pad[end])).collect();
    let mut pool = out
        .node(operation, [x])
        .attribute("kernel_shape", size::signed(&sliding.kernel))
        .attribute("strides", size::signed(&sliding.strides))
        .attribute("pads", size::signed(&pads));
    if operation == "AveragePool" {
        pool = pool.attribute("count_include_pad", counts_zeros);
    }
    let shape = window::shape(&layout, input[layout[0]], input[layout[1]], &counts);
    Flow::new(pool.add(), data_type, shape, layout).map(Operand::Computed)
}

fn is_never_negative(node: &Node) -> bool {
    node.operation == "Activation" && matches!(node.text("func"), Ok(Some("relu" | "relu6")))
}
