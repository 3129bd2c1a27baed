//! Items that are lent out in order of asking: to threads that wait, and to jobs.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures_channel::oneshot;

use crate::error::Error;

/// It gives the item back before it answers, so that whoever it wakes finds that free.
type Job<T> = Box<dyn FnOnce(Lease<T>) + Send>;

enum Claim<T> {
    /// With its place in the queue.
    Job(Job<T>, SemaphoreGuardArc),
    /// A waiting thread's number.
    Ticket(u64),
}

struct State<T> {
    idle: Vec<T>,
    claims: VecDeque<Claim<T>>,
    tickets: u64,
    closed: bool,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.lock();
        let result = change(&mut state);
        self.release(state);
        result
    }

    /// Unlocks a changed state, and wakes those who wait if there is anything for them.
    fn release(&self, state: MutexGuard<'_, State<T>>) {
        let concerns_them = !state.claims.is_empty() || state.closed;
        drop(state);
        if concerns_them {
            self.changed.notify_all();
        }
    }

    /// Waits until there is an item for the first claim, and that is `mine`, and takes both.
    fn serve(&self, mine: impl Fn(&Claim<T>) -> bool) -> Option<(Claim<T>, Lease<'_, T>)> {
        let ready =
            |state: &State<T>| !state.idle.is_empty() && state.claims.front().is_some_and(&mine);
        let state = self.changed.wait_while(self.lock(), |state| !ready(state) && !state.closed);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if !ready(&state) {
            return None;
        }
        let served = (state.claims.pop_front()?, Lease { item: state.idle.pop(), home: self });
        self.release(state);
        Some(served)
    }

    /// Once closed, a worker leaves if no item is free: those that hold one finish the queue.
    fn work(&self) {
        while let Some((Claim::Job(job, place), lease)) =
            self.serve(|it| matches!(it, Claim::Job(..)))
        {
            drop(place);
            // What is left to panic is the drop of work or of an answer that nobody awaits.
            let _ = catch_unwind(AssertUnwindSafe(|| job(lease)));
        }
    }
}

pub(super) struct Workers<T> {
    shared: Arc<Shared<T>>,
    threads: Vec<JoinHandle<()>>,
    /// A place for each job that may be queued.
    room: Arc<Semaphore>,
}

impl<T: Send + 'static> Workers<T> {
    pub fn new(items: Vec<T>) -> io::Result<Self> {
        let count = items.len();
        let state = State { idle: items, claims: VecDeque::new(), tickets: 0, closed: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let room = Arc::new(Semaphore::new(super::DEFAULT_CAPACITY));
        let mut this = Workers { shared, threads: Vec::new(), room };
        for _ in 0..count {
            let shared = this.shared.clone();
            this.threads.push(super::spawn("nvinfer-pool", move || shared.work())?);
        }
        Ok(this)
    }

    pub fn len(&self) -> usize {
        self.threads.len()
    }

    pub fn try_lease(&self) -> Option<Lease<'_, T>> {
        let mut state = self.shared.lock();
        let spare = state.idle.len() > state.claims.len();
        spare.then(|| Lease { item: state.idle.pop(), home: &self.shared })
    }

    pub fn lease(&self) -> Lease<'_, T> {
        self.try_lease().unwrap_or_else(|| {
            let ticket = self.shared.change(|state| {
                state.tickets += 1;
                state.claims.push_back(Claim::Ticket(state.tickets));
                state.tickets
            });
            let served = self.shared.serve(|it| matches!(it, Claim::Ticket(n) if *n == ticket));
            served.expect("only dropping closes it").1
        })
    }

    pub fn set_capacity(&mut self, jobs: usize) {
        self.room = Arc::new(Semaphore::new(jobs));
    }

    pub fn spawn<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Pending<R> {
        let (answer, receiver) = oneshot::channel();
        let job: Job<T> = Box::new(move |mut lease| {
            let wanted = !answer.is_canceled();
            let result = wanted.then(|| catch_unwind(AssertUnwindSafe(|| work(&mut lease))));
            drop(lease);
            if let Some(result) = result {
                let _ = answer.send(result);
            }
        });
        if let Some(place) = self.room.try_acquire_arc() {
            self.shared.change(|state| state.claims.push_back(Claim::Job(job, place)));
            return Pending { entering: None, receiver };
        }
        let (shared, room) = (self.shared.clone(), self.room.clone());
        let entering = async move {
            let claim = Claim::Job(job, room.acquire_arc().await);
            // The workers of a pool that was dropped meanwhile may have left.
            if shared.change(|state| (state.claims.push_back(claim), state.closed).1) {
                shared.work();
            }
        };
        Pending { entering: Some(Mutex::new(Box::pin(entering))), receiver }
    }
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        self.shared.change(|state| state.closed = true);
        // A job may have held the last handle to its own pool.
        let this = thread::current().id();
        for thread in self.threads.drain(..).filter(|thread| thread.thread().id() != this) {
            let _ = thread.join();
        }
    }
}

pub(super) struct Lease<'a, T> {
    /// `None` only while dropping.
    item: Option<T>,
    home: &'a Shared<T>,
}

impl<T> Deref for Lease<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item.as_ref().expect("a lease has its item")
    }
}

impl<T> DerefMut for Lease<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.item.as_mut().expect("a lease has its item")
    }
}

impl<T> Drop for Lease<'_, T> {
    fn drop(&mut self) {
        self.home.change(|state| state.idle.extend(self.item.take()));
    }
}

/// The future result of work that a [`Pool`](crate::Pool) has queued. It needs no particular executor.
///
/// Queued work goes ahead whether or not this is polled. If the queue was full, the work enters it
/// when this is polled and there is room. Dropping this cancels work that has not begun, and lets the
/// rest finish unseen. If the work panics, so does the task that awaits it.
#[must_use = "dropping it cancels the work"]
pub struct Pending<T> {
    /// Queues the work. The mutex only makes this `Sync`.
    entering: Option<Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    receiver: oneshot::Receiver<thread::Result<T>>,
}

impl<T> Pending<T> {
    /// Gives the work up with [`Error::Overloaded`] if it found the queue full.
    pub fn fail_if_full(self) -> Result<Self, Error> {
        if self.entering.is_some() { Err(Error::Overloaded) } else { Ok(self) }
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        if let Some(entering) = &mut self.entering {
            ready!(entering.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(task));
            self.entering = None;
        }
        Pin::new(&mut self.receiver).poll(task).map(|answer| {
            let answer = answer.expect("the pool is gone, and all of its contexts were forgotten");
            answer.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
