//! Timing contenders against each other within one run.

#![allow(dead_code, reason = "each benchmark uses its own part")]

pub mod raw;
pub mod works;

use std::path::{Path, PathBuf};
use std::time::Instant;

use nvinfer::{Builder, Device, TensorRt};
use nvinfer_testkit::{Outcome, Stop, run_python};

/// TensorRT and a GPU, or `None` after saying that the benchmark is skipped.
pub fn machine() -> Option<(TensorRt, Device)> {
    nvinfer_testkit::turns::install();
    match TensorRt::load().and_then(|trt| Ok((trt, Device::new(0)?))) {
        Ok((trt, device)) => {
            println!("TensorRT {} on {device}", trt.version());
            Some((trt, device))
        }
        Err(error) => {
            println!("skipped: {error}");
            None
        }
    }
}

/// Runs one part of a benchmark, unless the command line has words and `name` holds none of them.
pub fn part(name: &str, work: impl FnOnce() -> Outcome) {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if words.is_empty() || words.iter().any(|word| name.contains(word)) {
        println!("{name}");
        match work() {
            Ok(()) => {}
            Err(Stop::Skip(needs)) => println!("  skipped: needs {needs}"),
            Err(Stop::Fail(error)) => panic!("{name}: {error}"),
        }
    }
}

/// Whether `--build` asks only for the engines to be put into `NVINFER_BENCH_CACHE`.
pub fn only_builds() -> bool {
    std::env::args().any(|word| word == "--build")
}

/// A builder. With `NVINFER_BENCH_CACHE` it keeps engines and kernel timings in that folder, so
/// that a second run goes straight to the timing.
///
/// Networks of one `family` get equal kernels for equal layers, so that their
/// times differ by what the graphs do, and not by luck.
pub fn sharing_timings(trt: TensorRt, family: &str) -> Builder {
    let (builder, folder) = match std::env::var_os("NVINFER_BENCH_CACHE").map(PathBuf::from) {
        Some(folder) => (trt.builder().cache_dir(&folder), folder),
        None => (trt.builder(), PathBuf::from(env!("CARGO_TARGET_TMPDIR"))),
    };
    let machine = Device::new(0).map(|device| device.to_string()).unwrap_or_default();
    let name = format!("{family} {} {machine}.timings", trt.version()).replace([' ', '/'], "-");
    let usable = trt.capabilities().timing_cache && std::fs::create_dir_all(&folder).is_ok();
    usable.then(|| folder.join(name)).into_iter().fold(builder, Builder::timing_cache)
}

/// The figure that `onnxruntime_peer.py` prints for `job`.
pub fn onnxruntime(
    job: &str,
    model: &Path,
    rest: impl IntoIterator<Item = String>,
) -> Outcome<f64> {
    let arguments = [job.to_owned(), model.display().to_string()].into_iter().chain(rest);
    let modules = ["onnxruntime", "onnxruntime_ep_nv_tensorrt_rtx"];
    let printed = run_python(&modules, include_str!("../onnxruntime_peer.py"), arguments)?;
    Ok(printed.lines().last().unwrap_or_default().parse()?)
}

fn microseconds(contender: &mut dyn FnMut()) -> f64 {
    let start = Instant::now();
    contender();
    start.elapsed().as_secs_f64() * 1e6
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The median time of each contender in microseconds, over `rounds` turns of `calls` each. Taking
/// turns spreads any drift of the clocks over all of them.
pub fn race<const N: usize>(
    rounds: usize,
    calls: usize,
    mut contenders: [&mut dyn FnMut(); N],
) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::with_capacity(rounds * calls));
    for round in 0..=rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            for _ in 0..calls {
                let time = microseconds(contender);
                // The first round is the warm-up.
                times.extend((round > 0).then_some(time));
            }
        }
    }
    times.map(median)
}

/// Like [`race`], for warm contenders that may differ a thousandfold: turns of 20 ms or one call,
/// for a second or one round.
pub fn race_warm<const N: usize>(mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let (mut times, start) = ([(); N].map(|()| Vec::new()), Instant::now());
    while start.elapsed().as_secs() < 1 {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let turn = Instant::now();
            while turn.elapsed().as_millis() < 20 {
                times.push(microseconds(contender));
            }
        }
    }
    times.map(median)
}

/// Says whether `ratio` is at most `target`.
pub fn verdict(ratio: f64, target: f64) -> String {
    format!("{ratio:.3} (at most {target}: {})", if ratio <= target { "met" } else { "MISSED" })
}

/// Says whether `ratio` is at least `target`.
pub fn at_least(ratio: f64, target: f64) -> String {
    format!("{ratio:.2} (at least {target}: {})", if ratio >= target { "met" } else { "MISSED" })
}
