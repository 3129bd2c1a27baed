//! `LSTM`, `GRU` and `RNN`.

use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;

/// The node, with `outputs[i]` applied to each output that it has.
fn mapped<'w>(
    all: Vec<Value<'w>>,
    change: impl Fn(usize, Value<'w>) -> Value<'w>,
) -> Vec<Value<'w>> {
    all.into_iter()
        .enumerate()
        .map(|(at, y)| if y == y.walk.none() { y } else { change(at, y) })
        .collect()
}

/// For one that has the batch first, an attribute that no parser reads.
pub fn time_first<'w>(call: &Call<'w>) -> Outputs<'w> {
    let inputs =
        mapped(
            call.inputs(),
            |at, x| if matches!(at, 0 | 5 | 6) { x.transpose(&[1, 0, 2]) } else { x },
        );
    let outputs = every_output(call, &inputs, "layout");
    Ok(mapped(outputs, |at, y| y.transpose(if at == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] })))
}

pub fn forwards<'w>(call: &Call<'w>) -> Outputs<'w> {
    if call.optional(4).is_some() {
        return obstacle("has sequences of unlike lengths");
    }
    let flip = |at, x: Value<'w>| if at == 0 { x.strided(0, -1, -END, -1) } else { x };
    Ok(mapped(every_output(call, &mapped(call.inputs(), flip), "direction"), flip))
}

fn every_output<'w>(call: &Call<'w>, inputs: &[Value<'w>], without: &str) -> Vec<Value<'w>> {
    call.again(inputs).without(&[without]).all()
}
