//! Plans: engines as bytes, and as files.

mod costs;
mod deploy;
mod header;
mod kernels;
mod metadata;
mod options;
mod outline;
mod placement;
mod triton;
mod ultralytics;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

pub(crate) use costs::{Node, NodeCosts};
use header::Origin;
pub(crate) use kernels::KernelCache;
#[cfg(feature = "model")]
pub(crate) use metadata::StoredTensor;
pub use metadata::{Metadata, RewriteRecord};
use nvinfer_sys::{Edition, Version};
pub(crate) use options::{PrecisionKind, RecordedOptions};
pub(crate) use outline::Outline;
pub use placement::{Placement, Processor};

use crate::error::{Error, PlanFault, Result};
use crate::files;
use crate::gpu::Device;
use crate::trt::Symptom;

/// A built engine, as the bytes that TensorRT made. Holding one needs no GPU.
///
/// A plan is code: load only those that you trust.
#[derive(Clone)]
pub struct Plan {
    bytes: Vec<u8>,
    origin: Origin,
    metadata: Option<Metadata>,
    ultralytics_json: Option<String>,
    path: Option<PathBuf>,
    /// Overrides the metadata's.
    dla_core: Option<usize>,
    /// Whether TensorRT may load host code from it.
    pub(crate) host_code: bool,
    /// The files that may keep the kernels which are compiled at run time, the preferred one first.
    pub(crate) kernel_files: Vec<PathBuf>,
    /// How long the build took, if this process made it.
    pub(crate) build_time: Option<Duration>,
}

impl Plan {
    /// Takes the bytes of a plan, whoever built it, or of an [Ultralytics](Self::ultralytics_json)
    /// `.engine` file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Plan::read(bytes.into(), &[], None)
    }

    /// The plan in a file's `bytes`. `json` is the file beside it, which may be its metadata.
    fn read(mut bytes: Vec<u8>, json: &[u8], path: Option<PathBuf>) -> Result<Self> {
        let error = |fault| Error::Plan { path: path.clone(), fault };
        let ultralytics_json = ultralytics::take_json(&mut bytes).map_err(error)?;
        let checked = Metadata::parse(json).and_then(|metadata| {
            metadata.map(|metadata| metadata.check(&bytes).map(|()| metadata)).transpose()
        });
        let plan = match checked {
            Ok(Some(metadata)) => Plan::vouched_for(bytes, metadata, path),
            unchecked => {
                // The header knows better if this is some other kind of file.
                let origin = header::read(&bytes).map_err(error)?;
                unchecked.map_err(error)?;
                Plan::new(bytes, origin, None, path)
            }
        };
        Ok(Plan { ultralytics_json, ..plan })
    }

    /// A plan that was just built or that matches its checksum, so that its header is not validated.
    pub(crate) fn vouched_for(bytes: Vec<u8>, metadata: Metadata, path: Option<PathBuf>) -> Self {
        let origin = header::read(&bytes).unwrap_or(Origin::Unknown);
        Plan::new(bytes, origin, Some(metadata), path)
    }

    fn new(
        bytes: Vec<u8>,
        origin: Origin,
        metadata: Option<Metadata>,
        path: Option<PathBuf>,
    ) -> Self {
        Plan {
            bytes,
            origin,
            metadata,
            ultralytics_json: None,
            path,
            dla_core: None,
            host_code: false,
            kernel_files: Vec::new(),
            build_time: None,
        }
    }

    /// Runs `build` as the phase that profiles and NVTX tools show under that name.
    #[cfg(feature = "model")]
    pub(crate) fn timed(build: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let (start, _range) =
            (std::time::Instant::now(), crate::gpu::nvtx::range(c"nvinfer build"));
        build().map(|plan| Plan { build_time: Some(start.elapsed()), ..plan })
    }

    #[cfg(feature = "model")]
    pub(crate) fn with_findings(
        mut self,
        model: &nvinfer_model::Model,
        costs: NodeCosts,
        apart: Option<Result<(), String>>,
    ) -> Self {
        if let Some(metadata) = &mut self.metadata {
            metadata.properties = model.properties();
            metadata.operations = Some(model.operations().map(|it| it.1.to_owned()).collect());
            metadata.costs = Some(costs);
            metadata.independent_samples = apart == Some(Ok(()));
            metadata.samples_may_mix = apart.and_then(Result::err);
        }
        self
    }

    /// Reads a plan file, whoever wrote it. If `PATH.json` holds its metadata, the checksum is
    /// checked.
    ///
    /// The kernels that TensorRT-RTX compiles for it are kept in `PATH.kernels`, so that later starts
    /// are quick. If that cannot be written, they go to the user's data folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = files::read(path)?;
        let json = files::read_if_present(&files::beside(path, ".json"))?.unwrap_or_default();
        let plan = Plan::read(bytes, &json, Some(path.to_owned()))?;
        Ok(Plan { kernel_files: kernels::files_of(path), ..plan })
    }

    /// Writes the plain plan, which `trtexec` and Triton can load, and its metadata to `PATH.json`.
    ///
    /// Whenever this fails or is interrupted, `path` holds a whole plan, old or new, or nothing.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let json_path = files::beside(path, ".json");
        let commit_plan = files::stage(path, &self.bytes)?;
        let json = self.metadata.as_ref().map(Metadata::to_json);
        let commit_json = json.map(|json| files::stage(&json_path, json.as_bytes())).transpose()?;
        // The old checksum goes first, so that it never stands beside the new plan.
        if let Some(old) = files::read_if_present(&json_path)? {
            if !matches!(Metadata::parse(&old), Ok(None)) {
                fs::remove_file(&json_path).map_err(files::failed("replace", &json_path))?;
            } else if commit_json.is_some() {
                let error =
                    io::Error::new(io::ErrorKind::AlreadyExists, "it is not a plan's metadata");
                return Err(files::failed("replace", &json_path)(error));
            }
        }
        commit_plan()?;
        kernels::forget(path);
        if self.ultralytics_json.is_some() {
            log::warn!("{} is a plain plan, without Ultralytics' JSON", path.display());
        }
        commit_json.map_or(Ok(()), |commit| commit())
    }

    /// The bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How it was built, if this crate built it.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.metadata.as_ref()
    }

    /// The JSON object that Ultralytics puts before the plan in an `.engine` file, with the model's
    /// `task`, `imgsz`, class `names` and so on. It is no part of the [bytes](Self::as_bytes), and is
    /// not [saved](Self::save).
    pub fn ultralytics_json(&self) -> Option<&str> {
        self.ultralytics_json.as_deref()
    }

    /// The file that it was read from. For a builder's plan, this shows that it came from the cache.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The TensorRT that built it, as far as its metadata or its header tells.
    pub fn built_by(&self) -> Option<Version> {
        match (self.metadata.as_ref().and_then(Metadata::tensorrt), self.origin) {
            (Some(version), _) | (None, Origin::Exactly(version)) => Some(version),
            (None, _) => None,
        }
    }

    /// The DLA core that it will be loaded onto: the one that it was built for, as far as its
    /// metadata tells, or the one given to [`on_dla_core`](Self::on_dla_core).
    pub fn dla_core(&self) -> Option<usize> {
        self.dla_core.or_else(|| self.options()?.dla_core)
    }

    /// Loads this DLA plan onto `core`. One plan can run on each core at once, and a plan that
    /// another program built does not tell its core. The choice is not saved.
    pub fn on_dla_core(mut self, core: usize) -> Result<Self> {
        if self.options().is_some_and(|options| options.dla_core.is_none()) {
            let reason = "the plan was built for the GPU alone".into();
            return Err(Error::InvalidOption { option: "on_dla_core", reason });
        }
        self.dla_core = Some(core);
        Ok(self)
    }

    pub(crate) fn error(&self, fault: PlanFault) -> Error {
        Error::Plan { path: self.path.clone(), fault }
    }

    fn wrong_version(&self, loaded: Version, messages: Vec<String>) -> Error {
        let built_by = self.built_by().map_or("8.5 or older".into(), |version| version.to_string());
        self.error(PlanFault::WrongVersion { built_by, loaded, messages })
    }

    /// Refuses a plan that no option could have made loadable in `loaded`.
    fn check_edition(&self, loaded: Version) -> Result<()> {
        let edition = match (self.built_by(), self.origin) {
            (Some(version), _) => version.edition,
            (None, Origin::Before8_6) => Edition::Standard,
            (None, _) => loaded.edition,
        };
        if edition == loaded.edition { Ok(()) } else { Err(self.wrong_version(loaded, Vec::new())) }
    }

    /// Names the cause of TensorRT's refusal to load the plan, where that can be told.
    pub(crate) fn explain(&self, error: Error, loaded: Version, device: Device) -> Error {
        let Error::TensorRt { action, messages } = error else { return error };
        if Symptom::HostCode.is_in(&messages) {
            return self.error(PlanFault::HostCode);
        }
        // Before 8.6 the header's size leaves out the header itself, so `header::read` misses a few lost bytes.
        if Symptom::TruncatedPlan.is_in(&messages) {
            let found = self.bytes.len() as u64;
            return self.error(PlanFault::Truncated { found, expected: found + 1 });
        }
        let blames_version = Symptom::OtherVersion.is_in(&messages);
        let other_version = match self.built_by() {
            Some(version) if self.options().is_some_and(|it| it.version_compatible) => {
                version > loaded || version != loaded && blames_version
            }
            Some(version) => version != loaded,
            None => self.origin == Origin::Before8_6 && blames_version,
        };
        let present = device.to_string();
        match self.metadata.as_ref().and_then(Metadata::gpu) {
            _ if other_version => self.wrong_version(loaded, messages),
            Some(gpu) if gpu != present => {
                self.error(PlanFault::WrongDevice { built_for: gpu.to_owned(), present, messages })
            }
            _ => Error::TensorRt { action, messages },
        }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("bytes", &self.bytes.len())
            .field("path", &self.path)
            .field("metadata", &self.metadata)
            .finish()
    }
}
