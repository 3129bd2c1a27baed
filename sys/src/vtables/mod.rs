//! Holds a table against the library that was loaded.
//!
//! TensorRT's libraries keep their RTTI, so each class's vtable can be found and measured with no
//! GPU. One that is shorter than the headers say shows that the library was built from other
//! headers. A method that has moved within a vtable cannot be seen, nor can the loss of as few
//! methods as NVIDIA's class adds to the header's, which is mostly one.

mod memory;
mod rtti;

use std::fmt;

use crate::companions::SharedObject;
use crate::{LoadError, Table, Version};

/// The length of one class's vtable, by the headers and in the library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VtableCheck {
    /// NVIDIA's name for it, such as `VBuilder`.
    pub class: String,
    /// The slots that the table's headers give it.
    pub in_headers: usize,
    /// The slots of its shortest implementation, which may have added methods of its own.
    pub in_library: usize,
}

impl VtableCheck {
    /// Whether the library has every slot that the headers have.
    pub fn holds(&self) -> bool {
        self.in_library >= self.in_headers
    }
}

impl fmt::Display for VtableCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let VtableCheck { class, in_headers, in_library } = self;
        write!(f, "{class} has {in_library} slots, and {in_headers} in the headers")
    }
}

/// Measures each class of `table` that `object` implements.
pub(crate) fn check(object: &SharedObject, table: &Table) -> Vec<VtableCheck> {
    let lengths = object.dynamic_section().map(rtti::vtable_lengths).unwrap_or_default();
    let measure = |(mangled, in_headers): (&str, usize)| {
        let in_library = *lengths.get(mangled.as_bytes())?;
        Some(VtableCheck { class: last_name(mangled).to_owned(), in_headers, in_library })
    };
    table.vtables().filter_map(measure).collect()
}

/// Refuses an `object` that contradicts `table`. A `version` that is newer than all tables is also
/// refused if it cannot be checked, which shows in that its main `class` is not found.
pub(crate) fn verify(
    object: &SharedObject,
    table: &Table,
    version: Version,
    class: &str,
) -> Result<(), LoadError> {
    let checks = check(object, table);
    let short = Vec::from_iter(checks.iter().filter(|it| !it.holds()).map(ToString::to_string));
    let reason = if !short.is_empty() {
        short.join("; ")
    } else if Table::predate(version) && checks.iter().all(|check| check.class != class) {
        format!("it is the newer {version}, and has no {class} to check")
    } else {
        return Ok(());
    };
    Err(LoadError::Mismatch { path: object.path().to_owned(), table: table.name(), reason })
}

/// `VBuilder`, of `N8nvinfer14apiv8VBuilderE`. Each part has its length before it.
fn last_name(mangled: &str) -> &str {
    let (mut rest, mut name) = (mangled.trim_start_matches('N'), mangled);
    loop {
        let text = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = rest[..rest.len() - text.len()].parse().ok();
        let Some(parts) = length.and_then(|length| text.split_at_checked(length)) else {
            return name;
        };
        (name, rest) = parts;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_name_gives_its_class() {
        assert_eq!(last_name("N8nvinfer14apiv8VBuilderE"), "VBuilder");
        assert_eq!(last_name("N8nvinfer14apiv11VRNNv2LayerE"), "VRNNv2Layer");
    }

    #[test]
    fn a_library_with_no_rtti_is_refused_only_if_it_is_newer_than_the_tables() {
        let object = SharedObject::open("libm.so.6".into()).unwrap();
        let verdict = |version: &str| {
            let version = version.parse().unwrap();
            verify(&object, Table::for_version(version).unwrap(), version, "VRuntime")
        };
        assert!(verdict("11.4.1").is_ok());
        let error = verdict("11.5.0").unwrap_err().to_string();
        assert!(error.contains("it is the newer 11.5.0, and has no VRuntime to check"), "{error}");
    }
}
