//! How often each magnitude occurs in a tensor.
//!
//! A value's bin is the upper half of its bits, so bins are under 1% wide at any size. No range has
//! to be known beforehand: one pass is enough, and the order and grouping of the data do not matter.

const DROPPED_BITS: u32 = 16;
/// The bins of finite magnitudes come first, and then these two slots.
const BINS: usize = (f32::INFINITY.to_bits() >> DROPPED_BITS) as usize;
/// The bits of the largest finite magnitude.
const LARGEST: usize = BINS;
/// 1 if there was an infinity or a NaN.
const NOT_FINITE: usize = BINS + 1;
pub(super) const SLOTS: usize = BINS + 2;

/// Zeros are left out, since every scale holds them exactly.
#[derive(Debug, PartialEq)]
pub(super) struct Histogram(pub Vec<u64>);

/// The magnitudes from `low` up to `high`, and how many there were.
pub(super) struct Bin {
    pub low: f64,
    pub high: f64,
    pub count: f64,
}

impl Histogram {
    pub fn new() -> Self {
        Histogram(vec![0; SLOTS])
    }

    /// The twin of `count` in `kernels/calibration.cu`.
    pub fn count(&mut self, values: &[f32]) {
        let (slots, mut largest) = (&mut self.0[..], 0);
        for value in values {
            let magnitude = value.abs().to_bits();
            if magnitude >= f32::INFINITY.to_bits() {
                slots[NOT_FINITE] = 1;
            } else if magnitude != 0 {
                largest = largest.max(magnitude);
                slots[(magnitude >> DROPPED_BITS) as usize] += 1;
            }
        }
        slots[LARGEST] = slots[LARGEST].max(largest.into());
    }

    pub fn largest(&self) -> f64 {
        f32::from_bits(self.0[LARGEST] as u32).into()
    }

    pub fn is_finite(&self) -> bool {
        self.0[NOT_FINITE] == 0
    }

    /// The bins that are not empty, smallest first.
    pub fn bins(&self) -> Vec<Bin> {
        let edge = |bin: u32| f64::from(f32::from_bits(bin << DROPPED_BITS)).min(self.largest());
        let used = (0..).zip(&self.0[..BINS]).filter(|(_, count)| **count > 0);
        used.map(|(bin, &count)| Bin { low: edge(bin), high: edge(bin + 1), count: count as f64 })
            .collect()
    }
}
