//! The builder's options as a plan records them.
//!
//! A file has them as text, by the names of the methods that set them. This is the only place that
//! reads or writes those of them which decide anything later.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

type Text = BTreeMap<String, String>;

/// A `Precision` without its calibration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PrecisionKind {
    Fp32,
    Fp16,
    Bf16,
    Int8,
}

impl PrecisionKind {
    const ALL: [Self; 4] = [Self::Fp32, Self::Fp16, Self::Bf16, Self::Int8];

    pub fn name(self) -> &'static str {
        ["fp32", "fp16", "bf16", "int8"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Text", into = "Text")]
pub(crate) struct RecordedOptions {
    pub precision: Option<PrecisionKind>,
    pub tf32: Option<bool>,
    pub debug_sync: Option<bool>,
    pub max_batch_size: Option<usize>,
    /// Only where there are several.
    pub profile_count: Option<usize>,
    pub dla_core: Option<usize>,
    pub refittable: bool,
    pub strip_weights: bool,
    pub version_compatible: bool,
    pub exclude_lean_runtime: bool,
    /// The options that no code reads back. They are only shown, and hashed into the cache's key.
    pub others: Text,
}

fn take<T>(text: &mut Text, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    // A value from a later release stays among the others.
    parse(text.get(name)?).inspect(|_| drop(text.remove(name)))
}

impl From<Text> for RecordedOptions {
    fn from(mut text: Text) -> Self {
        let kind = |name: &str| PrecisionKind::ALL.into_iter().find(|it| it.name() == name);
        let precision = take(&mut text, "precision", kind);
        let mut count = |name| take(&mut text, name, |it| it.parse().ok());
        let (max_batch_size, profile_count, dla_core) =
            (count("max_batch_size"), count("optimization_profiles"), count("dla core"));
        let mut flag = |name| take(&mut text, name, |it| it.parse().ok());
        RecordedOptions {
            precision,
            max_batch_size,
            profile_count,
            dla_core,
            tf32: flag("tf32"),
            debug_sync: flag("debug_sync"),
            refittable: flag("refittable") == Some(true),
            strip_weights: flag("strip_weights") == Some(true),
            version_compatible: flag("version_compatible") == Some(true),
            exclude_lean_runtime: flag("exclude_lean_runtime") == Some(true),
            others: text,
        }
    }
}

impl From<RecordedOptions> for Text {
    fn from(options: RecordedOptions) -> Self {
        let count = |value: Option<usize>| value.map(|it| it.to_string());
        let flag = |value: Option<bool>| value.map(|it| it.to_string());
        let if_set = |is_set: bool| flag(is_set.then_some(true));
        let typed = [
            ("precision", options.precision.map(|it| it.name().to_owned())),
            ("max_batch_size", count(options.max_batch_size)),
            ("optimization_profiles", count(options.profile_count)),
            ("dla core", count(options.dla_core)),
            ("tf32", flag(options.tf32)),
            ("debug_sync", flag(options.debug_sync)),
            ("refittable", if_set(options.refittable)),
            ("strip_weights", if_set(options.strip_weights)),
            ("version_compatible", if_set(options.version_compatible)),
            ("exclude_lean_runtime", if_set(options.exclude_lean_runtime)),
        ];
        let typed = typed.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        typed.chain(options.others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_into_types_and_written_back_whole() {
        let json = serde_json::json!({
            "precision": "fp16", "tf32": "false", "debug_sync": "false", "max_batch_size": "8",
            "optimization_profiles": "2", "dla core": "1", "refittable": "true",
            "strip_weights": "true", "version_compatible": "true", "workspace": "1024",
        });
        let read: RecordedOptions = serde_json::from_value(json.clone()).unwrap();
        assert_eq!((read.precision, read.tf32), (Some(PrecisionKind::Fp16), Some(false)));
        assert_eq!([read.max_batch_size, read.profile_count, read.dla_core], [8, 2, 1].map(Some));
        assert!(read.strip_weights && read.version_compatible && !read.exclude_lean_runtime);
        assert_eq!(serde_json::json!(read), json);

        let later = serde_json::json!({"precision": "fp8"});
        let read: RecordedOptions = serde_json::from_value(later.clone()).unwrap();
        assert_eq!((read.precision, serde_json::json!(read)), (None, later));
    }
}
