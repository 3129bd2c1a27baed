//! From flags to a network.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nvinfer::model::FileKind;
use nvinfer::vision::{Labels, Network, Preprocess, Preset};
use nvinfer::{Builder, Calibration, ImportOptions, Model, Plan, Precision, TensorInfo};

use super::demo_file;
use crate::args::{Flags, PreprocessFlags, RuntimeArgs, file_kind, with_progress};
use crate::console::note;
use crate::failure::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkFlags {
    /// An ONNX, UFF or .caffemodel file, or a TensorRT plan
    #[arg(long, alias = "network")]
    model: Option<PathBuf>,
    /// The definition that belongs to a .caffemodel
    #[arg(long, requires = "model")]
    prototxt: Option<PathBuf>,
    /// A file with a line for each class, or "coco" for that data set's
    #[arg(long)]
    labels: Option<PathBuf>,
    /// The name of the input
    #[arg(long, requires = "model")]
    input_blob: Option<String>,
    /// The tensor that holds the scores [default: the only output]
    #[arg(long, requires = "model")]
    output_blob: Option<String>,
    /// The input's shape, such as 1x3x224x224, where the file has none or another
    #[arg(long, value_parser = shape)]
    input_shape: Option<[usize; 4]>,
    /// The type to compute in [default: fp16]
    #[arg(long, value_parser = ["fp32", "fp16", "int8"])]
    precision: Option<String>,
    /// For int8: a folder of typical pictures, or a calibration cache [default: the model's Q/DQ nodes]
    #[arg(long, value_name = "DIR|CACHE")]
    calibration: Option<PathBuf>,
    /// The frames of each run [default: one for each source]
    #[arg(long)]
    batch_size: Option<usize>,
    /// Print the time of each stage and layer, for the first frame
    #[arg(long)]
    pub profile: bool,
    /// Run on the CPU, with no TensorRT
    #[arg(long, conflicts_with_all = ["precision", "calibration", "batch_size", "profile"])]
    reference: bool,
    #[command(flatten)]
    pub preprocess: PreprocessFlags,
    #[command(flatten)]
    runtime: Flags<RuntimeArgs>,
}

fn shape(text: &str) -> Result<[usize; 4]> {
    let axes: Vec<usize> = text.split('x').map(str::parse).collect::<Result<_, _>>()?;
    axes.try_into().ok().context("it must have four axes")
}

/// What `--model` names.
pub enum Subject {
    Model(Model),
    Engine(Box<Network>),
}

impl Subject {
    /// A network that is only to be looked at.
    pub fn unbuilt(&self) -> Network {
        match self {
            Subject::Model(model) => Network::build(&Builder::new(), model),
            Subject::Engine(network) => (**network).clone(),
        }
    }
}

impl NetworkFlags {
    pub fn has_model(&self) -> bool {
        self.model.is_some()
    }

    /// The files that these flags name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        // `--labels coco` names no file.
        let labels = self.labels.iter().filter(|path| path.is_file());
        let others = [&self.model, &self.prototxt, &self.calibration, &self.preprocess.mean_file];
        others.into_iter().flatten().chain(labels)
    }

    /// Those of `--labels`. COCO's classes are numbered `by_id`, or from 0 with no gaps.
    pub fn labels(&self, by_id: bool) -> Result<Option<Labels>> {
        Ok(match &self.labels {
            Some(path) if path == Path::new("coco") && !path.is_file() => {
                Some(if by_id { Labels::coco_by_id() } else { Labels::coco() })
            }
            path => path.as_ref().map(Labels::open).transpose()?,
        })
    }

    /// For a classifier or a segmenter. `caffe` is the preset of Caffe and UFF models. `demo` makes
    /// the model to use when none is named, from ResNet-18's weights and any width and height that were
    /// asked for.
    pub fn open_or_demo(
        &self,
        caffe: Preset,
        demo: impl FnOnce(&[u8], Option<[usize; 2]>) -> nvinfer::Result<(Model, Preset)>,
    ) -> Result<(Subject, Preprocess, Labels)> {
        let labels = match self.labels(false)? {
            None if self.model.is_none() => Labels::open(demo_file("imagenet-labels.txt")?)?,
            given => given.unwrap_or_default(),
        };
        let (subject, preset) = match &self.model {
            None => {
                let size = match self.input_shape {
                    Some([1, 3, height, width]) => Some([width, height]),
                    Some(_) => bail!("--input-shape: the demo's network takes 1x3xHEIGHTxWIDTH"),
                    None => None,
                };
                let (model, preset) = demo(&fs::read(demo_file("resnet18.safetensors")?)?, size)?;
                (Subject::Model(model), preset)
            }
            Some(path) => (
                self.open(&[])?.0,
                match kind(path)? {
                    FileKind::Onnx | FileKind::Plan => Preset::JetsonOnnx,
                    // jetson-inference knows this one by its name.
                    _ if path.ends_with("Inception-v4.caffemodel") => Preset::JetsonInception,
                    _ => caffe,
                },
            ),
        };
        if self.preprocess.preset.is_none() {
            note!("preprocessing starts from --preset={preset}");
        }
        Ok((subject, self.preprocess.over(preset.into())?, labels))
    }

    /// Opens `--model` with these `outputs`, and gives those of them that keep their names.
    pub fn open<'a>(&self, outputs: &'a [&'a str]) -> Result<(Subject, &'a [&'a str])> {
        let path = self.model.as_ref().context("there is no --model")?;
        Ok(match kind(path)? {
            FileKind::Plan => (Subject::Engine(self.open_plan(path)?.into()), outputs),
            // The second is the count that NVIDIA's NMS plugin gives, which is no node of the file.
            FileKind::Uff => {
                (Subject::Model(self.import(path, &outputs[..outputs.len().min(1)])?), &[])
            }
            _ => (Subject::Model(self.import(path, outputs)?), outputs),
        })
    }

    fn import(&self, path: &Path, outputs: &[&str]) -> Result<Model> {
        let outputs = outputs.iter().copied().chain(self.output_blob.as_deref());
        let mut options = outputs.fold(ImportOptions::new(), ImportOptions::output);
        if self.prototxt.is_some() {
            options = options.weights(path);
        }
        let path = self.prototxt.as_deref().unwrap_or(path);
        if let Some(shape) = self.input_shape {
            let name = match &self.input_blob {
                Some(name) => name.clone(),
                None => {
                    let model =
                        Model::open_with(path, &options).context("give --input-blob too")?;
                    model.inputs().first().context("the model has no input")?.name().to_owned()
                }
            };
            options = options.input(name, shape);
        }
        let model = Model::open_with(path, &options)?;
        self.check_input(&model.inputs())?;
        Ok(model)
    }

    fn precision(&self, preprocess: &Preprocess) -> Result<Precision> {
        Ok(match (self.precision.as_deref(), &self.calibration) {
            (Some("int8"), None) => Precision::Int8(Calibration::in_model()),
            (Some("int8"), Some(folder)) if folder.is_dir() => {
                Precision::Int8(Calibration::images(folder, preprocess.clone()))
            }
            (Some("int8"), Some(file)) => Precision::Int8(Calibration::cache_file(file)),
            (_, Some(_)) => bail!("--calibration needs --precision=int8"),
            (Some("fp32"), None) => Precision::Fp32,
            (_, None) => Precision::Fp16,
        })
    }

    /// Gives `make` the network, for frames from so many `sources`.
    pub fn load<T>(
        &self,
        subject: &Subject,
        preprocess: &Preprocess,
        sources: usize,
        make: impl Fn(Network) -> nvinfer::Result<T>,
    ) -> Result<T> {
        if self.runtime.allow_nan {
            return usage("--allow-nan does not apply here, since a NaN has no class");
        }
        let model = match subject {
            Subject::Engine(_) => return Ok(make(subject.unbuilt())?),
            Subject::Model(model) if self.reference => {
                self.runtime.refuse("--reference")?;
                return Ok(make(Network::reference(model))?);
            }
            Subject::Model(model) => model,
        };
        let precision = self.precision(preprocess)?;
        let build = |batch: usize| {
            let trt = self.runtime.load()?;
            let builder = self
                .runtime
                .apply(Builder::new(), trt)?
                .precision(precision.clone())
                .max_batch_size(batch);
            let cache = nvinfer::sys::data_dir().map(|folder| folder.join("engines"));
            let builder = cache.into_iter().fold(builder, Builder::cache_dir);
            with_progress(builder, trt, |builder| make(Network::build(builder, model)))
        };
        match build(self.batch_size.unwrap_or(sources)) {
            Err(error) if self.batch_size.is_none() && sources > 1 && is_about_a_node(&error) => {
                note!("warning: the sources take turns, since no batch could be built: {error}");
                build(1)
            }
            built => built,
        }
    }

    fn open_plan(&self, path: &Path) -> Result<Network> {
        let for_models = [
            ("--prototxt", self.prototxt.is_some()),
            ("--input-shape", self.input_shape.is_some()),
            ("--precision", self.precision.is_some()),
            ("--calibration", self.calibration.is_some()),
            ("--batch-size", self.batch_size.is_some()),
            ("--reference", self.reference),
        ];
        for (flag, given) in for_models {
            ensure!(!given, "{flag} needs a model, and {} is a plan", path.display());
        }
        let engine = self.runtime.engine(&self.runtime.place(Plan::open(path)?)?)?;
        self.check_input(engine.inputs())?;
        Ok(self.output_blob.iter().fold((&engine).into(), Network::output))
    }

    fn check_input(&self, inputs: &[TensorInfo]) -> Result<()> {
        let known: Vec<&str> = inputs.iter().map(TensorInfo::name).collect();
        match self.input_blob.as_deref().filter(|name| !known.contains(name)) {
            Some(name) => {
                bail!("--input-blob: the network has no input {name:?}; it has {known:?}")
            }
            None => Ok(()),
        }
    }
}

fn is_about_a_node(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(nvinfer::Error::Model(nvinfer::model::Error::Node { .. })))
}

fn kind(path: &Path) -> Result<FileKind> {
    // jetson-inference would download a network of that name.
    let is_a_name = path.extension().is_none() && path.parent() == Some(Path::new(""));
    let advice = if is_a_name { " (give a file's path, since no model is downloaded)" } else { "" };
    file_kind(path).with_context(|| format!("cannot read {}{advice}", path.display()))
}
