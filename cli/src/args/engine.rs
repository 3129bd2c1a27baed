//! From MODEL|ENGINE and its flags to a plan, or to an engine on the GPU.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nvinfer::model::CalibrationCache;
use nvinfer::{Builder, Engine, Model, NvidiaParser, Plan, Source, Tensor, TensorRt};

use super::model::ALREADY_BUILT;
use super::tuning::{Parser, TuningFlags};
use super::{Flags, ModelArgs, RuntimeArgs, nvidia};
use crate::console;

/// A file, and all that it takes to make an engine of it.
#[derive(Args)]
pub struct EngineArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub tuning: Flags<TuningFlags>,
    #[command(flatten)]
    pub runtime: Flags<RuntimeArgs>,
}

/// What MODEL|ENGINE turned out to be.
pub enum Subject {
    /// A network that is yet to be built.
    Network(Network),
    /// An engine file.
    Plan(Box<Plan>),
}

/// What the builder is given.
pub enum Network {
    /// A model that we imported.
    Model(Model),
    /// Files for NVIDIA's parser, and the batch that they state.
    Nvidia(NvidiaParser, usize),
}

impl Subject {
    /// The model, if we imported one.
    pub fn model(&self) -> Option<&Model> {
        match self {
            Subject::Network(network) => network.model(),
            Subject::Plan(_) => None,
        }
    }
}

impl Network {
    /// The model, if we imported one.
    pub fn model(&self) -> Option<&Model> {
        match self {
            Network::Model(model) => Some(model),
            Network::Nvidia(..) => None,
        }
    }

    fn source(&self) -> Source<'_> {
        match self {
            Network::Model(model) => model.into(),
            Network::Nvidia(files, _) => files.into(),
        }
    }
}

impl EngineArgs {
    /// Reads MODEL|ENGINE, and refuses the flags that do not apply to what it is.
    pub fn open(&self) -> Result<Subject> {
        if !self.model.is_engine() {
            return self.open_network().map(Subject::Network);
        }
        self.tuning.refuse(ALREADY_BUILT)?;
        Ok(Subject::Plan(Box::new(self.runtime.place(self.model.open_plan()?)?)))
    }

    /// Reads a file that must be a model.
    pub fn open_network(&self) -> Result<Network> {
        Ok(match self.tuning.parser {
            Parser::Nvinfer => Network::Model(self.model.open()?),
            Parser::Nvidia => {
                let (files, batch) = nvidia::describe(&self.model)?;
                Network::Nvidia(files, batch)
            }
        })
    }

    /// The files that are read, which no output may replace.
    pub fn files(&self, model: Option<&Model>) -> Vec<PathBuf> {
        let mut files = self.model.files(model);
        files.extend(self.tuning.timing_cache.clone());
        files
    }

    /// Builds a plan, with progress shown.
    pub fn plan(&self, network: &Network) -> Result<Plan> {
        self.plan_for(network, &[])
    }

    /// The same, where dynamic axes that no flag speaks of get the sizes of `data`.
    pub fn plan_for(&self, network: &Network, data: &[(String, Tensor)]) -> Result<Plan> {
        let (builder, trt) = self.builder(network, data)?;
        with_progress(builder, trt, |builder| builder.build_plan(network.source()))
    }

    /// Measures the scales for INT8. On the CPU that needs no TensorRT.
    pub fn calibrate(&self, network: &Network) -> Result<CalibrationCache> {
        let builder = if self.model.graph.int8.is_on_cpu() {
            self.runtime.refuse("calibration on the CPU")?;
            self.tuning.apply(self.model.graph.builder()?)?
        } else {
            self.builder(network, &[])?.0
        };
        Ok(builder.calibrate(network.source())?)
    }

    /// Builds or loads an engine. Dynamic axes that no flag speaks of get the sizes of `data`.
    pub fn engine(&self, subject: &Subject, data: &[(String, Tensor)]) -> Result<Engine> {
        match subject {
            Subject::Plan(plan) => Ok(self.runtime.engine(plan)?),
            Subject::Network(network) => {
                let (builder, trt) = self.builder(network, data)?;
                let builder = builder.device(self.runtime.gpu()?);
                with_progress(builder, trt, |builder| builder.build(network.source()))
            }
        }
    }

    /// A builder with all the flags, and with the sizes of `data` for dynamic axes that they leave.
    pub fn builder(
        &self,
        network: &Network,
        data: &[(String, Tensor)],
    ) -> Result<(Builder, TensorRt)> {
        let mut builder = self.tuning.apply(self.model.graph.builder()?)?;
        let max_batch = self.model.graph.max_batch;
        if let Network::Nvidia(_, batch) = network {
            builder = builder.max_batch_size(max_batch.unwrap_or(*batch));
        }
        for input in network.model().map(Model::inputs).unwrap_or_default() {
            let given = data.iter().find(|(name, _)| name == input.name());
            let open = input.fixed_shape().is_none() && !self.tuning.has_shapes(&input);
            if let Some((name, tensor)) = given.filter(|_| open) {
                let [mut min, mut max] = [(); 2].map(|()| tensor.shape().to_vec());
                if let (Some(batch), false) = (max_batch, min.is_empty()) {
                    (min[0], max[0]) = (1, batch);
                }
                builder = builder.shapes(name, min, max.clone(), max);
            }
        }
        let trt = self.runtime.load()?;
        Ok((self.runtime.apply(builder, trt)?, trt))
    }
}

/// Runs `build` behind a progress bar, or a spinner where `trt` reports no progress.
pub fn with_progress<T>(
    mut builder: Builder,
    trt: TensorRt,
    build: impl FnOnce(&Builder) -> nvinfer::Result<T>,
) -> Result<T> {
    let bar = console::working(format!("Preparing the engine with TensorRT {}", trt.version()));
    if trt.capabilities().build_progress {
        let bar = bar.clone();
        builder = builder.on_progress(move |progress| {
            let (done, total) = (progress.done as u64, progress.total as u64);
            console::advance(&bar, done, total, progress.phase.clone());
            ControlFlow::Continue(())
        });
    }
    Ok(build(&builder)?)
}
