//! A batch: parts of requests, joined for one run and taken apart again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use async_lock::SemaphoreGuardArc;
use futures_channel::oneshot;
use nvinfer_model::Tensor;

use super::layout::{InputLayout, Layout, Request, copy_corner, resized};
use crate::error::{Result, TensorFault};
use crate::gpu::Float;

/// Rows of one request that fit a batch. Most requests are one part.
pub(super) struct Part {
    pub request: Arc<Request>,
    pub rows: Range<usize>,
    pub queued: Instant,
    pub deadline: Option<Instant>,
    /// The request's place in the queue, until its last part leaves that.
    pub place: Option<Arc<SemaphoreGuardArc>>,
    pub answer: oneshot::Sender<Result<Vec<Tensor>>>,
}

/// What runs batches: a context with its bindings.
pub(super) trait Lane: Send + 'static {
    /// Has [`Batch::fill`] write each input, and starts the run.
    fn start(&mut self, layout: &Layout, batch: &Batch) -> Result<()>;

    /// Waits for the run, and gives `read` each output's shape and bytes, in order.
    fn finish(&mut self, layout: &Layout, read: &mut dyn FnMut(&[usize], &[u8])) -> Result<()>;
}

pub(super) struct Batch {
    pub parts: Vec<Part>,
    /// The rows and the length that it is padded to.
    pub size: usize,
    pub length: usize,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows.len()).sum()
    }

    pub fn shape(&self, index: usize, input: &InputLayout) -> Vec<usize> {
        resized(self.parts[0].request.inputs[index].shape(), self.size, &input.padded, self.length)
    }

    /// Writes the input `index`, whose [`shape`](Self::shape) is given, to `bytes`.
    pub fn fill(&self, index: usize, input: &InputLayout, shape: &[usize], bytes: &mut [u8]) {
        let (row_bytes, mut next) = (bytes.len() / self.size, 0);
        for Part { request, rows, .. } in &self.parts {
            let (tensor, to) =
                (&request.inputs[index], &mut bytes[next..][..rows.len() * row_bytes]);
            let step = tensor.as_bytes().len() / request.rows;
            if step != row_bytes {
                to.chunks_exact_mut(input.filler.len())
                    .for_each(|it| it.copy_from_slice(&input.filler));
            }
            let from = &tensor.as_bytes()[rows.start * step..rows.end * step];
            for (to, from) in to.chunks_mut(row_bytes.max(1)).zip(from.chunks(step.max(1))) {
                copy_row(to, shape, from, tensor.shape());
            }
            next += rows.len() * row_bytes;
        }
        // The spare rows repeat the first, which is data that the model can take.
        while next < bytes.len() {
            bytes.copy_within(..row_bytes, next);
            next += row_bytes;
        }
    }

    /// Waits for `lane`, and gives each part's outputs, or its own error.
    pub fn answers(
        &self,
        layout: &Layout,
        lane: &mut dyn Lane,
    ) -> Result<Vec<Result<Vec<Tensor>>>> {
        let mut answers = Vec::from_iter(self.parts.iter().map(|_| Ok(Vec::new())));
        let (mut outputs, mut cut) = (layout.outputs.iter(), Vec::new());
        lane.finish(layout, &mut |shape, mut bytes| {
            let output = outputs.next().expect("a lane gives each output once");
            let (row_bytes, float) = (bytes.len() / self.size, Float::of(output.data_type));
            for (part, answer) in self.parts.iter().zip(&mut answers) {
                let rows = part.rows.len();
                let mut own =
                    bytes.split_off(..rows * row_bytes).expect("the batch has these rows");
                let own_shape = resized(shape, rows, &output.padded, part.request.length);
                if own_shape[1..] != shape[1..] {
                    cut.resize(output.data_type.bytes_for(&own_shape).unwrap_or(0), 0);
                    let step = (cut.len() / rows).max(1);
                    for (to, from) in cut.chunks_mut(step).zip(own.chunks(row_bytes.max(1))) {
                        copy_row(to, &own_shape, from, shape);
                    }
                    own = &cut;
                }
                let tensor = match !layout.allows_nan && float.is_some_and(|it| it.has_nan(own)) {
                    true => Err(TensorFault::Nan.of(&output.name)),
                    false => {
                        Tensor::from_bytes(output.data_type, own_shape, own).map_err(Into::into)
                    }
                };
                match (&mut *answer, tensor) {
                    (Ok(tensors), Ok(tensor)) => tensors.push(tensor),
                    (Ok(_), Err(error)) => *answer = Err(error),
                    (Err(_), _) => {}
                }
            }
        })?;
        Ok(answers)
    }
}

/// The shapes are those of the whole tensors.
fn copy_row(to: &mut [u8], to_shape: &[usize], from: &[u8], from_shape: &[usize]) {
    match to_shape[1..] == from_shape[1..] {
        true => to.copy_from_slice(from),
        false => copy_corner(to, &to_shape[1..], from, &from_shape[1..]),
    }
}
