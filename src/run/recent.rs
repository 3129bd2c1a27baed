//! Telling what has come back from what is new.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The hashes of the last `N` things that were noted. A false match costs only time.
pub(super) struct Recent<const N: usize> {
    hashes: [u64; N],
    next: usize,
}

impl<const N: usize> Recent<N> {
    pub fn new() -> Self {
        Recent { hashes: [0; N], next: 0 }
    }

    /// Whether the thing made of `parts` is among them. If not, it is noted.
    pub fn is_back(&mut self, parts: impl Iterator<Item: Hash>) -> bool {
        let mut hasher = DefaultHasher::new();
        parts.for_each(|part| part.hash(&mut hasher));
        let hash = hasher.finish();
        let is_back = self.hashes.contains(&hash);
        if !is_back {
            (self.hashes[self.next], self.next) = (hash, (self.next + 1) % N);
        }
        is_back
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_comes_back_only_if_it_fits() {
        let returns = |cycle: usize| {
            let mut recent = Recent::<4>::new();
            (0..3 * cycle).filter(|at| recent.is_back([at % cycle].into_iter())).count()
        };
        assert_eq!([1, 4, 5].map(returns), [2, 8, 0]);
    }
}
