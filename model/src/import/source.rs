//! A file in memory, with the name that errors give it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::limits::MAX_FILE_BYTES;
use super::{FileKind, ImportError};
use crate::wire::{self, WireError};
use crate::{Error, Result};

/// A whole file. Weights are slices of `bytes`, so that importing copies none of them.
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Bytes,
    pub(crate) kind: FileKind,
}

impl Source {
    pub(crate) fn new(path: impl Into<PathBuf>, bytes: Bytes) -> Self {
        Self { path: path.into(), kind: FileKind::of(&bytes), bytes }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || -> io::Result<Option<Vec<u8>>> {
            let file = File::open(path)?;
            let length = file.metadata()?.len();
            if length > MAX_FILE_BYTES {
                return Ok(None);
            }
            // A pipe states no length, so the limit also holds while reading.
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(length as usize)?;
            file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= MAX_FILE_BYTES))
        };
        let bytes = read().map_err(|error| Error::Read { path: path.to_owned(), error })?;
        let too_long = || ImportError::invalid(path, "it is over the limit of 2 GiB for one file");
        Ok(Self::new(path, bytes.ok_or_else(too_long)?.into()))
    }

    /// Checks that the outermost fields of a protocol buffer fill the file exactly.
    pub(crate) fn check_framing(&self) -> Result<(), ImportError> {
        wire::fields(&self.bytes).find_map(Result::err).map_or(Ok(()), |e| Err(self.damaged(e)))
    }

    /// The error for a file whose outermost fields cannot be walked.
    pub(crate) fn damaged(&self, error: WireError) -> ImportError {
        match error {
            WireError::Truncated { missing, .. } => {
                let (file, length) = (self.path.clone(), self.bytes.len() as u64);
                ImportError::Truncated { file, length, missing }
            }
            WireError::Malformed => ImportError::invalid(
                &self.path,
                "it is damaged: it stops being a protocol buffer part of the way through",
            ),
        }
    }
}
