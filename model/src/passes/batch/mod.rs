//! Making the batch size dynamic.
//!
//! Shapes are inferred again with a symbol for the batch size, and each tensor that holds samples
//! is given the place where they lie. A node is accepted only by a rule which shows that it treats
//! them apart, so an operation that has no rule is refused.

mod rules;
mod sizes;

use std::collections::{HashMap, HashSet};

use super::editor::{Editor, names_of};
use super::interface::{declare_outputs, forget_shapes};
use super::order::prune;
use crate::infer::{Gap, Num, Rule, Site, Symbol};
use crate::names::Names;
use crate::onnx::{Graph, Node, ops};
use crate::{DataType, Dim, Error, Model, Result, TensorInfo};

const ACTION: &str = "make the batch size dynamic";

impl Model {
    /// Makes axis 0 of every input dynamic, so that a batch gives what its samples give one by one.
    ///
    /// Constants that spell out the old batch size are rewritten, and the opset is raised. If some
    /// node would mix samples, or cannot be shown not to, the error names it. Outputs that do not
    /// depend on the inputs' values keep their shapes. A model whose first input is already
    /// dynamic in axis 0 is left alone.
    pub fn make_batch_dynamic(&mut self) -> Result<()> {
        let Some(size) = fixed_batch_size(&self.inputs())? else { return Ok(()) };
        let mut model = self.clone();
        model.raise_opset()?;
        model.edit(|proto| rewrite(&mut proto.graph, size))?;
        *self = model;
        Ok(())
    }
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

fn rewrite(graph: &mut Graph, size: i64) -> Result<()> {
    prune(graph);
    forget_shapes(graph);
    let mut taken = Names::default();
    for dim in graph.inputs.iter().flat_map(|input| input.shape()).flatten() {
        taken.reserve(&dim.to_string());
    }
    let axis_name = taken.fresh("batch");
    let (mut samples, mut source) = (HashMap::new(), None);
    for input in &mut graph.inputs {
        if let Some(mut shape) = input.shape().filter(|shape| !shape.is_empty()) {
            shape[0] = Dim::from(axis_name.as_str());
            input.set_shape(Some(&shape));
            samples.insert(input.name.clone(), Place::outermost(0));
            source.get_or_insert(input.name.clone());
        }
    }
    let outputs: HashSet<String> = graph.outputs.iter().map(|o| o.name.clone()).collect();
    let mut names = names_of(graph);
    let (editor, nodes) = Editor::new(graph, &mut names, None);
    let symbol = editor.facts.symbol(Some(&axis_name));
    let source = source.unwrap_or_default();
    let sizes = HashSet::new();
    let mut walk = Walk { editor, symbol, size, samples, sizes, source, measured: None };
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
    let facts = crate::infer::Facts::of(graph, None);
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
        let outputs: Vec<String> = node.outputs.iter().filter(|o| !o.is_empty()).cloned().collect();
        self.editor.push(node);
        for name in outputs.into_iter().filter(|_| has_samples || has_sizes) {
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
