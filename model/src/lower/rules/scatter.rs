//! Scatters that combine their updates, or that have more of them than there are places.
//!
//! Each update is compared with each place along the axis, so the work is their product.

use crate::DataType;
use crate::infer::Rule;
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

pub fn combines(call: &Call) -> bool {
    call.node.attribute("reduction").is_some()
}

pub fn may_overfill(call: &Call) -> bool {
    let axis = call.int("axis", 0);
    let exceeds = |updates: i64| call.input(0).fixed(axis).is_ok_and(|places| updates > places);
    !combines(call) && call.input(1).fixed(axis).is_ok_and(exceeds)
}

/// `data` with `updates` combined into it at `indices` along `axis`. An index of -1 is for no place.
fn combine<'w>(
    call: &Call<'w>,
    [data, indices, updates]: [Value<'w>; 3],
    axis: i64,
) -> Rule<Value<'w>> {
    let after = data.rank()? - 1 - axis;
    let places = data.length(axis).range().cast(indices.data_type()).before(after + 1);
    let hits = indices.unsqueeze(&[axis]).binary("Equal", places);
    let (low, high) = match data.data_type().integer_range() {
        Some((low, high)) => (low.max(i32::MIN.into()) as f64, high.min(i32::MAX.into()) as f64),
        None => (f64::NEG_INFINITY, f64::INFINITY),
    };
    let (reduction, op, neutral) = match call.text("reduction", "none") {
        "add" => ("ReduceSum", "Add", 0.0),
        "mul" => ("ReduceProd", "Mul", 1.0),
        "max" => ("ReduceMax", "Max", low),
        "min" => ("ReduceMin", "Min", high),
        "none" => {
            let order = updates.length(axis).range().before(after);
            let last = hits.select(order, -1.0).collapse("ReduceMax", &[axis + 1]);
            let newest = updates.gather_elements(axis, last.binary("Max", 0.0));
            return Ok(last.binary("Less", 0.0).select(data, newest));
        }
        _ => return obstacle("has a reduction that ONNX does not define"),
    };
    let all = hits.select(updates.unsqueeze(&[axis]), neutral).collapse(reduction, &[axis + 1]);
    Ok(data.binary(op, all))
}

pub fn elements<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (data, axis) = (call.input(0), call.axis(0)?);
    let (mut indices, mut updates) = (call.input(1).unwrapped(data.length(axis)), call.input(2));
    // Along the other axes they may stop short of the data.
    for other in (0..data.rank()?).filter(|&other| other != axis) {
        if !data.dim(other)?.same(&indices.dim(other)?) {
            let missing = data.lengths([other]) - indices.lengths([other]);
            let amounts = call.walk.concat(&[call.walk.ints(&[0]), missing], 0);
            indices = (indices + 1.0).pad(other, amounts, 0.0) - 1.0;
            updates = updates.pad(other, amounts, 0.0);
        }
    }
    Ok(combine(call, [data, indices, updates], axis)?.into())
}

pub fn blocks<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, data, depth) = (call.walk, call.input(0), call.input(1).fixed(-1)?);
    if depth > data.rank()? {
        return obstacle("has more coordinates than its data has axes");
    }
    let coordinates = call.input(1).reshape_to(&[-1, depth]);
    let row = (0..depth).fold(walk.int(0), |row, axis| {
        let length = data.length(axis);
        row * length + coordinates.slice(1, axis, axis + 1).unwrapped(length)
    });
    let rows = |x: Value<'w>, axis: i64| walk.op("Flatten", &[x]).with("axis", axis).one();
    let updates = rows(call.input(2), call.input(1).rank()? - 1);
    Ok(combine(call, [rows(data, depth), row, updates], 0)?.reshape(data.shape()).into())
}

/// `TensorScatter`, which writes new rows into a cache of keys or values.
pub fn into_cache<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (cache, update, axis) = (call.input(0), call.input(1), call.axis(-2)?);
    let (rank, starts) = (cache.rank()?, call.optional(2).map(|it| it.cast(DataType::I64)));
    let mut places = update
        .length(axis)
        .range()
        .before(rank - 1 - axis)
        .plus(starts.map(|it| it.before(rank - 1)));
    if call.text("mode", "linear") == "circular" {
        places = places.binary("Mod", cache.length(axis));
    }
    let inputs = [cache, places.expand(update.shape()), update];
    Ok(call.walk.op("ScatterElements", &inputs).with("axis", axis).all())
}
