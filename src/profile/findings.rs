//! The rules that turn figures into advice. `docs/profiling.md` states each, with these limits.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::stats::ratio;
use super::units::{percent, printable, rate, some_of, time};
use super::{Arithmetic, Layer, Profile, Stats, Timing};
use crate::run::Launch;

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    /// The GPU's clock moved by 10%; or the 90th percentile of a run is 1.25 times the 10th, and
    /// 20 µs more; or the layers' medians add up to 1.5 times their shortest times, and 20 µs more.
    Unsteady,
    /// A layer takes 15% of the time, and even its shortest run takes 0.1 ms and reaches under 10%
    /// of its ceiling.
    FarFromCeiling,
    /// A lower precision was asked for, and a third of the time goes to layers in a higher one.
    PrecisionUnused,
    /// Reformats take 20% of the time, and 20 µs.
    ReformatHeavy,
    /// Enqueued runs take 1.25 times as long as replayed ones, at the median and at best; or, with
    /// no graph, the CPU is launching for 80% of a run.
    LaunchBound,
}

/// Something that is amiss, in plain words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that found it.
    pub rule: Rule,
    /// What was seen.
    pub summary: String,
    /// The next step.
    pub advice: String,
    /// The layers that it is about, as indices into [`Profile::layers`], the slowest first.
    pub layers: Vec<usize>,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Rule::Unsteady => "unsteady timing",
            Rule::FarFromCeiling => "far from its ceiling",
            Rule::PrecisionUnused => "precision not used",
            Rule::ReformatHeavy => "reformat-heavy",
            Rule::LaunchBound => "launch-bound",
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n  Next: {}", self.rule, self.summary, self.advice)
    }
}

impl Rule {
    fn found(self, summary: String, advice: &str, layers: Vec<usize>) -> Option<Finding> {
        Some(Finding { rule: self, summary: printable(&summary), advice: advice.into(), layers })
    }
}

pub(super) fn of_timing(timing: &Timing) -> Vec<Finding> {
    [unsteady(timing, None), launch_bound(timing, None)].into_iter().flatten().collect()
}

/// Unsteady timing comes first, since it casts doubt on the others.
pub(super) fn of_profile(profile: &Profile) -> Vec<Finding> {
    let slow = slowest(profile, |_| true).into_iter().map(|at| far_from_ceiling(profile, at));
    let whole = [
        precision_unused(profile),
        reformat_heavy(profile),
        launch_bound(&profile.timing, profile.without_graph),
    ];
    let first = unsteady(&profile.timing, Some(profile.integrated)).or_else(|| disturbed(profile));
    [first].into_iter().chain(slow).chain(whole).flatten().collect()
}

fn slowest(profile: &Profile, which: impl Fn(&Layer) -> bool) -> Vec<usize> {
    let mut found: Vec<_> =
        (0..profile.layers.len()).filter(|&at| which(&profile.layers[at])).collect();
    found.sort_by_key(|&at| std::cmp::Reverse(profile.layers[at].time.median));
    found
}

fn titled(layer: &Layer) -> String {
    let title =
        if layer.sources.is_empty() { layer.title() } else { some_of(&layer.sources, 4, " + ") };
    match some_of(&layer.operations, 6, " + ") {
        work if work.is_empty() || layer.reformat => format!("\"{title}\""),
        work => format!("\"{title}\" ({work})"),
    }
}

fn unsteady(timing: &Timing, integrated: Option<bool>) -> Option<Finding> {
    let Stats { p10, p90, .. } = timing.gpu;
    let clock = timing.clock_range().filter(|&(low, high)| f64::from(high) >= 1.1 * f64::from(low));
    // Runs on several streams delay each other, by design.
    let scattered =
        timing.streams == 1 && p90 >= p10.mul_f64(1.25) && p90 >= p10 + Duration::from_micros(20);
    let runs = format!("runs took from {} to {} (p10 to p90)", time(p10), time(p90));
    match clock {
        Some((low, high)) => Rule::Unsteady.found(
            format!("The GPU's clock moved between {low} and {high} MHz, and {runs}. That slows or speeds all layers alike."),
            match integrated {
                Some(true) => "Fix the clocks with `sudo jetson_clocks`, and see `trt doctor` for the power mode and the heat.",
                Some(false) => "Lock the clock with `sudo nvidia-smi --lock-gpu-clocks`, and see `nvidia-smi -q -d PERFORMANCE` for limits of power or heat.",
                None => "Fix the clock, with `sudo jetson_clocks` or `sudo nvidia-smi --lock-gpu-clocks`, and see `trt doctor`.",
            },
            Vec::new(),
        ),
        None if scattered => Rule::Unsteady.found(
            match timing.clock_range() {
                Some(_) => format!("The GPU's clock held, yet {runs}."),
                None => format!("The {runs}."),
            },
            "Stop other programs that use the GPU or the CPU, fix the memory's clock too (`sudo jetson_clocks` on a Jetson), and measure again.",
            Vec::new(),
        ),
        None => None,
    }
}

/// Where another program has the GPU for a while, that time falls to whichever layer was running.
fn disturbed(profile: &Profile) -> Option<Finding> {
    let usual = profile.time_of(|_| true);
    let best: Duration = profile.layers.iter().map(|layer| layer.time.min).sum();
    if usual < best.mul_f64(1.5).max(best + Duration::from_micros(20)) {
        return None;
    }
    let lost =
        |at: &usize| profile.layers[*at].time.median.saturating_sub(profile.layers[*at].time.min);
    let worst = (0..profile.layers.len()).max_by_key(lost)?;
    let summary = format!(
        "The layers' medians add up to {}, but their shortest times to {}. Most was lost in {}, so do not trust its share.",
        time(usual),
        time(best),
        titled(&profile.layers[worst]),
    );
    Rule::Unsteady.found(
        summary,
        "Stop other programs that use the GPU, and measure again.",
        vec![worst],
    )
}

fn far_from_ceiling(profile: &Profile, at: usize) -> Option<Finding> {
    let layer = &profile.layers[at];
    let matters = layer.share >= 0.15 && layer.time.min >= Duration::from_micros(100);
    // Other programs can only make a layer look slower.
    let speed_up = ratio(layer.time.median, layer.time.min)?;
    let reached = layer
        .of_ceiling
        .filter(|&reached| reached * speed_up < 0.1 && matters && !layer.reformat)?;
    let does = |names: &[&str]| layer.operations.iter().any(|it| names.contains(&it.as_str()));
    let advice = if does(&["ConvTranspose", "Deconvolution", "deconv", "LRN"]) {
        "TensorRT's kernels for this operation can be very slow. Build from the model with rewrites on (no --no-rewrites, no --parser nvidia), which replace it where they can: see docs/building.md#rewrites."
    } else if does(&[
        "Conv",
        "Convolution",
        "Gemm",
        "MatMul",
        "FullyConnected",
        "correlation",
        "gemm",
    ]) {
        "Give the GPU more to do at once with a larger batch, keep channels and groups in multiples of 8, and lift any --workspace limit, which rules out the faster kernels."
    } else {
        "Express this step with other operations, or end the network before it with --output and do it on less data."
    };
    let summary = format!(
        "{} takes {} of the time, {}, at {} of what this GPU can do: {} and {}.",
        titled(layer),
        percent(layer.share),
        time(layer.time.median),
        percent(reached),
        rate(layer.flops_per_second, "FLOP/s").replace('-', "no arithmetic"),
        rate(layer.bytes_per_second, "B/s"),
    );
    Rule::FarFromCeiling.found(summary, advice, vec![at])
}

fn precision_unused(profile: &Profile) -> Option<Finding> {
    let asked = Arithmetic::asked_in(&profile.options)?;
    let higher = |layer: &Layer| {
        let wider = |ran: Arithmetic| ran != Arithmetic::Other && ran.bytes() > asked.bytes();
        !layer.reformat && layer.precision.is_some_and(wider)
    };
    let share = ratio(profile.time_of(higher), profile.time_of(|_| true))?;
    let layers = slowest(profile, higher);
    let worst = &profile.layers[*layers.first().filter(|_| share >= 1.0 / 3.0)?];
    let peak = |precision| profile.ceilings.flops_per_second.get(&precision).copied();
    let advice = match (peak(asked), peak(Arithmetic::Fp32)) {
        (lower, Some(fp32)) if lower.is_none_or(|lower| lower < 1.2 * fp32) => {
            "This GPU is no faster in that precision, so expect it to save memory at most."
        }
        _ => {
            "The builder keeps the higher precision where that is faster or the only kernel, or where values would overflow (build with -v to see which). Look for channel counts that are no multiple of 8, and for layers at the inputs and outputs, which keep their types."
        }
    };
    let summary = format!(
        "The engine was built for {asked}, but {} of the time goes to layers in a higher precision. The slowest is {}, in {}.",
        percent(share),
        titled(worst),
        worst.precision?,
    );
    Rule::PrecisionUnused.found(summary, advice, layers)
}

fn reformat_heavy(profile: &Profile) -> Option<Finding> {
    let spent = profile.time_of(|layer| layer.reformat);
    let share = ratio(spent, profile.time_of(|_| true))
        .filter(|&share| share >= 0.2 && spent >= Duration::from_micros(20))?;
    let layers = slowest(profile, |layer| layer.reformat);
    let worst = &profile.layers[layers[0]];
    let summary = format!(
        "{} of the time, {}, goes to changing tensors' layouts and types. The most, {}, is in \"{}\".",
        percent(share),
        time(spent),
        time(worst.time.median),
        worst.name,
    );
    let advice = "Reformats stand at the inputs and outputs, and around layers that lack their neighbours' precision or layout. Make large outputs smaller inside the network, remove or replace such layers, and check the result with `trt profile --compare`.";
    Rule::ReformatHeavy.found(summary, advice, layers)
}

fn launch_bound(timing: &Timing, without_graph: Option<Stats>) -> Option<Finding> {
    let (gpu, enqueue) = (timing.gpu.median, timing.enqueue.median);
    let (summary, advice) = match (timing.launch, without_graph) {
        (Launch::Graph, Some(Stats { median, min, .. }))
            if ratio(median, gpu)?.min(ratio(min, timing.gpu.min)?) >= 1.25 =>
        {
            (
                format!(
                    "Launched kernel by kernel, a run takes {}, with the GPU idle between kernels. Replayed as a CUDA graph, as it is here, it takes {}.",
                    time(median),
                    time(gpu),
                ),
                "Keep shapes and device buffers the same from run to run, so that the graph is replayed. A larger batch also hides the launches.",
            )
        }
        (Launch::Enqueue, _) if ratio(enqueue, gpu)? >= 0.8 => (
            format!(
                "The CPU takes {} to launch a run of {}, so the GPU waits for it.",
                time(enqueue),
                time(gpu),
            ),
            "Replay a CUDA graph, which is the default where the engine can be captured (-v says why not). Otherwise use a larger batch, which hides the launches.",
        ),
        _ => return None,
    };
    Rule::LaunchBound.found(summary, advice, Vec::new())
}
