//! The layers through which data enters a network.

use super::Fault;
use super::dims::shapes;
use super::fault::ensure;
use super::net::{Declared, Definition};
use super::text::Fields;

/// The tops of a layer without bottoms, with their shapes if the layer states them.
pub(super) fn tops<'a>(layer: &Definition<'a>) -> Result<Vec<Declared<'a>>, Fault> {
    let transform = layer.fields.message("transform_param")?;
    if ["scale", "mean_value", "mean_file"].iter().any(|name| transform.has(name)) {
        log::warn!("{layer} scales its data or subtracts a mean: do the same to your input");
    }
    let shapes = match layer.kind {
        "Input" => {
            let parameters = layer.fields.message("input_param")?;
            let shapes = shapes(parameters, "shape")?;
            parameters.refuse_unread()?;
            per_top(shapes, layer)?
        }
        "DummyData" => dummy_shapes(layer)?,
        "MemoryData" => {
            let parameters = layer.fields.message("memory_data_param")?;
            let dims =
                ["batch_size", "channels", "height", "width"].map(|dim| parameters.or(dim, 0));
            let image: Vec<i64> = dims.into_iter().collect::<Result<_, _>>()?;
            vec![image.clone(), image[..1].to_vec()]
        }
        _ => Vec::new(),
    };
    let mut shapes = shapes.into_iter();
    Ok(layer.tops.iter().map(|&name| Declared { name, shape: shapes.next() }).collect())
}

pub(super) fn dummy_shapes(layer: &Definition<'_>) -> Result<Vec<Vec<i64>>, Fault> {
    let parameters = layer.fields.message("dummy_data_param")?;
    if !parameters.has("num") {
        return per_top(shapes(parameters, "shape")?, layer);
    }
    let mut shapes = vec![Vec::new(); layer.tops.len()];
    for axis in ["num", "channels", "height", "width"] {
        for (shape, dim) in shapes.iter_mut().zip(per_top(parameters.all(axis)?, layer)?) {
            shape.push(dim);
        }
    }
    Ok(shapes)
}

/// Whether this is a `DummyData` layer that fills its tops with constants.
pub(super) fn is_constant(layer: &Definition<'_>) -> bool {
    let constant = |filler: &Fields| filler.or("type", "constant").is_ok_and(|t| t == "constant");
    let fillers = layer.fields.message("dummy_data_param").and_then(|p| p.all("data_filler"));
    layer.kind == "DummyData" && fillers.is_ok_and(|fillers| fillers.iter().all(constant))
}

/// One value stands for every top. None stays none.
pub(super) fn per_top<T: Clone>(values: Vec<T>, layer: &Definition<'_>) -> Result<Vec<T>, Fault> {
    let (given, tops) = (values.len(), layer.tops.len());
    ensure!(given <= 1 || given == tops, "it has {tops} tops but describes {given}");
    Ok(if let [one] = &values[..] { vec![one.clone(); tops] } else { values })
}
