//! The functions and structs of GStreamer 1 that are used. All are there from 1.10 on, and its ABI
//! is stable.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, Result};

pub type Object = *mut c_void;

#[repr(C)]
pub struct GError {
    domain: u32,
    code: c_int,
    message: *const c_char,
}

/// What buffers and messages start with.
#[repr(C)]
struct MiniObject([usize; 8]);

#[repr(C)]
pub struct Buffer {
    base: MiniObject,
    pool: Object,
    pub pts: u64,
    dts: u64,
    pub duration: u64,
}

#[repr(C)]
pub struct Message {
    base: MiniObject,
    pub kind: c_uint,
}

#[repr(C)]
pub struct MapInfo {
    memory: Object,
    flags: c_uint,
    pub data: *mut u8,
    pub size: usize,
    rest: [usize; 9],
}

#[repr(C)]
pub struct FormatInfo {
    format: c_int,
    pub name: *const c_char,
}

#[repr(C)]
pub struct VideoInfo {
    pub format: *const FormatInfo,
    interlacing_and_flags: [c_int; 2],
    pub size: [c_int; 2],
    pub bytes: usize,
    views_and_chroma_site: [c_int; 2],
    pub range: c_int,
    pub matrix: c_int,
    transfer_primaries_and_aspect: [c_int; 4],
    pub rate: [c_int; 2],
    pub offsets: [usize; 4],
    pub strides: [c_int; 4],
    rest: [usize; 4],
}

#[repr(C)]
pub struct VideoMeta {
    base: [usize; 3],
    flags_format_id_size_and_planes: [c_int; 6],
    pub offsets: [usize; 4],
    pub strides: [c_int; 4],
}

macro_rules! functions {
    ($($name:ident: fn $arguments:tt $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// The libraries are GStreamer's, and are never unloaded.
            unsafe fn find([app, video]: &[Library; 2]) -> Result<Self, libloading::Error> {
                // SAFETY: each has the signature of GStreamer's headers. A library's handle also
                // finds the functions of those that it needs.
                Ok(unsafe { Api { $($name: *app.get(stringify!($name)).or_else(|_| video.get(stringify!($name)))?,)* } })
            }
        }
    };
}

functions! {
    g_error_free: fn(*mut GError);
    g_free: fn(*mut c_char);
    g_object_set: fn(Object, *const c_char, ...);
    gst_app_sink_try_pull_sample: fn(Object, u64) -> Object;
    gst_app_src_end_of_stream: fn(Object) -> c_int;
    gst_app_src_get_current_level_bytes: fn(Object) -> u64;
    gst_app_src_push_buffer: fn(Object, *mut Buffer) -> c_int;
    gst_app_src_set_caps: fn(Object, Object);
    gst_bin_get_by_name: fn(Object, *const c_char) -> Object;
    gst_buffer_get_video_meta: fn(*mut Buffer) -> *const VideoMeta;
    gst_buffer_map: fn(*mut Buffer, *mut MapInfo, c_uint) -> c_int;
    gst_buffer_new_allocate: fn(Object, usize, Object) -> *mut Buffer;
    gst_buffer_unmap: fn(*mut Buffer, *mut MapInfo);
    gst_bus_timed_pop_filtered: fn(Object, u64, c_uint) -> *mut Message;
    gst_caps_from_string: fn(*const c_char) -> Object;
    gst_element_factory_find: fn(*const c_char) -> Object;
    gst_element_get_bus: fn(Object) -> Object;
    gst_element_query_duration: fn(Object, c_int, *mut i64) -> c_int;
    gst_element_set_state: fn(Object, c_int) -> c_int;
    gst_init_check: fn(Object, Object, *mut *mut GError) -> c_int;
    gst_message_parse_error: fn(*mut Message, *mut *mut GError, *mut *mut c_char);
    gst_message_parse_warning: fn(*mut Message, *mut *mut GError, *mut *mut c_char);
    gst_mini_object_unref: fn(Object);
    gst_object_unref: fn(Object);
    gst_parse_launch_full: fn(*const c_char, Object, c_uint, *mut *mut GError) -> Object;
    gst_sample_get_buffer: fn(Object) -> *mut Buffer;
    gst_sample_get_caps: fn(Object) -> Object;
    gst_sample_get_segment: fn(Object) -> Object;
    gst_segment_to_running_time: fn(Object, c_int, u64) -> u64;
    gst_video_info_from_caps: fn(*mut VideoInfo, Object) -> c_int;
}

impl Api {
    /// Loads and starts GStreamer, once for the process.
    pub fn get() -> Result<&'static Api> {
        static API: LazyLock<Result<Api, String>> = LazyLock::new(Api::load);
        API.as_ref().map_err(|reason| Error::NoGStreamer { reason: reason.clone() })
    }

    fn load() -> Result<Api, String> {
        let reason = |error: libloading::Error| {
            std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
        };
        // SAFETY: these are the system's GStreamer, which is kept loaded. It may be started with no
        // arguments, and also by other code.
        unsafe {
            let [app, video] =
                ["libgstapp-1.0.so.0", "libgstvideo-1.0.so.0"].map(|name| Library::new(name));
            let libraries =
                std::mem::ManuallyDrop::new([app.map_err(reason)?, video.map_err(reason)?]);
            let (api, mut error) = (Api::find(&libraries).map_err(reason)?, null_mut());
            match (api.gst_init_check)(null_mut(), null_mut(), &mut error) {
                0 => Err(api.take_error(error)),
                _ => Ok(api),
            }
        }
    }

    /// Frees an error, and gives its text.
    ///
    /// # Safety
    /// It is null, or ours.
    pub unsafe fn take_error(&self, error: *mut GError) -> String {
        if error.is_null() {
            return "GStreamer gave no reason".to_owned();
        }
        // SAFETY: an error has a message, and is not used again.
        unsafe {
            let text = CStr::from_ptr((*error).message).to_string_lossy().into_owned();
            (self.g_error_free)(error);
            text
        }
    }

    /// Whether GStreamer has this element.
    pub fn has(&self, element: &CStr) -> bool {
        // SAFETY: the name is a C string, and the factory is ours to release.
        unsafe {
            let factory = (self.gst_element_factory_find)(element.as_ptr());
            (!factory.is_null()).then(|| (self.gst_object_unref)(factory)).is_some()
        }
    }
}

// The sizes and places in GStreamer's headers, on x86-64 and on aarch64.
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(Buffer, pts) == 72 && offset_of!(Message, kind) == 64);
    assert!(size_of::<MapInfo>() == 104 && offset_of!(VideoMeta, offsets) == 48);
    assert!(size_of::<VideoInfo>() == 152 && offset_of!(VideoInfo, offsets) == 72);
};
