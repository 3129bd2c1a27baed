//! Who is to read a model.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A major and a minor version.
pub(super) type Release = (u32, u32);

/// Later than any release.
pub(super) const NEVER: Release = (u32::MAX, 0);
/// The oldest TensorRT, and the oldest TensorRT-RTX, that this crate knows.
pub(super) const OLDEST: Release = (8, 2);
pub(super) const RTX: Release = (1, 3);

/// The reader that a model is lowered for. It parses from `8.5`, `10.3`, `rtx-1.6` and the like,
/// with or without a patch number, and from `all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target(Reader);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Reader {
    TensorRt(Release),
    Rtx(Release),
    /// Each TensorRT, and each TensorRT-RTX, from these on.
    From(Release, Release),
    Onnx,
    #[cfg(feature = "reference")]
    Cpu,
}

/// Who reads a form rightly.
#[derive(Clone, Copy, Debug)]
pub(super) struct Support {
    /// The first TensorRT, and the first TensorRT-RTX.
    pub tensorrt: Release,
    pub rtx: Release,
    /// Whether it stays in a model that is only to be standard ONNX.
    pub onnx: bool,
    /// Whether tract does.
    #[cfg_attr(not(feature = "reference"), expect(dead_code))]
    pub cpu: bool,
}

impl Support {
    pub const NONE: Self = Self { onnx: false, cpu: false, ..Self::since(NEVER, NEVER) };
    pub const INT64: Self = Self::since((9, 0), RTX);
    pub const NEW_TYPES: Self = Self::since((9, 0), RTX);

    pub const fn since(tensorrt: Release, rtx: Release) -> Self {
        Self { tensorrt, rtx, onnx: true, cpu: true }
    }
}

impl Target {
    /// Every TensorRT from 8.2 on, and every TensorRT-RTX.
    pub const ALL: Self = Self(Reader::From(OLDEST, RTX));

    /// Any reader of standard ONNX. onnxruntime's own operations are replaced, and no parser's
    /// limits apply.
    pub const ONNX: Self = Self(Reader::Onnx);

    #[cfg(feature = "reference")]
    pub(crate) const CPU: Self = Self(Reader::Cpu);

    /// The ONNX parser of one version of TensorRT.
    pub const fn tensorrt(major: u32, minor: u32) -> Self {
        Self(Reader::TensorRt((major, minor)))
    }

    /// The ONNX parser of one version of TensorRT-RTX.
    pub const fn rtx(major: u32, minor: u32) -> Self {
        Self(Reader::Rtx((major, minor)))
    }

    pub(super) fn is_parser(self) -> bool {
        matches!(self.0, Reader::TensorRt(_) | Reader::Rtx(_) | Reader::From(..))
    }

    pub(super) fn is_one_version(self) -> bool {
        matches!(self.0, Reader::TensorRt(_) | Reader::Rtx(_))
    }

    pub(super) fn has(self, support: Support) -> bool {
        match self.0 {
            Reader::TensorRt(release) => release >= support.tensorrt,
            Reader::Rtx(release) => release >= support.rtx,
            Reader::From(tensorrt, rtx) => tensorrt >= support.tensorrt && rtx >= support.rtx,
            Reader::Onnx => support.onnx,
            #[cfg(feature = "reference")]
            Reader::Cpu => support.cpu,
        }
    }

    /// No parser checks the opset, so a newer one would be read by the rules of an older.
    pub(super) fn newest_opset(self) -> i64 {
        let limits = [((8, 5), 13), ((10, 0), 17), ((10, 9), 20), ((10, 14), 22)];
        let lacks = |&(release, _): &(Release, i64)| !self.has(Support::since(release, RTX));
        match self.0 {
            #[cfg(feature = "reference")]
            Reader::Cpu => 18,
            _ => limits.into_iter().find(lacks).map_or(i64::MAX, |(_, opset)| opset),
        }
    }

    /// Those of a range of versions that have `support`, if they are some but not all.
    pub(super) fn narrowed(self, support: Support) -> Option<Self> {
        let Reader::From(tensorrt, rtx) = self.0 else { return None };
        let fewer = Self(Reader::From(tensorrt.max(support.tensorrt), rtx.max(support.rtx)));
        (fewer != self && fewer.0 != Reader::From(NEVER, NEVER)).then_some(fewer)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Reader::TensorRt((major, minor)) => write!(f, "TensorRT {major}.{minor}"),
            Reader::Rtx((major, minor)) => write!(f, "TensorRT-RTX {major}.{minor}"),
            Reader::From(OLDEST, RTX) => f.write_str("every TensorRT"),
            Reader::From(first, NEVER) => write!(f, "{} and later", Self(Reader::TensorRt(first))),
            Reader::From(NEVER, first) => write!(f, "{} and later", Self(Reader::Rtx(first))),
            Reader::From(tensorrt, rtx) => {
                let [a, b] = [Reader::From(tensorrt, NEVER), Reader::From(NEVER, rtx)].map(Self);
                write!(f, "{a}, and {b}")
            }
            Reader::Onnx => f.write_str("standard ONNX"),
            #[cfg(feature = "reference")]
            Reader::Cpu => f.write_str("the CPU reference"),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_lowercase();
        let rtx = lower.strip_prefix("rtx").map(|rest| rest.trim_start_matches([' ', '-', '_']));
        let numbers: Result<Vec<u32>, _> =
            rtx.unwrap_or(&lower).split('.').map(str::parse).collect();
        match (rtx, numbers.as_deref()) {
            _ if lower == "all" => Ok(Self::ALL),
            (Some(_), Ok(&[1, minor, ..])) if (1, minor) >= RTX => Ok(Self::rtx(1, minor)),
            (None, Ok(&[major @ ..=11, minor, ..])) if (major, minor) >= OLDEST => {
                Ok(Self::tensorrt(major, minor))
            }
            _ => Err(Error::UnknownName {
                kind: "supported TensorRT version",
                name: text.to_owned(),
                known: ["8.2", "8.5", "10.3", "rtx-1.6", "all"].map(str::to_owned).into(),
            }),
        }
    }
}
