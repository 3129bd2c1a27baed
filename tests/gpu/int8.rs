use nvinfer::model::CalibrationCache;
use nvinfer::vision::{Image, Preprocess, Preset};
use nvinfer::{
    Builder, Calibration, CalibrationMethod, Calibrator, Dim, Engine, Model, NvidiaParser,
    Precision, Tensor,
};
use nvinfer_testkit::{Outcome, Trial, relative_error, skip, trials};

use crate::common::int8::{INT8, SHAPE, branches, dense, int8, on_cpu, one_convolution, samples};
use crate::common::models::{noise, unary};
use crate::common::resnet::{self, CLASSES, HELD_OUT, Resnet};
use crate::common::{argmax, assert_close, assert_error, corpus, gpu_builder, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        int8_histograms_are_the_cpus,
        int8_scales_from_the_gpu_are_near_the_cpus,
        int8_by_qdq_is_close_and_stays_in_int8,
        int8_products_run_on_every_runtime,
        int8_tensorrts_calibrator_sees_the_same_data,
        int8_tensorrts_calibrator_takes_our_cache,
        int8_tensorrts_calibrator_passes_on_bad_data,
        int8_nvidias_caffe_parser_is_calibrated,
        int8_nvidias_caffe_parser_is_timed_with_made_up_ranges,
        resnet18_calibrated_on_the_gpu_is_close_to_fp32,
        resnet18_quantised_is_as_accurate_as_by_tensorrts_calibrator,
    ]
}

fn builder_with_calibrator() -> Outcome<Builder> {
    let builder = gpu_builder()?;
    if tensorrt()?.capabilities().calibrator { Ok(builder) } else { skip("TensorRT 8 to 10") }
}

/// Compares the scales of the tensors that both have, of which there must be `least`.
fn assert_alike(actual: &CalibrationCache, expected: &CalibrationCache, least: usize, share: f32) {
    println!("{actual}against\n{expected}");
    let pairs =
        actual.scales().filter_map(|(name, scale)| Some((name, scale / expected.scale(name)?)));
    let pairs: Vec<_> = pairs.collect();
    assert!(
        pairs.len() >= least && pairs.iter().all(|(_, ratio)| (ratio - 1.0).abs() <= share),
        "{pairs:?}"
    );
}

fn assert_answers(engine: &Engine, model: &Model, shape: &[usize]) -> Outcome {
    let x = noise(shape, 7, 1.0);
    let (mut context, expected) = (engine.context()?, reference(model, &x)?);
    let y = context.run([("x", &x)])?.get("y")?;
    println!(
        "relative error {:.4}; {:#?}",
        relative_error(y, &expected),
        resnet::layer_types(engine)?
    );
    assert_close(y, &expected, INT8);
    Ok(())
}

/// A negation is exact, so the kernel must agree with its twin to the bit.
fn int8_histograms_are_the_cpus() -> Outcome {
    let model = unary("Neg", [Dim::from(1), "n".into()]);
    let odd = Tensor::new([1, 5], vec![0.0, -0.0, f32::INFINITY, 1e-30, -3.0])?;
    let batches = vec![odd, noise(&[1, 700_001], 1, 2.0), noise(&[1, 255], 2, 40.0)];
    let calibration = Calibration::batches(batches).method(CalibrationMethod::Percentile(99.97));
    let builder = gpu_builder()?.shapes("x", [1, 1], [1, 1000], [1, 700_001]);
    let measured = int8(builder, calibration.clone()).calibrate(&model)?;
    assert_alike(&measured, &on_cpu(calibration).calibrate(&model)?, 2, 0.0);
    assert_eq!(measured.scale("x"), measured.scale("y"));
    Ok(())
}

fn int8_scales_from_the_gpu_are_near_the_cpus() -> Outcome {
    let (model, calibration) = (branches(), Calibration::batches(samples(&SHAPE, 8)));
    let cache = int8(gpu_builder()?.max_batch_size(4), calibration.clone()).calibrate(&model)?;
    assert_alike(&cache, &on_cpu(calibration).calibrate(&model)?, 9, 0.02);
    Ok(())
}

fn int8_by_qdq_is_close_and_stays_in_int8() -> Outcome {
    let (model, calibration) = (branches(), Calibration::batches(samples(&SHAPE, 8)));
    let built = int8(gpu_builder()?, calibration.calibrator(Calibrator::Cpu)).build(&model);
    if !tensorrt()?.capabilities().int8_convolutions {
        assert_error(built, &["no INT8 convolutions", "RTX 1.7"]);
        return Ok(());
    }
    let engine = built?;
    assert_answers(&engine, &model, &SHAPE)?;
    let layers = resnet::layer_types(&engine)?;
    let widens =
        layers.iter().filter(|(_, types)| types.starts_with("int8") && !types.ends_with("int8"));
    assert_eq!(widens.count(), 1, "only the last convolution leaves INT8");
    Ok(())
}

fn int8_products_run_on_every_runtime() -> Outcome {
    let calibration = Calibration::batches(samples(&[1, 64], 16));
    let converted = on_cpu(calibration).convert(&dense())?;
    let engine = int8(gpu_builder()?, Calibration::in_model()).build(&converted)?;
    assert_answers(&engine, &dense(), &[1, 64])
}

fn int8_tensorrts_calibrator_sees_the_same_data() -> Outcome {
    // The largest values come last, in a batch that is not full.
    let (model, mut batches) = (one_convolution(), samples(&SHAPE, 4));
    batches.push(noise(&SHAPE, 9, 3.0));
    let calibration = Calibration::batches(batches).method(CalibrationMethod::MinMax);
    let builder = builder_with_calibrator()?.max_batch_size(2);
    let theirs =
        int8(builder, calibration.clone().calibrator(Calibrator::TensorRt)).calibrate(&model)?;
    assert!(theirs.to_string().contains("-MinMaxCalibration\n"), "{theirs}");
    assert_alike(&theirs, &on_cpu(calibration).calibrate(&model)?, 2, 0.01);
    Ok(())
}

fn int8_tensorrts_calibrator_takes_our_cache() -> Outcome {
    let (builder, model) = (builder_with_calibrator()?, branches());
    let with =
        |cache| int8(builder.clone(), Calibration::cache(cache).calibrator(Calibrator::TensorRt));
    let foreign = CalibrationCache::from_iter([("x", 1.0)]);
    assert_error(with(foreign).build(&model), &["is for another network"]);
    let cache = on_cpu(Calibration::batches(samples(&SHAPE, 8))).calibrate(&model)?;
    assert_answers(&with(cache).build(&model)?, &model, &SHAPE)
}

fn int8_tensorrts_calibrator_passes_on_bad_data() -> Outcome {
    let (builder, model) = (builder_with_calibrator()?, unary("Relu", SHAPE));
    let build = |batches: Vec<Result<Tensor, &'static str>>| {
        int8(builder.clone(), Calibration::batches(batches).calibrator(Calibrator::TensorRt))
            .build(&model)
    };
    assert_error(build(Vec::new()), &["the data set is empty"]);
    assert_error(
        build(vec![Ok(noise(&SHAPE, 1, 1.0)), Err("unplugged")]),
        &["batch 2", "unplugged"],
    );
    Ok(())
}

fn caffe_builder() -> Outcome<Builder> {
    let builder = gpu_builder()?;
    if tensorrt()?.capabilities().caffe_and_uff_parsers { Ok(builder) } else { skip("TensorRT 8") }
}

fn int8_nvidias_caffe_parser_is_calibrated() -> Outcome {
    let builder = caffe_builder()?.max_batch_size(8);
    let [prototxt, weights] =
        ["prototxt", "caffemodel"].map(|kind| format!("caffe/trained/lenet.{kind}"));
    let files = NvidiaParser::caffe(corpus(&prototxt)?).weights(corpus(&weights)?).output("prob");
    let digits = corpus("images/mnist")?;
    // The digits are dark on light, and LeNet was trained on the reverse.
    let inverted = Preprocess::from(Preset::Unit).normalize([1.0; 3], [-1.0; 3]);
    let engine = int8(builder, Calibration::images(&digits, inverted.clone())).build(&files)?;
    println!("{:#?}", resnet::layer_types(&engine)?);
    let mut context = engine.context()?;
    for path in Image::list(&digits)? {
        let pixels = inverted.apply([Image::open(&path)?], &engine.inputs()[0])?;
        let digit = argmax(context.run([("data", &pixels)])?.get("prob")?);
        assert!(
            path.file_name().unwrap().to_string_lossy().starts_with(&digit.to_string()),
            "{path:?}"
        );
    }
    Ok(())
}

fn int8_nvidias_caffe_parser_is_timed_with_made_up_ranges() -> Outcome {
    let (builder, folder) = (caffe_builder()?, tempfile::tempdir()?);
    let prototxt = folder.path().join("conv.prototxt");
    let text = r#"input: "x" input_shape { dim: 1 dim: 32 dim: 8 dim: 8 }
        layer { name: "y" type: "Convolution" bottom: "x" top: "y"
                convolution_param { num_output: 32 kernel_size: 1 } }"#;
    std::fs::write(&prototxt, text)?;
    let files = NvidiaParser::caffe(prototxt).output("y");
    let plan = int8(builder, Calibration::timing_only()).build_plan(&files)?;
    assert_eq!(plan.metadata().unwrap().options()["calibration"], "made up, for timing only");
    Ok(())
}

/// The quantised model runs on the CPU, so this needs no INT8 convolutions.
fn resnet18_calibrated_on_the_gpu_is_close_to_fp32() -> Outcome {
    let (builder, resnet) = (gpu_builder()?, Resnet::new()?);
    let quantized = int8(builder, resnet.calibration.clone()).convert(&resnet.model)?;
    let expected = reference(&resnet.model, &resnet.photos)?;
    let (logits, held_out) = (reference(&quantized, &resnet.photos)?, ..HELD_OUT * CLASSES);
    let (error, same) = resnet::compare(&logits[held_out], &expected[held_out]);
    println!("relative error {error:.4}; the same class for {same} of {HELD_OUT}");
    assert!(error <= 0.05 && same >= 28);
    Ok(())
}

/// Its builds take minutes, so it shares the engines of `benches/precision.rs` where it can.
fn resnet18_quantised_is_as_accurate_as_by_tensorrts_calibrator() -> Outcome {
    let (builder, resnet) = (builder_with_calibrator()?, Resnet::new()?);
    let builder =
        std::env::var_os("NVINFER_BENCH_CACHE").into_iter().fold(builder, Builder::cache_dir);
    let logits =
        |precision| resnet.logits(&builder.clone().precision(precision).build(&resnet.model)?);
    let (expected, calibration) = (logits(Precision::Fp32)?, resnet.calibration.clone());
    let (error, same) = resnet::compare(&logits(Precision::Int8(calibration.clone()))?, &expected);
    let theirs = logits(Precision::Int8(calibration.calibrator(Calibrator::TensorRt)))?;
    let (their_error, their_same) = resnet::compare(&theirs, &expected);
    println!("ours {error:.4}, {same} agree; TensorRT's {their_error:.4}, {their_same} agree");
    assert!(error <= 0.05 && same >= 28 && error <= 1.25 * their_error);
    Ok(())
}
