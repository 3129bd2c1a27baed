//! How large tensors can get, and the operations that take ordinary values past FP16's range.
//!
//! A tensor of which nothing is known is taken to fit in FP16, and no more. So its square may
//! overflow, while the square of a sigmoid, or of the tensor times 1/1024, cannot.

use std::collections::HashMap;

use super::KeepReason;
use crate::DataType;
use crate::infer::Facts;
use crate::onnx::{Node, ops};

const MAX: f64 = 65504.0;

/// From this many terms on, a sum of values near 64 overflows.
const WIDE: f64 = 1024.0;

/// The least and the greatest value.
#[derive(Clone, Copy)]
struct Span(f64, f64);

const ANY: Span = Span(-MAX, MAX);

impl Span {
    fn of(values: impl IntoIterator<Item = f64>) -> Span {
        let points = values.into_iter().map(|value| Span(value, value));
        points.reduce(Span::join).unwrap_or(ANY)
    }

    fn join(self, other: Span) -> Span {
        Span(self.0.min(other.0), self.1.max(other.1))
    }

    fn magnitude(self) -> f64 {
        self.0.abs().max(self.1.abs())
    }

    /// For an operation whose extremes are at the corners.
    fn corners(self, other: Span, operation: fn(f64, f64) -> f64) -> Span {
        Span::of(
            [self.0, self.1].into_iter().flat_map(|a| [other.0, other.1].map(|b| operation(a, b))),
        )
    }
}

/// Why a node must compute in FP32.
pub(super) struct Hazard {
    pub reason: KeepReason,
    /// Whether its result may be out of range too, and not only its inner steps.
    pub escapes: bool,
}

pub(super) struct Bounds<'a> {
    facts: &'a Facts<'a>,
    spans: HashMap<&'a str, Span>,
    /// The tensor that each result of a `ReduceMax` is the maximum of.
    maxima: HashMap<&'a str, &'a str>,
}

impl<'a> Bounds<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        Bounds { facts, spans: HashMap::new(), maxima: HashMap::new() }
    }

    /// Takes the next node of the graph, and says what endangers it.
    pub fn visit(&mut self, node: &'a Node) -> Option<Hazard> {
        let Span(low, high) = self.result(node).unwrap_or(ANY);
        let span =
            if low <= high { Span(low.clamp(-MAX, MAX), high.clamp(-MAX, MAX)) } else { ANY };
        if let Some(output) = node.outputs.first() {
            self.spans.insert(output, span);
            if node.standard_op() == "ReduceMax" && node.int("keepdims") != Some(0) {
                self.maxima.extend(node.input(0).map(|input| (output.as_str(), input)));
            }
        }
        self.hazard(node)
    }

    fn input(&self, node: &Node, index: usize) -> Span {
        let Some(name) = node.input(index) else { return ANY };
        let constant = self.facts.get(name).floats().map(Span::of);
        constant.or(self.spans.get(name).copied()).unwrap_or(ANY)
    }

    fn result(&self, node: &Node) -> Option<Span> {
        let (x, y) = (self.input(node, 0), self.input(node, 1));
        let inputs = (0..node.inputs.len()).map(|index| self.input(node, index));
        let is_maximum = || self.maxima.get(node.input(1)?).map(|&of| Some(of) == node.input(0));
        Some(match node.standard_op() {
            "HardSigmoid" | "Sigmoid" | "Softmax" => Span(0.0, 1.0),
            "Cos" | "Erf" | "Sign" | "Sin" | "Softsign" | "Tanh" => Span(-1.0, 1.0),
            "LogSoftmax" => Span(-MAX, 0.0),
            "Abs" => Span(0.0, x.magnitude()),
            "Neg" => Span(-x.1, -x.0),
            "Relu" => Span(x.0.max(0.0), x.1.max(0.0)),
            "Exp" => Span(0.0, x.1.exp()),
            "Sqrt" => Span(0.0, x.magnitude().sqrt()),
            "Clip" => {
                let above = node.input(1).map_or(x, |_| x.corners(y, f64::max));
                node.input(2).map_or(above, |_| above.corners(self.input(node, 2), f64::min))
            }
            "Cast" => match self.facts.site(node).input(0).data_type {
                DataType::Bool => Span(0.0, 1.0),
                DataType::I8 | DataType::U8 => Span(-128.0, 255.0),
                _ => return None,
            },
            "Add" => x.corners(y, |a, b| a + b),
            "Sub" if is_maximum() == Some(true) => Span(x.0 - x.1, 0.0),
            "Sub" => x.corners(y, |a, b| a - b),
            "Mul" if node.input(0) == node.input(1) => Span(0.0, x.magnitude().powi(2)),
            "Mul" => x.corners(y, |a, b| a * b),
            "Div" if y.0 > 0.0 || y.1 < 0.0 => x.corners(y, |a, b| a / b),
            "Pow" if (y.0, y.1) == (2.0, 2.0) => Span(0.0, x.magnitude().powi(2)),
            "Max" => inputs.reduce(|a, b| a.corners(b, f64::max))?,
            "Min" => inputs.reduce(|a, b| a.corners(b, f64::min))?,
            "Concat" => inputs.reduce(Span::join)?,
            "AveragePool" | "GlobalAveragePool" | "Trilu" => x.join(Span(0.0, 0.0)),
            "GlobalMaxPool" | "MaxPool" | "ReduceMax" | "ReduceMean" | "ReduceMin" => x,
            op if ops::is_movement(op) && op != "Pad" => x,
            _ => return None,
        })
    }

    fn hazard(&self, node: &Node) -> Option<Hazard> {
        use KeepReason::{Exponential, Squares, WideReduction};
        let (x, y, op) = (self.input(node, 0), self.input(node, 1), node.standard_op());
        let (size, terms) = (x.magnitude(), || self.terms(node));
        let is_known = |index| self.facts.site(node).input(index).values.is_some();
        let (reason, reach, escapes) = match op {
            "Mul" if node.input(0) == node.input(1) => (Squares, size * size, true),
            "Pow" if is_known(1) => (Squares, size.powf(y.1.max(1.0)), true),
            "Pow" => (Exponential, size.powf(y.1.max(1.0)), true),
            "ReduceSumSquare" => (Squares, size * size * terms(), true),
            "ReduceL2" => (Squares, size * size * terms(), false),
            // The parser writes these out as squares and sums.
            "GlobalLpPool" | "LpNormalization" | "LpPool" if node.int("p") == Some(1) => {
                return None;
            }
            "GlobalLpPool" | "LpNormalization" | "LpPool" | "MeanVarianceNormalization" => {
                (Squares, size * size * WIDE, false)
            }
            "Exp" => (Exponential, x.1.exp(), true),
            "Cosh" | "Sinh" => (Exponential, size.exp(), true),
            "ReduceLogSumExp" => (Exponential, x.1.exp() * terms(), false),
            "ReduceProd" => (WideReduction, size.powf(terms()), true),
            "ReduceL1" | "ReduceSum" if terms() >= WIDE => (WideReduction, size * terms(), true),
            "ReduceLogSum" | "ReduceMean" if terms() >= WIDE => {
                (WideReduction, size * terms(), false)
            }
            _ => return None,
        };
        (reach > MAX).then_some(Hazard { reason, escapes })
    }

    /// How many elements go into each result of a reduction, which is infinite if it is not known.
    fn terms(&self, node: &Node) -> f64 {
        let site = self.facts.site(node);
        let (Ok(axes), Ok(shape)) = (site.axes(1), site.shape(0)) else { return f64::INFINITY };
        axes.into_iter().map(|axis| shape[axis].int().map_or(f64::INFINITY, |n| n as f64)).product()
    }
}
