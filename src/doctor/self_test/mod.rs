//! Proving an installation: tiny networks through each path that differs between versions.

mod network;
mod steps;

use std::io::{self, Read, Seek};
use std::num::NonZero;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::{Deserialize, Serialize};
use steps::{STEPS, Stop};

use crate::error::{Error, Result};
use crate::trt::TensorRt;

/// A step that takes longer than this has hung.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// Each builder takes a gigabyte or more, and they slow each other down.
const CORES_FOR_A_STEP: usize = 4;

/// How a step of the self-test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It ran on the GPU, and gave the known values.
    Passed,
    /// It gave an error or wrong values, crashed, or hung.
    Failed,
    /// This machine or this TensorRT cannot do it.
    Skipped,
}

/// One line of the self-test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// The step's name, such as `fp16`.
    pub step: String,
    /// How it ended.
    pub result: Verdict,
    /// Why it failed or was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How long it took.
    pub seconds: f64,
}

impl StepReport {
    fn new(step: &str, result: Verdict, reason: Option<String>, start: Instant) -> Self {
        StepReport { step: step.to_owned(), result, reason, seconds: start.elapsed().as_secs_f64() }
    }

    /// Runs the step `name` in this process, which a broken installation may crash.
    pub fn of_step(name: &str, trt: Result<TensorRt>) -> Result<Self> {
        let Some((_, step)) = STEPS.iter().find(|(known, _)| *known == name) else {
            let reason = format!("there is no step {name:?}");
            return Err(Error::InvalidOption { option: "self-test", reason });
        };
        let start = Instant::now();
        let (result, reason) = match trt.map_err(Stop::from).and_then(step) {
            Ok(()) => (Verdict::Passed, None),
            Err(Stop::Skip(reason)) => (Verdict::Skipped, Some(reason)),
            Err(Stop::Fail(reason)) => (Verdict::Failed, Some(reason)),
        };
        Ok(StepReport::new(name, result, reason, start))
    }
}

impl fmt::Display for StepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = match self.result {
            Verdict::Passed => "passed",
            Verdict::Failed => "FAILED",
            Verdict::Skipped => "skipped",
        };
        write!(f, "{:<16}{result:<8}{:5.1} s", self.step, self.seconds)?;
        self.reason.iter().try_for_each(|why| write!(f, "  {}", why.replace('\n', "\n      ")))
    }
}

/// Runs each step in a process of its own, so that a crash is a line of the report.
///
/// `child` gives the command for a step's name. That is to print [`StepReport::of_step`] as one
/// line of JSON.
pub fn self_test(child: impl Fn(&str) -> Command + Sync) -> Vec<StepReport> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let waiting = Mutex::new(STEPS.iter().map(|&(name, _)| name).enumerate());
    let work = || {
        let taken = std::iter::from_fn(|| waiting.lock().ok()?.next());
        Vec::from_iter(taken.map(|(index, name)| (index, in_child(name, child(name)))))
    };
    let mut reports: Vec<_> = thread::scope(|scope| {
        let count = (cores / CORES_FOR_A_STEP).clamp(1, 4);
        let workers = Vec::from_iter((0..count).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|it| it.join().expect("a worker only waits")).collect()
    });
    reports.sort_by_key(|&(index, _)| index);
    reports.into_iter().map(|(_, report)| report).collect()
}

fn in_child(name: &str, command: Command) -> StepReport {
    let start = Instant::now();
    let reason = match output_of(command) {
        Err(error) => format!("its process could not be run: {error}"),
        Ok((status, output)) => {
            let report = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
            let ending = match (status, report) {
                (Some(status), Some(report)) if status.success() => return report,
                (Some(status), _) => format!("its process ended with {status}"),
                (None, _) => format!("it did not end within {} s", TIME_LIMIT.as_secs()),
            };
            let lines = Vec::from_iter(output.lines());
            [&[&*ending], &lines[lines.len().saturating_sub(5)..]].concat().join("\n")
        }
    };
    StepReport::new(name, Verdict::Failed, Some(reason), start)
}

/// The status is `None` for a process that had to be killed.
fn output_of(mut command: Command) -> io::Result<(Option<ExitStatus>, String)> {
    let (mut log, start) = (tempfile::tempfile()?, Instant::now());
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        match child.try_wait()? {
            None if start.elapsed() < TIME_LIMIT => thread::sleep(Duration::from_millis(20)),
            None => break child.kill().and(child.wait()).map(|_| None)?,
            status => break status,
        }
    };
    let mut output = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut output))?;
    Ok((status, String::from_utf8_lossy(&output).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_a_line_of_the_report_even_after_a_pass() {
        let reports = self_test(|step| {
            let passed = format!(r#"echo '{{"step":"{step}","result":"passed","seconds":0}}'"#);
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(match step {
                "fp16" => "echo last words >&2; kill -SEGV $$".into(),
                "int8" => format!("{passed}; kill -ABRT $$"),
                _ => passed,
            });
            shell
        });
        assert!(reports.iter().map(|it| &*it.step).eq(STEPS.iter().map(|step| step.0)));
        let failed = Vec::from_iter(reports.iter().filter(|it| it.result == Verdict::Failed));
        let [crash, abort] = failed[..] else { panic!("{failed:?}") };
        assert!(crash.to_string().contains("SIGSEGV") && crash.to_string().ends_with("last words"));
        assert!(abort.to_string().contains("SIGABRT"), "{abort}");
    }
}
