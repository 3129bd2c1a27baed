//! The UFF importer.

mod bad_input;
mod corpus;
mod custom;
mod graphs;
mod hazards;
mod operations;
mod properties;

use nvinfer_model::{ImportOptions, Model, Reference, Tensor, UffOrder};
use nvinfer_testkit::uff::{Array, Case};
use nvinfer_testkit::{Outcome, Stop, relative_error};

/// What an importer may differ by from its source framework.
const TOLERANCE: f64 = 1e-4;

const ORDERS: [UffOrder; 2] = [UffOrder::Native, UffOrder::Nchw];

type Named = Vec<(String, Tensor)>;

fn main() {
    let areas = [
        operations::tests(),
        corpus::tests(),
        graphs::tests(),
        custom::tests(),
        hazards::tests(),
        bad_input::tests(),
        properties::tests(),
    ];
    nvinfer_testkit::run(areas.into_iter().flatten().collect())
}

fn tensor(array: &Array) -> Outcome<Tensor> {
    Ok(Tensor::new(array.shape.clone(), array.values.clone())?)
}

fn borrowed(tensors: &Named) -> impl Iterator<Item = (&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
}

fn run(model: &Model, inputs: &Named) -> Outcome<Named> {
    Ok(Reference::new(model)?.run(borrowed(inputs))?)
}

fn count(model: &Model, operation: &str) -> usize {
    model.summary().operations.get(operation).copied().unwrap_or(0)
}

/// Imports a case, and lays out its inputs to match.
fn import(case: &Case, order: UffOrder) -> Outcome<(Model, Named)> {
    let model = Model::from_bytes(case.bytes.clone(), &ImportOptions::new().uff_order(order))?;
    let mut inputs = Named::new();
    for (name, array) in &case.inputs {
        let moves = order == UffOrder::Nchw && !case.channels_first && array.shape.len() >= 4;
        let array = if moves { array.channels_first() } else { array.clone() };
        inputs.push((name.clone(), tensor(&array)?));
    }
    Ok((model, inputs))
}

/// Checks a case's one output: its name, shape and values.
fn check(case: &Case, outputs: &Named) -> Outcome {
    let fail = |what: String| Err(Stop::Fail(format!("{}: {what}", case.name)));
    let [(name, output)] = &outputs[..] else { return fail(format!("{} outputs", outputs.len())) };
    if *name != case.output || output.shape() != case.expected.shape {
        let (shape, expected) = (output.shape(), &case.expected.shape);
        return fail(format!("{name} {shape:?} instead of {} {expected:?}", case.output));
    }
    let error = relative_error(&output.to_f32()?, &case.expected.values);
    if error <= TOLERANCE { Ok(()) } else { fail(format!("the relative error is {error}")) }
}

/// Checks that the model's output is declared with the shape that it has at this batch size.
fn check_declared(model: &Model, shape: &[usize], batch: usize) {
    let outputs = model.outputs();
    let length = |dim: &nvinfer_model::Dim| {
        let text = dim.to_string().replace("batch", &batch.to_string());
        text.split('*').map(|factor| factor.parse::<usize>().unwrap()).product::<usize>()
    };
    assert_eq!(outputs[0].shape().unwrap().iter().map(length).collect::<Vec<_>>(), shape);
}
