//! Operations that change a shape and no value.

use super::{Step, dense, integers, lengths};
use crate::DataType;
use crate::uff::array::{Array, Elements};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::required;
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

pub(super) fn shape(_: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    Ok(Operand::Constant(Array::new(DataType::I32, &[x.rank()], Elements::Ints(x.shape()))))
}

pub(super) fn reshape_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x, asked] = step.inputs()?;
    let (input, asked) = (x.shape(), integers(&asked, "shape")?);
    let wrong = || format!("it cannot reshape {} to {}", size::show(&input), size::show(asked));
    let (mut shape, mut free) = (asked.to_vec(), None);
    for (axis, size) in shape.iter_mut().enumerate() {
        if *size == Size::fixed(0) {
            *size = *input.get(axis).ok_or_else(wrong)?;
        } else if *size == Size::fixed(-1) && free.is_none() {
            (*size, free) = (Size::ONE, Some(axis));
        }
        ensure!(size.factor > 0, "{}", wrong());
    }
    let count = size::product(&input)?;
    if let Some(axis) = free {
        let rest = size::product(&shape).and_then(|others| count.apply("div", others));
        shape[axis] = rest.map_err(|_| wrong())?;
    }
    ensure!(size::product(&shape) == Ok(count), "{}", wrong());
    reshape_step(out, step, &x, &shape)
}

pub(super) fn flatten(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    let input = x.shape();
    let (&rows, sample) = input.split_first().ok_or("its input is a scalar")?;
    reshape_step(out, step, &x, &[rows, size::product(sample)?])
}

fn reshape_step(out: &mut Emitter, step: &mut Step, x: &Operand, to: &[Size]) -> Checked<Operand> {
    dense::flatten_for_next(out, step, x, to)?.map_or_else(|| reshape(out, x, to), Ok)
}

/// The same elements, in TensorFlow's order, under a shape that has as many.
pub(super) fn reshape(out: &mut Emitter, x: &Operand, shape: &[Size]) -> Checked<Operand> {
    size::check(shape)?;
    let flow = match x {
        Operand::Constant(array) => return Ok(Operand::Constant(array.reshaped(&lengths(shape)?))),
        Operand::Computed(flow) if flow.shape == shape => return Ok(x.clone()),
        Operand::Computed(flow) => flow,
    };
    let plain = size::identity(flow.shape.len());
    let tensor = if flow.lies_as(&plain) { flow.tensor } else { out.arrange(flow, &plain)? };
    let tensor = out.reshape(tensor, shape)?;
    Flow::new(tensor, flow.data_type, shape.into(), size::identity(shape.len()))
        .map(Operand::Computed)
}

pub(super) fn transpose_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let ([x], asked) = (step.inputs()?, required("permutation", step.node.ints("permutation"))?);
    let rank = x.rank();
    let order: Vec<usize> = asked.iter().filter_map(|&axis| size::axis(axis, rank).ok()).collect();
    let complete = asked.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    ensure!(complete, "{asked:?} is no permutation of {rank} axes");
    transpose(out, &x, &order)
}

/// Writes no node: the tensor stays as it is, and its axes get other numbers.
pub(super) fn transpose(out: &mut Emitter, x: &Operand, order: &[usize]) -> Checked<Operand> {
    Ok(match x {
        Operand::Constant(array) => Operand::Constant(array.transposed(order, &mut out.budget)?),
        Operand::Computed(flow) => Operand::Computed(Flow {
            shape: size::permuted(&flow.shape, order),
            layout: size::permuted(&size::inverse(order), &flow.layout),
            ..flow.clone()
        }),
    })
}

pub(super) fn squeeze_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let ([x], named) = (step.inputs()?, step.node.ints("axes")?.unwrap_or_default());
    let shape = x.shape();
    let named = named.iter().map(|&axis| size::axis(axis, shape.len()));
    let named = named.collect::<Checked<Vec<_>>>()?;
    if let Some(axis) = named.iter().find(|&&axis| shape[axis] != Size::ONE) {
        return Err(format!("axis {axis} of {} is not of size 1", size::show(&shape)));
    }
    // An unknown batch is never squeezed, as the rank could otherwise change from run to run.
    let goes =
        |axis: &usize| shape[*axis] == Size::ONE && (named.is_empty() || named.contains(axis));
    Ok(squeeze(out, &x, &(0..shape.len()).filter(goes).collect::<Vec<_>>()))
}

/// Removes `axes`, which are of size 1.
pub(super) fn squeeze(out: &mut Emitter, x: &Operand, axes: &[usize]) -> Operand {
    match x {
        _ if axes.is_empty() => x.clone(),
        Operand::Constant(array) => {
            let kept = (0..array.shape.len()).filter(|axis| !axes.contains(axis));
            let shape: Vec<usize> = kept.map(|axis| array.shape[axis]).collect();
            Operand::Constant(array.reshaped(&shape))
        }
        Operand::Computed(flow) => {
            let mut stored: Vec<i64> = axes.iter().map(|&axis| flow.stored_axis(axis)).collect();
            stored.sort_unstable();
            let stored = out.graph.ints(&stored);
            Operand::Computed(flow.without(out.node("Squeeze", [flow.tensor, stored]).add(), axes))
        }
    }
}

pub(super) fn expand_dims_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    expand_dims(out, &x, &[step.axis(x.rank() + 1)?])
}

/// Adds axes of size 1. `axes` ascend, and are their positions in the result.
pub(super) fn expand_dims(out: &mut Emitter, x: &Operand, axes: &[usize]) -> Checked<Operand> {
    let mut shape = x.shape();
    axes.iter().for_each(|&axis| shape.insert(axis, Size::ONE));
    let Some(flow) = x.computed().filter(|_| !axes.is_empty()) else {
        return reshape(out, x, &shape);
    };
    let mut layout = flow.layout.clone();
    for &new in axes {
        // Stored just before the axis that follows it, which turns NCW into NCHW.
        let place = layout.iter().position(|&axis| axis == new).unwrap_or(layout.len());
        layout.iter_mut().filter(|axis| **axis >= new).for_each(|axis| *axis += 1);
        layout.insert(place, new);
    }
    let stored: Vec<usize> = (0..layout.len()).filter(|&at| axes.contains(&layout[at])).collect();
    let stored = out.graph.ints(&size::signed(&stored));
    let tensor = out.node("Unsqueeze", [flow.tensor, stored]).add();
    Flow::new(tensor, flow.data_type, shape, layout).map(Operand::Computed)
}
