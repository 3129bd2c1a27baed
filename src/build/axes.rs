//! Ranges that are given by the name of an axis.

use nvinfer_model::{Dim, Model, TensorInfo};

use super::options::Options;
use super::{Builder, shapes};
use crate::error::{Result, invalid};
use crate::shape::ShapeRange;

impl Builder {
    /// Lets the model's axis `name` be from `min` to `max` long in every input that has it, and tunes
    /// for `opt`. The model's [inputs](Model::inputs) tell the names.
    pub fn axis(mut self, name: impl Into<String>, min: usize, opt: usize, max: usize) -> Self {
        self.options.shapes.axes.insert(name.into(), [min, opt, max]);
        self
    }
}

/// Each named axis of `input`, with its index.
fn named_axes(input: &TensorInfo) -> impl Iterator<Item = (usize, &str)> {
    input.shape().unwrap_or_default().iter().enumerate().filter_map(|(index, dim)| match dim {
        Dim::Dynamic(Some(name)) => Some((index, &**name)),
        _ => None,
    })
}

/// Turns the ranges of axes into those of the inputs that have them.
pub(super) fn resolve(options: &mut Options, model: &Model) -> Result<()> {
    let (axes, inputs) = (std::mem::take(&mut options.shapes.axes), model.inputs());
    let mut known = Vec::from_iter(inputs.iter().flat_map(named_axes).map(|(_, name)| name));
    known.sort_unstable();
    known.dedup();
    for (name, range @ [min, opt, max]) in &axes {
        if !known.contains(&&**name) {
            return invalid("axis", format!("no input has an axis {name:?}; they have {known:?}"));
        } else if !range.is_sorted() {
            return invalid("axis", format!("{min}..{opt}..{max} of {name:?} is not in order"));
        }
        let leads = |input: &TensorInfo| named_axes(input).next() == Some((0, name));
        if *min == 1 && inputs.iter().all(leads) {
            options.max_batch_size.get_or_insert(*max);
        }
    }
    let batch = options.max_batch_size.unwrap_or(1);
    for input in &inputs {
        let given =
            |index| named_axes(input).find(|it| it.0 == index).and_then(|it| axes.get(it.1));
        let dims = input.shape().unwrap_or_default();
        if (0..dims.len()).all(|index| given(index).is_none()) {
            continue;
        }
        if let Some(own) = options.shapes.common.shape_range(input.name()) {
            let differs =
                |index: &usize| given(*index).is_some_and(|it| Some(*it) != along(own, *index));
            if let Some(index) = (0..dims.len()).find(differs) {
                let reason =
                    format!("the range of {} contradicts the shapes of {input}", dims[index]);
                return invalid("axis", reason);
            }
            continue;
        }
        let ranges =
            dims.iter().enumerate().map(|(index, dim)| match (given(index), dim.fixed()) {
                (Some(&range), _) => Ok(range),
                (_, fixed)
                    if index == 0 && (fixed.is_none() || options.max_batch_size.is_some()) =>
                {
                    Ok([1, batch, batch])
                }
                (_, Some(length)) => Ok([length; 3]),
                _ => invalid("axis", format!("axis {index} of {input} needs a range too")),
            });
        let ranges = ranges.collect::<Result<Vec<_>>>()?;
        let [min, opt, max] = [0, 1, 2].map(|case| ranges.iter().map(|it| it[case]).collect());
        options.shapes.common.shapes.insert(input.name().to_owned(), ShapeRange { min, opt, max });
    }
    check_agreement(options, model)
}

fn along(range: &ShapeRange, axis: usize) -> Option<[usize; 3]> {
    Some([*range.min.get(axis)?, *range.opt.get(axis)?, *range.max.get(axis)?])
}

/// Refuses ranges that differ on an axis which two inputs share by name, and which TensorRT
/// therefore holds to one length.
fn check_agreement(options: &Options, model: &Model) -> Result<()> {
    let inputs = model.inputs();
    // First, since a malformed range has a clearer error than a disagreement.
    options.shapes.check(options.max_batch_size)?;
    for (index, profile) in options.shapes.each().iter().enumerate() {
        let is_named = |name| {
            options.shapes.profiles.get(index).is_some_and(|it| it.shape_range(name).is_some())
        };
        let mut seen: Vec<(&str, &str, [usize; 3])> = Vec::new();
        for input in &inputs {
            let Some(range) = shapes::of_input_in(profile, input, options) else { continue };
            let name = input.name();
            for (axis, own) in
                named_axes(input).filter_map(|(at, axis)| Some((axis, along(&range, at)?)))
            {
                // The builder's own range serves several profiles, so only its `opt` has to agree.
                let agrees = |other, theirs: [usize; 3]| {
                    theirs == own || is_named(other) != is_named(name) && theirs[1] == own[1]
                };
                if let Some((_, other, theirs)) =
                    seen.iter().find(|it| it.0 == axis && !agrees(it.1, it.2))
                {
                    let [theirs, own] =
                        [theirs, &own].map(|[min, opt, max]| format!("{min}..{opt}..{max}"));
                    let reason = format!(
                        "the axis {axis:?} is {theirs} in {other:?}, and {own} in {name:?}"
                    );
                    return invalid("shapes", reason);
                }
                seen.push((axis, name, own));
            }
        }
    }
    Ok(())
}
