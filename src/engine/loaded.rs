//! TensorRT's engine object, with the runtime that must outlive it.

use nvinfer_sys::{
    ICudaEngine, IExecutionContext, IRuntime, Method, Owned, portable, watch_hiding_errors,
};

use crate::error::{Error, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::plan::Plan;
use crate::trt::{Symptom, TensorRt, accepted, attempt, dla};

pub(super) struct Loaded {
    pub trt: TensorRt,
    pub device: Device,
    pub fingerprint: u64,
    pub has_foreign_plugin: bool,
    dla_core: Option<usize>,
    host_code: bool,
    /// `None` only while dropping. A tuple drops in order: the engine, then its runtime.
    objects: Option<(Owned<ICudaEngine>, Owned<IRuntime>)>,
}

// SAFETY: TensorRT's objects are not tied to a thread; they only need the device's context to be
// current, which each use sees to.
unsafe impl Send for Loaded {}

impl Loaded {
    pub fn of(trt: TensorRt, device: Device, plan: &Plan) -> Result<Self> {
        let mut loaded = Loaded::new(trt, device, plan.as_bytes(), plan.dla_core(), plan.host_code)
            .map_err(|error| plan.explain(error, trt.version(), device))?;
        // Another program's plan may bring plugins along, which stay out of the process's registry.
        let may_hold_plugins =
            plan.host_code && plan.metadata().is_none() && trt.capabilities().plugins;
        loaded.has_foreign_plugin =
            may_hold_plugins || crate::plugin::has_foreign(trt, plan.as_bytes())?;
        Ok(loaded)
    }

    fn new(
        trt: TensorRt,
        device: Device,
        plan: &[u8],
        dla_core: Option<usize>,
        host_code: bool,
    ) -> Result<Self> {
        let (_current, _no_captures) = (device.enter()?, hold_off_captures());
        let library = trt.sys();
        let load = || {
            attempt("load the plan", || {
                let runtime = library.create_runtime()?;
                if let Some(core) = dla_core {
                    dla::select_core(trt, &runtime, core)?;
                }
                // SAFETY: the runtime is live, and does not keep the bytes.
                let engine = unsafe {
                    // Versions without the switch have no plans with host code.
                    if host_code && library.has(Method::IRuntime_setEngineHostCodeAllowed) {
                        library.IRuntime_setEngineHostCodeAllowed(runtime.as_ptr(), true)?;
                    }
                    let engine = library.IRuntime_deserializeCudaEngine(
                        runtime.as_ptr(),
                        plan.as_ptr(),
                        plan.len(),
                    )?;
                    Owned::new(library, engine)?
                };
                Ok((engine, runtime))
            })
        };
        // NVIDIA's plugins bring cuDNN and cuBLAS along, so they are loaded only if the plan asks.
        let objects = match watch_hiding_errors(load).0 {
            Err(Error::TensorRt { messages, .. })
                if Symptom::MissingPlugin.is_in(&messages)
                    && library.register_stock_plugins().is_ok() =>
            {
                load()
            }
            result => result,
        }
        .map_err(|error| crate::plugin::explain_load(trt, error));
        let fingerprint = super::compiler::fingerprint(trt, plan);
        Ok(Loaded {
            trt,
            device,
            fingerprint,
            has_foreign_plugin: false,
            dla_core,
            host_code,
            objects: Some(objects?),
        })
    }

    pub fn as_ptr(&self) -> *mut ICudaEngine {
        self.objects.as_ref().map_or(std::ptr::null_mut(), |(engine, _)| engine.as_ptr())
    }

    /// The inspector's JSON, for the shapes that `context` has if there is one.
    ///
    /// # Safety
    /// `context` is a live, idle context of this engine.
    pub unsafe fn inspect(&self, context: Option<*mut IExecutionContext>) -> Result<String> {
        let (trt, _current) = (self.trt.sys(), self.device.enter()?);
        // SAFETY: the engine and the context outlive the inspector, and that its text until it is
        // copied.
        attempt("inspect the engine", || unsafe {
            let inspector = Owned::new(trt, trt.ICudaEngine_createEngineInspector(self.as_ptr())?)?;
            if let Some(context) = context {
                accepted(trt.IEngineInspector_setExecutionContext(inspector.as_ptr(), context)?)?;
            }
            let format = trt.value("LayerInformationFormat::kJSON")?;
            let text = trt.IEngineInspector_getEngineInformation(inspector.as_ptr(), format)?;
            Ok(super::json::repair(&portable::copy_string(text)?.to_string_lossy()))
        })
    }

    /// Loads the same engine again, weights included.
    pub fn duplicate(&self) -> Result<Self> {
        let library = self.trt.sys();
        attempt("copy the engine", || {
            // SAFETY: the engine is live, and returns a new object.
            let plan =
                unsafe { Owned::new(library, library.ICudaEngine_serialize(self.as_ptr())?)? };
            Loaded::new(self.trt, self.device, plan.bytes()?, self.dla_core, self.host_code)
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let (_current, _no_captures) = (self.device.enter(), hold_off_captures());
        self.objects = None;
    }
}
