//! All that reaches the terminal. Results go to standard output; notes, the log and progress go to
//! standard error. Unlike `println!`, nothing here panics when a stream is closed.

use std::fmt;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter};

/// Prints a line of the result. It returns a `Result`.
macro_rules! say {
    ($($text:tt)*) => { $crate::console::result_line(format_args!($($text)*)) };
}

/// Prints a line that is no part of the result, unless `--quiet` is given.
macro_rules! note {
    ($($text:tt)*) => { $crate::console::note_line(format_args!($($text)*)) };
}

pub(crate) use {note, say};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// The errors that TensorRT logged. Most come back inside an error, and are to be shown only once.
static HELD: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The log target of the line that says what stays in FP32.
const SUMMARY: &str = "nvinfer::summary";
static SUMMARY_SHOWN: Once = Once::new();

fn held() -> MutexGuard<'static, Vec<String>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets how much is said.
pub fn start(verbose: u8, quiet: bool) {
    log::set_logger(&Logger).expect("there is one logger");
    log::set_max_level(match verbose {
        _ if quiet => LevelFilter::Off,
        0 => LevelFilter::Info,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    });
}

/// Prints the error that ends the program, if any, after what TensorRT said that it does not hold.
pub fn finish(error: Option<&str>) {
    forget_logged(error.unwrap_or_default());
    for message in std::mem::take(&mut *held()) {
        diagnostic(format_args!("TensorRT: {message}"));
    }
    if let Some(error) = error {
        diagnostic(format_args!("error: {error}"));
    }
}

/// Drops the logged errors that are part of `shown`.
pub fn forget_logged(shown: &str) {
    held().retain(|message| !shown.contains(message));
}

/// Drops all the logged errors, unless TensorRT's log was asked for.
pub fn forget_all_logged() {
    if !is_verbose() {
        held().clear();
    }
}

/// The body of [`say!`].
pub fn result_line(line: fmt::Arguments) -> Result<()> {
    match BARS.suspend(|| writeln!(io::stdout(), "{line}")) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// The body of [`note!`].
pub fn note_line(line: fmt::Arguments) {
    if !is_quiet() {
        diagnostic(line);
    }
}

fn is_verbose() -> bool {
    log::max_level() >= LevelFilter::Debug
}

fn is_quiet() -> bool {
    log::max_level() == LevelFilter::Off
}

/// Prints a line on standard error, with no URL's password.
pub fn diagnostic(line: fmt::Arguments) {
    let mut line = line.to_string();
    // `hide_passwords` misses a URL with a space in it, or with `:/` for `://`. The arguments show those.
    for word in std::env::args_os().map(|word| word.to_string_lossy().into_owned()) {
        let rest = word.split_once(":/").map_or("", |(_, rest)| rest.trim_start_matches('/'));
        if let Some((login, _)) =
            rest.rsplit_once('@').filter(|(login, _)| login.contains(':') && !login.contains('='))
        {
            line = line.replace(&format!("{login}@"), "***@");
        }
    }
    let line = nvinfer_video::hide_passwords(&line);
    // There is nowhere to report that this failed.
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

/// Shows that `work` is under way, until the result and its clones are dropped. Where standard
/// error is no terminal, that is one plain line.
pub fn working(work: impl Into<String>) -> ProgressBar {
    let work = work.into();
    if is_quiet() || BARS.is_hidden() {
        note!("{work}");
        return ProgressBar::hidden();
    }
    let bar = BARS.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
    bar.set_style(style("{spinner} {prefix} ({elapsed})"));
    bar.set_prefix(work);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// A bar for about so many frames, with their rate.
pub fn frames(count: Option<u64>) -> ProgressBar {
    let (bar, template) = match count {
        _ if is_quiet() || count == Some(1) => return ProgressBar::hidden(),
        Some(count) => {
            (ProgressBar::new(count), "{wide_bar} {pos}/{len}, {per_sec:.1}, {eta} left{msg}")
        }
        None => (ProgressBar::no_length(), "{spinner} {pos} frames, {per_sec:.1}{msg}"),
    };
    BARS.add(bar.with_style(style(template)))
}

/// Turns the spinner of [`working`] into a bar.
pub fn advance(bar: &ProgressBar, done: u64, total: u64, step: String) {
    if bar.length().is_none() {
        bar.set_style(style("{spinner} {prefix} ({elapsed}) {bar:20} {wide_msg}"));
    }
    bar.set_length(total);
    bar.set_position(done);
    bar.set_message(step);
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        let ours = ["tensorrt", "nvinfer", "trt"];
        let is_wanted =
            metadata.level() <= Level::Warn || metadata.target() == SUMMARY || is_verbose();
        is_wanted && ours.iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &log::Record) {
        let text = record.args();
        match (record.target(), record.level()) {
            _ if !self.enabled(record.metadata()) => {}
            ("tensorrt", Level::Error) => {
                let text = text.to_string();
                let mut held = held();
                if !held.contains(&text) {
                    held.push(text);
                }
            }
            // A search for a fault builds many times, and the first build is the user's.
            (SUMMARY, _) if !is_verbose() => SUMMARY_SHOWN.call_once(|| diagnostic(*text)),
            ("tensorrt", _) => diagnostic(format_args!("TensorRT: {text}")),
            (_, Level::Error | Level::Warn) => diagnostic(format_args!("warning: {text}")),
            _ => diagnostic(*text),
        }
    }

    fn flush(&self) {}
}
