//! The passes that the options call for.

use super::options::{Options, invalid};
use super::{Builder, fp32, int8};
use crate::model::{KeptNode, Rewritten};
use crate::{Capabilities, Dim, Model, Precision, Result, Rewrite, TensorRt};

/// A model that is ready for the builder, and what was done to it.
pub(super) struct Prepared {
    pub model: Model,
    pub rewritten: Vec<Rewritten>,
    /// The nodes that stay in FP32 although the precision is lower.
    pub kept: Vec<KeptNode>,
}

/// The model with the opset and the batch that all else starts from.
pub(super) fn shaped(model: &Model, options: &Options) -> Result<Model> {
    let mut model = model.clone();
    model.raise_opset()?;
    if needs_dynamic_batch(&model, options)? {
        model.make_batch_dynamic()?;
    }
    Ok(model)
}

/// The model as `trt` is to see it. `None` asks for one in which nothing is left to flags.
pub(super) fn prepare(
    source: &Model,
    settings: &Builder,
    trt: Option<TensorRt>,
) -> Result<Prepared> {
    let (options, can) = (&settings.options, trt.map(|trt| trt.capabilities()));
    let mut model = shaped(source, options)?;
    let mut rewritten = int8::prepare(&mut model, source, settings, trt)?;
    rewritten.extend(model.rewrite(&rewrites(options, can))?);
    rewritten.iter().for_each(|change| log::info!("{change}"));
    let tf32_flag = can.is_some_and(|can| can.tf32_flag);
    // These versions approximate sigmoids, whatever the flag says.
    if !options.tf32
        && tf32_flag
        && (matches!(options.precision, Precision::Fp32) || !options.fp32.names.is_empty())
    {
        model.expand_sigmoids()?;
    }
    let kept = fp32::lower(&mut model, source, settings, trt, &rewritten)?;
    if !options.tf32 && !tf32_flag {
        model.split_fp32_products()?;
    }
    if can.is_some_and(|can| can.compiles_at_run_time) {
        model.protect_biases()?;
    }
    Ok(Prepared { model, rewritten, kept })
}

/// The rewrites that were asked for, or else those that `benches/rewrites.rs` finds faster, and
/// the one that FP16 needs.
pub(super) fn rewrites(options: &Options, can: Option<Capabilities>) -> Vec<Rewrite> {
    if let Some(chosen) = &options.rewrites {
        return chosen.iter().copied().collect();
    }
    let helps = |rewrite: &Rewrite| match rewrite {
        // A DLA has these layers itself, and no matrix product.
        _ if options.dla.is_some() => false,
        Rewrite::Lrn => !can.is_some_and(|can| can.fast_lrn),
        // A converted model may go to any TensorRT, or be quantised later.
        Rewrite::Pooling if can.is_none_or(|can| can.fast_pooling) => false,
        Rewrite::DenseDeconvolution if can.is_some_and(|can| can.fast_dense_deconvolution) => false,
        Rewrite::LongSums if !matches!(options.precision, Precision::Fp16) => false,
        // The others go by the weights' values, and rename them.
        _ => !options.deployment.is_refittable(),
    };
    Rewrite::ALL.iter().copied().filter(helps).collect()
}

/// Whether the options ask for a first axis that the model has fixed at something else.
fn needs_dynamic_batch(model: &Model, options: &Options) -> Result<bool> {
    let inputs = model.inputs();
    let names: Vec<&str> = inputs.iter().map(|input| input.name()).collect();
    options.shapes.check_names("model", &names)?;
    let (profiles, shape_tensors) = (options.shapes.each(), options.shapes.shape_tensors());
    let mut batched = inputs.iter().filter(|input| !shape_tensors.contains(input.name()));
    let fixed = batched.find(|input| {
        let Some(&[Dim::Fixed(batch), ..]) = input.shape() else { return false };
        profiles.iter().any(|profile| match profile.shape_range(input.name()) {
            Some(range) => {
                [&range.min, &range.max].iter().any(|shape| shape.first() != Some(&batch))
            }
            None => options.max_batch_size.is_some_and(|most| (most, batch) != (1, 1)),
        })
    });
    if let (Some(input), Some(sizes)) = (fixed, shape_tensors.first()) {
        let reason =
            format!("{input} has a fixed batch, which the values of {sizes:?} may rely on");
        return invalid("shape_values", reason + "; export the model with a dynamic one");
    }
    Ok(fixed.is_some())
}
