//! A folder of small models to run `trt` in, and checks on what it did.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nvinfer::model::npy;
use nvinfer::{DataType, Device, Dim, GraphBuilder, Tensor, TensorRt};
use nvinfer_testkit::{Outcome, relative_error, skip};
use serde_json::Value;
use tempfile::TempDir;

pub type Named = Vec<(String, Tensor)>;

/// FP32 on both sides, summed in another order.
pub const FP32: f64 = 1e-4;
/// FP16 against FP32.
pub const FP16: f64 = 1e-2;

const CONV: &str = r#"
    input: "data" input_shape { dim: [1, 3, 8, 8] }
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
            convolution_param { num_output: 4 kernel_size: 3 } }
    layer { name: "act" type: "TanH" bottom: "conv" top: "act" }"#;

/// A user's working folder. It starts with:
/// - `net.prototxt`, a convolution with no weights, and `data.npy` for it;
/// - `relu.onnx`, from `x:0` of `[1, n]` to `y`, and `x.npy` for it.
///
/// `trt` sees no TensorRT there until one is given, and never the network.
pub struct Folder {
    root: TempDir,
    tensorrt: Option<TensorRt>,
}

impl Folder {
    pub fn new() -> Outcome<Self> {
        let folder = Folder { root: tempfile::tempdir()?, tensorrt: None };
        fs::write(folder.path("net.prototxt"), CONV)?;
        npy::write(folder.path("data.npy"), &wave(&[1, 3, 8, 8])?)?;
        let mut graph = GraphBuilder::new();
        let x = graph.input("x:0", DataType::F32, [Dim::from(1), "n".into()]);
        let y = graph.relu(x);
        graph.output("y", y);
        graph.finish()?.save(folder.path("relu.onnx"))?;
        npy::write(folder.path("x.npy"), &Tensor::new([1, 3], vec![-1.0_f32, 0.5, 2.0])?)?;
        Ok(folder)
    }

    /// With a TensorRT.
    pub fn loading() -> Outcome<Self> {
        let trt = TensorRt::load().or_else(|_| skip("TensorRT"))?;
        Ok(Folder { tensorrt: Some(trt), ..Folder::new()? })
    }

    /// With a TensorRT that can build on this machine.
    pub fn building() -> Outcome<Self> {
        let folder = Folder::loading()?;
        if !folder.tensorrt().capabilities().builds_without_gpu {
            gpu()?;
        }
        Ok(folder)
    }

    /// With a TensorRT and a GPU.
    pub fn running() -> Outcome<Self> {
        gpu()?;
        Folder::building()
    }

    pub fn tensorrt(&self) -> TensorRt {
        self.tensorrt.expect("a folder with a TensorRT")
    }

    /// Skips the test under an emulator, whose launcher is a script.
    pub fn unless_emulated(&self) -> Outcome {
        let (mut program, mut start) =
            (std::fs::File::open(self.command("").get_program())?, [0; 2]);
        std::io::Read::read_exact(&mut program, &mut start)?;
        if start == *b"#!" { skip("a trt that is not emulated") } else { Ok(()) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Makes `target` appear as `name`, which keeps spaces in its path out of a command line.
    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> Outcome {
        Ok(std::os::unix::fs::symlink(target, self.path(name))?)
    }

    /// `trt` with the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let built = || env!("CARGO_BIN_EXE_trt").into();
        let mut trt = Command::new(env::var_os("NVINFER_TEST_TRT").unwrap_or_else(built));
        let library = self.tensorrt.and_then(|trt| trt.path().parent());
        trt.args(line.split_whitespace())
            .current_dir(self.root.path())
            .env("TENSORRT_LIB_DIR", library.unwrap_or(self.root.path()))
            .env("NVINFER_HOME", self.path("home"))
            .env("HF_ENDPOINT", "no endpoint")
            .env("PIP_NO_INDEX", "1")
            .env("PIP_FIND_LINKS", self.path("wheels"))
            .env("NO_PROXY", "*");
        trt
    }

    pub fn trt(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    pub fn trt_with(&self, line: &str, variable: &str, value: impl AsRef<OsStr>) -> Ran {
        Ran::of(self.command(line).env(variable, value))
    }

    /// Checks that `line` fails so, and that it made, changed and removed no file.
    #[track_caller]
    pub fn refuses(&self, line: &str, status: i32, words: &[&str]) {
        let before = self.contents();
        self.trt(line).fails(status, words);
        assert!(self.contents() == before, "`trt {line}` changed the folder");
    }

    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = fs::read_dir(self.root.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    pub fn npz(&self, name: &str) -> Outcome<Named> {
        Ok(npy::read_npz(self.path(name))?)
    }
}

pub fn gpu() -> Outcome<Device> {
    Device::new(0).or_else(|_| skip("a GPU"))
}

/// A finished `trt`.
#[derive(Debug)]
pub struct Ran {
    command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().expect("trt starts");
        Ran {
            command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn succeeds(self) -> Ran {
        assert_eq!(self.status, Some(0), "{}: {}", self.command, self.stderr);
        self
    }

    /// It succeeded, with each of `words` on standard output.
    #[track_caller]
    pub fn prints(self, words: &[&str]) -> Ran {
        assert!(words.iter().all(|word| self.stdout.contains(word)), "{words:?}: {self:#?}");
        self.succeeds()
    }

    /// It succeeded, with each of `words` on standard error.
    #[track_caller]
    pub fn notes(self, words: &[&str]) -> Ran {
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?}: {self:#?}");
        self.succeeds()
    }

    /// It ended with `status`, no result, and one error that has each of `words`.
    #[track_caller]
    pub fn fails(self, status: i32, words: &[&str]) -> Ran {
        let errors = self.stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert_eq!((self.status, errors, &*self.stdout), (Some(status), 1, ""), "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).expect("only JSON on standard output")
    }
}

/// Varied values between -1 and 1.
pub fn wave(shape: &[usize]) -> Outcome<Tensor> {
    let values = (0..shape.iter().product()).map(|index: usize| (index as f32 * 0.7).sin());
    Ok(Tensor::new(shape, values.collect())?)
}

/// The `out/` arrays of one of the corpus's `.npz` files.
pub fn recorded_outputs(npz: &Path) -> Outcome<Named> {
    let arrays = npy::read_npz(npz)?.into_iter();
    Ok(arrays
        .filter_map(|(name, array)| Some((name.strip_prefix("out/")?.into(), array)))
        .collect())
}

#[track_caller]
pub fn assert_close(label: &str, actual: &Named, expected: &Named, tolerance: f64) -> Outcome {
    assert!(!expected.is_empty() && actual.len() == expected.len(), "{label}: {actual:?}");
    for (name, expected) in expected {
        let (_, actual) = actual.iter().find(|(found, _)| found == name).expect(name);
        assert_eq!(actual.shape(), expected.shape(), "{label} {name}");
        let error = relative_error(&actual.to_f32()?, &expected.to_f32()?);
        println!("{label} {name}: relative error {error:.1e}");
        assert!(error <= tolerance, "{label} {name} is off by {error:.2e}");
    }
    Ok(())
}
