use nvinfer::network::{Definition, Suppression};
use nvinfer::profile::Bench;
use nvinfer::{
    Builder, Context, DataType, DeviceBuffer, Engine, Input, Launch, OptimizationProfile, Tensor,
};
use nvinfer_testkit::{Outcome, Trial, allocations, trials};

use crate::common::models::{prefix, unary};
use crate::common::{assert_error, data_dependent, gpu, gpu_builder, logs};

pub fn trials() -> Vec<Trial> {
    trials![
        shapes_choose_their_profile_and_keep_its_graph,
        shapes_of_one_profile_run_in_two_contexts,
        shapes_that_are_fixed_need_no_copy_of_the_engine,
        shapes_follow_the_values_of_a_shape_tensor,
        shapes_of_non_zero_depend_on_the_data,
        shapes_of_suppressed_boxes_depend_on_the_data,
    ]
}

/// `y = -x`, for 1 to 4 elements in the first profile, and 8 to 16 in the second.
fn two_profiles() -> Outcome<Engine> {
    let profiles = [[1, 2, 4], [8, 16, 16]]
        .map(|[min, opt, max]| OptimizationProfile::new().shapes("x", [min], [opt], [max]));
    let builder = profiles.into_iter().fold(gpu_builder()?, Builder::optimization_profile);
    Ok(builder.build(&unary("Neg", ["n"]))?)
}

/// Checks a run on `length` elements, and says how it went.
fn negate(context: &mut Context, length: u8) -> Outcome<(usize, Launch)> {
    let x = Vec::from_iter((0..length).map(f32::from));
    let y: &[f32] = context.run([("x", &x)])?.get("y")?;
    assert!(y.iter().map(|y| -y).eq(x));
    Ok((context.last_optimization_profile().unwrap(), context.last_launch().unwrap()))
}

fn shapes_choose_their_profile_and_keep_its_graph() -> Outcome {
    let engine = two_profiles()?;
    assert_eq!(engine.optimization_profiles()[1].shape_range("x").unwrap().min, [8]);
    assert_eq!(engine.shape_range("x")?.to_string(), "[1] to [16]");
    let mut context = engine.context()?;
    // The largest comes first, so that the buffers never move.
    for launch in [Launch::Enqueue, Launch::Graph, Launch::Graph] {
        assert_eq!(negate(&mut context, 16)?, (1, launch));
        assert_eq!(negate(&mut context, 3)?, (0, launch));
    }
    assert_eq!(allocations::during(|| assert!(context.run([("x", &[1f32; 16])]).is_ok())), 0);
    let between = context.run([("x", &[0f32; 6])]);
    assert_error(between, &["[1] to [4] in profile 0, or [8] to [16] in profile 1"]);

    context.set_optimization_profile(Some(1))?;
    assert_error(context.run([("x", &[0f32; 3])]), &["can take [8] to [16] in profile 1"]);
    assert_error(context.set_optimization_profile(Some(2)), &["the engine has 2"]);
    let mut layers = 0;
    context.profile([("x", &[0f32; 9])], |_, _| layers += 1)?;
    assert!(layers > 0);
    assert_eq!(Bench::new().batch(8).iterations(10).time(&engine)?.shapes["x"], [8]);
    Ok(())
}

fn shapes_of_one_profile_run_in_two_contexts() -> Outcome {
    let engine = two_profiles()?;
    let (mut first, mut second) = (engine.context()?, engine.context()?);
    for length in [9, 2, 16, 4] {
        assert_eq!(negate(&mut first, length)?.0, negate(&mut second, length)?.0);
    }
    drop(first);
    assert_eq!(negate(&mut engine.context()?, 9)?.0, 1);
    Ok(())
}

fn shapes_follow_the_values_of_a_shape_tensor() -> Outcome {
    let engine = gpu_builder()?.shape_values("end", [0], [2], [6]).build(&prefix(8))?;
    assert_eq!(engine.optimization_profiles()[0].value_range("end").unwrap().max, [6]);
    let (mut context, x) = (engine.context()?, [1f32, 2., 3., 4., 5., 6., 7., 8.]);
    for end in [2, 2, 2, 6, 0, 2] {
        let y: &[f32] =
            context.run([("x", Input::from(&x)), ("end", (&[end]).into())])?.get("y")?;
        assert_eq!(y, &x.map(|x| -x)[..end as usize]);
    }
    let on_gpu = DeviceBuffer::from_slice(gpu()?, &[2])?;
    for (end, words) in [(Input::from(&[7]), "holds [7]"), ((&on_gpu).into(), "on the host")] {
        assert_error(context.run([("x", Input::from(&x)), ("end", end)]), &[words]);
    }
    assert_eq!(Bench::new().iterations(10).time(&engine)?.shapes["end"], [1]);
    Ok(())
}

fn shapes_that_are_fixed_need_no_copy_of_the_engine() -> Outcome {
    let engine = gpu_builder()?.build(&unary("Neg", [2]))?;
    let (contexts, logged) = logs::collect(|| [engine.context(), engine.context()]);
    assert!(logged.iter().all(|line| !line.contains("a copy of the engine")), "{logged:?}");
    for context in contexts {
        assert_eq!(context?.run([("x", &[1f32, -2.])])?.get::<f32>("y")?, [-1., 2.]);
    }
    Ok(())
}

fn shapes_of_non_zero_depend_on_the_data() -> Outcome {
    let engine = data_dependent()?.build(&Definition::new(|net| {
        let places = net.non_zero(net.input("x", DataType::F32, &[1000])?)?;
        net.output("y", net.cast(places, DataType::I32)?)
    }))?;
    let mut context = engine.context()?;
    let first = |count| Vec::from_iter((0..1000).map(|at| f32::from(at < count)));
    for count in [3, 3, 3, 1000, 0, 2] {
        let outputs = context.run([("x", &first(count))])?;
        assert_eq!(outputs.shape("y")?, [1, count as usize]);
        assert_eq!(outputs.get::<i32>("y")?, Vec::from_iter(0..count));
    }
    let (mut host, mut device) = ([9; 4], DeviceBuffer::from_slice(gpu()?, &[9; 4])?);
    assert_error(
        context.run_into([("x", &first(5))], [("y", &mut host)]),
        &["4 elements", "[1, 5]"],
    );
    assert_eq!(host, [9; 4]);
    context.run_into([("x", &first(3))], [("y", &mut host)])?;
    context.run_into([("x", &first(2))], [("y", &mut device)])?;
    assert_eq!((host, device.to_vec()?), ([0, 1, 2, 9], vec![0, 1, 9, 9]));
    assert_eq!(Bench::new().iterations(10).time(&engine)?.launch, Launch::Enqueue);
    context.set_launch(Launch::Graph);
    assert_error(context.run([("x", &first(1))]), &["set_launch", "no graph can hold"]);
    context.set_launch(Launch::DebugSync);
    assert_error(context.run([("x", &first(1))]), &["debug_sync", "depends on the data"]);
    Ok(())
}

fn shapes_of_suppressed_boxes_depend_on_the_data() -> Outcome {
    let engine = data_dependent()?.build(&Definition::new(|net| {
        // The first two overlap.
        let corners = vec![0f32, 0., 1., 1., 0., 0., 1., 1.1, 5., 5., 6., 6.];
        let boxes = net.constant(Tensor::new([1, 3, 4], corners)?)?;
        let scores = net.input("scores", DataType::F32, &[1, 3, 1])?;
        let half = net.constant(Tensor::scalar(0.5f32))?;
        let keep = Suppression::new(net.constant(Tensor::scalar(3))?, half).score_above(half);
        let [kept, _] = net.non_max_suppression(boxes, scores, keep)?;
        net.output("kept", net.cast(kept, DataType::I32)?)
    }))?;
    let mut context = engine.context()?;
    let cases: [([f32; 3], &[i32]); 3] =
        [([0.8, 0.9, 0.7], &[0, 0, 1, 0, 0, 2]), ([0.1; 3], &[]), ([0.9, 0.8, 0.1], &[0, 0, 0])];
    for (scores, expected) in cases {
        assert_eq!(context.run([("scores", &scores)])?.get::<i32>("kept")?, expected);
    }
    Ok(())
}
