//! Running an engine.

#[cfg(feature = "ndarray")]
mod arrays;
mod bind;
mod buffers;
mod capture;
mod choice;
mod nan;
mod outputs;
mod runner;
mod runners;
mod scratch;
mod slot;
mod streams;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use buffers::Buffer;
pub(crate) use buffers::Place;
pub use buffers::{Input, Output};
use cudarc::driver::CudaStream;
use nan::NanCheck;
pub use outputs::Outputs;
use runners::Runners;
pub use scratch::Scratch;
use serde::{Deserialize, Serialize};
pub(crate) use slot::normalise;
use slot::{Route, Slot};
use streams::Streams;

use crate::cuda::StreamRef;
use crate::{Engine, Error, Result, TensorFault};

/// How a run reaches the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Launch {
    /// As one CUDA graph, which leaves no gaps between kernels.
    ///
    /// The graph is captured in the second of two runs in a row that have the same shapes and
    /// device addresses. Other runs, and engines that cannot be captured, are enqueued.
    #[default]
    Graph,
    /// Kernel by kernel.
    Enqueue,
    /// Through TensorRT's debug sync, which waits after each layer so that a fault shows where it happens.
    DebugSync,
}

/// What one thread needs to run an [`Engine`]: activation memory, buffers and a stream.
///
/// A run has finished when its call returns, so no buffer can be freed or changed while the GPU uses
/// it. Names, types, shapes and sizes are checked first; after an error the context is as usable as
/// before. Once warm, a run allocates nothing.
///
/// A context can move to another thread, but not be shared:
///
/// ```compile_fail,E0277
/// fn shared<T: Sync>() {}
/// shared::<nvinfer::Context>();
/// ```
///
/// Outputs last until the next run:
///
/// ```compile_fail,E0499
/// # fn run(context: &mut nvinfer::Context, x: &[f32]) -> nvinfer::Result<()> {
/// let first: &[f32] = context.run([("x", x)])?.get("y")?;
/// context.run([("x", x)])?;
/// println!("{first:?}");
/// # Ok(()) }
/// ```
///
/// And one buffer cannot be both read and written:
///
/// ```compile_fail,E0502
/// # fn run(context: &mut nvinfer::Context, mut x: nvinfer::DeviceBuffer<f32>) -> nvinfer::Result<()> {
/// context.run_into([("x", &x)], [("y", &mut x)])?;
/// # Ok(()) }
/// ```
pub struct Context {
    /// Before `slots`, whose memory TensorRT knows of.
    runners: Runners,
    slots: Vec<Slot>,
    /// The optimisation profile that the caller chose.
    chosen_profile: Option<usize>,
    /// The optimisation profile for the last [`Context::bind`].
    bound_profile: usize,
    streams: Streams,
    launch: Launch,
    /// With its optimisation profile.
    last_launch: Option<(Launch, usize)>,
    engine: Engine,
}

// SAFETY: the raw pointers are to memory that the context owns, or to a caller's buffers, which are
// read only within the call that borrowed them.
unsafe impl Send for Context {}

const NO_OUTPUTS: [(&str, Output); 0] = [];

impl Context {
    pub(crate) fn new(engine: Engine, scratch: Option<&Scratch>) -> Result<Self> {
        let shared = &engine.0;
        for port in &shared.ports {
            port.obstacle
                .map_or(Ok(()), |reason| Err(port.error(TensorFault::Unusable { reason })))?;
        }
        let option = |name| engine.metadata()?.options().get(name).map(String::as_str);
        let avoids_graphs = capture::is_ruled_out(&engine) || capture::is_in_doubt(&engine)?;
        if avoids_graphs {
            log::info!(
                "running without a CUDA graph, since the engine may use a DLA, an if-else or a \
                 C++ plugin"
            );
        }
        let _current = shared.device.enter()?;
        let mut context = Context {
            runners: Runners::new(&engine, scratch)?,
            chosen_profile: None,
            bound_profile: 0,
            slots: shared.ports.iter().map(|_| Slot::default()).collect(),
            streams: Streams::new(shared)?,
            launch: if option("debug_sync") == Some("true") {
                Launch::DebugSync
            } else if avoids_graphs {
                Launch::Enqueue
            } else {
                Launch::Graph
            },
            last_launch: None,
            engine,
        };
        context.allow_nan(!nan::is_suspect(&context.engine));
        Ok(context)
    }

    /// Runs the engine on `inputs`, each a name and its data, and brings the outputs to the host.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<Outputs<'_>> {
        self.run_into(inputs, NO_OUTPUTS)
    }

    /// Like [`Context::run`], but writes the outputs that are named in `outputs` to those buffers,
    /// on the host or the device.
    pub fn run_into<'a, 'b>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'b>>)>,
    ) -> Result<Outputs<'_>> {
        self.bind(inputs, outputs)?;
        // SAFETY: the buffers are borrowed for all of this call.
        unsafe { self.run_bound(false)? };
        Ok(self.outputs())
    }

    /// Runs the engine with each layer timed, and then calls `report` for each, in order.
    ///
    /// The times are of layers after fusion, without the graph that ordinary runs replay. The first
    /// profile includes warm-up, and makes a second execution context that is kept for later ones.
    /// [`Bench::profile`](crate::profile::Bench::profile) builds a whole report on this.
    pub fn profile<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        report: impl FnMut(&str, Duration),
    ) -> Result<Outputs<'_>> {
        self.bind(inputs, NO_OUTPUTS)?;
        // SAFETY: the buffers are borrowed for all of this call.
        unsafe { self.profile_bound(report)? };
        Ok(self.outputs())
    }

    /// # Safety
    /// The buffers of the last [`Context::bind`] are still borrowed.
    pub(crate) unsafe fn profile_bound(
        &mut self,
        mut report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        // Anything left is from a run that ended in an error or a panic.
        self.take_layer_times()?;
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.run_bound(true)? };
        self.take_layer_times()?.iter().for_each(|(layer, time)| report(layer, *time));
        Ok(())
    }

    /// [`Engine::inspect`] for the shapes of the last run. Without shapes, the inspector names no
    /// types in an engine whose shapes vary.
    pub(crate) fn inspect(&self) -> Result<String> {
        match self.runners.existing(self.bound_profile) {
            Some(runner) => runner.execution.inspect(),
            None => self.engine.inspect(),
        }
    }

    fn take_layer_times(&mut self) -> Result<Vec<(String, Duration)>> {
        Ok(self.runners.get(self.bound_profile, true)?.execution.take_layer_times())
    }

    /// Says whether an output may reach the host with a NaN in it. If not, the run ends in
    /// [`TensorFault::Nan`], after it has written all outputs. One that stays on the GPU is not checked.
    ///
    /// By default it may not if the engine was built for FP16 or INT8, has an FP16 input or output,
    /// or has no metadata to tell its precision.
    pub fn allow_nan(&mut self, allow: bool) {
        let outputs = self.engine.0.ports.iter().zip(&mut self.slots);
        for (port, slot) in outputs.filter(|(port, _)| !port.is_input) {
            let wanted = NanCheck::new(port.info.data_type()).filter(|_| !allow);
            if wanted.is_some() != slot.nan_check.is_some() {
                self.runners.forget_graphs();
                slot.nan_check = wanted;
            }
        }
    }

    /// Starts each later run after whatever `stream` holds then, and replays graphs on it. The
    /// context keeps the stream until it is given another.
    pub fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<()> {
        if stream.context().cu_ctx() != self.engine.device().context() {
            let reason =
                format!("the stream is not in the primary context of {:?}", self.engine.device());
            return Err(Error::InvalidOption { option: "set_stream", reason });
        }
        // cudarc makes its context current when it drops the stream from before.
        let _current = self.engine.device().enter()?;
        self.streams.callers = Some(stream);
        Ok(())
    }

    /// Chooses how later runs reach the GPU. An engine on a DLA, or with a conditional, cannot be
    /// captured.
    ///
    /// A plan without our metadata is enqueued by default where it could be such a one: on a machine
    /// with a DLA, or with a `ForeignNode` layer on TensorRT 8 or 9. Ask for [`Launch::Graph`] then
    /// only if you know that it is not.
    ///
    /// So is an engine with a C++ plugin, since a graph misses what that launches on the default
    /// stream. Ask for one only if the plugin keeps to the stream that it is given.
    pub fn set_launch(&mut self, launch: Launch) {
        let is_refused = launch == Launch::Graph && capture::is_ruled_out(&self.engine);
        self.launch = if is_refused { Launch::Enqueue } else { launch };
        self.runners.forget_graphs();
    }

    /// How the last run really reached the GPU.
    pub fn last_launch(&self) -> Option<Launch> {
        self.last_launch.map(|(launch, _)| launch)
    }

    /// Holds later runs to the optimisation profile `index`. With `None`, the default, each run uses
    /// the profile that takes its inputs and is tuned for the nearest ones.
    pub fn set_optimization_profile(&mut self, index: Option<usize>) -> Result<()> {
        let count = self.engine.optimization_profiles().len();
        if let Some(index) = index.filter(|&index| index >= count) {
            let reason =
                format!("there is no profile {index}: the engine has {count}, counted from 0");
            return Err(Error::InvalidOption { option: "set_optimization_profile", reason });
        }
        self.chosen_profile = index;
        Ok(())
    }

    /// The optimisation profile that the last run used.
    pub fn last_optimization_profile(&self) -> Option<usize> {
        self.last_launch.map(|(_, profile)| profile)
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn outputs(&self) -> Outputs<'_> {
        Outputs { engine: &self.engine, slots: &self.slots }
    }

    /// The stream that runs go to.
    pub(crate) fn stream(&self) -> StreamRef {
        self.streams.front()
    }

    /// # Safety
    /// The buffers of the last [`Context::bind`] are still borrowed.
    unsafe fn run_bound(&mut self, profile: bool) -> Result<()> {
        let _current = self.engine.device().enter()?;
        let scratch = self.runners.scratch.clone();
        let turn = scratch.as_ref().map(Scratch::take_turn);
        // SAFETY: the stream is waited for on every path, before the borrows can end.
        let started = catch_unwind(AssertUnwindSafe(|| unsafe { self.start(profile) }));
        let finished = self.streams.synchronize();
        drop(turn);
        started.unwrap_or_else(|panic| resume_unwind(panic)).and(finished)?;
        let outputs = self.engine.0.ports.iter().zip(&mut self.slots);
        let outputs = outputs.filter(|(port, _)| !port.is_input);
        // SAFETY: the run is over, and the caller vouches for the buffers.
        let delivered = outputs.map(|(port, slot)| unsafe { slot.deliver(port) });
        // All are delivered, even after one with a NaN.
        delivered.reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Enqueues the run of the last [`Context::bind`], and does not wait for it.
    ///
    /// # Safety
    /// The device's context is current, and any run in flight has the same shapes and the same
    /// aligned device buffers, for all inputs and outputs. The bound buffers and `self` are otherwise
    /// left alone until [`Context::stream`] is done, even if this fails or panics. No other context
    /// uses its scratch memory meanwhile. With a caller's stream, both streams are waited for.
    pub(crate) unsafe fn start(&mut self, profile: bool) -> Result<()> {
        let (engine, stream) = (&*self.engine.0, self.streams.front());
        let runner = self.runners.get(self.bound_profile, profile)?;
        let wanted = if profile { Launch::Enqueue } else { self.launch };
        runner.resolve_shapes(engine, &mut self.slots)?;
        let mut followed = stream.handle;
        for (index, (port, slot)) in engine.ports.iter().zip(&mut self.slots).enumerate() {
            if runner.is_growing(index) {
                slot.route = Route::default();
            } else {
                // SAFETY: the caller vouches for the buffer, and `bind` checked an input's length.
                unsafe { slot.prepare(port, engine.device)? };
            }
            if let Some(Buffer { place: Place::Device { stream: Some(handle), .. }, .. }) =
                slot.buffer
                && handle != stream.handle
                && handle != followed
            {
                self.streams.follow(StreamRef { device: engine.device, handle })?;
                followed = handle;
            }
        }
        // SAFETY: the slots are prepared, and the caller leaves them alone.
        let launch = unsafe { runner.launch(engine, &mut self.slots, wanted, &self.streams)? };
        self.last_launch = Some((launch, self.bound_profile));
        Ok(())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("engine", &self.engine)
            .field("launch", &self.launch)
            .finish_non_exhaustive()
    }
}
