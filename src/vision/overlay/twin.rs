//! The CPU twin of the kernel in `kernels/overlay.cu`. It gives the same bytes.

use super::shapes::{Drawing, Kind, Shape};
use crate::image::frame::{Geometry, Pixels};

/// From 0 to 255, for a pixel within the shape's reach.
fn coverage(shape: &Shape, bitmaps: &[u8], column: usize, row: usize) -> u32 {
    let (x, y, [a, b, c, d, radius]) = (column as f32 + 0.5, row as f32 + 0.5, shape.values);
    match shape.kind {
        Kind::Fill => 255,
        Kind::Bitmap => {
            let (across, down, [start, width, height]) =
                (x * a + c, y * b + d, shape.bitmap.map(|it| it as usize));
            let is_inside =
                (0.0..width as f32).contains(&across) && (0.0..height as f32).contains(&down);
            if is_inside {
                bitmaps[start + down as usize * width + across as usize].into()
            } else {
                0
            }
        }
        Kind::Line => {
            let (across, down) = (c - a, d - b);
            let along =
                ((x - a) * across + (y - b) * down) / (across * across + down * down).max(1e-6);
            let share = along.clamp(0.0, 1.0);
            let (off_x, off_y) = (x - a - share * across, y - b - share * down);
            ((radius + 0.5 - (off_x * off_x + off_y * off_y).sqrt()).clamp(0.0, 1.0) * 255.0) as u32
        }
    }
}

pub fn draw(frame: Pixels, drawing: &Drawing, picture: Geometry) -> Vec<u8> {
    let [width, height] = picture.size();
    let mut pixels =
        Vec::from_iter((0..width * height).map(|at| frame.rgb(at % width, at / width)));
    for shape in &drawing.shapes {
        let [left, top, right, bottom] = shape.reach.map(|side| side as usize);
        for y in top..bottom.min(height) {
            for x in left..right.min(width) {
                let alpha = (coverage(shape, &drawing.bitmaps, x, y) * u32::from(shape.rgba[3])
                    + 127)
                    / 255;
                for (under, over) in pixels[y * width + x].iter_mut().zip(shape.rgba) {
                    *under = ((u32::from(over) * alpha + u32::from(*under) * (255 - alpha) + 127)
                        / 255) as u8;
                }
            }
        }
    }
    if !picture.format.is_yuv() {
        return pixels.into_flattened();
    }
    let factors = super::to_yuv(picture.colours);
    let weigh = |channel: usize, pixel: usize| {
        let ([a, b, c], [red, green, blue]) = (factors[channel], pixels[pixel]);
        a * i32::from(red) + b * i32::from(green) + c * i32::from(blue)
    };
    let luma = (0..width * height).map(|pixel| 16 + ((weigh(0, pixel) + (1 << 15)) >> 16));
    let chroma = (0..width * height / 2).map(|index| {
        let corner = index / width * 2 * width + index % width / 2 * 2;
        let sum: i32 =
            [0, 1, width, width + 1].iter().map(|step| weigh(1 + index % 2, corner + step)).sum();
        128 + ((sum + (1 << 17)) >> 18)
    });
    luma.chain(chroma).map(|value| value as u8).collect()
}
