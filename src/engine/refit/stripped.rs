//! Telling that a plan is stripped of its weights, where it has no metadata to say so.

use nvinfer_sys::{Method, Owned, watch_quietly};

use super::refitter::{Refitter, Which};
use crate::engine::Loaded;
use crate::error::{PlanFault, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::plan::Plan;
use crate::trt::{TensorRt, accepted, attempt};

/// Refuses such a plan. `loaded` has no context yet.
pub(in crate::engine) fn check_whole(
    trt: TensorRt,
    device: Device,
    plan: &Plan,
    loaded: &Loaded,
) -> Result<()> {
    if plan.metadata().is_some() || !trt.capabilities().stripped_plans {
        return Ok(());
    }
    // SAFETY: the engine has no context, and outlives this call.
    match unsafe { Refitter::new(trt, device, loaded)? } {
        Some(refitter) if lacks_weights(plan, loaded, &refitter)? => {
            Err(plan.error(PlanFault::Stripped))
        }
        _ => Ok(()),
    }
}

/// Whether `plan`, which is `loaded`, is stripped. Nothing has been set in `refitter`.
pub(super) fn lacks_weights(plan: &Plan, loaded: &Loaded, refitter: &Refitter) -> Result<bool> {
    let trt = loaded.trt.sys();
    if !loaded.trt.capabilities().stripped_plans {
        return Ok(false);
    }
    if trt.has(Method::ICudaEngine_getEngineStat) {
        let stat = trt.value("EngineStat::kSTRIPPED_WEIGHTS_SIZE")?;
        // SAFETY: the engine is live. For a whole one, this logs an error and gives -1.
        let ask = || unsafe { trt.ICudaEngine_getEngineStat(loaded.as_ptr(), stat) };
        return Ok(watch_quietly(ask).0? > 0);
    }
    if !refitter.roles(Which::Missing)?.is_empty() {
        return Ok(true);
    }
    // Before 10.16 TensorRT does not say. But a whole plan shrinks when it is written without its
    // weights, by more than a bit for each, even for sparse 4-bit ones.
    let count = |name| Ok(refitter.describe(name)?.prototype.map_or(0, |(_, count)| count));
    let count = refitter.names(Which::All)?.into_iter().map(count).sum::<Result<usize>>()?;
    let bare = watch_quietly(|| bytes_without_weights(loaded)).0;
    Ok(bare.is_ok_and(|bare| plan.as_bytes().len().saturating_sub(bare) < count / 8))
}

fn bytes_without_weights(loaded: &Loaded) -> Result<usize> {
    let (trt, engine) = (loaded.trt.sys(), loaded.as_ptr());
    let (_current, _no_captures) = (loaded.device.enter()?, hold_off_captures());
    // SAFETY: the engine is live, and outlives the new objects that it returns.
    attempt("write the plan without its weights", || unsafe {
        let config = Owned::new(trt, trt.ICudaEngine_createSerializationConfig(engine)?)?;
        let strip = trt.value("SerializationFlag::kEXCLUDE_WEIGHTS")?;
        accepted(trt.ISerializationConfig_setFlag(config.as_ptr(), strip)?)?;
        let plan = Owned::new(trt, trt.ICudaEngine_serializeWithConfig(engine, config.as_ptr())?)?;
        Ok(plan.bytes()?.len())
    })
}
