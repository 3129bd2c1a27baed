//! Pooling, with Caffe's own output size and average divisor.
//!
//! Runtimes disagree about ONNX's `ceil_mode` at the border, so the rounding is written as
//! padding after the image, on which they all agree.

use super::Tops;
use super::ops::{count, signed};
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};
use crate::import::limits::element_count;
use crate::{Value, Window};

const METHODS: &[&str] = &["MAX", "AVE", "STOCHASTIC"];

/// The largest window whose mask is computed, since each of its elements takes three nodes.
const MAX_MASK_WINDOW: usize = 64;

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    kernel: usize,
    stride: usize,
    pad: usize,
    output: usize,
}

impl Axis {
    /// How many windows touch the image. With a stride above the kernel, the last may not.
    fn covering(self) -> usize {
        self.output.min((self.input + self.pad).div_ceil(self.stride))
    }

    /// The padding after the image that gives that many windows when rounding down.
    fn after(self) -> usize {
        let end = (self.covering() - 1) * self.stride + self.kernel;
        end.saturating_sub(self.input + self.pad).max(self.pad)
    }
}

fn axes(
    x: &Blob,
    [kernel, stride, pad]: [[usize; 2]; 3],
    round_up: bool,
) -> Result<[Axis; 2], Fault> {
    let [batch, channels, height, width] = x.image()?;
    let axis = |index: usize| -> Result<Axis, Fault> {
        let input = [height, width][index];
        let (kernel, stride, padding) = (kernel[index], stride[index], pad[index]);
        ensure!(kernel > 0 && stride > 0, "it needs a kernel size and a stride of at least 1");
        ensure!(
            padding < kernel,
            "its padding ({padding}) must be less than its kernel ({kernel})"
        );
        let slack = input as i64 + 2 * padding as i64 - kernel as i64;
        let steps =
            (slack + if round_up { stride as i64 - 1 } else { 0 }).div_euclid(stride as i64);
        ensure!(steps >= 0, "a kernel of {kernel} leaves nothing of {x}");
        // Only where there is padding does Caffe drop a window that starts past the image.
        let dropped = pad != [0, 0] && steps as usize * stride >= input + padding;
        let output = steps as usize + 1 - usize::from(dropped);
        Ok(Axis { input, kernel, stride, pad: padding, output })
    };
    let axes = [axis(0)?, axis(1)?];
    element_count(&[batch, channels, axes[0].output, axes[1].output])?;
    Ok(axes)
}

fn window(axes: [Axis; 2]) -> Window {
    Window::new(axes.map(|axis| axis.kernel)).strides(axes.map(|axis| axis.stride))
}

fn maximum(layer: &mut Layer, x: Value, axes: [Axis; 2]) -> Value {
    let y = layer.graph.max_pool(x, &window(axes).pads(axes.map(|a| a.pad), axes.map(Axis::after)));
    let empty = axes.map(|axis| axis.output - axis.covering());
    // Caffe leaves the search's starting value in a window that covers nothing.
    if empty == [0, 0] { y } else { layer.pad(y, [0, 0], empty, f32::MIN) }
}

/// Caffe's divisor counts the stated padding, but not what rounding up adds to it.
fn average(layer: &mut Layer, x: Value, axes: [Axis; 2]) -> Result<Value, Fault> {
    ensure!(
        axes.iter().all(|axis| axis.covering() == axis.output),
        "its last window lies outside the image, where Caffe's average is not a number"
    );
    let (pad, overhang) = (axes.map(|a| a.pad), axes.map(|a| a.after() - a.pad));
    if overhang == [0, 0] && pad != [0, 0] {
        let node = (layer.graph.node("AveragePool", [x]))
            .attribute("kernel_shape", signed(&axes.map(|axis| axis.kernel)))
            .attribute("strides", signed(&axes.map(|axis| axis.stride)))
            .attribute("pads", signed(&[pad, pad].concat()));
        return Ok(node.attribute("count_include_pad", true).add());
    }
    let x = if pad == [0, 0] { x } else { layer.prepare(|layer| layer.pad(x, pad, pad, 0.0)) };
    Ok(layer.graph.average_pool(x, &window(axes).pads([0, 0], overhang)))
}

pub(super) fn average_around(
    layer: &mut Layer,
    x: &Blob,
    size: [usize; 2],
) -> Result<Value, Fault> {
    average(layer, x.value, axes(x, [size, [1, 1], size.map(|size| size / 2)], true)?)
}

fn pool(layer: &mut Layer, x: &Blob, method: &str, axes: [Axis; 2]) -> Result<Blob, Fault> {
    let shape = [x.shape[0], x.shape[1], axes[0].output, axes[1].output];
    let whole = axes.iter().all(|axis| axis.kernel == axis.input && axis.pad == 0);
    let y = match method {
        "MAX" if whole => layer.graph.op("GlobalMaxPool", [x.value]),
        "AVE" if whole => layer.graph.op("GlobalAveragePool", [x.value]),
        "MAX" => maximum(layer, x.value, axes),
        "AVE" => average(layer, x.value, axes)?,
        // Outside training, each value is weighted by itself.
        _ => {
            ensure!(axes.iter().all(|axis| axis.pad == 0), "STOCHASTIC pooling takes no padding");
            let sum = average(layer, x.value, axes)?;
            let squares = layer.square(x.value);
            let squares = average(layer, squares, axes)?;
            let ratio = layer.graph.op("Div", [squares, sum]);
            let zero = layer.graph.scalar(0.0);
            let positive = layer.graph.op("Greater", [sum, zero]);
            layer.graph.op("Where", [positive, ratio, zero])
        }
    };
    Ok(x.reshaped(y, shape).with_power(x.power * if method == "MAX" { 2.0 } else { 0.8 }))
}

/// The place in its plane of each window's first maximum. TensorRT's pooling gives no indices.
fn mask(layer: &mut Layer, x: &Blob, y: &Blob, axes: [Axis; 2]) -> Result<Blob, Fault> {
    let [rows, columns] = axes;
    let taps = rows.kernel * columns.kernel;
    ensure!(taps <= MAX_MASK_WINDOW, "a mask's window is limited to {MAX_MASK_WINDOW} elements");
    ensure!(
        axes.iter().all(|a| a.covering() == a.output),
        "its last window lies outside the image"
    );
    let padded = layer.pad(x.value, axes.map(|a| a.pad), axes.map(Axis::after), f32::MIN);
    let (spatial, steps) = (layer.graph.ints(&[2, 3]), signed(&axes.map(|axis| axis.stride)));
    let steps = layer.graph.ints(&steps);
    let mut offset = layer.graph.scalar(0.0);
    for tap in (0..taps).rev() {
        let start = [tap / columns.kernel, tap % columns.kernel];
        let end = [0, 1].map(|i| start[i] + (axes[i].output - 1) * axes[i].stride + 1);
        let [starts, ends] = [start, end].map(|list| layer.graph.ints(&signed(&list)));
        let values = layer.graph.op("Slice", [padded, starts, ends, spatial, steps]);
        let found = layer.graph.op("Equal", [values, y.value]);
        let here = layer.graph.scalar((start[0] * columns.input + start[1]) as f32);
        offset = layer.graph.op("Where", [found, here, offset]);
    }
    let shape = [1, 1, rows.output, columns.output];
    let start = |axis: Axis, index: usize| (index * axis.stride) as f64 - axis.pad as f64;
    let corners = (0..layer.spend(&shape)?).map(|index| {
        let (row, column) = (index / columns.output, index % columns.output);
        (start(rows, row) * columns.input as f64 + start(columns, column)) as f32
    });
    let corners = layer.constant("corners", Stored::new(&shape, corners));
    Ok(y.like(layer.graph.op("Add", [offset, corners])))
}

/// A size for both axes: from `name`, or from `stem_h` and `stem_w`.
fn pair(fields: Fields, name: &str, default: usize) -> Result<[usize; 2], Fault> {
    let stem = name.trim_end_matches("_size");
    let (height, width) = (fields.get(&format!("{stem}_h"))?, fields.get(&format!("{stem}_w"))?);
    match (fields.get(name)?, height, width) {
        (both, None, None) => Ok([both.unwrap_or(default); 2]),
        (None, Some(height), Some(width)) => Ok([height, width]),
        _ => Err(format!("it takes either `{name}`, or both `{stem}_h` and `{stem}_w`").into()),
    }
}

pub(super) fn pooling(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("pooling_param")?);
    let method = fields.choice("pool", 0, METHODS)?.unwrap_or("MAX");
    let mut kernel = pair(fields, "kernel_size", 0)?;
    let (stride, pad) = (pair(fields, "stride", 1)?, pair(fields, "pad", 0)?);
    if fields.or("global_pooling", false)? {
        ensure!(
            (kernel, stride, pad) == ([0, 0], [1, 1], [0, 0]),
            "`global_pooling` takes no kernel, stride or padding"
        );
        let [_, _, height, width] = x.image()?;
        kernel = [height, width];
    }
    // Three forks, three spellings.
    let round_down = [
        fields.choice("round_mode", 0, &["CEIL", "FLOOR"])? == Some("FLOOR"),
        !fields.or("ceil_mode", true)?,
        fields.or("torch_pooling", false)?,
    ];
    let axes = axes(x, [kernel, stride, pad], !round_down.contains(&true))?;
    let y = pool(layer, x, method, axes)?;
    Ok(match (method, layer.needed) {
        ("MAX", [_, true]) => vec![y.clone(), mask(layer, x, &y, axes)?],
        // Nothing reads the mask, so anything can stand in for it.
        ("MAX", [_, false]) => vec![y.clone(), y],
        _ => vec![y],
    })
}

/// Spatial pyramid pooling: 1, 4, 16 and more bins, flattened and joined.
pub(super) fn spp(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.bottom()?, layer.fields("spp_param")?);
    let method = fields.choice("pool", 0, METHODS)?.unwrap_or("MAX");
    let height = fields.positive("pyramid_height", None)?;
    ensure!(height <= 16, "`pyramid_height` is over the limit of 16");
    let [batch, _, rows, columns] = x.image()?;
    let mut levels = Vec::new();
    for bins in (0..height).map(|level| 1_usize << level) {
        let kernel = [rows, columns].map(|size| size.div_ceil(bins));
        let pad = [rows, columns].map(|size| (size.next_multiple_of(bins) - size).div_ceil(2));
        let level = pool(layer, x, method, axes(x, [kernel, kernel, pad], true)?)?;
        if height == 1 {
            return Ok(vec![level]);
        }
        levels.push(layer.reshape(&level, &[batch, count(&level.shape[1..])]));
    }
    let total = levels.iter().map(|level| level.shape[1]).sum();
    let y = layer.graph.concat(levels.iter().map(|level| level.value), 1);
    Ok(vec![levels[0].reshaped(y, [batch, total])])
}
