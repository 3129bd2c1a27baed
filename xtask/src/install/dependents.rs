//! New projects that depend on `nvinfer`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Source, cargo};
use crate::shell::{output, root};

/// Loads a plan and runs it.
const RUN_ONLY: &str = r#"
fn main() -> nvinfer::Result<()> {
    let engine = nvinfer::TensorRt::load()?.open_engine("model.engine")?;
    let (mut context, pixels) = (engine.context()?, vec![0f32; 12]);
    let scores: &[f32] = context.run([("image", &pixels)])?.get("scores")?;
    println!("{scores:?}");
    Ok(())
}
"#;

/// Compiles only if the dependent's cudarc is the one that `nvinfer` takes buffers from.
const SAME_CUDARC: &str = r#"
const _: fn(cudarc::driver::CudaSlice<f32>) -> nvinfer::cudarc::driver::CudaSlice<f32> = |x| x;
"#;

/// A crate whose name holds one of these has no place in a program that only runs engines.
const HEAVY: [&str; 6] = ["tract", "image", "png", "jpeg", "prost", "protobuf"];

fn project(folder: PathBuf, dependencies: &str, main: &str) -> Result<PathBuf> {
    fs::create_dir_all(folder.join("src"))?;
    let package = "[package]\nname = \"dependent\"\nedition = \"2024\"";
    fs::write(folder.join("Cargo.toml"), format!("{package}\n\n[dependencies]\n{dependencies}\n"))?;
    fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    fs::write(folder.join("src/main.rs"), main)?;
    Ok(folder)
}

/// Builds the README's example, with the default features.
pub fn readme(source: &Source, folder: &Path) -> Result<()> {
    let readme = fs::read_to_string(root().join("README.md"))?;
    let main = example(&readme).context("README.md has no Rust example")?;
    let dependency = format!("nvinfer = {{ {} }}", source.dependency());
    output(&mut cargo("build", source, &project(folder.join("readme"), &dependency, &main)?)?)?;
    println!("from {}: the README's example builds", source.name());
    Ok(())
}

/// The first Rust block, as a whole program.
fn example(readme: &str) -> Option<String> {
    let (_, block) = readme.split_once("```rust")?.1.split_once('\n')?;
    let (code, _) = block.split_once("```")?;
    Some(match code.contains("fn main") {
        true => code.to_owned(),
        false => {
            format!("fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{code}Ok(())\n}}")
        }
    })
}

/// Builds a program that only runs engines, for each choice of cudarc's bindings.
pub fn small(source: &Source, folder: &Path) -> Result<()> {
    let nvinfer = format!("nvinfer = {{ {}, default-features = false", source.dependency());
    let own = (format!("{nvinfer}, features = [\"cuda-11040\"] }}"), RUN_ONLY.to_owned());
    let choose = |version| {
        let cudarc = format!("version = \"*\", default-features = false, features = [{version:?}]");
        (format!("{nvinfer} }}\ncudarc = {{ {cudarc} }}"), format!("{RUN_ONLY}{SAME_CUDARC}"))
    };
    let others = ["cuda-12060", "cuda-13000"].map(|version| (version, choose(version)));
    for (version, (dependencies, main)) in [("cuda-11040", own)].into_iter().chain(others) {
        let project = project(folder.join(version), &dependencies, &main)?;
        output(&mut cargo("build", source, &project)?)?;
        let tree = output(cargo("tree", source, &project)?.args(["--prefix", "none"]))?;
        let mut crates: Vec<&str> =
            tree.lines().filter_map(|line| line.split(' ').next()).collect();
        crates.sort_unstable();
        crates.dedup();
        ensure!(crates.contains(&"nvinfer-sys"), "cannot read the dependency tree:\n{tree}");
        let heavy = crates.iter().find(|name| HEAVY.iter().any(|word| name.contains(word)));
        ensure!(heavy.is_none(), "a program that only runs engines pulls in {heavy:?}");
        println!(
            "with {version}: a program that only runs engines builds, from {} crates",
            crates.len()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rust_block_becomes_a_program() {
        let readme = "```sh\nls\n```\n```rust,no_run\nfn main() {}\n```\n```rust\nlater\n```";
        assert_eq!(example(readme).unwrap(), "fn main() {}\n");
        assert!(example("```rust\nrun()?;\n```").unwrap().ends_with("{\nrun()?;\nOk(())\n}"));
        assert_eq!(example("```sh\nls\n```"), None);
    }
}
