//! A network with each kind of layer that holds weights.

use nvinfer::model::Window;
use nvinfer::{DataType, GraphBuilder, Model, Tensor};

use super::models::noise;

/// What [`layered`] is made of.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// The seed of all weights but the bias.
    pub seed: u64,
    /// Each element of the weights `bias`, of which there are 10.
    pub bias: f32,
    /// The bound of the node `clip`, which is a parameter and no weight.
    pub most: f32,
    /// The channels of the node `conv`.
    pub channels: usize,
    /// Whether `y` is only `x`, joined with none of the layers' result. Then no weights are left in
    /// the engine, and TensorRT-RTX builds it refittable with no GPU.
    pub idle: bool,
}

pub const RECIPE: Recipe = Recipe { seed: 1, bias: 0.0, most: 6.0, channels: 4, idle: false };

/// From `x`, 1x3x8x8, through a convolution, a batch normalisation and a dense layer, to `y`.
pub fn layered(Recipe { seed, bias, most, channels, idle }: Recipe) -> Model {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DataType::F32, [1, 3, 8, 8]);
    graph.layer("conv");
    let kernel = graph.constant("kernel", noise(&[channels, 3, 3, 3], seed, 0.3));
    let x = graph.conv(input, kernel, None, &Window::new([3, 3]));
    graph.layer("norm");
    let [scale, shift, mean] = [(1, "scale"), (2, "shift"), (3, "mean")]
        .map(|(step, name)| graph.constant(name, noise(&[channels], seed + step, 1.0)));
    let variance = graph.constant("variance", Tensor::vector(vec![seed as f32; channels]));
    let x = graph.op("BatchNormalization", [x, scale, shift, mean, variance]);
    graph.layer("clip");
    let [least, most] = [("least", 0.0), ("most", most)]
        .map(|(name, bound)| graph.constant(name, Tensor::scalar(bound)));
    let x = graph.op("Clip", [x, least, most]);
    graph.layer("flatten");
    let x = graph.reshape(x, &[1, -1]);
    graph.layer("dense");
    let weights = graph.constant("weights", noise(&[10, channels * 36], seed + 4, 0.1));
    let bias = graph.constant("bias", Tensor::vector(vec![bias; 10]));
    let mut y = graph.linear(x, weights, Some(bias));
    if idle {
        graph.layer("idle");
        let [zero, one] = [0_i64, 1].map(|it| graph.constant("at", Tensor::vector(vec![it])));
        let (none, flat) =
            (graph.op("Slice", [y, zero, zero, one]), graph.reshape(input, &[1, -1]));
        y = graph.node("Concat", [flat, none]).attribute("axis", 1).add();
    }
    graph.output("y", y);
    graph.finish().unwrap()
}
