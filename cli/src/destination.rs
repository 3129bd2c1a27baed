//! Checks on an output path, made before any long work.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::failure::usage;

/// Fails unless a file can be written at `output` without losing one of `inputs`.
pub fn check(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    if let Some(input) = inputs.iter().find(|input| same_file(input, output)) {
        let (output, input) = (output.display(), input.display());
        return usage(format!("writing {output} would replace the input {input}; change -o"));
    }
    let cannot = || format!("cannot write {}", output.display());
    let is_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!is_folder, "{}: it names a folder", cannot());
    ensure!(output.is_file() || !output.exists(), "{}: it is not a regular file", cannot());
    tempfile::tempfile_in(folder_of(output)).map(drop).with_context(cannot)
}

/// `path` with `suffix` after its extension.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// Whether two paths lead to one file, by any spelling or link, or will once it is written.
pub fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let same = |a: &Path, b: &Path| identity(a).is_some_and(|a| Some(a) == identity(b));
    same(a, b) || (a.file_name() == b.file_name() && same(folder_of(a), folder_of(b)))
}
