//! Shapes as Caffe's files state them.

use super::Fault;
use super::text::Fields;
use crate::import::limits::{MAX_RANK, element_count, shape_text};

/// The values of a repeated field of shapes.
pub(super) fn shapes(fields: Fields<'_>, name: &str) -> Result<Vec<Vec<i64>>, Fault> {
    let dims = |shape: Fields| shape.all("dim").and_then(|d| shape.refuse_unread().map(|()| d));
    fields.all(name)?.into_iter().map(dims).collect()
}

/// Checks dimensions from a file against the limits.
pub(super) fn sizes(dims: &[i64]) -> Result<Vec<usize>, String> {
    let shape: Result<Vec<usize>, _> = dims.iter().map(|&dim| dim.try_into()).collect();
    let shown = || shape_text(&dims[..dims.len().min(MAX_RANK)]);
    let shape = shape.map_err(|_| format!("the shape {} has a negative size", shown()))?;
    element_count(&shape).map(|_| shape)
}
