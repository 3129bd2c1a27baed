//! Operations that the user lowers with a closure.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::emit::{self, Emitter, Flow};
use super::node::{self, Data};
use super::size::{self, Size};
use super::{Checked, Fault};
use crate::{DataType, Dim, GraphBuilder, ImportOptions, Tensor, Value};

type Closure = dyn Fn(&mut Node<'_>) -> Result<Operand, Fault> + Send + Sync;

/// The closures by operation.
#[derive(Clone, Default)]
pub(crate) struct Registry(BTreeMap<String, Arc<Closure>>);

impl Registry {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn find(&self, node: &node::Node) -> Option<&Closure> {
        let bare = || self.0.get(node.operation.strip_prefix('_')?);
        self.0.get(&*node.operation).or_else(bare).map(|closure| &**closure)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl ImportOptions {
    /// UFF: lowers every node of this operation with a closure, which adds ONNX nodes and
    /// returns the result. The converter writes a plugin, or a TensorFlow operation that it
    /// does not know, with an underscore in front; here that may be left out.
    ///
    /// ```
    /// use nvinfer_model::ImportOptions;
    /// use nvinfer_model::uff::Operand;
    ///
    /// let options = ImportOptions::new().uff_operation("Erf", |node| {
    ///     let x = node.input(0)?;
    ///     let y = node.graph().op("Erf", [x.value()]);
    ///     Ok(Operand::new(y, x.data_type(), x.shape().to_vec()))
    /// });
    /// ```
    pub fn uff_operation(
        mut self,
        operation: impl Into<String>,
        lower: impl Fn(&mut Node<'_>) -> Result<Operand, Fault> + Send + Sync + 'static,
    ) -> Self {
        self.uff_operations.0.insert(operation.into(), Arc::new(lower));
        self
    }
}

/// A tensor between nodes, in TensorFlow's layout. An unknown batch size is the dynamic axis
/// `batch`, and a multiple of it is named like `12*batch`. No other axis can be dynamic.
#[derive(Clone, Debug)]
pub struct Operand {
    value: Value,
    data_type: DataType,
    shape: Vec<Dim>,
}

impl Operand {
    /// Pairs a tensor of the graph with the type and shape that it has.
    pub fn new(
        value: Value,
        data_type: DataType,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Self {
        Self { value, data_type, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The tensor in the graph.
    pub fn value(&self) -> Value {
        self.value
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }
}

/// A node of a UFF file, as a closure given to [`ImportOptions::uff_operation`] sees it.
///
/// A field is found by its name, with or without the suffix that plugin fields have (`_u_int`,
/// `_u_float`, `_u_ilist`, `_u_flist`). An absent field is `None` or an empty list, and one of
/// another type is an error.
pub struct Node<'a> {
    node: &'a node::Node<'a>,
    operands: &'a [emit::Operand],
    out: &'a mut Emitter,
}

impl<'a> Node<'a> {
    pub(super) fn new(
        node: &'a node::Node<'a>,
        operands: &'a [emit::Operand],
        out: &'a mut Emitter,
    ) -> Self {
        Node { node, operands, out }
    }

    /// The node's name.
    pub fn name(&self) -> &'a str {
        &self.node.id
    }

    /// Its operation, as the file spells it.
    pub fn operation(&self) -> &'a str {
        &self.node.operation
    }

    /// How many inputs it has.
    pub fn input_count(&self) -> usize {
        self.operands.len()
    }

    /// An input as a tensor of the graph, with its type and shape.
    pub fn input(&mut self, index: usize) -> Result<Operand, Fault> {
        let count = self.operands.len();
        let operand = self.operands.get(index).ok_or_else(|| format!("it has {count} inputs"))?;
        let (data_type, shape) = (operand.data_type(), operand.shape());
        let value = self.out.place(operand, &size::identity(shape.len()), data_type)?;
        Ok(Operand::new(value, data_type, shape.into_iter().map(Size::dim)))
    }

    /// An input's values, if they are known before the model runs.
    pub fn constant(&self, index: usize) -> Option<Tensor> {
        let array = self.operands.get(index)?.constant()?;
        array.to_tensor(array.data_type).ok()
    }

    /// The graph to add nodes to.
    pub fn graph(&mut self) -> &mut GraphBuilder {
        &mut self.out.graph
    }

    fn field(&self, name: &str) -> Option<&'a Data<'a>> {
        let suffixes = ["", "_u_int", "_u_float", "_u_ilist", "_u_flist"];
        suffixes.iter().find_map(|suffix| self.node.field(&format!("{name}{suffix}")))
    }

    /// An integer field.
    pub fn int(&self, name: &str) -> Result<Option<i64>, Fault> {
        single(name, self.ints(name)?)
    }

    /// A field that lists integers.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>, Fault> {
        match self.field(name) {
            None => Ok(Vec::new()),
            Some(Data::Ints(values)) => Ok(values.clone()),
            Some(_) => Err(format!("its field `{name}` does not hold integers").into()),
        }
    }

    /// A field that holds a truth value.
    pub fn bool(&self, name: &str) -> Result<Option<bool>, Fault> {
        Ok(self.int(name)?.map(|value| value != 0))
    }

    /// A field that holds a number.
    pub fn float(&self, name: &str) -> Result<Option<f32>, Fault> {
        single(name, self.floats(name)?)
    }

    /// A field that lists numbers.
    pub fn floats(&self, name: &str) -> Result<Vec<f32>, Fault> {
        match self.field(name) {
            None => Ok(Vec::new()),
            Some(Data::Floats(values)) => Ok(values.iter().map(|&value| value as f32).collect()),
            Some(Data::Ints(values)) => Ok(values.iter().map(|&value| value as f32).collect()),
            Some(_) => Err(format!("its field `{name}` does not hold numbers").into()),
        }
    }

    /// A string field. The converter's `b'NHWC'` gives `NHWC`.
    pub fn text(&self, name: &str) -> Result<Option<&'a str>, Fault> {
        single(name, self.texts(name)?)
    }

    /// A field that lists strings.
    pub fn texts(&self, name: &str) -> Result<Vec<&'a str>, Fault> {
        fn bare(text: &str) -> &str {
            text.strip_prefix("b'").and_then(|text| text.strip_suffix('\'')).unwrap_or(text)
        }
        match self.field(name) {
            None => Ok(Vec::new()),
            Some(Data::Text(text)) => Ok(vec![bare(text)]),
            Some(Data::Texts(texts)) => Ok(texts.iter().map(|text| bare(text)).collect()),
            Some(_) => Err(format!("its field `{name}` does not hold strings").into()),
        }
    }

    /// A field that holds an element type, such as a `Cast`'s `DstT`.
    pub fn data_type(&self, name: &str) -> Result<Option<DataType>, Fault> {
        Ok(self.node.data_type(name)?)
    }
}

fn single<T>(name: &str, mut values: Vec<T>) -> Result<Option<T>, Fault> {
    match values.len() {
        0 | 1 => Ok(values.pop()),
        count => Err(format!("its field `{name}` holds {count} values instead of one").into()),
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<_> = self.node.fields.iter().map(|(name, _)| name).collect();
        f.debug_struct("Node")
            .field("name", &self.name())
            .field("operation", &self.operation())
            .field("inputs", &self.node.inputs)
            .field("fields", &fields)
            .finish()
    }
}

pub(super) fn lower(
    closure: &Closure,
    out: &mut Emitter,
    node: &node::Node,
    operands: &[emit::Operand],
) -> Checked<emit::Operand> {
    let result = closure(&mut Node::new(node, operands, out)).map_err(|fault| fault.to_string())?;
    let shape = result.shape.iter().map(Size::from_dim).collect::<Checked<Vec<_>>>()?;
    let layout = size::identity(shape.len());
    Flow::new(result.value, result.data_type, shape, layout).map(emit::Operand::Computed)
}
