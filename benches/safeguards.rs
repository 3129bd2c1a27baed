//! What FP16's safeguards cost: in each run, and from the model to the first answer.
//!
//! Without them there is no search for overflow, no rule by use and no check for NaN. Inputs and
//! outputs are on the host, since only those are checked.
//!
//! A first answer is timed in a new process with CUDA's cache off, as for a model that the machine
//! has never seen. It is timed again once the kernels are compiled, where the search counts for more.

mod common;

use std::process::Command;
use std::time::Instant;

use common::works;
use nvinfer::{Context, DataType, Model, Precision, Tensor, TensorInfo, TensorRt};
use nvinfer_testkit::{Outcome, asset, corpus};

const ROUNDS: usize = 3;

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

fn work(name: &str) -> Outcome<Work> {
    Ok(match name {
        "resnet18" => (works::resnet18(1)?, vec![1, 3, 224, 224]),
        "yolov8n" => (Model::onnx(corpus()?.join("detection/yolov8n.onnx"))?, vec![1, 3, 640, 640]),
        _ => (Model::onnx(asset("minilm.onnx")?)?, vec![1, 128]),
    })
}

fn seconds_in_a_new_process(name: &str, safeguards: bool) -> Outcome<f64> {
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--child", name, &safeguards.to_string()]).env("CUDA_CACHE_DISABLE", "1");
    let printed = String::from_utf8(child.output()?.stdout)?;
    Ok(printed.lines().last().unwrap_or_default().parse()?)
}

fn compare(trt: TensorRt, name: &str) -> Outcome {
    let (work, [mut speeds, mut first, mut again]) = (work(name)?, [const { Vec::new() }; 3]);
    // These compile the kernels.
    Contender::new(trt, &work, true)?;
    Contender::new(trt, &work, false)?;
    for _ in 0..ROUNDS {
        let mut on = Contender::new(trt, &work, true)?;
        let mut off = Contender::new(trt, &work, false)?;
        let [with, without] = common::race(10, 50, [&mut || on.run(), &mut || off.run()]);
        let new = [seconds_in_a_new_process(name, true)?, seconds_in_a_new_process(name, false)?];
        let compiled = [on.seconds_to_answer, off.seconds_to_answer];
        println!("  with and without: [{with:.0}, {without:.0}] us, {new:.2?} s, {compiled:.2?} s");
        speeds.push(without / with);
        first.push(new[0] / new[1]);
        again.push(compiled[0] / compiled[1]);
    }
    println!("  speed: {}", common::at_least(common::median(speeds), 0.95));
    println!("  time to the first answer: {}", common::verdict(common::median(first), 2.0));
    println!("  the same with compiled kernels: {}", common::verdict(common::median(again), 2.0));
    Ok(())
}

fn main() -> Outcome {
    let Some((trt, _)) = common::machine() else { return Ok(()) };
    if let [_, flag, name, safeguards] = &Vec::from_iter(std::env::args())[..]
        && flag == "--child"
    {
        println!("{}", Contender::new(trt, &work(name)?, safeguards.parse()?)?.seconds_to_answer);
        return Ok(());
    }
    for name in ["resnet18", "yolov8n", "minilm"] {
        common::part(name, || compare(trt, name));
    }
    Ok(())
}
