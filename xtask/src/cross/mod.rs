//! `cargo xtask cross`: the programs for every Jetson, built on x86-64.

mod needs;
mod qemu;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use toolchain::Toolchain;

use crate::shell::{self, output, target_dir};

/// Build trt and the examples for JetPack 4.6 to 7, into target/jetson. Needs micromamba or conda.
#[derive(clap::Args)]
pub struct Arguments {
    /// Cargo's profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Use conda-forge's Rust even where rustup has the target
    #[arg(long)]
    conda_rust: bool,
    /// Then run the programs and the CPU tests under qemu-aarch64
    #[arg(long)]
    test: bool,
    /// Only check that the libraries and trt compile
    #[arg(long, conflicts_with = "test")]
    check: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let target = target_dir()?;
    let toolchain = Toolchain::new(&target.join("cross"), arguments.conda_rust)?;
    if arguments.check {
        return shell::run(&mut toolchain.cargo("check", &arguments.profile));
    }
    let mut build = toolchain.cargo("build", &arguments.profile);
    let built = executables(build.args(["--bins", "--examples", "--test", "gpu"]))?;

    let folder = target.join("jetson");
    fs::create_dir_all(&folder)?;
    let mut programs = Vec::new();
    for (name, built) in built {
        let name = if name == "gpu" { "gpu-tests" } else { &name };
        let needs = check(&toolchain, &built).with_context(|| format!("{name} is not portable"))?;
        let program = folder.join(name);
        output(Command::new(toolchain.tool("strip")).arg(built).arg("-o").arg(&program))?;
        println!("{}: needs {needs}", program.display());
        programs.push(program);
    }
    toolchain::write_script(&folder.join("check"), include_str!("check.sh"))?;

    if arguments.test {
        qemu::test(&toolchain, &arguments.profile, &programs, &target.join("cross"))?;
    }
    Ok(())
}

/// Runs a build, and gives the name and the file of each executable.
fn executables(cargo: &mut Command) -> Result<Vec<(String, PathBuf)>> {
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let executable = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    let mut found: Vec<_> = messages.lines().filter_map(executable).collect();
    found.sort();
    Ok(found)
}

fn check(toolchain: &Toolchain, binary: &Path) -> Result<String> {
    let mut readelf = Command::new(toolchain.tool("readelf"));
    readelf.env("LC_ALL", "C").args(["--wide", "--file-header", "--dynamic", "--version-info"]);
    needs::check(&output(readelf.arg(binary))?)
}
