//! Convolution, Deconvolution and Im2col, over up to three spatial axes.

use super::Tops;
use super::ops::count;
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::fill::{self, Fill};
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};
use crate::import::limits::{element_count, shape_text};
use crate::{GraphBuilder, Value, Window};

/// How the kernel moves over the axes after the channels.
struct Geometry {
    axis: usize,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    pad: Vec<usize>,
    dilation: Vec<usize>,
}

type Operation = fn(&mut GraphBuilder, Value, Value, Option<Value>, &Window) -> Value;

impl Geometry {
    fn read(fields: Fields, x: &Blob) -> Result<Self, Fault> {
        fields.ignore(&["force_nd_im2col", "cudnn_convolution_algo_seeker", "conv_algos_override"]);
        let axis = x.axis(fields.or("axis", 1)?)?;
        let axes = x.rank() - axis - 1;
        ensure!(axes <= 3, "TensorRT convolves up to 3 axes, and the shape {x} has {axes}");
        let geometry = Self {
            axis,
            kernel: per_axis(fields, "kernel_size", axes, 0)?,
            stride: per_axis(fields, "stride", axes, 1)?,
            pad: per_axis(fields, "pad", axes, 0)?,
            dilation: per_axis(fields, "dilation", axes, 1)?,
        };
        let Self { kernel, stride, dilation, .. } = &geometry;
        for (name, sizes) in [("kernel size", kernel), ("stride", stride), ("dilation", dilation)] {
            ensure!(!sizes.contains(&0), "it needs a {name} of at least 1 for each axis");
        }
        element_count(kernel).map_err(|why| format!("its kernel is too large: {why}"))?;
        Ok(geometry)
    }

    /// The output's spatial sizes. Each number is below 2³¹, so none of this overflows.
    fn output(&self, x: &Blob, transposed: bool) -> Result<Vec<usize>, Fault> {
        let size = |(index, &input): (usize, &usize)| {
            let [input, kernel, stride, pad, dilation] = [
                input,
                self.kernel[index],
                self.stride[index],
                self.pad[index],
                self.dilation[index],
            ]
            .map(|number| number as u64);
            let extent = dilation * (kernel - 1) + 1;
            let size = if transposed {
                (stride * (input - 1) + extent).checked_sub(2 * pad)?
            } else {
                (input + 2 * pad).checked_sub(extent)? / stride + 1
            };
            usize::try_from(size).ok().filter(|&size| size > 0)
        };
        let sizes: Option<_> = x.shape[self.axis + 1..].iter().enumerate().map(size).collect();
        let (kernel, pad) = (shape_text(&self.kernel), shape_text(&self.pad));
        sizes.ok_or_else(|| {
            format!("a {kernel} kernel with {pad} padding leaves nothing of {x}").into()
        })
    }

    /// Writes the dilation into the weights as zeros. TensorRT-RTX builds no deconvolution that
    /// has both a stride and a dilation.
    fn spread(&mut self, layer: &mut Layer, weight: &Stored) -> Result<Stored, Fault> {
        let axes = self.kernel.iter().zip(&self.dilation);
        let extents: Vec<_> =
            axes.clone().map(|(k, d)| d.saturating_mul(k - 1).saturating_add(1)).collect();
        let shape = [&weight.shape[..2], &extents].concat();
        let mut values = vec![0.0; layer.spend(&shape)?];
        for (mut index, value) in weight.values().into_iter().enumerate() {
            let (mut place, mut step) = (0, 1);
            for ((kernel, dilation), extent) in axes.clone().zip(&extents).rev() {
                place += index % kernel * dilation * step;
                (index, step) = (index / kernel, step * extent);
            }
            values[place + index * step] = value;
        }
        self.kernel = extents;
        self.dilation.fill(1);
        Ok(Stored::new(&shape, values.into_iter()))
    }

    /// Applies the weights to each bottom. The axes before the channels act as one batch axis.
    fn apply(
        &self,
        layer: &mut Layer,
        transposed: bool,
        (channels, groups): (usize, usize),
        mut weight: Stored,
        bias: Option<Value>,
    ) -> Tops {
        let x = layer.first_of_equals()?;
        let (outer, inner) = x.shape.split_at(self.axis);
        let spatial = self.output(x, transposed)?;
        let shape = [outer, &[channels], &spatial].concat();
        element_count(&shape)?;

        // With no spatial axis, this is a 1x1 convolution of single pixels.
        let pixel: &[usize] = if spatial.is_empty() { &[1, 1] } else { &[] };
        let window = if spatial.is_empty() {
            Window::new(pixel)
        } else {
            let window = Window::new(&self.kernel).strides(&self.stride);
            window.pads(&self.pad, &self.pad).dilations(&self.dilation)
        };
        let window = window.groups(groups);
        weight.shape.extend(pixel);
        let weight = layer.constant("weight", weight);
        let operation: Operation =
            if transposed { GraphBuilder::conv_transpose } else { GraphBuilder::conv };
        let bottoms = layer.bottoms;
        let top = |x: &Blob| {
            let x =
                layer.prepare(|layer| layer.reshape(x, &[&[count(outer)], inner, pixel].concat()));
            let y = operation(layer.graph, x.value, weight, bias, &window);
            let y = Blob::new(y, [&[count(outer), channels][..], &spatial, pixel].concat());
            layer.reshape(&y, &shape)
        };
        Ok(bottoms.iter().map(top).collect())
    }
}

/// A size for each spatial axis: from `name` once or for each axis, or from its `_h` and `_w`.
fn per_axis(fields: Fields, name: &str, axes: usize, default: usize) -> Result<Vec<usize>, Fault> {
    let listed: Vec<usize> = fields.all(name)?;
    let stem = name.trim_end_matches("_size");
    let pair = [format!("{stem}_h"), format!("{stem}_w")];
    if name != "dilation" && pair.iter().any(|name| fields.has(name)) {
        ensure!(listed.is_empty(), "it has both `{name}` and `{stem}_h` or `{stem}_w`");
        ensure!(axes == 2, "`{stem}_h` and `{stem}_w` need 2 spatial axes, not {axes}");
        return pair.iter().map(|name| fields.or(name, 0)).collect();
    }
    let given = listed.len();
    ensure!(given <= 1 || given == axes, "it has {given} `{name}` for {axes} spatial axes");
    Ok(if given == axes { listed } else { vec![listed.first().copied().unwrap_or(default); axes] })
}

pub(super) fn convolution(layer: &mut Layer) -> Tops {
    trained(layer, false)
}

pub(super) fn deconvolution(layer: &mut Layer) -> Tops {
    trained(layer, true)
}

fn trained(layer: &mut Layer, transposed: bool) -> Tops {
    let (x, fields) = (layer.first()?, layer.fields("convolution_param")?);
    let mut geometry = Geometry::read(fields, x)?;
    let inputs = x.shape[geometry.axis];
    let kind = layer.definition.kind;
    let per_channel = kind.contains("Depthwise").then_some(inputs);
    let outputs = fields.positive("num_output", per_channel)?;
    let groups = fields.positive("group", per_channel.or(Some(1)))?;
    // The fork that has this name does not read `group`.
    let groups = if kind == "ConvolutionDepthwise" { inputs } else { groups };
    ensure!(
        inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
        "{groups} groups do not divide its {inputs} input and {outputs} output channels"
    );

    let channels = if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
    let shape = [&channels[..], &geometry.kernel].concat();
    let mut fan_in = element_count(&shape)? / outputs;
    if transposed {
        fan_in = geometry.stride.iter().fold(fan_in, |taps, stride| taps / stride);
    }
    geometry.output(x, transposed)?;
    let mut weight =
        layer.take(&shape, Fill::mixing(fields.message("weight_filler")?, fan_in, x.power))?;
    if transposed && geometry.dilation.iter().any(|&dilation| dilation > 1) {
        weight = geometry.spread(layer, &weight)?;
    }
    let biased = fields.or("bias_term", true)?;
    let bias = biased.then(|| layer.take_constant("bias", &[outputs], Fill::near(0.0)));
    geometry.apply(layer, transposed, (outputs, groups), weight, bias.transpose()?)
}

/// A convolution whose kernels each pick one element of the window.
pub(super) fn im2col(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("convolution_param")?);
    fields.ignore(&["num_output", "bias_term", "group"]);
    let geometry = Geometry::read(fields, x)?;
    let (channels, taps) = (x.shape[geometry.axis], count(&geometry.kernel));
    let total = layer.spend(&[channels, taps, taps])?;
    let shape = [&[channels * taps, 1][..], &geometry.kernel].concat();
    let identity = (0..taps * taps).map(|index| f32::from(index / taps == index % taps));
    let weight = fill::repeated(Stored::new(&shape, identity), total);
    geometry.apply(layer, false, (channels * taps, channels), weight, None)
}
