//! A NaN that reaches the host.

use nvinfer::DataType::{F16, F32};
use nvinfer::{Context, DeviceBuffer, Engine, Launch, Plan, Pool, Precision, Tensor};
use nvinfer_testkit::{Outcome, Trial, allocations, trials};

use crate::common::models::unary;
use crate::common::vision::negation;
use crate::common::{assert_error, gpu, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        nan_is_an_error_in_small_and_large_outputs,
        nan_is_an_error_in_fp16_outputs,
        nan_is_allowed_in_fp32_unless_the_precision_is_unknown,
    ]
}

const WORDS: &[&str] = &["\"y\"", "NaN", "trt check --fix"];
/// More than the kernel has threads, and no multiple of a block.
const LARGE: usize = 300_001;

/// Ones, but for `value` at `index`.
fn ones(length: usize, index: usize, value: f32) -> Vec<f32> {
    let mut x = vec![1.0; length];
    x[index] = value;
    x
}

fn gives_nan(context: &mut Context, x: &[f32]) -> Outcome<bool> {
    Ok(context.run([("x", x)])?.get::<f32>("y")?.iter().any(|y| y.is_nan()))
}

fn nan_is_an_error_in_small_and_large_outputs() -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16).max_batch_size(LARGE);
    let engine = builder.build(&unary("Neg", ["n"]))?;
    let mut context = engine.context()?;
    for length in [LARGE, 5] {
        let good = ones(length, 1, f32::INFINITY);
        // The first run is enqueued, and the others replay a graph.
        for index in [0, length / 2, length - 1] {
            assert_error(context.run([("x", &ones(length, index, f32::NAN))]), WORDS);
            assert!(!gives_nan(&mut context, &good)?);
        }
        assert_eq!(context.last_launch(), Some(Launch::Graph));
        assert_eq!(allocations::during(|| assert!(context.run([("x", &good)]).is_ok())), 0);

        let (bad, mut y) = (ones(length, 2, f32::NAN), vec![0_f32; length]);
        context.allow_nan(true);
        for _ in 0..3 {
            assert!(gives_nan(&mut context, &bad)?);
        }
        context.allow_nan(false);
        assert_error(context.run_into([("x", &bad)], [("y", &mut y)]), WORDS);
        assert!(y[2].is_nan() && y[3] == -1.0);
        let mut y = DeviceBuffer::<f32>::zeros(gpu()?, length)?;
        context.run_into([("x", &bad)], [("y", &mut y)])?;
        assert!(y.to_vec()?[2].is_nan());
    }

    let (mut pool, bad) = (Pool::new(&engine, 2)?, ones(5, 0, f32::NAN));
    assert_error(pool.get().run([("x", &bad)]), WORDS);
    pool.allow_nan(true);
    for mut context in [pool.get(), pool.get()] {
        assert!(gives_nan(&mut context, &bad)?);
    }
    Ok(())
}

fn nan_is_an_error_in_fp16_outputs() -> Outcome {
    const ROW: usize = 9999;
    let engine = gpu_builder()?.max_batch_size(3).build(&negation(F16, [1, 1, ROW]))?;
    let mut context = engine.context()?;
    for rows in [1, 3] {
        let x = |last| {
            Tensor::new([rows, 1, 1, ROW], ones(rows * ROW, rows * ROW - 1, last))?.cast(F16)
        };
        assert_error(context.run([("x", &x(f32::NAN)?)]), WORDS);
        context.run([("x", &x(f32::INFINITY)?)])?;
    }
    Ok(())
}

fn nan_is_allowed_in_fp32_unless_the_precision_is_unknown() -> Outcome {
    let (plan, bad) = (gpu_builder()?.build_plan(&negation(F32, [1, 1, 4]))?, ones(4, 3, f32::NAN));
    let load = |plan: &Plan| -> Outcome<Engine> { Ok(tensorrt()?.load_engine(plan)?) };
    assert!(gives_nan(&mut load(&plan)?.context()?, &bad)?);
    assert_error(load(&Plan::from_bytes(plan.as_bytes())?)?.context()?.run([("x", &bad)]), WORDS);
    Ok(())
}
