//! The engine cache: a folder of plans, each named by the hash of all that went into it.

mod eviction;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use sha2::{Digest, Sha256};

use super::Kind;
use super::options::Options;
use crate::error::{Error, Result};
use crate::files;
use crate::gpu::Device;
use crate::plan::Plan;
use crate::plugin::build as plugins;
use crate::trt::{Symptom, TensorRt};

/// Part of each key: the hashes of all code that decides what a model and its options become.
const SOURCES: [&str; 2] = [env!("NVINFER_SOURCE_HASH"), nvinfer_model::SOURCE_HASH];
/// How many hexadecimal digits of the hash name an entry.
const KEY_DIGITS: usize = 32;

pub(super) const DEFAULT_LIMIT: ByteSize = ByteSize::gib(8);

/// The properties that identify a model of GPU. The name is not enough: every Orin is "Orin".
#[derive(serde::Serialize)]
struct Gpu {
    name_and_architecture: String,
    multiprocessors: u32,
    l2_bytes: usize,
    memory_gib: u64,
}

impl Gpu {
    fn of(device: Device) -> Result<Self> {
        let (name, memory) = (device.to_string(), device.total_memory()?);
        Ok(Gpu::new(name, device.multiprocessors()?, device.cache_bytes()?, memory))
    }

    fn new(name: String, multiprocessors: u32, l2_bytes: usize, memory: ByteSize) -> Self {
        // Rounded, since a Jetson's is what its kernel leaves, which differs from boot to boot.
        let memory_gib = memory.as_u64().div_ceil(1 << 30);
        Gpu { name_and_architecture: name, multiprocessors, l2_bytes, memory_gib }
    }
}

pub(super) struct Entry {
    path: PathBuf,
}

fn is_about_the_machine(error: &Error) -> bool {
    match error {
        Error::TensorRt { messages, .. } => Symptom::OutOfMemory.is_in(messages),
        error => !matches!(error, Error::Plan { .. } | Error::Io { .. }),
    }
}

impl Entry {
    pub fn new(
        folder: &Path,
        trt: TensorRt,
        device: Option<Device>,
        options: &Options,
        source: Kind,
    ) -> Result<Self> {
        let gpu = device.map(Gpu::of).transpose()?;
        let settings =
            serde_json::json!([SOURCES, trt.version().to_string(), gpu, options.record()]);
        let mut key = Sha256::new_with_prefix(settings.to_string());
        for data in options.calibration().into_iter().chain(&options.fp32.samples) {
            data.identify(&mut key)?;
        }
        plugins::identify_stock(trt, &mut key);
        match source {
            Kind::Model(model) => {
                plugins::identify(trt, Some(model), &mut key)?;
                model.write_onnx(&mut key).map_err(files::failed("hash the model for", folder))?
            }
            Kind::NvidiaParser(files) => {
                plugins::identify(trt, None, &mut key)?;
                files.identify(&mut key)?
            }
            Kind::Definition(definition) => {
                super::definition::identify(definition, trt, device, options, &mut key)?
            }
        }
        fs::create_dir_all(folder).map_err(files::failed("create", folder))?;
        Ok(Entry { path: folder.join(format!("{:.KEY_DIGITS$x}.engine", key.finalize())) })
    }

    /// Gives `load` the stored plan. If there is none, or it is damaged or refused, gives it the one
    /// from `compile`, which is stored in its place; older entries then go until the rest fit `limit`.
    pub fn obtain<T>(
        &self,
        limit: ByteSize,
        compile: impl FnOnce() -> Result<Plan>,
        load: impl Fn(Plan) -> Result<T>,
    ) -> Result<T> {
        let load = |mut plan: Plan| {
            plan.kernel_files = vec![self.kernels()];
            load(plan)
        };
        // The last plan that was tried. The metadata has its checksum.
        let mut tried = None;
        let mut load_stored = || {
            let loaded = match self.open() {
                Ok(plan) if plan.metadata() == tried.as_ref() => return Ok(None),
                Ok(plan) => {
                    tried = plan.metadata().cloned();
                    self.mark_used();
                    load(plan)
                }
                Err(error) => Err(error),
            };
            loaded.map(Some)
        };
        // A good entry needs no lock, so a cache can be read-only.
        let first = match load_stored() {
            Ok(Some(loaded)) => return Ok(loaded),
            // A new plan would fare no better, and the stored one may be good.
            Err(error) if is_about_the_machine(&error) => return Err(error),
            other => other.err(),
        };
        // Where no lock can be made, storing fails too, and says why.
        let _lock = self.lock().ok();
        let fault = match load_stored() {
            // Another process built it meanwhile.
            Ok(Some(loaded)) => return Ok(loaded),
            Ok(None) => first,
            Err(error) if is_about_the_machine(&error) => return Err(error),
            Err(error) => Some(error),
        };
        if let Some(error) = fault.filter(|_| self.path.exists()) {
            log::warn!("building a cached engine again: {error}");
        }
        let plan = compile().inspect_err(|_| {
            if !self.path.exists() {
                let _ = fs::remove_file(self.lock_file());
            }
        })?;
        // The build may have taken minutes, and is not lost over a full disk.
        if let Err(error) = self.store(&plan) {
            log::warn!("the engine was not cached: {error}");
        }
        self.mark_used();
        if let Err(error) = eviction::trim(self, limit) {
            log::warn!("no old engines were dropped from the cache: {error}");
        }
        load(plan)
    }

    fn open(&self) -> Result<Plan> {
        let plan = Plan::open(&self.path)?;
        match plan.metadata() {
            Some(_) => Ok(plan),
            None => {
                let fault = crate::error::PlanFault::Metadata { reason: "there is none".into() };
                Err(Error::Plan { path: Some(self.path.clone()), fault })
            }
        }
    }

    fn store(&self, plan: &Plan) -> Result<()> {
        // What is there belongs to a plan that was of no use. If it cannot go, saving says why.
        for stale in [self.metadata(), self.kernels()] {
            let _ = fs::remove_file(stale);
        }
        plan.save(&self.path)
    }

    /// Waits until nobody else is building this entry. The system unlocks it if they die.
    fn lock(&self) -> io::Result<File> {
        let file = self.open_lock_file()?;
        if let Err(error) = file.lock() {
            // Some network file systems have no locks. Then the same engine may be built twice.
            log::debug!("cannot lock {}: {error}", self.lock_file().display());
        }
        Ok(file)
    }

    /// The lock file's date is that of the entry's last use. A read-only cache needs none.
    fn mark_used(&self) {
        let _ = self.open_lock_file().and_then(|file| file.set_modified(SystemTime::now()));
    }

    fn open_lock_file(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(self.lock_file())
    }

    fn lock_file(&self) -> PathBuf {
        self.path.with_extension("lock")
    }

    fn metadata(&self) -> PathBuf {
        files::beside(&self.path, ".json")
    }

    fn kernels(&self) -> PathBuf {
        self.path.with_extension("kernels")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::plan::Metadata;

    fn plan(bytes: &[u8]) -> Plan {
        let version = "10.3.0".parse().unwrap();
        let metadata = Metadata::new(bytes, version, None, Default::default(), Default::default());
        Plan::vouched_for(bytes.to_vec(), metadata, None)
    }

    /// The plans that are loaded if the stored one fails with `message`, and the one that is left.
    fn loads(message: &str, replaced_meanwhile: bool) -> (Vec<String>, String) {
        let folder = tempfile::tempdir().unwrap();
        let (entry, seen) =
            (Entry { path: folder.path().join("a.engine") }, RefCell::new(Vec::new()));
        plan(b"old").save(&entry.path).unwrap();
        let load = |given: Plan| {
            seen.borrow_mut().push(String::from_utf8_lossy(given.as_bytes()).into_owned());
            if given.as_bytes() != b"old" {
                return Ok(());
            }
            if replaced_meanwhile {
                plan(b"theirs").save(&entry.path)?;
            }
            Err(Error::TensorRt { action: "load the plan", messages: vec![message.into()] })
        };
        let _ = entry.obtain(DEFAULT_LIMIT, || Ok(plan(b"new")), load);
        (seen.take(), fs::read_to_string(&entry.path).unwrap())
    }

    #[test]
    fn orins_have_keys_of_their_own() {
        let key = |multiprocessors, mib| {
            let gpu = Gpu::new("Orin (sm_87)".into(), multiprocessors, 2 << 20, ByteSize::mib(mib));
            serde_json::json!(gpu)
        };
        assert_ne!(key(8, 7620), key(8, 15656));
        assert_ne!(key(14, 30697), key(16, 30697));
        assert_eq!(key(8, 7620), key(8, 7607));
    }

    #[test]
    fn a_refused_plan_is_loaded_once() {
        let expect = |loads: &[&str], left: &str| {
            (loads.iter().map(ToString::to_string).collect(), left.to_owned())
        };
        assert_eq!(loads("stale", false), expect(&["old", "new"], "new"));
        assert_eq!(loads("stale", true), expect(&["old", "theirs"], "theirs"));
        assert_eq!(loads("out of memory", false), expect(&["old"], "old"));
    }
}
