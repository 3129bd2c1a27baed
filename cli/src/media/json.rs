//! A file of JSON lines, or standard output.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use super::input::is_dash;
use crate::destination::folder_of;

pub struct JsonLines {
    path: PathBuf,
    /// Whether the frames can be read again, so that a failed run is to leave the file as it was.
    is_repeatable: bool,
    /// Opened for the first line, so that a run that fails early leaves an old file alone.
    writer: Option<Box<dyn Write>>,
    /// The temporary file that replaces an old one if the run succeeds.
    draft: Option<TempPath>,
}

impl JsonLines {
    pub fn new(path: &Path, is_repeatable: bool) -> Self {
        JsonLines { path: path.to_owned(), is_repeatable, writer: None, draft: None }
    }

    fn open(&mut self) -> io::Result<Box<dyn Write>> {
        Ok(if is_dash(&self.path) {
            Box::new(io::stdout())
        } else if self.is_repeatable && self.path.is_file() && !self.path.is_symlink() {
            let (file, draft) =
                NamedTempFile::with_prefix_in(".nvinfer-", folder_of(&self.path))?.into_parts();
            file.set_permissions(self.path.metadata()?.permissions())?;
            self.draft = Some(draft);
            Box::new(file)
        } else {
            Box::new(File::create(&self.path)?)
        })
    }

    pub fn write(&mut self, record: &Value) -> Result<()> {
        let writer = self.writer.take().map_or_else(|| self.open(), Ok);
        let line = format!("{record}\n");
        let written = writer.and_then(|it| self.writer.insert(it).write_all(line.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(self, has_failed: bool) -> Result<()> {
        let JsonLines { path, is_repeatable, writer, draft } = self;
        let is_ours = writer.is_some() && !is_dash(&path) && path.is_file() && !path.is_symlink();
        match draft {
            Some(draft) if !has_failed => draft.persist(&path).map_err(io::Error::from),
            None if has_failed && is_repeatable && is_ours => fs::remove_file(&path),
            _ => Ok(()),
        }
        .with_context(|| format!("cannot write {}", path.display()))
    }
}
