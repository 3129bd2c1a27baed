//! Optimisation profiles: the inputs that an engine is built to take.

use std::collections::BTreeMap;
use std::fmt;

use super::ShapeRange;

/// A range for each input that varies. An engine with several is tuned for each of them, and keeps
/// one copy of its weights.
///
/// ```no_run
/// # #[cfg(feature = "model")]
/// # fn build(builder: nvinfer::Builder, model: &nvinfer::Model) -> nvinfer::Result<()> {
/// use nvinfer::OptimizationProfile;
///
/// let engine = builder
///     .optimization_profile(OptimizationProfile::new().shapes("ids", [1, 1], [1, 16], [1, 64]))
///     .optimization_profile(OptimizationProfile::new().shapes("ids", [1, 65], [8, 384], [8, 512]))
///     .build(model)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct OptimizationProfile {
    pub(crate) shapes: BTreeMap<String, ShapeRange>,
    pub(crate) values: BTreeMap<String, ValueRange>,
}

impl OptimizationProfile {
    /// A profile with no range of its own.
    pub fn new() -> Self {
        OptimizationProfile::default()
    }

    /// Lets `input` have any shape from `min` to `max`, and tunes for `opt`.
    pub fn shapes(
        mut self,
        input: impl Into<String>,
        min: impl Into<Vec<usize>>,
        opt: impl Into<Vec<usize>>,
        max: impl Into<Vec<usize>>,
    ) -> Self {
        let range = ShapeRange { min: min.into(), opt: opt.into(), max: max.into() };
        self.shapes.insert(input.into(), range);
        self
    }

    /// Lets each element of the shape tensor `input` be from `min` to `max`, and tunes for `opt`. A
    /// shape tensor is an input of integers that shapes are computed from, such as a resize's size.
    pub fn shape_values(
        mut self,
        input: impl Into<String>,
        min: impl Into<Vec<i64>>,
        opt: impl Into<Vec<i64>>,
        max: impl Into<Vec<i64>>,
    ) -> Self {
        let range = ValueRange { min: min.into(), opt: opt.into(), max: max.into() };
        self.values.insert(input.into(), range);
        self
    }

    /// The shapes that `input` may have.
    pub fn shape_range(&self, input: &str) -> Option<&ShapeRange> {
        self.shapes.get(input)
    }

    /// The values that the shape tensor `input` may hold.
    pub fn value_range(&self, input: &str) -> Option<&ValueRange> {
        self.values.get(input)
    }
}

/// The values that a shape tensor may hold, and those that the engine is tuned for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueRange {
    /// The least value of each element.
    pub min: Vec<i64>,
    /// The values that the builder tunes for.
    pub opt: Vec<i64>,
    /// The greatest value of each element.
    pub max: Vec<i64>,
}

impl ValueRange {
    /// Whether `values` are within the range.
    pub fn contains(&self, values: &[i64]) -> bool {
        super::is_between(&self.min, values, &self.max)
    }
}

impl fmt::Display for ValueRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::write_range(f, &self.min, &self.max)
    }
}
