//! TensorRT's plugin registry, and the libraries that fill it.

mod code;
mod creator;
mod registry;

pub use creator::{Creator, Made};
pub(crate) use registry::STOCK;

use crate::{Dims32, Library, PluginField, PluginFieldCollection, PluginTensorDesc, watch};

/// The description at `index` of an array that TensorRT gave to a plugin.
///
/// # Safety
/// `all` is such an array of `library`'s, with more than `index` elements.
pub unsafe fn tensor_desc(
    library: &Library,
    all: *const PluginTensorDesc,
    index: usize,
) -> PluginTensorDesc {
    if library.has_wide_dims() {
        // SAFETY: the caller vouches for the array, and this is its layout in this version.
        return unsafe { all.add(index).read() };
    }
    // SAFETY: as above.
    let PluginTensorDesc { dims, type_, format, scale } =
        unsafe { all.cast::<PluginTensorDesc<Dims32>>().add(index).read() };
    PluginTensorDesc { dims: dims.into(), type_, format, scale }
}

/// The fields of a collection.
///
/// # Safety
/// `collection` is null, or lasts for `'a` and has as many fields as it says.
pub unsafe fn fields<'a>(collection: *const PluginFieldCollection) -> &'a [PluginField] {
    // SAFETY: the caller vouches for it.
    unsafe { collection.as_ref().map_or(&[], |all| slice(all.fields, all.nbFields)) }
}

/// An array as C++ passes it, where an empty one may be null.
///
/// # Safety
/// `first` is null, or points to `count` elements that last for `'a`.
pub unsafe fn slice<'a, T>(first: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the caller vouches for it.
        Ok(count @ 1..) if !first.is_null() => unsafe { std::slice::from_raw_parts(first, count) },
        _ => &[],
    }
}

/// Reports a callback's failure: to the log, and as a value to [`watch`].
pub fn report_failure(failure: impl std::error::Error + Send + Sync + 'static) {
    let level = if watch::hides(log::Level::Error) { log::Level::Debug } else { log::Level::Error };
    log::log!(target: "tensorrt", level, "{failure}");
    watch::report_error(&failure.to_string());
    watch::report_failure(Box::new(failure));
}

impl Library {
    /// `NV_TENSORRT_VERSION`, which a plugin reports as the version that it was written for.
    pub fn version_number(&self) -> i32 {
        self.number
    }
}
