//! The workers, and the state that they share with the callers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use async_lock::Semaphore;

use super::BatcherStats;
use super::batch::{Batch, Lane, Part};
use super::layout::{Layout, round_up};
use super::queue::{Next, Queue};
use crate::error::{Error, Result, invalid};

type Lanes = Vec<Box<dyn Lane>>;

#[derive(Default)]
struct State {
    queue: Queue,
    idle: Lanes,
    /// A batch that its caller has started, for a worker to finish.
    started: Vec<(Box<dyn Lane>, Batch, Result<()>)>,
    /// How many workers wait for work, and have not been woken.
    sleepers: usize,
    is_closed: bool,
    stats: BatcherStats,
}

pub(super) struct Scheduler {
    pub layout: Layout,
    /// A place for each request that may be queued.
    pub room: Arc<Semaphore>,
    patience: Duration,
    lane_count: usize,
    state: Mutex<State>,
    changed: Condvar,
}

/// The workers' threads. Dropping it closes the scheduler, and waits until the queue has been served.
pub(super) struct Workers {
    pub scheduler: Arc<Scheduler>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(layout: Layout, idle: Lanes, capacity: usize, patience: Duration) -> Result<Self> {
        let (room, lane_count) = (Arc::new(Semaphore::new(capacity)), idle.len());
        let (state, changed) = (Mutex::new(State { idle, ..State::default() }), Condvar::new());
        let scheduler = Arc::new(Scheduler { layout, room, patience, lane_count, state, changed });
        let mut this = Workers { scheduler, threads: Vec::new() };
        for _ in 0..lane_count {
            let scheduler = this.scheduler.clone();
            match crate::serve::spawn("nvinfer-batch", move || scheduler.work()) {
                Ok(thread) => this.threads.push(thread),
                Err(error) => return invalid("contexts", format!("no thread: {error}")),
            }
        }
        Ok(this)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.scheduler.lock().is_closed = true;
        self.scheduler.changed.notify_all();
        // A waker may have dropped the last handle to the batcher.
        let this = thread::current().id();
        for thread in self.threads.drain(..).filter(|thread| thread.thread().id() != this) {
            let _ = thread.join();
        }
        // Calls that are still held keep the scheduler, and must not keep the GPU's memory.
        let lanes = std::mem::take(&mut self.scheduler.lock().idle);
        drop(lanes);
    }
}

impl Scheduler {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stats(&self) -> BatcherStats {
        let state = self.lock();
        BatcherStats { queued: state.queue.len(), ..state.stats.clone() }
    }

    pub fn count_refusal(&self) {
        self.lock().stats.refused += 1;
    }

    /// Queues the parts of a request, and says whether it is alone in the batcher.
    ///
    /// A lone one is started on the caller's thread, so that a worker wakes while the GPU runs it.
    pub fn enqueue(&self, parts: Vec<Part>) -> Result<bool> {
        let mut state = self.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        let is_alone = self.patience.is_zero()
            && parts.len() == 1
            && state.idle.len() == self.lane_count
            && state.queue.len() == 0;
        if is_alone {
            let (mut lane, batch) = (state.idle.pop().expect("all are idle"), self.alone(parts));
            state.stats.count(&batch, batch.parts[0].queued);
            drop(state);
            let started = guarded(|| lane.start(&self.layout, &batch));
            state = self.lock();
            if state.is_closed {
                // The workers may have left meanwhile.
                drop(state);
                self.complete(&mut *lane, batch, started);
                return Ok(true);
            }
            state.started.push((lane, batch, started));
        } else {
            parts.into_iter().for_each(|part| state.queue.push(&self.layout, part));
        }
        self.wake_one(state);
        Ok(is_alone)
    }

    fn alone(&self, mut parts: Vec<Part>) -> Batch {
        parts[0].place = None;
        let size = round_up(&self.layout.batch_sizes, parts[0].rows.len());
        Batch { size, length: round_up(&self.layout.lengths, parts[0].request.length), parts }
    }

    fn wake_one(&self, mut state: MutexGuard<'_, State>) {
        let has_work = !state.started.is_empty() || !state.idle.is_empty() && state.queue.len() > 0;
        if has_work && state.sleepers > 0 {
            state.sleepers -= 1;
            drop(state);
            self.changed.notify_one();
        }
    }

    fn work(&self) {
        let (mut state, mut dropped) = (self.lock(), Vec::new());
        loop {
            let now = Instant::now();
            state.queue.sweep(now, &mut dropped);
            state.stats.dropped += dropped.len() as u64;
            let patience = if state.is_closed { Duration::ZERO } else { self.patience };
            let next = match state.started.is_empty() && !state.idle.is_empty() {
                true => state.queue.next(&self.layout, now, patience),
                false => Next::Sleep,
            };
            let job = match next {
                Next::Run(batch) => {
                    state.stats.count(&batch, now);
                    Some((state.idle.pop().expect("one is idle"), batch, None))
                }
                _ if !state.started.is_empty() || !dropped.is_empty() => {
                    state.started.pop().map(|(lane, batch, started)| (lane, batch, Some(started)))
                }
                _ if state.is_closed && state.queue.len() == 0 => return self.changed.notify_all(),
                next => {
                    state = self.sleep(state, next);
                    continue;
                }
            };
            // Answers and freed places call wakers, which may run any code.
            self.wake_one(state);
            for part in dropped.drain(..) {
                let _ = part.answer.send(Err(Error::DeadlineExceeded));
            }
            let Some((mut lane, mut batch, started)) = job else {
                state = self.lock();
                continue;
            };
            let started = started.unwrap_or_else(|| guarded(|| lane.start(&self.layout, &batch)));
            batch.parts.iter_mut().for_each(|part| part.place = None);
            let answers = self.answers(&mut *lane, batch, started);
            // The lane goes back first, so that whoever is answered finds it free.
            self.lock().idle.push(lane);
            answers.into_iter().for_each(|(part, answer)| _ = part.answer.send(answer));
            state = self.lock();
        }
    }

    fn sleep<'a>(&self, mut state: MutexGuard<'a, State>, next: Next) -> MutexGuard<'a, State> {
        // A timeout or a spurious wake-up leaves the count too high, which costs one idle wake-up.
        state.sleepers = (state.sleepers + 1).min(self.lane_count);
        let timeout = match next {
            Next::WaitUntil(then) => then.saturating_duration_since(Instant::now()),
            _ if state.is_closed => Duration::from_millis(1),
            _ => return self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
        };
        self.changed.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0
    }

    fn complete(&self, lane: &mut dyn Lane, batch: Batch, started: Result<()>) {
        self.answers(lane, batch, started)
            .into_iter()
            .for_each(|(part, it)| _ = part.answer.send(it));
    }

    /// Finishes a batch. If its run fails, each part is run again alone, to find whose fault it is.
    fn answers(
        &self,
        lane: &mut dyn Lane,
        batch: Batch,
        started: Result<()>,
    ) -> Vec<(Part, Answer)> {
        let answers = match started.and_then(|()| guarded(|| batch.answers(&self.layout, lane))) {
            Ok(answers) => answers,
            Err(error) if batch.parts.len() == 1 => vec![Err(error)],
            Err(_) => {
                let again = |part| {
                    let batch = self.alone(vec![part]);
                    let started = guarded(|| lane.start(&self.layout, &batch));
                    self.answers(lane, batch, started)
                };
                return batch.parts.into_iter().flat_map(again).collect();
            }
        };
        batch.parts.into_iter().zip(answers).collect()
    }
}

type Answer = Result<Vec<nvinfer_model::Tensor>>;

/// A plugin's panic fails the requests of its batch, and not the worker.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::TensorRt {
            action: "run the engine",
            messages: vec!["a plugin panicked".into()],
        })
    })
}
