//! From a frame to the objects in it.

mod boxes;
mod config;
mod custom;
mod description;
mod family;
mod limbs;
pub(super) mod object;
mod options;
mod recognise;
mod skeleton;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use boxes::{Boxes, Merging};
pub use config::DetectorConfig;
use custom::Custom;
use description::{Description, MOST_CLASSES};
pub use family::Family;
use limbs::Limbs;
use nvinfer_model::Tensor;
pub use object::{Keypoint, Mask, Object};
use options::{MOST_OBJECTS, Options};
pub use skeleton::Skeleton;

use super::network::Ports;
use super::pipeline::{Answer, Pipeline, Task};
use super::{AsFrame, Labels, Network, Overlay, Preprocess, Tracker, TryFrame};
use crate::error::{Error, Result, invalid};
use crate::run::Context;

/// A task whose answers are objects.
trait Decoding: Task + Send {
    /// Takes the options for later frames, or refuses them. The GPU is idle.
    fn configure(&mut self, options: &Options) -> Result<()>;

    /// The objects of an answer, in the pixels of the network's input.
    fn read(&self, answer: Answer) -> Result<Vec<Object>>;
}

/// Finds objects, with their keypoints or masks where the model has them. Only a frame's bytes go to
/// the GPU, and only the objects come back.
///
/// ```no_run
/// use nvinfer::vision::{Detector, Image};
///
/// # fn run(engine: nvinfer::Engine) -> nvinfer::Result<()> {
/// let mut detector = Detector::new(&engine)?;
/// for object in detector.detect(Image::open("street.jpg")?)? {
///     println!("{} at {:?}", detector.labels().name(object.class), object.bounds);
/// }
/// # Ok(()) }
/// ```
pub struct Detector {
    pipeline: Pipeline,
    decoding: Box<dyn Decoding>,
    finisher: Finisher,
    classes: Option<usize>,
    labels: Labels,
    skeleton: Skeleton,
}

/// What the host does with a frame's objects.
struct Finisher {
    family: Option<Family>,
    options: Options,
    /// What each source's tracker starts as.
    tracker: Option<Tracker>,
    trackers: BTreeMap<usize, Tracker>,
}

impl Finisher {
    fn finish(
        &mut self,
        decoding: &dyn Decoding,
        answer: Answer,
        source: usize,
    ) -> Result<Vec<Object>> {
        let mut objects = decoding.read(answer)?;
        objects.iter_mut().for_each(|object| object.place(answer.mapping, answer.size));
        if self.family.is_some_and(Family::follows_jetson_inference) {
            let sides =
                objects.iter_mut().flat_map(|it| it.bounds.iter_mut().zip(answer.size.repeat(2)));
            sides.for_each(|(side, length)| *side = side.min((length - 1) as f32));
            objects.sort_by(|a, b| object::area(b.bounds).total_cmp(&object::area(a.bounds)));
        }
        let Some(fresh) = &self.tracker else { return Ok(objects) };
        let tracker = self.trackers.entry(source).or_insert_with(|| fresh.clone());
        Ok(tracker.update(objects, |it| it.confidence > self.options.threshold(it.class)))
    }
}

impl Detector {
    /// Takes an `&Engine` or a [`Network`], and [reads](DetectorConfig::read) the rest from it.
    pub fn new(network: impl Into<Network>) -> Result<Self> {
        let network = network.into();
        let config = DetectorConfig::read(&network)?;
        Detector::with_config(network, config)
    }

    /// The same with a `config` that was read from this network, and then changed.
    pub fn with_config(network: impl Into<Network>, config: DetectorConfig) -> Result<Self> {
        if config.lacks_normalisation {
            let reason = "a Caffe SSD's file does not tell its mean and scale: MobileNet-SSD has a \
                          mean and a std of 127.5, and VGG's has a mean of 104,117,123";
            return invalid("mean", reason);
        }
        let (mut network, mut preprocess) = (network.into(), config.preprocess.clone());
        config.prepare(&mut network)?;
        network.take_over(&mut preprocess, &config.ports, None)?;
        let pipeline = Pipeline::new(network, &config.ports, &preprocess)?;

        let (decoding, classes, skeleton): (Box<dyn Decoding>, _, _) = match config.family {
            Family::TrtPose | Family::OpenPose => {
                let limbs = Limbs::new(&config, &pipeline)?;
                let skeleton = limbs.skeleton.clone();
                (Box::new(limbs), Some(1), skeleton)
            }
            _ => {
                let boxes = Boxes::new(&config, &pipeline)?;
                let skeleton = Skeleton::for_points(boxes.point_count(), config.skeleton.clone())?;
                let classes = boxes.class_count();
                (Box::new(boxes), classes, skeleton)
            }
        };
        let mut options = Options::from(config.defaults());
        options.across_classes = config.own_suppression().is_some_and(|it| it.across_classes);
        options.is_inclusive =
            config.family.follows_jetson_inference() || config.family == Family::TrtPose;
        let drops_void =
            config.family.follows_jetson_inference() && config.family != Family::DetectNet;
        options.void = config.labels.find("void").filter(|_| drops_void);
        let mut detector = Detector::of(pipeline, decoding, Some(config.family), options)?;
        detector.labels = match skeleton.label() {
            Some(label) if config.labels.is_empty() && classes == Some(1) => {
                [label].into_iter().collect()
            }
            _ => config.labels,
        };
        Ok(Detector { classes, skeleton, ..detector })
    }

    /// For a model of no known family. `decode` runs on the CPU. It is given one frame's part of each
    /// output, in FP32 and with no batch axis, and gives candidates in the pixels of the input.
    ///
    /// The detector then applies its thresholds, at first 0.25, and NMS if an
    /// [overlap](Self::set_overlap) is set.
    pub fn with_decoder(
        network: impl Into<Network>,
        preprocess: impl Into<Preprocess>,
        decode: impl Fn(&[(String, Tensor)]) -> Result<Vec<Object>> + Send + 'static,
    ) -> Result<Self> {
        let network = network.into();
        let file = Description::of(&network);
        let (image, constants) = recognise::inputs(&file)?;
        let all = || file.outputs.iter().map(|output| output.name().to_owned()).collect();
        let outputs = network.output.clone().map_or_else(all, |name| vec![name]);
        let ports = Ports { image: image.name().to_owned(), constants, outputs };
        let pipeline = Pipeline::new(network, &ports, &preprocess.into())?;
        let options = Options::from(Family::YoloEndToEnd.defaults());
        let decoding = Box::new(Custom::new(&pipeline, Box::new(decode), options.clone())?);
        Detector::of(pipeline, decoding, None, options)
    }

    fn of(
        pipeline: Pipeline,
        mut decoding: Box<dyn Decoding>,
        family: Option<Family>,
        options: Options,
    ) -> Result<Self> {
        decoding.configure(&options)?;
        let finisher = Finisher { family, options, tracker: None, trackers: BTreeMap::new() };
        let (labels, skeleton) = Default::default();
        Ok(Detector { pipeline, decoding, finisher, classes: None, labels, skeleton })
    }

    /// The context that runs the engine, unless the CPU reference runs instead.
    pub fn context(&self) -> Option<&Context> {
        self.pipeline.context()
    }

    /// How the outputs are read, unless that is by a decoder of yours.
    pub fn family(&self) -> Option<Family> {
        self.finisher.family
    }

    /// The number of classes, if the model tells it. Any background is one of them.
    pub fn class_count(&self) -> Option<usize> {
        self.classes
    }

    /// The classes' names, which may be none.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The links between the keypoints, which may be none.
    pub fn skeleton(&self) -> &Skeleton {
        &self.skeleton
    }

    /// An overlay with its labels and skeleton, which draws on its GPU if it has one.
    pub fn overlay(&self) -> Result<Overlay> {
        let mut overlay = Overlay::new(self.pipeline.device())?;
        overlay.set_labels(self.labels.clone());
        overlay.set_skeleton(self.skeleton.clone());
        Ok(overlay)
    }

    fn change(&mut self, change: impl FnOnce(&mut Options)) -> Result<()> {
        let mut options = self.finisher.options.clone();
        change(&mut options);
        self.decoding.configure(&options)?;
        self.finisher.options = options;
        Ok(())
    }

    fn check_class(&self, option: &'static str, class: usize) -> Result<()> {
        match self.classes.unwrap_or(MOST_CLASSES) {
            count if class >= count => {
                invalid(option, format!("there is no class {class}: the last is {}", count - 1))
            }
            _ => Ok(()),
        }
    }

    /// Leaves out what scores no more than `threshold`. The default is the family's. For trt_pose and
    /// OpenPose, it is the threshold of a joint.
    pub fn set_threshold(&mut self, threshold: f32) -> Result<()> {
        let threshold = share("threshold", threshold)?;
        self.change(|options| options.threshold = threshold)
    }

    /// The same for one class, whatever the others have.
    pub fn set_class_threshold(&mut self, class: usize, threshold: f32) -> Result<()> {
        self.check_class("class_threshold", class)?;
        let threshold = share("class_threshold", threshold)?;
        self.change(|options| options.by_class.extend([(class, threshold)]))
    }

    /// Gives only objects of these `classes`, or with `None` of all.
    pub fn set_classes(&mut self, classes: Option<&[usize]>) -> Result<()> {
        classes.into_iter().flatten().try_for_each(|&class| self.check_class("classes", class))?;
        self.change(|options| options.wanted = classes.map(|it| it.iter().copied().collect()))
    }

    /// Drops a box whose IoU with a better one of its class is above `overlap`, also for a family that
    /// has no NMS by default. Where jetson-inference clusters boxes, this is the limit for that.
    pub fn set_overlap(&mut self, overlap: f32) -> Result<()> {
        let overlap = share("overlap", overlap)?;
        if self.finisher.options.merging == Merging::JoinTouching {
            return invalid("overlap", "DetectNet joins all boxes that touch");
        }
        self.change(|options| {
            options.overlap = overlap;
            if options.merging == Merging::KeepAll {
                options.merging = Merging::Suppress;
            }
        })
    }

    /// Gives at most `count` objects for a frame, from 1 to 10,000.
    pub fn set_max_objects(&mut self, count: usize) -> Result<()> {
        if !(1..=MOST_OBJECTS).contains(&count) {
            return invalid("max_objects", format!("{count} is not from 1 to {MOST_OBJECTS}"));
        }
        self.change(|options| options.limit = count)
    }

    /// Follows objects from frame to frame, with a copy of `tracker` for each
    /// [source](AsFrame::source_index), and gives only those that have a track. Earlier tracks end.
    pub fn set_tracking(&mut self, tracker: Option<Tracker>) -> Result<()> {
        self.change(|options| options.is_tracking = tracker.is_some())?;
        (self.finisher.tracker, self.finisher.trackers) = (tracker, BTreeMap::new());
        Ok(())
    }

    /// The objects in one frame: best first, or for jetson-inference's families largest first. A NaN is
    /// [`TensorFault::NanScores`](crate::TensorFault::NanScores).
    pub fn detect(&mut self, frame: impl AsFrame) -> Result<Vec<Object>> {
        let answer = self.pipeline.run(&*self.decoding, frame.as_frame())?;
        self.finisher.finish(&*self.decoding, answer, frame.source_index())
    }

    /// Works through a stream, and gives `each` every frame back with its objects, in order. It batches,
    /// overlaps and ends as [`Classifier::classify_all`](super::Classifier::classify_all) does.
    pub fn detect_all<T: TryFrame + Send, E: From<Error> + From<T::Error>>(
        &mut self,
        frames: impl IntoIterator<Item = T, IntoIter: Send>,
        mut each: impl FnMut(T::Frame, Vec<Object>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (decoding, finisher) = (&*self.decoding, &mut self.finisher);
        self.pipeline.run_all(decoding, frames.into_iter(), |frame, answer| {
            let objects = finisher.finish(decoding, answer, frame.source_index())?;
            each(frame, objects)
        })
    }

    /// Times each stage and layer for one frame, as [`Classifier::profile`](super::Classifier::profile) does.
    pub fn profile(
        &mut self,
        frame: impl AsFrame,
        report: impl FnMut(&str, Duration),
    ) -> Result<()> {
        self.pipeline.profile(&*self.decoding, frame.as_frame(), report)
    }
}

fn share(option: &'static str, value: f32) -> Result<f32> {
    match value {
        0.0..=1.0 => Ok(value),
        _ => invalid(option, format!("{value} is not from 0 to 1")),
    }
}

impl fmt::Debug for Detector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finisher { family, options, .. } = &self.finisher;
        f.debug_struct("Detector")
            .field("family", family)
            .field("options", options)
            .finish_non_exhaustive()
    }
}
