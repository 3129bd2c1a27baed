//! Filling a network through NVIDIA's ONNX parser.

use std::marker::PhantomData;

use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{IParser, Owned, watch};

use super::compile::Network;
use super::nvidia_parser::c_path;
use crate::error::attempt;
use crate::{Error, Model, ParserError, Result, files};

/// The parser, which owns the network's weights, and what it read them from.
pub(super) struct Parsed<'a> {
    _parser: Owned<IParser>,
    _bytes: Option<Vec<u8>>,
    _folder: Option<tempfile::TempDir>,
    _network: PhantomData<&'a Network>,
}

pub(super) fn parse<'a>(network: &'a Network, model: &Model) -> Result<Parsed<'a>> {
    let trt = network.trt.sys();
    let (mut bytes, mut folder) = (None, None);
    let parser = attempt("create the ONNX parser", || {
        // SAFETY: the result borrows the network, and the caller keeps it until the build is over.
        Ok(unsafe { trt.create_onnx_parser(network.as_ptr())? })
    })?;
    let (parsed, logged) = watch(|| -> Result<bool> {
        match model.to_onnx_bytes() {
            Ok(onnx) => {
                let onnx = bytes.insert(onnx);
                // SAFETY: the parser is live, and the bytes outlive it.
                Ok(unsafe {
                    trt.IParser_parse(parser.as_ptr(), onnx.as_ptr(), onnx.len(), std::ptr::null())?
                })
            }
            // Only a file can refer to external data.
            Err(nvinfer_model::Error::TooLarge { .. }) => {
                let made = tempfile::tempdir()
                    .map_err(files::failed("write to", &std::env::temp_dir()))?;
                let path = folder.insert(made).path().join("model.onnx");
                model.save(&path)?;
                let verbosity = trt.value("Severity::kWARNING")?;
                // SAFETY: the parser is live, and the files outlive it.
                Ok(unsafe {
                    trt.IParser_parseFromFile(parser.as_ptr(), c_path(&path)?.as_ptr(), verbosity)?
                })
            }
            Err(error) => Err(error.into()),
        }
    });
    if !parsed? {
        let errors = complaints(network, &parser, model)?;
        return Err(match errors[..] {
            [] => Error::TensorRt { action: "parse the model", messages: logged },
            _ => Error::Parse { errors },
        });
    }
    Ok(Parsed { _parser: parser, _bytes: bytes, _folder: folder, _network: PhantomData })
}

fn complaints(
    network: &Network,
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
