//! One of TensorRT's execution contexts, with the shapes that it was given.

mod graphs;
mod growing;
mod host;
mod launch;

use graphs::Graphs;
use growing::GrowingOutput;
use nvinfer_sys::Dims64;

use super::slot::Slot;
use crate::engine::{Execution, Shared};
use crate::error::{Result, TensorFault};
use crate::gpu::{Staging, Stream, hold_off_captures};
use crate::shape::{Shape, ShapeRange};
use crate::trt::attempt;

pub(super) struct ShapedExecution {
    /// Before `execution`, whose kernels and memory they refer to.
    graphs: Graphs,
    pub execution: Execution,
    /// For each tensor, its memory if the data decides its size. After `execution`, which calls it.
    growing: Vec<Option<GrowingOutput>>,
    /// For each input that is a shape tensor, where TensorRT reads it.
    shape_tensors: Vec<Staging>,
    /// The values of all shape tensors that are inputs, end to end.
    values: Vec<i64>,
    /// The shape of each tensor as TensorRT has it. Empty if that is not known.
    shapes: Vec<Shape>,
    /// Whether it has been enqueued with these shapes.
    is_warm: bool,
    failed_captures: u8,
    addresses: Vec<*mut u8>,
    /// Whether TensorRT has been given `addresses`.
    has_addresses: bool,
}

impl ShapedExecution {
    pub fn new(engine: &Shared, execution: Execution) -> Self {
        ShapedExecution {
            graphs: Graphs::new(),
            execution,
            growing: engine.ports.iter().map(|_| None).collect(),
            shape_tensors: engine.ports.iter().map(|_| Staging::default()).collect(),
            values: Vec::new(),
            shapes: Vec::with_capacity(engine.ports.len()),
            is_warm: false,
            failed_captures: 0,
            addresses: vec![std::ptr::null_mut(); engine.io.address_count()],
            has_addresses: false,
        }
    }

    pub fn has_graphs(&self) -> bool {
        !self.graphs.is_empty()
    }

    /// Whether the size of the output `index` is known only after a run. The shapes are resolved.
    pub fn is_growing(&self, index: usize) -> bool {
        self.growing[index].is_some()
    }

    /// Whether TensorRT has the shapes and the shape values of the inputs in `slots`.
    pub fn has_shapes(&self, engine: &Shared, slots: &[Slot]) -> bool {
        let mut pairs = engine.ports.iter().zip(slots).zip(&self.shapes);
        !self.shapes.is_empty()
            && pairs.all(|((port, slot), known)| !port.is_input || slot.shape == *known)
            && slots.iter().flat_map(|slot| &slot.values).eq(&self.values)
    }

    /// Gives TensorRT the inputs' shapes, and the outputs theirs. If it had others, this first waits
    /// for its runs on `stream`.
    pub fn resolve_shapes(
        &mut self,
        engine: &Shared,
        slots: &mut [Slot],
        stream: &Stream,
    ) -> Result<()> {
        if !self.has_shapes(engine, slots) {
            if std::mem::take(&mut self.is_warm) {
                stream.synchronize()?;
            }
            (self.graphs, self.has_addresses) = (Graphs::new(), false);
            self.shapes.clear();
            let _no_captures = hold_off_captures();
            attempt("use these input shapes", || self.ask_for_shapes(engine, slots))?;
            self.shapes.extend(slots.iter().map(|slot| slot.shape));
            self.values.clear();
            self.values.extend(slots.iter().flat_map(|slot| &slot.values));
            if let Some(compiler) = self.execution.compiler() {
                compiler.expect((self.execution.profile, &self.shapes, &self.values));
            }
        }
        slots.iter_mut().zip(&self.shapes).for_each(|(slot, &shape)| slot.shape = shape);
        Ok(())
    }

    fn ask_for_shapes(&mut self, engine: &Shared, slots: &mut [Slot]) -> Result<()> {
        let (context, batch) = (self.execution.as_ptr(), implicit_batch(engine, slots));
        let profile = self.execution.profile;
        let indices = |input| {
            (0..engine.ports.len()).filter(move |&index| engine.ports[index].is_input == input)
        };
        for index in indices(true) {
            let dims = Dims64::new(slots[index].shape.iter().copied())
                .ok_or(nvinfer_sys::Error::Refused)?;
            // SAFETY: the context is the engine's, and is idle.
            unsafe { engine.io.set_shape(context, profile, index, &dims)? };
            if engine.ports[index].is_shape_tensor {
                let bytes = engine.ports[index].bytes(&slots[index].shape);
                let values = self.shape_tensors[index].host(engine.device, bytes)?;
                let given = &slots[index].storage.staging.host_bytes()[..bytes];
                values.bytes_mut()[..bytes].copy_from_slice(given);
                // SAFETY: the memory outlives the context, and changes only here.
                unsafe { engine.io.set_shape_tensor(context, profile, index, values.as_ptr())? };
            }
        }
        for index in indices(true).chain(indices(false)) {
            let port = &engine.ports[index];
            // SAFETY: the context is the engine's.
            let shape =
                Shape::from_dims(&unsafe { engine.io.shape(context, profile, index, batch)? });
            // After a run, TensorRT may answer with the shape that such an output had then.
            if self.is_growing(index) {
                continue;
            }
            let Some(shape) = shape else {
                if port.is_input || port.is_shape_tensor {
                    let reason = "TensorRT cannot tell its shape";
                    return Err(port.error(TensorFault::Unusable { reason }));
                }
                // SAFETY: the context is idle, and the fields drop in the right order.
                self.growing[index] =
                    Some(unsafe { GrowingOutput::new(engine, &self.execution, index)? });
                continue;
            };
            // With an implicit batch, this is what catches inputs that disagree about it.
            if port.is_input && shape != slots[index].shape {
                let allowed = Box::new(ShapeRange::fixed(&shape));
                return Err(
                    port.error(TensorFault::Shape { given: slots[index].shape.to_vec(), allowed })
                );
            }
            slots[index].shape = shape;
        }
        Ok(())
    }
}

/// The first input's first axis, which is the batch size of an engine that leaves it implicit.
fn implicit_batch(engine: &Shared, slots: &[Slot]) -> i32 {
    let input = engine.ports.iter().zip(slots).find(|(port, _)| port.is_input);
    input.and_then(|(_, slot)| i32::try_from(*slot.shape.first()?).ok()).unwrap_or(1)
}
