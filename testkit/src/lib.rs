//! A test harness in which a test can find out that the machine lacks something, and is then
//! reported as skipped instead of passed.
//!
//! A test target sets `harness = false`, writes each test as `fn name() -> Outcome`, and lists
//! them in [`main!`]. `let corpus = corpus()?;` skips the test where there is no corpus.

pub mod allocations;
pub mod memory;
pub mod rtsp;
pub mod turns;
pub mod uff;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use libtest_mimic::Trial;
use libtest_mimic::{Arguments, Completion};

/// Why a test ended early.
#[derive(Debug)]
pub enum Stop {
    /// The machine lacks what the test needs.
    Skip(String),
    /// The test met an error.
    Fail(String),
}

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Stop::Fail(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

/// What a test, or a step of one, returns.
pub type Outcome<T = ()> = Result<T, Stop>;

/// Skips the test, saying what it needs.
pub fn skip<T>(needs: impl Into<String>) -> Outcome<T> {
    Err(Stop::Skip(needs.into()))
}

/// Makes one named test.
pub fn trial(name: impl Into<String>, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(Stop::Skip(needs)) => Ok(Completion::ignored_with(format!("skipped: needs {needs}"))),
        Err(Stop::Fail(error)) => Err(error.into()),
    })
}

/// Runs the tests that the command line selects, and exits.
pub fn run(trials: Vec<Trial>) -> ! {
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// Like [`run`], but one test at a time unless told otherwise: for those that share a GPU's process-wide state.
pub fn run_serially(trials: Vec<Trial>) -> ! {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(1);
    libtest_mimic::run(&arguments, trials).exit()
}

/// Turns test functions into a `Vec<Trial>`.
#[macro_export]
macro_rules! trials {
    ($($test:path),* $(,)?) => {
        vec![$($crate::trial(stringify!($test), $test)),*]
    };
}

/// Defines `main` for a test target from its test functions.
#[macro_export]
macro_rules! main {
    ($($test:path),* $(,)?) => {
        fn main() {
            $crate::run($crate::trials![$($test),*])
        }
    };
}

/// The folder of third-party models and photos: `NVINFER_CORPUS`, or `../shared/corpus` beside
/// the workspace. Their licences keep them out of the repository.
pub fn corpus() -> Outcome<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus");
    let folder = env::var_os("NVINFER_CORPUS").map_or_else(beside, PathBuf::from);
    if folder.is_dir() { Ok(folder) } else { skip("the corpus (NVINFER_CORPUS)") }
}

/// A Python that can import `modules`: `NVINFER_TEST_PYTHON`, or `python3`.
pub fn python(modules: &[&str]) -> Outcome<Command> {
    let program = env::var_os("NVINFER_TEST_PYTHON").unwrap_or_else(|| "python3".into());
    let modules = modules.join(", ");
    let probe = Command::new(&program).args(["-c", &format!("import {modules}")]).output();
    if probe.is_ok_and(|output| output.status.success()) {
        Ok(Command::new(program))
    } else {
        skip(format!("a Python with {modules} (NVINFER_TEST_PYTHON)"))
    }
}

/// `‖actual − expected‖ / ‖expected‖`. It is infinite for a NaN, so that no bound accepts one.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len(), "the tensors differ in length");
    let (mut difference, mut norm) = (0.0, 0.0);
    for (&actual, &expected) in actual.iter().zip(expected) {
        difference += (f64::from(actual) - f64::from(expected)).powi(2);
        norm += f64::from(expected).powi(2);
    }
    let error = if difference == 0.0 { 0.0 } else { (difference / norm).sqrt() };
    if error.is_nan() { f64::INFINITY } else { error }
}

/// A downloaded file, such as `resnet18.safetensors`, in the folder `NVINFER_TEST_ASSETS`.
pub fn asset(name: &str) -> Outcome<PathBuf> {
    let path = env::var_os("NVINFER_TEST_ASSETS").map(|folder| Path::new(&folder).join(name));
    path.filter(|path| path.is_file())
        .map_or_else(|| skip(format!("{name} (NVINFER_TEST_ASSETS)")), Ok)
}

/// Runs a Python script that needs `modules`, and gives what it printed. Scripts are embedded in
/// the test binary, so that it works on a machine with no checkout.
pub fn run_python(
    modules: &[&str],
    script: &str,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Outcome<String> {
    let output = python(modules)?.args(["-c", script]).args(arguments).output()?;
    if !output.status.success() {
        return Err(Stop::Fail(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Compiles the C `source` with `flags` into a shared library in `folder`, and gives its path.
pub fn c_library(folder: &Path, source: &str, flags: &[String]) -> Outcome<PathBuf> {
    let machine = Command::new("cc").arg("-dumpmachine").output();
    if !machine.is_ok_and(|machine| machine.stdout.starts_with(env::consts::ARCH.as_bytes())) {
        return skip("a C compiler for this processor");
    }
    std::fs::write(folder.join("library.c"), source)?;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "library.c", "-o", "library.so"]).args(flags);
    assert!(cc.current_dir(folder).status()?.success());
    Ok(folder.join("library.so"))
}

/// Checks the ONNX file `model` with `onnx.checker`, runs it in onnxruntime on the `.npz` file
/// `inputs`, and writes its outputs to the `.npz` file `outputs`. An input's array is named after
/// it, or is `in/NAME` as in the corpus.
pub fn onnxruntime(model: &Path, inputs: &Path, outputs: &Path) -> Outcome {
    onnxruntime_all([[model, inputs, outputs]])
}

/// [`onnxruntime`] for several `[model, inputs, outputs]`, starting Python only once.
pub fn onnxruntime_all(jobs: impl IntoIterator<Item = [impl AsRef<OsStr>; 3]>) -> Outcome {
    let script = include_str!("run_onnx.py");
    run_python(&["numpy", "onnx", "onnxruntime"], script, jobs.into_iter().flatten()).map(drop)
}
