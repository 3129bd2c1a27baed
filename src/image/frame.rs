//! Borrowed pixels, on the host or the GPU.

use std::fmt;
use std::marker::PhantomData;

use nvinfer_model::DataType;

use super::format::{Channel, ColourSpace, Matrix, PixelFormat, Plane};
use crate::error::{Error, Result};
use crate::gpu::driver::{CUcontext, CUdeviceptr, CUstream};
use crate::gpu::{Input, Place};

/// The longest side of a frame or of a network's input. It keeps every pixel count within an `i32`.
pub(crate) const MAX_SIDE: usize = 1 << 15;

pub(crate) fn bad_frame<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Frame { reason: reason.into() })
}

/// The size and format of a frame, which have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub width: usize,
    pub height: usize,
    pub format: PixelFormat,
    /// As many count as the format has.
    pub planes: [Plane; 3],
    pub colours: ColourSpace,
    /// Where its corner is in the frame that it was cut from.
    pub origin: [usize; 2],
}

impl Geometry {
    /// The planes follow one another. With no `pitch`, the rows have no gaps.
    pub fn new(size: [usize; 2], format: PixelFormat, pitch: Option<usize>) -> Result<Self> {
        let (mut planes, mut offset) = ([Plane::default(); 3], 0_usize);
        let first = format.planes().next().expect("each format has a plane");
        for (plane, shape) in planes.iter_mut().zip(format.planes()) {
            // A plane with half the bytes in a row has half the pitch.
            let own = |pitch: usize| pitch / (first.row_bytes(2) / shape.row_bytes(2));
            let pitch = pitch.map_or(shape.row_bytes(size[0].min(MAX_SIDE)), own);
            *plane = Plane { offset, pitch };
            offset = offset.saturating_add(pitch.saturating_mul(shape.rows(size[1])));
        }
        if format == PixelFormat::I420 && pitch.is_some_and(|pitch| pitch % 2 == 1) {
            return bad_frame("an odd pitch does not tell that of U and V: use `with_planes`");
        }
        Geometry::with_planes(size, format, &planes[..format.planes().len()])
    }

    fn with_planes(size: [usize; 2], format: PixelFormat, given: &[Plane]) -> Result<Self> {
        let [width, height] = size;
        if size.iter().any(|side| !(1..=MAX_SIDE).contains(side)) {
            return bad_frame(format!("it is {width}x{height}; a side is from 1 to {MAX_SIDE}"));
        }
        let (count, mut planes) = (format.planes().len(), [Plane::default(); 3]);
        if given.len() != count {
            return bad_frame(format!("{format:?} has {count} planes, not {}", given.len()));
        }
        for (&Plane { offset, pitch }, shape) in given.iter().zip(format.planes()) {
            let row = shape.row_bytes(width);
            if !(row..=i32::MAX as usize).contains(&pitch) {
                return bad_frame(format!("a pitch of {pitch} bytes does not suit rows of {row}"));
            } else if offset > isize::MAX as usize {
                return bad_frame(format!("no buffer reaches an offset of {offset} bytes"));
            }
        }
        planes[..count].copy_from_slice(given);
        Ok(Geometry {
            width,
            height,
            format,
            planes,
            colours: ColourSpace::default(),
            origin: [0; 2],
        })
    }

    pub fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    /// The bytes up to the last pixel.
    pub fn span(&self) -> usize {
        let ends = self.planes.iter().zip(self.format.planes()).map(|(plane, shape)| {
            plane.offset + (shape.rows(self.height) - 1) * plane.pitch + shape.row_bytes(self.width)
        });
        ends.max().expect("each format has a plane")
    }

    /// Refuses a buffer that is too short. If the planes `fill` it, also refuses one so long that size
    /// or format must be mistaken.
    fn check_length(&self, length: usize, fill: bool) -> Result<()> {
        let Geometry { width, height, format, planes, .. } = *self;
        let (last, shape) = planes.iter().zip(format.planes()).last().expect("there is a plane");
        let whole = last.offset + shape.rows(height) * last.pitch;
        if length >= self.span() && (length <= whole || !fill) {
            return Ok(());
        }
        let (pitch, whole) = (planes[0].pitch, if fill { whole } else { self.span() });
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
        Frame::over(bytes.into(), Geometry::new(size, format, None)?, true)
    }

    /// Like [`Frame::new`], with `pitch` bytes from the start of one row to that of the next. The U and
    /// V planes of I420 have half of that.
    pub fn with_pitch(
        bytes: impl Into<Input<'a>>,
        size: [usize; 2],
        format: PixelFormat,
        pitch: usize,
    ) -> Result<Self> {
        Frame::over(bytes.into(), Geometry::new(size, format, Some(pitch))?, true)
    }

    /// Like [`Frame::new`], with each of the format's planes anywhere in `bytes`, as a decoder leaves them.
    pub fn with_planes(
        bytes: impl Into<Input<'a>>,
        size: [usize; 2],
        format: PixelFormat,
        planes: &[Plane],
    ) -> Result<Self> {
        Frame::over(bytes.into(), Geometry::with_planes(size, format, planes)?, false)
    }

    /// The same frame, whose YUV is in `colours`. The default is [`ColourSpace::Bt601`]. RGB and grey
    /// frames are read as they are.
    #[must_use]
    pub fn in_colours(mut self, colours: ColourSpace) -> Self {
        self.geometry.colours = colours;
        self
    }

    /// The part within `bounds`, which are left, top, right and bottom, with no copy. The edges move
    /// outwards to whole pixels, and for YUV the corner moves to even ones.
    pub fn crop(mut self, bounds: [f32; 4]) -> Result<Self> {
        let Geometry { width, height, format, planes, origin, .. } = &mut self.geometry;
        let span = |low: f32, high: f32, side: usize, unit: usize| {
            let start = (low as usize).min(side - 1) / unit * unit;
            let length = (high.ceil() as usize).clamp(start + 1, side) - start;
            (low <= high && high >= 0.0 && low <= side as f32).then_some((start, length))
        };
        let across = span(bounds[0], bounds[2], *width, 1 + usize::from(format.is_yuv()));
        let down = span(bounds[1], bounds[3], *height, 1 << format.chroma_shift());
        let Some(((left, columns), (top, rows))) = across.zip(down) else {
            return bad_frame(format!("{bounds:?} is no region of its {width}x{height} pixels"));
        };
        for (plane, shape) in planes.iter_mut().zip(format.planes()) {
            plane.offset += shape.rows(top) * plane.pitch + shape.row_bytes(left);
        }
        (*width, *height, *origin) = (columns, rows, [origin[0] + left, origin[1] + top]);
        Ok(self)
    }

    fn over(Input { buffer, .. }: Input<'a>, geometry: Geometry, fill: bool) -> Result<Self> {
        if buffer.data_type != DataType::U8 {
            return bad_frame(format!("it holds {}, not bytes", buffer.data_type));
        }
        geometry.check_length(buffer.len, fill)?;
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

    /// How its YUV becomes RGB.
    pub fn colours(&self) -> ColourSpace {
        self.geometry.colours
    }

    /// The bytes from the start of one row to that of the next, in the first plane.
    pub fn pitch(&self) -> usize {
        self.geometry.planes[0].pitch
    }

    /// Where each plane is in its [bytes](Self::bytes).
    pub fn planes(&self) -> &[Plane] {
        &self.geometry.planes[..self.format().planes().len()]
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
        let (Geometry { width, height, format, .. }, pitch) = (self.geometry, self.pitch());
        let place = match self.data {
            Data::Host(_) => "host",
            Data::Pinned(..) => "pinned",
            Data::Device(_) => "GPU",
        };
        write!(f, "Frame({width}x{height} {format:?}, pitch {pitch}, in {place} memory)")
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
        let Geometry { format, planes, colours, .. } = &self.geometry;
        let read = |Channel { plane, offset, step }, x: usize, y: usize| {
            self.bytes[planes[plane].offset + y * planes[plane].pitch + offset + x * step]
        };
        let [first, second, third] = format.channels();
        if !format.is_yuv() {
            return [read(first, x, y), read(second, x, y), read(third, x, y)];
        }
        let (left, top) = (x / 2, y >> format.chroma_shift());
        Matrix::of(*colours).rgb([
            read(first, x, y),
            read(second, left, top),
            read(third, left, top),
        ])
    }
}
