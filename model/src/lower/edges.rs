//! The inputs and outputs of the main graph.

use std::collections::HashSet;

use super::rules::narrow;
use super::target::{NEVER, RTX, Support};
use super::walk::Walk;
use crate::infer::Facts;
use crate::onnx::{Graph, ValueInfo};
use crate::{DataType, Dim};

/// The type that takes the place of one that the target's inputs and outputs cannot have.
fn substitute(walk: &Walk, value: &ValueInfo, role: &str) -> Option<DataType> {
    let (from, target) = (value.data_type(), walk.settings.target);
    let (support, advice) = match from {
        DataType::U8 => (Support::since((8, 5), RTX), "TensorRT before 8.5"),
        DataType::I16 | DataType::U16 => (Support::since(NEVER, NEVER), "TensorRT"),
        _ => return None,
    };
    let to = narrow::carrier_type(from).filter(|_| !target.has(support))?;
    let note = format!("{role} {:?} is {to} now, since {advice} has no {from}", value.name);
    walk.state.borrow_mut().notes.push(note);
    Some(to)
}

/// Changes the types that the target lacks, and gives those inputs with their old types.
pub(super) fn widen_inputs(walk: &Walk, graph: &mut Graph) -> Vec<(String, DataType)> {
    let widen = |input: &mut ValueInfo| {
        let (from, to) = (input.data_type(), substitute(walk, input, "input")?);
        input.set_data_type(to);
        Some((input.name.clone(), from))
    };
    graph.inputs.iter_mut().filter_map(widen).collect()
}

/// Lets the source's nodes see those inputs in their old types.
pub(super) fn narrow_inputs(walk: &Walk, inputs: Vec<(String, DataType)>) {
    for (name, data_type) in inputs {
        walk.alias(&name, narrow::held_in(walk.value(&name), data_type).name());
    }
}

/// The tensor that gives `output` in a type that the target has.
pub(super) fn widen_output(walk: &Walk, output: &mut ValueInfo, tensor: &str) -> String {
    let Some(to) = substitute(walk, output, "output") else { return tensor.to_owned() };
    output.set_data_type(to);
    narrow::carrier(walk.value(tensor)).name()
}

/// Corrects what is stated of the inputs' axes and of the outputs' shapes.
pub(super) fn describe(graph: &mut Graph, facts: &Facts) {
    // TensorRT demands that axes of one name have one length. A name that a tensor has twice is as
    // likely a placeholder as a promise, and `shape` leaves out the known placeholders.
    let mut doubtful = HashSet::new();
    for shape in graph.inputs.iter().filter_map(ValueInfo::shape) {
        let mut seen = HashSet::new();
        doubtful.extend(
            shape.into_iter().filter(|dim| dim.fixed().is_none() && !seen.insert(dim.clone())),
        );
    }
    let plain = |shape: Vec<Dim>| -> Vec<Dim> {
        shape
            .into_iter()
            .map(|dim| if doubtful.contains(&dim) { Dim::Dynamic(None) } else { dim })
            .collect()
    };
    for input in graph.inputs.iter_mut().filter(|input| input.tensor_type().is_some()) {
        input.set_shape(input.shape().map(plain).as_deref());
    }
    for output in graph.outputs.iter_mut().filter(|output| output.tensor_type().is_some()) {
        let clash = |(a, b): (&Dim, &Dim)| a.fixed().zip(b.fixed()).is_some_and(|(a, b)| a != b);
        let shape = match (output.shape(), facts.dims(&output.name)) {
            (Some(stated), Some(found))
                if stated.len() != found.len() || stated.iter().zip(&found).any(clash) =>
            {
                Some(found)
            }
            (stated, found) => stated.or(found),
        };
        output.set_shape(shape.map(plain).as_deref());
    }
}
