//! Long runs, many threads, every drop order, panics and a full GPU.
//!
//! The GPU's free memory is all processes', so these tests need it to themselves.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nvinfer::cudarc::driver::{CudaContext, result::ctx};
use nvinfer::network::{Definition, Unary};
use nvinfer::{
    Builder, Calibration, Calibrator, Context, DataType, Device, DeviceBuffer, Dim, Error,
    GraphBuilder, Launch, Model, Plan, Tensor,
};
use nvinfer_testkit::memory::{Heap, resident};
use nvinfer_testkit::{Outcome, Stop, Trial, skip, trials};
use tempfile::TempDir;

use crate::common::int8::{dense, int8};
use crate::common::models::noise;
use crate::common::{gpu, gpu_builder, logs, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        soak_100_000_runs_keep_memory_flat,
        soak_200_loads_keep_memory_flat,
        soak_8_threads_change_their_batches_beside_cudarc,
        soak_every_drop_order_works,
        soak_a_panic_in_each_callback_leaves_the_engine_running,
        soak_a_callback_may_use_another_cuda_context,
        soak_the_engine_runs_after_an_allocation_fails,
    ]
}

const MIB: i64 = 1 << 20;

/// `y = x + [0, 1, 2, ...]` for rows of `width`. It is quick to build, and exact.
fn ramp(width: usize) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [Dim::from("n"), Dim::from(width)]);
    let steps = Tensor::new([1, width], (0..width).map(|step| step as f32).collect())?;
    let steps = graph.constant("steps", steps);
    let y = graph.op("Add", [x, steps]);
    graph.output("y", y);
    Ok(graph.finish()?)
}

/// The plan of a [`ramp`], with the cache in which TensorRT-RTX keeps its kernels between loads.
fn plan(width: usize, most_rows: usize) -> Outcome<(Plan, TempDir)> {
    let cache = tempfile::tempdir()?;
    let builder = gpu_builder()?.max_batch_size(most_rows).cache_dir(cache.path());
    Ok((builder.build_plan(&ramp(width)?)?, cache))
}

/// Rows that differ from each other, and from those of another seed.
fn rows([count, width]: [usize; 2], seed: usize) -> Vec<f32> {
    (0..count * width).map(|at| (seed + 7 * (at / width)) as f32).collect()
}

#[track_caller]
fn assert_ramp(x: &[f32], y: &[f32], width: usize) {
    assert_eq!(x.len(), y.len());
    let wrong = (0..x.len()).find(|&at| y[at] != x[at] + (at % width) as f32);
    assert_eq!(wrong.map(|at| (at, x[at], y[at])), None);
}

fn check(context: &mut Context, shape: [usize; 2], seed: usize) -> Outcome {
    let x = rows(shape, seed);
    assert_ramp(&x, context.run([("x", &x)])?.get("y")?, shape[1]);
    Ok(())
}

/// Does `work` `warm_up` times, and then `times` more, over which memory must not grow.
fn assert_flat(warm_up: usize, times: usize, mut work: impl FnMut(usize) -> Outcome) -> Outcome {
    let free = || -> Outcome<i64> { Ok(gpu()?.free_memory()?.as_u64() as i64) };
    (0..warm_up).try_for_each(&mut work)?;
    let before = (free()?, resident()?, Heap::now());
    (warm_up..warm_up + times).try_for_each(&mut work)?;
    let (device, host, heap) =
        (before.0 - free()?, resident()? - before.1, Heap::now().since(before.2));
    println!("growth in bytes: device {device}, resident {host}, heap {heap}");
    // The first two move in steps of megabytes. One block lost each time is over these bounds.
    assert!(device <= 16 * MIB && host <= 16 * MIB && heap <= MIB);
    Ok(())
}

fn soak_100_000_runs_keep_memory_flat() -> Outcome {
    let (plan, _cache) = plan(16, 4)?;
    let mut context = tensorrt()?.load_engine(&plan)?.context()?;
    // Each thousand has both shapes and both ways to launch, so graphs come and go as well.
    assert_flat(2000, 100_000, |run| {
        let launch = if run % 1000 < 500 { Launch::Graph } else { Launch::Enqueue };
        if run % 500 == 0 {
            context.set_launch(launch);
        }
        check(&mut context, [1 + run / 250 % 2 * 3, 16], run)?;
        assert!(run % 250 == 0 || context.last_launch() == Some(launch), "run {run}");
        Ok(())
    })
}

fn soak_200_loads_keep_memory_flat() -> Outcome {
    // The weights and each buffer take a megabyte, so that the loss of any one shows.
    const WIDTH: usize = 1 << 18;
    let (plan, _cache) = plan(WIDTH, 1)?;
    let plans = [Plan::from_bytes(plan.as_bytes())?, plan];
    assert_flat(10, 200, |cycle| {
        let mut context = tensorrt()?.load_engine(&plans[cycle % 2])?.context()?;
        (0..3).try_for_each(|run| check(&mut context, [1, WIDTH], cycle + run))
    })
}

fn soak_8_threads_change_their_batches_beside_cudarc() -> Outcome {
    const WIDTH: usize = 256;
    let (plan, _cache) = plan(WIDTH, 8)?;
    let (engine, cuda) = (tensorrt()?.load_engine(&plan)?, CudaContext::new(0)?);
    // cudarc synchronises the device for its first stream, which CUDA forbids during a capture.
    let streams = [cuda.new_stream()?, cuda.default_stream()];
    let infer = |index: usize| -> Outcome {
        let (mut context, stream) = (engine.context()?, cuda.new_stream()?);
        if index % 4 == 1 {
            context.set_stream(stream.clone())?;
        }
        for round in 0..600 {
            // Each thread keeps a size for another number of runs, so that captures start at any time.
            let shape = [[1, 3, 8][round / (index + 1) % 3], WIDTH];
            let x = rows(shape, 1000 * index + round);
            if index.is_multiple_of(2) {
                assert_ramp(&x, context.run([("x", &x)])?.get("y")?, WIDTH);
            } else {
                let mut y = stream.alloc_zeros::<f32>(x.len())?;
                context.run_into([("x", &stream.clone_htod(&x)?)], [("y", &mut y)])?;
                assert_ramp(&x, &stream.clone_dtoh(&y)?, WIDTH);
            }
        }
        Ok(())
    };
    let done = AtomicBool::new(false);
    let copy = || -> Outcome<usize> {
        let mut copies = 0;
        while !done.load(Ordering::Relaxed) {
            let (stream, values) = (&streams[copies % 2], rows([16, 4096], copies % 1000));
            let mut copied = stream.alloc_zeros::<f32>(values.len())?;
            stream.memcpy_dtod(&stream.clone_htod(&values)?, &mut copied)?;
            assert!(stream.clone_dtoh(&copied)? == values);
            copies += 1;
        }
        Ok(copies)
    };
    thread::scope(|scope| {
        let (copier, infer) = (scope.spawn(copy), &infer);
        let threads: [_; 8] = std::array::from_fn(|index| scope.spawn(move || infer(index)));
        let results = threads.map(|thread| thread.join());
        done.store(true, Ordering::Relaxed);
        results.into_iter().try_for_each(|result| result.unwrap())?;
        assert!(copier.join().unwrap()? > 0);
        Ok(())
    })
}

fn soak_every_drop_order_works() -> Outcome {
    let (original, _cache) = plan(16, 4)?;
    for number in 0..120 {
        let plan = original.clone();
        let engine = tensorrt()?.load_engine(&plan)?;
        let stream = CudaContext::new(0)?.new_stream()?;
        let (mut first, mut second) = (engine.context()?, engine.context()?);
        first.profile([("x", &rows([4, 16], 0))], |_, _| ())?;
        second.set_stream(stream.clone())?;

        let (mut plan, mut engine, mut stream) = (Some(plan), Some(engine), Some(stream));
        let mut contexts = [Some(first), Some(second)];
        let (mut left, mut digits) = (vec![0, 1, 2, 3, 4], number);
        while !left.is_empty() {
            // Twice, so that each context holds a graph.
            for context in contexts.iter_mut().flatten() {
                (0..2).try_for_each(|run| check(context, [4, 16], number + run))?;
            }
            if let Some(engine) = &engine {
                assert!(engine.layer_count()? > 0);
            }
            if let Some(stream) = &stream {
                stream.synchronize()?;
            }
            let choice = digits % left.len();
            digits /= left.len();
            match left.remove(choice) {
                2 => plan = None,
                3 => engine = None,
                4 => stream = None,
                index => contexts[index] = None,
            }
        }
        assert!(plan.is_none() && contexts.iter().all(Option::is_none));
    }
    Ok(())
}

/// A builder for [`dense`] that calls `visit` before the second batch. TensorRT's own calibrator
/// asks for that one from C++.
fn calibrating(
    calibrator: Calibrator,
    visit: impl Fn() + Clone + Send + Sync + 'static,
) -> Outcome<Builder> {
    let batches = (0..3).map(move |seed| {
        if seed == 1 {
            visit();
        }
        noise(&[1, 64], seed, 1.0)
    });
    Ok(int8(gpu_builder()?, Calibration::batches(batches).calibrator(calibrator)))
}

fn calibrators() -> Outcome<Vec<Calibrator>> {
    let theirs = tensorrt()?.capabilities().calibrator.then_some(Calibrator::TensorRt);
    Ok([Calibrator::Gpu].into_iter().chain(theirs).collect())
}

fn soak_a_panic_in_each_callback_leaves_the_engine_running() -> Outcome {
    fn fail<T>() -> T {
        panic!("from the callback")
    }
    let ((plan, _cache), trt) = (plan(16, 4)?, tensorrt()?);
    let (mut context, model) = (trt.load_engine(&plan)?.context()?, ramp(16)?);
    let mut survives = |kind: &str, action: &dyn Fn(&mut Context) -> bool| {
        let panic = catch_unwind(AssertUnwindSafe(|| action(&mut context))).expect_err(kind);
        assert_eq!(panic.downcast_ref(), Some(&"from the callback"), "{kind}");
        (0..3).try_for_each(|run| check(&mut context, [4, 16], run))?;
        // No lock is left held, so a new context is made, and captures.
        let mut fresh = context.engine().context()?;
        (0..2).try_for_each(|run| check(&mut fresh, [4, 16], run))?;
        assert_eq!(fresh.last_launch(), Some(Launch::Graph), "{kind}");
        Outcome::Ok(())
    };

    let x = rows([4, 16], 0);
    survives("profiler", &|context| context.profile([("x", &x)], |_, _| fail()).is_ok())?;
    let listener =
        |record: &log::Record| assert!(record.target() != "tensorrt", "from the callback");
    let builder = gpu_builder()?;
    survives("logger", &|_| logs::listening(listener, || builder.build(&model)).is_ok())?;
    let (_, lines) = logs::collect(|| trt.load_engine(&plan));
    if lines.iter().any(|line| line.starts_with("tensorrt: ")) {
        survives("logger, in a load", &|_| {
            logs::listening(listener, || trt.load_engine(&plan)).is_ok()
        })?;
    }
    if trt.capabilities().build_progress {
        survives("progress", &|_| builder.clone().on_progress(|_| fail()).build(&model).is_ok())?;
    }
    for calibrator in calibrators()? {
        let builder = calibrating(calibrator, fail)?;
        survives(&format!("data for {calibrator:?}"), &|_| builder.build(&dense()).is_ok())?;
    }
    Ok(())
}

/// cudarc leaves its context current, and the build must not go on in it.
fn soak_a_callback_may_use_another_cuda_context() -> Outcome {
    let builder = gpu_builder()?;
    let (primary, other) = (CudaContext::new(0)?, CudaContext::new_non_primary(0, 0)?);
    let switch = {
        let other = Arc::clone(&other);
        move || other.bind_to_thread().unwrap()
    };
    let is_back = || Outcome::Ok(ctx::get_current()? == Some(primary.cu_ctx()));

    primary.bind_to_thread()?;
    let definition = Definition::new(|net| {
        switch();
        net.output("y", net.unary(net.input("x", DataType::F32, &[2])?, Unary::Neg)?)
    });
    let mut context = builder.build(&definition)?.context()?;
    assert!(is_back()?);
    assert_eq!(context.run([("x", &[1f32, -2.])])?.get::<f32>("y")?, [-1., 2.]);

    if tensorrt()?.capabilities().build_progress {
        let switch = switch.clone();
        let observer = move |_: &_| {
            switch();
            ControlFlow::Continue(())
        };
        check(&mut builder.on_progress(observer).build(&ramp(16)?)?.context()?, [1, 16], 0)?;
        assert!(is_back()?);
    }
    for calibrator in calibrators()? {
        calibrating(calibrator, switch.clone())?.build_plan(&dense())?;
        assert!(is_back()?, "{calibrator:?}");
    }
    Ok(())
}

/// Takes the GPU's memory until not even a megabyte is to be had.
fn fill(device: Device) -> Outcome<Vec<DeviceBuffer<u8>>> {
    let (mut taken, mut bytes) = (Vec::new(), 1 << 30);
    while bytes >= MIB as usize {
        match DeviceBuffer::zeros(device, bytes) {
            Err(error) if is_out_of_memory(&error) => bytes /= 2,
            buffer => taken.push(buffer?),
        }
    }
    Ok(taken)
}

fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::Cuda { code: 2, .. })
}

fn soak_the_engine_runs_after_an_allocation_fails() -> Outcome {
    const SHAPE: [usize; 2] = [4, 1 << 22];
    let device = gpu()?;
    if device.is_integrated() {
        return skip("a GPU with memory of its own, since the test fills it");
    }
    let (plan, _cache) = plan(SHAPE[1], SHAPE[0])?;
    let (engine, x) = (tensorrt()?.load_engine(&plan)?, rows(SHAPE, 1));
    let mut context = engine.context()?;
    // With the caller's device buffers, the context needs none of its own yet.
    let input = DeviceBuffer::from_slice(device, &x)?;
    let mut output = DeviceBuffer::<f32>::zeros(device, x.len())?;
    context.run_into([("x", &input)], [("y", &mut output)])?;

    let taken = fill(device)?;
    let error = context.run([("x", &x)]).unwrap_err();
    assert!(is_out_of_memory(&error), "{error}");
    // TensorRT's own allocations. RTX has a pool, which may hold enough for the first few loads.
    let loads = (0..100).map(|_| tensorrt()?.load_engine(&plan)?.context().map_err(Stop::from));
    let Err(Stop::Fail(error)) = loads.collect::<Outcome<Vec<_>>>() else {
        panic!("a full GPU took 100 engines")
    };
    println!("{error}");
    drop(taken);

    (2..5).try_for_each(|seed| check(&mut context, SHAPE, seed))?;
    check(&mut engine.context()?, SHAPE, 5)?;
    check(&mut tensorrt()?.load_engine(&plan)?.context()?, SHAPE, 6)
}
