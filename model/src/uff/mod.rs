//! UFF, the format in which TensorFlow models reached TensorRT until version 10.
//!
//! [`Model::uff`] and [`Model::open_with`] load a file. The types here serve the closures of
//! [`ImportOptions::uff_operation`].

// `format` decodes the file, `graph` orders its nodes, and `lower` takes each through its function
// in `ops`, which either folds it or writes ONNX nodes with `emit`.

mod array;
mod custom;
mod emit;
mod format;
mod graph;
mod hazards;
mod input;
mod lower;
mod node;
mod ops;
mod size;

use std::path::Path;

pub(crate) use self::custom::Registry;
pub use self::custom::{Node, Operand};
use self::format::Damage;
use self::graph::Index;
#[doc(hidden)]
pub use self::hazards::fatal_to_nvidias_parser;
use self::lower::Lowering;
pub use crate::caffe::Fault;
use crate::import::Source;
use crate::wire::WireError;
use crate::{Error, FileKind, ImportError, ImportOptions, Model, Result};

/// A result whose error is a reason, to which the caller adds the file and the node.
type Checked<T> = std::result::Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(format!($($reason)+));
        }
    };
}
use ensure;

impl Model {
    /// Loads a UFF file with the inputs and outputs that it declares. To choose others, or the
    /// inputs' layout, use [`open_with`](Self::open_with).
    pub fn uff(path: impl AsRef<Path>) -> Result<Self> {
        let source = Source::read(path.as_ref())?;
        if source.kind != FileKind::Uff {
            return Err(ImportError::wrong_file(&source.path, source.kind, "a UFF model").into());
        }
        import(&source, &ImportOptions::new())
    }
}

pub(crate) fn import(source: &Source, options: &ImportOptions) -> Result<Model> {
    let invalid = |reason: String| ImportError::invalid(&source.path, reason);
    let nodes = format::decode(&source.bytes).map_err(|damage| match damage {
        Damage::Truncated(missing) => source.damaged(WireError::Truncated { field: None, missing }),
        Damage::Invalid(reason) => invalid(reason),
    })?;
    let index = Index::new(&nodes).map_err(invalid)?;
    let outputs = outputs(&index, source, options)?;

    let refuse = |position: usize, problem: &str| -> Error {
        let message = format!("input {:?} {problem}", nodes[position].id);
        ImportError::option(&source.path, message).into()
    };
    let mut shapes = vec![None; nodes.len()];
    let mut fed: Vec<bool> = nodes.iter().map(|node| node.operation == "Input").collect();
    let inputs: Vec<usize> = (0..nodes.len()).filter(|&position| fed[position]).collect();
    for (name, shape) in &options.inputs {
        let position = index.find(name).ok_or_else(|| unknown("input", name, &index, &inputs))?;
        if shapes[position].replace(&shape[..]).is_some() {
            return Err(refuse(position, "is given twice"));
        }
        fed[position] = true;
    }

    let roots: Vec<usize> = outputs.iter().map(|&(_, position)| position).collect();
    let schedule = index.schedule(&roots, &fed).map_err(invalid)?;
    if let Some(&position) = roots.iter().find(|&&position| fed[position]) {
        return Err(refuse(position, "is also an output"));
    }
    let unused =
        |&position: &usize| shapes[position].is_some() && schedule.readers[position].is_empty();
    if let Some(position) = (0..nodes.len()).find(unused) {
        return Err(refuse(position, "is not used by any output"));
    }

    let registry = &options.uff_operations;
    let computed = schedule.order.iter().filter(|&&at| !fed[at]).map(|&at| &nodes[at]);
    let layers: Vec<(String, String)> = computed
        .filter(|node| registry.find(node).is_none() && ops::find(&node.operation).is_none())
        .map(|node| (node.id.to_string(), node.operation.to_string()))
        .collect();
    if !layers.is_empty() {
        return Err(ImportError::Unsupported { file: source.path.clone(), layers }.into());
    }
    let lowering = Lowering { nodes: &nodes, schedule, fed, shapes, outputs, options };
    lowering.run(source.bytes.len()).map_err(invalid)?.finish()
}

/// Each output's name, and the node that gives it.
fn outputs<'a>(
    index: &Index<'a>,
    source: &Source,
    options: &'a ImportOptions,
) -> Result<Vec<(&'a str, usize)>> {
    let defaults = || index.default_outputs();
    if options.outputs.is_empty() {
        let defaults = defaults().map_err(|reason| ImportError::invalid(&source.path, reason))?;
        return Ok(defaults.into_iter().map(|at| (&*index.nodes[at].id, at)).collect());
    }
    let find = |name: &'a String| match index.find(name) {
        Some(position) => Ok((name.as_str(), position)),
        None => Err(unknown("output", name, index, &defaults().unwrap_or_default())),
    };
    options.outputs.iter().map(find).collect()
}

/// Suggests the nodes whose names contain the one asked for, and then the `usual` ones.
fn unknown(kind: &'static str, name: &str, index: &Index, usual: &[usize]) -> Error {
    let wanted = name.to_lowercase();
    let similar = (0..index.nodes.len())
        .filter(|at| index.nodes[*at].id.to_lowercase().contains(&wanted) && !usual.contains(at));
    let known = similar.take(4).chain(usual.iter().copied().take(8));
    let known = known.map(|at| index.nodes[at].id.to_string()).collect();
    Error::UnknownName { kind, name: name.to_owned(), known }
}
