//! `trt`: builds, runs and inspects TensorRT engines. It reads arguments and prints; the work is
//! done by the `nvinfer` crate.

#![deny(unsafe_code)]

mod args;
mod commands;
mod console;
mod destination;
mod failure;
mod fetch;
mod trtexec;

use std::process::ExitCode;

use clap::{ArgAction, Parser};

use crate::commands::Command;

/// Build, run and inspect TensorRT engines from ONNX, Caffe and UFF models.
#[derive(Parser)]
#[command(name = "trt", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show TensorRT's log; twice for all of it
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Messages")]
    verbose: u8,
    /// Show only results and errors
    #[arg(short, long, global = true, help_heading = "Messages")]
    quiet: bool,
}

fn main() -> ExitCode {
    let Cli { command, verbose, quiet } = match trtexec::translate(args::command_line()) {
        Ok(words) => Cli::parse_from(words),
        Err(error) => return failure::report(Err(error)),
    };
    console::start(verbose, quiet);
    // clap misses a conflict between global flags that stand on either side of the command.
    failure::report(if quiet && verbose > 0 {
        failure::usage("--quiet contradicts --verbose")
    } else {
        command.run()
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
            let parsed = Cli::try_parse_from(trtexec::translate(words.collect()).unwrap());
            assert!(parsed.is_ok(), "{line}: {}", parsed.err().unwrap());
        }
    }
}
