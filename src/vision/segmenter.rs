//! From a frame to the class of each of its pixels.

use std::fmt;
use std::time::Duration;

use super::paint::{Painter, Parts};
use super::pipeline::{Answer, Pipeline};
use super::{AsFrame, Frame, Layout, Network, Palette, PixelFormat, Preprocess, TryFrame};
use crate::error::{Error, Result};
use crate::image::shapes::{Planes, unsuitable};
use crate::run::Context;

/// How a [`Segmenter`] brings the network's grid of scores to the frame's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Upsample {
    /// Each pixel has the class of its cell.
    Nearest,
    /// The scores are interpolated before the best is chosen, which gives smooth borders.
    #[default]
    Bilinear,
}

/// Something that a [`Segmenter`] can make of a frame, at the frame's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Render {
    /// [`Segmentation::classes`].
    Classes,
    /// [`Segmentation::overlay`].
    Overlay,
    /// [`Segmentation::mask`].
    Mask,
}

/// Segments frames. Only their bytes go to the GPU, and only what was asked for comes back.
///
/// ```no_run
/// use nvinfer::vision::{Image, Preset, Render, Segmenter};
///
/// # fn run(engine: nvinfer::Engine) -> nvinfer::Result<()> {
/// let mut segmenter = Segmenter::new(&engine, Preset::JetsonOnnx)?;
/// segmenter.set_render(&[Render::Overlay]);
/// let street = segmenter.segment(Image::open("street.jpg")?)?;
/// println!("{:?}", street.pixel_counts());
/// street.overlay().expect("it was asked for").save("overlay.jpg")?;
/// # Ok(()) }
/// ```
pub struct Segmenter {
    pipeline: Pipeline,
    painter: Painter,
}

impl Segmenter {
    /// Takes an `&Engine` or a [`Network`], and a [`Preset`](super::Preset) or a [`Preprocess`].
    ///
    /// The scores have a channel for each class, in the input's layout. One channel, or `[N, H, W]`,
    /// stands for two classes, as a sigmoid does: see [`Segmenter::set_threshold`].
    pub fn new(network: impl Into<Network>, preprocess: impl Into<Preprocess>) -> Result<Self> {
        Segmenter::build(network.into(), preprocess.into(), None)
    }

    /// Like [`Segmenter::new`], for scores whose layout is not the input's.
    pub fn with_layout(
        network: impl Into<Network>,
        preprocess: impl Into<Preprocess>,
        scores: Layout,
    ) -> Result<Self> {
        Segmenter::build(network.into(), preprocess.into(), Some(scores))
    }

    fn build(
        mut network: Network,
        mut preprocess: Preprocess,
        layout: Option<Layout>,
    ) -> Result<Self> {
        let ports = network.scoring_ports()?;
        let stretches = network.take_over(&mut preprocess, &ports, Some(layout))?;
        let pipeline = Pipeline::new(network, &ports, &preprocess)?;
        let (recipe, scores) = (pipeline.ends().0, pipeline.ends().1[0].floats()?);
        let layout = layout.unwrap_or(recipe.input.planes.layout);
        let grid = match *scores.axes {
            [first, second, third] => Planes::new([first, second, third], layout),
            [height, width] => Planes::new([1, height, width], Layout::Nchw),
            _ => return unsuitable(&scores.info, "is not a grid of scores: is it a classifier's?"),
        };
        if !grid.is_addressable() || grid.channels > Segmentation::UNSEEN.into() {
            return unsuitable(&scores.info, "has over 65535 classes, or a side over 32768");
        }
        Ok(Segmenter { painter: Painter::new(grid, stretches, pipeline.device())?, pipeline })
    }

    /// The context that runs the engine, unless the CPU reference runs instead.
    pub fn context(&self) -> Option<&Context> {
        self.pipeline.context()
    }

    /// The number of classes.
    pub fn class_count(&self) -> usize {
        self.painter.classes()
    }

    /// Chooses what is made of each frame, besides the pixel counts. The default is
    /// [`Render::Classes`] alone.
    pub fn set_render(&mut self, render: &[Render]) {
        self.painter.render =
            [Render::Classes, Render::Overlay, Render::Mask].map(|one| render.contains(&one));
    }

    /// Chooses how the scores are brought to the frame's size. A model's own bilinear upsampling
    /// stays bilinear, also where the kernel does it.
    pub fn set_upsample(&mut self, upsample: Upsample) {
        self.painter.upsample = upsample;
    }

    /// Colours the classes from `palette`.
    pub fn set_palette(&mut self, palette: &Palette) -> Result<()> {
        self.painter.set_palette(palette)
    }

    /// Gives no pixel to `class`, such as a data set's "void": the next best class gets it.
    pub fn set_ignored_class(&mut self, class: Option<usize>) -> Result<()> {
        let count = self.class_count();
        if let Some(class) = class.filter(|&class| class >= count) {
            let reason = format!("there is no class {class}: the network has {count}");
            return Err(Error::InvalidOption { option: "set_ignored_class", reason });
        }
        self.painter.ignored = class;
        Ok(())
    }

    /// For scores of one channel: a pixel is class 1 above `threshold`, and else class 0. The
    /// default of 0.5 suits a sigmoid, and 0 does the same for logits.
    pub fn set_threshold(&mut self, threshold: f32) -> Result<()> {
        let reason = match self.painter.grid.channels {
            1 if !threshold.is_nan() => {
                self.painter.threshold = threshold;
                return Ok(());
            }
            1 => "it is not a number".to_owned(),
            channels => format!("it is for scores of one channel, and these have {channels}"),
        };
        Err(Error::InvalidOption { option: "set_threshold", reason })
    }

    /// Segments one frame. The result lasts until the next. Scores with a NaN are
    /// [`TensorFault::NanScores`](crate::TensorFault::NanScores).
    pub fn segment(&mut self, frame: impl AsFrame) -> Result<Segmentation<'_>> {
        let answer = self.pipeline.run(&self.painter, frame.as_frame())?;
        Ok(Segmentation::new(&self.painter, answer))
    }

    /// Segments a stream, and gives `each` every frame back with its result, in order. It batches,
    /// overlaps and ends as [`Classifier::classify_all`](super::Classifier::classify_all) does.
    pub fn segment_all<T: TryFrame + Send, E: From<Error> + From<T::Error>>(
        &mut self,
        frames: impl IntoIterator<Item = T, IntoIter: Send>,
        mut each: impl FnMut(T::Frame, Segmentation<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let painter = &self.painter;
        self.pipeline.run_all(painter, frames.into_iter(), move |frame, answer| {
            each(frame, Segmentation::new(painter, answer))
        })
    }

    /// Times one frame's way, as [`Classifier::profile`](super::Classifier::profile) does.
    pub fn profile(
        &mut self,
        frame: impl AsFrame,
        report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        self.pipeline.profile(&self.painter, frame.as_frame(), report)
    }
}

impl fmt::Debug for Segmenter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segmenter").field("scores", &self.painter.grid).finish_non_exhaustive()
    }
}

/// What a [`Segmenter`] made of one frame. It is borrowed from the segmenter, with no copy:
///
/// ```compile_fail,E0499
/// # use nvinfer::vision::{Image, Segmenter};
/// # fn run(segmenter: &mut Segmenter, image: &Image) -> nvinfer::Result<()> {
/// let first = segmenter.segment(image)?;
/// segmenter.segment(image)?;
/// println!("{first:?}");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Segmentation<'a> {
    answer: Answer<'a>,
    parts: Parts,
}

impl<'a> Segmentation<'a> {
    /// The class of the pixels that [`Fit::Crop`](super::Fit::Crop) kept from the network. They are
    /// not counted, are black in the mask, and are unchanged in the overlay.
    pub const UNSEEN: u16 = u16::MAX;

    fn new(painter: &Painter, answer: Answer<'a>) -> Self {
        Segmentation { parts: painter.parts(answer.size), answer }
    }

    /// The frame's width and height.
    pub fn size(&self) -> [usize; 2] {
        self.answer.size
    }

    /// How many of the frame's pixels each class has.
    pub fn pixel_counts(&self) -> &'a [u32] {
        bytemuck::cast_slice(&self.answer.bytes[self.parts.counts.clone()])
    }

    /// The class of each pixel, row by row, if [`Render::Classes`] was asked for.
    pub fn classes(&self) -> Option<&'a [u16]> {
        let bytes = &self.answer.bytes[self.parts.classes.clone()];
        (!bytes.is_empty()).then(|| bytemuck::cast_slice(bytes))
    }

    /// The frame in RGB with the classes' colours over it, if [`Render::Overlay`] was asked for.
    pub fn overlay(&self) -> Option<Frame<'a>> {
        self.picture(&self.answer.bytes[self.parts.overlay.clone()])
    }

    /// The classes' colours alone, in RGB, if [`Render::Mask`] was asked for.
    pub fn mask(&self) -> Option<Frame<'a>> {
        self.picture(&self.answer.bytes[self.parts.mask.clone()])
    }

    fn picture(&self, bytes: &'a [u8]) -> Option<Frame<'a>> {
        let frame = || Frame::new(bytes, self.size(), PixelFormat::Rgb).expect("it has this size");
        (!bytes.is_empty()).then(frame)
    }
}

impl fmt::Debug for Segmentation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut result = f.debug_struct("Segmentation");
        result.field("size", &self.size()).field("pixel_counts", &self.pixel_counts()).finish()
    }
}
