use nvinfer_model::{DataType, Dim, GraphBuilder, Tensor, f16};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        tensors_check_their_shape_and_type,
        casts_lose_nothing_or_fail,
        exact_names_win_over_wishes,
        any_operation_can_be_built,
        mistakes_are_reported_at_the_end,
    ]
}

fn tensors_check_their_shape_and_type() -> Outcome {
    assert_error(Tensor::new([2, 2], vec![1_u8; 3]), "3 values do not fit shape [2, 2]");
    assert_error(Tensor::from_bytes(DataType::F32, [usize::MAX, 2], &[]), "do not fit");
    assert_error(Tensor::from_bytes(DataType::Bool, [1], &[2]), "neither 0 nor 1");
    assert_error(Tensor::scalar(1_i32).as_slice::<f32>(), "holds i32, not f32");
    let unaligned = [&[0][..], &1.5_f64.to_le_bytes()].concat();
    assert_eq!(Tensor::from_bytes(DataType::F64, [], &unaligned[1..])?.as_slice::<f64>()?, [1.5]);
    assert_eq!(Tensor::from_bytes(DataType::I4, [3], &[0x21, 0x03])?.len(), 3);
    assert_eq!(("F16".parse::<DataType>()?, DataType::I4.size()), (DataType::F16, None));
    assert_error("float".parse::<DataType>(), "try f32, f16");
    Ok(())
}

fn casts_lose_nothing_or_fail() -> Outcome {
    assert_eq!(
        Tensor::scalar(2048_i64).cast(DataType::F16)?,
        Tensor::scalar(f16::from_f32(2048.0))
    );
    assert_eq!(Tensor::scalar(1.0_f32).cast(DataType::Bool)?, Tensor::scalar(true));
    assert!(Tensor::scalar(f64::NAN).cast(DataType::F32)?.to_f32()?[0].is_nan());
    assert_error(Tensor::vector(vec![0_i64, 2049]).cast(DataType::F16), "element 1 is 2049");
    assert_error(Tensor::scalar(i64::MAX).cast(DataType::F64), "cannot hold");
    assert_error(Tensor::scalar(-1_i8).cast(DataType::U64), "cannot hold");
    assert_error(Tensor::scalar(0.1_f64).cast(DataType::F32), "cannot hold");
    assert_error(Tensor::scalar(f32::NAN).cast(DataType::I32), "cannot hold");
    Ok(())
}

fn exact_names_win_over_wishes() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2]);
    let wish = graph.constant("y", Tensor::scalar(2.0_f32));
    let y = graph.op("Mul", [x, wish]);
    graph.output("y", y);
    graph.output("again", y);
    graph.output("copy", x);
    let outputs =
        on_reference(&graph.finish()?, &[("x".into(), Tensor::vector(vec![1.0_f32, 2.0]))])?;
    let named = |name: &str, a: f32, b| (name.to_owned(), Tensor::vector(vec![a, b]));
    assert_eq!(outputs, [named("y", 2.0, 4.0), named("again", 2.0, 4.0), named("copy", 1.0, 2.0)]);
    Ok(())
}

fn any_operation_can_be_built() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [Dim::from("n"), 4.into()]);
    let halves = graph.node("Split", [x]).attribute("axis", 1).add_outputs(2);
    let limit = graph.scalar(0.5);
    let clipped = graph.op("Clip", [Some(halves[0]), None, Some(limit)]);
    let best =
        graph.node("ArgMax", [halves[1]]).attribute("axis", -1).attribute("keepdims", false).add();
    graph.output("clipped", clipped);
    graph.output("best", best);
    let model = graph.finish()?;
    let outputs: Vec<_> = model.outputs().iter().map(ToString::to_string).collect();
    assert_eq!(outputs, ["clipped: f32 [n, 2]", "best: i64 [n]"]);
    let inputs = [("x".to_owned(), noise(&[3, 4], 0))];
    compare(&on_reference(&model, &inputs)?, &on_onnxruntime(&model, &inputs)?, 0.0)
}

fn mistakes_are_reported_at_the_end() -> Outcome {
    let build = |steps: fn(&mut GraphBuilder, nvinfer_model::Value) -> nvinfer_model::Value| {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [2, 3]);
        let y = steps(&mut graph, x);
        graph.output("y", y);
        graph.finish()
    };
    assert_error(GraphBuilder::new().finish(), "no output");
    assert_error(build(|g, _| g.input("x", DataType::F32, [1])), "two tensors are named \"x\"");
    assert_error(build(|_, _| GraphBuilder::new().scalar(1.0)), "another GraphBuilder");
    assert_error(build(|g, x| g.reshape(x, &[4, -1])), "cannot reshape [2, 3] to [4, -1]");
    assert_error(build(|g, x| g.node("Plugin", [x]).domain("mine").add()), "cannot be inferred");
    let declared = build(|g, x| {
        let y = g.node("Plugin", [x]).domain("mine").add();
        g.declare(y, DataType::I32, [7]);
        g.op("Abs", [y])
    })?;
    assert_eq!(declared.outputs()[0].to_string(), "y: i32 [7]");
    assert_eq!(declared.summary().operations["mine.Plugin"], 1);
    Ok(())
}
