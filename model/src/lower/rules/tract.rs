//! Corrections for the CPU reference alone.

use crate::DataType;
use crate::lower::emit::{Call, Value};
use crate::lower::form::Outputs;

pub fn may_be_infinite(call: &Call) -> bool {
    let is_magnitude = call.op() != "ReduceMin" && call.input(0).origin(&["Abs", "Relu"]).is_some();
    let is_empty = call.input(0).fact(|fact| fact.is_empty());
    call.input(0).data_type().is_float()
        && call.node.outputs.len() == 1
        && (is_empty || !is_magnitude)
}

/// tract starts a maximum from the lowest finite number, so it never gives minus infinity.
pub fn extreme<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, is_least) = (call.input(0), call.op() == "ReduceMin");
    let neutral = if is_least { f64::INFINITY } else { f64::NEG_INFINITY };
    let counts = x.binary("Equal", neutral).unary("Not").cast(DataType::F32);
    let any = call.again_as(&call.op().replace("Min", "Max"), &[counts]).verbatim();
    Ok(any.binary("Greater", 0.0).select(call.again(&[x]).verbatim(), neutral).into())
}

/// tract takes the logarithm of a softmax, which is minus infinity for a score far below the best,
/// and 0 for the best.
pub fn log_softmax<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, axes) = (call.input(0), [call.int("axis", -1)]);
    let shifted = x - x.reduce("ReduceMax", &axes);
    let is_best = shifted.binary("Equal", 0.0);
    let ties = is_best.cast(x.data_type()).reduce("ReduceSum", &axes);
    let others = is_best.select(x.like(0.0), shifted.unary("Exp")).reduce("ReduceSum", &axes);
    let rest = ties.binary("Equal", 1.0).select(others, others + (ties - 1.0));
    Ok((shifted - rest.unary("Log1p")).into())
}

/// tract's own `Cast` gives its symbolic lengths instead, which divide otherwise and lack operations.
pub fn to_integers<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.walk.op("CastLike", &[call.input(0), call.walk.int(0)]).verbatim().into())
}

/// tract takes the distance modulo the width.
pub fn shift<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, distance) = (call.input(0), call.input(1));
    let width = 8.0 * x.data_type().size().unwrap_or(0) as f64;
    let is_within = distance.clamp(0.0, width - 1.0).binary("Equal", distance);
    let keeps_sign = call.text("direction", "") == "RIGHT";
    let beyond = x.binary("Less", 0.0).select(x.like(if keeps_sign { -1.0 } else { 0.0 }), 0.0);
    Ok(is_within.select(call.again(&[x, distance]).verbatim(), beyond).into())
}

/// tract panics on a negative coordinate.
pub fn from_the_front<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (mut inputs, first) = (call.inputs(), call.int("batch_dims", 0));
    let lengths = call.input(0).lengths(first..first + call.input(1).fixed(-1)?.min(64));
    inputs[1] = inputs[1].cast(DataType::I64).unwrapped(lengths);
    Ok(call.again(&inputs).verbatim().into())
}

/// With the axis as an attribute, and in `f64`, so that what should be 0 nearly is.
pub fn fourier<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, usual) = (call.input(0), if call.walk.source_opset < 20 { 1 } else { -2 });
    let axis = call.optional(2).map_or(Ok(call.int("axis", usual)), Value::int)?;
    let inputs: Vec<Value> = [x.cast(DataType::F64)].into_iter().chain(call.optional(1)).collect();
    let node = call.again(&inputs).with("axis", if axis < 0 { axis + x.rank()? } else { axis });
    Ok(node.verbatim().cast(x.data_type()).into())
}

/// Whether it has an operand that should be a scalar, and is a vector of one element.
pub fn has_vector_operand(call: &Call) -> bool {
    call.inputs().iter().skip(first_scalar(call)).any(|x| matches!(x.rank(), Ok(1..)))
}

fn first_scalar(call: &Call) -> usize {
    if call.op() == "Pad" { 2 } else { 0 }
}

pub fn with_scalars<'w>(call: &Call<'w>) -> Outputs<'w> {
    let mut inputs = call.inputs();
    inputs.iter_mut().skip(first_scalar(call)).for_each(|x| *x = x.scalar());
    Ok(call.again(&inputs).all())
}
