//! The compilers for aarch64.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::conda;
use crate::shell::{self, output};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// A binary asks for the glibc that it was linked with, so a distribution's cross compiler will
/// not do. GCC 14 and its assembler know the FP16 and SVE instructions of tract's kernels, which
/// are chosen at run time.
const GCC: [&str; 2] = ["gxx_impl_linux-aarch64=14", "sysroot_linux-aarch64=2.17"];
const RUST: [&str; 2] = ["rust=1.94.0", "rust-std-aarch64-unknown-linux-gnu=1.94.0"];

pub struct Toolchain {
    gcc: PathBuf,
    linker: PathBuf,
    /// `None` for the Rust that runs this program.
    conda_rust: Option<PathBuf>,
}

impl Toolchain {
    /// Installs into `folder` whatever is missing.
    pub fn new(folder: &Path, force_conda_rust: bool) -> Result<Self> {
        let conda_rust = force_conda_rust || !(has_target() || add_target());
        let this = Toolchain {
            gcc: conda::environment(folder.join("gcc"), &GCC)?,
            // rustc tells from the name which flags it takes.
            linker: folder.join("jetson-gcc"),
            conda_rust: conda_rust
                .then(|| conda::environment(folder.join("rust"), &RUST))
                .transpose()?,
        };
        this.write_linker(folder)?;
        Ok(this)
    }

    /// A script, since flags in `RUSTFLAGS` would replace the user's.
    fn write_linker(&self, folder: &Path) -> Result<()> {
        // conda's specs file only adds its own folder to each binary's search path.
        let specs = self.file("specs")?;
        if specs.starts_with(&self.gcc) {
            fs::remove_file(specs)?;
        }
        let source = shell::root().join("xtask/src/cross/backports.cpp");
        let flags = ["-c", "-O2", "-fPIC", "-ffunction-sections", "-Wall", "-Wextra", "-Werror"];
        let object = folder.join("backports.o");
        output(Command::new(self.tool("g++")).args(flags).arg(source).arg("-o").arg(object))?;
        let script = "#!/bin/sh\nhere=$(dirname \"$0\")\n\
                      exec \"$here/gcc/bin/aarch64-conda-linux-gnu-gcc\" \"$here/backports.o\" \"$@\"\n";
        write_script(&self.linker, script)
    }

    /// One of GCC's or binutils' programs, such as `strip`.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.gcc.join(format!("bin/aarch64-conda-linux-gnu-{name}"))
    }

    /// One of GCC's own files, such as `libstdc++.so.6`. Just `name` if it has none.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let path = output(Command::new(self.tool("g++")).arg(format!("-print-file-name={name}")))?;
        Ok(path.trim().into())
    }

    /// The folder that holds the old glibc.
    pub fn sysroot(&self) -> PathBuf {
        self.gcc.join("aarch64-conda-linux-gnu/sysroot")
    }

    /// `cargo SUBCOMMAND` for aarch64. The packages and features are always the same, so that the
    /// programs and the tests share one build of the dependencies.
    pub fn cargo(&self, subcommand: &str, profile: &str) -> Command {
        let mut cargo = self.conda_rust.as_deref().map_or_else(shell::cargo, conda::cargo);
        cargo.args([subcommand, "--target", TARGET, "--profile", profile, "--locked"]);
        cargo.args(["--workspace", "--exclude", "xtask", "--all-features"]);
        let target = TARGET.replace('-', "_");
        for (variable, tool) in [("CC", "gcc"), ("CXX", "g++"), ("AR", "ar")] {
            cargo.env(format!("{variable}_{target}"), self.tool(tool));
        }
        cargo.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase()), &self.linker);
        cargo
    }
}

pub fn write_script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

fn has_target() -> bool {
    let rustc = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    output(Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]))
        .is_ok_and(|folder| Path::new(folder.trim()).is_dir())
}

fn add_target() -> bool {
    let added = output(Command::new("rustup").args(["target", "add", TARGET])).is_ok();
    // The Rust in use may not be rustup's.
    let usable = added && has_target();
    if !usable {
        eprintln!("rustup cannot add {TARGET}, so conda-forge's Rust is used");
    }
    usable
}
