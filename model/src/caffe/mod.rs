//! Caffe's mean files, and layer types of your own.
//!
//! Networks are loaded with [`Model::caffe`] or [`Model::open_with`]. A layer type that the
//! importer does not know is lowered by a closure given to [`ImportOptions::caffe_layer`].

mod blobs;
mod dims;
mod fault;
mod feeds;
mod fill;
mod layer;
mod layers;
mod lower;
mod net;
mod parameters;
mod plan;
mod text;
mod weights;

use std::path::Path;

pub use self::fault::Fault;
pub(crate) use self::layer::CustomLayers;
pub use self::layer::{Blob, Layer};
pub use self::parameters::Parameters;
use crate::import::limits::MAX_TEXT_BYTES;
use crate::import::{Source, Weights, encoding};
use crate::{DataType, FileKind, ImportError, ImportOptions, Model, Result, Tensor};

impl Model {
    /// Loads a Caffe network and its trained weights.
    ///
    /// [`open_with`](Self::open_with) also takes input shapes, outputs and custom layers.
    pub fn caffe(prototxt: impl AsRef<Path>, caffemodel: impl AsRef<Path>) -> Result<Self> {
        let options = ImportOptions::new().weights(caffemodel.as_ref());
        import(&Source::read(prototxt.as_ref())?, &options)
    }
}

/// Reads a `.binaryproto` file, usually a mean image, as `f32` in the shape that it states.
pub fn read_binaryproto(path: impl AsRef<Path>) -> Result<Tensor> {
    binaryproto(&Source::read(path.as_ref())?)
}

/// Like [`read_binaryproto`], for the contents of a file.
pub fn binaryproto_from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Tensor> {
    binaryproto(&Source::new("<binaryproto>", bytes.into().into()))
}

fn binaryproto(source: &Source) -> Result<Tensor> {
    if source.kind != FileKind::Binaryproto {
        let expected = "a Caffe mean file (.binaryproto)";
        return Err(ImportError::wrong_file(&source.path, source.kind, expected).into());
    }
    source.check_framing()?;
    let blob = blobs::Stored::decode(&source.bytes)
        .map_err(|why| ImportError::invalid(&source.path, format!("the blob {why}")))?;
    Tensor::from_bytes(DataType::F32, blob.shape, &blob.data)
}

pub(crate) fn import(prototxt: &Source, options: &ImportOptions) -> Result<Model> {
    let caffemodel = match &options.weights {
        Some(Weights::File(path)) => Some(Source::read(path)?),
        Some(Weights::Memory(bytes)) => Some(Source::new("<weights>", bytes.clone())),
        None => None,
    };
    check_kinds(prototxt, caffemodel.as_ref())?;
    if prototxt.bytes.len() > MAX_TEXT_BYTES {
        let message = format!("it is over the limit of {} MiB of text", MAX_TEXT_BYTES >> 20);
        return Err(ImportError::invalid(&prototxt.path, message).into());
    }

    let text = encoding::decode(&prototxt.bytes);
    let locate = |fault: Fault| fault.locate(&prototxt.path, &text);
    let fields = text::parse(&text).map_err(locate)?;
    let net = net::Net::read(text::Fields::new(&fields)).map_err(locate)?;
    let plan = plan::Plan::new(&net, options).map_err(locate)?;
    let store = weights::Store::new(caffemodel.as_ref(), &net, options.random_weights)?;
    Ok(lower::lower(&plan, store, &options.caffe_layers).map_err(locate)?)
}

fn check_kinds(prototxt: &Source, caffemodel: Option<&Source>) -> Result<(), ImportError> {
    let swapped = prototxt.kind == FileKind::Caffemodel
        && caffemodel.is_some_and(|other| other.kind == FileKind::Prototxt);
    // Text of no known kind goes to the parser, whose error has a line and a column.
    if !matches!(prototxt.kind, FileKind::Prototxt | FileKind::Text) {
        let advice = match prototxt.kind {
            _ if swapped => Some("the two files are swapped"),
            FileKind::Caffemodel => {
                Some("give the .prototxt as the model, and this as its weights")
            }
            other => other.advice(),
        };
        let (file, found) = (prototxt.path.clone(), prototxt.kind);
        let expected = "a Caffe network definition (.prototxt)";
        return Err(ImportError::WrongFile { file, found, expected, advice });
    }
    match caffemodel.filter(|source| source.kind != FileKind::Caffemodel) {
        Some(Source { path, kind, .. }) => {
            Err(ImportError::wrong_file(path, *kind, "a Caffe weights file (.caffemodel)"))
        }
        None => Ok(()),
    }
}
