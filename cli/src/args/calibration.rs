//! The flags of `--precision int8`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use clap::{Args, ValueEnum};
use nvinfer::vision::{Image, Preprocess};
use nvinfer::{Calibration, CalibrationMethod, Calibrator, Device, Progress};

use super::preprocess::{PreprocessFlags, one_of};
use super::{Flags, lacks_gpu};
use crate::console;
use crate::failure::usage;

/// Where INT8's scales come from.
#[derive(Args)]
#[command(next_help_heading = "INT8")]
pub struct CalibrationFlags {
    /// A folder of pictures, or of .npy or .npz files, or a calibration cache [default: the model's Q/DQ nodes]; with fp16, samples that show what overflows
    #[arg(long, value_name = "DIR|CACHE", alias = "calib")]
    calibration: Option<PathBuf>,
    /// How a range is chosen [default: percentile; with TensorRT's calibrator, entropy]
    #[arg(long, value_name = "METHOD", ignore_case = true)]
    calibration_method: Option<Method>,
    /// The percentile [default: 99.99]
    #[arg(long, value_name = "P")]
    percentile: Option<f64>,
    /// What measures the ranges [default: cpu where no engine is built or no GPU is there, else gpu]
    #[arg(long, value_parser = one_of([
        ("gpu", Calibrator::Gpu),
        ("cpu", Calibrator::Cpu),
        ("tensorrt", Calibrator::TensorRt),
    ]))]
    calibrator: Option<Calibrator>,
    /// Leave this node in FP16 (repeatable)
    #[arg(long, value_name = "NODE")]
    int8_skip: Vec<String>,
    /// Make the scales up: the speed is real, and the answers are wrong
    #[arg(long, conflicts_with = "calibration")]
    timing_only: bool,
    #[command(flatten)]
    preprocess: Flags<PreprocessFlags>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    #[value(alias = "minmax")]
    MinMax,
    Percentile,
    Entropy,
}

/// What a command makes.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Only a graph, for which no TensorRT is needed.
    Graph,
    Engine,
}

impl CalibrationFlags {
    pub fn calibration(&self, work: Work) -> Result<Calibration> {
        let on_cpu = self.folder().is_some() && (work == Work::Graph || self.is_on_cpu());
        let calibrator = self.calibrator.or(on_cpu.then_some(Calibrator::Cpu));
        let place = if calibrator == Some(Calibrator::Cpu) { "CPU" } else { "GPU" };
        let mut calibration = self.source()?.on_progress(progress_bar(place));
        calibration = calibrator.into_iter().fold(calibration, Calibration::calibrator);
        calibration = self.method()?.into_iter().fold(calibration, Calibration::method);
        Ok(self.int8_skip.iter().fold(calibration, Calibration::skip))
    }

    /// Makes the scales up, if nothing else gives any.
    pub fn default_to_timing_only(&mut self) {
        self.timing_only = self.calibration.is_none();
    }

    /// Whether an engine's data is run on the CPU.
    pub fn is_on_cpu(&self) -> bool {
        match self.calibrator {
            Some(chosen) => chosen == Calibrator::Cpu,
            None => Device::count().map_or_else(|error| lacks_gpu(&error), |count| count == 0),
        }
    }

    /// The files that may be read. What keeps a folder from being listed is reported when it is read.
    pub fn files(&self) -> Vec<PathBuf> {
        let in_folder = self
            .folder()
            .into_iter()
            .flat_map(|folder| [Image::list(folder), Calibration::arrays(folder).files()]);
        let named = self.calibration.iter().chain(&self.preprocess.mean_file).cloned();
        in_folder.flatten().flatten().chain(named).collect()
    }

    pub fn has_folder(&self) -> bool {
        self.folder().is_some()
    }

    fn folder(&self) -> Option<&Path> {
        self.calibration.as_deref().filter(|path| path.is_dir())
    }

    fn source(&self) -> Result<Calibration> {
        let Some(folder) = self.folder() else {
            // A mistyped folder is to be reported as missing, whatever else was typed.
            if let Some(path) = &self.calibration {
                let missing =
                    format!("cannot read the calibration cache or folder {}", path.display());
                anyhow::Context::context(path.metadata(), missing)?;
            }
            self.preprocess.refuse("anything but a folder of pictures in --calibration")?;
            return Ok(match &self.calibration {
                Some(file) => Calibration::cache_file(file),
                None if self.timing_only => Calibration::timing_only(),
                None => Calibration::in_model(),
            });
        };
        if self.preprocess.any() {
            return Ok(Calibration::images(folder, self.preprocess.over(Preprocess::new())?));
        }
        let arrays = Calibration::arrays(folder);
        if arrays.files()?.is_empty() && !Image::list(folder)?.is_empty() {
            // A guess would give ranges that are wrong, and nothing would show it.
            return usage(format!(
                "say how the pictures in {} become the model's input: --preset, or --mean, --std and --order",
                folder.display()
            ));
        }
        Ok(arrays)
    }

    fn method(&self) -> Result<Option<CalibrationMethod>> {
        Ok(match (self.calibration_method, self.percentile) {
            (None, None) => None,
            (None | Some(Method::Percentile), Some(share)) => {
                Some(CalibrationMethod::Percentile(share))
            }
            (Some(Method::Percentile), None) => Some(CalibrationMethod::default()),
            (Some(Method::MinMax), None) => Some(CalibrationMethod::MinMax),
            (Some(Method::Entropy), None) => Some(CalibrationMethod::Entropy),
            (Some(_), Some(_)) => {
                return usage("--percentile does not apply to that --calibration-method");
            }
        })
    }
}

/// Shows a bar from the first batch to the last.
fn progress_bar(place: &'static str) -> impl Fn(&Progress) -> ControlFlow<()> + Send + Sync {
    let shown = Mutex::new(None);
    move |progress| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        let (done, total) = (progress.done as u64, progress.total as u64);
        if done < total {
            let bar = shown
                .get_or_insert_with(|| console::working(format!("Calibrating on the {place}")));
            console::advance(bar, done, total, format!("{done} of {total} files"));
        } else {
            *shown = None;
        }
        ControlFlow::Continue(())
    }
}
