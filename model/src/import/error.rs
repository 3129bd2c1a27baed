//! Why a file could not be imported.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::FileKind;

/// Why a Caffe or UFF file could not be imported, or why a file is no model at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The file is of another kind than was needed.
    #[error("{} is {found}, not {expected}{}", file.display(), after_colon(*advice))]
    #[non_exhaustive]
    WrongFile {
        /// The file.
        file: PathBuf,
        /// What it is.
        found: FileKind,
        /// What was needed, in words.
        expected: &'static str,
        /// What to do about it.
        advice: Option<&'static str>,
    },

    /// The file ends in the middle of its content.
    #[error(
        "{} is truncated: at least {missing} more bytes should follow its {length}; \
         download or copy it again",
        file.display()
    )]
    #[non_exhaustive]
    Truncated {
        /// The file.
        file: PathBuf,
        /// Its length in bytes.
        length: u64,
        /// How many bytes its last field lacks.
        missing: u64,
    },

    /// A place in a text file is wrong: its syntax, a field, or the layer that starts there.
    #[error("{}:{line}:{column}: {message}", file.display())]
    #[non_exhaustive]
    Text {
        /// The file.
        file: PathBuf,
        /// The line, from 1.
        line: usize,
        /// The character in that line, from 1.
        column: usize,
        /// What is wrong there.
        message: String,
    },

    /// The outputs depend on layers that have no built-in or registered lowering.
    #[error("{} has unsupported layers: {}", file.display(), by_type(layers))]
    #[non_exhaustive]
    Unsupported {
        /// The file.
        file: PathBuf,
        /// The name and the type of each.
        layers: Vec<(String, String)>,
    },

    /// The file is damaged, contradicts itself or passes a limit.
    #[error("{}: {message}", file.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        message: String,
    },

    /// An option does not fit the file.
    #[error("{}: {message}", file.display())]
    #[non_exhaustive]
    Option {
        /// The file.
        file: PathBuf,
        /// Which option, and why.
        message: String,
    },
}

impl ImportError {
    pub(crate) fn wrong_file(file: &Path, found: FileKind, expected: &'static str) -> Self {
        Self::WrongFile { file: file.into(), found, expected, advice: found.advice() }
    }

    pub(crate) fn invalid(file: &Path, message: impl Into<String>) -> Self {
        Self::Invalid { file: file.into(), message: message.into() }
    }

    pub(crate) fn option(file: &Path, message: impl Into<String>) -> Self {
        Self::Option { file: file.into(), message: message.into() }
    }
}

fn after_colon(text: Option<&str>) -> String {
    text.map(|text| format!(": {text}")).unwrap_or_default()
}

/// `type "BN" ("bn0", "bn1"), type "Upsample" ("up")`.
fn by_type(layers: &[(String, String)]) -> String {
    let mut sorted: Vec<_> = layers.iter().collect();
    sorted.sort_by_key(|(_, kind)| kind);
    let mut text = String::new();
    for group in sorted.chunk_by(|a, b| a.1 == b.1) {
        let names: Vec<_> = group.iter().map(|(name, _)| format!("{name:?}")).collect();
        let comma = if text.is_empty() { "" } else { ", " };
        let _ = write!(text, "{comma}type {:?} ({})", group[0].1, names.join(", "));
    }
    text
}
