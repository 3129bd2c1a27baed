//! Kernels of our own. The device's context must be current for each call.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

use super::driver::{CUfunction, CUmodule};
use super::{Device, StreamRef, hold_off_captures};
use crate::error::Result;

/// The PTX of each file in `kernels/`, which `build.rs` embeds.
#[allow(dead_code, reason = "some serve optional features")]
pub(crate) mod ptx {
    include!(concat!(env!("OUT_DIR"), "/ptx.rs"));

    /// Asserts that `kernel` takes a struct as large as `T`.
    #[cfg(test)]
    pub fn assert_takes<T>(ptx: &std::ffi::CStr, kernel: &str) {
        let parameter = format!(".align 8 .b8 {kernel}_param_0[{}]", size_of::<T>());
        assert!(ptx.to_str().unwrap().contains(&parameter), "{parameter}");
    }
}

/// PTX that the driver has compiled for a GPU. Its owner waits for the GPU before dropping it.
#[derive(Debug)]
pub(crate) struct Module {
    device: Device,
    handle: CUmodule,
}

// SAFETY: a module may be used from any thread, and by several at once.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(device: Device, ptx: &CStr) -> Result<Arc<Self>> {
        // Loading may synchronise the device.
        let (_no_captures, mut handle) = (hold_off_captures(), null_mut());
        // SAFETY: `handle` is a place for the result, and PTX is passed as a C string.
        unsafe { device.driver().cuModuleLoadData(&mut handle, ptx.as_ptr().cast())? };
        Ok(Arc::new(Module { device, handle }))
    }

    pub fn kernel(self: &Arc<Self>, name: &CStr) -> Result<Kernel> {
        let mut handle = null_mut();
        // SAFETY: the module is live, and `handle` is a place for the result.
        unsafe {
            self.device.driver().cuModuleGetFunction(&mut handle, self.handle, name.as_ptr())?
        };
        Ok(Kernel { module: self.clone(), handle })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and none of its kernels is left.
        self.device.release(|driver| unsafe { driver.cuModuleUnload(self.handle) });
    }
}

/// A kernel that takes one struct.
#[derive(Debug)]
pub(crate) struct Kernel {
    module: Arc<Module>,
    handle: CUfunction,
}

// SAFETY: a kernel may be launched from any thread.
unsafe impl Send for Kernel {}

impl Kernel {
    /// Enqueues `blocks` blocks of `threads` threads, each given as `[x, y]`.
    ///
    /// # Safety
    /// `T` has the layout of the kernel's struct, and the kernel is written for such blocks. The
    /// memory that it touches is there, and is left alone until the stream is done.
    pub unsafe fn launch<T>(
        &self,
        stream: StreamRef,
        blocks: [u32; 2],
        threads: [u32; 2],
        argument: &T,
    ) -> Result<()> {
        let ([across, down], [x, y]) = (blocks, threads);
        let mut arguments = [std::ptr::from_ref(argument).cast_mut().cast()];
        let (driver, arguments) = (self.module.device.driver(), arguments.as_mut_ptr());
        // SAFETY: the driver copies the argument now, and the caller vouches for the rest.
        unsafe {
            driver.cuLaunchKernel(
                self.handle,
                across,
                down,
                1,
                x,
                y,
                1,
                0,
                stream.handle,
                arguments,
                null_mut(),
            )
        }
    }
}
