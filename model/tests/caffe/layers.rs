//! Each layer's parameters: against what BVLC Caffe computed, and for forks against their rules.

use nvinfer_model::{ImportOptions, Model, Tensor, npy};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        recorded_cases_match_on_the_reference,
        recorded_cases_match_in_onnxruntime,
        forks_match_on_the_reference,
        forks_match_in_onnxruntime,
    ]
}

/// The name, the prototxt and the caffemodel of one recorded case.
pub type Files = (String, String, Vec<u8>);

pub fn recorded() -> Outcome<(Vec<Files>, Named)> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, include_bytes!("recorded/results.npz"))?;
    let arrays = npy::read_npz(&file)?;
    let files = |line: &str| {
        let name = line.strip_prefix("## ")?.split(' ').next()?;
        let [text, weights] = ["prototxt", "caffemodel"].map(|file| {
            let array = arrays.iter().find(|(key, _)| *key == format!("{name}/{file}"));
            array.expect("run record.py again").1.as_bytes().to_vec()
        });
        Some((name.to_owned(), String::from_utf8(text).unwrap(), weights))
    };
    Ok((include_str!("recorded/cases.txt").lines().filter_map(files).collect(), arrays))
}

fn recorded_cases() -> Outcome<Vec<Case>> {
    let (files, arrays) = recorded()?;
    let case = |(name, text, weights): Files| {
        let model = Model::from_bytes(text, &with_weights(weights));
        let model = model.unwrap_or_else(|error| panic!("{name}: {error}"));
        Case::new(&name, model, &arrays, &format!("{name}/"))
    };
    Ok(files.into_iter().map(case).collect())
}

fn recorded_cases_match_on_the_reference() -> Outcome {
    check_on_reference(&recorded_cases()?)
}

fn recorded_cases_match_in_onnxruntime() -> Outcome {
    check_in_onnxruntime(&recorded_cases()?)
}

fn forks_match_on_the_reference() -> Outcome {
    check_on_reference(&fork_cases())
}

fn forks_match_in_onnxruntime() -> Outcome {
    check_in_onnxruntime(&fork_cases())
}

/// What Caffe 1.0's CPU code cannot run, with values worked out from each fork's source.
#[rustfmt::skip]
fn fork_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |kind: &str, fields: &str, blobs: &[Vec<u8>], x: &Tensor, shape: &[usize], y: &[f32]| {
        let name = format!("{}_{kind}", cases.len());
        let options = if blobs.is_empty() { ImportOptions::new() } else { with_weights(layer("l", blobs)) };
        let model = Model::from_bytes(single(x.shape(), kind, fields), &options).expect(&name);
        let expected = vec![("y".into(), Tensor::new(shape, y.to_vec()).unwrap())];
        cases.push(Case { name, model, inputs: vec![("x".into(), x.clone())], expected });
    };
    let tensor = |shape: &[usize], values: &[f32]| Tensor::new(shape, values.to_vec()).unwrap();
    let ramp = |shape: &[usize]| {
        tensor(shape, &Vec::from_iter((1..=shape.iter().product()).map(|x: usize| x as f32)))
    };

    let x = tensor(&[1, 3], &[-2., 1., 8.]);
    add("ReLU6", "", &[], &x, &[1, 3], &[0., 1., 6.]);
    add("ReLU6", "relu6_param { negative_slope: 0.5 }", &[], &x, &[1, 3], &[-1., 1., 6.]);
    add("Clip", "clip_param { min: -1 max: 2 }", &[], &x, &[1, 3], &[-1., 1., 2.]);
    add("Swish", "swish_param { beta: 2 }", &[], &x, &[1, 3], &[-0.035_972, 0.880_797, 8.]);

    let x = ramp(&[1, 1, 2, 5]);
    for floor in ["round_mode: FLOOR", "ceil_mode: false", "torch_pooling: true"] {
        let fields = format!("pooling_param {{ kernel_size: 2 stride: 2 {floor} }}");
        add("Pooling", &fields, &[], &x, &[1, 1, 1, 2], &[7., 9.]);
    }
    add("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: true }", &[], &x, &[1, 1, 1, 3], &[7., 9., 10.]);
    let x = tensor(&[1, 1, 1, 4], &[1., 3., 0., 0.]);
    add("Pooling", "pooling_param { pool: STOCHASTIC kernel_h: 1 kernel_w: 2 stride: 2 }", &[], &x, &[1, 1, 1, 2], &[2.5, 0.]);

    let (x, weights) = (ramp(&[1, 2, 2, 2]), [blob(&[2, 1, 2, 2], &[1., 1., 1., 1., 0., 0., 0., 2.])]);
    for (kind, group) in [("ConvolutionDepthwise", ""), ("DepthwiseConvolution", "group: 2")] {
        let fields = format!("convolution_param {{ num_output: 2 kernel_size: 2 bias_term: false {group} }}");
        add(kind, &fields, &weights, &x, &[1, 2, 1, 1], &[10., 16.]);
    }

    add("Permute", "permute_param { order: [0, 2] }", &[], &ramp(&[1, 2, 3]), &[1, 3, 2], &[1., 4., 2., 5., 3., 6.]);
    add("ShuffleChannel", "shuffle_channel_param { group: 2 }", &[], &ramp(&[1, 6, 1, 1]), &[1, 6, 1, 1], &[1., 4., 2., 5., 3., 6.]);

    let x = tensor(&[1, 2, 1, 2], &[3., 0., 4., 12.]);
    add("Normalize", "", &[blob(&[], &[13.])], &x, &[1, 2, 1, 2], &[3., 0., 4., 12.]);
    let fields = "norm_param { across_spatial: false channel_shared: false scale_filler { value: 20 } }";
    add("Normalize", fields, &[blob(&[2], &[10., 20.])], &x, &[1, 2, 1, 2], &[6., 0., 16., 20.]);

    let x = ramp(&[1, 1, 2, 2]);
    add("Interp", "interp_param { zoom_factor: 2 }", &[], &x, &[1, 1, 3, 3], &[1., 1.5, 2., 2., 2.5, 3., 3., 3.5, 4.]);
    add("Interp", "interp_param { height: 2 width: 5 }", &[], &x, &[1, 1, 2, 5], &[1., 1.25, 1.5, 1.75, 2., 3., 3.25, 3.5, 3.75, 4.]);
    add("Interp", "interp_param { height: 1 width: 3 }", &[], &x, &[1, 1, 1, 3], &[1., 1.5, 2.]);
    add("Interp", "interp_param { shrink_factor: 2 pad_beg: -1 }", &[], &ramp(&[1, 1, 4, 4]), &[1, 1, 2, 2], &[6., 8., 14., 16.]);

    // NVCaffe's statistics are averages already, so the 7 that BVLC Caffe divides by is unused.
    let x = tensor(&[1, 2, 1, 1], &[5., 8.]);
    let [mean, variance, scale, bias] = [[1., 2.], [3., 8.], [10., 100.], [0.5, -0.5]].map(|v| blob(&[2], &v));
    let mut blobs = [mean, variance, blob(&[1], &[7.]), scale, bias];
    add("BatchNorm", "batch_norm_param { scale_bias: true eps: 1 }", &blobs, &x, &[1, 2, 1, 1], &[20.5, 199.5]);
    blobs.rotate_right(2);
    add("BatchNorm", "batch_norm_param { eps: 1 }", &blobs, &x, &[1, 2, 1, 1], &[20.5, 199.5]);
    // A BVLC layer that was never trained has a count of 0, and then no statistics.
    let blobs = [blob(&[2], &[1., 2.]), blob(&[2], &[3., 8.]), blob(&[1], &[0.])];
    add("BatchNorm", "batch_norm_param { eps: 4 }", &blobs, &x, &[1, 2, 1, 1], &[2.5, 4.]);
    cases
}
