//! Whether a network's outputs have a row for each sample, so that a server may batch requests.

use nvinfer_model::{Dim, Model, TensorInfo};

use super::options::Options;
use super::shapes;

/// Whether the first axis of each input and output of `model` is known to be the batch.
pub(super) fn runs_through(model: &Model, options: &Options) -> bool {
    let Some(batch) = options.max_batch_size else { return false };
    let (inputs, outputs) = (model.inputs(), model.outputs());
    let largest = |input: &TensorInfo| Some(shapes::of_input(input, options)?.max);
    let Some(shapes) = inputs.iter().map(largest).collect::<Option<Vec<_>>>() else { return false };
    let mut fixed = model.clone();
    let named = inputs.iter().zip(&shapes).map(|(input, shape)| (input.name(), &shape[..]));
    if shapes.iter().any(|shape| shape.first() != Some(&batch))
        || fixed.set_input_shapes(named).is_err()
    {
        return false;
    }
    let first = |tensor: &TensorInfo| tensor.shape()?.first().cloned();
    outputs.iter().zip(fixed.outputs()).all(|(declared, inferred)| {
        match (first(&inferred), first(declared)) {
            (Some(Dim::Fixed(rows)), _) => rows == batch,
            // Behind a plugin, only the axis's name tells.
            (_, Some(Dim::Dynamic(Some(_)))) => {
                inputs.iter().any(|input| first(input) == first(declared))
            }
            _ => false,
        }
    })
}

/// Whether the samples of a batch stay apart, or why they may not. `None` if there is only one.
pub(super) fn samples_apart(model: &Model, options: &Options) -> Option<Result<(), String>> {
    let (inputs, profiles) = (model.inputs(), options.shapes.each());
    let has_several = |input: &TensorInfo| {
        let mut ranges = profiles.iter().filter_map(|it| shapes::of_input_in(it, input, options));
        ranges.any(|range| range.max.first() > Some(&1))
    };
    let is_batched = options.max_batch_size > Some(1) || inputs.iter().any(has_several);
    is_batched.then(|| model.check_samples_apart().map_err(|error| error.to_string()))
}
