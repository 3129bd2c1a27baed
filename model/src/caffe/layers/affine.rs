//! BatchNorm, Scale and Bias: a factor and an offset along some axes.

use super::Tops;
use super::ops::alignment;
use crate::Value;
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::fill::Fill;
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};

/// `factor * x + offset` for each channel.
///
/// TensorRT reads a BatchNormalization as its scale layer, which it fuses into a convolution.
/// Its statistics are neutral here, since a trained variance may be too large for FP16.
fn per_channel(layer: &mut Layer, x: &Blob, factor: Stored, offset: Stored) -> Value {
    if x.rank() < 2 {
        let (factor, offset) = (layer.constant("scale", factor), layer.constant("shift", offset));
        let scaled = layer.graph.op("Mul", [x.value, factor]);
        return layer.graph.op("Add", [scaled, offset]);
    }
    let neutral = |value| Stored::new(&factor.shape, std::iter::repeat_n(value, x.shape[1]));
    let (mean, variance) = (neutral(0.0), neutral(1.0));
    let parameters = [("scale", factor), ("shift", offset), ("mean", mean), ("variance", variance)]
        .map(|(role, blob)| layer.constant(role, blob));
    layer.graph.batch_norm(x.value, parameters, 0.0)
}

pub(super) fn batch_norm(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("batch_norm_param")?);
    fields.ignore(&["moving_average_fraction"]);
    let shape = [x.shape.get(1).copied().unwrap_or(1)];
    let (epsilon, global) = (fields.or("eps", 1e-5_f32)?, fields.or("use_global_stats", true)?);
    // NVCaffe keeps the scale and the bias in this layer, in older versions without a flag.
    let nvcaffe = fields.or("scale_bias", false)?
        || fields.has("scale_filler")
        || fields.has("bias_filler")
        || layer.stored.len() == 5;
    if nvcaffe && layer.stored.len() == 5 && layer.stored[4].data.len() < layer.stored[2].data.len()
    {
        // Up to 0.15 its order was scale, bias, mean, variance, count.
        layer.stored.rotate_left(2);
    }
    // Some writers give these blobs the shape 1xCx1x1.
    for blob in &mut layer.stored {
        if blob.shape.iter().filter(|&&dim| dim > 1).count() == 1 {
            blob.shape = vec![blob.data.len() / 4];
        }
    }

    let mean = layer.take(&shape, Fill::near(0.0))?.values();
    let variance = layer.take(&shape, Fill { deviation: 0.0, ..Fill::near(x.power) })?.values();
    let count = layer.take(&[1], Fill { deviation: 0.0, ..Fill::near(1.0) })?.values()[0];
    let (norm, epsilon, gain, bias) = if nvcaffe {
        let gain = layer.take(&shape, Fill::near(1.0))?.values();
        (1.0, epsilon.max(1e-5), gain, layer.take(&shape, Fill::near(0.0))?.values())
    } else if global {
        // BVLC Caffe stores running sums, and the weight that they have gathered.
        let norm = if count == 0.0 { 0.0 } else { count.recip() };
        (norm, epsilon, vec![1.0; shape[0]], vec![0.0; shape[0]])
    } else {
        return Ok(vec![by_batch_statistics(layer, x, epsilon)?]);
    };
    layer.spend(&[4, shape[0]])?;
    let factors = variance.iter().zip(gain).map(|(v, gain)| gain / (v * norm + epsilon).sqrt());
    let offsets = factors.clone().zip(mean).zip(bias).map(|((f, mean), b)| b - mean * norm * f);
    let y = per_channel(layer, x, Stored::new(&shape, factors), Stored::new(&shape, offsets));
    Ok(vec![x.like(y).with_power(1.0)])
}

fn by_batch_statistics(layer: &mut Layer, x: &Blob, epsilon: f32) -> Result<Blob, Fault> {
    log::warn!(
        "{} has `use_global_stats: false`: as in Caffe, it ignores its trained statistics",
        layer.definition
    );
    x.axis(0)?;
    let axes: Vec<_> = (0..x.rank()).filter(|&axis| axis != 1).collect();
    let mean = layer.mean(x.value, &axes, true);
    let centred = layer.graph.op("Sub", [x.value, mean]);
    let squares = layer.square(centred);
    let variance = layer.mean(squares, &axes, true);
    let variance = layer.linear(variance, 1.0, epsilon);
    let deviation = layer.graph.op("Sqrt", [variance]);
    Ok(x.like(layer.graph.op("Div", [centred, deviation])).with_power(1.0))
}

/// The axes of the first bottom that a Scale or a Bias spans.
struct Span<'a> {
    x: &'a Blob,
    /// The operand, if it is a second bottom and not a trained blob.
    second: Option<&'a Blob>,
    axis: usize,
    shape: &'a [usize],
}

impl<'a> Span<'a> {
    fn read(layer: &Layer<'a>, fields: Fields) -> Result<Self, Fault> {
        let (x, second) = (layer.first()?, layer.bottoms.get(1));
        ensure!(layer.bottoms.len() <= 2, "it takes one or two bottoms");
        let (axis, axes) = (fields.or("axis", 1)?, fields.or("num_axes", 1_i64)?);
        ensure!(axes >= -1, "`num_axes` must be -1 or more, not {axes}");
        let axes = second.map(Blob::rank).or(usize::try_from(axes).ok());
        let axis = if axes == Some(0) { 0 } else { x.axis(axis)? };
        let shape = x.shape.get(axis..axes.map_or(x.rank(), |axes| axis + axes));
        match (shape, second) {
            (_, Some(second)) if shape != Some(&second.shape) => Err(format!(
                "its second bottom, {second}, does not match the first, {x}, from axis {axis}"
            ))?,
            (Some(shape), _) => Ok(Self { x, second, axis, shape }),
            (None, _) => Err(format!("`num_axes` reaches past the end of the shape {x}"))?,
        }
    }

    fn trained(&self, layer: &mut Layer, role: &str, near: f32) -> Result<Value, Fault> {
        let blob = layer.take(self.shape, Fill::near(near))?;
        Ok(layer.aligned(role, blob, self.x, self.axis))
    }

    fn operand(&self, layer: &mut Layer, role: &str, near: f32) -> Result<Value, Fault> {
        let Some(second) = self.second else { return self.trained(layer, role, near) };
        let shape = alignment(self.shape, self.x, self.axis);
        Ok(layer.prepare(|layer| layer.reshape(second, &shape)).value)
    }
}

pub(super) fn scale(layer: &mut Layer) -> Tops {
    let fields = layer.fields("scale_param")?;
    let (span, biased) = (Span::read(layer, fields)?, fields.or("bias_term", false)?);
    let x = span.x;
    if biased && span.second.is_none() && span.axis == 1 && span.shape.len() == 1 {
        layer.spend(&[2, span.shape[0]])?;
        let factor = layer.take(span.shape, Fill::near(1.0))?;
        let offset = layer.take(span.shape, Fill::near(0.0))?;
        return Ok(vec![x.like(per_channel(layer, x, factor, offset))]);
    }
    let factor = span.operand(layer, "scale", 1.0)?;
    let mut y = layer.graph.op("Mul", [x.value, factor]);
    if biased {
        let offset = span.trained(layer, "shift", 0.0)?;
        y = layer.graph.op("Add", [y, offset]);
    }
    Ok(vec![x.like(y).with_power(x.power * span.second.map_or(1.0, |second| second.power))])
}

pub(super) fn bias(layer: &mut Layer) -> Tops {
    let span = Span::read(layer, layer.fields("bias_param")?)?;
    let offset = span.operand(layer, "shift", 0.0)?;
    Ok(vec![span.x.like(layer.graph.op("Add", [span.x.value, offset]))])
}
