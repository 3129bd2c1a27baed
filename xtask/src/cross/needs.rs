//! What a binary asks of the system, checked against what JetPack 4.6 has.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

/// The newest symbol versions of glibc 2.27, and of GCC 7's libstdc++ and libgcc.
const NEWEST: [(&str, &[u32]); 4] =
    [("GLIBC", &[2, 27]), ("GLIBCXX", &[3, 4, 24]), ("CXXABI", &[1, 3, 11]), ("GCC", &[7, 0, 0])];

const LIBRARIES: [&str; 9] = [
    "ld-linux-aarch64.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libstdc++.so.6",
    "libutil.so.1",
];

/// Checks the output of `readelf --file-header --dynamic --version-info`, and gives the newest
/// version that is needed of each library.
pub fn check(readelf: &str) -> Result<String> {
    ensure!(readelf.contains("AArch64"), "it is not for aarch64");
    for line in readelf.lines() {
        let Some((_, value)) = line.trim_end_matches(']').split_once('[') else { continue };
        if line.contains("(NEEDED)") {
            ensure!(LIBRARIES.contains(&value), "it links {value}, which a board may lack");
        }
        let is_search_path = line.contains("(RPATH)") || line.contains("(RUNPATH)");
        ensure!(!is_search_path, "it looks for libraries in {value}, a folder of this machine");
    }

    let needs = readelf.split_once("Version needs section").map_or("", |(_, needs)| needs);
    let names = needs.split("Name: ").skip(1).filter_map(|rest| rest.split_whitespace().next());
    let mut newest: BTreeMap<&str, (Vec<u32>, &str)> = BTreeMap::new();
    for name in names {
        let (family, number) = name.split_once('_').unwrap_or((name, ""));
        let number: Option<Vec<u32>> = number.split('.').map(|part| part.parse().ok()).collect();
        let limit = NEWEST.iter().find(|(known, _)| *known == family);
        let (Some(number), Some((_, limit))) = (number, limit) else {
            bail!("it needs {name}, which JetPack 4.6 is not known to have");
        };
        ensure!(number[..] <= **limit, "it needs {name}, which is newer than JetPack 4.6's");
        let entry = newest.entry(family).or_default();
        *entry = entry.clone().max((number, name));
    }
    ensure!(newest.contains_key("GLIBC"), "readelf shows no version of glibc");
    Ok(newest.values().map(|(_, name)| *name).collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(dynamic: &str, names: &[&str]) -> Result<String, String> {
        let needs = names.iter().map(|name| format!("  0x10:   Name: {name}  Flags: none\n"));
        let text = format!(
            "  Machine: AArch64\n 0x01 (NEEDED) Shared library: [libc.so.6]\n{dynamic}\n\
             Version needs section '.gnu.version_r' contains 1 entry:\n{}",
            needs.collect::<String>()
        );
        check(&text).map_err(|error| error.to_string())
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let names = ["GLIBC_2.9", "GLIBC_2.27", "GLIBC_2.17", "GLIBCXX_3.4.9", "GLIBCXX_3.4.24"];
        assert_eq!(verdict("", &names).unwrap(), "GLIBC_2.27, GLIBCXX_3.4.24");
        for name in ["GLIBC_2.28", "GLIBCXX_3.4.25", "CXXABI_1.3.15", "GLIBC_ABI_DT_RELR", "X_1"] {
            assert!(verdict("", &["GLIBC_2.17", name]).unwrap_err().contains(name));
        }
        assert!(verdict("", &[]).is_err());
    }

    #[test]
    fn other_libraries_and_search_paths_are_refused() {
        let refusal = |line| verdict(line, &["GLIBC_2.17"]).unwrap_err();
        assert!(refusal(" 0x01 (NEEDED) Shared library: [libssl.so.3]").contains("libssl.so.3"));
        assert!(refusal(" 0x0f (RPATH) Library rpath: [/opt/lib]").contains("/opt/lib"));
    }
}
