//! `convert`, `inspect` and `run --reference`, with no TensorRT in sight.

use std::fs::{self, File};

use nvinfer::model::npy;
use nvinfer::{DataType, GraphBuilder, Model, Tensor, f16};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        convert_writes_each_flag_into_the_model,
        random_weights_follow_their_seed,
        inspect_describes_a_model,
        run_takes_data_in_each_form,
        run_converts_types_only_where_nothing_is_lost,
        run_matches_several_inputs_by_name,
        a_closed_pipe_is_no_error_and_a_full_disk_is,
        help_covers_every_command,
    ]
}

fn convert_writes_each_flag_into_the_model() -> Outcome {
    let folder = Folder::new()?;
    let flags = "--input data:1,3,10,12 --output conv --precision FP16 --max-batch 4";
    folder.trt(&format!("convert net.prototxt --random-weights {flags} -o net.onnx")).succeeds();
    let model = Model::onnx(folder.path("net.onnx"))?;
    assert_eq!(model.inputs()[0].to_string(), "data: f32 [batch, 3, 10, 12]");
    assert_eq!(model.outputs()[0].to_string(), "conv: f32 [batch, 4, 8, 10]");
    assert!(model.uses(DataType::F16));

    let quiet = folder.trt("convert relu.onnx --input x:0:1x5 -o fixed.onnx -q").succeeds();
    assert_eq!(quiet.stdout + &quiet.stderr, "");
    assert_eq!(Model::onnx(folder.path("fixed.onnx"))?.outputs()[0].to_string(), "y: f32 [1, 5]");
    Ok(())
}

fn random_weights_follow_their_seed() -> Outcome {
    let folder = Folder::new()?;
    let bytes = |words: &str| {
        folder.trt(&format!("convert {words} -o net.onnx")).succeeds();
        fs::read(folder.path("net.onnx")).unwrap()
    };
    let (default, seven) =
        (bytes("--random-weights net.prototxt"), bytes("--random-weights 7 net.prototxt"));
    assert!(default != seven);
    assert!(default == bytes("net.prototxt --random-weights 0"));
    assert!(seven == bytes("net.prototxt --random-weights=7"));
    Ok(())
}

fn inspect_describes_a_model() -> Outcome {
    let folder = Folder::new()?;
    let facts = folder.trt("inspect net.prototxt --random-weights --json").json();
    assert_eq!(facts["kind"], "caffe");
    assert_eq!(facts["operations"], json!({"Conv": 1, "Tanh": 1}));
    assert_eq!((&facts["parameters"], &facts["weight_bytes"]), (&json!(112), &json!(448)));
    assert_eq!(facts["outputs"], json!([{"name": "act", "type": "f32", "shape": [1, 4, 6, 6]}]));
    let half = folder.trt("inspect net.prototxt --random-weights --precision fp16 --json").json();
    assert_eq!(half["weight_bytes"], 224);
    folder.trt("inspect relu.onnx").prints(&["onnx", "x:0: f32 [1, n]", "Relu"]);
    Ok(())
}

/// What `relu.onnx` gives for `--data DATA`.
fn relu(folder: &Folder, data: &str) -> Outcome<(Vec<f32>, Ran)> {
    let ran = folder.trt(&format!("run relu.onnx --reference --data {data} -o y.npz")).succeeds();
    let [(name, y)] = &folder.npz("y.npz")?[..] else { panic!("one output") };
    assert_eq!(name, "y");
    Ok((y.as_slice()?.to_vec(), ran))
}

fn run_takes_data_in_each_form() -> Outcome {
    let folder = Folder::new()?;
    let (x, other) = (npy::read(folder.path("x.npy"))?, wave(&[1, 9])?);
    npy::write(folder.path("lr=1.npy"), &x)?;
    npy::write_npz(folder.path("named.npz"), [("other", &other), ("x:0", &x)])?;
    npy::write_npz(folder.path("single.npz"), [("arr_0", &x)])?;
    for data in [
        "x:0=x.npy",
        "x.npy",
        "lr=1.npy",
        "x:0=lr=1.npy",
        "named.npz",
        "x:0=named.npz",
        "single.npz",
    ] {
        let (y, ran) = relu(&folder, data)?;
        assert_eq!(y, [0.0, 0.5, 2.0], "{data}");
        ran.prints(&["y: f32 [1, 3]", "min 0.0", "max 2.0"]);
    }
    folder.trt("run relu.onnx --reference --data x.npy -o y.npy").succeeds();
    assert_eq!(npy::read(folder.path("y.npy"))?.as_slice::<f32>()?, [0.0, 0.5, 2.0]);
    Ok(())
}

fn run_converts_types_only_where_nothing_is_lost() -> Outcome {
    let folder = Folder::new()?;
    let save = |tensor: Tensor| npy::write(folder.path("x.npy"), &tensor.reshape([1, 1])?);
    for (tensor, expected, note) in [
        (Tensor::scalar(200_u8), 200.0, "converted from u8 to f32"),
        (Tensor::scalar(f16::from_f32(0.5)), 0.5, "converted from f16 to f32"),
        (Tensor::scalar(0.1_f64), 0.1, "rounded from f64 to f32"),
    ] {
        save(tensor)?;
        let (y, ran) = relu(&folder, "x.npy")?;
        assert_eq!(y, [expected]);
        ran.notes(&[note]);
    }
    for (tensor, why) in
        [(Tensor::scalar(16_777_217_i64), "16777217"), (Tensor::scalar(1e300_f64), "too large")]
    {
        save(tensor)?;
        folder.refuses("run relu.onnx --reference --data x.npy -o y.npz", 1, &["x.npy", why]);
    }
    Ok(())
}

fn run_matches_several_inputs_by_name() -> Outcome {
    let folder = Folder::new()?;
    let mut graph = GraphBuilder::new();
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DataType::I32, [1]));
    for (name, operation) in [("difference", "Sub"), ("sum", "Add")] {
        let result = graph.op(operation, [a, b]);
        graph.output(name, result);
    }
    graph.finish()?.save(folder.path("two.onnx"))?;
    npy::write(folder.path("a.npy"), &Tensor::vector(vec![5_i64]))?;
    npy::write(folder.path("b.npy"), &Tensor::vector(vec![3.0_f32]))?;
    npy::write(folder.path("half.npy"), &Tensor::vector(vec![0.5_f32]))?;

    let run = |rest| format!("run two.onnx --reference --data b=b.npy {rest}");
    folder.trt(&run("--data a=a.npy -o out.npz")).succeeds();
    let named = |name: &str, value: i32| (name.to_owned(), Tensor::vector(vec![value]));
    assert_eq!(folder.npz("out.npz")?, [named("difference", 2), named("sum", 8)]);
    folder.refuses(&run(""), 2, &["--data a=FILE.npy"]);
    folder.refuses(&run("--data a.npy"), 2, &["say which"]);
    folder.refuses(&run("--data b=a.npy"), 2, &["twice"]);
    folder.refuses(&run("--data a=half.npy"), 1, &["0.5", "i32"]);
    folder.refuses(&run("--data a=a.npy -o out.npy"), 2, &["2 outputs"]);
    Ok(())
}

fn a_closed_pipe_is_no_error_and_a_full_disk_is() -> Outcome {
    let folder = Folder::new()?;
    let closed = || std::io::pipe().map(|(_, writer)| writer);
    for line in ["inspect relu.onnx", "run relu.onnx --reference --data x.npy -o y.npz", "--help"] {
        Ran::of(folder.command(line).stdout(closed()?).stderr(closed()?)).succeeds();
    }
    assert_eq!(folder.npz("y.npz")?.len(), 1);
    let full = File::options().write(true).open("/dev/full")?;
    Ran::of(folder.command("inspect relu.onnx").stdout(full)).fails(1, &["standard output"]);
    Ok(())
}

fn help_covers_every_command() -> Outcome {
    let folder = Folder::new()?;
    folder.trt("--version").prints(&[env!("CARGO_PKG_VERSION")]);
    for command in ["setup", "demo", "convert", "build", "run", "inspect"] {
        folder.trt("--help").prints(&[command]);
        folder.trt(&format!("{command} --help")).prints(&[&format!("Usage: trt {command}")]);
    }
    Ok(())
}
