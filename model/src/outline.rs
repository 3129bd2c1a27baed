//! All of a model but its learned values: what must not change in a refit. For `nvinfer`.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::onnx::{Message, Node, ValueInfo, Weight};
use crate::{DataType, Model, Result};

/// The name of the part that is no node.
pub const ENDS: &str = "inputs and outputs";

/// Gives `visit` each node's name and its description, which has the types and shapes of the
/// constants that it reads. It has their values too where TensorRT's parser may make a layer's
/// parameters of them, and not its weights. `has_plugins` says that the parser used plugins.
pub fn describe(
    model: &Model,
    has_plugins: bool,
    mut visit: impl FnMut(&str, &[u8]),
) -> Result<()> {
    let (proto, graph) = (&*model.proto, &model.proto.graph);
    let in_nodes = graph.nodes.iter().filter_map(Node::constant).map(Cow::Owned);
    let constants = graph.weights.iter().map(Cow::Borrowed).chain(in_nodes);
    let constants: HashMap<String, Cow<Weight>> =
        constants.map(|weight| (weight.name.clone(), weight)).collect();

    for end in graph.true_inputs().chain(&graph.outputs) {
        visit(ENDS, &encoded(&ValueInfo::new(&end.info())));
    }
    proto.opsets.iter().for_each(|opset| visit(ENDS, &encoded(opset)));
    proto.functions.iter().for_each(|function| visit(&function.name, &encoded(function)));
    graph.sparse_weights.iter().for_each(|sparse| visit(&sparse.values.name, &encoded(sparse)));

    for node in graph.nodes.iter().filter(|node| node.constant().is_none()) {
        // Without its comments, which exporters fill with paths.
        visit(node.label(), &encoded(&Node { rest: Default::default(), ..node.clone() }));
        let inputs = node.inputs.iter().enumerate();
        let inputs = inputs.map(|(index, name)| (&**name, is_learned(node, index, has_plugins)));
        for (name, learned) in inputs.chain(node.captures().into_iter().map(|name| (name, false))) {
            let Some(weight) = constants.get(name) else { continue };
            let Weight { dims, type_code, .. } = &**weight;
            let outline = Weight { dims: dims.clone(), type_code: *type_code, ..Weight::default() };
            visit(node.label(), &encoded(&outline));
            match weight.data_type() {
                DataType::Other => visit(node.label(), &encoded(&**weight)),
                DataType::I32 | DataType::I64 | DataType::Bool => {
                    visit(node.label(), &weight.data()?);
                }
                _ if !learned => visit(node.label(), &weight.data()?),
                _ => {}
            }
        }
    }
    Ok(())
}

/// The name and the length of each of the model's FP32 weights.
pub fn lengths(model: &Model) -> impl Iterator<Item = (String, usize)> {
    let floats = model.proto.graph.weights.iter().filter(|it| it.data_type() == DataType::F32);
    floats.filter_map(|weight| Some((weight.name.clone(), weight.shape().ok()?.iter().product())))
}

fn encoded(message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes).expect("writing to a Vec cannot fail");
    bytes
}

/// Whether a constant at this input is known to end up in a layer's weights.
fn is_learned(node: &Node, input: usize, has_plugins: bool) -> bool {
    match node.standard_op() {
        "Conv" | "ConvTranspose" | "Einsum" | "Gemm" | "MatMul" | "GRU" | "LSTM" | "RNN" => true,
        "Add" | "Concat" | "Div" | "Max" | "Min" | "Mul" | "PRelu" | "Sub" | "Sum" | "Where" => {
            true
        }
        "BatchNormalization" | "DequantizeLinear" | "QuantizeLinear" => true,
        "GroupNormalization" | "LayerNormalization" | "RMSNormalization" => true,
        // Before TensorRT 10 it is a plugin, which holds the values itself.
        "InstanceNormalization" => !has_plugins,
        "Cast" | "Exp" | "Expand" | "Flatten" | "Gather" | "Identity" | "Neg" | "Reshape"
        | "Slice" | "Split" | "Squeeze" | "Tile" | "Transpose" | "Unsqueeze" => input == 0,
        _ => false,
    }
}
