//! An engine whose input and outputs stay at fixed addresses, where the vision kernels find them.

use std::time::Duration;

use crate::engine::Engine;
use crate::error::Result;
use crate::gpu::StreamRef;
use crate::gpu::driver::CUdeviceptr;
use crate::image::shapes::ImageInput;
use crate::run::{Bindings, Context};
use crate::vision::network::{Scores, only_input};

pub struct ImageEngine {
    pub context: Context,
    bindings: Bindings,
    pub input: ImageInput,
    pub scores: Scores,
    /// The fewest and the most frames of a run.
    pub batch: [usize; 2],
    input_address: CUdeviceptr,
    pub scores_address: CUdeviceptr,
}

impl ImageEngine {
    pub fn new(engine: &Engine, output: Option<&str>) -> Result<Self> {
        let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
        let info = only_input(engine.inputs())?;
        context.set_optimization_profile(Some(0))?;
        let range = engine.optimization_profiles()[0].shape_range(info.name());
        let range = range.expect("an engine's profile has every input");
        let input = ImageInput::new(info, range.opt.get(1..).unwrap_or_default())?;
        let batch = [range.min[0].max(1), range.max[0].max(1)];

        // The largest batch comes first, so that no smaller one moves the memory.
        bindings.set_shape(&input.name, &input.planes.shape(batch[1]))?;
        let tensors = engine.inputs().iter().chain(engine.outputs());
        tensors.into_iter().try_for_each(|tensor| bindings.keep_on_device(tensor.name()))?;
        context.prepare(&mut bindings)?;
        let chosen = Scores::choose(engine.outputs(), output)?;
        Ok(ImageEngine {
            scores: Scores::new(chosen, bindings.shape(chosen.name())?, batch[1])?,
            input_address: bindings.address(&input.name)?,
            scores_address: bindings.address(chosen.name())?,
            context,
            bindings,
            input,
            batch,
        })
    }

    pub fn stream(&self) -> StreamRef {
        self.context.stream().get()
    }

    /// Where the input has the frame `index`.
    pub fn input_address(&self, index: usize) -> CUdeviceptr {
        assert!(index < self.batch[1]);
        let bytes = self.input.data_type.bytes_for(&self.input.planes.shape(index));
        self.input_address + bytes.expect("the largest batch was allocated") as CUdeviceptr
    }

    /// Enqueues a run on the first `batch` frames of the input.
    pub fn enqueue(&mut self, batch: usize) -> Result<()> {
        self.bindings.set_shape(&self.input.name, &self.input.planes.shape(batch))?;
        self.context.enqueue(&mut self.bindings)?;
        // An output of an odd network could be larger for a smaller batch.
        self.scores_address = self.bindings.address(self.scores.info.name())?;
        Ok(())
    }

    /// Times the layers on what the input holds now.
    pub fn profile(&mut self, report: impl FnMut(&str, Duration)) -> Result<()> {
        self.bindings.set_shape(&self.input.name, &self.input.planes.shape(self.batch[0]))?;
        self.context.profile_bindings(&mut self.bindings, report)
    }
}
