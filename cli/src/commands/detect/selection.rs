//! The flags that say which objects are kept, and whether they are tracked.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use nvinfer::vision::{Detector, Tracker};

use crate::media::{find_class, share};

#[derive(Args)]
#[command(next_help_heading = "Objects", group = ArgGroup::new("tracks").multiple(true))]
pub struct SelectionFlags {
    /// The confidence that an object must pass [default: the family's]
    #[arg(long, aliases = ["confidence", "conf"], value_parser = share)]
    threshold: Option<f32>,
    /// The same for one class; repeat it for more
    #[arg(long, value_name = "CLASS=THRESHOLD", value_parser = class_threshold)]
    class_threshold: Vec<(String, f32)>,
    /// Keep only these classes: names or numbers, with commas between
    #[arg(long, value_delimiter = ',')]
    classes: Vec<String>,
    /// The IoU above which NMS drops a box, or jetson-inference's limit for clustering [default: the family's]
    #[arg(long, aliases = ["clustering", "iou", "nms"], value_parser = share)]
    overlap: Option<f32>,
    /// The most objects in a frame [default: the family's]
    #[arg(long, value_name = "N")]
    max_objects: Option<usize>,
    /// Give each object an id that it keeps from frame to frame
    #[arg(long, group = "tracks")]
    tracking: bool,
    /// jetson-inference's way to ask for that
    #[arg(long, group = "tracks", value_parser = ["iou"], ignore_case = true)]
    tracker: Option<String>,
    /// The frames in a row that an object needs for an id [default: 2]
    #[arg(long, value_name = "N", requires = "tracks")]
    tracker_min_frames: Option<usize>,
    /// The frames that an object may be missing for [default: 30]
    #[arg(long, value_name = "N", requires = "tracks")]
    tracker_drop_frames: Option<usize>,
    /// What a box's IoU with a track, times its confidence, must pass [default: 0.2]
    #[arg(long, value_name = "OVERLAP", requires = "tracks", value_parser = share)]
    tracker_overlap: Option<f32>,
}

fn class_threshold(text: &str) -> Result<(String, f32)> {
    let (class, threshold) = text.rsplit_once('=').context("it is not CLASS=THRESHOLD")?;
    Ok((class.to_owned(), share(threshold)?))
}

impl SelectionFlags {
    pub fn apply(&self, detector: &mut Detector) -> Result<()> {
        self.threshold.map_or(Ok(()), |threshold| detector.set_threshold(threshold))?;
        self.overlap.map_or(Ok(()), |overlap| detector.set_overlap(overlap))?;
        self.max_objects.map_or(Ok(()), |count| detector.set_max_objects(count))?;
        for (name, threshold) in &self.class_threshold {
            detector.set_class_threshold(
                find_class(detector.labels(), "--class-threshold", name)?,
                *threshold,
            )?;
        }
        if !self.classes.is_empty() {
            let classes = self
                .classes
                .iter()
                .map(|name| find_class(detector.labels(), "--classes", name.trim()));
            detector.set_classes(Some(&classes.collect::<Result<Vec<_>>>()?))?;
        }
        let mut tracker =
            self.tracker_min_frames.into_iter().fold(Tracker::new(), Tracker::min_frames);
        tracker = self.tracker_drop_frames.into_iter().fold(tracker, Tracker::drop_frames);
        tracker = self.tracker_overlap.into_iter().fold(tracker, Tracker::overlap);
        Ok(detector.set_tracking((self.tracking || self.tracker.is_some()).then_some(tracker))?)
    }
}
