//! Which of the candidates a detector keeps.

use std::collections::{BTreeMap, BTreeSet};

use super::boxes::Merging;
use super::family::Defaults;

pub(super) const MOST_OBJECTS: usize = 10_000;

/// The least score of a box that may continue a track.
const WEAK: f32 = 0.1;

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub threshold: f32,
    pub by_class: BTreeMap<usize, f32>,
    pub wanted: Option<BTreeSet<usize>>,
    /// A class that is never given.
    pub void: Option<usize>,
    /// Whether a score that equals its threshold passes.
    pub is_inclusive: bool,
    pub merging: Merging,
    pub overlap: f32,
    pub across_classes: bool,
    pub limit: usize,
    pub is_tracking: bool,
}

impl From<Defaults> for Options {
    fn from(Defaults { threshold, merging, overlap, limit }: Defaults) -> Self {
        Options {
            threshold,
            by_class: BTreeMap::new(),
            wanted: None,
            void: None,
            is_inclusive: false,
            merging,
            overlap,
            across_classes: false,
            limit,
            is_tracking: false,
        }
    }
}

impl Options {
    /// What a score of `class` must be above.
    pub fn threshold(&self, class: usize) -> f32 {
        let threshold = *self.by_class.get(&class).unwrap_or(&self.threshold);
        match &self.wanted {
            Some(wanted) if !wanted.contains(&class) => f32::INFINITY,
            None if self.void == Some(class) => f32::INFINITY,
            _ if self.is_inclusive => threshold.next_down(),
            _ => threshold,
        }
    }

    /// The same for a candidate. A tracker also takes weak ones, unless they would make boxes grow.
    pub fn least_score(&self, class: usize) -> f32 {
        let threshold = self.threshold(class);
        let takes_weak = self.is_tracking && !self.merging.grows() && threshold.is_finite();
        if takes_weak { threshold.min(WEAK) } else { threshold }
    }

    /// [`Options::least_score`] for each class. The last holds for all further ones.
    pub fn table(&self) -> Vec<f32> {
        let named = self.by_class.keys().chain(self.wanted.iter().flatten()).chain(&self.void);
        (0..named.max().map_or(1, |last| last + 2)).map(|class| self.least_score(class)).collect()
    }
}
