//! Why a refit is refused.

use nvinfer_model::DataType;

/// Why a plan cannot be given these weights.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RefitFault {
    /// The plan was built without the option.
    #[error("the plan was not built refittable")]
    NotRefittable,
    /// The engine has no refittable weights of that name.
    #[error("the engine has no refittable weights {name:?}; it has {}", some(known))]
    #[non_exhaustive]
    Unknown {
        /// The name that was given.
        name: String,
        /// The names that it has.
        known: Vec<String>,
    },
    /// The elements are of another type.
    #[error("{name:?} holds {expected} in the engine, not {given}")]
    #[non_exhaustive]
    Type {
        /// The weights.
        name: String,
        /// The engine's type.
        expected: DataType,
        /// The caller's.
        given: DataType,
    },
    /// There are too many elements, or too few.
    #[error("{name:?} has {expected} elements in the engine, not {given}")]
    #[non_exhaustive]
    Length {
        /// The weights.
        name: String,
        /// The engine's count.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// A value would be infinite in the type that the build converted the weights to.
    #[error("element {index} of {name:?} is too large for {data_type}, which the engine holds")]
    #[non_exhaustive]
    Overflow {
        /// The weights.
        name: String,
        /// The first such element.
        index: usize,
        /// The engine's type.
        data_type: DataType,
    },
    /// TensorRT refused the weights.
    #[error("TensorRT refuses the weights {name:?}: {}", messages.join("\n  "))]
    #[non_exhaustive]
    Refused {
        /// The weights, or their layer.
        name: String,
        /// The errors that TensorRT logged.
        messages: Vec<String>,
    },
    /// The plan is stripped of these weights, or TensorRT fused them with some that were set.
    #[error("these weights must be set too: {}", some(names))]
    #[non_exhaustive]
    Missing {
        /// Their names.
        names: Vec<String>,
    },
    /// The model is not the plan's with other weights.
    #[error("the model does not suit the plan: {reason}")]
    #[non_exhaustive]
    Model {
        /// What differs.
        reason: String,
    },
}

fn some(names: &[String]) -> String {
    const SHOWN: usize = 8;
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{first:?} and {} more", rest.len()),
        _ => format!("{names:?}"),
    }
}
