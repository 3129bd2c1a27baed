//! Deconvolutions with a large stride, for which TensorRT has only slow kernels.

use super::Rewrite;
use super::sweep::{Change, View};
use crate::infer::slices;
use crate::passes::editor::Editor;
use crate::{Result, Tensor};

/// Below this, TensorRT's own kernels do well.
const LEAST_STRIDE: usize = 4;
/// A matrix product does this many multiplications for each result, nearly all with zeros.
const LONGEST_SIDE: usize = 256;
/// Up to this many channels, groups are written as one dense convolution, which has better kernels.
const MOST_DENSE_CHANNELS: usize = 32;
/// The most elements of a new weight.
const MOST_WEIGHTS: usize = 1 << 26;
/// A kernel is separable if it is this near, as a share of its largest weight: FP32's rounding.
const ROUNDING: f32 = 1e-6;

const SUB_PIXELS: &str = "is a convolution and a depth-to-space";

/// The height or the width of a deconvolution.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    /// The input's length, if it is fixed.
    pub input: Option<usize>,
    /// How much padding and crop take from each end of the whole result. Output padding is negative.
    pub trimmed: (usize, isize),
}

impl Axis {
    pub fn output(&self) -> Option<usize> {
        let whole = self.input?.checked_sub(1)?.checked_mul(self.stride)? + self.kernel;
        whole.checked_sub(self.trimmed.0)?.checked_add_signed(-self.trimmed.1)
    }

    /// The kernel's tap that takes `input` to `output`.
    fn tap(&self, input: usize, output: usize) -> Option<usize> {
        (output + self.trimmed.0).checked_sub(input * self.stride).filter(|&tap| tap < self.kernel)
    }

    /// The inputs that one output depends on.
    fn reach(&self) -> usize {
        self.kernel.div_ceil(self.stride)
    }
}

/// A two-dimensional deconvolution with constant weights, and any crop after it.
pub(super) struct Deconvolution<'a> {
    pub input: &'a str,
    pub axes: [Axis; 2],
    pub bias: Option<Vec<f32>>,
    pub crop: Option<usize>,
    name: &'a str,
    inputs: usize,
    outputs: usize,
    groups: usize,
    weights: Vec<f32>,
}

/// Kernels that are all multiples of one column times one row.
pub(super) struct Separable {
    /// The column and the row.
    pub taps: [Vec<f32>; 2],
    /// The multiple for each output and input channel, unless each channel just gives itself.
    pub mixing: Option<Vec<f32>>,
}

impl<'a> Deconvolution<'a> {
    pub fn of(view: &View<'a>, index: usize) -> Option<Self> {
        let node = &view.nodes[index];
        if node.standard_op() != "ConvTranspose"
            || node.attribute("output_shape").is_some()
            || node.has_same_padding()
        {
            return None;
        }
        let number = |name: &str, index: usize, default: usize| match node.ints(name) {
            Some(list) => usize::try_from(i32::try_from(*list.get(index)?).ok()?).ok(),
            None => Some(default),
        };
        let (input, (shape, weights)) = (node.input(0)?, view.floats(node, 1)?);
        let (&[inputs, per_group, _, _], false) = (&shape[..], weights.is_empty()) else {
            return None;
        };
        let groups = usize::try_from(node.int("group").unwrap_or(1)).ok()?;
        let groups = Some(groups).filter(|&groups| groups > 0 && inputs.is_multiple_of(groups))?;
        let axis = |i: usize| {
            let end = number("pads", 2 + i, 0)? as isize - number("output_padding", i, 0)? as isize;
            let axis = Axis {
                kernel: shape[2 + i],
                stride: number("strides", i, 1).filter(|&stride| stride > 0)?,
                input: view.length(input, 2 + i),
                trimmed: (number("pads", i, 0)?, end),
            };
            (number("dilations", i, 1)? == 1).then_some(axis)
        };
        let outputs = per_group * groups;
        let bias = match node.input(2) {
            Some(_) => Some(view.floats(node, 2).filter(|(_, bias)| bias.len() == outputs)?.1),
            None => None,
        };
        let (mut axes, mut crop) = ([axis(0)?, axis(1)?], None);
        if let Some((reader, cropped)) = cropped(view, &node.outputs[0], axes) {
            (axes, crop) = (cropped, Some(reader));
        }
        let name = node.label();
        Some(Deconvolution { input, axes, bias, crop, name, inputs, outputs, groups, weights })
    }

    fn with_large_stride(view: &View<'a>, index: usize) -> Option<Self> {
        Self::of(view, index).filter(|it| it.axes.iter().all(|axis| axis.stride >= LEAST_STRIDE))
    }

    /// Whether it sums over input channels.
    fn is_dense(&self) -> bool {
        self.inputs > self.groups
    }

    fn change(&self, rewrite: Rewrite, what: &'static str) -> Change {
        Change { rewrite, what, absorbed: Vec::from_iter(self.crop) }
    }

    /// Each kernel, with its output channel and its input channel.
    fn kernels(&self) -> impl Iterator<Item = (usize, usize, &[f32])> {
        let (ins, outs) = (self.inputs / self.groups, self.outputs / self.groups);
        let kernels = self.weights.chunks(self.axes[0].kernel * self.axes[1].kernel).enumerate();
        kernels.map(move |(i, kernel)| (i / outs / ins * outs + i % outs, i / outs, kernel))
    }

    pub fn separable(&self) -> Option<Separable> {
        let [height, width] = self.axes.map(|axis| axis.kernel);
        let magnitude = |index: &usize| self.weights[*index].abs();
        let peak = (0..self.weights.len()).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b)))?;
        let (largest, place) = (self.weights[peak], peak % (height * width));
        let kernel = &self.weights[peak - place..][..height * width];
        let column: Vec<f32> = (0..height).map(|y| kernel[y * width + place % width]).collect();
        let row: Vec<f32> =
            kernel[place - place % width..][..width].iter().map(|tap| tap / largest).collect();

        let cells = self.inputs.checked_mul(self.outputs).filter(|&cells| cells <= MOST_WEIGHTS)?;
        let mut mixing = vec![0.0; cells];
        for (output, input, kernel) in self.kernels() {
            let multiple = kernel[place] / largest;
            let is_near = |(tap, weight): (usize, &f32)| {
                let error = weight - multiple * column[tap / width] * row[tap % width];
                error.abs() <= ROUNDING * kernel[place].abs()
            };
            kernel.iter().enumerate().all(is_near).then_some(())?;
            mixing[output * self.inputs + input] = multiple;
        }
        let identity = (0..cells).map(|cell| f32::from(cell / self.inputs == cell % self.inputs));
        let mixes = self.inputs != self.outputs || !identity.eq(mixing.iter().copied());
        Some(Separable { taps: [column, row], mixing: mixes.then_some(mixing) })
    }

    /// `rows · x · columns`, after the channels are mixed at the small size.
    fn as_products(
        &self,
        kernel: Separable,
        sizes: [[usize; 2]; 2],
        patch: &mut Editor,
    ) -> Result<()> {
        let mut x = self.input.to_owned();
        if let Some(mixing) = kernel.mixing {
            let mixing = Tensor::new([self.outputs, self.inputs, 1, 1], mixing)?;
            let mixing = patch.constant(self.name, "mixing", mixing);
            let node =
                patch.node(self.name, "Conv", &[&x, &mixing]).with("kernel_shape", [1_i64, 1]);
            x = patch.add(node);
        }
        let weight = |axis: usize, input, output| {
            self.axes[axis].tap(input, output).map_or(0.0, |tap| kernel.taps[axis][tap])
        };
        let [[height, new_height], [width, new_width]] = sizes;
        let rows = (0..new_height * height).map(|i| weight(0, i % height, i / height)).collect();
        let rows = patch.constant(self.name, "rows", Tensor::new([new_height, height], rows)?);
        let columns = (0..width * new_width).map(|i| weight(1, i / new_width, i % new_width));
        let columns = patch.constant(
            self.name,
            "columns",
            Tensor::new([width, new_width], columns.collect())?,
        );
        // The second product gives the large result. It is fastest as one matrix of all the rows,
        // unless their length keeps it off the tensor cores. Then the shorter sum is the faster.
        let y = if height < width && !new_width.is_multiple_of(4) {
            let wider = patch.op(self.name, "MatMul", &[&x, &columns]);
            patch.op(self.name, "MatMul", &[&rows, &wider])
        } else {
            let taller = patch.op(self.name, "MatMul", &[&rows, &x]);
            patch.op(self.name, "MatMul", &[&taller, &columns])
        };
        if let Some(bias) = self.bias.clone() {
            let bias = patch.constant(self.name, "bias", Tensor::new([self.outputs, 1, 1], bias)?);
            patch.op(self.name, "Add", &[&y, &bias]);
        }
        Ok(())
    }

    /// A convolution that gives a channel for each position within a stride, and their shuffle into
    /// place. `false` if that cannot be.
    fn as_sub_pixels(&self, patch: &mut Editor) -> Result<bool> {
        let [down, across] = self.axes;
        let (stride, reach) = (down.stride, self.axes.map(|axis| axis.reach()));
        let groups = if self.inputs <= MOST_DENSE_CHANNELS { 1 } else { self.groups };
        let (phases, ins) = (stride.saturating_mul(stride), self.inputs / groups);
        let shape = [self.outputs.saturating_mul(phases), ins, reach[0], reach[1]];
        let count = crate::data_type::element_count(&shape).filter(|&count| count <= MOST_WEIGHTS);
        let (Some(count), true) = (count, across.stride == stride) else { return Ok(false) };

        let mut weights = vec![0.0; count];
        for (output, input, kernel) in self.kernels() {
            for (tap, &weight) in kernel.iter().enumerate() {
                let (y, x) = (tap / across.kernel, tap % across.kernel);
                let channel = output * phases + y % stride * stride + x % stride;
                let row = (channel * ins + input % ins) * reach[0] + reach[0] - 1 - y / stride;
                weights[row * reach[1] + reach[1] - 1 - x / stride] = weight;
            }
        }
        let mut inputs = vec![
            self.input.to_owned(),
            patch.constant(self.name, "weight", Tensor::new(shape, weights)?),
        ];
        if let Some(bias) = &self.bias {
            let bias = bias.iter().flat_map(|&bias| std::iter::repeat_n(bias, phases)).collect();
            inputs.push(patch.constant(self.name, "bias", Tensor::vector(bias)));
        }

        // Whole strides are trimmed by padding less, and the rest by a slice.
        let (mut pads, mut starts, mut ends) = ([0; 4], vec![0; 2], vec![0; 2]);
        for (i, axis) in self.axes.iter().enumerate() {
            let (stride, most) = (stride as i64, reach[i] as i64 - 1);
            let surplus = (reach[i] * axis.stride - axis.kernel) as i64;
            let trimmed = [axis.trimmed.0 as i64, axis.trimmed.1 as i64 + surplus];
            let whole = trimmed.map(|trimmed| trimmed.div_euclid(stride).min(most));
            (pads[i], pads[2 + i]) = (most - whole[0], most - whole[1]);
            starts[i] = trimmed[0] - whole[0] * stride;
            ends[i] = match trimmed[1] - whole[1] * stride {
                0 => i32::MAX.into(),
                rest => -rest,
            };
        }
        let conv =
            patch.node(self.name, "Conv", &inputs.iter().map(String::as_str).collect::<Vec<_>>());
        let conv = conv.with("kernel_shape", reach.map(|reach| reach as i64)).with("pads", pads);
        let conv = patch.add(conv.with("group", groups as i64));
        let shuffle =
            patch.node(self.name, "DepthToSpace", &[&conv]).with("blocksize", stride as i64);
        let y = patch.add(shuffle.with("mode", "CRD"));
        if starts != [0; 2] || ends.iter().any(|&end| end < 0) {
            let [starts, ends, axes] = [("starts", starts), ("ends", ends), ("axes", vec![2, 3])]
                .map(|(role, list)| patch.constant(self.name, role, Tensor::vector(list)));
            patch.op(self.name, "Slice", &[&y, &starts, &ends, &axes]);
        }
        Ok(true)
    }
}

/// The only reader of `tensor` if that crops its height and width, and `axes` after the crop.
fn cropped(view: &View, tensor: &str, mut axes: [Axis; 2]) -> Option<(usize, [Axis; 2])> {
    let reader = view.only_reader(tensor)?;
    let node = Some(&view.nodes[reader]).filter(|node| node.standard_op() == "Slice")?;
    for slice in slices(view.facts.site(node)).ok()? {
        let axis = axes.get_mut(slice.axis.checked_sub(2)?).filter(|_| slice.step.is(1))?;
        let length = axis.output()? as i64;
        let (start, count) = slice.range(length).filter(|&(_, count)| count > 0)?;
        axis.trimmed.0 += start as usize;
        axis.trimmed.1 += (length - start - count) as isize;
    }
    Some((reader, axes))
}

pub(super) fn rewrite(view: &View, index: usize, patch: &mut Editor) -> Result<Option<Change>> {
    let Some(layer) = Deconvolution::with_large_stride(view, index) else { return Ok(None) };
    let sizes = layer.axes.map(|axis| {
        let input = axis.input.filter(|&input| input <= LONGEST_SIDE)?;
        Some([input, axis.output().filter(|&output| output <= MOST_WEIGHTS / LONGEST_SIDE)?])
    });
    if let [Some(down), Some(across)] = sizes
        && let Some(kernel) = layer.separable()
    {
        layer.as_products(kernel, [down, across], patch)?;
        return Ok(Some(layer.change(Rewrite::Deconvolution, "is two matrix products")));
    }
    let done = !layer.is_dense() && layer.as_sub_pixels(patch)?;
    Ok(done.then(|| layer.change(Rewrite::Deconvolution, SUB_PIXELS)))
}

pub(super) fn rewrite_dense(
    view: &View,
    index: usize,
    patch: &mut Editor,
) -> Result<Option<Change>> {
    let Some(layer) = Deconvolution::with_large_stride(view, index) else { return Ok(None) };
    let done = layer.is_dense() && layer.as_sub_pixels(patch)?;
    Ok(done.then(|| layer.change(Rewrite::DenseDeconvolution, SUB_PIXELS)))
}
