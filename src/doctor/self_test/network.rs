//! The self-test's networks, and the values that they must give.

use nvinfer_model::{DataType, Dim, GraphBuilder, Model, Tensor, Window};

use crate::error::Result;
use crate::gpu::driver::Driver;
use crate::plugin::{Failure, Fields, Plugin, Run};

const WIDTH: usize = 32;

/// Eighths from -1 to 1, which FP16 and TF32 hold exactly.
fn values(count: usize, seed: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|at| ((at * at + 5 * at + 7 * seed) % 17) as f32 / 8.0 - 1.0))
}

/// `y = relu(x * weights)`, for rows of `WIDTH`.
pub struct Dense {
    weights: Vec<f32>,
}

impl Dense {
    pub fn new(seed: usize) -> Self {
        Dense { weights: values(WIDTH * WIDTH, seed) }
    }

    pub fn input(rows: usize, seed: usize) -> Result<Tensor> {
        Ok(Tensor::new([rows, WIDTH], values(rows * WIDTH, seed))?)
    }

    pub fn model(&self, rows: impl Into<Dim>) -> Result<Model> {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [rows.into(), Dim::Fixed(WIDTH)]);
        let weights = graph.constant("weights", Tensor::new([WIDTH; 2], self.weights.clone())?);
        let product = graph.op("MatMul", [x, weights]);
        let y = graph.op("Relu", [product]);
        graph.output("y", y);
        Ok(graph.finish()?)
    }

    /// The same as a convolution over one pixel, since a DLA has no matrix product.
    pub fn as_convolution(&self) -> Result<Model> {
        let turned = (0..WIDTH * WIDTH).map(|at| self.weights[at % WIDTH * WIDTH + at / WIDTH]);
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [1, WIDTH, 1, 1]);
        let kernel = graph.constant("kernel", Tensor::new([WIDTH, WIDTH, 1, 1], turned.collect())?);
        let product = graph.conv(x, kernel, None, &Window::new([1, 1]));
        let y = graph.op("Relu", [product]);
        graph.output("y", y);
        Ok(graph.finish()?)
    }

    pub fn answer(&self, x: &[f32]) -> Vec<f32> {
        let sum = |row: &[f32], column: usize| -> f32 {
            row.iter().zip(self.weights[column..].iter().step_by(WIDTH)).map(|(a, b)| a * b).sum()
        };
        x.chunks(WIDTH).flat_map(|row| (0..WIDTH).map(move |at| sum(row, at).max(0.0))).collect()
    }
}

/// The mean of each channel of an 8x8 picture.
pub fn channel_means() -> Result<Model> {
    let mut graph = GraphBuilder::new();
    let picture = graph.input("picture", DataType::F32, [1, 3, 8, 8]);
    let means = graph.op("GlobalAveragePool", [picture]);
    graph.output("means", means);
    Ok(graph.finish()?)
}

/// A plugin that moves the first element to the end.
pub struct Rotate;

impl Rotate {
    pub fn model() -> Result<Model> {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [1, 4]);
        let y = graph.node(Rotate::NAME, [x]).domain("nvinfer").add();
        graph.declare(y, DataType::F32, [1, 4]);
        graph.output("y", y);
        Ok(graph.finish()?)
    }
}

impl Plugin for Rotate {
    const NAME: &str = "NvinferSelfTest";
    type Kernels = ();

    fn new(_: &Fields) -> Result<Self, Failure> {
        Ok(Rotate)
    }

    fn load(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn enqueue(&self, (): &(), run: &Run) -> Result<(), Failure> {
        const STEP: usize = size_of::<f32>();
        let (x, y, driver) = (run.input(0), run.output(0), Driver::get()?);
        let rest = STEP * x.layout.elements().checked_sub(1).ok_or("its input is empty")?;
        // SAFETY: both tensors are of FP32 and have one shape, and the ranges are within it.
        unsafe {
            driver.cuMemcpyDtoDAsync_v2(y.address, x.address + STEP as u64, rest, run.stream())?;
            Ok(driver.cuMemcpyDtoDAsync_v2(
                y.address + rest as u64,
                x.address,
                STEP,
                run.stream(),
            )?)
        }
    }
}
