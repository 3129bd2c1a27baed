//! What an engine says of its inputs and outputs: by name from 8.5, and by index before.

use std::ffi::CString;

use super::profile::shape_values;
use super::{SELECTORS, copy_string};
use crate::{Dims64, Error, ICudaEngine, Library, Result};

/// An input or output of an engine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IoTensor {
    /// Its name.
    pub name: CString,
    /// Whether it is an input.
    pub is_input: bool,
    /// Its `DataType`.
    pub data_type: i32,
    /// Its shape, with -1 where that is dynamic. An implicit batch appears as a first axis.
    pub shape: Dims64,
    /// For a dynamic input, its smallest, tuned and largest shape in each optimisation profile.
    pub ranges: Vec<[Dims64; 3]>,
    /// For an input that is a shape tensor, the same of its values, if the engine tells them.
    pub value_ranges: Vec<[Vec<i64>; 3]>,
    /// Whether its elements are in plain row-major order.
    pub is_linear: bool,
    /// Whether shapes are computed from its values, or its values along with shapes.
    pub is_shape_tensor: bool,
    /// Whether TensorRT wants it in host memory, as it does a shape tensor.
    pub is_on_host: bool,
}

/// A live engine, and how many profiles and tensors it has.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub trt: &'a Library,
    pub engine: *const ICudaEngine,
    pub profiles: i32,
    pub count: i32,
}

impl Reader<'_> {
    /// # Safety
    /// The fields are true, and `index` is below `count`.
    pub unsafe fn by_name(self, index: i32) -> Result<IoTensor> {
        let Reader { trt, engine, .. } = self;
        // SAFETY: the caller vouches for both, and the name is the engine's own.
        unsafe {
            let name = trt.ICudaEngine_getIOTensorName(engine, index)?;
            let is_on_host = trt.ICudaEngine_getTensorLocation(engine, name)?
                == trt.value("TensorLocation::kHOST")?;
            let tensor = IoTensor {
                name: copy_string(name)?,
                is_input: trt.ICudaEngine_getTensorIOMode(engine, name)?
                    == trt.value("TensorIOMode::kINPUT")?,
                data_type: trt.ICudaEngine_getTensorDataType(engine, name)?,
                shape: trt.ICudaEngine_getTensorShape(engine, name)?,
                ranges: Vec::new(),
                value_ranges: Vec::new(),
                is_linear: trt.ICudaEngine_getTensorFormat(engine, name)?
                    == trt.value("TensorFormat::kLINEAR")?,
                is_shape_tensor: is_on_host && trt.ICudaEngine_isShapeInferenceIO(engine, name)?,
                is_on_host,
            };
            self.with_ranges(tensor, index, |profile, which| {
                trt.ICudaEngine_getProfileShape(engine, name, profile, which)
            })
        }
    }

    /// # Safety
    /// As for [`Reader::by_name`].
    pub unsafe fn by_index(self, index: i32) -> Result<IoTensor> {
        let Reader { trt, engine, count, .. } = self;
        // SAFETY: the caller vouches for both, and each profile has its own copy of the bindings.
        unsafe {
            let is_shape_tensor = trt.ICudaEngine_isShapeBinding(engine, index)?;
            let tensor = IoTensor {
                name: copy_string(trt.ICudaEngine_getBindingName(engine, index)?)?,
                is_input: trt.ICudaEngine_bindingIsInput(engine, index)?,
                data_type: trt.ICudaEngine_getBindingDataType(engine, index)?,
                shape: trt.ICudaEngine_getBindingDimensions(engine, index)?,
                ranges: Vec::new(),
                value_ranges: Vec::new(),
                is_linear: trt.ICudaEngine_getBindingFormat(engine, index)?
                    == trt.value("TensorFormat::kLINEAR")?,
                is_shape_tensor,
                is_on_host: is_shape_tensor
                    || trt.ICudaEngine_getLocation(engine, index)?
                        == trt.value("TensorLocation::kHOST")?,
            };
            self.with_ranges(tensor, index, |profile, which| {
                trt.ICudaEngine_getProfileDimensions(
                    engine,
                    profile * count + index,
                    profile,
                    which,
                )
            })
        }
    }

    /// # Safety
    /// The fields are true, and `tensor` is the one at `index`.
    unsafe fn with_ranges(
        self,
        mut tensor: IoTensor,
        index: i32,
        shape: impl Fn(i32, i32) -> Result<Dims64>,
    ) -> Result<IoTensor> {
        let Some(extents) = tensor.shape.extents().filter(|_| tensor.is_input) else {
            return Ok(tensor);
        };
        if extents.contains(&-1) {
            tensor.ranges = self.each_case(shape)?;
        } else if tensor.is_shape_tensor {
            let length = extents.iter().product::<i64>() as usize;
            let values = self.each_case(|profile, which| {
                let place = (&*tensor.name, profile * self.count + index);
                // SAFETY: the caller vouches for the tensor, which has so many elements.
                unsafe { shape_values(self.trt, self.engine, place, (profile, which), length) }
            })?;
            let known = values.into_iter().map(|[min, opt, max]| Some([min?, opt?, max?]));
            tensor.value_ranges = known.collect::<Option<_>>().unwrap_or_default();
        }
        Ok(tensor)
    }

    /// Asks `query` for the three cases of each profile.
    fn each_case<T>(self, query: impl Fn(i32, i32) -> Result<T>) -> Result<Vec<[T; 3]>> {
        let cases = |profile| {
            let [min, opt, max] = SELECTORS.map(|which| query(profile, self.trt.value(which)?));
            Ok([min?, opt?, max?])
        };
        (0..self.profiles).map(cases).collect()
    }
}

impl IoTensor {
    /// Puts the implicit batch, which may be up to `most`, before its other axes.
    pub(super) fn add_batch(&mut self, most: i64) -> Result<()> {
        let sample = self.shape;
        let with_batch = |batch| {
            let rest = sample.extents().ok_or(Error::Refused)?;
            Dims64::new([batch].iter().chain(rest).copied()).ok_or(Error::Refused)
        };
        self.shape = with_batch(if most > 1 { -1 } else { 1 })?;
        let range = [with_batch(1)?, with_batch(most)?, with_batch(most)?];
        self.ranges = Vec::from_iter((self.is_input && most > 1).then_some(range));
        Ok(())
    }
}
