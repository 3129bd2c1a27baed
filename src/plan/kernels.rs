//! The kernels that TensorRT-RTX compiles at run time, kept for the engine's later contexts and,
//! for a plan from a file, for later processes.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use crate::error::Result;
use crate::files;

/// A file is this line, the SHA-256 of the rest in hexadecimal, and TensorRT's runtime cache.
const FORMAT: &[u8] = b"nvinfer kernels 1\n";

pub(crate) struct KernelCache {
    /// Candidate files. The cache is saved to the first one that is writable.
    paths: Vec<PathBuf>,
    bytes: Mutex<Vec<u8>>,
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let file = files::read(path).ok()?;
    let (checksum, bytes) = file.strip_prefix(FORMAT)?.split_at_checked(64)?;
    (checksum == files::sha256(bytes).as_bytes()).then(|| bytes.to_vec())
}

/// Whether `file` is a kernel cache, whole or truncated.
fn is_ours(file: &[u8]) -> bool {
    file.starts_with(FORMAT) || FORMAT.starts_with(file)
}

/// Where the kernels of the plan file `plan` may be: beside it, or else in the user's data folder.
pub(super) fn files_of(plan: &Path) -> Vec<PathBuf> {
    let whole = fs::canonicalize(plan).unwrap_or_else(|_| plan.to_owned());
    let name = files::sha256(whole.as_os_str().as_encoded_bytes());
    let fallback = nvinfer_sys::data_dir().map(|folder| folder.join("kernels").join(name));
    [files::beside(plan, ".kernels")].into_iter().chain(fallback).collect()
}

/// Deletes the kernel caches of a plan that has been replaced, so that they do not grow for ever.
pub(super) fn forget(plan: &Path) {
    let stale = files_of(plan).into_iter().filter(|it| fs::read(it).is_ok_and(|it| is_ours(&it)));
    stale.for_each(|path| _ = fs::remove_file(path));
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if !files::read_if_present(path)?.as_deref().is_none_or(is_ours) {
        let error = io::Error::new(io::ErrorKind::AlreadyExists, "it is not a kernel cache");
        return Err(files::failed("replace", path)(error));
    }
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(files::failed("write", path))?;
    files::write(path, &[FORMAT, files::sha256(bytes).as_bytes(), bytes].concat())
}

impl KernelCache {
    /// Takes the file that was written last. One that is missing or damaged is an empty cache.
    pub fn open(paths: Vec<PathBuf>) -> Self {
        let dated = |path: &PathBuf| Some((fs::metadata(path).ok()?.modified().ok()?, read(path)?));
        let (_, bytes) = paths.iter().filter_map(dated).max().unzip();
        KernelCache { paths, bytes: Mutex::new(bytes.unwrap_or_default()) }
    }

    pub fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps `bytes` if they hold more. Each context starts from the cache and only adds to it.
    pub fn offer(&self, bytes: &[u8]) {
        let mut kept = self.bytes();
        if bytes.len() <= kept.len() {
            return;
        }
        *kept = bytes.to_vec();
        let failures = Vec::from_iter(self.paths.iter().map_while(|path| write(path, bytes).err()));
        if let Some(error) = failures.first().filter(|_| failures.len() == self.paths.len()) {
            log::warn!("compiled kernels are not cached: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_offer_is_kept_and_damage_empties_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kernels");
        let open = || KernelCache::open(vec![path.clone()]);
        let cache = open();
        cache.offer(b"two kernels");
        cache.offer(b"one");
        assert_eq!(*open().bytes(), b"two kernels");

        let mut file = std::fs::read(&path).unwrap();
        file.pop();
        std::fs::write(&path, file).unwrap();
        assert!(open().bytes().is_empty());
    }

    #[test]
    fn another_programs_file_is_left_and_the_next_place_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["notes", "new/kernels"].map(|name| folder.path().join(name));
        fs::write(&paths[0], "mine").unwrap();
        KernelCache::open(paths.to_vec()).offer(b"kernels");
        assert_eq!(*KernelCache::open(paths.to_vec()).bytes(), b"kernels");
        assert_eq!(fs::read(&paths[0]).unwrap(), b"mine");
    }
}
