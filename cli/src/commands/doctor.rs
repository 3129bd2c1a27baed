//! `trt doctor`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvinfer::TensorRt;
use nvinfer::doctor::{Report, StepReport, Verdict, self_test};

use crate::console::{note, say};

/// Report the runtime, the GPU and a Jetson's clocks, and what to do about them
///
/// It changes nothing. The exit status is 0 unless a step of --self-test fails; with --json, `ready`
/// says whether engines can run.
#[derive(clap::Args)]
pub struct Doctor {
    /// Also build and run tiny networks, and compare them with known values
    #[arg(long)]
    self_test: bool,
    /// What the self-test runs in each child process
    #[arg(long, value_name = "NAME", hide = true)]
    step: Option<String>,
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
        let load = || self.tensorrt.as_ref().map_or_else(TensorRt::load, TensorRt::load_from);
        if let Some(step) = &self.step {
            return say!("{}", serde_json::to_string(&StepReport::of_step(step, load())?)?);
        }
        // The steps are printed before this process touches TensorRT, which might crash it too.
        let steps = if self.self_test { self.steps()? } else { Vec::new() };
        if self.self_test && !self.json {
            say!("{}", steps.iter().map(|step| format!("{step}\n")).collect::<String>())?;
        }
        let report = Report::gather_from(&self.root, load());
        if self.json {
            let mut json = serde_json::to_value(&report)?;
            if self.self_test {
                json["self_test"] = serde_json::to_value(&steps)?;
            }
            say!("{json:#}")?;
        } else {
            say!("{report}")?;
        }
        let failed = steps.iter().filter(|step| step.result == Verdict::Failed).count();
        ensure!(failed == 0, "{failed} of the self-test's {} steps failed", steps.len());
        Ok(())
    }

    fn steps(&self) -> Result<Vec<StepReport>> {
        let program = std::env::current_exe().context("cannot find trt's own file")?;
        note!("Building and running tiny networks; this can take a few minutes");
        Ok(self_test(|step| {
            let mut child = Command::new(&program);
            child.args(["doctor", "--step", step]);
            if let Some(path) = &self.tensorrt {
                child.arg("--tensorrt").arg(path);
            }
            child
        }))
    }
}
