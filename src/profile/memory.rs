//! The memory that an engine needs.

use std::collections::BTreeMap;

use nvinfer_model::TensorInfo;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::inspector::{self, Details};
use super::lanes::Lanes;
use super::{Wait, layers};
use crate::engine::Engine;
use crate::error::Result;
use crate::plan::Metadata;

/// The GPU memory of an engine with one context. What is not known is `None`.
///
/// CUDA and TensorRT take more for themselves, whatever the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// The weights, in the types that the engine keeps them in. Its contexts share them.
    pub weight_bytes: Option<u64>,
    /// Each context's activations and scratch, which suffice for the largest shapes.
    pub activation_bytes: Option<u64>,
    /// The inputs and outputs, which keep their types whatever the precision.
    pub io_bytes: Option<u64>,
}

impl Memory {
    /// For the shapes that `engine` is tuned for. Where shapes vary, it makes a context to ask.
    pub fn of(engine: &Engine) -> Result<Self> {
        let memory = Memory::from_details(engine, &inspector::parse(&engine.inspect()?))?;
        let fixed = io_bytes(&[engine.inputs(), engine.outputs()].concat(), None);
        let asked = || {
            let feed = Feed::new(engine, &BTreeMap::new(), None)?;
            Lanes::new(engine, feed, 1, Wait::Auto).map(|lanes| lanes.io_bytes())
        };
        // No context takes an engine with a vectorised input or output.
        Ok(Memory { io_bytes: fixed.or_else(|| asked().ok()), ..memory })
    }

    /// What a plan's metadata tells with no GPU: the inputs and outputs, if at most their batch
    /// varies, and the weights, if the builder did not choose their types.
    pub fn of_plan(metadata: &Metadata) -> Self {
        let (work, tensors) = (metadata.costs(), [metadata.inputs(), metadata.outputs()].concat());
        let batch = tensors.iter().find_map(|tensor| {
            tensor.shape()?.first().filter(|batch| batch.fixed().is_none())?;
            work?.shapes.get(tensor.name())?.first().copied()
        });
        Memory {
            weight_bytes: work.and_then(|work| work.weight_bytes),
            activation_bytes: None,
            io_bytes: io_bytes(&tensors, batch),
        }
    }

    /// The weights of `model` as they are, and its inputs and outputs, with `batch` for a first
    /// axis that is dynamic. Only TensorRT knows the activations.
    #[cfg(feature = "model")]
    pub fn of_model(model: &nvinfer_model::Model, batch: usize) -> Self {
        Memory {
            weight_bytes: Some(model.summary().weight_bytes),
            activation_bytes: None,
            io_bytes: io_bytes(&[model.inputs(), model.outputs()].concat(), Some(batch)),
        }
    }

    pub(super) fn from_details(engine: &Engine, details: &[Details]) -> Result<Self> {
        let weight_bytes = match engine.metadata().and_then(Metadata::costs) {
            Some(work) => work.weight_bytes.or_else(|| layers::weight_bytes(details, work)),
            None => details.iter().filter_map(Details::weight_bytes).reduce(u64::saturating_add),
        };
        Ok(Memory {
            weight_bytes,
            activation_bytes: Some(engine.activation_memory()?.as_u64()),
            io_bytes: None,
        })
    }

    pub(super) fn named(&self) -> [(&'static str, Option<u64>); 3] {
        [
            ("weights", self.weight_bytes),
            ("activations", self.activation_bytes),
            ("inputs and outputs", self.io_bytes),
        ]
    }
}

fn io_bytes(tensors: &[TensorInfo], batch: Option<usize>) -> Option<u64> {
    tensors.iter().try_fold(0u64, |sum, tensor| {
        let axes = tensor.shape()?.iter().enumerate();
        let shape = axes.map(|(axis, dim)| dim.fixed().or(batch.filter(|_| axis == 0)));
        sum.checked_add(tensor.data_type().bytes_for(&shape.collect::<Option<Vec<_>>>()?)? as u64)
    })
}
