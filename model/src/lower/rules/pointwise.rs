//! Activations, and other operations on single elements.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::DataType;
use crate::infer::known;
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

/// In the order in which PyTorch writes it, since that is the pattern that TensorRT fuses.
pub fn gelu<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    let curve = match call.text("approximate", "none") {
        "tanh" => ((x + x * (x * x) * 0.044715) * (2.0 / PI).sqrt()).unary("Tanh"),
        _ => (x / FRAC_1_SQRT_2.recip()).unary("Erf"),
    };
    Ok((x * (curve + 1.0) * 0.5).into())
}

pub fn mish<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    Ok((x * x.unary("Softplus").unary("Tanh")).into())
}

pub fn hard_swish<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    let gate = call.walk.op("HardSigmoid", &[x]).with("alpha", 1.0 / 6.0).with("beta", 0.5);
    Ok((x * gate.one()).into())
}

pub fn swish<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, usual) = (call.input(0), if call.op() == "QuickGelu" { 1.702 } else { 1.0 });
    let alpha = call.float("alpha", usual);
    Ok((x * if alpha == 1.0 { x } else { x * alpha }.unary("Sigmoid")).into())
}

/// `GeGLU` and `SwiGLU`.
pub fn gated<'w>(call: &Call<'w>) -> Outputs<'w> {
    let gate = if call.op() == "GeGLU" { "Gelu" } else { "Swish" };
    let [a, b] = [0, 1].map(|index| call.input(index).widened());
    Ok((call.again_as(gate, &[a]).one() * b).cast(call.input(0).data_type()).into())
}

pub fn celu<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, alpha) = (call.input(0), call.float("alpha", 1.0));
    Ok((x.binary("Max", 0.0) + (((x / alpha).unary("Exp") - 1.0) * alpha).binary("Min", 0.0))
        .into())
}

pub fn shrink<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, bias, limit) = (call.input(0), call.float("bias", 0.0), call.float("lambd", 0.5));
    let above = x.binary("Greater", limit).select(x - bias, 0.0);
    Ok(x.binary("Less", -limit).select(x + bias, above).into())
}

pub fn is_infinite<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    Ok(match ["detect_negative", "detect_positive"].map(|name| call.int(name, 1) != 0) {
        [true, true] => x.unary("Abs").binary("Equal", f64::INFINITY),
        [true, false] => x.binary("Equal", f64::NEG_INFINITY),
        [false, true] => x.binary("Equal", f64::INFINITY),
        [false, false] => x.binary("Less", x),
    }
    .into())
}

/// The input that is a lone infinity, and its sign.
fn infinity(call: &Call) -> Option<(usize, f32)> {
    (0..2).find_map(|index| {
        let x = call.input(index);
        let lone = x.dims().ok()?.iter().all(|dim| dim.is(1)) && x.data_type().is_float();
        let value = *lone.then(|| x.tensor())??.to_f32().ok()?.first()?;
        value.is_infinite().then_some((index, value.signum()))
    })
}

pub fn has_infinity(call: &Call) -> bool {
    infinity(call).is_some()
}

/// TensorRT 8.5 finds nothing equal to an infinity.
pub fn beyond_largest<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (index, sign) = known(infinity(call))?;
    let x = call.input(1 - index).cast(DataType::F32);
    let shape = vec![1; call.input(index).rank()? as usize];
    let largest = x.like(f64::from(sign * f32::MAX)).reshape_to(&shape);
    Ok(x.binary(if sign > 0.0 { "Greater" } else { "Less" }, largest).into())
}

pub fn exclusive_or<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (a, b) = (call.input(0), call.input(1));
    Ok(a.binary("Or", b).binary("And", a.binary("And", b).unary("Not")).into())
}

pub fn modulo<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (a, b) = (call.input(0).widened(), call.input(1).widened());
    let mut quotient = a / b;
    if a.data_type().is_float() {
        quotient = quotient.unary("Abs").unary("Floor") * quotient.unary("Sign");
    }
    let mut rest = a - quotient * b;
    // So far it has the sign of the dividend, and without `fmod` it takes that of the divisor.
    if !call.flag("fmod") {
        let opposed = |x: Value<'w>, y: Value<'w>| {
            x.binary("Less", 0.0).binary("And", y.binary("Greater", 0.0))
        };
        rest = opposed(rest, b).binary("Or", opposed(b, rest)).select(rest + b, rest);
    }
    Ok(rest.cast(call.input(0).data_type()).into())
}

pub fn cast_like<'w>(call: &Call<'w>) -> Outputs<'w> {
    match call.input(1).data_type() {
        DataType::Other => obstacle("casts to a type that is not known in advance"),
        to => Ok(call.again_as("Cast", &[call.input(0)]).with("to", to).all()),
    }
}

pub fn bernoulli<'w>(call: &Call<'w>) -> Outputs<'w> {
    let chances = call.input(0);
    let draws = call.again_as("RandomUniformLike", &[chances]).without(&["dtype"]).one();
    Ok(draws.binary("Less", chances).cast(call.infer(|site| site.output_types())[0]).into())
}

/// The three windows for spectrograms, which are sums of cosines.
pub fn window<'w>(call: &Call<'w>) -> Outputs<'w> {
    let size = call.input(0).scalar();
    let period = size.cast(DataType::F32) - if call.int("periodic", 1) == 0 { 1.0 } else { 0.0 };
    let cosine =
        |turns: f64| (size.range().cast(DataType::F32) * (2.0 * PI * turns) / period).unary("Cos");
    let y = match call.op() {
        "BlackmanWindow" => cosine(1.0) * -0.5 + cosine(2.0) * 0.08 + 0.42,
        "HannWindow" => cosine(1.0) * -0.5 + 0.5,
        _ if call.walk.source_opset < 29 => cosine(1.0) * (-21.0 / 46.0) + 25.0 / 46.0,
        _ => cosine(1.0) * -call.float("beta", 0.46) + call.float("alpha", 0.54),
    };
    Ok(y.cast(DataType::from_code(call.int("output_datatype", 1))).into())
}

/// `Clip`, `Relu`, `Abs` and `Sign`, from maxima and minima.
pub fn by_extremes<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    Ok(match call.op() {
        "Relu" => x.binary("Max", 0.0),
        "Abs" => x.binary("Max", x.like(0.0) - x),
        "Sign" => x.clamp(-1.0, 1.0),
        _ => {
            let x = call.optional(1).map_or(x, |low| x.binary("Max", low));
            call.optional(2).map_or(x, |high| x.binary("Min", high))
        }
    }
    .into())
}

pub fn is_training(call: &Call) -> bool {
    call.optional(2).is_some_and(|mode| !matches!(mode.int(), Ok(0)))
        && call.input(1).fact(|ratio| ratio.floats() != Some(vec![0.0]))
}

/// Outside training it passes everything on, and its mask is wholly set.
pub fn dropout<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    Ok(vec![x, call.walk.int(1).cast(DataType::Bool).expand(x.shape())])
}

pub fn gemm<'w>(call: &Call<'w>) -> Outputs<'w> {
    let turned = |index, flag| {
        let operand: Value = call.input(index);
        if call.flag(flag) && !matches!(operand.rank(), Ok(1)) {
            operand.transpose(&[1, 0])
        } else {
            operand
        }
    };
    let scaled = |x: Value<'w>, name| match call.float(name, 1.0) {
        1.0 => x,
        factor if x.data_type().is_integer() => {
            (x.cast(DataType::F64) * factor).cast(x.data_type())
        }
        factor => x * factor,
    };
    let product = scaled(turned(0, "transA").binary("MatMul", turned(1, "transB")), "alpha");
    let bias = call.optional(2).filter(|_| call.float("beta", 1.0) != 0.0);
    Ok(product.plus(bias.map(|bias| scaled(bias, "beta"))).into())
}
