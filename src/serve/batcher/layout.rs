//! The shapes that a batcher runs, and the copying of rows into and out of a batch.

use nvinfer_model::{DataType, Tensor};

use crate::error::{Result, TensorFault, invalid};
use crate::shape::ShapeRange;

pub(super) struct InputLayout {
    pub name: String,
    pub data_type: DataType,
    pub range: ShapeRange,
    /// The axes that are padded, and the bytes of the element that pads them.
    pub padded: Vec<usize>,
    pub filler: Vec<u8>,
}

pub(super) struct OutputLayout {
    pub name: String,
    pub data_type: DataType,
    /// The axes that have the padded length, and are cut back.
    pub padded: Vec<usize>,
}

pub(super) struct Layout {
    pub inputs: Vec<InputLayout>,
    pub outputs: Vec<OutputLayout>,
    /// In rising order, as are the lengths. With no padded axis, the only length is 0.
    pub batch_sizes: Vec<usize>,
    pub lengths: Vec<usize>,
    pub allows_nan: bool,
}

/// A request's inputs, in the engine's order.
pub(super) struct Request {
    pub inputs: Vec<Tensor>,
    pub rows: usize,
    /// Along the padded axis.
    pub length: usize,
}

/// The sizes from `least` to `most` that double, with `most` itself. From `finer` on, the sizes
/// halfway between are added.
pub(super) fn ladder(least: usize, most: usize, finer: usize) -> Vec<usize> {
    let doubling = std::iter::successors(Some(1_usize), |size| size.checked_mul(2));
    let steps =
        doubling.flat_map(|size| [size, if size >= finer { size + size / 2 } else { size }]);
    let mut sizes = Vec::from_iter(steps.take_while(|&it| it < most).filter(|&it| it >= least));
    sizes.push(most);
    sizes.dedup();
    sizes
}

/// The first of `sizes` that holds `needed`, which is at most the last.
pub(super) fn round_up(sizes: &[usize], needed: usize) -> usize {
    sizes[sizes.partition_point(|&size| size < needed)]
}

impl Layout {
    pub fn most_rows(&self) -> usize {
        self.batch_sizes[self.batch_sizes.len() - 1]
    }

    /// Refuses what would fail a batch, so that it fails alone.
    pub fn request(&self, mut given: Vec<(String, Tensor)>) -> Result<Request> {
        let (mut inputs, mut rows, mut length) = (Vec::with_capacity(given.len()), None, None);
        for input in &self.inputs {
            let at = given.iter().position(|(name, _)| *name == input.name);
            let at = at.ok_or_else(|| {
                self.stranger(&given).unwrap_or(TensorFault::Missing.of(&input.name))
            })?;
            let (_, tensor) = given.swap_remove(at);
            // Before version 10, TensorRT takes a model's 64-bit integers as 32-bit ones.
            let tensor = match (tensor.data_type(), input.data_type) {
                (DataType::I64, DataType::I32) => tensor.cast(DataType::I32)?,
                (given, expected) if given == expected => tensor,
                (given, expected) => {
                    return Err(TensorFault::Type { expected, given }.of(&input.name));
                }
            };
            let (shape, ShapeRange { min, max, .. }) = (tensor.shape(), &input.range);
            let fits = |(axis, &size): (usize, &usize)| match axis {
                0 => size > 0,
                _ if input.padded.contains(&axis) => {
                    (1..=self.lengths[self.lengths.len() - 1]).contains(&size)
                }
                _ => (min[axis]..=max[axis]).contains(&size),
            };
            if shape.len() != max.len() || !shape.iter().enumerate().all(fits) {
                let mut allowed = Box::new(input.range.clone());
                input
                    .padded
                    .iter()
                    .for_each(|&axis| allowed.max[axis] = self.lengths[self.lengths.len() - 1]);
                return Err(TensorFault::Shape { given: shape.to_vec(), allowed }.of(&input.name));
            }
            let agrees = *rows.get_or_insert(shape[0]) == shape[0]
                && input
                    .padded
                    .iter()
                    .all(|&axis| *length.get_or_insert(shape[axis]) == shape[axis]);
            if !agrees {
                let reason = format!(
                    "{:?} is {shape:?}, which differs from the other inputs in its rows or its length",
                    input.name
                );
                return invalid("request", reason);
            }
            inputs.push(tensor);
        }
        match given.first() {
            Some((name, _)) => Err(self.stranger(&given).unwrap_or(TensorFault::Repeated.of(name))),
            None => Ok(Request { inputs, rows: rows.unwrap_or(0), length: length.unwrap_or(0) }),
        }
    }

    /// The error for the first name that is no input's.
    fn stranger(&self, given: &[(String, Tensor)]) -> Option<crate::error::Error> {
        let (name, _) =
            given.iter().find(|(name, _)| self.inputs.iter().all(|it| it.name != *name))?;
        let known = self.inputs.iter().map(|it| it.name.clone()).collect();
        Some(TensorFault::Unknown { role: "input", known }.of(name))
    }

    /// Whether two requests differ only in their rows and along the padded axis.
    pub fn can_join(&self, a: &Request, b: &Request) -> bool {
        self.inputs.iter().zip(a.inputs.iter().zip(&b.inputs)).all(|(input, (a, b))| {
            let mut pairs = a.shape().iter().zip(b.shape()).enumerate().skip(1);
            pairs.all(|(axis, (a, b))| a == b || input.padded.contains(&axis))
        })
    }
}

/// `shape` with so many rows, and `length` along each of the `padded` axes.
pub(super) fn resized(shape: &[usize], rows: usize, padded: &[usize], length: usize) -> Vec<usize> {
    let size = |(axis, &own)| {
        if axis == 0 {
            rows
        } else if padded.contains(&axis) {
            length
        } else {
            own
        }
    };
    shape.iter().enumerate().map(size).collect()
}

/// Copies what two row-major blocks have in common, from the corner on. Their first axes are equal.
pub(super) fn copy_corner(to: &mut [u8], to_shape: &[usize], from: &[u8], from_shape: &[usize]) {
    if to.is_empty() || from.is_empty() {
        return;
    }
    if to_shape[1..] == from_shape[1..] {
        let common = to.len().min(from.len());
        return to[..common].copy_from_slice(&from[..common]);
    }
    let (to_step, from_step) = (to.len() / to_shape[0], from.len() / from_shape[0]);
    for (to, from) in to.chunks_exact_mut(to_step).zip(from.chunks_exact(from_step)) {
        copy_corner(to, &to_shape[1..], from, &from_shape[1..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ladder_ends_at_its_bound() {
        assert_eq!(ladder(1, 32, usize::MAX), [1, 2, 4, 8, 16, 32]);
        assert_eq!(ladder(16, 128, 32), [16, 32, 48, 64, 96, 128]);
        assert_eq!(ladder(3, 6, usize::MAX), [4, 6]);
        assert_eq!(ladder(16, 5, 32), [5]);
    }

    #[test]
    fn a_corner_is_copied_along_several_axes() {
        let mut padded = [0; 9];
        copy_corner(&mut padded, &[1, 3, 3], &[1, 2, 3, 4], &[1, 2, 2]);
        assert_eq!(padded, [1, 2, 0, 3, 4, 0, 0, 0, 0]);
        let mut cut = [0; 4];
        copy_corner(&mut cut, &[1, 2, 2], &padded, &[1, 3, 3]);
        assert_eq!(cut, [1, 2, 3, 4]);
    }
}
