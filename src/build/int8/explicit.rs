//! INT8 by Q/DQ nodes, which every version reads.

use std::sync::Arc;

use super::OPTION;
use crate::build::Builder;
use crate::build::options::{Options, invalid};
use crate::calibration::{MADE_UP_SCALE, Opened, Port, Runner, measure, unusable};
use crate::model::CalibrationCache;
use crate::{Calibration, Engine, Error, Model, Result, TensorInfo, TensorRt};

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
    let runner = match calibration.calibrator {
        #[cfg(feature = "reference")]
        Some(crate::Calibrator::Cpu) => Runner::Cpu,
        _ => Runner::Gpu(&build),
    };
    measure(model, feed, calibration.method.unwrap_or_default(), runner).map(Arc::new)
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
