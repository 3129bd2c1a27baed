//! Engines that run.

use nvinfer::model::npy;
use nvinfer_testkit::{Outcome, Trial, corpus, skip, trials};
use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        gpu_run_of_an_engine_equals_the_reference,
        gpu_run_of_a_model_takes_its_shapes_from_the_data,
        gpu_inspect_adds_the_layers,
        gpu_nvidias_caffe_parser_matches_caffe,
        gpu_nvidias_uff_parser_matches_tensorflow,
    ]
}

const NET: &str = "net.prototxt --random-weights --max-batch 4";

fn gpu_run_of_an_engine_equals_the_reference() -> Outcome {
    let folder = Folder::running()?;
    npy::write(folder.path("three.npy"), &wave(&[3, 3, 8, 8])?)?;
    npy::write(folder.path("five.npy"), &wave(&[5, 3, 8, 8])?)?;
    folder.trt(&format!("run {NET} --reference --data three.npy -o cpu.npz")).succeeds();
    for (flags, tolerance) in [("--no-tf32", FP32), ("--precision fp16", FP16)] {
        folder.trt(&format!("build {NET} {flags} -o net.engine")).succeeds();
        folder.trt("run net.engine --device 0 --data data=three.npy -o gpu.npz").succeeds();
        assert_close(flags, &folder.npz("gpu.npz")?, &folder.npz("cpu.npz")?, tolerance)?;
    }
    folder.refuses("run net.engine --data five.npy -o gpu.npz", 1, &["[5, 3, 8, 8]"]);
    Ok(())
}

fn gpu_run_of_a_model_takes_its_shapes_from_the_data() -> Outcome {
    let folder = Folder::running()?;
    folder.trt("run relu.onnx --data x.npy -o y.npy").prints(&["y: f32 [1, 3]"]);
    assert_eq!(npy::read(folder.path("y.npy"))?.as_slice::<f32>()?, [0.0, 0.5, 2.0]);
    Ok(())
}

fn gpu_inspect_adds_the_layers() -> Outcome {
    let folder = Folder::running()?;
    folder.trt(&format!("build {NET} -o net.engine")).succeeds();
    let facts = folder.trt("inspect net.engine --json").json();
    assert_eq!(facts["gpu"], gpu()?.to_string());
    assert_eq!(facts["inputs"][0]["range"]["max"], json!([4, 3, 8, 8]));
    let layer = facts["layers"][0]["Name"].as_str().expect("a layer with a name");
    folder.trt("inspect net.engine").prints(&[layer, "[1, 3, 8, 8] to [4, 3, 8, 8]"]);
    Ok(())
}

/// Runs the corpus's `model` through NVIDIA's parser, naming no input and no output.
fn through_nvidias_parser(model: &str, npz: &str) -> Outcome {
    let folder = Folder::running()?;
    if !folder.tensorrt().capabilities().caffe_and_uff_parsers {
        return skip("a TensorRT with NVIDIA's Caffe and UFF parsers");
    }
    folder.link("corpus", corpus()?)?;
    let flags = "--parser nvidia --no-tf32 --max-batch 64 -o out.npz";
    folder.trt(&format!("run {model} {flags} --data {npz}")).succeeds();
    let (mut actual, expected) = (folder.npz("out.npz")?, recorded_outputs(&folder.path(npz))?);
    // These parsers pad a vector with axes of size 1.
    actual[0].1 = actual[0].1.reshape(expected[0].1.shape())?;
    assert_close(model, &actual, &expected, FP32)
}

fn gpu_nvidias_caffe_parser_matches_caffe() -> Outcome {
    let stem = "corpus/caffe/trained/lenet";
    through_nvidias_parser(
        &format!("{stem}.prototxt --weights {stem}.caffemodel"),
        &format!("{stem}.npz"),
    )
}

fn gpu_nvidias_uff_parser_matches_tensorflow() -> Outcome {
    through_nvidias_parser("corpus/uff/lenet5_small.uff", "corpus/uff/lenet5_small.npz")
}
