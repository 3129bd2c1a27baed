//! The DLA options, as far as a machine with no DLA can follow them.

use nvinfer::{Dla, Error, Precision};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::models::small_net;
use crate::common::{assert_error, builder, gpu, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![what_no_dla_can_do_is_refused, a_missing_dla_is_an_error_even_with_fallback]
}

fn what_no_dla_can_do_is_refused() -> Outcome {
    let (builder, model) = (builder()?.dla(Dla::core(0).gpu_fallback(true)), small_net(1));
    assert_error(builder.build_plan(&model), &["dla", "FP16 or INT8", "fp32"]);
    let batched = builder.precision(Precision::Fp16).max_batch_size(4);
    assert_error(batched.build_plan(&model), &["dla", "one fixed shape", "\"x\""]);
    Ok(())
}

fn a_missing_dla_is_an_error_even_with_fallback() -> Outcome {
    let (cache, model) = (tempfile::tempdir()?, small_net(1));
    let builder = builder()?.precision(Precision::Fp16).cache_dir(cache.path());
    if let Ok(gpu) = gpu()
        && tensorrt()?.dla_cores(gpu)? > 0
    {
        return skip("a machine with no DLA");
    }
    // The GPU's plan, now in the cache, must not answer for the DLA's.
    let plan = builder.build_plan(&model)?;
    assert_eq!((plan.dla_core(), plan.metadata().unwrap().placement()), (None, &[][..]));
    for fallback in [false, true] {
        let built = builder.clone().dla(Dla::core(0).gpu_fallback(fallback)).build_plan(&model);
        let error = assert_error(built, &["has no DLA"]);
        assert!(matches!(error, Error::NoDla { core: 0, count: 0, .. }));
    }
    Ok(())
}
