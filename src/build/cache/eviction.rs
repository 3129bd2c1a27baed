//! Keeps the engine cache within its limit, by dropping the entries that were used longest ago.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;

use super::{Entry, KEY_DIGITS};

/// Drops entries beside `newest` until the rest fit in `limit`.
pub(super) fn trim(newest: &Entry, limit: ByteSize) -> io::Result<()> {
    let mut keys = BTreeSet::new();
    for file in fs::read_dir(newest.path.with_file_name("."))? {
        keys.extend(file?.file_name().to_str().and_then(key).map(str::to_owned));
    }
    let entries =
        keys.iter().map(|key| Entry { path: newest.path.with_file_name(format!("{key}.engine")) });
    let mut stored = Vec::from_iter(entries.filter_map(Stored::read));
    stored.sort_by_key(|stored| stored.used);
    let mut total: u64 = stored.iter().map(|stored| stored.bytes).sum();
    for old in stored.iter().filter(|stored| stored.entry.path != newest.path) {
        if total <= limit.as_u64() {
            break;
        }
        match old.remove() {
            Ok(()) => total -= old.bytes,
            Err(error) => log::debug!("{} stays cached: {error}", old.entry.path.display()),
        }
    }
    Ok(())
}

/// The hash that a file of the cache is named by.
fn key(name: &str) -> Option<&str> {
    let (key, _) = name.split_once('.')?;
    let is_digit = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
    (key.len() == KEY_DIGITS && key.bytes().all(is_digit)).then_some(key)
}

/// The files of an entry that the cache is known to have written.
struct Stored {
    entry: Entry,
    files: Vec<PathBuf>,
    bytes: u64,
    used: SystemTime,
}

impl Stored {
    fn read(entry: Entry) -> Option<Self> {
        let mut files = Vec::new();
        // An engine that is still running may write its kernels after its plan was dropped.
        if begins_with(&entry.kernels(), "nvinfer kernels ") {
            files.push(entry.kernels());
        }
        // A plan that the user saved here has metadata too, but no lock file.
        if entry.lock_file().is_file() && begins_with(&entry.metadata(), "{\n  \"nvinfer_plan\"") {
            // In this order, a removal that is interrupted leaves an entry that is still known.
            files.extend([entry.path.clone(), entry.metadata(), entry.lock_file()]);
        }
        let found = Vec::from_iter(files.iter().filter_map(|file| fs::metadata(file).ok()));
        let used = found.iter().filter_map(|file| file.modified().ok()).max()?;
        Some(Stored { entry, files, bytes: found.iter().map(fs::Metadata::len).sum(), used })
    }

    /// Fails if another process is building the entry. One that has read it needs it no more.
    fn remove(&self) -> io::Result<()> {
        let lock = File::open(self.entry.lock_file());
        if let Ok(Err(busy @ TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            return Err(busy.into());
        }
        for file in &self.files {
            match fs::remove_file(file) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        log::info!("{} was dropped from the cache, which is full", self.entry.path.display());
        Ok(())
    }
}

fn begins_with(file: &Path, start: &str) -> bool {
    let mut found = vec![0; start.len()];
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut found)).is_ok()
        && found == start.as_bytes()
}
