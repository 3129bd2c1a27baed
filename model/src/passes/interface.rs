//! Changing a model's inputs and outputs.

use std::collections::HashSet;

use super::order::prune;
use crate::infer::Facts;
use crate::onnx::{Graph, Node, ValueInfo};
use crate::{DataType, Dim, Error, Model, Result, TensorInfo};

impl Model {
    /// Fixes the shape of one input. See [`set_input_shapes`](Self::set_input_shapes).
    pub fn set_input_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        self.set_input_shapes([(name, shape)])
    }

    /// Fixes the shapes of inputs, dynamic or not, and works out those of the outputs again.
    ///
    /// It fails, naming the node, if the graph cannot take those shapes. A change to a fixed batch
    /// size holds for all inputs, and is made and checked as in
    /// [`make_batch_dynamic`](Self::make_batch_dynamic).
    pub fn set_input_shapes<'a>(
        &mut self,
        shapes: impl IntoIterator<Item = (&'a str, &'a [usize])>,
    ) -> Result<()> {
        let mut inputs = self.inputs();
        let leading = |input: &TensorInfo| input.shape()?.first()?.fixed();
        let old_batch = inputs.iter().find(|input| input.shape() != Some(&[])).and_then(leading);
        let (mut given, mut batch) = (HashSet::new(), None);
        for (name, shape) in shapes {
            let Some(input) = inputs.iter_mut().find(|input| input.name() == name) else {
                let known = self.inputs().iter().map(|input| input.name().to_owned()).collect();
                return Err(Error::UnknownName { kind: "input", name: name.to_owned(), known });
            };
            check_shape(input, shape)?;
            if old_batch.is_some() && leading(input) == old_batch && Some(shape[0]) != old_batch {
                batch = Some(shape[0]);
            }
            let dims = shape.iter().map(Dim::from).collect();
            *input = TensorInfo::new(name, input.data_type(), Some(dims));
            given.insert(name);
        }
        if inputs == self.inputs() {
            return Ok(());
        }
        let mut model = self.clone();
        // Without a Reshape, whatever does not fit the new axis 0 shows as a conflict below.
        let reshapes = self.proto.nodes().any(|node| node.op == "Reshape");
        match batch.map(|_| model.make_batch_dynamic()) {
            Some(Err(error)) if reshapes => return Err(error),
            Some(Err(_)) => batch = None,
            _ => {}
        }
        model.edit(|proto| {
            for (declared, input) in proto.graph.inputs.iter_mut().zip(&inputs) {
                let mut shape = input.shape().map(<[Dim]>::to_vec);
                let first = shape.as_mut().and_then(|shape| shape.first_mut());
                if let Some((first, batch)) =
                    first.zip(batch).filter(|_| !given.contains(input.name()))
                {
                    *first = Dim::Fixed(batch);
                }
                declared.set_shape(shape.as_deref());
            }
            forget_shapes(&mut proto.graph);
            let mut facts = Facts::as_stated(&proto.graph);
            for node in &proto.graph.nodes {
                facts.add_node(node).map_err(|why| node.refusal("set the input shape", why))?;
            }
            declare_outputs(&mut proto.graph, &facts);
            Ok(())
        })?;
        *self = model;
        Ok(())
    }

    /// Makes these tensors the outputs, in this order, and drops the nodes, weights and inputs
    /// that they do not need. A node's name stands for its first output.
    pub fn select_outputs(&mut self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Err(Error::InvalidGraph("it would have no output".to_owned()));
        }
        self.edit(|proto| {
            let graph = &mut proto.graph;
            let facts = Facts::as_stated(graph).with_nodes(graph);
            let mut outputs: Vec<ValueInfo> = Vec::new();
            for name in names {
                let name = find_tensor(graph, name)?;
                if outputs.iter().any(|output| output.name == name) {
                    return Err(Error::InvalidGraph(format!("{name:?} would be an output twice")));
                }
                outputs.push(match graph.outputs.iter().find(|output| output.name == name) {
                    Some(output) => output.clone(),
                    None => describe(&facts, name)?,
                });
            }
            graph.value_info.retain(|value| outputs.iter().all(|output| output.name != value.name));
            graph.outputs = outputs;
            let live = prune(graph);
            graph.inputs.retain(|input| live.contains(&input.name));
            Ok(())
        })
    }
}

fn check_shape(input: &TensorInfo, shape: &[usize]) -> Result<()> {
    let count = crate::data_type::element_count(shape).and_then(|count| i64::try_from(count).ok());
    let reason = match input.shape().map(<[Dim]>::len) {
        Some(rank) if rank != shape.len() => format!("has {rank} axes, so it cannot be {shape:?}"),
        _ if count == Some(0) => format!("cannot be {shape:?}, which has no elements"),
        _ if count.is_none() => format!("cannot be {shape:?}, which is too large"),
        _ => return Ok(()),
    };
    Err(Error::Input { name: input.name().to_owned(), reason })
}

fn find_tensor<'a>(graph: &'a Graph, name: &str) -> Result<&'a str> {
    let by_node =
        || Some(graph.nodes.iter().find(|node| node.name == name)?.outputs.first()?.as_str());
    let found = graph.defined().find(|&known| known == name).or_else(by_node);
    found.filter(|_| !name.is_empty()).ok_or_else(|| {
        let lower = name.to_lowercase();
        let computed = graph.nodes.iter().rev().flat_map(|node| &node.outputs);
        let alike = computed.filter(|known| known.to_lowercase().contains(&lower)).take(5);
        let mut known: Vec<String> = alike.cloned().collect();
        if known.is_empty() {
            known.extend(graph.outputs.iter().map(|output| output.name.clone()));
        }
        Error::UnknownName { kind: "tensor", name: name.to_owned(), known }
    })
}

/// Declares a tensor as an output, which must have a type.
pub(crate) fn describe(facts: &Facts, name: &str) -> Result<ValueInfo> {
    match facts.get(name).data_type {
        DataType::Other => Err(Error::InvalidGraph(format!(
            "the type of output {name:?} is not declared and cannot be inferred"
        ))),
        data_type => Ok(ValueInfo::new(&TensorInfo::new(name, data_type, facts.dims(name)))),
    }
}

/// Drops what the graph says about the shapes of computed tensors, now that its inputs differ.
/// Outputs keep their number of axes, and what a plugin gives keeps its type.
pub(crate) fn forget_shapes(graph: &mut Graph) {
    let plugins = graph.nodes.iter().filter(|node| node.standard_op().is_empty());
    let opaque: HashSet<&String> = plugins.flat_map(|node| &node.outputs).collect();
    graph.value_info.retain(|value| opaque.contains(&value.name) && value.tensor_type().is_some());
    graph.value_info.iter_mut().for_each(|value| value.set_shape(None));
    graph.outputs.iter_mut().for_each(keep_rank);
    for inner in graph.nodes.iter_mut().flat_map(Node::subgraphs_mut) {
        forget_shapes(inner);
        // A loop's counter and condition have one element, whatever the inputs.
        let sized = |input: &&mut ValueInfo| input.info().fixed_shape() != Some(vec![1]);
        inner.inputs.iter_mut().filter(sized).for_each(keep_rank);
    }
}

fn keep_rank(value: &mut ValueInfo) {
    if let Some(shape) = value.shape() {
        value.set_shape(Some(&vec![Dim::Dynamic(None); shape.len()]));
    }
}

/// Gives each output the shape that was inferred for it.
pub(super) fn declare_outputs(graph: &mut Graph, facts: &Facts) {
    for output in &mut graph.outputs {
        if let Some(dims) = facts.dims(&output.name) {
            output.set_shape(Some(&dims));
        }
    }
}
