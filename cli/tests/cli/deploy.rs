//! Plans that are built to run elsewhere.

use std::fs;

use nvinfer::{DataType, Dim, GraphBuilder, Plan};
use nvinfer_testkit::{Outcome, Trial, run_python, skip, trials};
use serde_json::{Value, json};

use crate::support::{FP16, Folder, assert_close, gpu};

pub fn tests() -> Vec<Trial> {
    trials![
        tritons_own_schema_reads_the_repository,
        triton_batches_only_outputs_with_a_row_for_each_sample,
        an_edited_triton_config_is_kept,
        what_triton_cannot_serve_is_refused,
        deployment_flags_reach_the_builder,
        a_refit_is_refused_before_anything_is_written,
        host_code_needs_its_flag,
        refit_gives_an_engine_another_models_weights,
    ]
}

const RELU: &str = "build relu.onnx --min-shape x:0:1x2 --max-shape x:0:1x9";

pub fn config(folder: &Folder, model: &str) -> Outcome<Value> {
    let file = folder.path(&format!("{model}/config.pbtxt"));
    let modules = ["tritonclient", "google.protobuf"];
    Ok(serde_json::from_str(&run_python(&modules, include_str!("triton_config.py"), [file])?)?)
}

fn identity(folder: &Folder, name: &str, data_type: DataType, shape: &[Dim]) -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input(name, data_type, shape.to_vec());
    let y = graph.node("Identity", [x]).add();
    graph.output("y", y);
    Ok(graph.finish()?.save(folder.path("same.onnx"))?)
}

fn tritons_own_schema_reads_the_repository() -> Outcome {
    let folder = Folder::building()?;
    folder
        .trt(&format!("{RELU} --triton new/models/"))
        .notes(&["Wrote new/models/relu", "Triton must"]);
    let tensor = |name| json!([{"name": name, "data_type": "TYPE_FP32", "dims": ["1", "-1"]}]);
    let expected =
        json!({"platform": "tensorrt_plan", "input": tensor("x:0"), "output": tensor("y")});
    assert_eq!(config(&folder, "new/models/relu")?, expected);

    let odd = "a \"b\" \\ é";
    identity(&folder, odd, DataType::I32, &["n".into()])?;
    folder
        .trt("build same.onnx --max-batch 8 --triton . --triton-name ids -o same.engine")
        .succeeds();
    let tensor =
        |name| json!([{"name": name, "data_type": "TYPE_INT32", "dims": ["1"], "reshape": {}}]);
    let expected = json!({"platform": "tensorrt_plan", "max_batch_size": 8, "dynamic_batching": {}, "input": tensor(odd), "output": tensor("y")});
    assert_eq!(config(&folder, "ids")?, expected);
    assert_eq!(fs::read(folder.path("ids/1/model.plan"))?, fs::read(folder.path("same.engine"))?);
    Ok(())
}

fn triton_batches_only_outputs_with_a_row_for_each_sample() -> Outcome {
    let folder = Folder::building()?;
    for (columns, most, dims) in
        [(12, json!(8), json!(["12"])), (4, Value::Null, json!(["-1", "4"]))]
    {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [Dim::from("n"), 3.into(), 4.into()]);
        let shape = graph.ints(&[-1, columns]);
        let y = graph.op("Reshape", [x, shape]);
        graph.output("y", y);
        graph.finish()?.save(folder.path("rows.onnx"))?;
        let run = folder.trt(&format!("build rows.onnx --max-batch 8 --triton {columns}"));
        assert_eq!(run.succeeds().stderr.contains("Triton will not batch"), most.is_null());
        let config = config(&folder, &format!("{columns}/rows"))?;
        assert_eq!((&config["max_batch_size"], &config["output"][0]["dims"]), (&most, &dims));
    }
    Ok(())
}

fn an_edited_triton_config_is_kept() -> Outcome {
    let folder = Folder::building()?;
    folder.trt(&format!("{RELU} --triton models")).succeeds();
    let config = folder.path("models/relu/config.pbtxt");
    let edited = fs::read_to_string(&config)? + "instance_group { count: 2 }\n";
    fs::write(&config, &edited)?;
    folder
        .trt("build relu.onnx --opt-shape x:0:1x4 --triton models")
        .notes(&["config.pbtxt was kept"]);
    assert_eq!(fs::read_to_string(&config)?, edited);
    for (version, shapes) in [(1, "[1, 2] [1, 9] [1, 9]"), (2, "[1, 4] [1, 4] [1, 4]")] {
        let plan = Plan::open(folder.path(&format!("models/relu/{version}/model.plan")))?;
        assert_eq!(plan.metadata().unwrap().options()["shapes x:0"], shapes);
    }
    Ok(())
}

fn what_triton_cannot_serve_is_refused() -> Outcome {
    let folder = Folder::building()?;
    folder.refuses(&format!("{RELU} --triton x.npy"), 1, &["cannot write x.npy"]);
    folder.refuses(&format!("{RELU} --triton models --triton-name ../up"), 2, &["--triton-name"]);
    identity(&folder, "x", DataType::F32, &[])?;
    folder.refuses("build same.onnx --triton models", 2, &["--triton", "without axes"]);
    Ok(())
}

fn deployment_flags_reach_the_builder() -> Outcome {
    let folder = Folder::building()?;
    if !folder.tensorrt().capabilities().target_gpus {
        return skip("TensorRT-RTX");
    }
    let build = |flags| format!("{RELU} -o a.engine {flags}");
    folder.refuses(&build("--target-gpus 89"), 2, &["like 8.9"]);
    folder.refuses(&build("--target-gpus 6.1"), 2, &["--target-gpus", "not 6.1"]);
    folder.refuses(&build("--tactic-libraries cudnn,cublas-lt"), 1, &["cuDNN"]);
    folder.refuses(&build("--version-compatible"), 1, &["8.6 to 11.4"]);
    folder.refuses(&build("--hardware-compatibility ampere-and-later"), 1, &["8.6 to 11.4"]);
    for trtexecs in ["--vc", "--versionCompatible", "--hardwareCompatibilityLevel=ampere+"] {
        folder.refuses(&build(trtexecs), 1, &["8.6 to 11.4"]);
    }
    folder.refuses(&build("--excludeLeanRuntime"), 2, &["--exclude-lean-runtime"]);
    folder.refuses("bench relu.onnx --useRuntime=lean", 2, &["--tensorrt"]);
    folder.trt(&build("--target-gpus 8.9,7.5 --tactic-libraries none")).succeeds();
    let plan = Plan::open(folder.path("a.engine"))?;
    let options = plan.metadata().unwrap().options();
    assert_eq!([&options["target_gpus"], &options["tactic_libraries"]], ["7.5,8.9", "[]"]);
    folder.refuses("inspect a.engine --refittable", 2, &["--refittable"]);
    Ok(())
}

fn a_refit_is_refused_before_anything_is_written() -> Outcome {
    let folder = Folder::building()?;
    if !folder.tensorrt().capabilities().stripped_plans {
        return skip("TensorRT 10 or RTX");
    }
    identity(&folder, "x", DataType::F32, &[4.into()])?;
    folder.trt("build same.onnx -o plain.engine").succeeds();
    folder.trt("build same.onnx --refit --stripWeights -o bare.engine").succeeds();
    folder.trt("inspect bare.engine").prints(&["strip_weights"]).notes(&["is stripped"]);
    folder.refuses("run bare.engine --data x=x.npy -o y.npz", 1, &["is stripped", "trt refit"]);
    let refit = |rest| format!("refit --engine bare.engine -o new.engine {rest}");
    folder.refuses(&refit("same.onnx --precision fp16"), 2, &["precision was fp32"]);
    folder.refuses(&refit("net.prototxt --random-weights"), 1, &["does not suit the plan"]);
    folder.refuses("refit same.onnx --engine plain.engine -o new.engine", 1, &["not built refit"]);
    folder.refuses("refit same.onnx --engine bare.engine -o bare.engine", 2, &["replace"]);
    Ok(())
}

fn host_code_needs_its_flag() -> Outcome {
    let folder = Folder::building()?;
    folder.trt(&format!("{RELU} -o a.engine")).succeeds();
    // No builder at hand may have the option, so the metadata only says so.
    let path = folder.path("a.engine.json");
    let mut metadata: Value = serde_json::from_slice(&fs::read(&path)?)?;
    metadata["options"]["version_compatible"] = "true".into();
    fs::write(path, metadata.to_string())?;
    let run = "run a.engine --data x:0=x.npy -o y.npz";
    folder.refuses(run, 1, &["holds host code", "--allow-host-code"]);
    let allowed = folder.trt(&format!("{run} --allow-host-code"));
    if gpu().is_ok() {
        allowed.succeeds()
    } else {
        allowed.fails(1, &["driver"])
    };
    Ok(())
}

fn refit_gives_an_engine_another_models_weights() -> Outcome {
    let folder = Folder::running()?;
    let built = folder.trt("build net.prototxt --random-weights=1 --refittable -o old.engine");
    if built.stderr.contains("update the driver") {
        return skip("a driver as new as the CUDA of this TensorRT");
    }
    built.succeeds();
    folder.trt("inspect old.engine").prints(&["  conv/weight"]);
    let (model, data) = ("net.prototxt --random-weights=2", "--data data=data.npy");
    folder.trt(&format!("refit {model} --engine old.engine -o new.engine")).notes(&["refitted"]);
    folder.trt(&format!("run new.engine {data} -o engine.npz")).succeeds();
    folder.trt(&format!("run {model} {data} --reference -o cpu.npz")).succeeds();
    assert_close("refit", &folder.npz("engine.npz")?, &folder.npz("cpu.npz")?, FP16)
}
