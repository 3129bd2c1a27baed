//! The options that decide which engine comes out.

use std::collections::BTreeSet;
use std::fmt;

use bytesize::ByteSize;
use nvinfer_model::Rewrite;

use super::deploy::Deployment;
use super::fp32::Fp32Overrides;
use super::shapes::Shapes;
use crate::build::Dla;
use crate::build::calibration::Calibration;
use crate::error::{Result, invalid};
use crate::plan::{PrecisionKind, RecordedOptions};

/// The type that a network computes in. Its inputs and outputs keep their own types.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own types, which are usually 32-bit floats. See also [`Builder::tf32`].
    ///
    /// [`Builder::tf32`]: crate::Builder::tf32
    #[default]
    Fp32,
    /// 16-bit floats: by the builder's flag where TensorRT has one, and else by converting the model.
    /// What would overflow stays in FP32: see [`Metadata::kept_in_fp32`](crate::Metadata::kept_in_fp32).
    Fp16,
    /// 16-bit floats with FP32's range and 8 significant bits, against FP16's 11. It needs
    /// [`Capabilities::bf16`](crate::Capabilities::bf16), and a GPU from Ampere on.
    Bf16,
    /// 8-bit integers for convolutions and matrix products, and FP16 for the rest. It needs
    /// [`Capabilities::int8_convolutions`](crate::Capabilities::int8_convolutions).
    Int8(Calibration),
}

impl Precision {
    pub(crate) fn kind(&self) -> PrecisionKind {
        match self {
            Precision::Fp32 => PrecisionKind::Fp32,
            Precision::Fp16 => PrecisionKind::Fp16,
            Precision::Bf16 => PrecisionKind::Bf16,
            Precision::Int8(_) => PrecisionKind::Int8,
        }
    }

    pub(crate) fn has_fp16(&self) -> bool {
        matches!(self, Precision::Fp16 | Precision::Int8(_))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.kind().name())
    }
}

/// The level that every version builds at, whether or not it has others.
pub(crate) const DEFAULT_LEVEL: u8 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub precision: Precision,
    pub fp32: Fp32Overrides,
    pub tf32: bool,
    pub max_batch_size: Option<usize>,
    pub shapes: Shapes,
    pub workspace: Option<ByteSize>,
    pub timing_iterations: Option<u32>,
    pub debug_sync: bool,
    pub optimization_level: u8,
    pub dla: Option<Dla>,
    pub deployment: Deployment,
    /// `None` leaves the choice to the runtime's measurements.
    pub rewrites: Option<BTreeSet<Rewrite>>,
    /// For a refit of a plan that was built with no lowering, whose layers must come out the same.
    pub unlowered: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            precision: Precision::default(),
            fp32: Fp32Overrides::default(),
            tf32: true,
            max_batch_size: None,
            shapes: Shapes::default(),
            workspace: None,
            timing_iterations: None,
            debug_sync: false,
            optimization_level: DEFAULT_LEVEL,
            dla: None,
            deployment: Deployment::default(),
            rewrites: None,
            unlowered: false,
        }
    }
}

impl Options {
    /// Refuses values that suit no model.
    pub fn check(&self) -> Result<()> {
        let count = |option, value: Option<usize>| match value {
            Some(value) if value == 0 || i32::try_from(value).is_err() => {
                invalid(option, format!("{value} is not between 1 and {}", i32::MAX))
            }
            _ => Ok(()),
        };
        count("max_batch_size", self.max_batch_size)?;
        count("timing_iterations", self.timing_iterations.map(|count| count as usize))?;
        self.calibration().map_or(Ok(()), Calibration::check)?;
        self.fp32.check(&self.precision)?;
        if self.optimization_level > 5 {
            return invalid(
                "optimization_level",
                format!("{} is not between 0 and 5", self.optimization_level),
            );
        }
        if self.dla.is_some() && !self.precision.has_fp16() {
            return invalid(
                "dla",
                format!(
                    "a DLA computes in FP16 or INT8 only, and the precision is {}",
                    self.precision
                ),
            );
        }
        if self.deployment.is_refittable() && self.shapes.profiles.len() > 1 {
            return invalid("optimization_profile", "NVIDIA allows a refittable plan only one");
        }
        self.shapes.check(self.max_batch_size)
    }

    /// The options for the metadata and the cache's key. Their pins are resolved.
    pub fn record(&self) -> RecordedOptions {
        // No `..` here: a new option must not be left out of the key.
        let Options {
            precision,
            fp32,
            tf32,
            max_batch_size,
            shapes,
            workspace,
            timing_iterations,
            debug_sync,
            optimization_level,
            dla,
            deployment,
            rewrites,
            unlowered: _,
        } = self;
        let plain = [
            ("calibration", self.calibration().map(ToString::to_string)),
            ("keep_fp32", (!fp32.names.is_empty()).then(|| format!("{:?}", fp32.names))),
            ("fp16_samples", fp32.samples.as_ref().map(ToString::to_string)),
            ("fp16_safeguards", fp32.unguarded.then(|| false.to_string())),
            ("workspace", workspace.map(|size| size.as_u64().to_string())),
            ("timing_iterations", timing_iterations.map(|count| count.to_string())),
            ("optimization_level", Some(optimization_level.to_string())),
            ("dla gpu_fallback", dla.map(|dla| dla.gpu_fallback.to_string())),
            (
                "rewrites",
                rewrites
                    .as_ref()
                    .map(|all| Vec::from_iter(all.iter().map(|one| one.name())).join(",")),
            ),
        ];
        let plain = plain.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let mut record = RecordedOptions {
            precision: Some(precision.kind()),
            tf32: Some(*tf32),
            debug_sync: Some(*debug_sync),
            max_batch_size: *max_batch_size,
            profile_count: Some(shapes.profiles.len()).filter(|&count| count > 1),
            dla_core: dla.map(|dla| dla.core),
            ..deployment.record()
        };
        record.others.extend(plain.chain(shapes.describe()));
        record
    }
}
