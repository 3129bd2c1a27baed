//! `FullyConnected`, and the flattening that feeds it.

use super::{Handover, Next, Step, lengths};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

pub(super) fn fully_connected(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (node, [x, mut weights]) = (step.node, step.inputs()?);
    if let Some(Handover::Weights(reordered)) = step.received.take() {
        weights = Operand::Constant(reordered);
    }
    let (left, right) = (x.shape(), weights.shape());
    let wrong = || format!("it cannot multiply {} by {}", size::show(&left), size::show(&right));
    ensure!(left.len() == 2 && right.len() == 2, "{}: both must be matrices", wrong());
    let (rows, columns) = (node.order(0, 2)?, node.order(1, 2)?);
    ensure!(left[rows[1]] == right[columns[1]], "{}", wrong());
    let shape = vec![left[rows[0]], right[columns[0]]];

    // Gemm takes either matrix either way round, so neither is moved.
    let as_it_is = |x: &Operand| x.computed().map_or(vec![0, 1], |flow| flow.layout.clone());
    let (x_layout, weights_layout, data_type) = (as_it_is(&x), as_it_is(&weights), x.float_type()?);
    let x = out.place(&x, &x_layout, data_type)?;
    let weights = out.place(&weights, &weights_layout, data_type)?;
    let bias = step.take_bias(out, &shape, 1, data_type)?;
    let tensor = out
        .node("Gemm", [x, weights].into_iter().chain(bias))
        .attribute("transA", x_layout != rows)
        .attribute("transB", weights_layout == columns)
        .add();
    Flow::new(tensor, data_type, shape, vec![0, 1]).map(Operand::Computed)
}

/// Flattens each sample as it is stored, if the only reader is a `FullyConnected` whose weights
/// can be reordered to match. That saves the one transpose left in a classifier.
pub(super) fn flatten_for_next(
    out: &mut Emitter,
    step: &mut Step,
    x: &Operand,
    shape: &[Size],
) -> Checked<Option<Operand>> {
    let Operand::Computed(flow) = x else { return Ok(None) };
    let Some(Next { node, slot: 0, constant: Some(weights) }) = &step.next else { return Ok(None) };
    let rank = flow.shape.len();
    let keeps_rows =
        shape.len() == 2 && flow.layout.first() == Some(&0) && shape[0] == flow.shape[0];
    if !keeps_rows || flow.lies_as(&size::identity(rank)) || node.operation != "FullyConnected" {
        return Ok(None);
    }
    let (Ok(rows), Ok(columns), Ok(sample)) =
        (node.order(0, 2), node.order(1, 2), lengths(&flow.shape[1..]))
    else {
        return Ok(None);
    };
    if rows != [0, 1] || weights.shape.len() != 2 || Size::of(weights.shape[columns[1]]) != shape[1]
    {
        return Ok(None);
    }
    // The units take the place of the batch axis, or come last.
    let units = [weights.shape[columns[0]]];
    let (split, order) = if columns[0] == 0 {
        ([&units, &sample[..]].concat(), flow.layout.clone())
    } else {
        let order = flow.layout[1..].iter().map(|axis| axis - 1).chain([rank - 1]);
        ([&sample[..], &units].concat(), order.collect())
    };
    let reordered = weights.reshaped(&split).transposed(&order, &mut out.budget)?;
    step.handover = Some(Handover::Weights(reordered.reshaped(&weights.shape)));
    let tensor = out.reshape(flow.tensor, shape)?;
    Ok(Some(Operand::Computed(Flow::new(tensor, flow.data_type, shape.into(), vec![0, 1])?)))
}
