//! `Resize`, one axis after another: by gathers, or with antialiasing by a matrix product.
//!
//! The indices and weights are computed in the graph, and fold into constants where sizes are fixed.

use std::ops::Add;

use super::layout::for_all_axes;
use super::types::whole;
use crate::DataType;
use crate::infer::{Num, Rule, known};
use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;

pub fn transform<'a>(call: &'a Call) -> &'a str {
    call.text("coordinate_transformation_mode", "half_pixel")
}

pub fn mode<'a>(call: &'a Call) -> &'a str {
    call.text("mode", "nearest")
}

pub fn keeps_aspect(call: &Call) -> bool {
    call.optional(3).is_some() && call.text("keep_aspect_ratio_policy", "stretch") != "stretch"
}

pub fn has_computed_scales(call: &Call) -> bool {
    call.optional(3).is_none() && !call.input(2).is_constant()
}

/// Whether a scale times a length may have a fraction, which the output's length then lacks.
pub fn may_round_size(call: &Call) -> bool {
    let (Some(scales), Ok(axes)) =
        (call.input(2).fact(|it| it.floats()), call.infer(|site| site.axes(usize::MAX)))
    else {
        return false;
    };
    let rounds = |(scale, axis): (f64, usize)| {
        let length = call.input(0).fixed(axis as i64).unwrap_or(1);
        (scale as f32 * length as f32).fract() != 0.0
    };
    call.optional(3).is_none() && scales.into_iter().zip(axes).any(rounds)
}

/// Whether it interpolates along more of the last axes than TensorRT does.
pub fn reaches_far(call: &Call) -> bool {
    let most = if mode(call) == "cubic" { 2 } else { 3 };
    let output = call.infer(|site| site.infer().0.pop()?.shape).unwrap_or_default();
    let input = call.input(0).dims().unwrap_or_default();
    mode(call) != "nearest" && input.iter().zip(&output).rev().skip(most).any(|(a, b)| a.differs(b))
}

pub fn over_all_axes<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, axes, mut inputs) =
        (call.input(0), call.infer(|site| site.axes(usize::MAX))?, call.inputs());
    let ones = call.input(2).like(1.0).expand(call.walk.ints(&[x.rank()?]));
    let (at, defaults) = if call.optional(3).is_some() { (3, x.shape()) } else { (2, ones) };
    inputs.resize(at + 1, call.walk.none());
    inputs[at] = for_all_axes([inputs[at], defaults], &axes, [x.rank()? as usize, 1]);
    inputs[1] = call.walk.none();
    Ok(call.again(&inputs).without(&["axes"]).all())
}

/// The length that a scale gives, in integers where that is exact, since TensorRT 8.2 computes no
/// shape from floats.
fn scaled<'w>(length: Value<'w>, scale: Value<'w>) -> Value<'w> {
    const UNIT: f64 = 4096.0;
    match scale.fact(|fact| fact.floats()).and_then(|mut all| all.pop()) {
        Some(scale) if (scale * UNIT).fract() == 0.0 && scale <= 16.0 => {
            length * (scale * UNIT) / UNIT
        }
        _ => (length.cast(DataType::F32) * scale).unary("Floor").cast(DataType::I64),
    }
}

/// Old exporters make sizes into scales, as `Concat([1, 1], sizes / lengths)`. This undoes that.
pub fn with_sizes<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, scales) = (call.input(0), call.input(2));
    let parts = scales.origin(&["Concat"]).map_or_else(|| vec![scales], |concat| concat.inputs());
    let (mut first, mut sizes) = (0, Vec::new());
    for part in parts {
        let count = part.fixed(0)?;
        let lengths = x.lengths(first..first + count);
        let values = |it: Value| it.fact(|fact| fact.values.clone()).unwrap_or_default();
        let is_ratio = |ratio: &Call| {
            let (own, theirs) = (values(lengths), values(ratio.input(1)));
            own.len() == theirs.len() && own.iter().zip(&theirs).all(|(a, b)| Num::same(a, b))
        };
        sizes.push(
            match part.origin(&["Div"]).filter(is_ratio).and_then(|ratio| whole(ratio.input(0))) {
                Some(size) => size,
                None if part.ints().is_ok() => lengths * part.cast(DataType::I64),
                None => return obstacle("has scales that are no ratio of sizes"),
            },
        );
        first += count;
    }
    let none = call.walk.none();
    Ok(call.again(&[x, none, none, call.walk.concat(&sizes, 0)]).all())
}

/// One axis, in scalars.
struct Stretch<'w> {
    axis: i64,
    length: Value<'w>,
    size: Value<'w>,
    scale: Value<'w>,
}

fn stretches<'w>(call: &Call<'w>) -> Rule<Vec<Stretch<'w>>> {
    let (x, float) = (call.input(0), |x: Value<'w>| x.cast(DataType::F32));
    let stretch = |(place, axis): (i64, usize)| {
        let (axis, length) = (axis as i64, x.length(axis as i64));
        let own = |list: Value<'w>| list.gather(0, call.walk.int(place));
        match call.optional(3).map(own) {
            Some(size) => Stretch { axis, length, size, scale: float(size) / float(length) },
            None => {
                let scale = own(call.input(2));
                Stretch { axis, length, size: scaled(length, scale), scale }
            }
        }
    };
    let mut all: Vec<Stretch> =
        (0..).zip(call.infer(|site| site.axes(usize::MAX))?).map(stretch).collect();
    let choose =
        if call.text("keep_aspect_ratio_policy", "") == "not_larger" { "Min" } else { "Max" };
    let common = all.iter().map(|it| it.scale).reduce(|a, b| a.binary(choose, b));
    if let Some(scale) = common.filter(|_| keeps_aspect(call)) {
        for it in &mut all {
            (it.scale, it.size) =
                (scale, (float(it.length) * scale + 0.5).unary("Floor").cast(DataType::I64));
        }
    }
    all.retain(|it| !matches!(it.scale.int(), Ok(1)));
    Ok(all)
}

/// Where in the input each element of the output lies.
fn positions<'w>(call: &Call<'w>, it: &Stretch<'w>) -> Rule<Value<'w>> {
    let [index, length, size] =
        [it.size.range(), it.length, it.size].map(|x| x.cast(DataType::F32));
    let centred = (index + 0.5) / it.scale - 0.5;
    Ok(match transform(call) {
        "half_pixel" => centred,
        "half_pixel_symmetric" => centred + (length - size / it.scale) * 0.5,
        "pytorch_half_pixel" => centred * (size - 1.0).binary("Min", 1.0),
        "align_corners" => index * (length - 1.0) / (size - 1.0).binary("Max", 1.0),
        "asymmetric" => index / it.scale,
        _ => return obstacle("has a coordinate transformation that ONNX does not define"),
    })
}

/// The weight of a sample at each of these distances, by Keys's cubic with the coefficient `a`.
pub fn cubic(distance: Value, a: f64) -> Value {
    let t = distance.unary("Abs").binary("Min", 2.0);
    let near = (t * (a + 2.0) - (a + 3.0)) * t * t + 1.0;
    t.binary("Less", 1.0).select(near, (((t - 5.0) * t + 8.0) * t - 4.0) * a)
}

fn filter<'w>(call: &Call<'w>, distances: Value<'w>) -> Value<'w> {
    match mode(call) {
        "cubic" => cubic(distances, call.float("cubic_coeff_a", -0.75)),
        _ => (-distances.unary("Abs") + 1.0).binary("Max", 0.0),
    }
}

/// With antialiasing: the share of each input element in each output, as `[size, length]`.
fn matrix<'w>(call: &Call<'w>, it: &Stretch<'w>, positions: Value<'w>) -> Value<'w> {
    // The filter reaches at most this far past either end.
    let margin = (it.length / it.size + 2.0) * 3.0;
    let places = (it.length + margin * 2.0).range() - margin;
    let distances = places.cast(DataType::F32) - positions.before(1);
    let weights = filter(call, distances * it.scale.binary("Min", 1.0));
    let [first, end] = [margin, margin + it.length].map(|x| x.unsqueeze(&[0]));
    let mut inside = weights.slice_between(1, first, end);
    if !call.flag("exclude_outside") {
        // What lies outside repeats the edge.
        let [zero, last] = [0, END].map(|bound| call.walk.ints(&[bound]));
        for (start, stop, edge) in
            [(zero, first, it.length.like(0.0)), (end, last, it.length - 1.0)]
        {
            let outside = weights.slice_between(1, start, stop).reduce("ReduceSum", &[1]);
            inside = inside + outside * it.length.range().binary("Equal", edge).cast(DataType::F32);
        }
    }
    inside / inside.reduce("ReduceSum", &[1])
}

fn interpolated<'w>(call: &Call<'w>, x: Value<'w>, it: &Stretch<'w>) -> Rule<Value<'w>> {
    let (positions, last) = (positions(call, it)?, x.rank()? - 1);
    let inside = |place: Value<'w>| place.cast(DataType::I64).clamp(0.0, it.length - 1.0);
    if mode(call) == "nearest" {
        let nearest = match call.text("nearest_mode", "round_prefer_floor") {
            "floor" => positions.unary("Floor"),
            "ceil" => positions.unary("Ceil"),
            "round_prefer_ceil" => (positions + 0.5).unary("Floor"),
            _ => (positions - 0.5).unary("Ceil"),
        };
        return Ok(x.gather(it.axis, inside(nearest)));
    }
    if call.flag("antialias") {
        let matrix = matrix(call, it, positions).cast(x.data_type());
        return match it.axis == last - 1 {
            true => Ok(matrix.binary("MatMul", x)),
            false => x
                .move_axis(it.axis, last)?
                .binary("MatMul", matrix.transpose(&[1, 0]))
                .move_axis(last, it.axis),
        };
    }
    let tap = |offset: i32| {
        let place = positions.unary("Floor") + f64::from(offset);
        let (index, weight) = (inside(place), filter(call, place - positions));
        let counts = || index.binary("Equal", place.cast(DataType::I64)).select(weight, 0.0);
        (index, if call.flag("exclude_outside") { counts() } else { weight })
    };
    let taps: Vec<_> = if mode(call) == "cubic" { -1..=2 } else { 0..=1 }.map(tap).collect();
    let total = known(taps.iter().map(|&(_, weight)| weight).reduce(Add::add))?;
    let term = |(index, weight): (Value<'w>, Value<'w>)| {
        x.gather(it.axis, index) * (weight / total).cast(x.data_type()).before(last - it.axis)
    };
    known(taps.into_iter().map(term).reduce(Add::add))
}

pub fn by_axis<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (mut x, own) = (call.input(0), call.input(0).data_type());
    if mode(call) != "nearest" && !own.is_float() {
        x = x.cast(DataType::F32);
    }
    let y = stretches(call)?.iter().rev().try_fold(x, |x, it| interpolated(call, x, it))?;
    Ok(y.cast(own).into())
}
