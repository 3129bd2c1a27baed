//! INT8 by Q/DQ nodes, which every version reads.

use std::sync::Arc;

use nvinfer_model::{CalibrationCache, Model, TensorInfo};

use super::OPTION;
use crate::build::Builder;
use crate::build::calibration::{
    Calibration, MADE_UP_SCALE, MeasuredOn, Opened, Port, measure, unusable,
};
use crate::build::options::Options;
use crate::engine::Engine;
use crate::error::{Error, Result, invalid};
use crate::trt::TensorRt;

pub(super) fn quantize(
    model: &mut Model,
    settings: &Builder,
    calibration: &Calibration,
    trt: Option<TensorRt>,
) -> Result<()> {
    let mut unseen = calibration.skipped.clone();
    let mut skip = |name: &str| {
        unseen.remove(name);
        calibration.skipped.contains(name)
    };
    // What cannot work is found with any scales, before the data is run.
    let trial = model.clone().convert_to_int8(&made_up(model)?, &mut skip)?;
    if let Some(name) = unseen.first() {
        let known = &trial.quantized[..trial.quantized.len().min(3)];
        return invalid(
            OPTION,
            format!("there is no node {name:?} to skip; names are like {known:?}"),
        );
    }
    let convolves = |(name, operation): (&str, &str)| {
        operation.starts_with("Conv") && trial.quantized.iter().any(|known| known == name)
    };
    if let Some(trt) = trt.filter(|_| model.operations().any(convolves)) {
        require_convolutions(trt)?;
    }
    let settings = trt.into_iter().fold(settings.clone(), Builder::tensorrt);
    let scales = scales(model, &settings, calibration)?;
    let report = model.convert_to_int8(&scales, |name| calibration.skipped.contains(name))?;
    log::info!("{} convolutions and products compute in INT8", report.quantized.len());
    report.kept.iter().for_each(|name| log::info!("{name} is not quantised"));
    Ok(())
}

pub(super) fn require_convolutions(trt: TensorRt) -> Result<()> {
    trt.require("INT8 convolutions", |can| can.int8_convolutions)
}

fn made_up(model: &Model) -> Result<CalibrationCache> {
    Ok(model.activations()?.into_iter().map(|name| (name, MADE_UP_SCALE)).collect())
}

pub(in crate::build) fn scales(
    model: &Model,
    settings: &Builder,
    calibration: &Calibration,
) -> Result<Arc<CalibrationCache>> {
    let port = |input: &TensorInfo| {
        let declared = Port::declared(input);
        Port {
            range: settings.options.shapes.first().shapes.remove(input.name()).or(declared.range),
            ..declared
        }
    };
    let feed = match calibration.open(|| Ok(model.inputs().iter().map(port).collect()))? {
        Opened::Data(feed) => *feed,
        Opened::Cache(cache) => return Ok(cache),
        Opened::TimingOnly => return made_up(model).map(Arc::new),
        Opened::Model => unreachable!("a model's own Q/DQ nodes need no scales"),
    };
    let build = |exposed: &Model| measured_engine(settings, exposed);
    let measured_on = match calibration.calibrator {
        #[cfg(feature = "reference")]
        Some(crate::build::calibration::Calibrator::Cpu) => MeasuredOn::Cpu,
        _ => MeasuredOn::Gpu(&build),
    };
    measure(model, feed, calibration.method.unwrap_or_default(), measured_on).map(Arc::new)
}

/// It is used once, so it is not cached.
pub(in crate::build) fn measured_engine(settings: &Builder, exposed: &Model) -> Result<Engine> {
    let device = match settings.gpu() {
        Err(error @ (Error::NoDriver { .. } | Error::NoDevice { count: 0, .. })) => {
            return unusable(format!("{error}; only the CPU calibrator needs no GPU"));
        }
        device => device?,
    };
    let (inputs, mut shapes) = (exposed.inputs(), settings.options.shapes.clone());
    shapes.retain(|name| inputs.iter().any(|input| input.name() == name));
    let options = Options {
        shapes,
        workspace: settings.options.workspace,
        optimization_level: settings.options.optimization_level,
        ..Options::default()
    };
    Builder { options, cache_dir: None, ..settings.clone() }.device(device).build(exposed)
}
