//! An engine's inputs and outputs, in this crate's types.

use std::ops::Range;

use nvinfer_model::{DataType, TensorInfo};
use nvinfer_sys::portable::IoTensor;

use super::fit;
use crate::error::{Result, TensorFault};
use crate::shape::{self, OptimizationProfile, Shape, ShapeRange, ValueRange};
use crate::trt::{TensorRt, data_type};

pub(crate) struct Port {
    pub info: TensorInfo,
    pub is_input: bool,
    /// An input's shapes in each optimisation profile.
    pub ranges: Vec<ShapeRange>,
    /// The smallest range that covers every profile, with the first one's `opt`.
    pub range: ShapeRange,
    /// Whether it is a shape tensor, which TensorRT reads or writes on the host.
    pub is_shape_tensor: bool,
    /// Such an input's values in each profile, or none if the engine does not tell them.
    pub value_ranges: Vec<ValueRange>,
    /// For an output, the input that it updates in place. For that input, the output.
    pub alias: Option<usize>,
    /// Why a context cannot run it, if so.
    pub obstacle: Option<&'static str>,
}

impl Port {
    pub(super) fn new(trt: TensorRt, tensor: &IoTensor, profiles: usize) -> Self {
        let data_type = data_type(trt, tensor.data_type);
        let shapes = (0..profiles).map(|profile| {
            let cases = tensor.ranges.get(profile).copied().unwrap_or([tensor.shape; 3]);
            cases.map(|dims| Shape::from_dims(&dims))
        });
        let shapes: Vec<_> = shapes.collect();
        let is_plain_shape_tensor = tensor.is_shape_tensor
            && tensor.ranges.is_empty()
            && matches!(data_type, DataType::I32 | DataType::I64);
        let obstacle = if !tensor.is_linear {
            Some(
                "its elements are in a vectorised order; build the engine with linear input and output formats",
            )
        } else if tensor.is_on_host && !is_plain_shape_tensor {
            Some(
                "TensorRT keeps it on the host, and it is no shape tensor of a fixed number of integers",
            )
        } else if data_type == DataType::Other {
            Some("its elements are of an unknown type")
        } else if tensor.is_input && shapes.as_flattened().contains(&None) {
            Some("the engine does not say which shapes it takes")
        } else {
            None
        };
        let ranges = shapes.into_iter().map(|cases| {
            let [min, opt, max] = cases.map(|shape| shape.unwrap_or_default().to_vec());
            ShapeRange { min, opt, max }
        });
        let ranges: Vec<_> = ranges.collect();
        let values = tensor.value_ranges.iter().cloned();
        let dims =
            tensor.shape.extents().map(|extents| extents.iter().copied().map(shape::dim).collect());
        Port {
            info: TensorInfo::new(tensor.name.to_string_lossy(), data_type, dims),
            is_input: tensor.is_input,
            range: ShapeRange::around(&ranges),
            ranges,
            is_shape_tensor: tensor.is_shape_tensor,
            value_ranges: values.map(|[min, opt, max]| ValueRange { min, opt, max }).collect(),
            alias: None,
            obstacle,
        }
    }

    /// Refuses a buffer of another type. `u8` is accepted for FP8 and 4-bit types, which Rust lacks.
    pub fn check_type(&self, given: DataType) -> Result<()> {
        use DataType::{F4E2M1, F8E4M3, F8E8M0, I4, U8};
        match (self.info.data_type(), given) {
            (F8E4M3 | F8E8M0 | I4 | F4E2M1, U8) => Ok(()),
            (expected, given) if expected == given => Ok(()),
            (expected, given) => Err(self.error(TensorFault::Type { expected, given })),
        }
    }

    /// The shape of an input of `length` elements: `given`, or the only one that `profiles` have.
    pub fn fit(
        &self,
        given: Option<&[usize]>,
        length: usize,
        profiles: Range<usize>,
    ) -> Result<Shape> {
        let fit = |length| match fit::fit(&self.range, given, length) {
            // Axes that differ between the profiles may be fixed in each.
            Err(open @ TensorFault::NeedsShape { .. }) => {
                let mut found = None;
                for range in &self.ranges[profiles.clone()] {
                    match fit::fit(range, None, length) {
                        Ok(shape) if *found.get_or_insert(shape) == shape => {}
                        Ok(_) | Err(TensorFault::NeedsShape { .. }) => return Err(open),
                        Err(_) => {}
                    }
                }
                found.ok_or(open)
            }
            fitted => fitted,
        };
        // The last half of a byte may be spare.
        let may_be_odd =
            self.info.data_type().size().is_none() && length.is_multiple_of(2) && length > 0;
        let fitted = fit(length).or_else(|fault| match may_be_odd {
            true => fit(length - 1).map_err(|_| fault),
            false => Err(fault),
        });
        fitted.map_err(|fault| self.error(fault))
    }

    /// The size of a tensor, which saturates so that no memory is ever thought large enough.
    pub fn bytes(&self, shape: &Shape) -> usize {
        self.info.data_type().bytes_for(shape).unwrap_or(usize::MAX)
    }

    pub fn error(&self, fault: TensorFault) -> crate::error::Error {
        fault.of(self.info.name())
    }
}

/// What the inputs may be in the profile `index`.
pub(super) fn profile(ports: &[Port], index: usize) -> OptimizationProfile {
    let mut profile = OptimizationProfile::new();
    for port in ports.iter().filter(|port| port.is_input) {
        let name = || port.info.name().to_owned();
        profile.shapes.insert(name(), port.ranges[index].clone());
        profile.values.extend(port.value_ranges.get(index).map(|range| (name(), range.clone())));
    }
    profile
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

#[cfg(test)]
impl Port {
    /// An input with the smallest, the tuned and the largest shape of each profile.
    pub fn input(name: &str, data_type: DataType, profiles: &[[&[usize]; 3]]) -> Self {
        let ranges = profiles.iter().map(|cases| cases.map(<[usize]>::to_vec));
        let ranges = Vec::from_iter(ranges.map(|[min, opt, max]| ShapeRange { min, opt, max }));
        Port {
            info: TensorInfo::new(name, data_type, None),
            is_input: true,
            range: ShapeRange::around(&ranges),
            ranges,
            is_shape_tensor: false,
            value_ranges: Vec::new(),
            alias: None,
            obstacle: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_tells_the_shape_if_only_one_profile_has_it() {
        let profiles: [[&[usize]; 3]; 2] =
            [[&[1, 4], &[2, 4], &[2, 4]], [&[1, 2], &[3, 2], &[3, 2]]];
        let port = Port::input("x", DataType::F32, &profiles);
        let fit = |length, profiles| port.fit(None, length, profiles).ok().map(|it| it.to_vec());
        assert_eq!([fit(8, 0..2), fit(6, 0..2)], [Some(vec![2, 4]), Some(vec![3, 2])]);
        assert_eq!([fit(4, 0..2), fit(7, 0..2), fit(6, 0..1)], [None, None, None]);
        assert_eq!([fit(4, 0..1), fit(4, 1..2)], [Some(vec![1, 4]), Some(vec![2, 2])]);
    }

    #[test]
    fn only_4_bit_elements_may_leave_one_spare() {
        let fits = |data_type, length| {
            Port::input("x", data_type, &[[&[3][..]; 3]]).fit(None, length, 0..1).is_ok()
        };
        assert_eq!(
            [2, 3, 4, 6].map(|length| fits(DataType::I4, length)),
            [false, true, true, false]
        );
        assert!(!fits(DataType::U8, 4));
    }
}
