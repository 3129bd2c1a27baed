//! Generates the bindings from `wrapper/api`, embeds the tables, and compiles the wrapper.

mod generate;
// Which class forwards to which matters to `cargo xtask abi` alone.
#[allow(dead_code)]
mod list;
mod signature;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=wrapper");
    println!("cargo::rerun-if-changed=tables");
    println!("cargo::rerun-if-env-changed=NVINFER_WERROR");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Err("nvinfer supports Linux only".into());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let sources = generate::Sources::new(&list::read(Path::new("wrapper/api"))?);
    fs::write(out.join("calls.h"), sources.header())?;
    fs::write(out.join("bridge.rs"), sources.bridge())?;
    fs::write(out.join("methods.rs"), sources.rust())?;

    let tables = list::files(&fs::canonicalize("tables")?, "txt")?;
    let tables: String = tables.iter().map(|file| format!("include_str!({file:?}),")).collect();
    fs::write(out.join("tables.rs"), format!("[{tables}]"))?;

    let mut build: cc::Build =
        cxx_build::bridges([out.join("bridge.rs"), "src/callback.rs".into()]);
    build.file("wrapper/callback.cpp").include("wrapper").include(&out).std("c++17");
    build.warnings(true).extra_warnings(true);
    build.warnings_into_errors(env::var_os("NVINFER_WERROR").is_some());
    // A launch passes through these templates, so they are inlined in every profile.
    build.opt_level(2).compile("nvinfer-wrapper");
    Ok(())
}
