//! The passes that the options call for.

use super::options::{Options, invalid};
use crate::{Capabilities, Dim, Model, Precision, Result};

/// The model as a builder with these capabilities is to see it. `None` asks for one in which
/// nothing is left to flags.
pub(super) fn prepare(
    model: &Model,
    options: &Options,
    can: Option<Capabilities>,
) -> Result<Model> {
    let mut model = model.clone();
    model.raise_opset()?;
    if needs_dynamic_batch(&model, options)? {
        model.make_batch_dynamic()?;
    }
    if matches!(options.precision, Precision::Fp16) && !can.is_some_and(|can| can.precision_flags) {
        let report = model.convert_to_fp16()?;
        report.kept.iter().for_each(|node| log::info!("{node}"));
    }
    if !options.tf32 && !can.is_some_and(|can| can.tf32_flag) {
        model.split_fp32_products()?;
    }
    Ok(model)
}

/// Whether the options ask for a first axis that the model has fixed at something else.
fn needs_dynamic_batch(model: &Model, options: &Options) -> Result<bool> {
    let inputs = model.inputs();
    let names: Vec<&str> = inputs.iter().map(|input| input.name()).collect();
    if let Some(name) = options.shapes.keys().find(|name| !names.contains(&name.as_str())) {
        return invalid("shapes", format!("the model has no input {name:?}; it has {names:?}"));
    }
    Ok(inputs.iter().any(|input| {
        let Some(&[Dim::Fixed(batch), ..]) = input.shape() else { return false };
        match options.shapes.get(input.name()) {
            Some(range) => {
                [&range.min, &range.max].iter().any(|shape| shape.first() != Some(&batch))
            }
            None => options.max_batch_size.is_some_and(|most| (most, batch) != (1, 1)),
        }
    }))
}
