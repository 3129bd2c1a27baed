//! Carries what happens inside callbacks, errors and panics, back to the Rust caller.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use log::Level;

type Panic = Box<dyn Any + Send>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong while [`watch`] ran.
#[derive(Debug, Default)]
pub struct Logged {
    /// The errors in TensorRT's log, and the text of each failure.
    pub errors: Vec<String>,
    /// The first failure of a Rust callback. TensorRT may go on after one as if all were well.
    pub failure: Option<Failure>,
}

/// More errors than this, from one call, add nothing.
const MOST_ERRORS: usize = 16;

/// Which of TensorRT's messages are logged at debug level, instead of at their own.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Hidden {
    #[default]
    Nothing,
    Errors,
    All,
}

#[derive(Default)]
struct Scope {
    errors: Vec<String>,
    failure: Option<Failure>,
    panic: Option<Panic>,
    hidden: Hidden,
}

thread_local! {
    static SCOPE: Cell<Option<Scope>> = const { Cell::new(None) };
}

/// What happened on threads that nobody watches: TensorRT's own workers.
struct Strays {
    /// Each, like the panic, with the value of [`STRAY_COUNT`] before it.
    errors: VecDeque<(u64, String)>,
    /// The latest. An earlier one may be from when no call was watching.
    panic: Option<(u64, Panic)>,
    /// The latest, likewise.
    failure: Option<(u64, Failure)>,
}

static STRAYS: Mutex<Strays> =
    Mutex::new(Strays { errors: VecDeque::new(), panic: None, failure: None });
/// Lets a call see that nothing strayed without taking the lock.
static STRAY_COUNT: AtomicU64 = AtomicU64::new(0);

fn strays() -> MutexGuard<'static, Strays> {
    STRAYS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn swap_scope(scope: Option<Scope>) -> Option<Scope> {
    SCOPE.try_with(|cell| cell.replace(scope)).ok().flatten()
}

fn in_scope<R>(action: impl FnOnce(Option<&mut Scope>) -> R) -> R {
    let mut scope = swap_scope(None);
    let result = action(scope.as_mut());
    swap_scope(scope);
    result
}

pub(crate) fn report_error(message: &str) {
    in_scope(|scope| match scope {
        Some(scope) if scope.errors.len() < MOST_ERRORS => scope.errors.push(message.to_owned()),
        Some(_) => {}
        None => {
            let mut strays = strays();
            if strays.errors.len() == MOST_ERRORS {
                strays.errors.pop_front();
            }
            strays
                .errors
                .push_back((STRAY_COUNT.fetch_add(1, Ordering::AcqRel), message.to_owned()));
        }
    });
}

pub(crate) fn report_failure(failure: Failure) {
    in_scope(|scope| match scope {
        Some(scope) => _ = scope.failure.get_or_insert(failure),
        None => strays().failure = Some((STRAY_COUNT.fetch_add(1, Ordering::AcqRel), failure)),
    });
}

fn hidden() -> Hidden {
    in_scope(|scope| scope.map_or(Hidden::Nothing, |scope| scope.hidden))
}

pub(crate) fn hides(level: Level) -> bool {
    hidden() >= if level == Level::Error { Hidden::Errors } else { Hidden::All }
}

/// Runs the body of a callback. A panic is held for [`watch`] to resume, and gives `None`.
pub fn hold_panic<R>(body: impl FnOnce() -> R) -> Option<R> {
    let panic = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => return Some(result),
        Err(panic) => panic,
    };
    // A panic that is not kept is leaked, since dropping it could panic again.
    in_scope(|scope| match scope {
        Some(Scope { panic: Some(_), .. }) => std::mem::forget(panic),
        Some(scope) => scope.panic = Some(panic),
        None => {
            let mut strays = strays();
            let count = STRAY_COUNT.fetch_add(1, Ordering::AcqRel);
            std::mem::forget(strays.panic.replace((count, panic)));
        }
    });
    None
}

/// Runs `calls` into TensorRT, and returns their result with the errors that TensorRT logged.
///
/// If a callback panicked meanwhile, the panic resumes here, once C++ has returned. Nothing is
/// allocated unless there is an error.
pub fn watch<R>(calls: impl FnOnce() -> R) -> (R, Logged) {
    watch_with(Hidden::Nothing, true, calls)
}

/// Like [`watch`], for an attempt that may well fail: its messages are logged at debug level.
pub fn watch_quietly<R>(calls: impl FnOnce() -> R) -> (R, Logged) {
    watch_with(Hidden::All, true, calls)
}

/// Like [`watch_quietly`], but only errors are logged at debug level: warnings are still shown.
pub fn watch_hiding_errors<R>(calls: impl FnOnce() -> R) -> (R, Logged) {
    watch_with(Hidden::Errors, true, calls)
}

/// Like [`watch`], for calls that use no other thread: no error of another's is taken for theirs.
pub fn watch_this_thread<R>(calls: impl FnOnce() -> R) -> (R, Logged) {
    watch_with(Hidden::Nothing, false, calls)
}

fn watch_with<R>(hide: Hidden, workers: bool, calls: impl FnOnce() -> R) -> (R, Logged) {
    let start = STRAY_COUNT.load(Ordering::Acquire);
    let outer = swap_scope(Some(Scope { hidden: hide.max(hidden()), ..Scope::default() }));
    let result = catch_unwind(AssertUnwindSafe(calls));
    let mut scope = swap_scope(outer).unwrap_or_default();
    if workers && STRAY_COUNT.load(Ordering::Acquire) != start {
        let mut strays = strays();
        let recent = strays.errors.iter().filter(|(count, _)| *count >= start);
        scope.errors.extend(recent.map(|(_, message)| message.clone()));
        let recent = || Some(strays.panic.take_if(|(count, _)| *count >= start)?.1);
        scope.panic = scope.panic.or_else(recent);
        let recent = || Some(strays.failure.take_if(|(count, _)| *count >= start)?.1);
        scope.failure = scope.failure.or_else(recent);
    }
    match (result, scope.panic) {
        (Err(panic), _) | (_, Some(panic)) => resume_unwind(panic),
        (Ok(result), None) => (result, Logged { errors: scope.errors, failure: scope.failure }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_can_be_shown_while_errors_are_hidden() {
        let hidden = || [Level::Error, Level::Warn].map(hides);
        assert_eq!(watch(hidden).0, [false, false]);
        assert_eq!(watch_hiding_errors(|| watch(hidden).0).0, [true, false]);
        assert_eq!(watch_quietly(|| watch_hiding_errors(hidden).0).0, [true, true]);
    }

    // One test, because what strays is seen by every watcher in the process.
    #[test]
    fn errors_and_panics_reach_the_caller() {
        let ((), outer) = watch(|| {
            report_error("outer");
            assert_eq!(watch(|| report_error("inner")).1.errors, ["inner"]);
            std::thread::spawn(|| report_error("worker")).join().unwrap();
        });
        assert_eq!(outer.errors, ["outer", "worker"]);
        assert!(watch(|| ()).1.errors.is_empty());
        let elsewhere = || std::thread::spawn(|| report_error("another's")).join().unwrap();
        assert!(watch_this_thread(elsewhere).1.errors.is_empty());

        let fail = || report_failure(Box::new(std::fmt::Error));
        for calls in [&fail as &dyn Fn(), &|| std::thread::spawn(fail).join().unwrap()] {
            assert!(watch(calls).1.failure.unwrap().is::<std::fmt::Error>());
        }

        hold_panic(|| panic!("while nobody watched"));
        assert_eq!(watch(elsewhere).1.errors, ["another's"]);

        let callback = || assert_eq!(hold_panic(|| panic!("held")), None::<()>);
        let on_a_worker = || std::thread::spawn(callback).join().unwrap();
        for calls in [&callback as &dyn Fn(), &on_a_worker] {
            let mut returned = false;
            let panic = catch_unwind(AssertUnwindSafe(|| {
                watch(|| {
                    calls();
                    returned = true;
                })
            }));
            assert!(returned);
            assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"held"));
        }
    }
}
