//! Checks with the converted model on the CPU, which run the same searches as on a GPU.

use std::collections::BTreeSet;

use nvinfer::check::{AgreementKind, Cause, Check};
use nvinfer::model::{Reference, Window};
use nvinfer::{
    Builder, Calibration, Calibrator, DataType, GraphBuilder, ImportOptions, Model, Precision,
    Tensor,
};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::common::models::{noise, small_net, sum_and_less, unary};
use crate::common::planted::{names_and_mends, planted};
use crate::common::trained::{portrait, recorded};
use crate::common::{FP16, assert_error, corpus};

pub fn trials() -> Vec<Trial> {
    trials![
        check_names_and_mends_planted_overflows,
        check_reports_each_output_over_all_runs,
        check_finds_an_underflow_that_gives_zeros,
        check_finds_a_rewrite_that_differs,
        check_names_a_convolution_whose_sums_are_in_parts,
        check_fixes_int8,
        check_mends_prisma,
        check_fixes_the_lane_segmenter,
        check_passes_openpose,
        check_refuses_what_proves_nothing,
    ]
}

fn fp16() -> Builder {
    Builder::new().precision(Precision::Fp16)
}

fn check_names_and_mends_planted_overflows() -> Outcome {
    let layers = (0..16).map(|seed| names_and_mends(planted(seed), &fp16(), Check::on_cpu));
    assert_eq!(layers.collect::<Outcome<BTreeSet<_>>>()?.len(), 7, "the seeds miss a layer");
    Ok(())
}

fn check_reports_each_output_over_all_runs() -> Outcome {
    let check = Check::new(&fp16(), &small_net(1)).on_cpu();
    let huge = noise(&[3, 8, 8], 2, 1e6);
    let mut good = check.clone().data(noise(&[3, 3, 8, 8], 1, 1.0)).run()?;
    let (report, agreement) = (good.report().clone(), good.report().outputs[0].agreement.unwrap());
    assert!(report.passed && (1e-5..2e-3).contains(&report.error()), "{report}");
    assert_eq!((agreement.kind, agreement.agreeing, agreement.total), (AgreementKind::Top1, 3, 3));
    assert!(report.to_string().contains("on the CPU (no engine)"));
    assert_eq!(
        (good.locate()?, good.fix()?.unwrap().0.layers().len(), good.builds()),
        (None, 0, 1)
    );

    let mut bad = check.data(noise(&[2, 3, 8, 8], 1, 1.0)).data(huge).run()?;
    let report = bad.report().clone();
    assert_eq!((report.passed, report.runs, report.worst_run), (false, 3, 2), "{report}");
    let found = bad.locate()?.unwrap();
    assert!(found.layer == "conv" && matches!(found.cause, Cause::Overflow { .. }), "{found}");

    let two = Check::new(&fp16().max_batch_size(4), &sum_and_less()).on_cpu().run()?;
    let less = two.report().outputs[1].agreement.unwrap();
    assert_eq!((two.report().on_noise, less.kind, less.total), (true, AgreementKind::Elements, 16));
    Ok(())
}

fn check_finds_an_underflow_that_gives_zeros() -> Outcome {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [1, 16]);
    for (name, factor) in [("a", 1e-3), ("b", 1e-3), ("c", 1e-3), ("d", 1e4), ("e", 1e4)] {
        graph.layer(name);
        let factor = graph.scalar(factor);
        x = graph.op("Mul", [x, factor]);
    }
    graph.output("y", x);
    let model = graph.finish()?;
    assert!(Check::new(&fp16(), &model).on_cpu().run()?.report().passed);
    let mut checked = Check::new(&fp16().fp16_safeguards(false), &model).on_cpu().run()?;
    assert!(checked.report().to_string().contains("all zero"), "{}", checked.report());
    let found = checked.locate()?.unwrap();
    assert!(found.layer == "b" && matches!(found.cause, Cause::Underflow { .. }), "{found}");
    assert_eq!(Vec::from_iter(checked.fix()?.unwrap().0.layers()), ["b", "c", "d"]);
    Ok(())
}

/// A difference that no precision mends.
fn check_finds_a_rewrite_that_differs() -> Outcome {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [1, 4, 6, 6]);
    for index in 0..5 {
        graph.layer(&format!("conv{index}"));
        let kernel = graph.constant("kernel", noise(&[4, 4, 1, 1], index, 1.0));
        x = graph.conv(x, kernel, None, &Window::new([1, 1]));
        if index == 3 {
            // The offset is so large that the sum drops digits, and folding it away keeps them.
            let offset = graph.scalar(4096.0);
            graph.layer("up");
            x = graph.op("Add", [x, offset]);
            graph.layer("down");
            x = graph.op("Sub", [x, offset]);
        }
        graph.layer(&format!("tanh{index}"));
        x = graph.op("Tanh", [x]);
    }
    graph.output("y", x);
    let model = graph.finish()?;
    for builder in [Builder::new(), fp16()] {
        let mut checked = Check::new(&builder, &model).on_cpu().tolerance(1e-5).run()?;
        let found = checked.locate()?.expect("it differs");
        assert_eq!((&*found.layer, &found.cause), ("conv3", &Cause::Miscomputed), "{found}");
        assert!(found.error_before < 1e-5 && found.error_after > 1e-5 && checked.fix()?.is_none());
    }
    Ok(())
}

fn check_names_a_convolution_whose_sums_are_in_parts() -> Outcome {
    const SHAPE: [usize; 4] = [1, 8200, 3, 3];
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, SHAPE);
    graph.layer("long");
    let kernel = graph.constant("kernel", noise(&[4, 8200, 3, 3], 1, 100.0));
    let y = graph.conv(x, kernel, None, &Window::new([3, 3]));
    graph.output("y", y);
    let (model, half) = (graph.finish()?, Builder::new().precision(Precision::Fp16));
    let is_split = |builder: &Builder| {
        Outcome::Ok(builder.convert(&model)?.operations().any(|(_, operation)| operation == "Pad"))
    };
    assert!(is_split(&half)? && !is_split(&Builder::new())?);
    assert!(!is_split(&Builder::new().precision(Precision::Bf16))?);

    let mut checked = Check::new(&half, &model).on_cpu().data(noise(&SHAPE, 2, 100.0)).run()?;
    let found = checked.locate()?.expect("the sums overflow");
    assert_eq!((&*found.layer, &*found.operation), ("long", "Conv"));
    Ok(())
}

fn check_fixes_int8() -> Outcome {
    // One channel of conv2's input is so large that INT8 leaves nothing of the others.
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [1, 8, 6, 6]);
    for index in 0..4 {
        graph.layer(&format!("conv{index}"));
        let mut kernel = noise(&[8, 8, 1, 1], index, 0.6).to_f32()?;
        match index {
            1 => kernel[..8].iter_mut().for_each(|weight| *weight *= 300.0),
            2 => kernel.iter_mut().step_by(8).for_each(|weight| *weight /= 300.0),
            _ => {}
        }
        let kernel = graph.constant("kernel", Tensor::new([8, 8, 1, 1], kernel)?);
        x = graph.conv(x, kernel, None, &Window::new([1, 1]));
    }
    graph.output("y", x);
    let (model, data) = (graph.finish()?, noise(&[4, 8, 6, 6], 9, 1.0));
    let calibration = Calibration::batches([data.clone()]).calibrator(Calibrator::Cpu);
    let builder = Builder::new().precision(Precision::Int8(calibration));
    let check = |builder: &Builder| Check::new(builder, &model).data(data.clone()).on_cpu();
    let mut checked = check(&builder).run()?;
    assert_eq!(checked.locate()?.unwrap().layer, "conv2");
    let (fix, report) = checked.fix()?.unwrap();
    assert_eq!(Vec::from_iter(fix.layers()), ["conv2"]);
    assert_eq!(check(&builder.clone().with_fix(&fix)).run()?.report(), &report);
    // Only a build with no INT8 left is this close, and that is no fix.
    assert!(check(&builder).tolerance(1e-4).run()?.fix()?.is_none());
    Ok(())
}

fn check_mends_prisma() -> Outcome {
    let (model, photo) = portrait()?;
    let check = |builder: &Builder| Check::new(builder, &model).data(photo.clone()).on_cpu().run();
    let mut checked = check(&fp16().fp16_safeguards(false))?;
    let found = checked.locate()?.expect("it overflows");
    let (fix, report) = checked.fix()?.unwrap();
    println!("{}\n{found}\n{fix:?}\n{report}\n{} builds", checked.report(), checked.builds());
    assert!(matches!(found.cause, Cause::Overflow { .. }) && report.error() <= FP16);

    let samples = Calibration::batches([photo.clone()]).calibrator(Calibrator::Cpu);
    let report = check(&fp16().fp16_samples(samples))?.report().clone();
    println!("{}\n{report}", report.kept_in_fp32.join("\n"));
    assert!(report.passed && report.kept_in_fp32.iter().any(|it| it.starts_with(&found.layer)));
    Ok(())
}

fn check_fixes_the_lane_segmenter() -> Outcome {
    let (model, inputs, _) = recorded("caffe/trained/lane_seg_tusimple")?;
    let mut checked = Check::new(&fp16(), &model).data(inputs).on_cpu().run()?;
    let (fix, report) = checked.fix()?.unwrap();
    println!("{}\n{fix:?}\n{report}\n{} builds", checked.report(), checked.builds());
    assert!(!checked.report().passed && report.error() <= FP16 && !fix.allows_tf32());
    assert!(checked.builds() <= 1 + 24 + 3);
    Ok(())
}

/// At a smaller size than on a GPU, which changes no layer.
fn check_passes_openpose() -> Outcome {
    let options = ImportOptions::new().random_weights(1).input("image", [1, 3, 64, 64]);
    let model = Model::open_with(corpus("caffe/deploy/openpose_coco.prototxt")?, &options)?;
    let image = noise(&[1, 3, 64, 64], 1, 3_f32.sqrt());
    let maps = Reference::new(&model)?.run([("image", &image)])?[0].1.to_f32()?;
    let size = (maps.iter().map(|x| x * x).sum::<f32>() / maps.len() as f32).sqrt();
    let report = Check::new(&fp16(), &model).data(image).on_cpu().run()?.report().clone();
    println!("{report}\nthe output's root mean square is {size}");
    assert!(
        (0.1..10.0).contains(&size) && report.error() <= FP16 && report.kept_in_fp32.is_empty()
    );
    Ok(())
}

fn check_refuses_what_proves_nothing() -> Outcome {
    let check = || Check::new(&fp16(), &planted(0).model).on_cpu();
    assert_error(check().tolerance(f64::NAN).run(), &["tolerance", "NaN"]);
    assert_error(check().against_fp32_engine().run(), &["builds no engine"]);
    assert_error(
        check().data(noise(&[1, 3, 8, 8], 0, 1.0)).run(),
        &["data: batch 1", "[1, 3, 8, 8]"],
    );
    assert_error(check().data(noise(&[0, 8, 8, 8], 0, 1.0)).run(), &["data:", "empty"]);
    let log = |shape: [&str; 2]| Check::new(&fp16(), &unary("Log", shape)).on_cpu();
    assert_error(log(["n", "m"]).run(), &["no fixed shape"]);
    assert_error(log(["n", "m"]).data(Tensor::new([1, 2], vec![-1_f32; 2])?).run(), &["only NaN"]);
    Ok(())
}
