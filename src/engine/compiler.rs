//! What TensorRT-RTX compiles a context's kernels with.
//!
//! RTX 1.6 loses 150 KB each time that a runtime cache is serialised or deserialised. So a cache
//! outlives its context, serves the next one of the same plan, and is serialised only after work
//! that is new to it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use nvinfer_sys::{IRuntimeCache, IRuntimeConfig, Owned, watch_quietly};

use super::Loaded;
use super::kernels::KernelCache;
use crate::error::accepted;
use crate::{Device, Result, TensorRt};

/// The caches that no context has, from the longest unused on.
static IDLE: Mutex<Vec<Cache>> = Mutex::new(Vec::new());

/// The most that they may hold in all.
const MOST_IDLE_BYTES: usize = 32 << 20;
/// The least that one counts for.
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

/// Tells plans apart without reading them whole. Two that it confuses just share a cache, which
/// knows each kernel by what it computes.
pub(super) fn fingerprint(trt: TensorRt, plan: &[u8]) -> u64 {
    const END: usize = 1 << 16;
    let ends = [&plan[..plan.len().min(END)], &plan[plan.len().saturating_sub(END)..]];
    hash((trt.path(), plan.len(), ends))
}

/// It must outlive the context that is made with it, and be given to [`Compiler::retire`].
pub(super) struct Compiler {
    trt: TensorRt,
    /// Before the cache, which it points to.
    config: Owned<IRuntimeConfig>,
    cache: Cache,
}

impl Compiler {
    /// # Safety
    /// `engine` is locked, outlives the result, and its device's context is current.
    pub unsafe fn new(engine: &Loaded, kernels: &KernelCache) -> Result<Self> {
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
            let this = Compiler { trt: engine.trt, config, cache };
            let config = this.config();
            accepted(trt.IRuntimeConfig_setRuntimeCache(config, this.cache.object.as_ptr())?)?;
            // By default a new shape runs slow kernels until its own are compiled in the
            // background. A graph captured meanwhile would replay the slow ones for ever.
            let eager = trt.value("DynamicShapesKernelSpecializationStrategy::kEAGER")?;
            trt.IRuntimeConfig_setDynamicShapesKernelSpecializationStrategy(config, eager)?;
            Ok(this)
        }
    }

    pub fn config(&self) -> *mut IRuntimeConfig {
        self.config.as_ptr()
    }

    /// Takes note of work that may need kernels of its own.
    pub fn expect(&mut self, work: impl Hash) {
        let work = hash(work);
        // `insert` may allocate even for what is there, and a warm run must not.
        if !self.cache.known.contains(&work) {
            self.cache.is_ahead = self.cache.known.insert(work);
        }
    }

    /// Offers `kernels` what was compiled. The context is idle.
    pub fn save(&mut self, kernels: &KernelCache) {
        if !std::mem::take(&mut self.cache.is_ahead) {
            return;
        }
        let (trt, cache) = (self.trt.sys(), self.cache.object.as_ptr());
        // SAFETY: the cache is live, and returns a new object.
        let written =
            unsafe { trt.IRuntimeCache_serialize(cache).and_then(|bytes| Owned::new(trt, bytes)) };
        if let Some(bytes) = written.as_ref().ok().and_then(|written| written.bytes().ok()) {
            kernels.offer(bytes);
            self.cache.bytes = bytes.to_vec();
        }
    }

    /// Keeps the cache for a later context. Its own is gone.
    pub fn retire(self) {
        let Compiler { config, cache, .. } = self;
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
