//! `Softmax`, `BatchNorm` and `LRN`.

use super::pointwise::{binary, unary};
use super::{Step, reshape};
use crate::uff::array::Array;
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::required;
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};
use crate::{DataType, Window};

/// The widest window that TensorRT's LRN layer takes is 15.
const MAX_LRN_RADIUS: usize = 7;

pub(super) fn softmax(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    x.float_type()?;
    // TensorFlow's softmax is over the last axis. The converter writes 0 for "no axis given", and
    // an order that it made up.
    let axis = step.node.int("axis")?.filter(|&axis| axis != 0).unwrap_or(-1);
    let (axis, x) = (size::axis(axis, x.rank())?, out.flow(&x)?);
    Ok(x.like(out.graph.softmax(x.tensor, x.stored_axis(axis))))
}

pub(super) fn batch_norm(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x, parameters @ ..] = step.inputs::<5>()?;
    let (shape, data_type) = (x.shape(), x.float_type()?);
    let epsilon = required("epsilon", step.node.float("epsilon"))?;
    let layout = step.node.order(0, shape.len())?;
    for parameter in &parameters {
        let (name, given) = (parameter.name(), parameter.shape());
        ensure!(given != [Size::of(0)], "{name:?} is empty: the graph was frozen in training mode");
        ensure!(
            given == [shape[layout[1]]],
            "{name:?} is {}, which does not fit axis {} of its input {}",
            size::show(&given),
            layout[1],
            size::show(&shape)
        );
    }
    if parameters.iter().all(|parameter| parameter.constant().is_some()) {
        let x = out.place(&x, &layout, data_type)?;
        let [gamma, beta, mean, variance] = parameters.map(|p| out.place(&p, &[0], data_type));
        let tensor = out.graph.batch_norm(x, [gamma?, beta?, mean?, variance?], epsilon);
        return Flow::new(tensor, data_type, shape, layout).map(Operand::Computed);
    }

    // TensorRT's layer takes constants only.
    let [gamma, beta, mean, variance] = parameters;
    let trailing: Vec<usize> = (1..shape.len() - layout[1]).collect();
    let (scaled, shift) = out.aside("scale", |out| -> Checked<_> {
        let variance = binary(out, "add", &variance, &Operand::Constant(Array::scalar(epsilon)))?;
        let inverse = unary(out, "rsqrt", &variance)?;
        let scale = binary(out, "mul", &gamma, &inverse)?;
        let mean = binary(out, "mul", &mean, &scale)?;
        let shift = binary(out, "sub", &beta, &mean)?;
        let scale = reshape::expand_dims(out, &scale, &trailing)?;
        Ok((binary(out, "mul", &x, &scale)?, reshape::expand_dims(out, &shift, &trailing)?))
    })?;
    binary(out, "add", &scaled, &shift)
}

/// `x / (k + alpha * sum of squares) ^ beta` over the last axis, whatever the node's order says.
pub(super) fn lrn(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x]) = (step.node, step.inputs()?);
    let (shape, data_type) = (x.shape(), x.float_type()?);
    ensure!(shape.len() == 4, "its input {} does not have 4 axes", size::show(&shape));
    let [k, alpha, beta] = ["k", "alpha", "beta"].map(|key| required(key, node.float(key)));
    let (k, alpha, beta) = (k?, alpha?, beta?);
    let radius = required("window_size", node.int("window_size"))?;
    ensure!(radius >= 0, "its `window_size` is {radius}");
    let (layout, channels) = (vec![0, 3, 1, 2], shape[3].length()?);
    let radius = (radius as usize).min(channels);
    let x = Flow::new(out.place(&x, &layout, data_type)?, data_type, shape, layout)?;

    let in_range = (f32::MIN_POSITIVE..1e18).contains(&alpha)
        && (0.01..=1e5).contains(&beta)
        && (1e-5..=1e10).contains(&k);
    if (1..=MAX_LRN_RADIUS).contains(&radius) && in_range {
        // ONNX divides alpha by the window's size, and TensorFlow does not.
        let size = 2 * radius as i64 + 1;
        let layer = out.node("LRN", [x.tensor]).attribute("size", size).attribute("bias", k);
        return Ok(
            x.like(layer.attribute("alpha", alpha * size as f32).attribute("beta", beta).add())
        );
    }

    // Outside the range of TensorRT's layer, a 1x1 convolution adds up the neighbouring channels.
    let divisor = out.aside("divisor", |out| {
        let band_shape = [channels, channels, 1, 1];
        let near = |i: usize| (i / channels).abs_diff(i % channels) <= radius;
        let count = out.budget.spend(&band_shape, DataType::F32)?;
        let band = (0..count).map(|i| if near(i) { alpha } else { 0.0 }).collect();
        let band = Operand::Constant(Array::new(DataType::F32, &band_shape, band));
        let band = out.place(&band, &[0, 1, 2, 3], data_type)?;
        let squares = out.node("Mul", [x.tensor, x.tensor]).add();
        let sums = x.like(out.graph.conv(squares, band, None, &Window::new([1, 1])));
        let base = binary(out, "add", &sums, &Operand::Constant(Array::scalar(k)))?;
        binary(out, "pow", &base, &Operand::Constant(Array::scalar(beta)))
    })?;
    binary(out, "div", &Operand::Computed(x), &divisor)
}
