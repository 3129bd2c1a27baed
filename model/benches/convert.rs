//! How the passes of a conversion grow with a graph in which each node has an axis name of its own.

use std::time::Instant;

use nvinfer_model::{DataType, Dim, GraphBuilder, Model, Rewrite, Target};
use nvinfer_testkit::Outcome;

const ROUNDS: usize = 7;

fn chain(nodes: usize) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let shape = |index: usize| [Dim::from(&*format!("axis{index}")), Dim::Fixed(4)];
    let mut x = graph.input("x", DataType::F32, shape(0));
    for index in 1..=nodes {
        x = graph.op(["Tanh", "Neg"][index % 2], [x]);
        graph.declare(x, DataType::F32, shape(index));
    }
    graph.output("y", x);
    Ok(graph.finish()?)
}

fn seconds(source: &Model) -> Outcome<f64> {
    let (bytes, start) = (source.to_onnx_bytes()?, Instant::now());
    let mut model = Model::from_onnx_bytes(bytes)?;
    model.lower(Target::ONNX)?;
    model.rewrite(Rewrite::ALL)?;
    model.lower(Target::ALL)?;
    model.to_onnx_bytes()?;
    Ok(start.elapsed().as_secs_f64())
}

fn main() -> Outcome {
    let (small, large, mut ratios) = (chain(2_000)?, chain(20_000)?, Vec::new());
    for _ in 0..ROUNDS {
        // Ten short runs last as long as the long one, so a busy machine slows both alike.
        let mean = (0..10).map(|_| seconds(&small)).sum::<Outcome<f64>>()? / 10.0;
        ratios.push(seconds(&large)? / mean);
    }
    ratios.sort_by(f64::total_cmp);
    println!("20,000 nodes / 2,000: {:.1} (at most 15), of {ratios:.1?}", ratios[ROUNDS / 2]);
    Ok(())
}
