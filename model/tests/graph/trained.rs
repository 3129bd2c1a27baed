//! Real networks through the passes.

use std::ffi::OsStr;
use std::fs;

use nvinfer_model::{Model, Tensor, npy, zoo};
use nvinfer_testkit::{
    Outcome, Trial, asset, corpus, onnxruntime_all, relative_error, run_python, trial, trials,
};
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

/// Writes a portrait, its mirror image and its upper left part as `0.npz` to `2.npz`, each
/// preprocessed as the corpus says.
const PORTRAITS: &str = "
import sys, numpy as np, PIL.Image
photo, folder, model, name, side = sys.argv[1:]
photo = PIL.Image.open(photo).convert('RGB')
for i, view in enumerate([photo, photo.transpose(0), photo.crop((0, 0, 400, 400))]):
    x = np.asarray(view.resize((int(side), int(side))), 'f4')
    if model == 'sinet_softmax':
        x = (x[..., ::-1] - [102.890434, 111.25247, 126.91212]) / [62.93292, 62.82138, 66.355705]
    np.savez(f'{folder}/{i}.npz', **{name: (x / 255).astype('f4').transpose(2, 0, 1)[None]})
";

fn segmenter(name: &str, side: usize) -> Outcome {
    let path = corpus()?.join(format!("onnx/{name}.onnx"));
    let mut model = Model::onnx(&path)?;
    let (input, output) =
        (model.inputs()[0].name().to_owned(), model.outputs()[0].name().to_owned());
    let (folder, photo) = (TempDir::new()?, corpus()?.join("images/scenes/astronaut.png"));
    let side = side.to_string();
    let words = [name, &input, &side].map(OsStr::new);
    let arguments = [photo.as_os_str(), folder.path().as_os_str()].into_iter().chain(words);
    run_python(&["numpy", "PIL"], PORTRAITS, arguments)?;
    let file = |index: usize, suffix: &str| folder.path().join(format!("{index}.{suffix}"));
    onnxruntime_all((0..3).map(|i| [path.clone(), file(i, "npz"), file(i, "out.npz")]))?;
    let read = |suffix| -> Outcome<Vec<Tensor>> {
        (0..3).map(|index| Ok(npy::read_npz(file(index, suffix))?.remove(0).1)).collect()
    };
    let (pictures, singles) = (read("npz")?, read("out.npz")?);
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
    let rounded = on_reference(&model, &one)?;
    if name == "prisma" {
        // An activation reaches 68,325 on this photo, which its weights do not show. onnxruntime
        // hides that by staying in FP32 between nodes; the reference must not.
        assert!(rounded[0].1.to_f32()?.iter().any(|x| x.is_nan()));
        return Ok(());
    }
    compare(&rounded, &first, FP16)
}

fn resnet18_matches_onnxruntime() -> Outcome {
    let mut model = zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?;
    assert_eq!(model.outputs()[0].to_string(), "logits: f32 [1, 1000]");
    // The 11,689,512 that are trained, and the running statistics.
    assert_eq!(model.summary().parameters, 11_689_512 + 9600);
    let inputs = [("image".to_owned(), noise(&[1, 3, 224, 224], 0))];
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
    let inputs = [("image".to_owned(), noise(&[1, 3, 224, 224], 0))];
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
