//! What TensorRT's builder is told about INT8: its flag, and scales that are not in the network.

use std::collections::{BTreeSet, HashSet};

use nvinfer_model::DataType;
use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{ILayer, ITensor};

use super::calibrator::{Calibrating, Supply};
use super::{OPTION, explicit};
use crate::build::calibration::{Calibration, CalibrationMethod, MADE_UP_SCALE, Opened, Port};
use crate::build::compile::BuildNetwork;
use crate::build::config::Config;
use crate::build::options::Options;
use crate::build::shapes;
use crate::error::{Result, invalid};
use crate::gpu::Device;
use crate::plan::StoredTensor;
use crate::shape::{OptimizationProfile, ShapeRange};
use crate::trt::{TensorRt, accepted, data_type};

const INT8: &str = "BuilderFlag::kINT8";

/// The builder's flag for a quantised tensor. TensorRT 8 calls one of INT8 a float.
fn flag_for(network: &BuildNetwork, tensor: *mut ITensor) -> Result<&'static str> {
    // SAFETY: the tensor is the network's.
    Ok(match data_type(network.trt, unsafe { network.trt.sys().ITensor_getType(tensor)? }) {
        DataType::F8E4M3 => "BuilderFlag::kFP8",
        DataType::I4 => "BuilderFlag::kINT4",
        DataType::F4E2M1 => "BuilderFlag::kFP4",
        _ => INT8,
    })
}

pub(super) fn require_calibrator(trt: TensorRt) -> Result<()> {
    trt.require("calibrator of its own (ours works on every version)", |can| can.calibrator)
}

pub(in crate::build) fn configure(
    options: &Options,
    network: &BuildNetwork,
    config: &Config,
    inputs: &[StoredTensor],
    device: Option<Device>,
) -> Result<()> {
    let (trt, layers) = (network.trt.sys(), layers(network)?);
    let calibration = options.calibration();
    let mut flags = BTreeSet::from_iter(calibration.map(|_| INT8));
    let mut dequantized = HashSet::<&*mut ITensor>::new();
    for layer in of_kind(&layers, "kDEQUANTIZE") {
        let flag = layer.input.map_or(Ok(INT8), |input| flag_for(network, input))?;
        dequantized.extend(layer.outputs.iter().filter(|_| flag == INT8));
        flags.insert(flag);
    }
    for &output in of_kind(&layers, "kQUANTIZE").flat_map(|layer| &layer.outputs) {
        flags.insert(flag_for(network, output)?);
    }
    let convolutions =
        || of_kind(&layers, "kCONVOLUTION").chain(of_kind(&layers, "kDECONVOLUTION"));
    if convolutions().any(|layer| layer.input.is_some_and(|input| dequantized.contains(&input))) {
        explicit::require_convolutions(network.trt)?;
    }
    for flag in flags.into_iter().filter(|_| network.takes_flags()) {
        // SAFETY: the builder and the configuration are live, and the flag is this version's.
        unsafe {
            if flag == INT8 && !trt.IBuilder_platformHasFastInt8(network.builder())? {
                let gpu = device.map_or("this GPU", |device| device.name());
                return invalid("precision", format!("{gpu} has no INT8 arithmetic; use fp16"));
            }
            config.set_flag(flag)?;
        }
    }
    let Some(calibration) = calibration else { return Ok(()) };
    if !options.is_implicit(calibration, network.implicit_batch, Some(network.trt))? {
        return Ok(());
    }
    require_calibrator(network.trt)?;
    if network.strongly_typed {
        return invalid(
            OPTION,
            "TensorRT's calibrator takes no model with BF16, FP8 or 4-bit types",
        );
    }
    let min_max = check_choices(calibration)?;

    let tensors = input_tensors(network)?;
    // SAFETY: the tensors are the network's.
    let types = tensors.iter().map(|&tensor| unsafe { trt.ITensor_getType(tensor) });
    let types = types.map(|code| Ok(data_type(network.trt, code?))).collect::<Result<Vec<_>>>()?;
    let ports = ports(options, inputs, &types)?;
    let supply = match calibration.open(|| Ok(ports.clone()))? {
        Opened::Data(feed) => Supply::data(feed, device.map_or_else(|| Device::new(0), Ok)?)?,
        Opened::Cache(cache) => {
            let floats = ports.iter().filter(|port| port.data_type == DataType::F32);
            let mut needed: Vec<String> = floats.map(|port| port.name.clone()).collect();
            for tensor in convolutions().filter_map(|layer| layer.input) {
                // SAFETY: the tensor is the network's, and returns a C string.
                let name = unsafe { copy_string(trt.ITensor_getName(tensor)?)? };
                needed.push(name.to_string_lossy().into_owned());
            }
            // The names that TensorRT makes up differ between its versions.
            cache.require(
                needed.iter().map(|name| &**name).filter(|n| !n.starts_with("(Unnamed")),
            )?;
            Supply::cache(&cache)
        }
        Opened::TimingOnly => {
            let outputs = layers.iter().flat_map(|layer| &layer.outputs);
            return make_up_ranges(network, tensors.iter().chain(outputs));
        }
        Opened::Model => unreachable!("a model's own Q/DQ nodes are explicit"),
    };
    if let Some(StoredTensor { name, .. }) = inputs.iter().find(|input| input.shape_tensor) {
        return invalid(OPTION, format!("{name:?} is a shape tensor, so use our calibrator"));
    }
    // With the batch in the shapes, TensorRT wants to be told of batches of 1.
    let rows = ports.first().and_then(Port::rows).filter(|_| network.implicit_batch).unwrap_or(1);
    if !network.implicit_batch {
        set_profile(network, config, inputs, &ports)?;
    }
    let calibrating = Calibrating::new(trt, supply, rows, min_max, calibration.written.clone())?;
    let calibrating = network.calibrator.get_or_init(|| calibrating);
    // SAFETY: the configuration is live, and borrows the network, which keeps the calibrator.
    unsafe { trt.IBuilderConfig_setInt8Calibrator(config.as_ptr(), calibrating.as_ptr())? };
    Ok(())
}

/// Whether the method is min-max, and not entropy.
fn check_choices(calibration: &Calibration) -> Result<bool> {
    match calibration.method {
        _ if !calibration.skipped.is_empty() => invalid(
            OPTION,
            "with TensorRT's calibrator the builder chooses the layers; none is skipped",
        ),
        None | Some(CalibrationMethod::Entropy) => Ok(false),
        Some(CalibrationMethod::MinMax) => Ok(true),
        Some(method) => invalid(OPTION, format!("TensorRT's calibrator has no {method}")),
    }
}

/// TensorRT calibrates at one shape, which is the one that it tunes for.
fn ports(options: &Options, inputs: &[StoredTensor], types: &[DataType]) -> Result<Vec<Port>> {
    let port = |(input, &data_type): (&StoredTensor, _)| {
        let range =
            shapes::range(&input.name, input.shape.as_deref().unwrap_or_default(), options)?;
        Ok(Port { name: input.name.clone(), data_type, range: Some(ShapeRange::fixed(&range.opt)) })
    };
    inputs.iter().zip(types).map(port).collect()
}

fn set_profile(
    network: &BuildNetwork,
    config: &Config,
    inputs: &[StoredTensor],
    ports: &[Port],
) -> Result<()> {
    let trt = network.trt.sys();
    let is_dynamic = |input: &StoredTensor| input.shape.iter().flatten().any(|&extent| extent < 0);
    let dynamic = inputs.iter().zip(ports).filter(|(input, _)| is_dynamic(input));
    let shapes = dynamic.filter_map(|(_, port)| Some((port.name.clone(), port.range.clone()?)));
    let profile = OptimizationProfile { shapes: shapes.collect(), ..OptimizationProfile::new() };
    if profile.shapes.is_empty() {
        return Ok(());
    }
    let profile = shapes::create(network, &profile)?;
    // SAFETY: the configuration is live, and the builder owns the profile.
    accepted(unsafe { trt.IBuilderConfig_setCalibrationProfile(config.as_ptr(), profile)? })
}

fn make_up_ranges<'a>(
    network: &BuildNetwork,
    tensors: impl Iterator<Item = &'a *mut ITensor>,
) -> Result<()> {
    let (trt, range) = (network.trt.sys(), MADE_UP_SCALE * 127.0);
    for &tensor in tensors {
        // SAFETY: the tensor is the network's.
        unsafe {
            if data_type(network.trt, trt.ITensor_getType(tensor)?) == DataType::F32 {
                accepted(trt.ITensor_setDynamicRange(tensor, -range, range)?)?;
            }
        }
    }
    Ok(())
}

/// A layer, with tensors that the network owns.
struct Layer {
    kind: &'static str,
    input: Option<*mut ITensor>,
    outputs: Vec<*mut ITensor>,
}

fn of_kind<'a>(layers: &'a [Layer], kind: &'a str) -> impl Iterator<Item = &'a Layer> {
    layers.iter().filter(move |layer| layer.kind == kind)
}

fn layers(network: &BuildNetwork) -> Result<Vec<Layer>> {
    let trt = network.trt.sys();
    // SAFETY: the network is live, and it and its layers own what is at each index below its count.
    unsafe {
        let describe = |(layer, kind): (*mut ILayer, _)| {
            let input = (trt.ILayer_getNbInputs(layer)? > 0).then(|| trt.ILayer_getInput(layer, 0));
            let outputs =
                (0..trt.ILayer_getNbOutputs(layer)?).map(|at| trt.ILayer_getOutput(layer, at));
            let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
            outputs.retain(|tensor| !tensor.is_null());
            let input = input.transpose()?.filter(|tensor| !tensor.is_null());
            Ok(Layer { kind, input, outputs })
        };
        network.layers()?.into_iter().map(describe).collect()
    }
}

fn input_tensors(network: &BuildNetwork) -> Result<Vec<*mut ITensor>> {
    let (trt, network) = (network.trt.sys(), network.as_ptr());
    // SAFETY: the network is live, and owns an input at each index below its count.
    unsafe {
        (0..trt.INetworkDefinition_getNbInputs(network)?)
            .map(|index| Ok(trt.INetworkDefinition_getInput(network, index)?))
            .collect()
    }
}
