use nvinfer_model::{DataType, GraphBuilder, Model, Reference, Tensor, npy};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        hard_forms_match_onnxruntime,
        shapes_may_change_from_run_to_run,
        inputs_are_checked,
        what_cannot_run_is_an_error,
    ]
}

fn hard_forms_match_onnxruntime() -> Outcome {
    let (_folder, cases) = make_cases(include_str!("cases/reference.txt"))?;
    for_each(&cases, |case| {
        let outputs =
            on_reference(&Model::onnx(case.file("onnx"))?, &npy::read_npz(case.file("in.npz"))?)?;
        compare(&outputs, &npy::read_npz(case.file("out.npz"))?, FP32)
    })
}

fn shapes_may_change_from_run_to_run() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::I32, ["n"]);
    let y = graph.op("Add", [x, x]);
    graph.output("y", y);
    let reference = Reference::new(&graph.finish()?)?;
    for length in [2, 5, 5, 0, 2] {
        let outputs = reference.run([("x", &Tensor::vector(vec![length as i32; length]))])?;
        assert_eq!(outputs, [("y".to_owned(), Tensor::vector(vec![2 * length as i32; length]))]);
    }
    Ok(())
}

fn inputs_are_checked() -> Outcome {
    let (reference, image) = (Reference::new(&small_network())?, noise(&[1, 2, 6, 6], 0));
    assert_error(reference.run([]), "input \"image\" is missing");
    assert_error(reference.run([("data", &image)]), "no input named \"data\"; try image");
    assert_error(reference.run([("image", &image), ("image", &image)]), "given twice");
    assert_error(reference.run([("image", &image.cast(DataType::F64)?)]), "must hold f32, not f64");
    assert_error(
        reference.run([("image", &image.reshape([2, 6, 6])?)]),
        "[1, 2, 6, 6], not [2, 6, 6]",
    );
    Ok(())
}

fn what_cannot_run_is_an_error() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2]);
    let y = graph.node("Mystery", [x]).domain("mine").name("first").add();
    // Having the name of a standard operation does not make it one.
    let y = graph.node("Relu", [y]).domain("mine").name("second").add();
    graph.declare(y, DataType::F32, [2]);
    graph.output("y", y);
    assert_error(
        Reference::new(&graph.finish()?),
        "no Mystery (node \"first\"), no Relu (node \"second\")",
    );

    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 1, 2, 2]);
    let y = graph.op("GlobalLpPool", [x]);
    graph.output("y", y);
    assert_error(Reference::new(&graph.finish()?), "it has no GlobalLpPool");

    let mut graph = GraphBuilder::new();
    let (table, at) =
        (graph.constant("table", noise(&[3], 0)), graph.input("at", DataType::I64, [1]));
    let y = graph.op("Gather", [table, at]);
    graph.output("y", y);
    let reference = Reference::new(&graph.finish()?)?;
    assert_error(reference.run([("at", &Tensor::vector(vec![9_i64]))]), "the CPU reference failed");
    assert_eq!(reference.run([("at", &Tensor::vector(vec![2_i64]))])?[0].1.len(), 1);
    Ok(())
}
