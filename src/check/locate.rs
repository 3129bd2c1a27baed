//! Finding the first layer that diverges.

use std::collections::{HashMap, HashSet};

use nvinfer_model::{f16, layers};

use super::analysis::{Analysis, Variant, is_too_large};
use super::comparator::Comparator;
use super::search::bisect;
use super::{Cause, Divergence};
use crate::error::{Error, Result};

/// A layer's index, what goes wrong there, and the errors without it and with it.
type Found = (usize, Cause, [f64; 2]);

pub(super) fn locate(comparator: &mut Comparator, analysis: &mut Analysis) -> Result<Divergence> {
    if analysis.layers.is_empty() {
        return Err(Error::Network { reason: "no layer depends on the inputs".to_owned() });
    }
    let suspect = suspect(comparator, analysis)?;
    let hint = suspect.map(|index| index + 1);
    let (index, cause, [error_before, error_after]) = if analysis.is_fp32() {
        let exact = Variant { no_tf32: true, ..Variant::default() };
        match analysis.trial(comparator, &exact)?.passed {
            true => by_cutting(comparator, analysis, hint, &Variant::default(), Cause::Tf32)?,
            false => by_cutting(comparator, analysis, hint, &exact, Cause::Miscomputed)?,
        }
    } else if let Some(found) = by_precision(comparator, analysis, hint)? {
        found
    } else {
        let exact = Variant { pinned: (0..analysis.layers.len()).collect(), no_tf32: true };
        by_cutting(comparator, analysis, hint, &exact, Cause::Miscomputed)?
    };
    let layer = &analysis.layers[index];
    // A rewrite may have put other operations in its place.
    let own = layers::nodes(&comparator.check.model).find(|(name, _)| *name == layer.name);
    Ok(Divergence {
        layer: layer.name.clone(),
        operation: own.map_or(&*layer.nodes[0].1, |(_, operation)| operation).to_owned(),
        cause,
        error_before,
        error_after,
        suspect: suspect.map(|index| analysis.layers[index].name.clone()),
    })
}

/// The first layer that is wrong when all are outputs.
fn suspect(comparator: &mut Comparator, analysis: &mut Analysis) -> Result<Option<usize>> {
    let all: Vec<String> = analysis.layers.iter().flat_map(|layer| layer.writes.clone()).collect();
    let errors = match analysis.errors(
        comparator,
        &Variant::default(),
        &all,
        "with every layer as an output",
    ) {
        // It may need more memory than there is, and the bisection does without.
        Err(error @ (Error::TensorRt { .. } | Error::Cuda { .. })) => {
            log::warn!("the layers cannot all be outputs: {error}");
            return Ok(None);
        }
        errors => errors?,
    };
    let is_wrong =
        |name: &String| errors.get(name).is_some_and(|&error| error > comparator.tolerance);
    Ok(analysis.layers.iter().position(|layer| layer.writes.iter().any(is_wrong)))
}

/// Bisects on how many layers have the low precision, with the rest in FP32. Nothing is made an
/// output, so those layers are fused as in the real engine. `None` if FP32 throughout fails too.
fn by_precision(
    comparator: &mut Comparator,
    analysis: &mut Analysis,
    hint: Option<usize>,
) -> Result<Option<Found>> {
    let all = analysis.layers.len();
    // TF32 has FP32's range, so it hides no overflow, but it rounds as FP16 does.
    for no_tf32 in [false, true].into_iter().skip(usize::from(!analysis.overflows())) {
        let mut error = |low: usize| {
            let variant = Variant { pinned: (low..all).collect(), no_tf32: no_tf32 && low < all };
            analysis.trial(comparator, &variant).map(|report| (report.error(), report.passed))
        };
        if let Some(low) = bisect(all, hint, |low| Ok(!error(low)?.1))? {
            let errors = [error(low - 1)?.0, error(low)?.0];
            let (index, cause) = explain(analysis, low - 1);
            return Ok(Some((index, cause, errors)));
        }
    }
    Ok(None)
}

fn explain(analysis: &Analysis, mut index: usize) -> (usize, Cause) {
    // An FP16 layer that is fused with the cast after it is never rounded, and its overflow shows
    // only when the next layer is in FP16 too.
    while let Some((tensor, _)) = analysis.peak_in(&analysis.layers[index].reads, is_too_large)
        && let Some(writer) =
            analysis.layers[..index].iter().position(|it| it.writes.contains(&tensor))
        && !analysis.kept[writer]
    {
        index = writer;
    }
    let tensors = || analysis.layers[index].writes.iter().chain(&analysis.layers[index].reads);
    let is_tiny = |peak: f32| peak > 0.0 && peak < f16::MIN_POSITIVE.to_f32();
    let cause =
        match (analysis.peak_in(tensors(), is_too_large), analysis.peak_in(tensors(), is_tiny)) {
            (Some((tensor, peak)), _) => Cause::Overflow { tensor, peak },
            (_, Some((tensor, peak))) => Cause::Underflow { tensor, peak },
            _ => Cause::Precision,
        };
    (index, cause)
}

/// Bisects on where the model ends, which changes fusion only there. All of it fails in `variant`.
fn by_cutting(
    comparator: &mut Comparator,
    analysis: &mut Analysis,
    hint: Option<usize>,
    variant: &Variant,
    cause: Cause,
) -> Result<Found> {
    let (all, tolerance) = (analysis.layers.len(), comparator.tolerance);
    let outputs: Vec<String> =
        comparator.source.outputs().iter().map(|it| it.name().to_owned()).collect();
    let mut seen = HashMap::from([(0, 0.0), (all, analysis.trial(comparator, variant)?.error())]);
    let count = bisect(all, hint, |count| {
        let (before, after) = analysis.layers.split_at(count);
        let needed: HashSet<_> = after.iter().flat_map(|it| &it.reads).chain(&outputs).collect();
        let ends =
            before.iter().flat_map(|layer| &layer.writes).filter(|name| needed.contains(name));
        let ends: Vec<String> = ends.cloned().collect();
        let errors = analysis.errors(
            comparator,
            variant,
            &ends,
            &format!("with {count} of {all} layers"),
        )?;
        Ok(*seen.entry(count).or_insert(errors.into_values().fold(0.0, f64::max)) > tolerance)
    })?;
    let count = count.expect("no layers have no error");
    Ok((count - 1, cause, [seen[&(count - 1)], seen[&count]]))
}
