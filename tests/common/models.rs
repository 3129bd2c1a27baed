//! Small models, and data for them.

use nvinfer::model::Window;
use nvinfer::{DataType, Dim, GraphBuilder, Model, Tensor};

/// Values in `-scale..scale` that depend only on `seed`.
pub fn noise(shape: &[usize], seed: u64, scale: f32) -> Tensor {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let values = (0..shape.iter().product()).map(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 40) as f32 / (1 << 23) as f32 - 1.0) * scale
    });
    Tensor::new(shape, values.collect()).unwrap()
}

/// From `x`, 1x3x8x8, through a convolution and a `Reshape` to a constant, to `y`, 1x10.
pub fn small_net(seed: u64) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 3, 8, 8]);
    graph.layer("conv");
    let kernel = graph.constant("kernel", noise(&[4, 3, 3, 3], seed, 0.3));
    let x = graph.conv(x, kernel, None, &Window::new([3, 3]));
    let x = graph.relu(x);
    graph.layer("flatten");
    let x = graph.reshape(x, &[1, 144]);
    graph.layer("dense");
    let weights = graph.constant("weights", noise(&[10, 144], seed + 1, 0.1));
    let y = graph.linear(x, weights, None);
    graph.output("y", y);
    graph.finish().unwrap()
}

/// `y = operation(x)`.
pub fn unary(operation: &str, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, shape);
    let y = graph.node(operation, [x]).name("the_node").add();
    graph.output("y", y);
    graph.finish().unwrap()
}

/// `sum = a + b` and `less = a < b`, for two inputs of Nx4.
pub fn sum_and_less() -> Model {
    let mut graph = GraphBuilder::new();
    let [a, b] =
        ["a", "b"].map(|name| graph.input(name, DataType::F32, [Dim::from("n"), Dim::from(4)]));
    for (name, operation) in [("sum", "Add"), ("less", "Less")] {
        let value = graph.op(operation, [a, b]);
        graph.output(name, value);
    }
    graph.finish().unwrap()
}

/// `y = -x[..end]`, for an `x` of `length`. `end` is a shape tensor of one `i32`.
pub fn prefix(length: impl Into<Dim>) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [length]);
    let end = graph.input("end", DataType::I32, [1]);
    let start = graph.constant("start", Tensor::vector(vec![0_i32]));
    let part = graph.op("Slice", [x, start, end]);
    let y = graph.op("Neg", [part]);
    graph.output("y", y);
    graph.finish().unwrap()
}

/// One max pooling of an `x` of 1x3x8x8.
pub fn pooling(window: &Window) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 3, 8, 8]);
    let y = graph.max_pool(x, window);
    graph.output("y", y);
    graph.finish().unwrap()
}
