//! The CPU twins of the kernels in `kernels/boxes.cu`. They give the same words, but for the rounding
//! of an exponential.

use std::array;

use super::layout::{Activation, Layout, Prototypes, View};
use super::{Boxes, HEADER, Merging, ROW};
use crate::vision::detect::object::{area, iou, shared_area, shared_sides};
use crate::vision::detect::options::Options;

#[derive(Clone, Copy)]
struct Found {
    bounds: [f32; 4],
    score: f32,
    class: usize,
    anchor: usize,
}

fn at(outputs: &[Vec<f32>], view: View, anchor: usize, channel: usize) -> f32 {
    outputs[view.output][view.start + anchor * view.strides[0] + channel * view.strides[1]]
}

/// An anchor's candidate classes, with their scores.
fn scored_classes(layout: &Layout, outputs: &[Vec<f32>], anchor: usize) -> Vec<(usize, f32)> {
    let raw = |class: usize| at(outputs, layout.scores, anchor, class);
    if let Some(labels) = layout.labels {
        let class = at(outputs, labels, anchor, 0);
        return Vec::from_iter((class >= 0.0).then(|| (class as usize, raw(0))));
    }
    let classes = (0..layout.classes).filter(|&class| Some(class) != layout.background);
    let values = classes.map(|class| (class, raw(class)));
    let mut candidates = match layout.takes_every_class {
        true => Vec::from_iter(values),
        false => {
            Vec::from_iter(values.reduce(|best, next| if next.1 > best.1 { next } else { best }))
        }
    };
    for (_, value) in &mut candidates {
        *value = match layout.activation {
            Activation::Identity => *value,
            Activation::Sigmoid => 1.0 / (1.0 + (-*value).exp()),
            Activation::Softmax => {
                let highest = (0..layout.classes).map(raw).fold(f32::NEG_INFINITY, f32::max);
                let total: f32 =
                    (0..layout.classes).map(|class| (raw(class) - highest).exp()).sum();
                (*value - highest).exp() / total
            }
        } * layout.objectness.map_or(1.0, |view| at(outputs, view, anchor, 0));
    }
    candidates
}

fn bounds(layout: &Layout, outputs: &[Vec<f32>], anchor: usize, class: usize) -> [f32; 4] {
    let first = if layout.has_boxes_by_class { 4 * class } else { 0 };
    let [a, b, c, d] = array::from_fn(|side| {
        let value = at(outputs, layout.boxes, anchor, first + side);
        let value = if layout.is_exponential && side >= 2 { value.exp() } else { value }
            * layout.factors[side];
        match layout.cells.get(anchor) {
            Some(cell) if side < 2 || !layout.is_centred => value * cell[2] + cell[side % 2],
            Some(cell) => value * cell[2],
            None => value,
        }
    });
    if layout.is_centred {
        [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0]
    } else {
        [a, b, c, d]
    }
}

/// Whether `kept` suppresses `next`, or grows to include it.
fn absorbs(options: &Options, kept: &Found, next: &Found) -> bool {
    let (a, b) = (kept.bounds, next.bounds);
    (kept.class == next.class || options.across_classes)
        && match options.merging {
            Merging::KeepAll => false,
            Merging::Suppress => iou(a, b) > options.overlap,
            Merging::Cluster => shared_area(a, b) / area(a).max(area(b)) > options.overlap,
            Merging::JoinTouching => shared_sides(a, b).iter().all(|&side| side >= 0.0),
        }
}

fn select(layout: &Layout, options: &Options, mut candidates: Vec<Found>) -> Vec<Found> {
    if !options.merging.grows() {
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    }
    let (mut kept, mut entered) = (Vec::<Found>::new(), vec![0; layout.classes]);
    for next in candidates {
        let is_full = kept.len() == options.limit;
        if is_full && !options.merging.grows() {
            break;
        }
        if let Some(most) = layout.most_of_a_class.filter(|_| options.merging == Merging::Suppress)
        {
            entered[next.class] += 1;
            if entered[next.class] > most {
                continue;
            }
        }
        match kept.iter_mut().find(|kept| absorbs(options, kept, &next)) {
            Some(first) if options.merging.grows() => {
                let outermost = [f32::min, f32::min, f32::max, f32::max];
                first.bounds =
                    array::from_fn(|side| outermost[side](first.bounds[side], next.bounds[side]));
                if options.merging == Merging::Cluster {
                    first.score = first.score.max(next.score);
                }
            }
            None if !is_full => kept.push(next),
            _ => {}
        }
    }
    kept
}

/// The two cells around a pixel, and the share of the second.
fn between(pixel: usize, pixels: usize, cells: usize) -> (usize, usize, f32) {
    let position = ((pixel as f32 + 0.5) * (cells as f32 / pixels as f32) - 0.5).max(0.0);
    let low = (position as usize).min(cells - 1);
    (low, (low + 1).min(cells - 1), position - low as f32)
}

fn mask(
    task: &Boxes,
    prototypes: Prototypes,
    outputs: &[Vec<f32>],
    found: &Found,
    bits: &mut [u32],
) {
    let mut sums = vec![None; prototypes.size[0] * prototypes.size[1]];
    let mut sum = |column: usize, row: usize| -> f32 {
        let cell = row * prototypes.size[0] + column;
        let term = |channel| {
            at(outputs, task.layout.extras, found.anchor, channel)
                * at(outputs, prototypes.view, cell, channel)
        };
        *sums[cell].get_or_insert_with(|| (0..prototypes.channels).map(term).sum())
    };
    let within = |axis: usize| {
        let range = found.bounds[axis]..found.bounds[axis + 2];
        let pixels = (0..task.size[axis]).filter(move |&pixel| range.contains(&(pixel as f32)));
        Vec::from_iter(
            pixels.map(|pixel| (pixel, between(pixel, task.size[axis], prototypes.size[axis]))),
        )
    };
    let (columns, mix) = (within(0), |a: f32, b: f32, share: f32| a * (1.0 - share) + b * share);
    for (y, (above, below, down)) in within(1) {
        for &(x, (left, right, across)) in &columns {
            let [upper, lower] =
                [above, below].map(|row| mix(sum(left, row), sum(right, row), across));
            bits[y * task.size[0].div_ceil(32) + x / 32] |=
                u32::from(mix(upper, lower, down) > 0.0) << (x % 32);
        }
    }
}

pub fn decode(task: &Boxes, outputs: &[Vec<f32>], answer: &mut [u32]) {
    let (Boxes { layout, options, .. }, mut candidates) = (task, Vec::new());
    let thresholds = options.table();
    for anchor in 0..layout.anchors {
        let is_fraction =
            layout.labels.is_some_and(|view| at(outputs, view, anchor, 0).fract() != 0.0);
        answer[1] |= u32::from(is_fraction && at(outputs, layout.scores, anchor, 0) > 0.0);
        for (class, score) in scored_classes(layout, outputs, anchor) {
            if score > thresholds[class.min(thresholds.len() - 1)] {
                let bounds = bounds(layout, outputs, anchor, class);
                candidates.push(Found { bounds, score: score.max(0.0) + 0.0, class, anchor });
            }
        }
    }
    let kept = select(layout, options, candidates);
    answer[0] = kept.len() as u32;
    let (rows, masks) = answer.split_at_mut(task.masks_start());
    for (index, (found, row)) in
        kept.iter().zip(rows[HEADER..].chunks_mut(task.row_words())).enumerate()
    {
        row[..4].copy_from_slice(&found.bounds.map(f32::to_bits));
        (row[4], row[5]) = (found.score.to_bits(), found.class as u32);
        for (channel, word) in row[ROW..].iter_mut().enumerate() {
            *word = at(outputs, layout.extras, found.anchor, channel).to_bits();
        }
        if let Some(prototypes) = layout.prototypes {
            mask(task, prototypes, outputs, found, &mut masks[index * task.mask_words()..]);
        }
    }
}
