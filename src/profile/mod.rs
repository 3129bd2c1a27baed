//! Where an engine's time goes, and what to do about it.
//!
//! ```no_run
//! use nvinfer::TensorRt;
//! use nvinfer::profile::{Bench, Profile};
//!
//! let engine = TensorRt::load()?.open_engine("net.engine")?;
//! let timing = Bench::new().batch(8).streams(2).time(&engine)?;
//! println!("{:?}, {:.0} a second", timing.gpu.median, timing.throughput);
//!
//! let profile = Bench::new().profile(&engine)?;
//! println!("{profile}");
//! println!("{}", Profile::open("yesterday.json")?.compare(&profile));
//! # Ok::<(), nvinfer::Error>(())
//! ```

mod bench;
mod compare;
pub(crate) mod feed;
mod file;
mod findings;
mod html;
mod inspector;
mod lanes;
mod layers;
mod measure;
mod memory;
mod names;
mod probe;
mod stats;
mod text;
mod timing;
mod trace;
mod units;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use bench::{Bench, Wait};
pub use compare::{Change, Comparison};
pub use file::Format;
pub use findings::{Finding, Rule};
pub use memory::Memory;
pub use probe::Ceilings;
use serde::{Deserialize, Serialize};
pub use stats::Stats;
pub use timing::{Phases, Timing};

use crate::plan::{PrecisionKind, RecordedOptions};

/// An engine's times, layer by layer, beside what the GPU can do. [`Bench::profile`] makes one, and
/// [`Profile::open`] reads a saved one with no GPU. It prints as a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    #[serde(rename = "nvinfer_profile")]
    format: u32,
    /// The version of TensorRT that ran the engine.
    pub tensorrt: String,
    /// The GPU.
    pub gpu: String,
    /// Whether the GPU shares the host's memory, as a Jetson's does.
    #[serde(default)]
    pub integrated: bool,
    /// The builder's options, if this crate built the engine.
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    /// What is amiss, and the next step for each.
    #[serde(skip_deserializing)]
    pub findings: Vec<Finding>,
    /// The times of whole runs.
    pub timing: Timing,
    /// Where runs replay a CUDA graph, the GPU's time for a run that is enqueued instead.
    pub without_graph: Option<Stats>,
    /// The memory that the engine needs.
    #[serde(default)]
    pub memory: Memory,
    /// The most that the GPU can do.
    #[serde(default)]
    pub ceilings: Ceilings,
    /// The layers after fusion, in the order in which they run.
    pub layers: Vec<Layer>,
}

/// One layer of an engine. What TensorRT and the plan's metadata do not tell is `None`, or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Layer {
    /// TensorRT's name for it.
    pub name: String,
    /// The layers of the model that it does the work of, in order.
    #[serde(default)]
    pub sources: Vec<String>,
    /// What it does, such as `Conv`, `bias` and `Relu`.
    #[serde(default)]
    pub operations: Vec<String>,
    /// Whether it only changes a tensor's layout or type.
    #[serde(default)]
    pub reformat: bool,
    /// The precision that it really ran in. For a reformat, that of its result.
    pub precision: Option<Arithmetic>,
    /// The kernel that the builder chose.
    pub tactic: Option<String>,
    /// Its time on the GPU, which includes some microseconds for timing it.
    pub time: Stats,
    /// Its part of the sum of the layers' medians, from 0 to 1.
    #[serde(skip_deserializing)]
    pub share: f64,
    /// The arithmetic that its nodes call for. A multiply-add is two.
    pub flops: Option<u64>,
    /// The bytes of its inputs, outputs and weights, each counted once.
    pub bytes: Option<u64>,
    /// The bytes of its weights.
    pub weight_bytes: Option<u64>,
    /// `flops` over the median time.
    #[serde(skip_deserializing)]
    pub flops_per_second: Option<f64>,
    /// `bytes` over the median time.
    #[serde(skip_deserializing)]
    pub bytes_per_second: Option<f64>,
    /// The larger of those two rates, each as a share of its ceiling. Data that stays in the cache
    /// can take it over 1.
    #[serde(skip_deserializing)]
    pub of_ceiling: Option<f64>,
}

/// The precision of a layer's arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Arithmetic {
    /// 32-bit floats.
    Fp32,
    /// 32-bit floats, multiplied with 10 bits of mantissa.
    Tf32,
    /// 16-bit floats.
    Fp16,
    /// 16-bit floats with the range of 32-bit ones.
    Bf16,
    /// 8-bit floats.
    Fp8,
    /// 8-bit integers.
    Int8,
    /// Wider integers, booleans, or anything else.
    #[serde(other)]
    Other,
}

impl Arithmetic {
    /// The precision that one of the builder's options names.
    /// The precision in a profile's `options`.
    fn asked_in(options: &BTreeMap<String, String>) -> Option<Self> {
        Some(match RecordedOptions::from(options.clone()).precision? {
            PrecisionKind::Fp32 => Arithmetic::Fp32,
            PrecisionKind::Fp16 => Arithmetic::Fp16,
            PrecisionKind::Bf16 => Arithmetic::Bf16,
            PrecisionKind::Int8 => Arithmetic::Int8,
        })
    }

    fn bytes(self) -> u64 {
        match self {
            Arithmetic::Fp32 | Arithmetic::Tf32 | Arithmetic::Other => 4,
            Arithmetic::Fp16 | Arithmetic::Bf16 => 2,
            Arithmetic::Fp8 | Arithmetic::Int8 => 1,
        }
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Profile {
    /// Works out all that follows from the measurements.
    fn derive(&mut self) {
        let total = self.time_of(|_| true);
        for layer in &mut self.layers {
            let time = layer.time.median;
            let rate = |count: Option<u64>| {
                count.filter(|_| !time.is_zero()).map(|count| count as f64 / time.as_secs_f64())
            };
            layer.share = stats::ratio(time, total).unwrap_or(0.0);
            (layer.flops_per_second, layer.bytes_per_second) =
                (rate(layer.flops), rate(layer.bytes));
            // A layer whose arithmetic is unknown may be at its ceiling, however few its bytes.
            layer.of_ceiling = match layer.of_ceilings(&self.ceilings) {
                [Some(compute), Some(memory)] => Some(compute.max(memory)),
                _ => None,
            };
        }
        self.findings = findings::of_profile(self);
    }

    /// The sum of these layers' medians.
    fn time_of(&self, which: impl Fn(&Layer) -> bool) -> Duration {
        self.layers.iter().filter(|layer| which(layer)).map(|layer| layer.time.median).sum()
    }
}

impl Layer {
    /// Its shares of the ceilings of arithmetic and of memory.
    fn of_ceilings(&self, ceilings: &Ceilings) -> [Option<f64>; 2] {
        let share = |rate: Option<f64>, ceiling: Option<f64>| match rate? {
            0.0 => Some(0.0),
            rate => Some(rate / ceiling.filter(|&ceiling| ceiling >= 1.0)?),
        };
        let peak = self.precision.and_then(|it| ceilings.flops_per_second.get(&it).copied());
        [
            share(self.flops_per_second, peak),
            share(self.bytes_per_second, ceilings.bytes_per_second),
        ]
    }

    /// What the model's author would call it.
    fn title(&self) -> String {
        match &self.sources[..] {
            [] => self.name.clone(),
            sources => sources.join(" + "),
        }
    }

    /// What it does, in words.
    fn work(&self) -> String {
        if self.reformat { "reformat".into() } else { self.operations.join(" + ") }
    }
}
