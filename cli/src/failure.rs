//! How the program ends: one error message, in the command line's own terms, and the exit status.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;

use crate::console;

/// The flags contradict each other or the file. Like clap's own errors, it exits with 2.
#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A check ran, and found a difference. It has said so, and exits with 3.
#[derive(Debug)]
pub struct Mismatch;

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the check failed")
    }
}

impl std::error::Error for Mismatch {}

/// The status of a program that Ctrl-C has ended.
pub const INTERRUPTED: u8 = 130;

/// Ctrl-C came before the input's end. What was done has been written.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted; the frames so far have been written")
    }
}

impl std::error::Error for Interrupted {}

/// Fails with exit status 2.
pub fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(Usage(message.into()).into())
}

/// Prints what is left to say, and gives the exit status.
pub fn report(result: Result<()>) -> ExitCode {
    let Err(error) = result else {
        console::finish(None);
        return ExitCode::SUCCESS;
    };
    if let Some(nvinfer::Error::Parse { .. }) = error.downcast_ref() {
        // The parser logs the same complaints in other words.
        console::forget_all_logged();
    }
    let (message, status) = match error.downcast_ref() {
        Some(nvinfer::Error::InvalidOption { option, reason, .. }) => {
            (format!("{}: {reason}", flag(option)), 2)
        }
        _ if error.is::<Interrupted>() => (error.to_string(), INTERRUPTED),
        _ if error.is::<Mismatch>() => (error.to_string(), 3),
        _ => (format!("{error:#}"), if error.is::<Usage>() { 2 } else { 1 }),
    };
    console::finish(Some(&message));
    ExitCode::from(status)
}

/// The flag that stands for a method of the library's builder.
fn flag(method: &str) -> String {
    match method {
        "max_batch_size" => "--max-batch".into(),
        "shapes" => "--min-shape, --opt-shape, --max-shape".into(),
        "dla" | "on_dla_core" => "--dla-core".into(),
        "fp16_samples" => "--calibration".into(),
        "keep_fp32" => "--keep-fp32, --with-fix".into(),
        "refit" => "the flags must be those of the build".into(),
        "outputs" => "--output-cvg, --output-bbox".into(),
        "mean" => "--mean, --std".into(),
        "NvidiaParser" => "--parser nvidia".into(),
        _ => format!("--{}", method.replace('_', "-")),
    }
}
