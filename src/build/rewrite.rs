//! Making the rewrites that the options call for.

use super::fp32;
use super::options::Options;
use super::prepare::{self, Reader};
use crate::model::Rewritten;
use crate::{Model, Result, Rewrite};

/// Rewrites `model`, which was made of `source` by the `earlier` changes, and gives all the changes.
pub(super) fn apply(
    model: &mut Model,
    source: &Model,
    options: &Options,
    reader: Reader,
    earlier: Vec<Rewritten>,
) -> Result<Vec<Rewritten>> {
    let mut chosen = prepare::rewrites(options, reader.trt().map(|trt| trt.capabilities()));
    // A pin follows its layer through the other rewrites, so those come first.
    let splits_later = options.fp32.any() && chosen.contains(&Rewrite::LongSums);
    chosen.retain(|&rewrite| !(splits_later && rewrite == Rewrite::LongSums));
    // Only a model that is handed back to the user can be given another size.
    let sizes_are_final = reader.trt().is_some();
    let mut changes = earlier;
    changes.extend(model.rewrite_with(&chosen, &[], sizes_are_final)?);
    if splits_later {
        let pinned = fp32::pinned_nodes(options, [source, model], &changes)?;
        changes.extend(model.rewrite_with(&[Rewrite::LongSums], &pinned, sizes_are_final)?);
    }
    Ok(changes)
}
