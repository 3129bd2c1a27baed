//! Frames and pictures, and their preprocessing on the CPU. The `vision` module exports these.

pub(crate) mod format;
pub(crate) mod frame;
mod holder;
mod picture;
pub(crate) mod preprocess;
pub(crate) mod recipe;
pub(crate) mod sampling;
pub(crate) mod shapes;

pub use format::{ColourSpace, PixelFormat, Plane};
pub use frame::Frame;
pub use holder::{AsFrame, TryFrame};
pub use picture::Image;
pub use preprocess::{ChannelOrder, Fit, Preprocess, Preset, Resize};
pub use sampling::Mapping;
pub use shapes::Layout;
