//! A frame's way through the CPU reference and the kernels' twins.

use nvinfer_model::{Model, Reference, Tensor};

use super::network::{Scores, only_input};
use super::pipeline::{Answer, SLOTS, Task};
use super::{Frame, Preprocess};
use crate::error::{Result, TensorFault};
use crate::image::preprocess::tensor;
use crate::image::recipe::Recipe;
use crate::image::shapes::ImageInput;

pub(super) struct Cpu {
    reference: Reference,
    pub recipe: Recipe,
    pub scores: Scores,
    /// The model's own batch, which is filled with copies of the frame.
    batch: usize,
    /// A frame's size, and its answer in words that are aligned for every part of it.
    slots: [([usize; 2], Vec<u32>); SLOTS],
}

impl Cpu {
    pub fn new(model: &Model, output: Option<&str>, preprocess: &Preprocess) -> Result<Self> {
        let (inputs, outputs) = (model.inputs(), model.outputs());
        let info = only_input(&inputs)?;
        let recipe = Recipe::new(preprocess, ImageInput::declared(info)?)?;
        let batch = info.shape().and_then(|shape| shape[0].fixed()).unwrap_or(1);
        let chosen = Scores::choose(&outputs, output)?;
        let reference = Reference::new(model)?;
        // Files often leave out their outputs' shapes, or get them wrong.
        let zeros = vec![0.0; recipe.input.planes.len()];
        let trial = run(&reference, &recipe.input, &zeros, batch, chosen.name())?;
        let scores = Scores::new(chosen, trial.shape(), batch)?;
        Ok(Cpu { reference, recipe, scores, batch, slots: Default::default() })
    }

    pub fn submit(&mut self, slot: usize, frame: Frame, task: &dyn Task) -> Result<()> {
        let (pixels, size) = (frame.pixels()?, frame.size());
        let values = self.recipe.on_cpu(pixels);
        let scores =
            run(&self.reference, &self.recipe.input, &values, self.batch, self.scores.info.name())?;
        if scores.len() != self.batch * self.scores.len() {
            return crate::image::shapes::unsuitable(
                &self.scores.info,
                "has a size that depends on the picture",
            );
        }
        let (scores, bytes) = (scores.to_f32()?, task.answer_bytes(size));
        let scores = &scores[..self.scores.len()];
        if scores.iter().any(|score| score.is_nan()) {
            return Err(TensorFault::NanScores.of(self.scores.info.name()));
        }
        let mut words = vec![0; bytes.div_ceil(4)];
        let answer = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
        task.on_cpu(scores, pixels, &self.recipe.sampling(size), answer);
        self.slots[slot] = (size, words);
        Ok(())
    }

    pub fn answer(&self, slot: usize) -> Answer<'_> {
        let (size, words) = &self.slots[slot];
        Answer { size: *size, bytes: bytemuck::cast_slice(words) }
    }
}

fn run(
    reference: &Reference,
    input: &ImageInput,
    values: &[f32],
    batch: usize,
    output: &str,
) -> Result<Tensor> {
    let outputs = reference.run([(&*input.name, &tensor(values.repeat(batch), input, batch)?)])?;
    let found = outputs.into_iter().find(|(name, _)| name == output);
    Ok(found.expect("the reference gives all of the model's outputs").1)
}
