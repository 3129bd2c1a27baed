//! A loaded TensorRT.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fmt, fs};

use crate::api::LISTINGS;
use crate::companions::{Companions, SharedObject};
use crate::search::{self, Place};
use crate::types::Entry;
use crate::{Callback, Delete, Error, IBuilder, ICudaEngine, ILogger, IRefitter, IRuntime};
use crate::{LoadError, Method, Owned, Result, Table, Version, logger, run_path, vtables};

/// A loaded TensorRT with the table of its version.
///
/// It is never unloaded: TensorRT keeps threads, a plugin registry and the logger's address.
pub struct Library {
    pub(crate) object: &'static SharedObject,
    version: Version,
    /// The version as the library encodes it, which its factories want back.
    pub(crate) number: i32,
    table: &'static Table<'static>,
    entries: Vec<Option<Entry>>,
    logger: OnceLock<Callback<ILogger, &'static Table<'static>>>,
    pub(crate) companions: Companions,
    passed_over: OnceLock<Vec<LoadError>>,
}

static LOADED: Mutex<Vec<&'static Library>> = Mutex::new(Vec::new());

impl Library {
    /// Loads the first usable TensorRT of the machine.
    ///
    /// If `TENSORRT_LIB_DIR` is set, that is the only place. Otherwise they are `LD_LIBRARY_PATH`,
    /// the system's and JetPack's folders, pip's, and [`setup_dir`](crate::setup_dir). Each library
    /// that is refused on the way is logged as a warning, and kept in [`Library::passed_over`].
    pub fn find() -> Result<&'static Library, LoadError> {
        Library::search(search::places())
    }

    /// Loads the TensorRT at `path`: its main library, or a folder that holds it.
    pub fn open(path: impl AsRef<Path>) -> Result<&'static Library, LoadError> {
        let path = path.as_ref();
        if path.is_file() {
            Library::open_file(path)
        } else {
            Library::search(vec![(path.to_owned(), "the path given")])
        }
    }

    fn search(searched: Vec<Place>) -> Result<&'static Library, LoadError> {
        let mut rejected = Vec::new();
        for file in search::candidates(&searched) {
            match Library::open_file(&file) {
                Ok(library) => {
                    if !rejected.is_empty() && library.passed_over.set(rejected).is_ok() {
                        for error in library.passed_over() {
                            log::warn!("{error}; using {library:?} instead");
                        }
                    }
                    return Ok(library);
                }
                Err(error) => rejected.push(error),
            }
        }
        Err(LoadError::NotFound { searched, rejected })
    }

    fn open_file(file: &Path) -> Result<&'static Library, LoadError> {
        let refuse = |reason: String| LoadError::Open { path: file.to_owned(), reason };
        let edition = search::edition(file).ok_or_else(|| {
            let names = "libnvinfer.so.*, libnvinfer_lean.so.* or libtensorrt_rtx.so.*";
            refuse(format!("TensorRT's library is named {names}"))
        })?;
        let real = |path: &Path| fs::canonicalize(path).ok();
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = loaded.iter().find(|library| real(library.path()) == real(file)) {
            return Ok(library);
        }

        let path = std::path::absolute(file).map_err(|error| refuse(error.to_string()))?;
        let object = run_path::open(path)?;
        // SAFETY: every TensorRT declares the function so.
        let number =
            unsafe { object.symbol::<unsafe extern "C" fn() -> i32>("getInferLibVersion")?() };
        let version = Version::from_number(edition, number.unsigned_abs());
        let table = Table::for_version(version).ok_or_else(|| LoadError::UnknownVersion {
            path: file.to_owned(),
            found: version,
            known: Table::versions_with(|_| true),
        })?;
        // The parsers find the main library by a name that holds the major version alone.
        let same_name = |other: &Library| {
            other.version.same_major(version) && other.is_lean() == search::is_lean(file)
        };
        if let Some(other) = loaded.iter().find(|other| same_name(other)) {
            return Err(refuse(format!(
                "{} is already loaded, and a process can hold one TensorRT of each major version",
                other.path().display()
            )));
        }
        vtables::verify(&object, table, version, "VRuntime")?;
        let library = Library::leak(Box::leak(Box::new(object)), version, number, table);
        loaded.push(library);
        Ok(library)
    }

    fn leak(
        object: &'static SharedObject,
        version: Version,
        number: i32,
        table: &'static Table<'static>,
    ) -> &'static Library {
        let entries = LISTINGS.iter().map(|method| table.entry(method)).collect();
        let (logger, companions, passed_over) = Default::default();
        let library =
            Library { object, version, number, table, entries, logger, companions, passed_over };
        Box::leak(Box::new(library))
    }

    /// This library driven through an older version's table, so that it can do only what that
    /// version can. `None` unless the table is built in, and holds for it.
    ///
    /// It lets the code for a version that is not at hand be tested on a newer one.
    pub fn restricted_to(&self, table: &'static Table<'static>) -> Option<&'static Library> {
        // Anybody can parse a table, and one that leaves facts out would conflict with nothing.
        let built_in = Table::all().iter().any(|known| std::ptr::eq(known, table));
        let holds = built_in && table.conflicts(self.table).is_empty();
        holds.then(|| Library::leak(self.object, self.version, self.number, table))
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        self.object.path()
    }

    /// Why each library was refused that the search met before this one.
    pub fn passed_over(&self) -> &[LoadError] {
        self.passed_over.get().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.path().parent().map(Path::to_owned).unwrap_or_default()
    }

    /// The version that the library reports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether it is the lean runtime, which loads version-compatible plans and has no builder.
    pub fn is_lean(&self) -> bool {
        search::is_lean(self.path())
    }

    /// Fails for the lean runtime.
    pub fn require_builder(&self) -> Result<(), LoadError> {
        if self.is_lean() { Err(LoadError::Lean { path: self.path().to_owned() }) } else { Ok(()) }
    }

    /// Whether its `Dims` is a [`Dims64`](crate::Dims64), as from TensorRT 10 on.
    pub(crate) fn has_wide_dims(&self) -> bool {
        self.table.text("size Dims64").is_some()
    }

    /// The table that drives it.
    pub fn table(&self) -> &'static Table<'static> {
        self.table
    }

    /// Whether this version has `method`.
    #[inline]
    pub fn has(&self, method: Method) -> bool {
        self.entries[method as usize].is_some()
    }

    #[inline]
    pub(crate) fn entry(&self, method: Method) -> Result<Entry> {
        self.entries[method as usize]
            .ok_or_else(|| self.unsupported(method.to_string(), |table| table.has(method)))
    }

    /// The value, in this version, of an enumerator named like `BuilderFlag::kFP16`.
    pub fn value(&self, enumerator: &str) -> Result<i32> {
        let unsupported =
            || self.unsupported(enumerator, |table| table.value(enumerator).is_some());
        self.table.value(enumerator).ok_or_else(unsupported)
    }

    /// The error for a `feature` that only the versions whose table passes `test` have.
    #[cold]
    pub fn unsupported(&self, feature: impl Into<String>, test: impl Fn(&Table) -> bool) -> Error {
        let available = Table::versions_with(test);
        Error::Unsupported { feature: feature.into(), version: self.version, available }
    }

    /// The logger, which forwards to the `log` crate under the target `tensorrt`.
    ///
    /// There is one for the life of the process, because TensorRT keeps the first that it is given.
    pub fn logger(&'static self) -> *mut ILogger {
        let new = || logger::new(self).expect("every table describes ILogger");
        self.logger.get_or_init(new).as_ptr()
    }

    /// `createInferBuilder`.
    pub fn create_builder(&'static self) -> Result<Owned<IBuilder>> {
        self.require_builder()?;
        self.create("createInferBuilder_INTERNAL")
    }

    /// `createInferRuntime`.
    pub fn create_runtime(&'static self) -> Result<Owned<IRuntime>> {
        self.create("createInferRuntime_INTERNAL")
    }

    /// `createInferRefitter`.
    ///
    /// # Safety
    /// `engine` is a live engine of this library, and outlives the refitter.
    pub unsafe fn create_refitter(
        &'static self,
        engine: *mut ICudaEngine,
    ) -> Result<Owned<IRefitter>> {
        type Factory = unsafe extern "C" fn(*mut ICudaEngine, *mut ILogger, i32) -> *mut IRefitter;
        // SAFETY: the factory has this signature, and returns null or a new refitter.
        unsafe {
            let factory = self.object.symbol::<Factory>("createInferRefitter_INTERNAL")?;
            Owned::new(self, factory(engine, self.logger(), self.number))
        }
    }

    fn create<T: Delete>(&'static self, factory: &str) -> Result<Owned<T>> {
        type Factory = unsafe extern "C" fn(*mut ILogger, i32) -> *mut c_void;
        // SAFETY: both factories have this signature, and return null or a new `T`.
        unsafe {
            let object = self.object.symbol::<Factory>(factory)?(self.logger(), self.number);
            Owned::new(self, object.cast())
        }
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorRT {} at {}", self.version, self.path().display())
    }
}
