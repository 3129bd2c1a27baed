//! The groups of arguments that commands share.
//!
//! | group | holds | for commands that |
//! |---|---|---|
//! | [`ModelArgs`] | the file, how to import it, precision and batch | need no TensorRT |
//! | [`RuntimeArgs`] | which TensorRT and which GPU | load an engine |
//! | [`EngineArgs`] | both, and the builder's flags | build an engine, or take MODEL\|ENGINE |
//! | [`DataArgs`] | `--data` | feed a network |
//! | [`MeasureArgs`] | shapes, data, warm-up and how long to measure | time an engine |

mod calibration;
mod data;
mod deploy;
mod engine;
mod flags;
mod measure;
mod model;
mod nvidia;
mod preprocess;
mod profiles;
mod runtime;
mod tuning;
mod values;

use std::ffi::OsString;

pub use self::data::{DataArgs, Tensors};
pub use self::engine::{EngineArgs, Network, with_progress};
pub use self::flags::Flags;
pub use self::measure::{MeasureArgs, count};
pub use self::model::{ModelArgs, file_kind};
pub use self::preprocess::{PreprocessFlags, one_of};
pub use self::runtime::{LibraryArgs, RuntimeArgs, lacks_gpu};

/// The program's arguments. clap would take whatever follows `--random-weights` for its optional
/// seed, the model's path included, so a flag that no number follows is given the default here.
pub fn command_line() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
    for index in 0..flags {
        let next = words.get(index + 1).and_then(|word| word.to_str());
        if words[index] == "--random-weights" && next.is_none_or(|n| n.parse::<i128>().is_err()) {
            words[index].push(format!("={}", model::DEFAULT_SEED));
        }
    }
    words
}
