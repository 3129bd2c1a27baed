//! From a frame to its best classes.

use std::fmt;
use std::time::Duration;

use super::gpu::Batch;
use super::gpu::kernels::{self, Activation};
use super::pipeline::{ANSWER_ALIGNMENT, Answer, Pipeline, Task};
use super::{AsFrame, Network, Preprocess, TryFrame};
use crate::error::{Error, Result, TensorFault};
#[cfg(feature = "reference")]
use crate::image::frame::Pixels;
#[cfg(feature = "reference")]
use crate::image::sampling::Sampling;
use crate::image::shapes::unsuitable;
use crate::run::Context;

/// A class, and how sure the network is of it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// Its index.
    pub class: usize,
    /// From 0 to 1.
    pub confidence: f32,
}

/// Whether a [`Classifier`] turns scores into probabilities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Softmax {
    /// Unless there is only one, or all are from 0 to 1 and their sum is within 0.01 of 1.
    #[default]
    Auto,
    /// The scores are logits. A single one goes through a sigmoid.
    Always,
    /// The scores are confidences already, as a tagging model's sigmoids are.
    Never,
}

/// Classifies frames. Only their bytes go to the GPU, and only the best classes come back.
///
/// ```no_run
/// use nvinfer::vision::{Classifier, Image, Preset};
///
/// # fn run(engine: nvinfer::Engine) -> nvinfer::Result<()> {
/// let mut classifier = Classifier::new(&engine, Preset::Torchvision)?;
/// let best = classifier.classify(Image::open("cat.jpg")?)?[0];
/// println!("class {}, {:.1}%", best.class, 100.0 * best.confidence);
/// # Ok(()) }
/// ```
pub struct Classifier {
    pipeline: Pipeline,
    task: TopK,
}

impl Classifier {
    /// Takes an `&Engine` or a [`Network`], and a [`Preset`](super::Preset) or a [`Preprocess`].
    /// The scores are `[N, classes]`, with or without further axes of length 1.
    pub fn new(network: impl Into<Network>, preprocess: impl Into<Preprocess>) -> Result<Self> {
        let (mut network, mut preprocess) = (network.into(), preprocess.into());
        let ports = network.scoring_ports()?;
        network.take_over(&mut preprocess, &ports, None)?;
        let pipeline = Pipeline::new(network, &ports, &preprocess)?;
        let scores = pipeline.ends().1[0].floats()?;
        if scores.axes.iter().filter(|&&length| length > 1).count() > 1 {
            return unsuitable(
                &scores.info,
                "is not one score for each class: is it a segmenter's?",
            );
        }
        let classes = scores.len();
        let task = TopK {
            output: scores.info.name().to_owned(),
            classes,
            k: classes.min(5),
            softmax: Softmax::Auto,
            threshold: f32::NEG_INFINITY,
        };
        Ok(Classifier { pipeline, task })
    }

    /// The context that runs the engine, unless the CPU reference runs instead.
    pub fn context(&self) -> Option<&Context> {
        self.pipeline.context()
    }

    /// The number of classes.
    pub fn class_count(&self) -> usize {
        self.task.classes
    }

    /// Gives at most `k` classes for each frame. The default is 5.
    pub fn set_top_k(&mut self, k: usize) {
        self.task.k = k.min(self.task.classes);
    }

    /// Leaves out the classes whose confidence is below `threshold`. By default none is left out.
    pub fn set_threshold(&mut self, threshold: f32) {
        self.task.threshold = threshold;
    }

    /// Says whether the scores need a softmax.
    pub fn set_softmax(&mut self, softmax: Softmax) {
        self.task.softmax = softmax;
    }

    /// The best classes of one frame, best first. Scores with a NaN are [`TensorFault::NanScores`].
    pub fn classify(&mut self, frame: impl AsFrame) -> Result<Vec<Prediction>> {
        self.task.read(self.pipeline.run(&self.task, frame.as_frame())?)
    }

    /// Classifies a stream, and gives `each` every frame back with its best classes, in order.
    ///
    /// `frames` is drawn on another thread, so decoding overlaps the uploads, runs and downloads. A
    /// run takes the frames that are ready, up to the engine's largest batch, and costs as much as
    /// a full one. The first error ends the stream, once `frames` has given the item that it is
    /// working on.
    pub fn classify_all<T: TryFrame + Send, E: From<Error> + From<T::Error>>(
        &mut self,
        frames: impl IntoIterator<Item = T, IntoIter: Send>,
        mut each: impl FnMut(T::Frame, Vec<Prediction>) -> Result<(), E>,
    ) -> Result<(), E> {
        let task = &self.task;
        self.pipeline
            .run_all(task, frames.into_iter(), move |frame, answer| each(frame, task.read(answer)?))
    }

    /// Times one frame's way through the GPU. `report` is given `[upload]`, `[preprocess]`, the
    /// layers as in [`Context::profile`](crate::Context::profile), `[postprocess]` and
    /// `[download]`. The first profile includes warm-up.
    pub fn profile(
        &mut self,
        frame: impl AsFrame,
        report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        self.pipeline.profile(&self.task, frame.as_frame(), report)
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Classifier").field(&self.task).finish()
    }
}

/// Its answer is `k` pairs of words: a class, and the bits of its confidence.
#[derive(Debug)]
struct TopK {
    output: String,
    classes: usize,
    /// At most `classes`.
    k: usize,
    softmax: Softmax,
    threshold: f32,
}

type Pair = [u32; 2];

// So the answers of a batch have no gaps.
const _: () = assert!(size_of::<Pair>() == ANSWER_ALIGNMENT);

impl TopK {
    fn activation(&self) -> Activation {
        match (self.softmax, self.classes) {
            (Softmax::Never, _) | (Softmax::Auto, 1) => Activation::AsTheyAre,
            (Softmax::Auto, _) => Activation::SoftmaxUnlessProbabilities,
            (Softmax::Always, 1) => Activation::Sigmoid,
            (Softmax::Always, _) => Activation::Softmax,
        }
    }

    fn read(&self, answer: Answer) -> Result<Vec<Prediction>> {
        let pairs = bytemuck::cast_slice::<u8, Pair>(answer.bytes).iter();
        let best = pairs.map(|&[class, bits]| Prediction {
            class: class as usize,
            confidence: f32::from_bits(bits),
        });
        // The softmax of an infinite score is NaN.
        if best.clone().any(|prediction| prediction.confidence.is_nan()) {
            return Err(TensorFault::NanScores.of(&self.output));
        }
        Ok(best.filter(|prediction| prediction.confidence >= self.threshold).collect())
    }
}

impl Task for TopK {
    fn answer_bytes(&self, _: [usize; 2]) -> usize {
        self.k * size_of::<Pair>()
    }

    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()> {
        let job = kernels::TopK {
            scores: batch.addresses[0],
            answers: batch.answers[0],
            is_half: batch.outputs[0].is_half().into(),
            classes: self.classes as i32,
            k: self.k as i32,
            activation: self.activation(),
        };
        // SAFETY: each frame has `classes` scores and room for `k` pairs, which the caller keeps.
        unsafe { batch.kernels.top_k(batch.stream, &job, batch.frames.len()) }
    }

    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], _: Pixels, _: &Sampling, answer: &mut [u8]) {
        let scores = &outputs[0];
        // Adding zero makes -0 equal to 0, and the sort keeps ties in order.
        let rank = |class: usize| scores[class] + 0.0;
        let mut classes: Vec<usize> = (0..self.classes).collect();
        classes.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));

        let exponential = |score: f32| (score - rank(classes[0])).exp();
        let total: f32 = scores.iter().copied().map(exponential).sum();
        let are_probabilities = scores.iter().all(|score| (0.0..=1.0).contains(score))
            && (scores.iter().sum::<f32>() - 1.0).abs() <= 0.01;
        for (pair, &class) in bytemuck::cast_slice_mut::<u8, Pair>(answer).iter_mut().zip(&classes)
        {
            let confidence = match (self.activation(), scores[class]) {
                (Activation::AsTheyAre, score) => score,
                (Activation::SoftmaxUnlessProbabilities, score) if are_probabilities => score,
                (Activation::Sigmoid, score) => 1.0 / (1.0 + (-score).exp()),
                (_, score) => exponential(score) / total,
            };
            *pair = [class as u32, confidence.to_bits()];
        }
    }
}
