//! Which TensorRT, and which GPU.

use std::path::PathBuf;

use clap::Args;
use nvinfer::{Builder, Device, Engine, Error, Plan, Result, TensorRt};

/// Which TensorRT, and which GPU.
#[derive(Args)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeArgs {
    /// The TensorRT to use: its library, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    pub tensorrt: Option<PathBuf>,
    /// The GPU's index [default: 0]
    #[arg(long, value_name = "N")]
    pub device: Option<usize>,
}

impl RuntimeArgs {
    /// Loads TensorRT.
    pub fn load(&self) -> Result<TensorRt> {
        self.tensorrt.as_ref().map_or_else(TensorRt::load, TensorRt::load_from)
    }

    /// Opens the GPU.
    pub fn gpu(&self) -> Result<Device> {
        Device::new(self.device.unwrap_or(0))
    }

    /// Has `builder` use `trt`, and the GPU if one was named. With none named it may do without.
    pub fn apply(&self, builder: Builder, trt: TensorRt) -> Result<Builder> {
        let device = self.device.map(Device::new).transpose()?;
        Ok(device.into_iter().fold(builder.tensorrt(trt), Builder::device))
    }

    /// Loads `plan` onto the GPU.
    pub fn engine(&self, plan: &Plan) -> Result<Engine> {
        let trt = self.load()?;
        match self.device {
            Some(_) => Engine::new(trt, self.gpu()?, plan),
            None => trt.load_engine(plan),
        }
    }
}

/// Whether `error` says that the machine has no GPU at all.
pub fn lacks_gpu(error: &Error) -> bool {
    matches!(error, Error::NoDriver { .. } | Error::NoDevice { count: 0, .. })
}
