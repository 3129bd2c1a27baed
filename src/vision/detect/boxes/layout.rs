//! Where each family has its boxes and scores, so that one pair of kernels reads them all.

use nvinfer_model::DataType;
use nvinfer_model::suppression::Origin;

use crate::error::Result;
use crate::vision::detect::{DetectorConfig, Family};
use crate::vision::network::{OutputInfo, refuse};

/// Some of one output's values, by anchor and channel.
#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    pub output: usize,
    pub start: usize,
    /// From one anchor to the next, and from one channel to the next.
    pub strides: [usize; 2],
}

impl View {
    /// An output with a row of `width` for each anchor.
    fn rows(output: usize, width: usize) -> Self {
        View { output, start: 0, strides: [width, 1] }
    }

    /// One with a row of `anchors` for each channel.
    fn columns(output: usize, anchors: usize) -> Self {
        View { output, start: 0, strides: [1, anchors] }
    }

    fn from(self, channel: usize) -> Self {
        View { start: self.start + channel * self.strides[1], ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(i32)]
pub enum Activation {
    #[default]
    Identity,
    Sigmoid,
    Softmax,
}

/// The prototype masks, of which each mask is a weighted sum. Their "anchors" are their cells.
#[derive(Clone, Copy, Debug)]
pub struct Prototypes {
    pub view: View,
    pub channels: usize,
    pub size: [usize; 2],
}

/// Every view lies within its output.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub anchors: usize,
    pub boxes: View,
    /// Whether a box is a centre and a size, and not two corners.
    pub is_centred: bool,
    /// Whether that size is a logarithm.
    pub is_exponential: bool,
    pub has_boxes_by_class: bool,
    /// What turns a box's four values into the input's pixels.
    pub factors: [f32; 4],
    /// For each anchor, the x and y that its box starts from, and its scale. It may be empty.
    pub cells: Vec<[f32; 3]>,
    pub scores: View,
    /// How many scores each anchor has.
    pub classes: usize,
    pub background: Option<usize>,
    pub activation: Activation,
    /// Whether each class of an anchor is a candidate, and not only its best.
    pub takes_every_class: bool,
    pub most_of_a_class: Option<usize>,
    pub objectness: Option<View>,
    /// Each anchor's class, where it has one score.
    pub labels: Option<View>,
    /// The keypoints' values, or a mask's coefficients.
    pub extras: View,
    /// The number of keypoints, and of values for each.
    pub points: [usize; 2],
    pub prototypes: Option<Prototypes>,
}

/// The stride, columns and rows of each level of a YOLO, if they can have `cells` in all.
pub fn yolo_grid(size: [usize; 2], cells: usize) -> Option<Vec<[usize; 3]>> {
    let choices: [&[usize]; 4] = [&[8, 16, 32], &[8, 16, 32, 64], &[4, 8, 16, 32], &[16, 32]];
    let level = |&stride: &usize| [stride, size[0].div_ceil(stride), size[1].div_ceil(stride)];
    let mut grids = choices.into_iter().map(|strides| Vec::from_iter(strides.iter().map(level)));
    grids.find(|grid| grid.iter().map(|[_, columns, rows]| columns * rows).sum::<usize>() == cells)
}

impl Layout {
    /// For an input of this width and height.
    pub fn new(config: &DetectorConfig, outputs: &[OutputInfo], size: [usize; 2]) -> Result<Self> {
        use Family::*;
        let axes = Vec::from_iter(outputs.iter().map(|output| &*output.axes));
        let base = Layout { factors: [1.0; 4], classes: 1, ..Layout::default() };
        let in_shares =
            Layout { factors: [0, 1, 0, 1].map(|axis| size[axis] as f32), ..base.clone() };
        let layout = match config.family {
            YoloV5 | Yolo | YoloPose | YoloEndToEnd => yolo(base, config, &axes, size),
            Yolox | YoloxDecoded => yolox(base, &axes, size, config.family == Yolox),
            RtDetr if axes.len() == 3 => final_rt_detr(base, &axes),
            Detr | RtDetr | RfDetr | UltralyticsRtDetr => detr(in_shares, config, &axes),
            Ssd | JetsonSsd | CaffeSsd | UffSsd => ssd(in_shares, config, &axes),
            DetectNet | DetectNetV2 => detectnet(base, &axes, size, config.family == DetectNetV2),
            TrtPose | OpenPose => None,
        };
        let Some(layout) = layout else {
            let given = Vec::from_iter(outputs.iter().map(|it| it.info.to_string())).join(" and ");
            let classes =
                config.classes.map(|count| format!(", with the {count} classes of its metadata"));
            return refuse(format!(
                "{given} is not what {} gives{}",
                config.family,
                classes.unwrap_or_default()
            ));
        };
        for (index, output) in outputs.iter().enumerate() {
            let has_only_labels =
                index == 2 && matches!(output.info.data_type(), DataType::I32 | DataType::I64);
            if !has_only_labels {
                output.floats()?;
            }
        }
        Ok(layout)
    }
}

fn yolo(
    base: Layout,
    config: &DetectorConfig,
    axes: &[&[usize]],
    size: [usize; 2],
) -> Option<Layout> {
    let ([first, second], prototypes) = match *axes {
        [&[first, second]] => ([first, second], None),
        [&[first, second], &[channels, height, width]] if width <= size[0] && height <= size[1] => {
            let view = View::columns(1, width * height);
            ([first, second], Some(Prototypes { view, channels, size: [width, height] }))
        }
        _ => return None,
    };
    let is_end_to_end = config.family == Family::YoloEndToEnd;
    let (table, anchors, width) = match config.family {
        Family::Yolo | Family::YoloPose => (View::columns(0, second), second, first),
        _ => (View::rows(0, second), first, second),
    };
    let unstated = (is_end_to_end && width == 6 + 17 * 3).then_some([17, 3]);
    let points = config.points.or(unstated).filter(|_| prototypes.is_none()).unwrap_or_default();
    let more = prototypes.map_or(points[0] * points[1], |prototypes| prototypes.channels);
    let lead = width.checked_sub(more).filter(|_| points[0] == 0 || [2, 3].contains(&points[1]))?;
    let base =
        Layout { anchors, boxes: table, extras: table.from(lead), points, prototypes, ..base };
    if is_end_to_end {
        return (lead == 6).then(|| Layout {
            scores: table.from(4),
            labels: Some(table.from(5)),
            ..base
        });
    }
    let objectness = (config.family == Family::YoloV5).then(|| table.from(4));
    let first_score = 4 + usize::from(objectness.is_some());
    let classes = lead.checked_sub(first_score).filter(|&count| count > 0)?;
    let is_centred = config.own_suppression().is_none_or(|it| it.origin != Origin::YoloCorners);
    let layout =
        Layout { scores: table.from(first_score), classes, objectness, is_centred, ..base };
    config.classes.is_none_or(|stated| stated == classes).then_some(layout)
}

fn yolox(base: Layout, axes: &[&[usize]], size: [usize; 2], is_raw: bool) -> Option<Layout> {
    let [&[anchors, width @ (6..)]] = *axes else { return None };
    let (table, mut cells) = (View::rows(0, width), Vec::new());
    for [stride, columns, rows] in if is_raw { yolo_grid(size, anchors)? } else { Vec::new() } {
        let cell =
            |index: usize| [index % columns, index / columns, 1].map(|it| (it * stride) as f32);
        cells.extend((0..columns * rows).map(cell));
    }
    Some(Layout {
        anchors,
        boxes: table,
        is_centred: true,
        is_exponential: is_raw,
        cells,
        objectness: Some(table.from(4)),
        scores: table.from(5),
        classes: width - 5,
        ..base
    })
}

/// Scores, corners and classes.
fn final_rt_detr(base: Layout, axes: &[&[usize]]) -> Option<Layout> {
    let [&[anchors], &[boxes, 4], &[labels]] = *axes else { return None };
    let [scores, boxes_view, labels_view] =
        [(0, 1), (1, 4), (2, 1)].map(|(at, width)| View::rows(at, width));
    let layout = Layout { anchors, scores, boxes: boxes_view, labels: Some(labels_view), ..base };
    (boxes == anchors && labels == anchors).then_some(layout)
}

fn detr(base: Layout, config: &DetectorConfig, axes: &[&[usize]]) -> Option<Layout> {
    let base = Layout { is_centred: true, ..base };
    match (config.family, axes) {
        // Older exports have a score for each class, in place of the best and its number.
        (Family::UltralyticsRtDetr, &[&[anchors, width @ (5..)]]) => {
            let table = View::rows(0, width);
            let (classes, labels) = if width == 6 && !config.is_older_export {
                (1, Some(table.from(5)))
            } else {
                (width - 4, None)
            };
            Some(Layout { anchors, boxes: table, scores: table.from(4), classes, labels, ..base })
        }
        (Family::UltralyticsRtDetr, _) => None,
        (family, &[&[anchors, classes], &[boxes, 4]]) if boxes == anchors => {
            let is_detr = family == Family::Detr;
            Some(Layout {
                anchors,
                boxes: View::rows(1, 4),
                scores: View::rows(0, classes),
                classes,
                background: is_detr.then(|| classes - 1),
                activation: if is_detr { Activation::Softmax } else { Activation::Sigmoid },
                takes_every_class: !is_detr,
                ..base
            })
        }
        _ => None,
    }
}

fn ssd(base: Layout, config: &DetectorConfig, axes: &[&[usize]]) -> Option<Layout> {
    match *axes {
        // After an NMS in the engine: image, class, score and corners.
        [&[ref rows @ .., 7]] => {
            let (table, anchors) = (View::rows(0, 7), rows.iter().product());
            Some(Layout {
                anchors,
                labels: Some(table.from(1)),
                scores: table.from(2),
                boxes: table.from(3),
                ..base
            })
        }
        [&[anchors, classes], &[boxes, width]]
            if boxes == anchors && [4, 4 * classes].contains(&width) =>
        {
            let usual = (Some(0), (config.family == Family::Ssd).then_some(200));
            let own = config.own_suppression().map(|it| (it.background, it.candidates));
            let (background, most_of_a_class) = own.unwrap_or(usual);
            Some(Layout {
                anchors,
                boxes: View::rows(1, width),
                has_boxes_by_class: width > 4,
                scores: View::rows(0, classes),
                classes,
                background,
                takes_every_class: config.family != Family::JetsonSsd,
                most_of_a_class,
                ..base
            })
        }
        _ => None,
    }
}

fn detectnet(base: Layout, axes: &[&[usize]], size: [usize; 2], is_v2: bool) -> Option<Layout> {
    let [&[classes, rows, columns], boxes] = *axes else { return None };
    let (anchors, shift) = (rows * columns, if is_v2 { 0.5 } else { 0.0 });
    let cell = |index: usize| {
        let corner = [index % columns * (size[0] / columns), index / columns * (size[1] / rows)];
        [corner[0] as f32 + shift, corner[1] as f32 + shift, 1.0]
    };
    (*boxes == [if is_v2 { 4 * classes } else { 4 }, rows, columns]).then(|| Layout {
        anchors,
        boxes: View::columns(1, anchors),
        has_boxes_by_class: is_v2,
        factors: if is_v2 { [-35.0, -35.0, 35.0, 35.0] } else { base.factors },
        cells: (0..anchors).map(cell).collect(),
        scores: View::columns(0, anchors),
        classes,
        takes_every_class: true,
        ..base
    })
}
