//! Drawing objects and captions over a frame.

mod canvas;
mod shapes;
mod twin;

use std::fmt;

use canvas::Canvas;
use shapes::Drawing;

use super::{
    AsFrame, ColourSpace, Frame, Keypoint, Labels, Object, Palette, PixelFormat, Skeleton,
};
use crate::error::{Result, invalid};
use crate::gpu::Device;
use crate::image::frame::Geometry;

/// A keypoint is drawn from this confidence on, unless its object's is lower still.
const VISIBLE: f32 = 0.25;

/// Something that an [`Overlay`] can draw of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// Its box, filled with a colour that the frame shows through.
    Fill,
    /// The edge of its box.
    Outline,
    /// Its class's name.
    Label,
    /// Its confidence.
    Confidence,
    /// Its track's id. The colour then goes by that, unless there is a palette.
    Track,
    /// Its keypoints.
    Keypoints,
    /// The links between those.
    Links,
    /// Its mask.
    Mask,
}

/// Draws over frames, on the GPU or with the same result on the CPU.
///
/// ```no_run
/// # use nvinfer::vision::{Detector, Image};
/// # fn run(mut detector: Detector, photo: Image) -> nvinfer::Result<()> {
/// let mut objects = detector.detect(&photo)?;
/// objects.retain(|object| object.bounds[3] > 300.0);
/// detector.overlay()?.draw(&photo, &objects)?.save("near.jpg")?;
/// # Ok(()) }
/// ```
pub struct Overlay {
    canvas: Option<Canvas>,
    /// The picture, where there is no canvas.
    bytes: Vec<u8>,
    format: PixelFormat,
    marks: Vec<Mark>,
    labels: Labels,
    skeleton: Skeleton,
    palette: Option<Palette>,
    alpha: u8,
    /// The radius of a keypoint and the width of a link, as shares of the frame's longer side.
    scales: [f32; 2],
}

impl Overlay {
    /// One that draws on `device`, or with `None` on the CPU. It draws every mark but [`Mark::Fill`].
    pub fn new(device: Option<Device>) -> Result<Self> {
        use Mark::*;
        Ok(Overlay {
            canvas: device.map(Canvas::new).transpose()?,
            bytes: Vec::new(),
            format: PixelFormat::Rgb,
            marks: vec![Outline, Label, Confidence, Track, Keypoints, Links, Mask],
            labels: Labels::default(),
            skeleton: Skeleton::default(),
            palette: None,
            alpha: 120,
            scales: [0.0052, 0.0013],
        })
    }

    /// Chooses what is drawn.
    pub fn set_marks(&mut self, marks: &[Mark]) {
        self.marks = marks.to_vec();
    }

    /// Names the classes.
    pub fn set_labels(&mut self, labels: Labels) {
        self.labels = labels;
    }

    /// Says which keypoints are linked.
    pub fn set_skeleton(&mut self, skeleton: Skeleton) {
        self.skeleton = skeleton;
    }

    /// Colours the classes from `palette`, whose alphas then hold for fills and masks.
    pub fn set_palette(&mut self, palette: Palette) {
        self.palette = Some(palette);
    }

    /// How strongly fills and masks show where there is no palette. The default is 120.
    pub fn set_alpha(&mut self, alpha: u8) {
        self.alpha = alpha;
    }

    /// A keypoint's radius as a share of the frame's longer side. It is at least 4 pixels, and by default 0.0052.
    pub fn set_keypoint_scale(&mut self, scale: f32) {
        self.scales[0] = scale;
    }

    /// The same for half of a link's width. It is at least 1.5 pixels, and by default 0.0013.
    pub fn set_link_scale(&mut self, scale: f32) {
        self.scales[1] = scale;
    }

    /// Gives pictures in RGB, the default, or in NV12, which video encoders take as it is. NV12 is BT.709
    /// from 720 rows on and else BT.601, and leaves out the last column or row of an odd size.
    pub fn set_format(&mut self, format: PixelFormat) -> Result<()> {
        if ![PixelFormat::Rgb, PixelFormat::Nv12].contains(&format) {
            return invalid("format", format!("an overlay gives Rgb or Nv12, not {format:?}"));
        }
        self.format = format;
        Ok(())
    }

    /// A copy of `frame` with `objects` drawn over it. It is in host memory, and lasts until the next.
    pub fn draw(&mut self, frame: impl AsFrame, objects: &[Object]) -> Result<Frame<'_>> {
        let (frame, mut drawing) = (frame.as_frame(), Drawing::default());
        // The best come first, and so are drawn last. No box hides a label.
        objects.iter().rev().for_each(|object| self.add_shapes(&mut drawing, object, frame.size()));
        objects.iter().rev().for_each(|object| self.add_label(&mut drawing, object, frame.size()));
        self.render(frame, &drawing)
    }

    /// The same with `lines` of text in the top left corner.
    pub fn caption(&mut self, frame: impl AsFrame, lines: &[impl AsRef<str>]) -> Result<Frame<'_>> {
        let (frame, mut drawing) = (frame.as_frame(), Drawing::default());
        let zoom = zoom(frame.size());
        for (row, line) in lines.iter().enumerate() {
            let top = row as f32 * Drawing::text_size("", zoom)[1];
            drawing.text(line.as_ref(), [0.0, top], zoom, [0, 0, 0, 170]);
        }
        self.render(frame, &drawing)
    }

    fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }

    fn colour(&self, object: &Object) -> [u8; 4] {
        if let Some(palette) = &self.palette {
            return palette.color(object.class);
        }
        // Steps of the golden ratio keep neighbouring numbers far apart in hue.
        let number = object.track.filter(|_| self.has(Mark::Track)).unwrap_or(object.class as u64);
        let hue = 6.0 * (0.42 + 0.618_034 * (number % 1000) as f32).fract();
        let channel =
            |shift: f32| 40.0 + 215.0 * (((hue + shift) % 6.0 - 3.0).abs() - 1.0).clamp(0.0, 1.0);
        [channel(0.0) as u8, channel(4.0) as u8, channel(2.0) as u8, self.alpha]
    }

    fn add_shapes(&self, drawing: &mut Drawing, object: &Object, size: [usize; 2]) {
        let (clear @ [red, green, blue, _], side) =
            (self.colour(object), size[0].max(size[1]) as f32);
        let solid = [red, green, blue, 255];
        if self.has(Mark::Fill) {
            drawing.fill(object.bounds, clear);
        }
        if let Some(mask) = object.mask.as_ref().filter(|_| self.has(Mark::Mask)) {
            drawing.mask(mask, clear);
        }
        if self.has(Mark::Outline) {
            drawing.outline(object.bounds, 2.0 * zoom(size), solid);
        }
        let is_visible =
            |it: &&Keypoint| it.confidence > 0.0 && it.confidence >= VISIBLE.min(object.confidence);
        let point =
            |index: usize| object.keypoints.get(index).filter(is_visible).map(|it| [it.x, it.y]);
        let links = self.skeleton.links().iter().filter(|_| self.has(Mark::Links));
        for (from, to) in links.filter_map(|&[from, to]| point(from).zip(point(to))) {
            drawing.line(from, to, (self.scales[1] * side).max(1.5), solid);
        }
        for centre in
            (0..object.keypoints.len()).filter(|_| self.has(Mark::Keypoints)).filter_map(point)
        {
            drawing.line(centre, centre, (self.scales[0] * side).max(4.0), solid);
        }
    }

    fn add_label(&self, drawing: &mut Drawing, object: &Object, size: [usize; 2]) {
        let words = [
            object.track.filter(|_| self.has(Mark::Track)).map(|id| format!("#{id}")),
            self.has(Mark::Label).then(|| self.labels.name(object.class).into_owned()),
            self.has(Mark::Confidence).then(|| format!("{:.0}%", 100.0 * object.confidence)),
        ];
        let text = Vec::from_iter(words.into_iter().flatten()).join(" ");
        if !text.is_empty() {
            let ([red, green, blue, _], [left, top, ..]) = (self.colour(object), object.bounds);
            let [width, height] = Drawing::text_size(&text, zoom(size));
            let corner = [left.min(size[0] as f32 - width).max(0.0), (top - height).max(0.0)];
            drawing.text(&text, corner, zoom(size), [red, green, blue, 255]);
        }
    }

    fn render(&mut self, frame: Frame, drawing: &Drawing) -> Result<Frame<'_>> {
        let unit = if self.format.is_yuv() { 2 } else { 1 };
        let mut picture =
            Geometry::new(frame.size().map(|side| side / unit * unit), self.format, None)?;
        picture.colours =
            if picture.height >= 720 { ColourSpace::Bt709 } else { ColourSpace::Bt601 };
        let bytes = match &mut self.canvas {
            Some(canvas) => canvas.draw(frame, drawing, picture)?,
            None => {
                self.bytes = twin::draw(frame.pixels()?, drawing, picture);
                &self.bytes
            }
        };
        Ok(Frame::new(bytes, picture.size(), self.format)?.in_colours(picture.colours))
    }
}

/// How many pixels text and outlines get for each that they have in a small frame.
fn zoom([width, height]: [usize; 2]) -> f32 {
    width.max(height).div_ceil(1300) as f32
}

/// From RGB to Y, U and V in their limited range, with 16 bits of fraction.
fn to_yuv(colours: ColourSpace) -> [[i32; 3]; 3] {
    let [red, blue] = colours.shares();
    let luma = [red, 1.0 - red - blue, blue];
    let chroma = |channel: usize| {
        [0, 1, 2].map(|at| (f64::from(at == channel) - luma[at]) / (1.0 - luma[channel]) * 112.0)
    };
    [luma.map(|share| share * 219.0), chroma(2), chroma(0)]
        .map(|row| row.map(|it| (it / 255.0 * 65536.0).round() as i32))
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlay")
            .field("marks", &self.marks)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
