//! Comparing an engine with a reference, finding the layer at which they part, and mending it.
//!
//! ```no_run
//! use nvinfer::check::Check;
//! use nvinfer::{Builder, Model, Precision, Tensor};
//!
//! # let photo = Tensor::scalar(0.0_f32);
//! let (model, builder) = (Model::open("net.onnx")?, Builder::new().precision(Precision::Fp16));
//! let mut checked = Check::new(&builder, &model).data(photo).run()?;
//! println!("{}", checked.report());
//! if let Some(divergence) = checked.locate()? {
//!     println!("{divergence}");
//! }
//! if let Some((fix, _)) = checked.fix()? {
//!     fix.save("net.fix.json")?;
//!     let engine = builder.with_fix(&fix).build(&model)?;
//! }
//! # Ok::<(), nvinfer::Error>(())
//! ```

mod analysis;
mod comparator;
mod compare;
mod divergence;
mod locate;
mod mend;
mod report;
mod samples;
mod search;

use std::fmt;
use std::sync::Arc;

use nvinfer_model::{Model, Tensor};

use self::analysis::Analysis;
use self::comparator::{Comparator, Evaluator};
pub use self::divergence::{Cause, Divergence};
pub use self::report::{Agreement, AgreementKind, Oddities, OutputReport, Report};
use crate::build::calibration::Batch;
use crate::build::{Builder, Fix, Kind};
use crate::engine::Engine;
use crate::error::{Result, invalid};
use crate::plan::PrecisionKind;

type Named = Vec<(String, Tensor)>;
type Observer = Arc<dyn Fn(usize, &str) + Send + Sync>;

/// A comparison of what a [`Builder`] makes of a model with what the model should give.
#[derive(Clone)]
#[must_use]
pub struct Check {
    builder: Builder,
    model: Model,
    data: Vec<Batch>,
    tolerance: Option<f64>,
    on_cpu: bool,
    against_engine: bool,
    max_builds: usize,
    observer: Option<Observer>,
}

impl Check {
    /// Compares the engine with the unchanged model on the CPU [`Reference`](crate::model::Reference).
    pub fn new(builder: &Builder, model: &Model) -> Self {
        Check {
            builder: builder.clone(),
            model: model.clone(),
            data: Vec::new(),
            tolerance: None,
            on_cpu: false,
            against_engine: false,
            max_builds: 24,
            observer: None,
        }
    }

    /// Adds inputs, with any number of samples. With none, the check runs on noise from -1 to 1,
    /// which shows nothing of what real data would overflow.
    pub fn data(mut self, batch: impl Into<Batch>) -> Self {
        self.data.push(batch.into());
        self
    }

    /// The most that an output's relative error may be in any run. The default is 1e-4 for FP32
    /// without TF32, 1e-2 with it and for FP16, and 5e-2 for BF16 and INT8.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.tolerance = Some(tolerance);
        self
    }

    /// Builds no engine: the [converted](Builder::convert) model runs on the CPU in its place, and
    /// is rounded after each node. That needs neither TensorRT nor a GPU. It shows what the
    /// precision and the rewrites do, and nothing of TF32 or of TensorRT's own kernels, which may
    /// round long sums several times worse.
    pub fn on_cpu(mut self) -> Self {
        self.on_cpu = true;
        self
    }

    /// Takes as the reference an FP32 engine with no TF32 and no rewrites, for a model that the CPU
    /// cannot run. A fault that both engines have goes unseen.
    pub fn against_fp32_engine(mut self) -> Self {
        self.against_engine = true;
        self
    }

    /// The most builds that [`Checked::fix`] spends on making its set smaller. The default is 24.
    pub fn max_builds(mut self, count: usize) -> Self {
        self.max_builds = count;
        self
    }

    /// Calls `observer` before each build, with its number and what it is for.
    pub fn on_build(mut self, observer: impl Fn(usize, &str) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Builds the engine, or takes it from the cache, and compares it.
    pub fn run(self) -> Result<Checked> {
        let options = &self.builder.options;
        let tf32 = options.tf32 && !options.fp32.no_tf32 && !self.on_cpu;
        let usual = usual_tolerance(Some(options.precision.kind()), tf32);
        let mut comparator = self.open(usual)?;
        let (settings, model) = (comparator.check.builder.clone(), comparator.check.model.clone());
        let mut evaluator = comparator.build(&settings, &model, "as asked")?;
        let report = comparator.compare(&mut evaluator)?;
        Ok(Checked { comparator, report, analysis: None })
    }

    /// Compares an engine that was built from the model before. The default tolerance follows its
    /// metadata, and is 1e-2 if it has none.
    pub fn run_engine(self, engine: &Engine) -> Result<Report> {
        if self.on_cpu {
            return invalid("on_cpu", "an engine runs only on a GPU");
        }
        let built = engine.metadata().map(|it| it.options.clone()).unwrap_or_default();
        let comparator = self.open(usual_tolerance(built.precision, built.tf32 != Some(false)))?;
        comparator.compare(&mut Evaluator::of(engine)?)
    }

    fn open(mut self, usual_tolerance: f64) -> Result<Comparator> {
        let tolerance = self.tolerance.unwrap_or(usual_tolerance);
        if !(0.0..f64::INFINITY).contains(&tolerance) {
            return invalid("tolerance", format!("{tolerance} is not a finite number from 0 up"));
        }
        if self.on_cpu && self.against_engine {
            return invalid("on_cpu", "a check on the CPU builds no engine to compare with");
        }
        self.builder.options.check()?;
        self.builder = self.builder.resolved(Kind::Model(&self.model))?;
        Comparator::new(self, tolerance)
    }
}

fn usual_tolerance(precision: Option<PrecisionKind>, tf32: bool) -> f64 {
    match precision {
        Some(PrecisionKind::Fp32) if !tf32 => 1e-4,
        Some(PrecisionKind::Bf16 | PrecisionKind::Int8) => 5e-2,
        _ => 1e-2,
    }
}

/// A check that has run, and can go on to look for the cause. No variant is built twice.
pub struct Checked {
    comparator: Comparator,
    report: Report,
    analysis: Option<Analysis>,
}

impl Checked {
    /// How the outputs compare.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// How many engines were built so far, or on the CPU how many models were converted.
    pub fn builds(&self) -> usize {
        self.comparator.builds
    }

    /// The first layer at which the engine diverges, or `None` if the check passed.
    ///
    /// First, one build exposes every layer's output, to find a suspect. That changes fusion, so the
    /// answer comes from bisecting with the model's own outputs. It takes 3 builds if the suspect
    /// is right, and else about log2 of the number of layers more.
    pub fn locate(&mut self) -> Result<Option<Divergence>> {
        if self.report.passed {
            return Ok(None);
        }
        let (comparator, analysis) = self.analysis()?;
        locate::locate(comparator, analysis).map(Some)
    }

    /// A small set of layers to keep in FP32 so that the check passes, and the report of a build
    /// with it. It includes what the builder pins already. `None` if no such set helps.
    ///
    /// An overflow takes one build. Other errors take up to [`Check::max_builds`] and three more.
    pub fn fix(&mut self) -> Result<Option<(Fix, Report)>> {
        if self.report.passed {
            let options = &self.comparator.check.builder.options;
            let fix = Fix::new(options.fp32.names.clone(), options.tf32);
            return Ok(Some((fix, self.report.clone())));
        }
        let (comparator, analysis) = self.analysis()?;
        mend::mend(comparator, analysis)
    }

    fn analysis(&mut self) -> Result<(&mut Comparator, &mut Analysis)> {
        let analysis = match self.analysis.take() {
            Some(analysis) => analysis,
            None => Analysis::new(&mut self.comparator, &self.report)?,
        };
        Ok((&mut self.comparator, self.analysis.insert(analysis)))
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Check");
        fields.field("builder", &self.builder).field("on_cpu", &self.on_cpu).finish_non_exhaustive()
    }
}

impl fmt::Debug for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checked").field("report", &self.report).finish_non_exhaustive()
    }
}
