//! Layers that move values without changing them.

use super::Tops;
use super::ops::{count, signed};
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};
use crate::import::limits::{MAX_RANK, element_count, shape_text};

pub(super) fn dropout(layer: &mut Layer) -> Tops {
    layer.fields("dropout_param")?.ignore(&["dropout_ratio", "random_seed"]);
    Ok(vec![layer.bottom()?.clone()])
}

pub(super) fn split(layer: &mut Layer) -> Tops {
    Ok(vec![layer.bottom()?.clone(); layer.top_count()])
}

/// `axis`, or the older field that it replaced.
fn axis_or(fields: Fields, older: &str, x: &Blob) -> Result<usize, Fault> {
    ensure!(!(fields.has("axis") && fields.has(older)), "it has both `axis` and `{older}`");
    x.axis(fields.or("axis", fields.or(older, 1)?)?)
}

pub(super) fn concat(layer: &mut Layer) -> Tops {
    let (first, parts) = (layer.first()?, layer.bottoms);
    let axis = axis_or(layer.fields("concat_param")?, "concat_dim", first)?;
    for part in parts {
        let same = |index| index == axis || part.shape[index] == first.shape[index];
        ensure!(
            part.rank() == first.rank() && (0..first.rank()).all(same),
            "its bottoms must differ only in axis {axis}, but are {first} and {part}"
        );
    }
    if parts.len() == 1 {
        return Ok(vec![first.clone()]);
    }
    let mut shape = first.shape.clone();
    shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();

    // SSD joins its prior boxes, and DetectionOutput needs to know them.
    if let Some(known) = parts.iter().map(|part| part.known.as_ref()).collect::<Option<Vec<_>>>() {
        let mut data = Vec::with_capacity(4 * layer.spend(&shape)?);
        let rows = count(&shape[..axis]);
        for (row, part) in (0..rows).flat_map(|row| known.iter().map(move |part| (row, part))) {
            let length = part.data.len() / rows;
            data.extend_from_slice(&part.data[row * length..][..length]);
        }
        return Ok(vec![layer.known(Stored { shape, data: data.into() })]);
    }
    let power = parts.iter().map(|part| part.power * part.shape[axis] as f32).sum::<f32>();
    let power = power / shape[axis] as f32;
    let y = layer.graph.concat(parts.iter().map(|part| part.value), axis as i64);
    Ok(vec![Blob::new(y, shape).with_power(power)])
}

pub(super) fn slice(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("slice_param")?);
    let axis = axis_or(fields, "slice_dim", x)?;
    let (length, tops) = (x.shape[axis], layer.top_count());
    let mut points: Vec<usize> = fields.all("slice_point")?;
    if points.is_empty() {
        ensure!(length.is_multiple_of(tops), "{tops} tops do not divide axis {axis} of {x}");
        points = (1..tops).map(|index| index * (length / tops)).collect();
    }
    ensure!(points.len() + 1 == tops, "it has {tops} tops but {} `slice_point`", points.len());
    let bounds = [&[0], &points[..], &[length]].concat();
    ensure!(
        bounds.is_sorted_by(|a, b| a < b),
        "its slice points must rise, and lie inside axis {axis} of {x}"
    );
    if tops == 1 {
        return Ok(vec![x.clone()]);
    }
    let sizes: Vec<_> = bounds.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let split = layer.graph.ints(&signed(&sizes));
    let node = layer.graph.node("Split", [x.value, split]).attribute("axis", axis as i64);
    let part = |(value, size)| {
        let mut part = x.like(value);
        part.shape[axis] = size;
        part
    };
    Ok(node.add_outputs(tops).into_iter().zip(sizes).map(part).collect())
}

pub(super) fn crop(layer: &mut Layer) -> Tops {
    let ([x, reference], fields) = (layer.exactly()?, layer.fields("crop_param")?);
    ensure!(reference.rank() >= x.rank(), "its bottoms, {x} and {reference}, differ in axes");
    let first = x.axis(fields.or("axis", 2)?)?;
    let offsets: Vec<usize> = fields.all("offset")?;
    let (given, axes) = (offsets.len(), x.rank() - first);
    ensure!(given <= 1 || given == axes, "it has {given} `offset` for {axes} axes");
    let mut ranges = Vec::new();
    for axis in first..x.rank() {
        let start = offsets.get(axis - first).or(offsets.first()).copied().unwrap_or(0);
        let end = start + reference.shape[axis];
        ensure!(
            end <= x.shape[axis],
            "{reference} at offset {start} does not fit axis {axis} of {x}"
        );
        ranges.push((axis, start..end));
    }
    Ok(vec![layer.slice(x, &ranges)])
}

pub(super) fn flatten(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("flatten_param")?);
    let (first, last) = (x.axis(fields.or("axis", 1)?)?, x.axis(fields.or("end_axis", -1)?)?);
    ensure!(first <= last, "`axis` lies after `end_axis` in the shape {x}");
    let shape = [&x.shape[..first], &[count(&x.shape[first..=last])], &x.shape[last + 1..]];
    Ok(vec![layer.reshape(x, &shape.concat())])
}

pub(super) fn reshape(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("reshape_param")?);
    let dims: Vec<i64> = fields.message("shape")?.all("dim")?;
    ensure!(dims.len() <= MAX_RANK, "its shape is over the limit of {MAX_RANK} axes");
    let (axis, axes, rank) = (fields.or("axis", 0)?, fields.or("num_axes", -1)?, x.rank() as i64);
    let start = if axis < 0 { rank + 1 + axis } else { axis };
    let end = if axes == -1 { rank } else { start + axes };
    ensure!(0 <= start && start <= end && end <= rank, "its axes do not lie in the shape {x}");
    let (start, end) = (start as usize, end as usize);

    let misfit = || format!("it cannot give {x} the shape {}", shape_text(&dims));
    let (mut shape, mut free) = (x.shape[..start].to_vec(), None);
    for (axis, &dim) in (start..).zip(&dims) {
        shape.push(match dim {
            0 => *x.shape.get(axis).ok_or_else(misfit)?,
            -1 if free.replace(axis).is_none() => 1,
            _ => usize::try_from(dim).map_err(|_| misfit())?,
        });
    }
    shape.extend(&x.shape[end..]);
    let (total, fixed) = (count(&x.shape), element_count(&shape)?);
    if let Some(free) = free {
        shape[free] = total / fixed;
    }
    ensure!(count(&shape) == total, "{}", misfit());
    if shape.first() == x.shape.first() || free == Some(0) {
        return Ok(vec![layer.reshape(x, &shape)]);
    }
    // The batch moves into another axis, so the target stays as the file has it.
    let mut target = signed(&shape);
    free.into_iter().for_each(|free| target[free] = -1);
    Ok(vec![x.reshaped(layer.graph.reshape(x.value, &target), shape)])
}

pub(super) fn tile(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("tile_param")?);
    let (axis, tiles) = (x.axis(fields.or("axis", 1)?)?, fields.positive("tiles", None)?);
    let (mut shape, mut repeats) = (x.shape.clone(), vec![1; x.rank()]);
    (shape[axis], repeats[axis]) = (shape[axis].saturating_mul(tiles), tiles as i64);
    let repeats = layer.graph.ints(&repeats);
    Ok(vec![x.reshaped(layer.graph.op("Tile", [x.value, repeats]), shape)])
}

/// SSD's transposition. Axes that it does not list follow in their own order.
pub(super) fn permute(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let mut order = Vec::new();
    for axis in layer.fields("permute_param")?.all::<usize>("order")? {
        ensure!(axis < x.rank(), "there is no axis {axis} in the shape {x}");
        ensure!(!order.contains(&axis), "`order` lists axis {axis} twice");
        order.push(axis);
    }
    let others: Vec<_> = (0..x.rank()).filter(|axis| !order.contains(axis)).collect();
    order.extend(others);
    if order.is_sorted() {
        return Ok(vec![x.clone()]);
    }
    let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis]).collect();
    Ok(vec![x.reshaped(layer.graph.transpose(x.value, &order), shape)])
}

pub(super) fn shuffle_channel(layer: &mut Layer) -> Tops {
    let x = layer.bottom()?;
    let groups = layer.fields("shuffle_channel_param")?.positive("group", Some(1))?;
    let channels = x.shape[x.axis(1)?];
    ensure!(channels.is_multiple_of(groups), "{groups} groups do not divide {channels} channels");
    let (batch, each, pixels) = (x.shape[0], channels / groups, count(&x.shape[2..]));
    let grouped = layer.prepare(|layer| layer.reshape(x, &[batch, groups, each, pixels]));
    let swapped = layer.graph.transpose(grouped.value, &[0, 2, 1, 3]);
    Ok(vec![layer.reshape(&x.reshaped(swapped, [batch, each, groups, pixels]), &x.shape)])
}
