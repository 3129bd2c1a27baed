//! Folding a factor and an offset for each channel into the weights beside them.

use std::ops::RangeInclusive;

use super::Rewrite;
use super::sweep::{Change, View};
use crate::onnx::Node;
use crate::passes::editor::Editor;
use crate::{Result, Tensor};

/// A factor beyond these keeps a layer's input or weights within FP16's range, so it stays.
const MILD_FACTORS: RangeInclusive<f64> = 1.0 / 16.0..=16.0;

/// A larger offset centres the data. Folded, it would be cancelled only after the products are rounded.
const MILD_OFFSET: f64 = 4.0;

/// `factor * x + offset` for each index along axis 1, or one pair for all of them.
#[derive(Clone)]
pub(super) struct Affine(pub Vec<(f64, f64)>);

impl Affine {
    /// What `node` does to the input that it names, if that is all it does.
    pub fn of<'a>(view: &View, node: &'a Node) -> Option<(&'a str, Self)> {
        let [output] = &node.outputs[..] else { return None };
        let op = node.standard_op();
        let (input, pairs): (_, Vec<_>) = match op {
            "BatchNormalization" if node.int("training_mode").unwrap_or(0) == 0 => {
                let epsilon = f64::from(node.float("epsilon").unwrap_or(1e-5));
                let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|i| view.floats(node, i));
                let parts = [scale?.1, bias?.1, mean?.1, variance?.1];
                let pair = |channel: usize| {
                    let part = |part: usize| parts[part].get(channel).copied().map(f64::from);
                    let factor = part(0)? / (part(3)? + epsilon).sqrt();
                    Some((factor, part(1)? - part(2)? * factor))
                };
                (node.input(0)?, (0..parts[0].len()).map(pair).collect::<Option<_>>()?)
            }
            "Add" | "Div" | "Mul" | "Sub" => {
                let side = usize::from(view.facts.is_constant(node.input(1)?));
                let input = node.input(1 - side).filter(|x| !view.facts.is_constant(x))?;
                let (shape, values) = view.floats(node, side)?;
                let channels = (shape.len() + 1).checked_sub(view.facts.get(input).rank()?);
                let along_channels =
                    channels.and_then(|axis| shape.get(axis)) == Some(&values.len());
                if values.len() != 1 && !along_channels || !view.same_shape(input, output) {
                    return None;
                }
                let pair = |value: f64| match (op, side) {
                    ("Add", _) => Some((1.0, value)),
                    ("Mul", _) => Some((value, 0.0)),
                    ("Sub", 0) => Some((-1.0, value)),
                    ("Sub", _) => Some((1.0, -value)),
                    (_, 0) => None,
                    _ => Some((1.0 / value, 0.0)),
                };
                (input, values.into_iter().map(f64::from).map(pair).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        let finite = pairs.iter().all(|(factor, offset)| factor.is_finite() && offset.is_finite());
        (finite && !pairs.is_empty()).then_some((input, Affine(pairs)))
    }

    /// All such nodes in a row after `tensor` whose results nothing else reads, and their effect.
    pub fn after<'a>(view: &View<'a>, mut tensor: &'a str) -> (Vec<usize>, Self) {
        let (mut nodes, mut all) = (Vec::new(), Affine(vec![(1.0, 0.0)]));
        while let Some(index) = view.only_reader(tensor)
            && let Some((input, next)) = Affine::of(view, &view.nodes[index])
            && input == tensor
            && let Some(both) = all.then(&next)
        {
            (all, tensor) = (both, &view.nodes[index].outputs[0]);
            nodes.push(index);
        }
        (nodes, all)
    }

    fn then(&self, next: &Affine) -> Option<Self> {
        let channels = self.0.len().max(next.0.len());
        let both = |channel| {
            let ((a, b), (c, d)) = (self.at(channel), next.at(channel));
            (a * c, b * c + d)
        };
        (self.suits(channels) && next.suits(channels))
            .then(|| Affine((0..channels).map(both).collect()))
    }

    pub fn suits(&self, channels: usize) -> bool {
        [1, channels].contains(&self.0.len())
    }

    pub fn at(&self, channel: usize) -> (f64, f64) {
        self.0[channel % self.0.len()]
    }
}

/// A layer that is linear in its first input, with its weights.
struct Linear<'a> {
    node: &'a Node,
    shape: Vec<usize>,
    weights: Vec<f32>,
    /// One for each output channel.
    bias: Vec<f64>,
    groups: usize,
    /// Whether the weights' first axis is the input's.
    inputs_first: bool,
}

impl<'a> Linear<'a> {
    fn of(view: &View, node: &'a Node) -> Option<Self> {
        let inputs_first = match node.standard_op() {
            "Conv" => false,
            "ConvTranspose" => true,
            "Gemm" if node.float("beta").unwrap_or(1.0) == 1.0 => {
                node.int("transB").unwrap_or(0) == 0
            }
            _ => return None,
        };
        // Weights that layers share would be copied for each of them.
        view.only_reader(node.input(1)?)?;
        let (shape, weights) = view.floats(node, 1).filter(|(shape, _)| shape.len() >= 2)?;
        let groups = usize::try_from(node.int("group").unwrap_or(1)).ok()?;
        if weights.is_empty() || groups == 0 || !shape[0].is_multiple_of(groups) {
            return None;
        }
        let outputs = if inputs_first { shape[1] * groups } else { shape[0] };
        let bias = match node.input(2) {
            None => vec![0.0; outputs],
            Some(_) => {
                let (shape, bias) = view.floats(node, 2)?;
                let fits = bias.len() == outputs && shape.last() == Some(&outputs);
                fits.then(|| bias.into_iter().map(f64::from).collect())?
            }
        };
        Some(Linear { node, shape, weights, bias, groups, inputs_first })
    }

    /// Gives `change` each kernel, with its output channel and its input channel.
    fn for_each_kernel(&mut self, mut change: impl FnMut(&mut [f32], usize, usize)) {
        let (rows, columns) = (self.shape[0] / self.groups, self.shape[1]);
        let taps = self.shape[2..].iter().product();
        for (index, kernel) in self.weights.chunks_mut(taps).enumerate() {
            let row = index / columns;
            let column = row / rows * columns + index % columns;
            let (output, input) = if self.inputs_first { (column, row) } else { (row, column) };
            change(kernel, output, input);
        }
    }

    fn write(
        self,
        input: &str,
        absorbed: Vec<usize>,
        patch: &mut Editor,
    ) -> Result<Option<Change>> {
        let bias: Vec<f32> = self.bias.iter().map(|&bias| bias as f32).collect();
        if !self.weights.iter().chain(&bias).all(|value| value.is_finite()) {
            return Ok(None);
        }
        let (base, mut node) = (self.node.label(), self.node.clone());
        node.inputs = vec![
            input.to_owned(),
            patch.constant(base, "weight", Tensor::new(self.shape, self.weights)?),
        ];
        if bias.iter().any(|&bias| bias != 0.0) {
            node.inputs.push(patch.constant(base, "bias", Tensor::vector(bias)));
        }
        patch.add(node);
        Ok(Some(Change { rewrite: Rewrite::Affine, what: "has new weights", absorbed }))
    }
}

fn scale(kernel: &mut [f32], factor: f64) {
    kernel.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * factor) as f32);
}

pub(super) fn fold_following(
    view: &View,
    index: usize,
    patch: &mut Editor,
) -> Result<Option<Change>> {
    let node = &view.nodes[index];
    if !matches!(node.standard_op(), "Conv" | "ConvTranspose" | "Gemm") {
        return Ok(None);
    }
    let (absorbed, affine) = Affine::after(view, &node.outputs[0]);
    let layer = (!absorbed.is_empty()).then(|| Linear::of(view, node)).flatten();
    let Some(mut layer) = layer.filter(|layer| affine.suits(layer.bias.len())) else {
        return Ok(None);
    };
    layer.for_each_kernel(|kernel, output, _| scale(kernel, affine.at(output).0));
    for (channel, bias) in layer.bias.iter_mut().enumerate() {
        let (factor, offset) = affine.at(channel);
        *bias = *bias * factor + offset;
    }
    layer.write(&node.inputs[0], absorbed, patch)
}

pub(super) fn fold_leading(
    view: &View,
    index: usize,
    patch: &mut Editor,
) -> Result<Option<Change>> {
    let node = &view.nodes[index];
    if node.standard_op() != "Conv" {
        return Ok(None);
    }
    // An offset would have to reach the padding too, which stays zero.
    let padded = node.ints("pads").unwrap_or_default().iter().any(|&pad| pad != 0)
        || node.has_same_padding();
    let most_offset = if padded { 0.0 } else { MILD_OFFSET };
    let (mut input, mut reader) = (node.inputs[0].as_str(), index);
    let (mut absorbed, mut affine) = (Vec::new(), Affine(vec![(1.0, 0.0)]));
    while view.only_reader(input) == Some(reader)
        && let Some(writer) = view.writer(input)
        && let Some((earlier, step)) = Affine::of(view, &view.nodes[writer])
        && let Some(both) = step.then(&affine)
        && both.0.iter().all(|(a, b)| MILD_FACTORS.contains(&a.abs()) && b.abs() <= most_offset)
    {
        (input, reader, affine) = (earlier, writer, both);
        absorbed.insert(0, writer);
    }
    let layer = (!absorbed.is_empty()).then(|| Linear::of(view, node)).flatten();
    let Some(mut layer) = layer.filter(|layer| affine.suits(layer.shape[1] * layer.groups)) else {
        return Ok(None);
    };
    let mut bias = layer.bias.clone();
    layer.for_each_kernel(|kernel, output, input| {
        let (factor, offset) = affine.at(input);
        bias[output] += offset * kernel.iter().copied().map(f64::from).sum::<f64>();
        scale(kernel, factor);
    });
    Linear { bias, ..layer }.write(input, absorbed, patch)
}
