use nvinfer_model::{DataType, GraphBuilder, ImportOptions, Model, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        selecting_outputs_drops_the_rest,
        a_new_shape_reaches_the_outputs,
        a_new_batch_size_does_not_mix_samples,
        inputs_change_shape_together,
        bad_requests_change_nothing,
    ]
}

fn selecting_outputs_drops_the_rest() -> Outcome {
    let mut model = small_network();
    model.select_outputs(&["relu", "conv"])?;
    let outputs: Vec<_> = model.outputs().iter().map(ToString::to_string).collect();
    assert_eq!(outputs, ["relu: f32 [1, 16, 4, 4]", "conv: f32 [1, 16, 4, 4]"]);
    let summary = model.summary();
    assert_eq!(summary.operations.keys().collect::<Vec<_>>(), ["Conv", "Relu"]);
    assert_eq!((summary.parameters, summary.weight_bytes), (288, 4 * 288));
    let inputs = [("image".to_owned(), noise(&[1, 2, 6, 6], 0))];
    compare(&on_reference(&model, &inputs)?, &on_onnxruntime(&model, &inputs)?, FP32)
}

fn a_new_shape_reaches_the_outputs() -> Outcome {
    let options = ImportOptions::new().input("image", [2, 2, 9, 12]).output("relu");
    let model = Model::from_bytes(small_network().to_onnx_bytes()?, &options)?;
    assert_eq!(model.outputs()[0].to_string(), "relu: f32 [2, 16, 7, 10]");
    check_declared(&model, &on_reference(&model, &[("image".into(), noise(&[2, 2, 9, 12], 0))])?)
}

fn a_new_batch_size_does_not_mix_samples() -> Outcome {
    let mut model = small_network();
    model.select_outputs(&["flat"])?;
    model.set_input_shape("image", &[3, 2, 6, 6])?;
    assert_eq!(model.outputs()[0].to_string(), "flat: f32 [3, 256]");
    check_declared(&model, &on_reference(&model, &[("image".into(), noise(&[3, 2, 6, 6], 0))])?)
}

fn inputs_change_shape_together() -> Outcome {
    let mut graph = GraphBuilder::new();
    let [left, right] = ["left", "right"].map(|name| graph.input(name, DataType::F32, [1, 4]));
    let sum = graph.op("Add", [left, right]);
    graph.output("sum", sum);
    let mut model = graph.finish()?;
    assert_error(model.set_input_shape("left", &[1, 5]), "cannot broadcast [1, 5] and [1, 4]");
    model.set_input_shapes([("left", &[1, 5][..]), ("right", &[1, 5])])?;
    model.set_input_shape("left", &[2, 5])?;
    assert_eq!(model.inputs()[1].to_string(), "right: f32 [2, 5]");
    let ones = Tensor::new([2, 5], vec![1.0_f32; 10])?;
    let sum = on_reference(&model, &[("left".into(), ones.clone()), ("right".into(), ones)])?;
    assert_eq!(sum[0].1, Tensor::new([2, 5], vec![2.0_f32; 10])?);
    Ok(())
}

fn bad_requests_change_nothing() -> Outcome {
    let mut model = small_network();
    assert_error(model.set_input_shape("data", &[1]), "no input named \"data\"; try image");
    assert_error(model.set_input_shape("image", &[2, 6, 6]), "has 4 axes");
    assert_error(model.set_input_shape("image", &[1, 2, 0, 6]), "no elements");
    assert_error(model.set_input_shape("image", &[1, 2, usize::MAX, 6]), "too large");
    assert_error(model.set_input_shape("image", &[1, 3, 6, 6]), "node \"conv\" (Conv)");
    assert_error(model.set_input_shape("image", &[1, 2, 2, 6]), "window wider");
    assert_error(model.set_input_shape("image", &[2, 2, 8, 8]), "node \"fc\" (Gemm)");
    assert_error(model.select_outputs(&["RELU"]), "no tensor named \"RELU\"; try relu");
    assert_error(model.select_outputs(&["fc", "scores"]), "twice");
    assert_error(model.select_outputs(&[]), "no output");
    assert!(model.to_onnx_bytes()? == small_network().to_onnx_bytes()?);
    Ok(())
}
