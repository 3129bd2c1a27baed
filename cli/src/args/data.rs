//! `--data`: NumPy files, matched to a network's inputs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use nvinfer::model::npy;
use nvinfer::{DataType, Element, Tensor, TensorInfo, bf16, f16};

use crate::console::note;
use crate::failure::usage;

/// Tensors with their names.
pub type Tensors = Vec<(String, Tensor)>;

/// The data for a network's inputs.
#[derive(Args)]
pub struct DataArgs {
    /// An input's values: NAME=FILE.npy, FILE.npy for the only input, or FILE.npz (repeatable)
    #[arg(long, value_name = "[NAME=]FILE")]
    data: Vec<OsString>,
}

impl DataArgs {
    /// Whether there is no `--data`.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The files that may be read. A name can hold `=` too, so this has each way to split a value.
    pub fn files(&self) -> Vec<PathBuf> {
        let tails = self.data.iter().flat_map(|value| splits(value).map(|(_, file)| file));
        self.data.iter().map(Path::new).chain(tails).map(Path::to_owned).collect()
    }

    /// One tensor for each of `inputs`, in their order and of their types.
    pub fn read(&self, inputs: &[TensorInfo]) -> Result<Tensors> {
        let mut found = Tensors::new();
        for value in &self.data {
            let (wanted, file) = split(value, inputs)?;
            for (input, tensor) in arrays(file, wanted, inputs)? {
                let name = input.name();
                if found.iter().any(|(earlier, _)| earlier == name) {
                    return usage(format!("--data gives {name:?} twice"));
                }
                let context = || format!("{} does not suit the input {input}", file.display());
                found.push((name.to_owned(), convert(tensor, input).with_context(context)?));
            }
        }
        let take = |input: &TensorInfo| match found.iter().find(|(name, _)| name == input.name()) {
            Some(named) => Ok(named.clone()),
            None => usage(format!("no data for {input}; add --data {}=FILE.npy", input.name())),
        };
        inputs.iter().map(take).collect()
    }
}

fn splits(value: &OsStr) -> impl Iterator<Item = (&[u8], &Path)> {
    let bytes = value.as_bytes();
    let signs = (0..bytes.len()).filter(|&at| bytes[at] == b'=');
    signs.map(|at| (&bytes[..at], Path::new(OsStr::from_bytes(&bytes[at + 1..]))))
}

/// The input that `value` names, if any, and its file.
fn split<'a>(
    value: &'a OsStr,
    inputs: &'a [TensorInfo],
) -> Result<(Option<&'a TensorInfo>, &'a Path)> {
    let input = |name| inputs.iter().find(|input| input.name().as_bytes() == name);
    let named = splits(value).filter_map(|(name, file)| Some((Some(input(name)?), file))).last();
    match (named, splits(value).next()) {
        (Some(named), _) => Ok(named),
        (None, Some((name, _))) if !Path::new(value).exists() => {
            let name = String::from_utf8_lossy(name);
            usage(format!("there is no input {name:?}; the inputs are {:?}", names(inputs)))
        }
        (None, _) => Ok((None, Path::new(value))),
    }
}

fn names(inputs: &[TensorInfo]) -> Vec<&str> {
    inputs.iter().map(TensorInfo::name).collect()
}

fn is_archive(file: &Path) -> bool {
    let mut magic = [0; 2];
    // A pipe can be read only once.
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == b"PK"
}

/// The arrays of `file`, each with the input that it is for.
fn arrays<'a>(
    file: &Path,
    wanted: Option<&'a TensorInfo>,
    inputs: &'a [TensorInfo],
) -> Result<Vec<(&'a TensorInfo, Tensor)>> {
    let inputs = wanted.map_or(inputs, std::slice::from_ref);
    if !is_archive(file) {
        let [input] = inputs else {
            let (file, names) = (file.display(), names(inputs));
            return usage(format!("say which of {names:?} {file} is for: --data NAME={file}"));
        };
        return Ok(vec![(input, npy::read(file)?)]);
    }
    let arrays = npy::read_npz_for(file, inputs)?;
    if let ([input], [(_, only)]) = (inputs, &arrays[..]) {
        return Ok(vec![(input, only.clone())]);
    }
    let array = |key: &str| arrays.iter().find(|(name, _)| name == key);
    let matched = inputs.iter().filter_map(|input| {
        let (_, tensor) = array(input.name()).or_else(|| array(&format!("in/{}", input.name())))?;
        Some((input, tensor.clone()))
    });
    let matched: Vec<_> = matched.collect();
    let held: Vec<_> = arrays.iter().map(|(name, _)| name).collect();
    ensure!(!matched.is_empty(), "{} holds {held:?}, not {:?}", file.display(), names(inputs));
    Ok(matched)
}

/// `tensor` in the type of `input`. No value may change, except that floats are rounded.
fn convert(tensor: Tensor, input: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (tensor.data_type(), input.data_type());
    if from == to {
        return Ok(tensor);
    }
    let is_float = matches!(from, DataType::F16 | DataType::F32 | DataType::F64);
    let (converted, how) = match (tensor.cast(to), to) {
        (Ok(exact), _) => (exact, "converted"),
        (_, DataType::F32) if is_float => (round(&tensor, |x| x as f32)?, "rounded"),
        (_, DataType::F16) if is_float => (round(&tensor, f16::from_f64)?, "rounded"),
        (_, DataType::BF16) if is_float => (round(&tensor, bf16::from_f64)?, "rounded"),
        (Err(error), _) => bail!(error),
    };
    note!("note: the data for {:?} is {how} from {from} to {to}", input.name());
    Ok(converted)
}

fn round<T: Element + Into<f64>>(tensor: &Tensor, nearest: fn(f64) -> T) -> Result<Tensor> {
    let wide = tensor.cast(DataType::F64)?;
    let values = wide.as_slice::<f64>()?.iter().enumerate().map(|(index, &value)| {
        let rounded = nearest(value);
        let overflows = value.is_finite() && rounded.into().is_infinite();
        ensure!(!overflows, "element {index} is {value:e}, which is too large for {}", T::TYPE);
        Ok(rounded)
    });
    Ok(Tensor::new(tensor.shape(), values.collect::<Result<_>>()?)?)
}
