//! What FP16's safeguards cost: in each run, and from the model to the first answer.
//!
//! Without them there is no search for overflow, no rule by use and no check for NaN. Inputs and
//! outputs are on the host, since only those are checked.

mod common;

use std::time::Instant;

use common::works;
use nvinfer::{Context, DataType, Model, Precision, Tensor, TensorInfo, TensorRt};
use nvinfer_testkit::{Outcome, asset, corpus};

const BUILDS: usize = 3;

/// A model and the shape of each of its inputs.
type Work = (Model, Vec<usize>);

fn input(port: &TensorInfo, shape: &[usize]) -> Outcome<(String, Tensor)> {
    let count = shape.iter().product();
    let values = match port.data_type() {
        DataType::F32 => works::noise(count, 1.0).into_iter().map(f32::abs).collect(),
        _ => vec![1.0; count],
    };
    Ok((port.name().to_owned(), Tensor::new(shape, values)?.cast(port.data_type())?))
}

struct Contender {
    context: Context,
    inputs: Vec<(String, Tensor)>,
    seconds_to_answer: f64,
}

impl Contender {
    fn new(trt: TensorRt, (model, shape): &Work, safeguards: bool) -> Outcome<Self> {
        let start = Instant::now();
        let mut builder = trt.builder().precision(Precision::Fp16).fp16_safeguards(safeguards);
        for port in model.inputs() {
            builder = builder.shapes(port.name(), &shape[..], &shape[..], &shape[..]);
        }
        let engine = builder.build(model)?;
        let inputs = engine.inputs().iter().map(|port| input(port, shape));
        let (inputs, context) = (inputs.collect::<Outcome<_>>()?, engine.context()?);
        let mut contender = Contender { context, inputs, seconds_to_answer: 0.0 };
        contender.context.allow_nan(!safeguards);
        contender.run();
        Ok(Contender { seconds_to_answer: start.elapsed().as_secs_f64(), ..contender })
    }

    fn run(&mut self) {
        self.context.run(self.inputs.iter().map(|(name, tensor)| (name, tensor))).unwrap();
    }
}

fn compare(trt: TensorRt, work: &Work) -> Outcome {
    let (mut speeds, mut delays) = (Vec::new(), Vec::new());
    // This build pays for what a process does once.
    Contender::new(trt, work, false)?;
    for _ in 0..BUILDS {
        let mut on = Contender::new(trt, work, true)?;
        let mut off = Contender::new(trt, work, false)?;
        let [with, without] = common::race(10, 50, [&mut || on.run(), &mut || off.run()]);
        println!(
            "  a run takes {with:.0} us, or {without:.0} without; the first answer {:.2} s, or {:.2}",
            on.seconds_to_answer, off.seconds_to_answer
        );
        speeds.push(without / with);
        delays.push(on.seconds_to_answer / off.seconds_to_answer);
    }
    println!("  speed with / without: {}", common::at_least(common::median(speeds), 0.95));
    println!("  time to answer with / without: {}", common::verdict(common::median(delays), 2.0));
    Ok(())
}

fn main() {
    let Some((trt, _)) = common::machine() else { return };
    common::part("resnet18", || compare(trt, &(works::resnet18(1)?, vec![1, 3, 224, 224])));
    common::part("yolov8n", || {
        let model = Model::onnx(corpus()?.join("detection/yolov8n.onnx"))?;
        let shape = model.inputs()[0].fixed_shape().unwrap_or(vec![1, 3, 640, 640]);
        compare(trt, &(model, shape))
    });
    common::part("minilm", || compare(trt, &(Model::onnx(asset("minilm.onnx")?)?, vec![1, 128])));
}
