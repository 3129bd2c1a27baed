//! Our own calibration: runs a model with every activation as an output, and counts their values.

use nvinfer_model::{CalibrationCache, Model, Tensor};

use super::gpu::Counter;
use super::histogram::Histogram;
use super::{CalibrationMethod, Feed, unusable};
use crate::engine::Engine;
use crate::error::Result;

/// Where the model runs.
pub(crate) enum MeasuredOn<'a> {
    /// Gives an engine of the model.
    Gpu(&'a dyn Fn(&Model) -> Result<Engine>),
    #[cfg(feature = "reference")]
    Cpu,
}

enum Probe {
    Gpu(Box<Counter>),
    #[cfg(feature = "reference")]
    Cpu(Box<nvinfer_model::Reference>, Vec<(String, Histogram)>),
}

pub(crate) fn measure(
    model: &Model,
    mut feed: Feed,
    method: CalibrationMethod,
    measured_on: MeasuredOn,
) -> Result<CalibrationCache> {
    // Bad data is refused before anything is built.
    let mut batch = feed.next()?;
    let names: Vec<String> = feed.ports().iter().map(|port| port.name.clone()).collect();
    let activations = model.activations()?;
    let (given, computed): (Vec<&str>, Vec<&str>) =
        activations.iter().map(String::as_str).partition(|name| names.iter().any(|n| n == name));
    let mut given: Vec<_> = given.into_iter().map(|name| (name, Histogram::new())).collect();

    if computed.is_empty() {
        return unusable("the model computes no FP32 tensor from its inputs");
    }
    let mut exposed = model.clone();
    exposed.select_outputs(&computed)?;
    let needed = exposed.inputs();
    let mut probe = match measured_on {
        MeasuredOn::Gpu(build) => Probe::Gpu(Box::new(Counter::new(&build(&exposed)?)?)),
        #[cfg(feature = "reference")]
        MeasuredOn::Cpu => Probe::Cpu(
            Box::new(nvinfer_model::Reference::new(&exposed)?),
            computed.iter().map(|&name| (name.to_owned(), Histogram::new())).collect(),
        ),
    };
    while let Some(tensors) = batch {
        let mut inputs: Vec<_> = names.iter().map(String::as_str).zip(&tensors).collect();
        for (name, tensor) in &inputs {
            if let Some((_, histogram)) = given.iter_mut().find(|(input, _)| input == name) {
                histogram.count(tensor.as_slice()?);
            }
        }
        inputs.retain(|(name, _)| needed.iter().any(|input| input.name() == *name));
        probe.run(&inputs)?;
        batch = feed.next()?;
    }
    let given = given.iter().map(|(name, counts)| ((*name).to_owned(), method.scale(counts)));
    Ok(given.chain(probe.scales(method)?).collect())
}

impl Probe {
    fn run(&mut self, inputs: &[(&str, &Tensor)]) -> Result<()> {
        match self {
            Probe::Gpu(counter) => counter.run(inputs),
            #[cfg(feature = "reference")]
            Probe::Cpu(reference, histograms) => {
                let outputs = reference.run(inputs.iter().copied())?;
                for ((_, tensor), (_, histogram)) in outputs.iter().zip(histograms) {
                    histogram.count(tensor.as_slice()?);
                }
                Ok(())
            }
        }
    }

    fn scales(self, method: CalibrationMethod) -> Result<Vec<(String, f32)>> {
        let scale = |(name, histogram)| (name, method.scale(&histogram));
        match self {
            Probe::Gpu(counter) => counter.histograms().map(|found| found.map(scale)).collect(),
            #[cfg(feature = "reference")]
            Probe::Cpu(_, histograms) => Ok(histograms.into_iter().map(scale).collect()),
        }
    }
}
