//! The types that hold a frame, and the items of a stream.

use super::Frame;
use crate::error::{Error, Result};

/// Anything that holds a frame: a [`Frame`], an [`Image`](crate::vision::Image), a reference to one, a
/// pair of your own tag and one, or a type of yours.
pub trait AsFrame {
    /// Borrows the frame.
    fn as_frame(&self) -> Frame<'_>;

    /// Which of several cameras or files it is from. Objects are tracked for each apart.
    fn source_index(&self) -> usize {
        0
    }
}

/// An item of a stream: a frame, or a `Result` of one, whose error ends the stream.
pub trait TryFrame {
    /// What holds the frame.
    type Frame: AsFrame;
    /// Why there may be none.
    type Error;

    /// Gives the frame or the error.
    fn try_frame(self) -> Result<Self::Frame, Self::Error>;
}

impl<T: AsFrame> TryFrame for T {
    type Frame = T;
    type Error = Error;

    fn try_frame(self) -> Result<T> {
        Ok(self)
    }
}

impl<T: AsFrame, E> TryFrame for Result<T, E> {
    type Frame = T;
    type Error = E;

    fn try_frame(self) -> Self {
        self
    }
}

impl AsFrame for Frame<'_> {
    fn as_frame(&self) -> Frame<'_> {
        *self
    }
}

impl<T: AsFrame + ?Sized> AsFrame for &T {
    fn as_frame(&self) -> Frame<'_> {
        T::as_frame(self)
    }

    fn source_index(&self) -> usize {
        T::source_index(self)
    }
}

impl<Tag, T: AsFrame> AsFrame for (Tag, T) {
    fn as_frame(&self) -> Frame<'_> {
        self.1.as_frame()
    }

    fn source_index(&self) -> usize {
        self.1.source_index()
    }
}
