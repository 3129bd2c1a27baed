//! The pipelines that write each kind of sink.

use std::path::Path;

use super::SinkOptions;
use crate::Codec;
use crate::address::Address;
use crate::error::Checked;
use crate::gst::{ADDRESSED, APP_SOURCE};

const DEFAULT_BITRATE: u32 = 4_000_000;

/// Each kind of file, with its muxer and its codecs, of which the first is the default.
const CONTAINERS: [(&str, &str, &[Codec]); 7] = {
    use Codec::*;
    [
        ("mp4", "mp4mux", &[H264, H265, Vp9]),
        ("mov", "qtmux", &[H264, H265, Mjpeg]),
        ("mkv", "matroskamux", &[H264, H265, Vp8, Vp9, Mjpeg]),
        ("webm", "webmmux", &[Vp8, Vp9]),
        ("avi", "avimux", &[H264, Vp8, Mjpeg]),
        ("flv", "flvmux", &[H264]),
        ("ts", "mpegtsmux", &[H264, H265]),
    ]
};

pub fn container(path: &Path) -> Option<(&'static str, &'static str, &'static [Codec])> {
    CONTAINERS
        .into_iter()
        .find(|it| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(it.0)))
}

/// The ways to end a pipeline of raw video at `address`, from the best down.
pub fn endings(address: &Address, options: &SinkOptions) -> Checked<Vec<String>> {
    let (codec, last) = match address {
        Address::File(path) => {
            let known =
                || format!("a video's name ends in .{}", CONTAINERS.map(|it| it.0).join(", ."));
            let (kind, muxer, codecs) = container(path).ok_or_else(known)?;
            let codec = options.codec.unwrap_or(codecs[0]);
            if !codecs.contains(&codec) {
                return Err(format!("a .{kind} file holds {codecs:?}, not {codec:?}"));
            }
            (codec, format!("{muxer} ! filesink {ADDRESSED}"))
        }
        Address::Rtp { host, port } if !host.is_empty() => {
            let codec = options.codec.unwrap_or(Codec::H264);
            (codec, format!("{} ! udpsink {ADDRESSED} port={port} sync=false", codec.in_rtp().1))
        }
        Address::Display(_) if options.codec.is_some() || options.bitrate.is_some() => {
            return Err("a window has no codec and no bitrate".to_owned());
        }
        Address::Display(_) if !super::Sink::has_display() => {
            return Err(
                "there is no display: neither DISPLAY nor WAYLAND_DISPLAY is set".to_owned()
            );
        }
        Address::Display(_) => {
            let sinks = ["xvimagesink", "ximagesink", "waylandsink"];
            return Ok(sinks
                .map(|sink| format!("videoconvert ! videoscale ! {sink} sync=false"))
                .into());
        }
        _ => return Err("video goes to a file, rtp://HOST:PORT or display://0".to_owned()),
    };
    if options
        .bitrate
        .is_some_and(|bits| codec == Codec::Mjpeg || !(1000..=2_000_000_000).contains(&bits))
    {
        return Err("a bitrate is from 1,000 to 2,000,000,000, and Motion JPEG has none".to_owned());
    }
    let encoders = codec
        .encoders(options.bitrate.unwrap_or(DEFAULT_BITRATE), !matches!(address, Address::File(_)));
    let wanted = encoders
        .into_iter()
        .filter(|encoder| !(options.software && encoder.starts_with("nvvidconv")));
    Ok(wanted.map(|encoder| format!("{encoder} ! {last}")).collect())
}

/// The whole description, for a video of about this size. Encoders need even sides.
pub fn description(size: [usize; 2], ending: &str) -> String {
    let [width, height] = size.map(|side| (side / 2 * 2).max(2));
    let colours = match height {
        _ if ending.starts_with("jpegenc") => "1:4:0:0",
        720.. => "bt709",
        _ => "bt601",
    };
    format!(
        "{APP_SOURCE} ! videoscale ! videoconvert ! video/x-raw,format={{NV12,I420}},width={width},height={height},\
         pixel-aspect-ratio=1/1,colorimetry=(string){colours} ! queue max-size-buffers=2 ! {ending}"
    )
}
