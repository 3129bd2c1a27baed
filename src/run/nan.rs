//! Refusing an output that has reached the host with a NaN in it.

use nvinfer_model::DataType;

use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Float, NanScan, StreamRef};
use crate::plan::PrecisionKind;

/// Up to this size the host scans an output, which takes less time than a kernel adds to a run.
const MOST_HOST_BYTES: usize = 32 << 10;

/// Whether `engine` may compute in FP16 or INT8, where a NaN is likely to be an overflow.
pub(super) fn is_suspect(engine: &Engine) -> bool {
    let precision = engine.metadata().and_then(|metadata| metadata.options.precision);
    precision.is_none_or(|kind| matches!(kind, PrecisionKind::Fp16 | PrecisionKind::Int8))
        || engine.0.ports.iter().any(|port| port.info.data_type() == DataType::F16)
}

/// The check of one output.
pub(super) struct NanCheck {
    float: Float,
    /// Made when the output is first too large for the host.
    scan: Option<NanScan>,
}

impl NanCheck {
    /// `None` for a type that is not checked.
    pub fn new(data_type: DataType) -> Option<Self> {
        Float::of(data_type).map(|float| NanCheck { float, scan: None })
    }

    /// Readies it for an output of this size.
    pub fn prepare(&mut self, device: Device, bytes: usize) -> Result<()> {
        if bytes > MOST_HOST_BYTES && self.scan.is_none() {
            self.scan = Some(NanScan::new(device, 1)?);
        }
        Ok(())
    }

    /// Forgets what the runs so far have found. None may be in flight.
    pub fn clear(&mut self) {
        self.scan.iter_mut().for_each(NanScan::clear);
    }

    fn on_gpu(&self, bytes: usize) -> Option<&NanScan> {
        self.scan.as_ref().filter(|_| bytes > MOST_HOST_BYTES)
    }

    /// Enqueues the kernel, if the output is large.
    ///
    /// # Safety
    /// It was prepared for `bytes`, which `address` holds as `length` elements. Both are left alone
    /// until the stream is done.
    pub unsafe fn enqueue(
        &self,
        stream: StreamRef,
        address: CUdeviceptr,
        bytes: usize,
        length: usize,
    ) -> Result<()> {
        let Some(scan) = self.on_gpu(bytes) else { return Ok(()) };
        // SAFETY: the scan has one row, and the caller vouches for the memory.
        unsafe { scan.enqueue(stream, address, self.float, [1, length]) }
    }

    /// Whether `output`, of a run that is over, has a NaN.
    pub fn fails(&self, output: &[u8]) -> bool {
        self.on_gpu(output.len()).map_or_else(|| self.float.has_nan(output), |scan| scan.found(0))
    }
}
