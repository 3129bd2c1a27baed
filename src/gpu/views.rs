//! What a caller can pass as an input or an output.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice,
    PinnedHostSlice, ValidAsZeroBits,
};
use nvinfer_model::{DataType, Element, Tensor};

use super::driver::{CUcontext, CUdeviceptr, CUstream};
use super::{DeviceBuffer, PinnedBuffer, Stream};
use crate::shape::Shape;

/// A caller's buffer, without its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub data_type: DataType,
    pub len: usize,
    pub place: Place,
    pub layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "ndarray"), allow(dead_code))]
pub(crate) enum Layout {
    Flat,
    /// An array for an output, which must have its shape. `None` has more axes than any output.
    Exactly(Option<Shape>),
    /// An array that is not in row-major order.
    Scattered,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Host(*mut u8),
    /// Page-locked host memory, with the context that allocated it.
    Pinned(*mut u8, #[cfg_attr(not(feature = "vision"), allow(dead_code))] CUcontext),
    Device {
        address: CUdeviceptr,
        context: CUcontext,
        /// The stream on which earlier work on the buffer may still be under way.
        stream: Option<CUstream>,
    },
}

impl Buffer {
    fn new(data_type: DataType, len: usize, place: Place) -> Self {
        Buffer { data_type, len, place, layout: Layout::Flat }
    }

    fn pinned<T: Element>(start: *const T, len: usize, context: CUcontext) -> Self {
        Buffer::new(T::TYPE, len, Place::Pinned(start.cast_mut().cast(), context))
    }

    fn host<T: Element>(start: *const T, len: usize) -> Self {
        Buffer::new(T::TYPE, len, Place::Host(start.cast_mut().cast()))
    }

    #[cfg(feature = "ndarray")]
    pub(super) fn scattered(data_type: DataType) -> Self {
        let empty = Buffer::new(data_type, 0, Place::Host(std::ptr::dangling_mut()));
        Buffer { layout: Layout::Scattered, ..empty }
    }

    fn own<T: Element>(buffer: &DeviceBuffer<T>, start: usize, len: usize) -> Self {
        let address = buffer.address() + (start * size_of::<T>()) as CUdeviceptr;
        let (context, stream) =
            (buffer.device().context(), buffer.pending.as_ref().map(Stream::as_raw));
        Buffer::new(T::TYPE, len, Place::Device { address, context, stream })
    }

    fn cudarc<T: Element>(address: CUdeviceptr, len: usize, stream: &CudaStream) -> Self {
        let (context, stream) = (stream.context().cu_ctx(), Some(stream.cu_stream()));
        Buffer::new(T::TYPE, len, Place::Device { address, context, stream })
    }

    /// A buffer of bytes as one of `data_type`. Any other is left as it is.
    pub fn holding(self, data_type: DataType) -> Self {
        let len = match data_type.size() {
            _ if self.data_type != DataType::U8 => return self,
            Some(size) => self.len / size,
            None => self.len * 2,
        };
        Buffer { data_type, len, ..self }
    }
}

/// The data for an input, borrowed for the run.
///
/// It comes, through `From`, from a reference to a slice, array, `Vec`, `Arc<[T]>`, [`Tensor`] or
/// `Image`; to a [`DeviceBuffer`] or a [`PinnedBuffer`]; to cudarc's slices, views and pinned
/// slices; or to ndarray's arrays. Naming this type is needed only to give a shape, or to mix kinds of buffer in one call:
///
/// ```no_run
/// # use nvinfer::Input;
/// # fn run(context: &mut nvinfer::Context, pixels: &[f32], ids: &[i32]) -> nvinfer::Result<()> {
/// let image = Input::from(pixels).with_shape(&[1, 3, 480, 640]);
/// context.run([("image", image), ("ids", ids.into())])?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(crate) buffer: Buffer,
    pub(crate) shape: Option<&'a [usize]>,
}

impl<'a> Input<'a> {
    pub(super) fn new(buffer: Buffer) -> Self {
        Input { buffer, shape: None }
    }

    /// Gives the shape. Without it, the shape follows from the length, which works where at most
    /// one axis is dynamic.
    #[must_use]
    pub fn with_shape(self, shape: &'a [usize]) -> Self {
        Input { shape: Some(shape), ..self }
    }
}

/// A buffer for an output, borrowed for the run. It may be longer than the output.
///
/// It comes, through `From`, from a mutable slice, array, `Vec`, [`DeviceBuffer`] or [`PinnedBuffer`];
/// from cudarc's `CudaSlice`, `CudaViewMut` or pinned slice; or from an ndarray array of the output's shape.
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) buffer: Buffer,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Output<'a> {
    pub(super) fn new(buffer: Buffer) -> Self {
        Output { buffer, borrow: PhantomData }
    }
}

macro_rules! host_buffers {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<'a, T: Element, $($generics)*> From<&'a $type> for Input<'a> {
            fn from(values: &'a $type) -> Self {
                Input::new(Buffer::host(values.as_ptr(), values.len()))
            }
        }

        impl<'a, T: Element, $($generics)*> From<&'a mut $type> for Output<'a> {
            fn from(values: &'a mut $type) -> Self {
                let len = values.len();
                Output::new(Buffer::host(values.as_mut_ptr(), len))
            }
        }
    )*};
}

host_buffers!([] [T], [] Vec<T>, [const N: usize] [T; N]);

impl<'a, T: Element> From<&'a Arc<[T]>> for Input<'a> {
    fn from(values: &'a Arc<[T]>) -> Self {
        Input::from(&**values)
    }
}

impl<'a, T: Element> From<&'a PinnedBuffer<T>> for Input<'a> {
    fn from(values: &'a PinnedBuffer<T>) -> Self {
        Input::new(Buffer::pinned(values.as_ptr(), values.len(), values.device().context()))
    }
}

impl<'a, T: Element> From<&'a mut PinnedBuffer<T>> for Output<'a> {
    fn from(values: &'a mut PinnedBuffer<T>) -> Self {
        let (len, context) = (values.len(), values.device().context());
        Output::new(Buffer::pinned(values.as_mut_ptr(), len, context))
    }
}

// cudarc waits for its own work on the slice. It fails only if the GPU has, and the run is then
// refused for an empty buffer.
impl<'a, T: Element + ValidAsZeroBits> From<&'a PinnedHostSlice<T>> for Input<'a> {
    fn from(pinned: &'a PinnedHostSlice<T>) -> Self {
        let values = pinned.as_slice().unwrap_or_default();
        Input::new(Buffer::pinned(values.as_ptr(), values.len(), pinned.context().cu_ctx()))
    }
}

impl<'a, T: Element + ValidAsZeroBits> From<&'a mut PinnedHostSlice<T>> for Output<'a> {
    fn from(pinned: &'a mut PinnedHostSlice<T>) -> Self {
        let context = pinned.context().cu_ctx();
        let values = pinned.as_mut_slice().unwrap_or_default();
        let len = values.len();
        Output::new(Buffer::pinned(values.as_mut_ptr(), len, context))
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        let place = Place::Host(tensor.as_bytes().as_ptr().cast_mut());
        Input::new(Buffer::new(tensor.data_type(), tensor.len(), place)).with_shape(tensor.shape())
    }
}

impl<'a, T: Element> From<&'a DeviceBuffer<T>> for Input<'a> {
    fn from(buffer: &'a DeviceBuffer<T>) -> Self {
        Input::new(Buffer::own(buffer, 0, buffer.len()))
    }
}

impl<'a, T: Element> From<&'a mut DeviceBuffer<T>> for Output<'a> {
    fn from(buffer: &'a mut DeviceBuffer<T>) -> Self {
        Output::new(Buffer::own(buffer, 0, buffer.len()))
    }
}

impl<T: Element> DeviceBuffer<T> {
    /// Part of the buffer as an input, or `None` if `range` is not within it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Option<Input<'_>> {
        self.part(range).map(Input::new)
    }

    /// Part of the buffer as an output, or `None` if `range` is not within it.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Option<Output<'_>> {
        self.part(range).map(Output::new)
    }

    fn part(&self, range: impl RangeBounds<usize>) -> Option<Buffer> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let len = end.checked_sub(start).filter(|_| end <= self.len())?;
        Some(Buffer::own(self, start, len))
    }
}

// Asking cudarc for an address makes the buffer's own stream wait for all other work on it, and the
// run waits for that stream. The guard would record when our use ends. It has ended by the time a
// borrow does, and `Bindings` record it themselves.
//
// These are not written over cudarc's traits, which anybody can implement with any address.
macro_rules! cudarc_buffers {
    (inputs: $($input:ty),*; outputs: $($output:ty),*) => {
        $(impl<'a, T: Element> From<&'a $input> for Input<'a> {
            fn from(buffer: &'a $input) -> Self {
                let stream = DeviceSlice::stream(buffer);
                let (address, guard) = buffer.device_ptr(stream);
                std::mem::forget(guard);
                Input::new(Buffer::cudarc::<T>(address, buffer.len(), stream))
            }
        })*

        $(impl<'a, T: Element> From<&'a mut $output> for Output<'a> {
            fn from(buffer: &'a mut $output) -> Self {
                let stream = DeviceSlice::stream(buffer).clone();
                let (address, guard) = buffer.device_ptr_mut(&stream);
                std::mem::forget(guard);
                Output::new(Buffer::cudarc::<T>(address, buffer.len(), &stream))
            }
        })*
    };
}

cudarc_buffers! {
    inputs: CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>;
    outputs: CudaSlice<T>, CudaViewMut<'_, T>
}
