//! How a frame's bytes make pixels: formats, planes, and the matrices from YUV to RGB.

use std::str::FromStr;

use super::frame::bad_frame;
use crate::error::{Error, Result};

/// How a frame's bytes make pixels. Alpha is ignored, and YUV follows the frame's [`ColourSpace`].
/// The last column or row of an odd size has a U and a V to itself.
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
    /// A plane of luma, then one with a U and a V for each 2x2 pixels.
    Nv12,
    /// Planes of luma, U and V, the last two with a byte for each 2x2 pixels.
    I420,
    /// Four bytes for two pixels: luma, U, luma, V, as USB cameras give.
    Yuyv,
}

/// How large a plane is, for a frame's size.
#[derive(Clone, Copy)]
pub(crate) struct PlaneShape {
    /// A row has so many bytes for so many pixels.
    bytes: usize,
    pixels: usize,
    /// How many rows of the frame share one of the plane.
    pub shared_by: usize,
}

impl PlaneShape {
    pub fn row_bytes(self, width: usize) -> usize {
        width.div_ceil(self.pixels) * self.bytes
    }

    pub fn rows(self, height: usize) -> usize {
        height.div_ceil(self.shared_by)
    }
}

/// Where one of red, green and blue, or of Y, U and V, is.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    pub plane: usize,
    /// The bytes to its first value in a row, and from one value to the next.
    pub offset: usize,
    pub step: usize,
}

impl PixelFormat {
    pub(crate) fn is_yuv(self) -> bool {
        matches!(self, PixelFormat::Nv12 | PixelFormat::I420 | PixelFormat::Yuyv)
    }

    pub(crate) fn planes(self) -> impl ExactSizeIterator<Item = PlaneShape> + Clone {
        let planes: &[[usize; 3]] = match self {
            PixelFormat::Rgb | PixelFormat::Bgr => &[[3, 1, 1]],
            PixelFormat::Rgba | PixelFormat::Bgra => &[[4, 1, 1]],
            PixelFormat::Grey => &[[1, 1, 1]],
            PixelFormat::Nv12 => &[[1, 1, 1], [2, 2, 2]],
            PixelFormat::I420 => &[[1, 1, 1], [1, 2, 2], [1, 2, 2]],
            PixelFormat::Yuyv => &[[4, 2, 1]],
        };
        planes.iter().map(|&[bytes, pixels, shared_by]| PlaneShape { bytes, pixels, shared_by })
    }

    /// U and V have one value for two columns.
    #[inline]
    pub(crate) fn channels(self) -> [Channel; 3] {
        let channels = match self {
            PixelFormat::Rgb => [(0, 0, 3), (0, 1, 3), (0, 2, 3)],
            PixelFormat::Bgr => [(0, 2, 3), (0, 1, 3), (0, 0, 3)],
            PixelFormat::Rgba => [(0, 0, 4), (0, 1, 4), (0, 2, 4)],
            PixelFormat::Bgra => [(0, 2, 4), (0, 1, 4), (0, 0, 4)],
            PixelFormat::Grey => [(0, 0, 1); 3],
            PixelFormat::Nv12 => [(0, 0, 1), (1, 0, 2), (1, 1, 2)],
            PixelFormat::I420 => [(0, 0, 1), (1, 0, 1), (2, 0, 1)],
            PixelFormat::Yuyv => [(0, 0, 2), (0, 1, 4), (0, 3, 4)],
        };
        channels.map(|(plane, offset, step)| Channel { plane, offset, step })
    }

    /// How far a row's number is shifted right for the row of its U and V.
    #[inline]
    pub(crate) fn chroma_shift(self) -> usize {
        usize::from(matches!(self, PixelFormat::Nv12 | PixelFormat::I420))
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
            "i420" | "yuv420p" => Ok(PixelFormat::I420),
            "yuyv" | "yuy2" | "yuyv422" => Ok(PixelFormat::Yuyv),
            _ => {
                bad_frame(format!("{name:?} is not rgb, bgr, rgba, bgra, grey, nv12, i420 or yuyv"))
            }
        }
    }
}

/// Where one plane of a frame is in its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plane {
    /// The bytes before its first row.
    pub offset: usize,
    /// The bytes from the start of one row to that of the next.
    pub pitch: usize,
}

/// How a frame's Y, U and V become RGB. The bytes do not tell, so take it from the decoder or the camera.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColourSpace {
    /// BT.601 with luma from 16 to 235: standard-definition video, and most USB cameras.
    #[default]
    Bt601,
    /// BT.601 with luma from 0 to 255: JPEG and Motion JPEG.
    Bt601Full,
    /// BT.709 with luma from 16 to 235: most video from 720p on.
    Bt709,
    /// BT.709 with luma from 0 to 255.
    Bt709Full,
    /// BT.2020 with luma from 16 to 235: some 4K video. High dynamic range is not tone-mapped.
    Bt2020,
}

impl ColourSpace {
    /// The shares of red and of blue in luma.
    pub(crate) const fn shares(self) -> [f64; 2] {
        match self {
            ColourSpace::Bt601 | ColourSpace::Bt601Full => [0.299, 0.114],
            ColourSpace::Bt709 | ColourSpace::Bt709Full => [0.2126, 0.0722],
            ColourSpace::Bt2020 => [0.2627, 0.0593],
        }
    }
}

/// Reads `bt601`, `bt601-full`, `bt709`, `bt709-full` and `bt2020`, in any case.
impl FromStr for ColourSpace {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase().replace('_', "-").replace('.', "") {
            "bt601" => Ok(ColourSpace::Bt601),
            "bt601-full" => Ok(ColourSpace::Bt601Full),
            "bt709" => Ok(ColourSpace::Bt709),
            "bt709-full" => Ok(ColourSpace::Bt709Full),
            "bt2020" => Ok(ColourSpace::Bt2020),
            _ => {
                bad_frame(format!("{name:?} is not bt601, bt601-full, bt709, bt709-full or bt2020"))
            }
        }
    }
}

/// The factors from YUV to RGB, with 16 bits of fraction. `kernels/vision.cu` has the same struct.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Matrix {
    /// The luma of black.
    black: i32,
    luma: i32,
    red_v: i32,
    green_u: i32,
    green_v: i32,
    blue_u: i32,
}

impl Matrix {
    const fn new([red, blue]: [f64; 2], is_full: bool) -> Self {
        let (black, luma, chroma) =
            if is_full { (0, 1., 1.) } else { (16, 255. / 219., 255. / 224.) };
        let (red_v, blue_u) = (2. * (1. - red) * chroma, 2. * (1. - blue) * chroma);
        let green = 1. - red - blue;
        const fn fixed(factor: f64) -> i32 {
            (factor * 65536. + 0.5) as i32
        }
        Matrix {
            black,
            luma: fixed(luma),
            red_v: fixed(red_v),
            green_u: -fixed(blue_u * blue / green),
            green_v: -fixed(red_v * red / green),
            blue_u: fixed(blue_u),
        }
    }

    #[inline]
    pub fn of(colours: ColourSpace) -> Self {
        use ColourSpace::*;
        match colours {
            Bt601 => const { Matrix::new(Bt601.shares(), false) },
            Bt601Full => const { Matrix::new(Bt601Full.shares(), true) },
            Bt709 => const { Matrix::new(Bt709.shares(), false) },
            Bt709Full => const { Matrix::new(Bt709Full.shares(), true) },
            Bt2020 => const { Matrix::new(Bt2020.shares(), false) },
        }
    }

    #[inline]
    pub fn rgb(&self, yuv: [u8; 3]) -> [u8; 3] {
        let [y, u, v] = yuv.map(i32::from);
        let (luma, u, v) = (self.luma * (y - self.black).max(0) + (1 << 15), u - 128, v - 128);
        [self.red_v * v, self.green_u * u + self.green_v * v, self.blue_u * u]
            .map(|colour| ((luma + colour) >> 16).clamp(0, 255) as u8)
    }
}
