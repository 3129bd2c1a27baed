//! Untyped memory, on the device and pinned on the host.

use std::ptr::null_mut;

use super::Device;
use super::driver::CUdeviceptr;
use crate::Result;

/// Device memory, aligned to 256 bytes. Its owner waits for the GPU before dropping it.
#[derive(Debug)]
pub(crate) struct DeviceMemory {
    device: Device,
    address: CUdeviceptr,
    bytes: usize,
}

impl DeviceMemory {
    /// Even an empty tensor needs an address, so this takes at least a byte.
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        let (_current, mut address) = (device.enter()?, 0);
        // SAFETY: `address` is a place for the result.
        unsafe { device.driver().cuMemAlloc_v2(&mut address, bytes.max(1))? };
        Ok(DeviceMemory { device, address, bytes })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn address(&self) -> CUdeviceptr {
        self.address
    }

    pub fn len(&self) -> usize {
        self.bytes
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuMemFree_v2(self.address) });
    }
}

/// Page-locked host memory, which the GPU can copy to and from by itself. It starts as zeros, and
/// is aligned for any element. Its owner waits for the GPU before touching or dropping it.
#[derive(Debug)]
pub(crate) struct PinnedMemory {
    device: Device,
    address: *mut u8,
    bytes: usize,
}

// SAFETY: this owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for PinnedMemory {}
// SAFETY: as above.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        PinnedMemory::with_flags(device, bytes, 0)
    }

    /// Memory that kernels can also use in place, at [`PinnedMemory::device_address`].
    pub fn mapped(device: Device, bytes: usize) -> Result<Self> {
        const DEVICE_MAP: u32 = 2;
        PinnedMemory::with_flags(device, bytes, DEVICE_MAP)
    }

    fn with_flags(device: Device, bytes: usize, flags: u32) -> Result<Self> {
        let (_current, mut address) = (device.enter()?, null_mut());
        // SAFETY: `address` is a place for the result, which then has room for `bytes`.
        unsafe {
            device.driver().cuMemHostAlloc(&mut address, bytes.max(1), flags)?;
            address.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(PinnedMemory { device, address: address.cast(), bytes })
    }

    #[cfg(feature = "vision")]
    pub fn device(&self) -> Device {
        self.device
    }

    /// Where kernels find memory that is [`PinnedMemory::mapped`]. The context must be current.
    pub fn device_address(&self) -> Result<CUdeviceptr> {
        let (driver, mut address) = (self.device.driver(), 0);
        // SAFETY: the memory is live, and `address` is a place for the result.
        unsafe { driver.cuMemHostGetDevicePointer_v2(&mut address, self.address.cast(), 0)? };
        Ok(address)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts(self.address, self.bytes) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.address, self.bytes) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and is not used again.
        self.device.release(|driver| unsafe { driver.cuMemFreeHost(self.address.cast()) });
    }
}
