//! The one way in which a network is changed. It converts the arguments, turns what TensorRT logs
//! into an error, and adds the call to the cache's key.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::fmt::Debug;
use std::marker::PhantomData;
use std::ptr::NonNull;

use nvinfer_model::{DataType, Model};
use nvinfer_sys::{self as sys, Dims64, ILayer, ITensor, MAX_DIMS, Permutation};
use sha2::{Digest, Sha256};

use super::{Exactly, Layer, Network, Value};
use crate::error::{Error, Result, invalid};
use crate::trt::{TensorRt, accepted, attempt};

const ACTION: &str = "define the network";

/// An object that the network `'n` owns, and deletes only when it is deleted itself.
pub(super) struct Handle<'n, T> {
    pub trt: TensorRt,
    object: NonNull<T>,
    network: Exactly<'n>,
}

impl<T> Clone for Handle<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<'_, T> {}

impl<T> Handle<'_, T> {
    /// # Safety
    /// `object` is null, which is an error, or belongs to the network `'n`.
    pub unsafe fn new(trt: TensorRt, object: *mut T) -> Result<Self> {
        let object = NonNull::new(object).ok_or(sys::Error::Refused)?;
        Ok(Handle { trt, object, network: PhantomData })
    }

    pub fn as_ptr(self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<'n, T: sys::LayerClass> Handle<'n, T> {
    pub fn base(self) -> Handle<'n, ILayer> {
        Handle { trt: self.trt, object: self.object.cast(), network: PhantomData }
    }
}

/// The hash of the calls so far. Tensors and layers are hashed as their index in order of creation.
pub(super) struct Trace {
    pub key: Sha256,
    objects: HashMap<usize, usize>,
}

impl Trace {
    pub fn new(key: Sha256) -> Self {
        Trace { key, objects: HashMap::new() }
    }
}

/// Calls a method of a [`Handle`]. Where it takes an array and a count, the caller makes them agree.
macro_rules! call {
    ($net:expr, $method:ident($object:expr $(, $argument:expr)* $(,)?)) => {
        $net.checked(stringify!($method), |net| {
            use $crate::network::call::Returned;
            // SAFETY: the object and the tensors are this network's, which `'n` ensures; the weights
            // last for the build; TensorRT copies all else; and the network owns what is returned.
            unsafe {
                let trt = net.raw.trt.sys();
                trt.$method(net.trace_object($object) $(, $crate::network::call::Argument::pass($argument, net)?)*)?.receive(net)
            }
        })
    };
}
pub(super) use call;

impl<'n> Network<'n, '_> {
    /// A method that returns nothing has only the log to refuse by.
    pub(super) fn checked<T>(
        &self,
        method: &str,
        call: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        self.trace_bytes(method.as_bytes());
        let (result, logged) = sys::watch_this_thread(|| call(self));
        match (result, logged.errors) {
            (Ok(_), messages) if !messages.is_empty() => {
                Err(Error::TensorRt { action: ACTION, messages })
            }
            (Err(Error::TensorRt { messages: thrown, .. }), logged) => {
                Err(Error::TensorRt { action: ACTION, messages: [logged, thrown].concat() })
            }
            (result, _) => result,
        }
    }

    /// The outputs of a layer that is complete. Asking for their shapes makes TensorRT check it.
    pub(super) fn results<const N: usize>(
        &self,
        layer: Handle<'n, impl sys::LayerClass>,
    ) -> Result<[Value<'n>; N]> {
        let outputs = Layer(layer.base()).outputs()?;
        for output in &outputs {
            self.trace_object(output.0);
            output.shape()?;
        }
        attempt(ACTION, || Ok(*outputs.first_chunk().ok_or(sys::Error::Refused)?))
    }

    pub(super) fn result(&self, layer: Handle<'n, impl sys::LayerClass>) -> Result<Value<'n>> {
        self.results(layer).map(|[output]| output)
    }

    /// Gives a layer one of its optional inputs.
    pub(super) fn attach(
        &self,
        layer: Handle<'n, impl sys::LayerClass>,
        index: usize,
        value: impl Into<Option<Value<'n>>>,
    ) -> Result<()> {
        value
            .into()
            .map_or(Ok(()), |value| call!(self, ILayer_setInput(layer.base(), index, value)))
    }

    pub(super) fn trace_bytes(&self, bytes: &[u8]) {
        if let Some(trace) = &self.trace {
            let key = &mut trace.borrow_mut().key;
            key.update(bytes.len().to_le_bytes());
            key.update(bytes);
        }
    }

    pub(super) fn trace_object<T>(&self, object: Handle<'n, T>) -> *mut T {
        if let Some(trace) = &self.trace {
            let Trace { key, objects } = &mut *trace.borrow_mut();
            let next = objects.len();
            key.update(objects.entry(object.as_ptr().addr()).or_insert(next).to_le_bytes());
        }
        object.as_ptr()
    }

    pub(super) fn trace_parsed(&self, model: &Model) -> Result<()> {
        let Some(trace) = &self.trace else { return Ok(()) };
        crate::plugin::build::identify(self.raw.trt, Some(model), &mut trace.borrow_mut().key)?;
        model
            .write_onnx(&mut trace.borrow_mut().key)
            .or_else(|error| invalid("parse", error.to_string()))?;
        for layer in self.layers()? {
            self.trace_object(layer.0);
        }
        for value in self.values()? {
            self.trace_object(value.0);
        }
        Ok(())
    }
}

pub(super) trait Returned<'n> {
    type Safe;

    /// # Safety
    /// A pointer is null, or is to an object of `net`.
    unsafe fn receive(self, net: &Network<'n, '_>) -> Result<Self::Safe>;
}

impl Returned<'_> for () {
    type Safe = ();

    unsafe fn receive(self, _: &Network) -> Result<()> {
        Ok(())
    }
}

impl Returned<'_> for bool {
    type Safe = ();

    unsafe fn receive(self, _: &Network) -> Result<()> {
        accepted(self)
    }
}

impl<'n, T> Returned<'n> for *mut T {
    type Safe = Handle<'n, T>;

    unsafe fn receive(self, net: &Network<'n, '_>) -> Result<Self::Safe> {
        // SAFETY: the caller vouches for it.
        let handle = unsafe { Handle::new(net.raw.trt, self)? };
        net.trace_object(handle);
        Ok(handle)
    }
}

/// What can be passed where TensorRT takes a `Raw`.
pub(super) trait Argument<'n, 'w, Raw> {
    fn pass(self, net: &Network<'n, 'w>) -> Result<Raw>;
}

macro_rules! arguments {
    ($(|$this:ident: $from:ty, $net:ident| -> $raw:ty $body:block)*) => {$(
        impl<'a, 'n, 'w> Argument<'n, 'w, $raw> for $from {
            fn pass(self, $net: &Network<'n, 'w>) -> Result<$raw> {
                let $this = self;
                $body
            }
        }
    )*};
}

fn plain<T: bytemuck::NoUninit>(value: T, net: &Network) -> Result<T> {
    net.trace_bytes(bytemuck::bytes_of(&value));
    Ok(value)
}

fn narrowed<T: TryFrom<usize>>(number: usize) -> Result<T> {
    T::try_from(number)
        .or_else(|_| invalid("network", format!("{number} is too large for TensorRT")))
}

arguments! {
    |value: bool, net| -> bool { plain(value, net) }
    |value: f32, net| -> f32 { plain(value, net) }
    |value: f64, net| -> f64 { plain(value, net) }
    |value: u32, net| -> u32 { plain(value, net) }
    |value: i64, net| -> i64 { plain(value, net) }
    |value: usize, net| -> i32 { plain(narrowed(value)?, net) }
    |value: usize, net| -> i64 { plain(narrowed(value)?, net) }
    |value: Value<'n>, net| -> *mut ITensor { Ok(net.trace_object(value.0)) }
    |name: Enumerator<'a>, net| -> i32 { plain(net.raw.trt.sys().value(name.0)?, net) }
    |data_type: DataType, net| -> i32 { plain(type_code(net.raw.trt, data_type)?, net) }
    |text: &'a CString, net| -> *const c_char {
        net.trace_bytes(text.as_bytes());
        Ok(text.as_ptr())
    }
    |shape: &'a Dims64, net| -> &'a Dims64 {
        net.trace_bytes(bytemuck::cast_slice(shape.extents().unwrap_or_default()));
        Ok(shape)
    }
    |order: &'a Permutation, net| -> &'a Permutation { plain(order.order, net).map(|_| order) }
    |values: &'a [f32], net| -> *const f32 {
        net.trace_bytes(bytemuck::cast_slice(values));
        Ok(values.as_ptr())
    }
    |values: &'a mut [i64], net| -> *mut i64 {
        net.trace_bytes(bytemuck::cast_slice(values));
        Ok(if values.is_empty() { std::ptr::null_mut() } else { values.as_mut_ptr() })
    }
    |values: &'a Tensors<'n>, net| -> *const *mut ITensor {
        for value in &values.values {
            net.trace_object(value.0);
        }
        Ok(values.pointers.as_ptr())
    }
}

/// A value of one of TensorRT's enums, named like `GatherMode::kND`.
pub(super) struct Enumerator<'a>(pub &'a str);

/// Values as an array of pointers.
pub(super) struct Tensors<'n> {
    values: Vec<Value<'n>>,
    pointers: Vec<*mut ITensor>,
}

impl<'n> Tensors<'n> {
    pub fn new(values: &[Value<'n>]) -> Self {
        Tensors {
            values: values.to_vec(),
            pointers: values.iter().map(|value| value.0.as_ptr()).collect(),
        }
    }
}

/// Defines a public enum whose variants each stand for one of TensorRT's.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident = $theirs:literal { $($(#[$each:meta])* $variant:ident = $value:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl<'n, 'w> super::call::Argument<'n, 'w, i32> for $name {
            fn pass(self, net: &super::Network<'n, 'w>) -> crate::error::Result<i32> {
                let name = match self {
                    $($name::$variant => concat!($theirs, "::", $value),)*
                };
                super::call::Argument::pass(super::call::Enumerator(name), net)
            }
        }
    };
}
pub(super) use choices;

/// The loaded version's number for a type.
pub(crate) fn type_code(trt: TensorRt, data_type: DataType) -> Result<i32> {
    let unknown = || invalid("network", format!("no TensorRT has the type {data_type}"));
    crate::trt::type_code(trt, data_type).unwrap_or_else(unknown)
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    // The headers make this the caller's duty.
    const LONGEST: usize = 4095;
    if text.len() > LONGEST {
        let reason = format!("the name \"{text:.20}...\" is over TensorRT's {LONGEST} bytes");
        return invalid("network", reason);
    }
    CString::new(text).or_else(|_| invalid("network", format!("{text:?} has a NUL in it")))
}

pub(super) fn dims<T: TryInto<i64> + Copy + Debug>(extents: &[T]) -> Result<Dims64> {
    match Dims64::new(extents.iter().copied()) {
        Some(dims) => Ok(dims),
        None => {
            invalid("network", format!("{extents:?} has over {MAX_DIMS} axes, or too long a one"))
        }
    }
}
