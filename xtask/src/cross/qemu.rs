//! Running what was built, under emulation.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::toolchain::{TARGET, Toolchain, write_script};
use crate::install::saw_the_cat;
use crate::shell::{output, run};

/// Debian's glibc and libstdc++ for aarch64. NVIDIA's wheel needs them: it asks for glibc 2.34.
const DEBIAN: &str = "/usr/aarch64-linux-gnu";
const PACKAGES: &str = "qemu-user libc6-arm64-cross libstdc++6-arm64-cross";

/// Scripts that start an aarch64 program, so that the kernel need not know how to.
struct Launchers {
    /// On glibc 2.17 and the core of Jetson Nano and TX2, where anything past ARMv8.0 faults.
    oldest: PathBuf,
    /// A folder with one for each program, by its name: on Debian's libraries, and on an ARMv8.2
    /// core as in Xavier and Orin.
    programs: PathBuf,
    /// For cargo: as `oldest` for the tests that load no TensorRT, and else as `programs`.
    tests: PathBuf,
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

impl Launchers {
    fn write(toolchain: &Toolchain, programs: &[PathBuf], folder: &Path) -> Result<Self> {
        // Its full path, since some tests empty the PATH.
        let qemu = output(Command::new("sh").args(["-c", "command -v qemu-aarch64"]))
            .ok()
            .filter(|_| Path::new(DEBIAN).join("lib/libstdc++.so.6").exists())
            .with_context(|| format!("the tests need `sudo apt install {PACKAGES}`"))?;
        let qemu = quoted(Path::new(qemu.trim()));
        let libstdcxx = toolchain.file("libstdc++.so.6")?;
        // Binding at once shows a missing symbol even if it is never called.
        let oldest = format!(
            "{qemu} -cpu cortex-a57 -L {} -E LD_BIND_NOW=1 -E LD_LIBRARY_PATH={}",
            quoted(&toolchain.sysroot()),
            quoted(libstdcxx.parent().context("GCC has no libstdc++")?),
        );
        let recent = format!("{qemu} -cpu cortex-a76 -L {DEBIAN}");
        let script = |path: PathBuf, first: &str, command: &str| {
            write_script(&path, &format!("#!/bin/sh\n{first}exec {command} \"$@\"\n"))
                .map(|()| path)
        };
        let launchers = folder.join("emulated");
        fs::create_dir_all(&launchers)?;
        for program in programs {
            let name = program.file_name().context("a program has no name")?;
            script(launchers.join(name), "", &format!("{recent} {}", quoted(program)))?;
        }
        let model = format!("[ \"$CARGO_PKG_NAME\" = nvinfer-model ] && exec {oldest} \"$@\"\n");
        Ok(Launchers {
            oldest: script(folder.join("run-oldest"), "", &oldest)?,
            programs: launchers,
            tests: script(folder.join("run-test"), &model, &recent)?,
        })
    }
}

/// Tests the `programs`, keeping downloads and scripts in `folder`.
pub fn test(
    toolchain: &Toolchain,
    profile: &str,
    programs: &[PathBuf],
    folder: &Path,
) -> Result<()> {
    let launchers = Launchers::write(toolchain, programs, folder)?;
    timed("each program starts on glibc 2.17 and ARMv8.0", || {
        for program in programs {
            output(Command::new(&launchers.oldest).arg(program).arg("--help"))?;
        }
        Ok(())
    })?;

    let home = folder.join("home");
    let runtime = home.join("runtime");
    let trt = |arguments: &[&str]| {
        let mut trt = Command::new(launchers.programs.join("trt"));
        output(trt.args(arguments).env("NVINFER_HOME", &home).env("TENSORRT_LIB_DIR", &runtime))
    };
    timed("the demo builds an engine with NVIDIA's aarch64 wheel", || {
        if !runtime.exists() {
            trt(&["setup", "--force"])?;
        }
        // An engine from an earlier run would prove nothing.
        let _ = fs::remove_dir_all(home.join("engines"));
        let demo = trt(&["demo"])?;
        print!("{demo}");
        ensure!(demo.contains("built in") && saw_the_cat(&demo), "the demo went wrong");
        Ok(())
    })?;

    timed("the CPU tests", || {
        let mut tests = toolchain.cargo("test", profile);
        // As an array, since cargo would split a string at its spaces.
        tests.arg("--config").arg(format!("target.{TARGET}.runner=[{:?}]", launchers.tests));
        tests.env("NVINFER_TEST_TRT", launchers.programs.join("trt"));
        tests.env("NVINFER_TEST_EXAMPLES", &launchers.programs).env("TENSORRT_LIB_DIR", &runtime);
        // The tests that need one of these are then reported as skipped. They run whole trained
        // networks, which is slow under emulation, or check our files with another program.
        for name in ["NVINFER_CORPUS", "NVINFER_TEST_ASSETS", "NVINFER_TEST_PYTHON"] {
            tests.env(name, folder.join("left-out"));
        }
        run(tests.args(["--tests", "--no-fail-fast"]))
    })
}

fn timed(what: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    step().with_context(|| format!("under qemu: {what}"))?;
    println!("under qemu: {what}: passed in {:.0?}", start.elapsed());
    Ok(())
}
