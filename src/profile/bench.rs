//! The options of a measurement, and the timing of whole runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nvinfer_model::Tensor;
use serde::{Deserialize, Serialize};

use super::Stats;
use super::feed::{Feed, Given};
use super::lanes::{Lanes, Samples};
use super::probe::Clock;
use super::timing::{self, Phases, Timing};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::gpu::nvtx;
use crate::run::Launch;

/// How the CPU waits for a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// As the driver chooses, which is what [`Context::run`](crate::Context::run) does.
    #[default]
    Auto,
    /// By asking again and again. It answers soonest, and takes a whole core.
    Spin,
    /// Asleep.
    Block,
}

/// Measures engines: whole runs with [`time`](Self::time), and each layer too with
/// [`profile`](Self::profile).
///
/// An input that is not given has the shape that the engine is tuned for. It holds noise between
/// -1 and 1, or zeros if it is not of floats.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bench {
    inputs: BTreeMap<String, Given>,
    batch: Option<usize>,
    pub(super) streams: usize,
    launch: Option<Launch>,
    wait: Wait,
    warm_up: Duration,
    runs: Option<usize>,
    duration: Option<Duration>,
}

impl Default for Bench {
    fn default() -> Self {
        Bench {
            inputs: BTreeMap::new(),
            batch: None,
            streams: 1,
            launch: None,
            wait: Wait::Auto,
            warm_up: Duration::from_millis(200),
            runs: None,
            duration: None,
        }
    }
}

/// How much longer than was asked the warm-up waits for the times to settle.
const PATIENCE: Duration = Duration::from_secs(3);
/// The warm-up compares the medians of stretches this long.
const STRETCH: Duration = Duration::from_millis(25);
const CLOCK_INTERVAL: Duration = Duration::from_millis(100);
const MOST_STREAMS: usize = 64;

impl Bench {
    /// The default options: one stream, timed for half a second and at least 10 runs.
    pub fn new() -> Self {
        Bench::default()
    }

    /// Runs on this data, for a network whose time depends on it.
    pub fn input(mut self, name: impl Into<String>, data: Tensor) -> Self {
        self.inputs.insert(name.into(), Given::Data(data));
        self
    }

    /// Runs with an input of this shape.
    pub fn shape(mut self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.inputs.insert(name.into(), Given::Shape(shape.into()));
        self
    }

    /// Runs with this first axis in each input where it can vary.
    pub fn batch(mut self, size: usize) -> Self {
        self.batch = Some(size);
        self
    }

    /// Runs this many contexts at once, each on its own stream, all from the calling thread.
    pub fn streams(mut self, count: usize) -> Self {
        self.streams = count;
        self
    }

    /// How runs reach the GPU. The default is that of a new [`Context`](crate::Context).
    pub fn launch(mut self, launch: Launch) -> Self {
        self.launch = Some(launch);
        self
    }

    /// How the CPU waits.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.wait = wait;
        self
    }

    /// The shortest warm-up; the default is 200 ms. It goes on until the times settle, for up to
    /// three seconds more.
    pub fn warm_up(mut self, least: Duration) -> Self {
        self.warm_up = least;
        self
    }

    /// Times this many runs, or more if a [`duration`](Self::duration) calls for more.
    pub fn iterations(mut self, count: usize) -> Self {
        self.runs = Some(count);
        self
    }

    /// Times runs for this long.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// Fails if the options do not suit `engine`. It runs nothing, so a sweep can be checked first.
    pub fn check(&self, engine: &Engine) -> Result<()> {
        self.feed(engine).map(drop)
    }

    fn feed(&self, engine: &Engine) -> Result<Feed> {
        let invalid = |option, reason: String| Err(Error::InvalidOption { option, reason });
        if !(1..=MOST_STREAMS).contains(&self.streams) {
            let reason = format!("{} is not between 1 and {MOST_STREAMS}", self.streams);
            return invalid("streams", reason);
        }
        if self.runs == Some(0) {
            return invalid("iterations", "at least one run must be timed".into());
        }
        Feed::new(engine, &self.inputs, self.batch)
    }

    /// Warms `engine` up, and times whole runs.
    pub fn time(&self, engine: &Engine) -> Result<Timing> {
        let _current = engine.device().enter()?;
        Ok(self.start(engine)?.0)
    }

    /// The timing, and what it was made with, still warm. The device's context must be current.
    pub(super) fn start(&self, engine: &Engine) -> Result<(Timing, Lanes, Option<Clock>)> {
        let (feed, clock) = (self.feed(engine)?, Clock::new(engine.device())?);
        let (shapes, batch) = (feed.shapes.clone(), feed.batch);
        let start = Instant::now();
        let mut lanes = Lanes::new(engine, feed, self.streams, self.wait)?;
        self.launch.into_iter().for_each(|launch| lanes.set_launch(launch));
        let load = engine.0.load_time + start.elapsed();

        let start = Instant::now();
        let settled = self.settle(&mut lanes)?;
        let warm_up = start.elapsed();

        let (start, _range) = (Instant::now(), nvtx::range(c"nvinfer steady state"));
        let (samples, clock_mhz) = self.sample(&mut lanes, clock.as_ref())?;
        let (runs, launch) = (samples.gpu.len() / self.streams, lanes.last_launch());
        let busy = lanes.back_to_back(runs)?;
        // Copies can make a run a hundred times as long.
        let end_to_end = lanes.through_the_host(runs, self.limit(start.elapsed()))?;
        let timing = Timing {
            shapes,
            batch,
            streams: self.streams,
            launch,
            wait: self.wait,
            runs,
            gpu: Stats::of(&samples.gpu),
            enqueue: Stats::of(&samples.enqueue),
            end_to_end: Stats::of(&end_to_end),
            throughput: (runs * self.streams) as f64 * batch as f64 / busy.as_secs_f64(),
            history: timing::history(&samples.gpu),
            clock_mhz,
            settled,
            phases: Phases { build: engine.0.build_time, load, warm_up, steady: start.elapsed() },
        };
        Ok((timing, lanes, clock))
    }

    /// How long a further series may take: `time`, unless a number of runs was asked for.
    pub(super) fn limit(&self, time: Duration) -> Duration {
        if self.runs.is_some() { Duration::MAX } else { time }
    }

    fn settle(&self, lanes: &mut Lanes) -> Result<bool> {
        let _range = nvtx::range(c"nvinfer warm-up");
        // The first run uploads and prepares for the shapes, and the third captures the graph.
        (0..3).try_for_each(|_| lanes.round(&mut Samples::default()))?;
        let (start, mut medians) = (Instant::now(), Vec::new());
        loop {
            let (stretch, mut samples) = (Instant::now(), Samples::default());
            while samples.gpu.is_empty() || stretch.elapsed() < STRETCH {
                lanes.round(&mut samples)?;
            }
            medians.push(Stats::of(&samples.gpu).median);
            let settled = timing::has_settled(&medians);
            if let Some(over) = start.elapsed().checked_sub(self.warm_up)
                && (settled || over > PATIENCE && medians.len() >= 3)
            {
                return Ok(settled);
            }
        }
    }

    fn sample(&self, lanes: &mut Lanes, clock: Option<&Clock>) -> Result<(Samples, Vec<u32>)> {
        let default = if self.runs.is_some() { Duration::ZERO } else { Duration::from_millis(500) };
        let (runs, duration) = (self.runs.unwrap_or(10), self.duration.unwrap_or(default));
        let (mut samples, mut readings) = (Samples::default(), Vec::new());
        let (start, mut read) = (Instant::now(), None::<Instant>);
        loop {
            lanes.round(&mut samples)?;
            let done = samples.gpu.len() / self.streams >= runs && start.elapsed() >= duration;
            if done || read.is_none_or(|read| read.elapsed() > CLOCK_INTERVAL) {
                readings.extend(clock.map(Clock::megahertz).transpose()?);
                read = Some(Instant::now());
            }
            if done {
                return Ok((samples, readings));
            }
        }
    }
}
