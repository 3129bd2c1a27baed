use std::fmt::Debug;
use std::path::PathBuf;

use nvinfer_model::{DataType, Dim, GraphBuilder, Model, Reference, Tensor, Window, npy};
use nvinfer_testkit::{Outcome, Stop, onnxruntime, relative_error, run_python};
use tempfile::TempDir;

/// What two FP32 runs of one computation may differ by, and what an FP16 run may.
pub const FP32: f64 = 1e-4;
pub const FP16: f64 = 1e-2;

pub type Named = Vec<(String, Tensor)>;

/// Values in 0..1 that depend on `seed`.
pub fn noise(shape: &[usize], seed: u32) -> Tensor {
    let mut state = seed.wrapping_mul(0x9e37_79b9);
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 24) as f32
    };
    Tensor::new(shape, (0..shape.iter().product()).map(next).collect()).unwrap()
}

/// Joins tensors along axis 0.
pub fn stack(parts: &[Tensor]) -> Tensor {
    let mut shape = parts[0].shape().to_vec();
    shape[0] *= parts.len();
    let bytes: Vec<u8> = parts.iter().flat_map(Tensor::as_bytes).copied().collect();
    Tensor::from_bytes(parts[0].data_type(), shape, &bytes).unwrap()
}

/// `image` [1, 2, 6, 6], `conv`, `relu`, a constant `Reshape` named `flat`, and `fc` into `scores`.
pub fn small_network() -> Model {
    let mut graph = GraphBuilder::new();
    let image = graph.input("image", DataType::F32, [1, 2, 6, 6]);
    graph.layer("conv");
    let kernel = graph.constant("kernel", noise(&[16, 2, 3, 3], 1));
    let x = graph.conv(image, kernel, None, &Window::new([3, 3]));
    graph.layer("relu");
    let x = graph.relu(x);
    graph.layer("flat");
    let x = graph.reshape(x, &[1, -1]);
    graph.layer("fc");
    let weight = graph.constant("weight", noise(&[5, 256], 2));
    let scores = graph.linear(x, weight, None);
    graph.output("scores", scores);
    graph.finish().unwrap()
}

pub fn on_reference(model: &Model, inputs: &[(String, Tensor)]) -> Outcome<Named> {
    Ok(Reference::new(model)?.run(inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)))?)
}

pub fn on_onnxruntime(model: &Model, inputs: &[(String, Tensor)]) -> Outcome<Named> {
    let folder = TempDir::new()?;
    let [file, given, taken] = ["m.onnx", "in.npz", "out.npz"].map(|name| folder.path().join(name));
    model.save(&file)?;
    npy::write_npz(&given, inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    onnxruntime(&file, &given, &taken)?;
    Ok(npy::read_npz(taken)?)
}

pub fn ensure(condition: bool, problem: impl FnOnce() -> String) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Fail(problem())) }
}

/// Compares names, types, shapes and values.
pub fn compare(
    actual: &[(String, Tensor)],
    expected: &[(String, Tensor)],
    tolerance: f64,
) -> Outcome {
    ensure(actual.len() == expected.len(), || format!("{actual:?} is not {expected:?}"))?;
    for ((name, actual), (expected_name, expected)) in actual.iter().zip(expected) {
        let alike = (name, actual.data_type(), actual.shape())
            == (expected_name, expected.data_type(), expected.shape());
        ensure(alike, || format!("{name} is {actual:?}, but {expected_name} is {expected:?}"))?;
        let error = relative_error(&actual.to_f32()?, &expected.to_f32()?);
        ensure(error <= tolerance, || {
            format!("{name} is off by {error}: {actual:?}, not {expected:?}")
        })?;
    }
    Ok(())
}

/// Checks that the shapes which the model declares are those that it gave.
pub fn check_declared(model: &Model, outputs: &[(String, Tensor)]) -> Outcome {
    for (info, (_, tensor)) in model.outputs().iter().zip(outputs) {
        let fits = |(dim, &length): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == length);
        let true_of = |dims: &[Dim]| {
            dims.len() == tensor.shape().len() && dims.iter().zip(tensor.shape()).all(fits)
        };
        ensure(info.shape().is_some_and(true_of), || format!("{info} is {tensor:?}"))?;
    }
    Ok(())
}

#[track_caller]
pub fn assert_error<T: Debug>(result: nvinfer_model::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

/// One of the models in a list under `cases/`.
pub struct Case {
    pub name: String,
    pub notes: Vec<String>,
    folder: PathBuf,
}

impl Case {
    pub fn file(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{}.{suffix}", self.name))
    }

    /// The node that a pass must refuse.
    pub fn refused(&self) -> Option<&str> {
        self.notes.get(1).filter(|_| self.notes[0] == "refused").map(String::as_str)
    }
}

pub fn make_cases(list: &str) -> Outcome<(TempDir, Vec<Case>)> {
    let folder = TempDir::new()?;
    let arguments = [folder.path().as_os_str(), list.as_ref()];
    run_python(&["numpy", "onnx", "onnxruntime"], include_str!("cases/make.py"), arguments)?;
    let case = |header: &str| {
        let words: Vec<String> = header.split(' ').map(str::to_owned).collect();
        Case {
            name: words[0].clone(),
            notes: words[2..].to_vec(),
            folder: folder.path().to_owned(),
        }
    };
    let cases: Vec<Case> =
        list.lines().filter_map(|line| line.strip_prefix("## ")).map(case).collect();
    assert!(!cases.is_empty());
    Ok((folder, cases))
}

/// Runs `check` on every case, and reports all that fail.
pub fn for_each<'a>(
    cases: impl IntoIterator<Item = &'a Case>,
    check: impl Fn(&Case) -> Outcome,
) -> Outcome {
    let failure = |case: &Case| match check(case) {
        Ok(()) => None,
        Err(Stop::Fail(why) | Stop::Skip(why)) => Some(format!("{}: {why}\n", case.name)),
    };
    let failures: String = cases.into_iter().filter_map(failure).collect();
    ensure(failures.is_empty(), || failures.clone())
}
