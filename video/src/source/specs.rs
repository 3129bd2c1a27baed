//! The pipelines that read each kind of source.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::{Flip, SourceOptions};
use crate::Codec;
use crate::address::Address;
use crate::error::Checked;
use crate::gst::{ADDRESSED, APP_SINK, PipelineSpec, Sample};

const PATTERNS: [&str; 6] = ["smpte", "ball", "snow", "black", "white", "red"];
const CAMERA_SIZE: [u16; 2] = [1280, 720];

/// The ways to read `address`, from the best down. A Jetson decodes into memory of its own.
pub fn specs(
    address: &Address,
    options: &SourceOptions,
    is_jetson: bool,
) -> Checked<Vec<PipelineSpec>> {
    let ([width, height], rate) = (options.size.unwrap_or(CAMERA_SIZE), options.rate.unwrap_or(30));
    let mode = format!("width={width},height={height},framerate={rate}/1");
    let latency = options.latency.map_or(10, |latency| latency.as_millis().min(60_000));
    let (mut properties, mut pipe) = (Vec::new(), None);
    let heads = match address {
        // `filesrc` cannot be stopped while it waits for a pipe.
        Address::File(path) if !path.is_file() && path.exists() => {
            let file = pipe.insert(Arc::new(File::open(path).map_err(|error| error.to_string())?));
            vec![format!("fdsrc fd={}", file.as_raw_fd())]
        }
        Address::File(path) => {
            properties.push((c"location", path.as_os_str().as_bytes().to_vec()));
            vec![format!("filesrc {ADDRESSED}")]
        }
        Address::Camera(path) => {
            properties.push((c"device", path.as_os_str().as_bytes().to_vec()));
            camera_caps(options, &mode)?
                .iter()
                .map(|caps| format!("v4l2src {ADDRESSED} ! {caps}"))
                .collect()
        }
        Address::Csi(_) if !is_jetson => {
            return Err("a CSI camera needs a Jetson, with its GStreamer plugins".to_owned());
        }
        Address::Csi(index) => {
            vec![format!("nvarguscamerasrc sensor-id={index} ! video/x-raw(memory:NVMM),{mode}")]
        }
        Address::Rtsp { url, login } => {
            properties.push((c"location", url.clone().into()));
            properties.extend(
                login
                    .iter()
                    .flat_map(|login| [c"user-id", c"user-pw"].into_iter().zip(login.clone())),
            );
            // UDP loses packets, and so damages frames, but a few cameras have nothing else.
            let head = |protocols| {
                format!(
                    "rtspsrc {ADDRESSED} protocols={protocols} latency={latency} tcp-timeout=5000000 \
                     ! application/x-rtp,media=video"
                )
            };
            vec![head("tcp"), head("udp")]
        }
        Address::Rtp { host, port } => {
            let codec = options
                .codec
                .ok_or("an RTP stream does not tell its codec, so that must be given")?;
            properties.extend((!host.is_empty()).then(|| (c"address", host.clone().into())));
            let caps = format!(
                "application/x-rtp,media=video,clock-rate=90000,encoding-name={}",
                codec.in_rtp().0
            );
            vec![format!(
                "udpsrc {ADDRESSED} port={port} buffer-size=212992 ! {caps} ! rtpjitterbuffer latency={latency}"
            )]
        }
        Address::Test(name) => {
            let pattern = PATTERNS.iter().find(|known| name.is_empty() || *known == name);
            let pattern =
                pattern.ok_or_else(|| format!("the patterns are {}", PATTERNS.join(", ")))?;
            vec![format!(
                "videotestsrc is-live=true pattern={pattern} ! video/x-raw,format=NV12,{mode}"
            )]
        }
        Address::Pipeline(description) => vec![description.clone()],
        Address::Display(_) => return Err("a window is no source".to_owned()),
    };
    let is_sized = matches!(address, Address::Camera(_) | Address::Csi(_) | Address::Test(_));
    let size = options.size.filter(|_| !is_sized);
    // Only some formats can go through a Jetson's converter.
    let is_raw = matches!(address, Address::Camera(_) | Address::Test(_));
    let ways: &[bool] =
        if is_jetson && !is_raw && !options.software { &[true, false] } else { &[false] };
    let spec = |head: &String, in_hardware: bool| {
        let decoder = match (address, options.software) {
            (Address::Csi(_), _) => "queue max-size-buffers=1",
            (_, false) => "decodebin caps=video/x-raw(ANY) expose-all-streams=false",
            (_, true) => {
                "decodebin caps=video/x-raw(ANY) expose-all-streams=false force-sw-decoders=true"
            }
        };
        let in_hardware = in_hardware || matches!(address, Address::Csi(_));
        let description = format!(
            "{head} ! {decoder} ! {} ! {APP_SINK}",
            conversion(options.flip, size, in_hardware)
        );
        PipelineSpec { description, properties: properties.clone(), _pipe: pipe.clone() }
    };
    Ok(heads
        .iter()
        .flat_map(|head| ways.iter().map(|&in_hardware| spec(head, in_hardware)))
        .collect())
}

/// What a V4L2 camera is asked for, in turn. What the user left open may be anything in the end.
fn camera_caps(options: &SourceOptions, mode: &str) -> Checked<Vec<String>> {
    let kinds: &[&str] = match options.codec {
        None => &["video/x-raw", "image/jpeg"],
        Some(Codec::Mjpeg) => &["image/jpeg"],
        Some(Codec::H264) => &["video/x-h264"],
        Some(Codec::H265) => &["video/x-h265"],
        Some(other) => return Err(format!("a camera gives no {other:?}")),
    };
    let size = options.size.map(|[width, height]| format!(",width={width},height={height}"));
    let given = size.unwrap_or_default()
        + &options.rate.map(|rate| format!(",framerate={rate}/1")).unwrap_or_default();
    let modes = [format!(",{mode}"), given];
    Ok(modes
        .iter()
        .flat_map(|mode| kinds.iter().map(move |kind| format!("{kind}{mode}")))
        .collect())
}

/// From decoded frames to ones that are upright, and in ordinary memory. An element with nothing to do
/// passes them on as they are.
fn conversion(flip: Flip, size: Option<[u16; 2]>, in_hardware: bool) -> String {
    let size =
        size.map(|[width, height]| format!(",width={width},height={height}")).unwrap_or_default();
    if in_hardware {
        // One side of each converter must be the Jetson's memory. Its flips are numbered as ours are.
        return format!(
            "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvvidconv output-buffers=16 flip-method={} \
             ! video/x-raw,format=NV12{size} ! videoflip video-direction=auto",
            flip as u8
        );
    }
    let direction = [0, 3, 2, 1, 4, 7, 5, 6][flip as usize];
    format!(
        "videoconvert ! videoflip video-direction=auto ! videoflip video-direction={direction} ! videoscale add-borders=false ! {}{size}",
        Sample::caps()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_tries_its_hardware_first_and_no_address_is_in_a_description() {
        let options = SourceOptions::new().flip(Flip::Rotate180);
        for address in ["a ! secret.mp4", "rtsp://ann:secret@camera/secret"] {
            let specs = specs(&Address::parse(address.as_ref()).unwrap(), &options, true).unwrap();
            assert!(
                specs[0].description.contains("flip-method=2")
                    && !specs[1].description.contains("nvvidconv")
            );
            assert!(specs.iter().all(|spec| !spec.description.contains("secret")));
        }
        let csi = specs(&Address::Csi(1), &options.software(true), true).unwrap();
        assert!(
            csi[0].description.contains("sensor-id=1") && csi[0].description.contains("nvvidconv")
        );
    }
}
