//! A frame's way through the CPU reference and the kernels' twins.

use std::sync::Arc;

use nvinfer_model::{Dim, Model, Reference, Target, Tensor};

use super::network::{OutputInfo, Ports, find};
use super::pipeline::{Answer, SLOTS, Task};
use super::{Frame, Preprocess};
use crate::error::{Result, TensorFault};
use crate::image::preprocess::tensor;
use crate::image::recipe::Recipe;
use crate::image::sampling::Sampling;
use crate::image::shapes::{ImageInput, unsuitable};

pub(super) struct Cpu {
    reference: Reference,
    pub recipe: Recipe,
    pub outputs: Vec<OutputInfo>,
    constants: Vec<(String, Tensor)>,
    /// The model's own batch, which is filled with copies of the frame.
    batch: usize,
    /// A frame's sampling, and its answer in words that are aligned for every part of it.
    slots: [Option<(Arc<Sampling>, Vec<u32>)>; SLOTS],
}

impl Cpu {
    pub fn new(model: &Model, ports: &Ports, preprocess: &Preprocess) -> Result<Self> {
        let mut model = model.clone();
        // An engine leaves out dynamic quantisation, and any that would erase the scores.
        if model.operations().any(|(_, operation)| operation.ends_with("QuantizeLinear")) {
            model.lower(Target::tensorrt(10, 13))?;
        }
        let (inputs, outputs) = (model.inputs(), model.outputs());
        let info = find(&inputs, &ports.image)?;
        let recipe = Recipe::new(preprocess, ImageInput::declared(info)?)?;
        let batch = info.shape().and_then(|shape| shape[0].fixed()).unwrap_or(1);
        let mut cpu = Cpu {
            reference: Reference::new(&model)?,
            outputs: Vec::new(),
            constants: Vec::new(),
            slots: Default::default(),
            recipe,
            batch,
        };
        for (name, constant) in &ports.constants {
            let info = find(&inputs, name)?;
            let axes =
                info.shape().and_then(|shape| shape.iter().skip(1).map(Dim::fixed).collect());
            let Some(axes): Option<Vec<usize>> = axes else {
                return unsuitable(info, "has no fixed size: give the input a shape");
            };
            let shape = [&[batch], &axes[..]].concat();
            cpu.constants
                .push((name.clone(), constant.tensor(info, shape, cpu.recipe.input.planes)?));
        }
        // Files often leave out their outputs' shapes, or get them wrong.
        let trial = cpu.run(&vec![0.0; cpu.recipe.input.planes.len()])?;
        for name in &ports.outputs {
            cpu.outputs.push(OutputInfo::new(
                find(&outputs, name)?,
                named(&trial, name).shape(),
                batch,
            )?);
        }
        Ok(cpu)
    }

    fn run(&self, values: &[f32]) -> Result<Vec<(String, Tensor)>> {
        let image = tensor(values.repeat(self.batch), &self.recipe.input, self.batch)?;
        let constants = self.constants.iter().map(|(name, tensor)| (&**name, tensor));
        Ok(self.reference.run(constants.chain([(&*self.recipe.input.name, &image)]))?)
    }

    pub fn submit(&mut self, slot: usize, frame: Frame, task: &dyn Task) -> Result<()> {
        let (pixels, size) = (frame.pixels()?, frame.size());
        let values = self.recipe.on_cpu(pixels);
        let results = self.run(&values)?;
        let mut outputs = Vec::new();
        for output in &self.outputs {
            let mut values = named(&results, output.info.name()).to_f32()?;
            if values.len() != self.batch * output.len() {
                return unsuitable(&output.info, "has a size that depends on the picture");
            }
            values.truncate(output.len());
            if values.iter().any(|value| value.is_nan()) {
                return Err(TensorFault::NanScores.of(output.info.name()));
            }
            outputs.push(values);
        }
        let (bytes, sampling) = (task.answer_bytes(size), self.recipe.sampling(size));
        let mut words = vec![0; bytes.div_ceil(4)];
        task.on_cpu(
            &outputs,
            pixels,
            &sampling,
            &mut bytemuck::cast_slice_mut(&mut words)[..bytes],
        );
        self.slots[slot] = Some((sampling, words));
        Ok(())
    }

    pub fn answer(&self, slot: usize) -> Answer<'_> {
        let (sampling, words) = self.slots[slot].as_ref().expect("a frame was submitted");
        let (size, mapping) = (sampling.frame_size(), sampling.mapping);
        Answer { size, mapping, bytes: bytemuck::cast_slice(words) }
    }
}

fn named<'a>(results: &'a [(String, Tensor)], name: &str) -> &'a Tensor {
    let found = results.iter().find(|(known, _)| known == name);
    &found.expect("the reference gives all of the model's outputs").1
}
