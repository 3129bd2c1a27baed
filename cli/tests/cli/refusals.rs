//! Bad input: one error that names the cause, the right status, and no file touched.

use std::fs;

use nvinfer::model::npy;
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        wrong_files,
        wrong_flags,
        flags_that_do_not_apply,
        wrong_data,
        no_input_is_replaced,
        external_weights_are_not_replaced,
    ]
}

fn wrong_files() -> Outcome {
    let folder = Folder::new()?;
    fs::write(folder.path("page.onnx"), "<!DOCTYPE html><html></html>")?;
    fs::write(folder.path("empty.onnx"), "")?;
    fs::write(folder.path("broken.prototxt"), "input: \"a\"\nlayer { name: }")?;
    fs::write(folder.path("old.onnx"), "an earlier result")?;
    for (file, word) in [
        ("absent.onnx", "No such file"),
        ("page.onnx", "HTML"),
        ("empty.onnx", "empty"),
        ("broken.prototxt", "broken.prototxt:2:"),
        ("net.prototxt", "--random-weights"),
        (".", "cannot read"),
    ] {
        for command in ["convert -o old.onnx", "build -o a.engine", "run -o a.npz", "inspect"] {
            folder.refuses(&format!("{command} {file}"), 1, &[word]);
        }
    }
    fs::write(folder.path("page.engine"), "<html></html>")?;
    folder.refuses("inspect page.engine", 1, &["not a TensorRT plan", "HTML"]);
    folder.refuses("convert relu.onnx -o absent/a.onnx", 1, &["cannot write absent/a.onnx"]);
    folder.refuses("convert relu.onnx -o .", 1, &["folder"]);
    folder.refuses("build relu.onnx -o a.engine", 1, &["no usable TensorRT", "trt setup"]);
    folder.refuses("build relu.onnx -o a.engine --tensorrt elsewhere", 1, &["elsewhere"]);
    Ok(())
}

fn wrong_flags() -> Outcome {
    let folder = Folder::new()?;
    for (flags, status, word) in [
        ("--precision fp64", 2, "fp16"),
        ("--workspace lots", 2, "--workspace"),
        ("--input 1x3", 2, "a name and a shape"),
        ("--input x:0:-1x3", 2, "--max-batch"),
        ("--input z:1x3", 1, "x:0"),
        ("--output z", 1, "\"z\""),
        ("--max-shape x:0:1x8", 2, "--min-shape"),
        ("--opt-shape x:0:1x8 --opt-shape x:0:1x9", 2, "twice"),
        ("-v -q", 2, "--quiet"),
    ] {
        folder.refuses(&format!("build relu.onnx -o a.engine {flags}"), status, &[word]);
    }
    folder.refuses("convert relu.onnx -o a.onnx --max-batch 0", 2, &["--max-batch: 0"]);
    Ok(())
}

fn flags_that_do_not_apply() -> Outcome {
    let folder = Folder::new()?;
    let caffe = "build net.prototxt -o a.engine --parser nvidia";
    for (line, status, word) in [
        ("run relu.onnx --workspace 256", 2, "256MiB"),
        ("convert relu.onnx -o a.onnx --workspace 1G", 2, "--workspace"),
        ("convert relu.onnx -o a.onnx --weights x.npy", 1, "weights"),
        ("convert relu.onnx -o a.onnx --random-weights", 1, "random weights"),
        ("inspect net.prototxt --random-weights --uff-order native", 1, "UFF"),
        ("inspect relu.onnx --device 0", 2, "--device does not apply"),
        ("run relu.onnx --data x.npy --reference --no-tf32 --debug-sync", 2, "--no-tf32, --debug"),
        ("run relu.onnx --data x.npy --reference --tensorrt .", 2, "--tensorrt does not apply"),
        ("build relu.onnx -o a.engine --parser nvidia", 2, "Caffe and UFF"),
        (caffe, 2, "--weights or --random-weights"),
        (&format!("{caffe} --random-weights 7"), 2, "seed"),
        (&format!("{caffe} --random-weights --input data:1x3x9x9"), 2, "--input"),
        ("demo --download-only cat.png", 2, "--download-only"),
    ] {
        folder.refuses(line, status, &[word]);
    }
    Ok(())
}

fn wrong_data() -> Outcome {
    let folder = Folder::new()?;
    let batch = wave(&[3, 3, 8, 8])?;
    npy::write(folder.path("batch.npy"), &batch)?;
    npy::write_npz(folder.path("others.npz"), [("a", &batch), ("b", &batch)])?;
    fs::write(folder.path("cut.npy"), &fs::read(folder.path("data.npy"))?[..200])?;
    for (data, status, word) in [
        ("image=data.npy", 2, "no input \"image\""),
        ("data=absent.npy", 1, "absent.npy"),
        ("data=relu.onnx", 1, "not a NumPy"),
        ("cut.npy", 1, "cut.npy"),
        ("others.npz", 1, "[\"a\", \"b\"]"),
        ("x.npy", 1, "[1, 3, 8, 8]"),
        ("batch.npy", 1, "--input data:3x3x8x8"),
        ("batch.npy --max-batch 2", 1, "over --max-batch 2"),
    ] {
        // Without --reference too: the data is checked before TensorRT is looked for.
        for how in ["--reference", ""] {
            let line = format!("run net.prototxt --random-weights {how} --data {data} -o a.npz");
            folder.refuses(&line, status, &[word]);
        }
    }
    Ok(())
}

fn no_input_is_replaced() -> Outcome {
    let folder = Folder::new()?;
    folder.link("link.onnx", "relu.onnx")?;
    fs::copy(folder.path("relu.onnx"), folder.path("model.json"))?;
    for line in [
        "convert relu.onnx -o relu.onnx",
        "convert link.onnx -o ./relu.onnx",
        "build relu.onnx -o relu.onnx",
        "build model.json -o model",
        "build relu.onnx --timing-cache times -o ./times",
        "run relu.onnx --reference --data x:0=x.npy -o x.npy",
        "run relu.onnx --data x.npy -o link.onnx",
    ] {
        folder.refuses(line, 2, &["would replace the input"]);
    }
    Ok(())
}

fn external_weights_are_not_replaced() -> Outcome {
    let folder = Folder::new()?;
    folder.trt("convert net.prototxt --random-weights -o whole.onnx").succeeds();
    let split = "import sys, onnx; onnx.save(onnx.load(sys.argv[1]), sys.argv[2], \
                 save_as_external_data=True, location='b.onnx.data', size_threshold=0)";
    run_python(&["onnx"], split, ["whole.onnx", "a.onnx"].map(|name| folder.path(name)))?;
    for out in ["b.onnx", "b.onnx.data"] {
        folder.refuses(&format!("convert a.onnx -o {out}"), 2, &["b.onnx.data"]);
    }
    Ok(())
}
