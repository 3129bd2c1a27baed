//! The task of a detector that gives boxes: thresholds, NMS or clustering, keypoints and masks.

mod gpu;
pub(super) mod layout;
#[cfg(feature = "reference")]
mod twin;

use layout::Layout;

use super::options::Options;
use super::{Decoding, DetectorConfig, Keypoint, Mask, Object};
use crate::error::{Result, invalid};
#[cfg(feature = "reference")]
use crate::image::{frame::Pixels, sampling::Sampling};
use crate::vision::gpu::Batch;
use crate::vision::pipeline::{Answer, Pipeline, Task};

/// What becomes of candidates that overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub(super) enum Merging {
    KeepAll,
    /// NMS.
    Suppress,
    /// jetson-inference's: in the tensor's order, a box grows to take in those that mostly overlap it.
    Cluster,
    /// The same for all that touch it, whose scores it ignores.
    JoinTouching,
}

impl Merging {
    pub fn grows(self) -> bool {
        matches!(self, Merging::Cluster | Merging::JoinTouching)
    }
}

/// The words before an answer's rows: their count, and whether a class was no integer.
const HEADER: usize = 2;
/// The words of a row before its keypoints: four sides, the score and the class.
const ROW: usize = 6;
/// How many clusters the kernel keeps, at least, before the host picks the best.
const MIN_CLUSTERS: usize = 1000;

/// Its answer is the header, room for `limit` rows, and then for as many masks.
pub(super) struct Boxes {
    layout: Layout,
    /// The input's width and height.
    size: [usize; 2],
    stated_classes: Option<usize>,
    options: Options,
    /// The user's limit on objects. `options.limit` is the kernel's, which may be higher.
    most: usize,
    kernels: Option<gpu::Kernels>,
}

impl Boxes {
    pub fn new(config: &DetectorConfig, pipeline: &Pipeline) -> Result<Self> {
        let (recipe, outputs) = pipeline.ends();
        let size = recipe.input.planes.size();
        let layout = Layout::new(config, outputs, size)?;
        let kernels = pipeline
            .device()
            .map(|device| gpu::Kernels::new(device, &layout, pipeline.max_batch_size()));
        let options = Options::from(config.defaults());
        Ok(Boxes {
            kernels: kernels.transpose()?,
            layout,
            size,
            stated_classes: config.classes,
            most: options.limit,
            options,
        })
    }

    pub fn class_count(&self) -> Option<usize> {
        self.layout.labels.map_or(Some(self.layout.classes), |_| self.stated_classes)
    }

    pub fn point_count(&self) -> usize {
        self.layout.points[0]
    }

    fn row_words(&self) -> usize {
        ROW + self.layout.points[0] * self.layout.points[1]
    }

    fn mask_words(&self) -> usize {
        self.layout.prototypes.map_or(0, |_| self.size[0].div_ceil(32) * self.size[1])
    }

    fn masks_start(&self) -> usize {
        HEADER + self.options.limit * self.row_words()
    }

    /// An even number, so that the answers of a batch have no gaps.
    fn answer_words(&self, limit: usize) -> usize {
        (HEADER + limit * (self.row_words() + self.mask_words())).next_multiple_of(2)
    }
}

impl Task for Boxes {
    fn is_sparse(&self) -> bool {
        true
    }

    fn answer_bytes(&self, _: [usize; 2]) -> usize {
        size_of::<u32>() * self.answer_words(self.options.limit)
    }

    unsafe fn on_gpu(&self, batch: &Batch) -> Result<()> {
        // SAFETY: the kernels were made for this layout and these options, and the caller keeps the rest.
        unsafe { self.kernels.as_ref().expect("an engine has a device").enqueue(self, batch) }
    }

    #[cfg(feature = "reference")]
    fn on_cpu(&self, outputs: &[Vec<f32>], _: Pixels, _: &Sampling, answer: &mut [u8]) {
        twin::decode(self, outputs, bytemuck::cast_slice_mut(answer));
    }
}

impl Decoding for Boxes {
    fn configure(&mut self, options: &Options) -> Result<()> {
        // Clusters form in the tensor's order, not by score, so the best may come last.
        let (most, room) = (options.limit, if options.merging.grows() { MIN_CLUSTERS } else { 0 });
        let options = &Options { limit: most.max(room), ..options.clone() };
        if i32::try_from(size_of::<u32>() * self.answer_words(options.limit)).is_err() {
            return invalid("max_objects", format!("{} such masks take over 2 GiB", options.limit));
        }
        self.kernels.as_mut().map_or(Ok(()), |kernels| kernels.configure(options))?;
        (self.options, self.most) = (options.clone(), most);
        Ok(())
    }

    fn read(&self, answer: Answer) -> Result<Vec<Object>> {
        let words: &[u32] = bytemuck::cast_slice(answer.bytes);
        let rows = words[HEADER..].chunks(self.row_words()).take(words[0] as usize);
        let is_unknown =
            |row: &[u32]| self.class_count().is_some_and(|count| row[5] as usize >= count);
        if words[1] != 0 || rows.clone().any(is_unknown) {
            return invalid(
                "family",
                "where this family has a box's class, the model gives no class",
            );
        }
        let object = |(index, row): (usize, &[u32])| {
            let values: &[f32] = bytemuck::cast_slice(row);
            let mut object = Object::new(row[5] as usize, values[4], *values.first_chunk()?);
            let point = |it: &[f32]| Keypoint {
                x: it[0],
                y: it[1],
                confidence: it.get(2).map_or(1.0, |it| *it),
            };
            object.keypoints =
                values[ROW..].chunks(self.layout.points[1].max(1)).map(point).collect();
            if self.layout.prototypes.is_some() {
                let bits = &words[self.masks_start() + index * self.mask_words()..];
                object.mask = Some(Mask::cut(bits, self.size, object.bounds, answer.mapping)?);
            }
            Some(object)
        };
        let mut objects = Vec::from_iter(rows.enumerate().filter_map(object));
        if objects.len() > self.most {
            objects.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
            objects.truncate(self.most);
        }
        Ok(objects)
    }
}
