//! Building a graph from Rust code.

mod layers;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

pub use self::layers::Window;
use crate::infer::Facts;
use crate::names::Names;
use crate::onnx::{self, Graph, ModelProto, Node, Opset, ValueInfo, Weight};
use crate::passes::interface;
use crate::{AttributeValue, DataType, Dim, Error, Model, Result, Tensor, TensorInfo};

/// A tensor of the graph that a [`GraphBuilder`] is building.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    builder: usize,
    index: usize,
}

/// Builds a [`Model`] from ONNX operations, at opset 13 unless told otherwise.
///
/// Inputs, outputs and values given to [`set_name`](Self::set_name) get exactly the names asked
/// for. Every other name is a wish, and gets a suffix if it is taken. Mistakes are reported by
/// [`finish`](Self::finish), so the other methods need no `?`.
///
/// ```
/// use nvinfer_model::{DataType, GraphBuilder, Tensor, Window};
///
/// let mut graph = GraphBuilder::new();
/// let image = graph.input("image", DataType::F32, [1, 1, 8, 8]);
/// graph.layer("blur");
/// let kernel = graph.constant("kernel", Tensor::new([1, 1, 2, 2], vec![0.25_f32; 4])?);
/// let blurred = graph.conv(image, kernel, None, &Window::new([2, 2]).strides([2, 2]));
/// let scores = graph.node("LeakyRelu", [blurred]).attribute("alpha", 0.1).add();
/// graph.output("scores", scores);
/// let model = graph.finish()?;
/// assert_eq!(model.outputs()[0].name(), "scores");
/// # Ok::<(), nvinfer_model::Error>(())
/// ```
#[derive(Debug)]
pub struct GraphBuilder {
    id: usize,
    slots: Vec<Slot>,
    nodes: Vec<Pending>,
    weights: Vec<(Value, Weight)>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    opsets: Vec<Opset>,
    pub(crate) properties: Vec<onnx::Property>,
    layer: String,
    layer_has_node: bool,
    mistake: Option<String>,
}

#[derive(Debug)]
struct Slot {
    name: String,
    exact: bool,
    computed: bool,
    declared: Option<(DataType, Vec<Dim>)>,
}

/// A node whose tensors have no final names yet.
#[derive(Debug)]
struct Pending {
    node: Node,
    named: bool,
    inputs: Vec<Option<Value>>,
    outputs: Vec<Value>,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl GraphBuilder {
    /// Starts an empty graph.
    pub fn new() -> Self {
        static BUILDERS: AtomicUsize = AtomicUsize::new(0);
        Self {
            id: BUILDERS.fetch_add(1, Ordering::Relaxed),
            slots: Vec::new(),
            nodes: Vec::new(),
            weights: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            opsets: vec![Opset { version: onnx::OPSET, ..Opset::default() }],
            properties: Vec::new(),
            layer: String::new(),
            layer_has_node: false,
            mistake: None,
        }
    }

    /// Says which version of a domain's operations the nodes are written for. ONNX's own domain
    /// is "". The methods named after layers always write the forms of opset 13.
    pub fn set_opset(&mut self, domain: &str, version: u32) {
        let domain = if onnx::is_standard(domain) { "" } else { domain };
        self.opsets.retain(|opset| opset.domain != domain);
        let (domain, version) = (domain.to_owned(), version.into());
        self.opsets.push(Opset { domain, version, ..Opset::default() });
    }

    /// Names the nodes that follow after a layer: the first is `name` and the others are
    /// `name/Operation`, which is how profiles then show them.
    pub fn layer(&mut self, name: &str) {
        name.clone_into(&mut self.layer);
        self.layer_has_node = false;
    }

    /// Adds an input. A dimension is a length, the name of a dynamic axis, or a [`Dim`].
    pub fn input(
        &mut self,
        name: &str,
        data_type: DataType,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Value {
        let value = self.value(name, false);
        self.set_name(value, name);
        self.declare(value, data_type, shape);
        self.inputs.push(value);
        value
    }

    /// Adds a constant, which shares the tensor's memory.
    pub fn constant(&mut self, name: &str, tensor: Tensor) -> Value {
        self.add_weight(name, Weight::from_tensor("", tensor))
    }

    /// Adds a constant from little-endian bytes, without copying them.
    pub(crate) fn weight(
        &mut self,
        name: &str,
        data_type: DataType,
        shape: &[usize],
        data: Bytes,
    ) -> Value {
        self.add_weight(name, Weight::new(name, data_type, shape, data))
    }

    fn add_weight(&mut self, name: &str, weight: Weight) -> Value {
        let value = self.value(if name.is_empty() { "constant" } else { name }, false);
        self.weights.push((value, weight));
        value
    }

    /// Starts a node of any operation. An optional input that is left out is `None`.
    pub fn node(
        &mut self,
        operation: &str,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> NodeBuilder<'_> {
        let inputs = inputs.into_iter().map(Into::into).collect();
        NodeBuilder { graph: self, node: Node::new(operation, "", &[], &[]), inputs }
    }

    /// Adds a node that has no attributes and one output.
    pub fn op(
        &mut self,
        operation: &str,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Value {
        self.node(operation, inputs).add()
    }

    /// Gives a tensor exactly this name, in place of any that it had.
    pub fn set_name(&mut self, value: Value, name: &str) {
        if let Some(slot) = self.slot(value) {
            (slot.name, slot.exact) = (name.to_owned(), true);
        }
    }

    /// Gives a tensor this name if no other has it, and otherwise this name with a suffix. An
    /// exact name stays.
    pub fn suggest_name(&mut self, value: Value, name: &str) {
        if let Some(slot) = self.slot(value).filter(|slot| !slot.exact && !name.is_empty()) {
            name.clone_into(&mut slot.name);
        }
    }

    /// States a tensor's type and shape. Only outputs whose type cannot be inferred need this,
    /// such as those of a plugin.
    pub fn declare(
        &mut self,
        value: Value,
        data_type: DataType,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) {
        if let Some(slot) = self.slot(value) {
            slot.declared = Some((data_type, shape.into_iter().map(Into::into).collect()));
        }
    }

    /// Makes a tensor an output under this name. If it is a constant or must keep another name,
    /// the output is a copy.
    pub fn output(&mut self, name: &str, mut value: Value) {
        let Some(slot) = self.slot(value) else { return };
        if if slot.exact { slot.name != name } else { !slot.computed } {
            let declared = slot.declared.clone();
            value = self.node("Identity", [value]).name(name).add();
            self.slots[value.index].declared = declared;
        }
        self.set_name(value, name);
        self.outputs.push(value);
    }

    pub(crate) fn drop_unread_constants(&mut self) {
        let mut read = vec![false; self.slots.len()];
        let inputs = self.nodes.iter().flat_map(|pending| pending.inputs.iter().flatten());
        inputs.filter(|value| value.builder == self.id).for_each(|value| read[value.index] = true);
        self.weights.retain(|(value, _)| read[value.index]);
    }

    /// Makes the model, or reports the first mistake.
    pub fn finish(mut self) -> Result<Model> {
        let names = self.tensor_names()?;
        let name = |value: Value| names[value.index].clone();
        let describe = |value: Value| match &self.slots[value.index].declared {
            Some((data_type, shape)) => {
                ValueInfo::new(&TensorInfo::new(name(value), *data_type, Some(shape.clone())))
            }
            None => ValueInfo { name: name(value), ..ValueInfo::default() },
        };
        let mut graph = Graph { name: "main".to_owned(), ..Graph::default() };
        graph.inputs = self.inputs.iter().copied().map(describe).collect();
        graph.outputs = self.outputs.iter().copied().map(describe).collect();
        let outputs: HashSet<Value> = self.outputs.iter().copied().collect();
        let inner = self.nodes.iter().flat_map(|pending| pending.outputs.iter().copied());
        let declared =
            inner.filter(|v| self.slots[v.index].declared.is_some() && !outputs.contains(v));
        graph.value_info = declared.map(describe).collect();
        for (value, weight) in self.weights {
            let weight = Weight { name: name(value), ..weight };
            weight.data()?;
            graph.weights.push(weight);
        }
        // Names that were asked for come first, so that a made-up one never takes their place.
        let mut node_names = Names::default();
        for named in [true, false] {
            for pending in self.nodes.iter_mut().filter(|pending| pending.named == named) {
                pending.node.name = node_names.fresh(&pending.node.name);
            }
        }
        for Pending { mut node, mut inputs, outputs, .. } in self.nodes {
            while inputs.pop_if(|input| input.is_none()).is_some() {}
            node.inputs = inputs.into_iter().map(|v| v.map(name).unwrap_or_default()).collect();
            node.outputs = outputs.into_iter().map(name).collect();
            graph.nodes.push(node);
        }
        infer_outputs(&mut graph)?;
        Ok(Model::from_proto(ModelProto {
            ir_version: onnx::ir_version_for(onnx::standard_opset(&self.opsets).unwrap_or(0)),
            producer_name: Some(Bytes::from_static(b"nvinfer")),
            graph,
            opsets: self.opsets,
            properties: self.properties,
            ..ModelProto::default()
        }))
    }

    fn tensor_names(&mut self) -> Result<Vec<String>> {
        let invalid = |reason: String| Err(Error::InvalidGraph(reason));
        if let Some(mistake) = self.mistake.take() {
            return invalid(mistake);
        }
        if self.outputs.is_empty() {
            return invalid("it has no output".to_owned());
        }
        let mut names = Names::default();
        names.reserve("");
        for Slot { name, .. } in self.slots.iter().filter(|slot| slot.exact) {
            if name.is_empty() {
                return invalid("a tensor's name is empty".to_owned());
            } else if !names.reserve(name) {
                return invalid(format!("two tensors are named {name:?}"));
            }
        }
        let mut outputs = Names::default();
        for Slot { name, .. } in self.outputs.iter().map(|value| &self.slots[value.index]) {
            if !outputs.reserve(name) {
                return invalid(format!("{name:?} is an output twice"));
            }
        }
        let name =
            |slot: &Slot| if slot.exact { slot.name.clone() } else { names.fresh(&slot.name) };
        Ok(self.slots.iter().map(name).collect())
    }

    fn value(&mut self, name: &str, computed: bool) -> Value {
        self.slots.push(Slot { name: name.to_owned(), exact: false, computed, declared: None });
        Value { builder: self.id, index: self.slots.len() - 1 }
    }

    fn slot(&mut self, value: Value) -> Option<&mut Slot> {
        if value.builder != self.id {
            self.mistake.get_or_insert("it uses a value of another GraphBuilder".to_owned());
            return None;
        }
        self.slots.get_mut(value.index)
    }
}

fn infer_outputs(graph: &mut Graph) -> Result<()> {
    if graph.outputs.iter().all(|output| output.kind.is_some()) {
        return Ok(());
    }
    let mut facts = Facts::as_stated(graph);
    for node in &graph.nodes {
        facts.add_node(node).map_err(|reason| node.refusal("build the graph", reason))?;
    }
    for output in graph.outputs.iter_mut().filter(|output| output.kind.is_none()) {
        *output = interface::describe(&facts, &output.name)?;
    }
    Ok(())
}

/// A node that is not yet part of its graph.
#[derive(Debug)]
#[must_use = "the node is added by `add` or `add_outputs`"]
pub struct NodeBuilder<'a> {
    graph: &'a mut GraphBuilder,
    node: Node,
    inputs: Vec<Option<Value>>,
}

impl NodeBuilder<'_> {
    /// Names the node. If an earlier node was given the same name, this one gets a suffix.
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.node.name);
        self
    }

    /// Takes the operation from another domain than ONNX's own, as plugins do. Its version is 1
    /// unless [`GraphBuilder::set_opset`] gives another.
    pub fn domain(mut self, domain: &str) -> Self {
        if !onnx::is_standard(domain) {
            domain.clone_into(&mut self.node.domain);
        }
        self
    }

    /// Sets an attribute.
    pub fn attribute(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        self.node.set(name, value);
        self
    }

    /// Adds the node, and returns its one output.
    pub fn add(self) -> Value {
        self.add_outputs(1)[0]
    }

    /// Adds the node, and returns its `count` outputs.
    pub fn add_outputs(self, count: usize) -> Vec<Value> {
        let Self { graph, mut node, inputs } = self;
        for &input in inputs.iter().flatten() {
            graph.slot(input);
        }
        if !graph.opsets.iter().any(|opset| opset.domain == node.domain) {
            graph.set_opset(&node.domain, 1);
        }
        let mut named = !node.name.is_empty();
        if !named && graph.layer.is_empty() {
            node.name = node.op.clone();
        } else if !named && graph.layer_has_node {
            node.name = format!("{}/{}", graph.layer, node.op);
        } else if !named {
            (node.name, named, graph.layer_has_node) = (graph.layer.clone(), true, true);
        }
        let outputs: Vec<Value> = (0..count).map(|_| graph.value(&node.name, true)).collect();
        graph.nodes.push(Pending { node, named, inputs, outputs: outputs.clone() });
        outputs
    }
}
