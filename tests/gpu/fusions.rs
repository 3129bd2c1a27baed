//! Fused layers against the CPU reference.

use nvinfer::{DataType, GraphBuilder, Tensor};
use nvinfer_testkit::{Outcome, Trial, relative_error, skip, trial, trials};

use crate::common::fusions::{ENDINGS, biased, defined, definitions};
use crate::common::models::noise;
use crate::common::{FP32, Mode, gpu_builder, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for mode in Mode::ALL {
        for layer in ["dense", "conv"] {
            let name = format!("a_{layer}_layer_keeps_its_bias_{}", mode.name());
            trials.push(trial(name, move || keeps_its_bias(layer == "conv", mode)));
            if mode != Mode::Fp32 {
                let name = format!("a_{layer}_layer_by_hand_keeps_its_bias_{}", mode.name());
                trials.push(trial(name, move || keeps_its_bias_by_hand(layer == "conv", mode)));
            }
        }
    }
    trials.extend(trials![a_short_reduction_is_right_before_another]);
    trials
}

/// Unguarded, RTX 1.6 is off by 2e-2 to 0.15 on most of these.
fn a_short_reduction_is_right_before_another() -> Outcome {
    let builder = gpu_builder()?;
    for (shape, axis) in [(&[8, 5][..], 1), (&[2, 4, 6], 2), (&[2, 3, 16], 1), (&[1, 4, 9, 197], 1)]
    {
        for (join, is_written_out) in [("Add", false), ("Mul", false), ("Add", true)] {
            let mut graph = GraphBuilder::new();
            let x = graph.input("x", DataType::F32, shape);
            let shares = if is_written_out {
                let sizes = graph.op("Abs", [x]);
                let axes = graph.constant("axes", Tensor::vector(vec![axis]));
                let total = graph.op("ReduceSum", [sizes, axes]);
                graph.op("Div", [x, total])
            } else {
                graph.node("Softmax", [x]).attribute("axis", axis).add()
            };
            let joined = graph.op(join, [shares, x]);
            let y = graph.op("Softmax", [joined]);
            graph.output("y", y);
            let (model, x) = (graph.finish()?, noise(shape, 1, 2.0));
            let mut context = builder.build(&model)?.context()?;
            let error =
                relative_error(context.run([("x", &x)])?.get("y")?, &reference(&model, &x)?);
            assert!(error <= FP32, "{shape:?} {join} {is_written_out}: {error}");
        }
    }
    Ok(())
}

fn keeps_its_bias(conv: bool, mode: Mode) -> Outcome {
    let (builder, mut wrong) = (mode.builder()?, Vec::new());
    for ending in ENDINGS {
        let model = biased(conv, ending);
        let x = noise(&model.inputs()[0].fixed_shape().unwrap(), 1, 1.0);
        let mut context = builder.build(&model)?.context()?;
        let error = relative_error(context.run([("x", &x)])?.get("y")?, &reference(&model, &x)?);
        println!("{ending}: relative error {error:.1e}");
        wrong.extend((error > mode.tolerance()).then_some(ending));
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    Ok(())
}

fn keeps_its_bias_by_hand(conv: bool, mode: Mode) -> Outcome {
    let (builder, mut wrong) = (gpu_builder()?, Vec::new());
    if !tensorrt()?.capabilities().compiles_at_run_time {
        return skip("TensorRT-RTX");
    }
    let data_type = if mode == Mode::Fp16 { DataType::F16 } else { DataType::F32 };
    for (ending, style) in definitions() {
        let model = biased(conv, ending);
        let x = noise(&model.inputs()[0].fixed_shape().unwrap(), 1, 1.0);
        let mut context = builder.build(&defined(conv, ending, style, data_type))?.context()?;
        let error =
            relative_error(context.run([("x", &x)])?.get("result")?, &reference(&model, &x)?);
        println!("{ending}, {style:?}: relative error {error:.1e}");
        wrong.extend((error > mode.tolerance()).then_some((ending, style)));
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    Ok(())
}
