//! TensorRT for Rust. It builds with no SDK, loads whichever TensorRT from 8.2 on the machine has,
//! and gives the same typed options on all of them.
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
//! | `vision` | `vision`: pictures, and a classifier and a segmenter that work on the GPU from frame to answer |
//! | `ndarray` | arrays as inputs and outputs, and `Outputs::view` |
//! | `npy`, `zoo` | NumPy files, and well-known networks, in [`model`] |
//! | `cuda-11040` (default) | cudarc's oldest bindings; turn it off to choose others in cudarc itself |
//!
//! TensorRT's messages go to the [`log`](https://docs.rs/log) crate, under the target `tensorrt`.

#[cfg(feature = "model")]
mod build;
#[cfg(feature = "model")]
mod calibration;
mod capabilities;
mod context;
mod cuda;
mod dla;
pub mod doctor;
mod engine;
mod error;
mod files;
#[cfg(all(doctest, feature = "model", feature = "vision"))]
mod misuse;
mod nvtx;
mod optimization;
mod plan;
pub mod plugin;
mod pool;
pub mod profile;
mod shape;
mod tensorrt;
#[cfg(feature = "vision")]
pub mod vision;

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

#[cfg(feature = "reference")]
pub use crate::build::check;
#[cfg(feature = "model")]
pub use crate::build::{
    Builder, Dla, Fix, NvidiaParser, Precision, Progress, Source, UffInputOrder,
};
#[cfg(feature = "model")]
pub use crate::build::{HardwareCompatibility, TacticLibrary, network};
#[cfg(feature = "model")]
pub use crate::calibration::{Batch, Calibration, CalibrationMethod, Calibrator};
pub use crate::capabilities::Capabilities;
pub use crate::context::{Context, Input, Launch, Output, Outputs, Scratch};
pub use crate::cuda::{Device, DeviceBuffer};
pub use crate::dla::{Placement, Processor};
pub use crate::engine::{Engine, Refit, RefitFault, WeightsInfo};
pub use crate::error::{Error, ParserError, PlanFault, Result, TensorFault};
pub use crate::optimization::{OptimizationProfile, ValueRange};
pub use crate::plan::{Metadata, Plan};
pub use crate::pool::{Pending, Pool, PooledContext};
pub use crate::shape::ShapeRange;
pub use crate::tensorrt::TensorRt;
