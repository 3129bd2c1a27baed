//! The plainest possible n-dimensional array.

/// Row-major values and their shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements, the last axis running fastest.
    pub values: Vec<f32>,
}

/// Every index of `shape`, in row-major order.
pub(super) fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + '_ {
    (0..shape.iter().product()).map(move |mut offset: usize| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            index[axis] = offset % shape[axis];
            offset /= shape[axis];
        }
        index
    })
}

impl Array {
    /// Computes each element from its index.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> f32) -> Self {
        Self { shape: shape.to_vec(), values: indices(shape).map(|at| element(&at)).collect() }
    }

    /// Values spread over `low..high` that depend on `seed` alone.
    pub fn random(seed: &str, shape: &[usize], low: f32, high: f32) -> Self {
        let step = |state: u64| state.wrapping_mul(6364136223846793005).wrapping_add(1);
        let mut state = seed.bytes().fold(1, |state, byte| step(state ^ u64::from(byte)));
        Self::from_fn(shape, |_| {
            state = step(state);
            low + (high - low) * (state >> 40) as f32 / (1 << 24) as f32
        })
    }

    /// The element at `index`, with NumPy's broadcasting: extra leading axes are dropped, and an
    /// axis of one element repeats.
    pub fn at(&self, index: &[usize]) -> f32 {
        let index = &index[index.len() - self.shape.len()..];
        let offset = self.shape.iter().zip(index).fold(0, |offset, (&size, &position)| {
            assert!(size == 1 || position < size, "{index:?} is outside {:?}", self.shape);
            offset * size + position % size
        });
        self.values[offset]
    }

    /// Axis `i` of the result is axis `permutation[i]` of `self`.
    pub fn transposed(&self, permutation: &[usize]) -> Self {
        let shape: Vec<usize> = permutation.iter().map(|&axis| self.shape[axis]).collect();
        Self::from_fn(&shape, |at| {
            let mut source = vec![0; at.len()];
            permutation.iter().zip(at).for_each(|(&axis, &position)| source[axis] = position);
            self.at(&source)
        })
    }

    /// NHWC to NCHW, at any rank. Below rank 3 the two are the same.
    pub fn channels_first(&self) -> Self {
        let mut permutation: Vec<usize> = (0..self.shape.len()).collect();
        if let Some(rest) = permutation.get_mut(1..).filter(|rest| !rest.is_empty()) {
            rest.rotate_right(1);
        }
        self.transposed(&permutation)
    }

    pub(super) fn map(&self, function: impl Fn(f32) -> f32) -> Self {
        Self::from_fn(&self.shape, |at| function(self.at(at)))
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), self.values.len());
        Self { shape: shape.to_vec(), values: self.values.clone() }
    }

    /// A TensorFlow axis, which counts from the end when negative.
    pub(super) fn axis(&self, axis: i64) -> usize {
        axis.rem_euclid(self.shape.len() as i64) as usize
    }

    /// The elements that differ from `index` along `axis` alone.
    pub(super) fn lane(&self, index: &[usize], axis: usize) -> Vec<f32> {
        let mut index = index.to_vec();
        let element = |position| {
            index[axis] = position;
            self.at(&index)
        };
        (0..self.shape[axis]).map(element).collect()
    }
}
