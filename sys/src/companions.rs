//! The libraries beside TensorRT's main one, each loaded on first use: parsers and plugins.

use std::error::Error as _;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use crate::{Delete, Edition, ICaffeParser, ILogger, INetworkDefinition, IParser, IUffParser};
use crate::{
    Library, LoadError, Method, Owned, Result, Table, VtableCheck, plugin, search, vtables,
};

/// A loaded file, with errors that name it.
pub(crate) struct SharedObject {
    path: PathBuf,
    handle: unix::Library,
    raw: Handle,
}

/// What `dlopen` returned.
struct Handle(*mut c_void);

// SAFETY: the system's loader takes a handle from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

fn refused(path: &Path, error: &libloading::Error) -> LoadError {
    let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    LoadError::Open { path: path.to_owned(), reason }
}

impl SharedObject {
    pub fn open(path: PathBuf) -> Result<Self, LoadError> {
        // SAFETY: loading runs the file's initialisers. A file that is installed under the name of
        // one of NVIDIA's libraries is trusted to be that library, as it would be by the linker.
        unsafe { SharedObject::open_with(path, RTLD_LAZY | RTLD_LOCAL) }
    }

    /// # Safety
    /// The file's initialisers are sound to run.
    pub unsafe fn open_with(path: PathBuf, flags: c_int) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        match unsafe { unix::Library::open(Some(&path), flags) } {
            Ok(handle) => {
                let raw = handle.into_raw();
                // SAFETY: the handle is the one that was just given up.
                let handle = unsafe { unix::Library::from_raw(raw) };
                Ok(SharedObject { path, handle, raw: Handle(raw) })
            }
            Err(error) => Err(refused(&path, &error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address of its dynamic section, which is unique among the loaded files.
    pub fn dynamic_section(&self) -> Option<usize> {
        /// The start of `link_map`.
        #[repr(C)]
        struct LinkMap {
            base: usize,
            name: *const c_void,
            dynamic: usize,
        }
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: the handle is live, and `map` is a place for a pointer to what it owns.
        unsafe {
            let status = libc::dlinfo(self.raw.0, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            map.as_ref().filter(|_| status == 0).map(|map| map.dynamic)
        }
    }

    /// # Safety
    /// `F` is the function's type, and is not used after `self` is dropped.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F, LoadError> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.handle.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|error| refused(&self.path, &error))
    }
}

type Lazy = OnceLock<Result<SharedObject, LoadError>>;

#[derive(Default)]
pub(crate) struct Companions {
    onnx: Lazy,
    legacy_parsers: Lazy,
    plugins: Lazy,
    /// Whether the stock plugins are in the registry.
    pub registered: AtomicBool,
}

impl Library {
    /// `STEM.so.MAJOR` in the main library's folder, or else that name, for the system to find.
    pub(crate) fn companion_path(&self, stem: &str) -> PathBuf {
        let name = format!("{stem}.so.{}", self.version().major);
        search::children(&self.folder(), &name).pop().unwrap_or_else(|| name.into())
    }

    pub(crate) fn plugin_library(&self) -> Result<&SharedObject, LoadError> {
        let open = || SharedObject::open(self.companion_path(plugin::STOCK));
        self.companions.plugins.get_or_init(open).as_ref().map_err(LoadError::clone)
    }

    /// Opens the library `stem`, which implements `class`, and checks it against the table.
    fn parser_library<'a>(
        &self,
        cell: &'a Lazy,
        stem: &str,
        class: &str,
    ) -> Result<&'a SharedObject, LoadError> {
        // A parser may link the plugins without knowing their folder. It cannot tell why they
        // failed to load.
        let stock = (self.version().edition == Edition::Standard).then(|| self.plugin_library());
        let open = || {
            let object = SharedObject::open(self.companion_path(stem))?;
            vtables::verify(&object, self.table(), self.version(), class).map(|()| object)
        };
        match (cell.get_or_init(open).as_ref().map_err(LoadError::clone), stock) {
            (Err(LoadError::Open { reason, .. }), Some(Err(cause)))
                if reason.contains(plugin::STOCK) =>
            {
                Err(cause)
            }
            (parser, _) => parser,
        }
    }

    fn onnx_library(&self) -> Result<&SharedObject, LoadError> {
        let stem = match self.version().edition {
            Edition::Standard => "libnvonnxparser",
            Edition::Rtx => "libtensorrt_onnxparser_rtx",
        };
        self.parser_library(&self.companions.onnx, stem, "IParser")
    }

    fn legacy_library(&self) -> Result<&SharedObject, LoadError> {
        self.parser_library(&self.companions.legacy_parsers, "libnvparsers", "ICaffeParser")
    }

    /// Compares each class of `table` with its vtable in this library or in one of its parsers,
    /// which this loads. Classes that none of them implements are left out.
    ///
    /// Loading has already made this check with the library's own table.
    pub fn check_vtables(&self, table: &Table) -> Result<Vec<VtableCheck>, LoadError> {
        let mut objects = vec![self.object];
        if !self.is_lean() {
            objects.push(self.onnx_library()?);
            if self.has(Method::ICaffeParser_parse) {
                objects.push(self.legacy_library()?);
            }
        }
        Ok(objects.into_iter().flat_map(|object| vtables::check(object, table)).collect())
    }

    /// `nvonnxparser::createParser`.
    ///
    /// # Safety
    /// `network` is live for as long as the parser. The parser owns the weights that it adds, so it
    /// must be kept until the network is built.
    pub unsafe fn create_onnx_parser(
        &'static self,
        network: *mut INetworkDefinition,
    ) -> Result<Owned<IParser>> {
        type Factory =
            unsafe extern "C" fn(*mut INetworkDefinition, *mut ILogger, i32) -> *mut c_void;
        let object = self.onnx_library()?;
        // From 10 on the parser leaves this to its caller. Most models need none of them.
        let _ = self.register_stock_plugins();
        // SAFETY: these are the functions' signatures, and the factory returns null or a parser.
        unsafe {
            let version =
                object.symbol::<unsafe extern "C" fn() -> i32>("getNvOnnxParserVersion")?();
            let factory = object.symbol::<Factory>("createNvOnnxParser_INTERNAL")?;
            Owned::new(self, factory(network, self.logger(), version).cast())
        }
    }

    /// `nvcaffeparser1::createCaffeParser`, on TensorRT 8.
    pub fn create_caffe_parser(&'static self) -> Result<Owned<ICaffeParser>> {
        self.legacy_parser(Method::ICaffeParser_parse, "createNvCaffeParser_INTERNAL")
    }

    /// `nvuffparser::createUffParser`, on TensorRT 8.
    pub fn create_uff_parser(&'static self) -> Result<Owned<IUffParser>> {
        self.legacy_parser(Method::IUffParser_parse, "createNvUffParser_INTERNAL")
    }

    fn legacy_parser<T: Delete>(&'static self, parse: Method, factory: &str) -> Result<Owned<T>> {
        self.entry(parse)?;
        let object = self.legacy_library()?;
        // SAFETY: both factories have this signature, and return null or a new `T`.
        unsafe {
            let parser = object.symbol::<unsafe extern "C" fn() -> *mut c_void>(factory)?();
            Owned::new(self, parser.cast())
        }
    }

    /// Whether a CUDA library that TensorRT opens by `name` would load. `package` is its
    /// folder in NVIDIA's wheels.
    pub(crate) fn can_load(&self, package: &str, name: &str) -> bool {
        // The wheels for CUDA 13 share one folder.
        let wheel = |package| self.folder().join("../nvidia").join(package).join("lib");
        let folders = [self.folder(), wheel(package), wheel("cu13")];
        folders.iter().any(|folder| folder.join(name).exists())
            // Kept loaded: TensorRT is about to open it too.
            || SharedObject::open(name.into()).map(std::mem::forget).is_ok()
    }
}
