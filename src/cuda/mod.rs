//! The little of CUDA that running an engine needs, limited to what CUDA 10.2 has.

mod buffer;
mod device;
pub(crate) mod driver;
mod graph;
mod kernel;
mod memory;
mod nan;
mod stream;

pub use buffer::DeviceBuffer;
pub use device::Device;
#[cfg(feature = "model")]
pub(crate) use device::keeping_context;
pub(crate) use graph::{Graph, hold_off_captures};
pub(crate) use kernel::{Kernel, Module, ptx};
pub(crate) use memory::{DeviceMemory, PinnedMemory};
pub(crate) use nan::{Float, NanScan};
pub(crate) use stream::{Event, Stream, StreamRef};
