//! Which optimisation profile a run uses.

use super::slot::Slot;
use crate::engine::Port;
use crate::error::{Error, Result, TensorFault};

/// Of the `candidates` that take the bound inputs, the first whose tuned inputs are nearest.
pub(super) fn choose(
    ports: &[Port],
    slots: &[Slot],
    candidates: impl Iterator<Item = usize> + Clone,
) -> Result<usize> {
    let inputs = || ports.iter().zip(slots).filter(|(port, _)| port.is_input);
    let distance =
        |profile| inputs().map(|(port, slot)| distance(port, slot, profile)).sum::<f64>();
    let fitting = candidates.clone().filter(|&at| inputs().all(|input| takes(input, at)));
    let nearest = fitting.min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
    nearest.ok_or_else(|| refusal(inputs(), candidates.collect()))
}

fn takes((port, slot): (&Port, &Slot), profile: usize) -> bool {
    port.ranges[profile].contains(&slot.shape)
        && port.value_ranges.get(profile).is_none_or(|range| range.contains(&slot.values))
}

/// Each difference counts relative to its numbers, so that a long axis does not drown a short one.
fn distance(port: &Port, slot: &Slot, profile: usize) -> f64 {
    let gap = |a: f64, b: f64| (a - b).abs() / (a.abs() + b.abs()).max(1.0);
    let extents = port.ranges[profile].opt.iter().zip(&*slot.shape);
    let values = port.value_ranges.get(profile).into_iter().flat_map(|range| &range.opt);
    let values = values.zip(&slot.values).map(|(&a, &b)| gap(a as f64, b as f64));
    extents.map(|(&a, &b)| gap(a as f64, b as f64)).chain(values).sum()
}

/// Narrows the profiles input by input, and reports the first input that leaves none.
#[cold]
fn refusal<'a>(inputs: impl Iterator<Item = (&'a Port, &'a Slot)>, mut left: Vec<usize>) -> Error {
    for (port, slot) in inputs {
        if left.iter().any(|&profile| takes((port, slot), profile)) {
            left.retain(|&profile| takes((port, slot), profile));
            continue;
        }
        return port.error(if port.value_ranges.is_empty() {
            let allowed = left.iter().map(|&at| (at, port.ranges[at].clone())).collect();
            TensorFault::NoProfile { given: slot.shape.to_vec(), allowed }
        } else {
            let allowed = left.iter().map(|&at| (at, port.value_ranges[at].clone())).collect();
            TensorFault::Values { given: slot.values.clone(), allowed }
        });
    }
    unreachable!("a profile that each input leaves would have been chosen")
}

#[cfg(test)]
mod tests {
    use nvinfer_model::DataType;

    use super::*;
    use crate::shape::{Shape, ValueRange};

    fn ports() -> [Port; 2] {
        let lengths: [[&[usize]; 3]; 3] =
            [[&[1], &[1], &[8]], [&[1], &[8], &[8]], [&[16], &[32], &[64]]];
        let values = [[-1, 4, 9], [-1, 4, 20], [5, 5, 30]].map(|range| range.map(|it| vec![it]));
        let value_ranges = values.map(|[min, opt, max]| ValueRange { min, opt, max }).to_vec();
        let size = Port::input("size", DataType::I32, &[[&[1][..]; 3]; 3]);
        [Port::input("x", DataType::F32, &lengths), Port { value_ranges, ..size }]
    }

    fn chosen(x: usize, size: i64, among: std::ops::Range<usize>) -> Result<usize, String> {
        let mut slots = [Slot::default(), Slot::default()];
        (slots[0].shape, slots[1].shape) = (Shape::new(&[x]).unwrap(), Shape::new(&[1]).unwrap());
        slots[1].values = vec![size];
        choose(&ports(), &slots, among).map_err(|error| error.to_string())
    }

    #[test]
    fn the_nearest_profile_that_fits_is_chosen() {
        let choices = [1, 2, 3, 8, 16, 64].map(|x| chosen(x, 5, 0..3).unwrap());
        assert_eq!(choices, [0, 0, 1, 1, 2, 2]);
        assert_eq!(chosen(1, 10, 0..3), Ok(1));
        assert_eq!(chosen(8, -1, 0..1), Ok(0));
    }

    #[test]
    fn a_refusal_names_the_input_and_the_profiles_that_were_left() {
        let refusal = |x, size, among| chosen(x, size, among).unwrap_err();
        assert_eq!(
            refusal(12, 5, 0..3),
            "tensor \"x\" has the shape [12], and the run can take [1] to [8] in profile 0, \
             or [1] to [8] in profile 1, or [16] to [64] in profile 2"
        );
        assert!(refusal(1, 5, 2..3).ends_with("can take [16] to [64] in profile 2"));
        assert_eq!(
            refusal(16, 4, 0..3),
            "tensor \"size\" holds [4], and the run can take [5] to [30] in profile 2"
        );
    }
}
