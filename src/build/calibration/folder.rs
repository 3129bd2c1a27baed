//! A folder of calibration data, in which each file is a batch.

use std::path::{Path, PathBuf};

use nvinfer_model::TensorInfo;
use sha2::{Digest, Sha256};

use super::data::{Data, Given, Labelled, Stream};
use super::{Calibration, Source, unusable};
use crate::error::Result;
use crate::files;
#[cfg(feature = "vision")]
use crate::image::{Image, Preprocess};

#[derive(Clone)]
pub(super) struct Folder {
    pub path: PathBuf,
    pub contents: Contents,
}

#[derive(Clone)]
pub(super) enum Contents {
    #[cfg(feature = "npy")]
    Arrays,
    #[cfg(feature = "vision")]
    Pictures(Preprocess),
}

impl Calibration {
    /// The files that it reads from its folder of pictures or arrays, in order. Other sources give none.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        match &self.source {
            Source::Data(Data::Folder(folder)) => Ok(folder.list()?.0),
            _ => Ok(Vec::new()),
        }
    }
}

impl Folder {
    /// Its files, and what messages call them.
    fn list(&self) -> Result<(Vec<PathBuf>, &'static str)> {
        Ok(match self.contents {
            #[cfg(feature = "npy")]
            Contents::Arrays => {
                let is_array =
                    |file: &Path| has_extension(file, "npy") || has_extension(file, "npz");
                (files::list(&self.path, is_array)?, ".npy or .npz files")
            }
            #[cfg(feature = "vision")]
            Contents::Pictures(_) => (Image::list(&self.path)?, "pictures"),
        })
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let (files, kind) = self.list()?;
        if files.is_empty() {
            return unusable(format!(
                "the data set is empty: {} has no {kind}",
                self.path.display()
            ));
        }
        Ok(files)
    }

    pub fn read(&self, inputs: &[TensorInfo]) -> Result<Stream<Result<Labelled>>> {
        let (contents, inputs) = (self.contents.clone(), inputs.to_vec());
        Ok(Box::new(
            self.files()?
                .into_iter()
                .map(move |file| Ok((file.display().to_string(), contents.read(&file, &inputs)?))),
        ))
    }

    /// The folder's place and its files' names and dates are no part of this.
    pub fn identify(&self, key: &mut Sha256) -> Result<()> {
        match &self.contents {
            #[cfg(feature = "npy")]
            Contents::Arrays => {}
            #[cfg(feature = "vision")]
            Contents::Pictures(preprocess) => {
                key.update(format!("{preprocess:?}"));
                preprocess.mean_image.iter().for_each(|mean| key.update(mean.as_bytes()));
            }
        }
        for file in self.files()? {
            key.update(Sha256::digest(files::read(&file)?));
        }
        Ok(())
    }
}

impl Contents {
    fn read(&self, file: &Path, inputs: &[TensorInfo]) -> Result<Given> {
        match (self, inputs) {
            #[cfg(feature = "npy")]
            (Contents::Arrays, _) => read_arrays(file, inputs),
            #[cfg(feature = "vision")]
            (Contents::Pictures(preprocess), [input]) => {
                Ok(vec![(None, preprocess.apply([&Image::open(file)?], input)?)])
            }
            #[cfg(feature = "vision")]
            (Contents::Pictures(_), _) => {
                unusable(format!("pictures feed one input, and the model has {}", inputs.len()))
            }
        }
    }
}

#[cfg(feature = "npy")]
fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// An archive may hold other arrays too, such as labels.
#[cfg(feature = "npy")]
fn read_arrays(file: &Path, inputs: &[TensorInfo]) -> Result<Given> {
    use nvinfer_model::npy;
    if has_extension(file, "npy") {
        return Ok(vec![(None, npy::read(file)?)]);
    }
    let arrays = npy::read_npz_for(file, inputs)?;
    if let ([_], [(_, only)]) = (inputs, &arrays[..]) {
        return Ok(vec![(None, only.clone())]);
    }
    let matched = inputs.iter().map(TensorInfo::name).filter_map(|input| {
        let named = |name: &str| name == input || name.strip_prefix("in/") == Some(input);
        let (_, tensor) = arrays.iter().find(|(name, _)| named(name))?;
        Some((Some(input.to_owned()), tensor.clone()))
    });
    Ok(matched.collect())
}
