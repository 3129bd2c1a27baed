//! Where the windows of convolutions and pools fall.

use crate::import::limits::MAX_ELEMENTS;
use crate::uff::node::Node;
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

/// A node's window fields. Each list has an entry for each spatial axis.
pub(super) struct Sliding {
    pub(super) kernel: Vec<usize>,
    pub(super) strides: Vec<usize>,
    pub(super) dilations: Vec<usize>,
    /// Zeros from a TensorFlow `Pad`, before and after. They are data, unlike `SAME`'s border.
    pub(super) zeros: Vec<[usize; 2]>,
    pub(super) same: bool,
}

/// The axes of a layer's data in ONNX's order, and the sizes of its spatial ones.
pub(super) fn image(node: &Node, shape: &[Size]) -> Checked<(Vec<usize>, Vec<usize>)> {
    ensure!(
        (3..=5).contains(&shape.len()),
        "its input {} needs a batch axis, a channel axis and 1 to 3 others",
        size::show(shape)
    );
    let layout = node.order(0, shape.len())?;
    let spatial = super::lengths(&size::permuted(shape, &layout[2..]))?;
    Ok((layout, spatial))
}

/// TensorFlow's shape for a layer's result.
pub(super) fn shape(layout: &[usize], batch: Size, channels: Size, spatial: &[usize]) -> Vec<Size> {
    let spatial = spatial.iter().map(|&length| Size::of(length));
    let stored: Vec<Size> = [batch, channels].into_iter().chain(spatial).collect();
    size::permuted(&stored, &size::inverse(layout))
}

/// A field with a number from `least` up for each spatial axis.
pub(super) fn per_axis(node: &Node, key: &str, axes: usize, least: usize) -> Checked<Vec<usize>> {
    let values = node.ints(key)?.unwrap_or_default();
    if values.is_empty() {
        return Ok(vec![least; axes]);
    }
    let fits = |value: &i64| (least as i64..=MAX_ELEMENTS as i64).contains(value);
    ensure!(
        values.len() == axes && values.iter().all(fits),
        "its `{key}` is {values:?}, but must be {axes} numbers from {least} to {MAX_ELEMENTS}"
    );
    Ok(values.iter().map(|&value| value as usize).collect())
}

impl Sliding {
    pub(super) fn new(node: &Node, kernel: Vec<usize>) -> Checked<Self> {
        let axes = kernel.len();
        let same = match node.text("implicit_padding")? {
            Some("same") => true,
            None | Some("" | "valid") => false,
            Some(other) => return Err(format!("its `implicit_padding` {other:?} is unknown")),
        };
        let sliding = Self {
            kernel,
            strides: per_axis(node, "strides", axes, 1)?,
            dilations: per_axis(node, "dilation", axes, 1)?,
            zeros: per_axis(node, "padding", axes, 0)?.into_iter().map(|n| [n, n]).collect(),
            same,
        };
        let longest = (0..axes).map(|axis| sliding.span(axis)).max().unwrap_or(0);
        ensure!(longest <= MAX_ELEMENTS, "its window of {longest} is over the limit");
        Ok(sliding)
    }

    /// The distance that one window covers.
    pub(super) fn span(&self, axis: usize) -> usize {
        self.kernel[axis].saturating_sub(1) * self.dilations[axis] + 1
    }

    /// The number of windows along each axis, and all the padding that they need.
    pub(super) fn over(&self, input: &[usize]) -> Checked<(Vec<usize>, Vec<[usize; 2]>)> {
        let place = |axis: usize| {
            let ([before, after], stride) = (self.zeros[axis], self.strides[axis]);
            let (length, span) = (before + input[axis] + after, self.span(axis));
            if !self.same {
                ensure!(span <= length, "its window of {span} does not fit in the size {length}");
                return Ok(((length - span) / stride + 1, [before, after]));
            }
            let count = length.div_ceil(stride);
            let border = ((count - 1) * stride + span).saturating_sub(length);
            Ok((count, [before + border / 2, after + border.div_ceil(2)]))
        };
        (0..input.len()).map(place).collect()
    }

    pub(super) fn window(&self, pads: &[[usize; 2]]) -> crate::Window {
        let [before, after] = [0, 1].map(|end| pads.iter().map(|pad| pad[end]).collect::<Vec<_>>());
        crate::Window::new(&self.kernel)
            .strides(&self.strides)
            .dilations(&self.dilations)
            .pads(before, after)
    }
}
