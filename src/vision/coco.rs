//! COCO's average precision (AP), for boxes and for keypoints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use super::detect::object::{area, iou, shared_area};
use super::{Labels, Object};
use crate::error::{Error, Result, invalid};
use crate::files;

/// How much COCO's labellers differed on each of the 17 keypoints.
const SIGMAS: [f32; 17] = [
    0.026, 0.025, 0.025, 0.035, 0.035, 0.079, 0.079, 0.072, 0.072, 0.062, 0.062, 0.107, 0.107,
    0.087, 0.087, 0.089, 0.089,
];

#[derive(Debug, Deserialize)]
struct Picture {
    id: serde_json::Value,
    file_name: String,
}

#[derive(Debug, Deserialize)]
struct Category {
    id: u64,
    name: String,
}

#[derive(Debug, Deserialize)]
struct Annotation {
    image_id: serde_json::Value,
    category_id: u64,
    /// Left, top, width and height.
    bbox: [f32; 4],
    area: Option<f32>,
    #[serde(default)]
    iscrowd: u8,
    /// For each point its x, its y, and 0 if it has no label.
    #[serde(default)]
    keypoints: Vec<f32>,
}

#[derive(Deserialize)]
struct File {
    images: Vec<Picture>,
    categories: Vec<Category>,
    annotations: Vec<Annotation>,
}

impl Annotation {
    fn bounds(&self) -> [f32; 4] {
        let [left, top, width, height] = self.bbox;
        [left, top, left + width, top + height]
    }

    fn has_points(&self) -> bool {
        self.keypoints.as_chunks().0.iter().any(|[_, _, mark]| *mark > 0.0)
    }

    /// A box in a crowd is compared with only its own area.
    fn box_similarity(&self, object: &Object) -> f32 {
        match self.iscrowd {
            0 => iou(self.bounds(), object.bounds),
            _ => (shared_area(self.bounds(), object.bounds) / area(object.bounds)).max(0.0),
        }
    }

    /// COCO's object keypoint similarity. With no labelled point, it measures from around the box.
    fn pose_similarity(&self, object: &Object) -> f32 {
        let ([left, top, width, height], has_points) = (self.bbox, self.has_points());
        let size = self.area.unwrap_or(width * height) + f32::EPSILON;
        let outside = |at: f32, start: f32, length: f32| {
            (start - length - at).max(at - start - 2.0 * length).max(0.0)
        };
        let points = self.keypoints.as_chunks().0.iter().zip(&object.keypoints).zip(SIGMAS);
        let labelled = points.filter(|(([_, _, mark], _), _)| *mark > 0.0 || !has_points);
        let terms = Vec::from_iter(labelled.map(|(([x, y, _], found), sigma)| {
            let [across, down] = match has_points {
                true => [found.x - x, found.y - y],
                false => [outside(found.x, left, width), outside(found.y, top, height)],
            };
            (-(across * across + down * down) / (8.0 * sigma * sigma * size)).exp()
        }));
        terms.iter().sum::<f32>() / terms.len().max(1) as f32
    }
}

/// One category's objects so far.
#[derive(Debug, Default)]
struct Tally {
    labelled: usize,
    /// Each one's confidence, and for each of the ten IoU thresholds whether it is right, unless it is ignored.
    found: Vec<(f32, [Option<bool>; 10])>,
}

impl Tally {
    /// `objects` are one picture's best, in order.
    fn add(
        &mut self,
        objects: &[&Object],
        labels: &[&Annotation],
        is_ignored: fn(&Annotation) -> bool,
        similarity: fn(&Annotation, &Object) -> f32,
    ) {
        self.labelled += labels.iter().filter(|label| !is_ignored(label)).count();
        let mut taken = vec![[false; 10]; labels.len()];
        for object in objects {
            let scores = Vec::from_iter(labels.iter().map(|label| similarity(label, object)));
            let verdicts = std::array::from_fn(|step| {
                let is_open = |at: usize| !taken[at][step] || labels[at].iscrowd != 0;
                let near = (0..labels.len())
                    .filter(|&at| is_open(at) && scores[at] >= 0.5 + 0.05 * step as f32);
                let counts = |at: usize| !is_ignored(labels[at]);
                let best = near.max_by(|&a, &b| {
                    counts(a).cmp(&counts(b)).then(scores[a].total_cmp(&scores[b]))
                });
                let Some(best) = best else { return Some(false) };
                taken[best][step] = true;
                counts(best).then_some(true)
            });
            self.found.push((object.confidence, verdicts));
        }
    }

    /// At each IoU threshold, the mean of the best precision from each of 101 recalls on.
    fn precisions(&self) -> [f64; 10] {
        let mut found = Vec::from_iter(&self.found);
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        std::array::from_fn(|step| {
            let (mut best, mut right) = ([0.0_f64; 101], 0);
            for (count, is_right) in (1..).zip(found.iter().filter_map(|it| it.1[step])) {
                right += usize::from(is_right);
                // pycocotools' recalls are multiples of 0.01 in floating point, so 0.7 misses the 70th.
                let (recall, step) =
                    (right as f64 / self.labelled as f64, 100 * right / self.labelled);
                let reached = &mut best[step - usize::from(step as f64 * 0.01 > recall)];
                *reached = reached.max(right as f64 / f64::from(count));
            }
            (0..100).rev().for_each(|recall| best[recall] = best[recall].max(best[recall + 1]));
            best.iter().sum::<f64>() / 101.0
        })
    }
}

/// COCO's AP, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AveragePrecision {
    /// The mean over the IoU thresholds from 0.5 to 0.95: the figure that is usually quoted.
    pub mean: f64,
    /// At an IoU of 0.5.
    pub at_50: f64,
    /// At an IoU of 0.75.
    pub at_75: f64,
}

/// Scores a detector against a file of COCO's labels, over the pictures that it is given.
///
/// For the usual figure, give the detector a [threshold](super::Detector::set_threshold) of 0.001.
#[derive(Debug)]
pub struct CocoScore {
    /// The labels of each picture, by its file's name.
    pictures: BTreeMap<String, Vec<Annotation>>,
    /// The category of each of the model's classes that has one.
    categories: BTreeMap<usize, u64>,
    boxes: BTreeMap<u64, Tally>,
    poses: BTreeMap<u64, Tally>,
    /// Whether any object had COCO's keypoints.
    has_poses: bool,
}

impl CocoScore {
    /// Reads a file such as `instances_val2017.json`, for a model with these `labels` and so many `classes`.
    ///
    /// Classes go to categories by name, and the rest by their place if most names agree on that. With
    /// no labels they go in order if they are as many, or else by the categories' ids.
    pub fn open(path: impl AsRef<Path>, labels: &Labels, classes: Option<usize>) -> Result<Self> {
        let path = path.as_ref();
        let bad = |reason| Error::File { path: path.to_owned(), expected: "COCO's labels", reason };
        let File { images, mut categories, annotations } = files::read_json(path, bad)?;
        categories.sort_by_key(|category| category.id);
        let highest = categories.last().map_or(0, |last| last.id as usize);
        let places: [fn(usize, &Category) -> usize; 2] = [|rank, _| rank, |_, it| it.id as usize];
        let agrees = |place: &fn(usize, &Category) -> usize| {
            let named = categories.iter().enumerate();
            2 * named.filter(|&(rank, it)| labels.find(&it.name) == Some(place(rank, it))).count()
                > categories.len()
        };
        // Lists of COCO's names differ in a few, such as "sofa" for "couch".
        let place = match classes {
            _ if !labels.is_empty() => places.into_iter().find(agrees),
            Some(count) if count == categories.len() => Some(places[0]),
            Some(count) if (highest + 1..=highest + 2).contains(&count) => Some(places[1]),
            _ => None,
        };
        let is_free = |&class: &usize| {
            labels.is_empty()
                || class < labels.len()
                    && categories.iter().all(|it| labels.find(&it.name) != Some(class))
        };
        let class = |(rank, it): (usize, &Category)| {
            labels.find(&it.name).or_else(|| place.map(|place| place(rank, it)).filter(is_free))
        };
        let ids = categories.iter().enumerate().filter_map(|it| Some((class(it)?, it.1.id)));
        let matched = BTreeMap::from_iter(ids);
        let unmatched =
            Vec::from_iter(categories.iter().filter(|it| !matched.values().any(|&id| id == it.id)));
        if matched.is_empty() {
            return invalid(
                "labels",
                format!("no class of the model has the name of a category in {}", path.display()),
            );
        } else if let Some(first) = unmatched.first() {
            log::warn!(
                "{} categories, such as {:?}, have no class of that name, and are not scored",
                unmatched.len(),
                first.name
            );
        }

        let mut by_id: BTreeMap<String, Vec<Annotation>> = BTreeMap::new();
        annotations
            .into_iter()
            .for_each(|it| by_id.entry(it.image_id.to_string()).or_default().push(it));
        let labelled =
            |it: Picture| (it.file_name, by_id.remove(&it.id.to_string()).unwrap_or_default());
        let (pictures, (boxes, poses)) =
            (images.into_iter().map(labelled).collect(), Default::default());
        Ok(CocoScore { pictures, categories: matched, boxes, poses, has_poses: false })
    }

    /// Adds the objects of the picture whose path ends in one of the file's names. It is `false`, and
    /// adds nothing, if there is no such picture or it has been added.
    pub fn add(&mut self, picture: impl AsRef<Path>, objects: &[Object]) -> bool {
        let parts = Vec::from_iter(picture.as_ref().iter().map(|part| part.to_string_lossy()));
        let mut names = (0..parts.len()).map(|first| parts[first..].join("/"));
        let Some(labels) = names.find_map(|name| self.pictures.remove(&name)) else { return false };
        let mut objects = Vec::from_iter(objects);
        objects.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        self.has_poses |= objects.iter().any(|object| object.keypoints.len() == SIGMAS.len());
        for &id in BTreeSet::from_iter(self.categories.values()) {
            let is_own = |it: &&Object| self.categories.get(&it.class) == Some(&id);
            let objects = Vec::from_iter(objects.iter().copied().filter(is_own).take(100));
            let labels = Vec::from_iter(labels.iter().filter(|label| label.category_id == id));
            self.boxes.entry(id).or_default().add(
                &objects,
                &labels,
                |it| it.iscrowd != 0,
                Annotation::box_similarity,
            );
            let (best, is_ignored) = (&objects[..objects.len().min(20)], |it: &Annotation| {
                it.iscrowd != 0 || !it.has_points()
            });
            self.poses.entry(id).or_default().add(
                best,
                &labels,
                is_ignored,
                Annotation::pose_similarity,
            );
        }
        true
    }

    /// The AP of the boxes, unless the pictures so far have no label.
    pub fn boxes(&self) -> Option<AveragePrecision> {
        average(&self.boxes)
    }

    /// That of the keypoints, if the labels and the objects both have COCO's 17.
    pub fn keypoints(&self) -> Option<AveragePrecision> {
        average(&self.poses).filter(|_| self.has_poses)
    }
}

fn average(tallies: &BTreeMap<u64, Tally>) -> Option<AveragePrecision> {
    let each =
        Vec::from_iter(tallies.values().filter(|tally| tally.labelled > 0).map(Tally::precisions));
    let at = |step: usize| {
        each.iter().map(|precisions| precisions[step]).sum::<f64>() / each.len() as f64
    };
    (!each.is_empty()).then(|| AveragePrecision {
        mean: (0..10).map(at).sum::<f64>() / 10.0,
        at_50: at(0),
        at_75: at(5),
    })
}
