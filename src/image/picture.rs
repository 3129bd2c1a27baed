//! Owned pixels, and picture files.

use std::fmt;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use ::image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader};

use super::frame::{Data, Geometry, bad_frame};
use super::{AsFrame, ColourSpace, Frame, PixelFormat};
use crate::error::{Error, Result};
use crate::files;
use crate::gpu::{Device, Input, PinnedBuffer};

/// A picture that owns its bytes. Its rows have no gaps, and sizes are `[width, height]`.
pub struct Image {
    geometry: Geometry,
    storage: Storage,
}

enum Storage {
    Heap(Vec<u8>),
    Pinned(PinnedBuffer<u8>),
}

impl Image {
    /// An image of zeros.
    pub fn new(size: [usize; 2], format: PixelFormat) -> Result<Self> {
        let geometry = Geometry::new(size, format, None)?;
        Ok(Image { geometry, storage: Storage::Heap(vec![0; geometry.span()]) })
    }

    /// An image of zeros in page-locked memory, which `device` reads with no copy by the CPU.
    ///
    /// Making one is slow, so keep a few and let the camera or the decoder fill them in turn.
    pub fn pinned(device: Device, size: [usize; 2], format: PixelFormat) -> Result<Self> {
        let geometry = Geometry::new(size, format, None)?;
        let memory = PinnedBuffer::zeros(device, geometry.span())?;
        Ok(Image { geometry, storage: Storage::Pinned(memory) })
    }

    /// Decodes a JPEG, PNG, BMP or PNM file, telling which by its content.
    ///
    /// The picture is turned as its EXIF data says, and becomes 8-bit grey or RGB. Alpha is dropped.
    /// A file that is cut short is an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bad = |reason| Error::File { path: path.to_owned(), expected: "a picture", reason };
        let file = files::read(path)?;
        if is_unfinished_jpeg(&file) {
            return Err(bad(format!("the JPEG is cut short, after {} bytes", file.len())));
        }
        let picture = decode(&file).map_err(|error| match error {
            ::image::ImageError::Unsupported(_) => {
                bad(format!("JPEG, PNG, BMP and PNM can be read ({error})"))
            }
            _ => bad(error.to_string()),
        })?;
        let size = [picture.width(), picture.height()].map(|side| side as usize);
        let (format, bytes) = if picture.color().has_color() {
            (PixelFormat::Rgb, picture.into_rgb8().into_raw())
        } else {
            (PixelFormat::Grey, picture.into_luma8().into_raw())
        };
        let geometry = Geometry::new(size, format, None).map_err(|error| bad(error.to_string()))?;
        Ok(Image { geometry, storage: Storage::Heap(bytes) })
    }

    /// The files in `folder` and its subfolders that are named as pictures are, sorted. Hidden files
    /// and folders are left out.
    pub fn list(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        files::list(folder.as_ref(), |path| ImageFormat::from_path(path).is_ok())
    }

    /// The same image, whose YUV is in `colours`. See [`Frame::in_colours`].
    #[must_use]
    pub fn in_colours(mut self, colours: ColourSpace) -> Self {
        self.geometry.colours = colours;
        self
    }

    /// Its width and height.
    pub fn size(&self) -> [usize; 2] {
        self.geometry.size()
    }

    /// How its bytes make pixels.
    pub fn format(&self) -> PixelFormat {
        self.geometry.format
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Pinned(memory) => memory,
        }
    }

    /// Its bytes, to fill.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Pinned(memory) => memory,
        }
    }
}

/// Whether `file` is a JPEG that never reaches its end marker. The decoder would fill the rest with
/// grey, and its strict mode refuses whole pictures that other programs read.
fn is_unfinished_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(b"\xff\xd8") else { return false };
    loop {
        let skipped = match *rest {
            [] => return true,
            [0xff, 0xd9, ..] => return false,
            // A segment with a length. It may hold a thumbnail, which has an end marker of its own.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        rest = rest.get(skipped..).unwrap_or_default();
    }
}

fn decode(bytes: &[u8]) -> ::image::ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    // A header of a few bytes can ask for more memory than there is.
    ::image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

impl AsFrame for Image {
    fn as_frame(&self) -> Frame<'_> {
        let data = match &self.storage {
            Storage::Heap(bytes) => Data::Host(bytes),
            Storage::Pinned(memory) => Data::Pinned(memory, memory.device().context().addr()),
        };
        Frame { geometry: self.geometry, data }
    }
}

/// Its bytes, for an engine that takes a picture as `u8` in rows of pixels.
impl<'a> From<&'a Image> for Input<'a> {
    fn from(image: &'a Image) -> Self {
        match &image.storage {
            Storage::Heap(bytes) => bytes.into(),
            Storage::Pinned(memory) => memory.into(),
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.as_frame()).finish()
    }
}

impl Frame<'_> {
    /// A copy in RGB. The frame must be in host memory.
    pub fn to_rgb(&self) -> Result<Image> {
        let pixels = self.pixels()?;
        let mut image = Image::new(self.size(), PixelFormat::Rgb)?;
        for (y, row) in image.bytes_mut().chunks_exact_mut(3 * self.geometry.width).enumerate() {
            for (x, pixel) in row.as_chunks_mut().0.iter_mut().enumerate() {
                *pixel = pixels.rgb(x, y);
            }
        }
        Ok(image)
    }

    /// Writes an RGB picture, as JPEG, PNG, BMP or PNM according to the name. The file appears whole
    /// or not at all. The frame must be in host memory.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let cannot = |reason| bad_frame(format!("cannot save it as {}: {reason}", path.display()));
        let Some(format) = ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled)
        else {
            return cannot("the name must end in .jpg, .png, .bmp or .ppm".to_owned());
        };
        let (rgb, [width, height]) = (self.to_rgb()?, self.size().map(|side| side as u32));
        let (mut file, colour) = (Cursor::new(Vec::new()), ExtendedColorType::Rgb8);
        let encoded = if format == ImageFormat::Pnm {
            // Left to itself the encoder writes PAM, which few programs read.
            use ::image::codecs::pnm::{PnmEncoder, PnmSubtype, SampleEncoding};
            let mut encoder =
                PnmEncoder::new(&mut file).with_subtype(PnmSubtype::Pixmap(SampleEncoding::Binary));
            encoder.encode(rgb.bytes(), width, height, colour)
        } else {
            ::image::write_buffer_with_format(&mut file, rgb.bytes(), width, height, colour, format)
        };
        match encoded {
            Ok(()) => files::write(path, file.get_ref()),
            Err(error) => cannot(error.to_string()),
        }
    }
}
