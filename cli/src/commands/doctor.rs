//! `trt doctor`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nvinfer::TensorRt;
use nvinfer::doctor::Report;

use crate::console::say;

/// Report the runtime, the GPU and a Jetson's clocks, and what to do about them
///
/// It changes nothing. The exit status is 0 whatever it finds; with --json, `ready` says whether
/// engines can run.
#[derive(clap::Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The TensorRT to examine: its library, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    tensorrt: Option<PathBuf>,
    /// Read a Jetson's /sys, /proc, /etc and /var under this folder
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        ensure!(self.root.is_dir(), "--root: {} is not a folder", self.root.display());
        let trt = self.tensorrt.map_or_else(TensorRt::load, TensorRt::load_from);
        let report = Report::gather_from(self.root, trt);
        if self.json {
            say!("{}", serde_json::to_string_pretty(&report)?)
        } else {
            say!("{report}")
        }
    }
}
