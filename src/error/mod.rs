//! What can go wrong.

mod plan;
mod refit;
mod tensor;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nvinfer_sys as sys;
use nvinfer_sys::Version;
pub use plan::PlanFault;
pub use refit::RefitFault;
pub use tensor::TensorFault;

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// TensorRT, or one of its parsers, could not be found or loaded.
    #[error(transparent)]
    Load(#[from] sys::LoadError),
    /// The loaded TensorRT lacks something that was asked for.
    #[error("TensorRT {version} has no {feature}; the versions that have it: {available}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: String,
        /// The loaded version.
        version: Version,
        /// The versions that have it, such as `8.6 to 11.4`.
        available: String,
    },
    /// NVIDIA's driver is not installed, or is too old.
    #[error("no usable NVIDIA driver: {reason}")]
    #[non_exhaustive]
    NoDriver {
        /// What the system's loader or the driver said.
        reason: String,
    },
    /// The driver is too old to compile the kernels of the loaded TensorRT.
    #[error(
        "the NVIDIA driver supports CUDA {}.{}, and this TensorRT's kernels are for a newer one: \
         update the driver, or use a build of TensorRT for an older CUDA, such as the package \
         tensorrt-rtx-cu12-libs",
        cuda.0,
        cuda.1
    )]
    #[non_exhaustive]
    OldDriver {
        /// The newest CUDA that it supports, as major and minor number.
        cuda: (u32, u32),
    },
    /// The driver works, but has no such GPU.
    #[error("there is no GPU {ordinal}: the driver sees {count}")]
    #[non_exhaustive]
    NoDevice {
        /// The GPU that was asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },
    /// There is no such DLA core, or no DLA at all.
    #[error("{}", no_dla(*core, *count))]
    #[non_exhaustive]
    NoDla {
        /// The core that was asked for.
        core: usize,
        /// How many there are.
        count: usize,
    },
    /// A call into the CUDA driver failed.
    #[error("{call} failed: {message} (CUDA error {code})")]
    #[non_exhaustive]
    Cuda {
        /// The driver function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's description.
        message: String,
    },
    /// TensorRT's ONNX parser refused the model.
    #[error("TensorRT cannot parse the model: {}", list(errors))]
    #[non_exhaustive]
    Parse {
        /// What the parser reported.
        errors: Vec<ParserError>,
    },
    /// A call into TensorRT failed.
    #[error("TensorRT cannot {action}: {}", list(messages))]
    #[non_exhaustive]
    TensorRt {
        /// What was being done.
        action: &'static str,
        /// The errors that TensorRT logged meanwhile.
        messages: Vec<String>,
    },
    /// The progress closure stopped the build.
    #[error("the build was cancelled")]
    Cancelled,
    /// A queue is full, and the caller asked not to wait for room.
    #[error("the queue is full")]
    Overloaded,
    /// A request's deadline passed before it was answered.
    #[error("the request's deadline has passed")]
    DeadlineExceeded,
    /// The batcher was dropped before the request was queued.
    #[error("the batcher has been dropped")]
    Closed,
    /// The data for INT8 calibration is empty, or does not suit the model.
    #[error("cannot calibrate: {reason}")]
    #[non_exhaustive]
    Calibration {
        /// What is wrong, and with which batch.
        reason: String,
    },
    /// An option's value is impossible, or does not suit the model.
    #[error("{option}: {reason}")]
    #[non_exhaustive]
    InvalidOption {
        /// The method that sets it.
        option: &'static str,
        /// What is wrong.
        reason: String,
    },
    /// A plan cannot be used.
    #[error("{} {fault}", path.as_deref().unwrap_or(Path::new("the data")).display())]
    #[non_exhaustive]
    Plan {
        /// The file, if it came from one.
        path: Option<PathBuf>,
        /// What is wrong with it.
        fault: PlanFault,
    },
    /// An input or output does not suit the engine. Its buffer was not touched.
    #[error("tensor {name:?} {fault}")]
    #[non_exhaustive]
    Tensor {
        /// The name that was given.
        name: String,
        /// What is wrong with it.
        fault: TensorFault,
    },
    /// A plan cannot be given these weights.
    #[error("cannot refit: {0}")]
    Refit(RefitFault),
    /// A plugin is not in the registry, cannot be put there, or does not take what it was given.
    #[error("plugin {plugin}: {reason}")]
    #[non_exhaustive]
    Plugin {
        /// Its name and version.
        plugin: String,
        /// What is wrong.
        reason: String,
    },
    /// A picture's size, format or place makes it unusable.
    #[error("unusable frame: {reason}")]
    #[non_exhaustive]
    Frame {
        /// What is wrong.
        reason: String,
    },
    /// A network's inputs or outputs do not suit the job that it was given.
    #[error("unsuitable network: {reason}")]
    #[non_exhaustive]
    Network {
        /// What is wrong.
        reason: String,
    },
    /// A file does not hold what it should.
    #[error("cannot read {} as {expected}: {reason}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What it should hold.
        expected: &'static str,
        /// What is wrong.
        reason: String,
    },
    /// Reading or changing a model failed.
    #[error(transparent)]
    Model(#[from] nvinfer_model::Error),
    /// A file could not be read or written.
    #[error("cannot {action} {}: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's error.
        error: io::Error,
    },
}

fn no_dla(core: usize, count: usize) -> String {
    match count {
        0 => "this machine has no DLA: Jetson Xavier, AGX Orin and Orin NX have one, which \
              TensorRT can use up to 10.7 and from 11.4.1 on"
            .into(),
        _ => format!("there is no DLA core {core}: this machine has {count}, counted from 0"),
    }
}

fn list(items: &[impl ToString]) -> String {
    match items {
        [] => "it gave no reason".into(),
        _ => items.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n  "),
    }
}

/// One complaint of TensorRT's ONNX parser.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParserError {
    /// The parser's code, such as `kUNSUPPORTED_NODE`.
    pub code: String,
    /// The node's name and operation, if the complaint is about one.
    pub node: Option<(String, String)>,
    /// The parser's own words.
    pub message: String,
}

impl fmt::Display for ParserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, operation)) = &self.node {
            write!(f, "node {name:?} ({operation}): ")?;
        }
        write!(f, "{} [{}]", self.message, self.code)
    }
}

impl From<RefitFault> for Error {
    fn from(fault: RefitFault) -> Self {
        Error::Refit(fault)
    }
}

impl From<sys::Error> for Error {
    fn from(error: sys::Error) -> Self {
        match error {
            sys::Error::Unsupported { feature, version, available, .. } => {
                Error::Unsupported { feature, version, available }
            }
            sys::Error::Load(error) => Error::Load(error),
            sys::Error::Refused => Error::TensorRt { action: UNKNOWN_ACTION, messages: Vec::new() },
            error => Error::TensorRt { action: UNKNOWN_ACTION, messages: vec![error.to_string()] },
        }
    }
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// The action of an error that `trt::attempt` has yet to complete.
pub(crate) const UNKNOWN_ACTION: &str = "complete a call";

/// Refuses the value of an option.
pub(crate) fn invalid<T>(option: &'static str, reason: impl Into<String>) -> Result<T> {
    Err(Error::InvalidOption { option, reason: reason.into() })
}
