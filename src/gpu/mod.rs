//! The little of CUDA that running an engine needs, limited to what CUDA 10.2 has.

#[cfg(feature = "ndarray")]
mod arrays;
mod buffer;
pub(crate) mod copy;
mod device;
pub(crate) mod driver;
mod event;
mod graph;
mod kernel;
mod memory;
mod nan;
pub(crate) mod nvtx;
mod pinned;
mod stream;
mod views;
mod wakeup;

pub use buffer::DeviceBuffer;
pub(crate) use buffer::normalise;
pub use device::Device;
#[cfg(feature = "model")]
pub(crate) use device::keeping_context;
pub use event::Event;
pub(crate) use graph::{Graph, hold_off_captures};
pub(crate) use kernel::{Kernel, Module, ptx};
pub(crate) use memory::{DeviceMemory, PinnedMemory, Staging};
pub(crate) use nan::{Float, NanScan};
pub use pinned::PinnedBuffer;
pub use stream::Stream;
pub(crate) use stream::StreamRef;
pub(crate) use views::{Buffer, Layout, Place};
pub use views::{Input, Output};
pub(crate) use wakeup::Wakeup;
