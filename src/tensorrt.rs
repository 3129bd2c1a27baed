//! The handle to a loaded TensorRT.

use std::path::Path;

use nvinfer_sys::Library;

use crate::{Capabilities, Device, Engine, Plan, Refit, Result, Version};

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
    pub fn target(&self) -> crate::Target {
        let Version { edition, major, minor, .. } = self.version();
        match edition {
            crate::Edition::Rtx => crate::Target::rtx(major, minor),
            _ => crate::Target::tensorrt(major, minor),
        }
    }

    /// A builder with the default options.
    #[cfg(feature = "model")]
    pub fn builder(&self) -> crate::Builder {
        crate::Builder::new().tensorrt(*self)
    }

    /// Loads a plan file onto the first GPU. See [`Plan::open`] and [`Engine::new`].
    pub fn open_engine(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.load_engine(&Plan::open(path)?)
    }

    /// Loads a plan onto the first GPU. See [`Engine::new`].
    pub fn load_engine(&self, plan: &Plan) -> Result<Engine> {
        plan.check_runnable(*self)?;
        Engine::new(*self, Device::new(0)?, plan)
    }

    /// Loads a plan onto the first GPU, to be given other weights. See [`Refit::new`].
    pub fn refit(&self, plan: &Plan) -> Result<Refit> {
        plan.check_refittable(*self)?;
        Refit::new(*self, Device::new(0)?, plan)
    }

    /// The raw bindings.
    pub fn sys(&self) -> &'static Library {
        self.library
    }

    /// The error for a `feature` that only the versions that pass `test` have.
    pub(crate) fn lacks(&self, feature: &str, test: fn(Capabilities) -> bool) -> crate::Error {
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
