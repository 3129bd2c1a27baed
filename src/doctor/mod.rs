//! What this machine has, and what to do about it: the report of `trt doctor`.
//!
//! It reads files, asks the driver and makes a builder. It needs no privileges, and changes nothing.
//!
//! ```no_run
//! let report = nvinfer::doctor::Report::gather();
//! println!("{report}");
//! ```

mod advice;
mod jetson;
mod power;
#[cfg(all(feature = "reference", feature = "vision"))]
mod self_test;
mod text;

use std::fs;
use std::path::Path;

pub use advice::Advice;
pub use jetson::{Clock, Jetson};
use nvinfer_sys::Edition;
use nvinfer_sys::portable::{self, Typing};
pub use power::PowerMode;
#[cfg(all(feature = "reference", feature = "vision"))]
pub use self_test::{StepReport, Verdict, self_test};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::trt::{Capabilities, TensorRt, attempt};

/// The version of the report's JSON. Fields may be added within it.
const FORMAT: u32 = 1;

/// The state of a machine. It prints as text for people, and serialises for programs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    format: u32,
    /// Whether there are a TensorRT and a GPU, so that engines can run.
    pub ready: bool,
    /// The TensorRT that loads, if one does.
    pub tensorrt: Option<Runtime>,
    /// NVIDIA's driver, if there is one.
    pub driver: Option<Driver>,
    /// The GPUs that the driver sees.
    pub gpus: Vec<Gpu>,
    /// The board, if this is a Jetson.
    pub jetson: Option<Jetson>,
    /// What is wrong or slow, in the order in which to mend it.
    pub advice: Vec<Advice>,
}

/// A TensorRT that loads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Runtime {
    /// Its version, such as `10.3.0` or `RTX 1.6.1`.
    pub version: String,
    /// The library that was found.
    pub path: String,
    /// Whether it is the lean runtime, which builds nothing.
    pub lean: bool,
    /// The version whose headers describe its binary interface, such as `10.3`.
    pub table: String,
    /// Whether a builder and an ONNX parser could be made. `None` if they need a GPU and there is
    /// none, or if it is the lean runtime.
    pub builder_works: Option<bool>,
    /// What its version can do.
    pub capabilities: Capabilities,
}

/// NVIDIA's driver.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Driver {
    /// The kernel module's version. Older Jetsons do not have one.
    pub version: Option<String>,
    /// The newest CUDA that it supports, as major and minor number.
    pub cuda: (u32, u32),
}

/// A GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// Its product name.
    pub name: String,
    /// Its architecture, as major and minor number.
    pub compute_capability: (u32, u32),
    /// All of its memory.
    pub memory_bytes: u64,
    /// Whether that memory is the host's.
    pub integrated: bool,
    /// The types that its hardware computes in faster than in FP32, such as `fp16`.
    pub fast_precisions: Vec<&'static str>,
    /// Its DLA cores, if there is a TensorRT to count them.
    pub dla_cores: Option<usize>,
}

impl Report {
    /// Examines this machine, with the TensorRT that [`TensorRt::load`] finds. Whatever is missing
    /// is part of the report, so this cannot fail.
    pub fn gather() -> Self {
        Report::gather_from("/", TensorRt::load())
    }

    /// As [`gather`](Self::gather), with the outcome of loading a TensorRT given, and with `/sys`,
    /// `/proc`, `/etc` and `/var` read under `root`: a copy from a board, or the host's files as a
    /// container has them mounted. The driver and the GPUs are always this machine's.
    pub fn gather_from(root: impl AsRef<Path>, trt: Result<TensorRt>) -> Self {
        let root = root.as_ref();
        let loaded = trt.as_ref().ok().copied();
        let jetson = Jetson::read(root);
        let driver = Device::driver_version()
            .ok()
            .map(|cuda| Driver { version: read(root, "sys/module/nvidia/version"), cuda });
        let mut gpus = Vec::new();
        // With no GPU at all, asking for the first gives the reason.
        let listed = Device::count().and_then(|count| {
            (0..count.max(1)).try_for_each(|ordinal| {
                gpus.push(Gpu::describe(Device::new(ordinal)?, loaded)?);
                Ok(())
            })
        });
        let can_try = |trt: &TensorRt| {
            !trt.is_lean() && (trt.capabilities().builds_without_gpu || !gpus.is_empty())
        };
        let builder = loaded.filter(can_try).map(make_builder);
        let refused = loaded.iter().flat_map(|trt| trt.sys().passed_over());
        let findings = advice::Findings {
            found_a_library: matches!(&trt, Err(Error::Load(error)) if error.found_a_library()),
            passed_over: refused.map(ToString::to_string).collect(),
            builder_error: builder.as_ref().and_then(|made| Some(made.as_ref().err()?.to_string())),
            load_error: trt.err().map(|error| error.to_string()),
            gpu_error: listed.err().map(|error| error.to_string()),
            rtx: loaded.is_some_and(|trt| trt.version().edition == Edition::Rtx),
            driver: driver.as_ref(),
            gpus: &gpus,
            jetson: jetson.as_ref(),
        };
        let (ready, advice) = advice::advise(&findings);
        let tensorrt = loaded.map(|trt| Runtime {
            version: trt.version().to_string(),
            path: trt.path().display().to_string(),
            lean: trt.is_lean(),
            table: trt.sys().table().name(),
            builder_works: builder.map(|made| made.is_ok()),
            capabilities: trt.capabilities(),
        });
        Report { format: FORMAT, ready, tensorrt, driver, gpus, jetson, advice }
    }
}

fn make_builder(trt: TensorRt) -> Result<()> {
    let _current = Device::new(0).ok().map(|device| device.enter()).transpose()?;
    let (library, _no_captures) = (trt.sys(), hold_off_captures());
    // SAFETY: each object is dropped before the one that it was made from.
    attempt("create a builder", || unsafe {
        let builder = library.create_builder()?;
        let network = portable::create_network(library, builder.as_ptr(), Typing::Weak)?;
        Ok(library.create_onnx_parser(network.as_ptr()).map(drop)?)
    })
}

impl Gpu {
    fn describe(device: Device, trt: Option<TensorRt>) -> Result<Self> {
        Ok(Gpu {
            name: device.name().to_owned(),
            compute_capability: device.compute_capability(),
            memory_bytes: device.total_memory()?.as_u64(),
            integrated: device.is_integrated(),
            fast_precisions: fast_precisions(device.compute_capability()),
            dla_cores: trt.and_then(|trt| trt.dla_cores(device).ok()),
        })
    }
}

/// From the architecture, since TensorRT 11 and RTX no longer answer this.
fn fast_precisions(sm: (u32, u32)) -> Vec<&'static str> {
    let all = [
        ("tf32", sm >= (8, 0)),
        // Desktop Pascal has FP16 at a 64th of FP32's rate, and is the only Pascal with INT8.
        ("fp16", sm >= (5, 3) && sm != (6, 1)),
        ("bf16", sm >= (8, 0)),
        ("int8", has_int8(sm)),
        ("fp8", sm >= (8, 9)),
        ("fp4", sm >= (10, 0)),
    ];
    all.into_iter().filter(|&(_, fast)| fast).map(|(name, _)| name).collect()
}

fn has_int8(sm: (u32, u32)) -> bool {
    sm == (6, 1) || sm >= (7, 0)
}

/// A small text file, without the newline or the device tree's zero at its end. `None` if it is
/// missing, unreadable or empty.
fn read(folder: &Path, file: &str) -> Option<String> {
    let bytes = fs::read(folder.join(file)).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_matches(|c: char| c == '\0' || c.is_whitespace());
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_jetson_has_its_own_fast_precisions() {
        let fast = |major, minor| fast_precisions((major, minor)).join(" ");
        assert_eq!(fast(5, 2), "");
        assert_eq!([fast(5, 3), fast(6, 2)], ["fp16"; 2], "Nano and TX2");
        assert_eq!(fast(6, 1), "int8");
        assert_eq!(fast(7, 2), "fp16 int8", "Xavier");
        assert_eq!(fast(8, 7), "tf32 fp16 bf16 int8", "Orin");
        assert_eq!(fast(11, 0), "tf32 fp16 bf16 int8 fp8 fp4", "Thor");
    }
}
