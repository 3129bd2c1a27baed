//! What the tests share: TensorRT, a GPU, small models and comparisons.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod detection;
pub mod exports;
pub mod fusions;
pub mod int8;
pub mod kernels;
pub mod layers;
pub mod logs;
pub mod loops;
pub mod models;
pub mod packed;
pub mod planted;
pub mod plugins;
pub mod refit;
pub mod resnet;
pub mod trained;
pub mod vision;

use std::path::PathBuf;
use std::sync::Once;

use nvinfer::model::Reference;
use nvinfer::sys::Table;
use nvinfer::{Builder, Device, Error, Model, Precision, Tensor, TensorRt};
use nvinfer_testkit::{Outcome, relative_error, skip};

pub type Named = Vec<(String, Tensor)>;

/// The machine's TensorRT. `NVINFER_TEST_TABLE=8.2` restricts it to what that version can do.
pub fn tensorrt() -> Outcome<TensorRt> {
    let trt = match TensorRt::load() {
        Err(Error::Load(_)) => return skip("TensorRT"),
        trt => trt?,
    };
    let Ok(version) = std::env::var("NVINFER_TEST_TABLE") else { return Ok(trt) };
    let table = Table::for_version(version.parse().unwrap()).expect("a known version");
    Ok(trt.sys().restricted_to(table).expect("a table that holds for this library").into())
}

pub fn gpu() -> Outcome<Device> {
    Device::new(0).or_else(|_| skip("a GPU"))
}

/// A builder that can make plans on this machine.
pub fn builder() -> Outcome<Builder> {
    let trt = tensorrt()?;
    if !trt.capabilities().builds_without_gpu {
        gpu()?;
    }
    Ok(trt.builder())
}

/// A builder whose engines can run on this machine.
pub fn gpu_builder() -> Outcome<Builder> {
    gpu()?;
    // TensorRT 8.5 takes 7 s to unpack its kernels whenever no other builder exists.
    static FIRST: Once = Once::new();
    let trt = tensorrt()?;
    if !trt.capabilities().timing_cache {
        return builder();
    }
    FIRST.call_once(|| std::mem::forget(trt.sys().create_builder()));
    Ok(std::env::var_os("NVINFER_TEST_TIMINGS").into_iter().fold(builder()?, Builder::timing_cache))
}

/// One that can also build outputs whose size depends on the data.
pub fn data_dependent() -> Outcome<Builder> {
    if !tensorrt()?.capabilities().data_dependent_shapes {
        return skip("a TensorRT with data-dependent shapes");
    }
    gpu_builder()
}

pub fn corpus(path: &str) -> Outcome<PathBuf> {
    Ok(nvinfer_testkit::corpus()?.join(path))
}

pub fn borrowed(tensors: &Named) -> impl Iterator<Item = (&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
}

/// The first output of `model` on the CPU, for its only input.
pub fn reference(model: &Model, input: &Tensor) -> Outcome<Vec<f32>> {
    let outputs = Reference::new(model)?.run([(model.inputs()[0].name(), input)])?;
    Ok(outputs[0].1.to_f32()?)
}

/// FP32 on both sides, summed in another order.
pub const FP32: f64 = 1e-4;
/// FP16 or TF32 against FP32.
pub const FP16: f64 = 1e-2;

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64) {
    let error = relative_error(actual, expected);
    assert!(error <= tolerance, "relative error {error:.2e} is over {tolerance:.0e}");
}

/// Compares tensors by name, and prints each one's error after `label`.
pub fn assert_all_close(label: &str, actual: &Named, expected: &Named, tolerance: f64) -> Outcome {
    assert_eq!(actual.len(), expected.len());
    for (name, expected) in expected {
        let (_, actual) = actual.iter().find(|(found, _)| found == name).expect(name);
        assert_eq!(actual.shape(), expected.shape(), "{name}");
        let (actual, expected) = (actual.to_f32()?, expected.to_f32()?);
        println!("{label} {name}: relative error {:.1e}", relative_error(&actual, &expected));
        assert_close(&actual, &expected, tolerance);
    }
    Ok(())
}

/// Asserts that `result` is an error whose text has each of `words`, and returns it.
#[track_caller]
pub fn assert_error<T>(result: nvinfer::Result<T>, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} not in: {error}");
    error
}

pub fn argmax(scores: &[f32]) -> usize {
    (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap()
}

/// A precision with its name in tests, and the error that it may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Fp32,
    Tf32,
    Fp16,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Fp32, Mode::Tf32, Mode::Fp16];

    pub fn name(self) -> &'static str {
        ["fp32", "tf32", "fp16"][self as usize]
    }

    pub fn tolerance(self) -> f64 {
        if self == Mode::Fp32 { FP32 } else { FP16 }
    }

    pub fn builder(self) -> Outcome<Builder> {
        let precision = if self == Mode::Fp16 { Precision::Fp16 } else { Precision::Fp32 };
        Ok(gpu_builder()?.precision(precision).tf32(self != Mode::Fp32))
    }
}
