//! Measuring the GPU itself: its clock, and the most that it can compute and move.

mod ptx;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Arithmetic;
use crate::error::Result;
use crate::gpu::{Device, DeviceMemory, Event, Kernel, Module, Stream, StreamRef};

/// The most that a GPU did when it was measured, with kernels that do nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ceilings {
    /// Operations a second in each precision, on tensor cores where there are any. A multiply-add
    /// is two.
    pub flops_per_second: BTreeMap<Arithmetic, f64>,
    /// Bytes read plus bytes written a second, in a copy that is too large for the cache.
    pub bytes_per_second: Option<f64>,
}

impl Ceilings {
    /// Measures `device` in each of `precisions` that it has. Each takes some tens of milliseconds.
    pub fn measure(
        device: Device,
        precisions: impl IntoIterator<Item = Arithmetic>,
    ) -> Result<Self> {
        let (_range, _current) = (crate::gpu::nvtx::range(c"nvinfer ceilings"), device.enter()?);
        let watch = Stopwatch::new(device)?;
        let mut ceilings = Ceilings { bytes_per_second: watch.bandwidth()?, ..Self::default() };
        for precision in precisions {
            if !ceilings.flops_per_second.contains_key(&precision) {
                ceilings.flops_per_second.extend(watch.peak(precision)?.map(|x| (precision, x)));
            }
        }
        Ok(ceilings)
    }
}

/// Times work on a stream of its own. The device's context must be current.
struct Stopwatch {
    stream: Stream,
    events: [Event; 2],
}

impl Stopwatch {
    fn new(device: Device) -> Result<Self> {
        let events = [Event::timed(device)?, Event::timed(device)?];
        Ok(Stopwatch { stream: Stream::new(device)?, events })
    }

    /// The shortest of some tries, in seconds. The work is over when this returns, even in error.
    fn best(&self, tries: usize, work: impl Fn(StreamRef) -> Result<()>) -> Result<f64> {
        let (stream, [start, end]) = (self.stream.get(), &self.events);
        let mut best = Duration::MAX;
        for _ in 0..tries {
            let sent =
                start.record_on(stream).and_then(|()| work(stream)).and(end.record_on(stream));
            sent.and(stream.synchronize())?;
            best = best.min(end.since(start)?);
        }
        Ok(best.as_secs_f64().max(1e-9))
    }

    /// `None` if too little memory is free.
    fn bandwidth(&self) -> Result<Option<f64>> {
        const COPIES: usize = 4;
        let device = self.stream.get().device;
        let bytes = (4 * device.cache_bytes()?).max(16 << 20);
        if device.free_memory()?.as_u64() < 4 * bytes as u64 {
            return Ok(None);
        }
        let (from, to) = (DeviceMemory::new(device, bytes)?, DeviceMemory::new(device, bytes)?);
        // SAFETY: both hold `bytes`, and `best` waits.
        let copy = |stream: StreamRef| unsafe { stream.copy(to.address(), from.address(), bytes) };
        let time = self.best(5, |stream| (0..COPIES).try_for_each(|_| copy(stream)))?;
        Ok(Some((2 * COPIES * bytes) as f64 / time))
    }

    fn peak(&self, precision: Arithmetic) -> Result<Option<f64>> {
        /// Long beside the launch, and short enough to fall within one turn on a shared GPU.
        const SECONDS: f64 = 8e-4;
        let device = self.stream.get().device;
        let (major, minor) = device.compute_capability();
        // A driver may be too old for an instruction that its GPU has.
        let mut loaded = ptx::instructions(precision, 10 * major + minor)
            .filter_map(|instruction| Some((instruction, load(device, &instruction.ptx())?)));
        let Some((instruction, kernel)) = loaded.next() else { return Ok(None) };

        let zeros = crate::gpu::DeviceBuffer::<u8>::zeros(device, 1024)?;
        // Enough to fill each multiprocessor.
        let blocks = 8 * device.multiprocessors()?;
        let run = |turns: u64, tries| {
            // SAFETY: the kernel is written for this argument and these blocks, and `best` waits.
            self.best(tries, |stream| unsafe {
                kernel.launch(stream, [blocks, 1], [ptx::THREADS, 1], &[zeros.address(), turns])
            })
        };
        let mut turns = 1;
        while turns < 1 << 20 && run(turns, 3)? < SECONDS {
            turns *= 2;
        }
        Ok(Some(instruction.flops() as f64 * f64::from(blocks) * turns as f64 / run(turns, 10)?))
    }
}

fn load(device: Device, ptx: &std::ffi::CStr) -> Option<Kernel> {
    let kernel = Module::load(device, ptx).and_then(|module| module.kernel(c"probe"));
    kernel.inspect_err(|error| log::info!("a kernel that measures the GPU: {error}")).ok()
}

/// A kernel that counts the cycles of the GPU's clock. The device's context must be current.
pub(super) struct Clock {
    kernel: Kernel,
    watch: Stopwatch,
}

impl Clock {
    /// `None` where the driver cannot compile kernels.
    pub fn new(device: Device) -> Result<Option<Self>> {
        let watch = Stopwatch::new(device)?;
        Ok(load(device, ptx::WAIT).map(|kernel| Clock { kernel, watch }))
    }

    /// The clock's rate now.
    pub fn megahertz(&self) -> Result<u32> {
        const CYCLES: u64 = 1 << 20;
        let seconds = self.watch.best(2, |stream| self.occupy(stream, CYCLES))?;
        Ok((CYCLES as f64 / seconds / 1e6).round() as u32)
    }

    /// Keeps `stream` busy for so many cycles. Wait for the stream before dropping `self`.
    pub fn occupy(&self, stream: StreamRef, cycles: u64) -> Result<()> {
        // SAFETY: the kernel takes this argument, and touches no memory.
        unsafe { self.kernel.launch(stream, [1, 1], [1, 1], &cycles) }
    }
}
