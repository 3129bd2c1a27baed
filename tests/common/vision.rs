//! Pictures and small networks for the tests of `nvinfer::vision`, and its examples as programs.

use std::path::Path;
use std::process::Command;

use nvinfer::vision::{
    ChannelOrder, Classifier, Image, Network, PixelFormat, Plane, Preprocess, Preset, Segmenter,
};
use nvinfer::{DataType, Dim, GraphBuilder, Model, Tensor, TensorInfo};
use nvinfer_testkit::{Outcome, skip};

use super::models::noise;
use super::{assert_error, corpus};

pub const FORMATS: [PixelFormat; 8] = {
    use PixelFormat::*;
    [Rgb, Bgr, Rgba, Bgra, Grey, Nv12, I420, Yuyv]
};

pub fn noisy(size: [usize; 2], format: PixelFormat, seed: u64) -> Image {
    let mut image = Image::new(size, format).unwrap();
    let values = noise(&[image.bytes().len()], seed, 128.0);
    for (byte, value) in image.bytes_mut().iter_mut().zip(values.as_slice::<f32>().unwrap()) {
        *byte = (value + 128.0) as u8;
    }
    image
}

/// The image's planes in reverse order, each with a pitch of its own and other bytes around it.
pub fn scattered(image: &Image) -> (Vec<u8>, Vec<Plane>) {
    let mut planes = nvinfer::vision::AsFrame::as_frame(image).planes().to_vec();
    let (mut bytes, mut rest) = (Vec::new(), image.bytes());
    for (gap, plane) in (5..).zip(planes.iter_mut().rev()) {
        let rows = Vec::from_iter(rest.split_off(plane.offset..).unwrap().chunks(plane.pitch));
        bytes.extend([0x5a; 3]);
        *plane = Plane { offset: bytes.len(), pitch: plane.pitch + gap };
        bytes.extend(rows.join(&*vec![0xa5; gap]));
    }
    (bytes, planes)
}

pub fn input(data_type: DataType, shape: [usize; 4]) -> TensorInfo {
    TensorInfo::new("x", data_type, Some(shape.map(Dim::from).into()))
}

/// `y = -x`, with a dynamic batch. With a scale of -1, its scores are the frame's own bytes.
pub fn negation(data_type: DataType, axes: [usize; 3]) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", data_type, [Dim::from("n")].into_iter().chain(axes.map(Dim::from)));
    let y = graph.op("Neg", [x]);
    graph.output("y", y);
    graph.finish().unwrap()
}

/// `y = x + offsets`, flattened: a classifier with a class for each of its input's values.
pub fn flattening(data_type: DataType, axes: [usize; 3], offsets: Option<&[f32]>) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", data_type, [Dim::from("n")].into_iter().chain(axes.map(Dim::from)));
    let mut y = graph.op("Flatten", [x]);
    if let Some(offsets) = offsets {
        let offsets =
            graph.constant("offsets", Tensor::new([1, offsets.len()], offsets.to_vec()).unwrap());
        y = graph.op("Add", [y, offsets]);
    }
    graph.output("y", y);
    graph.finish().unwrap()
}

/// `y = x / |x|`, for one row of 300 grey pixels: a black one gives NaN.
pub fn self_division(data_type: DataType) -> Model {
    let mut graph = GraphBuilder::new();
    let shape = [Dim::from("n")].into_iter().chain([1, 1, 300].map(Dim::from));
    let x = graph.input("x", data_type, shape);
    // No builder takes this for a constant.
    let magnitude = graph.op("Abs", [x]);
    let y = graph.op("Div", [x, magnitude]);
    graph.output("y", y);
    graph.finish().unwrap()
}

/// `network` is a [`self_division`]. Neither task answers for a frame that gives NaN, and both do for
/// the frames before and after it.
pub fn assert_nan_is_refused(network: Network) -> Outcome {
    const WORDS: &[&str] = &["\"y\"", "NaN", "trt check --fix"];
    let mut good = Image::new([300, 1], PixelFormat::Grey)?;
    good.bytes_mut().fill(9);
    let mut bad = Image::new([300, 1], PixelFormat::Grey)?;
    bad.bytes_mut()[..299].fill(9);
    let (frames, mut answered) = ([&good, &good, &good, &bad, &good], [0; 2]);

    let mut classifier = Classifier::new(network.clone(), Preprocess::new())?;
    classifier.set_softmax(nvinfer::vision::Softmax::Never);
    assert_error(classifier.classify(&bad), WORDS);
    let ended = classifier.classify_all(frames, |_, _| {
        answered[0] += 1;
        Ok(())
    });
    assert_error(ended, WORDS);
    assert_eq!(classifier.classify(&good)?.len(), 5);

    let mut segmenter = Segmenter::new(network, Preprocess::new())?;
    assert_error(segmenter.segment(&bad), WORDS);
    let ended = segmenter.segment_all(frames, |_, _| {
        answered[1] += 1;
        Ok(())
    });
    assert_error(ended, WORDS);
    assert_eq!(segmenter.segment(&good)?.pixel_counts(), [0, 300]);
    assert_eq!(answered, [3; 2]);
    Ok(())
}

/// One of the corpus's segmenters, with its preprocessing.
pub fn trained_segmenter(name: &str) -> Outcome<(Model, Preprocess)> {
    let file = |extension| corpus(&format!("caffe/trained/lane_seg_tusimple.{extension}"));
    let onnx = || Outcome::Ok(Model::onnx(corpus(&format!("onnx/{name}.onnx"))?)?);
    let bgr = Preprocess::new().order(ChannelOrder::Bgr);
    Ok(match name {
        "lanes" => (
            Model::caffe(file("prototxt")?, file("caffemodel")?)?,
            bgr.normalize([0.5; 3], [0.5; 3]),
        ),
        "sinet_softmax" => {
            let scale =
                [62.932_92, 62.821_38, 66.355_705].map(|deviation| 1.0 / (255.0 * deviation));
            (onnx()?, bgr.mean([102.890_434, 111.252_47, 126.912_12]).scale(scale))
        }
        _ => (onnx()?, Preset::Unit.into()),
    })
}

/// Each of the corpus's ImageNet photos, after its class.
pub fn photos() -> Outcome<Vec<(usize, Image)>> {
    let folder = corpus("images/imagenet")?;
    let table = std::fs::read_to_string(folder.join("labels.tsv"))?;
    let rows = table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    rows.map(|row| Ok((row[1].parse()?, Image::open(folder.join(row[0]))?))).collect()
}

/// An example as a program that works, and keeps its engines, in `folder`.
pub fn example(name: &str, folder: &Path) -> Outcome<Command> {
    // Cargo puts examples beside the tests' folder, and so does the GPU bundle.
    let test = std::env::current_exe()?;
    let places = ["../examples", "../bin"].map(|place| test.with_file_name(place).join(name));
    let given = std::env::var_os("NVINFER_TEST_EXAMPLES").map(|place| Path::new(&place).join(name));
    let Some(program) = given.iter().chain(&places).find(|path| path.is_file()) else {
        return skip(format!(
            "the example {name}, which `cargo test` builds unless --test is given"
        ));
    };
    let mut command = Command::new(program);
    command.current_dir(folder).env("NVINFER_HOME", folder);
    // The new home hides a TensorRT that `trt setup` put into the old one.
    let trt = nvinfer::TensorRt::load().ok();
    command.envs(trt.and_then(|trt| Some(("TENSORRT_LIB_DIR", trt.path().parent()?.to_owned()))));
    Ok(command)
}

/// Runs `command`, asserts its exit status, and gives its standard output and error.
#[track_caller]
pub fn finish(command: &mut Command, status: i32) -> (Vec<u8>, String) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {errors}");
    (output.stdout, errors)
}

pub fn json_lines(bytes: &[u8]) -> Vec<serde_json::Value> {
    String::from_utf8_lossy(bytes).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
