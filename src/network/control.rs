//! Loops, conditionals and assertions.

use std::fmt;

use nvinfer_sys::{ILoop, IRecurrenceLayer, LayerClass};

use super::call::{Enumerator, Handle, c_string, call};
use super::trips::{Role, Trips};
use super::{Layer, Network, Value};
use crate::error::{Result, invalid};

/// Which way along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the first element.
    Forward,
    /// From the last.
    Reverse,
}

/// A loop. Its body is every layer that depends on one of its iterators or recurrences.
///
/// It ends at the latest when one of its iterators has no more slices, or one of its stacks is full.
/// A constant count that could never be reached for that reason is an error.
///
/// ```no_run
/// # use nvinfer::network::{Binary, Definition, Direction};
/// # use nvinfer::{DataType, Tensor};
/// let sum_of_rows = Definition::new(|net| {
///     let x = net.input("x", DataType::F32, &[3, 4])?;
///     let rows = net.new_loop()?;
///     rows.repeat(net.constant(Tensor::scalar(3_i32))?)?;
///     let row = rows.iterate(x, 0, Direction::Forward)?;
///     let sum = rows.recurrence(net.constant(Tensor::vector(vec![0.0_f32; 4]))?)?;
///     rows.set_next(sum, net.binary(sum.value(), Binary::Add, row)?)?;
///     net.output("sum", rows.last(sum)?)
/// });
/// ```
pub struct Loop<'a, 'n, 'w> {
    net: &'a Network<'n, 'w>,
    handle: Handle<'n, ILoop>,
    /// Its place among the network's loops.
    index: usize,
}

/// A value that each trip of a [`Loop`] hands to the next.
#[derive(Clone, Copy)]
pub struct Recurrence<'n> {
    owner: Handle<'n, ILoop>,
    layer: Handle<'n, IRecurrenceLayer>,
    value: Value<'n>,
}

impl<'n> Recurrence<'n> {
    /// What it is in the present trip.
    pub fn value(self) -> Value<'n> {
        self.value
    }
}

impl<'n> Loop<'_, 'n, '_> {
    /// Makes `count` trips, which is a scalar.
    pub fn repeat(&self, count: Value<'n>) -> Result<()> {
        self.limit(count, "TripLimit::kCOUNT", Role::Count)
    }

    /// Goes on while `condition` holds, which is a scalar of the body.
    ///
    /// Nothing can stop a run, so see that the loop ends for any input, zeros included.
    pub fn repeat_while(&self, condition: Value<'n>) -> Result<()> {
        self.limit(condition, "TripLimit::kWHILE", Role::Condition)
    }

    fn limit(&self, value: Value<'n>, kind: &str, role: Role) -> Result<()> {
        let layer = call!(self.net, ILoop_addTripLimit(self.handle, value, Enumerator(kind)))?;
        self.note(role, layer);
        Ok(())
    }

    fn note(&self, role: Role, layer: Handle<'n, impl LayerClass>) {
        self.net.loops.borrow_mut()[self.index].layers.push((role, Layer(layer.base())));
    }

    /// A slice of `x` across `axis` for each trip.
    pub fn iterate(&self, x: Value<'n>, axis: usize, direction: Direction) -> Result<Value<'n>> {
        let (axis, reverse) = (x.axis("iterate", axis)?, direction == Direction::Reverse);
        let layer = call!(self.net, ILoop_addIterator(self.handle, x, axis, reverse))?;
        self.note(Role::Iterator { axis }, layer);
        self.net.result(layer)
    }

    /// A value that starts as `initial`. It needs [`set_next`](Self::set_next).
    pub fn recurrence(&self, initial: Value<'n>) -> Result<Recurrence<'n>> {
        let layer = call!(self.net, ILoop_addRecurrence(self.handle, initial))?;
        Ok(Recurrence { owner: self.handle, layer, value: self.net.result(layer)? })
    }

    /// Says what `recurrence` is in the next trip.
    pub fn set_next(&self, recurrence: Recurrence<'n>, next: Value<'n>) -> Result<()> {
        self.net.attach(self.own("set_next", recurrence)?.layer, 1, next)
    }

    /// What `recurrence` is after the last trip.
    pub fn last(&self, recurrence: Recurrence<'n>) -> Result<Value<'n>> {
        let (value, kind) =
            (self.own("last", recurrence)?.value, Enumerator("LoopOutput::kLAST_VALUE"));
        self.net.result(call!(self.net, ILoop_addLoopOutput(self.handle, value, kind, 0_usize))?)
    }

    /// Each trip's `value`, along a new `axis`. Its extent is the scalar `length`, and what lies
    /// beyond the last trip's value is unspecified. In a loop that also iterates, TensorRT-RTX needs
    /// `length` to be the number of slices.
    pub fn stack(
        &self,
        value: Value<'n>,
        axis: usize,
        length: Value<'n>,
        direction: Direction,
    ) -> Result<Value<'n>> {
        let kind = Enumerator(match direction {
            Direction::Forward => "LoopOutput::kCONCATENATE",
            Direction::Reverse => "LoopOutput::kREVERSE",
        });
        let layer = call!(self.net, ILoop_addLoopOutput(self.handle, value, kind, axis))?;
        self.note(Role::Stack, layer);
        self.net.attach(layer, 1, length)?;
        self.net.result(layer)
    }

    fn own(&self, method: &'static str, recurrence: Recurrence<'n>) -> Result<Recurrence<'n>> {
        if recurrence.owner.as_ptr() != self.handle.as_ptr() {
            return invalid(method, "the recurrence is another loop's");
        }
        Ok(recurrence)
    }
}

impl<'n, 'w> Network<'n, 'w> {
    /// Starts a loop.
    pub fn new_loop(&self) -> Result<Loop<'_, 'n, 'w>> {
        let handle = call!(self, INetworkDefinition_addLoop(self.handle))?;
        let mut loops = self.loops.borrow_mut();
        loops.push(Trips { handle, layers: Vec::new() });
        Ok(Loop { net: self, handle, index: loops.len() - 1 })
    }

    /// Runs the layers of `then` if the scalar `condition` holds, and else those of `otherwise`.
    /// Each is given `inputs`, and returns as many values as the other, of the same types.
    pub fn if_else(
        &self,
        condition: Value<'n>,
        inputs: &[Value<'n>],
        then: impl FnOnce(&[Value<'n>]) -> Result<Vec<Value<'n>>>,
        otherwise: impl FnOnce(&[Value<'n>]) -> Result<Vec<Value<'n>>>,
    ) -> Result<Vec<Value<'n>>> {
        let fork = call!(self, INetworkDefinition_addIfConditional(self.handle))?;
        call!(self, IIfConditional_setCondition(fork, condition))?;
        let enter =
            |&input: &Value<'n>| self.result(call!(self, IIfConditional_addInput(fork, input))?);
        let inputs = inputs.iter().map(enter).collect::<Result<Vec<_>>>()?;
        let (then, otherwise) = (then(&inputs)?, otherwise(&inputs)?);
        if then.len() != otherwise.len() {
            let reason = format!("the branches give {} and {} values", then.len(), otherwise.len());
            return invalid("if_else", reason);
        }
        let leave = |(a, b): (Value<'n>, Value<'n>)| {
            self.result(call!(self, IIfConditional_addOutput(fork, a, b))?)
        };
        then.into_iter().zip(otherwise).map(leave).collect()
    }

    /// Fails the build or the run with `message` unless `condition` holds, which must follow from
    /// shapes alone.
    pub fn assert(&self, condition: Value<'n>, message: &str) -> Result<()> {
        let message = c_string(message)?;
        call!(self, INetworkDefinition_addAssertion(self.handle, condition, &message)).map(drop)
    }
}

impl fmt::Debug for Loop<'_, '_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop").finish_non_exhaustive()
    }
}

impl fmt::Debug for Recurrence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recurrence").field(&self.value).finish()
    }
}
