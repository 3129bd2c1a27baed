//! The kernels that TensorRT-RTX compiles at run time, kept for the engine's later contexts and,
//! for a plan of the engine cache, for later processes.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::files;

/// A file is this line, the SHA-256 of the rest in hexadecimal, and TensorRT's runtime cache.
const FORMAT: &[u8] = b"nvinfer kernels 1\n";

pub(super) struct KernelCache {
    path: Option<PathBuf>,
    bytes: Mutex<Vec<u8>>,
}

impl KernelCache {
    /// A file that is missing or damaged is an empty cache.
    pub fn open(path: Option<PathBuf>) -> Self {
        let file = path.as_deref().and_then(|path| files::read(path).ok()).unwrap_or_default();
        let bytes = match file.strip_prefix(FORMAT).and_then(|rest| rest.split_at_checked(64)) {
            Some((checksum, bytes)) if checksum == files::sha256(bytes).as_bytes() => {
                bytes.to_vec()
            }
            _ => Vec::new(),
        };
        KernelCache { path, bytes: Mutex::new(bytes) }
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
        if let Some(path) = &self.path
            && let Err(error) =
                files::write(path, &[FORMAT, files::sha256(bytes).as_bytes(), bytes].concat())
        {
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
        let open = || KernelCache::open(Some(path.clone()));
        let cache = open();
        cache.offer(b"two kernels");
        cache.offer(b"one");
        assert_eq!(*open().bytes(), b"two kernels");

        let mut file = std::fs::read(&path).unwrap();
        file.pop();
        std::fs::write(&path, file).unwrap();
        assert!(open().bytes().is_empty());
    }
}
