//! `trt check`, and the flags that keep layers in FP32.

use std::fs;

use nvinfer::model::npy;
use nvinfer::{DataType, GraphBuilder, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::{Value, json};

use crate::support::{Folder, gpu};

pub fn tests() -> Vec<Trial> {
    trials![
        check_finds_a_fix_that_later_builds_take,
        check_samples_keep_what_overflows,
        check_refuses_bad_input,
        check_says_how_to_do_without_a_gpu,
        check_runs_engines_on_the_gpu,
    ]
}

/// Adds `gain.onnx`, in which `up` overflows FP16 on `loud.npy` and not on noise.
fn with_gain(folder: Folder) -> Outcome<Folder> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 4]);
    let [up, down] = [1000.0, 1e-4].map(|factor| graph.scalar(factor));
    let x = graph.node("Relu", [x]).name("first").add();
    let x = graph.node("Mul", [x, up]).name("up").add();
    let x = graph.node("Mul", [x, down]).name("down").add();
    let y = graph.node("Neg", [x]).name("last").add();
    graph.output("y", y);
    graph.finish()?.save(folder.path("gain.onnx"))?;
    npy::write(folder.path("loud.npy"), &Tensor::new([1, 4], vec![1.0_f32, 500.0, 3.0, 70.0])?)?;
    Ok(folder)
}

const LOUD: &str = "check gain.onnx --precision fp16 --data loud.npy";

/// The exit status and standard output.
fn outcome(folder: &Folder, line: &str) -> Outcome<(Option<i32>, String)> {
    let output = folder.command(line).output()?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?))
}

fn check_finds_a_fix_that_later_builds_take() -> Outcome {
    let folder = with_gain(Folder::new()?)?;
    let on_noise = folder.trt("check gain.onnx --precision fp16 --cpu").notes(&["add --data"]);
    on_noise.prints(&["on the CPU (no engine)", "on noise", "Passed"]);
    let (status, text) = outcome(&folder, &format!("{LOUD} --cpu"))?;
    let words = ["2 infinite", "Failed", "diverges is up (Mul)", "reaches 500000"];
    assert!(status == Some(3) && words.iter().all(|word| text.contains(word)), "{text}");

    let (status, text) = outcome(&folder, &format!("{LOUD} --cpu --json --no-locate"))?;
    let json: Value = serde_json::from_str(&text)?;
    assert_eq!((status, &json["passed"], &json["builds"]), (Some(3), &json!(false), &json!(1)));
    assert_eq!(json["outputs"][0]["engine"], json!({ "nan": 0, "infinite": 2, "all_zero": false }));

    let json = folder.trt(&format!("{LOUD} --cpu --json --fix")).json();
    assert_eq!(json["divergence"]["cause"]["kind"], "overflow");
    assert_eq!(json["fix"]["keep_fp32"], json!(["down", "up"]));
    let saved = fs::read(folder.path("gain.onnx.fix.json"))?;
    let fixed = format!("{LOUD} --cpu --with-fix gain.onnx.fix.json");
    folder
        .trt(&format!("{fixed} --fix"))
        .prints(&["Passed"])
        .notes(&["2 nodes stay in FP32: 2 pinned"]);
    assert_eq!(fs::read(folder.path("gain.onnx.fix.json"))?, saved);
    folder.trt(&format!("{LOUD} --cpu --keep-fp32 up --keep-fp32 down")).prints(&["Passed"]);
    folder.trt("check gain.onnx --precision bf16 --data loud.npy --cpu").prints(&["Passed"]);
    Ok(())
}

fn check_samples_keep_what_overflows() -> Outcome {
    let folder = with_gain(Folder::building()?)?;
    fs::create_dir(folder.path("samples"))?;
    folder.link("samples/loud.npy", folder.path("loud.npy"))?;
    let built = folder
        .trt("build gain.onnx --precision fp16 --calibration samples --calibrator cpu -o a.engine");
    built.notes(&["2 nodes stay in FP32: 2 for FP16's range"]);
    let listed = ["up (Mul) stays in FP32: \"up\" reached 500000", "down (Mul) stays"];
    folder.trt("inspect a.engine").prints(&listed);
    folder
        .trt("-v convert gain.onnx --precision fp16 --calibration samples -o a.onnx")
        .notes(&listed);
    folder.trt(&format!("{LOUD} --cpu --calibration samples")).prints(&["Passed"]);
    Ok(())
}

fn check_refuses_bad_input() -> Outcome {
    let folder = with_gain(Folder::new()?)?;
    fs::write(folder.path("new.json"), r#"{"nvinfer_fix": 7}"#)?;
    fs::write(folder.path("other.json"), r#"{"nvinfer_fix": 1, "keep_fp32": ["conv"]}"#)?;
    for (flags, status, words) in [
        ("--tolerance -1", 2, &["--tolerance", "-1"][..]),
        ("--keep-fp32 upp", 2, &["--keep-fp32", "no layer \"upp\""]),
        ("--with-fix other.json --fix", 2, &["--with-fix", "no layer \"conv\""]),
        ("--with-fix new.json", 1, &["new.json", "format 7"]),
        ("--with-fix absent.json", 1, &["absent.json"]),
        ("--fix -o gain.onnx", 2, &["would replace the input"]),
        ("--fix -o absent/fix.json", 1, &["cannot write"]),
        ("--no-tf32", 2, &["--no-tf32 does not apply to --cpu"]),
        ("--calibration loud.npy", 2, &["folder of samples"]),
    ] {
        folder.refuses(&format!("{LOUD} --cpu {flags}"), status, words);
    }
    folder.refuses("check gain.onnx --cpu --data x.npy", 2, &["--data", "[1, 3]"]);
    folder.refuses("check relu.onnx --cpu", 2, &["--data", "no fixed shape"]);
    folder.refuses("check a.engine", 2, &["--engine FILE"]);
    Ok(())
}

fn check_says_how_to_do_without_a_gpu() -> Outcome {
    if gpu().is_ok() {
        return nvinfer_testkit::skip("a machine with no GPU");
    }
    with_gain(Folder::building()?)?.refuses(LOUD, 1, &["--cpu"]);
    Ok(())
}

fn check_runs_engines_on_the_gpu() -> Outcome {
    let folder = Folder::running()?;
    let net = "net.prototxt --random-weights 1";
    folder.trt(&format!("build {net} --precision fp16 --keep-fp32 conv -o a.engine")).succeeds();
    let check = format!("check {net} --engine a.engine --data data.npy");
    folder.trt(&check).prints(&["The engine against the CPU reference", "Passed"]);
    folder.trt(&format!("{check} --json")).prints(&["conv (Conv) stays"]);
    let other = outcome(&folder, "check net.prototxt --random-weights 2 --engine a.engine")?;
    assert_eq!(other.0, Some(3), "{other:?}");
    let json = folder.trt(&format!("check {net} --precision fp16 --json")).json();
    assert_eq!((&json["passed"], &json["on_cpu"]), (&json!(true), &json!(false)));
    Ok(())
}
