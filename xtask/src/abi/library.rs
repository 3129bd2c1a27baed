//! `cargo xtask abi --library`: a table held against the library that NVIDIA shipped.

use std::path::Path;

use anyhow::Result;
use nvinfer_sys::Library;

/// Loading fails on a vtable that is too short. This also lists those that are longer than the
/// headers say: most of NVIDIA's classes add a method or more of their own.
pub fn check(path: &Path) -> Result<()> {
    let library = Library::open(path)?;
    let checks = library.check_vtables(library.table())?;
    let longer = Vec::from_iter(checks.iter().filter(|it| it.in_library != it.in_headers));
    println!(
        "{}: the table of {} holds for {} classes, {} of them exactly",
        library.version(),
        library.table().name(),
        checks.len(),
        checks.len() - longer.len()
    );
    longer.iter().for_each(|check| println!("  {check}"));
    Ok(())
}
