//! A node of the file, and typed access to its fields.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Checked, ensure};
use crate::DataType;
use crate::import::limits::MAX_RANK;

/// In a dimension order, stands for all spatial axes after the first.
const INCREMENT: i64 = i32::MAX as i64;

/// The value of a field. A single number is a list of one, because the converter writes whichever
/// TensorFlow had, and a truth value is 0 or 1.
#[derive(Debug)]
pub(super) enum Data<'a> {
    /// What the converter writes for `None`, and for values that it cannot encode.
    Empty,
    Text(Cow<'a, str>),
    Texts(Vec<Cow<'a, str>>),
    Floats(Vec<f64>),
    Ints(Vec<i64>),
    Blob(&'a [u8]),
    Reference(Cow<'a, str>),
    Type(u64),
    Orders(Vec<Vec<i64>>),
}

#[derive(Debug, Default)]
pub(super) struct Node<'a> {
    pub(super) id: Cow<'a, str>,
    pub(super) inputs: Vec<Cow<'a, str>>,
    pub(super) operation: Cow<'a, str>,
    pub(super) fields: Vec<(Cow<'a, str>, Rc<Data<'a>>)>,
}

/// Unwraps a field that the operation cannot do without.
pub(super) fn required<T>(key: &str, value: Checked<Option<T>>) -> Checked<T> {
    value?.ok_or_else(|| format!("it has no field `{key}`"))
}

impl<'a> Node<'a> {
    pub(super) fn field(&self, key: &str) -> Option<&Data<'a>> {
        let (_, data) = self.fields.iter().rfind(|(name, _)| name == key)?;
        Some(&**data).filter(|data| !matches!(data, Data::Empty))
    }

    fn typed<'s, T>(
        &'s self,
        key: &str,
        kind: &str,
        read: impl FnOnce(&'s Data<'a>) -> Option<T>,
    ) -> Checked<Option<T>> {
        let wrong = || format!("its field `{key}` is not {kind}");
        self.field(key).map(|data| read(data).ok_or_else(wrong)).transpose()
    }

    pub(super) fn text(&self, key: &str) -> Checked<Option<&str>> {
        self.typed(key, "a string", |data| match data {
            Data::Text(text) => Some(&**text),
            _ => None,
        })
    }

    pub(super) fn int(&self, key: &str) -> Checked<Option<i64>> {
        self.typed(key, "an integer", |data| match data {
            Data::Ints(values) if values.len() == 1 => Some(values[0]),
            _ => None,
        })
    }

    /// A list with at most one number for each axis.
    pub(super) fn ints(&self, key: &str) -> Checked<Option<&[i64]>> {
        let values = self.typed(key, "a list of integers", |data| match data {
            Data::Ints(values) => Some(&values[..]),
            _ => None,
        })?;
        let count = values.map_or(0, <[i64]>::len);
        ensure!(count <= MAX_RANK, "its `{key}` has {count} axes, over the limit of {MAX_RANK}");
        Ok(values)
    }

    pub(super) fn float(&self, key: &str) -> Checked<Option<f32>> {
        self.typed(key, "a finite number", |data| match data {
            Data::Floats(values) if values.len() == 1 => {
                Some(values[0] as f32).filter(|value| value.is_finite())
            }
            Data::Ints(values) if values.len() == 1 => Some(values[0] as f32),
            _ => None,
        })
    }

    pub(super) fn blob(&self, key: &str) -> Checked<Option<&'a [u8]>> {
        self.typed(key, "a block of bytes", |data| match data {
            Data::Blob(bytes) => Some(*bytes),
            _ => None,
        })
    }

    pub(super) fn data_type(&self, key: &str) -> Checked<Option<DataType>> {
        self.typed(key, "one of UFF's integer or floating-point types", |data| match data {
            Data::Type(0x10008) => Some(DataType::I8),
            Data::Type(0x10010) => Some(DataType::I16),
            Data::Type(0x10020) => Some(DataType::I32),
            Data::Type(0x10040) => Some(DataType::I64),
            Data::Type(0x20010) => Some(DataType::F16),
            Data::Type(0x20020) => Some(DataType::F32),
            _ => None,
        })
    }

    /// The axes of an input in the order batch (or output channels), channels, spatial axes.
    pub(super) fn order(&self, input: usize, rank: usize) -> Checked<Vec<usize>> {
        let key = "inputs_orders";
        let orders = self.typed(key, "a list of dimension orders", |data| match data {
            Data::Orders(orders) => orders.get(input).filter(|order| order.len() <= MAX_RANK),
            _ => None,
        });
        let order = required(key, orders)?;
        let mut positions: Vec<i64> = Vec::new();
        for &position in order {
            match positions.last() {
                Some(&last @ 0..INCREMENT) if position == INCREMENT => {
                    let more = (rank + 1).saturating_sub(order.len()) as i64;
                    positions.extend(last + 1..=last + more);
                }
                _ => positions.push(position),
            }
        }
        let axis = |canonical| positions.iter().position(|&position| position == canonical as i64);
        let axes: Option<Vec<usize>> = (0..rank).map(axis).collect();
        axes.filter(|_| positions.len() == rank && rank >= 2).ok_or_else(|| {
            format!("input {} has {rank} axes, which does not fit its `{key}`", input + 1)
        })
    }
}
