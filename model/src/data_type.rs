//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::Error;

macro_rules! data_types {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $bits:literal bits, ONNX $code:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $($(#[$doc])* $variant,)*
            /// Something that a model may hold but an engine cannot take or give, such as strings,
            /// complex numbers or a sequence.
            Other,
        }

        impl DataType {
            const ALL: &[DataType] = &[$(DataType::$variant),*];

            const fn name(self) -> &'static str {
                match self {
                    $(DataType::$variant => $name,)*
                    DataType::Other => "other",
                }
            }

            const fn bits(self) -> usize {
                match self {
                    $(DataType::$variant => $bits,)*
                    DataType::Other => 0,
                }
            }

            /// The number that ONNX gives this type.
            #[cfg(feature = "graph")]
            pub(crate) const fn code(self) -> i64 {
                match self {
                    $(DataType::$variant => $code,)*
                    DataType::Other => 0,
                }
            }

            #[cfg(feature = "graph")]
            pub(crate) const fn from_code(code: i64) -> DataType {
                match code {
                    $($code => DataType::$variant,)*
                    _ => DataType::Other,
                }
            }
        }
    };
}

data_types! {
    /// IEEE single precision.
    F32 = "f32", 32 bits, ONNX 1;
    /// IEEE half precision.
    F16 = "f16", 16 bits, ONNX 10;
    /// The upper half of an `f32`.
    BF16 = "bf16", 16 bits, ONNX 16;
    /// IEEE double precision.
    F64 = "f64", 64 bits, ONNX 11;
    /// Signed, 8 bits.
    I8 = "i8", 8 bits, ONNX 3;
    /// Unsigned, 8 bits.
    U8 = "u8", 8 bits, ONNX 2;
    /// Signed, 16 bits.
    I16 = "i16", 16 bits, ONNX 5;
    /// Unsigned, 16 bits.
    U16 = "u16", 16 bits, ONNX 4;
    /// Signed, 32 bits.
    I32 = "i32", 32 bits, ONNX 6;
    /// Unsigned, 32 bits.
    U32 = "u32", 32 bits, ONNX 12;
    /// Signed, 64 bits.
    I64 = "i64", 64 bits, ONNX 7;
    /// Unsigned, 64 bits.
    U64 = "u64", 64 bits, ONNX 13;
    /// One byte that is 0 or 1.
    Bool = "bool", 8 bits, ONNX 9;
    /// FP8 with four exponent bits and no infinity: the FP8 of TensorRT.
    F8E4M3 = "f8e4m3", 8 bits, ONNX 17;
    /// The same with no negative zero.
    F8E4M3Fnuz = "f8e4m3fnuz", 8 bits, ONNX 18;
    /// FP8 with five exponent bits.
    F8E5M2 = "f8e5m2", 8 bits, ONNX 19;
    /// The same with no infinity and no negative zero.
    F8E5M2Fnuz = "f8e5m2fnuz", 8 bits, ONNX 20;
    /// A power of two in 8 bits, used for block scales.
    F8E8M0 = "f8e8m0", 8 bits, ONNX 24;
    /// Signed, two to a byte.
    I4 = "i4", 4 bits, ONNX 22;
    /// Unsigned, two to a byte.
    U4 = "u4", 4 bits, ONNX 21;
    /// FP4, two to a byte.
    F4E2M1 = "f4e2m1", 4 bits, ONNX 23;
}

impl DataType {
    /// The bytes in one element, or `None` if that is not a whole number.
    pub const fn size(self) -> Option<usize> {
        if self.bits() >= 8 { Some(self.bits() / 8) } else { None }
    }

    /// Whether it is one of the floating-point types of 16 bits or more.
    #[cfg(feature = "graph")]
    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The least and the greatest value of an integer type.
    #[cfg(feature = "graph")]
    pub(crate) const fn integer_range(self) -> Option<(i128, i128)> {
        let count = 1 << self.bits();
        match self {
            Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Some((-count / 2, count / 2 - 1))
            }
            Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, count - 1)),
            _ => None,
        }
    }

    #[cfg(feature = "graph")]
    pub(crate) const fn is_integer(self) -> bool {
        self.integer_range().is_some()
    }

    /// The bytes in a tensor of this type, with sub-byte elements packed. It is `None` if that
    /// overflows, and for [`DataType::Other`].
    pub fn bytes_for(self, shape: &[usize]) -> Option<usize> {
        let count = element_count(shape)?;
        match self.size() {
            Some(size) => count.checked_mul(size),
            None if self == DataType::Other => None,
            None => Some(count.div_ceil(8 / self.bits())),
        }
    }
}

/// The product of the dimensions, unless it overflows.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim))
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| Error::UnknownName {
            kind: "element type",
            name: text.to_owned(),
            known: Self::ALL.iter().map(DataType::to_string).collect(),
        })
    }
}

mod sealed {
    pub trait Sealed: std::panic::RefUnwindSafe {}
}

/// A Rust type that a tensor can hold.
pub trait Element:
    bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync + sealed::Sealed
{
    /// This type, as a value.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: DataType = DataType::$variant;
        }
    )*};
}

elements!(
    f32 => F32, f16 => F16, bf16 => BF16, f64 => F64, i8 => I8, u8 => U8, i16 => I16, u16 => U16,
    i32 => I32, u32 => U32, i64 => I64, u64 => U64, bool => Bool
);

/// Evaluates `$body` with `$T` as the Rust type of `$data_type`, or `$otherwise` if it has none.
macro_rules! with_element {
    ($data_type:expr, $T:ident => $body:expr, _ => $otherwise:expr) => {
        with_element!(@ $data_type, $T, $body, $otherwise, F32 f32, F16 half::f16, BF16 half::bf16,
            F64 f64, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, Bool bool)
    };
    (@ $data_type:expr, $T:ident, $body:expr, $otherwise:expr, $($variant:ident $rust:ty),*) => {
        match $data_type {
            $($crate::DataType::$variant => {
                type $T = $rust;
                $body
            })*
            _ => $otherwise,
        }
    };
}
pub(crate) use with_element;
