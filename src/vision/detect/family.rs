//! The families of detectors, and what each one's makers do before and after the network.

use std::fmt;
use std::str::FromStr;

use super::boxes::Merging;
use crate::error::{Error, Result, invalid};
use crate::vision::{ChannelOrder, Fit, Preprocess, Preset, Resize};

/// A way to read a detector's outputs. It parses from, and prints as, its [name](Self::name).
///
/// The manual's page on [detection](crate::manual::detection) has each one's preprocessing and defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// YOLOv5 from its own repository, with masks or without.
    YoloV5,
    /// Ultralytics' YOLOv8, 11, v10 and 26 with no NMS in the graph, for boxes, poses or masks.
    Yolo,
    /// The same with COCO's 17 keypoints, for a file whose metadata does not say so.
    YoloPose,
    /// A YOLO that gives its final boxes: v10 or 26 end to end, or an export with `nms=True`.
    YoloEndToEnd,
    /// YOLOX as it is usually exported, with offsets from its grid.
    Yolox,
    /// YOLOX, exported with `--decode_in_inference`.
    YoloxDecoded,
    /// DETR, whose last class is "no object".
    Detr,
    /// RT-DETR, as its makers export it or as a raw head.
    RtDetr,
    /// Ultralytics' export of RT-DETR.
    UltralyticsRtDetr,
    /// RF-DETR.
    RfDetr,
    /// pytorch-ssd and UltraFace.
    Ssd,
    /// The same as jetson-inference runs it.
    JetsonSsd,
    /// Caffe's SSD.
    CaffeSsd,
    /// TensorFlow's SSD, from a UFF file.
    UffSsd,
    /// NVIDIA's DetectNet for Caffe.
    DetectNet,
    /// TAO's DetectNet_v2.
    DetectNetV2,
    /// trt_pose, and jetson-inference's poseNet.
    TrtPose,
    /// OpenPose, for COCO or BODY_25.
    OpenPose,
}

const NAMES: [(Family, &str); 18] = [
    (Family::YoloV5, "yolov5"),
    (Family::Yolo, "yolo"),
    (Family::YoloPose, "yolo-pose"),
    (Family::YoloEndToEnd, "yolo-end-to-end"),
    (Family::Yolox, "yolox"),
    (Family::YoloxDecoded, "yolox-decoded"),
    (Family::Detr, "detr"),
    (Family::RtDetr, "rt-detr"),
    (Family::UltralyticsRtDetr, "ultralytics-rt-detr"),
    (Family::RfDetr, "rf-detr"),
    (Family::Ssd, "ssd"),
    (Family::JetsonSsd, "jetson-ssd"),
    (Family::CaffeSsd, "caffe-ssd"),
    (Family::UffSsd, "uff-ssd"),
    (Family::DetectNet, "detectnet"),
    (Family::DetectNetV2, "detectnet-v2"),
    (Family::TrtPose, "trt-pose"),
    (Family::OpenPose, "openpose"),
];

/// What a family does with its candidates, unless it is told otherwise.
#[derive(Clone, Copy, Debug)]
pub(super) struct Defaults {
    pub threshold: f32,
    pub merging: Merging,
    pub overlap: f32,
    pub limit: usize,
}

impl Family {
    /// Every family.
    pub fn all() -> impl Iterator<Item = Family> {
        NAMES.into_iter().map(|(family, _)| family)
    }

    /// The name that it parses from, such as `yolo-end-to-end`.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(family, _)| *family == self).expect("each has a name").1
    }

    /// Whether jetson-inference's rules hold: a score equal to the threshold is kept, a class `void`
    /// is not, and boxes end at the last pixel and come by falling area.
    pub(super) fn follows_jetson_inference(self) -> bool {
        use Family::*;
        matches!(self, JetsonSsd | UffSsd | DetectNet | DetectNetV2)
    }

    /// The side that it is usually run at, for a file that leaves that open.
    pub(super) fn usual_side(self) -> Option<usize> {
        use Family::*;
        match self {
            YoloV5 | Yolo | YoloPose | YoloEndToEnd | RtDetr | UltralyticsRtDetr => Some(640),
            Detr => Some(800),
            _ => None,
        }
    }

    pub(super) fn preprocess(self) -> Preprocess {
        use Family::*;
        let (unit, jetson) =
            (Preprocess::from(Preset::Unit), Preprocess::from(Preset::JetsonInception));
        let bgr = Preprocess::new().order(ChannelOrder::Bgr);
        match self {
            YoloV5 | Yolo | YoloPose | YoloEndToEnd => unit.fit(Fit::Letterbox([114; 3])),
            Yolox | YoloxDecoded => bgr.fit(Fit::Corner([114; 3])),
            Detr | RfDetr => Preprocess::from(Preset::Torchvision).fit(Fit::Stretch),
            RtDetr => unit.resize(Resize::AntialiasedBilinear),
            UltralyticsRtDetr => unit,
            Ssd => Preprocess::new().mean([127.0; 3]).scale([1.0 / 128.0; 3]),
            JetsonSsd => jetson,
            CaffeSsd => bgr,
            UffSsd => jetson.order(ChannelOrder::Bgr),
            DetectNet => bgr.resize(Resize::Nearest),
            DetectNetV2 => unit.resize(Resize::Nearest),
            TrtPose => Preset::JetsonOnnx.into(),
            OpenPose => bgr.fit(Fit::Corner([0; 3])).mean([128.0; 3]).scale([1.0 / 256.0; 3]),
        }
    }

    pub(super) fn defaults(self) -> Defaults {
        use Family::*;
        use Merging::*;
        let (threshold, merging, overlap, limit) = match self {
            YoloV5 => (0.25, Suppress, 0.45, 1000),
            Yolo | YoloPose => (0.25, Suppress, 0.7, 300),
            YoloEndToEnd | UltralyticsRtDetr => (0.25, KeepAll, 1.0, 300),
            Yolox | YoloxDecoded => (0.3, Suppress, 0.45, 1000),
            Detr => (0.9, KeepAll, 1.0, 300),
            RtDetr => (0.6, KeepAll, 1.0, 300),
            RfDetr => (0.5, KeepAll, 1.0, 300),
            Ssd => (0.5, Suppress, 0.45, 1000),
            JetsonSsd | DetectNetV2 => (0.5, Cluster, 0.75, 1000),
            CaffeSsd => (0.25, KeepAll, 1.0, 1000),
            UffSsd => (0.5, KeepAll, 1.0, 1000),
            DetectNet => (0.5, JoinTouching, 0.0, 1000),
            TrtPose => (0.15, KeepAll, 1.0, 100),
            OpenPose => (0.05, KeepAll, 1.0, 100),
        };
        Defaults { threshold, merging, overlap, limit }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || {
            invalid("family", format!("{name:?} is none of {}", NAMES.map(|it| it.1).join(", ")))
        };
        Family::all().find(|family| family.name() == name).map_or_else(unknown, Ok)
    }
}
