//! The same network, saved in each way that editors, shells and forks save it.

use nvinfer_model::{ImportOptions, Model, caffe, f16};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::corpus::files;
use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        every_way_of_saving_gives_the_same_model,
        every_way_of_saving_the_corpus_gives_the_same_model,
        every_spelling_of_a_value_gives_the_same_model,
        every_encoding_of_a_blob_gives_the_same_model,
        names_match_in_any_encoding,
    ]
}

const NET: &str = r#"name: "net"
input: "data"
input_shape {
  dim: 1 dim: 2 dim: 8 dim: 8
}
layer {
  name: "conv"
  type: "Convolution"
  bottom: "data"
  top: "conv"
  convolution_param { num_output: 10 kernel_size: 3 bias_term: true }
}
layer {
  name: "norm"
  type: "LRN"
  bottom: "conv"
  top: "norm"
  lrn_param { alpha: 0.0001 beta: 0.5 k: 1.0 }
}
layer {
  name: "pool"
  type: "Pooling"
  bottom: "norm"
  top: "pool"
  pooling_param { pool: AVE kernel_size: 2 global_pooling: false }
}
layer { name: "shift" type: "Power" bottom: "pool" top: "out" power_param { shift: -3 } }
"#;

fn onnx(text: impl Into<Vec<u8>>, options: &ImportOptions) -> Result<Vec<u8>, String> {
    Model::from_bytes(text, options).and_then(|m| m.to_onnx_bytes()).map_err(|e| e.to_string())
}

/// `text` as it would be saved in other ways. It must have no `#`, brace or quote in a string.
fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let bare: Vec<_> = text.lines().map(|line| line.split('#').next().unwrap().trim()).collect();
    let separated = |mark: &str| -> Vec<u8> {
        let ends_field = |line: &str| !line.is_empty() && !line.ends_with(['{', ':']);
        let next = bare.iter().skip(1).chain(&[""]);
        let lines = bare.iter().zip(next).map(|(line, next)| {
            format!(
                "{line}{}\n",
                if ends_field(line) && !next.starts_with('{') { mark } else { "" }
            )
        });
        lines.collect::<String>().into()
    };
    let commented = |comment: &[u8]| {
        text.lines()
            .flat_map(|line| [b"#", comment, b"\n", line.as_bytes(), b"\n"].concat())
            .collect()
    };
    let windows = format!("\u{feff}# 网络 🙂\n{text}").replace('\n', "\r\n");
    let one_line = bare.join(" ");
    vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("byte-order mark", windows.clone().into()),
        ("UTF-16 LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16 BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("UTF-16 unmarked", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-32", windows.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()),
        ("tabs", text.replace(' ', "\t").into()),
        ("no-break spaces", text.replace("  ", "\u{a0} ").into()),
        ("comments in UTF-8", commented("卷积 \"свёртка {".as_bytes())),
        ("comments in GBK", commented(b"\xbe\xed\xbb\xfd")),
        ("comments in Shift JIS", commented(b"\x95\x5c\x85\x7b")),
        ("a very long comment", format!("#{}\n{text}", "x".repeat(100_000)).into()),
        ("single quotes", text.replace('"', "'").into()),
        ("colons", one_line.replace(": {", " {").replace(":{", " {").replace('{', ": {").into()),
        ("angle brackets", text.replace('{', "<").replace('}', ">").into()),
        ("commas", separated(",")),
        ("semicolons", separated(";")),
        ("one line", one_line.into()),
        ("DOS's end mark", format!("{text}\x1a").into()),
    ]
}

fn assert_savings_agree(name: &str, text: &str, options: &ImportOptions) {
    let expected = onnx(text, options).expect(name);
    for (way, saved) in savings(text) {
        let actual = onnx(saved, options).unwrap_or_else(|error| panic!("{name}, {way}: {error}"));
        assert!(actual == expected, "{name}, {way}: another model");
    }
}

fn every_way_of_saving_gives_the_same_model() -> Outcome {
    assert_savings_agree("net", NET, &random());
    Ok(())
}

fn every_way_of_saving_the_corpus_gives_the_same_model() -> Outcome {
    for path in files(&["caffe/layers", "caffe/trained"], "prototxt")? {
        let options = ImportOptions::new().weights(path.with_extension("caffemodel"));
        let text = std::fs::read_to_string(&path)?.replace('\r', "");
        assert_savings_agree(&path.to_string_lossy(), &text, &options);
    }
    Ok(())
}

fn every_spelling_of_a_value_gives_the_same_model() -> Outcome {
    let shape = "input_shape {\n  dim: 1 dim: 2 dim: 8 dim: 8\n}";
    let input = format!("input: \"data\"\n{shape}");
    let changes: &[(&str, &[&str])] = &[
        ("0.0001", &["1e-4", "1E-04", ".1e-3f", "0.0001F"]),
        ("0.5", &[".5", "5e-1", "+0.5"]),
        ("1.0", &["1", "1.", "1.f", "1f"]),
        ("-3", &["-3.0", "- 3"]),
        ("10", &["0xA", "012"]),
        ("true", &["True", "t", "1"]),
        ("false", &["False", "f", "0"]),
        ("AVE", &["1"]),
        ("\"Pooling\"", &["POOLING", "17", "'Pool' \"ing\"", "'\\120oo\\x6cing'"]),
        (
            "kernel_size: 3",
            &["kernel_size: [3]", "kernel_size:[3,3] pad: []", "kernel_h: 3 kernel_w: 3"],
        ),
        ("layer {", &["layers {", "layer{ param { lr_mult: 2 } loss_weight: 0 relu_param {}"]),
        (shape, &["input_dim: [1, 2, 8, 8]", "input_shape: [{ dim: [1, 2] dim: [8, 8] }]"]),
        (
            &input,
            &["layer { type: 'Input' top: 'data' input_param { shape { dim: [1, 2, 8, 8] } } }"],
        ),
    ];
    let expected = onnx(NET, &random());
    for &(old, spellings) in changes {
        assert!(NET.contains(old) && expected.is_ok(), "{old}");
        for new in spellings {
            assert_eq!(onnx(NET.replace(old, new), &random()), expected, "{new}");
        }
    }
    Ok(())
}

fn every_encoding_of_a_blob_gives_the_same_model() -> Outcome {
    let values = [0.5_f32, -2.0, 3.25, 1024.0, 0.0, 7.0];
    let floats: Vec<_> = values.iter().flat_map(|x| x.to_le_bytes()).collect();
    let doubles: Vec<_> = values.iter().flat_map(|&x| f64::from(x).to_le_bytes()).collect();
    let halves: Vec<_> = values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect();
    let unpacked = floats.chunks(4).flat_map(|value| [&[5 << 3 | 5], value].concat()).collect();
    let dims = shape(&[2, 3]);
    let blobs = [
        vec![number(1, 1), number(2, 1), number(3, 2), number(4, 3), bytes(5, &floats)],
        vec![dims.clone(), bytes(8, &doubles)],
        vec![dims.clone(), number(10, 0), bytes(12, &doubles)],
        vec![dims.clone(), number(10, 1), bytes(12, &floats)],
        vec![dims.clone(), number(10, 2), bytes(12, &halves)],
        vec![bytes(5, &floats[..8]), bytes(6, &floats), bytes(5, &floats[8..]), dims.clone()],
        vec![dims, unpacked],
    ];
    let fields = "inner_product_param { num_output: 2 bias_term: false }";
    let text = single(&[1, 3], "InnerProduct", fields);
    let expected = onnx(&*text, &with_weights(layer("l", &[blob(&[2, 3], &values)])));
    assert!(expected.is_ok());
    for (index, blob) in blobs.map(|fields| fields.concat()).into_iter().enumerate() {
        let old = bytes(2, [bytes(4, "l"), bytes(6, &blob)].concat());
        let first = bytes(2, bytes(1, [bytes(1, "l"), bytes(50, &blob)].concat()));
        for file in [layer("l", std::slice::from_ref(&blob)), old, first] {
            assert_eq!(onnx(&*text, &with_weights(file)), expected, "encoding {index}");
        }
        assert_eq!(caffe::binaryproto_from_bytes(blob)?.as_slice::<f32>()?, values);
    }
    let inline = format!("{fields} blobs {{ shape {{ dim: [2, 3] }} data: {values:?} }}");
    assert_eq!(onnx(single(&[1, 3], "InnerProduct", &inline), &ImportOptions::new()), expected);
    Ok(())
}

fn names_match_in_any_encoding() -> Outcome {
    for names in [["卷".as_bytes(), "积".as_bytes()], [b"\xbe\xed", b"\xbb\xfd"]] {
        let mut text = b"input: 'x' input_shape { dim: [1, 1] }".to_vec();
        // A network's name of any length may start the file, and look like text.
        let mut weights = bytes(1, "n".repeat(60));
        for (name, factor) in names.into_iter().zip([2.0, 5.0]) {
            text.extend(
                [b"layer { type: 'Scale' bottom: 'x' top: 'x' name: '", name, b"' }"].concat(),
            );
            weights.extend(layer(name, &[blob(&[1], &[factor])]));
        }
        let (model, x) = (Model::from_bytes(text, &with_weights(weights))?, noise(&[1, 1], 1));
        assert_eq!(run(&model, &x)?.to_f32()?, [x.to_f32()?[0] * 10.0]);
    }
    Ok(())
}
