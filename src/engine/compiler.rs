//! What TensorRT-RTX compiles a context's kernels with.
//!
//! RTX 1.6 loses 150 KB each time that a runtime cache is serialised or deserialised. So a cache
//! outlives its context, serves the next one of the same plan, and is serialised only after work
//! that is new to it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use nvinfer_sys::{IRuntimeCache, IRuntimeConfig, Owned, watch_quietly};

use super::{Engine, Loaded};
use crate::error::Result;
use crate::gpu::{Device, hold_off_captures};
use crate::plan::KernelCache;
use crate::trt::{TensorRt, accepted, attempt};

/// The caches that no context has, from the longest unused on.
static IDLE: Mutex<Vec<Cache>> = Mutex::new(Vec::new());

/// The most that they may hold in all.
const MOST_IDLE_BYTES: usize = 32 << 20;
/// A smaller cache counts as this large, so that their number is bounded too.
const LEAST_CACHE_BYTES: usize = 256 << 10;

struct Cache {
    object: Owned<IRuntimeCache>,
    device: Device,
    /// The plan's [`fingerprint`].
    plan: u64,
    /// A hash of each piece of work that it has compiled for.
    known: HashSet<u64>,
    /// What it held when it was last serialised, and whether there has been new work since.
    bytes: Vec<u8>,
    is_ahead: bool,
}

// SAFETY: a cache may move between threads as long as one uses it at a time. It only needs the
// device's context to be current, which each use sees to.
unsafe impl Send for Cache {}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Hashes a plan's length and both ends. A collision is harmless: the plans then share a cache, and
/// TensorRT looks each kernel up by what it computes.
pub(super) fn fingerprint(trt: TensorRt, plan: &[u8]) -> u64 {
    const END: usize = 1 << 16;
    let ends = [&plan[..plan.len().min(END)], &plan[plan.len().saturating_sub(END)..]];
    hash((trt.path(), plan.len(), ends))
}

/// The runtime configuration and cache that the execution contexts of one `Context` share.
pub(crate) struct Compiler {
    /// `None` only while dropping. The configuration points to the cache.
    parts: Mutex<Option<(Owned<IRuntimeConfig>, Cache)>>,
    config: *mut IRuntimeConfig,
    engine: Engine,
}

// SAFETY: the configuration is used only under the engine's lock, and the cache under its own.
unsafe impl Send for Compiler {}
// SAFETY: as above.
unsafe impl Sync for Compiler {}

impl Compiler {
    /// `None` for a TensorRT that compiles when it builds.
    pub fn of(engine: &Engine) -> Result<Option<Arc<Self>>> {
        let shared = &engine.0;
        if !shared.trt.capabilities().compiles_at_run_time {
            return Ok(None);
        }
        let (_current, _no_captures) = (shared.device.enter()?, hold_off_captures());
        // SAFETY: the engine is locked, its device is current, and the result keeps it.
        let parts = attempt("create an execution context", || unsafe {
            Compiler::parts(&shared.lock(), &shared.kernels)
        })?;
        let (config, parts) = (parts.0.as_ptr(), Mutex::new(Some(parts)));
        Ok(Some(Arc::new(Compiler { parts, config, engine: engine.clone() })))
    }

    /// # Safety
    /// `engine` is locked, outlives the result, and its device's context is current.
    unsafe fn parts(
        engine: &Loaded,
        kernels: &KernelCache,
    ) -> Result<(Owned<IRuntimeConfig>, Cache)> {
        let (trt, device, plan) = (engine.trt.sys(), engine.device, engine.fingerprint);
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle.iter().rposition(|cache| (cache.plan, cache.device) == (plan, device));
        let used = found.map(|index| idle.remove(index));
        drop(idle);
        // SAFETY: each object is live, and the cache copies the bytes.
        unsafe {
            let config = Owned::new(trt, trt.ICudaEngine_createRuntimeConfig(engine.as_ptr())?)?;
            let cache = if let Some(cache) = used {
                kernels.offer(&cache.bytes);
                cache
            } else {
                let object = trt.IRuntimeConfig_createRuntimeCache(config.as_ptr())?;
                let (object, mut saved) = (Owned::new(trt, object)?, kernels.bytes());
                let read =
                    || trt.IRuntimeCache_deserialize(object.as_ptr(), saved.as_ptr(), saved.len());
                if !saved.is_empty() && !watch_quietly(read).0? {
                    // They are for another driver. Those compiled now take their place.
                    saved.clear();
                }
                let (known, bytes) = Default::default();
                Cache { object, device, plan, known, bytes, is_ahead: false }
            };
            let parts = (config, cache);
            let (config, cache) = (parts.0.as_ptr(), parts.1.object.as_ptr());
            accepted(trt.IRuntimeConfig_setRuntimeCache(config, cache)?)?;
            // By default a new shape runs slow kernels until its own are compiled in the
            // background. A graph captured meanwhile would replay the slow ones for ever.
            let eager = trt.value("DynamicShapesKernelSpecializationStrategy::kEAGER")?;
            trt.IRuntimeConfig_setDynamicShapesKernelSpecializationStrategy(config, eager)?;
            Ok(parts)
        }
    }

    pub(super) fn config(&self) -> *mut IRuntimeConfig {
        self.config
    }

    fn with_cache(&self, action: impl FnOnce(&mut Cache)) {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, cache)) = &mut *parts {
            action(cache);
        }
    }

    /// Takes note of work that may need kernels of its own.
    pub fn expect(&self, work: impl Hash) {
        let work = hash(work);
        self.with_cache(|cache| {
            // `insert` may allocate even for what is there, and a warm run must not.
            if !cache.known.contains(&work) {
                cache.is_ahead = cache.known.insert(work);
            }
        });
    }

    /// Offers the engine's kernel cache what was compiled. No execution context is being enqueued.
    pub fn save(&self) {
        let shared = &self.engine.0;
        let (_current, _no_captures) = (shared.device.enter(), hold_off_captures());
        let (trt, _loaded) = (shared.trt.sys(), shared.lock());
        self.with_cache(|cache| {
            if !std::mem::take(&mut cache.is_ahead) {
                return;
            }
            // SAFETY: the cache is live, and returns a new object.
            let written = unsafe {
                trt.IRuntimeCache_serialize(cache.object.as_ptr())
                    .and_then(|it| Owned::new(trt, it))
            };
            if let Some(bytes) = written.as_ref().ok().and_then(|written| written.bytes().ok()) {
                shared.kernels.offer(bytes);
                cache.bytes = bytes.to_vec();
            }
        });
    }
}

impl Drop for Compiler {
    /// Keeps the cache for a later context.
    fn drop(&mut self) {
        self.save();
        let parts = self.parts.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        let Some((config, cache)) = parts else { return };
        let (_current, _no_captures) = (self.engine.0.device.enter(), hold_off_captures());
        let _loaded = self.engine.0.lock();
        drop(config);
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(cache);
        let size = |cache: &Cache| cache.bytes.len().max(LEAST_CACHE_BYTES);
        while idle.len() > 1 && idle.iter().map(size).sum::<usize>() > MOST_IDLE_BYTES {
            let oldest = idle.remove(0);
            let _current = oldest.device.enter();
            drop(oldest);
        }
    }
}
