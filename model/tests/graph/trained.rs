//! Real networks through the passes.

use std::fs;

use nvinfer_model::{Model, Tensor, npy, zoo};
use nvinfer_testkit::{Outcome, Trial, asset, corpus, onnxruntime, relative_error, trial, trials};
use tempfile::TempDir;

use crate::support::*;

pub fn all() -> Vec<Trial> {
    let segmenters = [("sinet_softmax", 320), ("deeplab_person", 513), ("prisma", 256)];
    let segmenters = segmenters.map(|(name, side)| {
        trial(format!("{name}_survives_every_pass"), move || segmenter(name, side))
    });
    let others = trials![
        resnet18_matches_onnxruntime,
        resnet18_fcn_averages_to_the_classifier,
        other_weights_are_refused
    ];
    segmenters.into_iter().chain(others).collect()
}

/// A smooth picture with a bright disc in it, and so with a gradual answer.
fn picture(side: usize, seed: usize) -> Tensor {
    let pixel = |index: usize| {
        let (channel, y, x) = (index / (side * side), index / side % side, index % side);
        let [x, y] = [x, y].map(|position| position as f32 / side as f32 - 0.5);
        let disc = (-20.0 * ((x - 0.1 * seed as f32).powi(2) + y * y)).exp();
        0.3 + 0.5 * disc + 0.15 * (9.0 * x + (5 + seed + channel) as f32 * y).sin()
    };
    Tensor::new([1, 3, side, side], (0..3 * side * side).map(pixel).collect()).unwrap()
}

fn segmenter(name: &str, side: usize) -> Outcome {
    let path = corpus()?.join(format!("onnx/{name}.onnx"));
    let mut model = Model::onnx(&path)?;
    let (input, output) =
        (model.inputs()[0].name().to_owned(), model.outputs()[0].name().to_owned());
    // SINet takes standardised pixels that are then divided by 255.
    let scale = |x: f32| if name == "sinet_softmax" { (x - 0.45) / 64.0 } else { x };
    let scaled = |seed| {
        Tensor::new(
            [1, 3, side, side],
            picture(side, seed).to_f32()?.into_iter().map(scale).collect(),
        )
    };
    let pictures = [scaled(0)?, scaled(1)?, scaled(2)?];

    let folder = TempDir::new()?;
    let (given, taken) = (folder.path().join("in.npz"), folder.path().join("out.npz"));
    let mut singles = Vec::new();
    for picture in &pictures {
        npy::write_npz(&given, [(&input, picture)])?;
        onnxruntime(&path, &given, &taken)?;
        singles.push(npy::read_npz(&taken)?.remove(0).1);
    }
    let (one, first) =
        ([(input.clone(), pictures[0].clone())], [(output.clone(), singles[0].clone())]);
    compare(&on_reference(&model, &one)?, &first, FP32)?;

    let (batch, expected) = ([(input, stack(&pictures))], [(output, stack(&singles))]);
    model.raise_opset()?;
    model.make_batch_dynamic()?;
    check_declared(&model, &expected)?;
    compare(&on_onnxruntime(&model, &batch)?, &expected, FP32)?;
    compare(&on_reference(&model, &batch)?, &expected, FP32)?;

    let bytes = model.summary().weight_bytes;
    let report = model.convert_to_fp16()?;
    assert!(model.summary().weight_bytes < bytes * 55 / 100, "{report:?}");
    compare(&on_onnxruntime(&model, &batch)?, &expected, FP16)?;
    compare(&on_reference(&model, &one)?, &first, FP16)
}

fn resnet18_matches_onnxruntime() -> Outcome {
    let mut model = zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?;
    assert_eq!(model.outputs()[0].to_string(), "logits: f32 [1, 1000]");
    // The 11,689,512 that are trained, and the running statistics.
    assert_eq!(model.summary().parameters, 11_689_512 + 9600);
    let inputs = [("image".to_owned(), picture(224, 0))];
    let logits = on_reference(&model, &inputs)?;
    compare(&logits, &on_onnxruntime(&model, &inputs)?, FP32)?;
    model.make_batch_dynamic()?;
    let report = model.convert_to_fp16()?;
    assert_eq!((report.kept, model.summary().operations["Cast"]), (Vec::new(), 2));
    compare(&on_onnxruntime(&model, &inputs)?, &logits, FP16)?;
    model.select_outputs(&["layer3.0.downsample.0"])?;
    assert_eq!(model.outputs()[0].to_string(), "layer3.0.downsample.0: f16 [batch, 256, 14, 14]");
    Ok(())
}

fn resnet18_fcn_averages_to_the_classifier() -> Outcome {
    let weights = fs::read(asset("resnet18.safetensors")?)?;
    let wide = zoo::resnet18_fcn(&weights, 100, 321)?;
    assert_eq!(wide.outputs()[0].to_string(), "scores: f32 [1, 1000, 4, 11]");
    let inputs = [("image".to_owned(), picture(224, 0))];
    let scores = on_reference(&zoo::resnet18_fcn(&weights, 224, 224)?, &inputs)?[0].1.to_f32()?;
    let means: Vec<f32> = scores.chunks(49).map(|class| class.iter().sum::<f32>() / 49.0).collect();
    let logits = on_reference(&zoo::resnet18(&weights)?, &inputs)?[0].1.to_f32()?;
    assert!(relative_error(&means, &logits) <= FP32);
    Ok(())
}

fn other_weights_are_refused() -> Outcome {
    let header = br#"{"conv1.weight":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4]].concat();
    assert_error(zoo::resnet18(&file), "conv1.weight is [1], not [64, 3, 7, 7]");
    assert_error(zoo::resnet18(b"<html>Not found</html>"), "not ResNet-18's weights");
    Ok(())
}
