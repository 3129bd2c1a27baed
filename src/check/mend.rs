//! Finding a small set of layers to keep in FP32.

use std::collections::BTreeSet;

use nvinfer_model::HalfOptions;

use super::Report;
use super::analysis::{Analysis, Variant};
use super::comparator::Comparator;
use super::search::shrink;
use crate::build::Fix;
use crate::error::Result;

/// The share of the tolerance that a search may use up. Another build has other kernels.
const MARGIN: f64 = 0.8;

pub(super) fn mend(
    comparator: &mut Comparator,
    analysis: &mut Analysis,
) -> Result<Option<(Fix, Report)>> {
    let Some(variant) = search(comparator, analysis)? else { return Ok(None) };
    if analysis.unquantized.contains(&analysis.plainest(comparator, &variant)) {
        return Ok(None);
    }
    let tf32 = comparator.check.builder.options.tf32 && !variant.no_tf32;
    Ok(Some((Fix::new(analysis.pins(&variant), tf32), analysis.trial(comparator, &variant)?)))
}

/// A variant that was seen to pass.
fn search(comparator: &mut Comparator, analysis: &mut Analysis) -> Result<Option<Variant>> {
    if analysis.is_fp32() {
        let exact = Variant { no_tf32: true, ..Variant::default() };
        return Ok(analysis.trial(comparator, &exact)?.passed.then_some(exact));
    }
    // What is near the limit stays even if it need not yet, since other data will go further.
    let overflows = analysis.overflows();
    let (near, others): (Vec<usize>, Vec<usize>) = (0..analysis.layers.len()).partition(|&index| {
        let tensors = analysis.layers[index].reads.iter().chain(&analysis.layers[index].writes);
        overflows && analysis.peak_in(tensors, |peak| peak > HalfOptions::NEAR_LIMIT).is_some()
    });
    let in_range = Variant { pinned: near.iter().copied().collect(), no_tf32: false };
    if analysis.trial(comparator, &in_range)?.passed {
        return Ok(Some(in_range));
    }

    let with = |kept: &BTreeSet<usize>| {
        let pinned = kept.iter().map(|&at| others[at]).chain(near.iter().copied()).collect();
        Variant { pinned, no_tf32: true }
    };
    let best = analysis.trial(comparator, &with(&(0..others.len()).collect()))?;
    if !best.passed {
        return Ok(None);
    }
    let goal = Some(MARGIN * comparator.tolerance).filter(|&goal| best.error() <= goal);
    let goal = goal.unwrap_or(comparator.tolerance);
    let costs: Vec<u64> = others.iter().map(|&index| analysis.costs[index]).collect();
    let kept = shrink(&costs, comparator.check.max_builds, |kept| {
        Ok(analysis.trial(comparator, &with(kept))?.error() <= goal)
    })?;
    // The CPU cannot tell whether TF32 would do.
    let faster = Variant { no_tf32: false, ..with(&kept) };
    let will_do = comparator.trt.is_some() && analysis.trial(comparator, &faster)?.error() <= goal;
    Ok(Some(if will_do { faster } else { with(&kept) }))
}
