//! Choosing elements: `TopK`, `OneHot` and `Hardmax`.

use crate::DataType;
use crate::infer::{Num, axis};
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

/// The most that one of TensorRT's `TopK` layers gives.
const MOST: i64 = 3840;

pub fn smallest<'w>(call: &Call<'w>) -> Outputs<'w> {
    let mut outputs = call.again(&[-call.input(0), call.input(1)]).with("largest", 1).all();
    outputs[0] = -outputs[0];
    Ok(outputs)
}

pub fn takes_too_many(call: &Call) -> bool {
    call.input(1).int().is_ok_and(|count| count > MOST)
}

/// A number that no element of `x` is greater than, nor the least one if `x` is reduced to that.
fn upper_bound(x: Value) -> Option<i64> {
    let least = |x: Value| x.fact(|fact| fact.values.iter().flatten().filter_map(Num::int).min());
    x.int().ok().or_else(|| {
        let step =
            x.origin(&["Cast", "Identity", "Min", "ReduceMin", "Reshape", "Squeeze", "Unsqueeze"])?;
        match step.op() {
            "Min" => step.inputs().into_iter().filter_map(upper_bound).min(),
            "ReduceMin" => least(step.input(0)),
            _ => upper_bound(step.input(0)),
        }
    })
}

/// Takes as many as K can be, in rounds that TensorRT has, and then the first K of those.
pub fn in_rounds<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, x, count, axis) = (call.walk, call.input(0), call.input(1), call.axis(-1)?);
    let Some(most @ 1..=0x10_0000) = upper_bound(count).or(x.fixed(axis).ok()) else {
        return obstacle("has no fixed limit on K");
    };
    // Minus infinity is left for the padding and for what has been taken.
    let keys = x.cast(DataType::F32);
    let mut keys =
        if call.int("largest", 1) == 0 { -keys } else { keys }.binary("Max", f64::from(f32::MIN));
    if !x.fixed(axis).is_ok_and(|length| length >= most) {
        keys = keys.pad(axis, walk.ints(&[0, most]), f64::NEG_INFINITY);
    }
    let mut rounds = Vec::new();
    for taken in (0..most).step_by(MOST as usize) {
        let node = walk.draft("TopK", &[keys, walk.ints(&[MOST.min(most - taken)])], 2);
        let indices = node.with("axis", axis).all()[1];
        let marks = keys.like(f64::NEG_INFINITY).expand(indices.shape());
        keys = walk.op("ScatterElements", &[keys, indices, marks]).with("axis", axis).one();
        rounds.push(indices);
    }
    let indices = walk.concat(&rounds, axis).slice_between(axis, walk.ints(&[0]), count);
    Ok(vec![x.gather_elements(axis, indices), indices])
}

pub fn one_hot<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (indices, rank) = (call.input(0).cast(DataType::I64), call.input(0).rank()?);
    let depth = call.input(1).scalar().cast(DataType::I64);
    let axis = axis(call.int("axis", -1), rank as usize + 1)? as i64;
    let is_set = indices
        .unwrapped(depth)
        .unsqueeze(&[axis])
        .binary("Equal", depth.range().before(rank - axis));
    let [off, on] = [0, 1].map(|at| call.input(2).gather(0, call.walk.int(at)));
    Ok(is_set.select(on, off).into())
}

pub fn hardmax<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, axis) = (call.input(0), call.axis(-1)?);
    let best = call.walk.op("ArgMax", &[x]).with("axis", axis).one();
    let places = x.length(axis).range().before(x.rank()? - 1 - axis);
    Ok(best.binary("Equal", places).cast(x.data_type()).into())
}
