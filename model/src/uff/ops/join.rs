//! `Concat`, `Stack` and `Pad`.

use super::{Handover, Next, Step, integers, lengths, reshape};
use crate::import::limits::MAX_ELEMENTS;
use crate::uff::array::{Array, Elements, is_float, strides, walk};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

pub(super) fn concat_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let rank = step.operands.first().ok_or("it has no inputs")?.rank();
    concat(out, &step.operands, step.axis(rank)?)
}

pub(super) fn stack(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let shape = step.operands.first().ok_or("it has no inputs")?.shape();
    let axis = size::axis(step.node.int("axis")?.unwrap_or(0), shape.len() + 1)?;
    let mut parts = Vec::new();
    for part in &step.operands {
        let [first, other] = [&shape, &part.shape()].map(|shape| size::show(shape));
        ensure!(part.shape() == shape, "it cannot stack {first} and {other}");
        parts.push(out.aside("Unsqueeze", |out| reshape::expand_dims(out, part, &[axis]))?);
    }
    concat(out, &parts, axis)
}

/// Joins one or more operands along an axis that the first of them has.
pub(super) fn concat(out: &mut Emitter, parts: &[Operand], axis: usize) -> Checked<Operand> {
    let first = parts[0].shape();
    let mut shape = first.clone();
    for other in parts[1..].iter().map(Operand::shape) {
        let fits = other.len() == first.len()
            && (0..first.len()).all(|at| at == axis || other[at] == first[at]);
        let [first, shown] = [&first, &other].map(|shape| size::show(shape));
        ensure!(fits, "it cannot join {first} and {shown} along axis {axis}");
        shape[axis] = shape[axis].apply("add", other[axis])?;
    }
    let flows = parts.iter().rev().filter_map(Operand::computed);
    let Some(lead) = flows.max_by_key(|flow| !flow.layout.is_sorted()) else {
        let parts: Vec<Array> = parts.iter().filter_map(Operand::constant).cloned().collect();
        return fold_concat(out, &parts, &lengths(&shape)?, axis).map(Operand::Constant);
    };
    let filled = parts.iter().filter(|part| part.constant().is_none_or(|array| array.len() > 0));
    let inputs = filled.map(|part| out.place(part, &lead.layout, lead.data_type));
    let tensor = match inputs.collect::<Checked<Vec<_>>>()?[..] {
        [only] => only,
        ref inputs => out.graph.concat(inputs.iter().copied(), lead.stored_axis(axis)),
    };
    Flow::new(tensor, lead.data_type, shape, lead.layout.clone()).map(Operand::Computed)
}

fn fold_concat(out: &mut Emitter, parts: &[Array], shape: &[usize], axis: usize) -> Checked<Array> {
    let all = Array::chain(parts, &mut out.budget)?;
    let rows: usize = shape[..axis].iter().product();
    let mut start = 0;
    let mut blocks = Vec::new();
    for part in parts {
        blocks.push((start, part.len() / rows));
        start += part.len();
    }
    let offsets = (0..rows).flat_map(|row| {
        blocks
            .iter()
            .flat_map(move |&(start, width)| start + row * width..start + (row + 1) * width)
    });
    all.pick(shape, offsets, &mut out.budget)
}

pub(super) fn pad_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x, amounts] = step.inputs()?;
    let (rank, given) = (x.rank(), amounts.shape());
    let expected = [Size::of(rank), Size::of(2)];
    ensure!(given == expected, "its paddings are {}, not [{rank}, 2]", size::show(&given));
    let amounts = lengths(integers(&amounts, "paddings")?)?;
    ensure!(amounts.iter().all(|&zeros| zeros <= MAX_ELEMENTS), "its paddings are over the limit");
    let pads = amounts.as_chunks().0;

    // A convolution can add a border itself, even an uneven one, and then no layer has to.
    if let Some(Next { node, slot: 0, .. }) = &step.next
        && node.operation == "Conv"
        && node.order(0, rank).is_ok_and(|order| order[..2].iter().all(|&at| pads[at] == [0, 0]))
    {
        step.handover = Some(Handover::Padding(pads.to_vec()));
        return Ok(x);
    }
    pad(out, &x, pads)
}

/// Adds zeros before and after each axis.
pub(super) fn pad(out: &mut Emitter, x: &Operand, pads: &[[usize; 2]]) -> Checked<Operand> {
    if pads.iter().all(|&pad| pad == [0, 0]) {
        return Ok(x.clone());
    }
    let grow = |(size, pad): (Size, &[usize; 2])| size.apply("add", Size::of(pad[0] + pad[1]));
    let shape = x.shape().into_iter().zip(pads).map(grow).collect::<Checked<Vec<_>>>()?;
    let flow = match x {
        Operand::Computed(flow) => flow,
        Operand::Constant(array) => return fold_pad(out, array, pads, &lengths(&shape)?),
    };
    let stored = size::permuted(pads, &flow.layout);
    let ends = (0..2).flat_map(|end| stored.iter().map(move |pad| pad[end] as i64));
    let amounts = out.graph.ints(&ends.collect::<Vec<_>>());
    let tensor = out.node("Pad", [flow.tensor, amounts]).add();
    Flow::new(tensor, flow.data_type, shape, flow.layout.clone()).map(Operand::Computed)
}

fn fold_pad(out: &mut Emitter, x: &Array, pads: &[[usize; 2]], to: &[usize]) -> Checked<Operand> {
    let zero = if is_float(x.data_type) {
        Array::scalar(0.0)
    } else {
        x.with(&[], Elements::Ints(vec![Size::of(0)]))
    };
    let mut offsets = vec![x.len(); out.budget.spend(to, x.data_type)?];
    let steps = strides(to);
    let start = steps.iter().zip(pads).map(|(step, pad)| step * pad[0] as i64).sum();
    walk(&x.shape, steps, start).enumerate().for_each(|(from, to)| offsets[to] = from);
    let with_zero = Array::chain(&[x.clone(), zero], &mut out.budget)?;
    with_zero.pick(to, offsets.into_iter(), &mut out.budget).map(Operand::Constant)
}
