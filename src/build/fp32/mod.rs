//! What stays in FP32 when the rest of a network has a lower precision.

mod constraints;
mod fix;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

pub(super) use constraints::configure;
pub use fix::Fix;
use nvinfer_model::{
    CalibrationCache, DataType, HalfOptions, KeepReason, KeptNode, Model, Rewritten, layers,
};

use super::compile::needs_strong_typing;
use super::options::Options;
use super::prepare::{self, Reader};
use super::{Builder, Kind, int8};
use crate::build::Precision;
use crate::build::calibration::{Calibration, CalibrationMethod, Calibrator};
use crate::error::{Result, invalid};

const PINS: &str = "keep_fp32";
const SAMPLES: &str = "fp16_samples";

/// The log target of the one line that sums up what stays in FP32.
const SUMMARY: &str = "nvinfer::summary";

/// A scale of 1 stands for magnitudes up to this.
const SCALE_STEPS: f32 = 127.0;

type Choose = dyn Fn(&str, &str) -> bool + Send + Sync;

/// The layers that the user asked to keep in FP32, and how to find more.
#[derive(Clone, Default)]
pub(crate) struct Fp32Overrides {
    pub names: BTreeSet<String>,
    pub closures: Vec<Arc<Choose>>,
    /// Whether a [`Fix`] needs TF32 to be off.
    pub no_tf32: bool,
    pub samples: Option<Calibration>,
    /// Whether the rules by use and the search for overflow are off.
    pub unguarded: bool,
    /// Skips only the search: set while a definition is traced for its cache key.
    pub no_search: bool,
}

impl fmt::Debug for Fp32Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Fp32Overrides");
        fields.field("names", &self.names).field("samples", &self.samples).finish_non_exhaustive()
    }
}

impl Fp32Overrides {
    /// Whether any layer is named, or is to be found by a closure or on samples.
    pub fn any(&self) -> bool {
        !self.names.is_empty() || !self.closures.is_empty() || self.samples.is_some()
    }

    pub fn check(&self, precision: &Precision) -> Result<()> {
        if self.unguarded && matches!(precision, Precision::Fp32) {
            return invalid("fp16_safeguards", "nothing is in 16 bits with the precision fp32");
        }
        let Some(samples) = &self.samples else { return Ok(()) };
        let reason = match samples.method {
            _ if !precision.has_fp16() => {
                format!("nothing is in FP16 with the precision {precision}")
            }

            Some(method) if method != CalibrationMethod::MinMax => {
                format!("FP16 goes by the largest values, and not by {method}")
            }
            _ if samples.calibrator == Some(Calibrator::TensorRt)
                || !samples.skipped.is_empty() =>
            {
                "TensorRT's calibrator and skipped nodes are for INT8".into()
            }
            _ if !samples.is_measured() => {
                "FP16 needs data, since scales for INT8 need not reach the largest values".into()
            }
            _ => return samples.check(),
        };
        invalid(SAMPLES, reason)
    }
}

/// Replaces the closures that choose layers by the names that they choose.
pub(super) fn resolve(options: &mut Options, source: Kind) -> Result<()> {
    let overrides = &mut options.fp32;
    options.tf32 &= !overrides.no_tf32;
    match source {
        Kind::Model(model) if overrides.any() => overrides.names = pinned_layers(overrides, model)?,
        _ if !overrides.closures.is_empty() || overrides.samples.is_some() => {
            return invalid(PINS, "with no model, layers can be pinned only by name");
        }
        _ => {}
    }
    overrides.closures.clear();
    Ok(())
}

fn pinned_layers(overrides: &Fp32Overrides, model: &Model) -> Result<BTreeSet<String>> {
    let names: BTreeSet<&str> = layers::nodes(model).map(|(name, _)| name).collect();
    if let Some(unknown) = overrides.names.iter().find(|name| !names.contains(name.as_str())) {
        let lower = unknown.to_lowercase();
        let alike = names.iter().filter(|name| name.to_lowercase().contains(&lower));
        let mut seen = BTreeSet::new();
        let known = Vec::from_iter(alike.chain(&names).filter(|name| seen.insert(*name)).take(3));
        return invalid(
            PINS,
            format!("the model has no layer {unknown:?}; names are like {known:?}"),
        );
    }
    let chosen = layers::nodes(model).filter(|(name, operation)| {
        overrides.names.contains(*name)
            || overrides.closures.iter().any(|keep| keep(name, operation))
    });
    let owner = layers::owners(model);
    Ok(chosen.map(|(name, _)| owner(name).unwrap_or(name).to_owned()).collect())
}

/// The nodes of `model` that do the work of pinned layers of `source`. The options are resolved.
pub(crate) fn pinned_nodes(
    options: &Options,
    [source, model]: [&Model; 2],
    rewritten: &[Rewritten],
) -> Result<Vec<String>> {
    if options.fp32.names.is_empty() {
        return Ok(Vec::new());
    }
    let mut pinned: BTreeSet<&str> = options.fp32.names.iter().map(String::as_str).collect();
    let owner = layers::owners(source);
    for change in rewritten {
        if change.absorbed.iter().filter_map(|name| owner(name)).any(|name| pinned.contains(name)) {
            pinned.extend(owner(&change.node));
        }
    }
    let layers = layers::of(model, source)?.into_iter().filter(|it| pinned.contains(&*it.name));
    // The passes make weights of constants.
    let nodes =
        layers.flat_map(|layer| layer.nodes).filter(|(_, operation)| operation != "Constant");
    Ok(nodes.map(|(name, _)| name).collect())
}

/// The largest magnitudes on the samples, if there are any, as min-max scales.
pub(crate) fn measure(
    source: &Model,
    settings: &Builder,
    reader: Reader,
) -> Result<Option<Arc<CalibrationCache>>> {
    let Some(samples) = settings.options.fp32.samples.clone() else { return Ok(None) };
    let model = prepare::run(source, settings, reader, prepare::is_before_precision)?.model;
    let settings = reader.trt().into_iter().fold(settings.clone(), Builder::tensorrt);
    int8::scales(&model, &settings, &samples.method(CalibrationMethod::MinMax)).map(Some)
}

/// What the pass is to be told about `model`, or `None` if the precision is FP32.
pub(crate) fn half_options(
    settings: &Builder,
    reader: Reader,
    [source, model]: [&Model; 2],
    rewritten: &[Rewritten],
) -> Result<Option<HalfOptions>> {
    let mut half = match settings.options.precision {
        Precision::Fp32 => return Ok(None),
        Precision::Bf16 => HalfOptions::bf16(),
        _ => HalfOptions::fp16(),
    };
    let overrides = &settings.options.fp32;
    half = half.keep_by_use(!overrides.unguarded);
    if let Some(measured) = measure(source, settings, reader)? {
        half = measured
            .scales()
            .fold(half, |half, (name, scale)| half.peak(name, scale * SCALE_STEPS));
    } else if settings.options.precision.has_fp16() && !overrides.unguarded && !overrides.no_search
    {
        let peaks = search::peaks(model, settings, reader)?;
        half = peaks.into_iter().fold(half, |half, (name, peak)| half.peak(name, peak));
    }
    let pinned = pinned_nodes(&settings.options, [source, model], rewritten)?;
    Ok(Some(pinned.into_iter().fold(half, HalfOptions::keep)))
}

/// Pins the FP32 nodes of a mixed FP16/FP32 model, which the builder's FP16 flag would otherwise round.
fn own_fp32(model: &mut Model, options: &Options, reader: Reader) -> Result<Vec<KeptNode>> {
    let all = layers::nodes(model).filter(|(_, operation)| *operation != "Constant");
    let pinned = all.map(|(name, _)| name).fold(HalfOptions::fp16(), HalfOptions::keep);
    constraints::plan(model, pinned, options, reader)
}

/// Converts `model`, unless TensorRT is to be told by flags, and gives the nodes that stay in FP32.
pub(crate) fn lower(
    model: &mut Model,
    source: &Model,
    settings: &Builder,
    reader: Reader,
    rewritten: &[Rewritten],
) -> Result<Vec<KeptNode>> {
    let Some(half) = half_options(settings, reader, [source, model], rewritten)? else {
        let needs_flag = reader.trt().is_some_and(|trt| !trt.capabilities().strong_typing);
        return if needs_flag && model.uses(DataType::F16) {
            own_fp32(model, &settings.options, reader)
        } else {
            Ok(Vec::new())
        };
    };
    let by_flags = reader.trt().map(|trt| trt.capabilities()).is_some_and(|can| {
        can.precision_flags && !needs_strong_typing(can, &settings.options.precision, model)
    });
    let mut kept = match by_flags {
        true => constraints::plan(model, half, &settings.options, reader)?,
        false => model.convert_to_half(&half)?.kept,
    };
    // TensorRT decides for itself which of its layers and plugins run in 16 bits.
    kept.retain(|node| match node.reason {
        KeepReason::Quantized => false,
        KeepReason::Unsupported => !by_flags,
        _ => true,
    });
    kept.iter().for_each(|node| log::debug!("{node}"));
    if !kept.is_empty() {
        log::info!(target: SUMMARY, "{}", summary(&kept));
    }
    Ok(kept)
}

/// One line for all of `kept`.
fn summary(kept: &[KeptNode]) -> String {
    let [first, rest @ ..] = kept else { return String::new() };
    if rest.is_empty() {
        return first.to_string();
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    for node in kept {
        *counts
            .entry(match node.reason {
                KeepReason::Pinned => "pinned",
                KeepReason::Unsupported => "with no 16-bit form",
                KeepReason::Decoding => "that decode the head",
                KeepReason::ShapeArithmetic
                | KeepReason::Index
                | KeepReason::Position
                | KeepReason::Angle => "for sizes, indices, positions or angles",
                _ => "for FP16's range",
            })
            .or_default() += 1;
    }
    let kinds = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}")));
    format!("{} nodes stay in FP32: {}", kept.len(), kinds.join(", "))
}
