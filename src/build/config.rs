//! The options, as TensorRT's builder configuration.

use std::path::Path;

use nvinfer_sys::{IBuilderConfig, Logged, Owned, portable};

use super::compile::BuildNetwork;
use super::options::{DEFAULT_LEVEL, Options};
use super::progress::Monitor;
use super::{Builder, shapes};
use crate::error::{Error, Result, invalid};
use crate::files;
use crate::gpu::Device;
use crate::plan::StoredTensor;
use crate::shape::OptimizationProfile;
use crate::trt::{Symptom, accepted, attempt, obeyed};

/// The fields drop in this order, each before what it borrows.
pub(super) struct Config<'a> {
    config: Owned<IBuilderConfig>,
    timing_file: Option<&'a Path>,
    network: &'a BuildNetwork,
}

impl<'a> Config<'a> {
    pub fn new(
        network: &'a BuildNetwork,
        settings: &'a Builder,
        inputs: &[StoredTensor],
        device: Option<Device>,
        fp16: bool,
    ) -> Result<Self> {
        let trt = network.trt.sys();
        // SAFETY: the builder is live, and is borrowed for as long as the configuration exists.
        let config =
            unsafe { Owned::new(trt, trt.IBuilder_createBuilderConfig(network.builder())?)? };
        let mut this = Config { config, timing_file: None, network };
        obeyed(|| this.set_options(&settings.options, device, fp16))?;
        this.set_shapes(&settings.options, inputs)?;
        if let Some(path) = &settings.timing_cache {
            this.load_timings(path)?;
        }
        if let Some(observer) = &settings.progress {
            let monitor = Monitor::new(trt, observer.clone())?;
            let monitor = network.monitor.get_or_init(|| monitor).as_ptr();
            // SAFETY: the configuration is live, and the network keeps the monitor beyond the builder.
            unsafe { trt.IBuilderConfig_setProgressMonitor(this.as_ptr(), monitor)? };
        }
        Ok(this)
    }

    pub fn as_ptr(&self) -> *mut IBuilderConfig {
        self.config.as_ptr()
    }

    pub fn set_flag(&self, flag: &str) -> Result<()> {
        let trt = self.network.trt.sys();
        // SAFETY: the configuration is live, and the value is this version's.
        obeyed(|| unsafe { Ok(trt.IBuilderConfig_setFlag(self.as_ptr(), trt.value(flag)?)?) })
    }

    fn set_options(&self, options: &Options, device: Option<Device>, fp16: bool) -> Result<()> {
        let (trt, config) = (self.network.trt.sys(), self.as_ptr());
        // SAFETY: the configuration is live, and each value is this version's.
        unsafe {
            if fp16 && self.network.takes_flags() {
                self.set_flag("BuilderFlag::kFP16")?;
            }
            if !options.tf32 {
                trt.IBuilderConfig_clearFlag(config, trt.value("BuilderFlag::kTF32")?)?;
            }
            if options.debug_sync {
                self.set_flag("BuilderFlag::kDEBUG")?;
            }
            if let Some(count) = options.timing_iterations {
                trt.IBuilderConfig_setAvgTimingIterations(config, count as i32)?;
            }
            if options.optimization_level != DEFAULT_LEVEL {
                trt.IBuilderConfig_setBuilderOptimizationLevel(
                    config,
                    options.optimization_level.into(),
                )?;
            }
            // Before 8.4 the default is no workspace at all, and from then on the whole GPU.
            let whole_gpu = device.map(|device| device.total_memory()).transpose()?;
            if let Some(limit) = options.workspace.or(whole_gpu) {
                portable::set_workspace(trt, config, limit.as_u64() as usize)?;
            }
            trt.IBuilderConfig_setProfilingVerbosity(
                config,
                trt.value("ProfilingVerbosity::kDETAILED")?,
            )?;
            options.deployment.configure(self.network.trt, config)?;
            Ok(portable::drop_missing_tactic_sources(trt, config)?)
        }
    }

    fn set_shapes(&self, options: &Options, inputs: &[StoredTensor]) -> Result<()> {
        let (trt, builder) = (self.network.trt.sys(), self.network.builder());
        if self.network.implicit_batch {
            if !options.shapes.is_empty() {
                return invalid(
                    "shapes",
                    "NVIDIA's Caffe and UFF parsers allow only max_batch_size",
                );
            }
            let most = options.max_batch_size.unwrap_or(1) as i32;
            // SAFETY: the builder is live.
            unsafe { trt.IBuilder_setMaxBatchSize(builder, most)? };
            return Ok(());
        }

        let mut profiles = shapes::profiles(inputs, options)?;
        // Where a size depends on the data, TensorRT 8 needs a profile even if it is empty.
        if profiles.is_empty()
            && self.network.layers()?.iter().any(|(_, kind)| ["kNMS", "kNON_ZERO"].contains(kind))
        {
            profiles.push(OptimizationProfile::new());
        }
        for profile in profiles {
            let profile = shapes::create(self.network, &profile)?;
            // SAFETY: the configuration is live, and the builder owns the profile.
            let index =
                unsafe { trt.IBuilderConfig_addOptimizationProfile(self.as_ptr(), profile)? };
            accepted(index >= 0)?;
        }
        Ok(())
    }

    fn load_timings(&mut self, path: &'a Path) -> Result<()> {
        let (trt, config) = (self.network.trt.sys(), self.as_ptr());
        self.network
            .trt
            .require("timing cache, since it times no kernels", |can| can.timing_cache)?;
        let bytes = files::read_if_present(path)?.unwrap_or_default();
        // SAFETY: the configuration is live, and is dropped before the cache, which copies the bytes.
        let loaded = attempt("use the timing cache", || unsafe {
            let (cache, Logged { errors: messages, .. }) = nvinfer_sys::watch_this_thread(|| {
                let cache =
                    trt.IBuilderConfig_createTimingCache(config, bytes.as_ptr(), bytes.len());
                Owned::new(trt, cache?)
            });
            if is_unread(&messages) {
                return Err(Error::TensorRt { action: "read it", messages });
            }
            let cache = cache?;
            let cache = self.network.timings.get_or_init(|| cache);
            self.timing_file = Some(path);
            accepted(trt.IBuilderConfig_setTimingCache(config, cache.as_ptr(), false)?)
        });
        match loaded {
            Err(error @ Error::TensorRt { .. }) => invalid(
                "timing_cache",
                format!(
                    "{} is damaged, or is for another GPU or version; delete it. {error}",
                    path.display()
                ),
            ),
            loaded => loaded,
        }
    }

    pub fn save_timings(&self) -> Result<()> {
        let trt = self.network.trt.sys();
        let (Some(cache), Some(path)) = (self.network.timings.get(), self.timing_file) else {
            return Ok(());
        };
        attempt("serialise the timing cache", || {
            // SAFETY: the cache is live, and returns a new object.
            let bytes = unsafe { Owned::new(trt, trt.ITimingCache_serialize(cache.as_ptr())?)? };
            files::write(path, bytes.bytes()?)
        })
    }
}

/// Whether these errors mean that a file is no timing cache. TensorRT 8 then gives an empty one, which
/// would be saved over the file. It also fails to read its compiler's part of its own files.
fn is_unread(errors: &[String]) -> bool {
    errors.first().is_some_and(|first| !Symptom::UnreadCompilerTimings.is_in(&[first]))
}
