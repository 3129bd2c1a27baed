use nvinfer::network::{Binary, Definition, Weights};
use nvinfer::{DataType, Tensor};
use nvinfer_testkit::{Outcome, Trial, relative_error, trial, trials};

use crate::common::layers::{self, CASES, Case, X};
use crate::common::models::{noise, small_net};
use crate::common::{FP16, assert_close, gpu_builder, reference};

pub fn trials() -> Vec<Trial> {
    // Each conditional and loop has an engine of its own, and so has what needs cuBLASLt on 8.5.
    let (plain, alone) =
        CASES.split_at(CASES.iter().position(|case| case.name == "einsum").unwrap());
    let groups = plain.chunks(10).chain(alone.chunks(1)).map(|cases| {
        trial(format!("defined_layers_give_known_values_{}", cases[0].name), || {
            give_known_values(cases)
        })
    });
    groups.chain(trials![a_parsed_network_runs_with_what_was_added]).collect()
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
