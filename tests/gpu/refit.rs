use nvinfer::sys::Owned;
use nvinfer::{
    Builder, Context, DataType, Error, Model, Plan, PlanFault, Precision, RefitFault, Rewrite,
};
use nvinfer_testkit::{Outcome, Trial, relative_error, skip, trials};

use crate::common::models::noise;
use crate::common::refit::{RECIPE, Recipe, layered};
use crate::common::{FP16, assert_close, assert_error, gpu_builder, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        refit_from_a_model_spares_running_engines,
        refit_makes_the_rewrites_and_the_conversion_again,
        refit_by_name_survives_bad_weights,
        refit_with_no_metadata_refuses_a_wrong_length,
        refit_fills_a_stripped_plan,
        refit_is_asked_of_a_stripped_plan_with_no_metadata,
        refit_sees_a_stripped_plan_by_its_size,
        refit_and_run_a_version_compatible_plan,
    ]
}

const BIAS: &str = "bias";
const OTHER: Recipe = Recipe { seed: 2, bias: 0.5, ..RECIPE };

#[track_caller]
fn assert_computes(context: &mut Context, model: &Model) -> Outcome {
    let x = noise(&[1, 3, 8, 8], 9, 1.0);
    assert_close(context.run([("x", &x)])?.get("y")?, &reference(model, &x)?, FP16);
    Ok(())
}

/// TensorRT-RTX compiles a refittable plan's kernels with the driver, which may be too old.
fn refit_builder() -> Outcome<Builder> {
    let builder = gpu_builder()?.refittable(true);
    let compiles = tensorrt()?.capabilities().compiles_at_run_time;
    match compiles.then(|| builder.build_plan(&layered(RECIPE))) {
        Some(Err(error @ Error::OldDriver { .. })) => skip(format!("a newer driver: {error}")),
        _ => Ok(builder),
    }
}

fn stripping_builder() -> Outcome<Builder> {
    let builder = refit_builder()?.strip_weights(true);
    if tensorrt()?.capabilities().stripped_plans { Ok(builder) } else { skip("TensorRT 10 or RTX") }
}

fn refit_from_a_model_spares_running_engines() -> Outcome {
    let (trt, builder) = (tensorrt()?, refit_builder()?);
    let (first, second, x) = (layered(RECIPE), layered(OTHER), noise(&[1, 3, 8, 8], 9, 1.0));
    assert!(relative_error(&reference(&first, &x)?, &reference(&second, &x)?) > 10.0 * FP16);
    let plan = builder.build_plan(&first)?;
    let mut old = trt.load_engine(&plan)?.context()?;
    assert_computes(&mut old, &first)?;
    assert_computes(&mut builder.refit(&plan, &second)?.into_engine()?.context()?, &second)?;
    assert_computes(&mut old, &first)?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("second.engine");
    builder.refit(&plan, &second)?.into_plan()?.save(&path)?;
    assert_computes(&mut trt.open_engine(&path)?.context()?, &second)?;
    let back = builder.refit(&Plan::open(&path)?, &first)?.into_engine()?;
    assert_computes(&mut back.context()?, &first)
}

fn refit_makes_the_rewrites_and_the_conversion_again() -> Outcome {
    let builder = refit_builder()?.precision(Precision::Fp16).max_batch_size(2);
    let builder = builder.rewrites([Rewrite::Affine]);
    let plan = builder.build_plan(&layered(RECIPE))?;
    assert_eq!(plan.metadata().unwrap().rewrites().len(), 1);
    let engine = builder.refit(&plan, &layered(OTHER))?.into_engine()?;
    // On TensorRT 8 the second has a copy of the engine, which must have the new weights too.
    for mut context in [engine.context()?, engine.context()?] {
        assert_computes(&mut context, &layered(OTHER))?;
    }
    Ok(())
}

fn refit_by_name_survives_bad_weights() -> Outcome {
    for precision in [Precision::Fp32, Precision::Fp16] {
        let builder = refit_builder()?.precision(precision);
        let mut refit = tensorrt()?.refit(&builder.build_plan(&layered(RECIPE))?)?;
        let bias = refit.weights().iter().find(|it| it.name() == BIAS).expect(BIAS).clone();
        assert_error(refit.set("offset", &[0.5_f32; 10]), &["no refittable weights \"offset\""]);
        assert_error(refit.set(BIAS, &[0.5_f32; 9]), &[BIAS]);
        assert_error(refit.set(BIAS, &[1_i32; 10]), &[BIAS]);
        assert_eq!(bias.count(), Some(10));
        if bias.data_type() == Some(DataType::F16) {
            assert_error(refit.set(BIAS, &[1e6_f32; 10]), &["too large"]);
        }
        refit.set(BIAS, &[0.5_f32; 10])?;
        if refit.missing()?.iter().any(|name| name == "weights") {
            refit.set_tensor("weights", &noise(&[10, 144], RECIPE.seed + 4, 0.1))?;
        }
        let model = layered(Recipe { bias: 0.5, ..RECIPE });
        assert_computes(&mut refit.into_engine()?.context()?, &model)?;
    }
    Ok(())
}

fn refit_with_no_metadata_refuses_a_wrong_length() -> Outcome {
    let plan = refit_builder()?.build_plan(&layered(RECIPE))?;
    let mut refit = tensorrt()?.refit(&Plan::from_bytes(plan.as_bytes())?)?;
    refit.set_tensor("weights", &noise(&[10, 144], 1, 0.1))?;
    assert_error(refit.set(BIAS, &[0.5_f32; 9]).and_then(|()| refit.into_engine()), &["elements"]);
    Ok(())
}

fn refit_fills_a_stripped_plan() -> Outcome {
    let (trt, builder, model) = (tensorrt()?, stripping_builder()?, layered(OTHER));
    let stripped = builder.build_plan(&layered(RECIPE))?;
    let mut partly = trt.refit(&stripped)?;
    partly.set(BIAS, &[0.5_f32; 10])?;
    let error = assert_error(partly.into_engine(), &["kernel"]);
    assert!(matches!(error, Error::Refit(RefitFault::Missing { .. })));

    assert_computes(&mut builder.refit(&stripped, &model)?.into_engine()?.context()?, &model)?;
    let whole = builder.refit(&stripped, &model)?.into_plan()?;
    assert!(!whole.is_stripped() && whole.as_bytes().len() > stripped.as_bytes().len());
    for plan in [Plan::from_bytes(whole.as_bytes())?, whole] {
        assert_computes(&mut trt.load_engine(&plan)?.context()?, &model)?;
    }
    Ok(())
}

fn refit_is_asked_of_a_stripped_plan_with_no_metadata() -> Outcome {
    let plan = Plan::from_bytes(stripping_builder()?.build_plan(&layered(RECIPE))?.as_bytes())?;
    assert_error(tensorrt()?.load_engine(&plan), &["is stripped"]);
    assert_error(tensorrt()?.refit(&plan)?.into_engine(), &["must be set"]);
    Ok(())
}

/// What tells a stripped plan before 10.16. It holds for later versions too, which are simply asked.
fn refit_sees_a_stripped_plan_by_its_size() -> Outcome {
    let (trt, model) = (tensorrt()?.sys(), layered(Recipe { channels: 32, ..RECIPE }));
    let stripped = stripping_builder()?.build_plan(&model)?;
    let whole = refit_builder()?.build_plan(&model)?;
    let _current = nvinfer::cudarc::driver::CudaContext::new(0)?;
    for (plan, is_stripped) in [(stripped, true), (whole, false)] {
        let refit = tensorrt()?.refit(&plan)?;
        let count: usize = refit.weights().iter().filter_map(|weights| weights.count()).sum();
        let (bytes, runtime) = (plan.as_bytes(), trt.create_runtime()?);
        // SAFETY: each object is live, and is dropped before the one that made it.
        let bare = unsafe {
            let engine =
                trt.IRuntime_deserializeCudaEngine(runtime.as_ptr(), bytes.as_ptr(), bytes.len())?;
            let engine = Owned::new(trt, engine)?;
            let config = trt.ICudaEngine_createSerializationConfig(engine.as_ptr())?;
            let config = Owned::new(trt, config)?;
            let strip = trt.value("SerializationFlag::kEXCLUDE_WEIGHTS")?;
            assert!(trt.ISerializationConfig_setFlag(config.as_ptr(), strip)?);
            let bare = trt.ICudaEngine_serializeWithConfig(engine.as_ptr(), config.as_ptr())?;
            Owned::new(trt, bare)?.bytes()?.len()
        };
        let lost = bytes.len().saturating_sub(bare);
        assert_eq!(lost < count / 8, is_stripped, "{lost} bytes for {count} weights");
    }
    Ok(())
}

fn refit_and_run_a_version_compatible_plan() -> Outcome {
    let (trt, builder) = (tensorrt()?, refit_builder()?.version_compatible(true));
    if !trt.capabilities().compatible_plans {
        return skip("TensorRT from 8.6 on, with its lean runtime");
    }
    let (first, second) = (layered(RECIPE), layered(OTHER));
    if trt.version().major == 8 {
        // It says so only in its log, and would build a plan that is not version-compatible.
        assert_error(builder.build_plan(&first), &["kVERSION_COMPATIBLE can not be set"]);
        return Ok(());
    }
    let plan = builder.build_plan(&first)?;
    assert_computes(&mut builder.refit(&plan, &second)?.into_engine()?.context()?, &second)?;
    let foreign = Plan::from_bytes(plan.as_bytes())?;
    let error = assert_error(trt.load_engine(&foreign), &["allow_host_code"]);
    assert!(matches!(error, Error::Plan { fault: PlanFault::HostCode, .. }));
    assert_computes(&mut trt.load_engine(&foreign.allow_host_code())?.context()?, &first)?;
    let bare = builder.exclude_lean_runtime(true).build_plan(&first)?;
    assert!(bare.as_bytes().len() < plan.as_bytes().len());
    assert_computes(&mut trt.load_engine(&bare)?.context()?, &first)
}
