//! Text over a picture.

use anyhow::Result;
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};
use nvinfer::vision::{Frame, Image};

const HEIGHT: RasterHeight = RasterHeight::Size20;
const GLYPH: [usize; 2] = [get_raster_width(FontWeight::Regular, HEIGHT), HEIGHT.val()];

/// A copy of `frame` in RGB, with `lines` in white on a dark band in its top left corner.
pub fn captioned(frame: Frame, lines: &[String]) -> Result<Image> {
    let mut image = frame.to_rgb()?;
    let [width, height] = image.size();
    let (zoom, pixels) = (width.div_ceil(1000), image.bytes_mut().as_chunks_mut::<3>().0);
    let [across, down] = GLYPH.map(|side| side * zoom);
    let glyph = |letter| get_raster(letter, FontWeight::Regular, HEIGHT);
    for (row, line) in lines.iter().enumerate() {
        let line = format!(" {line} ");
        for (column, glyph) in
            line.chars().filter_map(|letter| glyph(letter).or(glyph('?'))).enumerate()
        {
            for y in row * down..height.min((row + 1) * down) {
                for x in column * across..width.min((column + 1) * across) {
                    let ink = glyph.raster()[y % down / zoom][x % across / zoom];
                    let pixel = &mut pixels[y * width + x];
                    *pixel = pixel.map(|byte| (byte / 3).saturating_add(ink));
                }
            }
        }
    }
    Ok(image)
}
