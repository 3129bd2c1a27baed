//! `StridedSlice`, `Gather` and `GatherV2`.

use super::{Step, integers, lengths, reshape};
use crate::DataType;
use crate::uff::array::{is_float, strides, walk};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

/// "To the end", in a form that survives TensorRT 8's narrowing to 32 bits.
const END: i64 = i32::MAX as i64;

/// The elements that a slice takes from one axis, as ONNX's `Slice` describes them.
#[derive(Clone, Copy)]
struct Range {
    start: i64,
    end: i64,
    step: i64,
    count: Size,
}

impl Range {
    fn whole(size: Size) -> Self {
        Self { start: 0, end: END, step: 1, count: size }
    }

    fn single(size: Size, index: i64) -> Checked<Self> {
        let length = if size.batched { END } else { size.factor };
        ensure!((-length..length).contains(&index), "index {index} is outside the size {size}");
        let start = if index < 0 && !size.batched { index + length } else { index };
        let end = if start == -1 { END } else { start + 1 };
        Ok(Self { start, end, step: 1, count: Size::ONE })
    }

    /// Python's `begin:end:step`.
    fn new(size: Size, begin: Option<Size>, end: Option<Size>, step: i64) -> Checked<Self> {
        ensure!(step != 0, "a stride is 0");
        let to_the_end = |end: Size| end == size || (!end.batched && end.factor >= END);
        if step == 1 && begin.is_none_or(|begin| begin.factor == 0) && end.is_none_or(to_the_end) {
            return Ok(Self::whole(size));
        }
        let (length, step) = (size.known()?, step.clamp(-END, END));
        let (first, last) = if step > 0 { (0, length) } else { (length - 1, -1) };
        let resolve = |bound: Option<Size>, default: i64| -> Checked<i64> {
            let Some(bound) = bound.map(Size::known).transpose()? else { return Ok(default) };
            let bound = if bound < 0 { bound + length } else { bound };
            Ok(bound.clamp(first.min(last), first.max(last)))
        };
        let (start, end) = (resolve(begin, first)?, resolve(end, last)?);
        let count = (((end - start) * step.signum()).max(0) + step.abs() - 1) / step.abs();
        if count == 1 {
            return Self::single(size, start);
        }
        // To ONNX, -1 is the last element and not the place before the first.
        let end = if end < 0 { -length - 1 } else { end };
        Ok(Self { start, end, step, count: Size::fixed(count) })
    }
}

pub(super) fn strided_slice(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x, begin, end, steps]) = (step.node, step.inputs()?);
    let (begin, end) = (integers(&begin, "begin")?, integers(&end, "end")?);
    let (steps, input) = (integers(&steps, "strides")?, x.shape());
    ensure!(
        begin.len() == end.len() && begin.len() == steps.len() && begin.len() <= input.len(),
        "its begin, end and strides must be equally long, and no longer than the shape {}",
        size::show(&input)
    );
    for key in ["ellipsis_mask", "new_axis_mask"] {
        ensure!(node.int(key)?.unwrap_or(0) == 0, "its `{key}` is not part of UFF");
    }
    let masked = |key, axis: usize| node.int(key).map(|mask| mask.unwrap_or(0) >> axis & 1 == 1);
    let mut ranges: Vec<Range> = input.iter().map(|&size| Range::whole(size)).collect();
    let mut shrunk = Vec::new();
    for axis in 0..begin.len() {
        ranges[axis] = if masked("shrink_axis_mask", axis)? {
            shrunk.push(axis);
            Range::single(input[axis], begin[axis].known()?)?
        } else {
            let begin = (!masked("begin_mask", axis)?).then_some(begin[axis]);
            let end = (!masked("end_mask", axis)?).then_some(end[axis]);
            Range::new(input[axis], begin, end, steps[axis].known()?)?
        };
    }
    if shrunk.is_empty() {
        return slice(out, &x, &ranges);
    }
    let sliced = out.aside("Slice", |out| slice(out, &x, &ranges))?;
    Ok(reshape::squeeze(out, &sliced, &shrunk))
}

fn slice(out: &mut Emitter, x: &Operand, ranges: &[Range]) -> Checked<Operand> {
    let shape: Vec<Size> = ranges.iter().map(|range| range.count).collect();
    let flow = match x {
        Operand::Computed(flow) => flow,
        Operand::Constant(array) => {
            let (shape, whole) = (lengths(&shape)?, strides(&array.shape));
            let start = ranges.iter().zip(&whole).map(|(range, by)| range.start * by).sum();
            let steps = ranges.iter().zip(&whole).map(|(range, by)| range.step * by).collect();
            let offsets = walk(&shape, steps, start);
            return array.pick(&shape, offsets, &mut out.budget).map(Operand::Constant);
        }
    };
    let mut lists = [const { Vec::new() }; 4];
    for (stored, &axis) in flow.layout.iter().enumerate() {
        let Range { start, end, step, count } = ranges[axis];
        if count != flow.shape[axis] || step != 1 {
            lists.iter_mut().zip([start, end, stored as i64, step]).for_each(|(to, n)| to.push(n));
        }
    }
    if lists[0].is_empty() {
        return Ok(x.clone());
    }
    let lists = lists.map(|list| out.graph.ints(&list));
    let tensor = out.node("Slice", [flow.tensor].into_iter().chain(lists)).add();
    Flow::new(tensor, flow.data_type, shape, flow.layout.clone()).map(Operand::Computed)
}

pub(super) fn gather(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x, indices] = step.inputs()?;
    let (input, picked) = (x.shape(), indices.shape());
    let axis = size::axis(step.node.int("axis")?.unwrap_or(0), input.len())?;
    ensure!(!is_float(indices.data_type()), "its indices, {:?}, are floats", indices.name());
    let shape = [&input[..axis], &picked, &input[axis + 1..]].concat();

    if let Some(indices) = indices.constant() {
        out.budget.spend(&indices.shape, indices.data_type)?;
        let (indices, size) = (lengths(indices.ints()?)?, input[axis]);
        if let Some(index) = indices.iter().find(|&&i| !size.batched && i as i64 >= size.factor) {
            return Err(format!("index {index} is outside the size {size}"));
        }
        if let Some(array) = x.constant() {
            let rows: usize = array.shape[..axis].iter().product();
            let width: usize = array.shape[axis + 1..].iter().product();
            let length = array.shape[axis];
            let blocks = (0..rows).flat_map(|row| indices.iter().map(move |i| row * length + i));
            let offsets = blocks.flat_map(|block| block * width..(block + 1) * width);
            return array.pick(&lengths(&shape)?, offsets, &mut out.budget).map(Operand::Constant);
        }
    }

    // The indices' axes take the place of the one that they pick from, wherever it is stored.
    let x = out.flow(&x)?;
    let order = indices.computed().map_or(size::identity(picked.len()), |flow| flow.layout.clone());
    let layout = x.layout.iter().flat_map(|&old| match old.cmp(&axis) {
        std::cmp::Ordering::Less => vec![old],
        std::cmp::Ordering::Equal => order.iter().map(|new| axis + new).collect(),
        std::cmp::Ordering::Greater => vec![old + picked.len() - 1],
    });
    let index_type = indices.computed().map(|flow| flow.data_type).filter(|&t| t == DataType::I32);
    let indices = out.place(&indices, &order, index_type.unwrap_or(DataType::I64))?;
    let tensor = out.node("Gather", [x.tensor, indices]).attribute("axis", x.stored_axis(axis));
    Flow::new(tensor.add(), x.data_type, shape, layout.collect()).map(Operand::Computed)
}
