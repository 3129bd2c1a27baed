//! Which of a frame's pixels make each of the input's, and with what weights.
//!
//! Every filter and fit comes down to these tables, so the kernel and its twin know none of them.
//! The weights are integers, as Pillow's and OpenCV's are, and so the bytes are theirs.

use std::ops::Range;

use super::{Fit, Resize};

/// The bits of a weight's fraction. A byte's sum then fits an `i32`, with room to overshoot.
pub(crate) const WEIGHT_BITS: u32 = 22;
/// What the two weights of a paired filter add up to.
const PAIR_WEIGHT: f32 = 2048.0;

/// The sampling of frames of one size.
#[derive(Debug)]
pub(crate) struct Sampling {
    pub columns: Axis,
    pub rows: Axis,
    pub mapping: Mapping,
    /// The frame's rows that count, and the step between them. From 1080p to a width of 640 that is
    /// every third row, and the others need no upload.
    pub needed_rows: (Range<usize>, usize),
}

/// Between positions in a network's input and in the frame that it was made of. Positions are
/// `[x, y]`, and a pixel's centre is 0.5 from its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    /// A position in the input is `frame * zoom + offset`.
    pub(crate) zoom: [f32; 2],
    pub(crate) offset: [f32; 2],
}

impl Mapping {
    /// From the input to the frame. A position in a letterbox's bar is outside the frame.
    pub fn to_frame(&self, position: [f32; 2]) -> [f32; 2] {
        [0, 1].map(|axis| (position[axis] - self.offset[axis]) / self.zoom[axis])
    }

    /// From the frame to the input.
    pub fn to_input(&self, position: [f32; 2]) -> [f32; 2] {
        [0, 1].map(|axis| position[axis] * self.zoom[axis] + self.offset[axis])
    }

    /// The same for the larger frame in which this one's corner is at `origin`.
    pub(crate) fn within(self, origin: [usize; 2]) -> Self {
        Mapping { offset: self.to_input(origin.map(|it| -(it as f32))), ..self }
    }
}

/// One direction of a [`Sampling`].
#[derive(Debug)]
pub(crate) struct Axis {
    /// The frame's length.
    pub frame: usize,
    /// The length that the whole frame is resized to.
    pub resized: usize,
    /// Where the resized frame starts in the input: before 0 for a crop, after it for a letterbox.
    pub offset: isize,
    /// The input's length.
    pub input: usize,
    /// Whether each pixel has two weights, as in OpenCV. In a span of one, both are for that pixel.
    pub is_paired: bool,
    /// Rows of `input` numbers: the first pixel that is read, how many are, and then the weights of
    /// each in turn. Neither end of a span ever moves back. A letterbox's bar reads none.
    pub table: Vec<i32>,
}

impl Sampling {
    pub fn new(frame: [usize; 2], input: [usize; 2], fit: Fit, resize: Resize) -> Self {
        let resized = resized(frame, input, fit);
        let is_centred = !matches!(fit, Fit::Corner(_));
        let [columns, rows] =
            [0, 1].map(|i| Axis::new(frame[i], resized[i], input[i], is_centred, resize));
        let zoom = [0, 1].map(|i| match is_centred {
            true => resized[i] as f32 / frame[i] as f32,
            // YOLOX does not undo the rounding of the size.
            false => fitting_zoom(frame, input) as f32,
        });
        let mapping = Mapping { zoom, offset: [columns.offset as f32, rows.offset as f32] };
        Sampling { needed_rows: rows.needed(), columns, rows, mapping }
    }

    pub fn frame_size(&self) -> [usize; 2] {
        [self.columns.frame, self.rows.frame]
    }

    /// The input's pixel for a paired filter, with OpenCV's arithmetic. It is in no bar.
    #[inline]
    pub fn interpolate(
        &self,
        x: usize,
        y: usize,
        read: impl Fn(usize, usize) -> [u8; 3],
    ) -> [u8; 3] {
        let [(left, left_weight), (right, right_weight)] = self.columns.pair(x);
        let mut sums = [2; 3];
        for (row, weight) in self.rows.pair(y).into_iter().filter(|&(_, weight)| weight != 0) {
            let (first, second) = (read(left, row), read(right, row));
            for channel in 0..3 {
                let along =
                    left_weight * first[channel] as i32 + right_weight * second[channel] as i32;
                sums[channel] += (weight * (along >> 4)) >> 16;
            }
        }
        [(sums[0] >> 2) as u8, (sums[1] >> 2) as u8, (sums[2] >> 2) as u8]
    }
}

fn fitting_zoom(frame: [usize; 2], input: [usize; 2]) -> f64 {
    (input[0] as f64 / frame[0] as f64).min(input[1] as f64 / frame[1] as f64)
}

/// The size that the whole frame is resized to. Crops round as torchvision's do, and letterboxes as
/// Ultralytics' do.
fn resized([width, height]: [usize; 2], input: [usize; 2], fit: Fit) -> [usize; 2] {
    match fit {
        Fit::Stretch => input,
        Fit::Crop(share) => {
            // A share that is written as 224 / 232 must give 232 again.
            let [across, down] = input.map(|side| (side as f64 / share + 1e-6) as usize);
            if width * down >= height * across {
                [down * width / height, down]
            } else {
                [across, across * height / width]
            }
        }
        Fit::Letterbox(_) | Fit::Corner(_) => [width, height].map(|side| {
            let exact = side as f64 * fitting_zoom([width, height], input);
            let rounded = if let Fit::Corner(_) = fit { exact } else { exact.round_ties_even() };
            (rounded as usize).max(1)
        }),
    }
}

impl Axis {
    fn new(frame: usize, resized: usize, input: usize, is_centred: bool, resize: Resize) -> Self {
        let offset = if !is_centred {
            0
        } else if resized > input {
            -(((resized - input) as f64 / 2.0).round_ties_even() as isize)
        } else {
            (input - resized) as isize / 2
        };
        let is_paired = matches!(resize, Resize::Nearest | Resize::Bilinear);
        let mut table = vec![0; if is_paired { 4 } else { 2 } * input];
        for index in 0..input {
            let (span, weights) = match usize::try_from(index as isize - offset) {
                Ok(position) if position < resized => weigh(position, frame, resized, resize),
                // A bar's empty span stands where the picture's spans start or end.
                Ok(_) => {
                    let end = (table[index - 1] + table[input + index - 1]) as usize;
                    (end..end, Vec::new())
                }
                Err(_) => (0..0, Vec::new()),
            };
            table.resize(table.len().max((2 + weights.len()) * input), 0);
            (table[index], table[input + index]) = (span.start as i32, span.len() as i32);
            for (tap, weight) in weights.into_iter().enumerate() {
                table[(2 + tap) * input + index] = weight;
            }
        }
        Axis { frame, resized, offset, input, is_paired, table }
    }

    /// The frame's pixels that make the input's pixel `index`.
    #[inline]
    pub fn span(&self, index: usize) -> Range<usize> {
        let first = self.table[index] as usize;
        first..first + self.table[self.input + index] as usize
    }

    /// The frame's pixels that are read at all.
    pub fn used(&self) -> Range<usize> {
        self.span(0).start..self.span(self.input - 1).end
    }

    fn needed(&self) -> (Range<usize>, usize) {
        let read = (0..self.input).filter(|&index| self.is_paired && !self.span(index).is_empty());
        let taps = read.flat_map(|index| self.pair(index)).filter(|&(_, weight)| weight != 0);
        let pixels = Vec::from_iter(taps.map(|(pixel, _)| pixel));
        match pixels[..] {
            [first, second, .., last]
                if second > first
                    && pixels.iter().copied().eq((first..=last).step_by(second - first)) =>
            {
                (first..last + 1, second - first)
            }
            _ => (self.used(), 1),
        }
    }

    #[inline]
    fn pair(&self, index: usize) -> [(usize, i32); 2] {
        let (span, weights) = (self.span(index), &self.table[2 * self.input + index..]);
        [(span.start, weights[0]), (span.end - 1, weights[self.input])]
    }

    /// The input's pixel `index` for a filter that is not paired, from the pixels that `read` gives.
    #[inline]
    pub fn blend(&self, index: usize, read: impl Fn(usize) -> [u8; 3]) -> [u8; 3] {
        let [mut red, mut green, mut blue] = [1 << (WEIGHT_BITS - 1); 3];
        for (tap, position) in self.span(index).enumerate() {
            let (weight, [r, g, b]) = (self.table[(2 + tap) * self.input + index], read(position));
            red += weight * r as i32;
            green += weight * g as i32;
            blue += weight * b as i32;
        }
        [red, green, blue].map(|sum: i32| (sum >> WEIGHT_BITS).clamp(0, 255) as u8)
    }
}

/// The pixels that make the resized frame's pixel `position`, and their weights.
fn weigh(
    position: usize,
    frame: usize,
    resized: usize,
    resize: Resize,
) -> (Range<usize>, Vec<i32>) {
    let (curve, reach): (fn(f64) -> f64, f64) = match resize {
        Resize::Nearest => {
            let only = position * frame / resized;
            return (only..only + 1, vec![PAIR_WEIGHT as i32, 0]);
        }
        Resize::Bilinear => {
            let place =
                ((position as f64 + 0.5) * (1.0 / (resized as f64 / frame as f64)) - 0.5) as f32;
            let (before, share) = (place.floor(), place - place.floor());
            let weights =
                [1.0 - share, share].map(|it| (it * PAIR_WEIGHT).round_ties_even() as i32);
            return (before as usize..((before + 2.0) as usize).min(frame), weights.into());
        }
        Resize::AntialiasedBilinear => (triangle, 1.0),
        Resize::AntialiasedBicubic => (cubic, 2.0),
    };
    let step = frame as f64 / resized as f64;
    let (centre, stretch) = ((position as f64 + 0.5) * step, step.max(1.0));
    let span = (centre - reach * stretch + 0.5) as usize
        ..((centre + reach * stretch + 0.5) as usize).min(frame);
    let weights = span.clone().map(|pixel| curve(((pixel as f64 - centre + 0.5) / stretch).abs()));
    let total: f64 = weights.clone().sum();
    (
        span,
        weights
            .map(|weight| (weight / total * f64::from(1 << WEIGHT_BITS)).round() as i32)
            .collect(),
    )
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

/// Keys' cubic, with a = -0.5.
fn cubic(distance: f64) -> f64 {
    match distance {
        ..1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
        ..2.0 => -0.5 * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel reads memory on the strength of this.
    #[test]
    fn spans_stay_in_the_frame_and_never_move_back() {
        use Resize::*;
        let sizes = [[1, 1], [2, 700], [32768, 1], [33, 17], [224, 224], [1920, 1080]];
        let fits = [
            Fit::Stretch,
            Fit::Crop(1.0),
            Fit::Crop(0.01),
            Fit::Letterbox([0; 3]),
            Fit::Corner([0; 3]),
        ];
        for resize in [Nearest, Bilinear, AntialiasedBilinear, AntialiasedBicubic] {
            for (frame, fit) in sizes.iter().flat_map(|&size| fits.map(|fit| (size, fit))) {
                for input in [[1, 1], [224, 224], [7, 90]] {
                    let Sampling { columns, rows, .. } = Sampling::new(frame, input, fit, resize);
                    for axis in [columns, rows] {
                        let spans: Vec<_> = (0..axis.input).map(|i| axis.span(i)).collect();
                        assert!(spans.is_sorted_by(|a, b| a.start <= b.start && a.end <= b.end));
                        assert!(!axis.used().is_empty() && axis.used().end <= axis.frame);
                        for index in (0..axis.input).filter(|&i| !spans[i].is_empty()) {
                            match axis.is_paired {
                                true => assert_eq!(
                                    axis.pair(index).map(|it| it.1).iter().sum::<i32>(),
                                    2048
                                ),
                                false => {
                                    assert_eq!(axis.blend(index, |_| [0, 77, 255]), [0, 77, 255])
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
