//! Loops and a conditional whose course depends on the input `x`, which has rows of two.

use nvinfer::network::{
    Binary, Definition, Direction, Loop, Network, Recurrence, Reduction, Unary, Value,
};
use nvinfer::{Builder, DataType, Result};

use super::layers::{Layers, floats, ints};

pub struct Case {
    pub name: &'static str,
    /// The rows of `x`, or -1 for any number up to 4.
    rows: i64,
    layers: Layers,
    /// What it gives for `x`.
    pub expected: fn(&[f32]) -> Vec<f32>,
}

impl Case {
    pub fn definition(&self) -> Definition<'static> {
        let (rows, layers) = (self.rows, self.layers);
        Definition::new(move |net| {
            net.output("y", layers(net, net.input("x", DataType::F32, &[rows, 2])?)?)
        })
    }

    pub fn builder(&self, builder: Builder) -> Builder {
        if self.rows < 0 { builder.max_batch_size(4) } else { builder }
    }

    /// Enough of one shape in a row for a graph to be captured and replayed.
    pub fn inputs(&self) -> Vec<Vec<f32>> {
        let firsts = [1., 1., 3., 40., 2., 900., 1.].into_iter();
        let mut inputs =
            Vec::from_iter(firsts.map(|first| vec![first, 2., 3., 4., 5., 6., 7., 8.]));
        if self.rows < 0 {
            inputs.extend([vec![4., 1.], vec![4., 1., 2., 2.]]);
        }
        inputs
    }
}

/// The first element of `x`, which is at least 1 so that each loop ends.
fn first<'n>(net: &Network<'n, '_>, x: Value<'n>) -> Result<Value<'n>> {
    let at = ints(net, &[1, 2], &[0, 0])?;
    let first = net.gather(x, at, nvinfer::network::Gather::Coordinates(0))?;
    net.binary(
        net.reduce(first, Reduction::Max, &[0], false)?,
        Binary::Max,
        floats(net, &[], &[1.])?,
    )
}

/// Doubles the first element of `x` while it is under 100.
fn doubling<'n>(
    net: &Network<'n, '_>,
    trips: &Loop<'_, 'n, '_>,
    x: Value<'n>,
) -> Result<Recurrence<'n>> {
    let n = trips.recurrence(first(net, x)?)?;
    trips.repeat_while(net.binary(n.value(), Binary::Less, floats(net, &[], &[100.])?)?)?;
    trips.set_next(n, net.binary(n.value(), Binary::Add, n.value())?)?;
    Ok(n)
}

fn doublings(x: &[f32]) -> usize {
    (0..).find(|&trips| x[0] * 2_f32.powi(trips) >= 100.).unwrap() as usize
}

/// The sum of the rows that the loop visits.
fn summing<'n>(net: &Network<'n, '_>, trips: &Loop<'_, 'n, '_>, x: Value<'n>) -> Result<Value<'n>> {
    let row = trips.iterate(x, 0, Direction::Forward)?;
    let sum = trips.recurrence(floats(net, &[2], &[0., 0.])?)?;
    trips.set_next(sum, net.binary(sum.value(), Binary::Add, row)?)?;
    trips.last(sum)
}

fn sum(x: &[f32], rows: usize) -> Vec<f32> {
    (0..2).map(|column| x.chunks(2).take(rows).map(|row| row[column]).sum()).collect()
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case {
        name: "fork", rows: 4,
        layers: |net, x| {
            let over = net.binary(first(net, x)?, Binary::Greater, floats(net, &[], &[2.5])?)?;
            let negated = |x: &[_]| Ok(vec![net.unary(x[0], Unary::Neg)?]);
            Ok(net.if_else(over, &[x], negated, |x| Ok(vec![net.binary(x[0], Binary::Mul, x[0])?]))?[0])
        },
        expected: |x| x.iter().map(|&value| if x[0] > 2.5 { -value } else { value * value }).collect(),
    },
    Case {
        name: "while", rows: 4,
        layers: |net, x| { let trips = net.new_loop()?; trips.last(doubling(net, &trips, x)?) },
        expected: |x| vec![x[0] * 2_f32.powi(doublings(x) as i32)],
    },
    Case {
        name: "fixed_count", rows: 4,
        layers: |net, x| { let trips = net.new_loop()?; trips.repeat(ints(net, &[], &[4])?)?; summing(net, &trips, x) },
        expected: |x| sum(x, 4),
    },
    Case {
        name: "count_past_the_rows", rows: -1,
        layers: |net, x| { let trips = net.new_loop()?; trips.repeat(ints(net, &[], &[100_000])?)?; summing(net, &trips, x) },
        expected: |x| sum(x, 4),
    },
    Case {
        name: "count_from_the_data", rows: 4,
        layers: |net, x| {
            let trips = net.new_loop()?;
            trips.repeat(net.cast(first(net, x)?, DataType::I32)?)?;
            summing(net, &trips, x)
        },
        expected: |x| sum(x, x[0] as usize),
    },
    Case {
        name: "while_past_the_rows", rows: 4,
        layers: |net, x| { let trips = net.new_loop()?; doubling(net, &trips, x)?; summing(net, &trips, x) },
        expected: |x| sum(x, doublings(x)),
    },
    // The stack's elements beyond the last trip are unspecified, so each input makes two trips or more.
    Case {
        name: "while_past_the_stack", rows: 4,
        layers: |net, x| {
            let (trips, small) = (net.new_loop()?, net.binary(x, Binary::Min, floats(net, &[1, 1], &[9.])?)?);
            trips.stack(doubling(net, &trips, small)?.value(), 0, ints(net, &[], &[2])?, Direction::Forward)
        },
        expected: |x| vec![x[0].min(9.), 2. * x[0].min(9.)],
    },
];
