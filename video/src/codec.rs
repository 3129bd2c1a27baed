//! The video codecs, and GStreamer's elements for each.

/// A way to compress video.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// H.264, or AVC.
    H264,
    /// H.265, or HEVC.
    H265,
    /// VP8.
    Vp8,
    /// VP9.
    Vp9,
    /// Motion JPEG.
    Mjpeg,
}

impl Codec {
    /// Each one, after its name.
    pub const NAMED: [(&str, Codec); 5] = [
        ("h264", Codec::H264),
        ("h265", Codec::H265),
        ("vp8", Codec::Vp8),
        ("vp9", Codec::Vp9),
        ("mjpeg", Codec::Mjpeg),
    ];

    /// Its name in RTP, and the element that packs it for that.
    pub(crate) fn in_rtp(self) -> (&'static str, &'static str) {
        match self {
            Codec::H264 => ("H264", "rtph264pay config-interval=-1"),
            Codec::H265 => ("H265", "rtph265pay config-interval=-1"),
            Codec::Vp8 => ("VP8", "rtpvp8pay"),
            Codec::Vp9 => ("VP9", "rtpvp9pay"),
            Codec::Mjpeg => ("JPEG", "rtpjpegpay"),
        }
    }

    /// The ways to encode raw video, from the best down: a Jetson's hardware, and then the CPU.
    pub(crate) fn encoders(self, bitrate: u32, is_live: bool) -> Vec<String> {
        let hardware = |encoder: &str| {
            format!(
                "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! {encoder} bitrate={bitrate}"
            )
        };
        // With B-frames, MP4's muxer gets the last frames of an uneven video wrong.
        let tuning = if is_live { "tune=zerolatency key-int-max=30" } else { "" };
        let x26 = |encoder: &str| {
            format!("{encoder} bitrate={} speed-preset=veryfast {tuning}", bitrate.div_ceil(1000))
        };
        let vp = |encoder: &str| {
            format!(
                "{encoder} target-bitrate={bitrate} deadline=1 cpu-used=8 lag-in-frames=0 keyframe-max-dist=30"
            )
        };
        let (encoders, parser) = match self {
            Codec::H264 => {
                let own = hardware("nvv4l2h264enc insert-sps-pps=true idrinterval=30");
                (
                    vec![own, x26("x264enc bframes=0"), format!("openh264enc bitrate={bitrate}")],
                    " ! h264parse",
                )
            }
            Codec::H265 => (
                vec![
                    hardware("nvv4l2h265enc insert-sps-pps=true idrinterval=30"),
                    x26("x265enc option-string=bframes=0"),
                ],
                " ! h265parse",
            ),
            Codec::Vp8 => (vec![hardware("nvv4l2vp8enc"), vp("vp8enc")], ""),
            Codec::Vp9 => (vec![hardware("nvv4l2vp9enc"), vp("vp9enc")], ""),
            Codec::Mjpeg => (vec!["jpegenc".to_owned()], ""),
        };
        encoders.into_iter().map(|encoder| encoder + parser).collect()
    }
}
