//! Reading video.

mod container;
mod options;
mod reader;
mod specs;

use std::ffi::OsStr;

pub use options::{Flip, SourceOptions};
use reader::Reader;

use crate::address::{Address, shown};
use crate::error::{Error, Result};
use crate::gst::Api;
use crate::{Control, Keep, Mix, VideoFrame};

/// The frames of one or several cameras, files or streams, as they come.
///
/// | address | is |
/// |---|---|
/// | a path, or `file://PATH` | a video file |
/// | `/dev/video0`, or `v4l2://PATH` | a V4L2 camera |
/// | `csi://0` | a Jetson's CSI camera |
/// | `rtsp://USER:PASSWORD@HOST/PATH` | a network camera |
/// | `rtp://@:PORT` | an RTP stream, whose [codec](SourceOptions::codec) must be given |
/// | `test://`, `test://ball` | a moving test pattern, in real time |
/// | `gst://PIPELINE` | the start of a pipeline in `gst-launch`'s language, which gives video in any form |
///
/// A file never drops a frame, and its failure is an item, which is its last. A live source keeps only
/// its newest frame, [counts](Control::dropped) the others, and reconnects when it is lost.
#[derive(Debug)]
pub struct Source {
    frames: Mix<Result<VideoFrame>>,
    is_live: bool,
    frame_count: Option<u64>,
}

impl Source {
    /// Opens one source, and waits for its first frame.
    pub fn open(address: impl AsRef<OsStr>) -> Result<Self> {
        Source::open_all([address], &SourceOptions::new())
    }

    /// Opens several, whose frames tell their [index](nvinfer::vision::AsFrame::source_index).
    ///
    /// Among several, a camera that does not answer is no error: it is tried until it does.
    pub fn open_all(
        addresses: impl IntoIterator<Item: AsRef<OsStr>>,
        options: &SourceOptions,
    ) -> Result<Self> {
        let mut parsed = Vec::new();
        for (index, address) in addresses.into_iter().enumerate() {
            let name = shown(address.as_ref());
            let address = Address::parse(address.as_ref()).and_then(|address| match &address {
                Address::File(path) => container::check(path).map(|()| address),
                _ => Ok(address),
            });
            parsed.push((
                address.map_err(|reason| Error::Read { index, name: name.clone(), reason })?,
                name,
            ));
        }
        check(options, &parsed)?;

        let (api, frames, is_alone) = (Api::get()?, Mix::new(), parsed.len() == 1);
        let mut source = Source { frames, is_live: false, frame_count: Some(0) };
        for (index, (address, name)) in parsed.into_iter().enumerate() {
            let specs = specs::specs(&address, options, api.has(c"nvvidconv"));
            let specs =
                specs.map_err(|reason| Error::Read { index, name: name.clone(), reason })?;
            let mut reader = Reader::new(api, name, index, specs, source.control());
            match address {
                Address::File(_) => reader.repeats = options.repeats,
                Address::Pipeline(_) => {}
                _ => (reader.is_live, reader.never_ends) = (true, true),
            }
            // Nobody may be sending yet.
            reader.can_time_out = !matches!(address, Address::Rtp { .. });
            if !reader.is_live || is_alone && reader.can_time_out {
                reader.connect().map_err(|reason| reader.error(reason))?;
            }
            source.is_live |= reader.is_live;
            source.frame_count =
                source.frame_count.zip(reader.frame_count()).and_then(|(a, b)| a.checked_add(b));
            let keep = if reader.is_live { Keep::Newest } else { Keep::Every };
            source.frames.add(reader, keep);
        }
        Ok(source)
    }

    /// Whether any of its sources gives frames in real time.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// About how many frames it has, if all its sources are files that tell.
    pub fn frame_count(&self) -> Option<u64> {
        self.frame_count
    }

    /// The handle that stops it, and counts its dropped frames.
    pub fn control(&self) -> Control {
        self.frames.control()
    }
}

/// Refuses an option that none of the sources would heed.
fn check(options: &SourceOptions, sources: &[(Address, String)]) -> Result<()> {
    use Address::*;
    let any = |test: fn(&Address) -> bool| sources.iter().any(|(address, _)| test(address));
    let reason = if options.rate.is_some() && !any(|it| matches!(it, Camera(_) | Csi(_) | Test(_)))
    {
        "only a camera or a test pattern can be given a rate"
    } else if options.codec.is_some() && !any(|it| matches!(it, Camera(_) | Rtp { .. })) {
        "only RTP and a V4L2 camera can be given a codec; the others tell theirs"
    } else if options.repeats > 0 && !any(|it| matches!(it, File(_))) {
        "only a file can be repeated"
    } else if options.latency.is_some() && !any(|it| matches!(it, Rtsp { .. } | Rtp { .. })) {
        "only RTSP and RTP can be given a latency"
    } else if options.rate == Some(0) || options.size.is_some_and(|size| size.contains(&0)) {
        "its size and its rate must be above 0"
    } else {
        return Ok(());
    };
    let name = Vec::from_iter(sources.iter().map(|(_, name)| &**name)).join(", ");
    Err(Error::Read { index: 0, name, reason: reason.to_owned() })
}

impl Iterator for Source {
    type Item = Result<VideoFrame>;

    fn next(&mut self) -> Option<Self::Item> {
        self.frames.next()
    }
}
