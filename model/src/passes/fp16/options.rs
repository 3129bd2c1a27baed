//! What a conversion to 16 bits is told.

use std::collections::{BTreeMap, BTreeSet};

use crate::DataType;

/// The choices for [`Model::convert_to_half`](crate::Model::convert_to_half).
#[derive(Clone, Debug)]
#[must_use]
pub struct HalfOptions {
    pub(super) data_type: DataType,
    pub(super) pinned: BTreeSet<String>,
    pub(super) peaks: BTreeMap<String, f32>,
    pub(super) by_use: bool,
}

impl HalfOptions {
    /// A tensor that was seen above this stays in FP32. It is a quarter of FP16's range, since other
    /// data will go further than the samples did.
    pub const NEAR_LIMIT: f32 = 16376.0;

    /// So does one that was seen only under this, and not as all zeros. It is twice the size under
    /// which FP16 loses digits.
    pub const NEAR_ZERO: f32 = 1.2e-4;

    /// To FP16, which has 11 significant bits and ends at 65504.
    pub fn fp16() -> Self {
        Self {
            data_type: DataType::F16,
            pinned: BTreeSet::new(),
            peaks: BTreeMap::new(),
            by_use: true,
        }
    }

    /// To BF16, which has 8 significant bits and FP32's range, so that nothing is kept for its size.
    /// The opset is raised to 22, the first in which convolutions take it.
    pub fn bf16() -> Self {
        Self { data_type: DataType::BF16, ..Self::fp16() }
    }

    /// Keeps the node `name` in FP32. One that has no name goes by its first output's.
    pub fn keep(mut self, name: impl Into<String>) -> Self {
        self.pinned.insert(name.into());
        self
    }

    /// Whether indices, positions, angles, logarithms, masks and the decoding of a head stay in
    /// FP32, back to the last learned layer. The default is `true`.
    pub fn keep_by_use(mut self, keep: bool) -> Self {
        self.by_use = keep;
        self
    }

    /// Tells the largest magnitude that `tensor` had on sample data. If it is over
    /// [`NEAR_LIMIT`](Self::NEAR_LIMIT) or under [`NEAR_ZERO`](Self::NEAR_ZERO), the nodes that
    /// give it and read it stay in FP32.
    pub fn peak(mut self, tensor: impl Into<String>, magnitude: f32) -> Self {
        let peak = self.peaks.entry(tensor.into()).or_default();
        *peak = peak.max(magnitude.abs());
        self
    }

    /// Whether the type's range is less than FP32's.
    pub(super) fn is_narrow(&self) -> bool {
        self.data_type == DataType::F16
    }
}
