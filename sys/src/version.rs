//! TensorRT's version numbers.

use std::fmt;
use std::str::FromStr;

/// A line of TensorRT releases. Each numbers its versions by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Edition {
    /// TensorRT for servers and Jetson boards.
    Standard,
    /// TensorRT-RTX.
    Rtx,
}

/// A TensorRT release. It prints and parses as `8.5.2` or `RTX 1.6.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Version {
    /// The line of releases.
    pub edition: Edition,
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
    /// The third number.
    pub patch: u32,
}

impl Version {
    /// A version from its parts.
    pub const fn new(edition: Edition, major: u32, minor: u32, patch: u32) -> Self {
        Version { edition, major, minor, patch }
    }

    /// Reads `getInferLibVersion`, in which the minor version had one digit before TensorRT 10.
    pub(crate) fn from_number(edition: Edition, number: u32) -> Self {
        let unit = if number < 10_000 { 1_000 } else { 10_000 };
        Version::new(edition, number / unit, number % unit / 100, number % 100)
    }

    /// The same without the patch number.
    pub(crate) fn series(self) -> Self {
        Version { patch: 0, ..self }
    }

    /// Whether both are of one edition and major version.
    pub(crate) fn same_major(self, other: Version) -> bool {
        (self.edition, self.major) == (other.edition, other.major)
    }

    /// The name of the series: `8.5` or `RTX 1.6`.
    pub(crate) fn series_name(self) -> String {
        let edition = if self.edition == Edition::Rtx { "RTX " } else { "" };
        format!("{edition}{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.series_name(), self.patch))
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (edition, numbers) = match text.strip_prefix("RTX ") {
            Some(numbers) => (Edition::Rtx, numbers),
            None => (Edition::Standard, text),
        };
        match numbers.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor]) => Ok(Version::new(edition, major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Version::new(edition, major, minor, patch)),
            _ => Err(format!("`{text}` is not a TensorRT version like 8.5.2 or RTX 1.6.1")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_numbering_schemes_decode() {
        for (edition, number, text) in [
            (Edition::Standard, 8502, "8.5.2"),
            (Edition::Standard, 8611, "8.6.11"),
            (Edition::Standard, 101_303, "10.13.3"),
            (Edition::Standard, 110_400, "11.4.0"),
            (Edition::Rtx, 10_601, "RTX 1.6.1"),
        ] {
            let version = Version::from_number(edition, number);
            assert_eq!(version.to_string(), text);
            assert_eq!(text.parse(), Ok(version));
        }
        assert!("ten".parse::<Version>().is_err());
    }
}
