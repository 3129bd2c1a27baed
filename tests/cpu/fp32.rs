//! What stays in FP32: pins, samples and fixes. And BF16.

use std::fs;

use nvinfer::check::Check;
use nvinfer::model::zoo;
use nvinfer::{
    Builder, Calibration, CalibrationMethod, Calibrator, Fix, ImportOptions, Model, Precision,
};
use nvinfer_testkit::{Outcome, Trial, asset, skip, trials};

use crate::common::models::small_net;
use crate::common::planted::planted;
use crate::common::trained::recorded;
use crate::common::{assert_error, builder, corpus, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        fp32_pins_follow_layers_through_rewrites,
        fp32_pins_keep_long_sums_whole,
        fp32_pins_and_samples_are_in_the_plan_and_the_key,
        fp32_rules_keep_nothing_of_well_known_networks,
        fp32_wishes_that_cannot_be_met_are_refused,
        fp32_fix_files_open_or_say_why_not,
        bf16_has_the_range_and_less_precision,
        bf16_builds_where_tensorrt_has_it,
    ]
}

fn fp16() -> Builder {
    Builder::new().precision(Precision::Fp16)
}

/// The names of the nodes that stay in FP32.
fn kept(builder: &Builder, model: &Model) -> Outcome<Vec<String>> {
    let report = Check::new(builder, model).on_cpu().run()?.report().clone();
    Ok(report.kept_in_fp32.iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect())
}

fn fp32_pins_follow_layers_through_rewrites() -> Outcome {
    let text = r#"
        input: "x" input_shape { dim: [1, 3, 6, 6] }
        layer { name: "conv" type: "Convolution" bottom: "x" top: "a" convolution_param { num_output: 8 kernel_size: 3 } }
        layer { name: "bn" type: "BatchNorm" bottom: "a" top: "a" }
        layer { name: "norm" type: "LRN" bottom: "a" top: "b" lrn_param { local_size: 5 alpha: 0.0001 } }
        layer { name: "norm/next" type: "TanH" bottom: "b" top: "y" }"#;
    let model = Model::from_bytes(text, &ImportOptions::new().random_weights(1))?;
    assert_eq!(kept(&fp16(), &model)?, [""; 0]);
    assert_eq!(kept(&fp16().keep_fp32("bn"), &model)?, ["conv"]);
    assert_eq!(kept(&fp16().keep_fp32("bn").rewrites([]), &model)?, ["bn"]);
    assert_eq!(
        kept(&fp16().keep_fp32_if(|_, operation| operation == "Tanh"), &model)?,
        ["norm/next"]
    );
    let parts = kept(&fp16().keep_fp32("norm"), &model)?;
    assert!(parts.len() == 6 && !parts.contains(&"norm/next".to_owned()), "{parts:?}");
    Ok(())
}

fn fp32_pins_keep_long_sums_whole() -> Outcome {
    // The first convolution makes the sums long enough for the rewrite.
    let text = r#"
        input: "x" input_shape { dim: [1, 8, 3, 3] }
        layer { name: "wide" type: "Convolution" bottom: "x" top: "a" convolution_param { num_output: 1 kernel_h: 1 kernel_w: 8193 pad_h: 0 pad_w: 4096 } }
        layer { name: "spread" type: "Convolution" bottom: "a" top: "b" convolution_param { num_output: 160 kernel_size: 1 } }
        layer { name: "long" type: "Convolution" bottom: "b" top: "y" convolution_param { num_output: 2 kernel_size: 3 } }
        layer { name: "bn" type: "BatchNorm" bottom: "y" top: "y" }"#;
    let model = Model::from_bytes(text, &ImportOptions::new().random_weights(1))?;
    for (pin, expected) in [("spread", 4), ("long", 3), ("bn", 3)] {
        let converted = fp16().keep_fp32(pin).convert(&model)?;
        let convolutions = converted.operations().filter(|&(_, operation)| operation == "Conv");
        assert_eq!(convolutions.count(), expected, "{pin}");
    }
    Ok(())
}

fn fp32_pins_and_samples_are_in_the_plan_and_the_key() -> Outcome {
    let (net, folder) = (planted(1), tempfile::tempdir()?);
    let base = builder()?.precision(Precision::Fp16).cache_dir(folder.path());
    let build = |builder: Builder| -> Outcome<(bool, Vec<String>)> {
        let plan = builder.build_plan(&net.model)?;
        Ok((plan.path().is_some(), plan.metadata().unwrap().kept_in_fp32().to_vec()))
    };
    let pinned = vec!["conv0 (Conv) stays in FP32: it is pinned".to_owned()];
    assert_eq!(build(base.clone().keep_fp32("conv0"))?, (false, pinned.clone()));
    assert_eq!(build(base.clone().keep_fp32_if(|name, _| name == "conv0"))?, (true, pinned));
    let samples = |data| Calibration::batches([data]).calibrator(Calibrator::Cpu);
    let (cached, kept) = build(base.clone().fp16_samples(samples(net.input.clone())))?;
    assert!(!cached && kept.len() == net.affected.len() && kept[0].contains("in a trial run"));
    let faint = crate::common::models::noise(&[1, 8, 8, 8], 1, 0.1);
    assert_eq!(build(base.fp16_samples(samples(faint)))?, (false, Vec::new()));
    Ok(())
}

fn fp32_rules_keep_nothing_of_well_known_networks() -> Outcome {
    let mut models = vec![zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?];
    for name in ["googlenet", "fcn_alexnet"] {
        let path = corpus(&format!("caffe/deploy/{name}.prototxt"))?;
        models.push(Model::open_with(path, &ImportOptions::new().random_weights(1))?);
    }
    for mut model in models {
        model.rewrite(nvinfer::Rewrite::ALL)?;
        assert_eq!(model.plan_half(&nvinfer::model::HalfOptions::fp16())?.kept, []);
    }
    Ok(())
}

fn fp32_wishes_that_cannot_be_met_are_refused() -> Outcome {
    let net = planted(1);
    let data = || Calibration::batches([net.input.clone()]).calibrator(Calibrator::Cpu);
    let refuses =
        |builder: Builder, words: &[&str]| drop(assert_error(builder.convert(&net.model), words));
    refuses(fp16().keep_fp32("FC"), &["no layer \"FC\"", "[\"fc6\", \"fc7\""]);
    refuses(Builder::new().fp16_samples(data()), &["fp16_samples", "precision fp32"]);
    refuses(fp16().fp16_samples(Calibration::timing_only()), &["needs data"]);
    refuses(fp16().fp16_samples(data().method(CalibrationMethod::Entropy)), &["not by entropy"]);
    Ok(())
}

fn fp32_fix_files_open_or_say_why_not() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, sample) =
        (folder.path().join("fix.json"), include_str!("../data/lane-fix-format-1.json"));
    let open = |text: &str| {
        fs::write(&path, text).unwrap();
        Fix::open(&path)
    };
    let fix = open(&format!("\u{feff}{}", sample.replace('\n', "\r\n")))?;
    assert!(fix.layers().any(|layer| layer == "conv1") && !fix.allows_tf32());
    fix.save(&path)?;
    assert_eq!(fs::read_to_string(&path)?, sample);
    assert!(open(r#"{"nvinfer_fix": 1, "keep_fp32": []}"#)?.allows_tf32());
    assert_error(open(r#"{"nvinfer_fix": 2, "other": 0}"#), &["format 2, from a newer"]);
    assert_error(open(r#"{"nvinfer_fix": 1, "keep_fp32": [], "tf23": false}"#), &["tf23"]);
    assert_error(open("[]"), &["fix.json", "nvinfer_fix"]);
    assert_error(open(&sample[..40]), &["fix.json", "EOF"]);

    let (model, inputs, _) = recorded("caffe/trained/lane_seg_tusimple")?;
    let checked = Check::new(&fp16().with_fix(&fix), &model).data(inputs).on_cpu().run()?;
    assert!(checked.report().passed, "{}", checked.report());
    Ok(())
}

fn bf16_has_the_range_and_less_precision() -> Outcome {
    let (net, bf16) = (planted(1), Builder::new().precision(Precision::Bf16));
    let report = Check::new(&bf16, &net.model).data(net.input).on_cpu().run()?.report().clone();
    assert!((2e-3..5e-2).contains(&report.error()) && report.kept_in_fp32.is_empty(), "{report}");
    assert_eq!(kept(&bf16.keep_fp32("conv"), &small_net(1))?, ["conv", "conv/Relu"]);
    Ok(())
}

fn bf16_builds_where_tensorrt_has_it() -> Outcome {
    let builder = builder()?.precision(Precision::Bf16);
    if !tensorrt()?.capabilities().bf16 {
        assert_error(builder.build_plan(&small_net(1)), &["has no BF16"]);
        return skip("a TensorRT with BF16");
    }
    let mut models = vec![recorded("caffe/trained/cifar10_full")?.0];
    for name in ["sinet_softmax", "prisma"] {
        models.push(Model::onnx(corpus(&format!("onnx/{name}.onnx"))?)?);
    }
    for model in models {
        assert_eq!(builder.build_plan(&model)?.metadata().unwrap().options()["precision"], "bf16");
    }
    Ok(())
}
