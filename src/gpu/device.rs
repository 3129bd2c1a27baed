//! A GPU and its primary context.

use std::ffi::CStr;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::{self, null_mut};
use std::sync::{Mutex, PoisonError};

use bytesize::ByteSize;

use super::driver::{Attribute, CUcontext, CUdevice, CUdeviceptr, Driver, ERROR_NO_DEVICE};
use crate::error::{Error, Result};

/// A GPU. Everything runs in its primary context, the one that the CUDA runtime, cudarc and
/// PyTorch use, so their memory and streams can be mixed with ours.
///
/// The context is kept for the life of the process, so this is a cheap copy.
#[derive(Clone, Copy)]
pub struct Device(&'static Retained);

struct Retained {
    driver: &'static Driver,
    ordinal: usize,
    handle: CUdevice,
    context: CUcontext,
    name: String,
    compute_capability: (u32, u32),
    integrated: bool,
}

// SAFETY: a CUDA context may be used from any thread, and by several at once.
unsafe impl Sync for Retained {}

impl Device {
    /// The number of GPUs. No driver is an error; a driver with no GPU gives 0.
    pub fn count() -> Result<usize> {
        let (driver, mut count) = (Driver::get()?, 0);
        // SAFETY: `cuInit` may be repeated, and `count` is a place for an integer.
        match unsafe { driver.cuInit(0).and_then(|()| driver.cuDeviceGetCount(&mut count)) } {
            Ok(()) => Ok(count.unsigned_abs() as usize),
            Err(Error::Cuda { code: ERROR_NO_DEVICE, .. }) => Ok(0),
            Err(error) => Err(Error::NoDriver { reason: error.to_string() }),
        }
    }

    /// The newest CUDA version that the driver supports, as major and minor number.
    pub fn driver_version() -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: `version` is a place for an integer.
        unsafe { Driver::get()?.cuDriverGetVersion(&mut version)? };
        Ok((version.unsigned_abs() / 1000, version.unsigned_abs() % 1000 / 10))
    }

    /// The GPU with this index, counted as `CUDA_VISIBLE_DEVICES` does.
    pub fn new(ordinal: usize) -> Result<Self> {
        static DEVICES: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&device) = devices.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(device);
        }
        let count = Device::count()?;
        if ordinal >= count {
            return Err(Error::NoDevice { ordinal, count });
        }

        let driver = Driver::get()?;
        let (mut handle, mut context, mut name) = (0, null_mut(), [0u8; 256]);
        // SAFETY: each pointer is to a place of the right type; the name keeps its last zero.
        unsafe {
            driver.cuDeviceGet(&mut handle, ordinal as i32)?;
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle)?;
            driver.cuDevicePrimaryCtxRetain(&mut context, handle)?;
        }
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let mut device = Retained {
            driver,
            ordinal,
            handle,
            context,
            name,
            compute_capability: (0, 0),
            integrated: false,
        };
        device.compute_capability =
            (device.attribute(Attribute::Major)?, device.attribute(Attribute::Minor)?);
        device.integrated = device.attribute(Attribute::Integrated)? != 0;
        let device = Device(Box::leak(Box::new(device)));
        devices.push(device);
        Ok(device)
    }

    /// Its index.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// Its product name.
    pub fn name(&self) -> &'static str {
        &self.0.name
    }

    /// Its architecture, as major and minor number.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.0.compute_capability
    }

    /// Whether it shares the host's memory, as a Jetson's does.
    pub fn is_integrated(&self) -> bool {
        self.0.integrated
    }

    /// Its memory that is not in use now.
    pub fn free_memory(&self) -> Result<ByteSize> {
        Ok(self.memory()?[0])
    }

    /// All of its memory.
    pub fn total_memory(&self) -> Result<ByteSize> {
        Ok(self.memory()?[1])
    }

    fn memory(&self) -> Result<[ByteSize; 2]> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are places for a size.
        unsafe { self.driver().cuMemGetInfo_v2(&mut free, &mut total)? };
        Ok([free, total].map(|bytes| ByteSize(bytes as u64)))
    }

    pub(crate) fn multiprocessors(&self) -> Result<u32> {
        self.0.attribute(Attribute::Multiprocessors)
    }

    /// The size of its L2 cache.
    pub(crate) fn cache_bytes(&self) -> Result<usize> {
        Ok(self.0.attribute(Attribute::CacheBytes)? as usize)
    }

    pub(crate) fn driver(&self) -> &'static Driver {
        self.0.driver
    }

    pub(crate) fn context(&self) -> CUcontext {
        self.0.context
    }

    /// Makes the primary context current on this thread until the result is dropped.
    pub(crate) fn enter(&self) -> Result<Current> {
        let (driver, mut before) = (self.driver(), null_mut());
        // SAFETY: `before` is a place for a handle, and our context is never released.
        unsafe {
            driver.cuCtxGetCurrent(&mut before)?;
            if before != self.context() {
                driver.cuCtxSetCurrent(self.context())?;
            }
        }
        let restore = (before != self.context()).then_some(before);
        Ok(Current { driver, restore, thread: PhantomData })
    }

    /// Where kernels find the pinned memory at `host`. The context must be current.
    pub(crate) fn mapped_address(&self, host: *const u8) -> Result<CUdeviceptr> {
        let mut address = 0;
        // SAFETY: the driver only looks the pointer up, and `address` is a place for the result.
        unsafe {
            self.driver().cuMemHostGetDevicePointer_v2(&mut address, host.cast_mut().cast(), 0)?
        };
        Ok(address)
    }

    /// Frees something, in the primary context. A failure can only be logged.
    pub(crate) fn release(&self, free: impl FnOnce(&Driver) -> Result<()>) {
        if let Err(error) = self.enter().and_then(|_current| free(self.driver())) {
            log::warn!("{error}");
        }
    }
}

impl Retained {
    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: `value` is a place for an integer, and the handle is the driver's.
        unsafe { self.driver.cuDeviceGetAttribute(&mut value, attribute, self.handle)? };
        Ok(value.unsigned_abs())
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.compute_capability();
        write!(f, "{} (sm_{major}{minor})", self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}: {self}", self.ordinal())
    }
}

/// Calls a user's code in the middle of ours. cudarc's safe calls leave their own context current,
/// and TensorRT would go on in that one, so this puts back the one from before.
#[cfg(feature = "model")]
pub(crate) fn keeping_context<R>(theirs: impl FnOnce() -> R) -> R {
    let _current = Driver::get().ok().and_then(|driver| {
        let mut before = null_mut();
        // SAFETY: `before` is a place for a handle.
        unsafe { driver.cuCtxGetCurrent(&mut before) }.ok()?;
        Some(Current { driver, restore: Some(before), thread: PhantomData })
    });
    theirs()
}

/// Puts back the context that the thread had before [`Device::enter`].
pub(crate) struct Current {
    driver: &'static Driver,
    restore: Option<CUcontext>,
    thread: PhantomData<*mut ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(context) = self.restore {
            // SAFETY: it is null, or was current on this thread a moment ago.
            let _ = unsafe { self.driver.cuCtxSetCurrent(context) };
        }
    }
}
