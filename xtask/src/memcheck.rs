//! `cargo xtask memcheck`: the tests that cross into C or C++ with no GPU, under valgrind.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{output, root, run as execute};
use crate::test;

const BINARIES: [&str; 3] = ["--test=library", "--test=cpu", "--test=video"];

/// Each kind of object and of callback, in few builds.
const QUICK: [&str; 4] = ["safety_", "calls_reach_", "a_parsed_network_", "bad_layers_"];

/// Each call into GStreamer. They avoid H.264, whose decoded pixels valgrind takes for uninitialised.
const VIDEO: [&str; 4] = ["video_flips_", "video_options_", "video_reads_odd_", "live_keeps_"];

const LEFT_OUT: [&str; 5] = [
    // These are slow, and make no call that others do not.
    "deploy_file_builds_",
    "every_uff_operation_",
    "export_",
    // This unloads a copy of TensorRT, which loses its globals, and the next leaks tables on purpose.
    "a_second_library_of_",
    "a_table_that_does_not_hold_",
];

const OPTIONS: [&str; 6] = [
    "--quiet",
    "--error-exitcode=97",
    "--leak-check=full",
    "--show-leak-kinds=definite",
    "--errors-for-leak-kinds=definite",
    "--num-callers=30",
];

/// Run the tests that call TensorRT or GStreamer and need no GPU under valgrind, which fails on an
/// invalid access, a use of uninitialised memory or a leak.
#[derive(clap::Args)]
pub struct Arguments {
    /// Only the few tests that CI runs
    #[arg(long, conflicts_with = "filters")]
    quick: bool,
    /// Only the tests whose names hold one of these
    filters: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    output(Command::new("valgrind").arg("--version")).context("install valgrind")?;
    let suppressions = root().join("xtask/src/valgrind.supp");
    let suppressions = format!("--suppressions={}", suppressions.display());
    let runner = [&["valgrind", &suppressions], &OPTIONS[..]].concat();
    // An array of strings is the same in JSON and in TOML.
    let runner = format!("target.'cfg(all())'.runner={}", serde_json::to_string(&runner)?);

    let parts = match &arguments.filters[..] {
        _ if arguments.quick => [QUICK, VIDEO].concat().into_iter().map(String::from).collect(),
        [] => [needing_tensorrt()?, VIDEO.map(String::from).into()].concat(),
        filters => filters.to_vec(),
    };
    let listed = output(test::prepared()?.args(BINARIES).args(["--", "--list"]))?;
    let names: Vec<&str> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    if let Some(part) = parts.iter().find(|part| !names.iter().any(|name| name.contains(*part))) {
        bail!("no test has {part:?} in its name");
    }
    // The harness takes one filter but many exceptions, and each process is slow to start.
    let others = names.iter().filter(|name| !parts.iter().any(|part| name.contains(part)));
    let mut tests = test::prepared()?;
    tests.args(["--config", &runner]).args(BINARIES).args(["--", "--test-threads=1", "--exact"]);
    execute(tests.args(others.map(|name| format!("--skip={name}"))))
}

/// The tests that are skipped where there is no TensorRT, less those that are left out.
fn needing_tensorrt() -> Result<Vec<String>> {
    eprintln!("finding the tests that need TensorRT, by running all without it");
    let nothing = tempfile::tempdir()?;
    let report = output(test::prepared()?.args(BINARIES).env("TENSORRT_LIB_DIR", nothing.path()))?;
    let skipped = report.lines().filter(|line| line.contains("skipped: needs TensorRT"));
    let names = skipped.filter_map(|line| line.split_whitespace().nth(1));
    let names = names.filter(|name| !LEFT_OUT.iter().any(|start| name.starts_with(start)));
    let names: Vec<String> = names.map(str::to_owned).collect();
    ensure!(!names.is_empty(), "no test says that it needs TensorRT");
    Ok(names)
}
