//! Raw TensorRT bindings that build with no SDK.
//!
//! [`Library::find`] loads whichever TensorRT the machine has and picks that version's [`Table`],
//! which says where each virtual method is and what each enum value is. A C++ method
//! `IBuilder::createNetworkV2` is [`Library::IBuilder_createNetworkV2`]; where the version lacks
//! it, the call returns [`Error::Unsupported`]. [`portable`] hides the differences that are more
//! than a signature.
//!
//! ```no_run
//! use nvinfer_sys::{Library, Owned};
//!
//! let trt = Library::find()?;
//! let builder = trt.create_builder()?;
//! // SAFETY: the builder is live, and outlives the configuration.
//! unsafe {
//!     let config = Owned::new(trt, trt.IBuilder_createBuilderConfig(builder.as_ptr())?)?;
//!     trt.IBuilderConfig_clearFlag(config.as_ptr(), trt.value("BuilderFlag::kTF32")?)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod callback;
mod companions;
mod error;
mod library;
mod logger;
mod owned;
pub mod plugin;
pub mod portable;
mod run_path;
mod search;
mod table;
mod types;
mod version;
mod vtables;
mod watch;

pub use api::*;
pub use callback::{Callback, Interface, This};
pub use error::{Error, LoadError, Result};
pub use library::Library;
pub use owned::{Delete, Owned};
pub use search::{data_dir, setup_dir};
pub use table::Table;
pub use types::{Dims32, Dims64, MAX_DIMS, Permutation, Weights};
pub use types::{DimsExprs, InterfaceInfo, PluginField, PluginFieldCollection, PluginTensorDesc};
pub use version::{Edition, Version};
pub use vtables::VtableCheck;
pub use watch::{Logged, hold_panic, watch, watch_hiding_errors, watch_quietly, watch_this_thread};

mod sealed {
    pub trait Sealed {}
}
