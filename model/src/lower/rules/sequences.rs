//! Sequences, which exist only while the graph is lowered.

use crate::DataType;
use crate::infer::{self, Rule, known};
use crate::lower::emit::{Call, Value, obstacle};
use crate::lower::form::{Outputs, form};
use crate::lower::inline;

/// The most tensors that are cut from one.
const MOST_CHUNKS: i64 = 4096;

#[derive(Clone)]
pub enum Sequence {
    List(Vec<String>),
    /// The parts of a tensor along an axis, whose number may vary. `size` is a scalar.
    Chunks {
        tensor: String,
        axis: i64,
        size: String,
        keeps_axis: bool,
    },
}

/// Gives `sequence` a name. The node that stands for it is an error if anything needs it in the end.
fn declare<'w>(call: &Call<'w>, sequence: Sequence) -> Value<'w> {
    let reason = form("").when("gives a sequence as an output, or to a node that varies", |_| true);
    let name = call.walk.refuse(call.walk.op(call.op(), &[]).node, &reason, None).concat();
    call.walk.state.borrow_mut().sequences.insert(name.clone(), sequence);
    call.walk.value(&name)
}

fn list<'w>(call: &Call<'w>, items: &[Value<'w>]) -> Value<'w> {
    declare(call, Sequence::List(items.iter().map(|item| item.name()).collect()))
}

pub fn of(x: Value) -> Rule<Sequence> {
    let found = x.walk.state.borrow().sequences.get(&x.name()).cloned();
    found.map_or_else(|| obstacle("reads a sequence that is an input, or whose length varies"), Ok)
}

fn length(x: Value) -> Rule<Value> {
    Ok(match of(x)? {
        Sequence::List(items) => x.walk.int(items.len() as i64),
        Sequence::Chunks { tensor, axis, size, .. } => {
            let size = x.walk.value(&size);
            (x.walk.value(&tensor).length(axis) + size - 1.0) / size
        }
    })
}

fn item<'w>(x: Value<'w>, position: Value<'w>) -> Rule<Value<'w>> {
    let position = position.cast(DataType::I64).scalar();
    match of(x)? {
        Sequence::List(items) => {
            Ok(x.walk.value(&items[infer::axis(position.int()?, items.len())?]))
        }
        Sequence::Chunks { tensor, axis, size, keeps_axis } => {
            let (tensor, size) = (x.walk.value(&tensor), x.walk.value(&size));
            let position = if matches!(position.int(), Ok(0..)) {
                position
            } else {
                position.unwrapped(length(x)?)
            };
            let start = (position * size).unsqueeze(&[0]);
            Ok(if keeps_axis {
                tensor.slice_between(axis, start, start + size)
            } else {
                tensor.gather(axis, position)
            })
        }
    }
}

fn items(x: Value) -> Rule<Vec<Value>> {
    let Ok(count @ ..=MOST_CHUNKS) = length(x)?.int() else {
        return obstacle("reads all of a sequence whose length varies");
    };
    (0..count).map(|position| item(x, x.walk.int(position))).collect()
}

pub fn split<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, axis) = (call.input(0), call.int("axis", 0));
    let sizes = call.optional(1).map_or_else(|| call.walk.int(1), |it| it.cast(DataType::I64));
    if sizes.rank()? == 0 {
        let keeps_axis = call.optional(1).is_some() || call.int("keepdims", 1) != 0;
        return Ok(declare(
            call,
            Sequence::Chunks { tensor: x.name(), axis, size: sizes.name(), keeps_axis },
        )
        .into());
    }
    let count = known(Some(sizes.fixed(0)?).filter(|&count| count <= MOST_CHUNKS))?;
    Ok(list(call, &call.walk.draft("Split", &[x, sizes], count as usize).with("axis", axis).all())
        .into())
}

pub fn operation<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    // Without a position, the end is meant.
    let position = |index, count: usize| match call.optional(index) {
        Some(position) if position.int()? < 0 => infer::axis(position.int()?, count),
        Some(position) => infer::axis(position.int()?, count + 1),
        None => Ok(count),
    };
    Ok(match call.op() {
        "Identity" => x,
        "SequenceConstruct" | "SequenceEmpty" => list(call, &call.inputs()),
        "SequenceLength" => length(x)?,
        "SequenceAt" => item(x, call.input(1))?,
        "SequenceInsert" => {
            let mut all = items(x)?;
            all.insert(position(2, all.len())?, call.input(1));
            list(call, &all)
        }
        "SequenceErase" => {
            let mut all = items(x)?;
            all.remove(position(1, all.len())?.min(known(all.len().checked_sub(1))?));
            list(call, &all)
        }
        _ => {
            let axis = call.int("axis", 0);
            let stacked = |item: Value<'w>| {
                if call.flag("new_axis") { item.unsqueeze(&[axis]) } else { item }
            };
            call.walk.concat(&Vec::from_iter(items(x)?.into_iter().map(stacked)), axis)
        }
    }
    .into())
}

pub fn map<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (body, mut results) = (known(call.node.subgraph("body"))?, Vec::new());
    for position in 0..items(call.input(0))?.len() as i64 {
        let own =
            |x: Value<'w>| if of(x).is_ok() { item(x, call.walk.int(position)) } else { Ok(x) };
        let inputs = call.inputs().into_iter().map(own).collect::<Rule<Vec<_>>>()?;
        results.push(inline::copy(call.walk, body.clone(), &inputs));
    }
    let column = |at: usize| list(call, &Vec::from_iter(results.iter().map(|row| row[at])));
    Ok((0..body.outputs.len()).map(column).collect())
}

/// An optional is the tensor that it holds, or an input that is left out.
pub fn optional<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0);
    let is_known = call.optional(0).is_none() || x.data_type() != DataType::Other || of(x).is_ok();
    match call.op() {
        _ if !is_known => obstacle("reads an optional input of the model"),
        "OptionalHasElement" => {
            Ok(call.walk.int(call.optional(0).is_some().into()).cast(DataType::Bool).into())
        }
        _ => Ok(x.into()),
    }
}
