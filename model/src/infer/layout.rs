//! The shapes given by operations that move or make elements.

use super::shapes::{broadcast, mismatch};
use super::{Gap, MAX_RANK, Num, Rule, Shape, Site, axis, known};
use crate::info::show_shape;

pub(super) fn infer(site: Site) -> Rule<Shape> {
    let node = site.node;
    Ok(match node.standard_op() {
        "Shape" => vec![(measured(site)?.len() as i64).into()],
        "Size" => Vec::new(),
        "ConstantOfShape" => operand(site, 0)?,
        "Expand" => broadcast(site.shape(0)?, &operand(site, 1)?)?,
        "Reshape" => {
            let literal_zero = node.int("allowzero") == Some(1);
            reshaped(site.input(0).shape.as_deref(), &operand(site, 1)?, literal_zero)?
        }
        "Flatten" => {
            let shape = site.shape(0)?;
            let whole = node.int("axis").unwrap_or(1) == shape.len() as i64;
            let (rows, columns) = shape.split_at(if whole { shape.len() } else { site.axis(1)? });
            vec![Num::product(rows), Num::product(columns)]
        }
        "Squeeze" => squeeze(site)?,
        "Unsqueeze" => {
            let (mut dims, axes) = (site.shape(0)?.iter(), known(site.list("axes", 1)?)?);
            let rank = dims.len() + axes.len();
            let axes = axes.into_iter().map(|one| axis(one, rank)).collect::<Rule<Vec<_>>>()?;
            let dim = |i| if axes.contains(&i) { Some(1.into()) } else { dims.next().cloned() };
            known((0..rank).map(dim).collect())?
        }
        "Transpose" => {
            let shape = site.shape(0)?;
            site.permutation()?.into_iter().map(|axis| shape[axis].clone()).collect()
        }
        "Concat" => concat(site)?,
        "Slice" => {
            let mut shape = site.shape(0)?.to_vec();
            for slice in slices(site)? {
                shape[slice.axis] = slice.length(&shape[slice.axis]);
            }
            shape
        }
        "Gather" => {
            let (data, axis) = (site.shape(0)?, site.axis(0)?);
            [&data[..axis], site.shape(1)?, &data[axis + 1..]].concat()
        }
        "GatherElements" => site.shape(1)?.to_vec(),
        "GatherND" => {
            let (depth, places) = known(site.shape(1)?.split_last())?;
            let skipped = known(depth.int())?.saturating_add(node.int("batch_dims").unwrap_or(0));
            [places, known(site.shape(0)?.get(skipped as usize..))?].concat()
        }
        "CenterCropPad" => {
            let mut shape = site.shape(0)?.to_vec();
            site.axes(usize::MAX)?
                .into_iter()
                .zip(operand(site, 1)?)
                .for_each(|(axis, size)| shape[axis] = size);
            shape
        }
        "AffineGrid" => match &operand(site, 1)?[..] {
            [batch, _, sizes @ ..] => {
                [std::slice::from_ref(batch), sizes, &[(sizes.len() as i64).into()]].concat()
            }
            _ => return Err(Gap::Unknown),
        },
        "OneHot" => {
            let mut shape = site.shape(0)?.to_vec();
            let depth = site.input(1).values.as_ref().and_then(|values| values.first().cloned());
            let axis = axis(node.int("axis").unwrap_or(-1), shape.len() + 1)?;
            shape.insert(axis, depth.unwrap_or(Num::Unknown));
            shape
        }
        "RandomNormal" | "RandomUniform" => {
            known(node.ints("shape"))?.iter().map(|&length| length.into()).collect()
        }
        "Pad" => pad(site)?,
        "Tile" => {
            let (shape, repeats) = (site.shape(0)?, operand(site, 1)?);
            known((shape.len() == repeats.len()).then_some(()))?;
            shape.iter().zip(&repeats).map(|(dim, repeat)| dim.times(repeat)).collect()
        }
        op @ ("DepthToSpace" | "SpaceToDepth") => {
            let [n, c, h, w] = site.shape(0)? else { return Err(Gap::Unknown) };
            let block = Num::from(known(node.int("blocksize"))?);
            let (area, part) =
                (block.times(&block), |a: &Num, b| a.over(b).unwrap_or(Num::Unknown));
            if op == "DepthToSpace" {
                vec![n.clone(), part(c, &area), h.times(&block), w.times(&block)]
            } else {
                vec![n.clone(), c.times(&area), part(h, &block), part(w, &block)]
            }
        }
        "Range" => {
            let scalar = |index| site.input(index).values.as_ref()?.first();
            let count = || {
                let span = scalar(1)?.plus(&scalar(0)?.times(&(-1).into()));
                let rounded = || Some(Num::real((span.float()? / scalar(2)?.float()?).ceil()));
                span.over(scalar(2)?).or_else(rounded)
            };
            let count = count().unwrap_or(Num::Unknown);
            vec![count.int().map_or(count, |count| count.max(0).into())]
        }
        _ => return Err(Gap::Unknown),
    })
}

/// The lengths that a `Shape` node gives.
pub(super) fn measured<'a>(site: Site<'a>) -> Rule<&'a [Num]> {
    let shape = site.shape(0)?;
    let rank = shape.len() as i64;
    let bound = |name, default| {
        let index = site.node.int(name).unwrap_or(default);
        (if index < 0 { index + rank } else { index }).clamp(0, rank) as usize
    };
    Ok(shape.get(bound("start", 0)..bound("end", rank)).unwrap_or_default())
}

/// An input that is a list of lengths, of which at least their number is known.
fn operand(site: Site, index: usize) -> Rule<Shape> {
    if let Some(values) = &site.input(index).values {
        return Ok(values.clone());
    }
    let count = Num::product(site.shape(index)?).int().filter(|&count| count <= MAX_RANK as i64);
    Ok(vec![Num::Unknown; known(count)? as usize])
}

/// The shape that a `Reshape` to `target` gives.
pub(crate) fn reshaped(input: Option<&[Num]>, target: &[Num], literal_zero: bool) -> Rule<Shape> {
    let mut shape = target.to_vec();
    for (axis, dim) in shape.iter_mut().enumerate().filter(|(_, dim)| dim.is(0) && !literal_zero) {
        *dim = input.and_then(|input| input.get(axis)).cloned().unwrap_or(Num::Unknown);
    }
    let total = input.map_or(Num::Unknown, Num::product);
    let free = shape.iter().position(|dim| dim.is(-1));
    if let Some(free) = free {
        shape[free] = 1.into();
    }
    let rest = Num::product(&shape);
    let fits = match free {
        Some(free) => {
            shape[free] = total.over(&rest).unwrap_or(Num::Unknown);
            total.int().zip(rest.int()).is_none_or(|_| shape[free].int().is_some())
        }
        None => !total.differs(&rest),
    };
    if fits {
        return Ok(shape);
    }
    let (from, to) = (show_shape(input.unwrap_or_default()), show_shape(target));
    Err(Gap::Conflict(format!("cannot reshape {from} to {to}")))
}

fn squeeze(site: Site) -> Rule<Shape> {
    let shape = site.shape(0)?;
    if site.list("axes", 1)?.is_none_or(|axes| axes.is_empty()) {
        // A dynamic axis goes or stays according to its length.
        known(shape.iter().all(|dim| dim.int().is_some()).then_some(()))?;
        return Ok(shape.iter().filter(|dim| !dim.is(1)).cloned().collect());
    }
    let axes = site.axes(1)?;
    if axes.iter().any(|&axis| shape[axis].differs(&1.into())) {
        return Err(Gap::Conflict(format!("cannot drop axes {axes:?} of {}", show_shape(shape))));
    }
    Ok((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|i| shape[i].clone()).collect())
}

fn concat(site: Site) -> Rule<Shape> {
    let (mut shape, along) = (site.shape(0)?.to_vec(), site.axis(1)?);
    for index in 1..site.node.inputs.len() {
        let part = site.shape(index)?;
        let clashes = |axis: usize| axis != along && shape[axis].differs(&part[axis]);
        if part.len() != shape.len() || (0..part.len()).any(clashes) {
            return Err(mismatch("join", &shape, part));
        }
        for (axis, (dim, other)) in shape.iter_mut().zip(part).enumerate() {
            if axis == along {
                *dim = dim.plus(other);
            } else if other.int().is_some() {
                *dim = other.clone();
            }
        }
    }
    Ok(shape)
}

pub(super) fn split(site: Site) -> Rule<Vec<Shape>> {
    let (shape, axis, count) = (site.shape(0)?, site.axis(0)?, site.node.outputs.len() as i64);
    let lengths: Vec<Num> = match (site.list("split", 1), shape[axis].int()) {
        (Ok(Some(lengths)), _) => lengths.into_iter().map(Num::from).collect(),
        (Ok(None), Some(total)) if count > 0 => {
            let each = total / count + i64::from(total % count != 0);
            (0..count)
                .map(|i| each.min(total.saturating_sub(each.saturating_mul(i))).into())
                .collect()
        }
        (Ok(None), None) => {
            vec![shape[axis].over(&count.into()).unwrap_or(Num::Unknown); count as usize]
        }
        _ => vec![Num::Unknown; count as usize],
    };
    if lengths.iter().fold(Num::from(0), |sum, length| sum.plus(length)).differs(&shape[axis]) {
        return Err(mismatch("match the shape and the parts", shape, &lengths));
    }
    let part = |length| [&shape[..axis], &[length], &shape[axis + 1..]].concat();
    Ok(lengths.into_iter().map(part).collect())
}

fn pad(site: Site) -> Rule<Shape> {
    let (mut shape, axes) = (site.shape(0)?.to_vec(), site.axes(3)?);
    let pads = site.list("pads", 1).ok().flatten().filter(|pads| pads.len() == 2 * axes.len());
    for (index, &axis) in axes.iter().enumerate() {
        let added =
            pads.as_ref().and_then(|pads| pads[index].checked_add(pads[index + axes.len()]));
        shape[axis] = shape[axis].plus(&added.into());
    }
    Ok(shape)
}

/// What a `Slice` takes from one axis.
pub(crate) struct Slice {
    pub(crate) axis: usize,
    start: Num,
    end: Num,
    pub(crate) step: Num,
}

impl Slice {
    /// The first index and the number of elements that it takes from a fixed axis.
    pub(crate) fn range(&self, length: i64) -> Option<(i64, i64)> {
        let step = self.step.int().filter(|&step| step != 0)?;
        let index = |bound: &Num, low: i64, high: i64| {
            let index = bound.int()?;
            Some((if index < 0 { index + length } else { index }).max(low).min(high))
        };
        let (start, end) = if step > 0 {
            (index(&self.start, 0, length)?, index(&self.end, 0, length)?)
        } else {
            (index(&self.start, 0, length - 1)?, index(&self.end, -1, length - 1)?)
        };
        let span = ((end - start) * step.signum()).max(0) as u64;
        Some((start, span.div_ceil(step.unsigned_abs()) as i64))
    }

    pub(crate) fn length(&self, dim: &Num) -> Num {
        if let Some((_, count)) = dim.int().and_then(|length| self.range(length)) {
            return count.into();
        }
        let to_end = self.end.same(dim) || self.end.int() >= Some(i32::MAX.into());
        if self.start.is(0) && to_end && self.step.is(1) { dim.clone() } else { Num::Unknown }
    }
}

pub(crate) fn slices(site: Site) -> Rule<Vec<Slice>> {
    let list = |attribute, index| match site.node.ints(attribute) {
        Some(list) => Ok(list.iter().map(|&value| value.into()).collect()),
        None => operand(site, index),
    };
    let (starts, ends, rank) = (list("starts", 1)?, list("ends", 2)?, site.shape(0)?.len());
    let axes = site.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let stepped = site.node.input(4).is_some();
    let steps = if stepped { operand(site, 4)? } else { vec![1.into(); starts.len()] };
    known(([ends.len(), axes.len(), steps.len()] == [starts.len(); 3]).then_some(()))?;
    let parts = axes.into_iter().zip(starts).zip(ends).zip(steps);
    parts
        .map(|(((a, start), end), step)| Ok(Slice { axis: axis(a, rank)?, start, end, step }))
        .collect()
}
