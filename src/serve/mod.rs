//! Serving: contexts that many threads or tasks share.

mod batcher;
mod pool;
mod workers;

use std::{io, thread};

pub use batcher::{Axis, Batcher, BatcherBuilder, BatcherStats, Call};
pub use pool::{Pool, PooledContext};
pub use workers::Pending;

/// How many requests are queued before a caller has to wait for room.
const DEFAULT_CAPACITY: usize = 1024;

/// A thread with the stack of a main thread, so that work which runs there runs here too.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name(name.into()).stack_size(8 << 20).spawn(work)
}
