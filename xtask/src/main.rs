//! Chores of the workspace: `cargo xtask --help`.

mod abi;
mod gpu_bundle;
mod ptx;
mod shell;
mod test;

use anyhow::Result;
use clap::Parser;

/// Chores of the nvinfer workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Test(test::Arguments),
    Abi(abi::Arguments),
    GpuBundle(gpu_bundle::Arguments),
    Ptx(ptx::Arguments),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test(arguments) => test::run(&arguments),
        Task::Abi(arguments) => abi::run(&arguments),
        Task::GpuBundle(arguments) => gpu_bundle::run(&arguments),
        Task::Ptx(arguments) => ptx::run(&arguments),
    }
}
