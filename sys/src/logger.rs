//! TensorRT's logger, forwarded to the `log` crate.

use std::ffi::{CStr, c_char};

use log::Level;

use crate::{Callback, ILogger, Library, Result, Table, This, hold_panic, watch};

type State = &'static Table<'static>;

pub(crate) fn new(library: &Library) -> Result<Callback<ILogger, State>> {
    Ok(Callback::<ILogger, _>::new(library, library.table())?.log(log))
}

/// TensorRT 8.5 warns so of an index that it chose itself, at each shape of a profile but the first.
const OWN_INDEX: &str = "ICudaEngine::getProfileDimensions: bindingIndex";

/// The ONNX parser warns so of every int64 input and output, whose types a run checks anyway.
const INT64_BINDING: &str = " has Int64 binding.";

unsafe extern "C" fn log(this: This<State>, severity: i32, message: *const c_char) {
    if message.is_null() {
        return;
    }
    hold_panic(|| {
        // SAFETY: the logger is never dropped, and TensorRT passes a C string.
        let (table, message) = unsafe { (this.state(), CStr::from_ptr(message).to_string_lossy()) };
        let mut level = match table.enumerator("Severity", severity) {
            Some("kINTERNAL_ERROR" | "kERROR") => Level::Error,
            Some("kWARNING") => Level::Warn,
            Some("kINFO") => Level::Info,
            _ => Level::Trace,
        };
        let message = message.trim_end();
        if level == Level::Error {
            watch::report_error(message);
        }
        if watch::hides(level) || message.starts_with(OWN_INDEX) || message.ends_with(INT64_BINDING)
        {
            level = level.max(Level::Debug);
        }
        log::log!(target: "tensorrt", level, "{message}");
    });
}
