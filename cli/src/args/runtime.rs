//! Which TensorRT, and which GPU.

use std::path::PathBuf;

use clap::Args;
use nvinfer::{Builder, Context, Device, Dla, Engine, Error, Plan, Refit, Result, TensorRt};

use super::model::ALREADY_BUILT;
use crate::failure::usage;

/// Which TensorRT, and which plugins.
#[derive(Args)]
#[command(next_help_heading = "Runtime")]
pub struct LibraryArgs {
    /// The TensorRT to use: its library, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    pub tensorrt: Option<PathBuf>,
    /// Load this library of plugins, which runs its code; repeat it for more
    #[arg(long, value_name = "LIB", aliases = ["staticPlugins", "dynamicPlugins"])]
    plugins: Vec<PathBuf>,
}

impl LibraryArgs {
    /// Loads TensorRT, and the plugins.
    pub fn load(&self) -> Result<TensorRt> {
        let trt = self.tensorrt.as_ref().map_or_else(TensorRt::load, TensorRt::load_from)?;
        self.add_plugins(trt).map(|()| trt)
    }

    #[allow(unsafe_code)]
    fn add_plugins(&self, trt: TensorRt) -> Result<()> {
        // SAFETY: the user has named these libraries as code to run.
        self.plugins.iter().try_for_each(|library| unsafe { trt.load_plugins(library) })
    }
}

/// Which TensorRT, and which GPU.
#[derive(Args)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeArgs {
    #[command(flatten)]
    pub library: LibraryArgs,
    /// The GPU's index [default: 0]
    #[arg(long, value_name = "N")]
    pub device: Option<usize>,
    /// Use this core of a Jetson's DLA; an engine remembers the one that it was built for
    #[arg(long, value_name = "N", alias = "useDLACore")]
    dla_core: Option<usize>,
    /// Build the layers that the DLA cannot run for the GPU
    #[arg(long, requires = "dla_core", alias = "allowGPUFallback")]
    gpu_fallback: bool,
    /// Let an engine run the host code that it holds, as a version-compatible one does
    #[arg(long)]
    allow_host_code: bool,
    /// Let a run give NaN, which is otherwise an error from an FP16 or INT8 engine
    #[arg(long)]
    pub allow_nan: bool,
}

impl RuntimeArgs {
    /// Loads TensorRT, and the plugins.
    pub fn load(&self) -> Result<TensorRt> {
        self.library.load()
    }

    /// Opens the GPU.
    pub fn gpu(&self) -> Result<Device> {
        Device::new(self.device.unwrap_or(0))
    }

    /// Has `builder` use `trt`, and the GPU and the DLA if they were named. With no GPU named it
    /// may do without.
    pub fn apply(&self, builder: Builder, trt: TensorRt) -> Result<Builder> {
        self.library.add_plugins(trt)?;
        let dla = self.dla_core.map(|core| Dla::core(core).gpu_fallback(self.gpu_fallback));
        let builder = dla.into_iter().fold(builder, Builder::dla);
        let device = self.device.map(Device::new).transpose()?;
        Ok(device.into_iter().fold(builder.tensorrt(trt), Builder::device))
    }

    /// Allows the host code in `plan`, if that was asked for.
    pub fn allow(&self, plan: Plan) -> Plan {
        if self.allow_host_code { plan.allow_host_code() } else { plan }
    }

    /// The same, and gives `plan` the DLA core, if one was named.
    pub fn place(&self, plan: Plan) -> anyhow::Result<Plan> {
        if self.gpu_fallback {
            return usage(format!("--gpu-fallback does not apply to {ALREADY_BUILT}"));
        }
        Ok(self.dla_core.into_iter().try_fold(self.allow(plan), Plan::on_dla_core)?)
    }

    /// Loads `plan` onto the GPU.
    pub fn engine(&self, plan: &Plan) -> Result<Engine> {
        let trt = self.load()?;
        match self.device {
            Some(_) => Engine::new(trt, self.gpu()?, plan),
            None => trt.load_engine(plan),
        }
    }

    /// A context of `engine`, which gives NaN if that was asked for.
    pub fn context(&self, engine: &Engine) -> Result<Context> {
        let mut context = engine.context()?;
        if self.allow_nan {
            context.allow_nan(true);
        }
        Ok(context)
    }

    /// Loads `plan` onto the GPU, to be given other weights.
    pub fn refit(&self, plan: &Plan) -> Result<Refit> {
        Refit::new(self.load()?, self.gpu()?, plan)
    }
}

/// Whether `error` says that the machine has no GPU at all.
pub fn lacks_gpu(error: &Error) -> bool {
    matches!(error, Error::NoDriver { .. } | Error::NoDevice { count: 0, .. })
}
