//! Frames and pictures, and their preprocessing on the CPU. The `vision` module exports these.

pub(crate) mod format;
pub(crate) mod frame;
mod picture;
pub(crate) mod preprocess;
pub(crate) mod recipe;
pub(crate) mod sampling;
pub(crate) mod shapes;

pub use format::{ColourSpace, PixelFormat, Plane};
pub use frame::{AsFrame, Frame};
pub use picture::Image;
pub use preprocess::{ChannelOrder, Fit, Preprocess, Preset, Resize};
pub use shapes::Layout;
