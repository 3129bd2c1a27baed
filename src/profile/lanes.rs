//! Contexts that run side by side, each with its bindings.

use std::time::{Duration, Instant};

use nvinfer_model::Tensor;

use super::Wait;
use super::feed::Feed;
use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::{Event, nvtx};
use crate::run::{Bindings, Context, Launch};

/// One time for each run of each lane.
#[derive(Default)]
pub(super) struct Samples {
    pub gpu: Vec<Duration>,
    pub enqueue: Vec<Duration>,
}

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    inputs: Vec<(String, Tensor)>,
    wait: Wait,
}

struct Lane {
    context: Context,
    /// With all data on the GPU.
    bindings: Bindings,
    start: Event,
    end: Event,
}

fn write(bindings: &mut Bindings, inputs: &[(String, Tensor)]) -> Result<()> {
    inputs.iter().try_for_each(|(name, tensor)| bindings.write(name, tensor))
}

impl Lanes {
    pub fn new(engine: &Engine, feed: Feed, count: usize, wait: Wait) -> Result<Self> {
        let (device, _range) = (engine.device(), nvtx::range(c"nvinfer load"));
        let ports = || engine.0.ports.iter();
        let inputs = ports().filter(|port| port.is_input);
        let inputs = inputs.map(|port| Ok((port.info.name().to_owned(), feed.tensor(port)?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let timer = if wait == Wait::Block { Event::blocking } else { Event::timed };
        let lane = |_| {
            let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
            // The inputs may be noise, and the outputs are not read.
            context.allow_nan(true);
            write(&mut bindings, &inputs)?;
            for port in ports().filter(|port| !port.is_input && !port.is_shape_tensor) {
                bindings.keep_on_device(port.info.name())?;
            }
            context.prepare(&mut bindings)?;
            Ok(Lane { context, bindings, start: timer(device)?, end: timer(device)? })
        };
        Ok(Lanes { lanes: (0..count).map(lane).collect::<Result<_>>()?, inputs, wait })
    }

    pub fn set_launch(&mut self, launch: Launch) {
        self.lanes.iter_mut().for_each(|lane| lane.context.set_launch(launch));
    }

    pub fn last_launch(&self) -> Launch {
        self.context().last_launch().unwrap_or(Launch::Enqueue)
    }

    /// The first lane's.
    pub fn context(&self) -> &Context {
        &self.lanes[0].context
    }

    /// The bytes of one lane's inputs and outputs on the GPU, as far as their shapes are known.
    pub fn io_bytes(&self) -> u64 {
        let bindings = &self.lanes[0].bindings;
        let ports = bindings.engine().0.ports.iter().filter(|port| !port.is_shape_tensor);
        let sizes = ports.filter_map(|port| {
            port.info.data_type().bytes_for(bindings.shape(port.info.name()).ok()?)
        });
        sizes.map(|bytes| bytes as u64).sum()
    }

    /// Runs each lane once.
    pub fn round(&mut self, samples: &mut Samples) -> Result<()> {
        for Lane { context, bindings, start, end } in &mut self.lanes {
            start.record(context.stream())?;
            let began = Instant::now();
            context.enqueue(bindings)?;
            samples.enqueue.push(began.elapsed());
            end.record(context.stream())?;
        }
        for lane in &self.lanes {
            lane.wait(self.wait)?;
            samples.gpu.push(lane.end.since(&lane.start)?);
        }
        Ok(())
    }

    /// The time of `runs` runs in each lane, with no wait between them.
    pub fn back_to_back(&mut self, runs: usize) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..runs {
            self.lanes.iter_mut().try_for_each(|lane| lane.context.enqueue(&mut lane.bindings))?;
        }
        self.lanes.iter().try_for_each(|lane| lane.end.record(lane.context.stream()))?;
        self.lanes.iter().try_for_each(|lane| lane.wait(self.wait))?;
        Ok(start.elapsed())
    }

    /// The times of runs from the host to the host: `runs` in each lane, or as many as fit `limit`.
    pub fn through_the_host(&mut self, runs: usize, limit: Duration) -> Result<Vec<Duration>> {
        let all = self.lanes.iter().map(|lane| lane.context.engine().bindings());
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let (mut times, mut starts) = (Vec::new(), Vec::new());
        let mut round = |times: &mut Vec<Duration>| -> Result<()> {
            for (lane, bindings) in self.lanes.iter_mut().zip(&mut all) {
                starts.push(Instant::now());
                write(bindings, &self.inputs)?;
                lane.context.enqueue(bindings)?;
                lane.end.record(lane.context.stream())?;
            }
            for ((lane, bindings), start) in self.lanes.iter().zip(&mut all).zip(starts.drain(..)) {
                lane.wait(self.wait)?;
                bindings.outputs()?;
                times.push(start.elapsed());
            }
            Ok(())
        };
        {
            // These bindings need their own memory, and their own graph.
            let _range = nvtx::range(c"nvinfer warm-up");
            (0..3).try_for_each(|_| round(&mut Vec::new()))?;
        }
        repeat(runs, limit, || round(&mut times))?;
        Ok(times)
    }

    /// Runs the first lane with its layers timed.
    pub fn profile(&mut self, report: impl FnMut(&str, Duration)) -> Result<()> {
        let Lane { context, bindings, .. } = &mut self.lanes[0];
        context.profile_bindings(bindings, report)
    }
}

/// Does `work` so many times, or stops after `limit` once it has done it ten times.
pub(super) fn repeat(
    times: usize,
    limit: Duration,
    mut work: impl FnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    (0..times).take_while(|&done| done < 10 || start.elapsed() < limit).try_for_each(|_| work())
}

impl Lane {
    /// Waits until the GPU has reached `end`.
    fn wait(&self, wait: Wait) -> Result<()> {
        match wait {
            Wait::Auto => self.context.stream().synchronize(),
            Wait::Block => self.end.synchronize(),
            Wait::Spin => {
                while !self.end.is_done()? {
                    std::hint::spin_loop();
                }
                Ok(())
            }
        }
    }
}
