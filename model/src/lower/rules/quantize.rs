//! Q/DQ nodes that TensorRT cannot keep, and the operations that hold their own Q/DQ.
//!
//! In floats, a value is still rounded and clipped as the model says. onnxruntime's quantiser
//! drops a ReLU, for one, because the clipping does its work. Only a model whose rounding erases
//! some of its values is not rounded, and is clipped only where that may stand for an activation.

use super::fused::{channels_first, flat_softmax};
use super::narrow::{carrier, carrier_type, held_in, is_carried};
use crate::DataType;
use crate::infer::{Num, Rule, known};
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;
use crate::lower::quantization::{INTEGER_WEIGHTS, is_centre};

const OTHER_FORM: &str = "TensorRT keeps INT8 only between Q/DQ nodes with a zero point of 0";

/// Integers as floats.
pub fn floats(x: Value) -> Value {
    if is_carried(x) { carrier(x) } else { x }.cast(DataType::F32)
}

/// A scale or a zero point, shaped to be broadcast against the node's first input.
fn spread<'w>(call: &Call<'w>, parameter: Value<'w>) -> Rule<Value<'w>> {
    if Num::product(&parameter.dims()?).is(1) {
        return Ok(parameter.scalar());
    }
    let (x, axis) = (call.input(0), call.axis(1)?);
    Ok(match call.int("block_size", 0) {
        0 => parameter.before(x.rank()? - 1 - axis),
        block => parameter.gather(axis, x.length(axis).range() / block as f64),
    })
}

fn zero_point<'w>(call: &Call<'w>) -> Rule<Option<Value<'w>>> {
    let is_zero =
        |zero: &Value| zero.tensor().is_some_and(|it| it.as_bytes().iter().all(|&byte| byte == 0));
    call.optional(2)
        .filter(|zero| !is_zero(zero))
        .map(|zero| spread(call, floats(zero)))
        .transpose()
}

fn quantized_type(call: &Call) -> DataType {
    match call.op() {
        "QuantizeLinear" => call.infer(|site| site.output_types())[0],
        _ => call.input(0).data_type(),
    }
}

pub fn has_integers(call: &Call) -> bool {
    quantized_type(call).is_integer()
}

/// Whether the node means the same with a zero point of 0 in INT8, and TensorRT takes its scale.
fn is_symmetric(call: &Call) -> bool {
    let is_centred = match call.optional(2) {
        Some(zero) => zero.tensor().is_some_and(|zero| is_centre(&zero)),
        None => quantized_type(call) == DataType::I8,
    };
    let scale = call.input(1);
    let has_scale =
        scale.data_type() == DataType::F32 || call.walk.settings.target.has(INTEGER_WEIGHTS);
    let is_read_alone = call.op() != "QuantizeLinear"
        || !call.walk.quantization.is_computed_on(&call.node.outputs[0]);
    call.walk.quantization.keeps_int8
        && is_centred
        && scale.is_constant()
        && has_scale
        && !call.flag("block_size")
        && is_read_alone
        && !is_carried(call.input(0))
}

/// Whether it is in a form of 8 bits or more that the target does not take as it is.
pub fn is_unfit(call: &Call) -> bool {
    let reads_integers = call.op() == "DequantizeLinear" && call.input(0).is_constant();
    let is_fit = is_symmetric(call)
        && call.input(2).data_type() == DataType::I8
        && (!reads_integers || call.walk.settings.target.has(INTEGER_WEIGHTS));
    let is_int4 = quantized_type(call) == DataType::I4 && matches!(zero_point(call), Ok(None));
    has_integers(call) && !is_fit && !is_int4
}

/// The node in INT8, with a zero point of 0.
fn symmetric<'w>(call: &Call<'w>, op: &str, x: Value<'w>) -> Value<'w> {
    let zeros = call.walk.int(0).expand(call.input(1).shape()).cast(DataType::I8);
    call.again_as(op, &[x, call.input(1), zeros]).without(&["output_dtype"]).verbatim()
}

pub fn quantize<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, to, quantization) = (call.input(0), quantized_type(call), &call.walk.quantization);
    let keeps_type = to == DataType::I8 || !quantization.is_output(&call.node.outputs[0]);
    if call.walk.settings.target.is_parser() && is_symmetric(call) && keeps_type {
        return Ok(symmetric(call, "QuantizeLinear", x).into());
    }
    quantization.note_floats(OTHER_FORM);
    let (low, high) = known(to.integer_range())?;
    let steps = x.cast(DataType::F32) / spread(call, call.input(1))?.cast(DataType::F32);
    let steps = if quantization.rounds || x.is_constant() { steps.unary("Round") } else { steps };
    let steps = steps.plus(zero_point(call)?).clamp(low as f64, high as f64);
    Ok(if carrier_type(to).is_some() { held_in(steps, to) } else { steps.cast(to) }.into())
}

/// What a DQ node gives straight after a Q node with its one scale and zero point. This short form
/// builds far more quickly.
fn round_trip<'w>(call: &Call<'w>) -> Option<Value<'w>> {
    let quantizer = call.input(0).origin(&["QuantizeLinear"])?;
    let number = |call: &Call, index| match call.optional(index) {
        Some(it) => match it.tensor()?.to_f32().ok()?[..] {
            [one] => Some(f64::from(one)),
            _ => None,
        },
        None => Some(0.0),
    };
    let [scale, zero] =
        [1, 2].map(|index| number(call, index).filter(|it| number(&quantizer, index) == Some(*it)));
    let (scale, zero) = (scale.filter(|&it| it > 0.0)?, zero?);
    let (low, high) = quantized_type(&quantizer).integer_range()?;
    let mut x = quantizer.input(0).cast(DataType::F32);
    if call.walk.quantization.rounds || x.is_constant() {
        x = (x / scale).unary("Round") * scale;
    } else {
        // The range of an activation that the quantiser dropped starts at 0, or lies around it.
        let is_activation = zero == low as f64 || (2.0 * zero - (low + high) as f64).abs() <= 1.0;
        if !is_activation || x.origin(&["Sigmoid", "Softmax"]).is_some() {
            return Some(x);
        }
    }
    let [low, high] = [low, high].map(|end| x.like((end as f64 - zero) * scale));
    Some(call.walk.op("Clip", &[x, low, high]).one())
}

pub fn dequantize<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, to) = (call.input(0), call.infer(|site| site.output_types())[0]);
    let stays = call.walk.settings.target.is_parser() && is_symmetric(call);
    if stays && !x.is_constant() && x.data_type() == DataType::I8 {
        return Ok(symmetric(call, "DequantizeLinear", x).into());
    }
    if !stays && let Some(y) = round_trip(call) {
        call.walk.quantization.note_floats(OTHER_FORM);
        return Ok(y.cast(to).into());
    }
    let mut steps = floats(x);
    // Its Q node was moved from UINT8 to INT8.
    if x.data_type() == DataType::I8 && call.input(2).data_type() == DataType::U8 {
        steps = steps + 128.0;
    }
    let steps = zero_point(call)?.map_or(steps, |zero| steps - zero);
    let y = (steps * spread(call, call.input(1))?.cast(DataType::F32)).cast(to);
    if stays && y.is_constant() {
        return Ok(symmetric(call, "DequantizeLinear", symmetric(call, "QuantizeLinear", y)).into());
    }
    // A bias is in floats in any INT8 layer.
    if x.data_type() != DataType::I32 {
        call.walk.quantization.note_floats(OTHER_FORM);
    }
    Ok(y.into())
}

pub fn dynamic<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    let extreme = |op, bound| call.walk.op(op, &[x]).with("keepdims", 0).one().binary(bound, 0.0);
    let (low, high) = (extreme("ReduceMin", "Min"), extreme("ReduceMax", "Max"));
    let scale = high.binary("Equal", low).select(x.like(1.0), (high - low) / 255.0);
    let zero = held_in((-low / scale).clamp(0.0, 255.0).unary("Round"), DataType::U8);
    Ok(vec![call.walk.op("QuantizeLinear", &[x, scale, zero]).one(), scale, zero])
}

/// The operand that the inputs at `[data, scale, zero]` stand for, with scales along `axis`.
pub fn operand<'w>(call: &Call<'w>, inputs: [usize; 3], axis: i64) -> Value<'w> {
    let node = call.walk.op("DequantizeLinear", &inputs.map(|index| call.input(index)));
    if matches!(call.input(inputs[1]).rank(), Ok(0)) { node } else { node.with("axis", axis) }.one()
}

/// A `QLinear` operation: the plain one, between Q/DQ nodes.
pub fn linear<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, op) = (call.walk, call.op().trim_start_matches("QLinear").trim_start_matches('Q'));
    let at = |first: usize, axis| operand(call, [first, first + 1, first + 2], axis);
    let bias = |index| {
        call.optional(index)
            .map_or(walk.none(), |bias| floats(bias) * (call.input(1) * call.input(4)))
    };
    let (y, scale) = match op {
        "Add" | "Mul" => (at(0, 0).binary(op, at(3, 0)), 6),
        "MatMul" if call.input(1).rank()? > 1 || call.input(4).rank()? > 1 => {
            return obstacle("has scales with more than one axis");
        }
        "MatMul" => (at(0, -2).binary(op, at(3, -1)), 6),
        "Conv" => (call.again_as(op, &[at(0, 1), at(3, 0), bias(8)]).one(), 6),
        "Gemm" => {
            let node = call.again_as(op, &[at(0, 0), at(3, 1 - call.int("transB", 0)), bias(6)]);
            (node.with("beta", call.float("alpha", 1.0) as f32).one(), 7)
        }
        "Where" => (call.input(0).select(at(1, 0), at(4, 0)), 7),
        "Concat" => {
            let parts: Vec<Value> =
                (2..call.node.inputs.len()).step_by(3).map(|first| at(first, 0)).collect();
            (walk.concat(&parts, call.int("axis", 0)), 0)
        }
        "Softmax" if call.int("opset", 13) < 13 => {
            (flat_softmax(at(0, 0), call.int("axis", 1))?, 3)
        }
        _ => {
            let plain = |x| call.again_as(op, &[x]).without(&["channels_last", "opset"]).one();
            (channels_first(at(0, 0), call.flag("channels_last"), plain)?, 3)
        }
    };
    let Some(step) = call.optional(scale) else { return Ok(y.into()) };
    let zero = call.optional(scale + 1).unwrap_or_else(|| call.input(0).like(0.0));
    Ok(walk.op("QuantizeLinear", &[y, step.scalar(), zero.scalar()]).all())
}
