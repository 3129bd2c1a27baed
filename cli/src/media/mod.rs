//! What `classify`, `segment` and `detect` share: their frames, their results and their network.

mod input;
mod json;
mod network;
mod output;
mod pictures;
mod signals;
mod video;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
pub use input::{Item, Media};
pub use network::NetworkFlags;
use nvinfer::vision::Labels;

use crate::console::note;

/// Turns jetson-inference's spellings into ours: `_` for `-` in a flag's name, and `|` between the
/// values of `--visualize`.
pub fn respelled(word: OsString) -> OsString {
    let Some(text) = word.to_str() else { return word };
    let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
    let text =
        if name.starts_with("--") { name.replace('_', "-") + value } else { text.to_owned() };
    text.replace("overlay|", "overlay,")
        .replace("mask|", "mask,")
        .replace("classes|", "classes,")
        .into()
}

/// Parses a number from 0 to 1.
pub fn share(text: &str) -> Result<f32> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).context("it is not from 0 to 1")
}

/// One of the files that `trt demo` fetches.
fn demo_file(name: &str) -> Result<PathBuf> {
    let path = nvinfer::sys::data_dir().map(|folder| folder.join("demo").join(name));
    path.filter(|path| path.is_file()).with_context(|| {
        format!("the demo's {name} is missing: run `trt demo` once, or name your own picture and --model")
    })
}

/// Warns if the labels seem to be another network's.
pub fn check_labels(labels: &Labels, classes: usize) {
    if !labels.is_empty() && labels.len() != classes {
        note!("warning: there are {} labels, and the network has {classes} classes", labels.len());
    }
}

/// The class that has this name or number.
pub fn find_class(labels: &Labels, flag: &str, name: &str) -> Result<usize> {
    labels.find(name).or(name.parse().ok()).with_context(|| format!("{flag}: no label is {name:?}"))
}

/// Prints the second of two profiles, since the first includes warm-up.
pub fn print_profile(
    mut profile: impl FnMut(&mut dyn FnMut(&str, Duration)) -> nvinfer::Result<()>,
) -> Result<()> {
    profile(&mut |_, _| {})?;
    let mut total = Duration::ZERO;
    profile(&mut |name, time| {
        note!("{:9.3} ms  {name}", 1e3 * time.as_secs_f64());
        total += time;
    })?;
    note!("{:9.3} ms  in all", 1e3 * total.as_secs_f64());
    Ok(())
}
