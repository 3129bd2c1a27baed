//! The batcher, with MiniLM in FP16 and texts of 4 to 128 tokens.

mod common;
#[path = "../examples/embed.rs"]
#[allow(dead_code, reason = "the service is not measured")]
mod embed;

use std::future::poll_fn;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{env, thread};

use common::{at_least, race, verdict};
use nvinfer::cudarc::driver::CudaContext;
use nvinfer::{Batcher, Call, Engine, Error, Launch, Model, Plan, Precision, Tensor, TensorRt};
use nvinfer_testkit::memory::resident;
use nvinfer_testkit::{Outcome, asset};
use tokio::runtime::Runtime;

const TEXTS: usize = 1024;
const BATCH: usize = 32;
const TASKS: usize = 256;
const AXIS: &str = "sequence_length";

type Text = [(&'static str, Tensor); 3];

struct Service {
    batcher: Batcher,
    texts: Vec<Text>,
    /// The embedding of each text when it is run alone, with no padding.
    alone: Vec<Vec<f32>>,
}

impl Service {
    fn call(&self, index: usize) -> Call {
        self.batcher.run(self.texts[index % TEXTS].clone())
    }

    fn cosine(&self, index: usize, outputs: &[(String, Tensor)]) -> f32 {
        let (a, b) = (outputs[0].1.as_slice::<f32>().unwrap(), &self.alone[index % TEXTS]);
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
    }
}

fn main() {
    let Some((trt, _)) = common::machine() else { return };
    match &Vec::from_iter(env::args())[1..] {
        [job, plan] if job == "--first-answer" => {
            let mut context = trt.open_engine(plan).unwrap().context().unwrap();
            context
                .run(embed::inputs(vec![2000; 64]).unwrap().iter().map(|it| (it.0, &it.1)))
                .unwrap();
        }
        [job, plan] if job == "--batcher-ready" => drop(start(trt, plan.as_ref()).unwrap()),
        _ => common::part("serving", || serving(trt)),
    }
}

/// Two processes do `job` with a plan that was just shipped, so that CUDA's own cache starts empty.
fn two_starts(plan: &Plan, path: &Path, job: &str) -> Outcome {
    let (cuda_cache, mut process) = (tempfile::tempdir()?, Command::new(env::current_exe()?));
    plan.save(path)?;
    process.arg(job).arg(path).env("CUDA_CACHE_PATH", cuda_cache.path());
    let [first, second] = [(); 2].map(|()| {
        let began = Instant::now();
        assert!(process.output().unwrap().status.success());
        began.elapsed().as_secs_f64()
    });
    println!("  {job}: {first:.2} s, and then {second:.2} s: {}", at_least(first / second, 5.));
    Ok(())
}

fn start(trt: TensorRt, plan: &Path) -> nvinfer::Result<(Engine, Batcher)> {
    let engine = trt.load_engine(&Plan::open(plan)?)?;
    Batcher::new(&engine).pad(AXIS, 0).build().map(|batcher| (engine, batcher))
}

fn length(text: &Text) -> usize {
    text[0].1.shape()[1]
}

fn serving(trt: TensorRt) -> Outcome {
    let model = Model::onnx(asset("minilm.onnx")?)?.then(&embed::mean_pooling()?)?;
    let builder = trt.builder().precision(Precision::Fp16);
    let folder = tempfile::tempdir()?;
    let [plan, onnx] = ["minilm.engine", "minilm.onnx"].map(|name| folder.path().join(name));
    let built = builder.clone().max_batch_size(BATCH).axis(AXIS, 1, 64, 128).build_plan(&model)?;
    ["--first-answer", "--batcher-ready"]
        .iter()
        .try_for_each(|job| two_starts(&built, &plan, job))?;

    let (engine, batcher) = start(trt, &plan)?;
    let text = |index: usize| {
        let id = |at: usize| 1000 + ((index * 131 + at).pow(2) * 7919 % 29_000) as i64;
        embed::inputs((0..4 + index * 47 % 125).map(id).collect())
    };
    let texts = (0..TEXTS).map(text).collect::<Result<Vec<_>, _>>()?;
    let service = Arc::new(Service { alone: each_alone(&engine, &texts), batcher, texts });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build()?;

    let (served, slowest, cosine) = closed_loop(&runtime, &service);
    let stats = service.batcher.stats();
    println!("  {TASKS} tasks: {served:.0} texts a second, {:.0}% padding", 100. * stats.padding());
    println!("  the slowest request, in ms: {}", verdict(slowest.as_secs_f64() * 1e3, 20.));
    println!(
        "  the least cosine to the text alone: {cosine:.6}, {}",
        at_least(cosine.into(), 0.999)
    );
    let best = sorted(&engine, &service.texts, 1)?.max(sorted(&engine, &service.texts, 8)?);
    println!(
        "  the engine alone on sorted batches: {best:.0}; ratio {}",
        at_least(served / best, 0.8)
    );
    lone(&engine, &runtime, &service)?;
    overload(&runtime, &service, 2. * served)?;

    // The peer gets the same FP16 graph.
    builder.axis(AXIS, 1, 64, 128).convert_for(&model, trt.target())?.save(&onnx)?;
    let lengths = service.texts.iter().map(|text| length(text).to_string());
    let peer = common::onnxruntime("serve", &onnx, lengths)?;
    println!("  onnxruntime from four threads: {peer:.0}; ratio {}", at_least(served / peer, 10.));
    Ok(())
}

/// Each length is compiled, so threads share that work.
fn each_alone(engine: &Engine, texts: &[Text]) -> Vec<Vec<f32>> {
    const THREADS: usize = 12;
    let share = |thread: usize| {
        let mut context = engine.context().unwrap();
        context.set_launch(Launch::Enqueue);
        let own = texts.iter().enumerate().filter(|(_, text)| length(text) % THREADS == thread);
        Vec::from_iter(own.map(|(index, text)| {
            let outputs = context.run(text.iter().map(|(name, tensor)| (name, tensor))).unwrap();
            (index, outputs.get::<f32>("embedding").unwrap().to_vec())
        }))
    };
    let mut all = thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|index| scope.spawn(move || share(index))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    all.sort_by_key(|(index, _)| *index);
    all.into_iter().map(|(_, embedding)| embedding).collect()
}

/// Texts a second, the longest that one took, and the least cosine. There is no warm-up.
fn closed_loop(runtime: &Runtime, service: &Arc<Service>) -> (f64, Duration, f32) {
    let (began, next) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
    let task = |_| {
        let (service, next) = (service.clone(), next.clone());
        runtime.spawn(async move {
            let (mut slowest, mut cosine) = (Duration::ZERO, 1_f32);
            while began.elapsed() < Duration::from_secs(3) {
                let (index, asked) = (next.fetch_add(1, Relaxed), Instant::now());
                let outputs = service.call(index).await.unwrap();
                slowest = slowest.max(asked.elapsed());
                cosine = cosine.min(service.cosine(index, &outputs));
            }
            (slowest, cosine)
        })
    };
    let ends =
        Vec::from_iter((0..TASKS).map(task)).into_iter().map(|it| runtime.block_on(it).unwrap());
    let (slowest, cosine) = ends.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1))).unwrap();
    (next.load(Relaxed) as f64 / began.elapsed().as_secs_f64(), slowest, cosine)
}

/// Texts a second, in full batches that are on the GPU already and are enqueued back to back. Each is
/// padded to its longest text, and up to a multiple of `step`.
fn sorted(engine: &Engine, texts: &[Text], step: usize) -> Outcome<f64> {
    let (mut texts, mut context) = (Vec::from_iter(texts), engine.context()?);
    texts.sort_by_key(|text| length(text));
    context.set_cached_shapes(TEXTS / BATCH)?;
    let bindings = |batch: &[&Text]| {
        let (mut bindings, longest) =
            (engine.bindings()?, length(batch[BATCH - 1]).next_multiple_of(step));
        for input in 0..3 {
            let mut values = vec![0_i64; BATCH * longest];
            for (row, text) in values.chunks_mut(longest).zip(batch) {
                row[..length(text)].copy_from_slice(text[input].1.as_slice()?);
            }
            bindings.write(batch[0][input].0, &Tensor::new([BATCH, longest], values)?)?;
        }
        bindings.keep_on_device("embedding")?;
        Ok(bindings)
    };
    let mut all = texts.chunks(BATCH).map(bindings).collect::<Outcome<Vec<_>>>()?;
    let [time] = race(
        3,
        10,
        [&mut || {
            all.iter_mut().for_each(|bindings| context.enqueue(bindings).unwrap());
            context.stream().synchronize().unwrap();
        }],
    );
    Ok(TEXTS as f64 / time * 1e6)
}

fn lone(engine: &Engine, runtime: &Runtime, service: &Service) -> Outcome {
    let (mut context, mut worst) = (engine.context()?, 0_f64);
    for tokens in [8, 24, 64, 100] {
        let index = service.texts.iter().position(|text| length(text) == tokens).unwrap();
        let inputs = || service.texts[index].iter().map(|(name, tensor)| (name, tensor));
        let [direct, thread, task] = race(
            10,
            50,
            [
                &mut || assert!(context.run(inputs()).is_ok()),
                &mut || assert!(service.call(index).wait().is_ok()),
                &mut || assert!(runtime.block_on(service.call(index).into_future()).is_ok()),
            ],
        );
        println!(
            "  {tokens} tokens: direct {direct:.0} us, from a thread {thread:.0} us, from a task {task:.0} us"
        );
        worst = worst.max(thread.max(task) / direct);
    }
    println!("  a lone request over a direct run, at worst: {}", verdict(worst, 1.25));
    Ok(())
}

/// A million requests at `rate` a second, whether or not the earlier ones have been answered.
fn overload(runtime: &Runtime, service: &Arc<Service>, rate: f64) -> Outcome {
    const REQUESTS: usize = 1_000_000;
    // Right, wrong, refused, cancelled.
    let (counts, cuda) = (Arc::new([const { AtomicUsize::new(0) }; 4]), CudaContext::new(0)?);
    let memory = || Outcome::Ok([resident()?, -(cuda.mem_get_info()?.0 as i64)]);
    let (began, mut warm) = (Instant::now(), [0; 2]);
    for index in 0..REQUESTS {
        if index == REQUESTS / 5 {
            warm = memory()?;
        }
        while index % 64 == 0 && began.elapsed().as_secs_f64() * rate < index as f64 {}
        let (service, counts) = (service.clone(), counts.clone());
        runtime.spawn(async move {
            let mut call = service.call(index).fail_if_full().into_future();
            let fate = if index % 10 == 0 {
                poll_fn(|task| Poll::Ready(_ = call.as_mut().poll(task))).await;
                3
            } else {
                match call.await {
                    Ok(outputs) if service.cosine(index, &outputs) >= 0.999 => 0,
                    Err(Error::Overloaded) => 2,
                    _ => 1,
                }
            };
            counts[fate].fetch_add(1, Relaxed);
        });
    }
    let (offered, end) = (REQUESTS as f64 / began.elapsed().as_secs_f64(), memory()?);
    thread::sleep(Duration::from_secs(1));
    let [right, wrong, refused, cancelled] = counts.each_ref().map(|count| count.load(Relaxed));
    let lost = REQUESTS - right - wrong - refused - cancelled;
    println!(
        "  a million at {offered:.0} a second: {right} right, {refused} refused, {cancelled} cancelled"
    );
    println!("  wrong or lost: {}", verdict((wrong + lost) as f64, 0.));
    let [host, device] = [0, 1].map(|at| (end[at] - warm[at]) as f64 / f64::from(1 << 20));
    println!(
        "  growth over the last four fifths: {host:.1} MiB on the host, {device:.1} MiB on the GPU"
    );
    Ok(())
}
