//! Borrowed pixels, on the host or the GPU.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use nvinfer_model::DataType;

use crate::error::{Error, Result};
use crate::gpu::driver::{CUcontext, CUdeviceptr, CUstream};
use crate::gpu::{Input, Place};

/// The longest side of a frame or of a network's input. It keeps every pixel count within an `i32`.
pub(crate) const MAX_SIDE: usize = 1 << 15;

/// How a frame's bytes make pixels. Alpha is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Three bytes: red, green, blue.
    Rgb,
    /// Three bytes: blue, green, red, as in OpenCV.
    Bgr,
    /// Four bytes: red, green, blue, alpha.
    Rgba,
    /// Four bytes: blue, green, red, alpha. It is also GStreamer's `BGRx`.
    Bgra,
    /// One byte.
    Grey,
    /// Rows of luma, then half as many rows of U and V pairs at the same pitch, in BT.601's
    /// limited range. Width and height are even.
    Nv12,
}

impl PixelFormat {
    /// The bytes of one pixel, in the first plane.
    pub(crate) fn step(self) -> usize {
        match self {
            PixelFormat::Rgb | PixelFormat::Bgr => 3,
            PixelFormat::Rgba | PixelFormat::Bgra => 4,
            PixelFormat::Grey | PixelFormat::Nv12 => 1,
        }
    }

    /// Where red, green and blue are within a pixel of a packed format.
    pub(crate) fn offsets(self) -> [usize; 3] {
        match self {
            PixelFormat::Rgb | PixelFormat::Rgba => [0, 1, 2],
            PixelFormat::Bgr | PixelFormat::Bgra => [2, 1, 0],
            PixelFormat::Grey | PixelFormat::Nv12 => [0; 3],
        }
    }
}

/// Reads the variants' names in any case, and ffmpeg's and GStreamer's names for the same.
impl FromStr for PixelFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "rgb" | "rgb8" | "rgb24" => Ok(PixelFormat::Rgb),
            "bgr" | "bgr8" | "bgr24" => Ok(PixelFormat::Bgr),
            "rgba" | "rgba8" | "rgbx" => Ok(PixelFormat::Rgba),
            "bgra" | "bgra8" | "bgrx" => Ok(PixelFormat::Bgra),
            "grey" | "gray" | "gray8" => Ok(PixelFormat::Grey),
            "nv12" => Ok(PixelFormat::Nv12),
            _ => bad_frame(format!("{name:?} is not rgb, bgr, rgba, bgra, grey or nv12")),
        }
    }
}

pub(crate) fn bad_frame<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Frame { reason: reason.into() })
}

/// The size and format of a frame, which have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub width: usize,
    pub height: usize,
    pub format: PixelFormat,
    pub pitch: usize,
}

impl Geometry {
    /// With no `pitch`, the rows have no gaps.
    pub fn new(size: [usize; 2], format: PixelFormat, pitch: Option<usize>) -> Result<Self> {
        let [width, height] = size;
        if size.iter().any(|side| !(1..=MAX_SIDE).contains(side)) {
            return bad_frame(format!("it is {width}x{height}; a side is from 1 to {MAX_SIDE}"));
        }
        if format == PixelFormat::Nv12 && size.iter().any(|side| side % 2 == 1) {
            return bad_frame(format!("it is {width}x{height}; NV12 needs even sides"));
        }
        let row = width * format.step();
        let pitch = pitch.unwrap_or(row);
        if !(row..=i32::MAX as usize).contains(&pitch) {
            return bad_frame(format!("a pitch of {pitch} bytes does not suit rows of {row}"));
        }
        Ok(Geometry { width, height, format, pitch })
    }

    pub fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    /// The bytes from the first pixel to the last.
    pub fn span(&self) -> usize {
        let chroma = if self.format == PixelFormat::Nv12 { self.height / 2 } else { 0 };
        (self.height + chroma - 1) * self.pitch + self.width * self.format.step()
    }

    /// Refuses a buffer that is too short, and one so long that size or format must be mistaken.
    fn check_length(&self, length: usize) -> Result<()> {
        let Geometry { width, height, format, pitch } = *self;
        let whole = self.span().next_multiple_of(pitch);
        if (self.span()..=whole).contains(&length) {
            return Ok(());
        }
        bad_frame(format!(
            "it has {length} bytes, and {width}x{height} {format:?} with a pitch of {pitch} takes {whole}"
        ))
    }
}

/// Where a frame's bytes are.
#[derive(Clone, Copy)]
pub(crate) enum Data<'a> {
    Host(&'a [u8]),
    /// With the address of the context that allocated it.
    Pinned(&'a [u8], usize),
    Device(OnDevice<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct OnDevice<'a> {
    pub address: CUdeviceptr,
    pub context: CUcontext,
    /// The stream on which the pixels may still be being written.
    pub stream: Option<CUstream>,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: this is a shared borrow of a buffer, and CUDA's handles may be used from any thread.
unsafe impl Send for OnDevice<'_> {}
// SAFETY: as above.
unsafe impl Sync for OnDevice<'_> {}

/// A picture that is borrowed from host or GPU memory. Sizes are `[width, height]`.
///
/// ```
/// use nvinfer::vision::{Frame, PixelFormat};
///
/// let bytes = vec![0u8; 2048 * 1620];
/// let frame = Frame::with_pitch(&bytes, [1920, 1080], PixelFormat::Nv12, 2048)?;
/// # Ok::<(), nvinfer::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(crate) geometry: Geometry,
    /// At least `geometry.span()` long.
    pub(crate) data: Data<'a>,
}

impl<'a> Frame<'a> {
    /// A frame whose rows have no gaps. `bytes` is a slice, `Vec` or `PinnedBuffer` of `u8`, or, for a frame
    /// that is already on the GPU, a [`DeviceBuffer`](crate::DeviceBuffer) or cudarc's slice or view.
    pub fn new(bytes: impl Into<Input<'a>>, size: [usize; 2], format: PixelFormat) -> Result<Self> {
        Frame::over(bytes.into(), Geometry::new(size, format, None)?)
    }

    /// Like [`Frame::new`], with `pitch` bytes from the start of one row to that of the next.
    pub fn with_pitch(
        bytes: impl Into<Input<'a>>,
        size: [usize; 2],
        format: PixelFormat,
        pitch: usize,
    ) -> Result<Self> {
        Frame::over(bytes.into(), Geometry::new(size, format, Some(pitch))?)
    }

    fn over(Input { buffer, .. }: Input<'a>, geometry: Geometry) -> Result<Self> {
        if buffer.data_type != DataType::U8 {
            return bad_frame(format!("it holds {}, not bytes", buffer.data_type));
        }
        geometry.check_length(buffer.len)?;
        // SAFETY: the input borrows this many bytes for `'a`.
        let borrowed = |start: *mut u8| unsafe { std::slice::from_raw_parts(start, buffer.len) };
        let data = match buffer.place {
            Place::Host(start) => Data::Host(borrowed(start)),
            Place::Pinned(start, context) => Data::Pinned(borrowed(start), context.addr()),
            Place::Device { address, context, stream } => {
                Data::Device(OnDevice { address, context, stream, borrow: PhantomData })
            }
        };
        Ok(Frame { geometry, data })
    }

    /// Its width and height.
    pub fn size(&self) -> [usize; 2] {
        self.geometry.size()
    }

    /// How its bytes make pixels.
    pub fn format(&self) -> PixelFormat {
        self.geometry.format
    }

    /// The bytes from the start of one row to that of the next.
    pub fn pitch(&self) -> usize {
        self.geometry.pitch
    }

    /// Its bytes, unless it is on the GPU.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        match self.data {
            Data::Host(bytes) | Data::Pinned(bytes, _) => Some(bytes),
            Data::Device(_) => None,
        }
    }

    pub(crate) fn pixels(&self) -> Result<Pixels<'a>> {
        match self.bytes() {
            Some(bytes) => Ok(Pixels { geometry: self.geometry, bytes }),
            None => bad_frame("it is on the GPU, and this work is done on the CPU"),
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Geometry { width, height, format, pitch } = self.geometry;
        let place = match self.data {
            Data::Host(_) => "host",
            Data::Pinned(..) => "pinned",
            Data::Device(_) => "GPU",
        };
        write!(f, "Frame({width}x{height} {format:?}, pitch {pitch}, in {place} memory)")
    }
}

/// Anything that holds a frame: a [`Frame`], an [`Image`](crate::vision::Image), a reference to one, a
/// pair of your own tag and one, or a type of yours.
pub trait AsFrame {
    /// Borrows the frame.
    fn as_frame(&self) -> Frame<'_>;
}

impl AsFrame for Frame<'_> {
    fn as_frame(&self) -> Frame<'_> {
        *self
    }
}

impl<T: AsFrame + ?Sized> AsFrame for &T {
    fn as_frame(&self) -> Frame<'_> {
        T::as_frame(self)
    }
}

impl<Tag, T: AsFrame> AsFrame for (Tag, T) {
    fn as_frame(&self) -> Frame<'_> {
        self.1.as_frame()
    }
}

/// A frame that the CPU can read.
#[derive(Clone, Copy)]
pub(crate) struct Pixels<'a> {
    pub geometry: Geometry,
    bytes: &'a [u8],
}

impl Pixels<'_> {
    /// The twin of `read_pixel` in `kernels/vision.cu`.
    #[inline]
    pub fn rgb(&self, x: usize, y: usize) -> [u8; 3] {
        let Geometry { height, format, pitch, .. } = self.geometry;
        let pixel = &self.bytes[y * pitch + x * format.step()..];
        if format != PixelFormat::Nv12 {
            let [red, green, blue] = format.offsets();
            return [pixel[red], pixel[green], pixel[blue]];
        }
        // BT.601's matrix, with 16 bits of fraction.
        let chroma = &self.bytes[(height + y / 2) * pitch + x / 2 * 2..];
        let (u, v) = (i32::from(chroma[0]) - 128, i32::from(chroma[1]) - 128);
        let luma = 76309 * (i32::from(pixel[0]) - 16).max(0) + (1 << 15);
        [104597 * v, -25675 * u - 53279 * v, 132201 * u]
            .map(|colour| ((luma + colour) >> 16).clamp(0, 255) as u8)
    }
}
