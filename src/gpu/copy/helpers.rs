//! Threads that help with one copy at a time. A thread pool's jobs would allocate, and a warm run
//! must not.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

const MOST_THREADS: usize = 12;

type Job<'a> = &'a (dyn Fn() + Sync);

/// The job that is on offer, and how many more helpers it wants.
static OFFER: Mutex<Option<(Job, usize)>> = Mutex::new(None);
static OFFERED: Condvar = Condvar::new();
static WORKING: AtomicUsize = AtomicUsize::new(0);
/// Held by the thread that has the helpers.
static TURN: Mutex<()> = Mutex::new(());

static HELPERS: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let start = |_| thread::Builder::new().name("nvinfer-copy".into()).spawn(help).ok();
    (1..cores).filter_map(start).count()
});

fn offer() -> MutexGuard<'static, Option<(Job<'static>, usize)>> {
    OFFER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn help() {
    loop {
        let offer =
            OFFERED.wait_while(offer(), |offer| offer.is_none_or(|(_, wanted)| wanted == 0));
        let mut offer = offer.unwrap_or_else(PoisonError::into_inner);
        let Some((job, wanted)) = offer.as_mut() else { continue };
        let job = *job;
        *wanted -= 1;
        WORKING.fetch_add(1, Ordering::Relaxed);
        // Each wakes the next two, so that the owner of the job pays for one wake-up only.
        let to_wake = (*wanted).min(2);
        drop(offer);
        (0..to_wake).for_each(|_| OFFERED.notify_one());
        if catch_unwind(AssertUnwindSafe(job)).is_err() {
            // The owner would take a half-made copy for a whole one.
            std::process::abort();
        }
        WORKING.fetch_sub(1, Ordering::Release);
    }
}

/// How many of the `wanted` threads there are, with the caller's.
pub fn threads_for(wanted: usize) -> usize {
    if wanted > 1 { wanted.min(*HELPERS + 1) } else { 1 }
}

/// Calls `job` on this thread, and on each of `threads - 1` helpers that wakes before it has returned.
pub fn share(threads: usize, job: Job) {
    let Ok(turn) = TURN.try_lock() else { return job() };
    // SAFETY: a helper takes the job only while it is on offer, and this waits for each that did.
    *offer() = Some((unsafe { std::mem::transmute::<Job, Job<'static>>(job) }, threads - 1));
    OFFERED.notify_one();
    let result = catch_unwind(AssertUnwindSafe(job));
    *offer() = None;
    for spins in (0..).take_while(|_| WORKING.load(Ordering::Acquire) > 0) {
        if spins < 10_000_u64 { std::hint::spin_loop() } else { thread::yield_now() }
    }
    drop(turn);
    result.unwrap_or_else(|panic| resume_unwind(panic));
}
