//! Several streams as one, none of which waits for another.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How often a wait looks at the stop flag, which a signal handler can set but not announce.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// What becomes of a stream's items when they come faster than they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// The stream waits, as a file can.
    Every,
    /// A new item replaces the one that waits, so that a camera's delay cannot grow.
    Newest,
}

/// Stops a [`Source`](crate::Source) or a [`Mix`] from any thread, and tells what it has dropped.
#[derive(Clone, Debug, Default)]
pub struct Control {
    stop: Arc<AtomicBool>,
    dropped: Arc<Mutex<Vec<u64>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Control {
    /// Ends the stream within a moment, even if its sources are silent.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    /// Whether it was stopped.
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// The flag that [`stop`](Self::stop) sets, for a signal handler.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    /// For each source, the frames that newer ones have replaced since the first was asked for.
    pub fn dropped(&self) -> Vec<u64> {
        lock(&self.dropped).clone()
    }
}

struct Queue<T> {
    /// Each after the index of its stream. No stream has two.
    items: VecDeque<(usize, T)>,
    running: usize,
    is_read: bool,
}

struct Shared<T> {
    queue: Mutex<Queue<T>>,
    arrived: Condvar,
}

/// Tells the reader that a stream has ended, also by a panic.
struct Running<T>(Arc<Shared<T>>);

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        lock(&self.0.queue).running -= 1;
        self.0.arrived.notify_one();
    }
}

/// Draws each of several streams on a thread of its own, and gives their items as they come. So a slow
/// or dead stream holds up no other, and a fast one gets no more than its turn.
///
/// A [`Source`](crate::Source) has one inside. Use this for frames from elsewhere; it needs no GStreamer.
/// Dropping it waits for each stream's next item.
pub struct Mix<T> {
    shared: Arc<Shared<T>>,
    control: Control,
    threads: Vec<JoinHandle<()>>,
}

impl<T> Default for Mix<T> {
    fn default() -> Self {
        let queue = Mutex::new(Queue { items: VecDeque::new(), running: 0, is_read: false });
        Mix {
            shared: Arc::new(Shared { queue, arrived: Condvar::new() }),
            control: Control::default(),
            threads: Vec::new(),
        }
    }
}

impl<T: Send + 'static> Mix<T> {
    /// One with no streams yet.
    pub fn new() -> Self {
        Mix::default()
    }

    /// Starts to draw `stream`.
    pub fn add(
        &mut self,
        stream: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        keep: Keep,
    ) {
        let (index, control, stream) =
            (self.threads.len(), self.control.clone(), stream.into_iter());
        lock(&control.dropped).push(0);
        lock(&self.shared.queue).running += 1;
        let running = Running(self.shared.clone());
        self.threads.push(thread::spawn(move || {
            let Shared { queue, arrived } = &*running.0;
            let place = |queue: &Queue<T>| queue.items.iter().position(|(own, _)| *own == index);
            for item in stream {
                while keep == Keep::Every && place(&lock(queue)).is_some() && !control.is_stopped()
                {
                    thread::park_timeout(POLL);
                }
                if control.is_stopped() {
                    return;
                }
                let mut queue = lock(queue);
                match place(&queue) {
                    Some(place) => {
                        queue.items[place].1 = item;
                        lock(&control.dropped)[index] += u64::from(queue.is_read);
                    }
                    None => queue.items.push_back((index, item)),
                }
                drop(queue);
                arrived.notify_one();
            }
        }));
    }

    /// The handle that stops it.
    pub fn control(&self) -> Control {
        self.control.clone()
    }
}

impl<T> Iterator for Mix<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let mut queue = lock(&self.shared.queue);
        queue.is_read = true;
        while !self.control.is_stopped() {
            if let Some((index, item)) = queue.items.pop_front() {
                drop(queue);
                self.threads[index].thread().unpark();
                return Some(item);
            } else if queue.running == 0 {
                break;
            }
            queue = self
                .shared
                .arrived
                .wait_timeout(queue, POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        None
    }
}

impl<T> Drop for Mix<T> {
    fn drop(&mut self) {
        // A stream that has ended by itself is not reported as stopped.
        if lock(&self.shared.queue).running > 0 {
            self.control.stop();
        }
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        let panics =
            Vec::from_iter(self.threads.drain(..).filter_map(|thread| thread.join().err()));
        if let Some(panic) = panics.into_iter().next().filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl<T> fmt::Debug for Mix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mix").field(&self.control).finish()
    }
}
