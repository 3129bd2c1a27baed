//! Engines: plans that are loaded onto a GPU.

mod compiler;
mod execution;
mod fit;
mod json;
mod loaded;
mod ports;
mod refit;

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::plan::KernelCache;
use bytesize::ByteSize;
pub(crate) use compiler::Compiler;
pub(crate) use execution::{Execution, Resources};
use loaded::Loaded;
use nvinfer_model::TensorInfo;
use nvinfer_sys::portable::{self, Io};
pub(crate) use ports::Port;
#[cfg(feature = "model")]
pub(crate) use refit::Values;
pub use refit::{Refit, WeightsInfo};

use crate::error::Result;
use crate::gpu::Device;
use crate::plan::{Metadata, Plan};
use crate::shape::{OptimizationProfile, ShapeRange};
use crate::trt::{TensorRt, attempt};

/// A network that is optimised for one GPU, with its weights loaded there.
///
/// It is `Send + Sync`, and clones share it. To run it, each thread makes a [`Context`](crate::Context), which
/// keeps the engine alive.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub trt: TensorRt,
    pub device: Device,
    pub dla_core: Option<usize>,
    /// Whether it may have a plugin that is not a Rust one.
    pub has_foreign_plugin: bool,
    pub io: Io,
    /// In the order of `io`.
    pub ports: Vec<Port>,
    pub build_time: Option<Duration>,
    pub load_time: Duration,
    #[cfg(feature = "vision")]
    pub ultralytics_json: Option<String>,
    /// Locked for each call on the engine, and to make or delete a context.
    loaded: Mutex<Loaded>,
    /// Whether a context holds each optimisation profile, where only one at a time can.
    profile_taken: Vec<AtomicBool>,
    kernels: KernelCache,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    profiles: Vec<OptimizationProfile>,
    metadata: Option<Metadata>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TensorRt {
    /// Loads a plan file onto the first GPU. See [`Plan::open`] and [`Engine::new`].
    pub fn open_engine(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.load_engine(&Plan::open(path)?)
    }

    /// Loads a plan onto the first GPU. See [`Engine::new`].
    pub fn load_engine(&self, plan: &Plan) -> Result<Engine> {
        plan.check_runnable(*self)?;
        Engine::new(*self, Device::new(0)?, plan)
    }
}

impl Engine {
    /// Loads `plan` onto `device`.
    pub fn new(trt: TensorRt, device: Device, plan: &Plan) -> Result<Self> {
        plan.check_runnable(trt)?;
        let (start, _range) = (Instant::now(), crate::gpu::nvtx::range(c"nvinfer load"));
        let loaded = Loaded::of(trt, device, plan)?;
        refit::check_whole(trt, device, plan, &loaded)?;
        Engine::of_loaded(trt, device, plan, loaded, start)
    }

    /// The plan's bytes are not read.
    fn of_loaded(
        trt: TensorRt,
        device: Device,
        plan: &Plan,
        loaded: Loaded,
        start: Instant,
    ) -> Result<Self> {
        // SAFETY: the engine is live, and is this library's.
        let io =
            attempt("describe the engine", || Ok(unsafe { Io::new(trt.sys(), loaded.as_ptr())? }))?;
        let count = io.profile_count();
        let mut ports = Vec::from_iter(io.tensors().iter().map(|it| Port::new(trt, it, count)));
        for (output, input) in (0..ports.len()).filter_map(|at| Some((at, io.aliased_input(at)?))) {
            (ports[output].alias, ports[input].alias) = (Some(input), Some(output));
        }
        let side = |input| {
            ports
                .iter()
                .filter(|port| port.is_input == input)
                .map(|port| port.info.clone())
                .collect()
        };
        Ok(Engine(Arc::new(Shared {
            inputs: side(true),
            outputs: side(false),
            has_foreign_plugin: loaded.has_foreign_plugin,
            loaded: Mutex::new(loaded),
            profiles: (0..count).map(|index| ports::profile(&ports, index)).collect(),
            profile_taken: (0..count).map(|_| AtomicBool::new(false)).collect(),
            kernels: KernelCache::open(plan.kernel_files.clone()),
            metadata: plan.metadata().cloned(),
            #[cfg(feature = "vision")]
            ultralytics_json: plan.ultralytics_json().map(str::to_owned),
            dla_core: plan.dla_core(),
            build_time: plan.build_time,
            load_time: start.elapsed(),
            trt,
            device,
            io,
            ports,
        })))
    }

    /// The inputs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// The optimisation profiles, each with every input. There is always at least one.
    pub fn optimization_profiles(&self) -> &[OptimizationProfile] {
        &self.0.profiles
    }

    /// The shapes that the input `name` may take. With several optimisation profiles, this is the
    /// least range that holds theirs, and `opt` is the first one's.
    pub fn shape_range(&self, name: &str) -> Result<&ShapeRange> {
        Ok(&self.0.ports[ports::find(&self.0.ports, name, true)?].range)
    }

    pub(crate) fn find(&self, name: &str, is_input: bool) -> Result<usize> {
        ports::find(&self.0.ports, name, is_input)
    }

    /// The largest first axis that every input takes.
    pub fn max_batch_size(&self) -> usize {
        let inputs = self.0.ports.iter().filter(|port| port.is_input && !port.is_shape_tensor);
        inputs.filter_map(|port| port.range.max.first().copied()).min().unwrap_or(1)
    }

    /// The GPU that it is on.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The DLA core that it is on, if it uses one.
    pub fn dla_core(&self) -> Option<usize> {
        self.0.dla_core
    }

    /// The TensorRT that loaded it.
    pub fn tensorrt(&self) -> TensorRt {
        self.0.trt
    }

    /// How it was built, if this crate built it.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.0.metadata.as_ref()
    }

    /// The number of layers that are left after fusion.
    pub fn layer_count(&self) -> Result<usize> {
        // SAFETY: the engine is live.
        let count = unsafe { self.0.trt.sys().ICudaEngine_getNbLayers(self.0.lock().as_ptr())? };
        Ok(count.unsigned_abs() as usize)
    }

    /// The device memory that each context needs for activations and scratch.
    pub fn activation_memory(&self) -> Result<ByteSize> {
        // SAFETY: the engine is live, and is this library's.
        Ok(ByteSize(unsafe {
            portable::activation_bytes(self.0.trt.sys(), self.0.lock().as_ptr())?
        }))
    }

    /// The engine inspector's JSON: each layer with its tensors, types and tactic. Its fields are
    /// TensorRT's, and differ between versions.
    pub fn inspect(&self) -> Result<String> {
        // SAFETY: there is no context.
        unsafe { self.0.lock().inspect(None) }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut engine = f.debug_struct("Engine");
        engine
            .field("device", &self.0.device)
            .field("inputs", &self.0.inputs)
            .field("outputs", &self.0.outputs)
            .finish()
    }
}
