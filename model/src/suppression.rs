//! Leaving a detector's non-maximum suppression (NMS) to nvinfer's kernels, since TensorRT-RTX and
//! 8.2 cannot build it. Its settings travel as properties of the model, and so reach a plan.

use std::collections::BTreeMap;

const PREFIX: &str = "nvinfer.nms.";

/// Which kind of network the NMS is from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// `boxes` is `[N, priors, 4]`, or has a box for each class. `scores` is `[N, priors, classes]`.
    Caffe,
    /// The same.
    Uff,
    /// `boxes` and `scores` are one tensor, `[N, 4 + classes + more, anchors]`.
    YoloCentres,
    /// The same, with corners in place of a centre and a size.
    YoloCorners,
}

const ORIGINS: [(Origin, &str); 4] = [
    (Origin::Caffe, "caffe"),
    (Origin::Uff, "uff"),
    (Origin::YoloCentres, "yolo-centres"),
    (Origin::YoloCorners, "yolo-corners"),
];

/// An NMS, and the tensors that it reads.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Suppression {
    pub origin: Origin,
    pub boxes: String,
    pub scores: String,
    pub threshold: f32,
    pub overlap: f32,
    pub across_classes: bool,
    pub background: Option<usize>,
    /// The most boxes of one class that enter it.
    pub candidates: Option<usize>,
    /// The most boxes that leave it.
    pub kept: Option<usize>,
}

impl Suppression {
    /// The properties that describe it.
    pub fn properties(&self) -> impl Iterator<Item = (String, String)> {
        let origin = ORIGINS.iter().find(|it| it.0 == self.origin).map(|it| it.1.to_owned());
        let values = [
            ("origin", origin),
            ("boxes", Some(self.boxes.clone())),
            ("scores", Some(self.scores.clone())),
            ("threshold", Some(self.threshold.to_string())),
            ("overlap", Some(self.overlap.to_string())),
            ("across_classes", Some(self.across_classes.to_string())),
            ("background", self.background.map(|it| it.to_string())),
            ("candidates", self.candidates.map(|it| it.to_string())),
            ("kept", self.kept.map(|it| it.to_string())),
        ];
        values.into_iter().filter_map(|(key, value)| Some((format!("{PREFIX}{key}"), value?)))
    }

    /// The one that a model's properties describe.
    pub fn read(properties: &BTreeMap<String, String>) -> Option<Self> {
        let get = |key: &str| properties.get(&format!("{PREFIX}{key}"));
        let count = |key: &str| get(key)?.parse().ok();
        Some(Suppression {
            origin: ORIGINS.iter().find(|it| get("origin").is_some_and(|name| name == it.1))?.0,
            boxes: get("boxes")?.clone(),
            scores: get("scores")?.clone(),
            threshold: get("threshold")?.parse().ok()?,
            overlap: get("overlap")?.parse().ok()?,
            across_classes: get("across_classes")?.parse().ok()?,
            background: count("background"),
            candidates: count("candidates"),
            kept: count("kept"),
        })
    }
}
