//! Writes ONNX nodes, and keeps track of the order in which each tensor's axes are stored.
//!
//! TensorFlow's layers want channels last and ONNX's want them first. Each tensor therefore has
//! TensorFlow's shape and, beside it, the layout that it really has. Most operations work in any
//! layout, and a UFF `Transpose` only changes that note, so a node to move data is written only
//! where an operation needs another layout than the one it finds.

use std::collections::HashMap;
use std::rc::Rc;

use super::array::{Array, Budget, Elements, is_float};
use super::size::{self, Size};
use super::{Checked, ensure};
use crate::{DataType, GraphBuilder, NodeBuilder, Value};

/// A tensor that the engine computes.
#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub(super) name: Rc<str>,
    pub(super) tensor: Value,
    pub(super) data_type: DataType,
    /// The shape that TensorFlow sees.
    pub(super) shape: Vec<Size>,
    /// Which of those axes each axis of `tensor` is.
    pub(super) layout: Vec<usize>,
}

impl Flow {
    pub(super) fn new(
        tensor: Value,
        data_type: DataType,
        shape: Vec<Size>,
        layout: Vec<usize>,
    ) -> Checked<Self> {
        size::check(&shape)?;
        Ok(Self { name: "".into(), tensor, data_type, shape, layout })
    }

    /// Another tensor of the same type, shape and layout.
    pub(super) fn like(&self, tensor: Value) -> Operand {
        Operand::Computed(Self { tensor, ..self.clone() })
    }

    /// Where one of TensorFlow's axes is stored.
    pub(super) fn stored_axis(&self, axis: usize) -> i64 {
        size::inverse(&self.layout)[axis] as i64
    }

    /// Whether the elements lie in memory as they would in `layout`.
    pub(super) fn lies_as(&self, layout: &[usize]) -> bool {
        let long = |axis: &&usize| self.shape[**axis] != Size::ONE;
        self.layout.iter().filter(long).eq(layout.iter().filter(long))
    }

    /// The result of an operation that drops `axes` and leaves the others where they are.
    pub(super) fn without(&self, tensor: Value, axes: &[usize]) -> Flow {
        let kept: Vec<usize> = (0..self.shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let renumbered = |axis| kept.iter().position(|kept| kept == axis);
        let layout = self.layout.iter().filter_map(renumbered).collect();
        Flow { tensor, shape: size::permuted(&self.shape, &kept), layout, ..self.clone() }
    }
}

/// What a node gives.
#[derive(Clone, Debug)]
pub(super) enum Operand {
    Constant(Array),
    Computed(Flow),
}

impl Operand {
    pub(super) fn name(&self) -> &Rc<str> {
        match self {
            Operand::Constant(array) => &array.name,
            Operand::Computed(flow) => &flow.name,
        }
    }

    pub(super) fn named(self, name: &str) -> Self {
        match self {
            Operand::Constant(array) => Operand::Constant(Array { name: name.into(), ..array }),
            Operand::Computed(flow) => Operand::Computed(Flow { name: name.into(), ..flow }),
        }
    }

    pub(super) fn shape(&self) -> Vec<Size> {
        match self {
            Operand::Constant(array) => array.shape.iter().map(|&size| Size::of(size)).collect(),
            Operand::Computed(flow) => flow.shape.clone(),
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.shape().len()
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Operand::Constant(array) => array.data_type,
            Operand::Computed(flow) => flow.data_type,
        }
    }

    /// The type, for an operation that has no meaning on integers.
    pub(super) fn float_type(&self) -> Checked<DataType> {
        let data_type = self.data_type();
        ensure!(is_float(data_type), "{:?} is {data_type}, not floating-point", self.name());
        Ok(data_type)
    }

    pub(super) fn constant(&self) -> Option<&Array> {
        match self {
            Operand::Constant(array) => Some(array),
            Operand::Computed(_) => None,
        }
    }

    pub(super) fn computed(&self) -> Option<&Flow> {
        match self {
            Operand::Constant(_) => None,
            Operand::Computed(flow) => Some(flow),
        }
    }
}

/// A constant's elements by address, with the shape, layout and type that they were stored in.
type ConstantKey = (*const Elements, Vec<usize>, Vec<usize>, DataType);

pub(super) struct Emitter {
    pub(super) graph: GraphBuilder,
    pub(super) budget: Budget,
    name: String,
    rearranged: HashMap<(Value, Vec<usize>), Value>,
    /// Weights that several nodes read are stored once. The `Rc` keeps the address theirs.
    constants: HashMap<ConstantKey, (Rc<Elements>, Value)>,
}

impl Emitter {
    pub(super) fn new(budget: Budget) -> Self {
        let (rearranged, constants) = Default::default();
        Self { graph: GraphBuilder::new(), budget, name: String::new(), rearranged, constants }
    }

    /// Names what follows after a node of the file.
    pub(super) fn begin(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.graph.layer(name);
    }

    /// Runs a preparatory step, whose nodes must not take the name of the file's node.
    pub(super) fn aside<T>(&mut self, label: &str, step: impl FnOnce(&mut Self) -> T) -> T {
        let name = std::mem::take(&mut self.name);
        self.begin(&format!("{name}/{label}"));
        let result = step(self);
        self.begin(&name);
        result
    }

    pub(super) fn node(
        &mut self,
        operation: &str,
        inputs: impl IntoIterator<Item = Value>,
    ) -> NodeBuilder<'_> {
        self.graph.node(operation, inputs)
    }

    /// An operand as a tensor in any layout, for an operation that is not folded.
    pub(super) fn flow(&mut self, operand: &Operand) -> Checked<Flow> {
        match operand {
            Operand::Computed(flow) => Ok(flow.clone()),
            Operand::Constant(array) => {
                let layout = size::identity(array.shape.len());
                let tensor = self.place(operand, &layout, array.data_type)?;
                Flow::new(tensor, array.data_type, operand.shape(), layout)
            }
        }
    }

    /// An operand as a tensor with this layout and type.
    pub(super) fn place(
        &mut self,
        operand: &Operand,
        layout: &[usize],
        data_type: DataType,
    ) -> Checked<Value> {
        let flow = match operand {
            Operand::Constant(array) => return self.store(array, layout, data_type),
            Operand::Computed(flow) => flow,
        };
        let tensor = self.arrange(flow, layout)?;
        if flow.data_type == data_type {
            return Ok(tensor);
        }
        // The file does not say which integer type some operations give, so widths may differ.
        ensure!(
            is_float(flow.data_type) == is_float(data_type),
            "{:?} is {}, where {data_type} is needed",
            flow.name,
            flow.data_type
        );
        Ok(self.aside("Cast", |out| out.node("Cast", [tensor]).attribute("to", data_type).add()))
    }

    fn store(&mut self, array: &Array, layout: &[usize], data_type: DataType) -> Checked<Value> {
        let key = (Rc::as_ptr(&array.elements), array.shape.clone(), layout.to_vec(), data_type);
        if let Some(&(_, tensor)) = self.constants.get(&key) {
            return Ok(tensor);
        }
        ensure!(array.len() > 0, "the constant {:?} is empty", array.name);
        self.budget.spend(&array.shape, array.data_type)?;
        let stored = array.transposed(layout, &mut self.budget)?.to_tensor(data_type)?;
        let name = match &*array.name {
            "" => format!("{}/constant", self.name),
            name => name.to_owned(),
        };
        let tensor = self.graph.constant(&name, stored);
        self.constants.insert(key, (array.elements.clone(), tensor));
        Ok(tensor)
    }

    /// The tensor in another layout. Each is made once, however many nodes ask for it.
    pub(super) fn arrange(&mut self, flow: &Flow, layout: &[usize]) -> Checked<Value> {
        let order = size::permuted(&size::inverse(&flow.layout), layout);
        let stored = size::permuted(&flow.shape, layout);
        if order.is_sorted() {
            return Ok(flow.tensor);
        }
        let key = (flow.tensor, order);
        if let Some(&tensor) = self.rearranged.get(&key) {
            return Ok(tensor);
        }
        // Moving axes of one element moves no data, and a reshape tells TensorRT so.
        let tensor = if flow.lies_as(layout) && size::product(&stored).is_ok() {
            self.aside("Reshape", |out| out.reshape(flow.tensor, &stored))?
        } else {
            self.aside("Transpose", |out| out.graph.transpose(flow.tensor, &key.1))
        };
        self.rearranged.insert(key, tensor);
        Ok(tensor)
    }

    pub(super) fn reshape(&mut self, tensor: Value, shape: &[Size]) -> Checked<Value> {
        // One -1 can stand for the batch size, but not two.
        size::product(shape)?;
        let sizes: Vec<i64> = shape.iter().map(|size| size.known().unwrap_or(-1)).collect();
        Ok(self.graph.reshape(tensor, &sizes))
    }
}
