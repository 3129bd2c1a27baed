//! Other people's Caffe and UFF files, against what their own frameworks computed.

use std::fs;
use std::path::PathBuf;

use nvinfer::model::npy;
use nvinfer_testkit::{Outcome, Trial, corpus, onnxruntime_all, python, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![converted_models_match_in_onnxruntime, the_reference_matches, uff_takes_either_order]
}

/// Each recorded result, and the flags for its model, which is linked into `folder`.
fn cases(folder: &Folder) -> Outcome<Vec<(PathBuf, String)>> {
    folder.link("corpus", corpus()?)?;
    let mut cases = Vec::new();
    for group in ["caffe/layers", "caffe/trained", "uff"] {
        for entry in fs::read_dir(corpus()?.join(group))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(name) = name.strip_suffix(".npz") else { continue };
            let stem = format!("corpus/{group}/{name}");
            let model = match group {
                "uff" => format!("{stem}.uff"),
                _ => format!("{stem}.prototxt --weights {stem}.caffemodel"),
            };
            cases.push((entry.path(), model));
        }
    }
    assert!(cases.len() >= 28, "the corpus has only {} results", cases.len());
    Ok(cases)
}

fn converted_models_match_in_onnxruntime() -> Outcome {
    python(&["onnx", "onnxruntime"])?;
    let folder = Folder::new()?;
    let mut jobs = Vec::new();
    for (index, (npz, model)) in cases(&folder)?.into_iter().enumerate() {
        folder.trt(&format!("convert {model} -o {index}.onnx")).succeeds();
        let file = |extension| folder.path(&format!("{index}.{extension}"));
        jobs.push([file("onnx"), npz, file("npz")]);
    }
    onnxruntime_all(jobs.clone())?;
    for [_, recorded, computed] in jobs {
        let label = recorded.display().to_string();
        assert_close(&label, &npy::read_npz(computed)?, &recorded_outputs(&recorded)?, FP32)?;
    }
    Ok(())
}

fn the_reference_matches() -> Outcome {
    let folder = Folder::new()?;
    for (npz, model) in cases(&folder)? {
        let mut trt = folder.command(&format!("run {model} --reference -o out.npz --data"));
        Ran::of(trt.arg(&npz)).succeeds();
        assert_close(&model, &folder.npz("out.npz")?, &recorded_outputs(&npz)?, FP32)?;
    }
    Ok(())
}

fn uff_takes_either_order() -> Outcome {
    let folder = Folder::new()?;
    folder.link("cnn.uff", corpus()?.join("uff/all_cnn.uff"))?;
    folder.trt("inspect cnn.uff").fails(1, &["input_layer_1", "no shape"]);
    folder
        .trt("inspect cnn.uff --input input_layer_1:1x28x28x1")
        .prints(&["uff", "[1, 28, 28, 1]"]);
    folder
        .trt("inspect cnn.uff --input input_layer_1:1x1x28x28 --uff-order NCHW")
        .prints(&["[1, 1, 28, 28]", "AllCNN/Softmax: f32 [1, 10]"]);
    Ok(())
}
