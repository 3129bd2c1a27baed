//! The CPU twins of the kernels in `kernels/limbs.cu`. They give the same words.

use super::{LINK_WORDS, Limbs, MOST_PEAKS, PART_WORDS};

/// One channel, on the grid that is searched.
struct Map<'a> {
    task: &'a Limbs,
    values: &'a [f32],
}

/// Catmull and Rom's cubic, between `b` and `c`.
fn cubic([a, b, c, d]: [f32; 4], t: f32) -> f32 {
    b + 0.5 * t * (c - a + t * (2.0 * a - 5.0 * b + 4.0 * c - d + t * (3.0 * (b - c) + d - a)))
}

impl<'a> Map<'a> {
    fn new(task: &'a Limbs, output: &'a [f32], channel: usize) -> Self {
        Map { task, values: &output[channel * task.size[0] * task.size[1]..] }
    }

    fn cell(&self, x: i32, y: i32) -> f32 {
        let [width, height] = self.task.size;
        self.values
            [(y.max(0) as usize).min(height - 1) * width + (x.max(0) as usize).min(width - 1)]
    }

    /// The cell before a pixel of the enlarged grid, and how far past it that is.
    fn place(&self, axis: usize, pixel: i32) -> (i32, f32) {
        let Limbs { size, enlarged, .. } = self.task;
        let position = (pixel as f32 + 0.5) * (size[axis] as f32 / enlarged[axis] as f32) - 0.5;
        (position.floor() as i32, position - position.floor())
    }

    /// A row of cells, enlarged in width alone.
    fn along_row(&self, x: i32, row: i32) -> f32 {
        let (left, share) = self.place(0, x);
        cubic([-1, 0, 1, 2].map(|step| self.cell(left + step, row)), share)
    }

    fn at(&self, x: i32, y: i32) -> f32 {
        if !self.task.is_openpose {
            return self.cell(x, y);
        }
        let (top, share) = self.place(1, y);
        cubic([-1, 0, 1, 2].map(|step| self.along_row(x, top + step)), share)
    }

    fn has(&self, x: i32, y: i32) -> bool {
        (0..self.task.enlarged[0] as i32).contains(&x)
            && (0..self.task.enlarged[1] as i32).contains(&y)
    }

    /// Whether the cells around a pixel could lift it over the threshold, which is quick to rule out.
    /// A cubic's weights add up to at most 1.25 in magnitude, in each direction.
    fn may_have_peak(&self, x: i32, y: i32) -> bool {
        let [(left, _), (top, _)] = [self.place(0, x), self.place(1, y)];
        window(left, top, 2).any(|(x, y)| 1.6 * self.cell(x, y).abs() > self.task.threshold)
    }

    fn is_peak(&self, x: i32, y: i32) -> bool {
        let (value, is_openpose) = (self.at(x, y), self.task.is_openpose);
        let others = window(x, y, if is_openpose { 1 } else { 2 })
            .filter(|&it| it != (x, y) && self.has(it.0, it.1));
        let mut others = others.map(|(x, y)| self.at(x, y));
        value > self.task.threshold
            && others.all(|other| other < value || other == value && !is_openpose)
    }

    fn refine(&self, x: i32, y: i32) -> [f32; 3] {
        let mirrored = |index: i32, axis: usize| {
            index.abs().min(2 * self.task.enlarged[axis] as i32 - 2 - index)
        };
        let [mut across, mut down, mut total] = [0.0; 3];
        for (column, row) in window(x, y, if self.task.is_openpose { 3 } else { 2 }) {
            let weight = match self.at(mirrored(column, 0), mirrored(row, 1)) {
                weight if !self.task.is_openpose => weight,
                weight if self.has(column, row) => weight.max(0.0),
                _ => 0.0,
            };
            across += weight * column as f32;
            down += weight * row as f32;
            total += weight;
        }
        let [across, down] =
            if total > 0.0 { [across / total, down / total] } else { [x as f32, y as f32] };
        [across + 0.5, down + 0.5, self.at(x, y)]
    }

    fn peaks(&self) -> Vec<[f32; 3]> {
        let [width, height] = self.task.enlarged.map(|side| side as i32);
        let pixels = (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
        let mut last = None;
        let mut is_near_one = |x: i32, y: i32| {
            let cell = (self.place(0, x).0, y);
            last.take_if(|(known, _)| *known != cell);
            last.get_or_insert_with(|| (cell, self.may_have_peak(x, y))).1
        };
        let found = pixels.filter(|&(x, y)| is_near_one(x, y) && self.is_peak(x, y));
        found.take(MOST_PEAKS).map(|(x, y)| self.refine(x, y)).collect()
    }
}

fn window(x: i32, y: i32, reach: i32) -> impl Iterator<Item = (i32, i32)> {
    (y - reach..=y + reach)
        .flat_map(move |row| (x - reach..=x + reach).map(move |column| (column, row)))
}

fn score_limb([field_x, field_y]: &[Map; 2], [x, y, _]: [f32; 3], to: [f32; 3]) -> f32 {
    let (across, down, task) = (to[0] - x, to[1] - y, field_x.task);
    let length = (across * across + down * down).sqrt() + 1e-5;
    let along = |(x, y)| field_x.at(x, y) * (across / length) + field_y.at(x, y) * (down / length);
    if !task.is_openpose {
        let shares = (0..7).map(|step| step as f32 / 6.0);
        let points = shares.map(|share| ((x + share * across) as i32, (y + share * down) as i32));
        return points.filter(|&(x, y)| field_x.has(x, y)).map(along).sum::<f32>() / 7.0;
    }
    let steps = (((5.0 * across.abs().max(down.abs())).sqrt() + 0.5) as usize).clamp(5, 25);
    let pixel = |position: f32, axis: usize| {
        ((position + 0.5) as i32).clamp(0, task.enlarged[axis] as i32 - 1)
    };
    let shares = (0..steps).map(|step| step as f32 / steps as f32);
    let points = shares.map(|share| (pixel(x + share * across, 0), pixel(y + share * down, 1)));
    let good = Vec::from_iter(points.map(along).filter(|&value| value > 0.05));
    if 20 * good.len() > 19 * steps { good.iter().sum::<f32>() / good.len() as f32 } else { 0.0 }
}

pub fn decode(task: &Limbs, outputs: &[Vec<f32>], answer: &mut [u32]) {
    let (parts, scores) = answer.split_at_mut(task.skeleton.points * PART_WORDS);
    for (part, words) in parts.chunks_mut(PART_WORDS).enumerate() {
        let peaks = Map::new(task, &outputs[0], part).peaks();
        words[0] = peaks.len() as u32;
        words[1..][..3 * peaks.len()].copy_from_slice(bytemuck::cast_slice(&peaks));
    }
    for (&[from, to, x, y], words) in task.links.iter().zip(scores.chunks_mut(LINK_WORDS)) {
        let fields = [x, y].map(|channel| Map::new(task, &outputs[outputs.len() - 1], channel));
        let [from, to] = [from, to].map(|part| Limbs::peaks(parts, part));
        let pairs = from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to)));
        for ((from, to), word) in pairs.zip(words) {
            *word = score_limb(&fields, from, to).to_bits();
        }
    }
}
