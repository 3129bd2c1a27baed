use std::fs;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nvinfer::model::{CalibrationCache, npy};
use nvinfer::vision::{AsFrame, PixelFormat, Preprocess, Preset};
use nvinfer::{
    Batch, Builder, Calibration, CalibrationMethod, Calibrator, DataType, Dim, Dla, Error, Model,
    Tensor,
};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::int8::{SHAPE, branches, dense, int8, on_cpu, samples};
use crate::common::models::{noise, small_net, sum_and_less, unary};
use crate::common::vision::noisy;
use crate::common::{assert_error, builder, logs, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        int8_scales_do_not_depend_on_how_the_data_is_cut,
        int8_several_inputs_and_free_axes_are_calibrated,
        int8_folders_give_what_their_batches_would,
        int8_bad_data_is_named,
        int8_choices_that_cannot_hold_are_refused,
        int8_progress_is_reported_as_the_data_is_read_and_can_cancel,
        int8_made_up_scales_say_so,
        int8_turning_tf32_off_leaves_int8_layers_whole,
        int8_convolutions_build_or_name_the_versions_that_can,
        int8_a_runtime_without_a_calibrator_says_so,
        int8_the_engine_cache_covers_the_calibration_and_spares_it,
    ]
}

fn scales(calibration: Calibration, model: &Model) -> nvinfer::Result<String> {
    Ok(on_cpu(calibration).calibrate(model)?.to_string())
}

fn rows(all: &Tensor, size: usize) -> Vec<Tensor> {
    let row = &all.shape()[1..];
    let chunks = all.as_slice::<f32>().unwrap().chunks(size * row.iter().product::<usize>());
    let shape = |values: &[f32]| [&[values.len() / row.iter().product::<usize>()], row].concat();
    chunks.map(|values| Tensor::new(shape(values), values.to_vec()).unwrap()).collect()
}

fn int8_scales_do_not_depend_on_how_the_data_is_cut() -> Outcome {
    let (model, all) = (small_net(1), noise(&[12, 3, 8, 8], 5, 2.0));
    use CalibrationMethod::{Entropy, MinMax, Percentile};
    let mut seen = Vec::new();
    for method in [MinMax, Percentile(99.0), Entropy] {
        let of = |batches| scales(Calibration::batches(batches).method(method), &model);
        let whole = of(vec![all.clone()])?;
        assert_eq!(of(rows(&all, 5).into_iter().rev().collect())?, whole, "{method}");
        assert!(!seen.contains(&whole), "{method} is another method too");
        seen.push(whole);
    }
    let largest = all.as_slice::<f32>()?.iter().fold(0.0_f32, |most, x| most.max(x.abs()));
    let cache = CalibrationCache::from_bytes(&seen[0])?;
    assert!((cache.scale("x").unwrap() * 127.0 / largest - 1.0).abs() < 1e-6);
    assert_eq!(cache.scales().count(), 5, "the input, and the result of each node");
    Ok(())
}

fn int8_several_inputs_and_free_axes_are_calibrated() -> Outcome {
    let filled = |shape: &[usize], value: f32| {
        Tensor::new(shape, vec![value; shape.iter().product()]).unwrap()
    };
    let batch = [("b", filled(&[3, 4], 254.0)), ("a", filled(&[3, 4], -127.0))];
    let calibration = Calibration::batches([batch]).method(CalibrationMethod::MinMax);
    let cache = on_cpu(calibration).calibrate(&sum_and_less())?;
    assert_eq!(Vec::from_iter(cache.scales()), [("a", 1.0), ("b", 2.0), ("sum", 1.0)]);

    let batches = [filled(&[2, 5], 1.0), filled(&[9], -254.0)];
    let calibration = Calibration::batches(batches).method(CalibrationMethod::MinMax);
    let cache = on_cpu(calibration).calibrate(&unary("Neg", [Dim::from("n"), "m".into()]))?;
    assert_eq!(cache.scale("y"), Some(2.0));
    Ok(())
}

fn int8_folders_give_what_their_batches_would() -> Outcome {
    let (folder, model) = (tempfile::tempdir()?, small_net(1));
    let pictures = [1, 2, 3].map(|seed| noisy([20, 11], PixelFormat::Rgb, seed));
    let all = Preprocess::from(Preset::Torchvision).apply(&pictures, &model.inputs()[0])?;
    for (number, picture) in pictures.iter().enumerate() {
        picture.as_frame().save(folder.path().join(format!("{number}.png")))?;
    }
    let [first, second, third] = &rows(&all, 1)[..] else { unreachable!() };
    npy::write(folder.path().join("a.npy"), &first.reshape([3, 8, 8])?)?;
    npy::write(folder.path().join("b.NPY"), &second.cast(DataType::F64)?)?;
    npy::write_npz(folder.path().join("c.npz"), [("label", &Tensor::scalar(3_i64)), ("x", third)])?;
    fs::write(folder.path().join("._a.npy"), "what macOS leaves behind")?;

    let expected = scales(Calibration::batches([all]), &model)?;
    assert_eq!(scales(Calibration::images(folder.path(), Preset::Torchvision), &model)?, expected);
    assert_eq!(scales(Calibration::arrays(folder.path()), &model)?, expected);
    fs::write(folder.path().join("4.png"), "cut")?;
    assert_error(scales(Calibration::images(folder.path(), Preset::Unit), &model), &["4.png"]);
    Ok(())
}

fn int8_bad_data_is_named() -> Outcome {
    let (model, good) = (dense(), noise(&[1, 64], 1, 1.0));
    let filled = |value: f32| Tensor::new([2, 64], vec![value; 128]).unwrap();
    let one_nan = Tensor::vector([vec![f32::NAN], vec![1.0; 63]].concat());
    let cases: [(Vec<Batch>, &[&str]); 11] = [
        (vec![], &["the data set is empty"]),
        (vec![noise(&[0, 64], 1, 1.0).into()], &["the data set is empty"]),
        (vec![noise(&[1 << 40, 0], 1, 1.0).into()], &["does not suit the input x"]),
        (vec![filled(f32::NAN).into()], &["batch 1 is all NaN"]),
        (vec![good.clone().into(), one_nan.into()], &["batch 2 has NaN in 1 of"]),
        (vec![filled(0.0).into()], &["\"dense\"", "nothing but zeros"]),
        (vec![filled(f32::INFINITY).into()], &["\"x\"", "no finite range"]),
        (vec![noise(&[1, 63], 1, 1.0).into()], &["batch 1 is [1, 63]", "x: f32 [1, 64]"]),
        (vec![[("z", good.clone())].into()], &["has \"z\"", "[\"x\"]"]),
        (vec![[("x", good.clone()), ("x", good.clone())].into()], &["\"x\" twice"]),
        (
            vec![good.clone().into(), Err::<Tensor, _>("unplugged").into()],
            &["batch 2", "unplugged"],
        ),
    ];
    for (batches, words) in cases {
        assert_error(on_cpu(Calibration::batches(batches)).convert(&model), words);
    }
    let row = noise(&[1, 4], 1, 1.0);
    assert_error(
        scales(Calibration::batches([row.clone()]), &sum_and_less()),
        &["which of the inputs"],
    );
    assert_error(
        scales(Calibration::batches([[("a", row)]]), &sum_and_less()),
        &["lacks the input \"b\""],
    );

    let folder = tempfile::tempdir()?;
    assert_error(scales(Calibration::arrays(folder.path()), &model), &["empty", "no .npy"]);
    assert_error(
        scales(Calibration::images(folder.path(), Preset::Unit), &model),
        &["empty", "no pictures"],
    );
    assert_error(
        scales(Calibration::arrays(folder.path().join("gone")), &model),
        &["cannot list", "gone"],
    );
    Ok(())
}

fn int8_choices_that_cannot_hold_are_refused() -> Outcome {
    let (model, data) = (dense(), || Calibration::batches(samples(&[1, 64], 1)));
    let convert = |calibration, model: &Model| int8(Builder::new(), calibration).convert(model);
    let quantized = convert(Calibration::timing_only(), &model)?;
    let cases = [
        (Calibration::in_model(), &model, "has no Q/DQ nodes"),
        (data(), &quantized, "has Q/DQ nodes already"),
        (Calibration::in_model().skip("dense"), &quantized, "built as they are"),
        (data().method(CalibrationMethod::Percentile(f64::NAN)), &model, "percentile NaN"),
        (data().method(CalibrationMethod::Percentile(100.5)), &model, "at most 100"),
        (Calibration::timing_only().method(CalibrationMethod::Entropy), &model, "needs data"),
        (Calibration::cache_file("any").calibrator(Calibrator::Cpu), &model, "no data"),
        (data().calibrator(Calibrator::TensorRt), &model, "no ONNX"),
        (data().skip("dens"), &model, "no node \"dens\""),
        (data().skip("dense"), &model, "nothing to quantise"),
    ];
    for (calibration, model, words) in cases {
        assert_error(convert(calibration, model), &[words]);
    }
    assert_error(on_cpu(data()).dla(Dla::core(0)).convert(&model), &["a DLA takes no Q/DQ"]);
    assert_error(Builder::new().calibrate(&model), &["no data"]);
    assert!(convert(Calibration::in_model(), &quantized)?.is_quantized());
    Ok(())
}

fn int8_progress_is_reported_as_the_data_is_read_and_can_cancel() -> Outcome {
    for (stop, expected) in [(9, &[0, 1, 2, 3][..]), (2, &[0, 1, 2])] {
        let (read, reports) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
        let (counter, log) = (read.clone(), reports.clone());
        let batches = samples(&[1, 64], 3).into_iter().inspect(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        let calibration = Calibration::batches(batches).on_progress(move |progress| {
            assert_eq!((progress.done, progress.total), (read.load(Ordering::Relaxed), 3));
            log.lock().unwrap().push(progress.done);
            if progress.done == stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let result = on_cpu(calibration).convert(&dense());
        assert_eq!(matches!(result, Err(Error::Cancelled)), stop == 2, "{result:?}");
        assert_eq!(*reports.lock().unwrap(), expected);
    }
    Ok(())
}

fn int8_made_up_scales_say_so() -> Outcome {
    let builder = int8(builder()?, Calibration::timing_only());
    let (plan, logged) = logs::collect(|| builder.build_plan(&dense()));
    assert_eq!(plan?.metadata().unwrap().options()["calibration"], "made up, for timing only");
    assert!(logged.iter().any(|line| line.contains("for timing only")), "{logged:?}");
    Ok(())
}

fn int8_turning_tf32_off_leaves_int8_layers_whole() -> Outcome {
    let builder = int8(Builder::new(), Calibration::timing_only());
    let (plain, exact) = (builder.convert(&branches())?, builder.tf32(false).convert(&branches())?);
    assert!(plain.to_onnx_bytes()? == exact.to_onnx_bytes()?);
    Ok(())
}

fn int8_convolutions_build_or_name_the_versions_that_can() -> Outcome {
    let calibration = Calibration::batches(samples(&SHAPE, 2)).calibrator(Calibrator::Cpu);
    let converted = int8(Builder::new(), calibration.clone()).convert(&branches())?;
    let results = [
        int8(builder()?, calibration).max_batch_size(4).build_plan(&branches()),
        int8(builder()?, Calibration::in_model()).build_plan(&converted),
    ];
    // Unless INT8 is asked for, what TensorRT cannot keep in it goes back to floats.
    builder()?.build_plan(&converted)?;
    for result in results {
        if tensorrt()?.capabilities().int8_convolutions {
            result?;
        } else {
            assert_error(result, &["has no INT8 convolutions", "8.2 to 11.4, RTX 1.7"]);
        }
    }
    Ok(())
}

fn int8_a_runtime_without_a_calibrator_says_so() -> Outcome {
    if tensorrt()?.capabilities().calibrator {
        return skip("TensorRT 11 or RTX");
    }
    let calibration = Calibration::batches(samples(&[1, 64], 1)).calibrator(Calibrator::TensorRt);
    let builder = int8(builder()?, calibration);
    assert_error(builder.build_plan(&dense()), &["no calibrator", "8.2 to 10.16"]);
    assert_error(builder.calibrate(&dense()), &["no calibrator", "8.2 to 10.16"]);
    Ok(())
}

fn int8_the_engine_cache_covers_the_calibration_and_spares_it() -> Outcome {
    let (folder, model) = (tempfile::tempdir()?, dense());
    let (builder, path) = (builder()?.cache_dir(folder.path().join("engines")), folder.path());
    let runs = Arc::new(AtomicUsize::new(0));
    let was_hit = |calibration: Calibration| {
        let runs = runs.clone();
        let counted = calibration.on_progress(move |_| {
            runs.fetch_add(1, Ordering::Relaxed);
            ControlFlow::Continue(())
        });
        int8(builder.clone(), counted).build_plan(&model).unwrap().path().is_some()
    };
    let batches =
        |count| Calibration::batches(samples(&[1, 64], count)).calibrator(Calibrator::Cpu);
    for expected in [false, true] {
        runs.store(0, Ordering::Relaxed);
        let mut hits = vec![was_hit(batches(1)), was_hit(batches(2))];
        hits.push(was_hit(batches(2).method(CalibrationMethod::MinMax)));
        for seed in [1, 2] {
            npy::write(path.join("x.npy"), &noise(&[1, 64], seed, 1.0))?;
            CalibrationCache::from_iter([("x", seed as f32)]).save(path.join("x.cache"))?;
            hits.push(was_hit(Calibration::arrays(path).calibrator(Calibrator::Cpu)));
            hits.push(was_hit(Calibration::cache_file(path.join("x.cache"))));
        }
        assert_eq!(hits, [expected; 7]);
        assert_eq!(runs.load(Ordering::Relaxed) == 0, expected);
    }
    Ok(())
}
