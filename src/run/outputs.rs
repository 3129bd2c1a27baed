//! The results of a run.

use std::fmt;

use nvinfer_model::{Element, Tensor};

use super::slot::Slot;
use crate::engine::Engine;
use crate::error::{Result, TensorFault};

/// The outputs of a run. They live in the context or the bindings, until the next run.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub(super) engine: &'a Engine,
    pub(super) slots: &'a [Slot],
}

impl<'a> Outputs<'a> {
    fn bytes_at(&self, index: usize) -> Result<&'a [u8]> {
        self.slots[index]
            .kept()
            .ok_or_else(|| self.engine.0.ports[index].error(TensorFault::Elsewhere))
    }

    /// The elements of the output `name`, with no copy. FP8 and 4-bit elements are read as `u8`.
    pub fn get<T: Element>(&self, name: &str) -> Result<&'a [T]> {
        let index = self.engine.find(name, false)?;
        self.engine.0.ports[index].check_type(T::TYPE)?;
        let bytes = self.bytes_at(index)?;
        // Pinned memory is aligned for every type, and its booleans were normalised.
        Ok(if bytes.is_empty() { &[] } else { bytemuck::checked::cast_slice(bytes) })
    }

    /// The same as bytes, whatever the type.
    pub fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        self.bytes_at(self.engine.find(name, false)?)
    }

    /// The shape that the output `name` had in this run, wherever it was written.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(&self.slots[self.engine.find(name, false)?].shape)
    }

    /// A copy of the output `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let index = self.engine.find(name, false)?;
        let data_type = self.engine.0.ports[index].info.data_type();
        Ok(Tensor::from_bytes(data_type, &*self.slots[index].shape, self.bytes_at(index)?)?)
    }

    /// A copy of each output that came to the host and to no buffer of yours, in the engine's order.
    pub fn to_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        let ports = self.engine.0.ports.iter().zip(self.slots);
        let kept = ports.filter(|(port, slot)| !port.is_input && slot.kept().is_some());
        kept.map(|(port, _)| Ok((port.info.name().to_owned(), self.tensor(port.info.name())?)))
            .collect()
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs = self.engine.0.ports.iter().zip(self.slots).filter(|(port, _)| !port.is_input);
        f.debug_map().entries(outputs.map(|(port, slot)| (port.info.name(), &*slot.shape))).finish()
    }
}
