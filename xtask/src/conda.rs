//! Toolchains from conda-forge, kept under the target folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::shell::output;

/// Installs `packages` into `folder`, unless it holds just those already.
pub fn environment(folder: PathBuf, packages: &[&str]) -> Result<PathBuf> {
    let (stamp, wanted) = (folder.join("xtask-packages"), packages.join(" "));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(folder);
    }
    let works = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    let program = ["micromamba", "mamba", "conda"].into_iter().find(works).with_context(|| {
        format!("{wanted} come from conda-forge: install micromamba, mamba or conda")
    })?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    eprintln!("installing {wanted} into {}", folder.display());
    output(
        Command::new(program)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(&folder)
            .args(packages),
    )?;
    fs::write(stamp, wanted)?;
    Ok(folder)
}

/// The cargo of an environment that holds `rust`, in the workspace's folder.
pub fn cargo(environment: &Path) -> Command {
    let tool = |name| environment.join("bin").join(name);
    let mut command = crate::shell::cargo_at(tool("cargo"));
    command.env("RUSTC", tool("rustc")).env("RUSTDOC", tool("rustdoc"));
    // rustup points the loader at its own compiler's libraries.
    let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let others = env::split_paths(&libraries).filter(|path| !path.join("rustlib").exists());
    command.env("LD_LIBRARY_PATH", env::join_paths(others).unwrap_or_default());
    command
}
