//! Builders in several processes take turns to time kernels, and compile side by side.
//!
//! TensorRT 8 waits for the GPU thousands of times in a build, and each other process that uses the
//! GPU makes every wait longer. It also spends seconds compiling each pointwise or fused kernel,
//! which needs no GPU. Its log says which of the two comes next.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};

/// Names the file whose lock is the turn. Without it, nothing waits.
const VARIABLE: &str = "NVINFER_TEST_TURNS";

static TURN: Mutex<Option<File>> = Mutex::new(None);

/// Whether the work that follows this line of the log needs the GPU, if the line tells.
fn needs_gpu(level: Level, line: &str) -> Option<bool> {
    if line.starts_with("--------------- Timing Runner: ") {
        return Some(![" (PointWiseV2", " (Myelin"].iter().any(|kind| line.contains(kind)));
    }
    let is_over = level == Level::Error || line.starts_with("Formats and tactics selection comp");
    is_over.then_some(false)
}

/// Waits for this process's turn, or ends it, as the line of the log asks.
pub fn observe(record: &Record) {
    if let Some(path) = std::env::var_os(VARIABLE) {
        follow(path.as_ref(), record.level(), &record.args().to_string());
    }
}

fn follow(path: &Path, level: Level, line: &str) {
    let Some(needed) = needs_gpu(level, line) else { return };
    let mut turn = TURN.lock().unwrap();
    if !needed {
        *turn = None;
    } else if turn.is_none() {
        turn.insert(File::create(path).expect(VARIABLE)).lock().expect(VARIABLE);
    }
}

struct Observer;

impl Log for Observer {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        observe(record);
    }

    fn flush(&self) {}
}

/// Takes turns in a program that has no logger of its own, if the environment asks for that.
pub fn install() {
    if std::env::var_os(VARIABLE).is_some() && log::set_logger(&Observer).is_ok() {
        log::set_max_level(LevelFilter::Trace);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_turn_is_held_only_while_kernels_are_timed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (level, line, is_held) in [
            (Level::Trace, "Original: 3 layers", false),
            (Level::Trace, "--------------- Timing Runner: a (CaskConvolution)", true),
            (Level::Trace, "Tactic: 0x01 Time: 0.01", true),
            (Level::Trace, "--------------- Timing Runner: PWN(b) (PointWiseV2)", false),
            (Level::Trace, "--------------- Timing Runner: {d} (Myelin[0x80000023])", false),
            (Level::Trace, "--------------- Timing Runner: c (Reformat)", true),
            (Level::Trace, "Formats and tactics selection completed in 1 seconds.", false),
            (Level::Trace, "--------------- Timing Runner: c (Reformat)", true),
            (Level::Error, "Could not find any implementation", false),
        ] {
            follow(file.path(), level, line);
            assert_eq!(File::open(&file).unwrap().try_lock().is_err(), is_held, "{line}");
        }
    }
}
