//! Serving: contexts that many threads or tasks share.

mod pool;
mod workers;

pub use pool::{Pool, PooledContext};
pub use workers::Pending;
