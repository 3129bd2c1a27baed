//! A frame of a video.

use std::fmt;
use std::time::Duration;

use nvinfer::vision::{AsFrame, Frame};

use crate::gst::Sample;

/// A decoded frame, with its time. It borrows the decoder's memory, of which there may be little, so
/// copy a frame that is to be kept.
pub struct VideoFrame {
    pub(crate) sample: Sample,
    pub(crate) source: usize,
    pub(crate) number: u64,
    pub(crate) time: Duration,
}

impl VideoFrame {
    /// Its place among its source's frames, from 0. Those that were dropped count too.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When it is shown: in a file, from its start, and in a live source, from when that was opened. It
    /// goes on rising when a file repeats or a stream reconnects.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// Its video has so many frames in so many seconds, if it states a rate.
    pub fn rate(&self) -> Option<[u32; 2]> {
        self.sample.rate
    }
}

impl AsFrame for VideoFrame {
    fn as_frame(&self) -> Frame<'_> {
        self.sample.frame()
    }

    fn source_index(&self) -> usize {
        self.source
    }
}

impl fmt::Debug for VideoFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let VideoFrame { source, number, time, .. } = self;
        write!(f, "{:?}: {number} of source {source}, at {time:?}", self.as_frame())
    }
}
