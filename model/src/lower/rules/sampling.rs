//! `GridSample` in any number of dimensions, by gathers, and `AffineGrid`.

use super::resize::cubic;
use crate::DataType;
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

/// The index and the weight of each sample that a coordinate from -1 to 1 takes along one axis.
fn taps<'w>(call: &Call<'w>, coordinate: Value<'w>, length: Value<'w>) -> Vec<[Value<'w>; 2]> {
    let (count, is_aligned) = (length.cast(DataType::F32), call.flag("align_corners"));
    let last = count - 1.0;
    let span = if is_aligned { last } else { count };
    let start = if is_aligned { 0.0 } else { -0.5 };
    let mut x = (coordinate + 1.0) * span * 0.5 + start;
    let (mode, padding) = (call.text("mode", "bilinear"), call.text("padding_mode", "zeros"));
    let reflect = |x: Value<'w>| {
        let (offset, period) = (x - start, (span * 2.0).binary("Max", 1.0));
        (offset - (offset / period).unary("Round") * period).unary("Abs") + start
    };
    if padding == "reflection" {
        x = reflect(x);
    }
    let floor = x.unary("Floor");
    let samples = match mode {
        "nearest" => vec![(x.unary("Round"), x.like(1.0))],
        "bicubic" => {
            (-1..=2).map(f64::from).map(|at| (floor + at, cubic(x - floor - at, -0.75))).collect()
        }
        _ => vec![(floor, floor + 1.0 - x), (floor + 1.0, x - floor)],
    };
    let tap = |(place, weight): (Value<'w>, Value<'w>)| {
        let place = if padding == "reflection" { reflect(place) } else { place };
        let inside = place.clamp(0.0, last);
        let weight = if padding == "zeros" {
            inside.binary("Equal", place).select(weight, 0.0)
        } else {
            weight
        };
        [inside.cast(DataType::I32), weight]
    };
    samples.into_iter().map(tap).collect()
}

pub fn grid_sample<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, x, grid) = (call.walk, call.input(0), call.input(1));
    let axes @ 1..=4 = x.rank()? - 2 else { return obstacle("samples along more than four axes") };
    let points = grid.cast(DataType::F32).reshape_to(&[0, 1, -1, axes]);
    let mut corners: Vec<[Value; 2]> = Vec::new();
    for axis in 0..axes {
        // The grid has its coordinates in the reverse order of the axes.
        let (coordinate, length) =
            (points.gather(3, walk.int(axes - 1 - axis)), x.length(axis + 2));
        let (taps, length) = (taps(call, coordinate, length), length.cast(DataType::I32));
        let extend = |&[at, share]: &[Value<'w>; 2]| {
            taps.iter().map(move |&[index, weight]| [at * length + index, share * weight])
        };
        corners = if axis == 0 { taps.clone() } else { corners.iter().flat_map(extend).collect() };
    }
    let pixels =
        if x.data_type().is_float() { x } else { x.cast(DataType::F32) }.reshape_to(&[0, 0, -1]);
    let shape = walk.concat(&[x.lengths([0, 1]), points.lengths([2])], 0);
    let term = |[at, share]: [Value<'w>; 2]| {
        pixels.gather_elements(2, at.expand(shape)) * share.cast(pixels.data_type())
    };
    let sum = corners.into_iter().map(term).reduce(|a, b| a + b).unwrap_or(pixels);
    let shape = walk.concat(&[x.lengths([0, 1]), grid.lengths(1..=axes)], 0);
    Ok(sum.reshape(shape).cast(x.data_type()).into())
}

/// It sums products of elements, since a matrix product would round the coordinates to TF32.
pub fn affine_grid<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (theta, sizes) = (call.input(0).widened(), call.input(1));
    let axes @ 2..=3 = sizes.fixed(0)? - 2 else {
        return obstacle("is for neither pictures nor volumes");
    };
    let column = |at| theta.gather(2, call.walk.int(at)).unsqueeze(&Vec::from_iter(1..=axes));
    let mut grid = column(axes);
    for axis in 0..axes {
        let size = sizes.gather(0, call.walk.int(axis + 2));
        let [index, count] = [size.range(), size].map(|x| x.cast(theta.data_type()));
        let coordinates = match call.flag("align_corners") {
            true => index * 2.0 / (count - 1.0).binary("Max", 1.0) - 1.0,
            false => (index * 2.0 + 1.0) / count - 1.0,
        };
        grid = grid + column(axes - 1 - axis) * coordinates.before(axes - axis);
    }
    Ok(grid.cast(call.input(0).data_type()).into())
}
