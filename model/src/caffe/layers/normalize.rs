//! Layers that divide each value by something of its neighbours.

use super::Tops;
use super::ops::count;
use super::pooling::average_around;
use crate::caffe::Layer;
use crate::caffe::fault::ensure;
use crate::caffe::fill::Fill;

/// The widest window that every TensorRT's own LRN takes.
const MAX_NATIVE_LRN: usize = 15;

pub(super) fn softmax(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let axis = x.axis(layer.fields("softmax_param")?.or("axis", 1)?)?;
    Ok(vec![
        x.like(layer.graph.softmax(x.value, axis as i64)).with_power(1.0 / x.shape[axis] as f32),
    ])
}

pub(super) fn lrn(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("lrn_param")?);
    let [batch, channels, height, width] = x.image()?;
    let size: usize = fields.or("local_size", 5)?;
    ensure!(size % 2 == 1, "`local_size` must be odd, not {size}");
    let (alpha, beta) = (fields.or("alpha", 1.0_f32)?, fields.or("beta", 0.75_f32)?);
    let k: f32 = fields.or("k", 1.0)?;
    let region = fields.choice("norm_region", 0, &["ACROSS_CHANNELS", "WITHIN_CHANNEL"])?;
    let within = region == Some("WITHIN_CHANNEL");

    // These are the ranges that TensorRT accepts.
    let native = size <= MAX_NATIVE_LRN
        && (f32::MIN_POSITIVE..=1e20).contains(&alpha)
        && (0.01..=1e5).contains(&beta)
        && (1e-5..=1e10).contains(&k);
    if native && !within {
        let node = layer.graph.node("LRN", [x.value]).attribute("size", size as i64);
        let node = node.attribute("alpha", alpha).attribute("beta", beta).attribute("bias", k);
        return Ok(vec![x.like(node.add())]);
    }

    // Scaling before squaring keeps the squares within FP16's range.
    let scaled = layer.linear(x.value, alpha.abs().sqrt(), 0.0);
    let squares = x.like(layer.square(scaled));
    let mean = if within {
        average_around(layer, &squares, [size, size])?
    } else {
        let columns = layer.reshape(&squares, &[batch, 1, channels, height * width]);
        let mean = columns.like(average_around(layer, &columns, [size, 1])?);
        layer.reshape(&mean, &x.shape).value
    };
    // Within a channel, Caffe does not use `k`.
    let base = layer.linear(mean, alpha.signum(), if within { 1.0 } else { k });
    let factor = layer.with_scalar("Pow", base, -beta);
    Ok(vec![x.like(layer.graph.op("Mul", [x.value, factor]))])
}

pub(super) fn mvn(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("mvn_param")?);
    ensure!(x.rank() <= 4, "it takes up to 4 axes, not the shape {x}");
    let shape: Vec<_> = (0..4).map(|axis| x.shape.get(axis).copied().unwrap_or(1)).collect();
    let x = layer.prepare(|layer| layer.reshape(x, &shape));
    let axes: &[usize] = if fields.or("across_channels", false)? { &[1, 2, 3] } else { &[2, 3] };
    let epsilon = fields.or("eps", 1e-9)?;
    let mean = layer.mean(x.value, axes, true);
    let centred = layer.graph.op("Sub", [x.value, mean]);
    if !fields.or("normalize_variance", true)? {
        return Ok(vec![x.like(centred)]);
    }
    let squares = layer.square(centred);
    let variance = layer.mean(squares, axes, true);
    // Unlike BatchNorm, this adds its epsilon after the root.
    let deviation = layer.graph.op("Sqrt", [variance]);
    let deviation = layer.linear(deviation, 1.0, epsilon);
    Ok(vec![x.like(layer.graph.op("Div", [centred, deviation])).with_power(1.0)])
}

/// SSD's L2 normalisation, with a trained scale.
pub(super) fn normalize(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("norm_param")?);
    let channels = x.shape[x.axis(1)?];
    let end = if fields.or("across_spatial", true)? { x.rank() } else { 2 };
    let shape = [if fields.or("channel_shared", true)? { 1 } else { channels }];
    let scale = layer.take(&shape, Fill::near((count(&x.shape[1..end]) as f32).sqrt()))?;
    let scale = layer.aligned("scale", scale, x, 1);
    let squares = layer.square(x.value);
    let sum = layer.sum(squares, &Vec::from_iter(1..end), true);
    let sum = layer.linear(sum, 1.0, fields.or("eps", 1e-10)?);
    let norm = layer.graph.op("Sqrt", [sum]);
    let unit = layer.graph.op("Div", [x.value, norm]);
    Ok(vec![x.like(layer.graph.op("Mul", [unit, scale])).with_power(1.0)])
}
