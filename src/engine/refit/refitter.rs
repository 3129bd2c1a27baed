//! TensorRT's refitter, with the weights that it points to.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{self as sys, IRefitter, Method, Owned, watch_quietly};

use super::{Values, WeightsInfo};
use crate::engine::Loaded;
use crate::error::{Error, RefitFault, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::trt::{Symptom, TensorRt, accepted, attempt, data_type, type_code};

/// The bytes of the widest type.
const WIDEST_ELEMENT: usize = 8;

/// A layer's name, and an enumerator of `WeightsRole`.
pub(crate) type Role = (CString, &'static str);

/// Which of the weights to list.
#[derive(Clone, Copy)]
pub(super) enum Which {
    All,
    Missing,
}

pub(super) struct Refitter {
    trt: TensorRt,
    device: Device,
    /// `None` only while dropping.
    object: Option<Owned<IRefitter>>,
    /// TensorRT reads them only in `apply`. They are words so that any type is aligned.
    copies: Vec<Vec<u64>>,
}

// SAFETY: a refitter may move between threads as long as one uses it at a time. It only needs the
// device's context to be current, which each use sees to.
unsafe impl Send for Refitter {}

impl Refitter {
    /// `None` if the engine is not refittable.
    ///
    /// # Safety
    /// `engine` is on `device`, outlives the result, and has no context meanwhile.
    pub unsafe fn new(trt: TensorRt, device: Device, engine: &Loaded) -> Result<Option<Self>> {
        let (library, _current, _no_captures) = (trt.sys(), device.enter()?, hold_off_captures());
        // SAFETY: the caller vouches for the engine.
        attempt("create a refitter", || unsafe {
            if !library.ICudaEngine_isRefittable(engine.as_ptr())? {
                return Ok(None);
            }
            let object = Some(library.create_refitter(engine.as_ptr())?);
            Ok(Some(Refitter { trt, device, object, copies: Vec::new() }))
        })
    }

    fn as_ptr(&self) -> *mut IRefitter {
        self.object.as_ref().map_or(ptr::null_mut(), Owned::as_ptr)
    }

    /// The names of the refittable weights. Unnamed ones are left out.
    pub fn names(&self, which: Which) -> Result<Vec<CString>> {
        let (trt, _current) = (self.trt.sys(), self.device.enter()?);
        // SAFETY: the refitter is live, and `names` is null or has room for `size` pointers.
        let list = |size, names: *mut *const c_char| unsafe {
            match which {
                Which::All => trt.IRefitter_getAllWeights(self.as_ptr(), size, names),
                Which::Missing => trt.IRefitter_getMissingWeights(self.as_ptr(), size, names),
            }
        };
        // TensorRT 8 complains of each that has none.
        let listed = watch_quietly(|| {
            let size = list(0, ptr::null_mut())?.max(0);
            let mut names = vec![ptr::null(); size as usize];
            list(size, names.as_mut_ptr())?;
            names.retain(|name| !name.is_null());
            // SAFETY: each is a C string that the engine owns.
            names.into_iter().map(|name| unsafe { copy_string(name) }).collect::<sys::Result<_>>()
        });
        Ok(listed.0?)
    }

    /// The weights by their layers.
    pub fn roles(&self, which: Which) -> Result<Vec<Role>> {
        let (trt, _current) = (self.trt.sys(), self.device.enter()?);
        // SAFETY: the refitter is live, and both arrays are null or have room for `size` elements.
        let list = |size, names: *mut *const c_char, roles: *mut i32| unsafe {
            match which {
                Which::All => trt.IRefitter_getAll(self.as_ptr(), size, names, roles),
                Which::Missing => trt.IRefitter_getMissing(self.as_ptr(), size, names, roles),
            }
        };
        attempt("list the weights", || {
            let size = list(0, ptr::null_mut(), ptr::null_mut())?.max(0);
            let (mut names, mut roles) = (vec![ptr::null(); size as usize], vec![0; size as usize]);
            list(size, names.as_mut_ptr(), roles.as_mut_ptr())?;
            let both = names.into_iter().zip(roles).filter(|(name, _)| !name.is_null());
            both.map(|(name, role)| {
                let role = trt.table().enumerator("WeightsRole", role).unwrap_or("kANY");
                // SAFETY: it is a C string that the engine owns.
                Ok((unsafe { copy_string(name)? }, role))
            })
            .collect()
        })
    }

    /// `name` is one of [`names`](Self::names).
    pub fn describe(&self, name: CString) -> Result<WeightsInfo> {
        let (trt, _current) = (self.trt.sys(), self.device.enter()?);
        let mut prototype = None;
        if trt.has(Method::IRefitter_getWeightsPrototype) {
            // SAFETY: the refitter is live.
            let raw = unsafe { trt.IRefitter_getWeightsPrototype(self.as_ptr(), name.as_ptr())? };
            prototype = raw.count.try_into().ok().map(|len| (data_type(self.trt, raw.type_), len));
        }
        Ok(WeightsInfo { name: name.to_string_lossy().into_owned(), c_name: name, prototype })
    }

    /// Sets the weights `name`, or with a `role`, those of the layer `name`.
    pub fn set(&mut self, name: &CStr, role: Option<&str>, values: Values) -> Result<()> {
        let (trt, _current) = (self.trt.sys(), self.device.enter()?);
        let refused = |messages| {
            Err(RefitFault::Refused { name: name.to_string_lossy().into_owned(), messages }.into())
        };
        let Some(Ok(type_)) = type_code(self.trt, values.data_type) else {
            return refused(vec![format!("it has no type {}", values.data_type)]);
        };
        let role = role.map(|role| trt.value(&format!("WeightsRole::{role}"))).transpose()?;

        // A version that tells no types does not promise to check them, so it may read this far.
        let is_checked = trt.has(Method::IRefitter_getWeightsPrototype);
        let least = if is_checked { 0 } else { values.count * WIDEST_ELEMENT };
        let mut copy = vec![0_u64; values.bytes.len().max(least).div_ceil(8)];
        bytemuck::cast_slice_mut(&mut copy)[..values.bytes.len()].copy_from_slice(values.bytes);
        let address = if copy.is_empty() { ptr::null() } else { copy.as_ptr().cast() };
        let raw = sys::Weights { type_, values: address, count: values.count as i64 };
        self.copies.push(copy);
        // SAFETY: the refitter is live, and the copy outlives it unchanged.
        let (taken, logged) = sys::watch(|| unsafe {
            match role {
                Some(role) => trt.IRefitter_setWeights(self.as_ptr(), name.as_ptr(), role, raw),
                None => trt.IRefitter_setNamedWeights(self.as_ptr(), name.as_ptr(), raw),
            }
        });
        if taken? { Ok(()) } else { refused(logged.errors) }
    }

    /// Writes what was set into the engine.
    pub fn apply(&mut self) -> Result<()> {
        if self.copies.is_empty() {
            return Ok(());
        }
        let (_current, _no_captures) = (self.device.enter()?, hold_off_captures());
        // SAFETY: the refitter and its weights are live, and with no context, no work is pending.
        let mut applied = attempt("refit the engine", || unsafe {
            accepted(self.trt.sys().IRefitter_refitCudaEngine(self.as_ptr())?)
        });
        // TensorRT 8.5 counts the elements only now, whatever its header says.
        if let Err(Error::TensorRt { messages, .. }) = &mut applied
            && Symptom::WrongWeightCount.is_in(messages)
        {
            messages.insert(0, "some weights were set with the wrong number of elements".into());
        }
        applied
    }
}

impl Drop for Refitter {
    fn drop(&mut self) {
        let (_current, _no_captures) = (self.device.enter(), hold_off_captures());
        self.object = None;
    }
}
