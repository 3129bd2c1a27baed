//! SSD's DetectionOutput, as standard operations with a fixed output shape.
//!
//! Each image gets `keep_top_k` rows of `[image, label, score, xmin, ymin, xmax, ymax]`, in Caffe's
//! order: by label, then by falling score. Rows left over are `[image, -1, ..., -1]`, which is what
//! Caffe gives for an image without detections.

use super::Tops;
use super::ops::{count, signed};
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::text::Fields;
use crate::caffe::{Blob, Fault, Layer};
use crate::import::limits::element_count;
use crate::suppression::{Origin, Suppression};
use crate::{DataType, Tensor, Value};

/// The score of a candidate that did not survive. It is within FP16's range.
const PENALTY: f32 = -30_000.0;

/// The sizes of the problem. A group is one class of one image: suppression treats each alone.
struct Sizes {
    images: usize,
    priors: usize,
    classes: usize,
    background: Option<usize>,
    /// The boxes predicted for each prior: one, or one for each class.
    locations: usize,
    /// The best-scoring boxes of each group, which alone enter suppression.
    candidates: usize,
    /// The rows of each image.
    kept: usize,
}

impl Sizes {
    fn read(fields: Fields, [offsets, scores, priors]: &[Blob; 3]) -> Result<Self, Fault> {
        let classes = fields.positive("num_classes", None)?;
        let background = usize::try_from(fields.or("background_label_id", 0_i64)?).ok();
        let background = background.filter(|&label| label < classes);
        let labels = classes - usize::from(background.is_some());
        ensure!(labels > 0, "its only class is the background");
        let locations = if fields.or("share_location", true)? { 1 } else { classes };
        ensure!(
            matches!(priors.shape[..], [_, 2, length] | [_, 2, length, 1] if length % 4 == 0),
            "its priors must have the shape 1x2x4P, not {priors}"
        );
        let (images, priors) = (offsets.shape[offsets.axis(0)?], priors.shape[2] / 4);
        ensure!(
            count(&offsets.shape) == element_count(&[images, priors, locations, 4])?
                && count(&scores.shape) == element_count(&[images, priors, classes])?,
            "locations of {offsets} and scores of {scores} do not fit {priors} priors and {classes} classes"
        );
        let limit = |fields: Fields, name, all: usize| -> Result<usize, Fault> {
            let most = usize::try_from(fields.or(name, -1_i64)?).map_or(all, |most| most.min(all));
            ensure!(most > 0, "`{name}` must not be 0");
            Ok(most)
        };
        let candidates = limit(fields.message("nms_param")?, "top_k", priors)?;
        let kept = limit(fields, "keep_top_k", labels * candidates)?;
        Ok(Self { images, priors, classes, background, locations, candidates, kept })
    }

    fn labels(&self) -> usize {
        self.classes - usize::from(self.background.is_some())
    }

    fn groups(&self) -> usize {
        self.images * self.labels()
    }

    /// The candidates of all groups.
    fn rows(&self) -> usize {
        self.groups() * self.candidates
    }

    fn image(&self, group: usize) -> usize {
        group / self.labels()
    }

    fn label(&self, group: usize) -> usize {
        let index = group % self.labels();
        index + usize::from(self.background.is_some_and(|background| index >= background))
    }
}

pub(super) fn detection_output(layer: &mut Layer) -> Tops {
    let fields = layer.fields("detection_output_param")?;
    fields.ignore(&["save_output_param", "visualize", "visualize_threshold", "save_file"]);
    // A fourth bottom is the picture to draw on.
    let bottoms @ [offsets, scores, priors] = layer
        .bottoms
        .first_chunk()
        .filter(|_| layer.bottoms.len() <= 4)
        .ok_or("it takes 3 bottoms")?;
    let sizes = Sizes::read(fields, bottoms)?;
    let known = priors.known.as_ref().ok_or("its priors must be constant, as PriorBox's are")?;

    let boxes = decode(layer, fields, &sizes, offsets.value, &known.values())?;
    let [boxes, scores] = record_nms(layer, fields, &sizes, [boxes, scores.value])?;
    let boxes = layer.graph.reshape(boxes, &[-1, 4]);
    let (scores, boxes) = candidates(layer, &sizes, scores, boxes)?;
    let survivors = suppress(layer, fields, &sizes, scores, boxes)?;
    let chosen = best_of_each_image(layer, &sizes, survivors)?;
    let table = table(layer, &sizes, scores, boxes)?;
    let rows = layer.gather(table, chosen, 0);
    let shape = [1, 1, sizes.images * sizes.kept, 7];
    Ok(vec![Blob::new(layer.graph.reshape(rows, &signed(&shape)), shape)])
}

fn floats(layer: &mut Layer, shape: &[usize], at: impl Fn(usize) -> f32) -> Result<Value, Fault> {
    let count = layer.spend(shape)?;
    Ok(layer.constant("table", Stored::new(shape, (0..count).map(at))))
}

fn ints(layer: &mut Layer, shape: &[usize], at: impl Fn(usize) -> usize) -> Result<Value, Fault> {
    // Each takes the room of two floats.
    layer.spend(shape)?;
    let values = (0..layer.spend(shape)?).map(|index| at(index) as i64).collect();
    Ok(layer.graph.constant(&format!("{}/indices", layer.name()), Tensor::new(shape, values)?))
}

/// Turns offsets from the priors into corners.
fn decode(
    layer: &mut Layer,
    fields: Fields,
    sizes: &Sizes,
    offsets: Value,
    priors: &[f32],
) -> Result<Value, Fault> {
    let code = fields.choice("code_type", 1, &["CORNER", "CENTER_SIZE", "CORNER_SIZE"])?;
    let encoded = fields.or("variance_encoded_in_target", false)?;
    // These take the index of one coordinate: 4 * prior + (xmin, ymin, xmax or ymax).
    let variance = |index: usize| if encoded { 1.0 } else { priors[4 * sizes.priors + index] };
    let extent = |index: usize| priors[index | 2] - priors[index & !2];
    let shape = [1, sizes.priors, 1, 4];

    let offsets =
        layer.graph.reshape(offsets, &signed(&[sizes.images, sizes.priors, sizes.locations, 4]));
    let factors = floats(layer, &shape, |index| match code {
        Some("CENTER_SIZE") if index % 4 >= 2 => variance(index),
        Some("CENTER_SIZE" | "CORNER_SIZE") => variance(index) * extent(index),
        _ => variance(index),
    })?;
    let scaled = layer.graph.op("Mul", [offsets, factors]);
    let boxes = if code == Some("CENTER_SIZE") {
        let [shifts, growths] = [[0, 1, 0, 1], [2, 3, 2, 3]].map(|columns| {
            let columns = layer.graph.ints(&columns);
            layer.gather(scaled, columns, 3)
        });
        let centres = floats(layer, &shape, |index| priors[index & !2] + extent(index) / 2.0)?;
        let reaches = floats(layer, &shape, |index| [-0.5, 0.5][index % 4 / 2] * extent(index))?;
        let centres = layer.graph.op("Add", [shifts, centres]);
        let growths = layer.graph.op("Exp", [growths]);
        let reaches = layer.graph.op("Mul", [growths, reaches]);
        layer.graph.op("Add", [centres, reaches])
    } else {
        let corners = floats(layer, &shape, |index| priors[index])?;
        layer.graph.op("Add", [scaled, corners])
    };
    Ok(boxes)
}

/// Names the boxes and the scores, and records the settings, so that a detector can do the rest.
fn record_nms(
    layer: &mut Layer,
    fields: Fields,
    sizes: &Sizes,
    [boxes, scores]: [Value; 2],
) -> Result<[Value; 2], Fault> {
    let found = Suppression {
        origin: Origin::Caffe,
        boxes: format!("{}/boxes", layer.name()),
        scores: format!("{}/scores", layer.name()),
        threshold: fields.or("confidence_threshold", 0.0_f32)?,
        overlap: fields.message("nms_param")?.or("nms_threshold", 0.3_f32)?,
        across_classes: false,
        background: sizes.background,
        candidates: Some(sizes.candidates),
        kept: Some(sizes.kept),
    };
    // Of several such layers, a detector takes the last.
    layer.graph.properties = found.entries().collect();
    let tables =
        [(boxes, 4 * sizes.locations, &found.boxes), (scores, sizes.classes, &found.scores)];
    Ok(tables.map(|(value, width, name)| {
        let table = layer.graph.reshape(value, &signed(&[sizes.images, sizes.priors, width]));
        layer.graph.suggest_name(table, name);
        table
    }))
}

/// Each group's best scores, `[groups, candidates]`, and their boxes, `[groups, candidates, 4]`.
///
/// Caffe's `top_k` cuts before suppression, and ONNX's limit only after it.
fn candidates(
    layer: &mut Layer,
    sizes: &Sizes,
    scores: Value,
    boxes: Value,
) -> Result<(Value, Value), Fault> {
    let &Sizes { priors, locations, .. } = sizes;
    let scores = layer.graph.transpose(scores, &[0, 2, 1]);
    let labels = ints(layer, &[sizes.labels()], |group| sizes.label(group))?;
    let scores = layer.gather(scores, labels, 1);
    let scores = layer.graph.reshape(scores, &signed(&[sizes.groups(), priors]));
    let (scores, prior) = layer.top_k(scores, sizes.candidates, 1);

    let first = |group| sizes.image(group) * priors * locations + sizes.label(group) % locations;
    let (first, step) =
        (ints(layer, &[sizes.groups(), 1], first)?, ints(layer, &[1, 1], |_| locations)?);
    let row = layer.graph.op("Mul", [prior, step]);
    let row = layer.graph.op("Add", [row, first]);
    Ok((scores, layer.gather(boxes, row, 0)))
}

/// The score of each candidate that survives, and `PENALTY` for the others: `[groups, 1, candidates]`.
fn suppress(
    layer: &mut Layer,
    fields: Fields,
    sizes: &Sizes,
    scores: Value,
    boxes: Value,
) -> Result<Value, Fault> {
    let nms = fields.message("nms_param")?;
    let (overlap, eta) = (nms.or("nms_threshold", 0.3_f32)?, nms.or("eta", 1.0_f32)?);
    ensure!(overlap >= 0.0, "`nms_threshold` must not be negative");
    ensure!(eta >= 1.0 || overlap <= 0.5, "TensorRT has no adaptive threshold, so `eta` must be 1");
    let shape = [sizes.groups(), 1, sizes.candidates];
    let scores = layer.graph.reshape(scores, &signed(&shape));
    let inputs = [
        boxes,
        scores,
        layer.graph.ints(&[sizes.candidates as i64]),
        floats(layer, &[1], |_| overlap.min(1.0))?,
        fields
            .or("confidence_threshold", PENALTY)
            .and_then(|least| floats(layer, &[1], |_| least))?,
    ];
    let selected = layer.graph.op("NonMaxSuppression", inputs);

    // The length of `selected` depends on the data. After these two nodes no shape does, so TensorRT
    // needs no output allocator. Any others here would go to TensorRT 8's graph compiler, which
    // cannot build them for such a length.
    let survivors = layer.graph.op("GatherND", [scores, selected]);
    let sunk = floats(layer, &shape, |_| PENALTY)?;
    Ok(layer.graph.op("ScatterND", [sunk, selected, survivors]))
}

/// The rows of the table that each image gets, `[images, kept]`, in Caffe's order.
fn best_of_each_image(layer: &mut Layer, sizes: &Sizes, scores: Value) -> Result<Value, Fault> {
    let (images, rows) = (sizes.images, sizes.rows());
    let scores = layer.graph.reshape(scores, &signed(&[images, rows / images]));
    let (scores, best) = layer.top_k(scores, sizes.kept, 1);
    // 1 for a detection and 0 for none.
    let margin = layer.with_scalar("Sub", scores, PENALTY / 2.0);
    let [zero, one] = [0.0, 1.0].map(|bound| layer.graph.scalar(bound));
    let found = layer.graph.op("Clip", [margin, zero, one]);
    let found = layer.graph.node("Cast", [found]).attribute("to", DataType::I64).add();
    let blank = ints(layer, &[images, 1], |image| rows + image)?;
    let distance = ints(layer, &[images, 1], |image| rows + image - image * (rows / images))?;
    let offset = layer.graph.op("Sub", [best, distance]);
    let offset = layer.graph.op("Mul", [offset, found]);
    let best = layer.graph.op("Add", [offset, blank]);

    // The table is in Caffe's order already, so sorting by row gives that. TopK needs floats.
    let keys = floats(layer, &[rows + images], |row| -(row as f32) / rows as f32)?;
    let keys = layer.gather(keys, best, 0);
    let (_, order) = layer.top_k(keys, sizes.kept, 1);
    let first = ints(layer, &[images, 1], |image| image * sizes.kept)?;
    let order = layer.graph.op("Add", [order, first]);
    let best = layer.graph.reshape(best, &[-1]);
    Ok(layer.gather(best, order, 0))
}

/// The output row of each candidate, and then a blank row for each image.
fn table(layer: &mut Layer, sizes: &Sizes, scores: Value, boxes: Value) -> Result<Value, Fault> {
    let names = floats(layer, &[sizes.rows(), 2], |index| {
        let group = index / 2 / sizes.candidates;
        [sizes.image(group), sizes.label(group)][index % 2] as f32
    })?;
    let columns =
        [names, layer.graph.reshape(scores, &[-1, 1]), layer.graph.reshape(boxes, &[-1, 4])];
    let rows = layer.graph.concat(columns, 1);
    let blank = |index: usize| if index.is_multiple_of(7) { (index / 7) as f32 } else { -1.0 };
    let blanks = floats(layer, &[sizes.images, 7], blank)?;
    Ok(layer.graph.concat([rows, blanks], 0))
}
