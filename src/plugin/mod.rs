//! Plugins: layers whose code is not TensorRT's.
//!
//! TensorRT finds a plugin in one registry for the process, both when it builds and when it loads a
//! plan. Its ONNX parser looks there for each operation that it does not know.
//!
//! | plugins | get into the registry |
//! |---|---|
//! | NVIDIA's stock ones | when a model, a definition or a plan needs one |
//! | a library's | by [`TensorRt::load_plugins`](crate::TensorRt::load_plugins) |
//! | a Rust [`Plugin`] | by [`TensorRt::register_plugin`](crate::TensorRt::register_plugin) |
//!
//! `examples/plugin` writes one, with its kernel. TensorRT-RTX has no plugins.

#[cfg(feature = "model")]
pub(crate) mod build;
mod creator;
mod extent;
mod fields;
mod foreign;
mod object;
mod registry;
mod run;
mod stored;

use std::fmt;

pub use creator::creator;
pub use extent::Extent;
pub use fields::{FieldType, Fields};
pub(crate) use foreign::has_foreign;
use nvinfer_model::DataType;
pub(crate) use registry::explain_load;
pub use registry::{FieldInfo, Info};
pub use run::{Buffer, Layout, Run};

use crate::error::Error;

/// Why one of a [`Plugin`]'s methods failed. `?` makes one of any error, and `into` of a string.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A layer that is written in Rust.
///
/// A plugin is a function of its fields. A plan stores those, and loading it calls [`new`](Self::new)
/// again. It also stores the shapes, the types and the workspace that the plugin asked for, so raise
/// [`VERSION`](Self::VERSION) when one of those changes.
///
/// An error from a method fails the build, the load or the run that called it. A panic resumes there,
/// once TensorRT has returned; one in `drop` is logged.
pub trait Plugin: Sized + Send + Sync + 'static {
    /// Its name, which is also the operation of its ONNX nodes.
    const NAME: &str;
    /// An ONNX node chooses another than `"1"` by its attribute `plugin_version`.
    const VERSION: &str = "1";
    /// An ONNX node chooses another than `""` by its attribute `plugin_namespace`.
    const NAMESPACE: &str = "";
    /// The fields that it may be given. They are an ONNX node's attributes of these names, whose
    /// floats are `f32` and whose integers are `i32`.
    const FIELDS: &[(&str, FieldType)] = &[];

    /// What it keeps on the GPU.
    type Kernels: Send + Sync;

    /// Makes one for a layer.
    fn new(fields: &Fields) -> Result<Self, Failure>;

    /// How many inputs it takes.
    fn input_count(&self) -> usize {
        1
    }

    /// How many outputs it gives.
    fn output_count(&self) -> usize {
        1
    }

    /// The shape of the output `index`. The default is that of the first input.
    fn output_shape(&self, index: usize, inputs: &[Vec<Extent>]) -> Result<Vec<Extent>, Failure> {
        let _ = index;
        Ok(inputs[0].clone())
    }

    /// The type of the output `index`. The default is that of the first input. A builder that chooses
    /// precisions says `F32` here for every kind of float, and settles it by
    /// [`supports`](Self::supports).
    fn output_type(&self, index: usize, inputs: &[DataType]) -> DataType {
        let _ = index;
        inputs[0]
    }

    /// Whether it can run with these types: those of the inputs and then of the outputs, as far as
    /// the builder has chosen them. The default takes `F32` alone.
    fn supports(&self, types: &[DataType]) -> bool {
        types.iter().all(|&each| each == DataType::F32)
    }

    /// The bytes of scratch memory that a run needs for tensors that are at most this large.
    fn workspace(&self, inputs: &[Layout], outputs: &[Layout]) -> usize {
        let _ = (inputs, outputs);
        0
    }

    /// Called once, before the first run, with the GPU's context current. All of an engine's
    /// contexts share the result, which is dropped with the last of them and the engine.
    fn load(&self) -> Result<Self::Kernels, Failure>;

    /// Launches the work on the run's stream, and does not wait for it. Several threads may call
    /// this at once.
    ///
    /// What it launches is captured in a CUDA graph and replayed, so it is not called for each run.
    fn enqueue(&self, kernels: &Self::Kernels, run: &Run) -> Result<(), Failure>;
}

/// What the registry knows a plugin by. A `&str` is the name of one with version 1 and no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Id {
    /// Such as `EfficientNMS_TRT`.
    pub name: String,
    /// Any text, and most often `1`.
    pub version: String,
    /// Most often empty.
    pub namespace: String,
}

impl Id {
    /// An identity from its parts.
    pub fn new(
        name: impl Into<String>,
        version: impl Into<String>,
        namespace: impl Into<String>,
    ) -> Self {
        Id { name: name.into(), version: version.into(), namespace: namespace.into() }
    }

    /// That of a Rust plugin.
    pub fn of<P: Plugin>() -> Self {
        Id::new(P::NAME, P::VERSION, P::NAMESPACE)
    }

    pub(crate) fn error(&self, reason: impl Into<String>) -> Error {
        Error::Plugin { plugin: self.to_string(), reason: reason.into() }
    }
}

impl From<&str> for Id {
    fn from(name: &str) -> Self {
        Id::new(name, "1", "")
    }
}

impl From<&Id> for Id {
    fn from(id: &Id) -> Self {
        id.clone()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let between = if self.namespace.is_empty() { "" } else { "::" };
        write!(f, "{}{between}{} (version {})", self.namespace, self.name, self.version)
    }
}
