//! An engine's refittable weights, and the checks of what is given for them.

use std::ffi::CString;

use nvinfer_model::{DataType, Tensor, bf16, f16};

use crate::error::{RefitFault, Result};

/// Weights that a [`Refit`](crate::Refit) can replace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeightsInfo {
    pub(super) name: String,
    pub(super) c_name: CString,
    pub(super) prototype: Option<(DataType, usize)>,
}

/// Elements of any type. The bytes are exactly `count` of them.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub data_type: DataType,
    pub count: usize,
    pub bytes: &'a [u8],
}

impl<'a> Values<'a> {
    pub(super) fn of(tensor: &'a Tensor) -> Self {
        Values { data_type: tensor.data_type(), count: tensor.len(), bytes: tensor.as_bytes() }
    }
}

impl WeightsInfo {
    /// Their name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements. Before TensorRT 10 it is known only from a plan's metadata, for the
    /// FP32 weights of a model.
    pub fn data_type(&self) -> Option<DataType> {
        self.prototype.map(|(data_type, _)| data_type)
    }

    /// How many elements there are. It is known when the type is.
    pub fn count(&self) -> Option<usize> {
        self.prototype.map(|(_, count)| count)
    }

    /// Whether these are the weights `name`, or the copy that conversion to 16 bits made of them.
    pub(super) fn stands_for(&self, name: &str, is_converted: bool) -> bool {
        match self.name.strip_prefix(name) {
            Some("/fp16" | "/bf16") => is_converted,
            rest => rest == Some(""),
        }
    }

    /// Checks `given`. If the model was converted to 16 bits, FP32 is converted likewise, and
    /// the result is given back.
    pub(super) fn adapt(&self, given: Values, is_converted: bool) -> Result<Option<Tensor>> {
        let (Some((expected, count)), name) = (self.prototype, self.name.clone()) else {
            return Ok(None);
        };
        if given.count != count {
            return Err(RefitFault::Length { name, expected: count, given: given.count }.into());
        }
        let singles = || given.bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
        let halves = match (given.data_type, expected) {
            (given, _) if given == expected && given != DataType::Other => return Ok(None),
            (DataType::F32, DataType::F16) if is_converted => {
                Tensor::vector(singles().map(f16::from_f32).collect())
            }
            (DataType::F32, DataType::BF16) if is_converted => {
                Tensor::vector(singles().map(bf16::from_f32).collect())
            }
            (given, _) => return Err(RefitFault::Type { name, expected, given }.into()),
        };
        let overflows = |(single, half): (f32, f32)| single.is_finite() && half.is_infinite();
        match singles().zip(halves.to_f32()?).position(overflows) {
            Some(index) => Err(RefitFault::Overflow { name, index, data_type: expected }.into()),
            None => Ok(Some(halves)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(name: &str, data_type: DataType) -> WeightsInfo {
        let c_name = CString::new(name).unwrap();
        WeightsInfo { name: name.into(), c_name, prototype: Some((data_type, 2)) }
    }

    #[test]
    fn weights_are_checked_and_converted_as_in_the_build() {
        let adapt = |data_type, given: &[f32], is_converted| {
            let given = Tensor::vector(given.to_vec());
            info("w", data_type).adapt(Values::of(&given), is_converted).map_err(|e| e.to_string())
        };
        assert_eq!(adapt(DataType::F32, &[1.0, 1e9], true), Ok(None));
        let halves = Tensor::vector(vec![f16::from_f32(0.1), f16::NEG_INFINITY]);
        assert_eq!(adapt(DataType::F16, &[0.1, f32::NEG_INFINITY], true), Ok(Some(halves)));
        let wide = Tensor::vector(vec![bf16::ONE, bf16::from_f32(1e9)]);
        assert_eq!(adapt(DataType::BF16, &[1.0, 1e9], true), Ok(Some(wide)));
        for (error, words) in [
            (adapt(DataType::F16, &[1.0, 1e9], true), "element 1 of \"w\" is too large"),
            (adapt(DataType::F16, &[1.0, 2.0], false), "\"w\" holds"),
            (adapt(DataType::I32, &[1.0, 2.0], true), "\"w\" holds"),
            (adapt(DataType::F32, &[1.0], false), "has 2 elements in the engine, not 1"),
        ] {
            assert!(error.as_ref().is_err_and(|error| error.contains(words)), "{error:?}");
        }
    }

    #[test]
    fn a_converted_copy_goes_with_its_weights() {
        let stands = |name, is_converted| info(name, DataType::F16).stands_for("w", is_converted);
        assert!(stands("w", false) && stands("w/fp16", true) && stands("w/bf16", true));
        assert!(!stands("w/fp16", false) && !stands("w2", true) && !stands("v", true));
    }
}
