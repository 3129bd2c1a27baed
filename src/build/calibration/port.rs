//! What a network's input takes during calibration, and bringing a tensor to that.

use nvinfer_model::{DataType, Dim, Tensor, TensorInfo, f16};

use crate::shape::ShapeRange;

/// The bounds of an axis that may have any length.
const FREE: [usize; 3] = [1, 0, usize::MAX];

#[derive(Clone)]
pub(crate) struct Port {
    pub name: String,
    pub data_type: DataType,
    /// `None` if not even the number of axes is known.
    pub range: Option<ShapeRange>,
}

impl Port {
    /// An input as the model declares it. A dynamic batch is 1, which takes the least memory.
    pub fn declared(input: &TensorInfo) -> Self {
        let bounds = |(axis, dim): (usize, &Dim)| match dim.fixed() {
            None if axis > 0 => FREE,
            length => [length.unwrap_or(1); 3],
        };
        let range = input.shape().map(|dims| {
            let shape = |at: usize| dims.iter().enumerate().map(|dim| bounds(dim)[at]).collect();
            ShapeRange { min: shape(0), opt: shape(1), max: shape(2) }
        });
        Port { name: input.name().to_owned(), data_type: input.data_type(), range }
    }

    /// The input with its usual shape, as far as it has one.
    pub fn info(&self) -> TensorInfo {
        let dim = |&length| if length == FREE[1] { Dim::Dynamic(None) } else { Dim::Fixed(length) };
        let dims = self.range.as_ref().map(|range| range.opt.iter().map(dim).collect());
        TensorInfo::new(&self.name, self.data_type, dims)
    }

    /// The usual length of the first axis.
    pub fn rows(&self) -> Option<usize> {
        self.range.as_ref()?.opt.first().copied()
    }

    pub fn fits(&self, shape: &[usize]) -> bool {
        self.range.as_ref().is_none_or(|range| range.contains(shape))
    }

    pub fn misfit(&self, shape: &[usize]) -> String {
        let fixed = |range: &&ShapeRange| range.min == range.max || range.max.contains(&FREE[2]);
        match self.range.as_ref().filter(|range| !fixed(range)) {
            Some(range) => format!("is {shape:?}, and the input {:?} takes {range}", self.name),
            None => format!("is {shape:?}, which does not suit the input {}", self.info()),
        }
    }

    /// `tensor` in this input's type, and with a batch axis. No value may change, except that
    /// floats are rounded.
    pub fn adapt(&self, tensor: &Tensor) -> Result<Tensor, String> {
        let name = &self.name;
        let unsuited = |error| format!("does not suit the input {name:?}: {error}");
        let is_float = |kind| matches!(kind, DataType::F16 | DataType::F32 | DataType::F64);
        let floats = match tensor.data_type() {
            DataType::F32 => std::borrow::Cow::Borrowed(tensor.as_slice().map_err(unsuited)?),
            kind if is_float(kind) => tensor.to_f32().map_err(unsuited)?.into(),
            _ => Vec::new().into(),
        };
        match floats.iter().filter(|value| value.is_nan()).count() {
            0 => {}
            count if count == floats.len() => return Err(format!("is all NaN for {name:?}")),
            count => return Err(format!("has NaN in {count} of its values for {name:?}")),
        }
        let mut shape = tensor.shape().to_vec();
        if self.range.as_ref().is_some_and(|range| range.opt.len() == shape.len() + 1) {
            shape.insert(0, 1);
        }
        match (tensor.data_type(), self.data_type) {
            (from, to) if from == to => tensor.reshape(shape),
            (from, DataType::F32) if is_float(from) => Tensor::new(shape, floats.into_owned()),
            (from, DataType::F16) if is_float(from) => {
                Tensor::new(shape, floats.iter().copied().map(f16::from_f32).collect())
            }
            (_, to) => tensor.cast(to).and_then(|tensor| tensor.reshape(shape)),
        }
        .map_err(unsuited)
    }
}
