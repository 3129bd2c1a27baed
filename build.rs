//! Embeds the committed PTX of each `kernels/NAME.cu` as the C string `NAME`, so that building needs
//! neither nvcc nor NVRTC. Also hashes the source, and prepares the manual for rustdoc.

mod source_hash;
#[path = "kernels/stamp.rs"]
mod stamp;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kernels");
    source_hash::export()?;
    let mut constants = String::new();
    for entry in fs::read_dir("kernels")? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".cu"));
        let Some(name) = name else { continue };
        let ptx = fs::read_to_string(path.with_extension("ptx")).unwrap_or_default();
        // Old PTX would misread the structs that the kernels are passed.
        if !ptx.starts_with(&stamp::stamp(&stamp::source(&path)?)) {
            println!("cargo::error=kernels/{name}.ptx is out of date: run `cargo xtask ptx`");
        }
        constants += &format!("pub const {}: &std::ffi::CStr = c{ptx:?};\n", name.to_uppercase());
    }
    let folder = env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?;
    fs::write(Path::new(&folder).join("manual.rs"), manual()?)?;
    Ok(fs::write(Path::new(&folder).join("ptx.rs"), constants)?)
}

/// A module for each page of `docs/`, whose links lead to the other modules' pages.
fn manual() -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=docs");
    let mut pages = Vec::new();
    for entry in fs::read_dir("docs")? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md")) {
            pages.push((name.to_owned(), fs::read_to_string(&path)?));
        }
    }
    let module = |(name, text): &(String, String)| {
        let relink = |text: String, (other, _): &(String, String)| {
            text.replace(&format!("]({other}.md"), &format!("](../{other}/index.html"))
        };
        format!("#[doc = {:?}]\npub mod {name} {{}}\n", pages.iter().fold(text.clone(), relink))
    };
    Ok(pages.iter().map(module).collect())
}
