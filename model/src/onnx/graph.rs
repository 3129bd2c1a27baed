//! Walking graphs, and reading and writing what they declare about their tensors.

use std::collections::HashSet;

use super::{
    Attribute, Dimension, Graph, ModelProto, Node, Shape, SparseWeight, TensorType, ValueInfo,
    Weight,
};
use crate::{DataType, Dim, Result, TensorInfo};

impl ValueInfo {
    pub(crate) fn new(info: &TensorInfo) -> Self {
        let mut value = Self { name: info.name().to_owned(), ..Self::default() };
        value.set_data_type(info.data_type());
        value.set_shape(info.shape());
        value
    }

    pub(crate) fn tensor_type(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor.as_ref()
    }

    pub(crate) fn data_type(&self) -> DataType {
        DataType::from_code(self.tensor_type().map_or(0, |tensor| tensor.type_code))
    }

    pub(crate) fn shape(&self) -> Option<Vec<Dim>> {
        // Some exporters write -1 for a dynamic axis.
        let dim = |dim: &Dimension| match dim.value.map(usize::try_from) {
            Some(Ok(length)) => Dim::Fixed(length),
            _ => Dim::Dynamic(dim.name.clone().filter(|name| !is_placeholder(name))),
        };
        Some(self.tensor_type()?.shape.as_ref()?.dims.iter().map(dim).collect())
    }

    pub(crate) fn info(&self) -> TensorInfo {
        TensorInfo::new(&self.name, self.data_type(), self.shape())
    }

    pub(crate) fn set_data_type(&mut self, data_type: DataType) {
        self.tensor_type_mut().type_code = data_type.code();
    }

    pub(crate) fn set_shape(&mut self, shape: Option<&[Dim]>) {
        let declared = &mut self.tensor_type_mut().shape;
        let Some(shape) = shape else { return *declared = None };
        let Shape { dims, .. } = declared.get_or_insert_default();
        dims.resize_with(shape.len(), Dimension::default);
        for (declared, dim) in dims.iter_mut().zip(shape) {
            (declared.value, declared.name) = match dim {
                Dim::Fixed(length) => (Some(*length as i64), None),
                Dim::Dynamic(name) => (None, name.clone()),
            };
        }
    }

    fn tensor_type_mut(&mut self) -> &mut TensorType {
        self.kind.get_or_insert_default().tensor.get_or_insert_default()
    }
}

/// Whether exporters give this name to any axis whose length they do not know.
fn is_placeholder(name: &str) -> bool {
    let words = ["any", "dyn", "dynamic", "nan", "none", "null", "undefined", "unk", "unknown"];
    !name.contains(char::is_alphabetic) || words.iter().any(|word| name.eq_ignore_ascii_case(word))
}

impl Graph {
    pub(crate) fn weight_names(&self) -> impl Iterator<Item = &str> {
        let sparse = self.sparse_weights.iter().map(|sparse| &sparse.values);
        self.weights.iter().chain(sparse).map(|weight| weight.name.as_str())
    }

    /// The inputs that a caller must give. Old models list their weights as inputs too.
    pub(crate) fn true_inputs(&self) -> impl Iterator<Item = &ValueInfo> {
        let weights: HashSet<&str> = self.weight_names().collect();
        self.inputs.iter().filter(move |input| !weights.contains(input.name.as_str()))
    }

    /// This graph and every graph inside it.
    pub(crate) fn with_subgraphs(&self) -> Vec<&Graph> {
        let inner = self.nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::with_subgraphs);
        std::iter::once(self).chain(inner).collect()
    }

    fn visit_weights(&mut self, visit: &mut Visit) -> Result<()> {
        self.weights.iter_mut().try_for_each(&mut *visit)?;
        self.sparse_weights.iter_mut().try_for_each(|sparse| sparse.visit_weights(visit))?;
        let mut attributes = self.nodes.iter_mut().flat_map(|node| &mut node.attributes);
        attributes.try_for_each(|attribute| attribute.visit_weights(visit))
    }
}

type Visit<'a> = dyn FnMut(&mut Weight) -> Result<()> + 'a;

impl SparseWeight {
    fn visit_weights(&mut self, visit: &mut Visit) -> Result<()> {
        visit(&mut self.values)?;
        visit(&mut self.indices)
    }
}

impl Attribute {
    fn visit_weights(&mut self, visit: &mut Visit) -> Result<()> {
        self.tensor
            .as_deref_mut()
            .into_iter()
            .chain(&mut self.tensors)
            .try_for_each(&mut *visit)?;
        let sparse = self.sparse_tensor.as_deref_mut().into_iter();
        sparse.chain(&mut self.sparse_tensors).try_for_each(|one| one.visit_weights(visit))?;
        let mut graphs = self.graph.as_deref_mut().into_iter().chain(&mut self.graphs);
        graphs.try_for_each(|graph| graph.visit_weights(visit))
    }
}

impl ModelProto {
    /// Calls `visit` on every constant tensor, wherever it is kept.
    pub(crate) fn visit_weights(&mut self, visit: &mut Visit) -> Result<()> {
        self.graph.visit_weights(visit)?;
        for training in &mut self.training {
            for graph in training.initialization.iter_mut().chain(&mut training.algorithm) {
                graph.visit_weights(visit)?;
            }
        }
        for function in &mut self.functions {
            let attributes = function.nodes.iter_mut().flat_map(|node| &mut node.attributes);
            for attribute in attributes.chain(&mut function.defaults) {
                attribute.visit_weights(visit)?;
            }
        }
        Ok(())
    }

    /// The main graph, its subgraphs, and the subgraphs inside functions.
    pub(crate) fn graphs(&self) -> Vec<&Graph> {
        let in_functions = self.functions.iter().flat_map(|f| &f.nodes).flat_map(Node::subgraphs);
        std::iter::once(&self.graph).chain(in_functions).flat_map(Graph::with_subgraphs).collect()
    }

    /// Every node of [`Self::graphs`] and of the functions.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        let in_functions = self.functions.iter().flat_map(|function| &function.nodes);
        self.graphs().into_iter().flat_map(|graph| &graph.nodes).chain(in_functions)
    }

    /// Every dense constant that inference can read.
    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        let attributes = self.nodes().flat_map(|node| &node.attributes);
        let in_nodes = attributes.flat_map(|a| a.tensor.as_deref().into_iter().chain(&a.tensors));
        self.graphs().into_iter().flat_map(|graph| &graph.weights).chain(in_nodes)
    }
}
