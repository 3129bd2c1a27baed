//! The searches, apart from what they build.

use std::collections::{BTreeSet, BinaryHeap};

use crate::error::Result;

/// A count from 1 to `all` that fails while one less passes, or `None` if 0 fails too. It is known
/// that `all` fails. A right `hint` takes two calls.
pub(super) fn bisect(
    all: usize,
    hint: Option<usize>,
    mut fails: impl FnMut(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let start = match hint.filter(|&hint| (2..=all).contains(&hint)) {
        Some(hint) => hint - 1,
        None => 0,
    };
    let (mut good, mut bad) = match fails(start)? {
        false => (start, all),
        true if start == 0 || fails(0)? => return Ok(None),
        true => (0, start),
    };
    let mut next = hint;
    while good + 1 < bad {
        let probe =
            next.take().filter(|&hint| good < hint && hint < bad).unwrap_or(good.midpoint(bad));
        if fails(probe)? { bad = probe } else { good = probe }
    }
    Ok(Some(bad))
}

/// A small set of the items with these `costs` for which `holds`, in at most `budget` calls. It is
/// known to hold for all of them, and not for none. The result is all, or was seen to hold.
///
/// Runs of neighbours are let go, the dearest first. A run that cannot go is halved.
pub(super) fn shrink(
    costs: &[u64],
    mut budget: usize,
    mut holds: impl FnMut(&BTreeSet<usize>) -> Result<bool>,
) -> Result<BTreeSet<usize>> {
    let mut kept: BTreeSet<usize> = (0..costs.len()).collect();
    let cost = |(start, end): (usize, usize)| {
        costs[start..end].iter().copied().fold(0, u64::saturating_add)
    };
    // Each run with its cost, and whether it is known that some of it is needed.
    let mut runs = BinaryHeap::from([(0, (0_usize, costs.len()), true)]);
    while let Some((_, (start, end), is_needed)) = runs.pop().filter(|_| budget > 0) {
        let halves = [(start, start.midpoint(end)), (start.midpoint(end), end)];
        let (tried, other) = match halves {
            _ if !is_needed => ((start, end), None),
            _ if end - start < 2 => continue,
            [first, second] if cost(first) > cost(second) => (first, Some(second)),
            [first, second] => (second, Some(first)),
        };
        let rest = kept.iter().copied().filter(|item| !(tried.0..tried.1).contains(item)).collect();
        let can_go = holds(&rest)?;
        budget -= 1;
        if can_go {
            kept = rest;
        } else {
            runs.push((cost(tried), tried, true));
        }
        // If one half of a needed run can go, the other cannot.
        runs.extend(other.map(|other| (cost(other), other, can_go)));
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisection_finds_the_fault_whatever_the_hint() {
        for (all, fault) in (1..40_usize).flat_map(|all| (0..=all).map(move |fault| (all, fault))) {
            for hint in (1..=all).map(Some).chain([None]) {
                let mut calls = 0;
                let found = bisect(all, hint, |count| {
                    calls += 1;
                    Ok(count >= fault)
                });
                assert_eq!(found.unwrap(), Some(fault).filter(|&fault| fault > 0));
                let most =
                    if hint == Some(fault) { 2 } else { 2 + all.next_power_of_two().ilog2() };
                assert!(calls <= most, "{calls} calls for {fault} of {all} from {hint:?}");
            }
        }
    }

    #[test]
    fn shrinking_finds_what_is_needed_and_keeps_its_budget() {
        for needed in (0..32).flat_map(|a| (a..32).map(move |b| BTreeSet::from([a, b]))) {
            for budget in [0, 3, 100] {
                let mut calls = 0;
                let kept = shrink(&[1; 32], budget, |kept| {
                    calls += 1;
                    Ok(kept.is_superset(&needed))
                });
                let kept = kept.unwrap();
                assert!(kept.is_superset(&needed) && calls <= budget.min(10 * needed.len()));
                assert!(budget < 100 || kept == needed);
            }
        }
    }

    #[test]
    fn of_equal_errors_the_dearest_layers_go() {
        for (costs, expected) in [([1, 9, 1, 1], [0, 2, 3]), ([1, 1, 9, 1], [0, 1, 3])] {
            assert_eq!(shrink(&costs, 100, |kept| Ok(kept.len() >= 3)).unwrap(), expected.into());
        }
    }
}
