//! Tensors in host memory.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use half::{bf16, f16};

use crate::data_type::{element_count, with_element};
use crate::{DataType, Element, Error, Result};

/// An immutable tensor in host memory, in row-major order. Clones share their data.
///
/// Two tensors are equal if they have the same type, shape and bits.
///
/// ```
/// # use nvinfer_model::{DataType, Tensor};
/// let tensor = Tensor::new([2, 2], vec![1_i64, 2, 3, 4])?;
/// assert_eq!(tensor.cast(DataType::F32)?.as_slice::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), nvinfer_model::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    data_type: DataType,
    shape: Vec<usize>,
    /// Aligned for `data_type`, and at least `byte_len` long.
    storage: Arc<dyn Storage>,
    byte_len: usize,
}

trait Storage: Send + Sync + RefUnwindSafe {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Tensor {
    /// Takes `values`, without copying them. Fails unless they fill `shape` exactly.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        if element_count(&shape) != Some(values.len()) {
            let count = values.len();
            return Err(Error::InvalidTensor(format!("{count} values do not fit shape {shape:?}")));
        }
        Ok(Self { shape, ..Self::vector(values) })
    }

    /// A tensor with one axis.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        let (shape, byte_len) = (vec![values.len()], size_of_val(values.as_slice()));
        Self { data_type: T::TYPE, shape, storage: Arc::new(values), byte_len }
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Vec::new(), ..Self::vector(vec![value]) }
    }

    /// Copies little-endian `bytes`, which need no alignment. Fails unless they fill `shape`.
    pub fn from_bytes(
        data_type: DataType,
        shape: impl Into<Vec<usize>>,
        bytes: &[u8],
    ) -> Result<Self> {
        let (shape, byte_len) = (shape.into(), bytes.len());
        if data_type.bytes_for(&shape) != Some(byte_len) {
            let reason = format!("{byte_len} bytes do not fit {data_type} of shape {shape:?}");
            return Err(Error::InvalidTensor(reason));
        }
        if data_type == DataType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::InvalidTensor("a bool is neither 0 nor 1".to_owned()));
        }
        let mut words = vec![0_u64; byte_len.div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..byte_len].copy_from_slice(bytes);
        Ok(Self { data_type, shape, storage: Arc::new(words), byte_len })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.byte_len == 0
    }

    /// The elements. Fails unless `T` is their type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::TYPE != self.data_type {
            return Err(Error::WrongType { expected: T::TYPE, actual: self.data_type });
        }
        bytemuck::checked::try_cast_slice(self.as_bytes())
            .map_err(|error| Error::InvalidTensor(error.to_string()))
    }

    /// The elements' bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.storage.bytes()[..self.byte_len]
    }

    /// The same elements under another shape. Fails unless they fill it exactly.
    pub fn reshape(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        if element_count(&shape) != Some(self.len()) {
            let reason = format!("shape {:?} cannot become {shape:?}", self.shape);
            return Err(Error::InvalidTensor(reason));
        }
        Ok(Self { shape, ..self.clone() })
    }

    /// Each element as the nearest `f32`. Fails for the types that are no [`Element`].
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        self.converted().ok_or_else(|| self.cannot_cast(DataType::F32, NO_ELEMENT.to_owned()))
    }

    /// The same values in another type. Fails, naming the element, if any value would change.
    pub fn cast(&self, to: DataType) -> Result<Self> {
        if to == self.data_type {
            return Ok(self.clone());
        }
        let unsupported = || Err(self.cannot_cast(to, NO_ELEMENT.to_owned()));
        with_element!(self.data_type, S => {
            let mut numbers = self.as_slice::<S>()?.iter().map(|x| x.widen());
            with_element!(to, T => self.narrowed::<T>(&mut numbers), _ => unsupported())
        }, _ => unsupported())
    }

    /// Each element as the nearest `f64`.
    #[cfg(feature = "graph")]
    pub(crate) fn floats(&self) -> Option<Vec<f64>> {
        self.converted()
    }

    /// Each element as an `i64`, rounded towards zero.
    #[cfg(feature = "graph")]
    pub(crate) fn integers(&self) -> Option<Vec<i64>> {
        let nibbles = self.as_bytes().iter().flat_map(|byte| [byte << 4, byte & 0xf0]);
        let nibbles = nibbles.take(self.len());
        match self.data_type {
            DataType::I4 => Some(nibbles.map(|high| (high as i8 >> 4).into()).collect()),
            DataType::U4 => Some(nibbles.map(|high| (high >> 4).into()).collect()),
            _ => self.converted(),
        }
    }

    /// The same elements in another type, rounded or wrapped as ONNX's `Cast` does.
    #[cfg(feature = "graph")]
    pub(crate) fn rounded(&self, to: DataType) -> Option<Self> {
        match (self.data_type, to) {
            (DataType::I4 | DataType::U4, _) => {
                Self::new(self.shape(), self.integers()?).ok()?.rounded(to)
            }
            (_, DataType::Bool) => {
                Self::new(self.shape(), self.floats()?.iter().map(|&x| x != 0.0).collect()).ok()
            }
            _ => {
                with_element!(to, T => Self::new(self.shape(), self.converted::<T>()?).ok(), _ => None)
            }
        }
    }

    fn converted<T: Numeric>(&self) -> Option<Vec<T>> {
        with_element!(self.data_type,
            S => Some(self.as_slice::<S>().ok()?.iter().map(|x| T::nearest(x.widen())).collect()),
            _ => None)
    }

    fn narrowed<T: Numeric>(&self, numbers: &mut dyn Iterator<Item = Number>) -> Result<Self> {
        let values = numbers.enumerate().map(|(index, number)| {
            let value = T::nearest(number);
            if value.widen().same(number) {
                return Ok(value);
            }
            let reason = format!("element {index} is {number}, which {} cannot hold", T::TYPE);
            Err(self.cannot_cast(T::TYPE, reason))
        });
        Self::new(self.shape(), values.collect::<Result<_>>()?)
    }

    fn cannot_cast(&self, to: DataType, reason: String) -> Error {
        Error::Cast { from: self.data_type, to, reason }
    }
}

const NO_ELEMENT: &str = "FP8 and 4-bit values are only carried as bytes";

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.data_type, &self.shape, self.as_bytes())
            == (other.data_type, &other.shape, other.as_bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "Tensor({} {:?}", self.data_type, self.shape)?;
        with_element!(self.data_type, T => {
            for value in self.as_slice::<T>().unwrap_or_default().iter().take(SHOWN) {
                write!(f, " {value}")?;
            }
        }, _ => ());
        f.write_str(if self.len() > SHOWN { " …)" } else { ")" })
    }
}

/// Any element's exact value.
#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    fn same(self, other: Number) -> bool {
        match (self, other) {
            (Number::Integer(a), Number::Integer(b)) => a == b,
            (Number::Float(a), Number::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (Number::Integer(a), Number::Float(b)) | (Number::Float(b), Number::Integer(a)) => {
                b.fract() == 0.0 && b as i128 == a
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Integer(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
        }
    }
}

trait Numeric: Element {
    fn widen(self) -> Number;
    fn nearest(number: Number) -> Self;
}

macro_rules! numeric {
    ($kind:ident, $wide:ty: $($rust:ty => $narrow:expr),*) => {$(
        impl Numeric for $rust {
            fn widen(self) -> Number {
                Number::$kind(self.into())
            }

            fn nearest(number: Number) -> Self {
                let narrow: fn($wide) -> Self = $narrow;
                match number {
                    Number::Integer(value) => narrow(value as $wide),
                    Number::Float(value) => narrow(value as $wide),
                }
            }
        }
    )*};
}

numeric!(Float, f64: f32 => |x| x as f32, f64 => |x| x, f16 => f16::from_f64, bf16 => bf16::from_f64);
numeric!(Integer, i128:
    i8 => |x| x as i8, u8 => |x| x as u8, i16 => |x| x as i16, u16 => |x| x as u16,
    i32 => |x| x as i32, u32 => |x| x as u32, i64 => |x| x as i64, u64 => |x| x as u64,
    bool => |x| x != 0);
