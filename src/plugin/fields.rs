//! A plugin's parameters.

use std::ffi::{CStr, CString};
use std::fmt;

use nvinfer_model::{DataType, Element, Tensor};
use nvinfer_sys::plugin::{fields, slice};
use nvinfer_sys::{PluginField, PluginFieldCollection};

use super::Failure;
use crate::error::Result;
use crate::trt::TensorRt;

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldType {
    /// One number, or several. Every version has `F16`, `F32`, `F64`, `I8`, `I16` and `I32`.
    Numbers(DataType),
    /// A string.
    Text,
    /// The plugin does not say, or names a type that has no counterpart here.
    Unknown,
}

const TYPES: [(FieldType, &str); 10] = [
    (FieldType::Numbers(DataType::F16), "kFLOAT16"),
    (FieldType::Numbers(DataType::F32), "kFLOAT32"),
    (FieldType::Numbers(DataType::F64), "kFLOAT64"),
    (FieldType::Numbers(DataType::BF16), "kBF16"),
    (FieldType::Numbers(DataType::I8), "kINT8"),
    (FieldType::Numbers(DataType::I16), "kINT16"),
    (FieldType::Numbers(DataType::I32), "kINT32"),
    (FieldType::Numbers(DataType::I64), "kINT64"),
    (FieldType::Text, "kCHAR"),
    (FieldType::Unknown, "kUNKNOWN"),
];

impl FieldType {
    pub(super) fn from_code(trt: TensorRt, code: i32) -> Self {
        let name = trt.sys().table().enumerator("PluginFieldType", code);
        TYPES.iter().find(|row| Some(row.1) == name).map_or(FieldType::Unknown, |row| row.0)
    }

    /// The loaded version's number for the type of the field `name`.
    pub(super) fn code(self, trt: TensorRt, name: &str) -> Result<i32, String> {
        let row = TYPES.iter().find(|row| row.0 == self);
        let code = row.and_then(|row| trt.sys().value(&format!("PluginFieldType::{}", row.1)).ok());
        code.ok_or_else(|| {
            format!(
                "the field {name:?} is {self}, which no field can be in TensorRT {}",
                trt.version()
            )
        })
    }

    /// The type of the tensor that keeps such a field.
    pub(super) fn element(self) -> DataType {
        if let FieldType::Numbers(data_type) = self { data_type } else { DataType::U8 }
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FieldType::Numbers(data_type) => data_type.fmt(f),
            FieldType::Text => f.pad("text"),
            FieldType::Unknown => f.pad("unknown"),
        }
    }
}

impl serde::Serialize for FieldType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A plugin's parameters, each with a name and a type.
///
/// ```
/// # use nvinfer::plugin::Fields;
/// let fields = Fields::new().with("slope", 0.1_f32).with_all("size", &[3_i32, 3]);
/// assert_eq!(fields.get::<f32>("slope")?, 0.1);
/// assert!(fields.get::<i32>("size").is_err());
/// # Ok::<(), nvinfer::plugin::Failure>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Fields(pub(super) Vec<Field>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub field_type: FieldType,
    /// A string ends with a zero, which TensorRT's ONNX parser counts too.
    pub data: Tensor,
}

impl Fields {
    /// None.
    pub fn new() -> Self {
        Fields::default()
    }

    /// Sets `name` to one number.
    pub fn with<T: Element>(self, name: &str, value: T) -> Self {
        self.with_all(name, &[value])
    }

    /// Sets `name` to a copy of `values`.
    pub fn with_all<T: Element>(self, name: &str, values: &[T]) -> Self {
        self.set(name, FieldType::Numbers(T::TYPE), Tensor::vector(values.to_vec()))
    }

    /// Sets `name` to a string.
    pub fn with_text(self, name: &str, text: &str) -> Self {
        self.set(name, FieldType::Text, Tensor::vector([text.as_bytes(), &[0]].concat()))
    }

    pub(super) fn set(mut self, name: &str, field_type: FieldType, data: Tensor) -> Self {
        self.0.retain(|field| field.name != name);
        self.0.push(Field { name: name.to_owned(), field_type, data });
        self
    }

    /// Whether `name` was set.
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|field| field.name == name)
    }

    /// The one number that `name` holds.
    pub fn get<T: Element>(&self, name: &str) -> Result<T, Failure> {
        match self.get_all(name)? {
            &[value] => Ok(value),
            all => Err(format!("the field {name:?} has {} values, not one", all.len()).into()),
        }
    }

    /// The numbers that `name` holds.
    pub fn get_all<T: Element>(&self, name: &str) -> Result<&[T], Failure> {
        Ok(self.data(name, FieldType::Numbers(T::TYPE))?.as_slice()?)
    }

    /// The string that `name` holds.
    pub fn get_text(&self, name: &str) -> Result<&str, Failure> {
        let text = str::from_utf8(self.data(name, FieldType::Text)?.as_bytes());
        let text = text.map_err(|error| format!("the field {name:?} is not UTF-8: {error}"))?;
        Ok(text.strip_suffix('\0').unwrap_or(text))
    }

    fn data(&self, name: &str, wanted: FieldType) -> Result<&Tensor, String> {
        match self.0.iter().find(|field| field.name == name) {
            Some(field) if field.field_type == wanted => Ok(&field.data),
            Some(field) => Err(format!("the field {name:?} is {}, not {wanted}", field.field_type)),
            None => Err(format!("the field {name:?} is missing")),
        }
    }

    /// A field of another type than is `declared` is refused unread: NVIDIA's ONNX parser says FP16
    /// of a tensor whose type it does not know.
    ///
    /// # Safety
    /// `collection` is null, or is one of `trt`'s whose other fields point to what they say.
    pub(super) unsafe fn copy(
        trt: TensorRt,
        collection: *const PluginFieldCollection,
        declared: &[(&str, FieldType)],
    ) -> Result<Self, Failure> {
        let mut copied = Fields::new();
        // SAFETY: the caller vouches for the collection.
        for field in unsafe { fields(collection) }.iter().filter(|field| !field.name.is_null()) {
            // SAFETY: a field's name is a C string.
            let name = unsafe { CStr::from_ptr(field.name) }.to_string_lossy();
            let field_type = FieldType::from_code(trt, field.type_);
            if field_type == FieldType::Unknown {
                return Err(format!("the field {name:?} is neither numbers nor text").into());
            }
            let shape = [if field.data.is_null() { 0 } else { field.length.max(0) as usize }];
            let wanted = declared.iter().find(|(known, _)| *known == name);
            if let Some((_, wanted)) = wanted.filter(|it| it.1 != field_type && shape != [0]) {
                return Err(format!("the field {name:?} is {field_type}, not {wanted}").into());
            }
            let size = field_type.element().bytes_for(&shape).unwrap_or(0);
            // SAFETY: the caller vouches for the data.
            let bytes = unsafe { slice(field.data, size) };
            let data = Tensor::from_bytes(field_type.element(), shape, bytes)?;
            copied = copied.set(&name, field_type, data);
        }
        Ok(copied)
    }
}

/// Fields as TensorRT takes them, with what they point to.
pub(super) struct RawFields {
    pub list: Vec<PluginField>,
    _names: Vec<CString>,
    _data: Vec<Tensor>,
}

impl RawFields {
    /// A field with no data is only described.
    pub(super) fn new<'a>(
        trt: TensorRt,
        fields: impl Iterator<Item = (&'a str, FieldType, Option<&'a Tensor>)>,
    ) -> Result<Self, String> {
        let (mut list, mut names, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for (name, field_type, data) in fields {
            let length = i32::try_from(data.map_or(0, Tensor::len));
            let text = CString::new(name).map_err(|_| format!("{name:?} has a NUL in it"))?;
            list.push(PluginField {
                name: text.as_ptr(),
                data: data.map_or(std::ptr::null(), |data| data.as_bytes().as_ptr()),
                type_: field_type.code(trt, name)?,
                length: length.map_err(|_| format!("the field {name:?} is too long"))?,
            });
            // The bytes of both stay where they are.
            names.push(text);
            kept.extend(data.cloned());
        }
        Ok(RawFields { list, _names: names, _data: kept })
    }
}
