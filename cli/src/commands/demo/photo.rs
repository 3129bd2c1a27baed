//! From a photo to ResNet-18's input.

use std::path::Path;

use anyhow::{Context, Result};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use nvinfer::Tensor;

const SHORT_SIDE: u32 = 235;
const CROP: u32 = 224;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Reads a photo and prepares it as timm does for these weights.
pub fn prepare(path: &Path) -> Result<Tensor> {
    let photo = decode(path)
        .with_context(|| format!("cannot read {} as a JPEG, PNG or PNM photo", path.display()))?;
    // Most of a long thin strip would be enlarged only to be cropped.
    let short = photo.width().min(photo.height());
    let [width, height] = [photo.width(), photo.height()].map(|side| side.min(4 * short));
    let photo = centre(&photo, width, height);
    let [width, height] = [width, height].map(|side| side * SHORT_SIDE / short);
    let pixels = centre(&photo.resize_exact(width, height, FilterType::CatmullRom), CROP, CROP);
    let pixels = pixels.into_rgb8();
    let planes = (0..3).flat_map(|c| {
        pixels.pixels().map(move |pixel| (f32::from(pixel[c]) / 255.0 - MEAN[c]) / DEVIATION[c])
    });
    Ok(Tensor::new([1, 3, CROP as usize, CROP as usize], planes.collect())?)
}

fn decode(path: &Path) -> Result<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let (width, height) = decoder.dimensions();
    anyhow::ensure!(width > 0 && height > 0 && decoder.total_bytes() < 1 << 30, "{width}x{height}");
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(photo)
}

fn centre(photo: &DynamicImage, width: u32, height: u32) -> DynamicImage {
    photo.crop_imm((photo.width() - width) / 2, (photo.height() - height) / 2, width, height)
}
