//! Finds objects, as jetson-inference's `detectnet` does. It is `trt detect`, whose code is in
//! `cli/src/commands/detect`.
//!
//! ```text
//! cargo detectnet --model=ssd-mobilenet.onnx --labels=labels.txt csi://0 display://0
//! cargo detectnet --model=yolo26n.onnx --tracking street.mp4 tracked.mp4
//! ```

use std::process::ExitCode;

use clap::Parser;
use nvinfer_cli::Detect;

/// Find objects in pictures or video.
#[derive(Parser)]
#[command(name = "detectnet")]
#[command(mut_arg("input", |flag| flag.default_value("csi://0")))]
#[command(mut_arg("overlay", |flag| flag.default_value("box,labels,conf,track,mask")))]
struct Flags {
    #[command(flatten)]
    command: Detect,
}

fn main() -> ExitCode {
    nvinfer_cli::program(|flags: Flags| flags.command.run())
}
