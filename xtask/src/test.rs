//! `cargo xtask test`: every test, with all that the tests need set up under `target/test-env`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use nvinfer_sys::Library;
use serde_json::Value;

use crate::shell::{cargo, output, run as execute};

const REQUIREMENTS: &str = include_str!("test-requirements.txt");

const MINILM: &str = "import os, shutil, sys, huggingface_hub as hub
part = sys.argv[1] + '.part'
shutil.copyfile(hub.hf_hub_download('Xenova/all-MiniLM-L6-v2', sys.argv[2]), part)
os.rename(part, sys.argv[1])";

/// Run all tests and doctests, after fetching TensorRT, the demo's files and Python's oracles.
///
/// The machine's own TensorRT, NVINFER_TEST_ASSETS and NVINFER_TEST_PYTHON are used where they
/// exist. Tests that need a GPU or the corpus are skipped without them.
#[derive(clap::Args)]
pub struct Arguments {
    /// For `cargo test`: a filter, `--test NAME`, `-- --nocapture`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    cargo_arguments: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    execute(prepared()?.args(&arguments.cargo_arguments))
}

/// `cargo test`, with the tests built and all that they need in its environment.
pub fn prepared() -> Result<Command> {
    let trt = build()?;
    let home = trt.ancestors().nth(2).context("trt is in no target folder")?.join("test-env");
    let trt =
        |arguments: &[&str]| execute(Command::new(&trt).args(arguments).env("NVINFER_HOME", &home));

    let mut tests = cargo_test();
    match Library::find().and_then(|library| library.require_builder().map(|()| library)) {
        Ok(library) => println!("{library:?}"),
        Err(_) => {
            trt(&["setup"])?;
            tests.env("TENSORRT_LIB_DIR", home.join("runtime"));
        }
    }
    let python = match env::var_os("NVINFER_TEST_PYTHON").filter(|value| !value.is_empty()) {
        Some(own) => own.into(),
        None => python(&home.join("venv"))?,
    };
    tests.env("NVINFER_TEST_PYTHON", &python);
    if env::var_os("NVINFER_TEST_ASSETS").is_none_or(|value| value.is_empty()) {
        trt(&["demo", "--download-only"])?;
        for (name, source) in
            [("minilm.onnx", "onnx/model.onnx"), ("minilm-tokenizer.json", "tokenizer.json")]
        {
            let file = home.join("demo").join(name);
            if !file.exists()
                && execute(Command::new(&python).args(["-c", MINILM]).arg(file).arg(source))
                    .is_err()
            {
                println!("{name} could not be downloaded, so its tests will be skipped");
            }
        }
        tests.env("NVINFER_TEST_ASSETS", home.join("demo"));
    }
    tests.arg("--no-fail-fast");
    Ok(tests)
}

/// Always with the same features, since another set would compile the dependencies again.
fn cargo_test() -> Command {
    let mut command = cargo();
    command.args(["test", "--workspace", "--all-features"]);
    command
}

/// Builds the tests, and says where the `trt` program is that comes with them.
fn build() -> Result<PathBuf> {
    let messages =
        output(cargo_test().args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let program = messages.find_map(|message| {
        let is_trt = message["target"]["name"] == "trt" && message["profile"]["test"] == false;
        message["executable"].as_str().filter(|_| is_trt).map(PathBuf::from)
    });
    program.context("cargo did not build trt")
}

/// Makes a virtual environment, unless `folder` holds one for these requirements.
fn python(folder: &Path) -> Result<PathBuf> {
    let (python, done) = (folder.join("bin/python"), folder.join("installed.txt"));
    if python.exists() && fs::read_to_string(&done).is_ok_and(|text| text == REQUIREMENTS) {
        return Ok(python);
    }
    println!("Installing Python's packages into {}", folder.display());
    execute(Command::new("python3").args(["-m", "venv", "--clear"]).arg(folder))
        .context("the tests need Python 3 with venv: `sudo apt install python3-venv`")?;
    let wanted = folder.join("requirements.txt");
    fs::write(&wanted, REQUIREMENTS)?;
    execute(Command::new(&python).args(["-m", "pip", "install", "--quiet", "-r"]).arg(&wanted))?;
    fs::rename(wanted, done)?;
    Ok(python)
}
