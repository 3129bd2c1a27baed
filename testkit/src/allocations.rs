//! Counts a thread's heap allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

/// The system's allocator, counting. A binary that calls [`during`] makes it the global one.
pub struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller keeps to the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps to the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many allocations this thread makes in `action`.
pub fn during(action: impl FnOnce()) -> u64 {
    let start = COUNT.get();
    drop(std::hint::black_box(Box::new(0u8)));
    assert_eq!(COUNT.get(), start + 1, "`Counting` is not the global allocator");
    action();
    COUNT.get() - start - 1
}
