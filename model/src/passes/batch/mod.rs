//! Making the batch size dynamic.
//!
//! Shapes are inferred again with a symbol for the batch size, and each tensor that holds samples
//! is given the place where they lie. A node is accepted only by a rule which shows that it treats
//! them apart, so an operation that has no rule is refused.

mod probe;
mod repeat;
mod rules;
mod sequences;
mod sizes;

use std::collections::{HashMap, HashSet};

use super::editor::{Editor, names_of};
use super::interface::{declare_outputs, forget_shapes};
use super::order::prune;
use crate::infer::{Facts, Gap, Num, Rule, Site, Symbol};
use crate::names::Names;
use crate::onnx::{Graph, Node, ValueInfo, Weight, ops};
use crate::{DataType, Dim, Error, Model, Result, Target, TensorInfo};

const ACTION: &str = "make the batch size dynamic";

impl Model {
    /// Makes axis 0 of every input dynamic, so that a batch gives what its samples give one by one.
    ///
    /// Constants that spell out the old batch size are rewritten, and the opset is raised. If some
    /// node would mix samples, or cannot be shown not to, the error names it. Outputs that do not
    /// depend on the inputs' values keep their shapes.
    ///
    /// A model whose first input is already dynamic in axis 0 is changed only if it is fixed further
    /// in, so that a batch fails or loses its axis, and only if that can be mended.
    pub fn make_batch_dynamic(&mut self) -> Result<()> {
        match fixed_batch_size(&self.inputs())? {
            Some(size) => *self = self.batched(size)?,
            None => {
                let sizes = self.clone().edit(|proto| Ok(probe::sizes_inside(&mut proto.graph)))?;
                if let Some(mended) = sizes.into_iter().find_map(|size| self.batched(size).ok()) {
                    *self = mended;
                }
            }
        }
        Ok(())
    }

    /// Shows that no sample of a batch affects another, or names the node where one may. Each input
    /// and output must have the batch as its first axis.
    pub fn check_samples_apart(&self) -> Result<()> {
        // No constant of a model that is dynamic throughout is mistaken for this batch size.
        const UNUSED_SIZE: i64 = 1_000_003;
        let inputs = self.inputs();
        let batch = leading_axis(&inputs).map(Dim::fixed);
        let differs =
            |it: &&TensorInfo| leading_axis(std::slice::from_ref(it)).map(Dim::fixed) != batch;
        if let Some(input) = inputs.iter().find(differs) {
            let reason = format!("does not start with the batch: it is {input}");
            return Err(Error::Input { name: input.name().to_owned(), reason });
        }
        let size = match fixed_batch_size(&inputs)? {
            Some(size) => size,
            None => {
                let sizes = self.clone().edit(|proto| Ok(probe::sizes_inside(&mut proto.graph)))?;
                if sizes.into_iter().any(|size| self.batched(size).is_ok()) {
                    return Ok(());
                }
                UNUSED_SIZE
            }
        };
        self.batched(size).map(drop).map_err(|error| match error {
            Error::Node { node, operation, reason, .. } => {
                Error::Node { action: "keep the samples apart", node, operation, reason }
            }
            error => error,
        })
    }

    /// Tries the graph as it is, whose shapes then still follow its inputs. If that fails, it tries
    /// again with functions inlined and with all that is known at the old size folded.
    fn batched(&self, size: i64) -> Result<Model> {
        let mut model = self.clone();
        model.raise_opset()?;
        let inputs = model.inputs();
        let Err(error) = model.edit(|proto| rewrite(&mut proto.graph, size, &inputs)) else {
            return Ok(model);
        };
        let reaches_data = model.edit(|proto| {
            forget_shapes(&mut proto.graph);
            set_batch(&mut proto.graph, &inputs, &Dim::from(probe::AXIS));
            let reaches_data = probe::size_reaches_data(&proto.graph);
            set_batch(&mut proto.graph, &inputs, &Dim::Fixed(size as usize));
            Ok(reaches_data)
        })?;
        if reaches_data || model.lower(Target::ONNX).is_err() {
            return Err(error);
        }
        model.edit(|proto| rewrite(&mut proto.graph, size, &inputs))?;
        Ok(model)
    }
}

/// The first axis of the first input that has one.
fn leading_axis(inputs: &[TensorInfo]) -> Option<&Dim> {
    inputs.iter().find_map(|input| input.shape()?.first())
}

/// Gives `batch` to each input that had the batch axis as one of `inputs`, and gives their names.
fn set_batch(graph: &mut Graph, inputs: &[TensorInfo], batch: &Dim) -> Vec<String> {
    let old = leading_axis(inputs).and_then(Dim::fixed);
    let set = |(declared, input): (&mut ValueInfo, &TensorInfo)| {
        let (_, rest) = input.shape()?.split_first().filter(|(first, _)| first.fixed() == old)?;
        declared.set_shape(Some(&[std::slice::from_ref(batch), rest].concat()));
        Some(declared.name.clone())
    };
    graph.inputs.iter_mut().zip(inputs).filter_map(set).collect()
}

fn fixed_batch_size(inputs: &[TensorInfo]) -> Result<Option<i64>> {
    let mut size = None;
    for input in inputs {
        let reason = match (input.shape(), size) {
            (Some([]), _) => continue,
            (None | Some([Dim::Dynamic(_), ..]), None) => return Ok(None),
            (Some([Dim::Fixed(0), ..]), _) => "has a batch of no samples".to_owned(),
            (Some([Dim::Fixed(length), ..]), _) if size.is_none_or(|size| size == *length) => {
                size = Some(*length);
                continue;
            }
            (_, first) => format!(
                "does not start with the first input's batch size of {}: it is {input}",
                first.unwrap_or_default()
            ),
        };
        return Err(Error::Input { name: input.name().to_owned(), reason });
    }
    let none = || Error::InvalidGraph("no input has an axis that could be a batch".to_owned());
    size.map(|size| Some(size as i64)).ok_or_else(none)
}

/// `inputs` are those that the model had at first.
fn rewrite(graph: &mut Graph, size: i64, inputs: &[TensorInfo]) -> Result<()> {
    prune(graph);
    forget_shapes(graph);
    let mut taken = Names::default();
    for dim in inputs.iter().filter_map(|input| input.shape()?.get(1..)).flatten() {
        taken.reserve(&dim.to_string());
    }
    let was_dynamic = matches!(leading_axis(inputs), Some(Dim::Dynamic(_)));
    let axis_name = taken.fresh(match leading_axis(inputs) {
        Some(Dim::Dynamic(Some(name))) => name,
        _ => "batch",
    });
    let batched = set_batch(graph, inputs, &Dim::from(axis_name.as_str()));
    let source = batched.first().cloned().unwrap_or_default();
    let samples = batched.into_iter().map(|name| (name, Place::outermost(0))).collect();
    let outputs: HashSet<String> = graph.outputs.iter().map(|o| o.name.clone()).collect();
    let weights =
        graph.weights.iter().map(|weight| (weight.name.clone(), weight.clone())).collect();
    // The names of the other axes only help to find the samples, and TensorRT enforces them.
    let (facts, mut names) = (Facts::as_stated(graph), names_of(graph));
    let (mut editor, nodes) = Editor::new(graph, &mut names, None);
    editor.facts = facts;
    let symbol = editor.facts.symbol(Some(&axis_name));
    let (sizes, measured) = (HashSet::new(), None);
    let mut walk =
        Walk { editor, symbol, size, was_dynamic, weights, samples, sizes, source, measured };
    for node in nodes {
        let named = Node::new(&node.op, node.label(), &[], &[]);
        walk.visit(node, &outputs).map_err(|gap| match gap {
            Gap::Conflict(reason) => named.refusal(ACTION, reason),
            Gap::Unknown => {
                named.refusal(ACTION, "has a shape or an operand that is not known in advance")
            }
        })?;
    }
    drop(walk);
    prune(graph);
    let facts = Facts::as_stated(graph).with_nodes(graph);
    declare_outputs(graph, &facts);
    Ok(())
}

/// Where a tensor's samples lie. `axis` can be seen as three, `[outer, batch, inner]`.
#[derive(Clone, Debug)]
struct Place {
    axis: usize,
    outer: Num,
}

impl Place {
    fn outermost(axis: usize) -> Self {
        Self { axis, outer: 1.into() }
    }

    fn at(&self, axis: usize) -> Self {
        Self { axis, outer: self.outer.clone() }
    }
}

fn refuse<T>(reason: &str) -> Rule<T> {
    Err(Gap::Conflict(reason.to_owned()))
}

fn require(condition: bool, reason: &str) -> Rule<()> {
    if condition { Ok(()) } else { refuse(reason) }
}

const MIXES: &str = "works across the axis that holds the samples, so it would mix them";
const READS_SIZE: &str = "computes with the batch size, so its result would depend on it";

struct Walk<'a> {
    editor: Editor<'a>,
    /// The new batch size, and the old one.
    symbol: Symbol,
    size: i64,
    /// Whether the inputs were dynamic already, so that a node may mean what it says of the batch.
    was_dynamic: bool,
    weights: HashMap<String, Weight>,
    /// The tensors that hold samples.
    samples: HashMap<String, Place>,
    /// The small tensors, such as shapes, in whose values the batch size occurs. A tensor that is
    /// in neither collection is the same for every batch.
    sizes: HashSet<String>,
    /// An input, and its length along axis 0 once some node needs that.
    source: String,
    measured: Option<String>,
}

impl Walk<'_> {
    fn visit(&mut self, mut node: Node, graph_outputs: &HashSet<String>) -> Rule<()> {
        let reads = node.reads();
        let has_samples = reads.iter().any(|&name| self.samples.contains_key(name));
        let has_sizes = reads.iter().any(|&name| self.sizes.contains(name));
        let op = node.standard_op().to_owned();
        let place = match op.as_str() {
            _ if !has_samples && !has_sizes => None,
            "Shape" | "Size" => None,
            "ConstantOfShape" | "Expand" | "Tile" if !has_samples => Some(self.copies(&node)?),
            _ if !has_samples => None,
            _ => Some(self.apply_rule(&mut node)?),
        };
        let is_batch_first = node.int("layout") == Some(1);
        let outputs = node.outputs.clone().into_iter().enumerate().filter(|(_, o)| !o.is_empty());
        self.editor.push(node);
        for (index, name) in outputs.filter(|_| has_samples || has_sizes) {
            let is_output = graph_outputs.contains(&name);
            let fact = self.editor.facts.get(&name);
            let Some(place) = &place else {
                // Inference must have followed the batch size into every element that it reaches.
                let values = fact.values.as_ref().map_or_else(|| refuse(READS_SIZE), Ok)?;
                let followed = values.iter().all(|value| !matches!(value, Num::Unknown));
                require(
                    followed
                        || ops::is_movement(&op)
                        || op == "Cast" && fact.data_type == DataType::I64,
                    READS_SIZE,
                )?;
                if values.iter().any(|value| value.has(self.symbol)) {
                    require(!is_output, READS_SIZE)?;
                    self.sizes.insert(name);
                }
                continue;
            };
            // A recurrent layer's states lack the axis of time that its first output has.
            let is_state = index > 0 && ops::is_recurrent(&op) && !is_batch_first;
            let place = &place.at(place.axis - usize::from(is_state));
            // Inference knows nothing of the rules, and must agree with them.
            let mut dims = fact.shape.as_ref().ok_or(Gap::Unknown)?.iter().enumerate();
            let agrees = dims.len() > place.axis
                && dims.all(|(axis, dim)| dim.has(self.symbol) == (axis == place.axis));
            require(agrees, "does not keep the samples on an axis of their own")?;
            let leads = place.axis == 0 && place.outer.is(1);
            require(leads || !is_output, "gives an output whose samples are not along axis 0")?;
            self.samples.insert(name, place.clone());
        }
        Ok(())
    }

    fn site<'s>(&'s self, node: &'s Node) -> Site<'s> {
        self.editor.facts.site(node)
    }

    fn place(&self, node: &Node, input: usize) -> Option<Place> {
        self.samples.get(node.input(input)?).cloned()
    }

    /// A length as it was with the old batch size.
    fn old(&self, length: &Num) -> Num {
        length.substitute(self.symbol, self.size)
    }
}
