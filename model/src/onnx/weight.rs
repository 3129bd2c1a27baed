//! The data of constant tensors.

use bytes::Bytes;

use super::{Node, Packed, Weight};
use crate::wire::varint;
use crate::{DataType, Error, Result, Tensor};

/// Lets `Bytes` share a tensor's memory.
struct Shared(Tensor);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Weight {
    pub(crate) fn new(name: &str, data_type: DataType, shape: &[usize], data: Bytes) -> Self {
        Self {
            name: name.to_owned(),
            type_code: data_type.code(),
            dims: shape.iter().map(|&dim| dim as i64).collect(),
            raw_data: Some(data),
            ..Self::default()
        }
    }

    pub(crate) fn from_tensor(name: &str, tensor: Tensor) -> Self {
        let data = Bytes::from_owner(Shared(tensor.clone()));
        Self::new(name, tensor.data_type(), tensor.shape(), data)
    }

    pub(crate) fn data_type(&self) -> DataType {
        DataType::from_code(self.type_code)
    }

    pub(crate) fn shape(&self) -> Result<Vec<usize>> {
        let dims = self.dims.iter().map(|&dim| usize::try_from(dim));
        dims.collect::<Result<_, _>>().map_err(|_| self.invalid("has a negative dimension"))
    }

    /// The size that its type and shape call for.
    pub(crate) fn byte_len(&self) -> Option<usize> {
        self.data_type().bytes_for(&self.shape().ok()?)
    }

    /// The elements' little-endian bytes, whichever field holds them, checked against the shape.
    pub(crate) fn data(&self) -> Result<Bytes> {
        let (data_type, shape) = (self.data_type(), self.shape()?);
        let data = match (&self.raw_data, data_type) {
            (Some(raw), _) if !raw.is_empty() => raw.clone(),
            (_, DataType::F32) => self.float_data.0.clone(),
            (_, DataType::F64) => self.double_data.0.clone(),
            (_, DataType::I64) => self.unpack(&self.int64_data)?,
            (_, DataType::U32 | DataType::U64) => self.unpack(&self.uint64_data)?,
            _ => self.unpack(&self.int32_data)?,
        };
        if data_type.bytes_for(&shape) != Some(data.len()) {
            let size = data.len();
            return Err(self.invalid(&format!("is {data_type} {shape:?} but holds {size} bytes")));
        }
        Ok(data)
    }

    /// Replaces the elements, and keeps the name and metadata.
    pub(crate) fn set_data(&mut self, data_type: DataType, data: Option<Bytes>) {
        let Self { name, dims, rest, .. } = std::mem::take(self);
        let type_code = data_type.code();
        *self = Self { name, dims, rest, type_code, raw_data: data, ..Self::default() };
    }

    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.data_type(), self.shape()?, &self.data()?)
    }

    fn unpack(&self, packed: &Packed) -> Result<Bytes> {
        // Each number of a 4-bit type holds a byte of two elements.
        let size = self.data_type().size().unwrap_or(1);
        let (mut input, mut data) = (&packed.0[..], Vec::new());
        while !input.is_empty() {
            let number = varint(&mut input).map_err(|_| self.invalid("holds a damaged number"))?;
            data.extend_from_slice(&number.to_le_bytes()[..size]);
        }
        Ok(data.into())
    }

    fn invalid(&self, reason: &str) -> Error {
        Error::InvalidTensor(format!("{:?} {reason}", self.name))
    }
}

impl Node {
    /// The value of a `Constant` node under its output's name, unless it is sparse or text.
    pub(crate) fn constant(&self) -> Option<Weight> {
        let attribute = self.attributes.first().filter(|_| self.standard_op() == "Constant")?;
        let name = self.outputs.first().filter(|_| attribute.reference.is_empty())?;
        let tensor = match attribute.name.as_str() {
            "value" => {
                return Some(Weight { name: name.clone(), ..*attribute.tensor.clone()? });
            }
            "value_float" => Tensor::scalar(attribute.float.unwrap_or(0.0)),
            "value_int" => Tensor::scalar(attribute.int.unwrap_or(0)),
            "value_floats" => Tensor::vector(attribute.floats.clone()),
            "value_ints" => Tensor::vector(attribute.ints.clone()),
            _ => return None,
        };
        Some(Weight::from_tensor(name, tensor))
    }
}
