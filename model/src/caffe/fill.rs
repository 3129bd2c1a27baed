//! Weights that no file holds: the bilinear filler, and random ones.

use super::blobs::Stored;
use super::text::Fields;
use super::{Fault, fault::ensure};
use crate::import::limits::shape_text;

/// Random weights repeat after this many, which makes 500 MB of them a matter of copying. It is
/// prime, so that no two rows of a layer start alike.
const PERIOD: usize = 65_521;

/// What stands in for a blob that no file holds.
#[derive(Clone, Copy)]
pub(super) struct Fill<'a> {
    /// The layer's own filler, of which only "bilinear" is a fact and not a starting point.
    pub filler: Fields<'a>,
    pub mean: f32,
    pub deviation: f32,
}

impl<'a> Fill<'a> {
    /// Random values close to `mean`.
    pub fn near(mean: f32) -> Self {
        Self { filler: Fields::default(), mean, deviation: 0.02 }
    }

    /// Weights whose sum over `fan_in` values of mean square `power` has a mean square of 1.
    pub fn mixing(filler: Fields<'a>, fan_in: usize, power: f32) -> Self {
        let deviation = (fan_in.max(1) as f32 * power.max(1e-6)).sqrt().recip();
        Self { filler, mean: 0.0, deviation }
    }

    pub fn is_bilinear(&self) -> Result<bool, Fault> {
        Ok(self.filler.get("type")? == Some("bilinear"))
    }

    /// Uniform values that depend only on the seed and the blob's name.
    pub fn random(&self, shape: &[usize], seed: u64, name: &str) -> Stored {
        let mut state = name.bytes().fold(mix(seed), |state, byte| mix(state ^ u64::from(byte)));
        let count: usize = shape.iter().product();
        let values = (0..count.min(PERIOD)).map(|_| {
            state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
            let signed_unit = (mix(state) >> 40) as f32 / (1 << 23) as f32 - 1.0;
            self.mean + signed_unit * self.deviation * 3_f32.sqrt()
        });
        repeated(Stored::new(shape, values), count)
    }
}

/// The finaliser of SplitMix64. A library's generator could change between its versions, and
/// with it the model that a seed gives.
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// Caffe 1.0's kernel. It is off centre unless the size is 4n or 4n + 1; later commits mended
/// that, but the networks that were trained with it expect these values.
pub(super) fn bilinear(shape: &[usize]) -> Result<Stored, Fault> {
    ensure!(
        matches!(shape, [_, _, height, width] if height == width),
        "the bilinear filler needs a square kernel, not weights of shape {}",
        shape_text(shape)
    );
    let size = shape[3];
    let factor = size.div_ceil(2);
    let centre = (2 * factor - 1 - factor % 2) as f32 / (2 * factor) as f32;
    let tap = |index: usize| 1.0 - (index as f32 / factor as f32 - centre).abs();
    let kernel = (0..size * size).map(|index| tap(index / size) * tap(index % size));
    Ok(repeated(Stored::new(shape, kernel), shape.iter().product()))
}

/// Repeats a blob's values until there are `count`.
pub(super) fn repeated(Stored { shape, data: period }: Stored, count: usize) -> Stored {
    let length = 4 * count;
    let mut data = Vec::with_capacity(length);
    while data.len() < length {
        data.extend_from_slice(&period[..period.len().min(length - data.len())]);
    }
    Stored { shape, data: data.into() }
}
