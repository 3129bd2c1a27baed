use nvinfer::{
    Builder, DataType, Device, Error, GraphBuilder, Model, Plan, PlanFault, Precision, RefitFault,
    Rewrite,
};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::models::unary;
use crate::common::refit::{RECIPE, Recipe, layered};
use crate::common::{assert_error, builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        a_refit_takes_other_weights_and_nothing_else,
        a_refit_needs_the_plans_options_and_metadata,
        a_refittable_plan_keeps_its_weights_apart,
        a_plan_from_before_lowering_is_refitted_unlowered,
        a_stripped_plan_gives_no_engine,
        weights_are_made_refittable_only_on_a_gpu,
    ]
}

/// What the first release wrote for the model of `a_plan_from_before_lowering_is_refitted_unlowered`.
const RELEASED_OUTLINE: &str = r#"{
 "nodes": {
  "Neg": "7ff1fde65f9cd99e",
  "Reshape": "b29f5dc1817a4025",
  "Shape": "e5a76909efd5a202",
  "inputs and outputs": "835a4a55196d8c32"
 },
 "weights": {},
 "lengths": {}
}"#;

const IDLE: Recipe = Recipe { idle: true, ..RECIPE };

/// With no GPU, a refit that passes every check of the model stops where it would load the plan.
#[track_caller]
fn assert_suits(builder: &Builder, plan: &Plan, model: &Model) {
    match builder.refit(plan, model) {
        Err(Error::NoDriver { .. } | Error::NoDevice { .. }) => {}
        other => panic!("{other:?}"),
    }
}

fn builder_without_gpu() -> Outcome<Builder> {
    if Device::new(0).is_ok() { skip("a machine with no GPU") } else { builder() }
}

fn a_refit_takes_other_weights_and_nothing_else() -> Outcome {
    let plain = builder_without_gpu()?.refittable(true);
    for builder in [plain.clone().precision(Precision::Fp16), plain.clone().tf32(false), plain] {
        let plan = builder.build_plan(&layered(IDLE))?;
        assert_suits(&builder, &plan, &layered(Recipe { seed: 2, bias: 1.0, ..IDLE }));
        for (model, words) in [
            (layered(Recipe { most: 5.0, ..IDLE }), "node \"clip\" differs"),
            (layered(Recipe { channels: 5, ..IDLE }), "node \"conv\" differs"),
            (layered(RECIPE), "node \""),
            (unary("Relu", [4]), "built without its node"),
        ] {
            let error = assert_error(builder.refit(&plan, &model), &[words]);
            assert!(matches!(error, Error::Refit(RefitFault::Model { .. })));
        }
    }
    // This bias is too large for FP16, so its layer would stay in FP32.
    let builder = builder()?.refittable(true).precision(Precision::Fp16);
    let plan = builder.build_plan(&layered(IDLE))?;
    assert_error(builder.refit(&plan, &layered(Recipe { bias: 1e6, ..IDLE })), &["does not suit"]);
    Ok(())
}

/// The first release gave its models to the parser as they were, and its outlines say nothing of it.
fn a_plan_from_before_lowering_is_refitted_unlowered() -> Outcome {
    let (builder, folder) = (builder_without_gpu()?.refittable(true), tempfile::tempdir()?);
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2, 3]);
    let (shape, negated) = (graph.op("Shape", [x]), graph.op("Neg", [x]));
    let y = graph.op("Reshape", [negated, shape]);
    graph.output("y", y);
    let (model, path) = (graph.finish()?, folder.path().join("a.engine"));
    builder.build_plan(&model)?.save(&path)?;
    assert_suits(&builder, &Plan::open(&path)?, &model);

    let beside = path.with_extension("engine.json");
    let mut metadata: serde_json::Value = serde_json::from_slice(&std::fs::read(&beside)?)?;
    metadata["outline"] = serde_json::from_str(RELEASED_OUTLINE)?;
    std::fs::write(&beside, metadata.to_string())?;
    assert_suits(&builder, &Plan::open(&path)?, &model);
    metadata["outline"]["lowered"] = true.into();
    std::fs::write(&beside, metadata.to_string())?;
    assert_error(builder.refit(&Plan::open(&path)?, &model), &["lacks the plan's node"]);
    Ok(())
}

fn a_refit_needs_the_plans_options_and_metadata() -> Outcome {
    let (builder, model) = (builder()?, unary("Relu", [4]));
    let plain = builder.build_plan(&model)?;
    assert_error(builder.refit(&plain, &model), &["not built refittable"]);
    assert_error(tensorrt()?.refit(&plain), &["not built refittable"]);

    let builder = builder_without_gpu()?;
    let (folder, plan) =
        (tempfile::tempdir()?, builder.clone().refittable(true).build_plan(&model)?);
    plan.save(folder.path().join("a.engine"))?;
    assert_suits(&builder, &Plan::open(folder.path().join("a.engine"))?, &model);
    assert_error(builder.refit(&Plan::from_bytes(plan.as_bytes())?, &model), &["by name"]);
    let refit = builder.precision(Precision::Fp16).refit(&plan, &model);
    assert_error(refit, &["precision was fp32 in the build, and is fp16 now"]);
    Ok(())
}

fn a_refittable_plan_keeps_its_weights_apart() -> Outcome {
    let (builder, model) = (builder_without_gpu()?, layered(IDLE));
    let rewrites = |plan: &Plan| plan.metadata().unwrap().rewrites().len();
    assert_eq!(rewrites(&builder.build_plan(&layered(RECIPE))?), 1);
    let builder = builder.refittable(true);
    let plan = builder.build_plan(&model)?;
    assert_eq!(rewrites(&plan), 0);

    // Of two models' layers, exactly those differ whose weights do.
    let weights = |model: &Model| -> Outcome<serde_json::Map<_, _>> {
        let mut metadata = serde_json::to_value(builder.build_plan(model)?.metadata())?;
        Ok(serde_json::from_value(metadata["outline"]["weights"].take())?)
    };
    let (old, new) = (weights(&model)?, weights(&layered(Recipe { seed: 2, ..IDLE }))?);
    let changed = Vec::from_iter(old.keys().filter(|name| old[*name] != new[*name]));
    assert_eq!(changed, ["conv kernel", "norm scale", "norm shift", "weights constant"]);

    // A rewrite that is asked for is made again in the refit.
    let builder = builder.rewrites([Rewrite::Affine]);
    let plan = builder.build_plan(&model)?;
    assert_eq!(rewrites(&plan), 1);
    assert_suits(&builder, &plan, &layered(Recipe { seed: 2, ..IDLE }));
    Ok(())
}

fn a_stripped_plan_gives_no_engine() -> Outcome {
    let (trt, builder) = (tensorrt()?, builder()?.strip_weights(true));
    let model = unary("Relu", [4]);
    assert_error(builder.build(&model), &["strip_weights", "refit"]);
    if !trt.capabilities().stripped_plans {
        assert_error(builder.build_plan(&model), &["10.0 to 11.4"]);
        return Ok(());
    }
    let (folder, plan) = (tempfile::tempdir()?, builder.build_plan(&model)?);
    let path = folder.path().join("a.engine");
    plan.save(&path)?;
    assert!(plan.is_stripped());
    let error = assert_error(trt.open_engine(&path), &["a.engine is stripped", "refit"]);
    assert!(matches!(error, Error::Plan { fault: PlanFault::Stripped, .. }));
    assert_error(plan.save_for_triton(folder.path().join("a")), &["is stripped"]);
    Ok(())
}

fn weights_are_made_refittable_only_on_a_gpu() -> Outcome {
    let (builder, model) = (builder_without_gpu()?, layered(RECIPE));
    assert_error(builder.clone().refittable(true).build_plan(&model), &["refittable", "on a GPU"]);
    assert_error(builder.strip_weights(true).build_plan(&model), &["strip_weights", "on a GPU"]);
    Ok(())
}
