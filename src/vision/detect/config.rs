//! How a detector's network is fed and read.

use std::fmt;

use nvinfer_model::suppression::{Origin, Suppression};

use super::boxes::Merging;
use super::description::Description;
use super::family::Defaults;
use super::{Family, Skeleton, recognise};
use crate::error::Result;
use crate::vision::network::Ports;
#[cfg(feature = "model")]
use crate::vision::network::Runs;
use crate::vision::{Labels, Network, Preprocess};

/// What a file says about its detector: the family, the labels and the preprocessing. It prints as a
/// few lines for people. Change what is missing or wrong, and give it to
/// [`Detector::with_config`](super::Detector::with_config).
#[derive(Clone, Debug)]
pub struct DetectorConfig {
    pub(super) family: Family,
    pub(super) ports: Ports,
    pub(super) preprocess: Preprocess,
    pub(super) lacks_normalisation: bool,
    pub(super) labels: Labels,
    pub(super) skeleton: Option<Skeleton>,
    /// As the metadata states them.
    pub(super) classes: Option<usize>,
    /// The number of keypoints, and of values for each.
    pub(super) points: Option<[usize; 2]>,
    pub(super) suppression: Option<Suppression>,
    /// Whether Ultralytics exported it before 8.4.47, when RT-DETR gave a score for each class.
    pub(super) is_older_export: bool,
    /// The width and the height for an input that has none.
    #[cfg_attr(not(feature = "model"), allow(dead_code))]
    size: Option<[usize; 2]>,
}

impl DetectorConfig {
    /// Reads it from the metadata, and from the outputs' names and shapes. Nothing is built or run.
    ///
    /// Where two families are possible, the error is an `InvalidOption` for `family` that names them.
    pub fn read(network: &Network) -> Result<Self> {
        DetectorConfig::read_as(network, None, &[])
    }

    /// The same for a `family` that you know, or for `outputs` with unusual names. Those are the
    /// scores and then the boxes, a YOLO's boxes and then its prototype masks, or heat maps and then part
    /// affinity fields.
    pub fn read_as(network: &Network, family: Option<Family>, outputs: &[&str]) -> Result<Self> {
        let mut network = network.clone();
        network.leave_out_nms()?;
        let mut file = Description::of(&network);
        let chosen = Vec::from_iter(network.output.as_deref());
        let named = if outputs.is_empty() { &chosen } else { outputs };
        if !named.is_empty() && file.has_outputs(named) {
            file.outputs.retain(|output| named.contains(&output.name()));
        }
        let family = match family {
            Some(family) => family,
            None => recognise::family(&file, recognise::inputs(&file)?.0)?,
        };
        let (labels, stated) = (file.labels(), file.pair("imgsz"));
        let version = file.properties["version"].as_str().and_then(|text| {
            text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()
        });
        let usual = family.usual_side().map(|side| [side; 2]);
        Ok(DetectorConfig {
            ports: recognise::ports(&file, family, named)?,
            preprocess: family.preprocess(),
            lacks_normalisation: family == Family::CaffeSsd,
            skeleton: None,
            classes: Some(labels.len()).filter(|&count| count > 0),
            points: file.pair("kpt_shape").or((family == Family::YoloPose).then_some([17, 3])),
            size: stated.map(|[height, width]| [width, height]).or(usual),
            suppression: file.suppression,
            is_older_export: version.is_some_and(|version| version < vec![8, 4, 47]),
            labels,
            family,
        })
    }

    /// How the outputs are read.
    pub fn family(&self) -> Family {
        self.family
    }

    /// How a frame becomes the input.
    pub fn preprocess(&self) -> &Preprocess {
        &self.preprocess
    }

    /// Whether the mean and the scale are still to be [set](Self::set_preprocess). Caffe's SSDs
    /// differ in them, and their files do not tell.
    pub fn lacks_normalisation(&self) -> bool {
        self.lacks_normalisation
    }

    /// Replaces the family's preprocessing.
    pub fn set_preprocess(&mut self, preprocess: impl Into<Preprocess>) {
        (self.preprocess, self.lacks_normalisation) = (preprocess.into(), false);
    }

    /// The classes' names, which may be none.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Names the classes, in place of any names in the file.
    pub fn set_labels(&mut self, labels: Labels) {
        self.labels = labels;
    }

    /// Gives the keypoints' links. A trt_pose network needs that, unless it is the usual one for bodies.
    pub fn set_skeleton(&mut self, skeleton: Skeleton) {
        self.skeleton = Some(skeleton);
    }

    /// The family's, or those of an NMS that was left out of the network.
    pub(super) fn defaults(&self) -> Defaults {
        let usual = self.family.defaults();
        let Some(own) = self.own_suppression() else { return usual };
        // An SSD's threshold is often one for scoring, far too low for use.
        let is_ssd = matches!(own.origin, Origin::Caffe | Origin::Uff);
        Defaults {
            threshold: own.threshold.max(if is_ssd { usual.threshold } else { 0.0 }),
            merging: Merging::Suppress,
            overlap: own.overlap,
            limit: own.kept.unwrap_or(usual.limit).clamp(1, super::options::MOST_OBJECTS),
        }
    }

    /// The NMS that was cut from the model, if the chosen outputs are still that NMS's inputs.
    pub(super) fn own_suppression(&self) -> Option<&Suppression> {
        self.suppression.as_ref().filter(|it| self.ports.outputs.contains(&it.boxes))
    }

    /// Leaves out a model's NMS, and gives a size to an input that has none.
    pub(super) fn prepare(&self, network: &mut Network) -> Result<()> {
        network.leave_out_nms()?;
        #[cfg(feature = "model")]
        if let Some([width, height]) = self.size {
            use nvinfer_model::Dim;
            let [inputs, _] = network.inputs_and_outputs();
            let (name, image) =
                (&self.ports.image, crate::vision::network::find(&inputs, &self.ports.image)?);
            let Some([batch, channels, Dim::Dynamic(_), Dim::Dynamic(_)]) = image.shape() else {
                return Ok(());
            };
            let shape = |frames| {
                [batch.fixed().unwrap_or(frames), channels.fixed().unwrap_or(3), height, width]
            };
            match &mut network.runs {
                Runs::Build(builder, _)
                    if builder.options.shapes.is_empty()
                        && builder.options.shapes.axes.is_empty() =>
                {
                    let most = shape(builder.options.max_batch_size.unwrap_or(1));
                    **builder = builder.clone().shapes(name, shape(1), most, most);
                }
                #[cfg(feature = "reference")]
                Runs::Reference(model) => model.set_input_shape(name, &shape(1))?,
                _ => {}
            }
        }
        Ok(())
    }
}

impl Network {
    fn leave_out_nms(&mut self) -> Result<()> {
        match &mut self.runs {
            #[cfg(feature = "model")]
            Runs::Build(_, model) => Ok(model.leave_out_nms().map(drop)?),
            #[cfg(feature = "reference")]
            Runs::Reference(model) => Ok(model.leave_out_nms().map(drop)?),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for DetectorConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "family: {}, from {}", self.family, self.ports.outputs.join(" and "))?;
        writeln!(f, "input: {}", self.preprocess)?;
        let first =
            Vec::from_iter((0..self.labels.len().min(3)).map(|class| self.labels.name(class)));
        match self.labels.len() {
            0 => write!(f, "labels: none"),
            1..=3 => write!(f, "labels: {}", first.join(", ")),
            count => write!(f, "labels: {} and {} more", first.join(", "), count - 3),
        }
    }
}
