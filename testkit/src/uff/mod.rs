//! Small UFF files, each with the values that TensorFlow's definitions give for it.
//!
//! The files are laid out as NVIDIA's converter lays them out, so NVIDIA's own parser can read
//! them too. Nothing here shares code with the importer that it tests.

mod array;
mod cases;
mod file;
mod layers;
mod net;

pub use array::Array;
pub use cases::{cases, cases_with_batch};
pub use file::{DT_FLOAT16, DT_FLOAT32, DT_INT32, DT_INT64, Field, File};
pub use layers::{Padding, Window};
pub use net::{Net, Value};

/// A UFF file, what to feed it, and what must come out.
#[derive(Clone, Debug)]
pub struct Case {
    /// Unique among [`cases`], and usable as a file name.
    pub name: String,
    /// The file.
    pub bytes: Vec<u8>,
    /// Each input's name and FP32 data, in the graph's own layout and with the batch axis.
    pub inputs: Vec<(String, Array)>,
    /// Whether the graph's own layout is NCHW. Otherwise it is TensorFlow's usual NHWC.
    pub channels_first: bool,
    /// The node that `MarkOutput_0` reads.
    pub output: String,
    /// The output in the graph's own layout. Integer results are given as floats.
    pub expected: Array,
}
