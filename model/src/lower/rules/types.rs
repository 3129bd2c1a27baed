//! Operations that a target has, but not for some type.

use crate::DataType;
use crate::infer::known;
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::Outputs;

pub fn on_integers(call: &Call) -> bool {
    call.input(0).data_type().is_integer()
}

pub fn on_halves(call: &Call) -> bool {
    call.input(0).data_type() == DataType::F16
}

pub fn on_booleans(call: &Call) -> bool {
    call.input(usize::from(call.op() == "Where")).data_type() == DataType::Bool
}

/// The node with the inputs that `is_data` accepts cast to `to`, and its outputs cast back.
fn in_type<'w>(
    call: &Call<'w>,
    to: DataType,
    is_data: impl Fn(usize, Value) -> bool,
) -> Outputs<'w> {
    let cast = |(index, x): (usize, Value<'w>)| if is_data(index, x) { x.cast(to) } else { x };
    let inputs: Vec<Value> = call.inputs().into_iter().enumerate().map(cast).collect();
    let outputs = call.again(&inputs).all().into_iter().zip(call.infer(|site| site.output_types()));
    Ok(outputs
        .map(|(y, data_type)| if y == call.walk.none() { y } else { y.cast(data_type) })
        .collect())
}

/// FP32 holds integers exactly up to 2^24.
pub fn in_floats<'w>(call: &Call<'w>) -> Outputs<'w> {
    let own = call.input(0).data_type();
    in_type(call, DataType::F32, |index, x| index == 0 || own.is_float() && x.data_type() == own)
}

pub fn in_integers<'w>(call: &Call<'w>) -> Outputs<'w> {
    let first = usize::from(call.op() == "Where");
    in_type(call, DataType::I32, |index, x| index >= first && x.data_type() == DataType::Bool)
}

/// `ReduceMax` and `ReduceMin` of booleans. Of none, they give the least and the greatest integer.
pub fn any_or_all<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.again(&[call.input(0).cast(DataType::I32)]).one().binary("Greater", 0.0).into())
}

pub fn has_integer_operand(call: &Call) -> bool {
    call.inputs().iter().any(|x| x.data_type().is_integer())
}

pub fn power<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (base, exponent) = (call.input(0), call.input(1));
    let own = base.data_type();
    if !own.is_integer() {
        return Ok(base.binary("Pow", exponent.cast(own)).into());
    }
    if let (Ok(count @ 1..=8), Ok(0)) = (exponent.int(), exponent.rank()) {
        return Ok((1..count).fold(base, |product, _| product * base).into());
    }
    let power = base.cast(DataType::F64).binary("Pow", exponent.cast(DataType::F64));
    Ok(if exponent.data_type().is_integer() { (power + 0.5).unary("Floor") } else { power }
        .cast(own)
        .into())
}

/// A product of integers, which TensorRT's matrix kernels would round.
pub fn integer_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (a, b) = (call.input(0), call.input(1));
    Ok(match (a.rank()?, b.rank()?) {
        (_, 1) => (a * b).collapse("ReduceSum", &[-1]),
        (1, _) => (a.unsqueeze(&[1]) * b).collapse("ReduceSum", &[-2]),
        (a_rank, b_rank) => {
            (a.unsqueeze(&[a_rank]) * b.unsqueeze(&[b_rank - 2])).collapse("ReduceSum", &[-2])
        }
    }
    .into())
}

/// The integers of which these floats are a copy.
pub fn whole(x: Value) -> Option<Value> {
    if x.data_type().is_integer() || x.ints().is_ok() {
        return Some(x.cast(DataType::I64));
    }
    whole(x.origin(&["Cast", "Identity"])?.input(0))
}

pub fn float_range<'w>(call: &Call<'w>) -> Outputs<'w> {
    let Some(bounds) = call.inputs().into_iter().map(whole).collect::<Option<Vec<_>>>() else {
        return obstacle("has bounds that may not be whole numbers");
    };
    Ok(known(call.again(&bounds).all().pop())?.cast(call.input(0).data_type()).into())
}

/// Whether an input or the result has one of `types`.
pub fn involves(call: &Call, types: &[DataType]) -> bool {
    let made = call.infer(|site| site.output_types());
    call.inputs().iter().map(|x| x.data_type()).chain(made).any(|own| types.contains(&own))
}
