//! The passes that the options call for.

use std::collections::BTreeSet;

use super::options::{Options, invalid};
use super::{Builder, fp32, int8, shapes};
use crate::model::{KeptNode, Lowering, Rewritten};
use crate::{
    Capabilities, Dim, Model, Precision, Result, Rewrite, Target, TensorInfo, TensorRt, plugin,
};

/// A model that is ready for the builder, and what was done to it.
pub(super) struct Prepared {
    pub model: Model,
    pub rewritten: Vec<Rewritten>,
    /// The nodes that stay in FP32 although the precision is lower.
    pub kept: Vec<KeptNode>,
}

/// The ONNX parser that a model is prepared for.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    /// The TensorRT that builds it now.
    Loaded(TensorRt),
    /// The target of `convert`. It gets no builder flags, so the precision is written into the model.
    Other(Target),
}

impl Reader {
    pub fn trt(self) -> Option<TensorRt> {
        if let Reader::Loaded(trt) = self { Some(trt) } else { None }
    }

    /// Lowers `model` for it, and gives the notes.
    pub fn lower(self, model: &mut Model, options: &Options) -> Result<Vec<String>> {
        match self {
            Reader::Loaded(trt) => self.lower_to(trt.target(), model, options),
            Reader::Other(target) => self.lower_to(target, model, options),
        }
    }

    fn lower_to(self, target: Target, model: &mut Model, options: &Options) -> Result<Vec<String>> {
        if options.unlowered {
            return Ok(Vec::new());
        }
        let lowering = lowering(target, model, options, self)?;
        Ok(model.lower(lowering)?.notes)
    }
}

pub(super) fn lowering(
    target: Target,
    model: &Model,
    options: &Options,
    reader: Reader,
) -> Result<Lowering> {
    let plugins = reader.trt().map(plugin::build::names).transpose()?.unwrap_or_default();
    let mut lowering = Lowering::from(target).plugins(plugins);
    // Calibration may run the standard model at other shapes than the engine's.
    if reader.trt().is_some() && target != Target::ONNX {
        for input in model.inputs() {
            lowering = lowering.lengths(input.name(), shapes::steady_lengths(&input, options));
        }
    }
    Ok(lowering.keep_weights(options.deployment.is_refittable()))
}

/// The model that all else starts from: with the batch that the options ask for, in standard
/// operations, and with its constants folded. The notes are those of lowering.
pub(super) fn shaped(
    model: &Model,
    options: &Options,
    reader: Reader,
) -> Result<(Model, Vec<String>)> {
    let mut model = model.clone();
    model.raise_opset()?;
    if needs_batch(&model, options)? {
        model.make_batch_dynamic()?;
    }
    let notes = reader.lower_to(Target::ONNX, &mut model, options)?;
    Ok((model, notes))
}

/// The model as `reader` is to see it.
pub(super) fn prepare(source: &Model, settings: &Builder, reader: Reader) -> Result<Prepared> {
    let (options, trt) = (&settings.options, reader.trt());
    let can = trt.map(|trt| trt.capabilities());
    let (mut model, notes) = shaped(source, options, reader)?;
    let rewritten = int8::prepare(&mut model, source, settings, trt)?;
    let rewritten = super::rewrite::apply(&mut model, source, options, reader, rewritten)?;
    rewritten.iter().for_each(|change| log::info!("{change}"));
    let tf32_flag = can.is_some_and(|can| can.tf32_flag);
    // These versions approximate sigmoids, whatever the flag says.
    if !options.tf32
        && tf32_flag
        && (matches!(options.precision, Precision::Fp32) || !options.fp32.names.is_empty())
    {
        model.expand_sigmoids()?;
    }
    finish(model, source, settings, reader, rewritten, notes)
}

/// A model as a definition's `parse` gives it to the parser: with its precision, and no rewrites.
pub(super) fn for_definition(
    source: &Model,
    settings: &Builder,
    trt: TensorRt,
) -> Result<Prepared> {
    let mut settings = settings.clone();
    // A definition's pins are names of TensorRT's layers.
    settings.options.fp32.names.clear();
    finish(source.clone(), source, &settings, Reader::Loaded(trt), Vec::new(), Vec::new())
}

/// Lowers `model`, which was made of `source`, and gives it its precision.
fn finish(
    mut model: Model,
    source: &Model,
    settings: &Builder,
    reader: Reader,
    rewritten: Vec<Rewritten>,
    mut notes: Vec<String>,
) -> Result<Prepared> {
    let (options, can) = (&settings.options, reader.trt().map(|trt| trt.capabilities()));
    // The precision is chosen for the nodes that will run, and may bring forms of its own.
    notes.extend(reader.lower(&mut model, options)?);
    let kept = fp32::lower(&mut model, source, settings, reader, &rewritten)?;
    if !options.tf32 && !can.is_some_and(|can| can.tf32_flag) {
        model.split_fp32_products()?;
    }
    if !options.tf32 || !matches!(options.precision, Precision::Fp32) {
        notes.extend(reader.lower(&mut model, options)?);
    }
    if can.is_some_and(|can| can.compiles_at_run_time) {
        model.protect_biases()?;
        if !options.unlowered {
            model.protect_reductions()?;
        }
    }
    let mut seen = BTreeSet::new();
    notes.iter().filter(|note| seen.insert(*note)).for_each(|note| log::warn!("{note}"));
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

/// Whether the options ask for a first axis that the model has fixed at something else, or for
/// several samples along one that it may have fixed further in.
fn needs_batch(model: &Model, options: &Options) -> Result<bool> {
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
    let has_several = |input: &TensorInfo| {
        let range = shapes::of_input(input, options);
        range.is_some_and(|range| range.max.first() > Some(&1))
    };
    let is_dynamic = |input: &TensorInfo| matches!(input.shape(), Some([Dim::Dynamic(_), ..]));
    let may_be_fixed_inside = options.max_batch_size.is_some()
        && inputs.first().is_some_and(|first| is_dynamic(first) && has_several(first))
        && shape_tensors.is_empty()
        && !options.unlowered;
    Ok(fixed.is_some() || may_be_fixed_inside)
}
