//! What stays, what is replaced and what is refused. `random` has the breadth of the replacements.

use nvinfer_model::{DataType, Dim, GraphBuilder, Lowering, Model, Rewrite, Target, Tensor, npy};
use nvinfer_testkit::{Outcome, Trial, onnxruntime_all, trials};

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        each_target_gets_its_own_forms,
        targets_parse_and_print,
        a_range_of_versions_narrows_and_says_so,
        bytes_become_floats_only_where_there_are_none,
        axes_of_one_name_are_not_taken_to_be_equal,
        promised_lengths_are_used_only_when_needed,
        a_plugin_takes_what_would_be_refused,
        weights_can_stay_unfolded,
        a_concatenation_can_be_a_sum,
    ]
}

fn each_target_gets_its_own_forms() -> Outcome {
    let (_folder, cases) = make_cases(include_str!("cases/lowering.txt"))?;
    for_each(&cases, |case| {
        let (source, mut jobs) = (Model::onnx(case.file("onnx"))?, Vec::new());
        for (index, note) in case.notes.iter().enumerate() {
            let sign = note.match_indices(['+', '-', '!']).find(|(at, _)| &note[..*at] != "rtx");
            let (target, rest) = note.split_at(sign.unwrap().0);
            let mut model = source.clone();
            let result = model.lower(target.parse::<Target>()?);
            if let Some(words) = rest.strip_prefix('!') {
                assert_error(result, &words.replace('_', " "));
                assert!(model.to_onnx_bytes()? == source.to_onnx_bytes()?);
                continue;
            }
            result?;
            assert_eq!((model.inputs(), model.outputs()), (source.inputs(), source.outputs()));
            let has = model.summary().operations.contains_key(&rest[1..]);
            ensure(has == rest.starts_with('+'), || format!("{note}: {:?}", model.summary()))?;
            jobs.push(
                [format!("{index}.onnx"), "in.npz".into(), format!("{index}.npz")]
                    .map(|it| case.file(&it)),
            );
            model.save(&jobs[jobs.len() - 1][0])?;
        }
        onnxruntime_all(jobs.clone())?;
        let expected = npy::read_npz(case.file("out.npz"))?;
        let tolerance = if source.uses(DataType::F16) { FP16 } else { FP32 };
        jobs.iter()
            .try_for_each(|[.., actual]| compare(&npy::read_npz(actual)?, &expected, tolerance))
    })
}

fn targets_parse_and_print() -> Outcome {
    for (text, shown) in [
        ("8.5", "TensorRT 8.5"),
        ("10.13.3.9", "TensorRT 10.13"),
        ("rtx-1.6", "TensorRT-RTX 1.6"),
        ("RTX 1.7.1", "TensorRT-RTX 1.7"),
        ("all", "every TensorRT"),
    ] {
        assert_eq!(text.parse::<Target>()?.to_string(), shown);
    }
    for text in ["7.2", "8", "1.6", "12.0", "rtx-10.3", "jetson", ""] {
        assert_error(text.parse::<Target>(), "try 8.2, 8.5, 10.3, rtx-1.6, all");
    }
    Ok(())
}

/// `x`, of this type and shape, through one operation.
fn single(operation: &str, data_type: DataType, shape: &[Dim]) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", data_type, shape.to_vec());
    let y = graph.op(operation, [x]);
    graph.declare(y, data_type, shape.to_vec());
    graph.output("y", y);
    Ok(graph.finish()?)
}

fn a_range_of_versions_narrows_and_says_so() -> Outcome {
    assert_eq!(small_network().lower(Target::ALL)?.target, Target::ALL);
    let lowered = single("RandomNormalLike", DataType::F32, &[4.into()])?.lower(Target::ALL)?;
    assert_eq!(
        lowered.target.to_string(),
        "TensorRT 8.5 and later, and TensorRT-RTX 1.3 and later"
    );
    assert!(
        lowered.notes[0].contains("8.5 and later") && lowered.notes[0].contains("RandomNormalLike")
    );

    let mut model = small_network();
    model.convert_to_half(&nvinfer_model::HalfOptions::bf16())?;
    assert_error(
        model.clone().lower(Target::tensorrt(8, 6)),
        "the first version that has it is 9.0",
    );
    let notes = model.lower(Target::ALL)?.notes;
    assert!(notes[0].contains("9.0 and later") && notes[0].contains("BF16"), "{notes:?}");
    assert_eq!(model.opset(), 22);
    Ok(())
}

fn bytes_become_floats_only_where_there_are_none() -> Outcome {
    let source = single("Transpose", DataType::U8, &[2.into(), 2.into()])?;
    let x = Tensor::new([2, 2], vec![0_u8, 255, 7, 128])?;
    let y = Tensor::new([2, 2], vec![0_u8, 7, 255, 128])?;
    for (target, data_type, notes) in [("8.2", DataType::F32, 2), ("8.5", DataType::U8, 0)] {
        let mut model = source.clone();
        assert_eq!(model.lower(target.parse::<Target>()?)?.notes.len(), notes);
        let outputs = on_reference(&model, &[("x".into(), x.cast(data_type)?)])?;
        assert_eq!(outputs, [("y".to_owned(), y.cast(data_type)?)]);
    }
    Ok(())
}

fn axes_of_one_name_are_not_taken_to_be_equal() -> Outcome {
    for name in ["-1", "None", "?", "size"] {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [name, name]);
        let [zero, one] = [0_i64, 1].map(|it| graph.constant("bound", Tensor::vector(vec![it])));
        let shape = graph.op("Shape", [x]);
        let rows = graph.op("Gather", [shape, zero]);
        let square = graph.op("Slice", [x, zero, rows, one]);
        let y = graph.op("Neg", [square]);
        graph.output("y", y);
        let mut model = graph.finish()?;
        assert_eq!(model.rewrite(Rewrite::ALL)?, []);
        model.lower(Target::rtx(1, 6))?;
        assert_eq!(model.inputs()[0].to_string(), "x: f32 [?, ?]");
        assert_eq!(on_reference(&model, &[("x".into(), noise(&[2, 5], 0))])?[0].1.shape(), [2, 2]);
    }
    Ok(())
}

fn promised_lengths_are_used_only_when_needed() -> Outcome {
    let promise = || Lowering::from(Target::tensorrt(8, 5)).lengths("x", [Some(1), None]);
    let mut model = single("Transpose", DataType::F32, &["n".into(), "m".into()])?;
    model.lower(promise())?;
    assert_eq!(model.inputs()[0].to_string(), "x: f32 [n, m]");
    assert!(!model.summary().operations.contains_key("Transpose"));

    let mut model = single("Squeeze", DataType::F32, &["n".into(), 3.into()])?;
    assert_error(model.clone().lower(Target::tensorrt(8, 5)), "drops a dynamic axis or keeps it");
    model.lower(promise())?;
    assert_eq!(
        [&model.inputs()[0], &model.outputs()[0]].map(|it| it.to_string()),
        ["x: f32 [1, 3]", "y: f32 [3]"]
    );
    Ok(())
}

fn a_plugin_takes_what_would_be_refused() -> Outcome {
    let mut model = single("Det", DataType::F32, &[2.into(), 2.into()])?;
    model.lower(Lowering::from(Target::tensorrt(8, 5)).plugins(["Det"]))?;
    assert!(model.summary().operations.contains_key("Det"));
    Ok(())
}

fn weights_can_stay_unfolded() -> Outcome {
    let mut graph = GraphBuilder::new();
    let (x, weight) =
        (graph.input("x", DataType::F32, [1, 2]), graph.constant("weight", noise(&[3, 2], 0)));
    let turned = graph.op("Transpose", [weight]);
    let y = graph.op("MatMul", [x, turned]);
    graph.output("y", y);
    let source = graph.finish()?;
    for keep in [false, true] {
        let mut model = source.clone();
        model.lower(Lowering::from(Target::ALL).keep_weights(keep))?;
        assert_eq!(model.summary().operations.contains_key("Transpose"), keep);
    }
    Ok(())
}

fn a_concatenation_can_be_a_sum() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [Dim::Fixed(2), Dim::from("n")]);
    let other = graph.op("Neg", [x]);
    let y = graph.node("Concat", [x, other, x]).name("join").attribute("axis", -1).add();
    graph.output("y", y);
    let (source, inputs) = (graph.finish()?, vec![("x".to_owned(), noise(&[2, 3], 1))]);
    let mut model = source.clone();
    model.lower(Lowering::from(Target::tensorrt(8, 5)).sum_instead_of_joining(["join".into()]))?;
    assert_eq!(model.summary().operations["Pad"], 3);
    compare(&on_reference(&model, &inputs)?, &on_reference(&source, &inputs)?, 0.0)
}
