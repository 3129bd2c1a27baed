//! `cargo xtask abi`: a TensorRT's headers in, its table out.

mod constants;
mod library;
// The signatures are passed to the compiler whole, so the build script's spelling is not needed.
#[path = "../../../sys/build/list.rs"]
mod list;
mod probe;
mod registry;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nvinfer_sys::Table;

use crate::shell::root;

/// Write or check the table of a TensorRT version, from its headers (needs libclang) or against
/// its library.
#[derive(clap::Args)]
pub struct Arguments {
    /// Folders that hold NvInfer.h and NvOnnxParser.h
    #[arg(required_unless_present_any = ["registry", "library"])]
    include_dirs: Vec<PathBuf>,
    /// Also take every set of headers that a package on crates.io holds
    #[arg(long)]
    registry: bool,
    /// Compare this TensorRT's vtables with its table: its main library, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
    /// Write nothing, and fail unless the committed tables drive these versions correctly
    #[arg(long)]
    check: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let types = list::read(&root().join("wrapper/api"))?;
    let mut folders = arguments.include_dirs.clone();
    if arguments.registry {
        folders.extend(registry::header_folders()?);
    }
    for folder in &folders {
        let text = generate(folder, &types).with_context(|| format!("in {}", folder.display()))?;
        let table = Table::parse(&text).context("the probe wrote a malformed table")?;
        let name = table.name();
        let file = root().join(format!("sys/tables/{}.txt", name.to_lowercase().replace(' ', "-")));
        if !arguments.check {
            fs::write(&file, &text)?;
            println!("{name}: written");
        } else if file.exists() {
            ensure!(
                fs::read_to_string(&file)? == text,
                "{} differs from its headers",
                file.display()
            );
            println!("{name}: the table is current");
        } else {
            let older = Table::for_version(table.version())
                .with_context(|| format!("{name} has no table"))?;
            let (conflicts, older) = (older.conflicts(&table), older.name());
            ensure!(
                conflicts.is_empty(),
                "{name} needs its own table; {older}'s is wrong in {conflicts:#?}"
            );
            println!("{name}: the table of {older} holds");
        }
    }
    arguments.library.as_deref().map_or(Ok(()), library::check)
}

fn generate(include: &Path, types: &[list::Type]) -> Result<String> {
    for header in ["NvInfer.h", "NvOnnxParser.h"] {
        ensure!(include.join(header).exists(), "there is no {header}");
    }
    let scratch = tempfile::tempdir()?;
    // TensorRT's headers need only these two names from CUDA's.
    let cuda =
        "typedef struct CUstream_st* cudaStream_t;\ntypedef struct CUevent_st* cudaEvent_t;\n";
    fs::write(scratch.path().join("cuda_runtime_api.h"), cuda)?;
    let headers = ["NvInfer.h", "NvOnnxParser.h", "NvCaffeParser.h", "NvUffParser.h"];
    let present = headers.iter().filter(|header| include.join(header).exists());
    let all: String = present.map(|header| format!("#include \"{header}\"\n")).collect();
    fs::write(scratch.path().join("tensorrt.hpp"), all)?;

    let flags = [
        "-std=c++17".to_owned(),
        format!("-I{}", scratch.path().display()),
        format!("-I{}", include.display()),
    ];
    Ok(format!(
        "# Written by `cargo xtask abi`.\n{}{}",
        probe::run(scratch.path(), &flags, types)?,
        constants::read(scratch.path(), &flags, types)?
    ))
}
