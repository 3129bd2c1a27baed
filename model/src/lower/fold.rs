//! Which nodes become constants.

use super::walk::Walk;
use crate::evaluate::{evaluate, may_evaluate};
use crate::infer::{Fact, Site};
use crate::onnx::{Node, Weight};
use crate::{DataType, Tensor};

/// A node of the source is folded if its result has at most this many elements,
const MOST_ELEMENTS: usize = 1 << 24;
/// or this many, if it is larger than its inputs together,
const MOST_GROWN: usize = 1 << 20;
/// and any node that only repeats its input, if it has at most this many.
const MOST_REPEATED: usize = 1 << 14;

/// The constant that stands for the node's output, if that is known.
pub(super) fn fold(walk: &Walk, node: &Node, is_source: bool) -> Option<String> {
    let state = &mut *walk.state.borrow_mut();
    let ([name], op) = (&node.outputs[..], node.standard_op()) else { return None };
    if op == "Identity" && state.constants.contains_key(node.input(0)?) {
        return Some(node.inputs[0].clone());
    }
    let weight = match node.constant() {
        Some(weight) => weight,
        None if op.is_empty() => return None,
        None => {
            let site = state.facts.site(node);
            let fact = site.infer().0.pop()?;
            let keeps_weights = is_source && walk.settings.keeps_weights;
            let constants = node.inputs.iter().map(|name| match &**name {
                "" => Some(None),
                name => state.constants.get(name).map(Some),
            });
            let computed = constants.collect::<Option<Vec<_>>>().and_then(|inputs| {
                let is_learned = |it: &&Weight| it.data_type().is_float() && elements(it) > 1;
                let stays = keeps_weights && inputs.iter().flatten().any(is_learned);
                compute(site, &fact, &inputs, is_source).filter(|_| !stays)
            });
            let inferred = || {
                let is_safe = !(keeps_weights && fact.data_type.is_float());
                inferred(&fact, walk.settings.target.is_parser()).filter(|_| is_safe)
            };
            Weight::from_tensor(name, computed.or_else(inferred)?)
        }
    };
    state.add_weight(weight);
    Some(name.clone())
}

fn elements(weight: &Weight) -> usize {
    weight.dims.iter().fold(1, |count: usize, &length| count.saturating_mul(length as usize))
}

fn compute(site: Site, fact: &Fact, inputs: &[Option<&Weight>], is_source: bool) -> Option<Tensor> {
    let (op, shape) = (site.node.standard_op(), fact.fixed_shape()?);
    let count = crate::data_type::element_count(&shape)?;
    let grows = count > inputs.iter().flatten().map(|weight| elements(weight)).sum();
    let most = match op {
        "ConstantOfShape" | "Expand" | "Tile" if grows => MOST_REPEATED,
        _ if grows && is_source => MOST_GROWN,
        _ if grows || is_source => MOST_ELEMENTS,
        _ => usize::MAX,
    };
    if count > most || !may_evaluate(op) {
        return None;
    }
    let tensors = inputs.iter().map(|weight| weight.map(Weight::to_tensor).transpose());
    evaluate(site, &tensors.collect::<Result<Vec<_>, _>>().ok()?, fact.data_type, &shape)
}

/// The values that inference has followed, such as the fixed lengths of a dynamic shape.
fn inferred(fact: &Fact, is_for_parser: bool) -> Option<Tensor> {
    let shape = fact.fixed_shape()?;
    let values = match fact.data_type {
        // TensorRT 8 takes every empty constant for one of floats.
        _ if fact.is_empty() && !is_for_parser => Tensor::new(shape, Vec::<u8>::new()),
        DataType::F32 => Tensor::new(shape, fact.floats()?),
        DataType::I32 | DataType::I64 | DataType::Bool => Tensor::new(shape, fact.ints()?),
        _ => return None,
    };
    values.ok()?.rounded(fact.data_type)
}
