//! Networks and builder configurations.

use crate::error::accepted;
use crate::{
    Edition, IBuilder, IBuilderConfig, INetworkDefinition, Library, Method, Owned, Result, Table,
    Version,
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

/// The major versions of CUDA, and so of cuBLAS, that a release was built for.
fn cuda_majors(version: Version) -> &'static [u8] {
    match (version.major, version.minor) {
        release if release <= (8, 5) => &[10, 11],
        release if release < (10, 13) => &[11, 12],
        (10, 13) => &[11, 12, 13],
        _ => &[12, 13],
    }
}

/// The cuBLAS that TensorRT 8.5 and older build attention layers with, if it is not installed.
pub fn missing_cublas(trt: &Library) -> Option<&'static str> {
    let version = trt.version();
    let is_needed =
        version.edition == Edition::Standard && (version.major, version.minor) <= (8, 5);
    let is_there = |major| trt.can_load("cublas", &format!("libcublasLt.so.{major}"));
    (is_needed && !cuda_majors(version).iter().any(is_there)).then_some("libcublasLt.so.11")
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
    let cuda = cuda_majors(trt.version());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_jetpack_has_its_cublas_looked_for() {
        for (version, cuda) in
            [("8.2", 10), ("8.5", 11), ("10.3", 12), ("10.13", 13), ("10.16", 13)]
        {
            assert!(cuda_majors(version.parse().unwrap()).contains(&cuda), "{version}");
        }
    }
}
