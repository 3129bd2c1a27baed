//! What the options for deployment mean for loading a plan: host code, and weights that it lacks.

use super::{Metadata, Plan, RecordedOptions};
use crate::error::{PlanFault, RefitFault, Result};
use crate::trt::TensorRt;

impl Plan {
    /// Lets TensorRT load the host code that the plan holds: the runtime of a version-compatible
    /// plan, or plugin libraries. The choice is not saved.
    ///
    /// That code runs with all the rights of this process, as a library's would.
    pub fn allow_host_code(mut self) -> Self {
        self.host_code = true;
        self
    }

    /// Whether its metadata says that it has no weights until it is [refitted](crate::Refit).
    pub fn is_stripped(&self) -> bool {
        self.options().is_some_and(|it| it.strip_weights)
    }

    /// Whether its metadata says that it can be given other weights.
    pub fn is_refittable(&self) -> bool {
        self.options().is_some_and(|it| it.refittable)
    }

    /// The builder's options, if it has metadata.
    pub(crate) fn options(&self) -> Option<&RecordedOptions> {
        Some(&self.metadata.as_ref()?.options)
    }

    pub(super) fn check_whole(&self) -> Result<()> {
        if self.is_stripped() { Err(self.error(PlanFault::Stripped)) } else { Ok(()) }
    }

    /// Refuses a plan that is known to give no engine in `trt`. This needs no GPU.
    pub(crate) fn check_runnable(&self, trt: TensorRt) -> Result<()> {
        self.check_whole()?;
        self.check_loadable(trt)
    }

    /// The same for one that is to be refitted.
    pub(crate) fn check_refittable(&self, trt: TensorRt) -> Result<()> {
        if self.options().is_some_and(|it| !it.refittable) {
            return Err(RefitFault::NotRefittable.into());
        }
        self.check_loadable(trt)
    }

    fn check_loadable(&self, trt: TensorRt) -> Result<()> {
        self.check_edition(trt.version())?;
        let Some(options) = self.options() else { return Ok(()) };
        if trt.is_lean() && !options.version_compatible {
            return Err(self.error(PlanFault::NeedsFullRuntime));
        }
        if options.version_compatible && !options.exclude_lean_runtime && !self.host_code {
            return Err(self.error(PlanFault::HostCode));
        }
        Ok(())
    }

    /// All that an engine needs to know of its plan.
    pub(crate) fn without_bytes(&self) -> Plan {
        Plan {
            metadata: self.metadata.clone(),
            path: self.path.clone(),
            dla_core: self.dla_core,
            host_code: self.host_code,
            kernel_files: self.kernel_files.clone(),
            ..Plan::new(Vec::new(), self.origin, None, None)
        }
    }

    /// This plan after a refit, with the `bytes` that were written of it, if any were.
    pub(crate) fn refitted(&self, bytes: Option<Vec<u8>>, is_refittable: bool) -> Plan {
        let update = |metadata: &Metadata| metadata.refitted(bytes.as_deref(), is_refittable);
        let metadata = self.metadata.as_ref().map(update);
        Plan { bytes: bytes.unwrap_or_default(), metadata, path: None, ..self.without_bytes() }
    }
}
