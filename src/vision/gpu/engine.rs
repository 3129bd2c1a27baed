//! A context whose input and outputs stay at fixed addresses, so that its graph is replayed.

use std::time::Duration;

use crate::cuda::StreamRef;
use crate::cuda::driver::CUdeviceptr;
use crate::vision::network::{Scores, only_input};
use crate::vision::shapes::ImageInput;
use crate::{Context, DataType, DeviceBuffer, Engine, Input, Output, Result};

/// A tensor's memory, for the largest batch.
struct Held {
    name: String,
    data_type: DataType,
    len: usize,
    memory: DeviceBuffer<u8>,
}

impl Held {
    fn new(engine: &Engine, name: &str, data_type: DataType, shape: &[usize]) -> Result<Self> {
        let len: usize = shape.iter().product();
        let memory = DeviceBuffer::zeros(engine.device(), len * data_type.size().unwrap_or(0))?;
        Ok(Held { name: name.to_owned(), data_type, len, memory })
    }

    /// Its first frames, as many as `shape` says.
    fn input<'a>(&'a self, shape: &'a [usize]) -> [(&'a str, Input<'a>); 1] {
        let mut input = Input::from(&self.memory).with_shape(shape);
        (input.buffer.data_type, input.buffer.len) =
            (self.data_type, self.len.min(shape.iter().product()));
        [(&self.name, input)]
    }

    fn output(&mut self) -> (&str, Output<'_>) {
        let mut output = Output::from(&mut self.memory);
        (output.buffer.data_type, output.buffer.len) = (self.data_type, self.len);
        (&self.name, output)
    }
}

pub struct Bound {
    pub context: Context,
    pub input: ImageInput,
    pub scores: Scores,
    /// The fewest and the most frames of a run.
    pub batch: [usize; 2],
    input_memory: Held,
    /// All of them, since the context would bring any other to the host.
    outputs: Vec<Held>,
}

impl Bound {
    /// The device's context must be current.
    pub fn new(engine: &Engine, output: Option<&str>) -> Result<Self> {
        let mut context = engine.context()?;
        // Only the scores matter, and those are checked on the GPU.
        context.allow_nan(true);
        let info = only_input(engine.inputs())?;
        context.set_optimization_profile(Some(0))?;
        let range = &engine.0.ports[engine.find(info.name(), true)?].ranges[0];
        let input = ImageInput::new(info, range.opt.get(1..).unwrap_or_default())?;
        let batch = [range.min[0].max(1), range.max[0].max(1)];
        let shape = input.planes.shape(batch[1]);
        let input_memory = Held::new(engine, &input.name, input.data_type, &shape)?;

        context.bind(input_memory.input(&shape), Vec::<(&str, Output)>::new())?;
        let chosen = Scores::choose(engine.outputs(), output)?;
        let scores = Scores::new(chosen, context.output_shape(chosen.name())?, batch[1])?;
        let outputs = engine.outputs().iter().map(|info| {
            Held::new(engine, info.name(), info.data_type(), context.output_shape(info.name())?)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Bound { context, input, scores, batch, input_memory, outputs })
    }

    pub fn stream(&self) -> StreamRef {
        self.context.stream()
    }

    /// Where the input has the frame `index`.
    pub fn input_address(&self, index: usize) -> CUdeviceptr {
        let Held { memory, .. } = &self.input_memory;
        assert!(index < self.batch[1]);
        memory.address() + (index * memory.len() / self.batch[1]) as CUdeviceptr
    }

    pub fn scores_address(&self) -> CUdeviceptr {
        let held = self.outputs.iter().find(|held| held.name == self.scores.info.name());
        held.expect("the scores are an output").memory.address()
    }

    /// Enqueues a run on the first `batch` frames of the input.
    ///
    /// # Safety
    /// The device's context is current, and any run in flight has the same batch. The stream is
    /// waited for before `self` is dropped, even if this fails.
    pub unsafe fn start(&mut self, batch: usize) -> Result<()> {
        let shape = self.input.planes.shape(batch);
        self.context
            .bind(self.input_memory.input(&shape), self.outputs.iter_mut().map(Held::output))?;
        // SAFETY: the buffers are ours and on the device, and the caller vouches for the rest.
        unsafe { self.context.start(false) }
    }

    /// Times the layers on what the input holds now. No run may be in flight.
    pub fn profile(&mut self, report: impl FnMut(&str, Duration)) -> Result<()> {
        let shape = self.input.planes.shape(self.batch[0]);
        self.context.profile(self.input_memory.input(&shape), report).map(drop)
    }
}
