//! Detectors for the tests: the corpus's trained ones, and small ones whose outputs are planted.

pub mod planted;
pub mod ssd;
pub mod trained;

use nvinfer::vision::Object;
use nvinfer::{DataType, Dim, GraphBuilder, Model, Tensor};

/// The width and the height of a planted network's input.
pub const SIDE: usize = 64;

/// A network that gives these `outputs` for each picture, whatever it shows.
pub fn planting(input: &str, outputs: &[(&str, Tensor)], properties: &[(&str, &str)]) -> Model {
    planting_with(input, outputs, properties, "Abs")
}

/// The same, with a node of an `operation` whose results are not negative.
pub fn planting_with(
    input: &str,
    outputs: &[(&str, Tensor)],
    properties: &[(&str, &str)],
    operation: &str,
) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(input, DataType::F32, [Dim::from("n"), 3.into(), SIDE.into(), SIDE.into()]);
    // No builder takes this zero for a constant, and it has the batch.
    let bounded = graph.op("Tanh", [x]);
    let positive = graph.op(operation, [bounded]);
    let greatest = graph.node("ReduceMax", [positive]).attribute("axes", vec![1_i64, 2, 3]).add();
    let nothing = graph.scalar(0.0);
    let zero = graph.op("Min", [greatest, nothing]);
    for (name, values) in outputs {
        let zero = graph.reshape(zero, &[vec![-1], vec![1; values.shape().len()]].concat());
        let zero = graph.node("Cast", [zero]).attribute("to", values.data_type()).add();
        let values = graph.constant("planted", values.clone());
        let output = graph.op("Add", [zero, values]);
        graph.output(name, output);
    }
    let mut model = graph.finish().unwrap();
    properties.iter().for_each(|&(key, value)| model.set_property(key, value));
    model
}

/// A table that is `filler`, but for the starts of some rows.
pub fn rows([count, width]: [usize; 2], filler: f32, planted: &[(usize, &[f32])]) -> Tensor {
    let mut values = vec![filler; count * width];
    planted
        .iter()
        .for_each(|(row, start)| values[row * width..][..start.len()].copy_from_slice(start));
    Tensor::new([count, width], values).unwrap()
}

/// The same with its rows as columns, which then have this shape.
pub fn columns(shape: &[usize], planted: &[(usize, &[f32])]) -> Tensor {
    let (width, count) = (shape[0], shape[1..].iter().product());
    let table = rows([count, width], 0.0, planted).to_f32().unwrap();
    Tensor::new(shape, (0..table.len()).map(|at| table[at % count * width + at / count]).collect())
        .unwrap()
}

/// Asserts the same classes in the same order, with all numbers within `tolerance`.
#[track_caller]
pub fn assert_same(actual: &[Object], expected: &[Object], tolerance: f32) {
    let numbers = |object: &Object| {
        let points = object.keypoints.iter().flat_map(|it| [it.x, it.y, it.confidence]);
        let mask = object.mask.iter().map(|mask| mask.input_pixels() as f32);
        Vec::from_iter(
            object.bounds.into_iter().chain([object.confidence]).chain(points).chain(mask),
        )
    };
    let brief = |objects: &[Object]| {
        Vec::from_iter(objects.iter().take(4).map(|it| (it.class, numbers(it))))
    };
    assert_eq!(actual.len(), expected.len(), "{:?} is not {:?}", brief(actual), brief(expected));
    for (actual, expected) in actual.iter().zip(expected) {
        let (ours, theirs) = (numbers(actual), numbers(expected));
        let is_near = ours.len() == theirs.len()
            && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= tolerance);
        assert!(
            is_near && actual.class == expected.class,
            "{}: {ours:?} is not {}: {theirs:?}",
            actual.class,
            expected.class
        );
    }
}
