//! Launching an execution context: as a graph where it can be, and else kernel by kernel.

use nvinfer_sys::watch_quietly;

use super::{ShapedExecution, implicit_batch};
use crate::engine::Shared;
use crate::error::{Result, invalid};
use crate::gpu::{Graph, StreamRef, hold_off_captures};
use crate::run::Launch;
use crate::run::slot::Slot;
use crate::run::streams::Streams;
use crate::trt::attempt;

/// A capture can fail by accident, when another thread synchronises the device.
const CAPTURE_ATTEMPTS: u8 = 2;

impl ShapedExecution {
    /// Refuses a launch that this engine cannot have. The shapes are resolved.
    pub fn check_launch(&self, engine: &Shared, wanted: Launch) -> Result<()> {
        let has_shape_tensor = || engine.ports.iter().any(|port| port.is_shape_tensor);
        match wanted {
            Launch::DebugSync if self.needs_host(engine) || has_shape_tensor() => invalid(
                "debug_sync",
                "TensorRT has it for no engine with a shape tensor, or with an output whose size \
                 depends on the data",
            ),
            Launch::Graph if self.needs_host(engine) => invalid(
                "set_launch",
                "no graph can hold an output that is a shape tensor, or whose size depends on the data",
            ),
            _ => Ok(()),
        }
    }

    /// Starts the engine on the front stream, and says how. `with_copies` adds the copies to and from
    /// the slots' own memory, so that one graph holds them too.
    ///
    /// # Safety
    /// The slots were routed for this run. They and their buffers are left alone until the streams
    /// are done, even if this fails. An engine that needs the host is not launched `with_copies`.
    pub unsafe fn launch(
        &mut self,
        engine: &Shared,
        slots: &mut [Slot],
        wanted: Launch,
        with_copies: bool,
        streams: &Streams,
    ) -> Result<Launch> {
        if self.needs_host(engine) {
            // SAFETY: the caller vouches for the slots.
            streams.through_tensorrt(|to| unsafe { self.enqueue_with_host(engine, slots, to) })?;
            return Ok(Launch::Enqueue);
        }
        let (slots, front) = (&*slots, streams.front.get());
        let key = slots.iter().map(|slot| slot.graph_key(with_copies));
        if matches!(wanted, Launch::Auto | Launch::Graph) {
            if self.graphs.get(key.clone()).is_none() {
                let is_worth_it = self.graphs.is_back(key.clone()) || wanted == Launch::Graph;
                // TensorRT prepares for new shapes in the first launch, which cannot be captured.
                if is_worth_it && self.is_warm {
                    // SAFETY: the caller vouches for the slots.
                    unsafe { self.capture(engine, slots, wanted, with_copies, streams)? };
                }
            }
            if let Some(graph) = self.graphs.get(key) {
                // SAFETY: the key is that of the capture, so it touches what the caller vouches for.
                return unsafe { graph.launch(front) }.map(|()| Launch::Graph);
            }
        }
        let _no_captures = hold_off_captures();
        // SAFETY: the caller vouches for the slots.
        streams.through_tensorrt(|stream| unsafe {
            self.set_addresses(engine, slots)?;
            match wanted {
                Launch::DebugSync => self.execute(engine, slots, with_copies, stream),
                _ => self.enqueue(engine, slots, with_copies, stream),
            }
        })?;
        self.is_warm |= wanted != Launch::DebugSync;
        Ok(if wanted == Launch::DebugSync { wanted } else { Launch::Enqueue })
    }

    /// Adds a graph for the slots. A failure is an error only if a graph was `wanted` outright.
    ///
    /// # Safety
    /// The slots were routed for this run.
    unsafe fn capture(
        &mut self,
        engine: &Shared,
        slots: &[Slot],
        wanted: Launch,
        with_copies: bool,
        streams: &Streams,
    ) -> Result<()> {
        let must = wanted == Launch::Graph;
        if self.failed_captures >= CAPTURE_ATTEMPTS && !must {
            return Ok(());
        }
        if self.graphs.is_full() {
            streams.front.synchronize()?;
        }
        // SAFETY: the caller vouches for the slots.
        unsafe { self.set_addresses(engine, slots)? };
        // Counted first, since a plugin may panic in it.
        self.failed_captures = self.failed_captures.saturating_add(1);
        // Trying is the only test: RTX's `isStreamCapturable` denies engines that capture well.
        // SAFETY: the captured work does not run.
        let (captured, _) = watch_quietly(|| unsafe {
            Graph::capture(&streams.capture, must, |to| {
                self.enqueue(engine, slots, with_copies, to)
            })
        });
        match captured {
            Ok(Some(graph)) => {
                self.graphs.insert(slots.iter().map(|slot| slot.graph_key(with_copies)), graph);
                self.failed_captures = 0;
            }
            Ok(None) if must => {
                return invalid("set_launch", "no graph can be captured within a build");
            }
            Ok(None) => self.failed_captures -= 1,
            Err(error) if must => {
                return invalid("set_launch", format!("the capture failed: {error}"));
            }
            Err(error) => {
                log::info!("running without a CUDA graph, since the capture failed: {error}")
            }
        }
        Ok(())
    }

    /// # Safety
    /// The slots were routed for this run.
    pub(super) unsafe fn set_addresses(&mut self, engine: &Shared, slots: &[Slot]) -> Result<()> {
        let (context, profile) = (self.execution.as_ptr(), self.execution.profile);
        for (address, slot) in self.addresses[engine.io.binding(profile, 0)..].iter_mut().zip(slots)
        {
            let new = std::ptr::without_provenance_mut(slot.route.address as usize);
            self.has_addresses &= std::mem::replace(address, new) == new;
        }
        if !self.has_addresses {
            // SAFETY: the context is the engine's, and the caller vouches for the addresses.
            attempt("give the engine its buffers", || unsafe {
                Ok(engine.io.set_addresses(context, profile, &self.addresses)?)
            })?;
            self.has_addresses = true;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`ShapedExecution::launch`], and the addresses are those of the slots.
    pub(super) unsafe fn enqueue(
        &self,
        engine: &Shared,
        slots: &[Slot],
        with_copies: bool,
        stream: StreamRef,
    ) -> Result<()> {
        let (context, batch) = (self.execution.as_ptr(), implicit_batch(engine, slots));
        // SAFETY: the caller vouches for the slots, whose shapes TensorRT has.
        unsafe {
            between_copies(engine, slots, with_copies, stream, || {
                Ok(engine.io.enqueue(context, &self.addresses, batch, stream.handle.cast())?)
            })
        }
    }

    /// The same through TensorRT's debug sync, which waits.
    unsafe fn execute(
        &self,
        engine: &Shared,
        slots: &[Slot],
        with_copies: bool,
        stream: StreamRef,
    ) -> Result<()> {
        let (context, batch) = (self.execution.as_ptr(), implicit_batch(engine, slots));
        // SAFETY: the caller vouches for the slots, whose shapes TensorRT has.
        unsafe {
            between_copies(engine, slots, with_copies, stream, || {
                stream.synchronize()?;
                engine.trt.sys().IExecutionContext_setDebugSync(context, true)?;
                let ran = engine.io.execute(context, &self.addresses, batch);
                engine.trt.sys().IExecutionContext_setDebugSync(context, false)?;
                Ok(ran?)
            })
        }
    }
}

/// # Safety
/// As for [`Slot::enqueue_copy`].
unsafe fn between_copies(
    engine: &Shared,
    slots: &[Slot],
    with_copies: bool,
    stream: StreamRef,
    run: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let copy = |is_input| {
        let pairs =
            engine.ports.iter().zip(slots).filter(|(_, slot)| with_copies && slot.has_own_copy());
        let mut side = pairs.filter(|(port, _)| port.is_input == is_input);
        // SAFETY: the caller vouches for the slots.
        side.try_for_each(|(port, slot)| unsafe { slot.enqueue_copy(port, stream) })
    };
    attempt("run the engine", || copy(true).and_then(|()| run()).and_then(|()| copy(false)))
}
