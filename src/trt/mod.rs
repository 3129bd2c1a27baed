//! The loaded TensorRT: what it can do, its type codes, and what its log means.

mod capabilities;
pub(crate) mod dla;
mod log;
mod types;

use std::path::Path;

pub use capabilities::Capabilities;
use nvinfer_sys::{Library, Version};
pub(crate) use types::{data_type, type_code};

#[cfg(feature = "model")]
pub(crate) use self::log::obeyed;
pub(crate) use self::log::{Symptom, accepted, attempt};
use crate::error::Result;

/// A loaded TensorRT. It stays loaded for the life of the process, so this is a cheap copy.
#[derive(Clone, Copy, Debug)]
pub struct TensorRt {
    library: &'static Library,
}

impl TensorRt {
    /// Loads the machine's TensorRT. This needs no GPU.
    ///
    /// If `TENSORRT_LIB_DIR` is set, that is the only place to look. Otherwise the places are
    /// `LD_LIBRARY_PATH`, the system's and JetPack's folders, pip's, and the one of `trt setup`.
    pub fn load() -> Result<Self> {
        Ok(Library::find()?.into())
    }

    /// Loads the TensorRT at `path`: its main library, or a folder that holds it.
    pub fn load_from(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Library::open(path)?.into())
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.library.version()
    }

    /// The file that was loaded.
    pub fn path(&self) -> &'static Path {
        self.library.path()
    }

    /// Whether it is the lean runtime, `libnvinfer_lean`. That loads and refits version-compatible
    /// plans, and builds nothing. The search takes it only if it finds no full library.
    pub fn is_lean(&self) -> bool {
        self.library.is_lean()
    }

    /// What this version can do, given a full library.
    pub fn capabilities(&self) -> Capabilities {
        Capabilities::of(self.library.table())
    }

    /// Its ONNX parser, as a target for [`Model::lower`](crate::Model::lower).
    #[cfg(feature = "model")]
    pub fn target(&self) -> nvinfer_model::Target {
        let Version { edition, major, minor, .. } = self.version();
        match edition {
            nvinfer_sys::Edition::Rtx => nvinfer_model::Target::rtx(major, minor),
            _ => nvinfer_model::Target::tensorrt(major, minor),
        }
    }

    /// The raw bindings.
    pub fn sys(&self) -> &'static Library {
        self.library
    }

    /// The error for a `feature` that only the versions that pass `test` have.
    pub(crate) fn lacks(
        &self,
        feature: &str,
        test: fn(Capabilities) -> bool,
    ) -> crate::error::Error {
        self.library.unsupported(feature, |table| test(Capabilities::of(table))).into()
    }

    /// Fails unless this version passes `test`.
    pub(crate) fn require(&self, feature: &str, test: fn(Capabilities) -> bool) -> Result<()> {
        if test(self.capabilities()) { Ok(()) } else { Err(self.lacks(feature, test)) }
    }
}

impl From<&'static Library> for TensorRt {
    fn from(library: &'static Library) -> Self {
        TensorRt { library }
    }
}
