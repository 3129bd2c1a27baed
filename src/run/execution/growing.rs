//! An output whose size depends on the data, in memory that grows when TensorRT asks.

use nvinfer_sys::portable::{OutputAllocator, OutputMemory};

use crate::engine::{Execution, Port, Shared};
use crate::error::{Error, Result, TensorFault};
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, DeviceMemory};
use crate::shape::Shape;
use crate::trt::accepted;

pub struct GrowingOutput(OutputAllocator<Memory>);

struct Memory {
    device: Device,
    block: Option<DeviceMemory>,
    /// The part of the block that TensorRT was given.
    given: std::ops::Range<CUdeviceptr>,
    failure: Option<Error>,
}

impl OutputMemory for Memory {
    fn reserve(&mut self, bytes: u64, alignment: u64) -> Option<u64> {
        let needed = bytes.saturating_add(alignment) as usize;
        if self.block.as_ref().is_none_or(|block| block.len() < needed) {
            (self.block, self.given) = (None, 0..0);
            match DeviceMemory::new(self.device, needed) {
                Ok(block) => self.block = Some(block),
                Err(error) => self.failure = Some(error),
            }
        }
        let block = self.block.as_ref()?;
        let start = block.address().next_multiple_of(alignment.max(1));
        self.given = start..block.address() + block.len() as u64;
        Some(start)
    }
}

impl GrowingOutput {
    /// Takes over the output `index` of `execution`.
    ///
    /// # Safety
    /// `execution` is of `engine`, is idle, and is dropped before the result.
    pub unsafe fn new(engine: &Shared, execution: &Execution, index: usize) -> Result<Self> {
        let (trt, name) = (engine.trt.sys(), engine.io.tensors()[index].name.as_ptr());
        let memory = Memory { device: engine.device, block: None, given: 0..0, failure: None };
        let allocator = OutputAllocator::new(trt, memory)?;
        // SAFETY: the name is the engine's, and the caller keeps the allocator for the context.
        accepted(unsafe {
            trt.IExecutionContext_setOutputAllocator(execution.as_ptr(), name, allocator.as_ptr())?
        })?;
        Ok(GrowingOutput(allocator))
    }

    /// Forgets what an earlier run left.
    pub fn reset(&self) {
        self.0.take_shape();
        self.take_failure();
    }

    /// Why there was no memory for it, which TensorRT's own error does not say.
    pub fn take_failure(&self) -> Option<Error> {
        self.0.memory().failure.take()
    }

    /// The shape and the address that it has in the run that was just enqueued.
    pub fn result(&self, port: &Port) -> Result<(Shape, CUdeviceptr)> {
        let given = self.0.memory().given.clone();
        let shape = self.0.take_shape().as_ref().and_then(Shape::from_dims);
        let fitting = shape.filter(|shape| port.bytes(shape) as u64 <= given.end - given.start);
        let reason = "TensorRT reported no shape that fits the memory it asked for";
        Ok((fitting.ok_or_else(|| port.error(TensorFault::Unusable { reason }))?, given.start))
    }
}
