//! Conversions to 16 bits with options.

use nvinfer_model::{DataType, GraphBuilder, HalfOptions, KeepReason, Model, Tensor, Window, npy};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        half_products_are_rounded_on_the_reference,
        half_keeps_pins_and_both_sides_of_a_peak,
        bf16_is_standard_onnx_and_stays_close
    ]
}

/// Which kernel tract chooses, and so what it can merge into it, depends on the sizes.
fn half_products_are_rounded_on_the_reference() -> Outcome {
    for (channels, side) in [8, 12, 24, 64].into_iter().flat_map(|n| [(n, 1), (n, 16), (n, 80)]) {
        let hundreds =
            |shape: [usize; 4]| Tensor::new(shape, vec![100_f32; shape.iter().product()]);
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [1, channels, side, side]);
        let kernel = graph.constant("kernel", hundreds([channels, channels, 1, 1])?);
        let bias = graph.constant("bias", noise(&[channels], 0));
        let y = graph.conv(x, kernel, Some(bias), &Window::new([1, 1]));
        graph.output("y", y);
        let mut model = graph.finish()?;
        model.convert_to_fp16()?;
        let y = on_reference(&model, &[("x".into(), hundreds([1, channels, side, side])?)])?[0]
            .1
            .to_f32()?;
        ensure(y.iter().all(|y| y.is_infinite()), || {
            format!("{channels} channels of side {side} give {}", y[0])
        })?;
    }
    Ok(())
}

fn half_keeps_pins_and_both_sides_of_a_peak() -> Outcome {
    let options = HalfOptions::fp16().keep("fc").peak("conv", -2e4).peak("relu", 1e4);
    let mut model = small_network();
    let planned = model.plan_half(&options)?;
    assert!(!model.uses(DataType::F16));
    assert_eq!(model.convert_to_half(&options)?, planned);
    let kept =
        Vec::from_iter(planned.kept.iter().map(|it| (&*it.name, it.reason == KeepReason::Pinned)));
    assert_eq!(kept, [("conv", false), ("relu", false), ("fc", true)]);
    assert_error(
        model.convert_to_half(&HalfOptions::fp16().keep("dense")),
        "no node named \"dense\"",
    );
    Ok(())
}

/// onnxruntime has no BF16 kernels for the CPU, so only the reference runs these.
fn bf16_is_standard_onnx_and_stays_close() -> Outcome {
    let (_folder, cases) = make_cases(include_str!("cases/fp16.txt"))?;
    for_each(&cases, |case| {
        let mut model = Model::onnx(case.file("onnx"))?;
        let report = model.convert_to_half(&HalfOptions::bf16())?;
        model.save(case.file("new.onnx"))?;
        let for_range = report.kept.iter().find(|node| {
            use KeepReason::*;
            let by_use = matches!(
                node.reason,
                Angle | Decoding | Deviation | Index | Logarithm | Mask | Position
            );
            !by_use && !matches!(node.reason, ShapeArithmetic | Quantized | Unsupported)
        });
        ensure(for_range.is_none() && model.uses(DataType::BF16), || format!("{report:?}"))?;
        let outputs = on_reference(&model, &npy::read_npz(case.file("in.npz"))?)?;
        compare(&outputs, &npy::read_npz(case.file("out.npz"))?, 3e-2)
    })?;
    let script = "import sys, onnx\nfor file in sys.argv[1:]: onnx.checker.check_model(file, True)";
    run_python(&["onnx"], script, cases.iter().map(|case| case.file("new.onnx"))).map(drop)
}
