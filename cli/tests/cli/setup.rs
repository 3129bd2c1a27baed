//! `trt setup`, against a local folder of wheels. A real download is part of `cargo xtask test`.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use nvinfer_testkit::{Outcome, Trial, python, skip, trials};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        an_installed_tensorrt_is_used,
        a_refused_tensorrt_is_reported_and_not_replaced,
        a_wheel_with_another_hash_is_refused,
        no_wheel_no_pip_and_no_home_are_explained,
    ]
}

/// A folder whose home holds an earlier installation.
fn installed() -> Outcome<Folder> {
    if Path::new("/etc/nv_tegra_release").exists() {
        return skip("a machine that is not a Jetson");
    }
    python(&["pip"])?;
    let folder = Folder::new()?;
    fs::create_dir_all(folder.path("wheels"))?;
    fs::create_dir_all(folder.path("home/runtime"))?;
    fs::write(folder.path("home/runtime/earlier"), "")?;
    Ok(folder)
}

fn assert_untouched(folder: &Folder) -> Outcome {
    assert!(folder.path("home/runtime/earlier").exists());
    assert_eq!(fs::read_dir(folder.path("home/runtime"))?.count(), 1);
    assert!(!folder.path("home/runtime.partial").exists());
    Ok(())
}

fn an_installed_tensorrt_is_used() -> Outcome {
    let folder = Folder::building()?;
    folder.trt("setup").prints(&[&format!("TensorRT {} is at", folder.tensorrt().version())]);
    folder.trt_with("setup", "TENSORRT_LIB_DIR", ".").fails(1, &["TENSORRT_LIB_DIR; unset it"]);
    assert!(!folder.path("home").exists());
    Ok(())
}

fn a_refused_tensorrt_is_reported_and_not_replaced() -> Outcome {
    let folder = installed()?;
    fs::write(folder.path("wheels/libnvinfer.so.12"), "a download that went wrong")?;
    let run = |line, places: &[&Path]| {
        let places = std::env::join_paths(places).unwrap();
        Ran::of(folder.command(line).env_remove("TENSORRT_LIB_DIR").env("LD_LIBRARY_PATH", places))
    };
    let (broken, working) = (folder.path("wheels"), Folder::loading()?.tensorrt().path().parent());
    let both = [&*broken, working.unwrap()];
    run("setup", &both).notes(&["libnvinfer.so.12", "instead"]);
    run("doctor", &both).prints(&["Another TensorRT was found first", "libnvinfer.so.12"]);
    if run("doctor --json", &[]).json()["tensorrt"].is_null() {
        run("setup", &[&broken]).fails(1, &["libnvinfer.so.12", "--force"]);
    }
    assert_untouched(&folder)
}

fn a_wheel_with_another_hash_is_refused() -> Outcome {
    let folder = installed()?;
    let name = "tensorrt_rtx_cu13_libs-1.6.1.120";
    let glibc = if ARCH == "aarch64" { "2_35" } else { "2_28" };
    let file = format!("wheels/{name}-py3-none-manylinux_{glibc}_{ARCH}.whl");
    let mut wheel = ZipWriter::new(File::create(folder.path(&file))?);
    let metadata = "Metadata-Version: 2.1\nName: tensorrt_rtx_cu13_libs\nVersion: 1.6.1.120\n";
    for (path, text) in [
        (format!("{name}.dist-info/METADATA"), metadata),
        (format!("{name}.dist-info/WHEEL"), "Wheel-Version: 1.0\n"),
        ("tensorrt_rtx_libs/libtensorrt_rtx.so.1".into(), "not NVIDIA's"),
    ] {
        wheel.start_file(path, SimpleFileOptions::default())?;
        wheel.write_all(text.as_bytes())?;
    }
    wheel.finish()?;
    folder.trt("setup --force").fails(1, &["SHA-256", "should be"]);
    assert_untouched(&folder)
}

fn no_wheel_no_pip_and_no_home_are_explained() -> Outcome {
    let folder = installed()?;
    folder.trt("setup --force").fails(1, &["pip could not download", "network"]);
    folder.trt_with("setup --force", "PATH", folder.path("wheels")).fails(1, &["python3-pip"]);
    folder.trt_with("setup --force", "NVINFER_HOME", "x.npy").fails(1, &["cannot write x.npy"]);
    Ran::of(folder.command("setup --force").env_clear()).fails(1, &["NVINFER_HOME"]);
    assert_untouched(&folder)
}
