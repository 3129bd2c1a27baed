//! The options for where a plan will run: on which GPUs and versions, with which libraries, and
//! with whose weights.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

use nvinfer_sys::IBuilderConfig;

use super::Builder;
use crate::error::{Error, Result, invalid};
use crate::gpu::Device;
use crate::plan::{Plan, RecordedOptions};
use crate::trt::{Symptom, TensorRt, accepted};

/// A library whose kernels the builder may choose, and which the plan then needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TacticLibrary {
    /// cuBLAS.
    Cublas,
    /// cuBLASLt.
    CublasLt,
    /// cuDNN.
    Cudnn,
}

const LIBRARIES: [(TacticLibrary, &str); 3] = [
    (TacticLibrary::Cublas, "TacticSource::kCUBLAS"),
    (TacticLibrary::CublasLt, "TacticSource::kCUBLAS_LT"),
    (TacticLibrary::Cudnn, "TacticSource::kCUDNN"),
];

/// The GPUs that a plan runs on, besides the model that built it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HardwareCompatibility {
    /// Those with the same compute capability.
    SameComputeCapability,
    /// Ampere and all later ones.
    AmpereAndLater,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Deployment {
    libraries: Option<BTreeSet<TacticLibrary>>,
    refittable: bool,
    strip_weights: bool,
    version_compatible: bool,
    exclude_lean_runtime: bool,
    hardware: Option<HardwareCompatibility>,
    gpus: Option<BTreeSet<(u32, u32)>>,
}

impl Builder {
    /// Takes kernels from these libraries and no others: with `tactic_libraries([])` a plan needs
    /// none. One that is not installed is left out, with a line in the log. The default is
    /// TensorRT's: all of them in version 8.
    pub fn tactic_libraries(mut self, libraries: impl IntoIterator<Item = TacticLibrary>) -> Self {
        self.options.deployment.libraries = Some(libraries.into_iter().collect());
        self
    }

    /// Builds a plan that can be given other weights: a model's by [`refit`](Self::refit), or some
    /// by name through [`Refit`](crate::Refit). It may run more slowly.
    ///
    /// The [`rewrites`](Self::rewrites) that depend on the weights are then made only if they are
    /// asked for. Even TensorRT-RTX needs a GPU to build it.
    pub fn refittable(mut self, enabled: bool) -> Self {
        self.options.deployment.refittable = enabled;
        self
    }

    /// Leaves the weights out of a plan that is [`refittable`](Self::refittable), which this
    /// implies. It is small, and gives an engine only by a refit. It needs
    /// [`Capabilities::stripped_plans`](crate::Capabilities::stripped_plans).
    pub fn strip_weights(mut self, enabled: bool) -> Self {
        self.options.deployment.strip_weights = enabled;
        self
    }

    /// Builds a plan that the lean runtime can load, and later versions of TensorRT too, since it
    /// holds its own runtime.
    ///
    /// That is host code. It is allowed in what this builder gives or takes from its cache, and a
    /// plan from a file needs [`Plan::allow_host_code`]. This is checked against each version's headers, and has not run.
    pub fn version_compatible(mut self, enabled: bool) -> Self {
        self.options.deployment.version_compatible = enabled;
        self
    }

    /// Leaves the runtime out of a [`version_compatible`](Self::version_compatible) plan. It then
    /// has no host code, and is for the lean or the full library of the version that built it.
    pub fn exclude_lean_runtime(mut self, enabled: bool) -> Self {
        self.options.deployment.exclude_lean_runtime = enabled;
        self
    }

    /// Builds a plan that runs on other GPUs too, perhaps more slowly. TensorRT-RTX has
    /// [`target_gpus`](Self::target_gpus) instead.
    ///
    /// This is checked against each version's headers, and has not run.
    pub fn hardware_compatibility(mut self, level: HardwareCompatibility) -> Self {
        self.options.deployment.hardware = Some(level);
        self
    }

    /// Has TensorRT-RTX build for the GPUs with these compute capabilities, such as `(8, 9)`. The
    /// default is Ampere and later. Such a build takes turns with the others in the process.
    pub fn target_gpus(mut self, capabilities: impl IntoIterator<Item = (u32, u32)>) -> Self {
        self.options.deployment.gpus = Some(capabilities.into_iter().collect());
        self
    }
}

impl Deployment {
    pub fn is_refittable(&self) -> bool {
        self.refittable || self.strip_weights
    }

    /// Runs `build`. TensorRT-RTX keeps its targets for the whole process, so that one with targets
    /// of its own fails now and then beside another.
    pub fn in_turn<T>(&self, build: impl FnOnce() -> T) -> T {
        static TARGETS: RwLock<()> = RwLock::new(());
        if self.gpus.is_some() {
            let _alone = TARGETS.write().unwrap_or_else(PoisonError::into_inner);
            return build();
        }
        let _shared = TARGETS.read().unwrap_or_else(PoisonError::into_inner);
        build()
    }

    /// Refuses to spend a build on a plan that would give no engine.
    pub fn check_runnable(&self) -> Result<()> {
        if !self.strip_weights {
            return Ok(());
        }
        invalid("strip_weights", "such a plan gives no engine: build the plan alone, and refit it")
    }

    /// Allows the host code that these options put into `plan`.
    pub fn trust(&self, plan: Plan) -> Plan {
        let has_runtime = self.version_compatible && !self.exclude_lean_runtime;
        if has_runtime { plan.allow_host_code() } else { plan }
    }

    /// Names the cause where TensorRT-RTX fails an internal check as it compiles for a refit, which
    /// it does with the GPU's driver.
    pub fn explain(&self, error: Error, trt: TensorRt, device: Option<Device>) -> Error {
        if device.is_some() || !self.is_refittable() || !Symptom::CompilerFailed.explains(&error) {
            return error;
        }
        let option = if self.strip_weights { "strip_weights" } else { "refittable" };
        let reason =
            format!("TensorRT {} builds such a plan on a GPU, and there is none", trt.version());
        Error::InvalidOption { option, reason }
    }

    /// Its part of [`Options::record`](super::Options::record).
    pub fn record(&self) -> RecordedOptions {
        // No `..` here: a new option must not be left out of the key.
        let Deployment {
            libraries,
            refittable,
            strip_weights,
            version_compatible,
            exclude_lean_runtime,
            hardware,
            gpus,
        } = self;
        let gpus = gpus
            .as_ref()
            .map(|all| Vec::from_iter(all.iter().map(|(major, minor)| format!("{major}.{minor}"))));
        let all = [
            (
                "tactic_libraries",
                libraries.as_ref().map(|all| format!("{:?}", Vec::from_iter(all))),
            ),
            ("hardware_compatibility", hardware.map(|level| format!("{level:?}"))),
            ("target_gpus", gpus.map(|all| all.join(","))),
        ];
        let others = all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        RecordedOptions {
            refittable: *refittable || *strip_weights,
            strip_weights: *strip_weights,
            version_compatible: *version_compatible,
            exclude_lean_runtime: *exclude_lean_runtime,
            others: others.collect(),
            ..RecordedOptions::default()
        }
    }

    /// # Safety
    /// `config` is a live configuration of `trt`.
    pub unsafe fn configure(&self, trt: TensorRt, config: *mut IBuilderConfig) -> Result<()> {
        self.check(trt)?;
        let library = trt.sys();
        let flags = [
            // Stripping alone would allow only the very same weights back, and check nothing.
            (self.is_refittable(), "BuilderFlag::kREFIT"),
            (self.strip_weights, "BuilderFlag::kSTRIP_PLAN"),
            (self.version_compatible, "BuilderFlag::kVERSION_COMPATIBLE"),
            (self.exclude_lean_runtime, "BuilderFlag::kEXCLUDE_LEAN_RUNTIME"),
        ];
        // SAFETY: the caller vouches for the configuration, and each value is this version's.
        unsafe {
            for (_, flag) in flags.into_iter().filter(|(enabled, _)| *enabled) {
                library.IBuilderConfig_setFlag(config, library.value(flag)?)?;
            }
            if let Some(chosen) =
                self.libraries.as_ref().filter(|_| trt.capabilities().tactic_libraries)
            {
                let mut sources = library.IBuilderConfig_getTacticSources(config)?;
                for (each, name) in LIBRARIES {
                    let bit = 1 << library.value(name)?;
                    sources = if chosen.contains(&each) { sources | bit } else { sources & !bit };
                }
                accepted(library.IBuilderConfig_setTacticSources(config, sources)?)?;
            }
            if let Some(level) = self.hardware {
                let level = library.value(match level {
                    HardwareCompatibility::SameComputeCapability => {
                        "HardwareCompatibilityLevel::kSAME_COMPUTE_CAPABILITY"
                    }
                    HardwareCompatibility::AmpereAndLater => {
                        "HardwareCompatibilityLevel::kAMPERE_PLUS"
                    }
                })?;
                library.IBuilderConfig_setHardwareCompatibilityLevel(config, level)?;
            }
            if let Some(gpus) = &self.gpus {
                let targets =
                    gpus.iter().map(|&gpu| target(trt, gpu)).collect::<Result<Vec<_>>>()?;
                accepted(
                    library
                        .IBuilderConfig_setNbComputeCapabilities(config, targets.len() as i32)?,
                )?;
                for (index, target) in (0..).zip(targets) {
                    accepted(library.IBuilderConfig_setComputeCapability(config, target, index)?)?;
                }
            }
        }
        Ok(())
    }

    fn check(&self, trt: TensorRt) -> Result<()> {
        if self.libraries.as_ref().is_some_and(|chosen| !chosen.is_empty()) {
            trt.require("tactics from cuDNN or cuBLAS", |can| can.tactic_libraries)?;
        }
        if self.version_compatible || self.hardware.is_some() {
            trt.require("version- or hardware-compatible plans", |can| can.compatible_plans)?;
        }
        if let Some(gpus) = &self.gpus {
            trt.require("choice of target GPUs", |can| can.target_gpus)?;
            if gpus.is_empty() {
                return invalid("target_gpus", "the list is empty");
            }
        }
        if self.strip_weights {
            trt.require("weight-stripped plans", |can| can.stripped_plans)?;
        }
        if self.exclude_lean_runtime && !self.version_compatible {
            return invalid("exclude_lean_runtime", "only a version-compatible plan holds one");
        }
        Ok(())
    }
}

/// The loaded version's number for a compute capability.
fn target(trt: TensorRt, wanted: (u32, u32)) -> Result<i32> {
    let all = trt.sys().table().enumerators("ComputeCapability");
    let mut known = Vec::from_iter(all.filter_map(|(name, value)| {
        let number: u32 = name.strip_prefix("kSM")?.parse().ok()?;
        Some(((number / 10, number % 10), value))
    }));
    if let Some(&(_, value)) = known.iter().find(|(gpu, _)| *gpu == wanted) {
        return Ok(value);
    }
    known.sort_unstable();
    let spell = |(major, minor): (u32, u32)| format!("{major}.{minor}");
    let known = Vec::from_iter(known.into_iter().map(|(gpu, _)| spell(gpu))).join(", ");
    invalid(
        "target_gpus",
        format!("TensorRT {} builds for {known}, not {}", trt.version(), spell(wanted)),
    )
}
