//! The driver functions that this crate calls: all of them, in one list.
//!
//! The types are cudarc's. The symbols are looked up here, because cudarc panics where there is no
//! driver, and which functions it declares depends on features that the user chooses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::LazyLock;

pub(crate) use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec,
    CUgraphNode, CUmodule, CUstream,
};

use crate::error::{Error, Result};

pub(crate) const ERROR_NO_DEVICE: u32 = 100;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// The driver's functions. Each method is the C function, with its status as a `Result`.
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            // The status is an integer: a newer driver may return a value that no enum has.
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
            _library: libloading::Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's driver, and these are its functions' signatures.
                unsafe {
                    let library = libloading::Library::new("libcuda.so.1")?;
                    Ok(Driver { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }

            $(
                #[inline]
                #[allow(dead_code, reason = "some serve optional features")]
                pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<()> {
                    // SAFETY: the caller keeps to the function's documentation.
                    match unsafe { (self.$name)($($parameter),*) } {
                        0 => Ok(()),
                        code => Err(self.error(stringify!($name), code)),
                    }
                }
            )*
        }

        #[cfg(test)]
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

functions! {
    cuInit(flags: c_uint);
    cuGetErrorString(code: u32, text: *mut *const c_char);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: Attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamAddCallback(stream: CUstream, callback: unsafe extern "C" fn(CUstream, u32, *mut c_void), data: *mut c_void, flags: c_uint);
    cuStreamBeginCapture_v2(stream: CUstream, mode: c_uint);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(function: CUfunction, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void);
    cuGraphInstantiate(exec: *mut CUgraphExec, graph: CUgraph, node: *mut CUgraphNode, log: *mut c_char, length: usize);
    cuGraphLaunch(exec: CUgraphExec, stream: CUstream);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(exec: CUgraphExec);
}

macro_rules! attributes {
    ($($name:ident = $cuda:ident,)*) => {
        /// The device attributes that this crate asks for.
        #[derive(Clone, Copy, Debug)]
        #[repr(u32)]
        pub(crate) enum Attribute {
            $($name = cudarc::driver::sys::CUdevice_attribute::$cuda as u32,)*
        }

        #[cfg(test)]
        const ATTRIBUTES: &[Attribute] = &[$(Attribute::$name),*];
    };
}

attributes! {
    CacheBytes = CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
    Integrated = CU_DEVICE_ATTRIBUTE_INTEGRATED,
    Major = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    Minor = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    Multiprocessors = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
}

impl Driver {
    /// The driver, loaded on first use.
    pub fn get() -> Result<&'static Driver> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(|| {
            Driver::open()
                .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
        });
        DRIVER.as_ref().map_err(|reason| Error::NoDriver { reason: reason.clone() })
    }

    /// `cuEventQuery`, for which "not yet" is an answer, and so costs no error's text.
    ///
    /// # Safety
    /// The event is live.
    pub unsafe fn has_reached(&self, event: CUevent) -> Result<bool> {
        const NOT_READY: u32 = 600;
        // SAFETY: the caller vouches for the event.
        match unsafe { (self.cuEventQuery)(event) } {
            0 => Ok(true),
            NOT_READY => Ok(false),
            code => Err(self.error("cuEventQuery", code)),
        }
    }

    #[cold]
    fn error(&self, call: &'static str, code: u32) -> Error {
        let mut text = null();
        // SAFETY: on success the driver points `text` at a static C string.
        let message = match unsafe { (self.cuGetErrorString)(code, &mut text) } {
            // SAFETY: as above.
            0 if !text.is_null() => unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(),
            _ => "unknown error".into(),
        };
        Error::Cuda { call, code, message }
    }
}

#[cfg(test)]
mod tests {
    use cudarc::driver::sys::CUdevice_attribute;

    use super::*;

    #[test]
    fn a_jetson_tx2_has_every_function() {
        let known: Vec<&str> =
            include_str!("../../tests/data/cuda-10.2-driver.txt").lines().collect();
        assert!(!known.contains(&"cuGraphInstantiateWithFlags"));
        let missing: Vec<_> = NAMES.iter().filter(|name| !known.contains(name)).collect();
        assert!(missing.is_empty(), "CUDA 10.2 lacks {missing:?}");
    }

    #[test]
    fn a_jetson_tx2_has_every_attribute() {
        // Attributes are numbered in order of arrival, and this one came with CUDA 9.2.
        let known =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST as u32;
        for &attribute in ATTRIBUTES {
            assert!(attribute as u32 <= known, "{attribute:?}");
        }
    }
}
