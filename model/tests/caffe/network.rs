//! Inputs, outputs, phases, names, random weights and custom layers.

use nvinfer_model::caffe::Blob;
use nvinfer_model::{ImportOptions, Model, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        the_last_writer_of_a_blob_holds_its_name,
        an_output_cuts_off_what_is_unsupported,
        a_training_file_loses_its_labels_and_losses,
        rules_select_layers_by_phase_stage_and_level,
        data_layers_that_state_a_shape_are_inputs,
        a_seed_fixes_the_random_weights,
        random_weights_fill_only_what_a_file_lacks,
        a_layer_finds_the_weights_that_it_shares,
        a_bilinear_filler_needs_no_file,
        a_closure_lowers_a_layer_of_its_own,
    ]
}

const CHAIN: &str = "input: 'x' input_shape { dim: [1, 2] }
    layer { name: 'double' type: 'Power' bottom: 'x' top: 'h' power_param { scale: 2 } }
    layer { name: 'relu' type: 'ReLU' bottom: 'h' top: 'h' }
    layer { name: 'drop' type: 'Dropout' bottom: 'h' top: 'h' }
    layer { name: 'last' type: 'Power' bottom: 'h' top: 'y' power_param { shift: 1 } }";

fn values(model: &Model) -> Outcome<Vec<f32>> {
    Ok(run(model, &Tensor::new([1, 2], vec![-1.0_f32, 3.0])?)?.to_f32()?)
}

fn the_last_writer_of_a_blob_holds_its_name() -> Outcome {
    let model = Model::from_bytes(CHAIN, &ImportOptions::new())?;
    assert_eq!((output_names(&model), values(&model)?), (vec!["y".into()], vec![1.0, 7.0]));
    assert_eq!(Vec::from_iter(model.summary().operations.keys()), ["Add", "Mul", "Relu"]);
    let onnx = String::from_utf8_lossy(&model.to_onnx_bytes()?).into_owned();
    assert!(onnx.contains("\x08h@double\x12\x01h\x1a\x04relu"), "{onnx:?}");
    let inner = Model::from_bytes(CHAIN, &ImportOptions::new().output("h").output("y"))?;
    assert_eq!(
        (output_names(&inner), values(&inner)?),
        (vec!["h".into(), "y".into()], vec![0.0, 6.0])
    );
    Ok(())
}

fn an_output_cuts_off_what_is_unsupported() -> Outcome {
    let text = format!("{CHAIN} layer {{ type: 'Python' bottom: 'y' top: 'boxes' }}");
    assert!(Model::from_bytes(&*text, &ImportOptions::new()).is_err());
    assert_eq!(values(&Model::from_bytes(text, &ImportOptions::new().output("y"))?)?, [1.0, 7.0]);
    Ok(())
}

fn a_training_file_loses_its_labels_and_losses() -> Outcome {
    for data in [
        "type: 'Data' data_param { source: 'C:\\data' } transform_param { mirror: true }",
        "type: 'Python' python_param { module: 'loader' }",
        "type: 'Data' include { phase: TRAIN }",
    ] {
        let text = format!(
            "layer {{ top: 'x' top: 'label' {data} }}
            layer {{ type: 'Flatten' bottom: 'label' top: 'flat' }}
            layer {{ type: 'AbsVal' bottom: 'x' top: 'y' }}
            layer {{ type: 'Accuracy' bottom: 'y' bottom: 'flat' top: 'accuracy' }}
            layer {{ type: 'SoftmaxWithLoss' bottom: 'y' bottom: 'flat' top: 'loss' }}
            layer {{ type: 'Eltwise' bottom: 'loss' bottom: 'accuracy' top: 'total' }}"
        );
        let model = Model::from_bytes(text, &ImportOptions::new().input("x", [1, 2]))?;
        assert_eq!((output_names(&model), values(&model)?), (vec!["y".into()], vec![1.0, 3.0]));
    }
    Ok(())
}

fn rules_select_layers_by_phase_stage_and_level() -> Outcome {
    for (state, rule, included) in [
        ("", "include { phase: TEST }", true),
        ("", "include { phase: TRAIN }", false),
        ("", "include { phase: 0 } include { phase: 1 }", true),
        ("", "exclude { phase: TEST }", false),
        ("", "include { stage: 'deploy' }", true),
        ("", "include { stage: 'val' }", false),
        ("stage: 'val'", "include { stage: 'val' }", true),
        ("stage: 'val'", "include { not_stage: 'val' }", false),
        ("", "include { min_level: 1 }", false),
        ("level: 2", "include { min_level: 1 max_level: 2 }", true),
        ("level: 3", "include { max_level: 2 }", false),
    ] {
        let text = format!(
            "state {{ {state} }} {CHAIN} layer {{ type: 'TanH' bottom: 'y' top: 'z' {rule} }}"
        );
        let model = Model::from_bytes(text, &ImportOptions::new())?;
        assert_eq!(output_names(&model), [if included { "z" } else { "y" }], "{state} {rule}");
    }
    Ok(())
}

fn data_layers_that_state_a_shape_are_inputs() -> Outcome {
    for data in [
        "type: 'MemoryData' memory_data_param { batch_size: 1 channels: 2 height: 3 width: 4 }",
        "type: 'DummyData' dummy_data_param { num: 1 channels: 2 height: 3 width: 4 }",
        "type: 'Input' input_param { shape { dim: [1, 2, 3, 4] } }",
    ] {
        let text = format!(
            "layer {{ top: 'x' top: 'label' {data} }} layer {{ type: 'TanH' bottom: 'x' top: 'y' }}"
        );
        let shapes = |options| -> Outcome<Vec<_>> {
            Ok(Model::from_bytes(&*text, &options)?
                .inputs()
                .iter()
                .map(|x| x.fixed_shape())
                .collect())
        };
        assert_eq!(shapes(ImportOptions::new())?, [Some(vec![1, 2, 3, 4])]);
        assert_eq!(shapes(ImportOptions::new().input("x", [5, 6]))?, [Some(vec![5, 6])]);
    }
    Ok(())
}

const TWO_SCALES: &str = "input: 'x' input_shape { dim: [1, 2] }
    layer { name: 'a' type: 'Scale' bottom: 'x' top: 'h' param { name: 'w' } }
    layer { name: 'b' type: 'Scale' bottom: 'h' top: 'y' param { name: 'other' } }";

fn a_seed_fixes_the_random_weights() -> Outcome {
    let with =
        |seed| values(&Model::from_bytes(TWO_SCALES, &ImportOptions::new().random_weights(seed))?);
    assert_eq!(with(1)?, with(1)?);
    assert_ne!(with(1)?, with(2)?);
    Ok(())
}

fn random_weights_fill_only_what_a_file_lacks() -> Outcome {
    let options = with_weights(layer("a", &[blob(&[2], &[100.0, 0.0])]));
    assert!(Model::from_bytes(TWO_SCALES, &options).is_err());
    let y = values(&Model::from_bytes(TWO_SCALES, &options.random_weights(1))?)?;
    assert!((y[0] + 100.0).abs() < 5.0 && y[1] == 0.0, "{y:?}");
    Ok(())
}

fn a_layer_finds_the_weights_that_it_shares() -> Outcome {
    let options = with_weights(layer("a", &[blob(&[2], &[2.0, 3.0])]));
    assert_eq!(
        values(&Model::from_bytes(TWO_SCALES.replace("other", "w"), &options)?)?,
        [-4.0, 27.0]
    );
    Ok(())
}

fn a_bilinear_filler_needs_no_file() -> Outcome {
    let fields = "convolution_param {
        num_output: 1 kernel_size: 4 stride: 2 bias_term: false weight_filler { type: 'bilinear' } }";
    let model = Model::from_bytes(single(&[1; 4], "Deconvolution", fields), &ImportOptions::new())?;
    let kernel = run(&model, &Tensor::new([1; 4], vec![16.0_f32])?)?.to_f32()?;
    assert_eq!(kernel, [1., 3., 3., 1., 3., 9., 9., 3., 3., 9., 9., 3., 1., 3., 3., 1.]);
    Ok(())
}

fn a_closure_lowers_a_layer_of_its_own() -> Outcome {
    let options = with_weights(layer("l", &[blob(&[1, 2], &[10.0, 100.0])]));
    let options = options.caffe_layer("Gain", |layer| {
        let x = &layer.bottoms()[0];
        assert_eq!((layer.name(), layer.top_count()), ("l", 1));
        assert_eq!(layer.weight_shapes(), [[1, 2]]);
        let offset =
            layer.parameters("gain_param")?.float("offset")?.ok_or("it needs an offset")?;
        let gain = layer.weight(&x.shape()[1..])?;
        let graph = layer.graph();
        let (gain, offset) = (graph.constant("gain", gain), graph.scalar(offset));
        let scaled = graph.op("Mul", [x.value(), gain]);
        Ok(vec![Blob::new(graph.op("Add", [scaled, offset]), x.shape())])
    });
    let import = |fields| Model::from_bytes(single(&[1, 2], "Gain", fields), &options);
    assert_eq!(
        values(&import("gain_param { offset: 1 gain_filler { value: 1 } }")?)?,
        [-9.0, 301.0]
    );
    let error = import("").unwrap_err().to_string();
    assert_eq!(error, "<model>:2:1: layer \"l\" (Gain): it needs an offset");
    let error = import("gain_param { offset: 1 mode: FAST }").unwrap_err().to_string();
    assert!(error.contains("unknown field `gain_param.mode`"), "{error}");
    Ok(())
}
