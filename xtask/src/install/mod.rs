//! `cargo xtask install-check`: what a user does with the published crates, outside the checkout.
//!
//! Everything is built in the workspace's target folder, with its lock file and its profile for
//! dependencies. So the registry's crates, most of the work, are reused; ours are compiled anew.

mod dependents;
mod sources;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use sources::Source;

use crate::shell::{self, output, target_dir};

pub fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let packages = Source::packages(&scratch.path().join("packages"))?;
    let git = Source::git(&scratch.path().join("repository"))?;
    for source in [&packages, &git] {
        let folder = scratch.path().join(format!("from-{}", source.name()));
        std::fs::create_dir(&folder)?;
        install(source, &folder)?;
        dependents::readme(source, &folder)?;
    }
    dependents::small(&packages, scratch.path())
}

fn install(source: &Source, folder: &Path) -> Result<()> {
    let mut install = cargo("install", source, folder)?;
    output(install.args(source.program()).args(["--debug", "--locked", "--root"]).arg(folder))?;

    let home = target_dir()?.join("test-env");
    let trt = || {
        let mut trt = Command::new(folder.join("bin/trt"));
        // The folder of `cargo xtask test`, so that nothing is downloaded twice.
        trt.current_dir(folder).env("NVINFER_HOME", &home);
        trt
    };
    let demo = output(trt().arg("demo"))?;
    ensure!(saw_the_cat(&demo), "the demo did not see the cat:\n{demo}");
    ensure!(output(trt().args(["completions", "bash"]))?.contains("doctor"), "no completions");
    println!("from {}: cargo install gives a trt that runs the demo", source.name());
    Ok(())
}

/// Whether the demo's best answer is right.
pub fn saw_the_cat(demo: &str) -> bool {
    demo.lines()
        .find(|line| line.contains("%  "))
        .is_some_and(|best| best.ends_with("Egyptian cat"))
}

/// `cargo SUBCOMMAND` in `folder`, where it finds our crates in `source`.
fn cargo(subcommand: &str, source: &Source, folder: &Path) -> Result<Command> {
    let mut cargo = shell::cargo();
    cargo.current_dir(folder).arg(subcommand).env("CARGO_TARGET_DIR", target_dir()?);
    cargo.env("CARGO_INCREMENTAL", "0");
    for setting in profile()?.into_iter().chain(source.patches()) {
        cargo.arg("--config").arg(setting);
    }
    Ok(cargo)
}

/// The workspace's `dev` profile as settings, and the cheapest one for our own crates.
fn profile() -> Result<Vec<String>> {
    let manifest = std::fs::read_to_string(shell::root().join("Cargo.toml"))?;
    let (mut table, mut settings) = ("", Vec::new());
    for line in manifest.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            Some(name) => table = name,
            None if table.starts_with("profile.dev") => settings.push(format!("{table}.{line}")),
            None => {}
        }
    }
    // To cargo, every git checkout of this workspace is the same one, and never changes. A limit
    // that no crate reaches, and no other run has, keeps an earlier run's builds from being used.
    static RUN: LazyLock<u64> =
        LazyLock::new(|| UNIX_EPOCH.elapsed().map_or(1, |time| time.as_secs()) % (1 << 31));
    let units = format!("codegen-units={}", *RUN);
    for name in sources::CRATES {
        let cheap = ["opt-level=0", "debug=false", &units];
        settings.extend(cheap.map(|setting| format!("profile.dev.package.{name}.{setting}")));
    }
    Ok(settings)
}
