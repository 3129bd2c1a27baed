//! What can go wrong.

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) const INSTALL: &str = "on Debian, Ubuntu and JetPack, `sudo apt install gstreamer1.0-libav \
                                  gstreamer1.0-x gstreamer1.0-plugins-{base,good,bad,ugly}`";

/// Why something failed. No message holds a URL's password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// GStreamer could not be loaded.
    #[error("video needs GStreamer, which cannot be loaded ({reason}): {INSTALL}")]
    #[non_exhaustive]
    NoGStreamer {
        /// What the system's loader or GStreamer said.
        reason: String,
    },
    /// A source cannot be opened, or has failed.
    #[error("cannot read {name}: {reason}")]
    #[non_exhaustive]
    Read {
        /// Its place among the sources, from 0.
        index: usize,
        /// Its address.
        name: String,
        /// What is wrong.
        reason: String,
    },
    /// A sink cannot be opened, or has failed.
    #[error("cannot write {name}: {reason}")]
    #[non_exhaustive]
    Write {
        /// Its address.
        name: String,
        /// What is wrong.
        reason: String,
    },
    /// The user has closed a sink's window.
    #[error("the window was closed")]
    Closed,
    /// An error of the work on a frame.
    #[error(transparent)]
    Inference(#[from] nvinfer::Error),
}

/// A result whose error is a reason, to which the caller adds the address.
pub(crate) type Checked<T> = Result<T, String>;
