use nvinfer::network::{Binary, Definition, Fill, Weights};
use nvinfer::{DataType, Error, Launch, Plan, Tensor};
use nvinfer_testkit::{Outcome, Trial, relative_error, trial, trials};

use crate::common::layers::{self, CASES, Case, X};
use crate::common::models::{noise, small_net};
use crate::common::{FP16, assert_close, gpu_builder, loops, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    // Each conditional and loop has an engine of its own, and so has what needs cuBLASLt on 8.5.
    let (plain, alone) =
        CASES.split_at(CASES.iter().position(|case| case.name == "einsum").unwrap());
    let groups = plain.chunks(10).chain(alone.chunks(1)).map(|cases| {
        trial(format!("defined_layers_give_known_values_{}", cases[0].name), || {
            give_known_values(cases)
        })
    });
    let loops = loops::CASES.iter().map(|case| {
        trial(format!("control_follows_each_input_{}", case.name), || follows_each_input(case))
    });
    let others = trials![
        a_parsed_network_runs_with_what_was_added,
        a_random_fill_changes_in_a_graph_as_it_does_without,
    ];
    groups.chain(loops).chain(others).collect()
}

/// The products are of small integers, which TF32 holds exactly; the other results have four digits.
const KNOWN: f64 = 1e-3;

/// Runs `cases` as one engine. It prints each stage, so that a hang shows where it is.
fn give_known_values(cases: &[Case]) -> Outcome {
    let builder = gpu_builder()?;
    println!("building {:?}", Vec::from_iter(cases.iter().map(|case| case.name)));
    let definition = Definition::new(|net| {
        // An output that no version lacks.
        layers::define(net, cases).and_then(|_| net.output("same", net.inputs()?[0]))
    });
    let engine = builder.build(&definition)?;
    println!("making a context");
    let mut context = engine.context()?;
    println!("running");
    let outputs = context.run([("x", &X[..])])?;
    assert_eq!(outputs.get::<f32>("same")?, X);
    let mut wrong = Vec::new();
    for case in cases.iter().filter(|case| engine.outputs().iter().any(|it| it.name() == case.name))
    {
        let found: &[f32] = outputs.get(case.name)?;
        if relative_error(found, case.values) > KNOWN {
            wrong.push(format!("{}: {found:?}, not {:?}", case.name, case.values));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

/// A graph that replayed one branch, or one number of trips, would be wrong for a later input.
fn follows_each_input(case: &loops::Case) -> Outcome {
    let plan = case.builder(gpu_builder()?).build_plan(&case.definition())?;
    let ours = tensorrt()?.load_engine(&plan)?.context()?;
    // As another program would have written it: with no metadata.
    let foreign = tensorrt()?.load_engine(&Plan::from_bytes(plan.as_bytes())?)?.context()?;
    for mut context in [ours, foreign] {
        for x in case.inputs() {
            assert_eq!(context.run([("x", &x)])?.get::<f32>("y")?, (case.expected)(&x), "{x:?}");
        }
        println!("{:?}", context.last_launch());
    }
    // A graph that is asked for is either used or refused.
    let mut context = tensorrt()?.load_engine(&plan)?.context()?;
    context.set_launch(Launch::Graph);
    for (turn, x) in case.inputs().into_iter().enumerate() {
        match context.run([("x", &x)]) {
            Ok(outputs) => assert_eq!(outputs.get::<f32>("y")?, (case.expected)(&x), "{x:?}"),
            Err(Error::InvalidOption { option: "set_launch", .. }) => break,
            Err(error) => return Err(error.into()),
        }
        assert!(turn == 0 || context.last_launch() == Some(Launch::Graph));
    }
    Ok(())
}

fn a_random_fill_changes_in_a_graph_as_it_does_without() -> Outcome {
    let engine = gpu_builder()?.build(&Definition::new(|net| {
        let random = net.fill([256], DataType::F32, Fill::Uniform { min: 1., max: 2. })?;
        net.output("y", net.binary(net.input("x", DataType::F32, &[256])?, Binary::Add, random)?)
    }))?;
    let mut distinct = Vec::new();
    for launch in [Launch::Enqueue, Launch::Graph] {
        let (mut context, mut seen) = (engine.context()?, Vec::new());
        context.set_launch(launch);
        for _ in 0..6 {
            let y = context.run([("x", &[0_f32; 256])])?.get::<f32>("y")?.to_vec();
            let mean = y.iter().sum::<f32>() / 256.;
            assert!(y.iter().all(|it| (1. ..=2.).contains(it)) && (mean - 1.5).abs() < 0.12);
            seen.extend((!seen.contains(&y)).then_some(y));
        }
        distinct.push(seen.len());
    }
    assert_eq!(distinct[0], distinct[1]);
    Ok(())
}

fn a_parsed_network_runs_with_what_was_added() -> Outcome {
    let (model, offsets) = (small_net(1), Vec::from_iter((0..10_u8).map(|n| f32::from(n) / 100.0)));
    let definition = Definition::new(|net| {
        net.parse(&model)?;
        let y = net.value("y")?;
        net.remove_output(y)?;
        let offsets = net.constant(Weights::borrowed([1, 10], &offsets)?)?;
        net.output("z", net.binary(y, Binary::Add, offsets)?)?;
        net.output("count", net.cast(net.constant(Tensor::vector(vec![7_f32]))?, DataType::I32)?)
    });
    let mut context = gpu_builder()?.build(&definition)?.context()?;
    let x = noise(&[1, 3, 8, 8], 1, 1.0);
    let outputs = context.run([("x", &x)])?;
    let expected = Vec::from_iter(reference(&model, &x)?.iter().zip(&offsets).map(|(y, n)| y + n));
    assert_close(outputs.get("z")?, &expected, FP16);
    assert_eq!(outputs.get::<i32>("count")?, [7]);
    Ok(())
}
