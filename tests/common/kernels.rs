//! Two kernels of a user's, launched through cudarc.

use std::ffi::{CStr, c_void};
use std::time::Duration;

use nvinfer::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, result, sys,
};
use nvinfer_testkit::Outcome;

/// `delay` spins for so many nanoseconds, and `twice` is `y[i] = 2 * x[i]` for one block.
const PTX: &CStr = c"
.version 6.5
.target sm_52
.address_size 64
.visible .entry delay(.param .u64 time) {
    .reg .pred early;
    .reg .u64 now, end;
    ld.param.u64 end, [time];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
.visible .entry twice(.param .u64 x, .param .u64 y) {
    .reg .u32 i;
    .reg .u64 from, to;
    .reg .f32 value;
    mov.u32 i, %tid.x;
    ld.param.u64 from, [x];
    ld.param.u64 to, [y];
    mad.wide.u32 from, i, 4, from;
    mad.wide.u32 to, i, 4, to;
    ld.f32 value, [from];
    add.f32 value, value, value;
    st.f32 [to], value;
    ret;
}";

pub struct Kernels {
    delay: sys::CUfunction,
    twice: sys::CUfunction,
}

fn at<T>(argument: &T) -> *mut c_void {
    std::ptr::from_ref(argument).cast_mut().cast()
}

impl Kernels {
    pub fn load() -> Outcome<Self> {
        CudaContext::new(0)?.bind_to_thread()?;
        // SAFETY: PTX is passed as a C string, and the module is never unloaded.
        unsafe {
            let module = result::module::load_data(PTX.as_ptr().cast())?;
            let function = |name: &CStr| result::module::get_function(module, name.into());
            Ok(Kernels { delay: function(c"delay")?, twice: function(c"twice")? })
        }
    }

    /// Keeps `stream` busy.
    pub fn delay(&self, stream: sys::CUstream, time: Duration) -> Outcome {
        let (time, one) = (time.as_nanos() as u64, (1, 1, 1));
        // SAFETY: the kernel takes this argument, and touches no memory.
        unsafe { result::launch_kernel(self.delay, one, one, 0, stream, &mut [at(&time)])? };
        Ok(())
    }

    /// Takes its addresses as cudarc's own launches do, so that cudarc orders it.
    pub fn twice(
        &self,
        stream: &CudaStream,
        x: &CudaSlice<f32>,
        y: &mut CudaSlice<f32>,
    ) -> Outcome {
        let threads = (x.len().min(y.len()) as u32, 1, 1);
        let ((x, _read), (y, _written)) = (x.device_ptr(stream), y.device_ptr_mut(stream));
        let (stream, arguments) = (stream.cu_stream(), &mut [at(&x), at(&y)]);
        // SAFETY: these are the kernel's parameters, and both slices have a value for each thread.
        unsafe { result::launch_kernel(self.twice, (1, 1, 1), threads, 0, stream, arguments)? };
        Ok(())
    }
}
