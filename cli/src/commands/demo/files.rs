//! The demo's downloads. Each is checked on every run, and fetched only if it is absent or damaged.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvinfer::model::file::Staged;
use nvinfer::sys::data_dir;
use serde_json::Value;

use crate::fetch::{NO_HOME, Scratch, Wheel, download, verify};

const WEIGHTS_SHA256: &str = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612";
const PHOTO_SHA256: &str = "596aa1e7cb875eb79f437e310381d26b338a81c2da23439704a73c4651e8c4bb";
const PHOTO: &str = "chelsea.png";
const CLASSES: usize = 1000;

/// Only the photo is taken from it, so one platform's wheel serves all.
const SCIKIT_IMAGE: Wheel = Wheel {
    requirement: "scikit-image==0.25.2",
    platform: "manylinux2014_x86_64",
    sha256: "24cc986e1f4187a12aa319f777b36008764e856e5013666a4a83f8df083c2641",
};

/// The folder that holds them.
pub struct Files(PathBuf);

impl Files {
    pub fn locate() -> Result<Self> {
        Ok(Files(data_dir().context(NO_HOME)?.join("demo")))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The weights of timm's ResNet-18.
    pub fn weights(&self) -> Result<Vec<u8>> {
        self.obtain(
            "resnet18.safetensors",
            |path| verify(path, WEIGHTS_SHA256).and_then(|()| Ok(fs::read(path)?)),
            |_, path| download("timm/resnet18.a1_in1k", "model.safetensors", path),
        )
    }

    /// ImageNet's class names, which are also written one to a line for other programs.
    pub fn labels(&self) -> Result<Vec<String>> {
        // Its other fields are edited now and then, so it is checked by content and not by hash.
        let labels = self.obtain("imagenet-config.json", read_labels, |_, path| {
            download("microsoft/resnet-50", "config.json", path)
        })?;
        let (path, text) = (self.0.join("imagenet-labels.txt"), labels.join("\n") + "\n");
        if !fs::read_to_string(&path).is_ok_and(|present| present == text) {
            Staged::write(&path, |file| std::io::Write::write_all(file, text.as_bytes()))?
                .commit()?;
        }
        Ok(labels)
    }

    /// Chelsea the cat, by Stefan van der Walt, CC0.
    pub fn photo(&self) -> Result<PathBuf> {
        self.obtain(
            PHOTO,
            |path| verify(path, PHOTO_SHA256),
            |scratch, _| SCIKIT_IMAGE.unpack(scratch, |name| name == PHOTO, scratch.path()),
        )?;
        Ok(self.0.join(PHOTO))
    }

    /// Reads the file `name`. If `read` refuses it, `fetch` writes a new one in the scratch folder,
    /// which takes its place once `read` accepts that.
    fn obtain<T>(
        &self,
        name: &str,
        read: impl Fn(&Path) -> Result<T>,
        fetch: impl FnOnce(&Scratch, &Path) -> Result<()>,
    ) -> Result<T> {
        let path = self.0.join(name);
        match read(&path) {
            Ok(contents) => return Ok(contents),
            Err(error) if path.exists() => log::warn!("{} is damaged: {error}", path.display()),
            Err(_) => {}
        }
        let scratch = Scratch::beside(&self.0)?;
        let staged = scratch.path().join(name);
        fetch(&scratch, &staged)?;
        let contents = read(&staged)
            .with_context(|| format!("the download of {name} is not the expected file"))?;
        fs::create_dir_all(&self.0)
            .and_then(|()| fs::rename(&staged, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(contents)
    }
}

fn read_labels(config: &Path) -> Result<Vec<String>> {
    let config: Value = serde_json::from_slice(&fs::read(config)?).context("it is not JSON")?;
    let label = |class: usize| {
        let name = config["id2label"][class.to_string()].as_str();
        name.map(str::to_owned).with_context(|| format!("it has no name for class {class}"))
    };
    (0..CLASSES).map(label).collect()
}
