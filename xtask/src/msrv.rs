//! `cargo xtask msrv`: the declared `rust-version` is enough.

use anyhow::Result;

use crate::conda;
use crate::shell::{output, target_dir};

pub fn run() -> Result<()> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    let folder = target_dir()?.join("msrv");
    let rust = conda::environment(folder.join("rust"), &[&format!("rust={version}.0")])?;
    let mut cargo = conda::cargo(&rust);
    cargo.args(["check", "--locked", "--all-features", "--lib", "--bins", "--examples"]);
    cargo.args(["--workspace", "--exclude", "xtask", "--target-dir"]).arg(folder.join("target"));
    // Only macros and build scripts are compiled to code, and they run too briefly to optimise.
    output(cargo.args(["--config", "profile.dev.package.'*'.opt-level=0"]))?;
    println!("Rust {version}.0 accepts the published crates");
    Ok(())
}
