//! What a detector finds.

use std::ops::Range;

use crate::vision::Mapping;

/// Something that a [`Detector`](super::Detector) has found. Positions are in the frame's pixels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// The model's number for its class.
    pub class: usize,
    /// From 0 to 1.
    pub confidence: f32,
    /// Its box: left, top, right and bottom.
    pub bounds: [f32; 4],
    /// One for each point of the model's skeleton, if it has one.
    pub keypoints: Vec<Keypoint>,
    /// Its pixels, if the model segments.
    pub mask: Option<Mask>,
    /// With tracking, the id that it keeps from frame to frame. Each source counts from 1.
    pub track: Option<u64>,
}

/// A joint or another point of an [`Object`]. One that was not found is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Keypoint {
    /// From the left.
    pub x: f32,
    /// From the top.
    pub y: f32,
    /// How sure the model is that it is visible.
    pub confidence: f32,
}

impl Object {
    /// One with only a box.
    pub fn new(class: usize, confidence: f32, bounds: [f32; 4]) -> Self {
        Object { class, confidence, bounds, keypoints: Vec::new(), mask: None, track: None }
    }

    /// Moves it from a network's input to a frame of this size.
    pub(super) fn place(&mut self, mapping: Mapping, size: [usize; 2]) {
        let place = |position| {
            let position = mapping.to_frame(position);
            [0, 1].map(|axis| position[axis].max(0.0).min(size[axis] as f32))
        };
        self.bounds.as_chunks_mut().0.iter_mut().for_each(|corner| *corner = place(*corner));
        for point in self.keypoints.iter_mut().filter(|point| **point != Keypoint::default()) {
            [point.x, point.y] = place([point.x, point.y]);
        }
    }
}

pub(in crate::vision) fn area([left, top, right, bottom]: [f32; 4]) -> f32 {
    (right - left) * (bottom - top)
}

/// The width and the height that two boxes share, which are negative for a gap.
pub(in crate::vision) fn shared_sides(a: [f32; 4], b: [f32; 4]) -> [f32; 2] {
    [0, 1].map(|axis| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]))
}

pub(in crate::vision) fn shared_area(a: [f32; 4], b: [f32; 4]) -> f32 {
    let [across, down] = shared_sides(a, b);
    across.max(0.0) * down.max(0.0)
}

/// Intersection over union. It is 0 for two empty boxes.
pub(in crate::vision) fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let shared = shared_area(a, b);
    (shared / (area(a) + area(b) - shared)).max(0.0)
}

/// The pixels of an [`Object`]. It has the resolution of the network's input.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    /// The input's pixels that it covers.
    pub(in crate::vision) columns: Range<usize>,
    pub(in crate::vision) rows: Range<usize>,
    /// For each of those rows, the words that hold those columns of the input's row.
    words: Vec<u32>,
    pub(in crate::vision) mapping: Mapping,
}

impl Mask {
    /// Cuts `bounds` from a bit for each pixel of an input of this `size`. `None` if none is set.
    pub(super) fn cut(
        bits: &[u32],
        size: [usize; 2],
        bounds: [f32; 4],
        mapping: Mapping,
    ) -> Option<Self> {
        let [columns, rows] = [0, 1].map(|axis| {
            let edge = |side: usize| (bounds[side].ceil() as usize).min(size[axis]);
            edge(axis)..edge(axis + 2)
        });
        if columns.is_empty() {
            return None;
        }
        let lines = bits.chunks(size[0].div_ceil(32)).take(rows.end).skip(rows.start);
        let words = lines.flat_map(|line| &line[columns.start / 32..columns.end.div_ceil(32)]);
        let mask = Mask { words: words.copied().collect(), columns, rows, mapping };
        (mask.input_pixels() > 0).then_some(mask)
    }

    pub(in crate::vision) fn has_input_pixel(&self, x: usize, y: usize) -> bool {
        let (first, end) = (self.columns.start / 32, self.columns.end.div_ceil(32));
        self.columns.contains(&x)
            && self.rows.contains(&y)
            && self.words[(y - self.rows.start) * (end - first) + x / 32 - first] >> (x % 32) & 1
                == 1
    }

    /// Whether the frame's pixel is part of the object.
    pub fn contains(&self, x: usize, y: usize) -> bool {
        let [x, y] = self.mapping.to_input([x as f32 + 0.5, y as f32 + 0.5]);
        x >= 0.0 && y >= 0.0 && self.has_input_pixel(x as usize, y as usize)
    }

    /// How many pixels of the network's input it has.
    pub fn input_pixels(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The columns and the rows of the frame outside which it has no pixel. They may pass its edge.
    pub(in crate::vision) fn reach(&self) -> [Range<usize>; 2] {
        let [start, end] =
            [[self.columns.start, self.rows.start], [self.columns.end, self.rows.end]]
                .map(|corner| self.mapping.to_frame(corner.map(|it| it as f32)));
        [0, 1].map(|axis| start[axis] as usize..end[axis].ceil() as usize)
    }

    /// COCO's uncompressed run lengths for a frame of this width and height: column by column, the
    /// pixels outside the mask, then those inside, and so on.
    pub fn run_lengths(&self, [width, height]: [usize; 2]) -> Vec<usize> {
        let [columns, rows] = self.reach();
        let (mut lengths, mut end) = (Vec::new(), 0);
        for x in columns.start..columns.end.min(width) {
            for y in (rows.start..rows.end.min(height)).filter(|&y| self.contains(x, y)) {
                let index = x * height + y;
                match lengths.last_mut() {
                    Some(run) if index == end => *run += 1,
                    _ => lengths.extend([index - end, 1]),
                }
                end = index + 1;
            }
        }
        lengths.extend(Some(width * height - end).filter(|&rest| rest > 0));
        lengths
    }
}
