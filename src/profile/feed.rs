//! The inputs of a measurement.

use std::collections::BTreeMap;

use nvinfer_model::{DataType, Tensor, bf16, f16};

use crate::engine::{Engine, Port};
use crate::error::{Error, Result, TensorFault};
use crate::shape::{ShapeRange, ValueRange};

#[derive(Clone, Debug)]
pub(super) enum Given {
    Shape(Vec<usize>),
    Data(Tensor),
}

/// Shapes that suit the engine, and the data that was given.
pub(super) struct Feed {
    pub shapes: BTreeMap<String, Vec<usize>>,
    pub batch: usize,
    given: BTreeMap<String, Given>,
    /// The optimisation profile that the rest is taken from.
    profile: usize,
}

impl Feed {
    pub fn new(
        engine: &Engine,
        given: &BTreeMap<String, Given>,
        batch: Option<usize>,
    ) -> Result<Self> {
        given.keys().try_for_each(|name| engine.find(name, true).map(drop))?;
        let mut profiles = 0..engine.optimization_profiles().len();
        let suiting = profiles.find_map(|at| Feed::within(engine, given, batch, Some(at)).ok());
        // The range around them all gives an error that speaks for each, here or in the run.
        suiting.map_or_else(|| Feed::within(engine, given, batch, None), Ok)
    }

    fn within<'a>(
        engine: &'a Engine,
        given: &BTreeMap<String, Given>,
        batch: Option<usize>,
        profile: Option<usize>,
    ) -> Result<Self> {
        let range_of = |port: &'a Port| profile.map_or(&port.range, |at| &port.ranges[at]);
        let inputs = || engine.0.ports.iter().filter(|port| port.is_input);
        let varies = |range: &ShapeRange| range.min.first() != range.max.first();
        // The input that tells the batch.
        let leader = inputs()
            .find(|port| varies(&port.range))
            .or(inputs().find(|port| !port.is_shape_tensor));
        let mut feed = Feed {
            shapes: BTreeMap::new(),
            batch: 1,
            given: given.clone(),
            profile: profile.unwrap_or(0),
        };
        for port in inputs() {
            let (name, range) = (port.info.name(), range_of(port));
            let leads = leader.is_some_and(|leader| std::ptr::eq(leader, port));
            let mut shape = match given.get(name) {
                Some(Given::Shape(shape)) => shape.clone(),
                Some(Given::Data(data)) => {
                    port.check_type(data.data_type())?;
                    data.shape().to_vec()
                }
                None => range.opt.clone(),
            };
            if let Some(batch) = batch.filter(|_| leads || varies(&port.range)) {
                set_batch(name, range, &mut shape, batch, given.contains_key(name))?;
            }
            if port.obstacle.is_none() && !range.contains(&shape) {
                let allowed = Box::new(range.clone());
                return Err(port.error(TensorFault::Shape { given: shape, allowed }));
            }
            if leads {
                feed.batch = shape.first().copied().unwrap_or(1);
            }
            feed.shapes.insert(name.to_owned(), shape);
        }
        Ok(feed)
    }

    /// The data for the input `port`.
    pub fn tensor(&self, port: &Port) -> Result<Tensor> {
        match self.given.get(port.info.name()) {
            Some(Given::Data(data)) => Ok(data.clone()),
            _ => made_up(
                port.info.data_type(),
                &self.shapes[port.info.name()],
                port.value_ranges.get(self.profile),
            ),
        }
    }
}

fn set_batch(
    name: &str,
    range: &ShapeRange,
    shape: &mut [usize],
    batch: usize,
    is_given: bool,
) -> Result<()> {
    let first = |shape: &[usize]| shape.first().copied().unwrap_or(1);
    let reason = if is_given && first(shape) != batch {
        format!("{batch} contradicts the shape {shape:?} that was given for {name:?}")
    } else if !(first(&range.min).max(1)..=first(&range.max)).contains(&batch) {
        format!("the engine takes {range} for {name:?}, and so no batch of {batch}")
    } else {
        shape.iter_mut().take(1).for_each(|size| *size = batch);
        return Ok(());
    };
    Err(Error::InvalidOption { option: "batch", reason })
}

/// The tuned `values` of a shape tensor, and for any other input noise.
pub(crate) fn made_up(
    data_type: DataType,
    shape: &[usize],
    values: Option<&ValueRange>,
) -> Result<Tensor> {
    match values {
        Some(range) => Ok(Tensor::new(shape, range.opt.clone())?.cast(data_type)?),
        None => noise(data_type, shape),
    }
}

/// Zeros would flatter the GPU, which then draws less power. But integers may be indices.
fn noise(data_type: DataType, shape: &[usize]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|index: usize| {
        let mixed = (index as u32).wrapping_mul(0x9e37_79b9);
        (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) as i32 as f32 / i32::MAX as f32
    });
    Ok(match data_type {
        DataType::F32 => Tensor::new(shape, values.collect())?,
        DataType::F16 => Tensor::new(shape, values.map(f16::from_f32).collect())?,
        DataType::BF16 => Tensor::new(shape, values.map(bf16::from_f32).collect())?,
        _ => {
            Tensor::from_bytes(data_type, shape, &vec![0; data_type.bytes_for(shape).unwrap_or(0)])?
        }
    })
}
