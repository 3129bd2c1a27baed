//! Which engines must not even be tried in a CUDA graph. For the others, a capture that fails is
//! harmless.

use crate::engine::Engine;
use crate::error::Result;

/// Whether `engine` is known to be such a one.
pub(super) fn is_ruled_out(engine: &Engine) -> bool {
    let has_conditional = engine.metadata().is_some_and(|metadata| metadata.conditional);
    // A DLA's work is not CUDA kernels, and a graph that missed it would give old results.
    engine.dla_core().is_some()
        || has_conditional && !engine.0.trt.capabilities().refuses_captured_conditionals
}

/// Whether it may be: a graph misses what a C++ plugin launches on the default stream, and another
/// program's plan tells of neither a DLA nor a conditional.
pub(super) fn is_in_doubt(engine: &Engine) -> Result<bool> {
    let (trt, device) = (engine.0.trt, engine.0.device);
    if engine.0.has_foreign_plugin || engine.metadata().is_some() {
        return Ok(engine.0.has_foreign_plugin);
    }
    let is_at_risk = trt.capabilities().dies_of_captured_conditionals;
    // A conditional is always inside a layer that TensorRT's own compiler made.
    let has_compiled_layer =
        || engine.inspect().map_or(true, |text| text.contains("{ForeignNode["));
    Ok(device.is_integrated() && trt.dla_cores(device)? > 0 || is_at_risk && has_compiled_layer())
}
