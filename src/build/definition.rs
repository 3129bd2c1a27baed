//! How the builder's options apply to a network that is defined by hand.

use nvinfer_model::DataType;
use nvinfer_sys::portable::Typing;
use sha2::Sha256;

use super::compile::{BuildNetwork, finish};
use super::options::Options;
use super::{Builder, prepare};
use crate::build::Precision;
use crate::build::calibration::Calibrator;
use crate::error::{Result, invalid};
use crate::gpu::{Device, hold_off_captures};
use crate::network::{Define, Hooks, Kept, Network, RawNetwork};
use crate::plan::Plan;
use crate::trt::TensorRt;

fn define<'n>(
    definition: &dyn Define,
    raw: &'n RawNetwork,
    settings: &Builder,
    key: Option<&mut Sha256>,
) -> Result<Kept<'n>> {
    let (trt, owned) = (raw.trt, settings.clone());
    let prepare = Box::new(move |model: &_| prepare::for_definition(model, &owned, trt));
    let check = &|network: &Network| check_suits(network, raw, &settings.options);
    definition.define(raw, Hooks { prepare, check }, key)
}

pub(super) fn identify(
    definition: &dyn Define,
    trt: TensorRt,
    device: Option<Device>,
    options: &Options,
    key: &mut Sha256,
) -> Result<()> {
    let _current = device.map(|device| device.enter()).transpose()?;
    let _no_captures = hold_off_captures();
    let mut settings = Builder { options: options.clone(), ..Builder::new() };
    settings.options.fp32.no_search = true;
    define(definition, &*empty(trt, options)?, &settings, Some(key)).map(drop)
}

pub(super) fn compile(
    definition: &dyn Define,
    settings: &Builder,
    trt: TensorRt,
    device: Option<Device>,
    fp16: bool,
) -> Result<Plan> {
    let network = empty(trt, &settings.options)?;
    let _kept = define(definition, &network, settings, None)?;
    let has_fp16 = network.parsed.get().is_some_and(|it| it.model.uses(DataType::F16));
    finish(settings, &network, device, fp16 || has_fp16, None)
}

/// Refuses the options that suit no definition on this version, and makes the network.
fn empty(trt: TensorRt, options: &Options) -> Result<BuildNetwork> {
    if options.rewrites.as_ref().is_some_and(|chosen| !chosen.is_empty()) {
        return invalid("rewrites", "a definition gives no model to rewrite");
    }
    if !options.tf32 {
        trt.require("way to turn TF32 off in a definition", |can| can.tf32_flag)?;
    }
    if matches!(options.precision, Precision::Fp32) {
        let can = trt.capabilities();
        return BuildNetwork::new(
            trt,
            if can.strong_typing { Typing::Strong } else { Typing::Weak },
        );
    }
    // Only a model that the definition parses can then be given the precision.
    if !trt.capabilities().precision_flags && options.calibration().is_none() {
        return BuildNetwork::new(trt, Typing::Strong);
    }
    require_flags(trt)?;
    if options.calibration().is_some_and(|calibration| {
        let by_tensorrt = calibration
            .calibrator
            .map_or(options.dla.is_some(), |chosen| chosen == Calibrator::TensorRt);
        !by_tensorrt && !calibration.is_in_model()
    }) {
        let reason = "a definition needs `Calibrator::TensorRt`, or Q/DQ layers of its own";
        return invalid("calibration", reason);
    }
    BuildNetwork::new(trt, Typing::Weak)
}

fn require_flags(trt: TensorRt) -> Result<()> {
    let feature = "choice of precision for a definition (give its tensors the types that you want)";
    trt.require(feature, |can| can.precision_flags)
}

fn check_suits(network: &Network, raw: &RawNetwork, options: &Options) -> Result<()> {
    if !matches!(options.precision, Precision::Fp32) && raw.parsed.get().is_none() {
        require_flags(raw.trt)?;
    }
    let mut names = Vec::new();
    for input in network.inputs()? {
        let (name, shape) = (input.name()?, input.shape()?);
        if let (Some(most), Some(&batch)) = (options.max_batch_size, shape.first())
            && batch >= 0
            && !options.shapes.shape_tensors().contains(&*name)
            && (most, batch) != (1, 1)
        {
            let reason = format!("{name:?} is {shape:?}, and its first axis would have to be -1");
            return invalid("max_batch_size", reason);
        }
        names.push(name);
    }
    options.shapes.check_names("network", &names)?;
    let Some(calibration) = options.calibration() else { return Ok(()) };
    let kinds = network.layers()?.iter().map(|layer| layer.kind()).collect::<Result<Vec<_>>>()?;
    match (calibration.is_in_model(), kinds.contains(&"kDEQUANTIZE")) {
        (true, false) => invalid("calibration", "the network has no Q/DQ layers"),
        (false, true) => {
            invalid("calibration", "the network has Q/DQ layers, and takes no other scales")
        }
        _ => Ok(()),
    }
}
