//! A set of layers to keep in FP32, and its file.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;

const FORMAT: u64 = 1;

/// What a model needs to be accurate in a low precision. A check finds it, and
/// [`Builder::with_fix`](crate::Builder::with_fix) applies it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fix {
    nvinfer_fix: u64,
    keep_fp32: BTreeSet<String>,
    #[serde(default = "allowed")]
    tf32: bool,
}

fn allowed() -> bool {
    true
}

impl Fix {
    #[cfg(feature = "reference")]
    pub(crate) fn new(keep_fp32: BTreeSet<String>, tf32: bool) -> Self {
        Fix { nvinfer_fix: FORMAT, keep_fp32, tf32 }
    }

    /// Reads a file that [`save`](Self::save) wrote, or that was written by hand.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let wrong = |reason| Error::File { path: path.to_owned(), expected: "a fix", reason };
        Fix::parse(&files::read(path)?).map_err(wrong)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = match bytes {
            // Windows PowerShell redirects to UTF-16.
            [0xff, 0xfe, rest @ ..] => {
                let units = rest.as_chunks().0.iter().copied().map(u16::from_le_bytes);
                char::decode_utf16(units).collect::<Result<String, _>>().ok()
            }
            _ => String::from_utf8(bytes.to_vec()).ok(),
        };
        let text = text.ok_or("it is not text in UTF-8")?;
        let text = text.trim_start_matches('\u{feff}');
        let value: serde_json::Value = serde_json::from_str(text).map_err(|it| it.to_string())?;
        match value["nvinfer_fix"].as_u64() {
            Some(FORMAT) => serde_json::from_str(text).map_err(|error| error.to_string()),
            Some(format) if format > FORMAT => Err(format!(
                "it has format {format}, from a newer nvinfer; this one reads {FORMAT}"
            )),
            _ => Err(format!("it lacks \"nvinfer_fix\": {FORMAT}")),
        }
    }

    /// Writes it as JSON. The file appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let json = serde_json::to_string_pretty(self).expect("names always serialise") + "\n";
        files::write(path.as_ref(), json.as_bytes())
    }

    /// The layers to keep in FP32, by their names in the source model.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.keep_fp32.iter().map(String::as_str)
    }

    /// Whether TF32 may stay on. It rounds as FP16 does, so it only suits layers that need range.
    pub fn allows_tf32(&self) -> bool {
        self.tf32
    }
}
