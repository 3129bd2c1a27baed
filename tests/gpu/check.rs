//! Low precision that can be trusted, and checks of real engines.

use nvinfer::check::{Cause, Check};
use nvinfer::{Calibration, DataType, GraphBuilder, ImportOptions, Model, Precision, Tensor};
use nvinfer_testkit::{Outcome, Trial, skip, trial, trials};

use crate::common::models::{noise, small_net};
use crate::common::planted::{names_and_mends, planted, planted_in_batch};
use crate::common::trained::{portrait, recorded};
use crate::common::{FP16, corpus, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        check_pins_mend_an_overflow,
        check_pins_may_end_inside_a_fusion,
        check_pins_may_end_inside_a_dense_layer,
        check_rules_guard_squares_and_exponentials,
        check_samples_mend_prisma,
        check_a_large_model_is_searched_on_the_gpu,
        check_openpose_in_fp16,
        check_bf16_has_the_range,
        check_blames_tf32,
        check_takes_engines_for_both_sides,
        check_fixes_the_lane_segmenter,
    ];
    for seed in 1..=3 {
        trials.push(trial(format!("check_planted_overflow_{seed}"), move || {
            let builder = gpu_builder()?.precision(Precision::Fp16);
            // A builder that may choose keeps so little work as one sample in FP32.
            let batch = if tensorrt()?.capabilities().precision_flags { 2048 } else { 1 };
            names_and_mends(planted_in_batch(seed, batch), &builder, |check| check).map(drop)
        }));
    }
    trials
}

/// One build, which must pass. Gives what was kept.
fn passes(check: Check) -> Outcome<Vec<String>> {
    let report = check.run()?.report().clone();
    println!("{}\n{report}", report.kept_in_fp32.join("\n"));
    assert!(report.passed && !report.on_cpu);
    Ok(report.kept_in_fp32)
}

/// Where TensorRT has precision flags, this and the next two go through constraints.
fn check_pins_mend_an_overflow() -> Outcome {
    let net = planted(1);
    let builder = gpu_builder()?.precision(Precision::Fp16);
    let builder = net.affected.iter().fold(builder, |builder, name| builder.keep_fp32(name));
    let kept = passes(Check::new(&builder, &net.model).data(net.input))?;
    assert_eq!(kept.len(), net.affected.len());
    Ok(())
}

/// Builds and checks `model` with each set of pins, which are separated by spaces.
fn each_passes(model: &Model, input: Tensor, sets: &[&str]) -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16);
    let mut failures = Vec::new();
    for pins in sets {
        let builder = pins.split(' ').fold(builder.clone(), |builder, pin| builder.keep_fp32(pin));
        match Check::new(&builder, model).data(input.clone()).run() {
            Ok(checked) if checked.report().passed => println!("{pins}: {}", checked.report()),
            Ok(checked) => failures.push(format!("{pins}: {}", checked.report())),
            Err(error) => failures.push(format!("{pins}: {error}")),
        }
    }
    assert_eq!(failures, [""; 0]);
    Ok(())
}

/// TensorRT 8 fuses a layer with its activation, whichever of them has a constraint.
fn check_pins_may_end_inside_a_fusion() -> Outcome {
    let sets = [
        "fc6",
        "conv5 relu5 pool flatten fc6",
        "relu6",
        "fc7",
        "conv3",
        "conv3 sum",
        "sum",
        "pool",
    ];
    each_passes(&planted_in_batch(2, 2048).model, noise(&[2048, 8, 8, 8], 1, 1.0), &sets)
}

fn check_pins_may_end_inside_a_dense_layer() -> Outcome {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [2048, 32]);
    for (seed, name) in (1..).zip(["product", "gemm", "plain", "last"]) {
        graph.layer(name);
        let weights = graph.constant(&format!("{name}.weight"), noise(&[32, 32], seed, 0.4));
        let bias = graph.constant(&format!("{name}.bias"), noise(&[32], seed + 10, 0.4));
        if name == "gemm" {
            x = graph.linear(x, weights, Some(bias));
        } else {
            x = graph.op("MatMul", [x, weights]);
            graph.layer(&format!("{name}_bias"));
            x = graph.op("Add", [x, bias]);
        }
        if name != "plain" {
            graph.layer(&format!("{name}_relu"));
            x = graph.relu(x);
        }
    }
    graph.output("y", x);
    let sets = ["product", "product_bias", "gemm", "plain", "last"];
    each_passes(&graph.finish()?, noise(&[2048, 32], 1, 1.0), &sets)
}

fn check_rules_guard_squares_and_exponentials() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [8, 64]);
    let axes = graph.ints(&[1]);
    let (squares, scale) = (graph.op("Mul", [x, x]), graph.scalar(0.03));
    let sum = graph.op("ReduceSum", [squares, axes]);
    let norm = graph.op("Sqrt", [sum]);
    let unit = graph.op("Div", [x, norm]);
    graph.output("unit", unit);
    let scores = graph.op("Mul", [x, scale]);
    let powers = graph.op("Exp", [scores]);
    let sum = graph.op("ReduceSum", [powers, axes]);
    let shares = graph.op("Div", [powers, sum]);
    graph.output("shares", shares);
    let check = Check::new(&gpu_builder()?.precision(Precision::Fp16), &graph.finish()?);
    assert_eq!(passes(check.data(noise(&[8, 64], 1, 500.0)))?.len(), 7);
    Ok(())
}

/// Its product takes 275 GFLOP, which is more than is left to the CPU.
fn check_a_large_model_is_searched_on_the_gpu() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [32768, 2048]);
    let weights = graph.constant("weights", Tensor::new([2048, 2048], vec![100_f32; 1 << 22])?);
    let y = graph.op("MatMul", [x, weights]);
    graph.output("y", y);
    let plan = gpu_builder()?.precision(Precision::Fp16).build_plan(&graph.finish()?)?;
    assert!(plan.metadata().unwrap().kept_in_fp32()[0].contains("in a trial run"));
    Ok(())
}

fn check_samples_mend_prisma() -> Outcome {
    let (model, photo) = portrait()?;
    let samples = Calibration::batches([photo.clone()]);
    let builder = gpu_builder()?.precision(Precision::Fp16).fp16_samples(samples);
    let kept = passes(Check::new(&builder, &model).data(photo))?;
    assert!(kept.iter().any(|sentence| sentence.contains("in a trial run")));
    Ok(())
}

/// Without `Rewrite::LongSums`, RTX 1.6 is off by 1.4e-2.
fn check_openpose_in_fp16() -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16);
    let options = ImportOptions::new().random_weights(1).input("image", [1, 3, 368, 368]);
    let model = Model::open_with(corpus("caffe/deploy/openpose_coco.prototxt")?, &options)?;
    // Values with a mean square of 1, which the random weights keep from layer to layer.
    let image = noise(&[1, 3, 368, 368], 1, 3_f32.sqrt());
    let kept = passes(Check::new(&builder, &model).data(image).tolerance(FP16))?;
    assert_eq!(kept, [""; 0]);
    Ok(())
}

fn check_bf16_has_the_range() -> Outcome {
    let (builder, net) = (gpu_builder()?.precision(Precision::Bf16), planted(1));
    if !tensorrt()?.capabilities().bf16 {
        return skip("a TensorRT with BF16");
    }
    assert_eq!(passes(Check::new(&builder, &net.model).data(net.input))?, [""; 0]);
    Ok(())
}

fn check_blames_tf32() -> Outcome {
    let net = planted(2);
    let mut checked =
        Check::new(&gpu_builder()?, &net.model).data(net.input).tolerance(2e-5).run()?;
    println!("{}", checked.report());
    let Some(found) = checked.locate()? else {
        return skip("a TensorRT and a GPU that use TF32 here");
    };
    println!("{found}\n{} builds", checked.builds());
    assert_eq!(found.cause, Cause::Tf32);
    let (fix, report) = checked.fix()?.expect("TF32 can be turned off");
    assert!(report.passed && fix.layers().len() == 0 && !fix.allows_tf32());
    Ok(())
}

fn check_takes_engines_for_both_sides() -> Outcome {
    let (builder, model) = (gpu_builder()?.precision(Precision::Fp16), small_net(1));
    let (engine, data): (_, Tensor) = (builder.build(&model)?, noise(&[5, 3, 8, 8], 2, 1.0));
    let report =
        Check::new(&builder, &model).data(data).against_fp32_engine().run_engine(&engine)?;
    let other = Check::new(&builder, &small_net(7)).run_engine(&engine)?;
    println!("{report}\n{other}");
    assert!(report.passed && report.runs == 5 && !other.passed);
    Ok(())
}

/// Its rounding error is spread over all its convolutions.
fn check_fixes_the_lane_segmenter() -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16);
    if tensorrt()?.capabilities().timing_cache {
        return skip("a TensorRT that builds in seconds");
    }
    let (model, inputs, _) = recorded("caffe/trained/lane_seg_tusimple")?;
    let mut checked =
        Check::new(&builder, &model).data(inputs).tolerance(FP16).max_builds(5).run()?;
    println!("unmended: {}", checked.report());
    let (fix, report) = checked.fix()?.expect("FP32 is accurate");
    println!("{fix:?}\n{report}\n{} builds", checked.builds());
    assert!(report.error() <= FP16 && checked.builds() <= 9);
    Ok(())
}
