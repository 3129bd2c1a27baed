//! Preprocessing on the GPU, for any model.

use std::fmt;

use super::gpu::engine::image_input;
use super::gpu::feed::{Feeder, Lanes};
use super::gpu::upload::Route;
use super::{AsFrame, Frame, Mapping, Preprocess};
use crate::engine::Engine;
use crate::error::{Result, invalid};
use crate::gpu::{DeviceBuffer, Event, Input, Stream};
use crate::image::recipe::Recipe;

/// Makes an engine's input of frames, or of [regions](Frame::crop) of them, on the GPU. It gives the
/// same bits as [`Preprocess::apply`].
///
/// ```no_run
/// use nvinfer::vision::{AsFrame, Image, Preprocessor, Preset};
///
/// # fn run(engine: nvinfer::Engine, photo: Image) -> nvinfer::Result<()> {
/// let mut preprocessor = Preprocessor::new(&engine, "image", Preset::Unit)?;
/// let faces = [[10.0, 20.0, 110.0, 150.0], [300.0, 40.0, 380.0, 140.0]];
/// let [first, second] = faces.map(|face| photo.as_frame().crop(face));
/// let batch = preprocessor.run([first?, second?])?;
///
/// let mut context = engine.context()?;
/// let points: &[f32] = context.run([("image", &batch)])?.get("landmarks")?;
/// let in_the_photo = batch.mappings()[0].to_frame([points[0], points[1]]);
/// # Ok(()) }
/// ```
pub struct Preprocessor {
    feeder: Feeder,
    lanes: Lanes,
    /// With room for the largest batch.
    values: DeviceBuffer<u8>,
    stream: Stream,
    event: Event,
    /// The fewest and the most frames of a run.
    batch: [usize; 2],
}

/// A batch in GPU memory, which lasts until its [`Preprocessor`] makes the next. A reference to it is
/// an [`Input`].
#[derive(Debug)]
pub struct Preprocessed<'a> {
    values: Input<'a>,
    shape: [usize; 4],
    mappings: Vec<Mapping>,
}

impl Preprocessor {
    /// For the input `name` of `engine`, at the width and height that it was tuned for.
    pub fn new(engine: &Engine, name: &str, preprocess: impl Into<Preprocess>) -> Result<Self> {
        engine.find(name, true)?;
        let (device, (input, batch)) = (engine.device(), image_input(engine, name)?);
        let _current = device.enter()?;
        Ok(Preprocessor {
            values: DeviceBuffer::zeros(device, batch[1] * input.frame_bytes())?,
            feeder: Feeder::new(device, Recipe::new(&preprocess.into(), input)?)?,
            lanes: Lanes::default(),
            stream: Stream::new(device)?,
            event: Event::new(device)?,
            batch,
        })
    }

    /// The most frames that [`run`](Self::run) takes.
    pub fn max_batch_size(&self) -> usize {
        self.batch[1]
    }

    /// Uploads and preprocesses `frames`, and waits for that. If the engine takes no batch as small,
    /// the rows after theirs hold earlier frames or zeros.
    pub fn run(&mut self, frames: impl IntoIterator<Item: AsFrame>) -> Result<Preprocessed<'_>> {
        let owners = Vec::from_iter(frames);
        let frames: Vec<Frame> = owners.iter().map(AsFrame::as_frame).collect();
        let ([fewest, most], count) = (self.batch, frames.len());
        if !(1..=most).contains(&count) {
            return invalid(
                "frames",
                format!("there are {count}, and the engine takes 1 to {most}"),
            );
        }
        let (device, stream) = (self.stream.device(), self.stream.get());
        let _current = device.enter()?;
        let route = Route { mapped: device.is_integrated(), stream, event: &self.event };
        // SAFETY: the last call has waited, and so does this one, whether or not it fails. The values
        // have room for the largest batch, and no `Preprocessed` borrows them.
        let started = unsafe {
            self.feeder.place(&mut self.lanes, &frames, false, route).and_then(|()| {
                self.feeder.preprocess(&self.lanes.frames, self.values.address(), stream)
            })
        };
        started.and(stream.synchronize())?;

        let input = &self.feeder.recipe.input;
        let (shape, mut values) =
            (input.planes.shape(count.max(fewest)), Input::from(&self.values));
        (values.buffer.data_type, values.buffer.len) = (input.data_type, shape.iter().product());
        let placed = self.lanes.frames.iter().zip(&frames);
        let mappings = placed.map(|(it, frame)| it.sampling.mapping.within(frame.geometry.origin));
        Ok(Preprocessed { values, shape, mappings: mappings.collect() })
    }
}

impl fmt::Debug for Preprocessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Preprocessor").field(&self.feeder.recipe.input).finish()
    }
}

impl Preprocessed<'_> {
    /// For each frame, the way back from the input. That of a region leads to the whole frame.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }
}

impl<'a> From<&'a Preprocessed<'_>> for Input<'a> {
    fn from(batch: &'a Preprocessed<'_>) -> Self {
        batch.values.with_shape(&batch.shape)
    }
}
