//! Looking for overflow on inputs that the build makes up, when it is given no samples.

use std::collections::BTreeMap;

use nvinfer_model::{Dim, Model, Tensor, TensorInfo, cost, trial};

use crate::build::prepare::Reader;
use crate::build::{Builder, int8, shapes};
use crate::error::{Error, Result};

type Inputs = Vec<(String, Tensor)>;

/// Runs go on until the model has seen this many tokens, or there have been this many.
const ENOUGH_TOKENS: usize = 256;
const MOST_RUNS: usize = 16;

/// A run of more operations than this is left to a GPU, if there is one.
const MOST_CPU_FLOPS: u64 = 200_000_000_000;

/// The largest magnitude of each activation. If the model cannot be run, a warning says why.
pub(super) fn peaks(
    model: &Model,
    settings: &Builder,
    reader: Reader,
) -> Result<Vec<(String, f32)>> {
    let mut probe = model.clone();
    let probes = trial::Probes::attach(&mut probe)?;
    let Some(runs) = made_up(model, settings).filter(|_| !probes.is_empty()) else {
        return Ok(Vec::new());
    };
    let on_gpu = |trt| {
        let mut context =
            int8::measured_engine(&settings.clone().tensorrt(trt), &probe)?.context()?;
        let ports = context.engine().inputs().to_vec();
        let run = |inputs: &Inputs| {
            // Before version 10, TensorRT takes a model's 64-bit integers as 32-bit ones.
            let given = ports.iter().filter_map(|port| {
                let (name, tensor) = inputs.iter().find(|(name, _)| name == port.name())?;
                Some(tensor.cast(port.data_type()).map(|tensor| (name, tensor)))
            });
            let given = given.collect::<Result<Vec<_>, _>>()?;
            context.run(given.iter().map(|(name, tensor)| (name, tensor)))?.to_tensors()
        };
        runs.iter().map(run).collect::<Result<Vec<_>>>()
    };
    let gpu = reader.trt().filter(|_| settings.gpu().is_ok());
    let results = match gpu {
        Some(trt) if flops(model, &runs[0]) > MOST_CPU_FLOPS => on_gpu(trt),
        Some(trt) => on_cpu(&probe, &runs).or_else(|_| on_gpu(trt)),
        None => on_cpu(&probe, &runs),
    };
    let results = match results {
        Err(Error::Cancelled) => return Err(Error::Cancelled),
        Err(error) => {
            log::warn!("the model was not searched for values that overflow FP16: {error}");
            return Ok(Vec::new());
        }
        Ok(results) => results,
    };
    let mut peaks = Vec::new();
    for (_, found) in results.iter().flatten() {
        // An infinity is a mask, which FP16 holds as well.
        let found = probes.peaks(&found.to_f32()?);
        peaks.extend(found.into_iter().filter(|(_, peak)| peak.is_finite()));
    }
    Ok(peaks)
}

#[cfg(feature = "reference")]
fn on_cpu(probe: &Model, runs: &[Inputs]) -> Result<Vec<Inputs>> {
    let reference = trial::reference(probe)?;
    let run = |inputs: &Inputs| Ok(reference.run(inputs.iter().map(|(name, it)| (&**name, it)))?);
    runs.iter().map(run).collect()
}

#[cfg(not(feature = "reference"))]
fn on_cpu(_: &Model, _: &[Inputs]) -> Result<Vec<Inputs>> {
    crate::build::calibration::unusable("that needs a GPU, or nvinfer's feature `reference`")
}

fn flops(model: &Model, inputs: &Inputs) -> u64 {
    let shapes: BTreeMap<_, _> =
        inputs.iter().map(|(name, it)| (name.clone(), it.shape().to_vec())).collect();
    cost::of(model, model, &shapes)
        .iter()
        .filter_map(|cost| cost.flops)
        .fold(0, u64::saturating_add)
}

/// The inputs of each run.
fn made_up(model: &Model, settings: &Builder) -> Option<Vec<Inputs>> {
    let (inputs, tables) = (model.inputs(), trial::table_sizes(model));
    let values = settings.options.shapes.first().values;
    let run = |seed: usize| -> Option<Inputs> {
        let one = |(index, input): (usize, &TensorInfo)| {
            let (name, shape) = (input.name(), shape(input, settings)?);
            let tensor = match values.get(name) {
                Some(range) => {
                    Tensor::new(shape, range.opt.clone()).ok()?.cast(input.data_type()).ok()?
                }
                None => trial::made_up(
                    input.data_type(),
                    &shape,
                    tables.get(name).copied(),
                    (seed * inputs.len() + index) as u64,
                )?,
            };
            Some((name.to_owned(), tensor))
        };
        inputs.iter().enumerate().map(one).collect()
    };
    let first = run(0)?;
    let tokens =
        first.iter().filter(|(name, _)| tables.get(name) > Some(&1)).map(|(_, it)| it.len());
    let count = ENOUGH_TOKENS.div_ceil(tokens.max().unwrap_or(ENOUGH_TOKENS).max(1)).min(MOST_RUNS);
    std::iter::once(Some(first)).chain((1..count).map(run)).collect()
}

/// The smallest batch of the usual shape. A model that is only converted may have none.
fn shape(input: &TensorInfo, settings: &Builder) -> Option<Vec<usize>> {
    if let Some(range) = shapes::of_input(input, &settings.options) {
        let is_batch = range.opt.len() > 1;
        return Some(
            range
                .opt
                .iter()
                .zip(0..)
                .map(
                    |(&usual, axis)| {
                        if axis == 0 && is_batch { range.min[0].max(1) } else { usual }
                    },
                )
                .collect(),
        );
    }
    let dims = input.shape()?;
    let usual = if dims.len() == 4 { 256 } else { 64 };
    let length =
        |(axis, dim): (usize, &Dim)| dim.fixed().unwrap_or(if axis == 0 { 1 } else { usual });
    Some(dims.iter().enumerate().map(length).collect())
}
