//! Filling a network through NVIDIA's ONNX parser.

use std::ffi::CStr;
use std::ptr::null;

use nvinfer_model::Model;
use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{IParser, Owned, watch};

use super::RawNetwork;
use super::nvidia_parser::c_path;
use crate::error::{Error, ParserError, Result};
use crate::trt::attempt;
use crate::{files, plugin};

/// The parser, which owns the network's weights, and what it read them from.
pub(crate) struct Parsed<'a> {
    parser: Owned<IParser>,
    bytes: Option<Vec<u8>>,
    folder: Option<tempfile::TempDir>,
    network: &'a RawNetwork,
    is_whole: bool,
}

pub(crate) fn parse<'a>(network: &'a RawNetwork, model: &Model) -> Result<Parsed<'a>> {
    let mut parsed = Parsed::new(network)?;
    parsed.parse(model).map(|()| parsed)
}

impl<'a> Parsed<'a> {
    pub fn new(network: &'a RawNetwork) -> Result<Self> {
        let parser = attempt("create the ONNX parser", || {
            // SAFETY: the result borrows the network, and the caller keeps it until the build is over.
            Ok(unsafe { network.trt.sys().create_onnx_parser(network.as_ptr())? })
        })?;
        Ok(Parsed { parser, bytes: None, folder: None, network, is_whole: false })
    }

    /// Whether the network holds all of the model.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// To be called once.
    pub fn parse(&mut self, model: &Model) -> Result<()> {
        let Parsed { parser, bytes, folder, network, is_whole } = self;
        let trt = network.trt.sys();
        let (parsed, logged) = watch(|| -> Result<bool> {
            let (onnx, path) = match model.to_onnx_bytes() {
                // The weights go to a file of their own, which the parser finds beside `path`.
                Err(nvinfer_model::Error::TooLarge { .. }) => {
                    let made = tempfile::tempdir()
                        .map_err(files::failed("write to", &std::env::temp_dir()))?;
                    let path = folder.insert(made).path().join("model.onnx");
                    model.save(&path)?;
                    (files::read(&path)?, Some(c_path(&path)?))
                }
                onnx => (onnx?, None),
            };
            let (onnx, path) = (bytes.insert(onnx), path.as_deref().map_or(null(), CStr::as_ptr));
            // SAFETY: the parser is live, and the bytes and the files outlive it.
            Ok(unsafe { trt.IParser_parse(parser.as_ptr(), onnx.as_ptr(), onnx.len(), path)? })
        });
        if !parsed? || logged.failure.is_some() {
            let mut errors = complaints(network, parser, model)?;
            plugin::build::explain_parse(network.trt, &mut errors);
            if let (Some(first), Some(cause)) = (errors.first_mut(), logged.failure) {
                first.message += &format!(" ({cause})");
            }
            return Err(match errors[..] {
                [] => Error::TensorRt { action: "parse the model", messages: logged.errors },
                _ => Error::Parse { errors },
            });
        }
        *is_whole = true;
        Ok(())
    }
}

fn complaints(
    network: &RawNetwork,
    parser: &Owned<IParser>,
    model: &Model,
) -> Result<Vec<ParserError>> {
    let (trt, parser) = (network.trt.sys(), parser.as_ptr());
    let mut errors = Vec::new();
    // SAFETY: the parser is live, and owns an error at each index below its count.
    unsafe {
        for index in 0..trt.IParser_getNbErrors(parser)? {
            let error = trt.IParser_getError(parser, index)?;
            let code = trt.table().enumerator("ErrorCode", trt.IParserError_code(error)?);
            let node = usize::try_from(trt.IParserError_node(error)?).ok();
            let node = node.and_then(|index| model.operations().nth(index));
            errors.push(ParserError {
                code: code.unwrap_or("unknown").to_owned(),
                node: node.map(|(name, operation)| (name.to_owned(), operation.to_owned())),
                message: copy_string(trt.IParserError_desc(error)?)?
                    .to_string_lossy()
                    .trim()
                    .to_owned(),
            });
        }
    }
    Ok(errors)
}
