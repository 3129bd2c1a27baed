//! Layers as the inspectors of TensorRT 8.5.2 and RTX 1.6.1 described them on an H200.

use std::time::Duration;

use super::*;
use crate::profile::inspector;

const OLD: &str = include_str!("../../../tests/data/profiles/inspector-8.5.json");
const RTX: &str = include_str!("../../../tests/data/profiles/inspector-rtx-1.6.json");

/// A name, its sources, and an operation that does this much at batch 1. Products have a bias.
fn node((name, sources, operation, flops): (&str, &str, &str, u64)) -> Node {
    Node {
        name: name.into(),
        sources: sources.split_whitespace().map(str::to_owned).collect(),
        operation: operation.into(),
        bias: operation == "Conv",
        flops: Some(flops),
        ..Node::default()
    }
}

/// Describes the inspector's layers at batch 2, where a pooling is the slowest.
fn layers(json: &str, nodes: &[(&str, &str, &str, u64)]) -> Vec<Layer> {
    let details = inspector::parse(json);
    let time =
        |it: &Details| Stats::of(&[Duration::from_millis(1 + it.name.contains("pool") as u64)]);
    let times: Vec<_> = details.iter().map(|it| (it.name.clone(), time(it))).collect();
    let work =
        NodeCosts { nodes: nodes.iter().copied().map(node).collect(), ..NodeCosts::default() };
    let run = Run { scale: Some(2.0), implicit_batch: [1, 1], always_tf32: json == RTX };
    describe(&times, &details, Some(&work).filter(|_| !nodes.is_empty()), &run)
}

fn rows(layers: &[Layer]) -> Vec<String> {
    let row = |it: &Layer| {
        let precision = it.precision.map_or("?".into(), |precision| precision.to_string());
        format!("{}: {}, {precision}, {:?}", it.sources.join(" "), it.work(), it.flops)
    };
    layers.iter().map(row).collect()
}

#[test]
fn tensorrt_8_tells_a_foreign_plans_layers() {
    let layers = layers(OLD, &[]);
    let expected = [
        ": reformat, fp16, Some(0)",
        "conv1 bn1 act1: Convolution + bias + RELU, fp16, Some(236027904)",
        "maxpool: Pooling, fp16, None",
        "fc: Convolution + bias, fp32, Some(1024000)",
    ];
    assert_eq!(rows(&layers), expected);
    assert_eq!(layers[0].bytes, Some(3 * 224 * 224 * (4 + 2)));
    assert_eq!(layers[1].weight_bytes, Some(2 * (9408 + 64)));
    assert!(layers[1].tactic.as_ref().unwrap().starts_with("sm90_xmma_fprop"));
}

#[test]
fn an_implicit_batch_does_its_share_of_the_largest() {
    let json = r#"{"Layers": [{"Name": "conv1", "ParameterType": "Convolution", "Groups": 1,
        "Inputs": [{"Dimensions": [4,3,64,64], "Format/Datatype": "Row major linear FP32"}],
        "Outputs": [{"Dimensions": [4,16,64,64], "Format/Datatype": "Row major linear FP32"}],
        "Kernel": [3,3], "OutMaps": 16, "Weights": {"Type": "Float", "Count": 432}}]}"#;
    let run = Run { scale: None, implicit_batch: [3, 4], always_tf32: false };
    let times = [("conv1".to_owned(), Stats::default())];
    let layer = describe(&times, &inspector::parse(json), None, &run).remove(0);
    assert_eq!(layer.flops, Some(3 * 2 * 16 * 64 * 64 * 27));
    assert_eq!(layer.bytes, Some(4 * (3 * 19 * 64 * 64 + 432)));
}

#[test]
fn the_compilers_kernels_are_traced_to_their_sources() {
    let nodes = [
        ("data/fp16/Cast", "", "Cast", 0),
        ("conv1", "conv1 bn1", "Conv", 1000),
        ("relu1", "relu1", "Relu", 10),
        ("fc7", "fc7", "Conv", 2000),
        ("relu7", "relu7", "Relu", 20),
        ("LRN", "norm1", "LRN", 30),
        ("conv2", "conv2", "Conv", 4000),
        ("conv2/Tanh", "conv2", "Tanh", 40),
    ];
    let expected = [
        "conv1 bn1 relu1: reformat, fp16, Some(0)",
        "conv1 bn1 relu1: Conv + bias + Relu, fp16, Some(2020)",
        "fc7 relu7: Conv + bias + Relu, fp16, Some(4040)",
        "norm1: Cast + Mul + Move, fp32, Some(0)",
        "norm1: LRN, fp32, Some(60)",
        "norm1: Mul + Add + Pow + Div + Cast, fp32, Some(0)",
        "conv2: Conv + bias + Tanh, tf32, Some(8080)",
    ];
    assert_eq!(rows(&layers(RTX, &nodes)), expected);
    let foreign = rows(&layers(RTX, &[]));
    assert_eq!(foreign[2], "fc7 relu7: Fc + Add + Relu, fp16, None");
    assert_eq!(foreign[6], "conv2 conv2/Tanh: correlation, tf32, Some(2359296)");
}

#[test]
fn names_alone_give_sources_and_reformats() {
    let json = r#"{"Layers": ["a input reformatter 0", "{ForeignNode[a...d]}", "c", "__myl_Conc_myl0_1"]}"#;
    let nodes = ["a", "b", "c", "d"].map(|name| (name, name, "Abs", 1));
    let expected = [
        ": reformat, ?, Some(0)",
        "a b d: Abs + Abs + Abs, ?, Some(6)",
        "c: Abs, ?, Some(2)",
        ": reformat, ?, Some(0)",
    ];
    assert_eq!(rows(&layers(json, &nodes)), expected);

    let own = r#"{"Layers": [{"Name": "__myl_Conc_myl0_1", "Metadata": "[ONNX Layer: cat]"}]}"#;
    assert_eq!(rows(&layers(own, &[("cat", "cat", "Concat", 0)])), ["cat: Concat, ?, Some(0)"]);
    let quantises = own.replace("Conc", "MulRounCast").replace("cat", "q");
    assert_eq!(
        rows(&layers(&quantises, &[("q", "", "QuantizeLinear", 0)])),
        [": reformat, ?, Some(0)"]
    );
}

#[test]
fn a_dynamic_batch_is_filled_in_for_images_alone() {
    let bytes = |shape: &str| {
        let tensor = format!(r#"[{{"Dimensions": {shape}, "Datatype": "Half"}}]"#);
        let json = format!(r#"{{"Layers": [{{"Inputs": {tensor}, "Outputs": {tensor}}}]}}"#);
        let mut layer = inspector::parse(&json).remove(0);
        layer.set_batch(3);
        layer.tensor_bytes()
    };
    assert_eq!(["[-1,4,5,5]", "[1,4,5,5]", "[-1,41]"].map(bytes), [Some(1200), Some(400), None]);
}
