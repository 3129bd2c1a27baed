//! The deep learning accelerator, as far as loading a plan needs it. `build::dla` has the rest.

use nvinfer_sys::{IRuntime, Owned};

use crate::error::{Error, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::trt::{TensorRt, attempt};

impl TensorRt {
    /// The number of DLA cores on the module of `device`.
    pub fn dla_cores(&self, device: Device) -> Result<usize> {
        let (_current, _no_captures) = (device.enter()?, hold_off_captures());
        attempt("count the DLA cores", || {
            let runtime = self.sys().create_runtime()?;
            // SAFETY: the runtime is live.
            Ok(core_count(unsafe { self.sys().IRuntime_getNbDLACores(runtime.as_ptr())? }))
        })
    }
}

fn core_count(answer: i32) -> usize {
    usize::try_from(answer).unwrap_or(0)
}

/// `core` as TensorRT takes it, if it is below TensorRT's `count`. TensorRT itself ignores the
/// choice where there is no DLA.
pub(crate) fn checked_core(core: usize, count: i32) -> Result<i32> {
    let count = core_count(count);
    if core < count { Ok(core as i32) } else { Err(Error::NoDla { core, count }) }
}

/// Makes `runtime` load its plans onto `core`.
pub(crate) fn select_core(trt: TensorRt, runtime: &Owned<IRuntime>, core: usize) -> Result<()> {
    let (trt, runtime) = (trt.sys(), runtime.as_ptr());
    // SAFETY: the runtime is live.
    unsafe {
        let core = checked_core(core, trt.IRuntime_getNbDLACores(runtime)?)?;
        Ok(trt.IRuntime_setDLACore(runtime, core)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_core_that_exists_is_chosen() {
        assert_eq!(checked_core(1, 2).unwrap(), 1);
        let refusal = |core, count| checked_core(core, count).unwrap_err().to_string();
        assert_eq!(refusal(2, 2), "there is no DLA core 2: this machine has 2, counted from 0");
        assert!(refusal(1 << 32, 2).starts_with("there is no DLA core 4294967296"));
        assert!(refusal(0, 0).starts_with("this machine has no DLA"));
        assert!(refusal(0, -1).starts_with("this machine has no DLA"));
    }
}
