//! From a set of tensors to work on the streams.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use serde::{Deserialize, Serialize};

use super::executions::Executions;
use super::slot::Slot;
use super::streams::Streams;
use super::tensors::Tensors;
use super::{Scratch, capture, choice, nan};
use crate::engine::Engine;
use crate::error::{Result, invalid};
use crate::gpu::{Buffer, Place, StreamRef};

/// From this size on, the copies of a run that is not waited for overlap other runs.
const LEAST_OVERLAPPED_BYTES: usize = 1 << 20;

/// How a run reaches the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Launch {
    /// As a graph once the same shapes and device addresses come a second time, and else enqueued.
    /// An engine that cannot be captured is always enqueued.
    #[default]
    Auto,
    /// As one CUDA graph, which leaves no gaps between kernels, or else the run is refused.
    ///
    /// TensorRT needs one enqueued run at each new shape before it can be captured. A capture waits
    /// for the builds and loads of other threads.
    Graph,
    /// Kernel by kernel.
    Enqueue,
    /// Through TensorRT's debug sync, which waits after each layer so that a fault shows where it happens.
    DebugSync,
}

/// What the caller does after a launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Wait,
    /// Waits, and reads each layer's time.
    Time,
    GoOn,
}

pub(super) struct Launcher {
    pub executions: Executions,
    pub streams: Streams,
    /// The optimisation profile that the caller chose.
    pub chosen_profile: Option<usize>,
    pub launch: Launch,
    /// With its optimisation profile.
    pub last_launch: Option<(Launch, usize)>,
    pub allows_nan: bool,
    /// Whether [`Launch::Auto`] must not try a graph.
    avoids_graphs: bool,
    pub engine: Engine,
}

// SAFETY: the raw pointers are TensorRT's copies of device addresses, which are never read here.
unsafe impl Send for Launcher {}

impl Launcher {
    pub fn new(engine: &Engine, scratch: Option<&Scratch>) -> Result<Self> {
        let avoids_graphs = capture::is_ruled_out(engine) || capture::is_in_doubt(engine)?;
        if avoids_graphs {
            log::info!(
                "running without a CUDA graph, since the engine may use a DLA, an if-else or a \
                 C++ plugin"
            );
        }
        let debug_sync = engine.metadata().is_some_and(|it| it.options.debug_sync == Some(true));
        Ok(Launcher {
            executions: Executions::new(engine, scratch)?,
            streams: Streams::new(&engine.0)?,
            chosen_profile: None,
            launch: if debug_sync { Launch::DebugSync } else { Launch::Auto },
            last_launch: None,
            allows_nan: !nan::is_suspect(engine),
            avoids_graphs,
            engine: engine.clone(),
        })
    }

    /// The optimisation profiles that a run may use.
    pub fn profiles(&self) -> Range<usize> {
        let count = self.engine.optimization_profiles().len();
        self.chosen_profile.map_or(0..count, |index| index..index + 1)
    }

    fn wanted(&self, mode: Mode) -> Launch {
        match self.launch {
            _ if mode == Mode::Time => Launch::Enqueue,
            Launch::Auto if self.avoids_graphs => Launch::Enqueue,
            launch => launch,
        }
    }

    /// Checks `tensors`, selects their execution context, and gives each a shape and a route. Nothing
    /// is launched. The device's context must be current, here and below.
    pub fn prepare(&mut self, tensors: &mut Tensors, mode: Mode) -> Result<()> {
        let (engine, wanted) = (&*self.engine.0, self.wanted(mode));
        if !std::ptr::eq(engine, &*tensors.engine.0) {
            return invalid("bindings", "they were made by another engine than the context's");
        }
        if wanted == Launch::Graph && capture::is_ruled_out(&self.engine) {
            return invalid(
                "set_launch",
                "no graph can hold a DLA's work, or an if-else on this TensorRT",
            );
        }
        tensors.check_inputs(self.profiles())?;
        let profile = choice::choose(&engine.ports, &tensors.slots, self.profiles())?;
        let wants_graphs = matches!(wanted, Launch::Auto | Launch::Graph);
        let execution = match mode {
            Mode::Time => self.executions.select_timed(profile)?,
            _ => self.executions.select(profile, &tensors.slots, wants_graphs)?,
        };
        // From here on the outputs' shapes no longer describe the last run.
        tensors.forget_results();
        execution.resolve_shapes(engine, &mut tensors.slots, &self.streams.front)?;
        execution.check_launch(engine, wanted)?;
        tensors.slots.iter_mut().for_each(|slot| slot.set_nan_check(!self.allows_nan));
        tensors.route(|index| execution.is_growing(index))
    }

    /// Starts a run of `tensors`. After an error or a panic, nothing of it is in flight.
    ///
    /// # Safety
    /// A buffer that they borrow is left alone until they are finished.
    pub unsafe fn start(&mut self, tensors: &mut Tensors, mode: Mode) -> Result<()> {
        self.prepare(tensors, mode)?;
        let scratch = self.executions.scratch.clone();
        let mut turn = scratch.as_ref().map(Scratch::take_turn);
        // SAFETY: the tensors are prepared, and are either marked as in use or waited for.
        let started = catch_unwind(AssertUnwindSafe(|| unsafe {
            if let Some(last) = turn.as_mut().and_then(|it| it.as_ref()) {
                self.streams.order(last.get(), self.streams.front.get())?;
            }
            self.enqueue(tensors, mode)
        }));
        if !matches!(started, Ok(Ok(()))) {
            self.engine.device().release(|_| self.streams.synchronize_all());
        } else if let Some(last) = &mut turn {
            **last = Some(self.streams.front.clone());
        }
        started.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// # Safety
    /// `tensors` were prepared last, and are left alone until the streams are done.
    unsafe fn enqueue(&mut self, tensors: &mut Tensors, mode: Mode) -> Result<()> {
        let (wanted, engine) = (self.wanted(mode), &*self.engine.0);
        let execution = self.executions.last(mode == Mode::Time).expect("one was selected");
        let copied: usize = tensors.slots.iter().filter_map(|slot| Some(slot.host_copy()?.1)).sum();
        let needs_host = execution.needs_host(engine);
        let overlaps = mode == Mode::GoOn && copied >= LEAST_OVERLAPPED_BYTES && !needs_host;
        let apart = overlaps.then(|| self.streams.copies()).transpose()?;
        let (streams, front) = (&self.streams, self.streams.front.get());
        let [uploads, downloads] =
            apart.as_ref().map_or([front; 2], |it| [it[0].get(), it[1].get()]);
        let with_copies = !overlaps && !needs_host;

        if let Some(last) = &tensors.pending {
            streams.order(last.get(), uploads)?;
        }
        let mut followed = front.handle;
        for slot in &tensors.slots {
            if let Some(Buffer { place: Place::Device { stream, .. }, .. }) = slot.storage.buffer
                && let Some(handle) = stream.filter(|&handle| handle != followed)
            {
                streams.order(StreamRef { device: engine.device, handle }, front)?;
                followed = handle;
            }
        }
        // The copies on one side that are not part of the launch, between devices or with the host.
        let copy = |slots: &[Slot], is_input, with_host, stream| {
            let mut pairs = engine.ports.iter().zip(slots).filter(|(port, slot)| {
                port.is_input == is_input
                    && slot.host_copy().is_some() == with_host
                    && !(with_copies && slot.has_own_copy())
            });
            // SAFETY: the caller vouches for the slots.
            pairs.try_for_each(|(port, slot)| unsafe { slot.enqueue_copy(port, stream) })
        };
        copy(&tensors.slots, true, true, uploads)?;
        streams.order(uploads, front)?;
        copy(&tensors.slots, true, false, front)?;
        // SAFETY: the caller vouches for the slots.
        let launch =
            unsafe { execution.launch(engine, &mut tensors.slots, wanted, with_copies, streams)? };
        copy(&tensors.slots, false, false, front)?;
        streams.order(front, downloads)?;
        copy(&tensors.slots, false, true, downloads)?;

        self.last_launch = Some((launch, execution.execution.profile));
        tensors.launched(apart.as_ref().map_or(&streams.front, |it| &it[1]));
        Ok(())
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.engine.device().release(|_| self.streams.front.synchronize());
    }
}
