//! The steps of the self-test.

use nvinfer_model::{Dim, Model};
use nvinfer_sys::LoadError;

use super::network::{Dense, Rotate, channel_means};
use crate::build::calibration::{Calibration, Calibrator};
use crate::build::{Builder, Dla, Precision};
use crate::engine::Engine;
use crate::error::Error;
use crate::files;
use crate::gpu::Device;
use crate::run::{Context, Launch};
use crate::trt::TensorRt;
use crate::vision::{Classifier, Frame, PixelFormat, Preset, Softmax};

/// Why a step ended early.
pub enum Stop {
    Skip(String),
    Fail(String),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        match error.into() {
            error @ (Error::NoDriver { .. }
            | Error::OldDriver { .. }
            | Error::NoDevice { .. }
            | Error::NoDla { .. }
            | Error::Unsupported { .. }
            | Error::Load(LoadError::Lean { .. })) => Stop::Skip(error.to_string()),
            error => Stop::Fail(error.to_string()),
        }
    }
}

type Outcome<T = ()> = Result<T, Stop>;
type Step = fn(TensorRt) -> Outcome;

pub const STEPS: [(&str, Step); 11] = [
    ("fp32", |trt| in_precision(trt, Precision::Fp32, EXACT)),
    ("fp16", |trt| in_precision(trt, Precision::Fp16, 1e-2)),
    ("int8", int8),
    ("dynamic-shapes", dynamic_shapes),
    ("graph", graph),
    ("profiler", profiler),
    ("plan-file", plan_file),
    ("refit", refit),
    ("plugin", plugin),
    ("vision", vision),
    ("dla", dla),
];

const EXACT: f32 = 1e-5;
const ROWS: usize = 16;

/// Builds before it asks for a GPU, so that TensorRT-RTX's builder is tried without one.
fn engine(builder: Builder, trt: TensorRt, model: &Model) -> Outcome<Engine> {
    let plan = builder.build_plan(model)?;
    Device::new(0).map_err(|error| Stop::Skip(format!("it built, and cannot run: {error}")))?;
    Ok(trt.load_engine(&plan)?)
}

fn dense_context(builder: Builder, trt: TensorRt) -> Outcome<Context> {
    Ok(engine(builder, trt, &Dense::new(0).model(ROWS)?)?.context()?)
}

fn compare(actual: &[f32], expected: &[f32], tolerance: f32) -> Outcome {
    let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|it| it * it).sum::<f32>();
    let difference = squares(&mut actual.iter().zip(expected).map(|(a, b)| a - b));
    let error = (difference / squares(&mut expected.iter().copied())).sqrt();
    if actual.len() == expected.len() && error <= tolerance {
        return Ok(());
    }
    let [actual, expected] = [actual, expected].map(|all| &all[..all.len().min(4)]);
    Err(Stop::Fail(format!("the relative error is {error:.1e}: {actual:?}, not {expected:?}")))
}

fn check_dense(context: &mut Context, dense: &Dense, rows: usize, seed: usize) -> Outcome {
    check_dense_within(context, dense, [rows, seed], EXACT)
}

fn check_dense_within(
    context: &mut Context,
    dense: &Dense,
    [rows, seed]: [usize; 2],
    tolerance: f32,
) -> Outcome {
    let x = Dense::input(rows, seed)?.to_f32()?;
    compare(context.run([("x", &x)])?.get("y")?, &dense.answer(&x), tolerance)
}

fn in_precision(trt: TensorRt, precision: Precision, tolerance: f32) -> Outcome {
    let mut context = dense_context(trt.builder().precision(precision), trt)?;
    check_dense_within(&mut context, &Dense::new(0), [ROWS, 0], tolerance)
}

fn int8(trt: TensorRt) -> Outcome {
    if Device::new(0).is_ok_and(|gpu| !super::super::has_int8(gpu.compute_capability())) {
        return Err(Stop::Skip("this GPU has no INT8 arithmetic".into()));
    }
    let calibration = Calibration::batches([Dense::input(ROWS, 0)?]).calibrator(Calibrator::Cpu);
    in_precision(trt, Precision::Int8(calibration), 5e-2)
}

fn dynamic_shapes(trt: TensorRt) -> Outcome {
    let (dense, builder) = (Dense::new(0), trt.builder().max_batch_size(ROWS));
    let mut context = engine(builder, trt, &dense.model(Dim::Dynamic(None))?)?.context()?;
    // Often enough that each shape's graph is replayed after the other has run.
    (0..10).try_for_each(|run| check_dense(&mut context, &dense, [3, ROWS][run % 2], run))
}

fn graph(trt: TensorRt) -> Outcome {
    let mut context = dense_context(trt.builder(), trt)?;
    (0..4).try_for_each(|run| check_dense(&mut context, &Dense::new(0), ROWS, run))?;
    match context.last_launch() {
        Some(Launch::Graph) => Ok(()),
        _ => Err(Stop::Fail("no CUDA graph could be captured".into())),
    }
}

fn profiler(trt: TensorRt) -> Outcome {
    let (mut context, x) = (dense_context(trt.builder(), trt)?, Dense::input(ROWS, 0)?.to_f32()?);
    let mut timed = false;
    let outputs = context.profile([("x", &x)], |_, time| timed |= !time.is_zero())?;
    compare(outputs.get("y")?, &Dense::new(0).answer(&x), EXACT)?;
    if timed { Ok(()) } else { Err(Stop::Fail("no layer was timed".into())) }
}

fn plan_file(trt: TensorRt) -> Outcome {
    let folder = tempfile::tempdir().map_err(files::failed("write to", &std::env::temp_dir()))?;
    let (dense, path) = (Dense::new(0), folder.path().join("dense.engine"));
    trt.builder().build_plan(&dense.model(ROWS)?)?.save(&path)?;
    check_dense(&mut trt.open_engine(&path)?.context()?, &dense, ROWS, 0)
}

fn refit(trt: TensorRt) -> Outcome {
    let (builder, new) = (trt.builder().refittable(true).device(Device::new(0)?), Dense::new(1));
    let plan = builder.build_plan(&Dense::new(0).model(ROWS)?)?;
    let engine = builder.refit(&plan, &new.model(ROWS)?)?.into_engine()?;
    check_dense(&mut engine.context()?, &new, ROWS, 0)
}

fn plugin(trt: TensorRt) -> Outcome {
    trt.sys().require_builder()?;
    trt.register_plugin::<Rotate>()?;
    let mut context = engine(trt.builder(), trt, &Rotate::model()?)?.context()?;
    let outputs = context.run([("x", &[1_f32, 2.0, 3.0, 4.0])])?;
    compare(outputs.get("y")?, &[2.0, 3.0, 4.0, 1.0], EXACT)
}

fn vision(trt: TensorRt) -> Outcome {
    let engine = engine(trt.builder(), trt, &channel_means()?)?;
    let mut classifier = Classifier::new(&engine, Preset::Torchvision)?;
    classifier.set_softmax(Softmax::Never);
    let pixels = [0_u8, 255, 0].repeat(20 * 20);
    let best = classifier.classify(Frame::new(&pixels, [20, 20], PixelFormat::Rgb)?)?[0];
    // Green, normalised as torchvision does.
    compare(&[best.class as f32, best.confidence], &[1.0, (1.0 - 0.456) / 0.224], 1e-3)
}

fn dla(trt: TensorRt) -> Outcome {
    if trt.dla_cores(Device::new(0)?)? == 0 {
        return Err(Error::NoDla { core: 0, count: 0 }.into());
    }
    let (dense, builder) = (Dense::new(0), trt.builder().precision(Precision::Fp16));
    let builder = builder.dla(Dla::core(0).gpu_fallback(true));
    let mut context = engine(builder, trt, &dense.as_convolution()?)?.context()?;
    check_dense_within(&mut context, &dense, [1, 0], 1e-2)
}

#[cfg(test)]
mod tests {
    use nvinfer_model::Reference;

    use super::*;

    #[test]
    fn the_known_values_are_those_of_the_cpu_reference() {
        let (dense, x) = (Dense::new(3), Dense::input(1, 2).unwrap().to_f32().unwrap());
        for model in [dense.model(1).unwrap(), dense.as_convolution().unwrap()] {
            let shape =
                Vec::from_iter(model.inputs()[0].shape().unwrap().iter().flat_map(Dim::fixed));
            let input = nvinfer_model::Tensor::new(shape, x.clone());
            let y = Reference::new(&model).unwrap().run([("x", &input.unwrap())]).unwrap();
            let y = y[0].1.to_f32().unwrap();
            assert!(compare(&y, &dense.answer(&x), EXACT).is_ok());
            assert!(compare(&y, &Dense::new(4).answer(&x), 5e-2).is_err());
        }
        assert!(compare(&[f32::NAN], &[1.0], 1.0).is_err());
    }
}
