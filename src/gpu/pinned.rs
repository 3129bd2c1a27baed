//! Typed page-locked memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use nvinfer_model::Element;

use super::{Device, PinnedMemory};
use crate::error::Result;

/// Elements in page-locked host memory, which the GPU copies to and from with no help from the CPU.
/// It is used as a slice.
///
/// Making one is slow, so keep it and fill it again.
pub struct PinnedBuffer<T: Element> {
    memory: PinnedMemory,
    elements: PhantomData<T>,
}

impl<T: Element> PinnedBuffer<T> {
    /// `len` zeros.
    pub fn zeros(device: Device, len: usize) -> Result<Self> {
        let memory = PinnedMemory::new(device, len.saturating_mul(size_of::<T>()))?;
        Ok(PinnedBuffer { memory, elements: PhantomData })
    }

    /// A copy of `values`.
    pub fn from_slice(device: Device, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeros(device, values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }

    /// The GPU that it was made for.
    pub fn device(&self) -> Device {
        self.memory.device()
    }
}

impl<T: Element> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let (start, len) = (self.memory.as_ptr().cast(), self.memory.len() / size_of::<T>());
        // SAFETY: the memory is aligned, and holds zeros or elements that a run has normalised.
        unsafe { std::slice::from_raw_parts(start, len) }
    }
}

impl<T: Element> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr().cast(), self.len()) }
    }
}

impl<T: Element> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer({} of {})", self.len(), T::TYPE)
    }
}
