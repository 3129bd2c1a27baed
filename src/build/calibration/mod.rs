//! Where the scales of an INT8 network come from.

mod data;
mod feed;
#[cfg(any(feature = "npy", feature = "vision"))]
mod folder;
mod gpu;
mod histogram;
mod measure;
mod method;
mod port;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use data::Batch;
use data::Data;
pub(crate) use feed::Feed;
pub(crate) use measure::{MeasuredOn, measure};
pub use method::CalibrationMethod;
use nvinfer_model::CalibrationCache;
pub(crate) use port::Port;
use sha2::{Digest, Sha256};

use crate::build::Progress;
use crate::error::{Error, Result};

type Observer = Arc<dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync>;

/// What [`Calibration::timing_only`] gives every tensor.
pub(crate) const MADE_UP_SCALE: f32 = 1.0 / 16.0;

pub(crate) fn unusable<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Calibration { reason: reason.into() })
}

/// What measures a network's ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Calibrator {
    /// Ours, with an FP32 engine. The scales are written into the model as Q/DQ nodes.
    Gpu,
    /// Ours, with the CPU reference, which needs neither TensorRT nor a GPU.
    #[cfg(feature = "reference")]
    Cpu,
    /// TensorRT's own, up to version 10. The builder then chooses, by their times, which layers
    /// compute in INT8. It also takes a cache in place of data.
    TensorRt,
}

/// Where the scales for [`Precision::Int8`](crate::Precision::Int8) come from.
///
/// Nothing is read until something is built, and then one batch at a time.
///
/// ```no_run
/// use nvinfer::{Builder, Calibration, CalibrationMethod, Model, Precision, Tensor};
///
/// # fn load(number: usize) -> std::io::Result<Tensor> { unimplemented!() }
/// let calibration = Calibration::batches((0..500).map(load)).method(CalibrationMethod::MinMax);
/// let builder = Builder::new().precision(Precision::Int8(calibration));
/// let engine = builder.build(&Model::open("resnet18.onnx")?)?;
/// # Ok::<(), nvinfer::Error>(())
/// ```
///
/// There is no INT8 without one:
///
/// ```compile_fail,E0308
/// nvinfer::Builder::new().precision(nvinfer::Precision::Int8);
/// ```
///
/// | case | error |
/// |---|---|
/// | a cache that is missing | `model::Error::Read` |
/// | one that is damaged, or has a header that is not known | `model::Error::Format`, with the line |
/// | one for another network | `model::Error::ForeignCache`, with the tensors that it lacks |
/// | no data, data with a NaN, or a wrong shape, type or name | `Error::Calibration`, with the file or the batch's number |
/// | a picture that cannot be decoded, or is cut short | `Error::File`, with the file |
/// | a tensor that was always zero, or never finite | `model::Error::Node`, with the node that reads it |
///
/// See the manual's page on [precision](manual/precision/index.html).
#[derive(Clone)]
#[must_use]
pub struct Calibration {
    source: Source,
    pub(crate) method: Option<CalibrationMethod>,
    pub(crate) calibrator: Option<Calibrator>,
    pub(crate) skipped: BTreeSet<String>,
    observer: Option<Observer>,
    /// Where TensorRT's calibrator is to leave its cache.
    pub(crate) written: Option<Arc<OnceLock<Vec<u8>>>>,
}

#[derive(Clone)]
enum Source {
    Data(Data),
    File(PathBuf),
    Cache(Arc<CalibrationCache>),
    Model,
    TimingOnly,
}

/// A source, opened.
pub(crate) enum Opened {
    Data(Box<Feed>),
    Cache(Arc<CalibrationCache>),
    Model,
    TimingOnly,
}

impl Calibration {
    fn new(source: Source) -> Self {
        let skipped = BTreeSet::new();
        Calibration {
            source,
            method: None,
            calibrator: None,
            skipped,
            observer: None,
            written: None,
        }
    }

    /// From batches of typical inputs, of any size: see [`Batch`].
    ///
    /// They are cloned for each use. With [`Builder::cache_dir`](crate::Builder::cache_dir) that
    /// includes one pass for the key, which is all that a cached engine costs.
    pub fn batches<I>(batches: I) -> Self
    where
        I: IntoIterator<Item: Into<Batch>, IntoIter: Send> + Clone + Send + Sync + 'static,
    {
        let start = move || Box::new(batches.clone().into_iter().map(Into::into)) as _;
        Calibration::new(Source::Data(Data::Batches(Arc::new(start))))
    }

    /// From the pictures in `folder` and its subfolders. `preprocess` must be what the engine's
    /// inputs will go through.
    #[cfg(feature = "vision")]
    pub fn images(
        folder: impl Into<PathBuf>,
        preprocess: impl Into<crate::image::Preprocess>,
    ) -> Self {
        Calibration::folder(folder.into(), folder::Contents::Pictures(preprocess.into()))
    }

    /// From the NumPy files in `folder` and its subfolders, each a batch or one sample. A `.npy` file
    /// is for the only input, and a `.npz` file holds an array named after each input.
    #[cfg(feature = "npy")]
    pub fn arrays(folder: impl Into<PathBuf>) -> Self {
        Calibration::folder(folder.into(), folder::Contents::Arrays)
    }

    #[cfg(any(feature = "npy", feature = "vision"))]
    fn folder(path: PathBuf, contents: folder::Contents) -> Self {
        Calibration::new(Source::Data(Data::Folder(Box::new(folder::Folder { path, contents }))))
    }

    /// From a calibration cache that TensorRT, or [`CalibrationCache::save`], wrote.
    pub fn cache_file(path: impl Into<PathBuf>) -> Self {
        Calibration::new(Source::File(path.into()))
    }

    /// From scales that are at hand, such as those of [`Builder::calibrate`](crate::Builder::calibrate).
    pub fn cache(cache: CalibrationCache) -> Self {
        Calibration::new(Source::Cache(Arc::new(cache)))
    }

    /// From the Q/DQ nodes that the model has already.
    pub fn in_model() -> Self {
        Calibration::new(Source::Model)
    }

    /// Made-up scales. The engine is as fast as a calibrated one, and its answers are wrong.
    pub fn timing_only() -> Self {
        Calibration::new(Source::TimingOnly)
    }

    /// How ranges are chosen from the data. The default is the percentile 99.99, and for
    /// TensorRT's calibrator, which has no percentiles, entropy.
    pub fn method(self, method: CalibrationMethod) -> Self {
        Calibration { method: Some(method), ..self }
    }

    /// What does the work. The default is [`Calibrator::Gpu`], except for a DLA and for NVIDIA's
    /// Caffe and UFF parsers, which take no Q/DQ nodes and need [`Calibrator::TensorRt`].
    pub fn calibrator(self, calibrator: Calibrator) -> Self {
        Calibration { calibrator: Some(calibrator), ..self }
    }

    /// Leaves the node `name` in FP16. A network's first and last layers often gain the least from
    /// INT8, and lose the most.
    pub fn skip(mut self, name: impl Into<String>) -> Self {
        self.skipped.insert(name.into());
        self
    }

    /// Calls `observer` before each batch of the data, and after the last. `Break` stops the build
    /// with [`Error::Cancelled`]. This works on every version of TensorRT.
    pub fn on_progress(
        self,
        observer: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Calibration { observer: Some(Arc::new(observer)), ..self }
    }

    pub(crate) fn has_data(&self) -> bool {
        matches!(self.source, Source::Data(_))
    }

    /// Whether it is data, or scales that the caller vouches for.
    pub(crate) fn is_measured(&self) -> bool {
        matches!(self.source, Source::Data(_) | Source::Cache(_))
    }

    pub(crate) fn is_in_model(&self) -> bool {
        matches!(self.source, Source::Model)
    }

    /// Refuses choices that contradict each other.
    pub(crate) fn check(&self) -> Result<()> {
        let by_tensorrt = self.calibrator == Some(Calibrator::TensorRt);
        let reason = match self.method {
            Some(CalibrationMethod::Percentile(share)) if !(share > 0.0 && share <= 100.0) => {
                format!("the percentile {share} is not above 0 and at most 100")
            }
            Some(method) if !self.has_data() => format!("the method {method} needs data"),
            _ if !self.has_data() && self.calibrator.is_some() && !by_tensorrt => {
                "there is no data for the calibrator to run".to_owned()
            }
            _ if self.is_in_model() && (by_tensorrt || !self.skipped.is_empty()) => {
                "a model's own Q/DQ nodes are built as they are".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidOption { option: "calibration", reason })
    }

    /// Opens the source. Data is fed to the inputs that `ports` gives.
    pub(crate) fn open(&self, ports: impl FnOnce() -> Result<Vec<Port>>) -> Result<Opened> {
        Ok(match &self.source {
            Source::Data(data) => {
                Opened::Data(Box::new(Feed::new(data, ports()?, self.observer.clone())?))
            }
            Source::File(path) => Opened::Cache(Arc::new(CalibrationCache::open(path)?)),
            Source::Cache(cache) => Opened::Cache(cache.clone()),
            Source::Model => Opened::Model,
            Source::TimingOnly => {
                log::warn!("the INT8 scales are made up: the result is for timing only");
                Opened::TimingOnly
            }
        })
    }

    /// Writes the data or the scales, for the engine cache's key.
    pub(crate) fn identify(&self, key: &mut Sha256) -> Result<()> {
        match &self.source {
            Source::Data(data) => data.identify(key)?,
            Source::File(path) => key.update(CalibrationCache::open(path)?.to_string()),
            Source::Cache(cache) => key.update(cache.to_string()),
            Source::Model | Source::TimingOnly => {}
        }
        Ok(())
    }
}

/// All the choices, but neither the data nor where it is.
impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.source {
            Source::Data(_) => "data",
            Source::File(_) | Source::Cache(_) => "cache",
            Source::Model => "in the model",
            Source::TimingOnly => "made up, for timing only",
        })?;
        self.method.iter().try_for_each(|method| write!(f, ", {method}"))?;
        self.calibrator.iter().try_for_each(|calibrator| write!(f, ", by {calibrator:?}"))?;
        self.skipped.iter().try_for_each(|name| write!(f, ", skip {name:?}"))
    }
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Calibration({self})")
    }
}
