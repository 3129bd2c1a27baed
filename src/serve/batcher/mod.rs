//! Joining requests into batches.

mod batch;
mod call;
mod lane;
mod layout;
mod options;
mod queue;
mod scheduler;
mod stats;
#[cfg(test)]
mod tests;

use std::fmt;

pub use call::Call;
use nvinfer_model::Tensor;
pub use options::{Axis, BatcherBuilder};
use scheduler::Workers;
pub use stats::BatcherStats;

use crate::engine::Engine;

/// Joins the requests of many threads and tasks into batches, and gives each its own rows back. It is
/// `Send + Sync`, and needs no particular executor.
///
/// ```no_run
/// # use nvinfer::{Batcher, Engine, Tensor};
/// # async fn serve(engine: &Engine, ids: Tensor, mask: Tensor) -> nvinfer::Result<()> {
/// let batcher = Batcher::new(engine).pad("sequence", 0).build()?;
/// let outputs = batcher.run([("input_ids", ids), ("attention_mask", mask)]).await?;
/// # Ok(()) }
/// ```
///
/// A free context takes whatever is queued, so a lone request waits for nothing, and batches grow
/// with the load. Dropping the batcher waits for the requests in its queue; later ones end in
/// [`Error::Closed`](crate::Error::Closed).
///
/// See the manual's page on [serving](manual/serving/index.html).
pub struct Batcher {
    workers: Workers,
}

impl Batcher {
    /// The options for a batcher of `engine`, whose inputs and outputs all start with the batch.
    #[allow(clippy::new_ret_no_self, reason = "building takes seconds, and is a step of its own")]
    pub fn new(engine: &Engine) -> BatcherBuilder {
        BatcherBuilder::new(engine)
    }

    /// A request with these inputs, each of which starts with the request's own number of rows. One
    /// with more rows than the engine's batch is split.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Call {
        let inputs = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor));
        Call::new(self.workers.scheduler.clone(), inputs.collect())
    }

    /// The length of the queue, and the batch sizes, padding and waiting times so far.
    pub fn stats(&self) -> BatcherStats {
        self.workers.scheduler.stats()
    }
}

impl fmt::Debug for Batcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = &self.workers.scheduler.layout;
        let mut fields = f.debug_struct("Batcher");
        fields.field("batch_sizes", &layout.batch_sizes).field("lengths", &layout.lengths).finish()
    }
}
