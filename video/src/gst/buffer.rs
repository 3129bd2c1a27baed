//! Between GStreamer's buffers and frames.

use std::ffi::CStr;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::time::Duration;

use nvinfer::vision::{ColourSpace, Frame, PixelFormat, Plane};

use super::FORMAT_TIME;
use super::api::{Api, Buffer, MapInfo, Object, VideoInfo};
use crate::error::Checked;

/// GStreamer's name for each format, and its number of planes.
const FORMATS: [(&str, PixelFormat, usize); 10] = [
    ("NV12", PixelFormat::Nv12, 2),
    ("I420", PixelFormat::I420, 3),
    ("YUY2", PixelFormat::Yuyv, 1),
    ("RGB", PixelFormat::Rgb, 1),
    ("BGR", PixelFormat::Bgr, 1),
    ("RGBx", PixelFormat::Rgba, 1),
    ("BGRx", PixelFormat::Bgra, 1),
    ("RGBA", PixelFormat::Rgba, 1),
    ("BGRA", PixelFormat::Bgra, 1),
    ("GRAY8", PixelFormat::Grey, 1),
];

const READ: u32 = 1;
const WRITE: u32 = 2;

/// A decoded frame, which stays in GStreamer's memory.
pub struct Sample {
    api: &'static Api,
    sample: Object,
    /// Null unless it is mapped.
    buffer: *mut Buffer,
    map: MapInfo,
    layout: ([usize; 2], PixelFormat, Vec<Plane>, ColourSpace),
    /// From the start of the pipeline.
    pub time: Option<Duration>,
    /// So many frames in so many seconds.
    pub rate: Option<[u32; 2]>,
}

// SAFETY: a sample is not changed while we hold it, and may be released on any thread.
unsafe impl Send for Sample {}
// SAFETY: as above.
unsafe impl Sync for Sample {}

fn colours(info: &VideoInfo) -> ColourSpace {
    const FULL: i32 = 1;
    const BT709: i32 = 3;
    const SMPTE_240M: i32 = 5;
    const BT2020: i32 = 6;
    match (info.matrix, info.range) {
        (BT2020, _) => ColourSpace::Bt2020,
        (BT709 | SMPTE_240M, FULL) => ColourSpace::Bt709Full,
        (BT709 | SMPTE_240M, _) => ColourSpace::Bt709,
        (_, FULL) => ColourSpace::Bt601Full,
        _ => ColourSpace::Bt601,
    }
}

/// # Safety
/// `caps` are live, or null.
unsafe fn video_info(api: &Api, caps: Object) -> Checked<VideoInfo> {
    // SAFETY: zeros are a valid struct, which the call fills.
    unsafe {
        let mut info = zeroed();
        let is_video = !caps.is_null() && (api.gst_video_info_from_caps)(&mut info, caps) != 0;
        if is_video { Ok(info) } else { Err("a frame is not raw video".to_owned()) }
    }
}

impl Sample {
    /// The caps that a sample may have.
    pub fn caps() -> String {
        format!("video/x-raw,format={{{}}}", FORMATS.map(|(name, ..)| name).join(","))
    }

    /// # Safety
    /// `sample` is live, and ours.
    pub(super) unsafe fn new(api: &'static Api, sample: Object) -> Checked<Self> {
        let layout = ([0; 2], PixelFormat::Grey, Vec::new(), ColourSpace::default());
        // SAFETY: the sample keeps its buffer, its caps and its segment alive, and the buffer its meta.
        // The info of raw video names its format, in static memory.
        let this = unsafe {
            let mut this = Sample {
                api,
                sample,
                buffer: null_mut(),
                map: zeroed(),
                layout,
                time: None,
                rate: None,
            };
            let (info, buffer) = (
                video_info(api, (api.gst_sample_get_caps)(sample))?,
                (api.gst_sample_get_buffer)(sample),
            );
            if buffer.is_null() || (api.gst_buffer_map)(buffer, &mut this.map, READ) == 0 {
                return Err("a frame's memory cannot be read".to_owned());
            }
            this.buffer = buffer;
            let name = CStr::from_ptr((*info.format).name).to_string_lossy();
            let &(_, format, planes) =
                FORMATS.iter().find(|it| it.0 == name).ok_or(format!("a frame is {name}"))?;
            // A decoder may pad its rows and its planes.
            let meta = (api.gst_buffer_get_video_meta)(buffer).as_ref();
            let (offsets, strides) =
                meta.map_or((info.offsets, info.strides), |it| (it.offsets, it.strides));
            let planes =
                (0..planes).map(|at| Plane { offset: offsets[at], pitch: strides[at] as usize });
            this.layout =
                (info.size.map(|side| side as usize), format, planes.collect(), colours(&info));
            let time = (api.gst_segment_to_running_time)(
                (api.gst_sample_get_segment)(sample),
                FORMAT_TIME,
                (*buffer).pts,
            );
            this.time = (time != u64::MAX).then(|| Duration::from_nanos(time));
            this.rate = info
                .rate
                .iter()
                .all(|&number| number > 0)
                .then(|| info.rate.map(i32::unsigned_abs));
            this
        };
        this.checked_frame().map_err(|error| error.to_string())?;
        Ok(this)
    }

    fn checked_frame(&self) -> nvinfer::Result<Frame<'_>> {
        let bytes: &[u8] = match self.map.size {
            0 => &[],
            // SAFETY: the buffer is mapped for as long as `self` exists.
            size => unsafe { std::slice::from_raw_parts(self.map.data, size) },
        };
        let (size, format, planes, colours) = &self.layout;
        Ok(Frame::with_planes(bytes, *size, *format, planes)?.in_colours(*colours))
    }

    pub fn frame(&self) -> Frame<'_> {
        self.checked_frame().expect("it was checked when it came")
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        // SAFETY: the mapping and the reference are ours, and no frame borrows them.
        unsafe {
            if !self.buffer.is_null() {
                (self.api.gst_buffer_unmap)(self.buffer, &mut self.map);
            }
            (self.api.gst_mini_object_unref)(self.sample);
        }
    }
}

/// The caps of a video of frames like this one.
pub(super) fn caps(frame: Frame, [frames, seconds]: [u32; 2]) -> Checked<String> {
    let unknown = || format!("it cannot take {frame:?}");
    let (name, ..) = FORMATS.iter().find(|it| it.1 == frame.format()).ok_or_else(unknown)?;
    let colours = match frame.colours() {
        _ if !matches!(
            frame.format(),
            PixelFormat::Nv12 | PixelFormat::I420 | PixelFormat::Yuyv
        ) =>
        {
            "sRGB"
        }
        ColourSpace::Bt601 => "bt601",
        ColourSpace::Bt709 => "bt709",
        ColourSpace::Bt2020 => "bt2020",
        // Range, matrix, transfer function and primaries.
        ColourSpace::Bt601Full => "1:4:5:4",
        ColourSpace::Bt709Full => "1:3:5:1",
        _ => return Err(unknown()),
    };
    let [width, height] = frame.size();
    let colours = if frame.format() == PixelFormat::Grey {
        String::new()
    } else {
        format!(",colorimetry=(string){colours}")
    };
    Ok(format!(
        "video/x-raw,format={name},width={width},height={height},framerate={frames}/{seconds},\
         pixel-aspect-ratio=1/1,interlace-mode=progressive{colours}"
    ))
}

/// A buffer of our own with the frame's pixels, laid out as `caps` imply.
///
/// # Safety
/// `caps` are live, and are the frame's.
pub(super) unsafe fn copy_of(api: &Api, frame: Frame, caps: Object) -> Checked<*mut Buffer> {
    let from = frame.bytes().ok_or("the frame is on the GPU")?;
    // SAFETY: the buffer is new, and has the bytes that its mapping says. They are set before they are
    // borrowed.
    unsafe {
        let (info, mut map) = (video_info(api, caps)?, zeroed::<MapInfo>());
        let buffer = (api.gst_buffer_new_allocate)(null_mut(), info.bytes, null_mut());
        if buffer.is_null() || (api.gst_buffer_map)(buffer, &mut map, WRITE) == 0 {
            return Err("there is no memory for a frame".to_owned());
        }
        map.data.write_bytes(0, map.size);
        let to = std::slice::from_raw_parts_mut(map.data, map.size);
        for (index, plane) in frame.planes().iter().enumerate() {
            let rows = frame.size()[1].div_ceil(if index == 0 { 1 } else { 2 });
            let lines = to[info.offsets[index]..].chunks_mut(info.strides[index] as usize);
            for (to, from) in lines.zip(from[plane.offset..].chunks(plane.pitch)).take(rows) {
                let length = to.len().min(from.len());
                to[..length].copy_from_slice(&from[..length]);
            }
        }
        (api.gst_buffer_unmap)(buffer, &mut map);
        Ok(buffer)
    }
}
