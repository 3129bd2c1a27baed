//! What can go wrong in loading TensorRT and in calling it.

use std::path::PathBuf;

use crate::{Method, Version};

/// The result of a call into TensorRT.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call into TensorRT could not be made, or failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The loaded version lacks a method, a class or an enum value.
    #[error("TensorRT {version} has no {feature}; the versions that have it: {available}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: String,
        /// The loaded version.
        version: Version,
        /// The versions that have it, such as `8.2 to 10.16`.
        available: String,
    },
    /// TensorRT returned null or false. Its reasons went to the logger: see [`watch`](crate::watch).
    #[error("TensorRT refused the call")]
    Refused,
    /// A C++ exception was stopped on its way out.
    #[error("{method} threw: {what}")]
    #[non_exhaustive]
    Thrown {
        /// The method that threw.
        method: Method,
        /// The exception's text.
        what: String,
    },
    /// A library that comes with TensorRT, such as a parser, did not load.
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl Error {
    #[cold]
    pub(crate) fn thrown(method: Method, exception: &cxx::Exception) -> Self {
        Error::Thrown { method, what: exception.what().to_owned() }
    }
}

/// Turns TensorRT's `false` into an error.
pub(crate) fn accepted(answer: bool) -> Result<()> {
    if answer { Ok(()) } else { Err(Error::Refused) }
}

/// No usable TensorRT could be loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The search found none.
    #[error("{}", not_found(searched, rejected))]
    #[non_exhaustive]
    NotFound {
        /// Each place that was searched, with what led there.
        searched: Vec<(PathBuf, &'static str)>,
        /// Why each library that it did find was of no use.
        rejected: Vec<LoadError>,
    },
    /// The system's loader refused a file, or it lacks a symbol.
    #[error("cannot load {}: {reason}", path.display())]
    #[non_exhaustive]
    Open {
        /// The file.
        path: PathBuf,
        /// The loader's message.
        reason: String,
    },
    /// A builder is needed, and the library is the lean runtime.
    #[error(
        "{} is TensorRT's lean runtime, which runs version-compatible plans and has no builder or \
         parser; install the full TensorRT, or build the plan on a machine that has it",
        path.display()
    )]
    #[non_exhaustive]
    Lean {
        /// The file.
        path: PathBuf,
    },
    /// The library's classes are not as the table of its version says, so a call could go astray.
    #[error(
        "{} is not laid out as the headers of TensorRT {table} are: {reason}; please report this, \
         with the output of `trt doctor`",
        path.display()
    )]
    #[non_exhaustive]
    Mismatch {
        /// The file.
        path: PathBuf,
        /// The table's name.
        table: String,
        /// What differs.
        reason: String,
    },
    /// There is no table for the library's version.
    #[error("{} is TensorRT {found}, and this nvinfer knows {known}", path.display())]
    #[non_exhaustive]
    UnknownVersion {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: Version,
        /// The versions that can be loaded.
        known: String,
    },
}

impl LoadError {
    /// Whether the search found a library, and had to refuse it.
    pub fn found_a_library(&self) -> bool {
        !matches!(self, LoadError::NotFound { rejected, .. } if rejected.is_empty())
    }
}

fn not_found(searched: &[(PathBuf, &str)], rejected: &[LoadError]) -> String {
    let mut lines = vec!["found no usable TensorRT".to_owned()];
    lines.extend(rejected.iter().map(|error| format!("  {error}")));
    lines.push("Looked in:".into());
    lines.extend(searched.iter().map(|(path, why)| format!("  {} ({why})", path.display())));
    lines.push(
        "To get one, run `trt setup` or `pip install tensorrt`; on a Jetson, \
         `sudo apt install nvidia-jetpack`. For one in another place, set TENSORRT_LIB_DIR \
         to the folder that holds libnvinfer.so.* or libtensorrt_rtx.so.*."
            .into(),
    );
    lines.join("\n")
}
