//! Why a plan cannot be used.

use nvinfer_sys::Version;

/// What is wrong with a plan.
///
/// | `PlanFault` | is detected from |
/// |---|---|
/// | `Foreign` | the first bytes; it says what the file is instead |
/// | `Truncated` | the size in the plan's header |
/// | `Damaged` | the checksum |
/// | `Metadata` | a metadata file that is cut short, or of a newer format |
/// | `Stripped`, `HostCode` | the metadata, or else TensorRT |
/// | `NeedsFullRuntime` | the metadata, if the lean runtime is loaded |
/// | `WrongVersion` | the metadata or the header, once TensorRT has refused the plan or it is of the other edition |
/// | `WrongDevice` | the metadata, once TensorRT has refused the plan |
///
/// See the manual's page on [deploying](manual/deploying/index.html).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanFault {
    /// It is some other kind of file.
    #[error("is not a TensorRT plan: it is {found}")]
    #[non_exhaustive]
    Foreign {
        /// What it seems to be.
        found: String,
    },
    /// Its end is missing.
    #[error("is truncated: it has {found} bytes of at least {expected}")]
    #[non_exhaustive]
    Truncated {
        /// Its size.
        found: u64,
        /// The size that it should have.
        expected: u64,
    },
    /// Its checksum is not the one in the metadata beside it.
    #[error(
        "is damaged: its checksum is not the one in the .json file beside it \
         (if the plan was replaced on purpose, delete that file)"
    )]
    Damaged,
    /// The metadata beside it cannot be read.
    #[error("has unreadable metadata in the .json file beside it: {reason}")]
    #[non_exhaustive]
    Metadata {
        /// Why.
        reason: String,
    },
    /// It was built without its weights.
    #[error("is stripped of its weights: refit it first, with `Refit` or `trt refit`")]
    Stripped,
    /// It holds host code, which was not allowed.
    #[error(
        "holds host code, as a version-compatible plan does: if you trust it as you would a \
         library, allow that with `Plan::allow_host_code` or --allow-host-code"
    )]
    HostCode,
    /// The lean runtime is loaded, and cannot run it.
    #[error("is not version-compatible, and the lean runtime loads no other plans")]
    NeedsFullRuntime,
    /// Another version of TensorRT built it.
    #[error(
        "was built by TensorRT {built_by}, and this is {loaded}: build it again here{}",
        aside(messages)
    )]
    #[non_exhaustive]
    WrongVersion {
        /// That version, as far as the plan tells.
        built_by: String,
        /// The loaded version.
        loaded: Version,
        /// The errors that TensorRT logged, if it was asked.
        messages: Vec<String>,
    },
    /// It was built for another kind of GPU.
    #[error(
        "was built for {built_for}, and this GPU is {present}: build it again here{}",
        aside(messages)
    )]
    #[non_exhaustive]
    WrongDevice {
        /// That GPU.
        built_for: String,
        /// This one.
        present: String,
        /// The errors that TensorRT logged.
        messages: Vec<String>,
    },
}

fn aside(messages: &[String]) -> String {
    messages.iter().map(|message| format!("\n  {message}")).collect()
}
