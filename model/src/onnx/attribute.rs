//! Nodes and their attributes.

use bytes::Bytes;

use super::{Attribute, Graph, Node, Weight, is_standard};
use crate::{DataType, Error, Tensor};

/// The value of a node's attribute. It converts from `i64`, `f32`, `bool`, `&str`, arrays, slices
/// and vectors of `i64`, `f32` or `&str`, a [`DataType`] and a [`Tensor`].
#[derive(Clone, Debug)]
pub struct AttributeValue(Attribute);

macro_rules! attribute_values {
    ($($type:ty => $kind:literal, $field:ident, $convert:expr;)*) => {$(
        impl From<$type> for AttributeValue {
            fn from(value: $type) -> Self {
                let convert: fn($type) -> _ = $convert;
                Self(Attribute { kind: $kind, $field: convert(value), ..Attribute::default() })
            }
        }
    )*};
}

attribute_values! {
    f32 => 1, float, Some;
    i64 => 2, int, Some;
    bool => 2, int, |flag| Some(flag.into());
    DataType => 2, int, |data_type| Some(data_type.code());
    &str => 3, string, |text| Some(Bytes::copy_from_slice(text.as_bytes()));
    Tensor => 4, tensor, |tensor| Some(Box::new(Weight::from_tensor("", tensor)));
    Vec<f32> => 6, floats, |values| values;
    &[f32] => 6, floats, <[f32]>::to_vec;
    Vec<i64> => 7, ints, |values| values;
    &[i64] => 7, ints, <[i64]>::to_vec;
    Vec<&str> => 8, strings, |texts| texts.into_iter().map(|text| text.to_owned().into()).collect();
}

impl From<&[&str]> for AttributeValue {
    fn from(texts: &[&str]) -> Self {
        texts.to_vec().into()
    }
}

impl<T, const N: usize> From<[T; N]> for AttributeValue
where
    Vec<T>: Into<AttributeValue>,
{
    fn from(values: [T; N]) -> Self {
        Vec::from(values).into()
    }
}

impl Node {
    pub(crate) fn new(op: &str, name: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let (inputs, outputs) = (owned(inputs), owned(outputs));
        Self { op: op.to_owned(), name: name.to_owned(), inputs, outputs, ..Self::default() }
    }

    /// The operation if it is one of ONNX's own, and otherwise "".
    pub(crate) fn standard_op(&self) -> &str {
        if is_standard(&self.domain) { &self.op } else { "" }
    }

    /// What messages call this node.
    pub(crate) fn label(&self) -> &str {
        self.outputs.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }

    pub(crate) fn refusal(&self, action: &'static str, reason: impl Into<String>) -> Error {
        let (node, operation) = (self.label().to_owned(), self.op.clone());
        Error::Node { action, node, operation, reason: reason.into() }
    }

    /// The name of an input, unless it is left out.
    pub(crate) fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(crate) fn set_input(&mut self, index: usize, name: String) {
        self.inputs.resize(self.inputs.len().max(index + 1), String::new());
        self.inputs[index] = name;
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    // Writers that use proto3 leave a zero out, so an attribute with no value holds 0.
    pub(crate) fn int(&self, name: &str) -> Option<i64> {
        Some(self.attribute(name)?.int.unwrap_or(0))
    }

    pub(crate) fn float(&self, name: &str) -> Option<f32> {
        Some(self.attribute(name)?.float.unwrap_or(0.0))
    }

    pub(crate) fn ints(&self, name: &str) -> Option<&[i64]> {
        Some(&self.attribute(name)?.ints)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attribute(name)?.string.as_ref()?).ok()
    }

    /// Whether `auto_pad` is `SAME_UPPER` or `SAME_LOWER`.
    pub(crate) fn has_same_padding(&self) -> bool {
        self.text("auto_pad").is_some_and(|mode| mode.starts_with("SAME"))
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Attribute> {
        let index = self.attributes.iter().position(|attribute| attribute.name == name)?;
        Some(self.attributes.remove(index))
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<AttributeValue>) {
        self.take(name);
        self.attributes.push(Attribute { name: name.to_owned(), ..value.into().0 });
    }

    pub(crate) fn with(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        self.set(name, value);
        self
    }

    pub(crate) fn subgraph(&self, name: &str) -> Option<&Graph> {
        self.attribute(name)?.graph.as_deref()
    }

    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().flat_map(|a| a.graph.as_deref().into_iter().chain(&a.graphs))
    }

    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let attributes = self.attributes.iter_mut();
        attributes.flat_map(|a| a.graph.as_deref_mut().into_iter().chain(&mut a.graphs))
    }
}
