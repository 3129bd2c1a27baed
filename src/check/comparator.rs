//! Building and running what is checked, and its reference.

use nvinfer_model::{Model, Reference, Target, TensorInfo};

use super::report::Report;
use super::{Check, Named, compare, samples};
use crate::build::options::Options;
use crate::build::prepare::{self, Reader};
use crate::build::{Builder, Kind};
use crate::engine::Engine;
use crate::error::{Error, Result, invalid};
use crate::run::Context;
use crate::trt::TensorRt;

/// The reference lowers what it is given, so no parser's limits apply.
const ON_CPU: Reader = Reader::Other(Target::ONNX);

/// An engine, or a model on the CPU.
pub(super) struct Evaluator {
    runs: Runs,
    inputs: Vec<TensorInfo>,
    /// A sentence for each node that stays in FP32.
    kept: Vec<String>,
}

enum Runs {
    Gpu(Box<Context>),
    Cpu(Box<Reference>),
}

impl Evaluator {
    pub fn of(engine: &Engine) -> Result<Self> {
        let kept = engine.metadata().map(|metadata| metadata.kept_in_fp32().to_vec());
        let mut context = engine.context()?;
        context.allow_nan(true);
        let runs = Runs::Gpu(Box::new(context));
        Ok(Evaluator { runs, inputs: engine.inputs().to_vec(), kept: kept.unwrap_or_default() })
    }

    fn on_cpu(model: &Model, kept: Vec<String>) -> Result<Self> {
        Ok(Evaluator {
            runs: Runs::Cpu(Box::new(Reference::new(model)?)),
            inputs: model.inputs(),
            kept,
        })
    }

    /// Runs on `sample`. A model that was cut short may take only some of its tensors.
    pub fn run(&mut self, sample: &Named) -> Result<Named> {
        let mut given = Named::new();
        for (name, tensor) in sample {
            if let Some(input) = self.inputs.iter().find(|input| input.name() == name) {
                // Before version 10, TensorRT takes a model's 64-bit integers as 32-bit ones.
                given.push((name.clone(), tensor.cast(input.data_type())?));
            }
        }
        let given = given.iter().map(|(name, tensor)| (name.as_str(), tensor));
        match &mut self.runs {
            Runs::Gpu(context) => context.run(given)?.to_tensors(),
            Runs::Cpu(reference) => Ok(reference.run(given)?),
        }
    }
}

/// A check's data and the right answers, and the count of its builds.
pub(super) struct Comparator {
    /// Its builder is resolved.
    pub check: Check,
    pub tolerance: f64,
    /// `None` on the CPU.
    pub trt: Option<TensorRt>,
    /// The model with the batch that the options ask for.
    pub source: Model,
    pub samples: Vec<Named>,
    expected: Vec<Named>,
    pub builds: usize,
}

impl Comparator {
    pub fn new(check: Check, tolerance: f64) -> Result<Self> {
        let builder = &check.builder;
        if check.on_cpu && builder.options.dla.is_some() {
            return invalid("on_cpu", "the CPU cannot stand in for a DLA");
        }
        let source = prepare::shaped(&check.model, builder, ON_CPU)?;
        let samples = samples::gather(&check.data, &source, &builder.options)?;
        // A missing GPU is reported before the reference, which may take long, is run.
        let trt =
            (!check.on_cpu).then(|| builder.gpu().and_then(|_| builder.start())).transpose()?;
        let mut comparator =
            Comparator { check, tolerance, trt, source, samples, expected: Vec::new(), builds: 0 };
        let mut reference = comparator.reference(&comparator.source.clone())?;
        comparator.expected =
            comparator.samples.iter().map(|it| reference.run(it)).collect::<Result<_>>()?;
        if let Some((name, _)) =
            comparator.expected.iter().flatten().find(|(_, it)| compare::is_all_nan(it))
        {
            let reason = format!("the reference gives only NaN for {name:?}, which proves nothing");
            return invalid("data", reason);
        }
        Ok(comparator)
    }

    pub fn reader(&self) -> Reader {
        self.trt.map_or(ON_CPU, Reader::Loaded)
    }

    /// What gives the right answers for `model`, which is the source or has its inner tensors.
    pub fn reference(&mut self, model: &Model) -> Result<Evaluator> {
        if !self.check.against_engine {
            return Evaluator::on_cpu(model, Vec::new());
        }
        let Options { max_batch_size, shapes, workspace, .. } = self.check.builder.options.clone();
        let options = Options { max_batch_size, shapes, workspace, ..Options::default() };
        let mut settings = self.check.builder.clone();
        settings.options = options;
        self.build(&settings.tf32(false).rewrites([]), model, "the reference, in FP32")
    }

    pub fn build(&mut self, settings: &Builder, model: &Model, purpose: &str) -> Result<Evaluator> {
        self.builds += 1;
        self.check.observer.iter().for_each(|observer| observer(self.builds, purpose));
        let (mut settings, inputs) = (settings.clone(), model.inputs());
        settings.options.shapes.retain(|name| inputs.iter().any(|input| input.name() == name));
        if !self.check.on_cpu {
            return Evaluator::of(&settings.build(model)?);
        }
        let mut settings = settings.resolved(Kind::Model(model))?;
        // The CPU has no TF32 that products would have to be split for.
        settings.options.tf32 = true;
        let prepared = prepare::prepare(model, &settings, ON_CPU)?;
        Evaluator::on_cpu(&prepared.model, prepared.kept.iter().map(ToString::to_string).collect())
    }

    /// Runs all the samples.
    pub fn compare(&self, evaluator: &mut Evaluator) -> Result<Report> {
        let channels_last = compare::has_channels_last(&self.samples[0]);
        let mut report = Report {
            passed: true,
            tolerance: self.tolerance,
            on_cpu: self.check.on_cpu,
            against_fp32_engine: self.check.against_engine,
            on_noise: self.check.data.is_empty(),
            runs: self.samples.len(),
            worst_run: 0,
            outputs: Vec::new(),
            kept_in_fp32: evaluator.kept.clone(),
        };
        for (run, (sample, expected)) in self.samples.iter().zip(&self.expected).enumerate() {
            let actual = evaluator.run(sample)?;
            for (name, expected) in expected {
                let Some((_, actual)) = actual.iter().find(|(found, _)| found == name) else {
                    let reason = format!("the engine lacks the model's output {name:?}");
                    return Err(Error::Network { reason });
                };
                report.add(run, compare::output(name, actual, expected, channels_last)?);
            }
        }
        Ok(report)
    }
}
