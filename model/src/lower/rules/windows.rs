//! Pooling and convolution, from one strided slice for each place in the window.

use crate::infer::{Rule, known};
use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;

/// The most places in a window that are written out.
const MOST_TAPS: i64 = 1024;

/// How a window moves along one axis.
struct Slide {
    axis: i64,
    taps: i64,
    stride: i64,
    dilation: i64,
    pads: [i64; 2],
    /// The further padding behind, for a last window that `ceil_mode` adds.
    overhang: i64,
}

impl Slide {
    fn all(call: &Call, kernel: &[i64]) -> Rule<Vec<Self>> {
        let get = |name, index: usize, default| match call.node.ints(name) {
            Some(list) => known(list.get(index).copied().filter(|&x| (default..END).contains(&x))),
            None => Ok(default),
        };
        let slide = |(index, &taps): (usize, &i64)| {
            if !(1..=MOST_TAPS).contains(&taps) {
                return obstacle(&format!("has a window of more than {MOST_TAPS} places"));
            }
            let (axis, stride, dilation) =
                (index as i64 + 2, get("strides", index, 1)?, get("dilations", index, 1)?);
            let reach = (taps - 1) * dilation;
            let mut pads = [get("pads", index, 0)?, get("pads", index + kernel.len(), 0)?];
            let mut overhang = 0;
            if call.node.has_same_padding() {
                let rest = if stride == 1 { 0 } else { (call.input(0).fixed(axis)? - 1) % stride };
                let total = (reach - rest).max(0);
                let before = (total + i64::from(call.text("auto_pad", "") == "SAME_LOWER")) / 2;
                pads = [before, total - before];
            } else if call.flag("ceil_mode") {
                // No window starts in the padding.
                overhang = (stride - 1).min(reach - pads[1]).max(0);
            }
            Ok(Self { axis, taps, stride, dilation, pads, overhang })
        };
        kernel.iter().enumerate().map(slide).collect()
    }

    /// `fills` are for the padding and for the overhang.
    fn slices<'w>(&self, mut x: Value<'w>, fills: [f64; 2]) -> Vec<Value<'w>> {
        for (amounts, fill) in [self.pads, [0, self.overhang]].into_iter().zip(fills) {
            if amounts != [0, 0] {
                x = x.pad(self.axis, x.walk.ints(&amounts), fill);
            }
        }
        let slice = |tap: i64| {
            let rest = (self.taps - 1 - tap) * self.dilation;
            x.strided(
                self.axis,
                tap * self.dilation,
                if rest == 0 { END } else { -rest },
                self.stride,
            )
        };
        (0..self.taps).map(slice).collect()
    }
}

pub fn is_dilated(call: &Call) -> bool {
    call.node.ints("dilations").is_some_and(|all| all.iter().any(|&step| step != 1))
}

pub fn has_uneven_pads(call: &Call) -> bool {
    let pads = call.node.ints("pads").unwrap_or_default();
    let (before, after) = pads.split_at(pads.len() / 2);
    before
        .iter()
        .zip(after)
        .any(|(before, after)| !(0..=1).contains(&after.saturating_sub(*before)))
}

pub fn may_overshoot(call: &Call) -> bool {
    let overshoots = |slide: &Slide| {
        let length = call.input(0).fixed(slide.axis).map(|length| length + slide.pads[0]);
        let span = |length| length + slide.pads[1] - (slide.taps - 1) * slide.dilation - 1;
        let last_start = |length| (span(length) + slide.stride - 1) / slide.stride * slide.stride;
        length.map_or(slide.overhang < slide.stride - 1, |length| last_start(length) >= length)
    };
    let slides = Slide::all(call, call.node.ints("kernel_shape").unwrap_or_default());
    call.flag("ceil_mode")
        && !call.node.has_same_padding()
        && slides.is_ok_and(|all| all.iter().any(overshoots))
}

pub fn pooling<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, slides) = (call.input(0), Slide::all(call, known(call.node.ints("kernel_shape"))?)?);
    let along = |slide: &Slide, x: Value<'w>, op: &str, fills: [f64; 2]| {
        slide.slices(x, fills).into_iter().reduce(|a, b| a.binary(op, b)).unwrap_or(x)
    };
    let pool = |x, op, fill| slides.iter().fold(x, |x, slide| along(slide, x, op, [fill; 2]));
    let y = match call.op() {
        "MaxPool" => pool(
            x,
            "Max",
            x.data_type().integer_range().map_or(f64::NEG_INFINITY, |it| it.0 as f64),
        ),
        "LpPool" => {
            let power = call.int("p", 2) as f64;
            pool(x.widened().unary("Abs").binary("Pow", power), "Add", 0.0)
                .binary("Pow", power.recip())
        }
        _ => slides.iter().fold(pool(x.widened(), "Add", 0.0), |sum, slide| {
            let ones = sum.like(1.0).expand(x.lengths([slide.axis]));
            let fills = [call.flag("count_include_pad").into(), 0.0];
            let counts = along(&Slide { axis: 0, ..*slide }, ones, "Add", fills);
            sum / counts.before(slides.len() as i64 + 1 - slide.axis)
        }),
    };
    Ok(y.cast(x.data_type()).into())
}

pub fn has_computed_weights(call: &Call) -> bool {
    !call.input(1).is_constant() && call.input(1).origin(&["DequantizeLinear"]).is_none()
}

pub fn bias_apart<'w>(call: &Call<'w>) -> Outputs<'w> {
    let y = call.again(&[call.input(0), call.input(1)]).one();
    Ok((y + call.input(2).before(call.input(1).rank()? - 2)).into())
}

/// A convolution as the product of its kernels with the patches of its input.
pub fn by_patches<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (walk, x, weights, groups) =
        (call.walk, call.input(0), call.input(1), call.int("group", 1));
    let rank = weights.rank()?;
    let kernel = (2..rank).map(|axis| weights.fixed(axis)).collect::<Rule<Vec<_>>>()?;
    let mut taps = vec![x];
    for slide in Slide::all(call, &kernel)? {
        if taps.len() as i64 * slide.taps > MOST_TAPS {
            return obstacle(&format!("has a window of more than {MOST_TAPS} places"));
        }
        taps = taps.into_iter().flat_map(|x| slide.slices(x, [0.0; 2])).collect();
    }
    let shape = walk.concat(&[x.lengths([0]), weights.lengths([0]), taps[0].lengths(2..rank)], 0);
    let depth = weights.fixed(1)? * taps.len() as i64;
    let taps: Vec<Value> = taps.into_iter().map(|tap| tap.reshape_to(&[0, 0, 1, -1])).collect();
    let patches = walk.concat(&taps, 2).reshape_to(&[0, groups, depth, -1]);
    let y = weights.reshape_to(&[groups, -1, depth]).binary("MatMul", patches).reshape(shape);
    Ok(y.plus(call.optional(2).map(|bias| bias.before(rank - 2))).into())
}
