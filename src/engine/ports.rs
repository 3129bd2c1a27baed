//! An engine's inputs and outputs, in this crate's types.

use nvinfer_sys::portable::IoTensor;

use crate::shape::{self, Shape};
use crate::{DataType, Result, ShapeRange, TensorFault, TensorInfo, TensorRt};

pub(crate) struct Port {
    pub info: TensorInfo,
    pub is_input: bool,
    /// Means something for an input only.
    pub range: ShapeRange,
    pub element_size: usize,
    /// Why a context cannot run it, if so.
    pub obstacle: Option<&'static str>,
}

impl Port {
    pub(super) fn new(trt: TensorRt, tensor: &IoTensor) -> Self {
        let data_type = data_type(trt, tensor.data_type);
        let shapes = tensor.range.unwrap_or([tensor.shape; 3]).map(|dims| Shape::from_dims(&dims));
        let obstacle = if !tensor.is_linear {
            Some(
                "its elements are in a vectorised order; build the engine with linear input and output formats",
            )
        } else if tensor.is_on_host {
            Some("it is a shape tensor, which TensorRT keeps on the host")
        } else if data_type.size().is_none() {
            Some("its elements are not whole bytes of a known type")
        } else if tensor.is_input && shapes.contains(&None) {
            Some("the engine does not say which shapes it takes")
        } else {
            None
        };
        let [min, opt, max] = shapes.map(|shape| shape.unwrap_or_default().to_vec());
        let dims =
            tensor.shape.extents().map(|extents| extents.iter().copied().map(shape::dim).collect());
        Port {
            info: TensorInfo::new(tensor.name.to_string_lossy(), data_type, dims),
            is_input: tensor.is_input,
            range: ShapeRange { min, opt, max },
            element_size: data_type.size().unwrap_or(0),
            obstacle,
        }
    }

    pub fn check_type(&self, given: DataType) -> Result<()> {
        let expected = self.info.data_type();
        if given == expected {
            Ok(())
        } else {
            Err(self.error(TensorFault::Type { expected, given }))
        }
    }

    pub fn error(&self, fault: TensorFault) -> crate::Error {
        fault.of(self.info.name())
    }
}

pub(super) fn find(ports: &[Port], name: &str, is_input: bool) -> Result<usize> {
    ports.iter().position(|port| port.is_input == is_input && port.info.name() == name).ok_or_else(
        || {
            let side = ports.iter().filter(|port| port.is_input == is_input);
            let known = side.map(|port| port.info.name().to_owned()).collect();
            TensorFault::Unknown { role: if is_input { "input" } else { "output" }, known }.of(name)
        },
    )
}

/// The type that `value` stands for in this version.
pub(crate) fn data_type(trt: TensorRt, value: i32) -> DataType {
    match trt.sys().table().enumerator("DataType", value) {
        Some("kFLOAT") => DataType::F32,
        Some("kHALF") => DataType::F16,
        Some("kBF16") => DataType::BF16,
        Some("kINT8") => DataType::I8,
        Some("kUINT8") => DataType::U8,
        Some("kINT32") => DataType::I32,
        Some("kINT64") => DataType::I64,
        Some("kBOOL") => DataType::Bool,
        Some("kFP8") => DataType::F8E4M3,
        Some("kE8M0") => DataType::F8E8M0,
        Some("kINT4") => DataType::I4,
        Some("kFP4") => DataType::F4E2M1,
        _ => DataType::Other,
    }
}
