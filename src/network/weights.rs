//! Weights, which TensorRT does not copy until it builds.

use std::{fmt, ptr};

use nvinfer_model::{DataType, Element, Tensor};
use nvinfer_sys as sys;

use super::Network;
use super::call::Argument;
use crate::error::{Result, invalid};

/// A layer's weights: a [`Tensor`], which the network keeps, or a slice that outlives the build.
#[derive(Clone)]
pub struct Weights<'w>(Storage<'w>);

#[derive(Clone)]
enum Storage<'w> {
    Owned(Tensor),
    Borrowed { data_type: DataType, shape: Vec<usize>, bytes: &'w [u8] },
}

impl<'w> Weights<'w> {
    /// Uses `values` where they are. Fails unless they fill `shape` exactly.
    pub fn borrowed<T: Element>(shape: impl Into<Vec<usize>>, values: &'w [T]) -> Result<Self> {
        let (shape, bytes) = (shape.into(), bytemuck::cast_slice(values));
        if T::TYPE.bytes_for(&shape) != Some(bytes.len()) {
            return invalid(
                "weights",
                format!("{} values do not fit shape {shape:?}", values.len()),
            );
        }
        Ok(Weights(Storage::Borrowed { data_type: T::TYPE, shape, bytes }))
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.parts().1
    }

    fn parts(&self) -> (DataType, &[usize], &[u8]) {
        match &self.0 {
            Storage::Owned(tensor) => (tensor.data_type(), tensor.shape(), tensor.as_bytes()),
            Storage::Borrowed { data_type, shape, bytes } => (*data_type, shape, bytes),
        }
    }

    /// Empty weights of the same type. TensorRT requires an absent bias to have the kernel's type.
    pub(super) fn none_like(&self) -> Self {
        Weights(Storage::Borrowed { data_type: self.parts().0, shape: vec![0], bytes: &[] })
    }
}

impl From<Tensor> for Weights<'_> {
    fn from(tensor: Tensor) -> Self {
        Weights(Storage::Owned(tensor))
    }
}

/// Shares the tensor's data.
impl From<&Tensor> for Weights<'_> {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} {:?})", self.parts().0, self.shape())
    }
}

impl<'n, 'w> Argument<'n, 'w, sys::Weights> for Weights<'w> {
    fn pass(self, net: &Network<'n, 'w>) -> Result<sys::Weights> {
        let (data_type, shape, bytes) = self.parts();
        net.trace_bytes(bytes);
        let raw = sys::Weights {
            type_: data_type.pass(net)?,
            values: if bytes.is_empty() { ptr::null() } else { bytes.as_ptr() },
            count: shape.iter().product::<usize>().pass(net)?,
        };
        if let Storage::Owned(tensor) = self.0 {
            // Its data is shared, so it stays where it is.
            net.kept.borrow_mut().tensors.push(tensor);
        }
        Ok(raw)
    }
}
