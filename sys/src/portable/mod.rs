//! The steps that need different calls on different versions, each as one function.

mod allocator;
mod build;
mod context;
mod io;
mod profile;
mod tensors;

pub use allocator::{OutputAllocator, OutputMemory};
pub use build::{
    Typing, create_network, drop_missing_tactic_sources, has_precision_flags, missing_cublas,
    set_workspace,
};
pub use context::{activation_bytes, create_context, set_activation_memory};
pub use io::Io;
pub use profile::{SELECTORS, set_shape_values};
pub use tensors::IoTensor;

use std::ffi::{CStr, CString, c_char};

use crate::{Error, Result};

/// Copies a string that TensorRT returned. Null is [`Error::Refused`].
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn copy_string(text: *const c_char) -> Result<CString> {
    if text.is_null() {
        return Err(Error::Refused);
    }
    // SAFETY: the caller vouches for it.
    Ok(unsafe { CStr::from_ptr(text) }.to_owned())
}
