//! The operations of [`Net`] that know which axis holds the channels.

use super::array::indices;
use super::net::zero_padded;
use super::{Array, Field, Net, Value};

/// How a window treats the border.
#[derive(Clone, Copy, Debug)]
pub enum Padding {
    /// TensorFlow's `VALID`.
    Valid,
    /// TensorFlow's `SAME`.
    Same,
    /// A symmetric `tf.pad` of height and width, which the converter merged into a `VALID` node.
    Zeros([usize; 2]),
}

/// How a kernel moves over height and width.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The step between windows.
    pub strides: [usize; 2],
    /// The step between a window's taps.
    pub dilation: [usize; 2],
    /// The border.
    pub padding: Padding,
}

impl Window {
    /// A window without dilation.
    pub fn new(strides: [usize; 2], padding: Padding) -> Self {
        Self { strides, dilation: [1, 1], padding }
    }

    fn fields(&self, orders: String) -> Vec<(&'static str, Field)> {
        let mut fields = vec![
            ("inputs_orders", Field::Orders(orders)),
            ("strides", Field::sizes(&self.strides)),
        ];
        match self.padding {
            Padding::Valid => {}
            Padding::Same => fields.push(("implicit_padding", "same".into())),
            Padding::Zeros(sizes) => fields.push(("padding", Field::sizes(&sizes))),
        }
        fields
    }

    /// NHWC data after the `tf.pad` that was merged into the node, if there was one.
    fn padded(&self, x: Array) -> Array {
        let Padding::Zeros([h, w]) = self.padding else { return x };
        zero_padded(&x, &[[0, 0], [h, h], [w, w], [0, 0]])
    }

    /// The number of windows along `axis`, and how far the first starts outside the data.
    fn placement(&self, axis: usize, size: usize, kernel: usize) -> (usize, usize) {
        let (stride, span) = (self.strides[axis], (kernel - 1) * self.dilation[axis] + 1);
        let Padding::Same = self.padding else { return ((size - span) / stride + 1, 0) };
        let count = size.div_ceil(stride);
        (count, ((count - 1) * stride + span).saturating_sub(size) / 2)
    }

    fn output(&self, image: &[usize], kernel: &[usize], channels: usize) -> [usize; 4] {
        let count = |axis| self.placement(axis, image[axis + 1], kernel[axis]).0;
        [image[0], count(0), count(1), channels]
    }

    /// Each tap of the window at NHWC position `at` that falls on the data, and the pixel it hits.
    fn taps(&self, image: &[usize], kernel: &[usize], at: &[usize]) -> Vec<[[usize; 2]; 2]> {
        let pixel = |axis: usize, tap: usize| {
            let before = self.placement(axis, image[axis + 1], kernel[axis]).1;
            let position = at[axis + 1] * self.strides[axis] + tap * self.dilation[axis];
            position.checked_sub(before).filter(|&position| position < image[axis + 1])
        };
        indices(&kernel[..2])
            .filter_map(|tap| Some([[tap[0], tap[1]], [pixel(0, tap[0])?, pixel(1, tap[1])?]]))
            .collect()
    }
}

impl Net {
    fn order(&self) -> &'static str {
        if self.channels_first { "NC+" } else { "N+C" }
    }

    fn nhwc(&self, x: &Value) -> Array {
        if self.channels_first { x.array.transposed(&[0, 2, 3, 1]) } else { x.array.clone() }
    }

    fn own_layout(&self, nhwc: Array) -> Array {
        if self.channels_first { nhwc.channels_first() } else { nhwc }
    }

    /// `tf.nn.conv2d`, with weights `[H, W, in, out]`.
    pub fn conv(&mut self, x: &Value, weights: &Value, window: Window) -> Value {
        let (image, w) = (window.padded(self.nhwc(x)), &weights.array);
        let array = Array::from_fn(&window.output(&image.shape, &w.shape, w.shape[3]), |at| {
            let mut sum = 0.0;
            for [[i, j], [row, column]] in window.taps(&image.shape, &w.shape, at) {
                for c in 0..w.shape[2] {
                    sum += image.at(&[at[0], row, column, c]) * w.at(&[i, j, c, at[3]]);
                }
            }
            sum
        });
        let mut fields = window.fields(format!("{}_+CK", self.order()));
        fields.push(("dilation", Field::sizes(&window.dilation)));
        self.add("Conv", &[x, weights], &fields, self.own_layout(array))
    }

    /// `tf.nn.depthwise_conv2d`, with weights `[H, W, in, multiplier]`.
    pub fn depthwise(&mut self, x: &Value, weights: &Value, window: Window) -> Value {
        let (image, w) = (window.padded(self.nhwc(x)), &weights.array);
        let shape = window.output(&image.shape, &w.shape, w.shape[2] * w.shape[3]);
        let array = Array::from_fn(&shape, |at| {
            let (c, m) = (at[3] / w.shape[3], at[3] % w.shape[3]);
            let taps = window.taps(&image.shape, &w.shape, at).into_iter();
            taps.map(|[[i, j], [y, x]]| image.at(&[at[0], y, x, c]) * w.at(&[i, j, c, m])).sum()
        });
        let mut fields = window.fields(format!("{}_+CK", self.order()));
        fields.push(("dilation", Field::sizes(&window.dilation)));
        fields.push(("number_groups", Field::Int(w.shape[2] as i64)));
        self.add("Conv", &[x, weights], &fields, self.own_layout(array))
    }

    /// `tf.nn.conv2d_transpose`, with weights `[H, W, out, in]`: the gradient of a convolution
    /// whose input has the shape `sizes`.
    pub fn deconv(&mut self, x: &Value, weights: &Value, sizes: &Value, window: Window) -> Value {
        let (image, w) = (self.nhwc(x), &weights.array);
        let mut shape: Vec<usize> = sizes.array.values.iter().map(|&size| size as usize).collect();
        if self.channels_first {
            shape[1..].rotate_left(1);
        }
        assert_eq!(window.output(&shape, &w.shape, w.shape[3]), image.shape[..]);
        let mut array = Array::from_fn(&shape, |_| 0.0);
        for at in indices(&image.shape) {
            for [[i, j], [row, column]] in window.taps(&shape, &w.shape, &at) {
                for k in 0..shape[3] {
                    let offset = ((at[0] * shape[1] + row) * shape[2] + column) * shape[3] + k;
                    array.values[offset] += image.at(&at) * w.at(&[i, j, k, at[3]]);
                }
            }
        }
        let fields = window.fields(format!("{}_+KC", self.order()));
        self.add("ConvTranspose", &[x, weights, sizes], &fields, self.own_layout(array))
    }

    /// `tf.nn.max_pool` (`"max"`) or `tf.nn.avg_pool` (`"avg"`).
    pub fn pool(&mut self, func: &str, x: &Value, kernel: [usize; 2], window: Window) -> Value {
        let image = window.padded(self.nhwc(x));
        let array = Array::from_fn(&window.output(&image.shape, &kernel, image.shape[3]), |at| {
            let taps = window.taps(&image.shape, &kernel, at);
            let values = taps.iter().map(|&[_, [y, x]]| image.at(&[at[0], y, x, at[3]]));
            match func {
                "max" => values.fold(f32::MIN, f32::max),
                _ => values.sum::<f32>() / taps.len() as f32,
            }
        });
        let mut fields = window.fields(self.order().into());
        fields.extend([("func", func.into()), ("kernel", Field::sizes(&kernel))]);
        self.add("Pool", &[x], &fields, self.own_layout(array))
    }

    /// `tf.matmul`. `orders` is `NC_CK`, with `CN` for `transpose_a` and `KC` for `transpose_b`.
    pub fn matmul(&mut self, a: &Value, b: &Value, orders: &str) -> Value {
        let left = a.array.transposed(if orders.starts_with("CN") { &[1, 0] } else { &[0, 1] });
        let right = b.array.transposed(if orders.ends_with("KC") { &[1, 0] } else { &[0, 1] });
        assert_eq!(left.shape[1], right.shape[0]);
        let array = Array::from_fn(&[left.shape[0], right.shape[1]], |at| {
            (0..left.shape[1]).map(|c| left.at(&[at[0], c]) * right.at(&[c, at[1]])).sum()
        });
        let fields = [("inputs_orders", Field::Orders(orders.into()))];
        self.add("FullyConnected", &[a, b], &fields, array)
    }

    /// `tf.nn.softmax`, which works on the last axis whatever `order` says.
    pub fn softmax(&mut self, x: &Value, order: &str) -> Value {
        let array = Array::from_fn(&x.array.shape, |at| {
            let lane = x.array.lane(at, at.len() - 1);
            1.0 / lane.iter().map(|other| (other - x.array.at(at)).exp()).sum::<f32>()
        });
        let fields = [("axis", Field::Int(0)), ("inputs_orders", Field::Orders(order.into()))];
        self.add("Softmax", &[x], &fields, array)
    }

    /// `tf.nn.fused_batch_norm` for inference, from gamma, beta, mean and variance.
    pub fn batch_norm(&mut self, x: &Value, parameters: [&Value; 4], epsilon: f32) -> Value {
        let image = self.nhwc(x);
        let array = Array::from_fn(&image.shape, |at| {
            let [gamma, beta, mean, variance] = parameters.map(|value| value.array.at(at));
            gamma * (image.at(at) - mean) / (variance + epsilon).sqrt() + beta
        });
        let orders = ("inputs_orders", Field::Orders(self.order().into()));
        let fields = [("epsilon", Field::Float(epsilon.into())), orders];
        self.add("BatchNorm", &[&[x], &parameters[..]].concat(), &fields, self.own_layout(array))
    }

    /// `tf.nn.local_response_normalization`, over the last axis.
    pub fn lrn(&mut self, x: &Value, radius: usize, k: f32, alpha: f32, beta: f32) -> Value {
        let array = Array::from_fn(&x.array.shape, |at| {
            let lane = x.array.lane(at, 3).into_iter().enumerate();
            let near = lane.filter(|(channel, _)| channel.abs_diff(at[3]) <= radius);
            x.array.at(at) / (k + alpha * near.map(|(_, x)| x * x).sum::<f32>()).powf(beta)
        });
        let fields = [
            ("window_size", Field::Int(radius as i64)),
            ("alpha", Field::Float(alpha.into())),
            ("beta", Field::Float(beta.into())),
            ("k", Field::Float(k.into())),
            ("inputs_orders", Field::Orders("NC+".into())),
        ];
        self.add("LRN", &[x], &fields, array)
    }
}
