//! Real engines from the corpus's Caffe and UFF files.

use std::fs;

use nvinfer::{Dim, Error, ImportOptions, Model, Plan};
use nvinfer_testkit::{Outcome, Trial, trial, trials, uff};

use crate::common::{assert_error, builder, corpus, tensorrt};

const NETWORKS: [&str; 12] = [
    "alexnet",
    "densenet121",
    "fcn8s",
    "fcn_alexnet",
    "googlenet",
    "jsegnet21v2",
    "mobilenet_v2",
    "openpose_coco",
    "resnet50",
    "shufflenet_v2",
    "squeezenet_v1.1",
    "vgg16_v1",
];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        a_train_val_file_builds_once_given_an_input,
        ssd_builds_whole_or_says_which_versions_can,
        every_uff_operation_builds,
    ];
    trials.extend(
        NETWORKS.map(|name| {
            trial(format!("deploy_file_builds_{name}"), move || deploy_file_builds(name))
        }),
    );
    trials
}

fn deploy(name: &str, options: ImportOptions) -> Outcome<Model> {
    Ok(Model::open_with(
        corpus(&format!("caffe/deploy/{name}.prototxt"))?,
        &options.random_weights(1),
    )?)
}

/// Each output as `name`, a tab, and a shape like `1x1000`.
fn outputs(plan: &Plan) -> Vec<String> {
    let line = |output: &nvinfer::TensorInfo| {
        let extents: Vec<String> =
            output.shape().unwrap().iter().map(ToString::to_string).collect();
        format!("{}\t{}", output.name(), extents.join("x"))
    };
    plan.metadata().unwrap().outputs().iter().map(line).collect()
}

fn deploy_file_builds(name: &str) -> Outcome {
    let model = deploy(name, ImportOptions::new())?;
    let plan = builder()?.build_plan(&model)?;
    assert_eq!(plan.metadata().unwrap().outputs(), model.outputs());
    let table = fs::read_to_string(corpus("caffe/deploy/shapes.tsv")?)?;
    if let Some(expected) =
        table.lines().find_map(|line| line.strip_prefix(&format!("{name}.prototxt\t")))
    {
        assert_eq!(outputs(&plan), [expected]);
    }
    Ok(())
}

fn a_train_val_file_builds_once_given_an_input() -> Outcome {
    let model =
        deploy("fcn_alexnet_train_val", ImportOptions::new().input("data", [1, 3, 500, 356]))?;
    assert_eq!(outputs(&builder()?.build_plan(&model)?), ["score\t1x21x500x356"]);
    Ok(())
}

fn ssd_builds_whole_or_says_which_versions_can() -> Outcome {
    let whole = builder()?.build_plan(&deploy("mobilenet_ssd", ImportOptions::new())?);
    if tensorrt()?.capabilities().data_dependent_shapes {
        assert_eq!(outputs(&whole?), ["detection_out\t1x1x100x7"]);
        return Ok(());
    }
    let error = assert_error(whole, &["NonMaxSuppression", "detection_out", "8.5 to"]);
    assert!(matches!(error, Error::Unsupported { .. }));
    let heads =
        ImportOptions::new().output("mbox_loc").output("mbox_conf_flatten").output("mbox_priorbox");
    let plan = builder()?.build_plan(&deploy("mobilenet_ssd", heads)?)?;
    assert_eq!(
        outputs(&plan),
        ["mbox_loc\t1x7668", "mbox_conf_flatten\t1x40257", "mbox_priorbox\t1x2x7668"]
    );
    Ok(())
}

fn every_uff_operation_builds() -> Outcome {
    let builder = builder()?;
    for case in uff::cases() {
        let plan = builder.build_plan(&Model::from_bytes(case.bytes, &ImportOptions::new())?);
        let plan = plan.unwrap_or_else(|error| panic!("{}: {error}", case.name));
        // Most files leave the batch unknown, so an axis that follows it is dynamic.
        let output = &plan.metadata().unwrap().outputs()[0];
        let (shape, expected) = (output.shape().expect(&case.name), &case.expected.shape);
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        let agrees = shape.len() == expected.len() && shape.iter().zip(expected).all(fits);
        assert!(agrees, "{}: {shape:?} is not {expected:?}", case.name);
    }
    Ok(())
}
