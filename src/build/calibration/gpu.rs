//! Counting an engine's outputs where they are, on the GPU.

use nvinfer_model::Tensor;

use super::histogram::{Histogram, SLOTS};
use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{DeviceBuffer, Kernel, Module, ptx};
use crate::run::{Bindings, Context, Launch};

const THREADS: u32 = 256;
/// Enough to fill the largest GPU. Each thread then takes several values.
const MOST_BLOCKS: usize = 2048;

/// The struct `Count` of `kernels/calibration.cu`.
#[repr(C)]
struct Count {
    values: CUdeviceptr,
    length: u64,
    slots: CUdeviceptr,
}

pub(super) struct Counter {
    context: Context,
    bindings: Bindings,
    kernel: Kernel,
    /// Each output's name, and its histogram's slots.
    outputs: Vec<(String, DeviceBuffer<u64>)>,
}

impl Counter {
    /// All of the engine's outputs are FP32.
    pub fn new(engine: &Engine) -> Result<Self> {
        let (device, mut context, mut bindings) =
            (engine.device(), engine.context()?, engine.bindings()?);
        context.set_launch(Launch::Enqueue);
        let outputs = engine.outputs().iter().map(|output| {
            bindings.keep_on_device(output.name())?;
            Ok((output.name().to_owned(), DeviceBuffer::zeros(device, SLOTS)?))
        });
        let (outputs, _current) = (outputs.collect::<Result<_>>()?, device.enter()?);
        let kernel = Module::load(device, ptx::CALIBRATION)?.kernel(c"count")?;
        Ok(Counter { context, bindings, kernel, outputs })
    }

    pub fn run(&mut self, inputs: &[(&str, &Tensor)]) -> Result<()> {
        let Counter { context, bindings, kernel, outputs } = self;
        inputs.iter().try_for_each(|&(name, tensor)| bindings.write(name, tensor))?;
        context.enqueue(bindings)?;
        let (_current, stream) = (context.engine().device().enter()?, context.stream());
        let launched = outputs.iter().try_for_each(|(name, slots)| {
            let length: usize = bindings.shape(name)?.iter().product();
            let blocks = length.div_ceil(THREADS as usize).clamp(1, MOST_BLOCKS) as u32;
            let values = if length == 0 { 0 } else { bindings.address(name)? };
            let job = Count { values, length: length as u64, slots: slots.address() };
            // SAFETY: this is the kernel's struct, the buffers hold `length` values and `SLOTS`
            // slots, and the stream is waited for below.
            unsafe { kernel.launch(stream.get(), [blocks, 1], [THREADS, 1], &job) }
        });
        launched.and(stream.synchronize())
    }

    pub fn histograms(&self) -> impl Iterator<Item = Result<(String, Histogram)>> {
        self.outputs.iter().map(|(name, slots)| Ok((name.clone(), Histogram(slots.to_vec()?))))
    }
}
