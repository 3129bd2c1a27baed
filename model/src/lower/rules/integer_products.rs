//! Products of integers, and onnxruntime's dynamic quantisation, which is made of them.
//!
//! Dynamic quantisation finds a scale for each activation in each run, and TensorRT has no such
//! layer. Its products become plain ones, of the activation and of the weights turned into floats.

use super::quantize::{floats, operand};
use crate::DataType;
use crate::infer::{Num, Rule, known};
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

const DYNAMIC: &str = "TensorRT has no dynamic quantisation";

/// An operand of a `MatMulInteger` or a `ConvInteger` in floats, less its zero point.
fn centred<'w>(call: &Call<'w>, index: usize) -> Rule<Value<'w>> {
    let x = floats(call.input(index));
    let Some(zero) = call.optional(index + 2).map(floats) else { return Ok(x) };
    Ok(x - match (call.op(), index, zero.rank()?) {
        ("ConvInteger", 1, 1) => zero.before(x.rank()? - 1),
        ("MatMulInteger", 0, 1) if !Num::product(&zero.dims()?).is(1) => zero.before(1),
        _ => zero,
    })
}

fn multiply<'w>(call: &Call<'w>, x: Value<'w>, weights: Value<'w>) -> Value<'w> {
    call.again_as(call.op().trim_end_matches("Integer"), &[x, weights]).one()
}

/// FP32 holds each product exactly, and their sum up to 2^24.
pub fn exact<'w>(call: &Call<'w>) -> Outputs<'w> {
    let product = multiply(call, centred(call, 0)?, centred(call, 1)?);
    Ok(product.unary("Round").cast(DataType::I32).into())
}

/// For `Cast(product) * (dynamic scale * weights' scale)`: the product, the activation before it
/// was quantised, and the weights' scale.
fn dynamic_parts<'w>(call: &Call<'w>) -> Option<(Call<'w>, Value<'w>, Value<'w>)> {
    let parts = |[cast, scales]: [usize; 2]| {
        let product = call
            .input(cast)
            .origin(&["Cast"])?
            .input(0)
            .origin(&["ConvInteger", "MatMulInteger"])?;
        let (quantizer, scales) = (
            product.input(0).origin(&["DynamicQuantizeLinear"])?,
            call.input(scales).origin(&["Mul"])?,
        );
        let is_output = |x: Value, index| quantizer.node.outputs.get(index) == Some(&x.name());
        let own = scales.input(
            1 - scales.inputs().into_iter().position(|x| is_output(x, 1)).filter(|&at| at < 2)?,
        );
        let dims = own.dims().ok()?;
        // It has one value, or one for each output channel.
        let after =
            if product.op() == "ConvInteger" { product.input(1).rank().ok()? - 2 } else { 0 };
        let is_per_channel = dims.iter().rev().zip(0..).all(|(dim, at)| at == after || dim.is(1));
        (is_output(product.input(2), 2) && is_per_channel)
            .then(|| (product, quantizer.input(0), own))
    };
    parts([0, 1]).or_else(|| parts([1, 0]))
}

pub fn ends_dynamic_product(call: &Call) -> bool {
    dynamic_parts(call).is_some()
}

pub fn dynamic_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (product, x, scale) = known(dynamic_parts(call))?;
    let weights = centred(&product, 1)?;
    let after = if product.op() == "ConvInteger" { weights.rank()? - 1 } else { 0 };
    call.walk.quantization.note_floats(DYNAMIC);
    let weights = weights * scale.reshape_to(&[-1]).before(after).cast(DataType::F32);
    Ok(multiply(&product, x, weights).cast(call.input(0).data_type()).into())
}

/// The weights that the inputs at `[data, scale, zero]` stand for. The scales are for the last axis.
fn weights<'w>(call: &Call<'w>, [data, scale, zero]: [usize; 3]) -> Value<'w> {
    let steps = floats(call.input(data));
    let scale = call.input(scale);
    (call.optional(zero).map_or(steps, |zero| steps - floats(zero)) * scale.widened())
        .cast(scale.data_type())
}

/// The activation at `[data, scale, zero]`, as it was before any dynamic quantisation.
fn activation<'w>(call: &Call<'w>, inputs: [usize; 3]) -> Value<'w> {
    let quantizer = call.input(inputs[0]).origin(&["DynamicQuantizeLinear"]);
    match quantizer.filter(|it| it.node.outputs == inputs.map(|index| call.input(index).name())) {
        Some(quantizer) => {
            call.walk.quantization.note_floats(DYNAMIC);
            quantizer.input(0)
        }
        None => operand(call, inputs, -2),
    }
}

pub fn dynamic_matrix_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    call.walk.quantization.note_floats(DYNAMIC);
    Ok(call.input(0).binary("MatMul", weights(call, [1, 2, 3])).plus(call.optional(4)).into())
}

pub fn product_to_floats<'w>(call: &Call<'w>) -> Outputs<'w> {
    let product = activation(call, [0, 2, 4]).binary("MatMul", weights(call, [1, 3, 5]));
    Ok(product.plus(call.optional(6)).into())
}

pub fn attention<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, weights) = (activation(call, [0, 3, 6]), weights(call, [1, 4, 7]));
    let mut node =
        call.again_as("Attention", &[x, weights, call.input(2), call.input(5), call.input(8)]);
    node.node.domain.clone_from(&call.node.domain);
    Ok(node.all())
}

/// Its weights are transposed, and have a scale for each direction, or for each row of each.
pub fn lstm<'w>(call: &Call<'w>) -> Outputs<'w> {
    let mut inputs: Vec<Value> = (0..8).map(|index| call.input(index)).collect();
    for (data, scale) in [(1, 8), (2, 10)] {
        let [scale, zero] =
            [scale, scale + 1].map(|index| floats(call.input(index)).reshape_to(&[0, -1, 1]));
        inputs[data] = (floats(inputs[data]).transpose(&[0, 2, 1]) - zero) * scale;
    }
    call.walk.quantization.note_floats(DYNAMIC);
    Ok(call.again_as("LSTM", &inputs).all())
}

/// `MatMulNBits`, whose weights are packed into bytes, with a scale for each block.
pub fn packed_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    let [rows, columns, bits, block] = [("N", 0), ("K", 0), ("bits", 4), ("block_size", 0)]
        .map(|(name, default)| call.int(name, default));
    if ![2, 4, 8].contains(&bits)
        || block < 1
        || call.optional(4).is_some()
        || call.flag("weight_prepacked")
    {
        return obstacle("has weights that are reordered, or of an unusual width");
    }
    let unpacked = |bytes: Value<'w>| {
        let shifts = call.walk.ints(&Vec::from_iter((0..8 / bits).map(|at| 1 << (at * bits))));
        let bytes = bytes.cast(DataType::I32).reshape_to(&[rows, -1, 1]);
        (bytes / shifts.cast(DataType::I32))
            .binary("Mod", f64::from(1 << bits))
            .reshape_to(&[rows, -1])
            .cast(DataType::F32)
    };
    let (blocks, x) = ((columns + block - 1) / block, call.input(0));
    let zero = match call.optional(3) {
        Some(zero) if zero.data_type().is_integer() => {
            unpacked(zero).slice(1, 0, blocks).unsqueeze(&[2])
        }
        Some(zero) => zero.widened().reshape_to(&[rows, blocks, 1]),
        None => call.walk.int(1 << (bits - 1)).cast(DataType::F32),
    };
    let steps = unpacked(call.input(1)).reshape_to(&[rows, blocks, block]) - zero;
    let weights =
        (steps * call.input(2).widened().reshape_to(&[rows, blocks, 1])).reshape_to(&[rows, -1]);
    let weights = weights.slice(1, 0, columns).transpose(&[1, 0]).cast(x.data_type());
    call.walk.quantization.note_floats("TensorRT has no packed weights of onnxruntime's kind");
    Ok(x.binary("MatMul", weights).plus(call.optional(5)).into())
}
