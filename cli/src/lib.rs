//! The `trt` program, which reads arguments and prints. The work is done by the `nvinfer` crate.
//!
//! It is a library only so that the examples can be its commands. This interface may change.

#![deny(unsafe_code)]

mod args;
mod commands;
mod console;
mod destination;
mod failure;
mod fetch;
mod media;
mod trtexec;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, Args, FromArgMatches, Parser};

use crate::commands::Command;
pub use crate::commands::classify::Classify;
pub use crate::commands::detect::Detect;
pub use crate::commands::segment::Segment;

/// Build, run and inspect TensorRT engines from ONNX, Caffe and UFF models.
#[derive(Parser)]
#[command(name = "trt", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Messages {
    /// Show TensorRT's log; twice for all of it
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Messages")]
    verbose: u8,
    /// Show only results and errors
    #[arg(short, long, global = true, help_heading = "Messages")]
    quiet: bool,
}

/// The flags of `T`, and those that every program has.
fn all_flags<T: Parser>() -> clap::Command {
    Messages::augment_args(T::command())
}

/// Runs `trt`.
pub fn trt() -> ExitCode {
    let mut words = args::command_line();
    let command = words.iter().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if command
        .is_some_and(|command| ["classify", "detect", "segment"].iter().any(|name| command == name))
    {
        words = words.into_iter().map(media::respelled).collect();
    }
    match trtexec::translate(words) {
        Ok(words) => run(words, |cli: Cli| cli.command.run()),
        Err(error) => failure::report(Err(error)),
    }
}

/// Runs a program that has the flags `T`, in jetson-inference's spellings too, with `trt`'s messages and
/// exit statuses.
pub fn program<T: Parser>(work: impl FnOnce(T) -> Result<()>) -> ExitCode {
    run(std::env::args_os().map(media::respelled).collect(), work)
}

fn run<T: Parser>(words: Vec<OsString>, work: impl FnOnce(T) -> Result<()>) -> ExitCode {
    let matches = all_flags::<T>().try_get_matches_from(&words);
    let parsed =
        matches.and_then(|it| Ok((Messages::from_arg_matches(&it)?, T::from_arg_matches(&it)?)));
    let has_url = || words.iter().any(|word| word.to_string_lossy().contains(":/"));
    let (Messages { verbose, quiet }, flags) = match parsed {
        Ok(parsed) => parsed,
        // clap would repeat a misplaced URL with its password.
        Err(error) if error.use_stderr() && has_url() => {
            console::diagnostic(format_args!("{}", error.to_string().trim_end()));
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    console::start(verbose, quiet);
    // clap misses a conflict between global flags that stand on either side of the command.
    failure::report(if quiet && verbose > 0 {
        failure::usage("--quiet contradicts --verbose")
    } else {
        work(flags)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_command_lines_parse() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
        let pages = pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok());
        let text = String::from_iter(pages).replace("\\\n", "");
        let lines = text.lines().map(|line| line.trim_start_matches("$ "));
        let lines = Vec::from_iter(lines.filter(|line| line.starts_with("trt ")));
        assert!(lines.len() > 20);
        for line in lines {
            let words = line.split_whitespace().take_while(|word| *word != "#").map(Into::into);
            let parsed = all_flags::<Cli>()
                .try_get_matches_from(trtexec::translate(words.collect()).unwrap());
            assert!(parsed.is_ok(), "{line}: {}", parsed.err().unwrap());
        }
    }
}
