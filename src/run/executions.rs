//! A context's execution contexts, and which of them a run gets.
//!
//! A graph is valid only while its execution context keeps the shapes that it was captured at. So
//! each shape that comes back gets an execution context of its own, up to a limit. They share the
//! activation memory, and TensorRT-RTX's compiled kernels.

use super::Scratch;
use super::execution::ShapedExecution;
use super::recent::Recent;
use super::slot::Slot;
use crate::engine::{Compiler, Engine, Execution, Resources};
use crate::error::Result;

const DEFAULT_LIMIT: usize = 8;

pub(super) struct Executions {
    /// From the longest unused on.
    untimed: Vec<ShapedExecution>,
    /// The execution contexts with a profiler, whose events would slow down ordinary runs.
    timed: Vec<ShapedExecution>,
    pub limit: usize,
    /// Whether an optimisation profile can have several without a copy of the weights for each.
    can_multiply: bool,
    shapes_seen: Recent<64>,
    pub scratch: Option<Scratch>,
    resources: Resources,
    engine: Engine,
}

impl Executions {
    pub fn new(engine: &Engine, scratch: Option<&Scratch>) -> Result<Self> {
        let (io, count) = (&engine.0.io, engine.optimization_profiles().len());
        let can_multiply = io.has_implicit_batch() && engine.max_batch_size() > 1
            || io.needs_profile() && engine.0.trt.capabilities().shared_profiles;
        let scratch = match scratch {
            Some(scratch) => scratch.check_suits(engine).map(|()| Some(scratch.clone()))?,
            None => (count > 1 || can_multiply).then(|| Scratch::new([engine])).transpose()?,
        };
        let activations = scratch.as_ref().map(Scratch::memory);
        let mut this = Executions {
            untimed: Vec::new(),
            timed: Vec::new(),
            limit: DEFAULT_LIMIT,
            can_multiply,
            shapes_seen: Recent::new(),
            scratch,
            resources: Resources { compiler: Compiler::of(engine)?, activations },
            engine: engine.clone(),
        };
        // Of several profiles, each is taken when it is first needed: before TensorRT 10 that keeps
        // it from other contexts.
        if count == 1 {
            this.add(0, false)?;
            this.save_kernels();
        }
        Ok(this)
    }

    fn add(&mut self, profile: usize, timed: bool) -> Result<usize> {
        let (make, list) = match timed {
            true => (Execution::profiled as fn(_, _, _) -> _, &mut self.timed),
            false => (Execution::new as _, &mut self.untimed),
        };
        list.push(ShapedExecution::new(
            &self.engine.0,
            make(&self.engine, profile, &self.resources)?,
        ));
        Ok(list.len() - 1)
    }

    /// The one for the inputs in `slots`. It may still have to be given their shapes.
    pub fn select(
        &mut self,
        profile: usize,
        slots: &[Slot],
        wants_graphs: bool,
    ) -> Result<&mut ShapedExecution> {
        let engine = &*self.engine.0;
        let has_profile = |it: &ShapedExecution| it.execution.profile == profile;
        let exact =
            self.untimed.iter().rposition(|it| has_profile(it) && it.has_shapes(engine, slots));
        let index = match exact {
            Some(index) => index,
            None => {
                let inputs = engine.ports.iter().zip(slots).filter(|(port, _)| port.is_input);
                let is_back =
                    self.shapes_seen.is_back(inputs.map(|(_, it)| (it.shape, &it.values)));
                let has_room = self.can_multiply
                    && wants_graphs
                    && self.untimed.len() < self.limit
                    && !self.untimed.iter().any(|it| it.needs_host(engine));
                let candidates =
                    self.untimed.iter().map(|it| has_profile(it).then(|| it.has_graphs()));
                match victim(candidates, is_back, has_room) {
                    Some(index) => index,
                    None => self.add(profile, false)?,
                }
            }
        };
        self.untimed[index..].rotate_left(1);
        Ok(self.untimed.last_mut().expect("one was found or added"))
    }

    pub fn select_timed(&mut self, profile: usize) -> Result<&mut ShapedExecution> {
        let found = self.timed.iter().position(|it| it.execution.profile == profile);
        let index = found.map_or_else(|| self.add(profile, true), Ok)?;
        self.timed[index..].rotate_left(1);
        Ok(self.timed.last_mut().expect("one was found or added"))
    }

    /// The one that was selected last.
    pub fn last(&mut self, timed: bool) -> Option<&mut ShapedExecution> {
        if timed { self.timed.last_mut() } else { self.untimed.last_mut() }
    }

    pub fn last_untimed(&self) -> Option<&ShapedExecution> {
        self.untimed.last()
    }

    /// Drops the least recently used ones down to the limit. No run may be in flight.
    pub fn trim(&mut self) {
        self.untimed.drain(..self.untimed.len().saturating_sub(self.limit));
    }

    pub fn save_kernels(&self) {
        self.resources.compiler.iter().for_each(|compiler| compiler.save());
    }
}

/// Which execution context is to take new shapes, or `None` for a new one. Each of `candidates`, from
/// the longest unused on, says whether it has graphs, or is `None` if it has another profile.
fn victim(
    mut candidates: impl Iterator<Item = Option<bool>> + Clone,
    is_back: bool,
    has_room: bool,
) -> Option<usize> {
    // Shapes that come only once share one that has nothing to lose.
    let spare = candidates.clone().position(|has_graphs| has_graphs == Some(false));
    match spare.filter(|_| !is_back) {
        None if !has_room => candidates.position(|it| it.is_some()),
        spare => spare,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphs_are_given_up_only_at_the_limit() {
        let (other, busy, spare) = (None, Some(true), Some(false));
        let choose = |all: &[_], is_back, has_room| victim(all.iter().copied(), is_back, has_room);
        assert_eq!(choose(&[busy, spare], false, true), Some(1));
        assert_eq!(choose(&[busy, spare], true, true), None);
        assert_eq!(choose(&[busy], false, true), None);
        assert_eq!(choose(&[other, busy, spare], false, false), Some(2));
        assert_eq!(choose(&[other, busy, spare], true, false), Some(1));
        assert_eq!(choose(&[other], false, false), None);
    }
}
