//! Precision constraints: how a TensorRT that has precision flags is told what stays in FP32.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::c_char;

use nvinfer_model::{DataType, HalfOptions, KeepReason, KeptNode, Model, layers};
use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{ILayer, ITensor};

use super::PINS;
use crate::build::Precision;
use crate::build::compile::BuildNetwork;
use crate::build::config::Config;
use crate::build::options::Options;
use crate::build::prepare::{self, Reader};
use crate::error::{Result, invalid};
use crate::network::Prepared;
use crate::trt::data_type;

/// The nodes of `model` that stay in FP32. A concatenation among them is replaced, since TensorRT
/// makes copies of it that no constraint reaches, unless it only gives an output.
pub(super) fn plan(
    model: &mut Model,
    half: HalfOptions,
    options: &Options,
    reader: Reader,
) -> Result<Vec<KeptNode>> {
    let (kept, outputs) = (model.plan_half(&half)?.kept, model.outputs());
    let is_inner = |node: &&KeptNode| {
        node.operation == "Concat"
            && !matches!(node.reason, KeepReason::Quantized | KeepReason::ShapeArithmetic)
            && outputs.iter().all(|output| output.name() != node.outputs[0])
    };
    let joins = Vec::from_iter(kept.iter().filter(is_inner));
    let Some(trt) = reader.trt().filter(|_| !joins.is_empty() && !options.unlowered) else {
        return Ok(kept);
    };
    let names = |model: &Model| -> HashSet<String> {
        layers::nodes(model).map(|(name, _)| name.to_owned()).collect()
    };
    let lowering = prepare::lowering(trt.target(), model, options, reader)?;
    let before = names(model);
    model.lower(lowering.sum_instead_of_joining(joins.iter().map(|node| node.name.clone())))?;
    let added = &names(model) - &before;
    let mut now = model.plan_half(&added.iter().fold(half, HalfOptions::keep))?.kept;
    for node in now.iter_mut().filter(|node| added.contains(&node.name)) {
        let join = joins.iter().rfind(|join| node.name.starts_with(&join.name));
        node.reason = join.unwrap_or(&joins[0]).reason.clone();
    }
    Ok(now)
}

/// `prepared` is what was parsed, unless the network came from elsewhere.
pub(in crate::build) fn configure(
    options: &Options,
    network: &BuildNetwork,
    config: &Config,
    prepared: Option<&Prepared>,
) -> Result<()> {
    let trt = network.trt.sys();
    if !network.takes_flags() {
        return match prepared {
            None if options.fp32.any() => {
                invalid(PINS, "this network has the types that it was defined with")
            }
            _ => Ok(()),
        };
    }
    if matches!(options.precision, Precision::Bf16) {
        config.set_flag("BuilderFlag::kBF16")?;
    }
    // In a model, pins are among the kept nodes. Elsewhere they name TensorRT's layers.
    let pins = Some(&options.fp32.names).filter(|names| prepared.is_none() && !names.is_empty());
    let parsed = prepared.or(network.parsed.get()).filter(|it| !it.kept.is_empty());
    if pins.is_none() && parsed.is_none() {
        return Ok(());
    }
    let (handles, layers): (Vec<_>, Vec<_>) = layers(network)?.into_iter().unzip();
    let mut chosen = pins.map_or(Ok(BTreeSet::new()), |names| named(&layers, names))?;
    if let Some(Prepared { model, kept, .. }) = parsed {
        let names = kept.iter().map(|node| &*node.name).collect();
        let outputs = kept.iter().flat_map(|node| &node.outputs).map(|x| &**x).collect();
        let activations = model.activations()?;
        chosen.extend(parsed_from(
            &layers,
            &names,
            &outputs,
            &activations.iter().map(|x| &**x).collect(),
        ));
    }
    let float = trt.value("DataType::kFLOAT")?;
    let chosen = with_fused_tails(&layers, chosen);
    for index in chosen.into_iter().filter(|&index| layers[index].computes_in_floats()) {
        let (handle, layer) = (handles[index], &layers[index]);
        log::debug!("the layer {:?} is constrained to FP32", layer.name);
        // SAFETY: the layer is the network's, and has these outputs.
        unsafe {
            trt.ILayer_setPrecision(handle, float)?;
            for (at, _) in (0..).zip(&layer.outputs).filter(|(_, output)| output.is_float) {
                trt.ILayer_setOutputType(handle, at, float)?;
            }
        }
    }
    // A rule only guards against what may happen, so it must not stop a build. TensorRT warns then.
    config.set_flag(match options.fp32.any() {
        true => "BuilderFlag::kOBEY_PRECISION_CONSTRAINTS",
        false => "BuilderFlag::kPREFER_PRECISION_CONSTRAINTS",
    })
}

#[derive(Default)]
struct Edge {
    name: String,
    /// Whether it holds FP32 values that are not a shape.
    is_float: bool,
}

struct Layer {
    name: String,
    /// Its `LayerType`.
    kind: &'static str,
    inputs: Vec<Edge>,
    outputs: Vec<Edge>,
}

impl Layer {
    fn computes_in_floats(&self) -> bool {
        let any = |edges: &[Edge]| edges.iter().any(|edge| edge.is_float);
        any(&self.outputs) || self.kind == "kELEMENTWISE" && any(&self.inputs)
    }
}

/// The layers that the parser made of the nodes with these `names` and `outputs`. It names one layer
/// of each node at most, but it names every one of the model's `tensors`, so the others are those
/// that lead to a node's outputs without passing such a tensor.
fn parsed_from(
    layers: &[Layer],
    names: &HashSet<&str>,
    outputs: &HashSet<&str>,
    tensors: &HashSet<&str>,
) -> BTreeSet<usize> {
    let (mut makers, mut waiting) = (HashMap::new(), Vec::new());
    for (index, layer) in layers.iter().enumerate() {
        let made = layer.outputs.iter().map(|edge| &*edge.name).filter(|name| !name.is_empty());
        makers.extend(made.clone().map(|name| (name, index)));
        if names.contains(&*layer.name) || made.clone().any(|name| outputs.contains(name)) {
            waiting.push(index);
        }
    }
    let mut found = BTreeSet::new();
    while let Some(index) = waiting.pop() {
        if found.insert(index) {
            let inner = layers[index].inputs.iter().filter(|edge| !tensors.contains(&*edge.name));
            waiting.extend(inner.filter_map(|edge| makers.get(&*edge.name)));
        }
    }
    found
}

/// `chosen`, and the biases and activations that alone read their results. TensorRT fuses those into
/// the layer before, and 8.5 then finds no kernel for an FP32 product unless the last has a type too.
fn with_fused_tails(layers: &[Layer], mut chosen: BTreeSet<usize>) -> BTreeSet<usize> {
    let mut readers = HashMap::<&str, usize>::new();
    for edge in layers.iter().flat_map(|layer| &layer.inputs) {
        *readers.entry(&edge.name).or_default() += 1;
    }
    let (mut constants, mut ends) = (HashSet::<&str>::new(), HashSet::<&str>::new());
    for (index, layer) in layers.iter().enumerate() {
        let inputs = layer.inputs.iter().map(|edge| &*edge.name);
        let varying = Vec::from_iter(inputs.filter(|name| !constants.contains(name)));
        if matches!(layer.kind, "kACTIVATION" | "kELEMENTWISE" | "kSCALE")
            && matches!(varying[..], [only] if ends.contains(only) && readers[only] == 1)
        {
            chosen.insert(index);
        }
        let outputs = layer.outputs.iter().map(|edge| &*edge.name);
        if varying.is_empty() {
            constants.extend(outputs);
        } else if chosen.contains(&index) {
            ends.extend(outputs);
        }
    }
    chosen
}

fn named(layers: &[Layer], names: &BTreeSet<String>) -> Result<BTreeSet<usize>> {
    let known = || layers.iter().map(|layer| &layer.name);
    if let Some(unknown) = names.iter().find(|name| known().all(|known| known != *name)) {
        let known = Vec::from_iter(known().take(3));
        return invalid(
            PINS,
            format!("the network has no layer {unknown:?}; names are like {known:?}"),
        );
    }
    Ok((0..layers.len()).filter(|&index| names.contains(&layers[index].name)).collect())
}

fn layers(network: &BuildNetwork) -> Result<Vec<(*mut ILayer, Layer)>> {
    let trt = network.trt.sys();
    // SAFETY: the network is live, and it and its layers own what is at each index below its count.
    // Their names are C strings.
    unsafe {
        let text = |name: *const c_char| -> Result<String> {
            Ok(copy_string(name)?.to_string_lossy().into_owned())
        };
        let edge = |tensor: *mut ITensor| -> Result<Edge> {
            if tensor.is_null() {
                return Ok(Edge::default());
            }
            let is_float = data_type(network.trt, trt.ITensor_getType(tensor)?) == DataType::F32
                && !trt.ITensor_isShapeTensor(tensor)?;
            Ok(Edge { name: text(trt.ITensor_getName(tensor)?)?, is_float })
        };
        let describe = |(layer, kind): (*mut ILayer, _)| {
            let inputs =
                (0..trt.ILayer_getNbInputs(layer)?).map(|at| edge(trt.ILayer_getInput(layer, at)?));
            let outputs = (0..trt.ILayer_getNbOutputs(layer)?)
                .map(|at| edge(trt.ILayer_getOutput(layer, at)?));
            Ok((
                layer,
                Layer {
                    name: text(trt.ILayer_getName(layer)?)?,
                    kind,
                    inputs: inputs.collect::<Result<_>>()?,
                    outputs: outputs.collect::<Result<_>>()?,
                },
            ))
        };
        network.layers()?.into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(name: &'static str, inputs: &str, output: &str) -> Layer {
        let edge = |name: &str| Edge { name: name.into(), is_float: true };
        let inputs = inputs.split_whitespace().map(edge).collect();
        Layer { name: name.into(), kind: name, inputs, outputs: vec![edge(output)] }
    }

    #[test]
    fn a_constraint_goes_on_to_the_bias_and_the_activation() {
        let layers = [
            layer("kCONSTANT", "", "weights"),
            layer("kMATRIX_MULTIPLY", "x weights", "a"),
            layer("kCONSTANT", "", "vector"),
            layer("kSHUFFLE", "vector", "bias"),
            layer("kELEMENTWISE", "bias a", "b"),
            layer("kACTIVATION", "b", "c"),
            layer("kMATRIX_MULTIPLY", "c weights", "d"),
            layer("kELEMENTWISE", "d x", "e"),
            layer("kACTIVATION", "e", "y"),
            layer("kACTIVATION", "e", "z"),
        ];
        assert_eq!(with_fused_tails(&layers, [0, 1].into()), [0, 1, 4, 5].into());
        for alone in [2, 6, 7] {
            assert_eq!(with_fused_tails(&layers, [alone].into()), [alone].into());
        }
    }

    #[test]
    fn a_node_has_the_layers_between_its_tensors() {
        // A Gemm as the parser writes it out, between two other nodes.
        let layers = [
            layer("before", "x", "a"),
            layer("weights", "", "unnamed_1"),
            layer("dense", "a unnamed_1", "unnamed_2"),
            layer("bias", "", "unnamed_3"),
            layer("unnamed sum", "unnamed_2 unnamed_3", "b"),
            layer("after", "b", "y"),
        ];
        let tensors = ["x", "a", "b", "y"].into();
        let found = parsed_from(&layers, &["dense"].into(), &["b"].into(), &tensors);
        assert_eq!(found, [1, 2, 3, 4].into());
    }
}
