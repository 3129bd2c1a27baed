//! Descriptions of a network's inputs and outputs.

use std::fmt;

use crate::DataType;

/// The length of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// The same in every run.
    Fixed(usize),
    /// Chosen for each run. Axes with the same name have the same length.
    Dynamic(Option<String>),
}

impl Dim {
    /// The length, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Dim::Fixed(length) => Some(*length),
            Dim::Dynamic(_) => None,
        }
    }
}

impl From<usize> for Dim {
    fn from(length: usize) -> Self {
        Dim::Fixed(length)
    }
}

impl From<&usize> for Dim {
    fn from(length: &usize) -> Self {
        Dim::Fixed(*length)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Dim::Dynamic(Some(name.to_owned()))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(length) => length.fmt(f),
            Dim::Dynamic(name) => f.pad(name.as_deref().unwrap_or("?")),
        }
    }
}

/// The name, element type and shape of a tensor. It prints as `image: f32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorInfo {
    name: String,
    data_type: DataType,
    shape: Option<Vec<Dim>>,
}

impl TensorInfo {
    /// Describes a tensor. `shape` is `None` if not even the number of axes is known.
    pub fn new(name: impl Into<String>, data_type: DataType, shape: Option<Vec<Dim>>) -> Self {
        Self { name: name.into(), data_type, shape }
    }

    /// The tensor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its shape, unless not even the number of axes is known.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// Its shape, if every axis is fixed.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape()?.iter().map(Dim::fixed).collect()
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.data_type)?;
        self.shape().map_or(Ok(()), |shape| write!(f, " {}", show_shape(shape)))
    }
}

/// A shape as messages print it.
pub(crate) fn show_shape<T: fmt::Display>(shape: &[T]) -> String {
    format!("[{}]", shape.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}
