//! Keeps tract's optimiser from the rewrites that it gets wrong.

use tract_onnx::tract_core::internal::*;
use tract_onnx::tract_core::ops::array::StridedSlice;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::cast::Cast;
use tract_onnx::tract_core::ops::cnn::Conv;
use tract_onnx::tract_core::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_core::ops::logic::IfThenElse;
use tract_onnx::tract_core::ops::math::{Div, Mul, Sub};
use tract_onnx::tract_core::ops::scan::Scan;
use tract_onnx::tract_core::optim::Optimizer;

use super::exact;

/// Puts a barrier before each input across which the optimiser must not work, and replaces the
/// operations that it would make inexact.
pub(super) fn guard(graph: &mut TypedModel, is_rough: bool) -> TractResult<()> {
    for id in 0..graph.nodes().len() {
        let is_integer = graph.node(id).outputs.iter().all(|it| it.fact.datum_type.is_integer());
        let op = &mut graph.node_mut(id).op;
        if let Some(scan) = op.downcast_mut::<Scan>() {
            guard(&mut scan.body, is_rough)?;
        } else if let Some(choice) = op.downcast_mut::<IfThenElse>() {
            guard(&mut choice.then_body, is_rough)?;
            guard(&mut choice.else_body, is_rough)?;
        } else if let Some(ElementWiseOp(function, _)) = op.downcast_mut().filter(|_| !is_rough) {
            // As inside a recurrent layer.
            *function = exact::named(&function.name()).unwrap_or_else(|| function.clone());
        } else if let Some(binary) = op.downcast_ref::<TypedBinOp>()
            && (binary.0.is::<Div>() || binary.0.is::<Mul>() && is_integer)
        {
            *op = Box::new(Opaque(binary.clone()));
        }
        let node = graph.node(id);
        // Casts to FP16 and back are both merged into a product's kernel, which then rounds nothing.
        let widens =
            node.op_is::<Cast>() && graph.outlet_fact(node.inputs[0])?.datum_type == DatumType::F16;
        let Some(slot) = input_at_risk(node).or(widens.then_some(0)) else { continue };
        let (name, data) = (format!("{}.barrier", node.name), node.inputs[slot]);
        if graph.outlet_fact(data)?.konst.is_none() {
            let name = graph.unique_name(name).into_owned();
            let guarded = graph.wire_node(name, Barrier, &[data])?;
            graph.add_edge(guarded[0], InletId::new(id, slot))?;
        }
    }
    Ok(())
}

/// Runs tract's declutter passes, with constant folding added before the last one, `ChangeAxes`. Otherwise
/// that pass fails on the reshapes that are left when an `Add` is merged into a convolution's bias.
pub(super) fn simplify(graph: &mut TypedModel) -> TractResult<()> {
    let mut optimizer = Optimizer::declutter();
    optimizer.add_pass(optimizer.passes.len() - 1, Optimizer::prop_consts().passes.remove(0));
    optimizer.optimize(graph)
}

fn input_at_risk(node: &TypedNode) -> Option<usize> {
    // The stride of a slice or a 1x1 convolution is moved above whatever comes before. Above a
    // softmax over the same axis the result is wrong, and above a new axis the optimiser fails.
    let strided = |conv: &Conv| conv.pool_spec.strides().iter().any(|&stride| stride > 1);
    if node.op_is::<StridedSlice>() || node.op_as().is_some_and(strided) {
        return Some(0);
    }
    // `c - conv(x)` is merged into weights that compute something else.
    node.op_as().is_some_and(|binary: &TypedBinOp| binary.0.is::<Sub>()).then_some(1)
}

/// Arithmetic that the optimiser cannot see into. It would turn a division into a product with the
/// reciprocal, which rounds otherwise, and a product of integers into a square, which it lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Opaque(TypedBinOp);

impl Op for Opaque {
    fn name(&self) -> StaticName {
        "Opaque".into()
    }

    op_as_typed_op!();
}

impl EvalOp for Opaque {
    op_out_of_plan!();

    fn eval(&self, context: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        self.0.eval(context, inputs)
    }
}

impl TypedOp for Opaque {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        self.0.output_facts(inputs)
    }

    as_op!();
}

/// Passes a tensor on, without telling the optimiser that it does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Barrier;

impl Op for Barrier {
    fn name(&self) -> StaticName {
        "Barrier".into()
    }

    op_as_typed_op!();
}

impl EvalOp for Barrier {
    op_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        Ok(inputs)
    }
}

impl TypedOp for Barrier {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(tvec!(inputs[0].clone()))
    }

    as_op!();
}
