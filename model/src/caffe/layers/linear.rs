//! Layers made of a matrix of weights, or of nothing but a constant.

use super::Tops;
use super::ops::count;
use crate::DataType;
use crate::caffe::blobs::Stored;
use crate::caffe::dims::sizes;
use crate::caffe::feeds;
use crate::caffe::fill::{self, Fill};
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Layer};

pub(super) fn inner_product(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("inner_product_param")?);
    let (outer, inner) = x.shape.split_at(x.axis(fields.or("axis", 1)?)?);
    let (rows, inputs, outputs) =
        (count(outer), count(inner), fields.positive("num_output", None)?);
    let transposed = fields.or("transpose", false)?;
    let shape = if transposed { [inputs, outputs] } else { [outputs, inputs] };
    let fill = Fill::mixing(fields.message("weight_filler")?, inputs, x.power);
    let weight = layer.take_constant("weight", &shape, fill)?;
    let biased = fields.or("bias_term", true)?;
    let bias =
        biased.then(|| layer.take_constant("bias", &[outputs], Fill::near(0.0))).transpose()?;

    let flat = layer.prepare(|layer| layer.reshape(x, &[rows, inputs]));
    let node = layer.graph.node("Gemm", [Some(flat.value), Some(weight), bias]);
    let y = Blob::new(node.attribute("transB", !transposed).add(), [rows, outputs]);
    Ok(vec![layer.reshape(&y, &[outer, &[outputs]].concat())])
}

pub(super) fn embed(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("embed_param")?);
    let (rows, outputs) =
        (fields.positive("input_dim", None)?, fields.positive("num_output", None)?);
    let fill = Fill::mixing(Fields::default(), 1, 1.0);
    let table = layer.take_constant("weight", &[rows, outputs], fill)?;
    let indices = layer.prepare(|layer| layer.cast(x.value, DataType::I32));
    let mut y = layer.gather(table, indices, 0);
    if fields.or("bias_term", true)? {
        let bias = layer.take_constant("bias", &[outputs], Fill::near(0.0))?;
        y = layer.graph.op("Add", [y, bias]);
    }
    Ok(vec![Blob::new(y, [&x.shape[..], &[outputs]].concat())])
}

pub(super) fn parameter(layer: &mut Layer) -> Tops {
    layer.exactly::<0>()?;
    let shape = sizes(&layer.fields("parameter_param")?.message("shape")?.all("dim")?)?;
    let blob = layer.take(&shape, Fill::mixing(Fields::default(), 1, 1.0))?;
    Ok(vec![layer.known(blob)])
}

/// Reached only where the fillers are constants and the network has another input.
pub(super) fn dummy_data(layer: &mut Layer) -> Tops {
    layer.exactly::<0>()?;
    let fillers = layer.fields("dummy_data_param")?.all("data_filler")?;
    let mut fillers = feeds::per_top::<Fields>(fillers, layer.definition)?.into_iter();
    let mut tops = Vec::new();
    for dims in feeds::dummy_shapes(layer.definition)? {
        let (shape, value) = (sizes(&dims)?, fillers.next().unwrap_or_default().or("value", 0.0)?);
        let count = layer.spend(&shape)?;
        tops.push(
            layer.known(fill::repeated(Stored::new(&shape, [value; 256].into_iter()), count)),
        );
    }
    Ok(tops)
}
