//! One execution context: the shapes that it was given, and how it is launched.

mod growing;
mod host;

use growing::GrowingOutput;
use nvinfer_sys::{Dims64, watch_quietly};

use super::Launch;
use super::slot::{Route, Slot};
use super::streams::Streams;
use crate::cuda::{Graph, Stream, StreamRef, hold_off_captures};
use crate::engine::{Execution, Shared};
use crate::error::attempt;
use crate::shape::Shape;
use crate::{Error, Result, ShapeRange, TensorFault};

/// A capture can fail by accident, when another thread synchronises the device.
const CAPTURE_ATTEMPTS: u8 = 2;

pub(super) struct Runner {
    /// Before `execution`, whose kernels and memory it refers to.
    graph: Option<Graph>,
    pub execution: Execution,
    /// For each tensor, its memory if the data decides its size. After `execution`, which calls it.
    growing: Vec<Option<GrowingOutput>>,
    /// The values of all shape tensors, as TensorRT had them along with `shapes`.
    values: Vec<i64>,
    /// The shape of each tensor as TensorRT has it. Empty if that is not known.
    shapes: Vec<Shape>,
    /// The routes of the last launch with these shapes. Empty if there was none.
    routes: Vec<Route>,
    failed_captures: u8,
    addresses: Vec<*mut u8>,
}

impl Runner {
    pub fn new(engine: &Shared, execution: Execution) -> Self {
        Runner {
            graph: None,
            execution,
            growing: engine.ports.iter().map(|_| None).collect(),
            values: Vec::new(),
            shapes: Vec::with_capacity(engine.ports.len()),
            routes: Vec::with_capacity(engine.ports.len()),
            failed_captures: 0,
            addresses: vec![std::ptr::null_mut(); engine.io.address_count()],
        }
    }

    pub fn forget_graph(&mut self) {
        self.graph = None;
        self.routes.clear();
    }

    /// Whether the size of the output `index` is known only after a run. The shapes are resolved.
    pub fn is_growing(&self, index: usize) -> bool {
        self.growing[index].is_some()
    }

    /// Gives TensorRT the inputs' shapes, and the outputs theirs. No run may be in flight.
    pub fn resolve_shapes(&mut self, engine: &Shared, slots: &mut [Slot]) -> Result<()> {
        let mut pairs = engine.ports.iter().zip(&*slots).zip(&self.shapes);
        if self.shapes.is_empty()
            || pairs.any(|((port, slot), known)| port.is_input && slot.shape != *known)
            || !slots.iter().flat_map(|slot| &slot.values).eq(&self.values)
        {
            self.forget_graph();
            self.shapes.clear();
            let _no_captures = hold_off_captures();
            attempt("use these input shapes", || self.ask_for_shapes(engine, slots))?;
            self.shapes.extend(slots.iter().map(|slot| slot.shape));
            self.values.clear();
            self.values.extend(slots.iter().flat_map(|slot| &slot.values));
            self.execution.expect((&self.shapes, &self.values));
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
                let values = slots[index].host_address();
                // SAFETY: the values are staged in memory that never moves, and outlives the context.
                // It holds them again whenever this context is used without coming here.
                unsafe { engine.io.set_shape_tensor(context, profile, index, values)? };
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

    /// Starts a run, in the best way that `wanted` allows, and says which that was.
    ///
    /// # Safety
    /// The slots were prepared for this run, and those of growing outputs have no route. They and
    /// their buffers are left alone until the streams are done, even if this fails.
    pub unsafe fn launch(
        &mut self,
        engine: &Shared,
        slots: &mut [Slot],
        wanted: Launch,
        streams: &Streams,
    ) -> Result<Launch> {
        let needs_host = self.needs_host(engine);
        if wanted == Launch::DebugSync
            && (needs_host || engine.ports.iter().any(|port| port.is_shape_tensor))
        {
            let reason = "TensorRT has it for no engine with a shape tensor, or with an output \
                          whose size depends on the data";
            return Err(Error::InvalidOption { option: "debug_sync", reason: reason.into() });
        }
        if needs_host {
            // SAFETY: the caller vouches for the slots.
            return unsafe { self.launch_with_host(engine, slots, streams.for_tensorrt()?) }
                .map(|()| Launch::Enqueue);
        }
        let routes = slots.iter().map(|slot| slot.route);
        // TensorRT prepares for new shapes in the first launch, which therefore cannot be captured.
        let repeated = !self.routes.is_empty() && routes.clone().eq(self.routes.iter().copied());
        if !repeated {
            self.forget_graph();
            // SAFETY: the caller vouches for the slots.
            unsafe { self.set_addresses(engine, slots)? };
        } else if wanted == Launch::Graph
            && self.graph.is_none()
            && self.failed_captures < CAPTURE_ATTEMPTS
        {
            // SAFETY: the caller vouches for the slots.
            unsafe { self.capture(engine, slots, &streams.own) };
        }
        if let (Launch::Graph, Some(graph)) = (wanted, &self.graph) {
            // SAFETY: the routes are those of the capture, so it touches what the caller vouches for.
            return unsafe { graph.launch(streams.front()) }.map(|()| Launch::Graph);
        }
        let direct = if wanted == Launch::Graph { Launch::Enqueue } else { wanted };
        let _no_captures = hold_off_captures();
        // SAFETY: the caller vouches for the slots.
        unsafe { self.submit(engine, slots, direct, streams.for_tensorrt()?)? };
        if !repeated {
            self.routes.extend(routes);
        }
        Ok(direct)
    }

    /// # Safety
    /// The slots were prepared for this run.
    unsafe fn set_addresses(&mut self, engine: &Shared, slots: &[Slot]) -> Result<()> {
        let first = engine.io.binding(self.execution.profile, 0);
        for (address, slot) in self.addresses[first..].iter_mut().zip(slots) {
            *address = std::ptr::without_provenance_mut(slot.route.address as usize);
        }
        let (context, profile) = (self.execution.as_ptr(), self.execution.profile);
        // SAFETY: the context is the engine's, and the caller vouches for the addresses.
        attempt("give the engine its buffers", || unsafe {
            Ok(engine.io.set_addresses(context, profile, &self.addresses)?)
        })
    }

    /// # Safety
    /// The slots were prepared for this run.
    unsafe fn capture(&mut self, engine: &Shared, slots: &[Slot], stream: &Stream) {
        // Counted first, since a plugin may panic in it.
        self.failed_captures += 1;
        // Trying is the only test: RTX's `isStreamCapturable` denies engines that capture well.
        // SAFETY: the captured work does not run.
        let (captured, _) = watch_quietly(|| unsafe {
            Graph::capture(stream, |stream| self.submit(engine, slots, Launch::Enqueue, stream))
        });
        match captured {
            Ok(None) => self.failed_captures -= 1,
            Ok(graph) => (self.graph, self.failed_captures) = (graph, 0),
            Err(error) => {
                log::info!("running without a CUDA graph, since the capture failed: {error}");
            }
        }
    }

    /// # Safety
    /// As for [`Runner::launch`], and the addresses are those of the slots.
    unsafe fn submit(
        &self,
        engine: &Shared,
        slots: &[Slot],
        how: Launch,
        stream: StreamRef,
    ) -> Result<()> {
        let (context, batch) = (self.execution.as_ptr(), implicit_batch(engine, slots));
        let side =
            |input| engine.ports.iter().zip(slots).filter(move |(port, _)| port.is_input == input);
        // SAFETY: the caller vouches for the slots, whose shapes TensorRT has.
        attempt("run the engine", || unsafe {
            side(true).try_for_each(|(port, slot)| slot.enqueue_copy(port, stream))?;
            if how == Launch::DebugSync {
                stream.synchronize()?;
                engine.trt.sys().IExecutionContext_setDebugSync(context, true)?;
                let ran = engine.io.execute(context, &self.addresses, batch);
                engine.trt.sys().IExecutionContext_setDebugSync(context, false)?;
                ran?;
            } else {
                engine.io.enqueue(context, &self.addresses, batch, stream.handle.cast())?;
            }
            side(false).try_for_each(|(port, slot)| slot.enqueue_copy(port, stream))
        })
    }
}

/// The first input's first axis, which is the batch size of an engine that leaves it implicit.
fn implicit_batch(engine: &Shared, slots: &[Slot]) -> i32 {
    let input = engine.ports.iter().zip(slots).find(|(port, _)| port.is_input);
    input.and_then(|(_, slot)| i32::try_from(*slot.shape.first()?).ok()).unwrap_or(1)
}
