//! Today's exports and the known faults: converted, built, batched and run on the CPU.

use nvinfer::model::Reference;
use nvinfer::network::Definition;
use nvinfer::{Builder, Model, Precision, Target, Tensor};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::common::exports::{Case, for_each, on_onnxruntime};
use crate::common::{FP16, FP32, Named, assert_all_close, borrowed, builder, corpus, trained};

pub fn trials() -> Vec<Trial> {
    let each = [
        for_each("converts", |case| !case.is("build") && !case.is("fp16"), converts),
        for_each("builds", |_| true, builds),
        for_each(
            "reference",
            |case| case.is("exports") || case.is("reference") || case.is("parser"),
            runs_on_the_cpu,
        ),
        for_each("half", |case| case.is("fp16"), is_right_in_fp16),
        for_each("small", |case| case.is_named("rt_detr.script"), keeps_tiny_values_in_fp32),
        for_each("batches", |case| case.is("exports"), takes_a_batch),
        trials![the_engine_of_a_search_on_the_gpu_builds],
        trials![prisma_is_right_in_fp16_with_no_samples, a_parsed_model_gets_the_rules_of_fp16],
    ];
    each.into_iter().flatten().collect()
}

fn converts(case: &Case) -> Outcome {
    for target in ["8.2", "8.5", "10.3"] {
        let model =
            case.configure(Builder::new())?.convert_for(&case.model, target.parse::<Target>()?)?;
        case.check(
            target,
            &on_onnxruntime(&model, &case.inputs_for(&model.inputs())?)?,
            case.tolerance(1e-3),
        )?;
        if case.is("yolo") && target == "8.2" {
            let file = tempfile::NamedTempFile::new()?;
            model.save(file.path())?;
            let arguments = [corpus("")?, case.name.clone().into(), file.path().to_owned()];
            run_python(&["cv2", "onnxruntime"], include_str!("detections.py"), arguments)?;
        }
    }
    Ok(())
}

fn builds(case: &Case) -> Outcome {
    for precision in [Precision::Fp32, Precision::Fp16] {
        let plan = case.configure(builder()?)?.precision(precision).build_plan(&case.model)?;
        assert_eq!(plan.metadata().unwrap().outputs().len(), case.model.outputs().len());
    }
    Ok(())
}

fn runs_on_the_cpu(case: &Case) -> Outcome {
    case.check("reference", &Reference::new(&case.model)?.run(borrowed(&case.inputs))?, FP32)
}

fn in_fp16(model: &Model, inputs: &Named, safeguards: bool) -> Outcome<Named> {
    let half =
        Builder::new().precision(Precision::Fp16).fp16_safeguards(safeguards).convert(model)?;
    Ok(Reference::new(&half)?.run(borrowed(inputs))?)
}

fn is_right_in_fp16(case: &Case) -> Outcome {
    case.check("fp16", &in_fp16(&case.model, &case.inputs, true)?, FP16)?;
    // The rules by size alone are enough for these.
    let is_sized = ["fp16_mask", "fp16_norm", "rope_matmul_4096"].contains(&&*case.name);
    let unguarded = case.check("unguarded", &in_fp16(&case.model, &case.inputs, false)?, FP16);
    assert_eq!(unguarded.is_ok(), is_sized);
    Ok(())
}

/// Its encoder's activations are about 1e-10, until a layer norm.
fn keeps_tiny_values_in_fp32(case: &Case) -> Outcome {
    assert!(case.check("unguarded", &in_fp16(&case.model, &case.inputs, false)?, FP16).is_err());
    case.check("fp16", &in_fp16(&case.model, &case.inputs, true)?, FP16)
}

fn prisma_is_right_in_fp16_with_no_samples() -> Outcome {
    let (model, photo) = trained::portrait()?;
    let inputs = vec![(model.inputs()[0].name().to_owned(), photo)];
    let expected = Reference::new(&model)?.run(borrowed(&inputs))?;
    assert_all_close("prisma", &in_fp16(&model, &inputs, true)?, &expected, FP16)
}

fn the_engine_of_a_search_on_the_gpu_builds() -> Outcome {
    let (mut model, _) = trained::portrait()?;
    assert!(!nvinfer::model::trial::Probes::attach(&mut model)?.is_empty());
    assert_eq!(builder()?.build_plan(&model)?.metadata().unwrap().outputs().len(), 1);
    Ok(())
}

fn a_parsed_model_gets_the_rules_of_fp16() -> Outcome {
    let model = Model::onnx(corpus("faults/fp16_norm.onnx")?)?;
    let definition = Definition::new(|net| {
        net.parse(&model)?;
        net.output("probabilities", net.softmax(net.value("y")?, 2)?)
    });
    let plan = builder()?.precision(Precision::Fp16).build_plan(&definition)?;
    let kept = plan.metadata().unwrap().kept_in_fp32();
    assert!(
        kept.iter().any(|it| it.starts_with("Pow_7"))
            && !kept.iter().any(|it| it.starts_with("MatMul"))
    );
    Ok(())
}

fn takes_a_batch(case: &Case) -> Outcome {
    let [(name, picture)] = &case.inputs[..] else {
        // The others are text models, whose batch is dynamic already.
        let mut model = case.model.clone();
        model.make_batch_dynamic()?;
        assert!(model.to_onnx_bytes()? == case.model.to_onnx_bytes()?);
        return Ok(());
    };
    let mirrored = Tensor::new(picture.shape(), picture.to_f32()?.into_iter().rev().collect())?;
    let other = on_onnxruntime(&case.model, &vec![(name.clone(), mirrored.clone())])?;
    let join = |a: &Tensor, b: &Tensor| {
        Tensor::new([&[2], &a.shape()[1..]].concat(), [a.to_f32()?, b.to_f32()?].concat())
    };
    let mut expected = Named::new();
    for (name, first) in &case.outputs {
        expected
            .push((name.clone(), join(first, &other.iter().find(|it| it.0 == *name).unwrap().1)?));
    }
    let batched = Builder::new().max_batch_size(2).convert(&case.model)?;
    let actual = on_onnxruntime(&batched, &vec![(name.clone(), join(picture, &mirrored)?)])?;
    assert_all_close(&case.name, &actual, &expected, FP32)?;
    let plan = builder()?.max_batch_size(2).build_plan(&case.model)?;
    assert_eq!(plan.metadata().unwrap().inputs()[0].shape().unwrap()[0].fixed(), None);
    Ok(())
}
