//! Opening a model of any format, and what the importers share.

pub(crate) mod encoding;
mod error;
pub(crate) mod limits;
mod options;
mod sniff;
mod source;

use std::path::Path;

pub use self::error::ImportError;
pub(crate) use self::options::Weights;
pub use self::options::{ImportOptions, UffOrder};
pub use self::sniff::FileKind;
pub(crate) use self::source::Source;
use crate::{Model, Result};

impl Model {
    /// Loads an ONNX, Caffe or UFF file, telling which by its content.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &ImportOptions::new())
    }

    /// Loads an ONNX, Caffe or UFF file with options.
    ///
    /// ```no_run
    /// use nvinfer_model::{ImportOptions, Model};
    ///
    /// let options = ImportOptions::new().weights("pose.caffemodel").input("image", [1, 3, 368, 656]);
    /// let model = Model::open_with("pose_deploy.prototxt", &options)?;
    /// # Ok::<(), nvinfer_model::Error>(())
    /// ```
    pub fn open_with(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Self> {
        let path = path.as_ref();
        import(&Source::read(path)?, Some(path), options)
    }

    /// Like [`open_with`](Self::open_with), for the contents of a file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>, options: &ImportOptions) -> Result<Self> {
        import(&Source::new("<model>", bytes.into().into()), None, options)
    }
}

fn import(source: &Source, on_disk: Option<&Path>, options: &ImportOptions) -> Result<Model> {
    let Source { path, kind, .. } = source;
    let refuse = |option: Option<&str>| match option {
        Some(option) => Err(ImportError::option(path, format!("{kind} does not take {option}"))),
        None => options.check().map_err(|message| ImportError::option(path, message)),
    };
    match kind {
        FileKind::Onnx => {
            refuse(options.caffe_only().or(options.uff_only()))?;
            onnx(source, on_disk, options)
        }
        FileKind::Uff => {
            refuse(options.caffe_only())?;
            crate::uff::import(source, options)
        }
        FileKind::Prototxt | FileKind::Caffemodel => {
            refuse(options.uff_only())?;
            crate::caffe::import(source, options)
        }
        // With Caffe's options, this is a definition that is broken before its first layer.
        FileKind::Text if options.caffe_only().is_some() => {
            refuse(options.uff_only())?;
            crate::caffe::import(source, options)
        }
        _ => Err(ImportError::wrong_file(path, *kind, "an ONNX, Caffe or UFF model").into()),
    }
}

fn onnx(source: &Source, on_disk: Option<&Path>, options: &ImportOptions) -> Result<Model> {
    let mut model = Model::decode(source.bytes.clone(), on_disk)?;
    // Shapes are checked last, against only the part of the graph that is wanted.
    if !options.outputs.is_empty() {
        model.select_outputs(&options.outputs.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    model.set_input_shapes(options.inputs.iter().map(|(name, shape)| (&**name, &**shape)))?;
    Ok(model)
}
