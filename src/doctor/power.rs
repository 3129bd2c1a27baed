//! The power modes of `nvpmodel`, from its files: asking the program itself may need root.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::read;

/// A set of limits on a Jetson's cores and clocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PowerMode {
    /// The number that `nvpmodel -m` takes.
    pub id: u32,
    /// Its name, such as `MAXN` or `15W`, if the configuration can be read.
    pub name: Option<String>,
}

impl fmt::Display for PowerMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

struct Definition<'a> {
    id: u32,
    name: &'a str,
    cores: usize,
}

impl Definition<'_> {
    /// Orders modes by what they allow. Mode 0 is not always the highest: it is 15 W on Orin Nano,
    /// and has two cores on Xavier NX, which has no `MAXN`.
    fn rank(&self) -> (bool, bool, u32, usize) {
        let watts = self.name.split('_').find_map(|part| part.strip_suffix('W')?.parse().ok());
        (self.name.contains("MAXN"), self.name.contains("SUPER"), watts.unwrap_or(0), self.cores)
    }

    fn mode(&self) -> PowerMode {
        PowerMode { id: self.id, name: Some(self.name.to_owned()) }
    }
}

/// The mode in force, and the fastest.
pub(super) fn modes(root: &Path) -> (Option<PowerMode>, Option<PowerMode>) {
    let configuration = read(root, "etc/nvpmodel.conf").unwrap_or_default();
    let definitions = parse(&configuration);
    let status = read(root, "var/lib/nvpmodel/status").unwrap_or_default();
    let id: Option<u32> = field(&status, "pmode:").and_then(|id| id.parse().ok());
    let current = id.map(|id| {
        let defined = definitions.iter().find(|definition| definition.id == id);
        defined.map_or(PowerMode { id, name: None }, Definition::mode)
    });
    // Among equals the mode in force wins, so that no needless change is advised.
    let fastest = definitions.iter().max_by_key(|mode| (mode.rank(), Some(mode.id) == id));
    (current, fastest.map(Definition::mode))
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key))
}

/// Reads each `< POWER_MODEL ID=0 NAME=MAXN >`, and the `CPU_ONLINE CORE_0 1` lines below it.
fn parse(configuration: &str) -> Vec<Definition<'_>> {
    let mut definitions = Vec::new();
    for line in configuration.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('<') {
            let header = header.trim_end_matches('>').trim();
            let id = field(header, "ID=").and_then(|id| id.parse().ok());
            if header.starts_with("POWER_MODEL")
                && let (Some(id), Some(name)) = (id, field(header, "NAME="))
            {
                definitions.push(Definition { id, name, cores: 0 });
            }
        } else if let ["CPU_ONLINE", _, "1"] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let Some(definition) = definitions.last_mut()
        {
            definition.cores += 1;
        }
    }
    definitions
}
