//! What is wrong with a network definition, before it is given a file and a line.

use std::fmt;
use std::path::Path;

use crate::{Error, ImportError};

/// Why a Caffe layer or a UFF node cannot be lowered. Make one from a string: the importer adds the
/// file, the line if it has lines, and the name and type.
#[derive(Debug)]
pub struct Fault {
    cause: Cause,
    message: String,
}

#[derive(Debug)]
enum Cause {
    /// The text, at this offset if it is known.
    Text(Option<usize>),
    Option,
    Unsupported(Vec<(String, String)>),
}

impl Fault {
    pub(super) fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { cause: Cause::Text(Some(offset)), message: message.into() }
    }

    pub(super) fn option(message: String) -> Self {
        Self { cause: Cause::Option, message }
    }

    pub(super) fn unsupported(layers: Vec<(String, String)>) -> Self {
        Self { cause: Cause::Unsupported(layers), message: String::new() }
    }

    /// Says what the fault is part of, and puts it there unless it has a more exact place.
    pub(super) fn within(mut self, offset: usize, subject: impl fmt::Display) -> Self {
        if let Cause::Text(place) = &mut self.cause {
            place.get_or_insert(offset);
        }
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(super) fn locate(self, file: &Path, text: &str) -> ImportError {
        let Self { cause, message } = self;
        match cause {
            Cause::Text(Some(offset)) => {
                let (line, column) = position(text, offset);
                ImportError::Text { file: file.into(), line, column, message }
            }
            Cause::Text(None) => ImportError::invalid(file, message),
            Cause::Option => ImportError::option(file, message),
            Cause::Unsupported(layers) => ImportError::Unsupported { file: file.into(), layers },
        }
    }
}

/// The line and the column of an offset, both from 1.
fn position(text: &str, at: usize) -> (usize, usize) {
    let before = &text[..at];
    let breaks = before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
    let line = before.rsplit(['\n', '\r']).next().unwrap_or_default();
    (breaks + 1, line.chars().count() + 1)
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { cause: Cause::Text(None), message }
    }
}

impl From<&str> for Fault {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// Returns a [`Fault`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}
pub(super) use ensure;
