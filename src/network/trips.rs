//! Keeps a loop within the tensors that it reads and fills, which TensorRT does not promise to do.

use nvinfer_model::{DataType, Tensor};
use nvinfer_sys::ILoop;

use super::call::{Enumerator, Handle, call};
use super::{Binary, Gather, Layer, Network, Value};
use crate::error::{Result, invalid};

/// What a layer means for the number of its loop's trips.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Count,
    Condition,
    Iterator { axis: usize },
    Stack,
}

/// A loop, with those of its layers that have a [`Role`].
pub(super) struct Trips<'n> {
    pub handle: Handle<'n, ILoop>,
    pub layers: Vec<(Role, Layer<'n>)>,
}

impl<'n> Network<'n, '_> {
    /// Lowers each loop's count to the room that it has, unless that is known to be enough.
    pub(super) fn bound_loops(&self) -> Result<()> {
        self.loops.take().iter().try_for_each(|trips| self.bound(trips))
    }

    fn bound(&self, trips: &Trips<'n>) -> Result<()> {
        let find = |wanted: fn(Role) -> bool| trips.layers.iter().find(|(role, _)| wanted(*role));
        let limit = find(|role| matches!(role, Role::Count)).map(|&(_, layer)| layer);
        let may_end_early = find(|role| matches!(role, Role::Condition)).is_some();
        let count = limit.map(|layer| input(layer, 0)).transpose()?;
        let known_count = count.map_or(Ok(None), |count| self.known(count))?;

        let (mut fixed, mut computed) = (None, Vec::new());
        for &(role, layer) in &trips.layers {
            let (room, method) = match role {
                Role::Count | Role::Condition => continue,
                Role::Iterator { axis } => (self.extent(input(layer, 0)?, axis)?, "iterate"),
                Role::Stack => (self.room(input(layer, 1)?)?, "stack"),
            };
            match (room, known_count) {
                (Room::Fixed(room), Some(count)) if count <= room => {}
                (Room::Fixed(room), Some(count)) if !may_end_early => {
                    let reason =
                        format!("it has room for {room} trips, and the loop makes {count}");
                    return invalid(method, reason);
                }
                (Room::Fixed(room), _) => fixed = Some(room.min(fixed.unwrap_or(room))),
                (Room::Computed(room), _) if Some(room) == count => {}
                (Room::Computed(room), _) => computed.push(room),
            }
        }
        if let Some(room) = fixed {
            computed.push(self.constant(Tensor::scalar(i32::try_from(room).unwrap_or(i32::MAX)))?);
        }
        let Some(first) = computed.pop() else { return Ok(()) };
        let mut others = computed.into_iter().chain(count);
        let least = others.try_fold(first, |least, other| self.least(least, other))?;
        match limit {
            Some(layer) => self.attach(layer.0, 0, least),
            None => {
                let kind = Enumerator("TripLimit::kCOUNT");
                call!(self, ILoop_addTripLimit(trips.handle, least, kind)).map(drop)
            }
        }
    }

    fn least(&self, a: Value<'n>, b: Value<'n>) -> Result<Value<'n>> {
        let widened =
            |value: Value<'n>, other: Value<'n>| match (value.data_type()?, other.data_type()?) {
                (DataType::I32, DataType::I64) => self.cast(value, DataType::I64),
                _ => Ok(value),
            };
        self.binary(widened(a, b)?, Binary::Min, widened(b, a)?)
    }

    fn extent(&self, x: Value<'n>, axis: usize) -> Result<Room<'n>> {
        match x.shape()?[x.axis("iterate", axis)?] {
            extent @ 0.. => Ok(Room::Fixed(extent)),
            _ => {
                let axis = self.constant(Tensor::scalar(axis as i32))?;
                self.gather(self.shape(x)?, axis, Gather::Slices(0)).map(Room::Computed)
            }
        }
    }

    fn room(&self, length: Value<'n>) -> Result<Room<'n>> {
        Ok(self.known(length)?.map_or(Room::Computed(length), Room::Fixed))
    }

    /// The integer that `scalar` holds, if it is a constant.
    fn known(&self, scalar: Value<'n>) -> Result<Option<i64>> {
        let Some(constant) = self.made_by(scalar, "kCONSTANT")? else { return Ok(None) };
        let weights = &constant.weights()?[0];
        Ok(match (weights.as_slice::<i32>(), weights.as_slice::<i64>()) {
            (Ok(&[narrow]), _) => Some(narrow.into()),
            (_, Ok(&[wide])) => Some(wide),
            _ => None,
        })
    }
}

/// How many trips a layer has elements for.
enum Room<'n> {
    Fixed(i64),
    Computed(Value<'n>),
}

/// It is read from the layer, since `replace_input` may have changed it.
fn input(layer: Layer<'_>, index: usize) -> Result<Value<'_>> {
    match layer.inputs()?.get(index) {
        Some(&Some(value)) => Ok(value),
        _ => invalid("new_loop", format!("{:?} has no input {index}", layer.name()?)),
    }
}
