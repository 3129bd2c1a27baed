//! Why an input or output does not suit an engine.

use std::fmt;

use nvinfer_model::DataType;

use super::Error;
use crate::shape::{ShapeRange, ValueRange};

/// What is wrong with an input or output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorFault {
    /// The engine has no input, or no output, of that name.
    #[error("is not an {role} of the engine, which has {known:?}")]
    #[non_exhaustive]
    Unknown {
        /// `input` or `output`.
        role: &'static str,
        /// The names that it has.
        known: Vec<String>,
    },
    /// An input was left out.
    #[error("is an input that was not given")]
    Missing,
    /// The name came twice.
    #[error("was given twice")]
    Repeated,
    /// The elements are of another type.
    #[error("holds {expected} in the engine, not {given}")]
    #[non_exhaustive]
    Type {
        /// The engine's type.
        expected: DataType,
        /// The caller's.
        given: DataType,
    },
    /// The shape is not one that the engine was built for.
    #[error("has the shape {given:?}, and the engine takes {allowed}")]
    #[non_exhaustive]
    Shape {
        /// The shape that was given, or that follows from the length.
        given: Vec<usize>,
        /// The shapes that the engine takes.
        allowed: Box<ShapeRange>,
    },
    /// No optimisation profile takes the shape, of those that were chosen or suit the other inputs.
    #[error("has the shape {given:?}, and the run can take {}", in_profiles(allowed))]
    #[non_exhaustive]
    NoProfile {
        /// The shape that was given, or that follows from the length.
        given: Vec<usize>,
        /// Each of those profiles, with the shapes that it takes.
        allowed: Vec<(usize, ShapeRange)>,
    },
    /// The same for the values of a shape tensor.
    #[error("holds {given:?}, and the run can take {}", in_profiles(allowed))]
    #[non_exhaustive]
    Values {
        /// The values that were given.
        given: Vec<i64>,
        /// Each of those profiles, with the values that it takes.
        allowed: Vec<(usize, ValueRange)>,
    },
    /// A shape tensor was given a buffer on the GPU.
    #[error("is a shape tensor, so its buffer must be on the host")]
    NotOnHost,
    /// An array is transposed, or has gaps.
    #[error("is an array that is not in row-major order: use `as_standard_layout`")]
    NotContiguous,
    /// An array for an output has another shape than the output.
    #[error("has the shape {shape:?}, and the array for it has another")]
    #[non_exhaustive]
    OtherShape {
        /// The output's shape.
        shape: Vec<usize>,
    },
    /// An output was asked for as an array with another number of axes.
    #[error("has the shape {shape:?}, which no array of rank {given} has")]
    #[non_exhaustive]
    Rank {
        /// The array's rank.
        given: usize,
        /// The output's shape.
        shape: Vec<usize>,
    },
    /// The number of elements does not suit the shape.
    #[error("has {given} elements, which does not suit the shape {shape}")]
    #[non_exhaustive]
    Length {
        /// The buffer's length.
        given: usize,
        /// The shape, or shapes, that it was to have.
        shape: Box<ShapeRange>,
    },
    /// Several axes are dynamic, so the length does not tell the shape.
    #[error(
        "can have any shape from {allowed}: say which with `Input::with_shape` or `Bindings::set_shape`"
    )]
    #[non_exhaustive]
    NeedsShape {
        /// The shapes that the engine takes.
        allowed: Box<ShapeRange>,
    },
    /// The buffer belongs to another GPU, or to a CUDA context that is not the primary one.
    #[error("is not in the primary context of the engine's GPU")]
    OtherDevice,
    /// The output went to a buffer that the caller passed, or was kept on the GPU.
    #[error("was written to the buffer that was passed for it, or stayed on the GPU")]
    Elsewhere,
    /// The bindings hold no buffer of the type that was asked for.
    #[error("has no {wanted} bound to it")]
    #[non_exhaustive]
    NotBound {
        /// The name of that type.
        wanted: &'static str,
    },
    /// An output of an engine that may compute in FP16 or INT8 has reached the host with a NaN.
    #[error(
        "holds NaN, as after an overflow in FP16: `trt check --fix` finds the layers to keep in \
         FP32. If NaN is expected, allow it with `Context::allow_nan` or --allow-nan"
    )]
    Nan,
    /// A classifier's or a segmenter's scores hold a NaN, or give one in the softmax.
    #[error(
        "holds scores that are NaN or infinite, as after an overflow in FP16: `trt check --fix` \
         finds the layers to keep in FP32"
    )]
    NanScores,
    /// The engine has a kind of tensor that a context cannot run.
    #[error("cannot be run: {reason}")]
    #[non_exhaustive]
    Unusable {
        /// Why.
        reason: &'static str,
    },
}

fn in_profiles(ranges: &[(usize, impl fmt::Display)]) -> String {
    let each = ranges.iter().map(|(profile, range)| format!("{range} in profile {profile}"));
    each.collect::<Vec<_>>().join(", or ")
}

impl TensorFault {
    #[cold]
    pub(crate) fn of(self, name: &str) -> Error {
        Error::Tensor { name: name.to_owned(), fault: self }
    }
}
