//! The two ways to get the crates: their packages, and a git URL.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, output, root, target_dir};

pub const CRATES: [&str; 5] =
    ["nvinfer-sys", "nvinfer-model", "nvinfer", "nvinfer-video", "nvinfer-cli"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub enum Source {
    /// The folder in which they are unpacked.
    Packages(PathBuf),
    /// The URL.
    Git(String),
}

fn unpacked(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}-{VERSION}"))
}

impl Source {
    /// Packages the crates, and unpacks them in `folder`.
    pub fn packages(folder: &Path) -> Result<Self> {
        let mut package = shell::cargo();
        // Installing them is the verification, and a fuller one.
        package.args(["package", "--locked", "--allow-dirty", "--no-verify"]);
        output(package.args(CRATES.iter().flat_map(|name| ["--package", name])))?;
        fs::create_dir(folder)?;
        for name in CRATES {
            let file = target_dir()?.join(format!("package/{name}-{VERSION}.crate"));
            output(Command::new("tar").arg("-xzf").arg(file).current_dir(folder))?;
            for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
                ensure!(unpacked(folder, name).join(file).is_file(), "{name} lacks {file}");
            }
        }
        let source = Source::Packages(folder.to_owned());
        // The program's lock file has our libraries as the registry's. This changes those alone.
        let program = unpacked(folder, "nvinfer-cli");
        output(super::cargo("update", &source, &program)?.arg("--workspace"))?;
        Ok(source)
    }

    /// Commits the working tree, with any changes, to a new repository in `folder`.
    pub fn git(folder: &Path) -> Result<Self> {
        let git = |at: &Path, arguments: &[&str]| {
            let identity = ["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"];
            output(Command::new("git").current_dir(at).args(identity).args(arguments))
        };
        fs::create_dir(folder)?;
        let files = git(root(), &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
        let files = files.split_terminator('\0').filter(|file| root().join(file).exists());
        output(
            Command::new("cp")
                .current_dir(root())
                .args(["-P", "--parents"])
                .args(files)
                .arg(folder),
        )?;
        git(folder, &["init", "--quiet"])?;
        git(folder, &["add", "--all"])?;
        git(folder, &["commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "Copy"])?;
        Ok(Source::Git(format!("file://{}", folder.display())))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Source::Packages(_) => "packages",
            Source::Git(_) => "git",
        }
    }

    /// What `cargo install` is given.
    pub fn program(&self) -> Vec<String> {
        match self {
            Source::Packages(folder) => {
                vec!["--path".into(), unpacked(folder, "nvinfer-cli").display().to_string()]
            }
            Source::Git(url) => vec!["--git".into(), url.clone(), "nvinfer-cli".into()],
        }
    }

    /// What a manifest says of `nvinfer`, between braces.
    pub fn dependency(&self) -> String {
        match self {
            Source::Packages(_) => format!("version = {VERSION:?}"),
            Source::Git(url) => format!("git = {url:?}"),
        }
    }

    /// Cargo's settings with which the packages stand in for the registry's.
    pub fn patches(&self) -> Vec<String> {
        let Source::Packages(folder) = self else { return Vec::new() };
        let patch = |name| format!("patch.crates-io.{name}.path={:?}", unpacked(folder, name));
        CRATES.into_iter().filter(|&name| name != "nvinfer-cli").map(patch).collect()
    }
}
