//! Filling a network through NVIDIA's own Caffe and UFF parsers.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nvinfer_model::{FileKind, uff};
use nvinfer_sys::{Dims64, ICaffeParser, IUffParser, Owned};

use super::RawNetwork;
use crate::error::{Result, invalid};
use crate::files;
use crate::trt::{accepted, attempt};

/// The layout of the buffer that is fed to an input of NVIDIA's UFF parser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UffInputOrder {
    /// Channels first.
    Nchw,
    /// Channels last.
    Nhwc,
    /// A vector.
    Nc,
}

/// Files for NVIDIA's own Caffe or UFF parser, which TensorRT 8 was the last to have.
///
/// [`Model::open`](crate::Model::open) reads the same files on every version. This is for networks
/// that need the plugins or the exact behaviour of those parsers. The engine has an implicit batch
/// of up to [`max_batch_size`](crate::Builder::max_batch_size), which appears as a first axis.
///
/// The file is trusted, as a plan is: these parsers end the process over some graphs that they do not
/// expect. The forms that are known to damage its memory are refused first.
///
/// ```no_run
/// # use nvinfer::{Builder, NvidiaParser};
/// let files = NvidiaParser::caffe("deploy.prototxt").weights("net.caffemodel").output("prob");
/// let engine = Builder::new().max_batch_size(8).build(&files)?;
/// # Ok::<(), nvinfer::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NvidiaParser {
    kind: FileKind,
    file: PathBuf,
    weights: Option<PathBuf>,
    inputs: Vec<(String, Vec<usize>, UffInputOrder)>,
    outputs: Vec<String>,
}

/// The parser, which owns the network's weights.
pub(crate) struct Parsed<'a> {
    _caffe: Option<Owned<ICaffeParser>>,
    _uff: Option<Owned<IUffParser>>,
    _network: PhantomData<&'a RawNetwork>,
}

impl NvidiaParser {
    fn new(kind: FileKind, file: PathBuf) -> Self {
        NvidiaParser { kind, file, weights: None, inputs: Vec::new(), outputs: Vec::new() }
    }

    /// A Caffe network. Without [`NvidiaParser::weights`], the parser makes up random ones.
    pub fn caffe(prototxt: impl Into<PathBuf>) -> Self {
        NvidiaParser::new(FileKind::Prototxt, prototxt.into())
    }

    /// A UFF model.
    pub fn uff(file: impl Into<PathBuf>) -> Self {
        NvidiaParser::new(FileKind::Uff, file.into())
    }

    /// The `.caffemodel` of a Caffe network.
    pub fn weights(mut self, caffemodel: impl Into<PathBuf>) -> Self {
        self.weights = Some(caffemodel.into());
        self
    }

    /// An input of a UFF model. `shape` leaves out the batch, and is in `order`.
    pub fn input(
        mut self,
        name: impl Into<String>,
        shape: impl Into<Vec<usize>>,
        order: UffInputOrder,
    ) -> Self {
        self.inputs.push((name.into(), shape.into(), order));
        self
    }

    /// An output. A Caffe network needs at least one.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    fn files(&self) -> impl Iterator<Item = (&Path, FileKind)> {
        let weights = self.weights.as_deref().map(|path| (path, FileKind::Caffemodel));
        [(&*self.file, self.kind)].into_iter().chain(weights)
    }

    /// Writes all that decides the network, for the cache's key.
    pub(crate) fn identify(&self, key: &mut impl Write) -> Result<()> {
        for (path, kind) in self.files() {
            let mut hash = || {
                let length = io::copy(&mut File::open(path)?, key)?;
                write!(key, "{kind:?} {length} {:?} {:?}", self.inputs, self.outputs)
            };
            hash().map_err(files::failed("read", path))?;
        }
        Ok(())
    }

    /// These parsers say little about a wrong file, and some right ones make them end the process.
    pub(crate) fn check_files(&self) -> Result<()> {
        for (path, expected) in self.files() {
            let (bytes, path) = (files::read(path)?, path.display());
            let found = FileKind::of(&bytes);
            if found != expected && !matches!(found, FileKind::Text | FileKind::Unknown) {
                return invalid("NvidiaParser", format!("{path} is {found}, not {expected}"));
            }
            let inputs = Vec::from_iter(self.inputs.iter().map(|(name, ..)| name.as_str()));
            let outputs = Vec::from_iter(self.outputs.iter().map(String::as_str));
            if expected == FileKind::Uff
                && let Some(fault) = uff::fatal_to_nvidias_parser(&bytes, &inputs, &outputs)
            {
                let reason =
                    format!("{path} would crash it, since {fault}; use the default parser");
                return invalid("NvidiaParser", reason);
            }
        }
        Ok(())
    }

    pub(crate) fn parse<'a>(&self, network: &'a RawNetwork) -> Result<Parsed<'a>> {
        attempt("parse the model", || {
            network.trt.sys().register_stock_plugins()?;
            let is_uff = self.kind == FileKind::Uff;
            Ok(Parsed {
                _caffe: (!is_uff).then(|| self.parse_caffe(network)).transpose()?,
                _uff: is_uff.then(|| self.parse_uff(network)).transpose()?,
                _network: PhantomData,
            })
        })
    }

    fn parse_caffe(&self, network: &RawNetwork) -> Result<Owned<ICaffeParser>> {
        if !self.inputs.is_empty() {
            return invalid("input", "NVIDIA's Caffe parser takes the inputs from the prototxt");
        }
        if self.outputs.is_empty() {
            return invalid("output", "NVIDIA's Caffe parser needs the name of each output");
        }
        let trt = network.trt.sys();
        let parser = trt.create_caffe_parser()?;
        let (prototxt, weights) =
            (c_path(&self.file)?, self.weights.as_deref().map(c_path).transpose()?);
        let weights = weights.as_ref().map_or(std::ptr::null(), |path| path.as_ptr());
        let float = trt.value("DataType::kFLOAT")?;
        // SAFETY: the parser and the network are live. The parser owns the table of blobs, whose
        // tensors are the network's.
        unsafe {
            let blobs = trt.ICaffeParser_parse(
                parser.as_ptr(),
                prototxt.as_ptr(),
                weights,
                network.as_ptr(),
                float,
            )?;
            accepted(!blobs.is_null())?;
            for name in &self.outputs {
                let tensor = trt
                    .IBlobNameToTensor_find(blobs, c_string("output", name.as_bytes())?.as_ptr())?;
                if tensor.is_null() {
                    return invalid("output", format!("the network has no blob {name:?}"));
                }
                trt.INetworkDefinition_markOutput(network.as_ptr(), tensor)?;
            }
        }
        Ok(parser)
    }

    fn parse_uff(&self, network: &RawNetwork) -> Result<Owned<IUffParser>> {
        if self.weights.is_some() {
            return invalid("weights", "a UFF file holds its own");
        }
        let trt = network.trt.sys();
        let parser = trt.create_uff_parser()?;
        // SAFETY: the parser and the network are live, and the parser copies the names.
        unsafe {
            for (name, shape, order) in &self.inputs {
                let Some(dims) = Dims64::new(shape.iter().copied()) else {
                    return invalid("input", format!("{shape:?} is too large"));
                };
                let order =
                    trt.value(&format!("UffInputOrder::k{}", format!("{order:?}").to_uppercase()))?;
                let name = c_string("input", name.as_bytes())?;
                accepted(trt.IUffParser_registerInput(
                    parser.as_ptr(),
                    name.as_ptr(),
                    &dims,
                    order,
                )?)?;
            }
            for name in &self.outputs {
                accepted(trt.IUffParser_registerOutput(
                    parser.as_ptr(),
                    c_string("output", name.as_bytes())?.as_ptr(),
                )?)?;
            }
            let (file, float) = (c_path(&self.file)?, trt.value("DataType::kFLOAT")?);
            accepted(trt.IUffParser_parse(
                parser.as_ptr(),
                file.as_ptr(),
                network.as_ptr(),
                float,
            )?)?;
        }
        Ok(parser)
    }
}

fn c_string(option: &'static str, text: &[u8]) -> Result<CString> {
    CString::new(text)
        .or_else(|_| invalid(option, format!("\"{}\" holds a zero byte", text.escape_ascii())))
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    c_string("path", path.as_os_str().as_bytes())
}
