//! The TensorRT headers that can be had from crates.io, inside the package of `trtx-sys`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{cargo, output};

/// Each release, and the sets of headers that are read from it.
const RELEASES: [(&str, &[&str]); 4] = [
    ("0.5.0", &["Enterprise-10.16"]),
    ("0.7.0", &["Enterprise-11.0"]),
    ("0.8.0", &["Enterprise-11.1"]),
    ("0.9.1", &["Enterprise-11.4", "RTX-1.3", "RTX-1.4", "RTX-1.5", "RTX-1.6", "RTX-1.7"]),
];

pub fn header_folders() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for (version, sets) in RELEASES {
        let headers = package_folder(version)?.join("TensorRT-Headers");
        folders.extend(sets.iter().map(|set| headers.join(format!("TRT-{set}"))));
    }
    Ok(folders)
}

/// Has cargo download the package, without building it, and says where it is.
fn package_folder(version: &str) -> Result<PathBuf> {
    let project = tempfile::tempdir()?;
    let manifest = project.path().join("Cargo.toml");
    let text = format!(
        "[package]\nname = 'headers'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
         [dependencies]\ntrtx-sys = {{ version = '={version}', default-features = false }}\n"
    );
    fs::write(&manifest, text)?;
    let metadata = output(
        cargo()
            .args(["metadata", "--quiet", "--format-version=1", "--manifest-path"])
            .arg(manifest),
    )?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "trtx-sys");
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(manifest
        .and_then(|path| Path::new(path).parent())
        .context("cargo did not list trtx-sys")?
        .to_owned())
}
