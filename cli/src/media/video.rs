//! The flags for reading and writing video, under jetson-inference's names.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use nvinfer_video::{Codec, Flip, SinkOptions, SourceOptions};

use crate::args::one_of;

/// Whether each of jetson-inference's ways to decode or encode is in software.
const ENGINES: [(&str, bool); 2] = [("cpu", true), ("v4l2", false)];

#[derive(Args)]
#[command(next_help_heading = "Reading video")]
pub struct VideoInput {
    /// One more camera, stream or video, which shares the batch; repeat it for more
    #[arg(long, value_name = "INPUT")]
    pub source: Vec<PathBuf>,
    /// The frames a second that a camera is asked for [default: 30]
    #[arg(long, value_name = "N", alias = "framerate")]
    input_rate: Option<u16>,
    /// The codec of an RTP stream, or the one that a camera is asked for
    #[arg(long, value_parser = one_of(Codec::NAMED))]
    input_codec: Option<Codec>,
    /// What decodes; v4l2, the default, is a Jetson's hardware if it can, and else the CPU
    #[arg(long, value_parser = one_of(ENGINES))]
    input_decoder: Option<bool>,
    /// Turn or mirror each frame
    #[arg(long, value_parser = one_of(Flip::NAMED), alias = "flip-method")]
    input_flip: Option<Flip>,
    /// Play a file so many more times, or with -1 for ever
    #[arg(long, value_name = "N", alias = "loop", allow_negative_numbers = true, value_parser = -1..)]
    input_loop: Option<i64>,
    /// How long RTSP and RTP wait for late packets [default: 10]
    #[arg(long, value_name = "MS", alias = "input-rtsp-latency")]
    input_latency: Option<u64>,
    /// Also write the frames, with nothing drawn, to this video file
    #[arg(long, value_name = "FILE")]
    pub input_save: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Writing video")]
pub struct VideoOutput {
    /// The codec [default: h264; for .webm, vp8]
    #[arg(long, value_parser = one_of(Codec::NAMED))]
    output_codec: Option<Codec>,
    /// What encodes; v4l2, the default, is a Jetson's hardware if it can, and else the CPU
    #[arg(long, value_parser = one_of(ENGINES))]
    output_encoder: Option<bool>,
    /// Bits a second [default: 4000000]
    #[arg(long, value_name = "N")]
    bitrate: Option<u32>,
}

impl VideoInput {
    pub fn options(&self, size: Option<[u16; 2]>) -> SourceOptions {
        let mut options = SourceOptions::new()
            .flip(self.input_flip.unwrap_or_default())
            .software(self.input_decoder.unwrap_or(false))
            .repeats(self.input_loop.map_or(0, |count| count.try_into().unwrap_or(u64::MAX)));
        options = size.into_iter().fold(options, SourceOptions::size);
        options = self.input_rate.into_iter().fold(options, SourceOptions::rate);
        options = self.input_codec.into_iter().fold(options, SourceOptions::codec);
        self.input_latency
            .map(Duration::from_millis)
            .into_iter()
            .fold(options, SourceOptions::latency)
    }
}

impl VideoOutput {
    pub fn options(&self) -> SinkOptions {
        let options = SinkOptions::new().software(self.output_encoder.unwrap_or(false));
        let options = self.output_codec.into_iter().fold(options, SinkOptions::codec);
        self.bitrate.into_iter().fold(options, SinkOptions::bitrate)
    }
}
