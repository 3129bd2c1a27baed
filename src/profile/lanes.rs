//! Contexts that run side by side, each with its buffers. The device's context must be current.

use std::time::{Duration, Instant};

use super::Wait;
use super::feed::Feed;
use crate::cuda::{DeviceMemory, Event, StreamRef};
use crate::{Context, DataType, Engine, Input, Launch, Output, Result, Tensor, nvtx};

/// One time for each run of each lane.
#[derive(Default)]
pub(super) struct Samples {
    pub gpu: Vec<Duration>,
    pub enqueue: Vec<Duration>,
}

/// Runs may be in flight between its calls only after an error, and dropping it waits for them.
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// Each input on the host, and on the device unless it is a shape tensor.
    inputs: Vec<(String, Tensor, Option<DeviceMemory>)>,
    wait: Wait,
}

struct Lane {
    context: Context,
    outputs: Vec<(String, DataType, DeviceMemory)>,
    start: Event,
    end: Event,
}

impl Lanes {
    pub fn new(engine: &Engine, feed: Feed, count: usize, wait: Wait) -> Result<Self> {
        let (device, _range) = (engine.device(), nvtx::range(c"nvinfer load"));
        let mut this = Lanes { lanes: Vec::new(), inputs: Vec::new(), wait };
        for _ in 0..count {
            let timer = if wait == Wait::Block { Event::blocking } else { Event::timed };
            let (start, end) = (timer(device)?, timer(device)?);
            let mut context = engine.context()?;
            // The inputs may be noise, and the outputs are not read.
            context.allow_nan(true);
            this.lanes.push(Lane { context, outputs: Vec::new(), start, end });
        }
        let stream = StreamRef::per_thread(device);
        for port in engine.0.ports.iter().filter(|port| port.is_input) {
            let (name, tensor) = (port.info.name().to_owned(), feed.tensor(port)?);
            if port.is_shape_tensor {
                this.inputs.push((name, tensor, None));
                continue;
            }
            let bytes = tensor.as_bytes();
            let memory = DeviceMemory::new(device, bytes.len())?;
            // SAFETY: both hold as many bytes, and the stream is waited for.
            unsafe { stream.upload(memory.address(), bytes.as_ptr(), bytes.len()) }
                .and(stream.synchronize())?;
            this.inputs.push((name, tensor, Some(memory)));
        }
        this.bind_host()?;
        for Lane { context, outputs, .. } in &mut this.lanes {
            for output in engine.outputs() {
                let (name, data_type) = (output.name(), output.data_type());
                if !context.can_place(name)? {
                    continue;
                }
                let bytes = data_type.bytes_for(context.output_shape(name)?).unwrap_or(usize::MAX);
                outputs.push((name.to_owned(), data_type, DeviceMemory::new(device, bytes)?));
            }
        }
        this.bind_device()?;
        Ok(this)
    }

    fn bind_device(&mut self) -> Result<()> {
        for Lane { context, outputs, .. } in &mut self.lanes {
            let inputs = self.inputs.iter().map(|(name, tensor, memory)| match memory {
                Some(memory) => {
                    (name, Input::untyped(memory, tensor.data_type()).with_shape(tensor.shape()))
                }
                None => (name, tensor.into()),
            });
            let outputs = outputs.iter_mut().map(|(name, of, to)| (name, Output::untyped(to, *of)));
            context.bind(inputs, outputs)?;
        }
        Ok(())
    }

    fn bind_host(&mut self) -> Result<()> {
        let inputs = || self.inputs.iter().map(|(name, tensor, _)| (name, tensor));
        let no_outputs = || std::iter::empty::<(&str, Output)>();
        self.lanes.iter_mut().try_for_each(|lane| lane.context.bind(inputs(), no_outputs()))
    }

    pub fn set_launch(&mut self, launch: Launch) {
        self.lanes.iter_mut().for_each(|lane| lane.context.set_launch(launch));
    }

    pub fn last_launch(&self) -> Launch {
        self.context().last_launch().unwrap_or_default()
    }

    /// The first lane's.
    pub fn context(&self) -> &Context {
        &self.lanes[0].context
    }

    /// The bytes of one lane's inputs and outputs.
    pub fn io_bytes(&self) -> u64 {
        let outputs = self.lanes[0].outputs.iter().map(|(.., memory)| memory);
        self.inputs
            .iter()
            .flat_map(|(.., memory)| memory)
            .chain(outputs)
            .map(|x| x.len() as u64)
            .sum()
    }

    /// Runs each lane once.
    pub fn round(&mut self, samples: &mut Samples) -> Result<()> {
        for lane in &mut self.lanes {
            lane.start.record(lane.context.stream())?;
            let start = Instant::now();
            lane.launch()?;
            samples.enqueue.push(start.elapsed());
            lane.end.record(lane.context.stream())?;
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
        (0..runs).try_for_each(|_| self.lanes.iter_mut().try_for_each(Lane::launch))?;
        self.lanes.iter().try_for_each(|lane| lane.end.record(lane.context.stream()))?;
        self.lanes.iter().try_for_each(|lane| lane.wait(self.wait))?;
        Ok(start.elapsed())
    }

    /// The times of runs from the host to the host: `runs` in each lane, or as many as fit `limit`.
    pub fn through_the_host(&mut self, runs: usize, limit: Duration) -> Result<Vec<Duration>> {
        self.bind_host()?;
        let (mut times, mut starts) = (Vec::new(), Vec::new());
        let mut round = |times: &mut Vec<Duration>| -> Result<()> {
            for lane in &mut self.lanes {
                starts.push(Instant::now());
                lane.launch()?;
                lane.end.record(lane.context.stream())?;
            }
            for (lane, start) in self.lanes.iter().zip(starts.drain(..)) {
                lane.wait(self.wait)?;
                times.push(start.elapsed());
            }
            Ok(())
        };
        {
            // These buffers need their own memory, and their own graph.
            let _range = nvtx::range(c"nvinfer warm-up");
            (0..3).try_for_each(|_| round(&mut Vec::new()))?;
        }
        repeat(runs, limit, || round(&mut times))?;
        self.bind_device()?;
        Ok(times)
    }

    /// Runs the first lane with its layers timed.
    pub fn profile(&mut self, report: impl FnMut(&str, Duration)) -> Result<()> {
        // SAFETY: `self` owns the bound buffers.
        unsafe { self.lanes[0].context.profile_bound(report) }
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
    fn launch(&mut self) -> Result<()> {
        // SAFETY: `Lanes` owns the bound buffers, binds others only when no run is in flight, and
        // waits before it frees them. Only runs on device buffers overlap.
        unsafe { self.context.start(false) }
    }

    /// Waits until the GPU has reached `end`.
    fn wait(&self, wait: Wait) -> Result<()> {
        match wait {
            Wait::Auto => self.context.stream().synchronize(),
            Wait::Spin => self.end.spin(),
            Wait::Block => self.end.synchronize(),
        }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        for stream in self.lanes.iter().map(|lane| lane.context.stream()) {
            stream.device.release(|_| stream.synchronize());
        }
    }
}
