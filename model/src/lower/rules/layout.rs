//! Shapes, and the operations that move elements.

use crate::infer::{self, Num, Rule, known};
use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;
use crate::{DataType, Tensor};

pub fn has_range(call: &Call) -> bool {
    call.int("start", 0) != 0 || call.node.int("end").is_some()
}

pub fn shape_range<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.input(0).shape().slice(0, call.int("start", 0), call.int("end", END).min(END)).into())
}

pub fn fill<'w>(call: &Call<'w>) -> Outputs<'w> {
    let value = match call.node.attribute("value") {
        Some(value) => {
            known(value.tensor.as_ref().and_then(|it| it.to_tensor().ok()?.reshape([]).ok()))?
        }
        None => Tensor::scalar(0_f32),
    };
    Ok(call.walk.constant(value).expand(call.input(0)).into())
}

pub fn flatten<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, rank) = (call.input(0), call.input(0).rank()?);
    let axis = call.int("axis", 1);
    Ok(x.reshape_to(if axis == 0 || axis == -rank { &[1, -1] } else { &[-1, 1] }).into())
}

pub fn is_flat_and_moved(call: &Call) -> bool {
    call.input(0).rank().is_ok_and(|rank| rank < 2 || rank == 2 && call.int("axis", 1).abs() != 1)
}

pub fn has_literal_zero(call: &Call) -> bool {
    let has_zero = |fact: &infer::Fact| fact.values.iter().flatten().any(|length| length.is(0));
    call.flag("allowzero") && call.input(1).fact(has_zero)
}

pub fn empty_reshape<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.input(0).like(0.0).expand(call.input(1)).into())
}

/// Whether an input after the first, or any of a `Concat`, has no elements.
pub fn has_empty_operand(call: &Call) -> bool {
    let (inputs, is_empty) = (call.inputs(), |x: &Value| x.fact(|fact| fact.is_empty()));
    match call.op() {
        "Concat" => inputs.iter().any(is_empty) && !inputs.iter().all(is_empty),
        _ => inputs.get(1).is_some_and(is_empty),
    }
}

pub fn without_empty_operand<'w>(call: &Call<'w>) -> Outputs<'w> {
    let mut inputs = call.inputs();
    inputs.retain(|x| !x.fact(|fact| fact.is_empty()));
    Ok(match call.op() {
        "Concat" => call.walk.concat(&inputs, call.int("axis", 0)),
        "Reshape" => call.input(0).scalar(),
        _ => call.input(0),
    }
    .into())
}

pub fn squeeze_ones<'w>(call: &Call<'w>) -> Outputs<'w> {
    let Some(shape) = call.input(0).fact(|fact| fact.fixed_shape()) else {
        return obstacle("drops a dynamic axis or keeps it, according to its length");
    };
    let ones = (0..).zip(shape).filter(|&(_, length)| length == 1).map(|(axis, _)| axis);
    Ok(call.input(0).squeeze(&Vec::from_iter(ones)).into())
}

/// The axes of a `Transpose` that are not known to have a length of 1, in their new order.
fn long_axes(call: &Call) -> Rule<Vec<usize>> {
    let (dims, order) = (call.input(0).dims()?, call.infer(|site| site.permutation())?);
    Ok(order.into_iter().filter(|&axis| !dims[axis].is(1)).collect())
}

pub fn moves_nothing(call: &Call) -> bool {
    long_axes(call).is_ok_and(|axes| axes.is_sorted())
        && !call.input(0).fact(|fact| fact.is_empty())
}

pub fn transpose_as_reshape<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, order, long) =
        (call.input(0), call.infer(|site| site.permutation())?, long_axes(call)?);
    if order.is_sorted() {
        return Ok(x.into());
    } else if let Some(shape) = x.fact(|fact| fact.fixed_shape()) {
        return Ok(x
            .reshape_to(&Vec::from_iter(order.iter().map(|&axis| shape[axis] as i64)))
            .into());
    }
    let ones = (0..).zip(order).filter(|(_, from)| !long.contains(from));
    let (new, mut old): (Vec<i64>, Vec<i64>) = ones.map(|(to, from)| (to, from as i64)).unzip();
    old.sort_unstable();
    Ok(x.squeeze(&old).unsqueeze(&new).into())
}

pub fn will_move_nothing(call: &Call) -> bool {
    let (Some(facts), Ok(order)) = (&call.walk.at_run_time, call.infer(|site| site.permutation()))
    else {
        return false;
    };
    let dims = call.node.outputs.first().and_then(|name| facts.get(name).shape.as_ref());
    dims.is_some_and(|dims| {
        order.iter().zip(dims).filter(|(_, dim)| !dim.is(1)).map(|it| it.0).is_sorted()
    })
}

pub fn transpose_by_shape<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, order) = (call.input(0), call.infer(|site| site.permutation())?);
    Ok(x.reshape(x.lengths(order.into_iter().map(|axis| axis as i64))).into())
}

pub fn may_be_uneven(call: &Call) -> bool {
    let parts = Num::from(call.node.outputs.len() as i64);
    let length = call.input(0).dim(call.int("axis", 0));
    // Before opset 18 the parts have to be equal.
    call.optional(1).is_none()
        && call.walk.source_opset >= 18
        && !length.is_ok_and(|it| it.over(&parts).is_some())
}

pub fn split_by_slices<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, x, axis) = (call.walk, call.input(0), call.int("axis", 0));
    let count = call.node.outputs.len() as f64;
    let even = (x.lengths([axis]) + (count - 1.0)) / count;
    let mut start = walk.ints(&[0]);
    let part = |index: i64| {
        let length = call.optional(1).map_or(even, |lengths| lengths.slice(0, index, index + 1));
        let end = start + length;
        x.slice_between(axis, std::mem::replace(&mut start, end), end)
    };
    Ok((0..count as i64).map(part).collect())
}

/// With a value for each axis of the first input: from `values` for those in `axes`, and else from
/// `defaults`. Both hold `lists` such lists, one after another.
pub fn for_all_axes<'w>(
    [values, defaults]: [Value<'w>; 2],
    axes: &[usize],
    [rank, lists]: [usize; 2],
) -> Value<'w> {
    let source = |at: usize| match axes.iter().position(|&axis| axis == at % rank) {
        Some(place) => (rank * lists + at / rank * axes.len() + place) as i64,
        None => at as i64,
    };
    let order = values.walk.ints(&Vec::from_iter((0..rank * lists).map(source)));
    values.walk.concat(&[defaults, values], 0).gather(0, order)
}

pub fn pad_all_axes<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (rank, axes) = (call.input(0).rank()? as usize, call.infer(|site| site.axes(3))?);
    let pads = for_all_axes([call.input(1), call.walk.ints(&vec![0; 2 * rank])], &axes, [rank, 2]);
    Ok(call.again(&[call.input(0), pads, call.input(2)]).all())
}

/// TensorRT 8.2 reads an integer fill value as a float, which is right for 0 alone.
pub fn pad_with_zero<'w>(call: &Call<'w>) -> Outputs<'w> {
    let fill = call.input(2).scalar();
    Ok((call.again(&[call.input(0) - fill, call.input(1)]).one() + fill).into())
}

pub fn crops(call: &Call) -> bool {
    call.input(1).ints().is_ok_and(|pads| pads.iter().any(|&amount| amount < 0))
}

pub fn crop_and_pad<'w>(call: &Call<'w>) -> Outputs<'w> {
    let pads = call.input(1).ints()?;
    let (before, after) = pads.split_at(pads.len() / 2);
    let crop = |x: Value<'w>| {
        let sides = (0..).zip(before.iter().zip(after)).filter(|(_, (a, b))| **a.min(b) < 0);
        sides.fold(x, |x, (axis, (&before, &after))| {
            x.slice(axis, before.saturating_neg().max(0), if after < 0 { after } else { END })
        })
    };
    let pad = |x| call.again(&[x, call.input(1).binary("Max", 0.0), call.input(2)]).one();
    // A constant may be cropped again from the other side, and the other modes copy what is left.
    let (x, is_constant) = (call.input(0), call.text("mode", "constant") == "constant");
    Ok(if is_constant { crop(pad(x)) } else { pad(crop(x)) }.into())
}

/// The modes that take their values from the data, by the index of each.
pub fn pad_by_index<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (mut x, pads, rank) = (call.input(0), call.input(1), call.input(0).rank()?);
    for axis in 0..rank {
        let [before, after] = [axis, axis + rank].map(|at| pads.gather(0, call.walk.int(at)));
        if matches!((before.int(), after.int()), (Ok(0), Ok(0))) {
            continue;
        }
        let length = x.length(axis);
        let index = (length + before + after).range() - before;
        x = x.gather(
            axis,
            match call.text("mode", "") {
                "wrap" => index.binary("Mod", length),
                "edge" => index.clamp(0.0, length - 1.0),
                _ => {
                    let period = (length * 2.0 - 2.0).binary("Max", 1.0);
                    let index = index.binary("Mod", period);
                    index.binary("Min", period - index)
                }
            },
        );
    }
    Ok(x.into())
}

pub fn center_crop_pad<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (mut x, sizes) = (call.input(0), call.input(1).cast(DataType::I64));
    for (place, axis) in (0..).zip(call.infer(|site| site.axes(usize::MAX))?) {
        let (axis, size) = (axis as i64, sizes.slice(0, place, place + 1));
        let excess = x.lengths([axis]) - size;
        let (start, missing) = (excess.binary("Max", 0.0) / 2.0, (-excess).binary("Max", 0.0));
        let amounts = call.walk.concat(&[missing / 2.0, missing - missing / 2.0], 0);
        x = x.slice_between(axis, start, start + size).pad(axis, amounts, 0.0);
    }
    Ok(x.into())
}

/// The parsers get their zeros by multiplying the data with 0, which gives NaN for an infinity.
pub fn masks_infinities(call: &Call) -> bool {
    let is_infinite =
        |tensor: Tensor| tensor.floats().is_some_and(|all| all.iter().any(|x| x.is_infinite()));
    let mut x = call.input(0);
    while let Some(copy) = x.origin(&["Cast", "Expand", "Reshape", "Tile", "Unsqueeze"]) {
        x = copy.input(0);
    }
    let filled = || {
        x.origin(&["ConstantOfShape"])?.node.attribute("value")?.tensor.as_ref()?.to_tensor().ok()
    };
    x.tensor().or_else(filled).is_some_and(is_infinite)
}

pub fn triangle<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    let rows = x.length(-2).range().before(1).plus(call.optional(1).map(Value::scalar));
    let side = if call.flag("upper") { "Less" } else { "Greater" };
    Ok(x.length(-1).range().binary(side, rows).select(x.like(0.0), x).into())
}

/// `SpaceToDepth` with the channels outermost.
pub fn space_to_depth<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, block) = (call.input(0), call.walk.ints(&[call.int("blocksize", 1)]));
    let [batch, channels, height, width] = [0, 1, 2, 3].map(|axis| x.lengths([axis]));
    let (height, width) = (height / block, width / block);
    let tiles = x.reshape(call.walk.concat(&[batch, channels, height, block, width, block], 0));
    let shape = call.walk.concat(&[batch, channels * block * block, height, width], 0);
    Ok(tiles.transpose(&[0, 1, 3, 5, 2, 4]).reshape(shape).into())
}

pub fn is_summed(call: &Call) -> bool {
    call.walk.settings.summed.contains(call.node.label()) && call.input(0).rank().is_ok()
}

pub fn sum_of_padded<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, axis, parts) = (call.walk, call.axis(0)?, call.inputs());
    let lengths = Vec::from_iter(parts.iter().map(|part| part.lengths([axis])));
    let total = |lengths: &[Value<'w>]| lengths.iter().fold(walk.ints(&[0]), |sum, &it| sum + it);
    let padded = parts.iter().enumerate().map(|(index, part)| {
        let amounts = [total(&lengths[..index]), total(&lengths[index + 1..])];
        part.pad(axis, walk.concat(&amounts, 0), 0.0)
    });
    Ok(walk.op("Sum", &Vec::from_iter(padded)).all())
}
