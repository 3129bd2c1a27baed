//! Layers that work on each element alone.

use super::Tops;
use crate::caffe::fault::ensure;
use crate::caffe::fill::Fill;
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};
use crate::{DataType, Value};

pub(super) fn plain(layer: &mut Layer, operation: &str) -> Tops {
    let x = layer.bottom()?;
    layer.fields(if operation == "Tanh" { "tanh_param" } else { "sigmoid_param" })?;
    let power = if operation == "Abs" { x.power } else { 0.35 };
    Ok(vec![x.like(layer.graph.op(operation, [x.value])).with_power(power)])
}

fn leaky(layer: &mut Layer, x: Value, slope: f32) -> Value {
    if slope == 0.0 {
        return layer.graph.relu(x);
    }
    layer.graph.node("LeakyRelu", [x]).attribute("alpha", slope).add()
}

fn clamp(layer: &mut Layer, x: Value, min: f32, max: f32) -> Value {
    let (min, max) = (layer.graph.scalar(min), layer.graph.scalar(max));
    layer.graph.op("Clip", [x, min, max])
}

pub(super) fn relu(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let slope = layer.fields("relu_param")?.or("negative_slope", 0.0)?;
    let power = x.rectified + (x.power - x.rectified) * (1.0 + slope * slope) / 2.0;
    Ok(vec![Blob { power, rectified: power, ..x.like(leaky(layer, x.value, slope)) }])
}

pub(super) fn relu6(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    // Forks differ in where they keep the slope.
    let slope = layer.fields("relu_param")?.or("negative_slope", 0.0)?;
    let slope = layer.fields("relu6_param")?.or("negative_slope", slope)?;
    let y = if slope == 0.0 {
        clamp(layer, x.value, 0.0, 6.0)
    } else {
        let y = leaky(layer, x.value, slope);
        layer.with_scalar("Min", y, 6.0)
    };
    Ok(vec![x.like(y).with_power(x.power / 2.0)])
}

pub(super) fn prelu(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let channels = x.shape[x.axis(1)?];
    let shared = layer.fields("prelu_param")?.or("channel_shared", false)?;
    let slope = layer.take(&[if shared { 1 } else { channels }], Fill::near(0.25))?;
    let slope = layer.aligned("slope", slope, x, 1);
    Ok(vec![x.like(layer.graph.op("PRelu", [x.value, slope])).with_power(x.power * 0.53)])
}

pub(super) fn elu(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let alpha: f32 = layer.fields("elu_param")?.or("alpha", 1.0)?;
    let y = layer.graph.node("Elu", [x.value]).attribute("alpha", alpha).add();
    Ok(vec![x.like(y).with_power(x.power * 0.65)])
}

pub(super) fn clip(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("clip_param")?);
    let (min, max): (f32, f32) = (fields.required("min")?, fields.required("max")?);
    ensure!(min <= max, "`min` ({min}) is above `max` ({max})");
    Ok(vec![x.like(clamp(layer, x.value, min, max))])
}

pub(super) fn swish(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let beta = layer.fields("swish_param")?.or("beta", 1.0)?;
    let scaled = layer.linear(x.value, beta, 0.0);
    let gate = layer.graph.op("Sigmoid", [scaled]);
    Ok(vec![x.like(layer.graph.op("Mul", [x.value, gate])).with_power(x.power * 0.36)])
}

pub(super) fn threshold(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let threshold = layer.fields("threshold_param")?.or("threshold", 0.0)?;
    let above = layer.with_scalar("Greater", x.value, threshold);
    Ok(vec![x.like(layer.cast(above, DataType::F32)).with_power(0.5)])
}

/// `log(1 + exp(x))`, arranged as in Caffe so that the exponential cannot overflow.
pub(super) fn bnll(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let positive = layer.graph.relu(x.value);
    let tail = ["Abs", "Neg", "Softplus"].iter().fold(x.value, |y, op| layer.graph.op(op, [y]));
    Ok(vec![x.like(layer.graph.op("Add", [positive, tail]))])
}

fn scale_and_shift(fields: Fields) -> Result<(f32, f32), Fault> {
    Ok((fields.or("scale", 1.0)?, fields.or("shift", 0.0)?))
}

/// The natural logarithm of `base`, where -1 stands for e.
fn log_of_base(fields: Fields) -> Result<f32, Fault> {
    let base: f32 = fields.or("base", -1.0)?;
    ensure!(base == -1.0 || base > 0.0, "`base` must be positive or -1, not {base}");
    Ok(if base == -1.0 { 1.0 } else { base.ln() })
}

pub(super) fn exp(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("exp_param")?);
    let ((scale, shift), log) = (scale_and_shift(fields)?, log_of_base(fields)?);
    let exponent = layer.linear(x.value, scale * log, shift * log);
    Ok(vec![x.like(layer.graph.op("Exp", [exponent]))])
}

pub(super) fn log(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("log_param")?);
    let ((scale, shift), log) = (scale_and_shift(fields)?, log_of_base(fields)?);
    ensure!(log != 0.0, "`base` must not be 1");
    let inner = layer.linear(x.value, scale, shift);
    let natural = layer.graph.op("Log", [inner]);
    Ok(vec![x.like(layer.linear(natural, log.recip(), 0.0))])
}

pub(super) fn power(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("power_param")?);
    let ((scale, shift), power) = (scale_and_shift(fields)?, fields.or("power", 1.0)?);
    let base = layer.linear(x.value, scale, shift);
    let y = match power {
        1.0 => base,
        2.0 => layer.square(base),
        _ => layer.with_scalar("Pow", base, power),
    };
    Ok(vec![x.like(y).with_power((x.power * scale * scale + shift * shift).powf(power))])
}

pub(super) fn eltwise(layer: &mut Layer) -> Tops {
    let (first, fields) = (layer.first_of_equals()?, layer.fields("eltwise_param")?);
    fields.ignore(&["stable_prod_grad"]);
    let operation = fields.choice("operation", 0, &["PROD", "SUM", "MAX"])?.unwrap_or("SUM");
    let mut coefficients: Vec<f32> = fields.all("coeff")?;
    let (given, bottoms) = (coefficients.len(), layer.bottoms.len());
    ensure!(given == 0 || given == bottoms, "it has {bottoms} bottoms but {given} `coeff`");
    ensure!(given == 0 || operation != "PROD", "only a SUM takes `coeff`");
    // Caffe accepts coefficients for MAX, and does not apply them.
    if given == 0 || operation == "MAX" {
        coefficients = vec![1.0; bottoms];
    }
    let terms = layer.bottoms.iter().zip(coefficients);
    let powers = terms.clone().map(|(x, coefficient)| x.power * coefficient * coefficient);
    let (operation, power) = match operation {
        "PROD" => ("Mul", powers.product()),
        "MAX" => ("Max", powers.fold(0.0, f32::max)),
        _ => ("Add", powers.sum()),
    };
    let terms: Vec<_> = layer.prepare(|layer| {
        terms.map(|(x, coefficient)| layer.linear(x.value, coefficient, 0.0)).collect()
    });
    let y = terms[1..].iter().fold(terms[0], |y, &term| layer.graph.op(operation, [y, term]));
    let rectified = layer.bottoms.iter().map(|x| x.rectified).sum::<f32>().min(power);
    Ok(vec![Blob { power, rectified, ..first.like(y) }])
}
