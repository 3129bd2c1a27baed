//! The operations that only copy elements.

use super::{along, broadcast, offsets, strides};
use crate::infer::{self, Site};
use crate::{DataType, Tensor};

pub(super) fn evaluate(
    site: Site,
    inputs: &[Option<Tensor>],
    data_type: DataType,
    shape: &[usize],
) -> Option<Tensor> {
    let (node, size) = (site.node, data_type.size()?);
    let input = |index: usize| inputs.get(index)?.as_ref();
    let (data, count) = (input(0)?, shape.iter().product::<usize>());
    let (from, mut steps) = (data.shape(), strides(data.shape()));
    let mut bytes = Vec::with_capacity(count * size);
    // Appends `length` elements of a tensor.
    let mut copy = |tensor: &Tensor, offset: usize, length: usize| {
        let run = tensor.as_bytes().get(offset.checked_mul(size)?..)?.get(..length * size)?;
        (tensor.data_type() == data_type).then(|| bytes.extend_from_slice(run))
    };
    let position = |index: i64, axis: usize| infer::axis(index, *from.get(axis)?).ok();
    match node.standard_op() {
        "ConstantOfShape" => {
            let value = match node.attribute("value") {
                Some(value) => value.tensor.as_ref()?.to_tensor().ok()?,
                None => Tensor::scalar(0_f32),
            };
            (0..count).try_for_each(|_| copy(&value, 0, 1))?;
        }
        "Expand" => broadcast(data, shape)?.try_for_each(|at| copy(data, at, 1))?,
        "Transpose" => {
            let order = site.permutation().ok()?.into_iter().map(|axis| steps[axis]).collect();
            offsets(shape, 0, order).try_for_each(|at| copy(data, at, 1))?;
        }
        "Slice" => {
            let mut start = 0;
            for slice in infer::slices(site).ok()? {
                let (first, length) = slice.range(from[slice.axis] as i64)?;
                start += first as isize * steps[slice.axis];
                steps[slice.axis] *= if length > 1 { slice.step.int()? as isize } else { 0 };
            }
            offsets(shape, start, steps).try_for_each(|at| copy(data, at, 1))?;
        }
        "Tile" => {
            let repeats = input(1)?.integers()?;
            let pairs = repeats.iter().zip(from).flat_map(|(&times, &n)| [times as usize, n]);
            let steps = steps.iter().flat_map(|&step| [0, step]).collect();
            offsets(&pairs.collect::<Vec<_>>(), 0, steps).try_for_each(|at| copy(data, at, 1))?;
        }
        "Concat" => {
            let axis = site.axis(1).ok()?;
            for row in 0..shape[..axis].iter().product() {
                for part in inputs {
                    let part = part.as_ref()?;
                    let length: usize = part.shape()[axis..].iter().product();
                    copy(part, row * length, length)?;
                }
            }
        }
        "Gather" => {
            let (axis, indices) = (site.axis(0).ok()?, input(1)?.integers()?);
            let length = steps[axis] as usize;
            for row in 0..from[..axis].iter().product() {
                for &index in &indices {
                    copy(data, (row * from[axis] + position(index, axis)?) * length, length)?;
                }
            }
        }
        "GatherElements" if shape.len() == from.len() => {
            let axis = site.axis(0).ok()?;
            let step = std::mem::take(&mut steps[axis]) as usize;
            for (base, index) in offsets(shape, 0, steps).zip(input(1)?.integers()?) {
                copy(data, base + position(index, axis)? * step, 1)?;
            }
        }
        "GatherND" if node.int("batch_dims").unwrap_or(0) == 0 => {
            let (starts, length) = blocks(data, input(1)?)?;
            starts.into_iter().try_for_each(|start| copy(data, start, length))?;
        }
        "ScatterND" if node.attribute("reduction").is_none() => {
            copy(data, 0, count)?;
            let (starts, length) = blocks(data, input(1)?)?;
            let mut updates = input(2)?.as_bytes().chunks_exact((length * size).max(1));
            for start in starts {
                bytes
                    .get_mut(start * size..(start + length) * size)
                    .filter(|it| !it.is_empty())?
                    .copy_from_slice(updates.next()?);
            }
        }
        "Where" => {
            let (yes, no, conditions) = (input(1)?, input(2)?, data.as_slice::<bool>().ok()?);
            let both = broadcast(yes, shape)?.zip(broadcast(no, shape)?);
            for (at, (a, b)) in broadcast(data, shape)?.zip(both) {
                if conditions[at] { copy(yes, a, 1)? } else { copy(no, b, 1)? }
            }
        }
        "Trilu" if shape.len() >= 2 => {
            let diagonal = input(1).map_or(Some(0), |k| k.integers()?.pop())?;
            let (zero, rank) = (Tensor::scalar(0_u8).rounded(data_type)?, shape.len());
            for (at, (row, column)) in
                along(shape, rank - 2).zip(along(shape, rank - 1)).enumerate()
            {
                let above = column as i64 - row as i64;
                let kept = if node.int("upper") == Some(0) {
                    above <= diagonal
                } else {
                    above >= diagonal
                };
                if kept { copy(data, at, 1)? } else { copy(&zero, 0, 1)? }
            }
        }
        _ => return None,
    }
    Tensor::from_bytes(data_type, shape, &bytes).ok()
}

/// Where the blocks of `data` start that the rows of `indices` name, and their length.
fn blocks(data: &Tensor, indices: &Tensor) -> Option<(Vec<usize>, usize)> {
    let depth = *indices.shape().last().filter(|&&depth| depth > 0)?;
    let length: usize = data.shape().get(depth..)?.iter().product();
    let start = |row: &[i64]| {
        let step =
            |at: usize, (&index, &n): (&i64, &usize)| Some(at * n + infer::axis(index, n).ok()?);
        Some(row.iter().zip(data.shape()).try_fold(0, step)? * length)
    };
    Some((indices.integers()?.chunks(depth).map(start).collect::<Option<_>>()?, length))
}
