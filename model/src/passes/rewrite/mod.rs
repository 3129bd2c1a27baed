//! Rewrites: other ways to compute the same thing, which TensorRT runs faster or rounds less.

mod affine;
mod deconvolution;
pub mod ends;
mod long_sums;
mod lrn;
mod no_ops;
mod pooling;
mod sweep;

use std::fmt;
use std::str::FromStr;

use super::order::prune;
use crate::names::Names;
use crate::onnx::Graph;
use crate::{Error, Model, Result};

/// A kind of change that keeps a model's inputs, outputs and results, up to rounding. It parses
/// from, and prints as, its name in lower case with hyphens, such as `no-ops`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Rewrite {
    /// Drops the nodes that change nothing.
    NoOps,
    /// Folds BatchNorm, and factors and offsets for each channel, into the weights beside them.
    Affine,
    /// Writes a deconvolution with a stride of 4 or more as two matrix products if its kernel is
    /// separable, and else, if each output channel has one input channel, as a convolution and a
    /// depth-to-space. A crop after it is folded in.
    Deconvolution,
    /// Gives that second form to the deconvolutions that sum over input channels.
    DenseDeconvolution,
    /// Writes the window sum of an LRN as a 1x1 convolution, scaled so that FP16 cannot overflow.
    Lrn,
    /// Writes a 2x2 max pooling with a stride of 2 as the maximum of four slices. One that rounds
    /// its size up is rewritten only in a build, where the size can no longer change.
    Pooling,
    /// Takes the sums of long convolutions in parts, in a network so deep that FP16's rounding of
    /// them would pass 1e-2. It is for accuracy, and adds work.
    LongSums,
}

impl Rewrite {
    /// Every rewrite, in the order in which they are made.
    pub const ALL: &[Rewrite] = &[
        Self::NoOps,
        Self::Affine,
        Self::Deconvolution,
        Self::DenseDeconvolution,
        Self::Lrn,
        Self::Pooling,
        Self::LongSums,
    ];

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoOps => "no-ops",
            Self::Affine => "affine",
            Self::Deconvolution => "deconvolution",
            Self::DenseDeconvolution => "dense-deconvolution",
            Self::Lrn => "lrn",
            Self::Pooling => "pooling",
            Self::LongSums => "long-sums",
        }
    }
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Rewrite {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|rewrite| rewrite.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Self::ALL.iter().map(Self::to_string).collect();
            Error::UnknownName { kind: "rewrite", name: name.to_owned(), known }
        })
    }
}

/// One change that [`Model::rewrite`] made. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewritten {
    /// Its kind.
    pub rewrite: Rewrite,
    /// The node that was changed or dropped. Those in its place are named `node/Operation`.
    pub node: String,
    /// The other nodes whose work it now does.
    pub absorbed: Vec<String>,
    what: &'static str,
}

impl fmt::Display for Rewritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.node, self.what)?;
        match self.absorbed.join(", ") {
            none if none.is_empty() => Ok(()),
            absorbed => write!(f, ", with {absorbed} folded in"),
        }
    }
}

impl Model {
    /// Makes these kinds of rewrite wherever they apply in the main graph, and reports each change.
    /// The opset is raised first.
    pub fn rewrite(&mut self, rewrites: &[Rewrite]) -> Result<Vec<Rewritten>> {
        self.rewrite_with(rewrites, &[], false)
    }

    /// The same for the builder. The nodes named in `in_fp32` keep their long sums whole. With
    /// `sizes_are_final`, no input will be resized, so a pooling that rounds up can be rewritten.
    #[doc(hidden)]
    pub fn rewrite_with(
        &mut self,
        rewrites: &[Rewrite],
        in_fp32: &[String],
        sizes_are_final: bool,
    ) -> Result<Vec<Rewritten>> {
        let mut model = self.clone();
        model.raise_opset()?;
        let report = model.edit(|proto| {
            let (graph, mut report) = (&mut proto.graph, Vec::new());
            for rewrite in Rewrite::ALL.iter().filter(|rewrite| rewrites.contains(rewrite)) {
                prune(graph);
                name_nodes(graph);
                report.extend(match rewrite {
                    Rewrite::NoOps => no_ops::drop_all(graph),
                    Rewrite::Affine => {
                        let after = sweep::run(graph, affine::fold_following)?;
                        [after, sweep::run(graph, affine::fold_leading)?].concat()
                    }
                    Rewrite::Deconvolution => sweep::run(graph, deconvolution::rewrite)?,
                    Rewrite::DenseDeconvolution => sweep::run(graph, deconvolution::rewrite_dense)?,
                    Rewrite::Lrn => sweep::run(graph, lrn::rewrite)?,
                    // TensorRT moves Q/DQ nodes across a pooling, and not across a maximum.
                    Rewrite::Pooling if self.is_quantized() => Vec::new(),
                    Rewrite::Pooling => sweep::run(graph, |view, index, patch| {
                        pooling::rewrite(view, index, patch, sizes_are_final)
                    })?,
                    Rewrite::LongSums if long_sums::are_too_long(graph) => {
                        sweep::run(graph, |view, index, patch| {
                            match in_fp32.contains(&view.nodes[index].name) {
                                true => Ok(None),
                                false => long_sums::split(view, index, patch),
                            }
                        })?
                    }
                    Rewrite::LongSums => Vec::new(),
                });
            }
            Ok(report)
        })?;
        *self = model;
        Ok(report)
    }
}

/// An unnamed node is known by its output, which a rewrite may change, so that becomes its name.
fn name_nodes(graph: &mut Graph) {
    let mut names = Names::default();
    for node in &graph.nodes {
        names.reserve(&node.name);
    }
    for node in graph.nodes.iter_mut().filter(|node| node.name.is_empty()) {
        node.name = names.fresh(node.label());
    }
}
