//! Cameras, video files and streams for [`nvinfer`], through the machine's own GStreamer. That is
//! loaded at run time, so building needs no SDK.
//!
//! ```no_run
//! use nvinfer::vision::Detector;
//! use nvinfer_video::{Sink, Source};
//!
//! # fn run(engine: nvinfer::Engine) -> nvinfer_video::Result<()> {
//! let mut detector = Detector::new(&engine)?;
//! let (mut overlay, mut sink) = (detector.overlay()?, Sink::open("out.mp4")?);
//! detector.detect_all(Source::open("rtsp://camera/1")?, |frame, objects| {
//!     sink.write_at(overlay.draw(&frame, &objects)?, frame.time())
//! })?;
//! sink.finish()
//! # }
//! ```
//!
//! A [`Source`] lists the addresses that can be read, and a [`Sink`] those that can be written. Lost
//! streams are reported to the [`log`](https://docs.rs/log) crate.

mod address;
mod codec;
mod error;
mod frame;
mod gst;
mod mix;
mod sink;
mod source;

pub use address::hide_passwords;
pub use codec::Codec;
pub use error::{Error, Result};
pub use frame::VideoFrame;
pub use mix::{Control, Keep, Mix};
pub use sink::{Sink, SinkOptions};
pub use source::{Flip, Source, SourceOptions};
