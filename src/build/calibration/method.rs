//! From a histogram to a scale.

use std::fmt;

use super::histogram::{Bin, Histogram};

/// The largest magnitude that INT8 holds with either sign.
pub(super) const STEPS: f64 = 127.0;

/// How a tensor's range is chosen. A narrower one rounds more finely, and clips more.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum CalibrationMethod {
    /// The largest magnitude that was seen.
    MinMax,
    /// The magnitude that this percentage of the values other than zero do not exceed. The default is this, at 99.99.
    Percentile(f64),
    /// The range at which the quantised distribution diverges least from the real one.
    Entropy,
}

impl Default for CalibrationMethod {
    fn default() -> Self {
        Self::Percentile(99.99)
    }
}

impl fmt::Display for CalibrationMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MinMax => f.write_str("min-max"),
            Self::Percentile(share) => write!(f, "percentile {share}"),
            Self::Entropy => f.write_str("entropy"),
        }
    }
}

impl CalibrationMethod {
    /// It is zero for a tensor of zeros, and infinite for one with no other finite value.
    pub(super) fn scale(self, histogram: &Histogram) -> f32 {
        let (bins, largest) = (histogram.bins(), histogram.largest());
        let range = match self {
            _ if bins.is_empty() && !histogram.is_finite() => f64::INFINITY,
            _ if bins.is_empty() => 0.0,
            Self::MinMax => largest,
            Self::Percentile(share) => percentile(&bins, share).unwrap_or(largest),
            Self::Entropy => entropy(&bins, largest),
        };
        (range / STEPS) as f32
    }
}

fn percentile(bins: &[Bin], share: f64) -> Option<f64> {
    let mut left = bins.iter().map(|bin| bin.count).sum::<f64>() * share / 100.0;
    bins.iter().find_map(|bin| {
        left -= bin.count;
        (left <= 0.0).then(|| bin.high + (bin.high - bin.low) * left / bin.count)
    })
}

/// How many equal bins the entropy is worked out on, and how many INT8 has for magnitudes.
const FINE: usize = 2048;
const LEVELS: usize = 128;

fn entropy(bins: &[Bin], largest: f64) -> f64 {
    let fine = even_bins(bins, largest);
    // Of equally good ranges the first wins, which is the widest.
    let candidates = (LEVELS..=FINE).rev().map(|kept| (divergence(&fine, kept), kept));
    let best = candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(FINE, |(_, kept)| kept);
    largest * best as f64 / FINE as f64
}

/// Shares each count among the equal bins that its own overlaps.
fn even_bins(bins: &[Bin], largest: f64) -> Vec<f64> {
    let mut fine = vec![0.0; FINE];
    for bin in bins {
        let [low, high] = [bin.low, bin.high].map(|edge| edge / largest * FINE as f64);
        let first = (low as usize).min(FINE - 1);
        if high <= (first + 1) as f64 {
            fine[first] += bin.count;
            continue;
        }
        for (index, count) in fine.iter_mut().enumerate().take(high.ceil() as usize).skip(first) {
            let overlap = high.min((index + 1) as f64) - low.max(index as f64);
            *count += bin.count * overlap / (high - low);
        }
    }
    fine
}

/// The Kullback-Leibler divergence between the first `kept` bins, with all that is clipped added
/// to the last, and the same bins without that, evened out within each level of INT8.
fn divergence(fine: &[f64], kept: usize) -> f64 {
    let (inside, clipped) = fine.split_at(kept);
    let [within, beyond] = [inside, clipped].map(|counts| counts.iter().sum::<f64>());
    let mut sum = 0.0;
    for level in 0..LEVELS {
        let (start, end) = (level * kept / LEVELS, (level + 1) * kept / LEVELS);
        let counts = &inside[start..end];
        let real = |at: usize| inside[at] + if at + 1 == kept { beyond } else { 0.0 };
        let used = (start..end).map(real).filter(|&count| count > 0.0);
        let quantized = counts.iter().sum::<f64>() / used.clone().count() as f64 / within;
        for count in used {
            let share = count / (within + beyond);
            sum += share * (share / quantized).ln();
        }
    }
    // A range that holds almost none of the values matches those few perfectly.
    if within > beyond { sum } else { f64::INFINITY }
}

#[cfg(test)]
mod tests {
    use super::CalibrationMethod::{Entropy, MinMax, Percentile};
    use super::*;

    fn range(method: CalibrationMethod, values: &[f32]) -> f64 {
        let mut histogram = Histogram::new();
        histogram.count(values);
        f64::from(method.scale(&histogram)) * STEPS
    }

    #[track_caller]
    fn assert_near(actual: f64, expected: f64, share: f64) {
        assert!((actual / expected - 1.0).abs() <= share, "{actual} is not {expected}");
    }

    /// The quantiles of an exponential distribution whose mean is `mean`.
    fn exponential(mean: f32) -> Vec<f32> {
        (1..200_000).map(|rank| -mean * (rank as f32 / 200_000.0).ln()).collect()
    }

    #[test]
    fn percentiles_are_those_of_the_distribution_at_any_size() {
        for mean in [1e-12, 1.0, 3e9] {
            for share in [50.0, 99.0, 99.9] {
                let expected = -f64::from(mean) * (1.0 - share / 100.0_f64).ln();
                assert_near(range(Percentile(share), &exponential(mean)), expected, 2e-3);
            }
        }
        assert_near(range(Percentile(100.0), &[0.3, -7.01, 2.0]), 7.01, 1e-6);
    }

    #[test]
    fn an_outlier_widens_only_min_max() {
        let values = [exponential(1.0), vec![-100.0]].concat();
        assert_near(range(MinMax, &values), 100.0, 1e-6);
        assert_near(range(Percentile(99.9), &values), 6.91, 1e-2);
        let range = range(Entropy, &values);
        assert!((7.0..14.0).contains(&range), "{range}");
    }

    #[test]
    fn entropy_clips_nothing_that_is_common() {
        let uniform: Vec<f32> = (0..100_000).map(|index| index as f32 / 2e4).collect();
        assert_near(range(Entropy, &uniform), 5.0, 1e-2);
        assert_near(range(Entropy, &[3.0; 10]), 3.0, 1e-2);
        assert_near(range(Entropy, &[0.1, 0.1, 3.0, 3.0, 3.0]), 3.0, 1e-2);
        let pixels: Vec<f32> = (0..25_600).map(|index| (index % 256) as f32).collect();
        assert_near(range(Entropy, &pixels), 255.0, 2e-2);
    }

    #[test]
    fn what_has_no_range_gets_none() {
        for method in [MinMax, Percentile(99.0), Entropy] {
            assert_eq!(range(method, &[0.0, -0.0]), 0.0);
            assert_eq!(range(method, &[0.0, f32::NAN]), f64::INFINITY);
            assert_near(range(method, &[f32::NEG_INFINITY, 2.0]), 2.0, 1e-2);
        }
    }
}
