//! Weights that are kept in a file beside the model.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::{Entry, ModelProto, Weight};
use crate::file::folder_of;
use crate::{Error, Result};

const EXTERNAL: Option<i64> = Some(1);
/// Smaller tensors stay in the model: tools read shapes and scales only from there.
const SMALLEST: usize = 1024;
/// Readers that map the file need each tensor to start on a page.
const ALIGNMENT: usize = 4096;

/// Brings all external data into `model`, which was read from `path`. Gives the files it was in.
pub(crate) fn load(model: &mut ModelProto, path: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut files = HashMap::new();
    model.visit_weights(&mut |weight| {
        if weight.data_location == EXTERNAL {
            let data = read(weight, path, &mut files).map_err(|reason| Error::ExternalData {
                tensor: weight.name.clone(),
                location: entry(weight, "location").unwrap_or_default().to_owned(),
                reason,
            })?;
            weight.raw_data = Some(data);
            weight.data_location = None;
            weight.external_data.clear();
        }
        Ok(())
    })?;
    Ok(files.into_keys().collect())
}

fn entry<'a>(weight: &'a Weight, key: &str) -> Option<&'a str> {
    weight.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn read(
    weight: &Weight,
    model: Option<&Path>,
    files: &mut HashMap<PathBuf, Bytes>,
) -> Result<Bytes, String> {
    let model = model.ok_or("which can only be found if the model is loaded from its path")?;
    let path = resolve(model, entry(weight, "location").unwrap_or_default())?;
    if !files.contains_key(&path) {
        files.insert(path.clone(), fs::read(&path).map_err(unreadable)?.into());
    }
    let file = &files[&path];
    let number = |key| {
        let parse = |text: &str| text.parse::<usize>().map_err(|_| format!("with {key} {text:?}"));
        entry(weight, key).map(parse).transpose()
    };
    let start = number("offset")?.unwrap_or(0);
    let length = number("length")?.or(weight.byte_len());
    let end = start.saturating_add(length.unwrap_or(file.len().saturating_sub(start)));
    if end > file.len() {
        return Err(format!("which is too short: it has {} bytes and needs {end}", file.len()));
    }
    Ok(file.slice(start..end))
}

fn unreadable(error: io::Error) -> String {
    format!("which cannot be read: {error}")
}

/// Finds `location`, and makes sure that a model cannot name any file of the machine as a weight.
fn resolve(model: &Path, location: &str) -> Result<PathBuf, String> {
    let outside = || Err("which is outside the model's folder".to_owned());
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(location).components().all(descends) {
        return outside();
    }
    let path = folder_of(model).join(location).canonicalize().map_err(unreadable)?;
    // Download caches link the model and its data alike into one store.
    let store = model.canonicalize().map(|target| folder_of(&target).to_owned());
    let mut folders = folder_of(model).canonicalize().into_iter().chain(store);
    if !folders.any(|folder| path.starts_with(folder)) {
        return outside();
    }
    if path.is_file() { Ok(path) } else { Err("which is not a file".to_owned()) }
}

/// The contents of a data file: each piece, and the offset at which it starts.
pub(crate) struct DataFile(Vec<(usize, Bytes)>);

impl DataFile {
    /// Moves the large weights out of `model`, which then refers to a file named `location`.
    pub(crate) fn extract(model: &mut ModelProto, location: &str) -> Result<Self> {
        let (mut pieces, mut end) = (Vec::new(), 0_usize);
        model.visit_weights(&mut |weight| {
            if weight.byte_len().is_none_or(|length| length < SMALLEST) {
                return Ok(());
            }
            let (data, offset) = (weight.data()?, end.next_multiple_of(ALIGNMENT));
            end = offset + data.len();
            weight.set_data(weight.data_type(), None);
            weight.data_location = EXTERNAL;
            let values = [location.to_owned(), offset.to_string(), data.len().to_string()];
            for (key, value) in ["location", "offset", "length"].into_iter().zip(values) {
                weight.external_data.push(Entry { key: key.to_owned(), value, ..Entry::default() });
            }
            pieces.push((offset, data));
            Ok(())
        })?;
        Ok(Self(pieces))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn write(&self, writer: &mut impl Write) -> io::Result<()> {
        let mut end = 0;
        for (offset, data) in &self.0 {
            writer.write_all(&[0; ALIGNMENT][..offset - end])?;
            writer.write_all(data)?;
            end = offset + data.len();
        }
        Ok(())
    }
}
