//! The passes that take a model to the parser: one list.

use std::collections::BTreeSet;

use nvinfer_model::{Dim, KeptNode, Lowering, Model, Rewrite, Rewritten, Target, TensorInfo};

use super::options::Options;
use super::{Builder, fp32, int8, shapes};
use crate::build::Precision;
use crate::error::{Result, invalid};
use crate::network::Prepared;
use crate::plugin;
use crate::trt::{Capabilities, TensorRt};

/// The ONNX parser that a model is prepared for.
#[derive(Clone, Copy)]
pub(crate) enum Reader {
    /// The TensorRT that builds it now.
    Loaded(TensorRt),
    /// The target of `convert`. It gets no builder flags, so the precision is written into the model.
    Other(Target),
}

impl Reader {
    pub fn trt(self) -> Option<TensorRt> {
        if let Reader::Loaded(trt) = self { Some(trt) } else { None }
    }

    fn target(self) -> Target {
        match self {
            Reader::Loaded(trt) => trt.target(),
            Reader::Other(target) => target,
        }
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

/// What a model can go through on its way to the parser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pass {
    RaiseOpset,
    Batch,
    /// Folds constants, and replaces what is not standard ONNX.
    Standardize,
    Int8,
    Rewrites,
    ExactSigmoids,
    Lower,
    Precision,
    SplitProducts,
    /// The last two may have brought forms that the parser does not read.
    LowerAgain,
    AvoidRtxFaults,
}

type Step = fn(&mut Preparation) -> Result<()>;

/// Every pass, in order. Each does nothing unless the options or the reader call for it.
const PASSES: [(Pass, Step); 11] = [
    (Pass::RaiseOpset, |it| Ok(it.model.raise_opset().map(drop)?)),
    (Pass::Batch, batch),
    (Pass::Standardize, |it| it.lower(Target::ONNX)),
    (Pass::Int8, |it| {
        it.rewritten = int8::prepare(&mut it.model, it.source, it.settings, it.reader.trt())?;
        Ok(())
    }),
    (Pass::Rewrites, rewrite),
    (Pass::ExactSigmoids, exact_sigmoids),
    (Pass::Lower, |it| it.lower(it.reader.target())),
    (Pass::Precision, |it| {
        it.kept = fp32::lower(&mut it.model, it.source, it.settings, it.reader, &it.rewritten)?;
        Ok(())
    }),
    (Pass::SplitProducts, split_products),
    (Pass::LowerAgain, lower_again),
    (Pass::AvoidRtxFaults, avoid_rtx_faults),
];

struct Preparation<'a> {
    source: &'a Model,
    settings: &'a Builder,
    reader: Reader,
    model: Model,
    rewritten: Vec<Rewritten>,
    kept: Vec<KeptNode>,
    /// What lowering has to tell the user.
    notes: Vec<String>,
}

impl Preparation<'_> {
    fn can(&self, test: fn(Capabilities) -> bool) -> bool {
        self.reader.trt().is_some_and(|trt| test(trt.capabilities()))
    }

    fn lower(&mut self, target: Target) -> Result<()> {
        let options = &self.settings.options;
        if !options.unlowered {
            let lowering = lowering(target, &self.model, options, self.reader)?;
            self.notes.extend(self.model.lower(lowering)?.notes);
        }
        Ok(())
    }
}

/// `source` after the passes that are `wanted`.
pub(crate) fn run(
    source: &Model,
    settings: &Builder,
    reader: Reader,
    wanted: impl Fn(Pass) -> bool,
) -> Result<Prepared> {
    let (model, (rewritten, kept, notes)) = (source.clone(), Default::default());
    let mut state = Preparation { source, settings, reader, model, rewritten, kept, notes };
    PASSES.iter().filter(|(pass, _)| wanted(*pass)).try_for_each(|(_, step)| step(&mut state))?;
    let Preparation { model, rewritten, kept, notes, .. } = state;
    // Only a model that goes on to the parser is reported.
    if wanted(Pass::AvoidRtxFaults) {
        rewritten.iter().for_each(|change| log::info!("{change}"));
        let mut seen = BTreeSet::new();
        notes.iter().filter(|note| seen.insert(*note)).for_each(|note| log::warn!("{note}"));
    }
    Ok(Prepared { model, rewritten, kept })
}

/// The model as `reader` is to see it.
pub(crate) fn prepare(source: &Model, settings: &Builder, reader: Reader) -> Result<Prepared> {
    run(source, settings, reader, |_| true)
}

/// The model with the batch that the options ask for, in standard operations.
pub(crate) fn shaped(source: &Model, settings: &Builder, reader: Reader) -> Result<Model> {
    Ok(run(source, settings, reader, |pass| pass <= Pass::Standardize)?.model)
}

/// Whether `pass` comes before a model is lowered, and leaves it in FP32.
pub(crate) fn is_before_precision(pass: Pass) -> bool {
    pass <= Pass::Standardize || pass == Pass::Rewrites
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
    run(source, &settings, Reader::Loaded(trt), |pass| pass >= Pass::Lower)
}

fn batch(it: &mut Preparation) -> Result<()> {
    if needs_batch(&it.model, &it.settings.options)? {
        it.model.make_batch_dynamic()?;
    }
    Ok(())
}

fn rewrite(it: &mut Preparation) -> Result<()> {
    let options = &it.settings.options;
    let mut chosen = rewrites(options, it.reader.trt().map(|trt| trt.capabilities()));
    // A pin follows its layer through the other rewrites, so those come first.
    let splits_later = options.fp32.any() && chosen.contains(&Rewrite::LongSums);
    chosen.retain(|&rewrite| !(splits_later && rewrite == Rewrite::LongSums));
    // Only a model that is handed back to the user can be given another size.
    let sizes_are_final = it.reader.trt().is_some();
    it.rewritten.extend(it.model.rewrite_with(&chosen, &[], sizes_are_final)?);
    if splits_later {
        let pinned = fp32::pinned_nodes(options, [it.source, &it.model], &it.rewritten)?;
        let splits = it.model.rewrite_with(&[Rewrite::LongSums], &pinned, sizes_are_final)?;
        it.rewritten.extend(splits);
    }
    Ok(())
}

/// The versions that have the TF32 flag approximate sigmoids, whatever it says.
fn exact_sigmoids(it: &mut Preparation) -> Result<()> {
    let options = &it.settings.options;
    let has_fp32 = matches!(options.precision, Precision::Fp32) || !options.fp32.names.is_empty();
    if !options.tf32 && has_fp32 && it.can(|can| can.tf32_flag) {
        it.model.expand_sigmoids()?;
    }
    Ok(())
}

fn split_products(it: &mut Preparation) -> Result<()> {
    if !it.settings.options.tf32 && !it.can(|can| can.tf32_flag) {
        it.model.split_fp32_products()?;
    }
    Ok(())
}

fn lower_again(it: &mut Preparation) -> Result<()> {
    let options = &it.settings.options;
    let is_unchanged = options.tf32 && matches!(options.precision, Precision::Fp32);
    if is_unchanged { Ok(()) } else { it.lower(it.reader.target()) }
}

fn avoid_rtx_faults(it: &mut Preparation) -> Result<()> {
    if it.can(|can| can.compiles_at_run_time) {
        it.model.protect_biases()?;
        if !it.settings.options.unlowered {
            it.model.protect_reductions()?;
        }
    }
    Ok(())
}

/// The rewrites that were asked for, or else those that `benches/rewrites.rs` finds faster, and
/// the one that FP16 needs.
fn rewrites(options: &Options, can: Option<Capabilities>) -> Vec<Rewrite> {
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
