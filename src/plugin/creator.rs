//! The `IPluginCreator` of a Rust plugin.

use std::any::TypeId;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use nvinfer_sys::plugin::slice;
use nvinfer_sys::{Callback, IPluginCreator, IPluginV2, Library, PluginFieldCollection, This};

use super::fields::RawFields;
use super::object::{self, guard};
use super::{Fields, Id, Plugin, stored};
use crate::error::Result;
use crate::trt::TensorRt;

/// TensorRT's limit on a name, with its zero.
const LONGEST_NAME: usize = 1024;

/// A plugin's creator is never freed, so its plugins can borrow this.
pub(super) struct State {
    pub trt: TensorRt,
    pub name: CString,
    pub version: CString,
    pub namespace: Namespace,
    collection: PluginFieldCollection,
    _fields: RawFields,
}

// SAFETY: the pointers are into `_fields`, which is never changed.
unsafe impl Sync for State {}

/// A name that TensorRT can replace while it holds pointers to the earlier ones.
pub(super) struct Namespace(Mutex<Vec<CString>>);

impl Namespace {
    /// The string lasts as long as `self`.
    pub fn get(&self) -> *const c_char {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.last().map_or(c"".as_ptr(), |name| name.as_ptr())
    }

    /// # Safety
    /// `name` is null or a C string.
    pub unsafe fn set(&self, name: *const c_char) {
        // SAFETY: the caller vouches for it.
        let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.last().is_none_or(|last| **last != *name) {
            all.push(name.to_owned());
        }
    }
}

impl Clone for Namespace {
    fn clone(&self) -> Self {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Namespace(Mutex::new(Vec::from_iter(all.last().cloned())))
    }
}

/// The creator of `P`, for a registry that C++ code or the [raw bindings](crate::sys) fill. It is the
/// same for each call, and is never freed. [`TensorRt::register_plugin`] is the ordinary way.
pub fn creator<P: Plugin>(trt: TensorRt) -> Result<*mut IPluginCreator> {
    type Kept = &'static Callback<IPluginCreator, &'static State>;
    static MADE: Mutex<Vec<(&Library, TypeId, Kept)>> = Mutex::new(Vec::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    let is_it = |row: &&(&Library, _, _)| row.0.path() == trt.path() && row.1 == TypeId::of::<P>();
    if let Some((_, _, creator)) = made.iter().find(is_it) {
        return Ok(creator.as_ptr());
    }
    let state = State::new::<P>(trt).map_err(|reason| Id::of::<P>().error(reason))?;
    let creator = Callback::<IPluginCreator, &State>::new(trt.sys(), Box::leak(Box::new(state)))?
        .createPlugin(create::<P>)
        .deserializePlugin(deserialize::<P>)
        .getFieldNames(fields)
        .getPluginName(name)
        .getPluginNamespace(namespace)
        .getPluginVersion(version)
        .getTensorRTVersion(written_for)
        .setPluginNamespace(set_namespace);
    let creator: Kept = Box::leak(Box::new(creator));
    made.push((trt.sys(), TypeId::of::<P>(), creator));
    Ok(creator.as_ptr())
}

impl State {
    fn new<P: Plugin>(trt: TensorRt) -> Result<Self, String> {
        let text = |text: &str| {
            let checked = CString::new(text).ok().filter(|_| text.len() < LONGEST_NAME);
            checked.ok_or_else(|| format!("{text:?} has a NUL in it, or {LONGEST_NAME} bytes"))
        };
        if P::NAME.is_empty() {
            return Err("it has no name".into());
        }
        let declared = P::FIELDS.iter().map(|&(name, field_type)| (name, field_type, None));
        let fields = RawFields::new(trt, declared)?;
        Ok(State {
            trt,
            name: text(P::NAME)?,
            version: text(P::VERSION)?,
            namespace: Namespace(Mutex::new(vec![text(P::NAMESPACE)?])),
            collection: PluginFieldCollection {
                nbFields: fields.list.len() as i32,
                fields: fields.list.as_ptr(),
            },
            _fields: fields,
        })
    }
}

type Creator = This<&'static State>;

fn state(this: &Creator) -> &'static State {
    // SAFETY: only the creator's virtual table makes a `This`, and the creator is never freed.
    unsafe { this.state() }
}

unsafe extern "C" fn create<P: Plugin>(
    this: Creator,
    _layer: *const c_char,
    fields: *const PluginFieldCollection,
) -> *mut IPluginV2 {
    let creator = state(&this);
    let made = guard::<P, _>("be made", || {
        // SAFETY: TensorRT passes fields that point to what they say.
        object::new::<P>(creator, &unsafe { Fields::copy(creator.trt, fields, P::FIELDS)? }, None)
    });
    made.unwrap_or(null_mut())
}

unsafe extern "C" fn deserialize<P: Plugin>(
    this: Creator,
    _layer: *const c_char,
    data: *const u8,
    size: usize,
) -> *mut IPluginV2 {
    let made = guard::<P, _>("be read from the plan", || {
        // SAFETY: TensorRT passes that many bytes.
        let (counts, fields) = stored::read(unsafe { slice(data, size) })?;
        object::new::<P>(state(&this), &fields, Some(counts))
    });
    made.unwrap_or(null_mut())
}

extern "C" fn fields(this: Creator) -> *const PluginFieldCollection {
    &state(&this).collection
}

extern "C" fn name(this: Creator) -> *const c_char {
    state(&this).name.as_ptr()
}

extern "C" fn version(this: Creator) -> *const c_char {
    state(&this).version.as_ptr()
}

extern "C" fn namespace(this: Creator) -> *const c_char {
    state(&this).namespace.get()
}

unsafe extern "C" fn set_namespace(this: Creator, name: *const c_char) {
    // SAFETY: TensorRT passes a C string.
    unsafe { state(&this).namespace.set(name) }
}

extern "C" fn written_for(this: Creator) -> i32 {
    state(&this).trt.sys().version_number()
}
