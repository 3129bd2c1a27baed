//! Runs that do not wait, cached graphs, and copies from and to the host.

mod common;
#[path = "../tests/common/kernels.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod kernels;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use common::raw::Raw;
use common::{at_least, median, race, verdict};
use nvinfer::cudarc::driver::{CudaContext, result};
use nvinfer::{Bindings, Builder, DataType, Device, DeviceBuffer, GraphBuilder, Input, Model};
use nvinfer::{PinnedBuffer, Precision, Tensor, TensorRt};
use nvinfer_testkit::{Outcome, asset, corpus};

fn main() {
    let Some((trt, device)) = common::machine() else { return };
    let builder = || common::sharing_timings(trt, "inflight").precision(Precision::Fp16);
    common::part("shapes-in-turn", || shapes_in_turn(builder()));
    common::part("submit", || submit(builder()));
    common::part("recurrent", || recurrent(trt, device));
    common::part("host-to-host", || host_to_host(trt, builder()));
    common::part("two-in-flight", || two_in_flight(device, builder()));
}

fn shapes_in_turn(builder: Builder) -> Outcome {
    let names = ["input_ids", "attention_mask", "token_type_ids"];
    let builder =
        names.iter().fold(builder, |it, &name| it.shapes(name, [1, 1], [1, 32], [1, 128]));
    let engine = builder.build(&Model::onnx(asset("minilm.onnx")?)?)?;
    let data = [2000, 1, 0].map(|value| [value as i64; 32]);
    let runs = |lengths: [usize; 2]| {
        let (mut context, data) = (engine.context().unwrap(), &data);
        move || {
            for length in lengths {
                let inputs =
                    names.iter().zip(data).map(|(name, it)| (name, Input::from(&it[..length])));
                context.run(inputs).unwrap();
            }
        }
    };
    let [short, long, both] =
        race(10, 30, [&mut runs([16; 2]), &mut runs([32; 2]), &mut runs([16, 32])])
            .map(|it| it / 2.);
    println!("  MiniLM at 1x16 {short:.0} us, at 1x32 {long:.0} us, in turn {both:.0} us");
    println!("  in turn over the mean of each alone: {}", verdict(2. * both / (short + long), 1.1));
    Ok(())
}

fn yolo() -> Outcome<Model> {
    Ok(Model::onnx(corpus()?.join("detection/yolov8n.onnx"))?)
}

fn submit(builder: Builder) -> Outcome {
    let (engine, kernels) = (builder.build(&yolo()?)?, kernels::Kernels::load()?);
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    ["images", "output0"].into_iter().try_for_each(|name| bindings.keep_on_device(name))?;
    let (mut returns, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..31 {
        kernels.delay(context.stream().as_raw(), Duration::from_millis(20))?;
        let start = Instant::now();
        let running = context.submit(bindings)?;
        returns.push(start.elapsed().as_secs_f64() * 1e3);
        bindings = running.wait()?;
        ends.push(start.elapsed().as_secs_f64() * 1e3);
    }
    println!("  yolov8n behind a 20 ms kernel ends after {:.1} ms", median(ends));
    println!("  `submit` returns after, in ms: {}", verdict(median(returns), 0.05));
    Ok(())
}

fn recurrent(trt: TensorRt, device: Device) -> Outcome {
    const WIDTH: usize = 256;
    const STEPS: usize = 1000;
    let mut graph = GraphBuilder::new();
    let state = graph.input("state", DataType::F32, [1, WIDTH]);
    let weights = (0..WIDTH * WIDTH).map(|at| (at as f32 * 0.37).sin() / 4.).collect();
    let weights = graph.constant("weights", Tensor::new([WIDTH; 2], weights)?);
    let product = graph.op("MatMul", [state, weights]);
    let next = graph.op("Tanh", [product]);
    graph.output("next", next);
    let plan = trt.builder().build_plan(&graph.finish()?)?;

    let (start, stream) = ([0.5_f32; WIDTH], CudaContext::new(0)?.new_stream()?);
    let [a, b] = [(); 2].map(|()| DeviceBuffer::from_slice(device, &start).unwrap());
    // SAFETY: both buffers are declared before these, so they outlive them.
    let raw = [[&a, &b], [&b, &a]].map(|pair| unsafe {
        Raw::sys(trt, &plan, stream.clone(), pair.map(DeviceBuffer::address)).unwrap()
    });
    let mut through_sys = || {
        (0..STEPS).for_each(|step| raw[step % 2].replay());
        stream.synchronize().unwrap();
    };
    let engine = trt.load_engine(&plan)?;
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    bindings.write("state", &start)?;
    bindings.keep_on_device("next")?;
    let mut safe = || {
        for _ in 0..STEPS {
            context.enqueue(&mut bindings).unwrap();
            bindings.feed_back("next", "state").unwrap();
        }
        bindings.outputs().unwrap();
    };
    let [sys, safe] = race(10, 3, [&mut through_sys, &mut safe]);
    println!("  {STEPS} steps: sys {sys:.0} us, safe {safe:.0} us: {}", verdict(safe / sys, 1.1));
    Ok(())
}

fn host_to_host(trt: TensorRt, builder: Builder) -> Outcome {
    let (model, folder) = (yolo()?, tempfile::tempdir()?);
    let mut context = builder.build(&model)?.context()?;
    let pixels = Vec::from_iter((0..3 * 640 * 640).map(|at| (at as f32).sin().abs()));
    let mut results = vec![0_f32; 84 * 8400];
    let [borrowed] = race(10, 50, [&mut || assert!(context.run([("images", &pixels)]).is_ok())]);
    let mut into_a_slice =
        || assert!(context.run_into([("images", &pixels)], [("output0", &mut results)]).is_ok());
    let [copied] = race(10, 50, [&mut into_a_slice]);
    println!("  yolov8n: `run` {borrowed:.0} us, `run_into` a slice {copied:.0} us");

    // The peer gets the same FP16 graph.
    let path = folder.path().join("yolov8n.onnx");
    builder.convert_for(&model, trt.target())?.save(&path)?;
    let peer = common::onnxruntime("latency", &path, [])?;
    println!("  onnxruntime {peer:.0} us");
    println!("  times as fast: `run` {}", at_least(peer / borrowed, 1.2));
    println!("  times as fast: `run_into` {}", at_least(peer / copied, 1.2));
    Ok(())
}

fn two_in_flight(device: Device, builder: Builder) -> Outcome {
    const BATCH: usize = 16;
    const RUNS: usize = 40;
    let lengths = [BATCH * 3 * 640 * 640, BATCH * 84 * 8400];
    let engine = builder.max_batch_size(BATCH).build(&yolo()?)?;
    let pixels = Vec::from_iter((0..lengths[0]).map(|at| (at as f32).sin().abs()));
    let (mut context, mut alone) = (engine.context()?, engine.context()?);
    let pinned = |_| {
        let mut bindings = engine.bindings()?;
        bindings.bind("images", PinnedBuffer::from_slice(device, &pixels)?)?;
        bindings.bind("output0", PinnedBuffer::<f32>::zeros(device, lengths[1])?)?;
        Ok(bindings)
    };
    let mut idle = (0..2).map(pinned).collect::<Outcome<Vec<Bindings>>>()?;
    let mut pipelined = || {
        let mut flying = VecDeque::from_iter(idle.drain(..).map(|it| context.submit(it).unwrap()));
        for _ in 2..RUNS {
            let done = flying.pop_front().unwrap().wait().unwrap();
            flying.push_back(context.submit(done).unwrap());
        }
        idle.extend(flying.into_iter().map(|running| running.wait().unwrap()));
    };

    let mut resident = engine.bindings()?;
    resident.write("images", &pixels)?;
    resident.keep_on_device("output0")?;
    let mut engine_only = || {
        (0..RUNS).for_each(|_| alone.enqueue(&mut resident).unwrap());
        resident.outputs().unwrap();
    };

    let stream = CudaContext::new(0)?.new_stream()?;
    let [from, mut to] = lengths.map(|len| PinnedBuffer::<f32>::zeros(device, len).unwrap());
    let there = DeviceBuffer::<f32>::zeros(device, lengths[0])?;
    let mut copies_only = || {
        // SAFETY: the device buffer is as long as either, and the stream is waited for.
        (0..RUNS).for_each(|_| unsafe {
            result::memcpy_htod_async(there.address(), &from, stream.cu_stream()).unwrap();
            result::memcpy_dtoh_async(&mut to, there.address(), stream.cu_stream()).unwrap();
        });
        stream.synchronize().unwrap();
    };
    let [both, engine, copies] =
        race(3, 1, [&mut pipelined, &mut engine_only, &mut copies_only]).map(|it| it / RUNS as f64);
    println!(
        "  a batch of {BATCH}: engine {engine:.0} us, upload and download {copies:.0} us, two in flight {both:.0} us"
    );
    println!("  speed over the slower of the two: {}", at_least(engine.max(copies) / both, 0.9));
    Ok(())
}
