//! Each kind of broken file or option gets an error that names its cause.

use nvinfer_model::{ImportOptions, Model, UffOrder};
use nvinfer_testkit::uff::{DT_FLOAT32, DT_INT64, Field, File, cases};
use nvinfer_testkit::{Outcome, Trial, trials};

pub fn tests() -> Vec<Trial> {
    trials![
        broken_graphs_are_named,
        broken_nodes_are_named,
        broken_constants_are_named,
        constants_cannot_grow_without_bound,
        options_that_do_not_fit_are_refused,
        every_truncation_is_an_error,
        other_files_are_named,
    ]
}

#[track_caller]
fn refused_with(file: &File, options: &ImportOptions, expected: &str) {
    let error = Model::from_bytes(file.to_bytes(), options).unwrap_err().to_string();
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}

#[track_caller]
fn refused(file: &File, expected: &str) {
    refused_with(file, &ImportOptions::new(), expected);
}

/// An input `x` and a few constants.
fn start() -> File {
    let mut file = File::default();
    file.input("x", &[-1, 4, 5, 3]).floats("w", &[1, 1, 2, 1], &[1.0; 2]);
    file.floats("big", &[5, 5, 3, 1], &[1.0; 75]).floats("pair", &[2], &[1.0; 2]);
    file.ints("fixed", &[2], &[1, 60]).ints("odd", &[2], &[-1, 7]).ints("zero", &[2], &[0, 0]);
    file.floats("none", &[0], &[]);
    file
}

fn broken_graphs_are_named() -> Outcome {
    refused(&File::default(), "no nodes");
    refused(&start(), "marks no output");
    refused(start().input("x", &[1]), "two nodes are named \"x\"");
    refused(start().output("gone"), "reads \"gone\", which does not exist");
    refused(start().node("", "Identity", &["x"], &[]), "has no name");
    refused(start().input(&"n".repeat(2000), &[1]), "limit of 1024 bytes");
    refused(start().node("a", "Identity", &["a"], &[]).output("a"), "\"a\" is part of a cycle");
    refused(start().node("a", "Stack", &vec!["x"; 400_001], &[]), "limit of 400000 node inputs");
    let mut ring = start();
    ring.node("a", "Concat", &["x", "b"], &[]).node("b", "Identity", &["a"], &[]).output("b");
    refused(&ring, "cycle");
    for (shape, expected) in [
        (&[-1, -1, 5][..], "has unknown sizes; give the input a shape"),
        (&[1, -5], "negative"),
        (&[1, 0], "empty"),
        (&[1 << 40, 1 << 40], "over the limit"),
        (&[1; 9], "over the limit of 8"),
    ] {
        refused(File::default().input("x", shape).node("y", "Flatten", &["x"], &[]), expected);
    }
    Ok(())
}

fn broken_nodes_are_named() -> Outcome {
    let ints = |key, values: &[i64]| (key, Field::Ints(values.into()));
    let func = |name: &str| ("func", Field::from(name));
    let orders = |text: &str| ("inputs_orders", Field::Orders(text.into()));
    let conv = || orders("N+C_+CK");
    let axis = |axis| ("axis", Field::Int(axis));
    let check = |operation: &str, inputs: &str, fields: &[(&str, Field)], expected: &str| {
        let (mut file, inputs) = (start(), inputs.split(' ').collect::<Vec<_>>());
        file.node("y", operation, &inputs, fields).output("y");
        refused(&file, &format!("node \"y\" ({operation}): "));
        refused(&file, expected);
    };
    check("Conv", "x", &[conv()], "1 inputs instead of 2");
    check("Conv", "x w", &[conv()], "weights [1, 1, 2, 1] do not fit its input [batch, 4, 5, 3]");
    check("Conv", "x big", &[conv()], "window of 5 does not fit in the size 4");
    check("Conv", "x big", &[], "no field `inputs_orders`");
    check("Conv", "x big", &[conv(), ints("strides", &[0, 1])], "`strides` is [0, 1]");
    check("Conv", "x big", &[conv(), ("implicit_padding", "full".into())], "\"full\" is unknown");
    check("Pool", "x", &[orders("N+C"), func("max")], "no field `kernel`");
    check("FullyConnected", "x w", &[orders("NC_CK")], "both must be matrices");
    check("Binary", "x pair", &[func("add")], "[batch, 4, 5, 3] and [2] do not broadcast");
    check("Binary", "x odd", &[func("add")], "mixes f32 and i32");
    check("Binary", "odd zero", &[func("div")], "div(-1, 0) has no value");
    check("Unary", "x", &[func("erf")], "\"erf\" is unknown");
    check("Unary", "x", &[func("pow")], "without its exponent");
    check("Activation", "x", &[("func", Field::Int(1))], "`func` is not a string");
    check("Reshape", "x odd", &[], "cannot reshape [batch, 4, 5, 3] to [-1, 7]");
    check("Reshape", "x fixed", &[], "if the graph needs a fixed batch size");
    check("Reshape", "x x", &[], "must be constant");
    check("Transpose", "x", &[ints("permutation", &[0, 1, 1, 2])], "no permutation of 4 axes");
    check("Concat", "x w", &[axis(3)], "cannot join");
    check("Concat", "x x", &[axis(4)], "axis 4 is not among 4 axes");
    check("Squeeze", "x", &[ints("axes", &[1])], "not of size 1");
    check("StridedSlice", "x zero odd zero", &[], "a stride is 0");
    check("Pad", "x odd", &[], "paddings are [2], not [4, 2]");
    check("GatherV2", "x fixed", &[axis(3)], "index 60 is outside the size 3");
    let batch_norm = [orders("N+C"), ("epsilon", Field::Float(1e-3))];
    check("BatchNorm", "x none none none none", &batch_norm, "frozen in training mode");
    Ok(())
}

fn broken_constants_are_named() -> Outcome {
    let constant = |dtype, shape: &[usize], bytes| {
        File::default().constant("c", dtype, shape, vec![0; bytes]).output("c").clone()
    };
    refused(&constant(DT_FLOAT32, &[2, 3], 20), "f32 [2, 3], but holds 20 bytes");
    refused(&constant(DT_INT64, &[1 << 40, 1 << 40], 8), "but holds 8 bytes");
    refused(&constant(DT_INT64, &[0], 0), "\"c\" is empty");
    refused(&constant(7, &[1], 1), "`dtype` is not one of UFF's");
    let dangling = [("values", Field::Reference("weights_c".into()))];
    refused(start().node("c", "Const", &[], &dangling), "\"weights_c\", which the file lacks");
    Ok(())
}

fn constants_cannot_grow_without_bound() -> Outcome {
    let mut file = File::default();
    file.floats("row", &[1, 30_000], &[1.0; 30_000]).floats("column", &[30_000, 1], &[1.0; 30_000]);
    file.node("table", "Binary", &["row", "column"], &[("func", "mul".into())]);
    refused(&file, "[30000, 30000] would pass the limit on constants");

    let mut file = File::default();
    file.floats("one", &[1], &[1.0]).ints("pads", &[1, 2], &[1 << 30, 0]);
    refused(file.node("padded", "Pad", &["one", "pads"], &[]), "limit on constants");

    let mut file = File::default();
    file.floats("block", &[30_000], &[1.0; 30_000]);
    refused(file.node("all", "Stack", &["block"; 1000], &[]), "limit on constants");
    Ok(())
}

fn options_that_do_not_fit_are_refused() -> Outcome {
    let mut file = start();
    file.input("spare", &[1]).node("scope/flat", "Flatten", &["x"], &[]).output("scope/flat");
    let new = ImportOptions::new;
    refused_with(&file, &new().output("Flat"), "no output named \"Flat\"; try scope/flat");
    refused_with(&file, &new().input("image", [1]), "no input named \"image\"; try spare, x");
    refused_with(&file, &new().input("spare", [1]), "\"spare\" is not used by any output");
    refused_with(&file, &new().input("x", [1]).input("x:0", [1]), "given twice");
    refused_with(&file, &new().output("x"), "\"x\" is also an output");
    refused_with(&file, &new().random_weights(1), "does not take random weights");

    let onnx = Model::from_bytes(file.to_bytes(), &new())?.to_onnx_bytes()?;
    for options in
        [new().uff_order(UffOrder::Nchw), new().uff_operation("Mine", |node| node.input(0))]
    {
        let error = Model::from_bytes(onnx.clone(), &options).unwrap_err().to_string();
        assert!(error.contains("does not take a UFF"), "{error}");
    }
    Ok(())
}

fn every_truncation_is_an_error() -> Outcome {
    let bytes = cases().into_iter().find(|case| case.name == "conv_bias").unwrap().bytes;
    for length in 0..bytes.len() {
        let error = Model::from_bytes(&bytes[..length], &ImportOptions::new()).unwrap_err();
        // The first six bytes are what marks a file as UFF.
        assert!(length < 6 || error.to_string().contains("truncated"), "{length}: {error}");
    }
    Ok(())
}

fn other_files_are_named() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.uff");
    assert!(Model::uff(&path).unwrap_err().to_string().contains("cannot read"));
    for (content, expected) in [
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("<!DOCTYPE html><html></html>", "HTML page"),
        ("version: 1\ndescriptor_core_version: 1\ngraphs { id: \"main\" }", "UFF text dump"),
        ("", "empty file"),
    ] {
        std::fs::write(&path, content)?;
        let error = Model::uff(&path).unwrap_err().to_string();
        assert!(error.contains("model.uff") && error.contains(expected), "{error}");
    }
    Ok(())
}
