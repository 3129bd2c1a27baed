//! What an importer refuses before it allocates anything large. `docs/models.md` states these.

/// Protocol buffers cannot describe a longer message.
pub(crate) const MAX_FILE_BYTES: u64 = i32::MAX as u64;

/// The longest text definition. A thousand-layer ResNet takes under 1 MiB.
pub(crate) const MAX_TEXT_BYTES: usize = 32 << 20;

/// How deep messages may nest. Real files reach 4.
pub(crate) const MAX_NESTING: usize = 32;

/// The most layers or nodes in one file.
pub(crate) const MAX_LAYERS: usize = 200_000;

/// TensorRT's limit on a tensor's axes.
pub(crate) const MAX_RANK: usize = 8;

/// The most elements in one tensor, which is also the limit of Caffe and of TensorRT 8.
pub(crate) const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most bytes that an importer computes for one model, beyond those that the file holds.
/// A fuzzer gets less, since it would spend its time filling memory.
pub(crate) const MAX_GENERATED_BYTES: usize = if cfg!(fuzzing) { 4 << 20 } else { 1 << 30 };

/// The number of elements of `shape`, or the reason why no tensor may have it.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, String> {
    if shape.len() > MAX_RANK {
        return Err(format!("a shape of {} axes is over the limit of {MAX_RANK}", shape.len()));
    }
    if shape.contains(&0) {
        return Err(format!("the shape {} is empty", shape_text(shape)));
    }
    shape
        .iter()
        .try_fold(1_usize, |count, &dim| count.checked_mul(dim))
        .filter(|&count| count <= MAX_ELEMENTS)
        .ok_or_else(|| {
            format!("the shape {} is over the limit of {MAX_ELEMENTS} elements", shape_text(shape))
        })
}

/// A shape as the command line spells it: `1x3x224x224`.
pub(crate) fn shape_text<T: ToString>(shape: &[T]) -> String {
    if shape.is_empty() {
        return "() (a scalar)".into();
    }
    shape.iter().map(T::to_string).collect::<Vec<_>>().join("x")
}

/// What is left of [`MAX_GENERATED_BYTES`].
#[derive(Debug)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(MAX_GENERATED_BYTES)
    }

    /// Accounts for a tensor of four-byte elements that is about to be computed, and counts them.
    pub(crate) fn spend(&mut self, shape: &[usize]) -> Result<usize, String> {
        let count = element_count(shape)?;
        self.0 = self.0.checked_sub(count.saturating_mul(4)).ok_or_else(|| {
            format!(
                "a constant of shape {} would pass the limit of {} MiB of computed weights",
                shape_text(shape),
                MAX_GENERATED_BYTES >> 20
            )
        })?;
        Ok(count)
    }
}
