//! The times of whole runs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stats::{Stats, ms};
use super::{Finding, Wait};
use crate::run::Launch;

/// How long each stage took. Only the last holds runs that count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Phases {
    /// Building the engine, if this process did.
    #[serde(rename = "build_ms", with = "ms::option", default)]
    pub build: Option<Duration>,
    /// Loading the plan and making contexts, in which TensorRT-RTX compiles its kernels.
    #[serde(rename = "load_ms", with = "ms")]
    pub load: Duration,
    /// The runs before the times settled.
    #[serde(rename = "warm_up_ms", with = "ms")]
    pub warm_up: Duration,
    /// The runs that were measured.
    #[serde(rename = "steady_ms", with = "ms")]
    pub steady: Duration,
}

impl Phases {
    /// The name and length of each phase that took place, in order.
    pub(super) fn named(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        let later = [("load", self.load), ("warm-up", self.warm_up), ("steady state", self.steady)];
        self.build.map(|time| ("build", time)).into_iter().chain(later)
    }
}

/// How fast an engine ran once it was warm. [`Bench::time`](super::Bench::time) makes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// The shape of each input.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The samples in one run.
    pub batch: usize,
    /// How many contexts ran at once.
    pub streams: usize,
    /// How the runs really reached the GPU.
    pub launch: Launch,
    /// How the CPU waited for them.
    pub wait: Wait,
    /// How many runs each stream made for each figure.
    pub runs: usize,
    /// From a run's start on the GPU to its end there, with the data already on the GPU.
    pub gpu: Stats,
    /// The CPU's time in launching a run.
    pub enqueue: Stats,
    /// From inputs in the host's ordinary memory to outputs on the host, as in
    /// [`Context::run`](crate::Context::run).
    pub end_to_end: Stats,
    /// Samples a second, with the streams kept full and the data on the GPU.
    pub throughput: f64,
    /// The medians of the GPU's time in consecutive parts of the runs, 100 at most.
    #[serde(rename = "history_ms", with = "ms::list", default)]
    pub history: Vec<Duration>,
    /// The GPU's clock, as it was measured now and then between the runs.
    #[serde(default)]
    pub clock_mhz: Vec<u32>,
    /// Whether the times had settled when the warm-up ended.
    pub settled: bool,
    /// What came before the runs.
    pub phases: Phases,
}

impl Timing {
    /// What these times show by themselves. A [`Profile`](super::Profile) shows more.
    pub fn findings(&self) -> Vec<Finding> {
        super::findings::of_timing(self)
    }

    /// The slowest and the fastest reading of the clock.
    pub(super) fn clock_range(&self) -> Option<(u32, u32)> {
        self.clock_mhz.iter().copied().min().zip(self.clock_mhz.iter().copied().max())
    }
}

/// Whether the last three of these medians are within 3%, or a microsecond, of each other.
pub(super) fn has_settled(medians: &[Duration]) -> bool {
    medians.last_chunk::<3>().map(|last| Stats::of(last)).is_some_and(|last| {
        last.max - last.min <= last.min.mul_f64(0.03).max(Duration::from_micros(1))
    })
}

pub(super) fn history(times: &[Duration]) -> Vec<Duration> {
    times.chunks(times.len().div_ceil(100).max(1)).map(|part| Stats::of(part).median).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(times: impl IntoIterator<Item = u64>) -> Vec<Duration> {
        times.into_iter().map(Duration::from_micros).collect()
    }

    #[test]
    fn warm_up_lasts_while_the_clock_still_rises() {
        let times = micros([36_000, 25_000, 19_000, 18_100, 18_000, 18_050]);
        let settled = (0..=times.len()).position(|count| has_settled(&times[..count]));
        assert_eq!(settled, Some(6));
        assert!(has_settled(&micros([9, 8, 9])), "events are no finer than this");
    }

    #[test]
    fn the_history_keeps_a_step_and_drops_a_lone_outlier() {
        let mut times = micros((0..1000).map(|run| if run < 300 { 36 } else { 18 }));
        times[555] *= 100;
        assert_eq!(history(&times), micros((0..100).map(|part| if part < 30 { 36 } else { 18 })));
        assert_eq!(history(&times[..3]).len(), 3);
    }
}
