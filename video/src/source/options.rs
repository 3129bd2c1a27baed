//! What a user can ask of a source.

use std::time::Duration;

use crate::Codec;

/// A turn or a mirroring of each frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flip {
    /// As it is.
    #[default]
    None,
    /// A quarter turn to the left.
    Counterclockwise,
    /// Half a turn.
    Rotate180,
    /// A quarter turn to the right.
    Clockwise,
    /// Left and right change places.
    Horizontal,
    /// Mirrored in the diagonal from the upper right.
    UpperRightDiagonal,
    /// Top and bottom change places.
    Vertical,
    /// Mirrored in the diagonal from the upper left.
    UpperLeftDiagonal,
}

impl Flip {
    /// Each one, after jetson-inference's name for it.
    pub const NAMED: [(&str, Flip); 8] = [
        ("none", Flip::None),
        ("counterclockwise", Flip::Counterclockwise),
        ("rotate-180", Flip::Rotate180),
        ("clockwise", Flip::Clockwise),
        ("horizontal", Flip::Horizontal),
        ("upper-right-diagonal", Flip::UpperRightDiagonal),
        ("vertical", Flip::Vertical),
        ("upper-left-diagonal", Flip::UpperLeftDiagonal),
    ];
}

/// Options for [`Source::open_all`](super::Source::open_all). One that suits none of the sources is refused.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SourceOptions {
    pub(super) size: Option<[u16; 2]>,
    pub(super) rate: Option<u16>,
    pub(super) codec: Option<Codec>,
    pub(super) flip: Flip,
    pub(super) repeats: u64,
    pub(super) latency: Option<Duration>,
    pub(super) software: bool,
}

impl SourceOptions {
    /// The defaults.
    pub fn new() -> Self {
        SourceOptions::default()
    }

    /// The width and the height that a camera is asked for, by default 1280x720, or that other frames
    /// are resized to.
    pub fn size(self, size: [u16; 2]) -> Self {
        SourceOptions { size: Some(size), ..self }
    }

    /// The frames a second that a camera or a test pattern is asked for. The default is 30.
    pub fn rate(self, rate: u16) -> Self {
        SourceOptions { rate: Some(rate), ..self }
    }

    /// The codec of an RTP stream, which cannot tell it, or the one that a camera is asked for.
    pub fn codec(self, codec: Codec) -> Self {
        SourceOptions { codec: Some(codec), ..self }
    }

    /// Turns or mirrors each frame, after any rotation that a file states.
    pub fn flip(self, flip: Flip) -> Self {
        SourceOptions { flip, ..self }
    }

    /// Plays a file so many more times. `u64::MAX` is for ever.
    pub fn repeats(self, repeats: u64) -> Self {
        SourceOptions { repeats, ..self }
    }

    /// How long RTSP and RTP wait for late packets. The default is 10 ms.
    pub fn latency(self, latency: Duration) -> Self {
        SourceOptions { latency: Some(latency), ..self }
    }

    /// Decodes on the CPU, even where there is hardware for it. This needs GStreamer 1.18.
    pub fn software(self, software: bool) -> Self {
        SourceOptions { software, ..self }
    }
}
