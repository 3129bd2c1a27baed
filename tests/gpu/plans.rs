use std::fs;

use nvinfer::model::{Window, npy};
use nvinfer::{DeviceBuffer, Edition, Engine, Error, Plan, PlanFault, TacticLibrary, Tensor};
use nvinfer_testkit::{Outcome, Trial, run_python, skip, trials};

use crate::common::models::{noise, pooling, small_net, unary};
use crate::common::{FP16, assert_close, assert_error, gpu_builder, logs, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        plans_cross_to_and_from_nvidias_python_bindings,
        a_refused_plan_is_explained_and_rebuilt_by_the_cache,
        a_timing_cache_is_written_read_and_checked,
        a_tactic_library_that_is_absent_is_dropped_and_logged,
    ]
}

fn input() -> Tensor {
    noise(&[1, 3, 8, 8], 1, 1.0)
}

fn assert_runs(engine: &Engine) -> Outcome {
    let expected = reference(&small_net(1), &input())?;
    assert_close(engine.context()?.run([("x", &input())])?.get("y")?, &expected, FP16);
    Ok(())
}

fn plans_cross_to_and_from_nvidias_python_bindings() -> Outcome {
    let (builder, trt, folder) = (gpu_builder()?, tensorrt()?, tempfile::tempdir()?);
    if trt.version().edition != Edition::Rtx {
        return skip("TensorRT-RTX");
    }
    // Without NVIDIA's libs package, the bindings import only once the script has loaded TensorRT.
    let probe = "from importlib.util import find_spec; print(find_spec('tensorrt_rtx_bindings'))";
    if run_python(&["numpy", "torch"], probe, [""; 0])?.trim() == "None" {
        return skip("a Python with tensorrt_rtx_bindings (NVINFER_TEST_PYTHON)");
    }
    let path = |name| folder.path().join(name);
    small_net(1).save(path("net.onnx"))?;
    npy::write(path("x.npy"), &input())?;
    builder.build_plan(&small_net(1))?.save(path("ours.engine"))?;
    run_python(
        &["numpy", "torch"],
        include_str!("exchange_plans.py"),
        [trt.path(), folder.path()],
    )?;
    assert_close(npy::read(path("y.npy"))?.as_slice()?, &reference(&small_net(1), &input())?, FP16);
    assert_runs(&trt.open_engine(path("theirs.engine"))?)?;
    assert_gives_a_shape_tensor(&trt.open_engine(path("shapes.engine"))?)
}

/// `y` is `-x`, and `extents` its shape, which TensorRT writes on the host.
fn assert_gives_a_shape_tensor(engine: &Engine) -> Outcome {
    let mut context = engine.context()?;
    for rows in [2, 2, 2, 4, 1] {
        let outputs = context.run([("x", &vec![1_f32; 3 * rows])])?;
        assert_eq!(outputs.get::<i64>("extents")?, [rows as i64, 3]);
        assert_eq!(outputs.get::<f32>("y")?, vec![-1.0; 3 * rows]);
    }
    let (x, mut on_host) = ([0_f32; 9], [0_i64; 2]);
    context.run_into([("x", &x)], [("extents", &mut on_host)])?;
    assert_eq!(on_host, [3, 3]);
    let mut on_gpu = DeviceBuffer::<i64>::zeros(engine.device(), 2)?;
    assert_error(context.run_into([("x", &x)], [("extents", &mut on_gpu)]), &["on the host"]);
    Ok(())
}

fn a_refused_plan_is_explained_and_rebuilt_by_the_cache() -> Outcome {
    let (trt, folder) = (tensorrt()?, tempfile::tempdir()?);
    let cached = gpu_builder()?.cache_dir(folder.path());
    assert_runs(&cached.build(&small_net(1))?)?;
    let plan = cached.build_plan(&small_net(1))?;
    let path = plan.path().unwrap();
    assert_eq!(path.with_extension("kernels").exists(), trt.capabilities().compiles_at_run_time);
    assert_runs(&cached.build(&small_net(1))?)?;

    let cut = Plan::from_bytes(&plan.as_bytes()[..plan.as_bytes().len() - 1]);
    assert_error(cut.and_then(|cut| trt.load_engine(&cut)), &["is truncated"]);

    // The header's format number and patch version, as another release would have written them.
    let mut stale = plan.as_bytes().to_vec();
    (stale[8], stale[26]) = (stale[8] + 1, stale[26] + 1);
    let error = assert_error(
        trt.load_engine(&Plan::from_bytes(stale.clone())?),
        &["was built by TensorRT"],
    );
    println!("{error}");
    assert!(matches!(error, Error::Plan { fault: PlanFault::WrongVersion { .. }, .. }));

    // With the right checksum, only TensorRT can tell that the entry is of no use.
    let json_path = path.with_extension("engine.json");
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(&json_path)?)?;
    json["sha256"] = format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(&stale)).into();
    fs::write(&json_path, json.to_string())?;
    fs::write(path, stale)?;
    let (engine, lines) = logs::collect(|| cached.build(&small_net(1)));
    assert!(lines.iter().any(|line| line.contains("building a cached engine again")));
    assert_runs(&engine?)?;
    assert_runs(&trt.open_engine(path)?)
}

fn a_tactic_library_that_is_absent_is_dropped_and_logged() -> Outcome {
    let builder = gpu_builder()?;
    if !tensorrt()?.capabilities().tactic_libraries {
        return skip("a TensorRT with cuDNN's tactics");
    }
    for (chosen, drops) in [(&[TacticLibrary::Cudnn][..], 1), (&[], 0)] {
        let builder = builder.clone().tactic_libraries(chosen.iter().copied());
        let (engine, lines) = logs::collect(|| builder.build(&unary("Relu", [2])));
        if fs::read_to_string("/proc/self/maps")?.contains("libcudnn") {
            return skip("a machine without cuDNN");
        }
        let dropped = lines.iter().filter(|line| line.contains("without the tactic source"));
        let dropped = Vec::from_iter(dropped);
        assert!(dropped.len() == drops && dropped.iter().all(|line| line.contains("kCUDNN")));
        assert_eq!(engine?.context()?.run([("x", &[-1_f32, 2.])])?.get::<f32>("y")?, [0., 2.]);
    }
    Ok(())
}

fn a_timing_cache_is_written_read_and_checked() -> Outcome {
    let (builder, folder) = (gpu_builder()?, tempfile::tempdir()?);
    if !tensorrt()?.capabilities().timing_cache {
        return skip("a TensorRT that times kernels");
    }
    let path = folder.path().join("timings");
    let builder = builder.timing_cache(&path);
    // A pooling has few kernels to time, so that compute-sanitizer gets through them all.
    let (model, mut timed) = (pooling(&Window::new([3, 3])), Vec::new());
    for _ in 0..2 {
        let (engine, lines) = logs::collect(|| builder.build(&model));
        let mut context = engine?.context()?;
        assert_eq!(context.run([("x", &input())])?.get::<f32>("y")?, reference(&model, &input())?);
        timed.push(
            lines.iter().filter(|line| line.contains("Tactic:") && line.contains("Time:")).count(),
        );
    }
    assert!(timed[1] * 2 < timed[0], "{timed:?}");

    let notes = "these are somebody's notes, and no timing cache".repeat(10);
    fs::write(&path, &notes)?;
    assert_error(builder.build(&model), &["timing_cache", "timings is damaged"]);
    assert_eq!(fs::read_to_string(&path)?, notes);
    Ok(())
}
