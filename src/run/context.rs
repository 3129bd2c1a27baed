//! The public face of running an engine.

use std::fmt;
use std::time::Duration;

use super::launcher::{Launcher, Mode};
use super::tensors::Tensors;
use super::{Bindings, Launch, Outputs, RunError, Running, Scratch};
use crate::engine::Engine;
use crate::error::{Error, Result, TensorFault, invalid};
use crate::gpu::{Input, Output, Stream};

/// What one thread needs to run an [`Engine`]: activation memory, CUDA graphs and a stream.
///
/// [`run`](Self::run) borrows its buffers, and has finished when it returns. [`submit`](Self::submit)
/// and [`enqueue`](Self::enqueue) return at once, and work on [`Bindings`], which own theirs.
///
/// Names, types, shapes and sizes are checked first; after an error the context is as usable as
/// before. Once warm, a run allocates nothing. A run at a new shape may wait for those before it.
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
///
/// See the manual's page on [running](manual/running/index.html).
pub struct Context {
    launcher: Launcher,
    /// The bindings of `run`, `run_into` and `profile`, which borrow the caller's buffers.
    own: Tensors,
}

const NO_OUTPUTS: [(&str, Output); 0] = [];

impl Engine {
    /// A new context, with its own activation memory and stream.
    pub fn context(&self) -> Result<Context> {
        Context::new(self, None)
    }

    /// A new context whose activations are in `scratch`. It takes turns with the others there.
    pub fn context_with(&self, scratch: &Scratch) -> Result<Context> {
        Context::new(self, Some(scratch))
    }
}

impl Context {
    fn new(engine: &Engine, scratch: Option<&Scratch>) -> Result<Self> {
        Ok(Context { own: Tensors::new(engine)?, launcher: Launcher::new(engine, scratch)? })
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
        self.run_borrowed(inputs, outputs, Mode::Wait)?;
        Ok(self.outputs())
    }

    /// Starts a run of `bindings`, and returns at once with a handle that owns them.
    ///
    /// Several runs can be in flight. The engine's work is done in order, and large copies from and to
    /// the host overlap it.
    pub fn submit(&mut self, mut bindings: Bindings) -> Result<Running, RunError> {
        let started = self.enqueue(&mut bindings).and_then(|()| {
            let Tensors { pending, done, .. } = &*bindings.0;
            pending.iter().try_for_each(|stream| done.record(stream))
        });
        RunError::unless(started, bindings).map(Running::new)
    }

    /// Starts a run of `bindings` as a step of a chain, and returns at once with no handle.
    ///
    /// The bindings keep their buffers safe meanwhile. They can be run again, and their device
    /// buffers can go to kernels and to other bindings, all in order and with no wait.
    pub fn enqueue(&mut self, bindings: &mut Bindings) -> Result<()> {
        let _current = self.engine().device().enter()?;
        // SAFETY: bindings borrow nothing.
        unsafe { self.launcher.start(&mut bindings.0, Mode::GoOn) }
    }

    /// Does all that comes before a run of `bindings`, so that they know each output's
    /// [shape](Bindings::shape) and each [address](Bindings::address). Their last outputs are lost.
    pub fn prepare(&mut self, bindings: &mut Bindings) -> Result<()> {
        let _current = self.engine().device().enter()?;
        self.launcher.prepare(&mut bindings.0, Mode::GoOn)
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
        self.report_layers(|this| this.run_borrowed(inputs, NO_OUTPUTS, Mode::Time), report)?;
        Ok(self.outputs())
    }

    /// The same for `bindings`. It waits for the run.
    pub fn profile_bindings(
        &mut self,
        bindings: &mut Bindings,
        report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        let run = |this: &mut Self| {
            let _current = this.engine().device().enter()?;
            // SAFETY: bindings borrow nothing.
            unsafe { this.launcher.start(&mut bindings.0, Mode::Time)? };
            bindings.0.finish()
        };
        self.report_layers(run, report)
    }

    fn report_layers(
        &mut self,
        run: impl FnOnce(&mut Self) -> Result<()>,
        mut report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        let take = |this: &mut Self| {
            let timed = this.launcher.executions.last(true);
            timed.map(|it| it.execution.take_layer_times()).unwrap_or_default()
        };
        // Anything left is from a run that ended in an error or a panic.
        take(self);
        run(self)?;
        take(self).iter().for_each(|(layer, time)| report(layer, *time));
        Ok(())
    }

    fn run_borrowed<'a, 'b>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Output<'b>>)>,
        mode: Mode,
    ) -> Result<()> {
        let Context { launcher, own } = self;
        let device = launcher.engine.device();
        // No run is in flight unless the GPU has failed, and then its buffers are gone.
        own.forget_results();
        for slot in &mut own.slots {
            (slot.storage.buffer, slot.storage.filled) = (None, None);
        }
        let find = |own: &Tensors, name: &str, is_input| {
            let index = own.engine.find(name, is_input)?;
            let storage = &own.slots[index].storage;
            let is_given = storage.buffer.is_some() || storage.filled.is_some();
            if is_given { Err(TensorFault::Repeated.of(name)) } else { Ok(index) }
        };
        for (name, input) in inputs {
            let index = find(own, name.as_ref(), true)?;
            // SAFETY: no run is in flight, and the buffer is borrowed for all of this call.
            unsafe { own.set_input(index, input.into(), launcher.profiles(), true)? };
        }
        for (name, output) in outputs {
            let index = find(own, name.as_ref(), false)?;
            own.slots[index].storage.buffer = Some(own.checked(index, output.into().buffer)?);
        }
        // Only now, since the iterators are the caller's code, and may make another context current.
        let _current = device.enter()?;
        // SAFETY: the buffers are borrowed for all of this call, which waits.
        unsafe { launcher.start(own, mode)? };
        own.finish()
    }

    fn outputs(&self) -> Outputs<'_> {
        Outputs { engine: &self.own.engine, slots: &self.own.slots }
    }

    /// [`Engine::inspect`] for the shapes of the last run. Without shapes, the inspector names no
    /// types in an engine whose shapes vary.
    pub fn inspect(&self) -> Result<String> {
        self.stream().synchronize()?;
        let last = self.launcher.executions.last_untimed();
        last.map_or_else(|| self.engine().inspect(), |it| it.execution.inspect())
    }

    /// Says whether an output may reach the host with a NaN in it. If not, the run ends in
    /// [`TensorFault::Nan`], after it has written all outputs. One that stays on the GPU is not checked.
    ///
    /// By default it may not if the engine was built for FP16 or INT8, has an FP16 input or output,
    /// or has no metadata to tell its precision.
    pub fn allow_nan(&mut self, allow: bool) {
        self.launcher.allows_nan = allow;
    }

    /// Hands the kernels that TensorRT-RTX has compiled so far to the engine's later contexts, and to
    /// its plan's file of kernels. Dropping the context does so too, but a service is seldom dropped.
    pub fn save_kernels(&mut self) {
        self.launcher.executions.save_kernels();
    }

    /// The stream that runs go to. Work that you put there is ordered with the engine's.
    pub fn stream(&self) -> &Stream {
        &self.launcher.streams.front
    }

    /// Sends later runs to `stream`, a [`Stream`] or cudarc's `Arc<CudaStream>`. They still come
    /// after the earlier runs.
    pub fn set_stream(&mut self, stream: impl TryInto<Stream, Error: Into<Error>>) -> Result<()> {
        let (stream, device) = (stream.try_into().map_err(Into::into)?, self.engine().device());
        if stream.device() != device {
            return invalid("set_stream", format!("the stream is not on {device:?}"));
        }
        let (_current, Launcher { streams, executions, .. }) =
            (device.enter()?, &mut self.launcher);
        streams.order(streams.front.get(), stream.get())?;
        executions.scratch.iter().for_each(|scratch| scratch.follow(&streams.front, &stream));
        streams.front = stream;
        Ok(())
    }

    /// Chooses how later runs reach the GPU.
    ///
    /// No graph can hold a DLA's work, an output whose size depends on the data, or, except on
    /// TensorRT-RTX, an if-else. Each run of such an engine refuses [`Launch::Graph`].
    ///
    /// [`Launch::Auto`] also enqueues where a graph may be wrong. Ask for one only if you know better:
    /// - with a C++ plugin, since a graph misses what that launches on the default stream;
    /// - for a plan without our metadata, on a machine with a DLA, or with a `ForeignNode` layer on
    ///   TensorRT 8 or 9, where capturing an if-else ends the process.
    pub fn set_launch(&mut self, launch: Launch) {
        self.launcher.launch = launch;
    }

    /// How the last run really reached the GPU. It is never [`Launch::Auto`].
    pub fn last_launch(&self) -> Option<Launch> {
        self.launcher.last_launch.map(|(launch, _)| launch)
    }

    /// Keeps graphs for up to `count` sets of input shapes, and drops the longest unused. The default
    /// is 8. Each set has an execution context, and graphs for up to 16 sets of addresses.
    ///
    /// Before TensorRT 10, each extra context of an engine with dynamic shapes would load the weights
    /// again, so there each optimisation profile keeps the graphs of its latest shapes only.
    pub fn set_cached_shapes(&mut self, count: usize) -> Result<()> {
        if count == 0 {
            return invalid("set_cached_shapes", "the shapes of the last run are always kept");
        }
        self.stream().synchronize()?;
        self.launcher.executions.limit = count;
        self.launcher.executions.trim();
        Ok(())
    }

    /// Holds later runs to the optimisation profile `index`. With `None`, the default, each run uses
    /// the profile that takes its inputs and is tuned for the nearest ones.
    pub fn set_optimization_profile(&mut self, index: Option<usize>) -> Result<()> {
        let count = self.engine().optimization_profiles().len();
        if let Some(index) = index.filter(|&index| index >= count) {
            let reason =
                format!("there is no profile {index}: the engine has {count}, counted from 0");
            return invalid("set_optimization_profile", reason);
        }
        self.launcher.chosen_profile = index;
        Ok(())
    }

    /// The optimisation profile that the last run used.
    pub fn last_optimization_profile(&self) -> Option<usize> {
        self.launcher.last_launch.map(|(_, profile)| profile)
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.launcher.engine
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("engine", self.engine())
            .field("launch", &self.launcher.launch)
            .finish_non_exhaustive()
    }
}
