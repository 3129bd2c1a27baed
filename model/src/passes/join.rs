//! Joining two models into one.

use std::collections::HashMap;

use super::editor::names_of;
use crate::names::Names;
use crate::onnx::{self, Graph, ValueInfo};
use crate::{Dim, Error, Lowering, Model, Result, Target};

impl Model {
    /// This model and then `next`, as one model.
    ///
    /// An input of `next` takes the output of this model that has its name, or else shares the input
    /// that has it, or else stays an input. If no output is taken that way, the only output goes to
    /// the only input that is left. The outputs that `next` does not take stay outputs.
    ///
    /// ```
    /// use nvinfer_model::{DataType, GraphBuilder};
    ///
    /// let step = |operation: &str, input: &str, output: &str| {
    ///     let mut graph = GraphBuilder::new();
    ///     let x = graph.input(input, DataType::F32, [1, 10]);
    ///     let y = graph.op(operation, [x]);
    ///     graph.output(output, y);
    ///     graph.finish()
    /// };
    /// let joined = step("Relu", "x", "logits")?.then(&step("Softmax", "logits", "scores")?)?;
    /// assert_eq!(joined.outputs()[0].name(), "scores");
    /// # Ok::<(), nvinfer_model::Error>(())
    /// ```
    pub fn then(&self, next: &Model) -> Result<Model> {
        let names =
            |all: Vec<crate::TensorInfo>| Vec::from_iter(all.iter().map(|it| it.name().to_owned()));
        let (inputs, outputs, wanted) =
            (names(self.inputs()), names(self.outputs()), names(next.inputs()));
        let named = wanted.iter().filter(|name| outputs.contains(name));
        let mut links = Vec::from_iter(named.map(|name| (&**name, &**name)));
        if links.is_empty() {
            let left = Vec::from_iter(
                wanted.iter().filter(|name| wanted.len() == 1 || !inputs.contains(name)),
            );
            let ([output], [input]) = (&outputs[..], &left[..]) else {
                return Err(Error::InvalidGraph(format!(
                    "no name tells which of the outputs {outputs:?} goes to which of the next \
                     model's inputs {wanted:?}: give the pairs to `then_with`"
                )));
            };
            links.push((output, input));
        }
        self.then_with(next, &links)
    }

    /// The same with `links`, each an output of this model and the input of `next` that takes it.
    pub fn then_with(&self, next: &Model, links: &[(&str, &str)]) -> Result<Model> {
        let [mut first, mut second] = [self, next].map(Model::clone);
        first.raise_opset()?;
        second.raise_opset()?;
        let has_functions = [&first, &second].iter().any(|it| !it.proto.functions.is_empty());
        // Lowering may itself raise the opset, which the other model then has to follow.
        let mut must_lower = has_functions;
        while std::mem::take(&mut must_lower) || first.opset() != second.opset() {
            let opset = first.opset().max(second.opset());
            for model in [&mut first, &mut second] {
                if has_functions || model.opset() < opset {
                    model.lower(Lowering::from(Target::ONNX).least_opset(opset.into()))?;
                }
            }
        }
        let tail = second.edit(|proto| Ok(proto.clone()))?;
        first.external.extend(second.external);
        first.edit(|proto| {
            proto.ir_version = proto.ir_version.max(tail.ir_version);
            for opset in tail.opsets.into_iter().filter(|it| !onnx::is_standard(&it.domain)) {
                if proto.opsets.iter().all(|known| known.domain != opset.domain) {
                    proto.opsets.push(opset);
                }
            }
            append(&mut proto.graph, tail.graph, links)
        })?;
        Ok(first)
    }
}

fn find<'a>(all: &'a [ValueInfo], name: &str, role: &str) -> Result<&'a ValueInfo> {
    all.iter().find(|it| it.name == name).ok_or_else(|| {
        let known = Vec::from_iter(all.iter().map(|it| &it.name));
        Error::InvalidGraph(format!("{name:?} is not an {role}, which has {known:?}"))
    })
}

/// Refuses a `source` that cannot be the `input`, and notes what the input's axes are called there.
fn check_link(
    source: &ValueInfo,
    input: &ValueInfo,
    axes: &mut HashMap<String, Dim>,
) -> Result<()> {
    let mut agrees = source.data_type() == input.data_type();
    if let (Some(given), Some(taken)) = (source.shape(), input.shape()) {
        agrees &= given.len() == taken.len();
        for (given, taken) in given.into_iter().zip(taken) {
            match taken {
                Dim::Fixed(length) => agrees &= given.fixed().is_none_or(|it| it == length),
                Dim::Dynamic(name) => axes.extend(name.map(|name| (name, given))),
            }
        }
    }
    let reason = format!("is {}, and would be given {}", input.info(), source.info());
    if agrees { Ok(()) } else { Err(Error::Input { name: input.name.clone(), reason }) }
}

fn append(head: &mut Graph, mut tail: Graph, links: &[(&str, &str)]) -> Result<()> {
    // What each input of the tail reads in the head.
    let (mut sources, mut axes) = (HashMap::new(), HashMap::new());
    for &(output, input) in links {
        let source = find(&head.outputs, output, "output of the first model")?;
        check_link(source, find(&tail.inputs, input, "input of the next model")?, &mut axes)?;
        if sources.insert(input.to_owned(), output.to_owned()).is_some() {
            return Err(Error::Input { name: input.to_owned(), reason: "is linked twice".into() });
        }
    }
    for input in tail.inputs.iter().filter(|it| links.iter().all(|link| link.1 != it.name)) {
        if let Some(shared) = head.inputs.iter().find(|it| it.name == input.name) {
            check_link(shared, input, &mut axes)?;
            sources.insert(input.name.clone(), input.name.clone());
        }
    }
    tail.inputs.retain(|input| !sources.contains_key(&input.name));
    head.outputs.retain(|output| links.iter().all(|link| link.0 != output.name));
    tail.value_info.clear();
    for value in tail.inputs.iter_mut().chain(&mut tail.outputs) {
        let rename = |dim: Dim| match &dim {
            Dim::Dynamic(Some(name)) => axes.get(name).cloned().unwrap_or(dim),
            _ => dim,
        };
        let shape = value.shape().map(|shape| Vec::from_iter(shape.into_iter().map(rename)));
        value.set_shape(shape.as_deref());
    }

    // The joined model's inputs and outputs keep their names, and all else gives way.
    let mut taken = names_of(head);
    let own_names = |graph: &Graph| {
        let graphs = graph.with_subgraphs().into_iter();
        Vec::from_iter(graphs.flat_map(Graph::defined).map(str::to_owned))
    };
    let tail_names = own_names(&tail);
    let clashes = Vec::from_iter(tail_names.into_iter().filter(|name| !taken.reserve(name)));
    let is_end = |graph: &Graph, name: &str| {
        graph.inputs.iter().chain(&graph.outputs).any(|it| it.name == name)
    };
    let (mut in_head, mut in_tail) = (HashMap::new(), HashMap::new());
    for name in clashes.into_iter().filter(|name| !sources.contains_key(name)) {
        match (is_end(head, &name), is_end(&tail, &name)) {
            (true, true) => {
                let reason = format!("the joined model would have two inputs or outputs {name:?}");
                return Err(Error::InvalidGraph(reason));
            }
            (false, true) => in_head.insert(name.clone(), taken.fresh(&name)),
            (_, false) => in_tail.insert(name.clone(), taken.fresh(&name)),
        };
    }
    if let Some(output) = tail.outputs.iter().find(|it| sources.contains_key(&it.name)) {
        let reason = format!("the next model's output {:?} is only its input", output.name);
        return Err(Error::InvalidGraph(reason));
    }
    let moved = |name: String| in_head.get(&name).cloned().unwrap_or(name);
    in_tail.extend(sources.into_iter().map(|(input, source)| (input, moved(source))));
    head.rename(&in_head);
    tail.rename(&in_tail);

    let mut node_names = Names::default();
    head.nodes.iter().for_each(|node| _ = node_names.reserve(&node.name));
    for node in tail.nodes.iter_mut().filter(|node| !node.name.is_empty()) {
        node.name = node_names.fresh(&node.name);
    }
    head.nodes.append(&mut tail.nodes);
    head.weights.append(&mut tail.weights);
    head.sparse_weights.append(&mut tail.sparse_weights);
    head.inputs.append(&mut tail.inputs);
    head.outputs.splice(..0, tail.outputs);
    Ok(())
}
