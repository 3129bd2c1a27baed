//! What rules are written in: tensors with arithmetic, each step of which is lowered in its turn.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::walk::Walk;
use crate::infer::{self, Fact, Gap, Num, Rule, Site, known};
use crate::onnx::{Node, Weight};
use crate::{AttributeValue, DataType, Tensor};

/// A `Slice` bound that is past the end of any axis, and that TensorRT 8 need not clamp.
pub(super) const END: i64 = i32::MAX as i64;

/// Stops a rule. The reason follows "it cannot be replaced, since it".
pub(super) fn obstacle<T>(reason: &str) -> Rule<T> {
    Err(Gap::Conflict(reason.to_owned()))
}

/// A node, as a rule or a row of the table looks at it.
pub(super) struct Call<'w> {
    pub walk: &'w Walk<'w>,
    pub node: Node,
}

impl<'w> Call<'w> {
    pub fn new(walk: &'w Walk<'w>, node: Node) -> Self {
        Self { walk, node }
    }

    pub fn op(&self) -> &str {
        &self.node.op
    }

    /// An input. If it is left out, nothing is known of it.
    pub fn input(&self, index: usize) -> Value<'w> {
        self.walk.value(self.node.input(index).unwrap_or_default())
    }

    pub fn optional(&self, index: usize) -> Option<Value<'w>> {
        self.node.input(index).map(|name| self.walk.value(name))
    }

    pub fn inputs(&self) -> Vec<Value<'w>> {
        (0..self.node.inputs.len()).map(|index| self.input(index)).collect()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.node.int(name).unwrap_or(default)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.node.float(name).unwrap_or(default).into()
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.node.text(name).unwrap_or(default)
    }

    /// Asks inference about the node.
    pub fn infer<T>(&self, ask: impl FnOnce(Site) -> T) -> T {
        ask(self.walk.state.borrow().facts.site(&self.node))
    }

    /// The `axis` attribute, counted from the front of the first input.
    pub fn axis(&self, default: i64) -> Rule<i64> {
        self.infer(|site| Ok(site.axis(default)? as i64))
    }

    /// The same node on other inputs.
    pub fn again(&self, inputs: &[Value<'w>]) -> Draft<'w> {
        self.again_as(&self.node.op, inputs)
    }

    /// A standard operation with this node's attributes and number of outputs.
    pub fn again_as(&self, op: &str, inputs: &[Value<'w>]) -> Draft<'w> {
        let mut draft = self.walk.draft(op, inputs, self.node.outputs.len());
        draft.node.attributes.clone_from(&self.node.attributes);
        let unused = draft.node.outputs.iter_mut().zip(&self.node.outputs).skip(1);
        unused.filter(|(_, old)| old.is_empty()).for_each(|(new, _)| new.clear());
        draft
    }
}

impl<'w> Walk<'w> {
    pub fn value(&'w self, name: &str) -> Value<'w> {
        let (index, _) = self.state.borrow_mut().tensors.insert_full(name.to_owned());
        Value { walk: self, index }
    }

    /// An input that is left out.
    pub fn none(&'w self) -> Value<'w> {
        self.value("")
    }

    pub fn constant(&'w self, tensor: Tensor) -> Value<'w> {
        let name = self.state.borrow_mut().fresh("constant");
        self.state.borrow_mut().add_weight(Weight::from_tensor(&name, tensor));
        self.value(&name)
    }

    pub fn ints(&'w self, values: &[i64]) -> Value<'w> {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn int(&'w self, value: i64) -> Value<'w> {
        self.constant(Tensor::scalar(value))
    }

    pub fn draft(&'w self, op: &str, inputs: &[Value<'w>], outputs: usize) -> Draft<'w> {
        let inputs = inputs.iter().map(|value| value.name()).collect();
        Draft { walk: self, node: self.state.borrow_mut().new_node(op, inputs, outputs) }
    }

    pub fn op(&'w self, op: &str, inputs: &[Value<'w>]) -> Draft<'w> {
        self.draft(op, inputs, 1)
    }

    pub fn concat(&'w self, parts: &[Value<'w>], axis: i64) -> Value<'w> {
        match parts {
            [only] => *only,
            _ => self.op("Concat", parts).with("axis", axis).one(),
        }
    }
}

/// A node that is not yet written.
#[must_use]
pub(super) struct Draft<'w> {
    walk: &'w Walk<'w>,
    pub node: Node,
}

impl<'w> Draft<'w> {
    pub fn with(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        self.node.set(name, value);
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.node.attributes.retain(|attribute| !names.contains(&&*attribute.name));
        self
    }

    /// Writes it, and gives its outputs.
    pub fn all(self) -> Vec<Value<'w>> {
        self.walk.lower(self.node, false).iter().map(|name| self.walk.value(name)).collect()
    }

    /// Writes it with its first output alone.
    pub fn one(mut self) -> Value<'w> {
        self.node.outputs.truncate(1);
        let walk = self.walk;
        self.all().pop().unwrap_or_else(|| walk.none())
    }

    /// Writes it with no look at the table.
    pub fn verbatim(self) -> Value<'w> {
        self.walk.value(&self.walk.keep(self.node).concat())
    }
}

/// A tensor of the lowered graph.
#[derive(Clone, Copy)]
pub(super) struct Value<'w> {
    pub walk: &'w Walk<'w>,
    index: usize,
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'w> From<Value<'w>> for Vec<Value<'w>> {
    fn from(value: Value<'w>) -> Self {
        vec![value]
    }
}

/// A tensor, or a number that takes the type of the tensor beside it.
pub(super) trait Operand<'w> {
    fn beside(self, other: Value<'w>) -> Value<'w>;
}

impl<'w> Operand<'w> for Value<'w> {
    fn beside(self, _: Value<'w>) -> Value<'w> {
        self
    }
}

impl<'w> Operand<'w> for f64 {
    fn beside(self, other: Value<'w>) -> Value<'w> {
        other.like(self)
    }
}

macro_rules! arithmetic {
    ($($op:ident $method:ident),*) => {$(
        impl<'w, T: Operand<'w>> $op<T> for Value<'w> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(stringify!($op), other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("Neg")
    }
}

/// What is known of it.
impl<'w> Value<'w> {
    pub fn name(self) -> String {
        self.walk.state.borrow().tensors[self.index].clone()
    }

    pub fn fact<T>(self, ask: impl FnOnce(&Fact) -> T) -> T {
        let state = self.walk.state.borrow();
        ask(state.facts.get(&state.tensors[self.index]))
    }

    pub fn data_type(self) -> DataType {
        self.fact(|fact| fact.data_type)
    }

    pub fn dims(self) -> Rule<Vec<Num>> {
        known(self.fact(|fact| fact.shape.clone()))
    }

    pub fn rank(self) -> Rule<i64> {
        Ok(known(self.fact(Fact::rank))? as i64)
    }

    pub fn dim(self, axis: i64) -> Rule<Num> {
        let mut dims = self.dims()?;
        Ok(dims.swap_remove(infer::axis(axis, dims.len())?))
    }

    /// The length of an axis, which must be fixed.
    pub fn fixed(self, axis: i64) -> Rule<i64> {
        known(self.dim(axis)?.int())
    }

    /// Its values, if they are few and known.
    pub fn ints(self) -> Rule<Vec<i64>> {
        known(self.fact(Fact::ints))
    }

    /// Its one value, if that is known.
    pub fn int(self) -> Rule<i64> {
        known(self.ints()?.pop())
    }

    pub fn is_constant(self) -> bool {
        self.walk.state.borrow().constants.contains_key(&self.name())
    }

    pub fn tensor(self) -> Option<Tensor> {
        self.walk.state.borrow().constants.get(&self.name())?.to_tensor().ok()
    }

    /// The node that gives it as its first output, if that has one of these operations.
    pub fn origin(self, operations: &[&str]) -> Option<Call<'w>> {
        let node = self.walk.state.borrow().origins.get(&self.name())?.clone();
        operations.contains(&node.standard_op()).then(|| Call::new(self.walk, node))
    }
}

/// Element by element.
impl<'w> Value<'w> {
    /// A scalar of its type. If that is unknown it is FP32, and a wrong guess is then an error in
    /// the target, never a wrong answer.
    pub fn like(self, number: f64) -> Self {
        let scalar = Tensor::scalar(number).rounded(self.data_type());
        self.walk.constant(scalar.unwrap_or_else(|| Tensor::scalar(number as f32)))
    }

    pub fn unary(self, op: &str) -> Self {
        self.walk.op(op, &[self]).one()
    }

    pub fn binary(self, op: &str, other: impl Operand<'w>) -> Self {
        self.walk.op(op, &[self, other.beside(self)]).one()
    }

    pub fn clamp(self, low: impl Operand<'w>, high: impl Operand<'w>) -> Self {
        self.binary("Max", low).binary("Min", high)
    }

    /// `yes` where this is true, and else `no`.
    pub fn select(self, yes: Self, no: impl Operand<'w>) -> Self {
        self.walk.op("Where", &[self, yes, no.beside(yes)]).one()
    }

    pub fn cast(self, to: DataType) -> Self {
        if to == self.data_type() || to == DataType::Other {
            return self;
        }
        self.walk.op("Cast", &[self]).with("to", to).one()
    }

    /// In FP32, if it has 16 bits.
    pub fn widened(self) -> Self {
        let is_half = matches!(self.data_type(), DataType::F16 | DataType::BF16);
        if is_half { self.cast(DataType::F32) } else { self }
    }

    /// The sum with `other`, if there is one.
    pub fn plus(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| self + other)
    }
}

/// Shapes, and moving elements.
impl<'w> Value<'w> {
    pub fn shape(self) -> Self {
        self.unary("Shape")
    }

    /// The lengths of some axes, as a vector.
    pub fn lengths(self, axes: impl IntoIterator<Item = i64>) -> Self {
        let rank = self.rank().unwrap_or(0);
        let axes: Vec<i64> = axes.into_iter().map(|a| if a < 0 { a + rank } else { a }).collect();
        self.shape().gather(0, self.walk.ints(&axes))
    }

    /// The length of an axis, as a scalar.
    pub fn length(self, axis: i64) -> Self {
        self.lengths([axis]).squeeze(&[0])
    }

    /// The numbers from 0 up to this scalar.
    pub fn range(self) -> Self {
        self.walk.op("Range", &[self.like(0.0), self, self.like(1.0)]).one()
    }

    /// This vector, turned to lie along an axis that has `after` axes behind it.
    pub fn before(self, after: i64) -> Self {
        self.unsqueeze(&Vec::from_iter(1..=after))
    }

    pub fn reshape(self, shape: Self) -> Self {
        self.binary("Reshape", shape)
    }

    /// In `shape`, 0 keeps a length and -1 stands for the rest.
    pub fn reshape_to(self, shape: &[i64]) -> Self {
        self.reshape(self.walk.ints(shape))
    }

    pub fn expand(self, shape: Self) -> Self {
        self.binary("Expand", shape)
    }

    pub fn squeeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.binary("Squeeze", self.walk.ints(axes)) }
    }

    pub fn unsqueeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.binary("Unsqueeze", self.walk.ints(axes)) }
    }

    /// Its one element, with no axes.
    pub fn scalar(self) -> Self {
        match self.rank() {
            Ok(rank) => self.squeeze(&Vec::from_iter(0..rank)),
            Err(_) => self.reshape_to(&[1]).squeeze(&[0]),
        }
    }

    pub fn transpose(self, order: &[i64]) -> Self {
        if order.is_sorted() {
            return self;
        }
        self.walk.op("Transpose", &[self]).with("perm", order).one()
    }

    /// With the axis `from` taken out and put in at `to`. Both count from the front.
    pub fn move_axis(self, from: i64, to: i64) -> Rule<Self> {
        let mut order: Vec<i64> = (0..self.rank()?).filter(|&axis| axis != from).collect();
        order.insert(infer::axis(to, order.len() + 1)?, from);
        Ok(self.transpose(&order))
    }

    pub fn slice(self, axis: i64, start: i64, end: i64) -> Self {
        self.strided(axis, start, end, 1)
    }

    pub fn strided(self, axis: i64, start: i64, end: i64, step: i64) -> Self {
        let [start, end, axis, step] = [start, end, axis, step].map(|x| self.walk.ints(&[x]));
        self.walk.op("Slice", &[self, start, end, axis, step]).one()
    }

    /// The bounds are vectors of one element.
    pub fn slice_between(self, axis: i64, start: Self, end: Self) -> Self {
        self.walk.op("Slice", &[self, start, end, self.walk.ints(&[axis])]).one()
    }

    pub fn gather(self, axis: i64, indices: Self) -> Self {
        self.walk.op("Gather", &[self, indices]).with("axis", axis).one()
    }

    pub fn gather_elements(self, axis: i64, indices: Self) -> Self {
        self.walk.op("GatherElements", &[self, indices]).with("axis", axis).one()
    }

    /// With `amounts`, a vector of the lengths before and behind, filled along one axis.
    pub fn pad(self, axis: i64, amounts: Self, fill: f64) -> Self {
        self.walk.op("Pad", &[self, amounts, self.like(fill), self.walk.ints(&[axis])]).one()
    }

    /// `op` is such as `ReduceSum`. The axes stay, with a length of 1.
    pub fn reduce(self, op: &str, axes: &[i64]) -> Self {
        self.walk.op(op, &[self]).with("axes", axes).one()
    }

    /// The same, and the axes go.
    pub fn collapse(self, op: &str, axes: &[i64]) -> Self {
        if axes.is_empty() {
            return self;
        }
        self.walk.op(op, &[self]).with("axes", axes).with("keepdims", 0).one()
    }

    /// These indices, with the negative ones counted from `length`.
    pub fn unwrapped(self, length: Self) -> Self {
        self.binary("Less", 0.0).select(self + length.cast(self.data_type()), self)
    }
}
