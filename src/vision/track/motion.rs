//! Where a box will be next: ByteTrack's Kalman filter.
//!
//! Its centre, shape and height each move at a steady speed, and apart from the others.

use std::array;

/// One quantity and its speed, with their variances and their covariance.
#[derive(Clone, Copy, Debug)]
struct Filter {
    value: f32,
    speed: f32,
    value_variance: f32,
    speed_variance: f32,
    covariance: f32,
}

/// The centre's x and y, the width over the height, and the height.
#[derive(Clone, Debug)]
pub struct Motion([Filter; 4]);

const SHAPE: usize = 2;
const HEIGHT: usize = 3;

fn measured([left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
    let height = (bottom - top).max(1.0);
    [(left + right) / 2.0, (top + bottom) / 2.0, (right - left) / height, height]
}

/// How much a quantity and its speed change in a frame, as standard deviations.
fn noise(quantity: usize, height: f32) -> [f32; 2] {
    if quantity == SHAPE { [1e-2, 1e-5] } else { [height / 20.0, height / 160.0] }
}

impl Motion {
    pub fn new(bounds: [f32; 4]) -> Self {
        let values = measured(bounds);
        Motion(array::from_fn(|quantity| {
            let [value, speed] = noise(quantity, values[HEIGHT]);
            let doubts =
                if quantity == SHAPE { [value, speed] } else { [2.0 * value, 10.0 * speed] };
            let [value_variance, speed_variance] = doubts.map(|doubt| doubt * doubt);
            Filter {
                value: values[quantity],
                speed: 0.0,
                value_variance,
                speed_variance,
                covariance: 0.0,
            }
        }))
    }

    /// Moves on by a frame. A box that was not seen stops growing.
    pub fn predict(&mut self, was_seen: bool) {
        if !was_seen {
            self.0[HEIGHT].speed = 0.0;
        }
        let height = self.0[HEIGHT].value.max(1.0);
        for (quantity, it) in self.0.iter_mut().enumerate() {
            let [value, speed] = noise(quantity, height);
            it.value += it.speed;
            it.value_variance += 2.0 * it.covariance + it.speed_variance + value * value;
            it.covariance += it.speed_variance;
            it.speed_variance += speed * speed;
        }
    }

    pub fn correct(&mut self, bounds: [f32; 4]) {
        let height = self.0[HEIGHT].value.max(1.0);
        for (quantity, (it, seen)) in self.0.iter_mut().zip(measured(bounds)).enumerate() {
            let doubt = if quantity == SHAPE { 0.1 } else { height / 20.0 };
            let (total, error) = (it.value_variance + doubt * doubt, seen - it.value);
            let (value_gain, speed_gain) = (it.value_variance / total, it.covariance / total);
            it.value += value_gain * error;
            it.speed += speed_gain * error;
            it.speed_variance -= speed_gain * it.covariance;
            it.covariance *= 1.0 - value_gain;
            it.value_variance *= 1.0 - value_gain;
        }
    }

    pub fn bounds(&self) -> [f32; 4] {
        let [x, y, shape, height] = self.0.map(|filter| filter.value);
        let (across, down) = (shape * height / 2.0, height / 2.0);
        [x - across, y - down, x + across, y + down]
    }
}
