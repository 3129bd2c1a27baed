//! A profile's files.

use std::path::Path;

use super::{Profile, html, trace};
use crate::error::{Error, Result};
use crate::files;

/// The version of the JSON's format. Fields may be added within it; readers skip unknown ones.
pub(super) const FORMAT: u32 = 1;

/// What a [`Profile`] can be written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// All of it, for scripts and for [`Profile::open`].
    Json,
    /// A trace in Chrome's JSON format, which ui.perfetto.dev opens.
    Trace,
    /// One page with charts, which needs no other file and runs no script.
    Html,
}

impl Profile {
    /// Reads a profile that was saved as [`Format::Json`]. Shares, rates and findings are worked
    /// out anew from its measurements.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        parse(&decode(&files::read(path)?)).map_err(|reason| Error::File {
            path: path.to_owned(),
            expected: "a profile",
            reason,
        })
    }

    /// The contents of its file.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Json => serde_json::to_string_pretty(self).expect("its keys are text") + "\n",
            Format::Trace => trace::render(self),
            Format::Html => html::render(self),
        }
    }

    /// Writes a file, which appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>, format: Format) -> Result<()> {
        files::write(path.as_ref(), self.render(format).as_bytes())
    }
}

/// PowerShell writes what it redirects as UTF-16, and some editors add a byte-order mark.
fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn parse(text: &str) -> Result<Profile, String> {
    let value: serde_json::Value =
        serde_json::from_str(text).map_err(|error| format!("it is not whole JSON: {error}"))?;
    let version = &value["nvinfer_profile"];
    match version.as_u64() {
        Some(format) if format > FORMAT.into() => {
            return Err(format!(
                "it has format {format}, from a newer nvinfer; this one reads {FORMAT}"
            ));
        }
        Some(_) => {}
        None if !version.is_null() => {
            return Err(format!("its format, {version}, is not a whole number"));
        }
        None => {
            return Err(
                "it has no version in \"nvinfer_profile\", as those of `trt profile --json` do"
                    .into(),
            );
        }
    }
    // From the text again, so that an error has its line.
    let mut profile: Profile = serde_json::from_str(text).map_err(|error| error.to_string())?;
    profile.derive();
    Ok(profile)
}
