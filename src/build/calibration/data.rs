//! Where calibration data comes from. It is read anew for each use, one batch at a time.

use std::fmt;
use std::sync::Arc;

use nvinfer_model::{Tensor, TensorInfo};
use sha2::{Digest, Sha256};

#[cfg(any(feature = "npy", feature = "vision"))]
use super::folder::Folder;
use super::unusable;
use crate::error::Result;

/// A tensor for each of a network's inputs, holding any number of samples along the first axis.
///
/// It comes, through `From`, from a [`Tensor`] for the only input, from an array or `Vec` of names
/// and tensors, or from a `Result` of those, whose error then ends the calibration.
#[derive(Clone, Debug)]
pub struct Batch(Result<Given, String>);

/// Tensors, each with its input's name, unless that is the only one.
pub(super) type Given = Vec<(Option<String>, Tensor)>;

impl From<Tensor> for Batch {
    fn from(tensor: Tensor) -> Self {
        Batch(Ok(vec![(None, tensor)]))
    }
}

impl<S: Into<String>> From<Vec<(S, Tensor)>> for Batch {
    fn from(named: Vec<(S, Tensor)>) -> Self {
        Batch(Ok(named.into_iter().map(|(name, tensor)| (Some(name.into()), tensor)).collect()))
    }
}

impl<S: Into<String>, const N: usize> From<[(S, Tensor); N]> for Batch {
    fn from(named: [(S, Tensor); N]) -> Self {
        Vec::from(named).into()
    }
}

impl<T: Into<Batch>, E: fmt::Display> From<Result<T, E>> for Batch {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Batch(Err(format!("{error:#}"))), Into::into)
    }
}

pub(super) type Stream<T> = Box<dyn Iterator<Item = T> + Send>;

/// A batch, and what messages call it.
pub(super) type Labelled = (String, Given);

#[derive(Clone)]
pub(super) enum Data {
    Batches(Arc<dyn Fn() -> Stream<Batch> + Send + Sync>),
    #[cfg(any(feature = "npy", feature = "vision"))]
    Folder(Box<Folder>),
}

impl Data {
    /// Starts from the first batch. Pictures are given the sizes of `inputs`.
    #[cfg_attr(not(any(feature = "npy", feature = "vision")), allow(unused_variables))]
    pub fn read(&self, inputs: &[TensorInfo]) -> Result<Stream<Result<Labelled>>> {
        match self {
            Data::Batches(start) => {
                Ok(Box::new(start().zip(1_u64..).map(|(batch, number)| match batch.0 {
                    Ok(given) => Ok((format!("batch {number}"), given)),
                    Err(error) => unusable(format!("batch {number} could not be had: {error}")),
                })))
            }
            #[cfg(any(feature = "npy", feature = "vision"))]
            Data::Folder(folder) => folder.read(inputs),
        }
    }

    /// Writes all that decides the batches, for the engine cache's key.
    pub fn identify(&self, key: &mut Sha256) -> Result<()> {
        #[cfg(any(feature = "npy", feature = "vision"))]
        if let Data::Folder(folder) = self {
            return folder.identify(key);
        }
        for batch in self.read(&[])? {
            let (label, given) = batch?;
            for (name, tensor) in given {
                key.update(format!("{label} {name:?} {} {:?}", tensor.data_type(), tensor.shape()));
                key.update(tensor.as_bytes());
            }
        }
        Ok(())
    }
}
