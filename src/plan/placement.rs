//! Which layers went to a DLA.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What runs a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Processor {
    /// The GPU.
    Gpu,
    /// The deep learning accelerator.
    Dla,
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Processor::Gpu => "GPU",
            Processor::Dla => "DLA",
        })
    }
}

/// One line of [`Metadata::placement`](crate::Metadata::placement).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The layer's name in the network, before any fusion.
    pub layer: String,
    /// What it was given to.
    pub processor: Processor,
}
