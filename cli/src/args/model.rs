//! The file that a command works on, and the flags that decide which graph comes of it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use nvinfer::model::{FileKind, UffOrder};
use nvinfer::{Builder, Fix, ImportOptions, Model, Plan, Precision, Rewrite, Target};

use super::Flags;
use super::calibration::{CalibrationFlags, Work};
use super::values::NamedShape;
use crate::destination::beside;
use crate::failure::usage;

pub(super) const DEFAULT_SEED: u64 = 0;

/// A file, and all that can be done to its graph with no TensorRT.
#[derive(Args)]
pub struct ModelArgs {
    /// An ONNX file, a Caffe .prototxt or a UFF file
    #[arg(value_name = "MODEL")]
    pub file: PathBuf,
    #[command(flatten)]
    pub import: Flags<ImportFlags>,
    #[command(flatten)]
    pub graph: Flags<GraphFlags>,
}

/// How to read a model.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ImportFlags {
    /// Caffe: the .caffemodel
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Caffe: make up the weights that no file gives, for profiling
    #[arg(long, value_name = "SEED", num_args = 0..=1)]
    pub random_weights: Option<u64>,
    /// An input's shape, with its batch axis: data:1x3x224x224 (repeatable)
    #[arg(long = "input", value_name = "NAME:SHAPE")]
    pub inputs: Vec<NamedShape>,
    /// A tensor to give, in place of the file's own outputs (repeatable)
    #[arg(long = "output", value_name = "NAME")]
    pub outputs: Vec<String>,
    /// UFF: the layout of the inputs [default: native]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub uff_order: Option<Order>,
    /// End a detector before its NMS, which `trt detect` then does
    #[arg(long, conflicts_with = "outputs")]
    pub without_nms: bool,
}

/// The layout of a UFF model's inputs.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    Native,
    Nchw,
}

/// The builder's options that are written into the graph.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct GraphFlags {
    /// The type to compute in; inputs and outputs keep theirs
    #[arg(long, default_value = "fp32", ignore_case = true)]
    precision: PrecisionName,
    /// Keep this layer in FP32 (repeatable)
    #[arg(long, value_name = "LAYER")]
    keep_fp32: Vec<String>,
    /// Leave indices, positions and the like in FP16, and look for no overflow
    #[arg(long)]
    no_fp16_safeguards: bool,
    /// Keep in FP32 what `trt check --fix` found
    #[arg(long, value_name = "FILE")]
    pub with_fix: Option<PathBuf>,
    /// Take any batch from 1 to N
    #[arg(long, value_name = "N", alias = "max-batch-size")]
    pub max_batch: Option<usize>,
    /// Make only these rewrites: no-ops, affine, deconvolution, dense-deconvolution, lrn, pooling, long-sums [default: those that help]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    rewrites: Option<Vec<Rewrite>>,
    /// Make none of the rewrites
    #[arg(long, conflicts_with = "rewrites")]
    no_rewrites: bool,
    #[command(flatten)]
    pub int8: Flags<CalibrationFlags>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionName {
    Fp32,
    Fp16,
    Bf16,
    Int8,
}

impl ImportFlags {
    /// The same, as the library takes them.
    pub fn options(&self) -> ImportOptions {
        let mut options = ImportOptions::new();
        if let Some(path) = &self.weights {
            options = options.weights(path);
        }
        if let Some(seed) = self.random_weights {
            options = options.random_weights(seed);
        }
        if let Some(order) = self.uff_order {
            options = options.uff_order(match order {
                Order::Native => UffOrder::Native,
                Order::Nchw => UffOrder::Nchw,
            });
        }
        for input in &self.inputs {
            options = options.input(&input.name, &*input.shape);
        }
        self.outputs.iter().fold(options, ImportOptions::output)
    }
}

impl GraphFlags {
    /// A builder with these options. It calibrates on the GPU if there is one.
    pub fn builder(&self) -> Result<Builder> {
        self.builder_for(Work::Engine)
    }

    /// The same, for work that needs no GPU.
    pub fn builder_on_cpu(&self) -> Result<Builder> {
        self.builder_for(Work::Graph)
    }

    fn builder_for(&self, work: Work) -> Result<Builder> {
        let mut builder = self.keep_fp32.iter().fold(Builder::new(), Builder::keep_fp32);
        builder = builder.fp16_safeguards(!self.no_fp16_safeguards);
        if let Some(path) = &self.with_fix {
            builder = builder.with_fix(&Fix::open(path)?);
        }
        match self.precision {
            PrecisionName::Int8 => {}
            PrecisionName::Fp16 if self.int8.has_folder() => {
                builder = builder.fp16_samples(self.int8.calibration(work)?);
            }
            PrecisionName::Fp16 => self
                .int8
                .refuse("fp16, which takes only a folder of samples; add --precision int8")?,
            _ => self.int8.refuse("a precision other than int8; add --precision int8")?,
        }
        let builder = builder.precision(match self.precision {
            PrecisionName::Int8 => Precision::Int8(self.int8.calibration(work)?),
            PrecisionName::Fp32 => Precision::Fp32,
            PrecisionName::Fp16 => Precision::Fp16,
            PrecisionName::Bf16 => Precision::Bf16,
        });
        let rewrites = self.rewrites.clone().or(self.no_rewrites.then(Vec::new));
        let builder = rewrites.into_iter().fold(builder, Builder::rewrites);
        Ok(self.max_batch.into_iter().fold(builder, Builder::max_batch_size))
    }
}

/// What a file holds, by its first bytes.
pub fn file_kind(path: &Path) -> io::Result<FileKind> {
    let mut head = Vec::new();
    File::open(path)?.take(64 << 10).read_to_end(&mut head)?;
    Ok(FileKind::of(&head))
}

impl ModelArgs {
    /// What the file holds. Whatever keeps it from being read is left for its loader to report.
    pub fn kind(&self) -> FileKind {
        // A pipe can be read only once.
        if !self.file.is_file() {
            return FileKind::Unknown;
        }
        file_kind(&self.file).unwrap_or(FileKind::Unknown)
    }

    /// Whether the file is an engine, or is named as one and is no model.
    pub fn is_engine(&self) -> bool {
        let extension = self.file.extension().unwrap_or_default();
        match self.kind() {
            FileKind::Plan => true,
            FileKind::Onnx | FileKind::Prototxt | FileKind::Uff => false,
            _ => ["engine", "plan", "trt"].iter().any(|usual| extension == *usual),
        }
    }

    /// Imports the model.
    pub fn open(&self) -> Result<Model> {
        let mut model = Model::open_with(&self.file, &self.import.options())?;
        if self.import.without_nms && !model.leave_out_nms()? {
            return usage("--without-nms: the model has no NMS of Caffe's or Ultralytics'");
        }
        Ok(model)
    }

    /// Writes the batch, the rewrites and the precision into `model`, and lowers it for `target`.
    pub fn convert(&self, model: &Model, target: Target) -> Result<Model> {
        Ok(self.graph.builder_on_cpu()?.convert_for(model, target)?)
    }

    /// Reads the file as an engine, to which none of the flags applies.
    pub fn open_plan(&self) -> Result<Plan> {
        self.import.refuse(ALREADY_BUILT)?;
        self.graph.refuse(ALREADY_BUILT)?;
        Ok(Plan::open(&self.file)?)
    }

    /// The files that are read, which no output may replace. `model` knows of external weights.
    pub fn files(&self, model: Option<&Model>) -> Vec<PathBuf> {
        let mut files = vec![self.file.clone()];
        files.extend(self.import.weights.clone());
        files.extend(self.graph.int8.files());
        files.extend(self.graph.with_fix.clone());
        files.extend(self.is_engine().then(|| beside(&self.file, ".json")));
        files.extend_from_slice(model.map_or(&[], Model::external_files));
        files
    }
}

pub(super) const ALREADY_BUILT: &str = "an engine, which is already built";
