//! Layers that pick from, or sum up, a blob.

use super::Tops;
use super::ops::count;
use crate::caffe::fault::ensure;
use crate::caffe::{Blob, Layer};
use crate::{DataType, Value};

/// The `k` largest values along an axis, and their indices as floats. Among equal values Caffe
/// prefers the last, which matters after a ReLU.
fn largest(layer: &mut Layer, x: &Blob, k: usize, axis: usize) -> (Value, Value) {
    let [starts, ends, axes, steps] =
        [-1, i32::MIN.into(), axis as i64, -1].map(|number| layer.graph.ints(&[number]));
    let reversed =
        layer.prepare(|layer| layer.graph.op("Slice", [x.value, starts, ends, axes, steps]));
    let (values, from_end) = layer.top_k(reversed, k, axis);
    let from_end = layer.cast(from_end, DataType::F32);
    let last = layer.graph.scalar((x.shape[axis] - 1) as f32);
    (values, layer.graph.op("Sub", [last, from_end]))
}

pub(super) fn arg_max(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("argmax_param")?);
    let (k, with_values) = (fields.positive("top_k", Some(1))?, fields.or("out_max_val", false)?);
    let given = fields.get("axis")?.map(|axis| x.axis(axis)).transpose()?;
    x.axis(0)?;
    let flat = [x.shape[0], 1, count(&x.shape[1..])];
    let (rows, axis) = match given {
        Some(axis) => (x.clone(), axis),
        None => (layer.prepare(|layer| layer.reshape(x, &flat)), 2),
    };
    ensure!(k <= rows.shape[axis], "`top_k` is {k}, but there are {} values", rows.shape[axis]);

    let mut shape = rows.shape.clone();
    shape[axis] = k;
    let y = match (with_values, given) {
        (false, _) if k == 1 => {
            let node = layer.graph.node("ArgMax", [rows.value]).attribute("axis", axis as i64);
            let index = node.attribute("select_last_index", true).add();
            layer.cast(index, DataType::F32)
        }
        (false, _) => largest(layer, &rows, k, axis).1,
        (true, Some(_)) => layer.top_k(rows.value, k, axis).0,
        (true, None) => {
            let (values, indices) = largest(layer, &rows, k, axis);
            shape[1] = 2;
            layer.graph.concat([indices, values], 1)
        }
    };
    let y = Blob::new(y, shape.clone());
    shape.resize(shape.len().max(x.rank()), 1);
    Ok(vec![layer.reshape(&y, &shape)])
}

pub(super) fn reduction(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("reduction_param")?);
    let first = x.axis(fields.or("axis", 0)?)?;
    let operation = fields.choice("operation", 1, &["SUM", "ASUM", "SUMSQ", "MEAN"])?;
    let terms = match operation {
        Some("ASUM") => layer.graph.op("Abs", [x.value]),
        Some("SUMSQ") => layer.square(x.value),
        _ => x.value,
    };
    let axes = Vec::from_iter(first..x.rank());
    let reduce = if operation == Some("MEAN") { Layer::mean } else { Layer::sum };
    let total = reduce(layer, terms, &axes, false);
    Ok(vec![x.reshaped(layer.linear(total, fields.or("coeff", 1.0)?, 0.0), &x.shape[..first])])
}

pub(super) fn batch_reindex(layer: &mut Layer) -> Tops {
    let [x, indices] = layer.exactly()?;
    x.axis(0)?;
    ensure!(indices.rank() == 1, "its indices must have one axis, not the shape {indices}");
    let rows = layer.prepare(|layer| layer.cast(indices.value, DataType::I32));
    let shape = [&indices.shape, &x.shape[1..]].concat();
    Ok(vec![x.reshaped(layer.gather(x.value, rows, 0), shape)])
}
