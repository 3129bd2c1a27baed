//! Optimisation profiles and shape tensors.

use nvinfer::{DataType, GraphBuilder, Plan, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::json;

use crate::deploy::config;
use crate::support::Folder;

pub fn tests() -> Vec<Trial> {
    trials![profiles_and_shape_values_reach_the_plan_and_triton]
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
