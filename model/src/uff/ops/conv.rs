//! `Conv` and `ConvTranspose`.

use super::window::{self, Sliding};
use super::{Handover, Step, integers, lengths, reshape};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::Node;
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

/// The axes of the weights in the order outputs, inputs, kernel, and their sizes in that order.
fn filters(node: &Node, weights: &Operand, rank: usize) -> Checked<(Vec<usize>, Vec<usize>)> {
    let shape = weights.shape();
    ensure!(shape.len() == rank, "its weights {} do not have {rank} axes", size::show(&shape));
    let order = node.order(1, rank)?;
    let sizes = lengths(&size::permuted(&shape, &order))?;
    Ok((order, sizes))
}

fn mismatch(x: &Operand, weights: &Operand, channel_axis: usize) -> String {
    format!(
        "its weights {} do not fit its input {}, whose channels are axis {channel_axis}; \
         check the input's shape and order",
        size::show(&weights.shape()),
        size::show(&x.shape())
    )
}

pub(super) fn conv(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x, mut weights]) = (step.node, step.inputs()?);
    let (input, data_type) = (x.shape(), x.float_type()?);
    let (layout, spatial) = window::image(node, &input)?;
    let (mut order, mut sizes) = filters(node, &weights, input.len())?;
    let channels = input[layout[1]].length()?;
    let groups = node.int("number_groups")?.unwrap_or(1);
    ensure!(groups >= 1, "its `number_groups` is {groups}");
    let groups = groups as usize;
    if groups > 1 && groups == channels && sizes[1] == channels {
        // Depthwise: filter m of channel c gives output channel c * multiplier + m.
        order.swap(0, 1);
        (sizes[0], sizes[1]) = (channels * sizes[0], 1);
        let shape: Vec<Size> = sizes.iter().map(|&length| Size::of(length)).collect();
        let by_channel = reshape::transpose(out, &weights, &order)?;
        weights = out.aside("filters", |out| reshape::reshape(out, &by_channel, &shape))?;
        order = size::identity(input.len());
    } else if sizes[1].checked_mul(groups) != Some(channels) || sizes[0] % groups != 0 {
        return Err(mismatch(&x, &weights, layout[1]));
    }
    let mut sliding = Sliding::new(node, sizes[2..].to_vec())?;
    if let Some(Handover::Padding(pads)) = &step.received {
        for (zeros, &axis) in sliding.zeros.iter_mut().zip(&layout[2..]) {
            *zeros = [zeros[0] + pads[axis][0], zeros[1] + pads[axis][1]];
        }
    }
    let (counts, pads) = sliding.over(&spatial)?;
    let shape = window::shape(&layout, input[layout[0]], Size::of(sizes[0]), &counts);
    let (x, weights) =
        (out.place(&x, &layout, data_type)?, out.place(&weights, &order, data_type)?);
    let bias = step.take_bias(out, &shape, layout[1], data_type)?;
    let tensor = out.graph.conv(x, weights, bias, &sliding.window(&pads).groups(groups));
    Flow::new(tensor, data_type, shape, layout).map(Operand::Computed)
}

/// TensorFlow defines this as the gradient of a convolution whose input has the given shape.
pub(super) fn conv_transpose(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x, weights, asked]) = (step.node, step.inputs()?);
    let (input, data_type) = (x.shape(), x.float_type()?);
    let (layout, spatial) = window::image(node, &input)?;
    let (mut order, sizes) = filters(node, &weights, input.len())?;
    ensure!(node.int("number_groups")?.unwrap_or(1) == 1, "groups are not supported here");
    ensure!(input[layout[1]] == Size::of(sizes[1]), "{}", mismatch(&x, &weights, layout[1]));
    let sliding = Sliding::new(node, sizes[2..].to_vec())?;

    let asked = integers(&asked, "output shape")?;
    let wrong = || {
        let [asked, input, weights] = [asked, &input, &weights.shape()].map(size::show);
        format!("the input {input} and the weights {weights} cannot give the output {asked}")
    };
    ensure!(asked.len() == input.len() && asked[layout[1]] == Size::of(sizes[0]), "{}", wrong());
    // Files often hold the batch size of training here, and the data knows better.
    let output = lengths(&size::permuted(asked, &layout[2..]))?;
    let shape = window::shape(&layout, input[layout[0]], asked[layout[1]], &output);
    size::check(&shape)?;
    let (counts, mut pads) = sliding.over(&output)?;
    ensure!(counts == spatial, "{}", wrong());

    // The forward convolution may stop short of the end, and leave that part with no gradient.
    let mut beyond = Vec::new();
    for (axis, [before, after]) in pads.iter_mut().enumerate() {
        let reach = (spatial[axis] - 1) * sliding.strides[axis] + sliding.span(axis);
        beyond.push((*before + output[axis]).saturating_sub(reach) as i64);
        *after = reach.saturating_sub(*before + output[axis]);
    }
    order.swap(0, 1);
    let (x, weights) =
        (out.place(&x, &layout, data_type)?, out.place(&weights, &order, data_type)?);
    let bias = step.take_bias(out, &shape, layout[1], data_type)?;
    let pads: Vec<usize> = (0..2).flat_map(|end| pads.iter().map(move |pad| pad[end])).collect();
    let tensor = out
        .node("ConvTranspose", [x, weights].into_iter().chain(bias))
        .attribute("kernel_shape", size::signed(&sliding.kernel))
        .attribute("strides", size::signed(&sliding.strides))
        .attribute("dilations", size::signed(&sliding.dilations))
        .attribute("pads", size::signed(&pads))
        .attribute("output_padding", beyond)
        .add();
    Flow::new(tensor, data_type, shape, layout).map(Operand::Computed)
}
