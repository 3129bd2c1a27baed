//! Building engines.

mod axes;
mod batch;
mod cache;
pub(crate) mod calibration;
mod compile;
mod config;
mod costs;
mod definition;
mod deploy;
mod dla;
pub(crate) mod fp32;
mod int8;
pub(crate) mod options;
pub(crate) mod prepare;
mod progress;
mod refit;
pub(crate) mod shapes;

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use cache::Entry;
pub use deploy::{HardwareCompatibility, TacticLibrary};
pub use dla::Dla;
pub use fp32::Fix;
use nvinfer_model::{Model, Rewrite, Target};
use options::Options;
pub use options::Precision;
pub use progress::Progress;

use crate::build::calibration::Calibration;
use crate::engine::Engine;
use crate::error::{Error, Result, invalid};
use crate::gpu::Device;
use crate::network::{Define, Definition, NvidiaParser};
use crate::plan::Plan;
use crate::shape::OptimizationProfile;
use crate::trt::TensorRt;

/// What a [`Builder`] builds from: a `&Model`, a `&NvidiaParser` or a `&network::Definition`.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a>(Kind<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind<'a> {
    Model(&'a Model),
    NvidiaParser(&'a NvidiaParser),
    Definition(&'a dyn Define),
}

impl<'a> From<&'a Model> for Source<'a> {
    fn from(model: &'a Model) -> Self {
        Source(Kind::Model(model))
    }
}

impl<'a> From<&'a NvidiaParser> for Source<'a> {
    fn from(parser: &'a NvidiaParser) -> Self {
        Source(Kind::NvidiaParser(parser))
    }
}

impl<'a> From<&'a Definition<'_>> for Source<'a> {
    fn from(definition: &'a Definition<'_>) -> Self {
        Source(Kind::Definition(definition))
    }
}

impl TensorRt {
    /// A builder with the default options.
    pub fn builder(&self) -> Builder {
        Builder::new().tensorrt(*self)
    }
}

/// The options for building engines. They mean the same on every TensorRT: each is honoured, or
/// the build is refused with the reason.
///
/// | option | default | meaning |
/// |---|---|---|
/// | `precision` | `Fp32` | `Fp16` and `Bf16` set the builder's flag up to TensorRT 10, and convert the model on 11 and RTX. `Int8` takes a calibration. Inputs and outputs keep their types. |
/// | `keep_fp32`, `keep_fp32_if` | none | Pins layers to FP32, by name or by a closure. |
/// | `fp16_samples` | made-up inputs | Data that shows which tensors come near FP16's limits. |
/// | `fp16_safeguards` | on | The search for overflow, and the rules that keep indices, angles and the like in FP32. |
/// | `with_fix` | none | The pins that a check found. |
/// | `tf32` | on | 32-bit products may round their operands to 10 bits of mantissa, from Ampere on. The error is near 3e-4. RTX ignores its own flag, so there "off" splits each product, at three times the work. |
/// | `max_batch_size` | the model's, or 1 if dynamic | The first axis takes 1 to this, and is tuned for this. A fixed batch is made dynamic, or refused with the node's name. |
/// | `axis` | | The range of a named axis, in each input that has it. |
/// | `shapes` | | The smallest, tuned and largest shape of an input. Needed for any dynamic axis but the first. |
/// | `shape_values`, `optimization_profile` | none | The values of a shape tensor, and several ranges in one engine. |
/// | `rewrites` | those that help | Which parts of a model are replaced. |
/// | `workspace` | the whole GPU | The most scratch memory for one layer. TensorRT 8.2's own default, none at all, is replaced by this one. |
/// | `timing_iterations` | TensorRT's | Runs averaged for each kernel's time. RTX accepts it, but times no kernels. |
/// | `optimization_level` | 3 | 0 to 5. Before 8.6 there are no levels, and any other is refused. |
/// | `debug_sync` | off | Waits after each layer, in the build and in the engine's runs. |
/// | `device` | GPU 0 | |
/// | `dla` | none | A core of a Jetson's deep learning accelerator, and whether the GPU takes the other layers. |
/// | `cache_dir` | none | The engine cache. |
/// | `cache_limit` | 8 GiB | The most that it holds; the least recently used engines go first. |
/// | `timing_cache` | none | A file of kernel timings that speeds up later builds. RTX refuses it. A file that is damaged or for another GPU is an error, and is left as it is. |
/// | `on_progress` | none | A closure that sees each phase advance, and can cancel. From TensorRT 9, and RTX. |
///
/// See the manual's page on [building](manual/building/index.html).
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    trt: Option<TensorRt>,
    device: Option<Device>,
    pub(crate) options: Options,
    pub(crate) cache_dir: Option<PathBuf>,
    cache_limit: Option<ByteSize>,
    pub(crate) timing_cache: Option<PathBuf>,
    progress: Option<progress::Observer>,
}

impl Builder {
    /// The default options. TensorRT is loaded only when something is built.
    pub fn new() -> Self {
        Builder::default()
    }

    /// Builds with this TensorRT, instead of the one that [`TensorRt::load`] finds.
    pub fn tensorrt(mut self, trt: TensorRt) -> Self {
        self.trt = Some(trt);
        self
    }

    /// Builds for this GPU, instead of the first.
    pub fn device(mut self, device: Device) -> Self {
        self.device = Some(device);
        self
    }

    /// The type to compute in. The default is [`Precision::Fp32`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.options.precision = precision;
        self
    }

    /// Keeps the layer `name` of the source model in FP32, whatever the precision. If a rewrite folds
    /// it into another layer, that one is kept. The layers that read it still round what they read.
    pub fn keep_fp32(mut self, name: impl Into<String>) -> Self {
        self.options.fp32.names.insert(name.into());
        self
    }

    /// The same for each layer with a node whose name and ONNX operation `choose` accepts.
    pub fn keep_fp32_if(
        mut self,
        choose: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.options.fp32.closures.push(Arc::new(choose));
        self
    }

    /// Runs the model in FP32 on `samples`, and keeps in FP32 the nodes around each tensor that
    /// passes a quarter of FP16's range. They take the place of the inputs that a build makes up.
    /// The data and what runs it are chosen as for INT8.
    pub fn fp16_samples(mut self, samples: Calibration) -> Self {
        self.options.fp32.samples = Some(samples);
        self
    }

    /// Whether FP16 keeps in FP32 the indices, positions, angles, logarithms, masks and decoding of a
    /// model, and what overflows on inputs that the build makes up. The default is `true`.
    pub fn fp16_safeguards(mut self, enabled: bool) -> Self {
        self.options.fp32.unguarded = !enabled;
        self
    }

    /// Keeps the layers of `fix` in FP32, and turns [`tf32`](Self::tf32) off if it needs that.
    pub fn with_fix(mut self, fix: &Fix) -> Self {
        self.options.fp32.no_tf32 |= !fix.allows_tf32();
        fix.layers().fold(self, Builder::keep_fp32)
    }

    /// Whether 32-bit products may round their operands to 10 bits of mantissa, which is several
    /// times faster from Ampere on. The default is `true`.
    pub fn tf32(mut self, allowed: bool) -> Self {
        self.options.tf32 = allowed;
        self
    }

    /// Lets the first axis of each input be anything from 1 to `size`, and tunes for `size`.
    ///
    /// A model with a fixed batch is made dynamic, or refused with the name of the node in the way.
    /// Without this, a fixed batch stays as it is, and a dynamic one is 1.
    pub fn max_batch_size(mut self, size: usize) -> Self {
        self.options.max_batch_size = Some(size);
        self
    }

    /// Lets `input` have any shape from `min` to `max`, and tunes for `opt`. An input with a
    /// dynamic axis other than the first needs this.
    pub fn shapes(
        mut self,
        input: impl Into<String>,
        min: impl Into<Vec<usize>>,
        opt: impl Into<Vec<usize>>,
        max: impl Into<Vec<usize>>,
    ) -> Self {
        self.options.shapes.common = self.options.shapes.common.shapes(input, min, opt, max);
        self
    }

    /// Lets each element of `input` be from `min` to `max`, and tunes for `opt`. A shape tensor needs
    /// this: an input of integers that shapes are computed from, such as a resize's size.
    pub fn shape_values(
        mut self,
        input: impl Into<String>,
        min: impl Into<Vec<i64>>,
        opt: impl Into<Vec<i64>>,
        max: impl Into<Vec<i64>>,
    ) -> Self {
        self.options.shapes.common = self.options.shapes.common.shape_values(input, min, opt, max);
        self
    }

    /// Adds an optimisation profile. The inputs that it leaves out get the builder's own
    /// [`shapes`](Self::shapes), [`shape_values`](Self::shape_values) and largest batch.
    ///
    /// Calibration and checks take their shapes from the first profile.
    pub fn optimization_profile(mut self, profile: OptimizationProfile) -> Self {
        self.options.shapes.profiles.push(profile);
        self
    }

    /// The most scratch memory that one layer may use. The default is all of the GPU's.
    pub fn workspace(mut self, limit: ByteSize) -> Self {
        self.options.workspace = Some(limit);
        self
    }

    /// How many runs are averaged when the builder times a kernel. More gives steadier choices.
    pub fn timing_iterations(mut self, count: u32) -> Self {
        self.options.timing_iterations = Some(count);
        self
    }

    /// Waits after each layer, in the build and in the engine's runs, so that a fault shows where
    /// it happens. See [`Launch::DebugSync`](crate::Launch::DebugSync).
    pub fn debug_sync(mut self, enabled: bool) -> Self {
        self.options.debug_sync = enabled;
        self
    }

    /// From 0, the quickest build, to 5, the widest search. The default is 3, and before TensorRT
    /// 8.6 there is no other.
    pub fn optimization_level(mut self, level: u8) -> Self {
        self.options.optimization_level = level;
        self
    }

    /// Runs the network on a deep learning accelerator, which Jetson Xavier and most Orin modules
    /// have. Where there is none, the build fails with [`Error::NoDla`].
    ///
    /// A DLA has no 32-bit arithmetic and no dynamic shapes, so this needs another
    /// [`precision`](Self::precision), and inputs of one fixed shape. The plan remembers the core,
    /// and [`Metadata::placement`](crate::Metadata::placement) says which layers went there.
    pub fn dla(mut self, dla: Dla) -> Self {
        self.options.dla = Some(dla);
        self
    }

    /// Makes these rewrites and no others: `rewrites([])` makes none. The default is those that were
    /// measured to be faster on the TensorRT at hand.
    ///
    /// Each change is logged, and kept in [`Metadata::rewrites`](crate::Metadata::rewrites).
    pub fn rewrites(mut self, rewrites: impl IntoIterator<Item = Rewrite>) -> Self {
        self.options.rewrites = Some(rewrites.into_iter().collect());
        self
    }

    /// Keeps built engines in `folder`, by model, options, TensorRT version and GPU. An entry that
    /// is stale or damaged is built again. Processes can share the folder.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// The most that the engines in [`cache_dir`](Self::cache_dir) may take up. The default is 8 GiB.
    ///
    /// When a new engine passes it, those that were used longest ago are deleted. The new one always
    /// stays, and so do files that the cache did not write.
    pub fn cache_limit(mut self, limit: ByteSize) -> Self {
        self.cache_limit = Some(limit);
        self
    }

    /// Reads kernel timings from `file` if it exists, and writes them there, so that later builds of
    /// similar networks are quicker. The format is TensorRT's own, as `trtexec` uses.
    pub fn timing_cache(mut self, file: impl Into<PathBuf>) -> Self {
        self.timing_cache = Some(file.into());
        self
    }

    /// Calls `observer` as the build advances, perhaps from TensorRT's own threads. `Break` stops
    /// the build with [`Error::Cancelled`]. It needs [`Capabilities::build_progress`].
    ///
    /// ```
    /// # use std::{ops::ControlFlow, time::{Duration, Instant}};
    /// let deadline = Instant::now() + Duration::from_secs(600);
    /// let builder = nvinfer::Builder::new().on_progress(move |at| {
    ///     eprintln!("{}: {} of {}", at.phase, at.done, at.total);
    ///     if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    /// });
    /// ```
    ///
    /// [`Capabilities::build_progress`]: crate::Capabilities::build_progress
    pub fn on_progress(
        mut self,
        observer: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.progress = Some(Arc::new(observer));
        self
    }

    /// The model with the batch, the rewrites and the precision written into it, in forms that every
    /// TensorRT reads rightly. This needs no TensorRT, and the result is standard ONNX.
    ///
    /// Where a precision or an operation rules some versions out, a warning in the log names the rest.
    pub fn convert(&self, model: &Model) -> Result<Model> {
        self.convert_for(model, Target::ALL)
    }

    /// The same for one version, whose own fused operations stay as they are.
    pub fn convert_for(&self, model: &Model, target: Target) -> Result<Model> {
        self.options.check()?;
        let settings = self.resolved(Kind::Model(model))?;
        Ok(prepare::prepare(model, &settings, prepare::Reader::Other(target))?.model)
    }

    /// Builds an engine, or takes it from the cache, and loads it onto the GPU.
    pub fn build<'a>(&self, source: impl Into<Source<'a>>) -> Result<Engine> {
        self.options.deployment.check_runnable()?;
        let (trt, device) = (self.start()?, self.gpu()?);
        self.obtain(trt, Some(device), source.into(), |plan| Engine::new(trt, device, &plan))
    }

    /// Builds a plan, or takes it from the cache. With TensorRT-RTX this needs no GPU.
    pub fn build_plan<'a>(&self, source: impl Into<Source<'a>>) -> Result<Plan> {
        let trt = self.start()?;
        self.obtain(trt, self.gpu_to_build_on(trt)?, source.into(), Ok)
    }

    fn gpu_to_build_on(&self, trt: TensorRt) -> Result<Option<Device>> {
        match self.gpu() {
            Err(Error::NoDriver { .. } | Error::NoDevice { .. })
                if trt.capabilities().builds_without_gpu =>
            {
                Ok(None)
            }
            device => device.map(Some),
        }
    }

    /// Whether the vision kernels are to take over a model's ends, given what was `asked`.
    #[cfg(feature = "vision")]
    pub(crate) fn folds(&self, asked: Option<bool>) -> Result<bool> {
        let needs_whole = self.options.calibration().is_some() || self.options.fp32.any();
        let rewrites = self.options.rewrites.as_ref().is_none_or(|chosen| !chosen.is_empty());
        if needs_whole && asked == Some(true) {
            return invalid("fold", "calibration, samples and pins are for the whole model");
        }
        Ok(asked.unwrap_or(rewrites && !needs_whole))
    }

    pub(crate) fn start(&self) -> Result<TensorRt> {
        self.options.check()?;
        let trt = self.trt.map_or_else(TensorRt::load, Ok)?;
        trt.sys().require_builder()?;
        Ok(trt)
    }

    pub(crate) fn gpu(&self) -> Result<Device> {
        self.device.map_or_else(|| Device::new(0), Ok)
    }

    /// These options for `source`, with axes turned into shapes and closures into names.
    pub(crate) fn resolved(&self, source: Kind) -> Result<Builder> {
        let mut resolved = self.clone();
        match source {
            Kind::Model(model) => axes::resolve(&mut resolved.options, model)?,
            _ if self.options.shapes.axes.is_empty() => {}
            _ => return invalid("axis", "only a `Model` has named axes; use `shapes`"),
        }
        fp32::resolve(&mut resolved.options, source)?;
        Ok(resolved)
    }

    /// Gives `load` the cached plan, and if there is none or `load` refuses it, a new one.
    fn obtain<T>(
        &self,
        trt: TensorRt,
        device: Option<Device>,
        source: Source,
        load: impl Fn(Plan) -> Result<T>,
    ) -> Result<T> {
        let settings = self.resolved(source.0)?;
        let load = |plan| load(self.options.deployment.trust(plan));
        let compile = || Plan::timed(|| compile::compile(&settings, trt, device, source.0));
        match &self.cache_dir {
            Some(folder) => {
                let limit = self.cache_limit.unwrap_or(cache::DEFAULT_LIMIT);
                Entry::new(folder, trt, device, &settings.options, source.0)?
                    .obtain(limit, compile, load)
            }
            None => load(compile()?),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("options", &self.options)
            .field("cache_dir", &self.cache_dir)
            .finish_non_exhaustive()
    }
}
