//! Where TensorRT may be. This is the only module that reads the environment.

use std::env::{self, consts::ARCH};
use std::fs;
use std::path::{Path, PathBuf};

use crate::Edition;

/// A folder to search, and what led to it.
pub(crate) type Place = (PathBuf, &'static str);

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn path_list(name: &str) -> Vec<PathBuf> {
    let list = env::var_os(name).unwrap_or_default();
    // An empty or relative entry would load code from wherever the program happens to run.
    env::split_paths(&list).filter(|path| path.is_absolute()).collect()
}

/// The user's folder for what `trt` installs: `NVINFER_HOME`, or `nvinfer` in the XDG data folder.
pub fn data_dir() -> Option<PathBuf> {
    let xdg = || variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    variable("NVINFER_HOME").or_else(|| Some(xdg()?.join("nvinfer")))
}

/// The folder into which `trt setup` puts TensorRT's libraries.
pub fn setup_dir() -> Option<PathBuf> {
    Some(data_dir()?.join("runtime"))
}

/// The entries of `folder` whose names begin with `prefix`, highest version first.
pub(crate) fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort_by_cached_key(|name| {
        let numbers =
            name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok());
        std::cmp::Reverse(numbers.collect::<Vec<u64>>())
    });
    names.iter().map(|name| folder.join(name)).collect()
}

/// The places to search, in order. `TENSORRT_LIB_DIR` is a choice, so it rules out the others.
pub(crate) fn places() -> Vec<Place> {
    if let Some(folder) = variable("TENSORRT_LIB_DIR") {
        return vec![(folder, "TENSORRT_LIB_DIR; unset it to search the usual places")];
    }
    let groups = [
        (path_list("LD_LIBRARY_PATH"), "LD_LIBRARY_PATH"),
        (system_folders(), "system and JetPack"),
        (pip_folders(), "pip"),
        (setup_dir().into_iter().collect(), "trt setup"),
    ];
    let mut places: Vec<Place> = Vec::new();
    for (folders, why) in groups {
        for folder in folders {
            if places.iter().all(|(known, _)| *known != folder) {
                places.push((folder, why));
            }
        }
    }
    places
}

fn default_folders() -> [PathBuf; 3] {
    [format!("/usr/lib/{ARCH}-linux-gnu").into(), "/usr/lib64".into(), "/usr/lib".into()]
}

/// Whether the system's loader looks in `folder` with no cache and no variable.
pub(crate) fn is_searched_by_default(folder: &Path) -> bool {
    fs::canonicalize(folder).is_ok_and(|folder| default_folders().contains(&folder))
}

fn system_folders() -> Vec<PathBuf> {
    let mut folders = default_folders().to_vec();
    folders.extend(["/usr/local/lib", "/usr/local/cuda/lib64"].map(Into::into));
    for file in children(Path::new("/etc/ld.so.conf.d"), "") {
        let text = fs::read_to_string(file).unwrap_or_default();
        let listed = text.lines().map(|line| PathBuf::from(line.trim()));
        folders.extend(listed.filter(|folder| folder.is_absolute() && folder.is_dir()));
    }
    for parent in ["/usr/local", "/opt"] {
        for prefix in ["TensorRT", "tensorrt"] {
            folders.extend(children(Path::new(parent), prefix).iter().map(|root| root.join("lib")));
        }
    }
    folders
}

/// The `site-packages` folders of the Pythons that the user is likely to have installed into.
fn pip_folders() -> Vec<PathBuf> {
    let home = variable("HOME");
    let mut prefixes: Vec<PathBuf> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    prefixes.extend(home.iter().map(|home| home.join(".local")));
    for bin in path_list("PATH").iter().filter(|bin| bin.join("python3").exists()) {
        let Some(prefix) = bin.parent() else { continue };
        if bin.ends_with("shims") {
            prefixes.extend(children(&prefix.join("versions"), "3"));
        }
        prefixes.push(prefix.to_owned());
    }
    prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));

    let pythons = prefixes.iter().flat_map(|prefix| children(&prefix.join("lib"), "python3"));
    let sites =
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    path_list("PYTHONPATH").into_iter().chain(sites).filter(|site| site.is_dir()).collect()
}

const LEAN: &str = "libnvinfer_lean.so";

const STEMS: [(&str, Edition); 3] = [
    ("libnvinfer.so", Edition::Standard),
    ("libtensorrt_rtx.so", Edition::Rtx),
    (LEAN, Edition::Standard),
];

/// Whether a library is the lean runtime, which has no builder.
pub(crate) fn is_lean(file: &Path) -> bool {
    file.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(LEAN))
}

/// The edition of a library, which only its file name tells.
pub(crate) fn edition(file: &Path) -> Option<Edition> {
    let name = file.file_name()?.to_str()?;
    STEMS.iter().find(|(stem, _)| name.starts_with(stem)).map(|&(_, edition)| edition)
}

/// The libraries in `places`, in order. A lean runtime comes after every full one, wherever that is.
pub(crate) fn candidates(places: &[Place]) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = places.iter().flat_map(|(folder, _)| libraries(folder)).collect();
    files.sort_by_key(|file| is_lean(file));
    files
}

/// The TensorRT libraries in `folder`, or in its `lib` or one of the packages that pip puts there.
fn libraries(folder: &Path) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = Vec::new();
    for inner in ["", "lib", "tensorrt_libs", "tensorrt", "tensorrt_rtx_libs", "tensorrt_lean_libs"]
    {
        for file in STEMS.iter().flat_map(|(stem, _)| children(&folder.join(inner), stem)) {
            // The same file is usually there under three names.
            let real = fs::canonicalize(&file).ok();
            if real.is_some() && found.iter().all(|known| fs::canonicalize(known).ok() != real) {
                found.push(file);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_come_newest_first_and_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("tensorrt_rtx_libs")).unwrap();
        let expected =
            ["libnvinfer.so.10.3.0", "libnvinfer.so.8", "tensorrt_rtx_libs/libtensorrt_rtx.so.1"];
        for name in expected.iter().chain(&["libnvinfer_plugin.so.8"]) {
            fs::write(path(name), "").unwrap();
        }
        std::os::unix::fs::symlink(expected[0], path("libnvinfer.so.10")).unwrap();
        std::os::unix::fs::symlink("gone", path("libnvinfer.so.11")).unwrap();
        assert_eq!(libraries(folder.path()), expected.map(path));
    }

    #[test]
    fn a_lean_runtime_is_the_last_resort() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let expected =
            ["b/libnvinfer.so.8", "a/tensorrt_lean_libs/libnvinfer_lean.so.11"].map(path);
        for file in &expected {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        assert_eq!(candidates(&[(path("a"), ""), (path("b"), "")]), expected);
    }
}
