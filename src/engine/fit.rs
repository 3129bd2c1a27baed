//! The shape of an input, from its length.

use crate::error::TensorFault;
use crate::shape::{Shape, ShapeRange};

/// The shape of a buffer of `length` elements: `given`, or the only one that has that length.
pub(super) fn fit(
    range: &ShapeRange,
    given: Option<&[usize]>,
    length: usize,
) -> Result<Shape, TensorFault> {
    let allowed = || Box::new(range.clone());
    let outside =
        |shape: &[usize]| TensorFault::Shape { given: shape.to_vec(), allowed: allowed() };
    let extents = given.unwrap_or(&range.min);
    let mut shape = Shape::new(extents).ok_or_else(|| outside(extents))?;
    if given.is_none() {
        let mut free = (0..shape.len()).filter(|&axis| range.min[axis] != range.max[axis]);
        match (free.next(), free.next()) {
            (Some(axis), None) => {
                shape[axis] = 1;
                shape[axis] = length.checked_div(shape.volume()).unwrap_or(range.min[axis]);
            }
            (Some(_), Some(_)) => return Err(TensorFault::NeedsShape { allowed: allowed() }),
            (None, _) => {}
        }
    }
    if shape.volume() != length {
        let shape = given.map_or_else(allowed, |given| Box::new(ShapeRange::fixed(given)));
        return Err(TensorFault::Length { given: length, shape });
    }
    if range.contains(&shape) { Ok(shape) } else { Err(outside(&shape)) }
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
        super::fit(&range, given, length)
            .map(|shape| shape.to_vec())
            .map_err(|fault| fault.to_string())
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
