//! Bad input gets one error that names the cause.

use std::fs;

use nvinfer_model::{Error, ImportError, ImportOptions, Model, UffOrder, caffe};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        a_syntax_error_has_a_file_a_line_and_a_column,
        unsupported_layers_are_listed_together,
        unknown_fields_are_named,
        wrong_parameters_are_explained,
        wrong_weights_name_the_layer_and_both_shapes,
        a_wrong_file_is_told_for_what_it_is,
        every_truncation_of_the_weights_is_refused,
        broken_graphs_are_refused,
        absurd_sizes_are_refused_under_stated_limits,
        options_that_do_not_apply_are_refused,
    ]
}

#[track_caller]
fn assert_refused(text: impl Into<Vec<u8>>, options: &ImportOptions, cause: &str) {
    let error = Model::from_bytes(text, options).expect_err(cause).to_string();
    assert!(error.contains(cause), "{error:?} does not say {cause:?}");
}

fn dense() -> String {
    single(&[1, 3], "InnerProduct", "inner_product_param { num_output: 2 }")
}

fn dense_weights() -> Vec<u8> {
    [bytes(1, "net"), layer("l", &[blob(&[2, 3], &[1.0; 6]), blob(&[2], &[1.0; 2])])].concat()
}

fn a_syntax_error_has_a_file_a_line_and_a_column() -> Outcome {
    for (text, cause) in [
        (
            "layer {\r\n  name 'a' }",
            "<model>:2:8: expected `:` or `{` after `name`, found a string",
        ),
        ("# é\nlayer { name: 'é' = }", "<model>:2:19: unexpected character '='"),
        ("layer { name: “a” }", "1:15: unexpected character '“'; strings need straight quotes"),
        ("layer { name: 'a }\n", "1:15: this string does not end"),
        (
            "input: 'x'\nlayer { top: 'a'",
            "2:1: this `layer` has no closing `}`; is the file truncated?",
        ),
        ("layer { top:", "1:13: expected a value for `top`, found the end of the file"),
        ("layer { } }", "1:11: expected a field's name, found `}`"),
        ("layer { >", "1:9: expected a field's name or `}`, found `>`"),
        ("input_dim: [1 2]", "1:15: expected `,` or `]`"),
        ("input_dim: 1.5", "1:1: `input_dim` must be a whole number"),
        ("layer { name: 'a' name: 'b' }", "1:19: `name` may be given only once"),
        ("// note\nlayer { }", "1:1: unexpected character '/'; comments start with #"),
        ("name: \"a\nlayer { }", "1:7: this string does not end"),
    ] {
        assert_refused(text, &ImportOptions::new(), cause);
    }
    Ok(())
}

fn unsupported_layers_are_listed_together() -> Outcome {
    let text = single(&[1, 3], "LSTM", "")
        + "layer { name: 'b' type: 'Filter' bottom: 'y' top: 'z' }
           layer { name: 'c' type: 'LSTM' bottom: 'z' top: 'z' }";
    let cause = r#"unsupported layers: type "Filter" ("b"), type "LSTM" ("l", "c")"#;
    assert_refused(text, &random(), cause);
    Ok(())
}

fn unknown_fields_are_named() -> Outcome {
    for (kind, fields, name) in [
        (
            "Convolution",
            "convolution_param { num_output: 1 kernel_size: 1 hole: 2 }",
            "convolution_param.hole",
        ),
        ("ReLU", "quantization_param { bw_params: 8 }", "quantization_param"),
        ("Dropout", "dropout_param { scale_train: false }", "dropout_param.scale_train"),
        ("Reshape", "reshape_param { shape { dim: -1 order: 1 } }", "reshape_param.shape.order"),
        ("Sigmoid", "sigmoid_param { slope: 2 }", "sigmoid_param.slope"),
        ("ReLU", "include { phase: TEST device: 1 }", "device"),
        ("ReLU", "} quantize: true state {", "quantize"),
    ] {
        assert_refused(
            single(&[1; 4], kind, fields),
            &random(),
            &format!("unknown field `{name}`"),
        );
    }
    Ok(())
}

fn wrong_parameters_are_explained() -> Outcome {
    for (kind, fields, cause) in [
        ("Convolution", "convolution_param { kernel_size: 1 }", "`num_output` is missing"),
        ("Convolution", "convolution_param { num_output: 2 }", "a kernel size of at least 1"),
        (
            "Convolution",
            "convolution_param { num_output: 2 kernel_size: 5 }",
            "leaves nothing of 1x3x4x4",
        ),
        (
            "Convolution",
            "convolution_param { num_output: 2 kernel_size: 1 group: 2 }",
            "2 groups do not divide",
        ),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 0 }", "a stride of at least 1"),
        ("Pooling", "pooling_param { pool: MEAN }", "one of MAX, AVE, STOCHASTIC, not `MEAN`"),
        ("Softmax", "softmax_param { axis: 4 }", "no axis 4 in the shape 1x3x4x4"),
        (
            "Reshape",
            "reshape_param { shape { dim: [5, -1] } }",
            "cannot give 1x3x4x4 the shape 5x-1",
        ),
        ("LRN", "lrn_param { local_size: 4 }", "must be odd"),
        ("Crop", "", "it takes 2 bottoms, not 1"),
        ("ReLU", "top: 'z'", "it lists 2 tops, but makes 1"),
        ("Dropout", "phase: TRAIN", "`phase: TRAIN`"),
    ] {
        let text = single(&[1, 3, 4, 4], kind, fields);
        assert_refused(&*text, &random(), &format!("layer \"l\" ({kind}): "));
        assert_refused(text, &random(), cause);
    }
    Ok(())
}

fn wrong_weights_name_the_layer_and_both_shapes() -> Outcome {
    let (weight, bias) = (blob(&[2, 3], &[1.0; 6]), blob(&[2], &[1.0; 2]));
    for (file, cause) in [
        (
            layer("l", &[blob(&[3, 2], &[1.0; 6]), bias.clone()]),
            "layer \"l\" (InnerProduct): its blob 0 must have the shape 2x3, but in <weights> it has 3x2",
        ),
        (layer("l", &[blob(&[2, 3], &[1.0; 5])]), "has the shape 2x3 but holds 5 values"),
        (layer("l", std::slice::from_ref(&weight)), "it needs a blob 1 of shape 2"),
        (layer("l", &[weight.clone(), bias.clone(), bias]), "it takes 2 blobs, but has 3"),
        (layer("other", &[weight]), "<weights> has no weights under this name"),
        (dense_weights().repeat(2), "ambiguous"),
        (bytes(100, [0x3a, 0x7f]), "damaged in the layer that starts at byte 3"),
    ] {
        assert_refused(dense(), &with_weights(file), cause);
    }
    assert_refused(dense(), &ImportOptions::new(), "--random-weights");
    Ok(())
}

fn a_wrong_file_is_told_for_what_it_is() -> Outcome {
    let files: [(&[u8], &str); 9] = [
        (b"", "is an empty file"),
        (b"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 9\n", "`git lfs pull`"),
        (b"\n\n<!DOCTYPE html>\n<html><body>layer { }</body></html>", "is an HTML page"),
        (b"# layer {\nnet: \"train.prototxt\"\nbase_lr: 0.01\n", "is a Caffe solver file"),
        (b"version: 1\ndescriptor_core_version: 1\ngraphs { }", "is a UFF text dump"),
        (b"node { name: \"x\" input: \"y\" }", "is a TensorFlow graph"),
        (b"PK\x03\x04\x14\0", "is an archive"),
        (b"\x89HDF\r\n\x1a\n", "is an HDF5 file"),
        (b"ftrt\0\0\0\0", "is a TensorRT plan"),
    ];
    for (file, cause) in files {
        assert_refused(file, &ImportOptions::new(), cause);
        assert_refused(dense(), &with_weights(file.to_vec()), cause);
        assert!(caffe::binaryproto_from_bytes(file).unwrap_err().to_string().contains(cause));
    }

    let folder = tempfile::tempdir()?;
    let [text, weights] = ["a.prototxt", "a.caffemodel"].map(|name| folder.path().join(name));
    fs::write(&text, dense())?;
    fs::write(&weights, dense_weights())?;
    Model::caffe(&text, &weights)?;
    let error = Model::caffe(&weights, &text).unwrap_err().to_string();
    assert!(error.contains("a.caffemodel is") && error.ends_with("files are swapped"), "{error}");
    assert_refused(dense_weights(), &with_weights(dense().into()), "swapped");
    assert_refused(dense_weights(), &ImportOptions::new(), "give the .prototxt as the model");
    assert!(matches!(Model::caffe(&text, folder.path().join("absent")), Err(Error::Read { .. })));
    Ok(())
}

fn every_truncation_of_the_weights_is_refused() -> Outcome {
    let file = dense_weights();
    // From here on, the bytes show that they are a caffemodel's.
    for length in 8..file.len() {
        let error = Model::from_bytes(dense(), &with_weights(file[..length].to_vec())).unwrap_err();
        let Error::Import(ImportError::Truncated { missing, .. }) = error else {
            panic!("{error}")
        };
        assert_eq!(missing as usize, file.len() - length);
    }
    let mean = blob(&[2, 3], &[1.0; 6]);
    assert!(
        caffe::binaryproto_from_bytes(&mean[..20]).unwrap_err().to_string().contains("truncated")
    );
    Ok(())
}

fn broken_graphs_are_refused() -> Outcome {
    let relu = |bottom: &str, top: &str| {
        format!("layer {{ type: 'ReLU' bottom: '{bottom}' top: '{top}' }}")
    };
    for (layers, cause) in [
        (relu("b", "a") + &relu("a", "b"), "the layers form a cycle"),
        (relu("typo", "a"), "it reads \"typo\", which nothing writes"),
        (relu("x", "a") + &relu("typo", "b"), "it reads \"typo\", which nothing writes"),
        (relu("x", "a") + &relu("x", "a"), "it writes \"a\", which is already written"),
        (relu("x", "a") + "layers { type: RELU }", "mixes `layer` with the older `layers`"),
        ("layers { layer { name: 'a' } }".into(), "upgrade_net_proto_text"),
        ("layer { name: 'a' }".into(), "has no `type`"),
        (String::new(), "it has no layers"),
    ] {
        assert_refused(format!("input: 'x' input_shape {{ dim: 1 }} {layers}"), &random(), cause);
    }
    Ok(())
}

fn absurd_sizes_are_refused_under_stated_limits() -> Outcome {
    let dense = |outputs: u64| format!("inner_product_param {{ num_output: {outputs} }}");
    for (text, cause) in [
        ("layer {".repeat(100_000), "deeper than the limit of 32"),
        ("layer {}".repeat(200_001), "the limit of 200000 layers"),
        (format!("layer {{}}{}", " ".repeat(32 << 20)), "the limit of 32 MiB"),
        (single(&[65_536, 65_536], "ReLU", ""), "over the limit of 2147483647 elements"),
        (single(&[1; 9], "ReLU", ""), "9 axes is over the limit of 8"),
        (single(&[1, 0], "ReLU", ""), "the shape 1x0 is empty"),
        (
            single(&[1, 2], "Tile", "tile_param { tiles: 2000000000 }"),
            "limit of 2147483647 elements",
        ),
        (single(&[1, 40_000], "InnerProduct", &dense(40_000)), "1024 MiB of computed weights"),
        (single(&[1, 1], "InnerProduct", &dense(1 << 40)), "the limit of 2147483647, not"),
    ] {
        assert_refused(text, &random(), cause);
    }
    let claim = layer("l", &[blob(&[1 << 40, 1 << 40], &[1.0])]);
    assert_refused(self::dense(), &with_weights(claim), "over the limit of 2147483647 elements");

    let sparse = tempfile::NamedTempFile::new()?;
    sparse.as_file().set_len(3 << 30)?;
    assert!(Model::open(&sparse).unwrap_err().to_string().contains("limit of 2 GiB"));
    Ok(())
}

fn options_that_do_not_apply_are_refused() -> Outcome {
    for (options, cause) in [
        (random().uff_order(UffOrder::Nchw), "does not take a UFF input order"),
        (random().input("data", [1, 3]), "no input named \"data\"; the network has \"x\""),
        (random().input("y", [1, 3]), "no input named \"y\""),
        (random().input("x", [1, 3]).input("x", [2, 3]), "given twice"),
        (random().input("x", [0, 3]), "is empty"),
        (random().output("l"), "no blob named \"l\"; try \"y\""),
        (random().output("x"), "is an input"),
    ] {
        assert_refused(dense(), &options, cause);
    }
    let onnx = Model::from_bytes(dense(), &random())?.to_onnx_bytes()?;
    assert_eq!(output_names(&Model::from_bytes(&*onnx, &ImportOptions::new())?), ["y"]);
    assert_refused(&*onnx, &random(), "an ONNX model does not take random weights");
    assert_refused(&*onnx, &with_weights(dense_weights()), "does not take a weights file");
    let custom = ImportOptions::new().caffe_layer("A", |_| Ok(Vec::new()));
    assert_refused(onnx, &custom, "does not take custom Caffe layers");
    Ok(())
}
