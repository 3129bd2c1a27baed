//! Writing Caffe's binary files, and running what is imported.

use std::fs;

use nvinfer_model::{ImportOptions, Model, Reference, Tensor, npy};
use nvinfer_testkit::{Outcome, onnxruntime_all, relative_error};

/// The largest relative error between an imported network and Caffe.
pub const TOLERANCE: f64 = 1e-4;

pub type Named = Vec<(String, Tensor)>;

fn varint(value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(value, &mut bytes);
    bytes
}

pub fn number(field: u64, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

pub fn bytes(field: u64, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&varint(field << 3 | 2), &varint(payload.len() as u64), payload].concat()
}

/// A blob's `shape` field.
pub fn shape(dims: &[usize]) -> Vec<u8> {
    bytes(7, bytes(1, dims.iter().flat_map(|&dim| varint(dim as u64)).collect::<Vec<_>>()))
}

pub fn blob(dims: &[usize], values: &[f32]) -> Vec<u8> {
    [bytes(5, bytemuck::cast_slice::<f32, u8>(values)), shape(dims)].concat()
}

/// One layer of a caffemodel. A file is any number of these, one after the other.
pub fn layer(name: impl AsRef<[u8]>, blobs: &[Vec<u8>]) -> Vec<u8> {
    let blobs = blobs.iter().flat_map(|blob| bytes(7, blob));
    bytes(100, bytes(1, name).into_iter().chain(blobs).collect::<Vec<_>>())
}

/// A network of one layer named "l", from "x" to "y".
pub fn single(shape: &[usize], kind: &str, fields: &str) -> String {
    format!(
        "input: 'x' input_shape {{ dim: {shape:?} }}\n\
         layer {{ name: 'l' type: '{kind}' bottom: 'x' top: 'y' {fields} }}"
    )
}

pub fn random() -> ImportOptions {
    ImportOptions::new().random_weights(1)
}

pub fn with_weights(file: Vec<u8>) -> ImportOptions {
    ImportOptions::new().weights_bytes(file)
}

/// Values between -2 and 2 that follow no pattern.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut state = seed;
    let values = (0..shape.iter().product()).map(|_: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 22) as f32 - 2.0
    });
    Tensor::new(shape, values.collect()).unwrap()
}

pub fn output_names(model: &Model) -> Vec<String> {
    model.outputs().iter().map(|output| output.name().to_owned()).collect()
}

/// Runs a model that has one input, and gives its first output.
pub fn run(model: &Model, x: &Tensor) -> Outcome<Tensor> {
    Ok(Reference::new(model)?.run([(model.inputs()[0].name(), x)])?.remove(0).1)
}

#[track_caller]
pub fn assert_close(what: &str, actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape(), "{what}");
    let error = relative_error(actual.as_slice().unwrap(), expected.as_slice().unwrap());
    assert!(error <= TOLERANCE, "{what}: relative error {error}: {actual:?} is not {expected:?}");
}

/// A model, with inputs and the outputs that it must give for them.
pub struct Case {
    pub name: String,
    pub model: Model,
    pub inputs: Named,
    pub expected: Named,
}

impl Case {
    /// Takes the arrays whose names are `{prefix}in/...` and `{prefix}out/...`.
    pub fn new(name: &str, model: Model, arrays: &Named, prefix: &str) -> Self {
        let [inputs, expected] = ["in/", "out/"].map(|side| {
            let own = |(key, array): &(String, Tensor)| {
                Some((key.strip_prefix(prefix)?.strip_prefix(side)?.to_owned(), array.clone()))
            };
            arrays.iter().filter_map(own).collect()
        });
        Self { name: name.to_owned(), model, inputs, expected }
    }

    fn check(&self, actual: &Named) {
        assert_eq!(actual.len(), self.expected.len(), "{}: the number of outputs", self.name);
        for ((name, actual), declared) in actual.iter().zip(self.model.outputs()) {
            let what = format!("{}: {name}", self.name);
            let expected = self.expected.iter().find(|(key, _)| key == name).expect(&what);
            assert_close(&what, actual, &expected.1);
            assert_eq!(declared.fixed_shape().as_deref(), Some(actual.shape()), "{what}");
        }
    }

    fn inputs(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

pub fn check_on_reference(cases: &[Case]) -> Outcome {
    for case in cases {
        let outputs =
            Reference::new(&case.model).and_then(|reference| reference.run(case.inputs()));
        case.check(&outputs.unwrap_or_else(|error| panic!("{}: {error}", case.name)));
    }
    Ok(())
}

pub fn check_in_onnxruntime(cases: &[Case]) -> Outcome {
    let folder = tempfile::tempdir()?;
    let files = |case: &Case| {
        ["onnx", "in.npz", "out.npz"].map(|end| folder.path().join(format!("{}.{end}", case.name)))
    };
    for case in cases {
        let [model, inputs, _] = files(case);
        fs::write(model, case.model.to_onnx_bytes()?)?;
        npy::write_npz(inputs, case.inputs())?;
    }
    onnxruntime_all(cases.iter().map(files))?;
    for case in cases {
        case.check(&npy::read_npz(&files(case)[2])?);
    }
    Ok(())
}
