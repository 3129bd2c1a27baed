//! Every operation and variant, against values computed from TensorFlow's definitions.

use nvinfer_model::{ImportOptions, Model, npy};
use nvinfer_testkit::uff::{Case, cases, cases_with_batch};
use nvinfer_testkit::{Outcome, Trial, onnxruntime_all, trial, trials};

use crate::{ORDERS, borrowed, check, check_declared, import, run};

const BATCH: usize = 3;

pub fn tests() -> Vec<Trial> {
    let each = cases().into_iter().zip(cases_with_batch(BATCH)).map(|(one, several)| {
        trial(format!("operation::{}", one.name), move || on_the_reference(&one, &several))
    });
    each.chain(trials![every_operation_matches_in_onnxruntime]).collect()
}

fn on_the_reference(one: &Case, several: &Case) -> Outcome {
    assert!(one.bytes == several.bytes, "one file must serve every batch size");
    for order in ORDERS {
        let (model, inputs) = import(several, order)?;
        check(several, &run(&model, &inputs)?)?;
        check_declared(&model, &several.expected.shape, BATCH);

        let (_, inputs) = import(one, order)?;
        let options =
            inputs.iter().fold(ImportOptions::new().uff_order(order), |options, input| {
                options.input(&input.0, input.1.shape())
            });
        let model = Model::from_bytes(one.bytes.clone(), &options)?;
        check(one, &run(&model, &inputs)?)?;
        assert_eq!(model.outputs()[0].fixed_shape().as_ref(), Some(&one.expected.shape));
    }
    Ok(())
}

fn every_operation_matches_in_onnxruntime() -> Outcome {
    check_in_onnxruntime(&cases_with_batch(BATCH))
}

pub fn check_in_onnxruntime(cases: &[Case]) -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut jobs = Vec::new();
    for (case, order) in cases.iter().flat_map(|case| ORDERS.map(|order| (case, order))) {
        let path = |end| folder.path().join(format!("{}.{end}", jobs.len()));
        let (paths, (model, inputs)) =
            (["onnx", "in.npz", "out.npz"].map(path), import(case, order)?);
        model.save(&paths[0])?;
        npy::write_npz(&paths[1], borrowed(&inputs))?;
        jobs.push((case, paths));
    }
    // In parts, to keep Python's command line short.
    for part in jobs.chunks(512) {
        onnxruntime_all(part.iter().map(|(_, paths)| paths.clone()))?;
    }
    jobs.iter().try_for_each(|(case, paths)| check(case, &npy::read_npz(&paths[2])?))
}
