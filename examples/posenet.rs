//! Finds poses, as jetson-inference's `posenet` does. It is `trt detect`, whose code is in
//! `cli/src/commands/detect`.
//!
//! ```text
//! cargo posenet --model=pose_resnet18_body.onnx /dev/video0 display://0
//! cargo posenet --model=yolo11n-pose.onnx --overlay=box,links photos/ out/
//! ```

use std::process::ExitCode;

use clap::Parser;
use nvinfer_cli::Detect;

/// Find poses in pictures or video.
#[derive(Parser)]
#[command(name = "posenet")]
#[command(mut_arg("input", |flag| flag.default_value("csi://0")))]
#[command(mut_arg("overlay", |flag| flag.default_value("links,keypoints")))]
struct Flags {
    #[command(flatten)]
    command: Detect,
}

fn main() -> ExitCode {
    nvinfer_cli::program(|flags: Flags| flags.command.run())
}
