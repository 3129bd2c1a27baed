//! Caffe and UFF models, through our importers and through NVIDIA's own parsers.

use std::fs;

use nvinfer::model::Reference;
use nvinfer::{Builder, Context, Fix, ImportOptions, Model, NvidiaParser, Tensor, UffInputOrder};
use nvinfer_testkit::{Outcome, Trial, relative_error, skip, trial, trials, uff};

use crate::common::models::noise;
use crate::common::trained::recorded;
use crate::common::{FP32, Mode, argmax, assert_all_close, assert_close, assert_error};
use crate::common::{borrowed, corpus, data_dependent, gpu_builder, tensorrt};

const TRAINED: [&str; 9] = [
    "caffe/trained/cifar10_full",
    "caffe/trained/lane_seg_tusimple",
    "caffe/trained/lenet",
    "caffe/trained/lenet_v1",
    "caffe/trained/mtcnn_det1",
    "caffe/trained/mtcnn_det2",
    "caffe/trained/ultraface_slim320",
    "uff/lenet5_small",
    "uff/ppo",
];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        caffe_layers_match_caffe,
        ssd_detects_what_the_reference_does,
        ssd_heads_take_a_batch_and_may_find_nothing,
        nvidias_caffe_parser_reads_the_digits_with_an_implicit_batch,
        nvidias_uff_parser_matches_the_corpus,
    ];
    for (stem, mode) in TRAINED.iter().flat_map(|stem| Mode::ALL.map(|mode| (stem, mode))) {
        let name = stem.rsplit('/').next().unwrap();
        trials.push(trial(format!("trained_{name}_{}", mode.name()), move || trained(stem, mode)));
    }
    // In groups, since TensorRT 8 takes longer to start than to build a case.
    for (group, cases) in uff::cases().chunks(16).enumerate() {
        let (ours, theirs) = (cases.to_vec(), cases.to_vec());
        trials.push(trial(format!("uff_imported_{group}"), move || {
            ours.iter().try_for_each(uff_imported)
        }));
        trials.push(trial(format!("uff_by_nvidia_{group}"), move || uff_by_nvidia(&theirs)));
    }
    trials
}

fn trained(stem: &str, mode: Mode) -> Outcome {
    let mut builder = mode.builder()?;
    let (model, inputs, expected) = recorded(stem)?;
    if stem.ends_with("lane_seg_tusimple") && mode == Mode::Fp16 {
        // Its outputs are sigmoids of logits down to -29, and plain FP16 is off by over 2e-2.
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, include_str!("../data/lane-fix-format-1.json"))?;
        builder = builder.with_fix(&Fix::open(&file)?);
    }
    let reads_digits = stem.starts_with("caffe/trained/lenet");
    if reads_digits {
        builder = builder.max_batch_size(64);
    }
    let mut context = builder.build(&model)?.context()?;
    assert_all_close(
        &format!("{stem} {}", mode.name()),
        &context.run(borrowed(&inputs))?.to_tensors()?,
        &expected,
        mode.tolerance(),
    )?;
    if reads_digits {
        assert_reads_all_digits(&mut context)?;
    }
    Ok(())
}

fn assert_reads_all_digits(context: &mut Context) -> Outcome {
    let (mut pixels, mut labels) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(corpus("images/mnist")?)? {
        let entry = entry?;
        let image = fs::read(entry.path())?;
        pixels.extend(
            image[image.len() - 28 * 28..].iter().map(|&pixel| 1.0 - f32::from(pixel) / 255.0),
        );
        labels.push(usize::from(entry.file_name().as_encoded_bytes()[0] - b'0'));
    }
    let engine = context.engine().clone();
    let scores: &[f32] =
        context.run([(engine.inputs()[0].name(), &pixels)])?.get(engine.outputs()[0].name())?;
    assert_eq!((labels.len(), scores.chunks(10).map(argmax).collect::<Vec<_>>()), (20, labels));
    Ok(())
}

fn caffe_layers_match_caffe() -> Outcome {
    let (builder, mut count) = (gpu_builder()?.tf32(false), 0);
    for entry in fs::read_dir(corpus("caffe/layers")?)? {
        let Some(name) =
            entry?.file_name().to_str().unwrap().strip_suffix(".npz").map(String::from)
        else {
            continue;
        };
        let (model, inputs, expected) = recorded(&format!("caffe/layers/{name}"))?;
        let actual = builder.build(&model)?.context()?.run(borrowed(&inputs))?.to_tensors()?;
        assert_all_close(&name, &actual, &expected, FP32)?;
        count += 1;
    }
    assert_eq!(count, 19);
    Ok(())
}

fn ssd_heads_take_a_batch_and_may_find_nothing() -> Outcome {
    let builder = data_dependent()?.tf32(false);
    let text = r#"input: "image" input_shape { dim: [2, 1, 4, 4] }
        input: "loc" input_shape { dim: [2, 64] }
        input: "conf" input_shape { dim: [2, 48] }
        layer { name: "priors" type: "PriorBox" bottom: "image" bottom: "image" top: "priors"
          prior_box_param { min_size: 3 } }
        layer { name: "rows" type: "DetectionOutput" top: "rows"
          bottom: "loc" bottom: "conf" bottom: "priors"
          detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 9
            confidence_threshold: 0.3 nms_param { nms_threshold: 0.4 top_k: 10 } } }"#;
    let model = Model::from_bytes(text, &ImportOptions::new())?;
    let (cpu, engine) = (Reference::new(&model)?, builder.build(&model)?);
    let mut contexts = [engine.context()?, engine.context()?];
    for (seed, highest) in [(1, 1.0), (2, 0.2), (3, 0.4)] {
        let inputs = [
            ("image", &[2, 1, 4, 4][..], 1.0),
            ("loc", &[2, 64], 1.0),
            ("conf", &[2, 48], highest),
        ];
        let inputs =
            inputs.map(|(name, shape, scale)| (name.to_owned(), noise(shape, seed, scale)));
        let (inputs, label) = (Vec::from(inputs), format!("scores up to {highest}"));
        let expected = cpu.run(borrowed(&inputs))?;
        let found = expected[0].1.to_f32()?.chunks(7).any(|row| row[2] > 0.0);
        assert_eq!(found, highest > 0.3);
        for context in &mut contexts {
            let actual = context.run(borrowed(&inputs))?.to_tensors()?;
            assert_all_close(&label, &actual, &expected, FP32)?;
        }
    }
    Ok(())
}

fn ssd_detects_what_the_reference_does() -> Outcome {
    let builder = data_dependent()?.tf32(false);
    let model = Model::open_with(
        corpus("caffe/deploy/mobilenet_ssd.prototxt")?,
        &ImportOptions::new().random_weights(1),
    )?;
    let (cpu, mut context) = (Reference::new(&model)?, builder.build(&model)?.context()?);
    for seed in 0..3 {
        let inputs = vec![("data".to_owned(), noise(&[1, 3, 300, 300], seed, 2.0))];
        let expected = cpu.run(borrowed(&inputs))?;
        let found = expected[0].1.to_f32()?.chunks(7).filter(|row| row[2] > 0.0).count();
        assert!(found > 0, "the test needs something to detect");
        assert_all_close(
            &format!("{found} boxes"),
            &context.run(borrowed(&inputs))?.to_tensors()?,
            &expected,
            FP32,
        )?;
    }
    Ok(())
}

fn builder_with_parsers() -> Outcome<Builder> {
    let builder = gpu_builder()?.tf32(false);
    if tensorrt()?.capabilities().caffe_and_uff_parsers { Ok(builder) } else { skip("TensorRT 8") }
}

fn nvidias_caffe_parser_reads_the_digits_with_an_implicit_batch() -> Outcome {
    let (builder, folder) = (builder_with_parsers()?.max_batch_size(64), tempfile::tempdir()?);
    let (prototxt, weights) =
        (corpus("caffe/trained/lenet.prototxt")?, corpus("caffe/trained/lenet.caffemodel")?);
    let files = NvidiaParser::caffe(&prototxt).weights(&weights);
    assert_error(builder.build(&files), &["needs the name of each output"]);
    assert_error(builder.build(&files.clone().output("absent")), &["no blob \"absent\""]);
    assert_error(
        builder.build(&NvidiaParser::caffe(&weights).weights(&prototxt)),
        &["is a Caffe weights file"],
    );

    // As a plan that some other program wrote: with no metadata.
    fs::write(
        folder.path().join("old.engine"),
        builder.build_plan(&files.output("prob"))?.as_bytes(),
    )?;
    let mut context = tensorrt()?.open_engine(folder.path().join("old.engine"))?.context()?;
    let (_, inputs, expected) = recorded("caffe/trained/lenet")?;
    for _ in 0..3 {
        assert_close(context.run(borrowed(&inputs))?.get("prob")?, expected[0].1.as_slice()?, FP32);
    }
    assert_error(context.run([("data", &vec![0f32; 65 * 784])]), &["[65, 1, 28, 28]"]);
    assert_reads_all_digits(&mut context)
}

fn nvidias_uff_parser_matches_the_corpus() -> Outcome {
    let builder = builder_with_parsers()?;
    let files = NvidiaParser::uff(corpus("uff/lenet5_small.uff")?)
        .input("input_1", [1, 28, 28], UffInputOrder::Nchw)
        .output("dense_1/Softmax");
    let (_, inputs, expected) = recorded("uff/lenet5_small")?;
    let mut context = builder.build(&files)?.context()?;
    let outputs = context.run([("input_1", inputs[0].1.as_slice::<f32>()?)])?;
    assert_close(outputs.get("dense_1/Softmax")?, expected[0].1.as_slice()?, FP32);
    Ok(())
}

/// The first output of `context` for the case's inputs.
fn run_case(context: &mut Context, case: &uff::Case) -> nvinfer::Result<Vec<f32>> {
    let engine = context.engine().clone();
    let used = case
        .inputs
        .iter()
        .filter(|(name, _)| engine.inputs().iter().any(|input| input.name() == name));
    let outputs: Vec<(String, Tensor)> =
        context.run(used.map(|(name, array)| (name, &array.values)))?.to_tensors()?;
    Ok(outputs[0].1.to_f32()?)
}

fn uff_imported(case: &uff::Case) -> Outcome {
    let builder = gpu_builder()?.tf32(false);
    println!("{}", case.name);
    let engine = builder.build(&Model::from_bytes(case.bytes.clone(), &ImportOptions::new())?)?;
    assert_close(&run_case(&mut engine.context()?, case)?, &case.expected.values, FP32);
    Ok(())
}

/// Our importer gives each case's expected values, so this compares the two.
fn uff_by_nvidia(cases: &[uff::Case]) -> Outcome {
    let mut surprises = Vec::new();
    for case in cases {
        let mut departures = include_str!("../data/nvidia-uff-departures.txt").lines();
        let known = departures.find_map(|line| line.strip_prefix(&case.name)?.strip_prefix(' '));
        if known == Some("aborts") {
            println!("skipped {}: the parser would end the process", case.name);
            continue;
        }
        let verdict = nvidias_verdict(case)?;
        println!("{} {verdict}", case.name);
        if verdict != known.unwrap_or("agrees") {
            surprises.push(format!("{} {verdict}", case.name));
        }
    }
    assert_eq!(surprises, [""; 0]);
    Ok(())
}

fn nvidias_verdict(case: &uff::Case) -> Outcome<&'static str> {
    let (builder, file) = (builder_with_parsers()?, tempfile::NamedTempFile::new()?);
    fs::write(&file, &case.bytes)?;
    let mut files = NvidiaParser::uff(file.path()).output(&case.output);
    for (name, array) in &case.inputs {
        let order = match array.shape.len() {
            2 => UffInputOrder::Nc,
            4 if !case.channels_first => UffInputOrder::Nhwc,
            _ => UffInputOrder::Nchw,
        };
        files = files.input(name, &array.shape[1..], order);
    }
    let expected = &case.expected.values;
    let agrees =
        |values: &[f32]| values.len() == expected.len() && relative_error(values, expected) <= FP32;
    Ok(match builder.build(&files).and_then(|engine| run_case(&mut engine.context()?, case)) {
        Ok(values) if agrees(&values) => "agrees",
        Ok(values) => {
            println!("{values:.4?}\nagainst\n{expected:.4?}");
            "differs"
        }
        Err(error) => {
            println!("{error}");
            if error.to_string().contains("would crash it") { "is guarded" } else { "refuses" }
        }
    })
}
