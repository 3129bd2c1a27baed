//! Joining models, and telling whether samples affect one another.

use nvinfer_model::{DataType, Dim, GraphBuilder, Model, Reference, Tensor};
use nvinfer_testkit::{Outcome, Trial, asset, trials};

pub fn all() -> Vec<Trial> {
    trials![
        join_keeps_clashing_names_apart,
        join_shares_inputs_and_spans_opsets,
        join_refuses_what_does_not_fit,
        samples_are_apart_only_where_that_is_shown,
    ]
}

/// `output = relu(input + offset)`, with the same inner names each time.
fn shift(input: &str, output: &str, offset: f32, length: usize) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x = graph.input(input, DataType::F32, [length]);
    let offset = graph.constant("offset", Tensor::scalar(offset));
    let sum = graph.op("Add", [x, offset]);
    graph.suggest_name(sum, "sum");
    let y = graph.op("Relu", [sum]);
    graph.output(output, y);
    Ok(graph.finish()?)
}

fn join_keeps_clashing_names_apart() -> Outcome {
    for names in [["x", "y", "x", "y"], ["x", "y", "y", "z"], ["x", "y", "a", "sum"]] {
        let joined = shift(names[0], names[1], 1., 2)?.then(&shift(names[2], names[3], 10., 2)?)?;
        let joined = Model::from_onnx_bytes(joined.to_onnx_bytes()?)?;
        let outputs = Reference::new(&joined)?.run([("x", &Tensor::vector(vec![1_f32, -5.]))])?;
        assert_eq!((outputs.len(), &*outputs[0].0), (1, names[3]));
        assert_eq!(outputs[0].1.to_f32()?, [12., 10.]);
    }
    Ok(())
}

fn join_shares_inputs_and_spans_opsets() -> Outcome {
    // ReduceMean takes its axes as an attribute in opset 13, and as an input in opset 18.
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [Dim::from("n"), Dim::from(2)]);
    let mean = graph.node("ReduceMean", [x]).attribute("axes", vec![1_i64]).add();
    let negated = graph.op("Neg", [x]);
    graph.output("mean", mean);
    graph.output("negated", negated);
    let first = graph.finish()?;

    let mut graph = GraphBuilder::new();
    graph.set_opset("", 18);
    let [x, m] = [("x", 2), ("m", 1)].map(|(name, width)| {
        graph.input(name, DataType::F32, [Dim::from("rows"), Dim::from(width)])
    });
    let (centred, axes) = (graph.op("Sub", [x, m]), graph.ints(&[1]));
    let most = graph.op("ReduceMax", [centred, axes]);
    graph.output("most", most);
    let joined = first.then_with(&graph.finish()?, &[("mean", "m")])?;

    assert_eq!((joined.opset(), joined.inputs().len()), (18, 1));
    assert_eq!(joined.outputs()[0].shape().unwrap()[0], Dim::from("n"));
    let outputs =
        Reference::new(&joined)?.run([("x", &Tensor::new([2, 2], vec![1_f32, 3., 0., 8.])?)])?;
    assert_eq!([&outputs[0].0, &outputs[1].0], ["most", "negated"]);
    assert_eq!(outputs[0].1.to_f32()?, [1., 4.]);
    assert!(first.then(&shift("a", "b", 0., 2)?).unwrap_err().to_string().contains("then_with"));
    Ok(())
}

fn join_refuses_what_does_not_fit() -> Outcome {
    let first = shift("x", "y", 0., 2)?;
    let refusal = |next: Model, link| first.then_with(&next, &[link]).unwrap_err().to_string();
    assert!(refusal(shift("a", "b", 0., 3)?, ("y", "a")).contains("would be given"));
    assert!(refusal(shift("a", "b", 0., 2)?, ("z", "a")).contains("\"z\" is not an output"));
    assert!(refusal(shift("a", "x", 0., 2)?, ("y", "a")).contains("two inputs or outputs \"x\""));
    Ok(())
}

fn samples_are_apart_only_where_that_is_shown() -> Outcome {
    for batch in [Dim::from("n"), Dim::from(4)] {
        let softmax = |axis| {
            let mut graph = GraphBuilder::new();
            let x = graph.input("x", DataType::F32, [batch.clone(), Dim::from(3)]);
            let y = graph.softmax(x, axis);
            graph.output("y", y);
            graph.finish().unwrap().check_samples_apart()
        };
        softmax(1)?;
        assert!(softmax(0).unwrap_err().to_string().contains("Softmax"));
    }
    Ok(Model::onnx(asset("minilm.onnx")?)?.check_samples_apart()?)
}
