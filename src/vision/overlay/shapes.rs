//! A drawing as a list of simple shapes, which the kernel and its twin take.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use crate::image::frame::MAX_SIDE;
use crate::vision::Mask;

const FONT: RasterHeight = RasterHeight::Size16;
const GLYPH: [usize; 2] = [get_raster_width(FontWeight::Regular, FONT), FONT.val()];

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Kind {
    Fill,
    Line,
    Bitmap,
}

/// The struct of `kernels/overlay.cu`. It has no padding.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Shape {
    pub kind: Kind,
    pub rgba: [u8; 4],
    /// It lies within these pixels, less the right and the bottom.
    pub reach: [i32; 4],
    /// A line's ends and radius. For a bitmap, the scale and then the shift from the frame to it.
    pub values: [f32; 5],
    /// A bitmap's first byte, its width and its height.
    pub bitmap: [i32; 3],
}

/// Shapes, from the lowest to the topmost. Each bitmap lies within `bitmaps`.
#[derive(Debug, Default)]
pub struct Drawing {
    pub shapes: Vec<Shape>,
    /// A byte of coverage for each pixel.
    pub bitmaps: Vec<u8>,
}

impl Drawing {
    fn add(
        &mut self,
        kind: Kind,
        rgba: [u8; 4],
        reach: [f32; 4],
        values: [f32; 5],
        bitmap: [i32; 3],
    ) {
        let reach = reach.map(|side| (side.round() as i32).clamp(0, MAX_SIDE as i32));
        self.shapes.push(Shape { kind, rgba, reach, values, bitmap });
    }

    pub fn fill(&mut self, bounds: [f32; 4], rgba: [u8; 4]) {
        self.add(Kind::Fill, rgba, bounds, [0.0; 5], [0; 3]);
    }

    /// The inner edge of a box.
    pub fn outline(&mut self, [left, top, right, bottom]: [f32; 4], width: f32, rgba: [u8; 4]) {
        self.fill([left, top, right, top + width], rgba);
        self.fill([left, bottom - width, right, bottom], rgba);
        self.fill([left, top, left + width, bottom], rgba);
        self.fill([right - width, top, right, bottom], rgba);
    }

    /// A line with round ends, or a disc if those are the same.
    pub fn line(&mut self, [x, y]: [f32; 2], [to_x, to_y]: [f32; 2], radius: f32, rgba: [u8; 4]) {
        let margin = radius + 1.0;
        let reach = [
            x.min(to_x) - margin,
            y.min(to_y) - margin,
            x.max(to_x) + margin,
            y.max(to_y) + margin,
        ];
        self.add(Kind::Line, rgba, reach, [x, y, to_x, to_y, radius], [0; 3]);
    }

    /// `coverage` gives each pixel of a bitmap of this size, whose corner is at `corner` in the frame,
    /// and which has `scale` pixels for each of the frame's.
    fn bitmap(
        &mut self,
        [width, height]: [usize; 2],
        corner: [f32; 2],
        scale: [f32; 2],
        rgba: [u8; 4],
        coverage: impl Fn(usize, usize) -> u8,
    ) {
        let start = self.bitmaps.len();
        if i32::try_from(start + width * height).is_err() {
            return;
        }
        for y in 0..height {
            self.bitmaps.extend((0..width).map(|x| coverage(x, y)));
        }
        let reach = [
            corner[0],
            corner[1],
            corner[0] + width as f32 / scale[0],
            corner[1] + height as f32 / scale[1],
        ];
        let values = [scale[0], scale[1], -corner[0] * scale[0], -corner[1] * scale[1], 0.0];
        self.add(Kind::Bitmap, rgba, reach, values, [start, width, height].map(|it| it as i32));
    }

    pub fn mask(&mut self, mask: &Mask, rgba: [u8; 4]) {
        let (left, top) = (mask.columns.start, mask.rows.start);
        let (size, corner) = (
            [mask.columns.len(), mask.rows.len()],
            mask.mapping.to_frame([left as f32, top as f32]),
        );
        let coverage = |x, y| 255 * u8::from(mask.has_input_pixel(left + x, top + y));
        self.bitmap(size, corner, mask.mapping.zoom, rgba, coverage);
    }

    /// The width and the height of [`Drawing::text`].
    pub fn text_size(text: &str, zoom: f32) -> [f32; 2] {
        [(text.chars().count() + 1) * GLYPH[0], GLYPH[1]].map(|side| side as f32 * zoom)
    }

    /// One line on a band of colour, in black or in white.
    pub fn text(&mut self, text: &str, [left, top]: [f32; 2], zoom: f32, band: [u8; 4]) {
        let ([width, height], left, top) =
            (Drawing::text_size(text, zoom), left.round(), top.round());
        self.fill([left, top, left + width, top + height], band);
        let is_light = 3 * u32::from(band[0]) + 6 * u32::from(band[1]) + u32::from(band[2]) > 1400;
        let ink = if is_light { [0, 0, 0, 255] } else { [255; 4] };
        let glyph = |letter| get_raster(letter, FontWeight::Regular, FONT);
        let glyphs = Vec::from_iter(text.chars().filter_map(|letter| glyph(letter).or(glyph('?'))));
        let (size, corner) =
            ([glyphs.len() * GLYPH[0], GLYPH[1]], [left + (GLYPH[0] / 2) as f32 * zoom, top]);
        self.bitmap(size, corner, [1.0 / zoom; 2], ink, |x, y| {
            glyphs[x / GLYPH[0]].raster()[y][x % GLYPH[0]]
        });
    }
}
