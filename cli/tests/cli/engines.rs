//! `build`, and what can be done with an engine file short of running it.

use std::fs;

use nvinfer::{DataType, GraphBuilder, Plan};
use nvinfer_testkit::{Outcome, Trial, skip, trials};
use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        each_flag_reaches_the_builder,
        shapes_reach_the_builder,
        a_flag_that_the_version_lacks_is_refused,
        the_cache_gives_the_same_plan,
        the_cache_keeps_to_its_limit,
        an_ultralytics_engine_is_inspected,
        tensorrts_errors_are_shown_once,
        an_engine_takes_no_flags_of_a_model,
        with_no_gpu_an_engine_is_described_but_not_run,
    ]
}

const BUILD: &str = "build net.prototxt --random-weights -o net.engine";

fn each_flag_reaches_the_builder() -> Outcome {
    let folder = Folder::building()?;
    let flags = "--precision fp16 --max-batch 4 --workspace 256M --no-tf32 --debug-sync \
                 --timing-iterations 2 --tensorrt";
    let mut build = folder.command(&format!("{BUILD} {flags}"));
    Ran::of(build.arg(folder.tensorrt().path()).env("TENSORRT_LIB_DIR", "."))
        .notes(&["Wrote net.engine"]);
    // With no TensorRT to load it, the facts can only come from the metadata.
    let facts = folder.trt_with("inspect net.engine --json", "TENSORRT_LIB_DIR", ".").json();
    assert_eq!(
        facts["options"],
        json!({"precision": "fp16", "max_batch_size": "4", "workspace": "268435456",
               "tf32": "false", "debug_sync": "true", "timing_iterations": "2",
               "optimization_level": "3"})
    );
    assert_eq!(facts["tensorrt"], folder.tensorrt().version().to_string());
    assert_eq!(facts["inputs"], json!([{"name": "data", "type": "f32", "shape": [null, 3, 8, 8]}]));
    assert_eq!(facts["plan_bytes"], fs::metadata(folder.path("net.engine"))?.len());
    Ok(())
}

fn shapes_reach_the_builder() -> Outcome {
    let folder = Folder::building()?;
    let build = |flags| format!("build relu.onnx -o relu.engine {flags}");
    folder.refuses(&build(""), 2, &["--min-shape", "axis 1"]);
    folder.refuses(&build("--min-shape x:0:1x9 --max-shape x:0:1x2"), 2, &["shrink"]);
    for (flags, range) in [
        ("--opt-shape x:0:1x4", "[1, 4] [1, 4] [1, 4]"),
        ("--min-shape x:0:1x2 --max-shape x:0:1x9", "[1, 2] [1, 9] [1, 9]"),
        ("--min-shape x:0:1x2 --opt-shape x:0:1x4 --max-shape x:0:1x9", "[1, 2] [1, 4] [1, 9]"),
    ] {
        folder.trt(&build(flags)).succeeds();
        let plan = Plan::open(folder.path("relu.engine"))?;
        assert_eq!(plan.metadata().unwrap().options()["shapes x:0"], range);
    }
    Ok(())
}

fn a_flag_that_the_version_lacks_is_refused() -> Outcome {
    let folder = Folder::building()?;
    let can = folder.tensorrt().capabilities();
    for (flags, has) in [
        ("--optimization-level 1", can.optimization_levels),
        ("--timing-cache times", can.timing_cache),
        ("--parser nvidia", can.caffe_and_uff_parsers),
    ] {
        let line = format!("{BUILD} {flags}");
        if has {
            folder.trt(&line).notes(&["Wrote"]);
        } else {
            folder.refuses(&line, 1, &["the versions that have it"]);
        }
    }
    assert_eq!(folder.path("times").exists(), can.timing_cache);
    folder.refuses(&format!("{BUILD} --optimization-level 9"), 2, &["--optimization-level: 9"]);
    folder.refuses(&format!("{BUILD} --device 99"), 1, &[]);
    Ok(())
}

fn the_cache_gives_the_same_plan() -> Outcome {
    let folder = Folder::building()?;
    let line = format!("{BUILD} --cache-dir cache");
    folder.trt(&format!("{line} -vv")).notes(&["built in", "TensorRT: "]);
    let first = fs::read(folder.path("net.engine"))?;
    folder.trt(&line).notes(&["from the cache"]);
    assert!(fs::read(folder.path("net.engine"))? == first);
    Ok(())
}

fn tensorrts_errors_are_shown_once() -> Outcome {
    let folder = Folder::building()?;
    let mut graph = GraphBuilder::new();
    graph.set_opset("example", 1);
    let x = graph.input("x", DataType::F32, [1, 4]);
    let y = graph.node("Frobnicate", [x]).domain("example").add();
    graph.declare(y, DataType::F32, [1, 4]);
    graph.output("y", y);
    graph.finish()?.save(folder.path("odd.onnx"))?;
    let ran = folder.trt("build odd.onnx -o odd.engine").fails(1, &["Frobnicate"]);
    let (before, _) = ran.stderr.split_once("error: ").unwrap();
    assert!(
        !before.contains("Frobnicate") && !before.to_lowercase().contains("plugin"),
        "{before}"
    );
    assert!(!folder.path("odd.engine").exists());
    Ok(())
}

fn an_engine_takes_no_flags_of_a_model() -> Outcome {
    let folder = Folder::building()?;
    folder.trt(BUILD).succeeds();
    let run = "run net.engine --data data.npy";
    for flags in [
        "--precision fp32",
        "--max-batch 2",
        "--random-weights",
        "--input data:1x3x8x8",
        "--workspace 1G",
        "--parser nvinfer",
        "--reference",
    ] {
        let flag = flags.split(' ').next().unwrap();
        folder.refuses(&format!("{run} {flags}"), 2, &[flag, "engine"]);
    }
    folder.refuses("inspect net.engine --output act", 2, &["--output does not apply"]);
    folder.refuses("convert net.engine -o a.onnx", 1, &["TensorRT plan"]);
    folder.refuses("build net.engine -o a.engine", 1, &["TensorRT plan"]);
    folder.refuses(&format!("{run} -o net.engine.json"), 2, &["would replace"]);

    let plan = fs::read(folder.path("net.engine"))?;
    fs::write(folder.path("net.engine"), &plan[..plan.len() / 2])?;
    folder.refuses(run, 1, &["truncated"]);
    folder.refuses("inspect net.engine", 1, &["truncated"]);
    Ok(())
}

fn with_no_gpu_an_engine_is_described_but_not_run() -> Outcome {
    if gpu().is_ok() {
        return skip("a machine with no GPU");
    }
    let folder = Folder::building()?;
    folder.trt(BUILD).succeeds();
    folder
        .trt("inspect net.engine")
        .prints(&["act: f32 [1, 4, 6, 6]", "precision"])
        .notes(&["the layers are not shown"]);
    folder.refuses("inspect net.engine --device 0", 1, &[]);
    for what in ["net.engine", "net.prototxt --random-weights"] {
        folder.refuses(&format!("run {what} --data data.npy -o a.npz"), 1, &["--reference"]);
    }
    fs::remove_file(folder.path("net.engine.json"))?;
    let bare = folder.trt("inspect net.engine --json").json();
    assert_eq!(bare["tensorrt"], folder.tensorrt().version().to_string());
    assert!(bare["inputs"].is_null() && bare["layers"].is_null());
    Ok(())
}

fn the_cache_keeps_to_its_limit() -> Outcome {
    let folder = Folder::building()?;
    folder.refuses(&format!("{BUILD} --cache-limit 1G"), 2, &["--cache-dir"]);
    for (flags, files) in [("", 3), ("--max-batch 2", 6), ("--max-batch 3 --cache-limit 1B", 3)] {
        folder.trt(&format!("{BUILD} --cache-dir cache {flags}")).succeeds();
        assert_eq!(fs::read_dir(folder.path("cache"))?.count(), files);
    }
    Ok(())
}

fn an_ultralytics_engine_is_inspected() -> Outcome {
    let folder = Folder::building()?;
    folder.trt(BUILD).succeeds();
    let theirs = json!({"task": "detect", "imgsz": [640, 640], "names": {"0": "person"}});
    let (text, plan) = (theirs.to_string(), fs::read(folder.path("net.engine"))?);
    let length = (text.len() as u32).to_le_bytes();
    fs::write(folder.path("yolo"), [&length, text.as_bytes(), &plan].concat())?;
    let facts = folder.trt("inspect yolo --json").json();
    assert_eq!((&facts["ultralytics"], &facts["plan_bytes"]), (&theirs, &json!(plan.len())));
    folder.trt("inspect yolo").prints(&["ultralytics", "detect", "[640, 640]", "person"]);
    folder.refuses("convert yolo -o a.onnx", 1, &["a TensorRT plan"]);
    Ok(())
}
