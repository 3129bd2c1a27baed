//! Our element types, and the numbers that the loaded TensorRT has for them.

use nvinfer_model::DataType;

use crate::error::Result;
use crate::trt::TensorRt;

const NAMES: [(DataType, &str); 12] = [
    (DataType::F32, "kFLOAT"),
    (DataType::F16, "kHALF"),
    (DataType::BF16, "kBF16"),
    (DataType::I8, "kINT8"),
    (DataType::U8, "kUINT8"),
    (DataType::I32, "kINT32"),
    (DataType::I64, "kINT64"),
    (DataType::Bool, "kBOOL"),
    (DataType::F8E4M3, "kFP8"),
    (DataType::F8E8M0, "kE8M0"),
    (DataType::I4, "kINT4"),
    (DataType::F4E2M1, "kFP4"),
];

/// The type that `value` stands for in this version.
pub(crate) fn data_type(trt: TensorRt, value: i32) -> DataType {
    let name = trt.sys().table().enumerator("DataType", value);
    NAMES.iter().find(|row| Some(row.1) == name).map_or(DataType::Other, |row| row.0)
}

/// This version's number for a type, or an error if only others have it. `None` if none has.
pub(crate) fn type_code(trt: TensorRt, data_type: DataType) -> Option<Result<i32>> {
    let (_, name) = NAMES.iter().find(|row| row.0 == data_type)?;
    Some(trt.sys().value(&format!("DataType::{name}")).map_err(Into::into))
}
