//! What a user can ask of an import.

use std::path::PathBuf;

use bytes::Bytes;

/// The layout in which a UFF model's inputs of four or more axes are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UffOrder {
    /// The graph's own, which for TensorFlow is usually NHWC.
    #[default]
    Native,
    /// Channels first, whatever the graph's own layout.
    Nchw,
}

/// Options for [`Model::open_with`](crate::Model::open_with). One that does not apply to the
/// file's format is refused, never ignored.
///
/// | `ImportOptions` | `trt` | effect |
/// |---|---|---|
/// | `weights(path)`, `weights_bytes(bytes)` | `--weights FILE` | The trained weights. |
/// | `input(name, shape)` | `--input NAME:1x3x224x224` | Sets or overrides an input's shape. |
/// | `output(name)` | `--output NAME` | Picks a blob as an output. Layers that no output needs are left out, and need not be supported. |
/// | `random_weights(seed)` | `--random-weights` | Makes up the weights that no file gives, scaled to keep activations near 1. For profiling. |
/// | `caffe_layer(type, closure)` | | Lowers a layer type of your own. |
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImportOptions {
    pub(crate) weights: Option<Weights>,
    pub(crate) inputs: Vec<(String, Vec<usize>)>,
    pub(crate) outputs: Vec<String>,
    pub(crate) random_weights: Option<u64>,
    pub(crate) caffe_layers: crate::caffe::CustomLayers,
    pub(crate) uff_order: Option<UffOrder>,
    pub(crate) uff_operations: crate::uff::Registry,
}

#[derive(Clone)]
pub(crate) enum Weights {
    File(PathBuf),
    Memory(Bytes),
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Memory(bytes) => write!(f, "{} bytes", bytes.len()),
        }
    }
}

impl ImportOptions {
    /// No options: the file is taken as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caffe: the `.caffemodel` that holds the trained weights.
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Self {
        self.weights = Some(Weights::File(path.into()));
        self
    }

    /// Caffe: the contents of a `.caffemodel`, in place of its path.
    pub fn weights_bytes(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.weights = Some(Weights::Memory(bytes.into().into()));
        self
    }

    /// Sets the shape of an input, with its batch axis. Call it once for each input to set.
    pub fn input(mut self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.inputs.push((name.into(), shape.into()));
        self
    }

    /// Makes a tensor an output, in place of the file's own. Call it once for each output. What
    /// no output depends on is left out, and need not be supported.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// Caffe: makes up, from `seed`, the weights that no file gives. They serve for profiling.
    pub fn random_weights(mut self, seed: u64) -> Self {
        self.random_weights = Some(seed);
        self
    }

    /// UFF: the layout of the inputs.
    pub fn uff_order(mut self, order: UffOrder) -> Self {
        self.uff_order = Some(order);
        self
    }

    /// The first option in use that only Caffe models take.
    pub(super) fn caffe_only(&self) -> Option<&'static str> {
        let used = [
            (self.weights.is_some(), "a weights file"),
            (self.random_weights.is_some(), "random weights"),
            (!self.caffe_layers.is_empty(), "custom Caffe layers"),
        ];
        used.into_iter().find_map(|(used, option)| used.then_some(option))
    }

    /// The first option in use that only UFF models take.
    pub(super) fn uff_only(&self) -> Option<&'static str> {
        let used = [
            (self.uff_order.is_some(), "a UFF input order"),
            (!self.uff_operations.is_empty(), "a UFF operation"),
        ];
        used.into_iter().find_map(|(used, option)| used.then_some(option))
    }

    /// What is wrong with the inputs and outputs, whatever the file.
    pub(super) fn check(&self) -> Result<(), String> {
        for (index, (name, shape)) in self.inputs.iter().enumerate() {
            super::limits::element_count(shape).map_err(|why| format!("input {name:?}: {why}"))?;
            if self.inputs[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("input {name:?} is given twice"));
            }
        }
        let mut outputs = self.outputs.iter().enumerate();
        match outputs.find(|&(index, name)| self.outputs[..index].contains(name)) {
            Some((_, name)) => Err(format!("output {name:?} is given twice")),
            None => Ok(()),
        }
    }
}
