//! `cargo xtask gpu-bundle`: all that a GPU host needs to run the tests and benchmarks.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::conda;
use crate::shell::{cargo, output, root, target_dir};

/// Pack stripped tests and benchmarks, their data and one script, for a GPU host with no Rust and
/// no network. There: `cat bundle* | tar -xz && gpu-bundle/run tests`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the archive
    #[arg(long, default_value = "target/gpu-bundle")]
    out: PathBuf,
    /// Split the archive into parts of this many bytes
    #[arg(long)]
    part_bytes: Option<u64>,
    /// Leave out the benchmarks, which need an optimised build
    #[arg(long)]
    no_benches: bool,
    /// Add compute-sanitizer from conda-forge, for `run sanitize` on a host that has none
    #[arg(long)]
    sanitizer: bool,
}

const SANITIZER: &str = "cuda-sanitizer-api=12.9.79";

/// The benchmarks use no CPU reference, which spares them an optimised build of it.
const BENCH_FEATURES: &str = "npy,reference,vision,zoo";

pub fn run(arguments: &Arguments) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let bundle = scratch.path().join("gpu-bundle");
    // The model crate's tests have no use for a GPU.
    let packages = ["--workspace", "--exclude=nvinfer-model", "--all-features"];
    pack(&bundle, cargo().args(["build", "--test=*", "--examples"]).args(packages))?;
    if !arguments.no_benches {
        let benches =
            ["bench", "--package=nvinfer", "--bench=*", "--no-run", "--features", BENCH_FEATURES];
        pack(&bundle, cargo().args(benches))?;
        if let Some(peer) = trtx_peer() {
            fs::copy(peer, bundle.join("libtrtx_peer.so"))?;
        }
    }
    if arguments.sanitizer {
        let installed = conda::environment(target_dir()?.join("sanitizer"), &[SANITIZER])?;
        symlink(installed.join("compute-sanitizer"), bundle.join("sanitizer"))?;
    }
    for (name, data) in [("corpus", corpus()), ("assets", assets())] {
        match fs::canonicalize(&data) {
            Ok(data) => symlink(data, bundle.join(name))?,
            Err(_) => {
                println!("{} is missing, so the tests that need it will be skipped", data.display())
            }
        }
    }
    fs::write(bundle.join("run"), include_str!("gpu_bundle.sh"))?;
    fs::set_permissions(bundle.join("run"), fs::Permissions::from_mode(0o755))?;

    let archive = scratch.path().join("archive");
    let options = ["--dereference", "--mode=u+w", "--use-compress-program=gzip -1", "-cf"];
    output(
        Command::new("tar")
            .args(options)
            .arg(&archive)
            .arg("-C")
            .arg(scratch.path())
            .arg("gpu-bundle"),
    )?;
    fs::create_dir_all(&arguments.out)?;
    parts(&arguments.out)?.iter().try_for_each(fs::remove_file)?;
    let bytes =
        format!("--bytes={}", arguments.part_bytes.unwrap_or(fs::metadata(&archive)?.len()));
    output(
        Command::new("split")
            .args([&bytes, "--numeric-suffixes"])
            .arg(archive)
            .arg(arguments.out.join("bundle")),
    )?;
    parts(&arguments.out)?.iter().for_each(|part| println!("{}", part.display()));
    Ok(())
}

fn corpus() -> PathBuf {
    std::env::var_os("NVINFER_CORPUS")
        .map_or_else(|| root().join("../shared/corpus"), PathBuf::from)
}

/// The peer of the `targets` benchmark, if it has been built.
fn trtx_peer() -> Option<PathBuf> {
    let built = || root().join("benches/trtx/target/release/libtrtx_peer.so");
    Some(std::env::var_os("NVINFER_BENCH_TRTX").map_or_else(built, PathBuf::from))
        .filter(|peer| peer.is_file())
}

fn assets() -> PathBuf {
    std::env::var_os("NVINFER_TEST_ASSETS")
        .map_or_else(|| root().join("target/test-env/demo"), PathBuf::from)
}

/// The files `bundle00`, `bundle01` and so on.
fn parts(folder: &Path) -> Result<Vec<PathBuf>> {
    let numbered = (0..100).map(|number| folder.join(format!("bundle{number:02}")));
    Ok(numbered.filter(|part| part.exists()).collect())
}

/// Runs a cargo command, and puts the programs that it built into the bundle, stripped.
fn pack(bundle: &Path, command: &mut Command) -> Result<()> {
    for line in output(command.arg("--message-format=json-render-diagnostics"))?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let Some(program) = message["executable"].as_str() else { continue };
        let folder = match message["target"]["kind"][0].as_str() {
            Some("test") => "tests",
            Some("bench") => "benches",
            Some("bin" | "example") => "bin",
            _ => continue,
        };
        let name = message["target"]["name"].as_str().context("cargo gave a target no name")?;
        fs::create_dir_all(bundle.join(folder))?;
        output(Command::new("strip").arg(program).arg("-o").arg(bundle.join(folder).join(name)))?;
    }
    Ok(())
}
