//! What the loaded TensorRT can do. No other part of this crate compares version numbers.

use nvinfer_sys::{Edition, Method, Table, portable};

/// What a version of TensorRT can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// The builder has FP16 and INT8 flags. Without them, precision is written into the model.
    pub precision_flags: bool,
    /// The builder can turn TF32 off. Without this, products are split so that it does no harm.
    pub tf32_flag: bool,
    /// The builder can be made to keep the types that the model has.
    pub strong_typing: bool,
    /// The builder has optimisation levels. Without them, only the default is accepted.
    pub optimization_levels: bool,
    /// The builder reports its progress, and can be cancelled.
    pub build_progress: bool,
    /// The builder needs no GPU.
    pub builds_without_gpu: bool,
    /// The builder times kernels, so a timing cache makes later builds faster.
    pub timing_cache: bool,
    /// NVIDIA's own Caffe and UFF parsers exist.
    pub caffe_and_uff_parsers: bool,
    /// `NonMaxSuppression` and `NonZero` can be built.
    pub data_dependent_shapes: bool,
    /// Layers can be [plugins](crate::plugin).
    pub plugins: bool,
    /// Kernels are compiled when a context is made, and again for each new shape.
    pub compiles_at_run_time: bool,
    /// The contexts of an engine with dynamic shapes share its weights. Without this, each one
    /// after the first loads a copy of the engine.
    pub shared_profiles: bool,
    /// LRN has a kernel of its own. Without this, it is rewritten.
    pub fast_lrn: bool,
    /// A deconvolution that sums over channels is fast at any stride. Without this, it is rewritten.
    pub fast_dense_deconvolution: bool,
    /// A 2x2 max pooling is left to the builder. Without this, it is rewritten.
    pub fast_pooling: bool,
    /// Networks can compute in BF16.
    pub bf16: bool,
    /// Convolutions can compute in INT8.
    pub int8_convolutions: bool,
    /// The builder has an INT8 calibrator of its own.
    pub calibrator: bool,
    /// The builder can take kernels from cuDNN and cuBLAS.
    pub tactic_libraries: bool,
    /// A plan can be built for later versions, or for other GPUs than the one at hand.
    pub compatible_plans: bool,
    /// A plan can be built without its weights.
    pub stripped_plans: bool,
    /// The builder can be told the compute capabilities to build for.
    pub target_gpus: bool,
    /// The capture of a conditional is known to be refused in good order.
    #[serde(skip)]
    pub(crate) refuses_captured_conditionals: bool,
    /// Such a capture is taken to end the process, as it does on 8.5.
    #[serde(skip)]
    pub(crate) dies_of_captured_conditionals: bool,
}

impl Capabilities {
    pub(crate) fn of(table: &Table) -> Self {
        let rtx = table.version().edition == Edition::Rtx;
        Capabilities {
            precision_flags: portable::has_precision_flags(table),
            // RTX takes the flag, and its kernels round to TF32 all the same.
            tf32_flag: !rtx,
            strong_typing: table.value("NetworkDefinitionCreationFlag::kSTRONGLY_TYPED").is_some(),
            optimization_levels: table.has(Method::IBuilderConfig_setBuilderOptimizationLevel),
            build_progress: table.has(Method::IBuilderConfig_setProgressMonitor),
            builds_without_gpu: rtx,
            timing_cache: !rtx,
            caffe_and_uff_parsers: table.has(Method::ICaffeParser_parse),
            data_dependent_shapes: !rtx && table.has(Method::IExecutionContext_enqueueV3),
            plugins: table.has(Method::INetworkDefinition_addPluginV2),
            compiles_at_run_time: table.has(Method::IRuntimeConfig_setRuntimeCache),
            shared_profiles: rtx || table.version().major >= 10,
            fast_lrn: !rtx,
            fast_dense_deconvolution: !rtx,
            fast_pooling: !rtx,
            bf16: table.value("DataType::kBF16").is_some(),
            int8_convolutions: !rtx || (table.version().major, table.version().minor) >= (1, 7),
            calibrator: table.has(Method::IBuilderConfig_setInt8Calibrator),
            tactic_libraries: !rtx && table.value("TacticSource::kCUDNN").is_some(),
            // RTX ignores the level, and has no lean runtime to put in a plan.
            compatible_plans: !rtx
                && table.has(Method::IBuilderConfig_setHardwareCompatibilityLevel),
            stripped_plans: table.value("BuilderFlag::kSTRIP_PLAN").is_some(),
            target_gpus: table.has(Method::IBuilderConfig_setComputeCapability),
            refuses_captured_conditionals: rtx,
            dies_of_captured_conditionals: !rtx && table.version().major < 10,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_capability_spans_the_right_versions() {
        let span = |has: fn(Capabilities) -> bool| {
            Table::versions_with(|table| has(Capabilities::of(table)))
        };
        assert_eq!(span(|can| can.precision_flags), "8.2 to 10.16");
        assert_eq!(span(|can| can.bf16), "9.0 to 11.4, RTX 1.3 to RTX 1.7");
        assert_eq!(span(|can| can.calibrator), "8.2 to 10.16");
        assert_eq!(span(|can| can.refuses_captured_conditionals), "RTX 1.3 to RTX 1.7");
        assert_eq!(span(|can| can.dies_of_captured_conditionals), "8.2 to 9.2");
        assert_eq!(span(|can| can.tactic_libraries), "8.2 to 10.16");
        assert_eq!(span(|can| can.compatible_plans), "8.6 to 11.4");
        assert_eq!(span(|can| can.stripped_plans), "10.0 to 11.4, RTX 1.3 to RTX 1.7");
        assert_eq!(span(|can| can.target_gpus), "RTX 1.3 to RTX 1.7");
        assert_eq!(span(|can| can.int8_convolutions), "8.2 to 11.4, RTX 1.7");
        assert_eq!(span(|can| can.caffe_and_uff_parsers), "8.2 to 8.6");
        assert_eq!(span(|can| can.data_dependent_shapes), "8.5 to 11.4");
        assert_eq!(span(|can| can.plugins), "8.2 to 11.4");
        assert_eq!(span(|can| can.compiles_at_run_time), "RTX 1.3 to RTX 1.7");
    }
}
