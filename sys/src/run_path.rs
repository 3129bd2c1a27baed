//! Opening TensorRT so that it finds the libraries in its own folder.
//!
//! The builder opens `libnvinfer_builder_resource` by file name, and from 8.4 on the libraries of a
//! tar install have no run path (NVIDIA/TensorRT#2218). Loading the resource first does not help,
//! since its `SONAME` is another. But the system's loader also searches the `DT_RPATH` of whichever
//! file needed the caller. So TensorRT is loaded as the one dependency of an empty file in memory.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::companions::SharedObject;
use crate::{LoadError, search};

/// Opens the main library at the absolute `path`.
pub(crate) fn open(path: PathBuf) -> Result<SharedObject, LoadError> {
    let folder = path.parent().unwrap_or(&path);
    // A run path comes before `LD_LIBRARY_PATH`, which must still override the system's folders.
    let is_needed = !search::children(folder, "libnvinfer_builder_resource").is_empty()
        && !search::is_searched_by_default(folder);
    if is_needed {
        // On a failure, opening the library itself tells the reason.
        load_through_parent(&path, folder);
    }
    SharedObject::open(path)
}

fn load_through_parent(library: &Path, folder: &Path) -> Option<()> {
    let [library, folder] = [library, folder].map(|path| path.as_os_str().as_bytes());
    // The loader would split the path at the one, and expand the other.
    if library.iter().any(|byte| b":$".contains(byte)) {
        return None;
    }
    // SAFETY: the name is a C string, and a descriptor that is not negative is a new one.
    let mut file = unsafe {
        // glibc has a function for it only from 2.27 on, and Jetson builds link against 2.17.
        let descriptor =
            libc::syscall(libc::SYS_memfd_create, c"nvinfer".as_ptr(), libc::MFD_CLOEXEC) as i32;
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    file.write_all(&parent_file(library, folder)).ok()?;
    let parent = SharedObject::open(format!("/proc/self/fd/{}", file.as_raw_fd()).into()).ok()?;
    // The loader knows the parent by that path, which another file must therefore never get.
    std::mem::forget((parent, file));
    Some(())
}

/// An ELF shared object with no code, which needs `library` and has the run path `folder`.
fn parent_file(library: &[u8], folder: &[u8]) -> Vec<u8> {
    const HEADERS: u64 = 64 + 3 * 56;
    const SYMBOLS: u64 = HEADERS + 8 * 16;
    const HASH: u64 = SYMBOLS + 24;
    const STRINGS: u64 = HASH + 16;
    let strings = [b"\0", library, b"\0", folder, b"\0"].concat();
    let size = STRINGS + strings.len() as u64;
    let machine = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };

    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let segment = |kind, start, size, alignment| {
        [pair(kind, libc::PF_R | libc::PF_W), start, start, start, size, size, alignment]
    };
    let kind = u32::from(libc::ET_DYN) | u32::from(machine) << 16;
    let identity = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    let header = [identity, 0, pair(kind, 1), 0, 64, 0, pair(0, 64 | 56 << 16), 3];
    let segments = [
        segment(libc::PT_LOAD, 0, size, 1 << 16),
        segment(libc::PT_DYNAMIC, HEADERS, SYMBOLS - HEADERS, 8),
        // Without this the loader would make the stack executable.
        segment(libc::PT_GNU_STACK, 0, 0, 16),
    ];
    // NEEDED, RPATH, HASH, STRTAB, SYMTAB, STRSZ, SYMENT and the end.
    let dynamic = [
        [1, 1],
        [15, library.len() as u64 + 2],
        [4, HASH],
        [5, STRINGS],
        [6, SYMBOLS],
        [10, strings.len() as u64],
        [11, 24],
        [0, 0],
    ];
    let null_symbol_and_hash = [0, 0, 0, pair(1, 1), 0];
    let words =
        [&header[..], segments.as_flattened(), dynamic.as_flattened(), &null_symbol_and_hash];
    words.concat().into_iter().flat_map(u64::to_le_bytes).chain(strings).collect()
}

#[cfg(test)]
mod tests {
    use nvinfer_testkit::{Stop, c_library};

    use super::*;

    #[test]
    fn a_library_with_no_run_path_opens_its_neighbour_by_name() {
        let finds_neighbour = |name: &str, open: fn(PathBuf) -> Result<SharedObject, LoadError>| {
            let folder = tempfile::tempdir()?;
            let soname = ["-Wl,-soname,another".to_owned()];
            std::fs::rename(c_library(folder.path(), "", &soname)?, folder.path().join(name))?;
            let source = format!(
                "#include <dlfcn.h>\nint opens(void) {{ return dlopen({name:?}, RTLD_LAZY) != 0; }}"
            );
            let library = open(c_library(folder.path(), &source, &[])?)?;
            // SAFETY: that is the function above.
            Ok::<_, Stop>(
                unsafe { library.symbol::<unsafe extern "C" fn() -> i32>("opens")?() } == 1,
            )
        };
        match finds_neighbour("libnvinfer_builder_resource.so.1", SharedObject::open) {
            Err(Stop::Skip(needs)) => return eprintln!("skipped: needs {needs}"),
            plainly => assert!(!plainly.unwrap()),
        }
        assert!(finds_neighbour("libnvinfer_builder_resource.so.2", open).unwrap());
    }
}
