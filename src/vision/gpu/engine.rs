//! An engine whose input and outputs stay at fixed addresses, where the vision kernels find them.

use std::time::Duration;

use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::StreamRef;
use crate::gpu::driver::CUdeviceptr;
use crate::image::shapes::ImageInput;
use crate::run::{Bindings, Context};
use crate::shape::ShapeRange;
use crate::vision::network::{OutputInfo, Ports, find};

pub struct ImageEngine {
    pub context: Context,
    bindings: Bindings,
    pub input: ImageInput,
    pub outputs: Vec<OutputInfo>,
    /// The fewest and the most frames of a run.
    pub batch: [usize; 2],
    /// Each input's shape, whose first axis changes.
    shapes: Vec<(String, Vec<usize>)>,
    pub input_address: CUdeviceptr,
    pub output_addresses: Vec<CUdeviceptr>,
}

/// The input `name` at the size that the engine was tuned for, and its fewest and most frames.
pub fn image_input(engine: &Engine, name: &str) -> Result<(ImageInput, [usize; 2])> {
    let (info, range) = (find(engine.inputs(), name)?, tuned(engine, name));
    let input = ImageInput::new(info, range.opt.get(1..).unwrap_or_default())?;
    Ok((input, [range.min[0].max(1), range.max[0].max(1)]))
}

fn tuned<'a>(engine: &'a Engine, input: &str) -> &'a ShapeRange {
    let range = engine.optimization_profiles()[0].shape_range(input);
    range.expect("an engine's profile has every input")
}

impl ImageEngine {
    pub fn new(engine: &Engine, ports: &Ports) -> Result<Self> {
        let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
        context.set_optimization_profile(Some(0))?;
        let (input, batch) = image_input(engine, &ports.image)?;

        // The largest batch comes first, so that no smaller one moves the memory.
        let mut shapes = vec![(input.name.clone(), input.planes.shape(batch[1]).to_vec())];
        bindings.set_shape(&input.name, &shapes[0].1)?;
        for (name, constant) in &ports.constants {
            let axes = tuned(engine, name).opt.get(1..).unwrap_or_default();
            let (info, shape) = (find(engine.inputs(), name)?, [&[batch[1]], axes].concat());
            bindings.write(name, &constant.tensor(info, shape.clone(), input.planes)?)?;
            shapes.push((name.clone(), shape));
        }
        for name in engine.outputs().iter().map(|it| it.name()).chain([&*input.name]) {
            bindings.keep_on_device(name)?;
        }
        context.prepare(&mut bindings)?;
        let output = |name: &String| {
            OutputInfo::new(find(engine.outputs(), name)?, bindings.shape(name)?, batch[1])
        };
        Ok(ImageEngine {
            outputs: ports.outputs.iter().map(output).collect::<Result<_>>()?,
            input_address: bindings.address(&input.name)?,
            output_addresses: vec![0; ports.outputs.len()],
            context,
            bindings,
            input,
            batch,
            shapes,
        })
    }

    pub fn stream(&self) -> StreamRef {
        self.context.stream().get()
    }

    fn set_batch(&mut self, batch: usize) -> Result<()> {
        self.shapes.iter_mut().try_for_each(|(name, shape)| {
            shape[0] = batch;
            self.bindings.set_shape(name, shape)
        })
    }

    /// Enqueues a run on the first `batch` frames of the input.
    pub fn enqueue(&mut self, batch: usize) -> Result<()> {
        self.set_batch(batch)?;
        self.context.enqueue(&mut self.bindings)?;
        // An output of an odd network could be larger for a smaller batch.
        for (address, output) in self.output_addresses.iter_mut().zip(&self.outputs) {
            *address = self.bindings.address(output.info.name())?;
        }
        Ok(())
    }

    /// Times the layers on what the input holds now.
    pub fn profile(&mut self, report: impl FnMut(&str, Duration)) -> Result<()> {
        self.set_batch(self.batch[0])?;
        self.context.profile_bindings(&mut self.bindings, report)
    }
}
