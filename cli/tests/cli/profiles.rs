//! `trt bench` and `trt profile`.

use std::fs;

use nvinfer_testkit::{Outcome, Trial, c_library, trials};
use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        bench_refuses_what_it_cannot_honour,
        bench_takes_trtexecs_spellings,
        profile_metadata_gives_memory_with_no_gpu,
        profile_marks_the_build_for_nvtx_tools,
        profile_shows_converts_and_compares_saved_ones,
        gpu_profile_and_bench_from_trtexecs_line,
        gpu_profile_of_int8_needs_no_calibration,
    ]
}

fn bench_refuses_what_it_cannot_honour() -> Outcome {
    let folder = Folder::new()?;
    for (flags, words) in [
        ("--deploy=net.prototxt --onnx=relu.onnx", "each name a network"),
        ("--deploy --fp16", "--deploy needs a value"),
        ("--onnx=relu.onnx --avgRuns=10", "--iterations"),
        ("--onnx=relu.onnx --fp16 --precision fp32", "either --precision"),
        ("--uff=a.uff --uffInput=data", "a name and a shape"),
        ("--deploy=net.prototxt --batch=8 --maxBatch=4", "--batch 8 is over --max-batch 4"),
        ("--deploy=net.prototxt --saveEngine=net.prototxt", "would replace the input"),
        ("relu.onnx --batch 1,0", "from 1 up"),
        ("relu.onnx --shape x:1x3", "no input \"x\""),
        ("relu.onnx --warm-up 5", "give a unit"),
        ("relu.onnx --shape x:0:1x3 --shape x:0:1x4", "twice"),
        ("relu.onnx --shape x:0:99999x99999x99999", "too large"),
    ] {
        folder.refuses(&format!("bench {flags}"), 2, &[words]);
    }
    Ok(())
}

/// With no TensorRT, a line that is understood gets as far as looking for one.
fn bench_takes_trtexecs_spellings() -> Outcome {
    let folder = Folder::new()?;
    for flags in [
        "--deploy=net.prototxt --output=conv,act --fp16 --batch=2 --maxBatch=4 --workspace=16",
        "--deploy=net.prototxt --int8 --fp16",
        "--deploy net.prototxt --output act --half2 --iterations 3 --useSpinWait --device=0",
        "--onnx=relu.onnx --shapes='x:0':1x5 --explicitBatch --warmUp=0 --duration=1 --streams=2",
    ] {
        folder.refuses(&format!("bench {flags}"), 1, &["TENSORRT_LIB_DIR"]);
    }
    folder.refuses("bench --deploy=net.prototxt --model=none.caffemodel", 1, &["none.caffemodel"]);
    folder.refuses("bench --loadEngine=none.engine", 1, &["cannot read none.engine"]);
    Ok(())
}

fn profile_metadata_gives_memory_with_no_gpu() -> Outcome {
    let folder = Folder::building()?;
    let net = "net.prototxt --random-weights --max-batch 2";
    let (weights, io) = (4 * 27 + 4, 2 * 4 * (3 * 64 + 4 * 36));
    folder.trt(&format!("build {net} -o net.engine")).succeeds();
    for (subject, size) in [(net, 4), (&format!("{net} --precision fp16"), 2), ("net.engine", 4)] {
        let facts = folder.trt(&format!("inspect {subject} --json")).json();
        assert_eq!([&facts["weight_bytes"], &facts["io_bytes"]], [size * weights, io], "{subject}");
    }
    let metadata: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path("net.engine.json"))?)?;
    let conv = &metadata["work"]["nodes"][0];
    assert_eq!([&conv["sources"], &conv["flops"]], [&json!(["conv"]), &json!(2 * 2 * 4 * 36 * 27)]);
    Ok(())
}

fn profile_shows_converts_and_compares_saved_ones() -> Outcome {
    let folder = Folder::new()?;
    fs::write(
        folder.path("a.json"),
        include_str!("../../../tests/data/profiles/segmenter-plain.json"),
    )?;
    fs::write(
        folder.path("b"),
        include_str!("../../../tests/data/profiles/segmenter-rewritten.json"),
    )?;
    let line = "profile a.json --tactics --html a.html --trace trace.json -o copy.json";
    folder.trt(line).prints(&[
        "upscore (ConvTranspose)",
        "name: upscore_U9_myl0_8",
        "far from its ceiling",
    ]);
    assert!(fs::read_to_string(folder.path("a.html"))?.starts_with("<!doctype html>"));
    assert!(fs::read_to_string(folder.path("trace.json"))?.contains("traceEvents"));
    let copy = folder.trt("profile copy.json --json").json();
    assert_eq!(copy["findings"][0]["rule"], "far_from_ceiling");

    folder
        .trt("profile --compare a.json b")
        .prints(&["Most of the change is in upscore: -19.5989 ms"]);
    let comparison = folder.trt("profile --compare a.json b --json").json();
    assert_eq!(comparison["changes"][0]["sources"], json!(["upscore"]));

    for (flags, status, words) in [
        ("a.json --precision fp16", 2, "does not apply to a saved profile"),
        ("a.json --iterations 5", 2, "does not apply to a saved profile"),
        ("--compare a.json b --html a.json", 2, "would replace the input"),
        ("a.json --html new --trace ./new", 2, "two outputs"),
        ("a.json -o page.html", 2, "--html"),
        ("--compare trace.json b", 1, "cannot read trace.json as a profile"),
        ("none.json", 1, "cannot read none.json"),
    ] {
        folder.refuses(&format!("profile {flags}"), status, &[words]);
    }
    Ok(())
}

/// The ranges of ours that an NVTX tool sees `line` begin, without repeats.
fn nvtx_ranges(folder: &Folder, line: &str) -> Outcome<Vec<String>> {
    let tool = c_library(&folder.path(""), include_str!("nvtx_tool.c"), &[])?;
    let log = folder.trt_with(line, "NVTX_INJECTION64_PATH", tool).succeeds().stderr;
    assert!(log.matches("pop\n").count() >= log.matches("push nvinfer").count(), "{log}");
    let mut ranges: Vec<_> =
        log.lines().filter_map(|it| it.strip_prefix("push nvinfer ")).collect();
    ranges.dedup();
    Ok(ranges.into_iter().map(str::to_owned).collect())
}

fn profile_marks_the_build_for_nvtx_tools() -> Outcome {
    let folder = Folder::building()?;
    let line = "build net.prototxt --random-weights --cache-dir cache -o net.engine";
    assert_eq!(nvtx_ranges(&folder, line)?, ["build"]);
    assert_eq!(nvtx_ranges(&folder, line)?, [""; 0], "it came from the cache");
    folder.trt_with(line, "NVTX_INJECTION64_PATH", "no such tool").succeeds();
    Ok(())
}

fn gpu_profile_and_bench_from_trtexecs_line() -> Outcome {
    let folder = Folder::running()?;
    let line = "bench --deploy=net.prototxt --output=act --fp16 --batch=1,4 --streams=1,2 --workspace=64 \
                --iterations=20 --warmUp=0 --useSpinWait --saveEngine=net.engine";
    let words = ["build ", "steady state", "p99", "end to end", "on 2 streams", "batch  streams"];
    println!("{}", folder.trt(line).prints(&words).stdout);
    let facts = folder.trt("bench --loadEngine=net.engine --iterations=7 --batch=3 --json").json();
    let timing = &facts["results"][0];
    assert_eq!([&timing["runs"], &timing["batch"]], [7, 3]);
    assert_eq!(facts["options"]["precision"], "fp16");
    folder.refuses("bench net.engine --batch 1,5", 2, &["--batch", "no batch of 5"]);

    let ran =
        folder.trt("profile net.engine --data data.npy -o a.json --html a.html --trace t.json");
    let ran = ran.prints(&["data [1, 3, 8, 8]", "conv", "of ceiling", "weights"]);
    println!("{}", ran.stdout);
    folder.trt("profile a.json").prints(&[&ran.stdout]);
    println!("{}", folder.trt("profile net.engine --compare a.json").prints(&["Inputs: "]).stdout);
    let facts = folder.trt("inspect net.engine --json").json();
    assert_eq!(facts["io_bytes"], 4 * 4 * (3 * 64 + 4 * 36));
    assert!(facts["weight_bytes"].is_u64() && facts["activation_bytes"].is_u64(), "{facts:#}");

    let ranges = nvtx_ranges(&folder, "profile net.engine --iterations 5")?;
    assert_eq!(ranges[..3], ["load", "warm-up", "steady state"]);
    assert_eq!(ranges[ranges.len() - 2..], ["layers", "ceilings"]);
    Ok(())
}

fn gpu_profile_of_int8_needs_no_calibration() -> Outcome {
    let folder = Folder::running()?;
    // RTX 1.6 builds no INT8 convolution for Hopper.
    let dense = r#"input: "data" input_shape { dim: [64, 256] }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 256 } }"#;
    fs::write(folder.path("dense.prototxt"), dense)?;
    let line = "bench --deploy=dense.prototxt --int8 --iterations=5 --saveEngine=dense.engine";
    folder.trt(line).notes(&["for timing only"]);
    println!("{}", folder.trt("profile dense.engine --tactics").prints(&["built for int8"]).stdout);
    Ok(())
}
