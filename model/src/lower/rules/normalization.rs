//! Normalisations. Their statistics are taken in FP32, whatever the data's type.

use crate::infer::Rule;
use crate::lower::emit::{Call, Value};
use crate::lower::form::Outputs;

/// `x` with a mean of 0 and a variance of 1 over `axes`, then its mean and its deviation.
fn standardized<'w>(x: Value<'w>, axes: &[i64], epsilon: f64) -> [Value<'w>; 3] {
    let mean = x.reduce("ReduceMean", axes);
    let centred = x - mean;
    let deviation = root_mean_square(centred, axes, epsilon);
    [centred / deviation, mean, deviation]
}

fn root_mean_square<'w>(x: Value<'w>, axes: &[i64], epsilon: f64) -> Value<'w> {
    (x.binary("Pow", 2.0).reduce("ReduceMean", axes) + epsilon).unary("Sqrt")
}

/// The axes from `axis` on.
fn trailing_axes(call: &Call) -> Rule<Vec<i64>> {
    let axis = call.int("axis", -1);
    let end = if axis < 0 { 0 } else { call.input(0).rank()? };
    Ok((axis.max(-64)..end).collect())
}

pub fn layer<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, epsilon) = (call.input(0), call.float("epsilon", 1e-5));
    let [y, mean, deviation] = standardized(x.widened(), &trailing_axes(call)?, epsilon);
    let y = (y.cast(x.data_type()) * call.input(1)).plus(call.optional(2));
    Ok(vec![y, mean, deviation.unary("Reciprocal")])
}

pub fn with_zero_bias<'w>(call: &Call<'w>) -> Outputs<'w> {
    let scale = call.input(1);
    Ok(call.again(&[call.input(0), scale, scale.like(0.0).expand(scale.shape())]).all())
}

pub fn root_mean<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, scale) = (call.input(0).widened(), call.input(1));
    let root = root_mean_square(x, &trailing_axes(call)?, call.float("epsilon", 1e-5));
    Ok(((x / root).cast(scale.data_type()) * scale).into())
}

pub fn instance<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, rank) = (call.input(0), call.input(0).rank()?);
    let [y, ..] = standardized(x.widened(), &Vec::from_iter(2..rank), call.float("epsilon", 1e-5));
    let [scale, bias] = [1, 2].map(|index| call.input(index).before(rank - 2));
    Ok((y.cast(x.data_type()) * scale + bias).into())
}

/// Before opset 21 the scale and the bias have one value for each group.
pub fn scales_each_channel(call: &Call) -> bool {
    !call.input(1).dim(0).is_ok_and(|count| count.is(call.int("num_groups", 0)))
}

/// An instance normalisation of the groups, for which TensorRT 10 has a kernel.
pub fn group<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, groups) = (call.input(0), call.int("num_groups", 1));
    let each_channel = scales_each_channel(call);
    let [scale, bias] = [(1, 1.0), (2, 0.0)].map(|(index, neutral)| match each_channel {
        true => x.like(neutral).expand(call.walk.ints(&[groups])),
        false => call.input(index),
    });
    let inputs = [x.reshape_to(&[0, groups, -1]), scale, bias];
    let norm =
        call.again_as("InstanceNormalization", &inputs).without(&["num_groups", "stash_type"]);
    let y = norm.one().reshape(x.shape());
    if !each_channel {
        return Ok(y.into());
    }
    let after = x.rank()? - 2;
    Ok((y * call.input(1).before(after) + call.input(2).before(after)).into())
}

pub fn mean_variance<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, axes) = (call.input(0).widened(), call.node.ints("axes").unwrap_or(&[0, 2, 3]));
    let centred = x - x.reduce("ReduceMean", axes);
    let deviation = root_mean_square(centred, axes, 0.0) + call.float("epsilon", 1e-9);
    Ok((centred / deviation).cast(call.input(0).data_type()).into())
}

/// A `BatchNormalization` that takes its statistics from the batch.
pub fn training_batch<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, rank) = (call.input(0), call.input(0).rank()?);
    let (axes, epsilon) =
        (Vec::from_iter((0..rank).filter(|&axis| axis != 1)), call.float("epsilon", 1e-5));
    let [y, mean, deviation] = standardized(x.widened(), &axes, epsilon);
    let [scale, bias] = [1, 2].map(|index| call.input(index).before(rank - 2).cast(x.data_type()));
    let momentum = call.float("momentum", 0.9);
    let running = |index, now: Value<'w>| {
        let old: Value = call.input(index);
        old * momentum + now.squeeze(&axes).cast(old.data_type()) * (1.0 - momentum)
    };
    let y = y.cast(x.data_type()) * scale + bias;
    Ok(vec![y, running(3, mean), running(4, deviation * deviation - epsilon)])
}

pub fn has_no_axes(call: &Call) -> bool {
    call.flag("noop_with_empty_axes") && call.optional(1).is_none()
}

/// A reduction of no axes still takes each element's square or logarithm, if it is of that kind.
pub fn reduce_nothing<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    Ok(match call.op() {
        "ReduceL1" | "ReduceL2" => x.unary("Abs"),
        "ReduceLogSum" => x.unary("Log"),
        "ReduceSumSquare" => x * x,
        _ => x,
    }
    .into())
}
