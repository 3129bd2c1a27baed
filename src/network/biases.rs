//! Keeps TensorRT-RTX from losing a bias in layers that were added by hand.
//!
//! Version 1.6 compiles a product, its bias, a ReLU or a GELU, and a multiplication after that into
//! a kernel that leaves the bias out. With a maximum after the bias it fuses them correctly.
//!
//! A parsed model has its own guard, `Model::protect_biases`. Its layers count here only where the
//! pattern also has a layer that was added by hand.

use std::collections::{HashMap, HashSet};

use nvinfer_model::{DataType, Tensor, bf16, f16};
use nvinfer_sys::ITensor;

use super::{Binary, Layer, Network, Value};
use crate::error::Result;

/// The most layers between a GELU's input and its error function or `tanh`.
const GELU_STEPS: usize = 5;

/// A layer's part in that pattern.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Product,
    Addition,
    Multiplication,
    /// It may add, multiply or do both.
    Arithmetic,
    Relu,
    Gelu,
    /// The error function or `tanh`, from which a GELU can be written.
    Curve,
    /// The compiler looks through it when it fuses.
    Transparent,
    None,
}

/// The part of each layer that was added by hand, by its output.
pub(super) type Parts = HashMap<*mut ITensor, Part>;

struct Step<'n> {
    layer: Layer<'n>,
    inputs: Vec<Option<Value<'n>>>,
    part: Part,
    by_hand: bool,
}

struct Graph<'n> {
    steps: Vec<Step<'n>>,
    makers: HashMap<*mut ITensor, usize>,
    /// The step and the index of each input that reads a tensor.
    readers: HashMap<*mut ITensor, Vec<(usize, usize)>>,
}

impl<'n> Network<'n, '_> {
    /// Records the part of the layer that makes `value`, and gives `value` back.
    pub(super) fn playing(&self, part: Part, value: Value<'n>) -> Value<'n> {
        self.kept.borrow_mut().parts.insert(value.0.as_ptr(), part);
        value
    }

    /// Puts a maximum that changes nothing after each bias that would be lost.
    pub(super) fn protect_biases(&self) -> Result<()> {
        if !self.raw.trt.capabilities().compiles_at_run_time {
            return Ok(());
        }
        let (graph, mut done) = (self.graph()?, HashSet::new());
        for biased in graph.steps.iter().flat_map(|step| graph.at_risk(step)) {
            if !done.insert(biased.0.as_ptr()) {
                continue;
            }
            let shape = vec![1; biased.shape()?.len()];
            let lowest = match biased.data_type()? {
                DataType::F32 => Tensor::new(shape, vec![f32::MIN])?,
                DataType::F16 => Tensor::new(shape, vec![f16::MIN])?,
                DataType::BF16 => Tensor::new(shape, vec![bf16::MIN])?,
                _ => continue,
            };
            let guarded = self.binary(biased, Binary::Max, self.constant(lowest)?)?;
            for &(reader, index) in &graph.readers[&biased.0.as_ptr()] {
                self.attach(graph.steps[reader].layer.0, index, guarded)?;
            }
        }
        Ok(())
    }

    fn graph(&self) -> Result<Graph<'n>> {
        let (mut steps, mut makers) = (Vec::new(), HashMap::new());
        let mut readers = HashMap::<_, Vec<_>>::new();
        for (at, layer) in self.layers()?.into_iter().enumerate() {
            let (inputs, outputs) = (layer.inputs()?, layer.outputs()?);
            makers.extend(outputs.iter().map(|output| (output.0.as_ptr(), at)));
            for (index, input) in inputs.iter().enumerate() {
                let Some(input) = input else { continue };
                readers.entry(input.0.as_ptr()).or_default().push((at, index));
            }
            let parts = &self.kept.borrow().parts;
            let recorded = outputs.first().and_then(|output| parts.get(&output.0.as_ptr()));
            let part = recorded.copied().unwrap_or(by_kind(layer.kind()?));
            steps.push(Step { layer, inputs, part, by_hand: recorded.is_some() });
        }
        Ok(Graph { steps, makers, readers })
    }
}

/// The part that a layer may have, if only its kind is known.
fn by_kind(kind: &str) -> Part {
    match kind {
        "kCONVOLUTION" | "kEINSUM" | "kMATRIX_MULTIPLY" => Part::Product,
        "kELEMENTWISE" | "kSCALE" => Part::Arithmetic,
        "kPARAMETRIC_RELU" => Part::Multiplication,
        "kACTIVATION" => Part::Relu,
        "kCAST" | "kIDENTITY" | "kSHUFFLE" | "kSQUEEZE" | "kUNSQUEEZE" => Part::Transparent,
        _ => Part::None,
    }
}

impl<'n> Step<'n> {
    fn operands(&self) -> impl Iterator<Item = Value<'n>> {
        let count = if self.part == Part::Transparent { 1 } else { usize::MAX };
        self.inputs.iter().take(count).flatten().copied()
    }
}

impl<'n> Graph<'n> {
    fn maker(&self, value: Value<'n>) -> Option<&Step<'n>> {
        self.makers.get(&value.0.as_ptr()).map(|&at| &self.steps[at])
    }

    /// The inputs of the activations whose pattern ends at `step`.
    fn at_risk(&self, step: &Step<'n>) -> Vec<Value<'n>> {
        let mut found = Vec::new();
        match step.part {
            Part::Gelu => found.extend(step.operands().filter(|&x| self.is_biased(x, true))),
            Part::Multiplication | Part::Arithmetic => {
                let makers = step.operands().filter_map(|value| self.opaque_maker(value));
                for relu in makers.filter(|maker| maker.part == Part::Relu) {
                    let by_hand = step.by_hand || relu.by_hand;
                    found.extend(relu.operands().filter(|&x| self.is_biased(x, by_hand)));
                }
            }
            // A GELU that is written out reads its input on the way here, and again to multiply it.
            Part::Curve => {
                let mut values = Vec::from_iter(step.operands());
                for _ in 0..GELU_STEPS {
                    let makers = values.iter().filter_map(|&value| self.maker(value));
                    let arithmetic = [Part::Addition, Part::Multiplication, Part::Arithmetic];
                    let makers = makers.filter(|maker| arithmetic.contains(&maker.part));
                    values = makers.flat_map(Step::operands).collect();
                    found.extend(values.iter().filter(|&&x| {
                        self.readers[&x.0.as_ptr()].len() > 1 && self.is_biased(x, true)
                    }));
                }
            }
            _ => {}
        }
        found
    }

    /// The layer that makes `value`, behind any that are transparent.
    fn opaque_maker(&self, value: Value<'n>) -> Option<&Step<'n>> {
        std::iter::successors(self.maker(value), |step| self.maker(step.operands().next()?))
            .find(|step| step.part != Part::Transparent)
    }

    /// Whether `value` is a product and what is added to it. Unless `by_hand` holds already, one of
    /// those layers must have been added by hand.
    fn is_biased(&self, value: Value<'n>, by_hand: bool) -> bool {
        let (mut pending, mut seen) = (vec![(value, by_hand)], HashSet::new());
        while let Some((value, by_hand)) = pending.pop() {
            let Some(step) = self.opaque_maker(value) else { continue };
            let by_hand = by_hand || step.by_hand;
            match step.part {
                Part::Product if by_hand => return true,
                Part::Addition | Part::Arithmetic if seen.insert((value.0.as_ptr(), by_hand)) => {
                    pending.extend(step.operands().map(|operand| (operand, by_hand)));
                }
                _ => {}
            }
        }
        false
    }
}
