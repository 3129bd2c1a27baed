//! Lowering: turning a graph into what its target is known to read rightly.
//!
//! `table` lists the forms that some target lacks or misreads, each with the rule that replaces it.
//! `walk` goes through the nodes once. It inlines functions, folds constants, and looks each node
//! up in the table, as it does again for the nodes that a rule writes.

mod edges;
mod emit;
mod fold;
mod form;
mod inline;
mod int64;
mod quantization;
mod rules;
mod spelling;
mod table;
mod target;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::form::Refusal;
use self::target::Support;
pub use self::target::Target;
use self::walk::Walk;
use crate::onnx::{self, ModelProto, Node, OPSET, Opset, ValueInfo};
use crate::{DataType, Dim, Model, Result};

/// What [`Model::lower`] is to do. It converts from a [`Target`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Lowering {
    target: Target,
    plugins: BTreeSet<String>,
    keeps_weights: bool,
    least_opset: i64,
    /// The `Concat` nodes that become sums.
    summed: BTreeSet<String>,
    /// By input, the lengths that are the same in every run.
    lengths: BTreeMap<String, Vec<Option<usize>>>,
}

impl From<Target> for Lowering {
    fn from(target: Target) -> Self {
        let (plugins, summed, lengths) = Default::default();
        Self { target, plugins, keeps_weights: false, least_opset: 0, summed, lengths }
    }
}

impl Lowering {
    /// Names the plugins that the parser will find. A node of such an operation is left to its
    /// plugin, if it calls a function or would be refused.
    pub fn plugins(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.plugins.extend(names.into_iter().map(Into::into));
        self
    }

    /// Leaves the nodes that read floating-point weights unfolded, so that a refit finds those
    /// weights under their own names.
    pub fn keep_weights(mut self, keep: bool) -> Self {
        self.keeps_weights = keep;
        self
    }

    /// Makes each `Concat` node with one of these names the sum of its padded parts. A precision
    /// constraint holds for a sum, while TensorRT 8.5 may copy a concatenation's parts into FP16.
    pub fn sum_instead_of_joining(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.summed.extend(names);
        self
    }

    /// Promises that `input` has these lengths in every run, though the model may allow others. They
    /// are written into the model only if it cannot be lowered without.
    pub fn lengths(
        mut self,
        input: &str,
        lengths: impl IntoIterator<Item = Option<usize>>,
    ) -> Self {
        self.lengths.insert(input.to_owned(), lengths.into_iter().collect());
        self
    }

    /// Raises the result's opset to this one.
    pub(crate) fn least_opset(self, least_opset: i64) -> Self {
        Self { least_opset, ..self }
    }

    /// `inputs` with the promised lengths, if that fixes any dynamic axis.
    fn narrow(&self, inputs: &[ValueInfo]) -> Option<Vec<ValueInfo>> {
        let (mut inputs, mut is_changed) = (inputs.to_vec(), false);
        for input in &mut inputs {
            let Some((mut shape, lengths)) = input.shape().zip(self.lengths.get(&input.name))
            else {
                continue;
            };
            for (dim, length) in shape.iter_mut().zip(lengths) {
                if let (Dim::Dynamic(_), &Some(length)) = (&dim, length) {
                    (*dim, is_changed) = (Dim::Fixed(length), true);
                }
            }
            input.set_shape(Some(&shape));
        }
        is_changed.then_some(inputs)
    }
}

/// What [`Model::lower`] did that a user should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lowered {
    /// The versions that read the result. They are fewer than [`Target::ALL`] if the model has a
    /// type or an operation that some versions lack, and that nothing can replace.
    pub target: Target,
    /// A sentence for each change to a precision, an input or an output.
    pub notes: Vec<String>,
}

impl Model {
    /// Rewrites the model into the forms that `target` reads rightly, with the same results.
    ///
    /// Functions are inlined, and constants and fixed shapes are folded. A form that the target has
    /// stays as it is. If one that it lacks has no replacement, the error names the node, the
    /// reason and the first version that has it.
    ///
    /// ```
    /// use nvinfer_model::{DataType, GraphBuilder, Target};
    ///
    /// let mut graph = GraphBuilder::new();
    /// graph.set_opset("", 20);
    /// let x = graph.input("x", DataType::F32, [4]);
    /// let y = graph.op("Gelu", [x]);
    /// graph.output("y", y);
    /// let mut model = graph.finish()?;
    /// model.lower(Target::tensorrt(8, 5))?;
    /// assert!(model.operations().any(|(_, operation)| operation == "Erf"));
    /// # Ok::<(), nvinfer_model::Error>(())
    /// ```
    pub fn lower(&mut self, target: impl Into<Lowering>) -> Result<Lowered> {
        let (mut settings, mut model) = (target.into(), self.clone());
        let mut notes = Vec::new();
        model.raise_opset()?;
        // Which Q/DQ nodes stay is decided for the whole model, once all are in the standard form.
        let is_quantized = |node: &Node| node.op.contains("uantize") || node.op.starts_with('Q');
        if settings.target.is_parser() && model.proto.nodes().any(is_quantized) {
            notes = model.lower(Lowering { target: Target::ONNX, ..settings.clone() })?.notes;
        }
        let has_new_types = NEW_TYPES.iter().any(|&data_type| model.uses(data_type));
        loop {
            let mut attempt = model.clone();
            match attempt.edit(|proto| Ok(lower(proto, &settings, has_new_types)))? {
                Ok(mut more) => {
                    notes.append(&mut more);
                    *self = attempt;
                    return Ok(Lowered { target: settings.target, notes });
                }
                Err(refusal) => match settings.target.narrowed(refusal.support) {
                    Some(fewer) => {
                        settings.target = fewer;
                        notes.push(format!("only {fewer} can read the result: {refusal}"));
                    }
                    None => match settings.narrow(&model.proto.graph.inputs) {
                        Some(inputs) => Arc::make_mut(&mut model.proto).graph.inputs = inputs,
                        None => return Err(refusal.into_error(settings.target)),
                    },
                },
            }
        }
    }
}

/// Whether lowering may replace `node` for the CPU reference. `None` if the table does not say.
#[cfg(feature = "reference")]
pub(crate) fn is_replaced_on_cpu(node: &Node) -> Option<bool> {
    let operation = form::key(node)?;
    let forms = table::FORMS.iter().filter(|form| !Target::CPU.has(form.support));
    let mut own = forms.filter(|form| form.operations.split_whitespace().any(|it| it == operation));
    own.rfind(|form| form.description.is_empty()).map(|form| form.replace.is_some())
}

/// The types that only operations of recent opsets take.
const NEW_TYPES: [DataType; 5] =
    [DataType::BF16, DataType::F8E4M3, DataType::I4, DataType::F4E2M1, DataType::F8E8M0];

/// The first opset with `LayerNormalization`, of which onnxruntime's fused operations are made.
const LAYER_NORM_OPSET: i64 = 17;

fn lower(
    proto: &mut ModelProto,
    settings: &Lowering,
    has_new_types: bool,
) -> Result<Vec<String>, Box<Refusal>> {
    let (target, from) = (settings.target, onnx::standard_opset(&proto.opsets).unwrap_or(OPSET));
    let normalizes = proto.nodes().any(|node| node.op.ends_with("LayerNormalization"));
    let opset = match if normalizes { from.max(LAYER_NORM_OPSET) } else { from } {
        opset if has_new_types && target.has(Support::NEW_TYPES) => opset,
        opset => opset.min(target.newest_opset()),
    };
    let opset = opset.max(settings.least_opset);
    let source = std::mem::take(&mut proto.graph);
    let walk = Walk::new(settings, &source, &proto.functions, [from, opset]);
    let (graph, notes) = walk.run(source)?;
    proto.graph = graph;
    if !target.has(Support::INT64) {
        int64::clamp(&mut proto.graph)?;
    }

    proto.functions.clear();
    proto.training.clear();
    let used: BTreeSet<String> = proto.nodes().map(|node| node.domain.clone()).collect();
    proto.opsets.retain(|opset| !onnx::is_standard(&opset.domain) && used.contains(&opset.domain));
    proto.opsets.insert(0, Opset { version: opset, ..Opset::default() });
    // A plugin that only a function called has its domain listed in that function.
    for domain in used.into_iter().filter(|domain| !onnx::is_standard(domain)) {
        if proto.opsets.iter().all(|opset| opset.domain != domain) {
            proto.opsets.push(Opset { domain, version: 1, ..Opset::default() });
        }
    }
    if opset != from {
        proto.ir_version = onnx::ir_version_for(opset);
    }
    Ok(notes)
}
