//! One run of TensorRT's builder.

use std::cell::OnceCell;
use std::ops::Deref;

use nvinfer_model as model;
use nvinfer_model::{DataType, Model};
use nvinfer_sys::portable::{self, Typing};
use nvinfer_sys::{ITimingCache, Owned};

use super::config::Config;
use super::int8::{self, Calibrating};
use super::options::DEFAULT_LEVEL;
use super::prepare::{self, Reader};
use super::progress::Monitor;
use super::{Builder, Kind, batch, costs, dla, fp32, refit};
use crate::build::Precision;
use crate::error::{Error, Result, invalid};
use crate::gpu::{Device, hold_off_captures, keeping_context};
use crate::network::{Prepared, RawNetwork, onnx};
use crate::plan::{Metadata, Plan};
use crate::trt::{Capabilities, Symptom, TensorRt, attempt};

/// A network, with the objects that its builder points to.
pub(crate) struct BuildNetwork {
    // First, since the others must outlive its builder.
    raw: RawNetwork,
    pub(super) timings: OnceCell<Owned<ITimingCache>>,
    pub(super) monitor: OnceCell<Monitor>,
    pub(super) calibrator: OnceCell<Calibrating>,
}

impl BuildNetwork {
    pub fn new(trt: TensorRt, typing: Typing) -> Result<Self> {
        let (timings, monitor, calibrator) = Default::default();
        Ok(BuildNetwork { raw: RawNetwork::new(trt, typing)?, timings, monitor, calibrator })
    }

    /// The empty network that `model` is parsed into, for a build and for a refit alike.
    pub fn for_model(trt: TensorRt, precision: &Precision, model: &Model) -> Result<Self> {
        let is_strong = needs_strong_typing(trt.capabilities(), precision, model);
        BuildNetwork::new(trt, if is_strong { Typing::Strong } else { Typing::Weak })
    }
}

impl Deref for BuildNetwork {
    type Target = RawNetwork;

    fn deref(&self) -> &RawNetwork {
        &self.raw
    }
}

/// Whether a version that has precision flags is to keep the types of `model` instead.
///
/// A weakly typed network would spread an author's FP16, and would take BF16, FP8 and 4-bit types
/// as mere hints. Without strong typing, precision constraints hold FP16 in its place.
pub(super) fn needs_strong_typing(can: Capabilities, precision: &Precision, model: &Model) -> bool {
    use DataType::{BF16, F4E2M1, F8E4M3, F8E8M0, F16, I4};
    let authors_fp16 = matches!(precision, Precision::Fp32) && model.uses(F16);
    let has_new_type = || [BF16, F8E4M3, F8E8M0, I4, F4E2M1].into_iter().any(|it| model.uses(it));
    can.strong_typing && (authors_fp16 || has_new_type())
}

pub(super) fn compile(
    settings: &Builder,
    trt: TensorRt,
    device: Option<Device>,
    source: Kind,
) -> Result<Plan> {
    let options = &settings.options;
    if options.optimization_level != DEFAULT_LEVEL {
        trt.require("optimization_level other than 3", |can| can.optimization_levels)?;
    }
    if settings.progress.is_some() {
        trt.require("report of a build's progress", |can| can.build_progress)?;
    }
    if matches!(options.precision, Precision::Bf16) {
        require_bf16(trt, device)?;
    }
    let _current = device.map(|device| device.enter()).transpose()?;
    let _no_captures = hold_off_captures();
    let fp16 = options.precision.has_fp16();

    match source {
        Kind::Model(original) => {
            let prepared =
                keeping_context(|| prepare::prepare(original, settings, Reader::Loaded(trt)))
                    .map_err(|error| blame_data_dependent_shapes(error, trt))?;
            let Prepared { model, rewritten, .. } = &prepared;
            let network = BuildNetwork::for_model(trt, &options.precision, model)?;
            let fp16 = fp16 || model.uses(DataType::F16);
            onnx::parse(&network, model)
                .and_then(|_parser| finish(settings, &network, device, fp16, Some(&prepared)))
                .map(|plan| {
                    let costs = costs::describe(&network, options, [original, model], rewritten);
                    plan.with_findings(original, costs, batch::samples_apart(original, options))
                })
        }
        Kind::Definition(definition) => {
            super::definition::compile(definition, settings, trt, device, fp16)
        }
        Kind::NvidiaParser(files) => {
            if options.rewrites.as_ref().is_some_and(|chosen| !chosen.is_empty()) {
                return invalid("rewrites", "NVIDIA's parsers give no model to rewrite");
            }
            trt.require(
                "Caffe or UFF parser of its own (`Model::open` works on every version)",
                |can| can.caffe_and_uff_parsers,
            )?;
            files.check_files()?;
            let network = BuildNetwork::new(trt, Typing::ImplicitBatch)?;
            let _parser = files.parse(&network)?;
            finish(settings, &network, device, fp16, None)
        }
    }
}

pub(super) fn finish(
    settings: &Builder,
    network: &BuildNetwork,
    device: Option<Device>,
    fp16: bool,
    prepared: Option<&Prepared>,
) -> Result<Plan> {
    let trt = network.trt;
    let tensors = attempt("describe the network", || network.tensors())?;
    let outlined = prepared.filter(|_| settings.options.deployment.is_refittable());
    // SAFETY: the caller keeps the parser until the build is over.
    let outline = outlined.map(|it| unsafe { refit::outline(network, it) }).transpose()?;
    let config =
        attempt("apply the options", || Config::new(network, settings, &tensors[0], device, fp16))?;
    attempt("set up INT8", || {
        keeping_context(|| {
            int8::configure(&settings.options, network, &config, &tensors[0], device)
        })
    })?;
    attempt("keep layers in FP32", || {
        keeping_context(|| fp32::configure(&settings.options, network, &config, prepared))
    })?;
    let placement = match settings.options.dla {
        Some(dla) => attempt("choose the DLA", || dla::configure(dla, network, &config))?,
        None => Vec::new(),
    };
    let build = || {
        attempt("build the engine", || {
            let library = trt.sys();
            // SAFETY: all three are live, as is the parser that owns the weights.
            let plan = unsafe {
                let plan = library.IBuilder_buildSerializedNetwork(
                    network.builder(),
                    network.as_ptr(),
                    config.as_ptr(),
                )?;
                Owned::new(library, plan)?
            };
            Ok(plan.bytes()?.to_vec())
        })
    };
    let deployment = &settings.options.deployment;
    let built = deployment.in_turn(build);
    network.monitor.get().map_or(Ok(()), Monitor::check)?;
    network.calibrator.get().map_or(Ok(()), Calibrating::check)?;
    let built = built.map_err(|error| blame_precision(deployment.explain(error, trt, device)));
    let built = built.map_err(|error| blame_cublas(error, trt));
    let bytes = built.map_err(|error| dla::explain(error, settings.options.dla, &placement))?;
    // The plan may have taken minutes, and is worth more than the timings.
    if let Err(error) = config.save_timings() {
        log::warn!("the timing cache was not saved: {error}");
    }
    let mut metadata =
        Metadata::new(&bytes, trt.version(), device, settings.options.record(), tensors);
    (metadata.placement, metadata.outline) = (placement, outline);
    metadata.batched = network.implicit_batch;
    metadata.independent_samples = network.implicit_batch;
    metadata.conditional = network.layers()?.iter().any(|&(_, kind)| kind == "kCONDITION");
    if let Some(Prepared { model, .. }) = prepared {
        metadata.batched = batch::runs_through(model, &settings.options);
        metadata.name_axes(&model.inputs());
    }
    if let Some(Prepared { rewritten, kept, .. }) = prepared.or(network.parsed.get()) {
        metadata.rewrites = rewritten.iter().map(ToString::to_string).collect();
        metadata.rewrite_records = rewritten.iter().map(Into::into).collect();
        metadata.kept_in_fp32 = kept.iter().map(ToString::to_string).collect();
    }
    Ok(Plan::vouched_for(bytes, metadata, None))
}

fn require_bf16(trt: TensorRt, device: Option<Device>) -> Result<()> {
    trt.require("BF16", |can| can.bf16)?;
    match device.filter(|device| device.compute_capability() < (8, 0)) {
        Some(old) => {
            invalid("precision", format!("{} has no BF16 arithmetic; use fp16", old.name()))
        }
        None => Ok(()),
    }
}

/// Without strong typing, a tensor of FP16 needs the builder's flag, which allows FP16 everywhere.
fn blame_precision(error: Error) -> Error {
    if !Symptom::Fp16NotEnabled.explains(&error) {
        return error;
    }
    let reason = "on this TensorRT, a network with FP16 tensors needs `Precision::Fp16`";
    Error::InvalidOption { option: "precision", reason: reason.into() }
}

/// TensorRT 8.5 and older compile attention with cuBLAS, whatever the tactic sources are.
fn blame_cublas(mut error: Error, trt: TensorRt) -> Error {
    if let Error::TensorRt { messages, .. } = &mut error
        && Symptom::NoKernelForFusedNode.is_in(messages)
        && let Some(library) = portable::missing_cublas(trt.sys())
    {
        let advice = "install cuBLAS 11, such as the package nvidia-cublas-cu11";
        messages.insert(0, format!("{library} is missing, and attention layers need it: {advice}"));
    }
    error
}

/// These two operations are a capability, so their lack is reported as any other's is.
fn blame_data_dependent_shapes(error: Error, trt: TensorRt) -> Error {
    match &error {
        Error::Model(model::Error::Node { node, operation, .. })
            if ["NonMaxSuppression", "NonZero"].contains(&&**operation)
                && !trt.capabilities().data_dependent_shapes =>
        {
            let advice = "choose outputs before it; for a detector, use `Model::leave_out_nms` or --without-nms";
            let feature = format!("{operation}, which the node {node:?} needs ({advice})");
            trt.lacks(&feature, |can| can.data_dependent_shapes)
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use nvinfer_model::GraphBuilder;
    use nvinfer_sys::Table;

    use super::*;

    #[test]
    fn tensorrt_10_keeps_the_types_that_flags_would_lose() {
        let is_strong = |version: &str, precision, data_type| {
            let mut graph = GraphBuilder::new();
            let x = graph.input("x", data_type, [2]);
            let y = graph.op("Identity", [x]);
            graph.output("y", y);
            let can = Capabilities::of(Table::for_version(version.parse().unwrap()).unwrap());
            needs_strong_typing(can, &precision, &graph.finish().unwrap())
        };
        for data_type in [DataType::BF16, DataType::F8E4M3, DataType::I4] {
            assert!(is_strong("10.3", Precision::Fp32, data_type));
            assert!(is_strong("10.13", Precision::Fp16, data_type));
        }
        assert!(is_strong("10.3", Precision::Fp32, DataType::F16));
        assert!(!is_strong("10.3", Precision::Fp16, DataType::F16));
        assert!(!is_strong("10.3", Precision::Bf16, DataType::F32));
        assert!(!is_strong("8.6", Precision::Fp32, DataType::F16));
    }
}
