//! Ties a PTX file to the source that it was compiled from. Both `build.rs` and `xtask` use this.

use std::path::Path;
use std::{fs, io};

/// The text of a kernel's file, with that of each header that it includes in place.
pub fn source(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    let expand = |line: &str| match line.strip_prefix("#include ") {
        Some(name) => source(&path.with_file_name(name.trim_matches('"'))),
        None => Ok(format!("{line}\n")),
    };
    text.lines().map(expand).collect()
}

/// The first line of the PTX that was compiled from `source`.
pub fn stamp(source: &str) -> String {
    // FNV-1a, which spares the build script a dependency. Git may have changed the line ends.
    let hash = (source.bytes().filter(|&byte| byte != b'\r'))
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
    format!("// Written by `cargo xtask ptx`, from the source with the hash {hash:016x}.")
}
