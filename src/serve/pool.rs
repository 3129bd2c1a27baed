//! A fixed set of contexts, lent to one caller at a time.

use std::fmt;
use std::ops::{Deref, DerefMut};

use nvinfer_model::Tensor;

use super::workers::{Lease, Pending, Workers};
use crate::engine::Engine;
use crate::error::{Error, Result, invalid};
use crate::run::Context;

/// A fixed number of contexts, each of which serves one caller at a time. It is `Send + Sync`.
///
/// A thread borrows a context, and a task awaits a run on the pool's own threads:
///
/// ```no_run
/// # use nvinfer::{Engine, Pool, Tensor};
/// # async fn serve(engine: &Engine, image: Tensor) -> nvinfer::Result<()> {
/// let pool = Pool::new(engine, 4)?;
/// let best: f32 = pool.get().run([("image", &image)])?.get("score")?[0];
/// let outputs = pool.run([("image", image)]).await?;
/// # Ok(()) }
/// ```
///
/// Dropping it waits for the work that is still awaited.
pub struct Pool {
    workers: Workers<Context>,
}

impl Pool {
    /// `size` contexts of `engine`, which can run side by side.
    pub fn new(engine: &Engine, size: usize) -> Result<Self> {
        Pool::from_contexts((0..size).map(|_| engine.context()).collect::<Result<Vec<_>>>()?)
    }

    /// Contexts that were set up or warmed up already, or that are on several GPUs.
    pub fn from_contexts(contexts: impl IntoIterator<Item = Context>) -> Result<Self> {
        let contexts = Vec::from_iter(contexts);
        let unusable = |reason| Error::InvalidOption { option: "pool", reason };
        if contexts.is_empty() {
            return Err(unusable("it needs at least one context".into()));
        }
        let workers = Workers::new(contexts);
        Ok(Pool { workers: workers.map_err(|error| unusable(format!("no thread: {error}")))? })
    }

    /// Calls [`Context::allow_nan`] on each context, after the work that is queued.
    pub fn allow_nan(&mut self, allow: bool) {
        // All are held at once, so that none comes twice.
        let mut all = Vec::from_iter((0..self.size()).map(|_| self.get()));
        all.iter_mut().for_each(|context| context.allow_nan(allow));
    }

    /// Lets this many runs and spawned closures be queued. The default is 1024. Later ones wait for
    /// room, or [are refused](Pending::fail_if_full).
    pub fn set_queue_capacity(&mut self, capacity: usize) -> Result<()> {
        if capacity == 0 {
            return invalid("set_queue_capacity", "it must be at least 1");
        }
        self.workers.set_capacity(capacity);
        Ok(())
    }

    /// The number of contexts.
    pub fn size(&self) -> usize {
        self.workers.len()
    }

    /// Waits for a context, in turn with other threads and with spawned work. It goes back when the
    /// result is dropped, with any setting that was changed on it.
    pub fn get(&self) -> PooledContext<'_> {
        PooledContext(self.workers.lease())
    }

    /// A context, if one is free now.
    pub fn try_get(&self) -> Option<PooledContext<'_>> {
        self.workers.try_lease().map(PooledContext)
    }

    /// Queues a run, and gives a future for a copy of its outputs.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
    ) -> Pending<Result<Vec<(String, Tensor)>>> {
        let inputs = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor));
        let inputs: Vec<(String, Tensor)> = inputs.collect();
        self.spawn(move |context| {
            context.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?.to_tensors()
        })
    }

    /// Queues `work`, for the next free context. It owns its buffers, so the future can be dropped
    /// or forgotten at any time:
    ///
    /// ```compile_fail,E0373
    /// # fn serve(pool: &nvinfer::Pool) {
    /// let pixels = vec![0f32; 784];
    /// let _run = pool.spawn(|context| context.run([("data", &pixels)]).is_ok());
    /// # }
    /// ```
    ///
    /// ```no_run
    /// # fn serve(pool: &nvinfer::Pool) {
    /// let pixels = vec![0f32; 784];
    /// let _run = pool.spawn(move |context| context.run([("data", &pixels)]).is_ok());
    /// # }
    /// ```
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Context) -> T + Send + 'static,
    ) -> Pending<T> {
        self.workers.spawn(work)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// A [`Context`] that is borrowed from a [`Pool`].
pub struct PooledContext<'a>(Lease<'a, Context>);

impl Deref for PooledContext<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl DerefMut for PooledContext<'_> {
    fn deref_mut(&mut self) -> &mut Context {
        &mut self.0
    }
}

impl fmt::Debug for PooledContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
