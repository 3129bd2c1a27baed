//! Shapes, the ranges that inputs may take, and optimisation profiles.

mod profile;

use std::fmt;
use std::ops::{Deref, DerefMut};

use nvinfer_model::Dim;
use nvinfer_sys::{Dims64, MAX_DIMS};
pub use profile::{OptimizationProfile, ValueRange};

/// A known shape of a rank that TensorRT allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    rank: usize,
    extents: [usize; MAX_DIMS],
}

impl Shape {
    pub fn new(extents: &[usize]) -> Option<Self> {
        let mut shape = Shape { rank: extents.len(), ..Shape::default() };
        shape.extents.get_mut(..extents.len())?.copy_from_slice(extents);
        Some(shape)
    }

    /// `None` if an extent is not known.
    pub fn from_dims(dims: &Dims64) -> Option<Self> {
        let extents = dims.extents()?;
        let mut shape = Shape { rank: extents.len(), ..Shape::default() };
        for (to, &from) in shape.extents.iter_mut().zip(extents) {
            *to = from.try_into().ok()?;
        }
        Some(shape)
    }

    /// The number of elements, which saturates so that no buffer is ever thought large enough.
    pub fn volume(&self) -> usize {
        self.iter().fold(1, |volume: usize, &extent| volume.saturating_mul(extent))
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.extents[..self.rank]
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.extents[..self.rank]
    }
}

/// An extent as TensorRT gives it, where a negative one is dynamic.
pub(crate) fn dim(extent: i64) -> Dim {
    extent.try_into().map_or(Dim::Dynamic(None), Dim::Fixed)
}

/// The shapes that an input may take, and the one that the engine is tuned for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShapeRange {
    /// The smallest extent of each axis.
    pub min: Vec<usize>,
    /// The shape that the builder tunes for.
    pub opt: Vec<usize>,
    /// The largest extent of each axis.
    pub max: Vec<usize>,
}

impl ShapeRange {
    pub(crate) fn fixed(shape: &[usize]) -> Self {
        ShapeRange { min: shape.to_vec(), opt: shape.to_vec(), max: shape.to_vec() }
    }

    /// The smallest range that covers all of `ranges`, with the first one's `opt`.
    pub(crate) fn around(ranges: &[ShapeRange]) -> Self {
        let mut all = ranges[0].clone();
        for ShapeRange { min, max, .. } in ranges {
            all.min.iter_mut().zip(min).for_each(|(all, &one)| *all = one.min(*all));
            all.max.iter_mut().zip(max).for_each(|(all, &one)| *all = one.max(*all));
        }
        all
    }

    /// Whether `shape` is within the range.
    pub fn contains(&self, shape: &[usize]) -> bool {
        is_between(&self.min, shape, &self.max)
    }
}

impl fmt::Display for ShapeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_range(f, &self.min, &self.max)
    }
}

/// Whether all three have one length, and each of `given` is within its bounds.
pub(crate) fn is_between<T: Ord>(min: &[T], given: &[T], max: &[T]) -> bool {
    [min.len(), max.len()] == [given.len(); 2]
        && min.iter().zip(max).zip(given).all(|((min, max), one)| (min..=max).contains(&one))
}

pub(crate) fn write_range<T>(f: &mut fmt::Formatter<'_>, min: &[T], max: &[T]) -> fmt::Result
where
    T: fmt::Debug + PartialEq,
{
    if min == max { write!(f, "{min:?}") } else { write!(f, "{min:?} to {max:?}") }
}
