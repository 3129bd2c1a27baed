//! Networks and builder configurations.

use crate::error::accepted;
use crate::{
    Edition, IBuilder, IBuilderConfig, INetworkDefinition, Library, Method, Owned, Result, Table,
};

/// Who decides the types of a network's tensors, and where its batch size is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Typing {
    /// The builder chooses, within the precision flags, on the versions that have them.
    Weak,
    /// The graph decides, on the versions that allow it. The others choose, as for `Weak`.
    Strong,
    /// As `Weak`, with the batch left out of the shapes: for the Caffe and UFF parsers.
    ImplicitBatch,
}

/// Whether the FP16 and INT8 flags work. RTX had their names up to 1.4, but never honoured them.
pub fn has_precision_flags(table: &Table) -> bool {
    table.version().edition != Edition::Rtx && table.value("BuilderFlag::kFP16").is_some()
}

/// Creates an empty network.
///
/// # Safety
/// `builder` is live, and outlives the network.
pub unsafe fn create_network(
    trt: &'static Library,
    builder: *mut IBuilder,
    typing: Typing,
) -> Result<Owned<INetworkDefinition>> {
    let bit = |flag| {
        trt.value(&format!("NetworkDefinitionCreationFlag::{flag}")).map_or(0, |bit| 1 << bit)
    };
    // Where implicit batches are gone, the flag against them is deprecated or means something else.
    let explicit =
        if trt.has(Method::IBuilder_setMaxBatchSize) { bit("kEXPLICIT_BATCH") } else { 0 };
    let flags = match typing {
        Typing::ImplicitBatch => trt.entry(Method::IBuilder_setMaxBatchSize).map(|_| 0)?,
        Typing::Weak if has_precision_flags(trt.table()) => explicit,
        Typing::Weak | Typing::Strong => explicit | bit("kSTRONGLY_TYPED"),
    };
    // SAFETY: the caller vouches for the builder, which returns a new network.
    unsafe { Owned::new(trt, trt.IBuilder_createNetworkV2(builder, flags)?) }
}

/// Limits the scratch memory that a layer may use.
///
/// # Safety
/// `config` is live.
pub unsafe fn set_workspace(
    trt: &Library,
    config: *mut IBuilderConfig,
    bytes: usize,
) -> Result<()> {
    // SAFETY: the caller vouches for the configuration.
    unsafe {
        match trt.value("MemoryPoolType::kWORKSPACE") {
            Ok(pool) => trt.IBuilderConfig_setMemoryPoolLimit(config, pool, bytes),
            Err(_) => trt.IBuilderConfig_setMaxWorkspaceSize(config, bytes),
        }
    }
}

/// Turns off the cuDNN and cuBLAS tactics whose libraries are not installed, and logs which.
/// TensorRT 8 would end the process on reaching for one.
///
/// # Safety
/// `config` is live.
pub unsafe fn drop_missing_tactic_sources(
    trt: &Library,
    config: *mut IBuilderConfig,
) -> Result<()> {
    // TensorRT was built for CUDA 10 and 11 up to 8.5, and for 11 and 12 from then on.
    let version = trt.version();
    let cuda: &[u8] = if (version.major, version.minor) <= (8, 5) { &[10, 11] } else { &[11, 12] };
    let sources: [(&str, &str, &str, &[u8]); 3] = [
        ("kCUBLAS", "cublas", "libcublas", cuda),
        ("kCUBLAS_LT", "cublas", "libcublasLt", cuda),
        ("kCUDNN", "cudnn", "libcudnn", &[8]),
    ];
    // SAFETY: the caller vouches for the configuration.
    let enabled = unsafe { trt.IBuilderConfig_getTacticSources(config)? };
    let mut usable = enabled;
    for (source, package, stem, majors) in sources {
        let installed =
            || majors.iter().any(|major| trt.can_load(package, &format!("{stem}.so.{major}")));
        let bit = trt.value(&format!("TacticSource::{source}")).map_or(0, |bit| 1 << bit);
        if enabled & bit != 0 && !installed() {
            log::info!("building without the tactic source {source}: {package} is not installed");
            usable &= !bit;
        }
    }
    // SAFETY: as above.
    accepted(usable == enabled || unsafe { trt.IBuilderConfig_setTacticSources(config, usable)? })
}
