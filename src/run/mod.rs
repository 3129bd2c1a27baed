//! Running engines: contexts, bindings, runs in flight and the graph cache.
//!
//! Nothing here is `pub(crate)`: the rest of the crate runs engines as a user's program does.

#[cfg(feature = "ndarray")]
mod arrays;
mod bindings;
mod capture;
mod choice;
mod context;
mod execution;
mod executions;
mod launcher;
mod nan;
mod outputs;
mod owned;
mod recent;
mod running;
mod scratch;
mod slot;
mod streams;
mod tensors;

pub use bindings::Bindings;
pub use context::Context;
pub use launcher::Launch;
pub use outputs::Outputs;
pub use owned::OwnedBuffer;
pub use running::{RunError, Running};
pub use scratch::Scratch;
