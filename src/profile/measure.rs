//! Taking a profile.

use std::collections::HashMap;
use std::time::Duration;

use super::lanes::{Lanes, Samples, repeat};
use super::probe::Clock;
use super::{Arithmetic, Bench, Ceilings, Memory, Profile, Stats, Timing, file, inspector, layers};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::gpu::nvtx;
use crate::plan::Metadata;
use crate::run::Launch;

/// More runs than this make no layer's median better.
const MOST_RUNS: usize = 200;
const LIMIT: Duration = Duration::from_secs(1);

impl Bench {
    /// Times whole runs as [`time`](Self::time) does, then each layer, and then the GPU's ceilings.
    pub fn profile(&self, engine: &Engine) -> Result<Profile> {
        if self.streams != 1 {
            let reason = "layers are timed on one stream".into();
            return Err(Error::InvalidOption { option: "streams", reason });
        }
        let (device, _current) = (engine.device(), engine.device().enter()?);
        let (timing, mut lanes, clock) = self.start(engine)?;
        let runs = timing.runs.min(MOST_RUNS);
        let (without_graph, enqueue) = match timing.launch {
            Launch::Graph => {
                let samples = self.without_graph(&mut lanes, runs)?;
                (Some(Stats::of(&samples.gpu)), Stats::of(&samples.enqueue))
            }
            _ => (None, timing.enqueue),
        };
        let times = self.layer_times(&mut lanes, runs, clock.as_ref(), &timing, enqueue.median)?;
        let (mut details, io_bytes) =
            (inspector::parse(&lanes.context().inspect()?), lanes.io_bytes());
        let mut ranges = engine.0.ports.iter().filter(|port| port.is_input).map(|port| &port.range);
        if ranges.all(|range| range.min.get(1..) == range.max.get(1..)) {
            details.iter_mut().for_each(|layer| layer.set_batch(timing.batch as u64));
        }
        drop(lanes);

        let metadata = engine.metadata();
        let run = layers::Run::new(engine, &timing);
        let layers = layers::describe(&times, &details, metadata.and_then(Metadata::costs), &run);
        let options = metadata.map(Metadata::options).cloned().unwrap_or_default();
        let asked = Arithmetic::asked_in(&options);
        let used = layers.iter().filter_map(|layer| layer.precision);
        let mut profile = Profile {
            format: file::FORMAT,
            tensorrt: engine.tensorrt().version().to_string(),
            gpu: device.to_string(),
            integrated: device.is_integrated(),
            ceilings: Ceilings::measure(device, used.chain(asked).chain([Arithmetic::Fp32]))?,
            memory: Memory { io_bytes: Some(io_bytes), ..Memory::from_details(engine, &details)? },
            findings: Vec::new(),
            options,
            timing,
            without_graph,
            layers,
        };
        profile.derive();
        Ok(profile)
    }

    fn without_graph(&self, lanes: &mut Lanes, runs: usize) -> Result<Samples> {
        let (mut samples, _range) = (Samples::default(), nvtx::range(c"nvinfer without a graph"));
        lanes.set_launch(Launch::Enqueue);
        lanes.round(&mut Samples::default())?;
        repeat(runs, self.limit(LIMIT), || lanes.round(&mut samples))?;
        Ok(samples)
    }

    fn layer_times(
        &self,
        lanes: &mut Lanes,
        runs: usize,
        clock: Option<&Clock>,
        timing: &Timing,
        enqueue: Duration,
    ) -> Result<Vec<(String, Stats)>> {
        let (_range, mut count) = (nvtx::range(c"nvinfer layers"), 0);
        lanes.profile(|_, _| count += 1)?;
        // The GPU is kept busy while the CPU enqueues, or each short layer's time would be the
        // CPU's. Some engines wait for the GPU as they enqueue, hence the bound.
        let head_start = (2 * enqueue + count * Duration::from_micros(20)).min(LIMIT / 50);
        let megahertz = timing.clock_range().map_or(0, |(_, fastest)| fastest);
        let cycles = head_start.as_micros() as u64 * u64::from(megahertz);

        let (mut layers, mut places) = (Vec::<(String, Vec<Duration>)>::new(), HashMap::new());
        let (mut run, stream) = (0, lanes.context().stream().clone());
        repeat(runs, self.limit(LIMIT), || {
            clock.map_or(Ok(()), |clock| clock.occupy(stream.get(), cycles))?;
            run += 1;
            lanes.profile(|name, time| {
                let place = *places.entry(name.to_owned()).or_insert(layers.len());
                if place == layers.len() {
                    layers.push((name.to_owned(), Vec::new()));
                }
                // A layer in a loop is reported for each turn, and one in a branch may not be.
                let times = &mut layers[place].1;
                times.resize(run, Duration::ZERO);
                times[run - 1] += time;
            })
        })?;
        Ok(layers.into_iter().map(|(name, times)| (name, Stats::of(&times))).collect())
    }
}
