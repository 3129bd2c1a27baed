//! The modules of `src/` import in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

use nvinfer_testkit::{Outcome, Trial, trials};

pub fn trials() -> Vec<Trial> {
    trials![a_module_imports_only_from_lower_layers, runs_have_no_private_way_in]
}

/// From the lowest on. Within a row, a module may use those before it.
const LAYERS: [&[&str]; 9] = [
    &["shape", "error", "files"],
    &["gpu"],
    &["trt"],
    &["plan", "plugin", "image"],
    &["engine"],
    &["run"],
    &["network"],
    &["build"],
    &["serve", "vision", "profile", "check", "doctor"],
];

/// Each file under `path`, with its lines that are not comments.
fn code(path: &Path) -> Outcome<Vec<(PathBuf, String)>> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| code(&entry?.path()));
        return Ok(entries.collect::<Outcome<Vec<_>>>()?.concat());
    }
    let text = fs::read_to_string(path)?;
    let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    Ok(vec![(path.to_owned(), Vec::from_iter(lines).join("\n"))])
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn a_module_imports_only_from_lower_layers() -> Outcome {
    let (order, mut faults) = (LAYERS.concat(), Vec::new());
    let rank = |name: &str| order.iter().position(|module| *module == name);
    for (path, text) in code(&source())? {
        let inner = path.strip_prefix(source())?.with_extension("");
        let module = inner.iter().next().unwrap().to_str().unwrap();
        if ["lib", "misuse"].contains(&module) {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for rest in text.split("crate::").skip(1) {
            let names = match rest.strip_prefix('{') {
                Some(group) => group.split('}').next().unwrap(),
                None => rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap(),
            };
            // A name that is no module's comes through `lib.rs`.
            let wrong = names.split(',').filter(|name| rank(name.trim()).is_none_or(|it| it > own));
            faults.extend(wrong.map(|name| format!("{} uses crate::{name}", inner.display())));
        }
        let depth = inner.iter().count() - usize::from(inner.ends_with("mod"));
        if text.lines().any(|line| line.starts_with(&format!("use {}", "super::".repeat(depth)))) {
            faults.push(format!("{} reaches lib.rs through super", inner.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

/// So vision, the profiler and the servers run engines as a user's program does.
fn runs_have_no_private_way_in() -> Outcome {
    for (path, text) in code(&source().join("run"))? {
        assert!(!text.contains("pub(crate)"), "{}", path.display());
    }
    Ok(())
}
