//! The buffers that bindings can own.

use std::any::Any;

use cudarc::driver::{CudaSlice, DevicePtrMut, PinnedHostSlice, ValidAsZeroBits};
use nvinfer_model::Element;

use crate::error::Result;
use crate::gpu::{DeviceBuffer, Event, Output, PinnedBuffer, Stream, StreamRef};

/// A buffer that [`Bindings::bind`](super::Bindings::bind) takes: a [`DeviceBuffer`], a
/// [`PinnedBuffer`], or cudarc's `CudaSlice` or `PinnedHostSlice`.
pub trait OwnedBuffer: sealed::Sealed + Any + Send + Sync {}

impl<B: sealed::Sealed + Any + Send + Sync> OwnedBuffer for B {}

mod sealed {
    use super::*;

    pub trait Sealed {
        /// Its memory, which does not move with it.
        fn view(&mut self) -> Output<'_>;

        /// Makes whatever its owner does next wait for the work that `stream` holds now. The device's
        /// context is current. A buffer on the host is only given back after that work.
        fn order_after(&mut self, _stream: &Stream, _spare: &Event) -> Result<()> {
            Ok(())
        }
    }
}

impl<T: Element> sealed::Sealed for DeviceBuffer<T> {
    fn view(&mut self) -> Output<'_> {
        self.into()
    }

    fn order_after(&mut self, stream: &Stream, _: &Event) -> Result<()> {
        self.pending = Some(stream.clone());
        Ok(())
    }
}

impl<T: Element> sealed::Sealed for CudaSlice<T> {
    fn view(&mut self) -> Output<'_> {
        self.into()
    }

    fn order_after(&mut self, stream: &Stream, spare: &Event) -> Result<()> {
        let own = self.stream().clone();
        StreamRef { device: stream.device(), handle: own.cu_stream() }
            .follow(stream.get(), spare)?;
        // cudarc records a write as this is dropped, which its other streams then wait for.
        drop(self.device_ptr_mut(&own));
        Ok(())
    }
}

impl<T: Element> sealed::Sealed for PinnedBuffer<T> {
    fn view(&mut self) -> Output<'_> {
        self.into()
    }
}

impl<T: Element + ValidAsZeroBits> sealed::Sealed for PinnedHostSlice<T> {
    fn view(&mut self) -> Output<'_> {
        self.into()
    }
}
