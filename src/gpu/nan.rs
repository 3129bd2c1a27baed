//! Looking for NaN in a tensor, on the host or on the GPU.

use std::sync::{Arc, Mutex, PoisonError};

use nvinfer_model::DataType;

use super::driver::CUdeviceptr;
use super::{Device, Kernel, Module, PinnedMemory, StreamRef, ptx};
use crate::error::Result;

const THREADS: u32 = 256;
/// Enough to fill the largest GPU. Each thread then takes several values.
const MOST_BLOCKS: usize = 1024;

/// The layout of a floating-point type. A magnitude whose bits are above infinity's is a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub(crate) struct Float {
    is_16_bit: u32,
    infinity: u32,
}

impl Float {
    pub fn of(data_type: DataType) -> Option<Self> {
        match data_type {
            DataType::F32 => Some(Float { is_16_bit: 0, infinity: 0x7f80_0000 }),
            DataType::F16 => Some(Float { is_16_bit: 1, infinity: 0x7c00 }),
            DataType::BF16 => Some(Float { is_16_bit: 1, infinity: 0x7f80 }),
            _ => None,
        }
    }

    /// The kernel's twin. It does not stop at the first NaN, so that its loops are vectorised.
    pub fn has_nan(self, bytes: &[u8]) -> bool {
        if self.is_16_bit == 1 {
            let values = bytes.as_chunks().0.iter().map(|&it| i16::from_ne_bytes(it));
            values.fold(false, |found, bits| found | (bits & i16::MAX > self.infinity as i16))
        } else {
            let values = bytes.as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it));
            values.fold(false, |found, bits| found | (bits & i32::MAX > self.infinity as i32))
        }
    }
}

/// The struct `Scan` of `kernels/nan.cu`.
#[repr(C)]
struct Scan {
    values: CUdeviceptr,
    length: u64,
    flags: CUdeviceptr,
    float: Float,
}

/// The kernel, with a flag on the host for each row of a tensor. Its owner waits for the GPU before
/// clearing, reading or dropping it.
pub(crate) struct NanScan {
    kernel: Kernel,
    flags: PinnedMemory,
    flags_address: CUdeviceptr,
}

impl NanScan {
    /// For at most this many rows. The device's context must be current.
    pub fn new(device: Device, rows: usize) -> Result<Self> {
        let flags = PinnedMemory::new(device, rows * size_of::<u32>())?;
        let kernel = module(device)?.kernel(c"find_nan")?;
        Ok(NanScan { kernel, flags_address: device.mapped_address(flags.as_ptr())?, flags })
    }

    pub fn clear(&mut self) {
        self.flags.bytes_mut().fill(0);
    }

    /// Enqueues a scan of `rows` rows of `length` elements. It may be captured in a graph.
    ///
    /// # Safety
    /// `values` holds those elements, and `self` was made for as many rows. Both are left alone until
    /// the stream is done.
    pub unsafe fn enqueue(
        &self,
        stream: StreamRef,
        values: CUdeviceptr,
        float: Float,
        [rows, length]: [usize; 2],
    ) -> Result<()> {
        let blocks = length.div_ceil(THREADS as usize).min(MOST_BLOCKS / rows).max(1);
        let job = Scan { values, length: length as u64, flags: self.flags_address, float };
        // SAFETY: this is the kernel's struct, and the caller vouches for the memory.
        unsafe { self.kernel.launch(stream, [rows as u32, blocks as u32], [THREADS, 1], &job) }
    }

    /// Whether a scan has found a NaN in `row` since the last [`NanScan::clear`].
    pub fn found(&self, row: usize) -> bool {
        self.flags.bytes().as_chunks().0[row] != [0; size_of::<u32>()]
    }
}

/// Each GPU's is loaded once, and kept.
fn module(device: Device) -> Result<Arc<Module>> {
    static LOADED: Mutex<Vec<(Device, Arc<Module>)>> = Mutex::new(Vec::new());
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, module)) = loaded.iter().find(|(owner, _)| *owner == device) {
        return Ok(module.clone());
    }
    let module = Module::load(device, ptx::NAN)?;
    loaded.push((device, module.clone()));
    Ok(module)
}

#[cfg(test)]
mod tests {
    use nvinfer_model::{bf16, f16};

    use super::*;

    #[test]
    fn only_nan_is_found_in_each_type() {
        let has_nan = |data_type, bytes: &[u8]| Float::of(data_type).unwrap().has_nan(bytes);
        for bits in 0..=u16::MAX {
            let row = [0, bits, 0];
            let bytes = bytemuck::cast_slice(&row);
            assert_eq!(has_nan(DataType::F16, bytes), f16::from_bits(bits).is_nan());
            assert_eq!(has_nan(DataType::BF16, bytes), bf16::from_bits(bits).is_nan());
            for low in [0, 1] {
                let value = f32::from_bits(u32::from(bits) << 16 | low);
                let row = [1.0, value];
                assert_eq!(has_nan(DataType::F32, bytemuck::cast_slice(&row)), value.is_nan());
            }
        }
    }

    #[test]
    fn the_ptx_takes_this_struct() {
        ptx::assert_takes::<Scan>(ptx::NAN, "find_nan");
    }
}
