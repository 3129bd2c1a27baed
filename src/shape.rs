//! Shapes: one that needs no allocation, and the range that an input may take.

use std::fmt;
use std::ops::Deref;

use nvinfer_sys::{Dims64, MAX_DIMS};

use crate::{Dim, TensorFault};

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

    /// The least range that holds all of `ranges`, tuned as the first is.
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

    /// The shape of a buffer of `length` elements: `given`, or the only one that has that length.
    pub(crate) fn fit(&self, given: Option<&[usize]>, length: usize) -> Result<Shape, TensorFault> {
        let allowed = || Box::new(self.clone());
        let outside =
            |shape: &[usize]| TensorFault::Shape { given: shape.to_vec(), allowed: allowed() };
        let extents = given.unwrap_or(&self.min);
        let mut shape = Shape::new(extents).ok_or_else(|| outside(extents))?;
        if given.is_none() {
            let mut free = (0..shape.rank).filter(|&axis| self.min[axis] != self.max[axis]);
            match (free.next(), free.next()) {
                (Some(axis), None) => {
                    shape.extents[axis] = 1;
                    shape.extents[axis] =
                        length.checked_div(shape.volume()).unwrap_or(self.min[axis]);
                }
                (Some(_), Some(_)) => return Err(TensorFault::NeedsShape { allowed: allowed() }),
                (None, _) => {}
            }
        }
        if shape.volume() != length {
            let shape = given.map_or_else(allowed, |given| Box::new(ShapeRange::fixed(given)));
            return Err(TensorFault::Length { given: length, shape });
        }
        if self.contains(&shape) { Ok(shape) } else { Err(outside(&shape)) }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(
        min: &[usize],
        max: &[usize],
        given: Option<&[usize]>,
        length: usize,
    ) -> Result<Vec<usize>, String> {
        let range = ShapeRange { min: min.into(), opt: max.into(), max: max.into() };
        range.fit(given, length).map(|shape| shape.to_vec()).map_err(|fault| fault.to_string())
    }

    #[test]
    fn one_dynamic_axis_follows_from_the_length() {
        assert_eq!(fit(&[1, 3, 4], &[8, 3, 4], None, 36), Ok(vec![3, 3, 4]));
        assert_eq!(fit(&[2, 0], &[2, 9], None, 0), Ok(vec![2, 0]));
        assert_eq!(fit(&[], &[], None, 1), Ok(vec![]));
        assert_eq!(fit(&[1, 1], &[8, 8], Some(&[2, 3]), 6), Ok(vec![2, 3]));
    }

    #[test]
    fn what_does_not_fit_says_why() {
        let fault = |given, length| fit(&[1, 3], &[8, 3], given, length).unwrap_err();
        assert_eq!(
            fault(None, 7),
            "has 7 elements, which does not suit the shape [1, 3] to [8, 3]"
        );
        assert_eq!(fault(None, 27), "has the shape [9, 3], and the engine takes [1, 3] to [8, 3]");
        assert!(fault(None, 0).starts_with("has the shape [0, 3]"));
        assert!(fault(Some(&[6]), 6).starts_with("has the shape [6]"));
        assert!(fault(Some(&[1; 9]), 1).starts_with("has the shape [1, 1,"));
        assert_eq!(fault(Some(&[2, 3]), 3), "has 3 elements, which does not suit the shape [2, 3]");
        assert!(fault(Some(&[1 << 63, 2]), 0).starts_with("has 0 elements"));
        assert!(fit(&[1, 1], &[8, 8], None, 4).unwrap_err().contains("with_shape"));
    }
}
