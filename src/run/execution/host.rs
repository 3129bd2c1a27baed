//! Runs in which TensorRT writes shape tensors on the host, or asks there for the memory of outputs.

use super::ShapedExecution;
use super::growing::GrowingOutput;
use crate::engine::Shared;
use crate::error::Result;
use crate::gpu::{StreamRef, hold_off_captures};
use crate::run::slot::Slot;
use crate::trt::attempt;

impl ShapedExecution {
    /// Whether TensorRT computes a result on the host, which a graph would not do again.
    pub fn needs_host(&self, engine: &Shared) -> bool {
        self.growing.iter().any(Option::is_some)
            || engine.ports.iter().any(|port| port.is_shape_tensor && !port.is_input)
    }

    /// Enqueues such a run, and routes the outputs whose size it has told.
    ///
    /// # Safety
    /// As for [`ShapedExecution::launch`].
    pub(super) unsafe fn enqueue_with_host(
        &mut self,
        engine: &Shared,
        slots: &mut [Slot],
        stream: StreamRef,
    ) -> Result<()> {
        // Memory that an earlier run uses may be replaced.
        stream.synchronize()?;
        // SAFETY: the caller vouches for the slots.
        unsafe { self.set_addresses(engine, slots)? };
        self.growing.iter().flatten().for_each(GrowingOutput::reset);
        let _no_captures = hold_off_captures();
        let (context, profile) = (self.execution.as_ptr(), self.execution.profile);
        for (index, (port, slot)) in engine.ports.iter().zip(&*slots).enumerate() {
            if port.is_shape_tensor && !port.is_input {
                // SAFETY: the slot is routed, and each run names its memory anew.
                attempt("place a shape tensor", || unsafe {
                    Ok(engine.io.set_shape_tensor(context, profile, index, slot.host_address())?)
                })?;
            }
        }
        self.is_warm = true;
        // SAFETY: the caller vouches for the slots, whose addresses these are.
        unsafe { self.enqueue(engine, slots, false, stream) }.map_err(|error| {
            self.growing.iter().flatten().find_map(GrowingOutput::take_failure).unwrap_or(error)
        })?;
        for ((port, slot), output) in engine.ports.iter().zip(slots).zip(&self.growing) {
            if let Some((shape, address)) = output.as_ref().map(|it| it.result(port)).transpose()? {
                (slot.shape, slot.has_shape) = (shape, true);
                slot.route_output(port, engine.device, Some(address))?;
            }
        }
        Ok(())
    }
}
