//! The task of trt_pose and OpenPose: joints from heat maps, and a score for each possible limb.

mod gpu;
mod group;
#[cfg(feature = "reference")]
mod twin;

use super::boxes::Merging;
use super::options::Options;
use super::{Decoding, DetectorConfig, Family, Object, Skeleton};
use crate::error::{Result, invalid};
#[cfg(feature = "reference")]
use crate::image::{frame::Pixels, sampling::Sampling};
use crate::vision::gpu::Batch;
use crate::vision::network::refuse;
use crate::vision::pipeline::{Answer, Pipeline, Task};

const MOST_PEAKS: usize = 100;
/// The words of one part's peaks: their count, and then x, y and score for each.
const PART_WORDS: usize = 1 + 3 * MOST_PEAKS;
/// The words of one link's scores. Those in use have no gaps.
const LINK_WORDS: usize = MOST_PEAKS * MOST_PEAKS;

/// OpenPose's links: two parts, and the x channel of the field between them, which y follows.
#[rustfmt::skip]
const OPENPOSE_COCO: [[usize; 3]; 19] = [
    [1, 2, 12], [1, 5, 20], [2, 3, 14], [3, 4, 16], [5, 6, 22], [6, 7, 24], [1, 8, 0], [8, 9, 2],
    [9, 10, 4], [1, 11, 6], [11, 12, 8], [12, 13, 10], [1, 0, 28], [0, 14, 30], [14, 16, 34],
    [0, 15, 32], [15, 17, 36], [2, 16, 18], [5, 17, 26],
];
#[rustfmt::skip]
const OPENPOSE_BODY_25: [[usize; 3]; 26] = [
    [1, 8, 0], [1, 2, 14], [1, 5, 22], [2, 3, 16], [3, 4, 18], [5, 6, 24], [6, 7, 26], [8, 9, 6],
    [9, 10, 2], [10, 11, 4], [8, 12, 8], [12, 13, 10], [13, 14, 12], [1, 0, 30], [0, 15, 32],
    [15, 17, 36], [0, 16, 34], [16, 18, 38], [2, 17, 20], [5, 18, 28], [14, 19, 40], [19, 20, 42],
    [14, 21, 44], [11, 22, 46], [22, 23, 48], [11, 24, 50],
];

/// Its answer has each part's peaks, and then each link's scores. The heat maps are in the first
/// output, and the fields in the last.
pub(super) struct Limbs {
    pub skeleton: Skeleton,
    /// Two parts, and the x and y channels of the field between them.
    links: Vec<[usize; 4]>,
    is_openpose: bool,
    /// The width and the height of the maps, of the grid that they are searched on, and of the input.
    size: [usize; 2],
    enlarged: [usize; 2],
    input: [usize; 2],
    threshold: f32,
    limit: usize,
    kernels: Option<gpu::Kernels>,
}

impl Limbs {
    pub fn new(config: &DetectorConfig, pipeline: &Pipeline) -> Result<Self> {
        let ((recipe, outputs), is_openpose) = (pipeline.ends(), config.family == Family::OpenPose);
        outputs.iter().try_for_each(|output| output.floats().map(drop))?;
        let axes = Vec::from_iter(outputs.iter().map(|output| &*output.axes));
        let (skeleton, links, size): (_, Vec<[usize; 4]>, _) = match *axes {
            [&[channels @ (57 | 78), height @ (4..), width @ (4..)]] if is_openpose => {
                let (parts, links) = if channels == 57 {
                    (18, &OPENPOSE_COCO[..])
                } else {
                    (25, &OPENPOSE_BODY_25[..])
                };
                // Those from a shoulder to an ear help to group, and are not drawn.
                let drawn = links.iter().filter(|[from, to, _]| ![2, 5].contains(from) || to < &16);
                let own =
                    Skeleton::of_a_person(parts, drawn.map(|&[from, to, _]| [from, to]).collect());
                let skeleton = Skeleton::for_points(parts, config.skeleton.clone().or(Some(own)))?;
                let links =
                    links.iter().map(|&[from, to, x]| [from, to, parts + 1 + x, parts + 2 + x]);
                (skeleton, links.collect(), [width, height])
            }
            [&[parts, height @ (3..), width @ (3..)], &[fields, ref rest @ ..]]
                if !is_openpose && *rest == [height, width] =>
            {
                let skeleton = config.skeleton.clone().unwrap_or_else(Skeleton::trt_pose_body);
                if (skeleton.points, 2 * skeleton.links().len()) != (parts, fields) {
                    let reason = format!(
                        "the model needs one of {parts} keypoints and {} links",
                        fields / 2
                    );
                    return invalid("topology", reason);
                }
                let links = skeleton.links().iter().enumerate();
                let links = links
                    .map(|(index, &[from, to])| [from, to, 2 * index + 1, 2 * index])
                    .collect();
                (skeleton, links, [width, height])
            }
            _ => {
                let given =
                    Vec::from_iter(outputs.iter().map(|it| it.info.to_string())).join(" and ");
                return refuse(format!(
                    "{given} is not what {} gives; is the input's size right?",
                    config.family
                ));
            }
        };
        let (input, frames) = (recipe.input.planes.size(), pipeline.max_batch_size());
        let kernels = pipeline
            .device()
            .map(|device| gpu::Kernels::new(device, &links, frames * skeleton.points));
        Ok(Limbs {
            enlarged: if is_openpose { input } else { size },
            kernels: kernels.transpose()?,
            threshold: 0.0,
            limit: 0,
            skeleton,
            links,
            is_openpose,
            size,
            input,
        })
    }

    /// An even number, so that the answers of a batch have no gaps.
    fn answer_words(&self) -> usize {
        (self.skeleton.points * PART_WORDS + self.links.len() * LINK_WORDS).next_multiple_of(2)
    }

    /// The peaks of `part` in an answer.
    fn peaks(answer: &[u32], part: usize) -> &[[f32; 3]] {
        let words = &answer[part * PART_WORDS..];
        bytemuck::cast_slice(&words[1..][..3 * words[0] as usize])
    }
}

impl Task for Limbs {
    fn is_sparse(&self) -> bool {
        true
    }

    fn answer_bytes(&self, _: [usize; 2]) -> usize {
        size_of::<u32>() * self.answer_words()
    }

    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()> {
        // SAFETY: the kernels were made for these links, and the caller keeps the rest.
        unsafe { self.kernels.as_ref().expect("an engine has a device").enqueue(self, batch) }
    }

    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], _: Pixels, _: &Sampling, answer: &mut [u8]) {
        twin::decode(self, outputs, bytemuck::cast_slice_mut(answer));
    }
}

impl Decoding for Limbs {
    fn configure(&mut self, options: &Options) -> Result<()> {
        if options.merging != Merging::KeepAll {
            return invalid("overlap", "this model groups joints, and has no boxes to compare");
        }
        (self.threshold, self.limit) = (options.threshold(0), options.limit);
        Ok(())
    }

    fn read(&self, answer: Answer) -> Result<Vec<Object>> {
        Ok(group::objects(self, bytemuck::cast_slice(answer.bytes)))
    }
}
