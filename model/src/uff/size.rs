//! Integers that may be multiples of the batch size.
//!
//! TensorFlow graphs compute shapes from other shapes. With the batch as the only unknown, all of
//! that folds away, and TensorRT sees constant shapes with at most one -1.

use std::fmt;

use super::{Checked, ensure};
use crate::Dim;
use crate::import::limits;

/// The name of the dynamic axis, which all inputs share.
pub(super) const BATCH: &str = "batch";

/// `factor`, times the batch size if `batched`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) factor: i64,
    pub(super) batched: bool,
}

impl Size {
    pub(super) const ONE: Size = Size::fixed(1);
    pub(super) const BATCH: Size = Size { factor: 1, batched: true };

    pub(super) const fn fixed(factor: i64) -> Self {
        Self { factor, batched: false }
    }

    pub(super) fn of(length: usize) -> Self {
        Self::fixed(i64::try_from(length).unwrap_or(i64::MAX))
    }

    pub(super) fn known(self) -> Checked<i64> {
        ensure!(!self.batched, "it needs the value of {self}");
        Ok(self.factor)
    }

    /// The length of an axis that must be fixed.
    pub(super) fn length(self) -> Checked<usize> {
        usize::try_from(self.known()?).map_err(|_| format!("the size {self} is negative"))
    }

    pub(super) fn dim(self) -> Dim {
        match self.length() {
            Ok(length) => Dim::Fixed(length),
            Err(_) => Dim::Dynamic(Some(self.to_string())),
        }
    }

    /// The reverse of [`dim`](Self::dim).
    pub(super) fn from_dim(dim: &Dim) -> Checked<Self> {
        let factor = match dim {
            Dim::Fixed(length) => return Ok(Self::of(*length)),
            Dim::Dynamic(name) => match name.as_deref().and_then(|name| name.strip_suffix(BATCH)) {
                Some("") => Some(1),
                factor => factor.and_then(|factor| factor.strip_suffix('*')?.parse().ok()),
            },
        };
        let unknown = || format!("the size {dim} is neither fixed nor a multiple of \"{BATCH}\"");
        Ok(Self { factor: factor.ok_or_else(unknown)?, batched: true })
    }

    /// One of UFF's `Binary` functions.
    pub(super) fn apply(self, function: &str, other: Size) -> Checked<Size> {
        let (a, b) = (self.factor, other.factor);
        let alike = self.batched == other.batched;
        let (factor, batched) = match function {
            "add" if alike || a == 0 || b == 0 => (a.checked_add(b), self.batched || other.batched),
            "sub" if alike || b == 0 => (a.checked_sub(b), self.batched),
            "min" if alike => (Some(a.min(b)), self.batched),
            "max" if alike => (Some(a.max(b)), self.batched),
            "mul" if !(self.batched && other.batched) => {
                (a.checked_mul(b), self.batched || other.batched)
            }
            "div" if alike => (a.checked_div(b), false),
            "div" if self.batched && a.checked_rem(b) == Some(0) => (a.checked_div(b), true),
            "pow" if alike && !self.batched => {
                (u32::try_from(b).ok().and_then(|b| a.checked_pow(b)), false)
            }
            _ => (None, false),
        };
        let factor = factor.ok_or_else(|| format!("{function}({self}, {other}) has no value"))?;
        Ok(Size { factor, batched: batched && factor != 0 })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.factor, self.batched) {
            (factor, false) => factor.fmt(f),
            (1, true) => f.write_str(BATCH),
            (factor, true) => write!(f, "{factor}*{BATCH}"),
        }
    }
}

/// A shape as messages print it.
pub(super) fn show(shape: &[Size]) -> String {
    crate::info::show_shape(shape)
}

/// Refuses a shape that no tensor of an engine may have.
pub(super) fn check(shape: &[Size]) -> Checked<()> {
    let lengths: Result<Vec<usize>, _> = shape.iter().map(|size| size.factor.try_into()).collect();
    let lengths = lengths.map_err(|_| format!("the shape {} has a negative size", show(shape)))?;
    limits::element_count(&lengths).map(drop)
}

pub(super) fn product(shape: &[Size]) -> Checked<Size> {
    shape.iter().try_fold(Size::ONE, |product, &size| product.apply("mul", size))
}

/// The shape that NumPy's broadcasting gives.
pub(super) fn broadcast(a: &[Size], b: &[Size]) -> Checked<Vec<Size>> {
    let rank = a.len().max(b.len());
    let pairs = with_rank(a, rank).into_iter().zip(with_rank(b, rank));
    let size = |pair| match pair {
        (size, Size::ONE) | (Size::ONE, size) => Ok(size),
        (left, right) if left == right => Ok(left),
        _ => Err(format!("the shapes {} and {} do not broadcast", show(a), show(b))),
    };
    pairs.map(size).collect()
}

/// Puts ones in front until there are `rank` axes.
pub(super) fn with_rank(shape: &[Size], rank: usize) -> Vec<Size> {
    [&vec![Size::ONE; rank.saturating_sub(shape.len())], shape].concat()
}

/// Resolves an axis that counts from the end when it is negative.
pub(super) fn axis(axis: i64, rank: usize) -> Checked<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is not among {rank} axes");
    Ok(axis.rem_euclid(rank) as usize)
}

/// `items[order[0]], items[order[1]], ...`
pub(super) fn permuted<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&index| items[index]).collect()
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
    inverse
}

pub(super) fn identity(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

pub(super) fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}
