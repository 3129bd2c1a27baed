//! Networks for `nvinfer`, with no TensorRT and no GPU: tensors, ONNX graphs, importers, the passes
//! that prepare a graph for the builder, and a CPU reference.
//!
//! | feature | gives |
//! |---|---|
//! | none | [`Tensor`], [`DataType`] and [`TensorInfo`] |
//! | `graph` (default) | `Model`, `GraphBuilder`, the importers and the passes |
//! | `reference` | `Reference`, which runs a model on the CPU |
//! | `npy` | NumPy's `.npy` and `.npz` files |
//! | `zoo` | well-known networks, built from their published weights |

#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("tensors are kept as little-endian bytes, as on every machine that runs TensorRT");

mod data_type;
mod error;
#[cfg(feature = "file")]
#[doc(hidden)]
pub mod file;
mod info;
mod stretch;
mod tensor;

/// A hash of this crate's source, which tells whether the passes may have changed.
#[doc(hidden)]
pub const SOURCE_HASH: &str = env!("NVINFER_SOURCE_HASH");

pub use half::{bf16, f16};

pub use crate::data_type::{DataType, Element};
pub use crate::error::{Error, Result};
pub use crate::info::{Dim, TensorInfo};
#[doc(hidden)]
pub use crate::stretch::Stretch;
pub use crate::tensor::Tensor;

#[cfg(feature = "graph")]
mod builder;
#[cfg(feature = "graph")]
pub mod caffe;
#[cfg(feature = "graph")]
#[doc(hidden)]
pub mod cost;
#[cfg(feature = "graph")]
mod evaluate;
#[cfg(feature = "graph")]
mod import;
#[cfg(feature = "graph")]
mod infer;
#[cfg(feature = "graph")]
#[doc(hidden)]
pub mod layers;
#[cfg(feature = "graph")]
mod lower;
#[cfg(feature = "graph")]
mod model;
#[cfg(feature = "graph")]
mod names;
#[cfg(feature = "graph")]
mod onnx;
#[cfg(feature = "graph")]
#[doc(hidden)]
pub mod outline;
#[cfg(feature = "graph")]
mod passes;
#[doc(hidden)]
pub mod suppression;
#[cfg(feature = "graph")]
#[doc(hidden)]
pub mod trial;
#[cfg(feature = "graph")]
pub mod uff;
#[cfg(feature = "graph")]
mod wire;

#[cfg(feature = "graph")]
#[doc(hidden)]
pub use crate::passes::rewrite::ends;
#[cfg(feature = "graph")]
pub use crate::{
    builder::{GraphBuilder, NodeBuilder, Value, Window},
    import::{FileKind, ImportError, ImportOptions, UffOrder},
    lower::{Lowered, Lowering, Target},
    model::{Model, Summary},
    onnx::AttributeValue,
    passes::{
        CalibrationCache, Fp16Report, HalfOptions, Int8Report, KeepReason, KeptNode, Rewrite,
        Rewritten,
    },
};

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "reference")]
mod reference;
#[cfg(feature = "zoo")]
pub mod zoo;

#[cfg(feature = "reference")]
pub use crate::reference::Reference;
