//! Classifies pictures and video, as jetson-inference's `imagenet` does. It is `trt classify`, whose code is in
//! `cli/src/commands/classify.rs`.
//!
//! ```text
//! cargo imagenet cat.jpg labelled.jpg
//! cargo imagenet --model=resnet18.onnx --labels=labels.txt --batch-size=8 photos/ --json=-
//! ```

use std::process::ExitCode;

use clap::Parser;
use nvinfer_cli::Classify;

/// Classify pictures or video. With no --model, use the ResNet-18 that `trt demo` fetched.
#[derive(Parser)]
#[command(name = "imagenet")]
struct Flags {
    #[command(flatten)]
    command: Classify,
}

fn main() -> ExitCode {
    nvinfer_cli::program(|flags: Flags| flags.command.run())
}
