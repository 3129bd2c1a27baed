//! `Reduce`, `ArgMax` and `ArgMin`.

use super::{Step, pointwise, reshape};
use crate::DataType;
use crate::uff::Checked;
use crate::uff::array::{Array, Elements, is_float, strides, walk};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::required;
use crate::uff::size::{self, Size};

pub(super) fn reduce(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x]) = (step.node, step.inputs()?);
    let (operation, combine) = match step.function()? {
        "sum" => ("ReduceSum", "add"),
        "mean" => ("ReduceMean", "add"),
        "prod" => ("ReduceProd", "mul"),
        "max" => ("ReduceMax", "max"),
        "min" => ("ReduceMin", "min"),
        other => return Err(format!("its `func` {other:?} is unknown")),
    };
    let named = required("axes", node.ints("axes"))?.iter().map(|&axis| size::axis(axis, x.rank()));
    let mut axes = named.collect::<Checked<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    // Older converters lost `keepdims`. TensorFlow's default is to drop the axes, unless the next
    // node shows that they were kept.
    let needs_them = step.next.as_ref().is_some_and(|next| {
        let layers = ["Conv", "ConvTranspose", "Pool", "BatchNorm", "LRN", "Squeeze"];
        next.slot == 0 && layers.contains(&&*next.node.operation)
    });
    let keep = node.int("keepdims")?.map_or(needs_them, |keep| keep != 0);

    let flow = match &x {
        _ if axes.is_empty() => return Ok(x),
        Operand::Computed(flow) => flow,
        Operand::Constant(array) => {
            let folded = fold(out, array, &axes, combine, operation == "ReduceMean")?;
            let dropped = if keep { &[][..] } else { &axes };
            return Ok(reshape::squeeze(out, &Operand::Constant(folded), dropped));
        }
    };
    let mut stored: Vec<i64> = axes.iter().map(|&axis| flow.stored_axis(axis)).collect();
    stored.sort_unstable();
    // At opset 13, only ReduceSum takes its axes as an input.
    let layer = if operation == "ReduceSum" {
        let stored = out.graph.ints(&stored);
        out.node(operation, [flow.tensor, stored])
    } else {
        out.node(operation, [flow.tensor]).attribute("axes", stored)
    };
    let tensor = layer.attribute("keepdims", keep).add();
    let mut kept = Flow { tensor, ..flow.clone() };
    axes.iter().for_each(|&axis| kept.shape[axis] = Size::ONE);
    Ok(Operand::Computed(if keep { kept } else { kept.without(tensor, &axes) }))
}

/// Combines the elements along `axes` with a `Binary` function, and keeps those axes.
fn fold(out: &mut Emitter, x: &Array, axes: &[usize], combine: &str, mean: bool) -> Checked<Array> {
    out.budget.spend(&x.shape, x.data_type)?;
    let mut shape = x.shape.clone();
    axes.iter().for_each(|&axis| shape[axis] = 1);
    let count: usize = shape.iter().product();
    let divisor = if mean { x.len() / count } else { 1 };
    let targets = walk(&x.shape, strides(&shape), 0);
    // What TensorFlow gives for an empty list.
    let neutral = match combine {
        "add" if !mean => Ok(0_u8),
        "mul" => Ok(1),
        _ => Err(format!("the constant {:?} is empty", x.name)),
    };
    let elements: Elements = if is_float(x.data_type) {
        let ((_, function), mut totals) = (pointwise::arithmetic(combine)?, vec![None; count]);
        for (target, &value) in targets.zip(x.floats()?) {
            totals[target] = Some(totals[target].map_or(value, |total| function(total, value)));
        }
        let finish = |total: Option<f32>| match total {
            Some(total) => Ok(total / divisor as f32),
            None => neutral.clone().map(f32::from),
        };
        totals.into_iter().map(finish).collect::<Checked<_>>()?
    } else {
        let mut totals: Vec<Option<Size>> = vec![None; count];
        for (target, &value) in targets.zip(x.ints()?) {
            totals[target] = Some(totals[target].map_or(Ok(value), |t| t.apply(combine, value))?);
        }
        let finish = |total: Option<Size>| match total {
            Some(total) => total.apply("div", Size::of(divisor)),
            None => neutral.clone().map(|value| Size::fixed(value.into())),
        };
        totals.into_iter().map(finish).collect::<Checked<_>>()?
    };
    Ok(x.with(&shape, elements))
}

pub(super) fn arg_extreme(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    let (axis, x) = (step.axis(x.rank())?, out.flow(&x)?);
    let search = out.node(&step.node.operation, [x.tensor]).attribute("axis", x.stored_axis(axis));
    let wide = search.attribute("keepdims", false).add();
    out.graph.suggest_name(wide, &format!("{}/i64", step.node.id));
    // The file does not keep TensorFlow's `output_type`, and TensorRT 8 has no 64-bit tensors, so
    // this is the one type that is the same everywhere.
    let tensor = out.node("Cast", [wide]).attribute("to", DataType::I32).add();
    Ok(Operand::Computed(Flow { data_type: DataType::I32, ..x.without(tensor, &[axis]) }))
}
