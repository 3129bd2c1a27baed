//! Each pass on its list of cases: the result must pass `onnx.checker`, and give in onnxruntime
//! and on the reference what the unchanged model gives in onnxruntime.

use nvinfer_model::{DataType, Dim, Error, GraphBuilder, KeepReason, Model, Tensor, npy};
use nvinfer_testkit::{Outcome, Stop, Trial, onnxruntime_all, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        old_opsets_compute_the_same,
        a_batch_gives_what_its_samples_give,
        fp16_stays_close_with_few_casts,
        passes_leave_finished_models_alone,
        all_passes_together_keep_the_answers,
        fp16_halves_the_weights_and_names_what_it_keeps,
        inputs_must_agree_on_the_batch_size,
    ]
}

fn check_pass(
    list: &str,
    data: &str,
    tolerance: f64,
    pass: impl Fn(&Case, &mut Model) -> Outcome,
) -> Outcome {
    let (_folder, cases) = make_cases(list)?;
    let (inputs, outputs) = (format!("{data}in.npz"), format!("{data}out.npz"));
    for_each(&cases, |case| {
        let mut model = Model::onnx(case.file("onnx"))?;
        let before = model.to_onnx_bytes()?;
        if let Some(node) = case.refused() {
            let result = pass(case, &mut model);
            let named =
                matches!(&result, Err(Stop::Fail(why)) if why.contains(&format!("node {node:?}")));
            ensure(named, || format!("node {node:?} was not refused: {result:?}"))?;
            return ensure(model.to_onnx_bytes()? == before, || "the model changed".to_owned());
        }
        pass(case, &mut model)?;
        model.save(case.file("new.onnx"))?;
        let expected = npy::read_npz(case.file(&outputs))?;
        check_declared(&model, &expected)?;
        if case.notes == ["onnxruntime-only"] {
            return Ok(());
        }
        compare(&on_reference(&model, &npy::read_npz(case.file(&inputs))?)?, &expected, tolerance)
    })?;
    let accepted = cases.iter().filter(|case| case.refused().is_none());
    onnxruntime_all(
        accepted.clone().map(|case| ["new.onnx", &inputs, "new.npz"].map(|s| case.file(s))),
    )?;
    for_each(accepted, |case| {
        compare(
            &npy::read_npz(case.file("new.npz"))?,
            &npy::read_npz(case.file(&outputs))?,
            tolerance,
        )
    })
}

fn old_opsets_compute_the_same() -> Outcome {
    check_pass(include_str!("cases/opset.txt"), "", FP32, |_, model| {
        let interface = (model.inputs(), model.outputs());
        model.raise_opset()?;
        assert_eq!((model.opset(), (model.inputs(), model.outputs())), (13, interface));
        Ok(())
    })
}

fn a_batch_gives_what_its_samples_give() -> Outcome {
    check_pass(include_str!("cases/batch.txt"), "batch.", FP32, |_, model| {
        model.make_batch_dynamic()?;
        for info in model.inputs().iter().chain(&model.outputs()) {
            ensure(matches!(info.shape(), Some([Dim::Dynamic(_), ..])), || info.to_string())?;
        }
        Ok(())
    })
}

fn fp16_stays_close_with_few_casts() -> Outcome {
    check_pass(include_str!("cases/fp16.txt"), "", FP16, |case, model| {
        let interface = (model.inputs(), model.outputs());
        let report = model.convert_to_fp16()?;
        assert_eq!((model.inputs(), model.outputs()), interface);
        assert!(report.converted > 0 && model.uses(DataType::F16), "{}", case.name);
        let casts = model.summary().operations["Cast"].to_string();
        let found: Vec<_> =
            [casts].into_iter().chain(report.kept.iter().map(|k| k.name.clone())).collect();
        ensure(found == case.notes, || format!("{found:?} is not {:?}", case.notes))
    })
}

fn passes_leave_finished_models_alone() -> Outcome {
    let mut model = small_network();
    model.make_batch_dynamic()?;
    model.convert_to_fp16()?;
    let before = model.to_onnx_bytes()?;
    model.raise_opset()?;
    model.make_batch_dynamic()?;
    assert_eq!(model.convert_to_fp16()?.converted, 0);
    assert!(model.to_onnx_bytes()? == before);
    Ok(())
}

fn all_passes_together_keep_the_answers() -> Outcome {
    let original = small_network();
    let images = [1, 2, 3].map(|seed| noise(&[1, 2, 6, 6], seed));
    let run = |image: &Tensor| on_reference(&original, &[("image".into(), image.clone())]);
    let singles =
        images.iter().map(|image| Ok(run(image)?.remove(0).1)).collect::<Outcome<Vec<_>>>()?;
    // In either order.
    let (mut first, mut second) = (original.clone(), original.clone());
    first.make_batch_dynamic()?;
    first.convert_to_fp16()?;
    second.convert_to_fp16()?;
    second.make_batch_dynamic()?;
    for model in [first, second] {
        assert_eq!(model.outputs()[0].to_string(), "scores: f32 [batch, 5]");
        let batch = on_reference(&model, &[("image".into(), stack(&images))])?;
        compare(&batch, &[("scores".into(), stack(&singles))], FP16)?;
    }
    assert_eq!(original.inputs()[0].to_string(), "image: f32 [1, 2, 6, 6]");
    Ok(())
}

fn fp16_halves_the_weights_and_names_what_it_keeps() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [4]);
    let small = graph.constant("small", noise(&[4], 0));
    let x = graph.op("Mul", [x, small]);
    let large = graph.constant("large", Tensor::scalar(7e4_f32));
    let y = graph.node("Mul", [x, large]).name("amplify").add();
    graph.output("y", y);
    let mut model = graph.finish()?;
    assert!(!model.uses(DataType::F16));
    let report = model.convert_to_fp16()?;
    assert_eq!((report.converted, model.summary().weight_bytes), (1, 4 * 2 + 4));
    assert!(matches!(report.kept[0].reason, KeepReason::WeightOutOfRange { .. }));
    assert_eq!(
        report.kept[0].to_string(),
        "amplify (Mul) stays in FP32: weight \"large\" is outside FP16's range"
    );
    Ok(())
}

fn inputs_must_agree_on_the_batch_size() -> Outcome {
    let mut graph = GraphBuilder::new();
    let (x, k) = (graph.input("x", DataType::F32, [1, 4]), graph.input("k", DataType::F32, [4]));
    let y = graph.op("Mul", [x, k]);
    graph.output("y", y);
    let result = graph.finish()?.make_batch_dynamic();
    assert!(matches!(&result, Err(Error::Input { name, .. }) if name == "k"), "{result:?}");
    Ok(())
}
