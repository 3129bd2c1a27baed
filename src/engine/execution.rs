//! TensorRT's execution context, with all that it borrows.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nvinfer_sys::{
    Callback, IExecutionContext, IProfiler, Method, Owned, This, hold_panic, portable,
    watch_quietly,
};

use super::compiler::Compiler;
use super::{Engine, Loaded};
use crate::error::Result;
use crate::gpu::{DeviceMemory, StreamRef, hold_off_captures};
use crate::trt::{accepted, attempt};

type LayerTimes = Mutex<Vec<(String, Duration)>>;

/// What the execution contexts of one `Context` share.
#[derive(Clone)]
pub(crate) struct Resources {
    pub compiler: Option<Arc<Compiler>>,
    /// Enough for the engine's activations, unless TensorRT is to allocate them.
    pub activations: Option<Arc<DeviceMemory>>,
}

/// The fields drop in this order, each before what it borrows.
pub(crate) struct Execution {
    /// `None` only while being made or dropped.
    context: Option<Owned<IExecutionContext>>,
    resources: Resources,
    profiler: Option<Callback<IProfiler, LayerTimes>>,
    /// The engine again, where another context holds this profile of the first one.
    copy: Option<Loaded>,
    /// The optimisation profile.
    pub profile: usize,
    holds_profile: bool,
    engine: Engine,
}

// SAFETY: a context may move between threads as long as one uses it at a time. It only needs the
// device's context to be current, which each use sees to.
unsafe impl Send for Execution {}

impl Execution {
    pub fn new(engine: &Engine, profile: usize, resources: &Resources) -> Result<Self> {
        let (shared, trt) = (&engine.0, engine.0.trt.sys());
        let can = shared.trt.capabilities();
        let (_current, _no_captures) = (shared.device.enter()?, hold_off_captures());
        let mut this = Execution {
            context: None,
            resources: resources.clone(),
            profiler: None,
            copy: None,
            profile,
            holds_profile: false,
            engine: engine.clone(),
        };
        // Declared after `this`, so that on an error it is released before `drop` asks for it.
        let loaded = shared.lock();

        let has_profile = shared.io.needs_profile();
        if has_profile && !can.shared_profiles {
            this.holds_profile = !shared.profile_taken[profile].swap(true, Ordering::Relaxed);
            this.copy = (!this.holds_profile).then(|| copy(&loaded)).transpose()?;
        }
        // SAFETY: the engine is live and locked, and `this` keeps what the context borrows.
        attempt("create an execution context", || unsafe {
            let mut context = this.create(&loaded)?;
            // An engine with a data-dependent size anywhere inside has a profile too.
            if !(has_profile || can.shared_profiles || shared.io.has_implicit_batch())
                && trt.IExecutionContext_getOptimizationProfile(context)? < 0
            {
                (this.context, this.copy) = (None, Some(copy(&loaded)?));
                context = this.create(&loaded)?;
            }
            // TensorRT 8 promises the first profile only to an engine's very first context.
            if has_profile
                && trt.IExecutionContext_getOptimizationProfile(context)? != profile as i32
            {
                let stream = StreamRef::per_thread(shared.device);
                accepted(trt.IExecutionContext_setOptimizationProfileAsync(
                    context,
                    profile as i32,
                    stream.handle.cast(),
                )?)?;
                stream.synchronize()?;
            }
            if let Some(memory) = &resources.activations {
                let address = std::ptr::without_provenance_mut(memory.address() as usize);
                portable::set_activation_memory(trt, context, address, memory.len())?;
            }
            if trt.has(Method::IExecutionContext_setNvtxVerbosity) {
                // Engines keep details for the inspector. Marking each launch with them is slow.
                let names = trt.value("ProfilingVerbosity::kLAYER_NAMES_ONLY")?;
                watch_quietly(|| trt.IExecutionContext_setNvtxVerbosity(context, names)).0?;
            }
            Ok(())
        })?;
        drop(loaded);
        if let Some(compiler) = &resources.compiler {
            compiler.expect(profile);
        }
        Ok(this)
    }

    /// Makes TensorRT's context, of the engine's copy if there is one.
    ///
    /// # Safety
    /// `loaded` is the engine's, locked, and its device's context is current.
    unsafe fn create(&mut self, loaded: &Loaded) -> Result<*mut IExecutionContext> {
        let (shared, owner) = (&self.engine.0, self.copy.as_ref().unwrap_or(loaded));
        let config = self.resources.compiler.as_deref().map(Compiler::config);
        let allocate = self.resources.activations.is_none();
        // SAFETY: the caller vouches for the engine, and `self` keeps what the context borrows.
        let created = unsafe {
            portable::create_context(shared.trt.sys(), owner.as_ptr(), config, allocate)?
        };
        Ok(self.context.insert(created).as_ptr())
    }

    pub fn compiler(&self) -> Option<&Compiler> {
        self.resources.compiler.as_deref()
    }

    /// A context that times each layer. TensorRT cannot take a profiler off a context again.
    pub fn profiled(engine: &Engine, profile: usize, resources: &Resources) -> Result<Self> {
        let mut this = Execution::new(engine, profile, resources)?;
        let trt = engine.0.trt.sys();
        let profiler =
            Callback::<IProfiler, _>::new(trt, LayerTimes::default())?.reportLayerTime(report);
        let profiler = this.profiler.insert(profiler).as_ptr();
        // SAFETY: the context is live, and is dropped before the profiler.
        unsafe { trt.IExecutionContext_setProfiler(this.as_ptr(), profiler)? };
        Ok(this)
    }

    /// The times that were reported since the last call.
    pub fn take_layer_times(&self) -> Vec<(String, Duration)> {
        let Some(profiler) = &self.profiler else { return Vec::new() };
        std::mem::take(&mut profiler.state().lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The inspector's JSON, for the shapes that the context has. No run may be in flight.
    pub fn inspect(&self) -> Result<String> {
        let loaded = self.engine.0.lock();
        let (owner, io) = (self.copy.as_ref().unwrap_or(&loaded), &self.engine.0.io);

        // SAFETY: the context is `owner`'s, and `self` keeps it.
        unsafe { owner.inspect((!io.has_implicit_batch()).then(|| self.as_ptr())) }
    }

    pub fn as_ptr(&self) -> *mut IExecutionContext {
        self.context.as_ref().map_or(std::ptr::null_mut(), Owned::as_ptr)
    }
}

fn copy(engine: &Loaded) -> Result<Loaded> {
    log::info!("loading a copy of the engine: this TensorRT gives a profile to one context only");
    engine.duplicate()
}

unsafe extern "C" fn report(this: This<LayerTimes>, layer: *const c_char, milliseconds: f32) {
    hold_panic(|| {
        // SAFETY: the profiler outlives the context that calls it, which passes a C string.
        let (times, layer) =
            unsafe { (this.state(), if layer.is_null() { c"" } else { CStr::from_ptr(layer) }) };
        let time = Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default();
        times
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((layer.to_string_lossy().into_owned(), time));
    });
}

impl Drop for Execution {
    fn drop(&mut self) {
        let (_current, _no_captures) = (self.engine.0.device.enter(), hold_off_captures());
        let _loaded = self.engine.0.lock();
        self.context = None;
        self.copy = None;
        if self.holds_profile {
            self.engine.0.profile_taken[self.profile].store(false, Ordering::Relaxed);
        }
    }
}
