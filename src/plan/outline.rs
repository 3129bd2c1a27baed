//! What a refittable plan was built from, so that a refit can tell whether a model suits it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each text is the start of a SHA-256.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// By node, all but its learned values. See `nvinfer_model::outline`.
    pub nodes: BTreeMap<String, String>,
    /// A hash of the weights, by TensorRT's layer and role. Weights that it cannot refit must not change.
    pub weights: BTreeMap<String, String>,
    /// The length of each FP32 weight, by name. TensorRT does not report it before version 10.
    #[serde(default)]
    pub lengths: BTreeMap<String, usize>,
    /// Whether the model was lowered. Release 0.1.0 gave it to the parser as it was.
    #[serde(default)]
    pub lowered: bool,
}
