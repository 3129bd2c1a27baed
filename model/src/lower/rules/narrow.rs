//! Integers of 8 and 16 bits, with which TensorRT computes nothing.
//!
//! Each such tensor is a `Cast` of its carrier, a wider tensor with the same values. Its readers
//! are given the carrier, so the cast is needed only where the tensor is an output.

use super::types::involves;
use crate::DataType;
use crate::lower::emit::{Call, Value};
use crate::lower::form::Outputs;
use crate::onnx::ops;

/// Even BF16 holds 8 bits exactly, so no precision can harm the first kind.
pub fn carrier_type(narrow: DataType) -> Option<DataType> {
    match narrow {
        DataType::I4 | DataType::U4 | DataType::I8 | DataType::U8 => Some(DataType::F32),
        DataType::I16 | DataType::U16 => Some(DataType::I32),
        _ => None,
    }
}

/// The values of `x` in a type that TensorRT computes in.
pub fn carrier(x: Value) -> Value {
    let Some(wide) = carrier_type(x.data_type()) else { return x };
    let known = x.walk.state.borrow().carriers.get(&x.name()).cloned();
    match known {
        Some(name) => x.walk.value(&name),
        None if x.is_constant() => x.cast(wide),
        None => x.walk.op("Cast", &[x]).with("to", wide).verbatim(),
    }
}

/// The tensor of type `narrow` that has the values of `wide`, which lie in its range.
pub fn held_in(wide: Value, narrow: DataType) -> Value {
    let (walk, wide) = (wide.walk, wide.cast(carrier_type(narrow).unwrap_or(narrow)));
    let tensor = walk.op("Cast", &[wide]).with("to", narrow).verbatim();
    let (name, carrier) = (tensor.name(), wide.name());
    walk.state.borrow_mut().carriers.insert(name, carrier);
    tensor
}

pub fn is_carried(x: Value) -> bool {
    x.walk.state.borrow().carriers.contains_key(&x.name())
}

/// The same for integers of any size, of which the low bits are kept.
fn wrapped(wide: Value, narrow: DataType) -> Value {
    let (low, high) = narrow.integer_range().map_or((0.0, 0.0), |(a, b)| (a as f64, b as f64));
    let wide = if wide.data_type().is_integer() { wide } else { wide.cast(DataType::I32) };
    let count = high - low + 1.0;
    let wrapped = if low == 0.0 {
        wide.binary("Mod", count)
    } else {
        (wide - low).binary("Mod", count) + low
    };
    held_in(wrapped, narrow)
}

pub fn is_narrow(call: &Call) -> bool {
    let op = call.op();
    let is_known = call.infer(|site| site.output_types()).iter().all(|&it| it != DataType::Other);
    involves(call, &[DataType::I8, DataType::U8, DataType::I16, DataType::U16])
        && is_known
        && !op.ends_with("uantizeLinear")
        && call.node.subgraphs().next().is_none()
}

pub fn on_carriers<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (op, types) = (call.op(), call.infer(|site| site.output_types()));
    if op == "Cast" {
        let (from, to, x) = (call.input(0).data_type(), types[0], carrier(call.input(0)));
        let ranges = from.integer_range().zip(to.integer_range());
        let fits = from == DataType::Bool || ranges.is_some_and(|(a, b)| b.0 <= a.0 && a.1 <= b.1);
        return Ok(match carrier_type(to) {
            None => x.cast(to),
            Some(_) if fits => held_in(x, to),
            Some(_) => wrapped(x, to),
        }
        .into());
    }
    let only_chooses = ops::is_movement(op)
        || ops::is_comparison(op)
        || matches!(
            op,
            "ArgMax"
                | "ArgMin"
                | "Clip"
                | "Max"
                | "MaxPool"
                | "Min"
                | "NonZero"
                | "ReduceMax"
                | "ReduceMin"
                | "Relu"
                | "Resize"
                | "Shape"
                | "Size"
                | "TopK"
                | "Where"
        );
    let widen = |x: Value<'w>| match carrier_type(x.data_type()) {
        Some(_) if !only_chooses => carrier(x).cast(DataType::I32),
        _ => carrier(x),
    };
    let inputs: Vec<Value> = call.inputs().into_iter().map(widen).collect();
    let narrow = |(y, to): (Value<'w>, DataType)| match carrier_type(to) {
        Some(_) if y == call.walk.none() => y,
        // An interpolated value is cut to a whole number.
        Some(_) if op == "Resize" => held_in(y.cast(DataType::I32), to),
        Some(_) if only_chooses => held_in(y, to),
        Some(_) => wrapped(y, to),
        None => y,
    };
    Ok(call.again(&inputs).all().into_iter().zip(types).map(narrow).collect())
}
