//! What a batcher has done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::batch::Batch;

/// A [`Batcher`](super::Batcher)'s counts since it was built. A request that is split counts once for
/// each batch that it is in.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct BatcherStats {
    /// The requests in the queue now.
    pub queued: usize,
    /// The requests that went into a batch.
    pub requests: u64,
    /// Those that left the queue without running, since they were cancelled or late.
    pub dropped: u64,
    /// Those that were refused at once, since the queue was full.
    pub refused: u64,
    /// How many batches ran with each number of real rows.
    pub batch_sizes: BTreeMap<usize, u64>,
    /// Rows times length, of the requests themselves.
    pub real_positions: u64,
    /// The same of the batches that ran, with their padding.
    pub padded_positions: u64,
    /// The sum of the times from the queue to a batch.
    pub total_wait: Duration,
    /// The longest of those.
    pub longest_wait: Duration,
}

impl BatcherStats {
    /// The share of the engine's work that was padding, from 0 to 1.
    pub fn padding(&self) -> f64 {
        (self.padded_positions - self.real_positions) as f64 / self.padded_positions.max(1) as f64
    }

    /// The mean time from the queue to a batch.
    pub fn mean_wait(&self) -> Duration {
        self.total_wait.div_f64(self.requests.max(1) as f64)
    }

    pub(super) fn count(&mut self, batch: &Batch, now: Instant) {
        *self.batch_sizes.entry(batch.rows()).or_default() += 1;
        self.padded_positions += (batch.size * batch.length.max(1)) as u64;
        for part in &batch.parts {
            let wait = now.saturating_duration_since(part.queued);
            self.requests += 1;
            self.real_positions += (part.rows.len() * part.request.length.max(1)) as u64;
            self.total_wait = self.total_wait.saturating_add(wait);
            self.longest_wait = self.longest_wait.max(wait);
        }
    }
}
