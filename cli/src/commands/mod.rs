//! The commands, one to a file.

mod bench;
mod build;
mod calibrate;
mod check;
pub mod classify;
mod completions;
mod convert;
mod demo;
pub mod detect;
mod doctor;
mod inspect;
mod plugins;
mod profile;
mod refit;
mod run;
pub mod segment;
mod setup;

use anyhow::Result;
use clap::{Arg, Subcommand};

/// What to do.
#[derive(Subcommand)]
pub enum Command {
    Setup(setup::Setup),
    Demo(demo::Demo),
    Doctor(doctor::Doctor),
    Convert(convert::Convert),
    Calibrate(calibrate::Calibrate),
    Build(build::Build),
    Refit(refit::Refit),
    Run(run::Run),
    Detect(Box<detect::Detect>),
    Classify(Box<classify::Classify>),
    Segment(Box<segment::Segment>),
    Check(check::Check),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
    Profile(profile::Profile),
    Plugins(plugins::Plugins),
    Completions(completions::Completions),
}

impl Command {
    /// Does it.
    pub fn run(self) -> Result<()> {
        match self {
            Command::Setup(command) => command.run(),
            Command::Demo(command) => command.run(),
            Command::Doctor(command) => command.run(),
            Command::Convert(command) => command.run(),
            Command::Calibrate(command) => command.run(),
            Command::Build(command) => command.run(),
            Command::Refit(command) => command.run(),
            Command::Run(command) => command.run(),
            Command::Detect(command) => command.run(),
            Command::Classify(command) => command.run(),
            Command::Segment(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Inspect(command) => command.run(),
            Command::Bench(command) => command.run(),
            Command::Profile(command) => command.run(),
            Command::Plugins(command) => command.run(),
            Command::Completions(command) => command.run(),
        }
    }
}

/// Describes the `file` argument of a command that also takes an engine.
fn or_engine(file: Arg) -> Arg {
    file.value_name("MODEL|ENGINE").help("An ONNX file, a Caffe .prototxt, a UFF file or an engine")
}
