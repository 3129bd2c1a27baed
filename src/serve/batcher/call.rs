//! One request, from its caller's side.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_timer::Delay;
use nvinfer_model::Tensor;

use super::batch::Part;
use super::scheduler::Scheduler;
use crate::error::{Error, Result};

/// For this long, the task of a lone request yields instead of sleeping. Waking it would add a tenth
/// to a short run.
const SPIN: Duration = Duration::from_millis(1);

type Named = Vec<(String, Tensor)>;

/// A request for a [`Batcher`](super::Batcher). It is queued when it is awaited or
/// [waited for](Self::wait), and gives its own rows of each output.
///
/// Dropping the future cancels it: unless its batch has started, it costs no GPU time.
#[must_use = "it is not queued until it is awaited or waited for"]
pub struct Call {
    scheduler: Arc<Scheduler>,
    inputs: Named,
    deadline: Option<Instant>,
    waits_for_room: bool,
}

impl Call {
    pub(super) fn new(scheduler: Arc<Scheduler>, inputs: Named) -> Self {
        Call { scheduler, inputs, deadline: None, waits_for_room: true }
    }

    /// Ends in [`Error::DeadlineExceeded`] at `deadline`, unless it has been answered.
    pub fn deadline(self, deadline: Instant) -> Self {
        Call { deadline: Some(deadline), ..self }
    }

    /// Ends in [`Error::Overloaded`] at once if the queue is full, instead of waiting for room.
    pub fn fail_if_full(self) -> Self {
        Call { waits_for_room: false, ..self }
    }

    /// Blocks this thread until the answer is there.
    pub fn wait(self) -> Result<Named> {
        pollster::block_on(self.in_time())
    }

    async fn in_time(self) -> Result<Named> {
        let Some(deadline) = self.deadline else { return self.answer().await };
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Err(Error::DeadlineExceeded);
        };
        let (mut answer, mut late) = (pin!(self.answer()), Delay::new(left));
        poll_fn(|task| match answer.as_mut().poll(task) {
            Poll::Pending => Pin::new(&mut late).poll(task).map(|()| Err(Error::DeadlineExceeded)),
            ready => ready,
        })
        .await
    }

    async fn answer(self) -> Result<Named> {
        let Call { scheduler, inputs, deadline, waits_for_room } = self;
        let (layout, request) = (&scheduler.layout, Arc::new(scheduler.layout.request(inputs)?));
        let place = Arc::new(match scheduler.room.try_acquire_arc() {
            Some(place) => place,
            None if waits_for_room => scheduler.room.acquire_arc().await,
            None => {
                scheduler.count_refusal();
                return Err(Error::Overloaded);
            }
        });
        let (queued, most) = (Instant::now(), layout.most_rows());
        let part = |start: usize| {
            let (rows, (answer, receiver)) =
                (start..request.rows.min(start + most), oneshot::channel());
            let (request, place) = (request.clone(), Some(place.clone()));
            (Part { request, rows, queued, deadline, place, answer }, receiver)
        };
        let (parts, receivers): (Vec<_>, Vec<_>) =
            (0..request.rows).step_by(most).map(part).unzip();
        drop(place);
        let is_alone = scheduler.enqueue(parts)?;

        let mut answers = Vec::with_capacity(receivers.len());
        for mut receiver in receivers {
            let answer = poll_fn(|task| match is_alone && queued.elapsed() < SPIN {
                true => receiver
                    .try_recv()
                    .transpose()
                    .map_or_else(|| (task.waker().wake_by_ref(), Poll::Pending).1, Poll::Ready),
                false => Pin::new(&mut receiver).poll(task),
            });
            answers.push(answer.await.map_err(|_| Error::Closed)??);
        }
        let outputs = layout.outputs.iter().enumerate();
        outputs.map(|(index, output)| Ok((output.name.clone(), joined(&answers, index)?))).collect()
    }
}

/// The rows of the output `index` from all parts of a request.
fn joined(answers: &[Vec<Tensor>], index: usize) -> Result<Tensor> {
    let (first, pieces) = (&answers[0][index], answers.iter().map(|answer| &answer[index]));
    if answers.len() == 1 {
        return Ok(first.clone());
    }
    let mut shape = first.shape().to_vec();
    shape[0] = pieces.clone().map(|piece| piece.shape()[0]).sum();
    let bytes = Vec::from_iter(pieces.map(Tensor::as_bytes)).concat();
    Ok(Tensor::from_bytes(first.data_type(), shape, &bytes)?)
}

impl IntoFuture for Call {
    type Output = Result<Named>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.in_time())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
