//! The CUDA graphs of one execution context at one shape: one for each set of addresses.

use crate::gpu::Graph;
use crate::run::recent::Recent;

/// Enough for a ring of buffers. A longer ring is enqueued, since its graphs would push each other out.
const MOST_GRAPHS: usize = 16;

/// What a graph remembers of one tensor.
type Part = [u64; 3];

pub struct Graphs {
    /// From the longest unused on.
    cached: Vec<(Vec<Part>, Graph)>,
    enqueued: Recent<MOST_GRAPHS>,
}

impl Graphs {
    pub fn new() -> Self {
        Graphs { cached: Vec::new(), enqueued: Recent::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.cached.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.cached.len() == MOST_GRAPHS
    }

    pub fn get(&mut self, key: impl Iterator<Item = Part> + Clone) -> Option<&Graph> {
        let index =
            self.cached.iter().rposition(|(known, _)| key.clone().eq(known.iter().copied()))?;
        self.cached[index..].rotate_left(1);
        self.cached.last().map(|(_, graph)| graph)
    }

    /// Whether a recent run had `key` too, so that a graph for it is likely to pay.
    pub fn is_back(&mut self, key: impl Iterator<Item = Part>) -> bool {
        self.enqueued.is_back(key)
    }

    /// If it is full, the longest unused graph goes, and must not be in flight.
    pub fn insert(&mut self, key: impl Iterator<Item = Part>, graph: Graph) {
        if self.is_full() {
            self.cached.remove(0);
        }
        self.cached.push((key.collect(), graph));
    }
}
