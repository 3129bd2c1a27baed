//! Optimisation profiles and shape tensors.

use nvinfer::{DataType, GraphBuilder, Plan, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::json;

use crate::deploy::config;
use crate::support::Folder;

pub fn tests() -> Vec<Trial> {
    trials![profiles_and_shape_values_reach_the_plan_and_triton, ranges_go_by_axis_or_in_lists]
}

fn profiles_and_shape_values_reach_the_plan_and_triton() -> Outcome {
    let (folder, mut graph) = (Folder::building()?, GraphBuilder::new());
    let (x, end) = (graph.input("x", DataType::F32, ["n"]), graph.input("end", DataType::I32, [1]));
    let start = graph.constant("start", Tensor::vector(vec![0_i32]));
    let y = graph.op("Slice", [x, start, end]);
    graph.output("y", y);
    graph.finish()?.save(folder.path("cut.onnx"))?;

    let build = |flags: &str| format!("build cut.onnx -o cut.engine {flags}");
    folder.refuses(&build(""), 2, &["--shape-values", "computed from \"end\""]);
    folder.refuses(&build("--shape-values end:1 --shape-values end:2"), 2, &["twice"]);
    folder.refuses(&build("--optimization-profile x:-1..4"), 2, &["negative"]);
    let flags = "--shape-values end:1..4 --optimization-profile x:4..6..8 \
                 --optimization-profile x:9..64+end:5..9 --triton models";
    let words = ["--optimization-profile", "refittable plan only one"];
    folder.refuses(&build(&format!("{flags} --refittable")), 2, &words);
    folder.trt(&build(flags)).succeeds();
    let plan = Plan::open(folder.path("cut.engine"))?;
    let options = plan.metadata().unwrap().options();
    assert_eq!(options["profile 0 shapes x"], "[4] [6] [8]");
    assert_eq!(options["profile 0 shape_values end"], "[1] [4] [4]");
    assert_eq!(options["profile 1 shape_values end"], "[5] [9] [9]");
    folder.refuses("inspect cut.engine --shape-values end:1", 2, &["--shape-values"]);

    let config = config(&folder, "models/cut")?;
    assert_eq!(config["input"][1]["is_shape_tensor"], true);
    assert_eq!(config["instance_group"], json!([{"profile": ["0", "1"]}]));
    Ok(())
}

fn ranges_go_by_axis_or_in_lists() -> Outcome {
    let folder = Folder::building()?;
    for (name, axis) in [("rows", 1), ("columns", 0)] {
        let mut graph = GraphBuilder::new();
        let inputs = ["a", "b"].map(|name| graph.input(name, DataType::F32, ["n", "sequence"]));
        let sum = graph.op("Add", inputs);
        let y = graph.softmax(sum, axis);
        graph.output("y", y);
        graph.finish()?.save(folder.path(&format!("{name}.onnx")))?;
    }
    for flags in [
        "rows.onnx --axis sequence=1..64..256 --max-batch 8 -o rows.engine",
        "rows.onnx --axis sequence=1..64..256 --axis n=1..8 -o rows.engine",
        "rows.onnx --min-shape a:1x1,b:1x1 --opt-shape a:8x64,b:8x64 --max-shape a:8x256,b:8x256 -o rows.engine",
        "--onnx=rows.onnx --minShapes=a:1x1,b:1x1 --optShapes=a:8x64,b:8x64 --maxShapes=a:8x256,b:8x256 --saveEngine=rows.engine",
    ] {
        folder.trt(&format!("build {flags}")).succeeds();
        let plan = Plan::open(folder.path("rows.engine"))?;
        let metadata = plan.metadata().unwrap();
        for key in ["shapes a", "shapes b"] {
            assert_eq!(metadata.options()[key], "[1, 1] [8, 64] [8, 256]", "{flags}");
        }
        assert!(metadata.has_independent_samples());
        assert_eq!(metadata.axis_name("b", 1), Some("sequence"));
    }
    for (flags, words) in [
        ("--axis length=1..8", "no input has an axis \"length\""),
        ("--axis sequence=8..1", "not in order"),
        ("--axis sequence=1x2", "takes lengths"),
        ("--axis n=1..8", "needs a range too"),
        ("--axis sequence=1..8 --opt-shape a:1x4", "contradicts"),
        ("--opt-shape a:1x4,b:1x8", "\"sequence\" is 4..4..4 in \"a\", and 8..8..8 in \"b\""),
    ] {
        folder.refuses(&format!("build rows.onnx -o rows.engine {flags}"), 2, &[words]);
    }
    for (name, is_joined) in [("rows", true), ("columns", false)] {
        let ran =
            folder.trt(&format!("build {name}.onnx --axis sequence=4 --max-batch 8 --triton ."));
        assert_eq!(ran.succeeds().stderr.contains("will not join requests"), !is_joined);
        assert_eq!(config(&folder, name)?["dynamic_batching"].is_object(), is_joined);
    }
    Ok(())
}
