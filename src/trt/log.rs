//! From TensorRT's log to errors. TensorRT has no error codes that tell causes apart, so this table
//! of words is the only place that reads its messages.

use nvinfer_sys as sys;

use crate::error::{Error, Result, UNKNOWN_ACTION};
use crate::gpu::Device;

/// A cause that shows in TensorRT's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "model"), allow(dead_code))]
pub(crate) enum Symptom {
    /// The driver cannot compile the kernels' PTX.
    OldDriver,
    OutOfMemory,
    /// A plan holds host code, which the runtime was not allowed to load.
    HostCode,
    TruncatedPlan,
    /// Another version built the plan.
    OtherVersion,
    /// A plan or a node needs a plugin that is not in the registry.
    MissingPlugin,
    /// TensorRT-RTX's parser does not know an operation.
    UnknownOperation,
    WrongWeightCount,
    /// A tensor is FP16, and the builder's flag is not set.
    Fp16NotEnabled,
    /// Myelin, TensorRT's compiler, failed a check.
    CompilerFailed,
    /// Myelin has no kernel for a group of layers.
    NoKernelForFusedNode,
    /// TensorRT 8 cannot read Myelin's part of its own timing cache, and uses the rest.
    UnreadCompilerTimings,
}

const PATTERNS: [(Symptom, &[&str]); 12] = [
    (Symptom::OldDriver, &["CUDA error 222"]),
    (Symptom::OutOfMemory, &["OutOfMemory", "out of memory"]),
    (Symptom::HostCode, &["HostCodeAllowed"]),
    (Symptom::TruncatedPlan, &["does not match archive size"]),
    (Symptom::OtherVersion, &["Version tag", "magicTag"]),
    (Symptom::MissingPlugin, &["Plugin", "plugin"]),
    (Symptom::UnknownOperation, &["Op type "]),
    (Symptom::WrongWeightCount, &["newWeights.count()"]),
    (Symptom::Fp16NotEnabled, &["fp16 is not configured"]),
    (Symptom::CompilerFailed, &["Myelin"]),
    (Symptom::NoKernelForFusedNode, &["any implementation for node {ForeignNode"]),
    (Symptom::UnreadCompilerTimings, &["myelinCache"]),
];

impl Symptom {
    pub fn is_in(self, messages: &[impl AsRef<str>]) -> bool {
        let patterns = PATTERNS.iter().filter(|row| row.0 == self).flat_map(|row| row.1);
        patterns.into_iter().any(|words| messages.iter().any(|it| it.as_ref().contains(words)))
    }

    /// Whether `error` is TensorRT's, with this symptom.
    #[cfg(feature = "model")]
    pub fn explains(self, error: &Error) -> bool {
        matches!(error, Error::TensorRt { messages, .. } if self.is_in(messages))
    }
}

/// Runs `calls` into TensorRT. If one is refused, the error says `action` and holds what TensorRT
/// logged. A Rust plugin's failure is the error even if TensorRT went on, and its panic resumes here.
pub(crate) fn attempt<T>(action: &'static str, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, sys::Logged { mut errors, failure }) = sys::watch(calls);
    if let Some(Ok(failure)) = failure.map(|it| it.downcast::<Error>()) {
        return Err(*failure);
    }
    let Err(Error::TensorRt { action: UNKNOWN_ACTION, messages }) = result else { return result };
    errors.extend(messages);
    if Symptom::OldDriver.is_in(&errors) {
        return Err(Error::OldDriver { cuda: Device::driver_version()? });
    }
    Err(Error::TensorRt { action, messages: errors })
}

/// Runs `setters` that return nothing, and so can refuse a value only by logging an error.
#[cfg(feature = "model")]
pub(crate) fn obeyed(setters: impl FnOnce() -> Result<()>) -> Result<()> {
    match sys::watch_this_thread(setters) {
        (Ok(()), logged) if logged.errors.is_empty() => Ok(()),
        (Ok(()) | Err(Error::TensorRt { action: UNKNOWN_ACTION, .. }), logged) => {
            Err(Error::TensorRt { action: UNKNOWN_ACTION, messages: logged.errors })
        }
        (error, _) => error,
    }
}

/// Turns TensorRT's `false` into an error for [`attempt`] to complete.
pub(crate) fn accepted(answer: bool) -> Result<()> {
    if answer { Ok(()) } else { Err(sys::Error::Refused.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is the symptoms that a message shows, its version and the message, with tabs between.
    /// Where the version says `text`, the words were read in the library and not provoked.
    const RECORDED: &str = include_str!("../../tests/data/tensorrt-messages.txt");

    #[test]
    fn each_recorded_message_shows_its_own_symptoms_and_no_others() {
        let lines = Vec::from_iter(RECORDED.lines().map(|line| line.split_once('\t').unwrap()));
        for (expected, message) in &lines {
            let shown = PATTERNS.iter().filter(|row| row.0.is_in(&[message]));
            let shown = Vec::from_iter(shown.map(|row| format!("{:?}", row.0)));
            assert_eq!(shown.join(","), expected.trim_matches('-'), "{message}");
        }
        for (symptom, _) in PATTERNS {
            assert!(
                lines.iter().any(|line| line.0.contains(&format!("{symptom:?}"))),
                "{symptom:?}"
            );
        }
    }
}
