//! The generated tables: what each TensorRT version's binary interface looks like.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::api::Listing;
use crate::types::Entry;
use crate::{Edition, Method, Version};

/// The slots, enum values and layouts of one TensorRT version, as `cargo xtask abi` wrote them.
///
/// Each line is a key, a space and a value, which is `-` for what the version lacks.
#[derive(Debug)]
pub struct Table<'a> {
    version: Version,
    /// Whether it is for one early release, which differs from the rest of its series.
    is_exact: bool,
    facts: BTreeMap<&'a str, &'a str>,
}

impl<'a> Table<'a> {
    /// Reads a table's text.
    pub fn parse(text: &'a str) -> Option<Self> {
        Table::from_lines(text.lines().filter(|line| !line.starts_with('#')))
    }

    fn from_lines(mut lines: impl Iterator<Item = &'a str>) -> Option<Self> {
        let version = lines.next()?.strip_prefix("version ")?;
        let is_exact = version.matches('.').count() == 2;
        let facts = lines.map(|line| line.rsplit_once(' ')).collect::<Option<_>>()?;
        Some(Table { version: version.parse().ok()?, is_exact, facts })
    }

    /// The series that the table describes.
    pub fn version(&self) -> Version {
        self.version
    }

    /// What the table is for: a series like `8.5`, or a single release like `8.6.0`.
    pub fn name(&self) -> String {
        if self.is_exact { self.version.to_string() } else { self.version.series_name() }
    }

    pub(crate) fn text(&self, key: &str) -> Option<&'a str> {
        self.facts.get(key).copied().filter(|&value| value != "-")
    }

    pub(crate) fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    /// The value of an enumerator, named like `BuilderFlag::kFP16`.
    pub fn value(&self, enumerator: &str) -> Option<i32> {
        self.number(&format!("enum {enumerator}"))
    }

    /// The enumerator, like `kHALF`, that has `value` in the enum `name`.
    pub fn enumerator(&self, name: &str, value: i32) -> Option<&'a str> {
        self.enumerators(name)
            .find_map(|(enumerator, found)| (found == value).then_some(enumerator))
    }

    /// Each enumerator of the enum `name`, with its value.
    pub fn enumerators(&self, name: &str) -> impl Iterator<Item = (&'a str, i32)> {
        let prefix = format!("enum {name}::");
        let from_prefix = (std::ops::Bound::Included(&*prefix), std::ops::Bound::Unbounded);
        let facts = self.facts.range::<str, _>(from_prefix);
        facts.map_while(move |(&key, text)| Some((key.strip_prefix(&prefix)?, text.parse().ok()?)))
    }

    /// Whether this version has `method`.
    pub fn has(&self, method: Method) -> bool {
        self.entry(method.listing()).is_some()
    }

    pub(crate) fn entry(&self, method: &Listing) -> Option<Entry> {
        let implementation = self.number(&format!("implementation {}", method.class)).unwrap_or(0);
        (0..).zip(method.signatures).find_map(|(signature, text)| {
            let slot = self.number(&slot_key(method, text))?;
            Some(Entry { implementation, slot, signature })
        })
    }

    /// The mangled name of each class that the library implements, with its number of slots.
    pub(crate) fn vtables(&self) -> impl Iterator<Item = (&'a str, usize)> {
        let lengths = self.facts.iter();
        lengths.filter_map(|(key, text)| Some((key.strip_prefix("vtable ")?, text.parse().ok()?)))
    }

    /// What this table states that is not so in `other`. If nothing, it can drive that version.
    pub fn conflicts(&self, other: &Table) -> Vec<&'a str> {
        let differs = |key: &&str| match key.starts_with("vtable ") {
            // A class may gain methods at its end.
            true => other.number::<usize>(key) < self.number(key),
            false => self.text(key).is_some_and(|ours| other.text(key) != Some(ours)),
        };
        self.facts.keys().copied().filter(differs).collect()
    }
}

fn slot_key(method: &Listing, signature: &str) -> String {
    format!("slot {}::{} {signature}", method.class, method.name)
}

impl Table<'static> {
    /// The tables that are built in, oldest first within each edition.
    pub fn all() -> &'static [Table<'static>] {
        static ALL: LazyLock<Vec<Table>> = LazyLock::new(|| {
            let (text, tables): (&str, &[&[u16]]) =
                include!(concat!(env!("OUT_DIR"), "/tables.rs"));
            let lines: Vec<&str> = text.lines().collect();
            let parse = |numbers: &&[u16]| {
                Table::from_lines(numbers.iter().map(|&number| lines[usize::from(number)]))
                    .expect("a committed table is well formed")
            };
            let mut tables: Vec<Table> = tables.iter().map(parse).collect();
            tables.sort_by_key(|table| (table.version, !table.is_exact));
            tables
        });
        &ALL
    }

    /// The table that drives `version`.
    ///
    /// That is its own, or else the nearest older one of its major version. RTX reorders its
    /// methods between minor versions, so it always needs its own.
    pub fn for_version(version: Version) -> Option<&'static Table<'static>> {
        let all = Table::all();
        if let Some(exact) = all.iter().find(|table| table.is_exact && table.version == version) {
            return Some(exact);
        }
        let version = version.series();
        let older = all.iter().rfind(|table| table.version <= version)?;
        let holds = version.edition == Edition::Standard && older.version.same_major(version);
        (older.version == version || holds).then_some(older)
    }

    /// Whether `version` came after every table of its major version.
    pub(crate) fn predate(version: Version) -> bool {
        let mut same = Table::all().iter().filter(|table| table.version.same_major(version));
        same.all(|table| table.version < version.series())
    }

    /// Names the versions whose table passes `test`, like `8.2 to 10.16, RTX 1.7`.
    pub fn versions_with(test: impl Fn(&Table) -> bool) -> String {
        let runs = Table::all()
            .chunk_by(|a, b| a.version.edition == b.version.edition && test(a) == test(b))
            .filter(|run| test(&run[0]))
            .map(|run| match run {
                [first, .., last] => {
                    format!("{} to {}", first.version.series_name(), last.version.series_name())
                }
                _ => run[0].version.series_name(),
            })
            .collect::<Vec<_>>();
        if runs.is_empty() { "none".into() } else { runs.join(", ") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::LISTINGS;

    fn table(version: &str) -> Option<&'static Table<'static>> {
        Table::for_version(version.parse().unwrap())
    }

    #[test]
    fn every_table_answers_for_every_listed_signature() {
        for table in Table::all() {
            for method in LISTINGS {
                for signature in method.signatures {
                    let key = slot_key(method, signature);
                    assert!(table.facts.contains_key(&*key), "{} lacks {key}", table.version);
                }
            }
        }
    }

    #[test]
    fn every_enum_that_the_compiler_saw_has_values() {
        for table in Table::all() {
            for name in table.facts.keys().filter_map(|key| key.strip_prefix("size ")) {
                let has = |kind| {
                    table.facts.keys().any(|key| key.starts_with(&format!("{kind} {name}::")))
                };
                let exists = table.text(&format!("size {name}")).is_some();
                assert_eq!(has("enum") || has("offset"), exists, "{}: {name}", table.version);
            }
        }
    }

    #[test]
    fn every_listed_method_exists_somewhere() {
        for method in LISTINGS {
            let exists = Table::all().iter().any(|table| table.entry(method).is_some());
            assert!(exists, "{}::{}", method.class, method.name);
        }
    }

    #[test]
    fn versions_get_their_own_table_or_an_older_one() {
        let chosen = |version| table(version).map(Table::name);
        for (version, series) in [
            ("8.2.1", "8.2"),
            ("8.4.3", "8.2"),
            ("8.5.2", "8.5"),
            ("8.6.0", "8.6.0"),
            ("8.6.2", "8.6"),
            ("10.2.0", "10.1"),
            ("10.6.0", "10.3"),
            ("10.8.0", "10.8"),
            ("10.10.0", "10.9"),
            ("10.17.0", "10.16"),
            ("11.3.0", "11.0"),
            ("11.4.0", "11.4"),
            ("11.5.0", "11.4"),
            ("RTX 1.6.1", "RTX 1.6"),
        ] {
            assert_eq!(chosen(version).as_deref(), Some(series), "{version}");
        }
        for unknown in ["7.2.3", "8.0.1", "12.0.0", "RTX 1.2", "RTX 1.8"] {
            assert_eq!(chosen(unknown), None, "{unknown}");
        }
        let is_newer = |version: &str| Table::predate(version.parse().unwrap());
        assert_eq!(["11.3.0", "11.4.1", "11.5.0"].map(is_newer), [false, false, true]);
    }

    #[test]
    fn a_table_conflicts_with_one_that_moved_a_slot() {
        let conflicts = table("RTX 1.4").unwrap().conflicts(table("RTX 1.5").unwrap());
        assert!(conflicts.iter().any(|key| key.starts_with("slot ")), "{conflicts:?}");
    }

    #[test]
    fn enum_values_are_those_of_the_version() {
        let value = |version, name| table(version).unwrap().value(name);
        assert_eq!(value("8.5", "BuilderFlag::kREFIT"), Some(5));
        assert_eq!(value("10.3", "BuilderFlag::kREFIT"), Some(4));
        assert_eq!(value("10.3", "NetworkDefinitionCreationFlag::kSTRONGLY_TYPED"), Some(1));
        assert_eq!(value("11.4", "NetworkDefinitionCreationFlag::kSTRONGLY_TYPED"), Some(0));
        assert_eq!(value("11.4", "BuilderFlag::kFP16"), None);
        let same_gpus = "HardwareCompatibilityLevel::kSAME_COMPUTE_CAPABILITY";
        assert_eq!(
            ["10.8", "10.9", "10.12"].map(|it| value(it, same_gpus)),
            [None, Some(2), Some(2)]
        );
        assert_eq!(table("8.2").unwrap().enumerator("DataType", 1), Some("kHALF"));
        assert_eq!(table("8.2").unwrap().enumerator("DataType", 99), None);
    }

    #[test]
    fn the_methods_that_10_8_moved_have_their_own_slots_there() {
        let slot = |version| {
            let method = Method::INetworkDefinition_addQuantizeV2.listing();
            table(version).unwrap().entry(method).unwrap().slot
        };
        assert_eq!(["10.7", "10.8", "10.9"].map(slot), [66, 67, 66]);
    }

    #[test]
    fn tensorrt_8_deletes_its_parser_through_one_slot() {
        for version in ["8.2", "8.5", "8.6.0", "8.6.1"] {
            assert_eq!(table(version).unwrap().number("delete IParser"), Some(5), "{version}");
        }
    }

    #[test]
    fn versions_are_named_in_runs() {
        let levels = Method::IBuilderConfig_setBuilderOptimizationLevel;
        assert_eq!(
            Table::versions_with(|table| table.has(levels)),
            "8.6 to 11.4, RTX 1.3 to RTX 1.7"
        );
        assert_eq!(Table::versions_with(|_| false), "none");
    }
}
