//! TensorRT for Rust. It builds with no SDK, loads whichever TensorRT from 8.2 on the machine has,
//! and gives the same typed options on all of them. The [manual](manual/index.html) goes task by task.
//!
//! ```no_run
//! # #[cfg(feature = "model")] {
//! use nvinfer::{ByteSize, Model, Precision, TensorRt};
//!
//! let model = Model::open("resnet18.onnx")?;
//! let engine = TensorRt::load()?
//!     .builder()
//!     .precision(Precision::Fp16)
//!     .max_batch_size(8)
//!     .workspace(ByteSize::mib(256))
//!     .cache_dir("engines")
//!     .build(&model)?;
//!
//! let pixels = vec![0.5f32; 3 * 224 * 224];
//! let mut context = engine.context()?;
//! let logits: &[f32] = context.run([("image", &pixels)])?.get("logits")?;
//! context.profile([("image", &pixels)], |layer, time| println!("{layer}: {time:?}"))?;
//! # }
//! # Ok::<(), nvinfer::Error>(())
//! ```
//!
//! | feature | gives |
//! |---|---|
//! | `model` (default) | `Model`, its importers, and `Builder`; without it a program can only run plans |
//! | `reference` | `model::Reference`, which runs a model on the CPU, and `check`, which compares an engine with it |
//! | `vision` | `vision`: pictures, and a classifier, a segmenter and a detector that work on the GPU from frame to answer |
//! | `ndarray` | arrays as inputs and outputs, and `Outputs::view` |
//! | `npy`, `zoo` | NumPy files, and well-known networks, in [`model`] |
//! | `cuda-11040` (default) | cudarc's oldest bindings; turn it off to choose others in cudarc itself |
//!
//! TensorRT's messages go to the [`log`](https://docs.rs/log) crate, under the target `tensorrt`.

// In the order of their layers: a module imports only from those above it. `tests/cpu/layers.rs`
// holds them to that.
mod shape;

mod error;

mod files;

mod gpu;

mod trt;

mod plan;

pub mod plugin;

#[cfg(feature = "vision")]
mod image;

mod engine;

mod run;

#[cfg(feature = "model")]
pub mod network;

#[cfg(feature = "model")]
mod build;

mod serve;

#[cfg(feature = "vision")]
pub mod vision;

pub mod profile;

#[cfg(feature = "reference")]
pub mod check;

pub mod doctor;

/// The manual. Begin with [`start`](manual::start).
#[cfg(all(any(doc, doctest), feature = "reference", feature = "vision"))]
pub mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}

#[cfg(all(doctest, feature = "model"))]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(all(doctest, feature = "model", feature = "vision"))]
mod misuse;

pub use bytesize::ByteSize;
pub use cudarc;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use nvinfer_model as model;
pub use nvinfer_model::{DataType, Dim, Element, Tensor, TensorInfo, bf16, f16};
#[cfg(feature = "model")]
pub use nvinfer_model::{GraphBuilder, ImportOptions, Model, Rewrite, Target};
pub use nvinfer_sys as sys;
pub use nvinfer_sys::{Edition, Version};

#[cfg(feature = "model")]
pub use crate::build::calibration::{Batch, Calibration, CalibrationMethod, Calibrator};
#[cfg(feature = "model")]
pub use crate::build::{
    Builder, Dla, Fix, HardwareCompatibility, Precision, Progress, Source, TacticLibrary,
};
pub use crate::engine::{Engine, Refit, WeightsInfo};
pub use crate::error::{Error, ParserError, PlanFault, RefitFault, Result, TensorFault};
pub use crate::gpu::{Device, DeviceBuffer, Event, Input, Output, PinnedBuffer, Stream};
#[cfg(feature = "model")]
pub use crate::network::{NvidiaParser, UffInputOrder};
pub use crate::plan::{Metadata, Placement, Plan, Processor, RewriteRecord};
pub use crate::run::{Bindings, Context, Launch, Outputs, OwnedBuffer, RunError, Running, Scratch};
pub use crate::serve::{
    Axis, Batcher, BatcherBuilder, BatcherStats, Call, Pending, Pool, PooledContext,
};
pub use crate::shape::{OptimizationProfile, ShapeRange, ValueRange};
pub use crate::trt::{Capabilities, TensorRt};
