//! The DLA, and the doctor's view of a GPU.

use nvinfer::doctor::Report;
use nvinfer::{Dla, Error, Plan, Precision, Processor};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::models::{noise, small_net};
use crate::common::{FP16, assert_close, gpu, gpu_builder, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        each_dla_core_matches_the_reference,
        a_core_past_the_last_is_refused_at_build_and_at_load,
        the_doctor_sees_the_gpu,
    ]
}

fn each_dla_core_matches_the_reference() -> Outcome {
    let (builder, trt, model) = (gpu_builder()?, tensorrt()?, small_net(1));
    let cores = trt.dla_cores(gpu()?)?;
    if cores == 0 {
        return skip("a DLA");
    }
    let builder = builder.precision(Precision::Fp16).dla(Dla::core(0).gpu_fallback(true));
    let plan = builder.build_plan(&model)?;
    let placement = plan.metadata().unwrap().placement();
    assert!(placement.iter().any(|layer| layer.processor == Processor::Dla), "{placement:?}");
    for core in 0..cores {
        let engine = trt.load_engine(&plan.clone().on_dla_core(core)?)?;
        assert_eq!(engine.dla_core(), Some(core));
        let mut context = engine.context()?;
        for seed in 0..3 {
            let input = noise(&[1, 3, 8, 8], seed, 1.0);
            assert_close(
                context.run([("x", &input)])?.get("y")?,
                &reference(&model, &input)?,
                FP16,
            );
        }
    }
    Ok(())
}

fn a_core_past_the_last_is_refused_at_build_and_at_load() -> Outcome {
    let (builder, trt, model) = (gpu_builder()?, tensorrt()?, small_net(1));
    let cores = trt.dla_cores(gpu()?)?;
    let foreign = Plan::from_bytes(builder.build_plan(&model)?.as_bytes())?;
    let built = builder.precision(Precision::Fp16).dla(Dla::core(cores)).build(&model);
    for result in [built, trt.load_engine(&foreign.on_dla_core(cores)?)] {
        assert!(matches!(result, Err(Error::NoDla { count, .. }) if count == cores), "{result:?}");
    }
    Ok(())
}

fn the_doctor_sees_the_gpu() -> Outcome {
    let (gpu, trt) = (gpu()?, tensorrt()?);
    let report = Report::gather();
    println!("{report}");
    assert!(report.ready && report.driver.is_some());
    assert_eq!(report.gpus[0].name, gpu.name());
    assert_eq!(report.gpus[0].dla_cores, Some(trt.dla_cores(gpu)?));
    Ok(())
}
