//! Operations that the user lowers with a closure.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Checked;
use super::emit::{Emitter, Flow, Operand};
use super::node::{Data, Node};
use super::size::{self, Size};
use crate::{DataType, Dim, GraphBuilder, ImportOptions, Tensor, TensorInfo, Value};

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Closure = dyn Fn(&mut UffNode<'_>) -> Result<(), Failure> + Send + Sync;

/// The closures by operation.
#[derive(Clone, Default)]
pub(crate) struct Registry(BTreeMap<String, Arc<Closure>>);

impl Registry {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn find(&self, node: &Node) -> Option<&Closure> {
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
    /// UFF: lowers every node of this operation with a closure, which adds ONNX nodes and ends
    /// with [`UffNode::output`]. The converter writes a plugin, or a TensorFlow operation that it
    /// does not know, with an underscore in front; here that may be left out.
    ///
    /// ```
    /// use nvinfer_model::ImportOptions;
    ///
    /// let options = ImportOptions::new().uff_operation("Erf", |node| {
    ///     let (x, info) = node.input(0)?;
    ///     let y = node.graph().op("Erf", [x]);
    ///     node.output(y, info.data_type(), info.shape().unwrap_or_default().to_vec());
    ///     Ok(())
    /// });
    /// ```
    pub fn uff_operation<F>(mut self, operation: impl Into<String>, lower: F) -> Self
    where
        F: Fn(&mut UffNode<'_>) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
        F: Send + Sync + 'static,
    {
        self.uff_operations.0.insert(operation.into(), Arc::new(lower));
        self
    }
}

/// A node of a UFF file, as a closure given to [`ImportOptions::uff_operation`] sees it.
///
/// Its inputs and its result are in TensorFlow's layout. An unknown batch size is the dynamic
/// axis `batch`, and a multiple of it is named like `12*batch`.
///
/// A field is found by its name, with or without the suffix that plugin fields have (`_u_int`,
/// `_u_float`, `_u_ilist`, `_u_flist`). The result is `None` if it is absent or of another type.
pub struct UffNode<'a> {
    node: &'a Node<'a>,
    operands: &'a [Operand],
    out: &'a mut Emitter,
    result: Option<(Value, DataType, Vec<Dim>)>,
}

impl<'a> UffNode<'a> {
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
    pub fn input(&mut self, index: usize) -> Result<(Value, TensorInfo), Failure> {
        let count = self.operands.len();
        let operand = self.operands.get(index).ok_or_else(|| format!("it has {count} inputs"))?;
        let (data_type, shape) = (operand.data_type(), operand.shape());
        let value = self.out.place(operand, &size::identity(shape.len()), data_type)?;
        let dims = shape.into_iter().map(Size::dim).collect();
        Ok((value, TensorInfo::new(&**operand.name(), data_type, Some(dims))))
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

    /// Gives the node's result, with the type and shape that later nodes are to expect.
    pub fn output(
        &mut self,
        value: Value,
        data_type: DataType,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) {
        self.result = Some((value, data_type, shape.into_iter().map(Into::into).collect()));
    }

    fn field(&self, name: &str) -> Option<&'a Data<'a>> {
        let suffixes = ["", "_u_int", "_u_float", "_u_ilist", "_u_flist"];
        suffixes.iter().find_map(|suffix| self.node.field(&format!("{name}{suffix}")))
    }

    /// A field that holds one integer, or a truth value as 0 or 1.
    pub fn int(&self, name: &str) -> Option<i64> {
        <[i64; 1]>::try_from(self.ints(name)?).ok().map(|[value]| value)
    }

    /// A field that holds integers or truth values.
    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        match self.field(name)? {
            Data::Ints(values) => Some(values.clone()),
            _ => None,
        }
    }

    /// A field that holds one number.
    pub fn float(&self, name: &str) -> Option<f32> {
        <[f32; 1]>::try_from(self.floats(name)?).ok().map(|[value]| value)
    }

    /// A field that holds numbers.
    pub fn floats(&self, name: &str) -> Option<Vec<f32>> {
        match self.field(name)? {
            Data::Floats(values) => Some(values.iter().map(|&value| value as f32).collect()),
            Data::Ints(values) => Some(values.iter().map(|&value| value as f32).collect()),
            _ => None,
        }
    }

    /// A field that holds one string. The converter's `b'NHWC'` gives `NHWC`.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        <[&str; 1]>::try_from(self.texts(name)?).ok().map(|[text]| text)
    }

    /// A field that holds strings.
    pub fn texts(&self, name: &str) -> Option<Vec<&'a str>> {
        fn bare(text: &str) -> &str {
            text.strip_prefix("b'").and_then(|text| text.strip_suffix('\'')).unwrap_or(text)
        }
        match self.field(name)? {
            Data::Text(text) => Some(vec![bare(text)]),
            Data::Texts(texts) => Some(texts.iter().map(|text| bare(text)).collect()),
            _ => None,
        }
    }

    /// A field that holds an element type, such as a `Cast`'s `DstT`.
    pub fn data_type(&self, name: &str) -> Option<DataType> {
        self.node.data_type(name).ok()?
    }
}

impl fmt::Debug for UffNode<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<_> = self.node.fields.iter().map(|(name, _)| name).collect();
        f.debug_struct("UffNode")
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
    node: &Node,
    operands: &[Operand],
) -> Checked<Operand> {
    let mut view = UffNode { node, operands, out, result: None };
    closure(&mut view).map_err(|error| error.to_string())?;
    let (value, data_type, dims) = view.result.ok_or("its closure did not call `output`")?;
    let shape = dims.iter().map(Size::from_dim).collect::<Checked<Vec<_>>>()?;
    let layout = size::identity(shape.len());
    Flow::new(value, data_type, shape, layout).map(Operand::Computed)
}
