//! Constants, and the few ways of moving their elements that folding needs.

use std::rc::Rc;

use half::f16;

use super::size::{self, Size};
use super::{Checked, ensure};
use crate::import::limits;
use crate::{DataType, Tensor};

/// Constants may take this much whatever the file's size...
const BUDGET_BYTES: usize = 64 << 20;
/// ...and this many times the file's size on top.
const BUDGET_PER_BYTE: usize = 16;

/// Bounds the memory and the time that constants cost, since a broadcast or a reference to shared
/// data can ask for any amount in a few bytes.
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn new(file_bytes: usize) -> Self {
        let base = BUDGET_BYTES.min(limits::MAX_GENERATED_BYTES);
        Self(file_bytes.saturating_mul(BUDGET_PER_BYTE).saturating_add(base))
    }

    /// Accounts for a constant that is about to be made or read, and counts its elements.
    pub(super) fn spend(&mut self, shape: &[usize], data_type: DataType) -> Checked<usize> {
        // The one empty constant with a use is an empty list of sizes or axes.
        let count = if shape == [0] { 0 } else { limits::element_count(shape)? };
        let each = if is_float(data_type) { size_of::<f32>() } else { size_of::<Size>() };
        self.0 = self.0.checked_sub(count.saturating_mul(each)).ok_or_else(|| {
            format!(
                "a constant of shape {shape:?} would pass the limit on constants, which is {} MiB \
                 plus {BUDGET_PER_BYTE} times the file's size",
                BUDGET_BYTES >> 20
            )
        })?;
        Ok(count)
    }
}

pub(super) fn is_float(data_type: DataType) -> bool {
    matches!(data_type, DataType::F32 | DataType::F16)
}

#[derive(Debug)]
pub(super) enum Elements {
    /// A vector of `f32`, whose memory the model can share.
    Floats(Tensor),
    Ints(Vec<Size>),
}

impl FromIterator<f32> for Elements {
    fn from_iter<I: IntoIterator<Item = f32>>(values: I) -> Self {
        Elements::Floats(Tensor::vector(Vec::from_iter(values)))
    }
}

impl FromIterator<Size> for Elements {
    fn from_iter<I: IntoIterator<Item = Size>>(values: I) -> Self {
        Elements::Ints(Vec::from_iter(values))
    }
}

/// A value known at import time, in TensorFlow's layout. Clones share the elements.
#[derive(Clone, Debug)]
pub(super) struct Array {
    pub(super) name: Rc<str>,
    pub(super) data_type: DataType,
    pub(super) shape: Vec<usize>,
    pub(super) elements: Rc<Elements>,
}

impl Array {
    pub(super) fn new(data_type: DataType, shape: &[usize], elements: Elements) -> Self {
        Self { name: "".into(), data_type, shape: shape.into(), elements: Rc::new(elements) }
    }

    pub(super) fn scalar(value: f32) -> Self {
        Self::new(DataType::F32, &[], Elements::from_iter([value]))
    }

    /// Reads little-endian elements.
    pub(super) fn decode(
        data_type: DataType,
        shape: &[usize],
        bytes: &[u8],
        budget: &mut Budget,
    ) -> Checked<Self> {
        fn read<const N: usize, T>(bytes: &[u8], element: impl Fn([u8; N]) -> T) -> Elements
        where
            Elements: FromIterator<T>,
        {
            bytes.as_chunks().0.iter().map(|&chunk| element(chunk)).collect()
        }
        ensure!(
            data_type.bytes_for(shape) == Some(bytes.len()),
            "it is {data_type} {shape:?}, but holds {} bytes",
            bytes.len()
        );
        budget.spend(shape, data_type)?;
        let elements = match data_type {
            DataType::F32 => read(bytes, f32::from_le_bytes),
            DataType::F16 => read(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
            DataType::I8 => read(bytes, |bytes| Size::fixed(i8::from_le_bytes(bytes).into())),
            DataType::I16 => read(bytes, |bytes| Size::fixed(i16::from_le_bytes(bytes).into())),
            DataType::I32 => read(bytes, |bytes| Size::fixed(i32::from_le_bytes(bytes).into())),
            _ => read(bytes, |bytes| Size::fixed(i64::from_le_bytes(bytes))),
        };
        Ok(Self::new(data_type, shape, elements))
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn floats(&self) -> Checked<&[f32]> {
        match &*self.elements {
            Elements::Floats(values) => values.as_slice().map_err(|error| error.to_string()),
            Elements::Ints(_) => Err(format!("{:?} holds integers, not floats", self.name)),
        }
    }

    pub(super) fn ints(&self) -> Checked<&[Size]> {
        match &*self.elements {
            Elements::Ints(values) => Ok(values),
            Elements::Floats(_) => Err(format!("{:?} holds floats, not integers", self.name)),
        }
    }

    /// A constant of the same name and type.
    pub(super) fn with(&self, shape: &[usize], elements: Elements) -> Self {
        Self { name: self.name.clone(), ..Self::new(self.data_type, shape, elements) }
    }

    /// The same elements under a shape that has as many.
    pub(super) fn reshaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self.clone() }
    }

    /// A constant made of the elements at `offsets`.
    pub(super) fn pick(
        &self,
        shape: &[usize],
        offsets: impl Iterator<Item = usize>,
        budget: &mut Budget,
    ) -> Checked<Self> {
        budget.spend(shape, self.data_type)?;
        Ok(self.with(
            shape,
            match &*self.elements {
                Elements::Ints(values) => offsets.map(|offset| values[offset]).collect(),
                Elements::Floats(_) => {
                    let values = self.floats()?;
                    offsets.map(|offset| values[offset]).collect()
                }
            },
        ))
    }

    pub(super) fn transposed(&self, order: &[usize], budget: &mut Budget) -> Checked<Self> {
        let shape = size::permuted(&self.shape, order);
        if order.iter().filter(|&&axis| self.shape[axis] != 1).is_sorted() {
            return Ok(self.reshaped(&shape));
        }
        self.pick(&shape, walk(&shape, size::permuted(&strides(&self.shape), order), 0), budget)
    }

    /// The elements of all `parts`, one part after the other, as a vector.
    pub(super) fn chain(parts: &[Array], budget: &mut Budget) -> Checked<Self> {
        let first = parts.first().ok_or("it has no inputs")?;
        let shape = [parts.iter().map(Array::len).sum()];
        budget.spend(&shape, first.data_type)?;
        let elements = if is_float(first.data_type) {
            let parts = parts.iter().map(Array::floats).collect::<Checked<Vec<_>>>()?;
            Elements::Floats(Tensor::vector(parts.concat()))
        } else {
            Elements::Ints(parts.iter().map(Array::ints).collect::<Checked<Vec<_>>>()?.concat())
        };
        Ok(first.with(&shape, elements))
    }

    /// The constant as the model stores it, in a type of the same kind.
    pub(super) fn to_tensor(&self, data_type: DataType) -> Checked<Tensor> {
        ensure!(
            is_float(data_type) == is_float(self.data_type),
            "{:?} is {}, where {data_type} is needed",
            self.name,
            self.data_type
        );
        let vector = match &*self.elements {
            Elements::Floats(values) if data_type == DataType::F32 => Ok(values.clone()),
            Elements::Floats(_) => {
                Ok(Tensor::vector(self.floats()?.iter().map(|&x| f16::from_f32(x)).collect()))
            }
            Elements::Ints(values) => {
                let known = values.iter().map(|size| size.known()).collect::<Checked<_>>()?;
                Tensor::vector(known).cast(data_type)
            }
        };
        vector.and_then(|vector| vector.reshape(&self.shape[..])).map_err(|error| error.to_string())
    }
}

/// The row-major step of each axis. It is 0 for an axis of one element, so that it broadcasts.
pub(super) fn strides(shape: &[usize]) -> Vec<i64> {
    let step = |axis: usize| shape[axis + 1..].iter().product::<usize>() as i64;
    (0..shape.len()).map(|axis| if shape[axis] == 1 { 0 } else { step(axis) }).collect()
}

/// Visits `shape` in row-major order, giving the offset that `steps` lead to from `start`.
pub(super) fn walk(
    shape: &[usize],
    steps: Vec<i64>,
    start: i64,
) -> impl Iterator<Item = usize> + use<> {
    let count = shape.iter().fold(1_usize, |count, &length| count.saturating_mul(length));
    let (shape, mut index, mut offset) = (shape.to_vec(), vec![0; shape.len()], start);
    (0..count).map(move |_| {
        let current = offset as usize;
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                offset += steps[axis];
                break;
            }
            offset -= steps[axis] * index[axis] as i64;
            index[axis] = 0;
        }
        current
    })
}
