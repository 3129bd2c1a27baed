//! The inputs of a check.

use nvinfer_model::{Model, TensorInfo};

use super::Named;
use crate::build::calibration::{Batch, Calibration, Opened, Port};
use crate::build::options::Options;
use crate::build::shapes;
use crate::error::{Error, Result, invalid};
use crate::profile::feed::made_up;

const OPTION: &str = "data";

/// The inputs of each run, grouped as the engine of `model` takes them.
pub(super) fn gather(data: &[Batch], model: &Model, options: &Options) -> Result<Vec<Named>> {
    let inputs = model.inputs();
    if data.is_empty() {
        let named = |input: &TensorInfo| match shapes::of_input(input, options) {
            Some(range) => {
                let values = options.shapes.first().values.remove(input.name());
                let tensor = made_up(input.data_type(), &range.opt, values.as_ref())?;
                Ok((input.name().to_owned(), tensor))
            }
            None => invalid(OPTION, format!("the input {input} has no fixed shape, so give data")),
        };
        return Ok(vec![inputs.iter().map(named).collect::<Result<_>>()?]);
    }
    let port = |input| {
        let declared = Port::declared(input);
        Port { range: shapes::of_input(input, options).or(declared.range), ..declared }
    };
    let source = Calibration::batches(data.to_vec());
    let Opened::Data(mut feed) = source.open(|| Ok(inputs.iter().map(port).collect()))? else {
        unreachable!("batches are data")
    };
    let names = || inputs.iter().map(|input| input.name().to_owned());
    let runs = std::iter::from_fn(|| feed.next().transpose());
    match runs.map(|tensors| Ok(names().zip(tensors?).collect())).collect() {
        Err(Error::Calibration { reason }) => invalid(OPTION, reason),
        runs => runs,
    }
}
