//! Named ranges for Nsight Systems and other NVTX tools.
//!
//! NVTX has no library to call. A tool names its own in `NVTX_INJECTION64_PATH`, and that fills in
//! the tables of functions that each user of NVTX keeps. With no tool, a range costs one load.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{from_ref, null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Lasts until it is dropped, on the thread that began it.
#[must_use]
pub(crate) struct Range(PhantomData<*mut ()>);

pub(crate) fn range(name: &'static CStr) -> Range {
    if let Some(tool) = &*TOOL {
        // SAFETY: the tool gave this function, which takes a C string.
        unsafe { (tool.push)(name.as_ptr()) };
    }
    Range(PhantomData)
}

impl Drop for Range {
    fn drop(&mut self) {
        if let Some(tool) = &*TOOL {
            // SAFETY: the tool gave this function, and this thread has a range open.
            unsafe { (tool.pop)() };
        }
    }
}

type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;
type Slot = AtomicPtr<c_void>;

struct Tool {
    push: Push,
    pop: Pop,
}

/// NVTX 3 has modules 1 to 6, the first being its core, and no more functions than this in each.
const MODULES: usize = 6;
const FUNCTIONS: usize = 16;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

static SLOTS: [[Slot; FUNCTIONS]; MODULES] =
    [const { [const { AtomicPtr::new(null_mut()) }; FUNCTIONS] }; MODULES];

/// For each module, the addresses of its slots and then a null.
static TABLES: LazyLock<[[Option<&Slot>; FUNCTIONS + 1]; MODULES]> =
    LazyLock::new(|| SLOTS.each_ref().map(|slots| std::array::from_fn(|index| slots.get(index))));

static TOOL: LazyLock<Option<Tool>> = LazyLock::new(|| {
    type Initialise = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path = std::env::var_os("NVTX_INJECTION64_PATH")?;
    // SAFETY: the user chose this tool, whose entry point and functions have NVTX's signatures. It
    // is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).ok()?));
        if library.get::<Initialise>("InitializeInjectionNvtx2").ok()?(export_table) == 0 {
            return None;
        }
        let function = |index: usize| SLOTS[0][index].load(Ordering::Acquire);
        Some(Tool {
            push: std::mem::transmute::<*mut c_void, Option<Push>>(function(RANGE_PUSH_A))?,
            pop: std::mem::transmute::<*mut c_void, Option<Pop>>(function(RANGE_POP))?,
        })
    }
});

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: extern "C" fn(c_uint, Option<&mut *const c_void>, Option<&mut c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tools_version: extern "C" fn(u32),
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn set_tools_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION: VersionInfo =
        VersionInfo { size: size_of::<VersionInfo>(), version: 3, reserved: 0, set_tools_version };
    match id {
        1 => from_ref(&CALLBACKS).cast(),
        3 => from_ref(&VERSION).cast(),
        _ => null(),
    }
}

extern "C" fn module_table(
    module: c_uint,
    table: Option<&mut *const c_void>,
    size: Option<&mut c_uint>,
) -> c_int {
    let Some(slots) = TABLES.get((module as usize).wrapping_sub(1)) else { return 0 };
    if let Some(table) = table {
        *table = slots.as_ptr().cast();
    }
    if let Some(size) = size {
        *size = FUNCTIONS as c_uint;
    }
    1
}
