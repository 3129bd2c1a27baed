//! The task of a decoder that a user wrote: the outputs come to the host whole.

use std::ops::Range;

use nvinfer_model::{DataType, Tensor};

use super::boxes::Merging;
use super::object::iou;
use super::options::Options;
use super::{Decoding, Object};
use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::image::shapes::unsuitable;
#[cfg(feature = "reference")]
use crate::image::{frame::Pixels, sampling::Sampling};
use crate::vision::gpu::Batch;
use crate::vision::pipeline::{ANSWER_ALIGNMENT, Answer, Pipeline, Task};

type Decode = Box<dyn Fn(&[(String, Tensor)]) -> Result<Vec<Object>> + Send>;

/// One output, as an answer holds it.
struct Part {
    name: String,
    data_type: DataType,
    axes: Vec<usize>,
    bytes: Range<usize>,
}

pub(super) struct Custom {
    parts: Vec<Part>,
    decode: Decode,
    options: Options,
}

impl Custom {
    pub fn new(pipeline: &Pipeline, decode: Decode, options: Options) -> Result<Self> {
        let mut parts: Vec<Part> = Vec::new();
        for output in pipeline.ends().1 {
            // The CPU reference's outputs have been converted.
            let data_type = pipeline.device().map_or(DataType::F32, |_| output.info.data_type());
            let Some(size) = data_type.size() else {
                return unsuitable(&output.info, "has elements smaller than a byte");
            };
            let start =
                parts.last().map_or(0, |last| last.bytes.end.next_multiple_of(ANSWER_ALIGNMENT));
            let (name, axes) = (output.info.name().to_owned(), output.axes.clone());
            parts.push(Part { name, data_type, axes, bytes: start..start + size * output.len() });
        }
        Ok(Custom { parts, decode, options })
    }
}

impl Task for Custom {
    fn answer_bytes(&self, _: [usize; 2]) -> usize {
        self.parts.last().map_or(0, |last| last.bytes.end)
    }

    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()> {
        for (frame, answer) in batch.answers.iter().enumerate() {
            for (Part { bytes, .. }, output) in self.parts.iter().zip(batch.addresses) {
                let (to, from) = (
                    answer + bytes.start as CUdeviceptr,
                    output + (frame * bytes.len()) as CUdeviceptr,
                );
                // SAFETY: the output has these bytes for each frame, and the answer has room for them.
                unsafe { batch.stream.copy(to, from, bytes.len())? };
            }
        }
        Ok(())
    }

    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], _: Pixels, _: &Sampling, answer: &mut [u8]) {
        for (part, values) in self.parts.iter().zip(outputs) {
            answer[part.bytes.clone()].copy_from_slice(bytemuck::cast_slice(values));
        }
    }
}

impl Decoding for Custom {
    fn configure(&mut self, options: &Options) -> Result<()> {
        self.options = options.clone();
        Ok(())
    }

    fn read(&self, answer: Answer) -> Result<Vec<Object>> {
        let mut outputs = Vec::new();
        for Part { name, data_type, axes, bytes } in &self.parts {
            let values =
                Tensor::from_bytes(*data_type, axes.clone(), &answer.bytes[bytes.clone()])?;
            outputs.push((name.clone(), Tensor::new(axes.clone(), values.to_f32()?)?));
        }
        let (mut candidates, options) = ((self.decode)(&outputs)?, &self.options);
        candidates.retain(|it| it.confidence > options.least_score(it.class));
        candidates.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        let mut kept: Vec<Object> = Vec::new();
        for next in candidates {
            let hides = |it: &Object| {
                it.class == next.class && iou(it.bounds, next.bounds) > options.overlap
            };
            if kept.len() < options.limit
                && (options.merging == Merging::KeepAll || !kept.iter().any(hides))
            {
                kept.push(next);
            }
        }
        Ok(kept)
    }
}
