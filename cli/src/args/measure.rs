//! How to measure an engine.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use nvinfer::profile::{Bench, Wait};
use nvinfer::{Engine, Launch, Model, Tensor, TensorInfo};

use super::engine::Subject;
use super::values::NamedShape;
use super::{DataArgs, EngineArgs, Tensors};
use crate::failure::usage;

/// How to measure an engine.
#[derive(Args)]
#[command(next_help_heading = "Measurement")]
pub struct MeasureArgs {
    /// The shape to run an input with (repeatable) [default: the one that the engine is tuned for]
    #[arg(long, value_name = "NAME:SHAPE", conflicts_with = "data")]
    shape: Vec<NamedShape>,
    #[command(flatten)]
    pub data: DataArgs,
    /// How many runs to time; with --duration, the fewest
    #[arg(long, value_name = "N", value_parser = count)]
    iterations: Option<usize>,
    /// How long to time runs for: 3s, 500ms [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,
    /// The shortest warm-up; it goes on until the times settle [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = time, alias = "warmup")]
    warm_up: Option<Duration>,
    /// How the CPU waits for a run
    #[arg(long, default_value = "auto", ignore_case = true)]
    wait: WaitName,
    /// Replay a CUDA graph, or enqueue each kernel [default: graph, where that is safe]
    #[arg(long, ignore_case = true)]
    launch: Option<LaunchName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum WaitName {
    Auto,
    Spin,
    #[value(alias = "blocking")]
    Block,
}

#[derive(Clone, Copy, ValueEnum)]
enum LaunchName {
    Graph,
    Enqueue,
}

impl MeasureArgs {
    /// Makes the engine, for all of `batches`, and the options to measure it with. The plan is
    /// also written to `save`.
    pub fn prepare(
        &self,
        args: &mut EngineArgs,
        subject: &Subject,
        batches: &[usize],
        save: Option<&Path>,
    ) -> Result<(Engine, Bench)> {
        let inputs = subject.model().map(Model::inputs).unwrap_or_default();
        // Where the inputs are known, bad data is refused before the build.
        let early = subject.model().map(|_| self.read(&inputs)).transpose()?;
        // The builder takes dynamic axes from these.
        let mut examples = early.clone().unwrap_or_default();
        for NamedShape { name, shape } in &self.shape {
            if examples.iter().any(|(earlier, _)| earlier == name) {
                return usage(format!("--shape names {name:?} twice"));
            }
            if subject.model().is_some() && inputs.iter().all(|input| input.name() != name) {
                let names: Vec<_> = inputs.iter().map(TensorInfo::name).collect();
                return usage(format!("there is no input {name:?}; the inputs are {names:?}"));
            }
            let elements = shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size));
            let Some(elements) = elements.filter(|&count| count <= i32::MAX as usize) else {
                return usage(format!("--shape: {shape:?} is too large for a tensor"));
            };
            examples.push((name.clone(), Tensor::new(&**shape, vec![0u8; elements])?));
        }
        if let Subject::Network(_) = subject
            && !inputs.iter().any(|input| args.tuning.has_shapes(input))
        {
            // A model that has the right batch is built as it is: not every one can be made dynamic.
            let own = inputs.first().and_then(|input| input.shape()?.first()?.fixed());
            let differs = batches.iter().any(|&batch| Some(batch) != own);
            match (&mut args.model.graph.max_batch, batches.iter().copied().max()) {
                (Some(most), Some(batch)) if batch > *most => {
                    return usage(format!("--batch {batch} is over --max-batch {most}"));
                }
                (most, batch) => *most = most.or(batch.filter(|_| differs)),
            }
        }
        // As in trtexec, INT8 can be timed with no calibration.
        let mut operations = subject.model().into_iter().flat_map(Model::operations);
        if !operations.any(|(_, operation)| operation == "DequantizeLinear") {
            args.model.graph.int8.default_to_timing_only();
        }
        let engine = match (save, subject) {
            (None, _) => args.engine(subject, &examples)?,
            (Some(_), Subject::Plan(_)) => {
                return usage("--save-engine does not apply to an engine");
            }
            (Some(path), Subject::Network(network)) => {
                args.runtime.gpu()?;
                let plan = args.plan_for(network, &examples)?;
                let engine = args.runtime.engine(&plan)?;
                plan.save(path)?;
                engine
            }
        };
        let mut bench = self.bench();
        for (name, tensor) in early.map_or_else(|| self.read(engine.inputs()), Ok)? {
            // Before version 10, TensorRT takes a model's 64-bit integers as 32-bit ones.
            let input = engine.inputs().iter().find(|input| input.name() == name);
            let data_type = input.map_or(tensor.data_type(), TensorInfo::data_type);
            bench = bench.input(name, tensor.cast(data_type)?);
        }
        Ok((engine, bench))
    }

    fn read(&self, inputs: &[TensorInfo]) -> Result<Tensors> {
        if self.data.files().is_empty() { Ok(Tensors::new()) } else { self.data.read(inputs) }
    }

    fn bench(&self) -> Bench {
        let mut bench = Bench::new().wait(match self.wait {
            WaitName::Auto => Wait::Auto,
            WaitName::Spin => Wait::Spin,
            WaitName::Block => Wait::Block,
        });
        bench = self.iterations.into_iter().fold(bench, Bench::iterations);
        bench = self.duration.into_iter().fold(bench, Bench::duration);
        bench = self.warm_up.into_iter().fold(bench, Bench::warm_up);
        bench = match self.launch {
            Some(LaunchName::Graph) => bench.launch(Launch::Graph),
            Some(LaunchName::Enqueue) => bench.launch(Launch::Enqueue),
            None => bench,
        };
        self.shape.iter().fold(bench, |bench, it| bench.shape(&it.name, &*it.shape))
    }
}

/// A number from 1 up.
pub fn count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=i32::MAX as usize).contains(count));
    count.ok_or_else(|| "expected a whole number from 1 up".into())
}

/// `3s` or `500ms`. trtexec's bare numbers are seconds in one flag and milliseconds in another.
fn time(text: &str) -> Result<Duration, String> {
    let (number, scale) = match (text.strip_suffix("ms"), text.strip_suffix('s')) {
        (Some(number), _) => (number, 1e-3),
        (_, Some(number)) => (number, 1.0),
        _ if text == "0" => (text, 1.0),
        _ => return Err("give a unit, as in 3s or 500ms".into()),
    };
    let seconds = number.trim().parse::<f64>().ok().map(|number| number * scale);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| "expected a time such as 3s or 500ms".into())
}
