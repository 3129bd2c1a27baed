//! `trt detect`.

mod drawing;
mod selection;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use drawing::DrawingFlags;
use nvinfer::vision::{
    AsFrame, CocoScore, Detector, DetectorConfig, Family, Labels, Object, Skeleton,
};
use selection::SelectionFlags;
use serde_json::{Value, json};

use crate::args::one_of;
use crate::console::{note, say};
use crate::failure::usage;
use crate::media::{self, Item, Media, NetworkFlags};

/// The threshold that COCO's figures are quoted at.
const SCORING_THRESHOLD: f32 = 0.001;

/// Find objects in pictures or video, with their poses or masks where the model gives them
#[derive(Args)]
pub struct Detect {
    /// How the outputs are read [default: as the file tells]
    #[arg(long, ignore_case = true, value_parser = one_of(Family::all().map(|it| (it.name(), it))))]
    family: Option<Family>,
    /// The output with the scores, or a pose network's heat maps, where its name is unusual
    #[arg(
        long,
        value_name = "NAME",
        alias = "output-cmap",
        requires = "output_bbox",
        conflicts_with = "output_blob"
    )]
    output_cvg: Option<String>,
    /// The same for the boxes, or a pose network's fields
    #[arg(long, value_name = "NAME", alias = "output-paf", requires = "output_cvg")]
    output_bbox: Option<String>,
    /// trt_pose's JSON file of keypoints and links
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Print COCO's AP against this file of labels; the threshold is then 0.001 by default
    #[arg(long, value_name = "FILE", conflicts_with = "tracks")]
    score: Option<PathBuf>,
    #[command(flatten)]
    media: Media,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    drawing: DrawingFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Detect {
    /// Finds the objects in each frame of the input, and writes the results.
    pub fn run(self) -> Result<()> {
        if !self.media.has_input() || !self.network.has_model() {
            return usage("give an INPUT, and a detector as --model");
        }
        let mut job = self.media.open(
            self.network
                .files()
                .chain(&self.topology)
                .chain(&self.score)
                .chain(&self.drawing.colors),
        )?;
        if self.score.is_some() && !job.has_pictures() {
            return usage("--score needs pictures as INPUT");
        }
        let palette = self.drawing.palette()?;
        let mut detector = self.detector(job.source_count())?;
        if self.score.is_some() && !detector.family().is_some_and(joins_candidates) {
            detector.set_threshold(SCORING_THRESHOLD)?;
        }
        self.selection.apply(&mut detector)?;
        let mut overlay = self.drawing.overlay(&detector, palette)?;
        overlay.set_format(job.output.format())?;
        let labels = detector.labels().clone();
        let mut score = self
            .score
            .as_ref()
            .map(|path| CocoScore::open(path, &labels, detector.class_count()))
            .transpose()?;
        job.output.lists_frames &= score.is_none();
        let (stdout_is_taken, mut counts) = (job.output.stdout_is_taken, [0; 2]);

        job.run(|mut frames, output| {
            if let Some(first) = self.network.profile.then(|| frames.peek()).flatten() {
                media::print_profile(|report| detector.profile(first, report))?;
            }
            // Decoding, uploads and runs go on while this closure has a result.
            detector.detect_all(frames, |item, objects| {
                if let (Some(score), Item::Picture(path, _)) = (&mut score, &item) {
                    counts[usize::from(score.add(path, &objects))] += 1;
                }
                if output.takes_pictures() {
                    output.picture(&item, overlay.draw(&item, &objects)?)?;
                }
                let records =
                    objects.iter().map(|object| record(object, &labels, item.as_frame().size()));
                output.report(&item, &summary(&objects, &labels), "objects", || records.collect())
            })
        })?;
        score.map_or(Ok(()), |score| print_score(&score, counts, stdout_is_taken))
    }

    fn detector(&self, sources: usize) -> Result<Detector> {
        let named =
            Vec::from_iter(self.output_cvg.iter().chain(&self.output_bbox).map(String::as_str));
        let (subject, outputs) = self.network.open(&named)?;
        let mut config = DetectorConfig::read_as(&subject.unbuilt(), self.family, outputs)?;
        let flags = &self.network.preprocess;
        if flags.gives_mean() || !config.lacks_normalisation() {
            config.set_preprocess(flags.over(config.preprocess().clone())?);
        }
        let by_id = matches!(config.family(), Family::Detr | Family::RfDetr | Family::UffSsd);
        self.network.labels(by_id)?.into_iter().for_each(|labels| config.set_labels(labels));
        self.topology
            .as_ref()
            .map(Skeleton::open)
            .transpose()?
            .into_iter()
            .for_each(|it| config.set_skeleton(it));
        note!("{config}");
        let make = |network| Detector::with_config(network, config.clone());
        let detector = self.network.load(&subject, config.preprocess(), sources, make)?;
        // DETR's last class is no object.
        let classes = detector
            .class_count()
            .map(|count| count - usize::from(config.family() == Family::Detr));
        match (detector.labels(), classes) {
            (labels, Some(80 | 91)) if labels.is_empty() => {
                note!("if its classes are COCO's, give --labels coco")
            }
            (labels, Some(count)) if labels.len() != count + 1 => {
                media::check_labels(labels, count)
            }
            _ => {}
        }
        Ok(detector)
    }
}

/// Whether its objects are put together from candidates, so that weak ones would spoil them.
fn joins_candidates(family: Family) -> bool {
    use Family::*;
    matches!(family, TrtPose | OpenPose | JetsonSsd | DetectNet | DetectNetV2)
}

/// Such as `3 person, 1 dog`, with the best first.
fn summary(objects: &[Object], labels: &Labels) -> String {
    let mut counts = BTreeMap::new();
    objects.iter().for_each(|object| *counts.entry(object.class).or_insert(0) += 1);
    let parts = objects
        .iter()
        .filter_map(|it| Some(format!("{} {}", counts.remove(&it.class)?, labels.name(it.class))));
    if objects.is_empty() { "no object".to_owned() } else { Vec::from_iter(parts).join(", ") }
}

fn record(object: &Object, labels: &Labels, [width, height]: [usize; 2]) -> Value {
    let rounded = |value: f32, parts: f64| (f64::from(value) * parts).round() / parts;
    let mut record = json!({
        "class": object.class,
        "label": labels.name(object.class),
        "confidence": rounded(object.confidence, 1e6),
        "box": object.bounds.map(|side| rounded(side, 1e2)),
    });
    if !object.keypoints.is_empty() {
        let points = object
            .keypoints
            .iter()
            .map(|it| json!([rounded(it.x, 1e2), rounded(it.y, 1e2), rounded(it.confidence, 1e4)]));
        record["keypoints"] = points.collect();
    }
    if let Some(mask) = &object.mask {
        record["mask"] =
            json!({"size": [height, width], "counts": mask.run_lengths([width, height])});
    }
    if let Some(track) = object.track {
        record["track"] = track.into();
    }
    record
}

fn print_score(
    score: &CocoScore,
    [unknown, scored]: [usize; 2],
    stdout_is_taken: bool,
) -> Result<()> {
    let boxes =
        score.boxes().context("--score: the file has no label for any of these pictures")?;
    if unknown > 0 {
        note!("warning: {unknown} pictures are not in the file of labels, and are not scored");
    }
    for (what, ap) in
        [("boxes", boxes)].into_iter().chain(score.keypoints().map(|ap| ("keypoints", ap)))
    {
        let line = format!(
            "{what}: AP {:.3}, AP50 {:.3}, AP75 {:.3}, over {scored} pictures",
            ap.mean, ap.at_50, ap.at_75
        );
        if stdout_is_taken { note!("{line}") } else { say!("{line}")? }
    }
    Ok(())
}
