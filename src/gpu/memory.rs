//! Untyped memory, on the device and pinned on the host.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Device;
use super::driver::CUdeviceptr;
use crate::error::Result;

/// Device memory. Its owner waits for the GPU before dropping it.
#[derive(Debug)]
pub(crate) struct DeviceMemory {
    device: Device,
    address: CUdeviceptr,
    bytes: usize,
    /// What frees it, unless it is ours.
    owner: Option<Box<dyn Any + Send + Sync>>,
}

// Nothing reads the owner, which is only dropped.
impl std::panic::UnwindSafe for DeviceMemory {}
impl std::panic::RefUnwindSafe for DeviceMemory {}

impl DeviceMemory {
    /// It is aligned to 256 bytes. Even an empty tensor needs an address, so it takes at least one.
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        let (_current, mut address) = (device.enter()?, 0);
        // SAFETY: `address` is a place for the result.
        unsafe { device.driver().cuMemAlloc_v2(&mut address, bytes.max(1))? };
        Ok(DeviceMemory { device, address, bytes, owner: None })
    }

    /// # Safety
    /// As for [`DeviceBuffer::from_raw`](super::DeviceBuffer::from_raw).
    pub unsafe fn foreign(
        device: Device,
        address: CUdeviceptr,
        bytes: usize,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        DeviceMemory { device, address, bytes, owner: Some(owner) }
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
        if self.owner.is_none() {
            // SAFETY: the memory is ours, and is not used again.
            self.device.release(|driver| unsafe { driver.cuMemFree_v2(self.address) });
        }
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
    /// Kernels can also use it in place, at [`Device::mapped_address`].
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        const DEVICE_MAP: u32 = 2;
        let (_current, mut address) = (device.enter()?, null_mut());
        // SAFETY: `address` is a place for the result, which then has room for `bytes`.
        unsafe {
            device.driver().cuMemHostAlloc(&mut address, bytes.max(1), DEVICE_MAP)?;
            address.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(PinnedMemory { device, address: address.cast(), bytes })
    }

    pub fn device(&self) -> Device {
        self.device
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

/// Pinned and device memory that data passes through. Each is made on first use, and replaced when
/// it is too small. Its owner waits for the GPU before that can happen.
#[derive(Default)]
pub(crate) struct Staging {
    host: Option<PinnedMemory>,
    device: Option<DeviceMemory>,
    id: u64,
}

impl Staging {
    pub fn host(&mut self, device: Device, bytes: usize) -> Result<&mut PinnedMemory> {
        // The old memory goes first, so that the peak is not the sum of the two.
        let old = self.host.take_if(|memory| memory.len() < bytes).map(|memory| memory.len());
        match &mut self.host {
            Some(memory) => Ok(memory),
            none => Ok(none.insert(PinnedMemory::new(device, grown(&mut self.id, old, bytes))?)),
        }
    }

    pub fn device(&mut self, device: Device, bytes: usize) -> Result<CUdeviceptr> {
        let old = self.device.take_if(|memory| memory.len() < bytes).map(|memory| memory.len());
        let memory = match &mut self.device {
            Some(memory) => memory,
            none => none.insert(DeviceMemory::new(device, grown(&mut self.id, old, bytes))?),
        };
        Ok(memory.address())
    }

    /// Whether asking for `bytes` could free memory.
    pub fn may_replace(&self, bytes: usize) -> bool {
        self.host.as_ref().is_some_and(|memory| memory.len() < bytes)
            || self.device.as_ref().is_some_and(|memory| memory.len() < bytes)
    }

    /// Differs for each allocation in the process, since a new one may land at an old address.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn host_bytes(&self) -> &[u8] {
        self.host.as_ref().map_or(&[], PinnedMemory::bytes)
    }

    pub fn device_address(&self) -> Option<CUdeviceptr> {
        self.device.as_ref().map(DeviceMemory::address)
    }
}

/// The size to allocate. A small one doubles, so that slowly growing shapes seldom allocate.
fn grown(id: &mut u64, old: Option<usize>, needed: usize) -> usize {
    const MOST_SPARE: usize = 64 << 20;
    static NEXT: AtomicU64 = AtomicU64::new(1);
    *id = NEXT.fetch_add(1, Ordering::Relaxed);
    old.map_or(needed, |old| needed.max(old + old.min(MOST_SPARE)))
}
