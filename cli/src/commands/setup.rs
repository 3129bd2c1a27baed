//! `trt setup`.

use std::env::{self, consts::ARCH};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nvinfer::sys::{LoadError, setup_dir};
use nvinfer::{Error, TensorRt};

use crate::console::{note, say};
use crate::fetch::{NO_HOME, Scratch, Wheel};

const LICENCE: &str = "LICENSE.txt";

/// Install a TensorRT runtime for this user, if the machine has none
#[derive(clap::Args)]
pub struct Setup {
    /// Install it even if the machine has one
    #[arg(long)]
    force: bool,
}

impl Setup {
    pub fn run(self) -> Result<()> {
        let trt = if self.force { install(true)? } else { find_or_install()? };
        say!("TensorRT {} is at {}", trt.version(), trt.path().display())?;
        if TensorRt::load().map_or(true, |found| found.path() != trt.path()) {
            let folder = trt.path().parent().unwrap_or(trt.path()).display();
            note!("note: another place is searched first; set TENSORRT_LIB_DIR={folder}");
        }
        Ok(())
    }
}

/// The machine's TensorRT, which is installed if there is none.
pub(super) fn find_or_install() -> Result<TensorRt> {
    // The lean runtime builds nothing, so it counts as none.
    let full = |trt: TensorRt| Ok(trt.sys().require_builder().map(|()| trt)?);
    TensorRt::load().and_then(full).or_else(|error| {
        // That variable rules out every other place, so what we install would not be found.
        if env::var_os("TENSORRT_LIB_DIR").is_some_and(|folder| !folder.is_empty()) {
            bail!(error);
        }
        if let Error::Load(refusal @ LoadError::NotFound { .. }) = &error
            && refusal.found_a_library()
        {
            bail!("{error}\n`trt setup --force` installs TensorRT-RTX all the same.");
        }
        log::info!("{error}");
        install(false)
    })
}

fn install(force: bool) -> Result<TensorRt> {
    let wheel = wheel_for(ARCH, Path::new("/etc/nv_tegra_release").exists())?;
    let folder = setup_dir().context(NO_HOME)?;
    let scratch = Scratch::beside(&folder)?;
    // Another process may have installed it while this one waited for the scratch folder.
    if !force && let Ok(trt) = TensorRt::load_from(&folder) {
        return Ok(trt);
    }

    let staged = scratch.path().join("new");
    let wanted = |name: &str| name == LICENCE || name.contains(".so");
    wheel.unpack(&scratch, wanted, &staged)?;
    let replace = || {
        if fs::symlink_metadata(&folder).is_ok() {
            fs::rename(&folder, scratch.path().join("old"))?;
        }
        fs::rename(&staged, &folder)
    };
    replace().with_context(|| format!("cannot write {}", folder.display()))?;
    say!(
        "Installed TensorRT-RTX. It is NVIDIA's software, and its use is subject to their licence:\n  {}",
        folder.join(LICENCE).display()
    )?;
    Ok(TensorRt::load_from(&folder)?)
}

fn wheel_for(architecture: &str, is_jetson: bool) -> Result<Wheel> {
    ensure!(
        !is_jetson,
        "this is a Jetson, whose TensorRT comes with JetPack: run `sudo apt install nvidia-jetpack`"
    );
    let (platform, sha256) = match architecture {
        "x86_64" => (
            "manylinux_2_28_x86_64",
            "cb972965c8bcd58e2cdb805eb872c69fb90abdf98356b71942d9a2f8a10220cf",
        ),
        "aarch64" => (
            "manylinux_2_35_aarch64",
            "edc0ba4607fd478c64874167c22f9ecc0fc85aed35226e0a67bc8a2cbb7a07e8",
        ),
        _ => bail!("NVIDIA publishes TensorRT for x86_64 and aarch64, and this is {architecture}"),
    };
    Ok(Wheel { requirement: "tensorrt-rtx-cu13-libs==1.6.1.120", platform, sha256 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_is_sent_to_jetpack_and_other_arm_machines_get_a_wheel() {
        let refusal = |arch, jetson| wheel_for(arch, jetson).err().unwrap().to_string();
        assert!(refusal("aarch64", true).contains("nvidia-jetpack"));
        assert!(refusal("riscv64", false).contains("riscv64"));
        assert!(wheel_for("aarch64", false).unwrap().platform.ends_with("aarch64"));
    }
}
