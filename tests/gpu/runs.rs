use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nvinfer::{
    Builder, Context, DataType, Dim, Engine, GraphBuilder, Input, Launch, Precision, Tensor,
};
use nvinfer_testkit::{Outcome, Trial, allocations, relative_error, skip, trials};

use crate::common::models::{noise, small_net, sum_and_less, unary};
use crate::common::{
    FP16, FP32, assert_close, assert_error, gpu_builder, logs, reference, tensorrt,
};

pub fn trials() -> Vec<Trial> {
    trials![
        repeated_runs_replay_a_graph,
        an_engine_that_cannot_be_captured_is_enqueued,
        debug_sync_runs_layer_by_layer,
        bad_inputs_are_named_and_the_context_lives_on,
        several_dynamic_axes_need_a_shape,
        the_profiler_borrows_locals_and_may_panic,
        threads_share_an_engine_in_any_drop_order,
        a_model_that_is_already_fp16_runs,
        tf32_can_be_turned_off,
        the_inspector_describes_the_layers,
    ]
}

fn batched_engine(builder: Builder) -> Outcome<Engine> {
    Ok(builder.tf32(false).max_batch_size(8).build(&small_net(1))?)
}

/// A batch for `small_net(1)`, and its result on the CPU, sample by sample.
fn batch(size: usize, seed: u64) -> Outcome<(Tensor, Vec<f32>)> {
    let x = noise(&[size, 3, 8, 8], seed, 1.0);
    let mut y = Vec::new();
    for sample in x.as_slice::<f32>()?.chunks(192) {
        y.extend(reference(&small_net(1), &Tensor::new([1, 3, 8, 8], sample.to_vec())?)?);
    }
    Ok((x, y))
}

fn check(context: &mut Context, size: usize, seed: u64) -> Outcome<Launch> {
    let (x, y) = batch(size, seed)?;
    let outputs = context.run([("x", x.as_slice::<f32>()?)])?;
    assert_eq!(outputs.shape("y")?, [size, 10]);
    assert_close(outputs.get("y")?, &y, FP32);
    Ok(context.last_launch().unwrap())
}

fn repeated_runs_replay_a_graph() -> Outcome {
    let mut context = batched_engine(gpu_builder()?)?.context()?;
    for size in [3, 8, 1] {
        let launches = [1, 2, 3].map(|seed| check(&mut context, size, seed).unwrap());
        assert_eq!(launches, [Launch::Enqueue, Launch::Graph, Launch::Graph]);
    }
    let x = noise(&[1, 3, 8, 8], 1, 1.0);
    assert_eq!(allocations::during(|| assert!(context.run([("x", &x)]).is_ok())), 0);

    context.set_launch(Launch::Enqueue);
    assert_eq!([4, 5].map(|seed| check(&mut context, 1, seed).unwrap()), [Launch::Enqueue; 2]);
    assert_eq!(allocations::during(|| assert!(context.run([("x", &x)]).is_ok())), 0);
    Ok(())
}

fn an_engine_that_cannot_be_captured_is_enqueued() -> Outcome {
    let builder = gpu_builder()?;
    if !tensorrt()?.capabilities().data_dependent_shapes {
        return skip("a TensorRT with NonZero");
    }
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [4]);
    let indices = graph.op("NonZero", [x]);
    let indices = graph.node("Cast", [indices]).attribute("to", 1).add();
    let sum = graph.op("ReduceSum", [indices]);
    graph.output("sum", sum);
    let mut context = builder.build(&graph.finish()?)?.context()?;
    for (x, sum) in
        [([0f32, 1., 0., 1.], 4f32), ([1., 1., 1., 0.], 3.), ([0., 0., 1., 0.], 2.), ([1.; 4], 6.)]
    {
        assert_eq!(context.run([("x", &x)])?.get::<f32>("sum")?, [sum]);
        assert_eq!(context.last_launch(), Some(Launch::Enqueue));
    }
    Ok(())
}

fn debug_sync_runs_layer_by_layer() -> Outcome {
    let mut context = batched_engine(gpu_builder()?.debug_sync(true))?.context()?;
    let (launches, lines) =
        logs::collect(|| [1, 2].map(|seed| check(&mut context, 2, seed).unwrap()));
    // RTX logs nothing about its layers.
    let logs_layers = !tensorrt()?.capabilities().compiles_at_run_time;
    assert!(!logs_layers || lines.iter().any(|line| line.contains("Debug synchronize")));
    assert_eq!(launches, [Launch::DebugSync; 2]);
    Ok(())
}

fn bad_inputs_are_named_and_the_context_lives_on() -> Outcome {
    let mut context = gpu_builder()?.max_batch_size(2).build(&sum_and_less())?.context()?;
    let (one, two, three) =
        (&[1f32; 4][..], &[0f32, 1., 2., 3., 4., 5., 6., 7.][..], &[1f32; 12][..]);
    assert_error(
        context.run([("a", one), ("c", one)]),
        &["\"c\" is not an input", "[\"a\", \"b\"]"],
    );
    assert_error(context.run([("a", one), ("sum", one)]), &["\"sum\" is not an input"]);
    assert_error(context.run([("a", one)]), &["\"b\" is an input that was not given"]);
    assert_error(context.run([("a", one), ("a", one)]), &["twice"]);
    assert_error(context.run([("a", &[1i32; 4])]), &["holds f32 in the engine, not i32"]);
    assert_error(context.run([("a", &one[1..])]), &["has 3 elements"]);
    assert_error(context.run([("a", three)]), &["[3, 4]", "[1, 4] to [2, 4]"]);
    assert_error(
        context.run([("a", Input::from(one).with_shape(&[2, 4]))]),
        &["has 4 elements", "[2, 4]"],
    );
    assert_error(
        context.run_into([("a", two), ("b", two)], [("sum", &mut [0f32; 7])]),
        &["has 7 elements"],
    );
    assert_error(
        context.run_into([("a", two), ("b", two)], [("a", &mut [0f32; 8])]),
        &["not an output"],
    );

    let mut less = [false; 9];
    let outputs = context.run_into([("b", two), ("a", &[3.; 8])], [("less", &mut less)])?;
    assert_eq!(outputs.get::<f32>("sum")?, [3., 4., 5., 6., 7., 8., 9., 10.]);
    assert_eq!(less, [false, false, false, false, true, true, true, true, false]);
    assert_error(outputs.get::<bool>("less"), &["buffer that was passed"]);
    assert_error(outputs.get::<i32>("sum"), &["not i32"]);
    assert_eq!(
        context.run([("a", one), ("b", &two[..4])])?.get::<bool>("less")?,
        [false, false, true, true]
    );
    Ok(())
}

fn several_dynamic_axes_need_a_shape() -> Outcome {
    let model = unary("Neg", [Dim::from("rows"), Dim::from("columns")]);
    let engine = gpu_builder()?.shapes("x", [1, 1], [2, 3], [4, 5]).build(&model)?;
    let range = engine.shape_range("x")?;
    assert_eq!([&range.min, &range.opt, &range.max], [&[1, 1], &[2, 3], &[4, 5]]);
    let (mut context, x) = (engine.context()?, [1f32, 2., 3., 4., 5., 6.]);
    assert_error(context.run([("x", &x)]), &["with_shape"]);
    for shape in [[2, 3], [3, 2]] {
        let y = context.run([("x", Input::from(&x).with_shape(&shape))])?.tensor("y")?;
        assert_eq!(y, Tensor::new(shape, x.map(|value| -value).to_vec())?);
    }
    Ok(())
}

fn the_profiler_borrows_locals_and_may_panic() -> Outcome {
    let engine = batched_engine(gpu_builder()?)?;
    let (mut context, (x, y)) = (engine.context()?, batch(2, 1)?);
    let mut counts = Vec::new();
    for _ in 0..3 {
        let (mut names, mut total) = (Vec::new(), Duration::ZERO);
        let outputs = context.profile([("x", &x)], |layer, time| {
            names.push(layer.to_owned());
            total += time;
        })?;
        assert_close(outputs.get("y")?, &y, FP32);
        println!("{names:?}");
        assert!(!total.is_zero() && names.iter().all(|name| !name.is_empty()));
        counts.push(names.len());
    }
    assert!(counts[0] >= 2 && counts == [counts[0]; 3], "{counts:?}");

    let panic = catch_unwind(AssertUnwindSafe(|| {
        context.profile([("x", &x)], |_, _| panic!("from the closure")).is_ok()
    }));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"from the closure"));
    assert_eq!(
        [1, 2].map(|seed| check(&mut context, 2, seed).unwrap()),
        [Launch::Enqueue, Launch::Graph]
    );
    Ok(())
}

fn threads_share_an_engine_in_any_drop_order() -> Outcome {
    let engine = batched_engine(gpu_builder()?)?;
    let batches = [batch(1, 1)?, batch(3, 2)?, batch(8, 3)?];
    let work = |mut context: Context, offset: usize| {
        for round in 0..300 {
            let (x, y) = &batches[(round / 5 + offset) % 3];
            assert_close(context.run([("x", x)]).unwrap().get("y").unwrap(), y, FP32);
        }
    };
    std::thread::scope(|scope| {
        for offset in 0..4 {
            let (engine, work) = (&engine, &work);
            // Contexts come and go while others run.
            scope.spawn(move || {
                (0..=3 * offset).for_each(|_| work(engine.context().unwrap(), offset))
            });
        }
    });
    // The context outlives its engine, moves to another thread, and is dropped there.
    let context = engine.context()?;
    drop(engine);
    std::thread::scope(|scope| scope.spawn(|| work(context, 0)).join().unwrap());
    Ok(())
}

fn a_model_that_is_already_fp16_runs() -> Outcome {
    let mut builder = gpu_builder()?;
    let converted = Builder::new().precision(Precision::Fp16).convert(&small_net(1))?;
    assert!(converted.uses(DataType::F16));
    let (x, y) = batch(1, 1)?;
    if !tensorrt()?.capabilities().strong_typing {
        assert_error(builder.build(&converted), &["`Precision::Fp16`"]);
        builder = builder.precision(Precision::Fp16);
    }
    assert_close(builder.build(&converted)?.context()?.run([("x", &x)])?.get("y")?, &y, FP16);
    Ok(())
}

fn tf32_can_be_turned_off() -> Outcome {
    let builder = gpu_builder()?;
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [512, 1024]);
    let weights = graph.constant("weights", noise(&[1024, 1024], 1, 0.1));
    let y = graph.linear(x, weights, None);
    graph.output("y", y);
    let (model, x) = (graph.finish()?, noise(&[512, 1024], 2, 1.0));
    let expected = reference(&model, &x)?;
    // TF32 has an error near 3e-4.
    for (allowed, tolerance) in [(true, FP16), (false, 1e-5)] {
        let mut context = builder.clone().tf32(allowed).build(&model)?.context()?;
        let y = context.run([("x", &x)])?.get("y")?;
        println!("tf32 {allowed}: relative error {:.1e}", relative_error(y, &expected));
        assert_close(y, &expected, tolerance);
    }
    Ok(())
}

fn the_inspector_describes_the_layers() -> Outcome {
    let engine = batched_engine(gpu_builder()?)?;
    let json: serde_json::Value = serde_json::from_str(&engine.inspect()?)?;
    assert!(json["Layers"].as_array().unwrap().len() >= 2 && engine.layer_count()? >= 1);
    assert!(json["Layers"].to_string().contains("conv"), "{json}");
    assert_eq!(
        (engine.max_batch_size(), engine.inputs()[0].name(), engine.outputs()[0].name()),
        (8, "x", "y")
    );
    assert!(engine.activation_memory()?.as_u64() > 0);
    Ok(())
}
