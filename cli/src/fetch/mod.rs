//! Downloads, for `trt setup` and `trt demo`. The library itself never downloads.

mod hub;
mod pip;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use self::hub::download;
pub use self::pip::Wheel;
use crate::console::note;
use crate::destination::beside;

/// The error for a user with no data folder.
pub const NO_HOME: &str = "there is no folder to download into: set NVINFER_HOME or HOME";

/// A folder for work in progress, from which finished files are renamed into place.
///
/// One process holds it at a time. Its name is fixed, so that what an interrupted run left is
/// cleared by the next.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Takes the scratch folder that belongs to `folder`, waiting for it if need be.
    pub fn beside(folder: &Path) -> Result<Self> {
        let take = || -> io::Result<Self> {
            let path = beside(folder, ".partial");
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let lock = File::create(beside(folder, ".lock"))?;
            // On a file system with no locks, the work goes ahead without one.
            if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
                note!("Waiting for another download into {}", folder.display());
                lock.lock()?;
            }
            if path.exists() {
                fs::remove_dir_all(&path)?;
            }
            fs::create_dir(&path)?;
            Ok(Scratch { path, _lock: lock })
        };
        take().with_context(|| format!("cannot write {}", folder.display()))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What stays is cleared by the next run.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Fails unless the file at `path` has this SHA-256.
pub fn verify(path: &Path, expected: &str) -> Result<()> {
    let mut hash = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hash)?;
    let found = format!("{:x}", hash.finalize());
    ensure!(found == expected, "its SHA-256 is {found}, and should be {expected}");
    Ok(())
}
