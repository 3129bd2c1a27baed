//! What is known of a model that failed its check, and builds of it with other layers in FP32.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use nvinfer_model as model;
use nvinfer_model::layers::{self, Layer};
use nvinfer_model::{Model, Tensor, cost, f16};
use tempfile::TempDir;

use super::comparator::{Comparator, Evaluator};
use super::{Named, Report, compare};
use crate::build::calibration::{Calibration, Calibrator};
use crate::build::prepare::{self, Pass};
use crate::build::{Builder, Precision, fp32};
use crate::error::{Error, Result};
use crate::network::Prepared;

/// What is changed about the options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    /// The indices of further layers that stay in FP32.
    pub pinned: BTreeSet<usize>,
    pub no_tf32: bool,
}

pub(super) struct Analysis {
    /// The options, with all that they measure on data measured once.
    settings: Builder,
    _timings: Option<TempDir>,
    /// The layers that are left after the rewrites, and that depend on the inputs.
    pub layers: Vec<Layer>,
    /// The work of each.
    pub costs: Vec<u64>,
    /// Whether each is wholly in FP32 anyway.
    pub kept: Vec<bool>,
    /// The reference's inner tensors, in the run that went worst.
    inner: HashMap<String, Tensor>,
    worst_run: usize,
    /// Their largest magnitudes and the inputs', in all runs. Empty unless there is FP16.
    peaks: HashMap<String, f32>,
    reports: HashMap<Variant, Report>,
    /// The variants of an INT8 build that have no INT8 left.
    pub unquantized: HashSet<Variant>,
}

impl Analysis {
    pub fn new(comparator: &mut Comparator, report: &Report) -> Result<Self> {
        let (settings, _timings) = for_trials(comparator)?;
        let source = &comparator.check.model;
        let wanted = |pass| prepare::is_before_precision(pass) || pass == Pass::Lower;
        let Prepared { model, rewritten, .. } =
            prepare::run(source, &settings, comparator.reader(), wanted)?;
        let shapes =
            comparator.samples[0].iter().map(|(name, it)| (name.clone(), it.shape().to_vec()));
        let mut work = HashMap::<_, u64>::new();
        for node in cost::of(&model, source, &shapes.collect()) {
            let sum = work.entry(node.source.unwrap_or_default()).or_insert(1);
            *sum = sum.saturating_add(node.flops.unwrap_or(0));
        }
        let mut layers = layers::of(&model, source)?;
        layers.retain(|layer| work.contains_key(&layer.name));
        let half =
            fp32::half_options(&settings, comparator.reader(), [source, &model], &rewritten)?;
        let plan = half.map(|half| model.plan_half(&half)).transpose()?.unwrap_or_default();
        let kept: HashSet<String> = plan.kept.into_iter().map(|node| node.name).collect();

        let mut analysis = Analysis {
            costs: layers.iter().map(|layer| work[&layer.name]).collect(),
            kept: layers
                .iter()
                .map(|it| it.nodes.iter().all(|node| kept.contains(&node.0)))
                .collect(),
            inner: HashMap::new(),
            worst_run: report.worst_run,
            peaks: HashMap::new(),
            reports: HashMap::from([(Variant::default(), report.clone())]),
            unquantized: HashSet::new(),
            layers,
            settings,
            _timings,
        };
        analysis.observe(comparator)?;
        Ok(analysis)
    }

    /// Runs the reference with each layer as an output.
    fn observe(&mut self, comparator: &mut Comparator) -> Result<()> {
        let known: HashSet<String> = comparator.source.activations()?.into_iter().collect();
        let writes = self.layers.iter().flat_map(|layer| &layer.writes);
        let names: Vec<&str> = writes.filter(|name| known.contains(*name)).map(|x| &**x).collect();
        if names.is_empty() {
            return Ok(());
        }
        let mut exposed = comparator.source.clone();
        exposed.select_outputs(&names)?;
        let mut reference = comparator.reference(&exposed)?;
        let has_fp16 = self.settings.options.precision.has_fp16();
        for (run, sample) in comparator.samples.iter().enumerate() {
            if !has_fp16 && run != self.worst_run {
                continue;
            }
            let tensors = reference.run(sample)?;
            for (name, tensor) in sample.iter().chain(&tensors).filter(|_| has_fp16) {
                if let Some(new) = compare::peak(tensor) {
                    let peak = self.peaks.entry(name.clone()).or_default();
                    *peak = peak.max(new);
                }
            }
            if run == self.worst_run {
                self.inner = tensors.into_iter().collect();
            }
        }
        Ok(())
    }

    pub fn is_fp32(&self) -> bool {
        matches!(self.settings.options.precision, Precision::Fp32)
    }

    /// The first of `tensors` whose largest magnitude is `odd`, with that magnitude.
    pub fn peak_in<'a>(
        &self,
        tensors: impl IntoIterator<Item = &'a String>,
        odd: impl Fn(f32) -> bool,
    ) -> Option<(String, f32)> {
        let mut peaks = tensors.into_iter().filter_map(|name| Some((name, *self.peaks.get(name)?)));
        peaks.find(|&(_, peak)| odd(peak)).map(|(name, peak)| (name.clone(), peak))
    }

    /// Whether a layer in FP16 has a tensor that is too large for it.
    pub fn overflows(&self) -> bool {
        let low = self.layers.iter().zip(&self.kept).filter(|(_, kept)| !**kept);
        self.peak_in(low.flat_map(|(it, _)| it.reads.iter().chain(&it.writes)), is_too_large)
            .is_some()
    }

    /// How the model's outputs compare in this variant.
    pub fn trial(&mut self, comparator: &mut Comparator, variant: &Variant) -> Result<Report> {
        let variant = self.plainest(comparator, variant);
        if let Some(report) = self.reports.get(&variant) {
            return Ok(report.clone());
        }
        let (pinned, all) = (variant.pinned.len(), self.layers.len());
        let purpose = match (pinned, variant.no_tf32) {
            (0, _) => "with TF32 off".to_owned(),
            (_, false) => format!("with {pinned} of {all} layers in FP32"),
            (_, true) => format!("with {pinned} of {all} layers in FP32 and TF32 off"),
        };
        let mut evaluator =
            self.build(comparator, &variant, &comparator.check.model.clone(), &purpose)?;
        let report = comparator.compare(&mut evaluator)?;
        log::info!("{purpose}, the error is {:.1e}", report.error());
        Ok(self.reports.entry(variant).or_insert(report).clone())
    }

    /// `variant` without what makes no difference here.
    pub fn plainest(&self, comparator: &Comparator, variant: &Variant) -> Variant {
        let no_tf32 = variant.no_tf32 && self.settings.options.tf32 && comparator.trt.is_some();
        Variant { pinned: variant.pinned.clone(), no_tf32 }
    }

    /// The error of each of those `tensors` that the reference has, in a build that ends with them.
    pub fn errors<'a>(
        &mut self,
        comparator: &mut Comparator,
        variant: &Variant,
        tensors: impl IntoIterator<Item = &'a String>,
        purpose: &str,
    ) -> Result<HashMap<String, f64>> {
        let known = tensors.into_iter().filter(|name| self.inner.contains_key(*name));
        let names: Vec<&str> = known.map(String::as_str).collect();
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        let mut part = comparator.check.model.clone();
        part.select_outputs(&names)?;
        let outputs: Named = self
            .build(comparator, variant, &part, purpose)?
            .run(&comparator.samples[self.worst_run])?;
        let error = |(name, tensor): (String, Tensor)| {
            let error = compare::output(&name, &tensor, &self.inner[&name], false)?.relative_error;
            Ok((name, error))
        };
        outputs.into_iter().map(error).collect()
    }

    /// The names of all that is pinned in `variant`, by the user too.
    pub fn pins(&self, variant: &Variant) -> BTreeSet<String> {
        let further = variant.pinned.iter().map(|&index| &self.layers[index].name);
        further.chain(&self.settings.options.fp32.names).cloned().collect()
    }

    fn build(
        &mut self,
        comparator: &mut Comparator,
        variant: &Variant,
        model: &Model,
        purpose: &str,
    ) -> Result<Evaluator> {
        let mut settings = self.settings.clone();
        let options = &mut settings.options;
        // A part of the model lacks some of the layers.
        let present: HashSet<&str> = layers::nodes(model).map(|(name, _)| name).collect();
        options.fp32.names = self.pins(variant);
        options.fp32.names.retain(|name| present.contains(&**name));
        if let Precision::Int8(calibration) = &mut options.precision {
            calibration.skipped.retain(|name| present.contains(&**name));
        }
        options.tf32 &= !variant.no_tf32;
        match comparator.build(&settings, model, purpose) {
            Err(Error::Model(model::Error::NothingToQuantize)) => {
                self.unquantized.insert(variant.clone());
                comparator.builds -= 1;
                comparator.build(&settings.precision(Precision::Fp16), model, purpose)
            }
            built => built,
        }
    }
}

pub(super) fn is_too_large(magnitude: f32) -> bool {
    f16::from_f32(magnitude).is_infinite()
}

/// The options for builds that are used once, and the folder of the kernel timings that they share.
fn for_trials(comparator: &mut Comparator) -> Result<(Builder, Option<TempDir>)> {
    let model = &comparator.check.model;
    let mut settings = comparator.check.builder.clone();
    settings.cache_dir = None;
    let mut folder = None;
    if settings.timing_cache.is_none()
        && comparator.trt.is_some_and(|it| it.capabilities().timing_cache)
    {
        folder = tempfile::tempdir().ok();
        settings.timing_cache = folder.as_ref().map(|folder| folder.path().join("timings"));
    }
    if let Some(peaks) = fp32::measure(model, &settings, comparator.reader())? {
        settings.options.fp32.samples = Some(Calibration::cache(Arc::unwrap_or_clone(peaks)));
    }
    if let Some(old) = settings.options.calibration().filter(|it| it.has_data()).cloned() {
        let mut new = Calibration::cache(settings.calibrate(model)?);
        new.calibrator = old.calibrator.filter(|&calibrator| calibrator == Calibrator::TensorRt);
        new.skipped = old.skipped;
        settings.options.precision = Precision::Int8(new);
    }
    Ok((settings, folder))
}
