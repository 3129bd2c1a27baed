//! Segments pictures and video, as jetson-inference's `segnet` does. It is `trt segment`, whose code is in
//! `cli/src/commands/segment.rs`.
//!
//! ```text
//! cargo segnet cat.jpg overlay.jpg
//! cargo segnet --model=fcn_resnet18.onnx --labels=classes.txt --colors=colors.txt photos/ out/
//! ```

use std::process::ExitCode;

use clap::Parser;
use nvinfer_cli::Segment;

/// Segment pictures or video. With no --model, use the ResNet-18 that `trt demo` fetched.
#[derive(Parser)]
#[command(name = "segnet")]
struct Flags {
    #[command(flatten)]
    command: Segment,
}

fn main() -> ExitCode {
    nvinfer_cli::program(|flags: Flags| flags.command.run())
}
