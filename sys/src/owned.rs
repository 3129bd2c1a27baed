//! Ownership of TensorRT's objects.

use std::ptr::NonNull;

use crate::api::ffi;
use crate::sealed::Sealed;
use crate::types::Entry;
use crate::{Error, IHostMemory, Library, Result};

/// A class whose objects the caller owns and deletes.
pub trait Delete: Sealed {
    #[doc(hidden)]
    const CLASS: &str;
}

/// An object that is deleted on drop.
///
/// It does not know its parent: whoever makes a child with an `unsafe` call drops it first.
#[derive(Debug)]
pub struct Owned<T: Delete> {
    library: &'static Library,
    object: NonNull<T>,
}

impl<T: Delete> Owned<T> {
    /// Takes ownership of what a call returned. Null is [`Error::Refused`].
    ///
    /// # Safety
    /// `object` is null, or an object of `library` that nothing else deletes.
    pub unsafe fn new(library: &'static Library, object: *mut T) -> Result<Self> {
        Ok(Owned { library, object: NonNull::new(object).ok_or(Error::Refused)? })
    }

    /// The object, to pass to a method.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl Owned<IHostMemory> {
    /// The bytes that the object holds.
    pub fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: the object is live, and owns `size` bytes at `data` until it is deleted.
        unsafe {
            let size = self.library.IHostMemory_size(self.as_ptr())?;
            let data = self.library.IHostMemory_data(self.as_ptr())?;
            Ok(if data.is_null() { &[] } else { std::slice::from_raw_parts(data, size) })
        }
    }
}

impl<T: Delete> Drop for Owned<T> {
    fn drop(&mut self) {
        let Some(slot) = self.library.table().number(&format!("delete {}", T::CLASS)) else {
            return;
        };
        let entry = Entry { implementation: 0, slot, signature: 0 };
        // SAFETY: the slot holds the class's deleting destructor, and the object is ours.
        if let Err(exception) = unsafe { ffi::destroy(entry, self.as_ptr().cast()) } {
            log::error!("deleting an {} threw: {exception}", T::CLASS);
        }
    }
}
