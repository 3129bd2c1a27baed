//! Which keypoints are linked.

use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, Result, invalid};
use crate::files;

/// The limbs and the face, among COCO's 17 points.
#[rustfmt::skip]
const COCO: [[usize; 2]; 19] = [
    [15, 13], [13, 11], [16, 14], [14, 12], [11, 12], [5, 11], [6, 12], [5, 6], [5, 7], [6, 8],
    [7, 9], [8, 10], [1, 2], [0, 1], [0, 2], [1, 3], [2, 4], [3, 5], [4, 6],
];

/// The keypoints of one kind of object, and the links between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Skeleton {
    label: Option<String>,
    pub(super) points: usize,
    links: Vec<[usize; 2]>,
}

#[derive(Deserialize)]
struct Topology {
    supercategory: Option<String>,
    keypoints: Vec<String>,
    skeleton: Vec<[usize; 2]>,
}

impl Skeleton {
    /// `links` are pairs of the `points`, counted from 0.
    pub fn new(points: usize, links: impl Into<Vec<[usize; 2]>>) -> Result<Self> {
        let links = links.into();
        match links.iter().find(|[from, to]| from.max(to) >= &points || from == to) {
            Some(link) => invalid("skeleton", format!("{link:?} is no pair of {points} points")),
            None => Ok(Skeleton { label: None, points, links }),
        }
    }

    /// Reads trt_pose's topology: JSON with `keypoints`, a `skeleton` of pairs that are counted from 1,
    /// and perhaps the object's name as `supercategory`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bad = |reason| Error::File { path: path.to_owned(), expected: "a topology", reason };
        let Topology { supercategory, keypoints, skeleton } = files::read_json(path, bad)?;
        let links =
            Vec::from_iter(skeleton.iter().map(|link| link.map(|point| point.wrapping_sub(1))));
        let wrong = |_| {
            bad(format!("each link must be two different numbers from 1 to {}", keypoints.len()))
        };
        Ok(Skeleton {
            label: supercategory,
            ..Skeleton::new(keypoints.len(), links).map_err(wrong)?
        })
    }

    pub(super) fn of_a_person(points: usize, links: Vec<[usize; 2]>) -> Self {
        Skeleton { label: Some("person".to_owned()), points, links }
    }

    /// trt_pose's: COCO's points and then the neck, which the shoulders and hips are linked to.
    pub(super) fn trt_pose_body() -> Self {
        let neck = [0, 5, 6, 11, 12].map(|point| [17, point]);
        Skeleton::of_a_person(18, [&COCO[..5], &COCO[8..], &neck].concat())
    }

    /// For a model that gives so many `points` with each box.
    pub(super) fn for_points(points: usize, given: Option<Skeleton>) -> Result<Self> {
        match given {
            Some(given) if given.points != points => invalid(
                "topology",
                format!("it has {} keypoints, and the model has {points}", given.points),
            ),
            Some(given) => Ok(given),
            None => Skeleton::new(points, if points == 17 { &COCO[..] } else { &[] }),
        }
    }

    pub(super) fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// The number of keypoints.
    pub fn point_count(&self) -> usize {
        self.points
    }

    /// The pairs of keypoints that are linked, counted from 0.
    pub fn links(&self) -> &[[usize; 2]] {
        &self.links
    }
}
