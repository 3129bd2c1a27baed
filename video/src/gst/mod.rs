//! A small, safe binding to GStreamer: a pipeline that frames are pulled from, or pushed into. All of
//! this crate's `unsafe` code is here.

mod api;
mod buffer;

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};
use std::time::Duration;

pub use api::Api;
use api::Object;
pub use buffer::Sample;
use nvinfer::vision::Frame;

use crate::address::hide_passwords;
use crate::error::{Checked, INSTALL};

const FORMAT_TIME: i32 = 3;

/// The ends of a description. A pipeline is known by these names.
pub const APP_SINK: &str =
    "appsink name=nvinfer_frames sync=false max-buffers=2 enable-last-sample=false";
pub const APP_SOURCE: &str = "appsrc name=nvinfer_frames format=time";
/// Follows the element that takes a [`PipelineSpec`]'s properties.
pub const ADDRESSED: &str = "name=nvinfer_address";

/// One way to build a pipeline.
#[derive(Clone, Default)]
pub struct PipelineSpec {
    /// In the language of `gst-launch`. It holds no path, host or login.
    pub description: String,
    /// The names and values of string properties, which are set on the [`ADDRESSED`] element.
    pub properties: Vec<(&'static CStr, Vec<u8>)>,
    /// A pipe whose descriptor is in the description, and which is kept open for that.
    pub _pipe: Option<std::sync::Arc<std::fs::File>>,
}

/// What a pipeline has to say.
pub enum Event {
    End,
    Warning(String),
    Failure(String),
}

/// One of GStreamer's counted objects.
struct Owned(&'static Api, Object);

// SAFETY: the functions that are called on these objects may be called from any thread.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { (self.0.gst_object_unref)(self.1) }
    }
}

/// A running pipeline with an [`APP_SINK`] or an [`APP_SOURCE`].
pub struct Pipeline {
    api: &'static Api,
    frames: Owned,
    bus: Owned,
    whole: Owned,
    /// Whether its source gives frames in real time.
    pub is_live: bool,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Checked<CString> {
    CString::new(bytes).map_err(|_| "it holds a zero byte".to_owned())
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().min(i64::MAX as u128) as u64
}

/// GStreamer's words, with no password, and with advice where it lacks an element.
fn explained(text: &str) -> String {
    let is_lacking = ["no element", "missing a plug-in"].iter().any(|words| text.contains(words));
    let text = hide_passwords(text);
    if is_lacking { format!("{text}; {INSTALL}") } else { text }
}

impl Pipeline {
    pub fn start(api: &'static Api, spec: &PipelineSpec) -> Checked<Self> {
        const FATAL_ERRORS: u32 = 1;
        const PLAYING: i32 = 4;
        let (description, mut error) = (c_string(&*spec.description)?, null_mut());
        let owned = |object: Object| match object.is_null() {
            true => Err("it is not one pipeline".to_owned()),
            false => Ok(Owned(api, object)),
        };
        // SAFETY: each call gives a reference of our own, or null. A description of several elements
        // makes a pipeline, and the properties that a spec names take strings, which are copied.
        let (mut pipeline, state) = unsafe {
            let whole = owned((api.gst_parse_launch_full)(
                description.as_ptr(),
                null_mut(),
                FATAL_ERRORS,
                &mut error,
            ));
            if !error.is_null() {
                return Err(explained(&api.take_error(error)));
            }
            let whole = whole?;
            let named = |name: &CStr| owned((api.gst_bin_get_by_name)(whole.1, name.as_ptr()));
            for (property, value) in &spec.properties {
                let (element, value) = (named(c"nvinfer_address")?, c_string(&**value)?);
                (api.g_object_set)(element.1, property.as_ptr(), value.as_ptr(), null::<c_char>());
            }
            let (frames, bus) =
                (named(c"nvinfer_frames")?, owned((api.gst_element_get_bus)(whole.1))?);
            let state = (api.gst_element_set_state)(whole.1, PLAYING);
            (Pipeline { api, frames, bus, whole, is_live: false }, state)
        };
        const FAILURE: i32 = 0;
        const NO_PREROLL: i32 = 3;
        pipeline.is_live = state == NO_PREROLL;
        if state != FAILURE {
            return Ok(pipeline);
        }
        let mut events = std::iter::from_fn(|| pipeline.event(Duration::ZERO));
        let reason = events
            .find_map(|event| if let Event::Failure(reason) = event { Some(reason) } else { None });
        Err(reason.unwrap_or_else(|| "its pipeline does not start".to_owned()))
    }

    /// The next event, if there is one within `wait`.
    pub fn event(&self, wait: Duration) -> Option<Event> {
        const END: u32 = 1;
        const ERROR: u32 = 2;
        const WARNING: u32 = 4;
        let (api, mut error, mut debug) = (self.api, null_mut(), null_mut());
        // SAFETY: the message is ours, and is parsed as what it is. That gives us an error, and a
        // string or null.
        let (kind, text, detail) = unsafe {
            let message = (api.gst_bus_timed_pop_filtered)(
                self.bus.1,
                nanoseconds(wait),
                END | ERROR | WARNING,
            );
            let kind = message.as_ref()?.kind;
            match kind {
                ERROR => (api.gst_message_parse_error)(message, &mut error, &mut debug),
                WARNING => (api.gst_message_parse_warning)(message, &mut error, &mut debug),
                _ => {}
            }
            let detail =
                (!debug.is_null()).then(|| CStr::from_ptr(debug).to_string_lossy().into_owned());
            (api.g_free)(debug);
            (api.gst_mini_object_unref)(message.cast());
            (kind, api.take_error(error), detail.unwrap_or_default())
        };
        // The first line of the detail is a place in GStreamer's source.
        let text = explained(&match detail.lines().nth(1) {
            Some(detail) => format!("{} ({detail})", text.trim_end_matches('.')),
            None => text,
        });
        Some(match kind {
            END => Event::End,
            WARNING => Event::Warning(text),
            _ => Event::Failure(text),
        })
    }

    /// The length of its video, if that is known.
    pub fn duration(&self) -> Option<Duration> {
        let mut length = -1;
        // SAFETY: the element is live, and `length` is a place for the result.
        unsafe { (self.api.gst_element_query_duration)(self.frames.1, FORMAT_TIME, &mut length) };
        u64::try_from(length).ok().map(Duration::from_nanos)
    }

    /// The next frame of an [`APP_SINK`], if there is one within `wait`.
    pub fn pull(&self, wait: Duration) -> Option<Checked<Sample>> {
        // SAFETY: the function checks the element's type, and gives a sample of our own, or null.
        unsafe {
            let sample = (self.api.gst_app_sink_try_pull_sample)(self.frames.1, nanoseconds(wait));
            (!sample.is_null()).then(|| Sample::new(self.api, sample))
        }
    }

    /// Gives an [`APP_SOURCE`] a copy of `frame`, of a video with so many frames in so many seconds.
    pub fn push(&self, frame: Frame, time: Duration, rate: [u32; 2]) -> Checked<()> {
        let (api, text) = (self.api, c_string(buffer::caps(frame, rate)?)?);
        // SAFETY: the functions check the element's type. The caps are ours to release, and pushing
        // takes the buffer over. A failure of that shows as an event.
        unsafe {
            let caps = (api.gst_caps_from_string)(text.as_ptr());
            (api.gst_app_src_set_caps)(self.frames.1, caps);
            let buffer = buffer::copy_of(api, frame, caps);
            (api.gst_mini_object_unref)(caps);
            let buffer = buffer?;
            (*buffer).pts = nanoseconds(time);
            (*buffer).duration = nanoseconds(Duration::from_secs(rate[1].into()) / rate[0]);
            (api.gst_app_src_push_buffer)(self.frames.1, buffer);
        }
        Ok(())
    }

    /// The bytes that wait in an [`APP_SOURCE`].
    pub fn queued_bytes(&self) -> u64 {
        // SAFETY: the function checks the element's type.
        unsafe { (self.api.gst_app_src_get_current_level_bytes)(self.frames.1) }
    }

    /// Tells an [`APP_SOURCE`] that no more frames come.
    pub fn end(&self) {
        // SAFETY: the function checks the element's type.
        unsafe { (self.api.gst_app_src_end_of_stream)(self.frames.1) };
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        const NULL: i32 = 1;
        // SAFETY: the pipeline is live. This stops its threads, as must be done before it is released.
        unsafe { (self.api.gst_element_set_state)(self.whole.1, NULL) };
    }
}
