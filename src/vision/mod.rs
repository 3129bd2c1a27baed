//! Classification, segmentation and detection, on the GPU from a frame's bytes to the answer.
//!
//! A [`Classifier`], a [`Segmenter`] or a [`Detector`] joins an engine to its [`Preprocess`]. It takes
//! one frame at a time, or a stream of them, which it batches and overlaps:
//!
//! ```no_run
//! use nvinfer::vision::{Classifier, Image, Labels, Preset};
//!
//! # fn run(engine: nvinfer::Engine) -> nvinfer::Result<()> {
//! let labels = Labels::open("labels.txt")?;
//! let photos = Image::list("photos")?.into_iter().filter_map(|path| {
//!     let image = Image::open(&path).inspect_err(|error| eprintln!("{error}")).ok()?;
//!     Some((path, image))
//! });
//! Classifier::new(&engine, Preset::Torchvision)?.classify_all(photos, |(path, _), best| {
//!     println!("{}: {}", path.display(), labels.name(best[0].class));
//!     Ok(())
//! })
//! # }
//! ```
//!
//! A [`Frame`] borrows pixels from the host or the GPU, and an [`Image`] owns them. Every kernel has
//! a twin on the CPU, which [`Preprocess::apply`] and `Network::reference` run.

mod assign;
mod classifier;
mod coco;
#[cfg(feature = "reference")]
mod cpu;
mod detect;
#[cfg(feature = "model")]
mod fold;
mod gpu;
mod labels;
mod network;
mod overlay;
mod paint;
mod pipeline;
mod preprocessor;
mod segmenter;
mod track;

pub use classifier::{Classifier, Prediction, Softmax};
pub use coco::{AveragePrecision, CocoScore};
pub use detect::{Detector, DetectorConfig, Family, Keypoint, Mask, Object, Skeleton};
pub use labels::{Labels, Palette};
pub use network::Network;
pub use overlay::{Mark, Overlay};
pub use preprocessor::{Preprocessed, Preprocessor};
pub use segmenter::{Render, Segmentation, Segmenter, Upsample};
pub use track::Tracker;

pub use crate::image::{
    AsFrame, ChannelOrder, ColourSpace, Fit, Frame, Image, Layout, Mapping, PixelFormat, Plane,
    Preprocess, Preset, Resize, TryFrame,
};
