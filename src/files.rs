//! Reading files, and writing them so that no part of one is ever seen.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nvinfer_model::file::Staged;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Io { action, path: path.to_owned(), error }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(failed("read", path))
}

/// A JSON file, which an editor on Windows may have given a byte-order mark.
#[cfg(feature = "vision")]
pub(crate) fn read_json<T: serde::de::DeserializeOwned>(
    path: &Path,
    bad: impl Fn(String) -> Error,
) -> Result<T> {
    let bytes = read(path)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map_err(|error| bad(error.to_string()))
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(failed("read", path)),
    }
}

/// The `wanted` files in `folder` and its subfolders, sorted. Links are followed, and hidden files
/// and folders are left out.
#[cfg(any(all(feature = "model", feature = "npy"), feature = "vision"))]
pub(crate) fn list(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder).map_err(failed("list", folder))?;
    let walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    let is_shown = |path: &Path| {
        !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| is_shown(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => files.push(entry.into_path()),
            Err(error) => match error.path() {
                // A broken link, which whoever reads it reports.
                Some(path) if !path.is_dir() => files.push(path.to_owned()),
                _ => log::warn!("a folder is left out: {error}"),
            },
        }
    }
    files.retain(|file| is_shown(file) && wanted(file));
    Ok(files)
}

fn own(error: nvinfer_model::Error) -> Error {
    match error {
        nvinfer_model::Error::Write { path, error, .. } => {
            Error::Io { action: "write", path, error }
        }
        error => error.into(),
    }
}

/// Writes `bytes` under a temporary name, and returns the step that gives them the name `path`.
pub(crate) fn stage(path: &Path, bytes: &[u8]) -> Result<impl FnOnce() -> Result<()> + use<>> {
    let staged = Staged::write(path, |file| file.write_all(bytes)).map_err(own)?;
    Ok(move || staged.commit().map_err(own))
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    stage(path, bytes)?()
}

/// `path` with `suffix` after its extension.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
