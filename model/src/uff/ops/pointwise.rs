//! Operations on each element, which work in any layout.

use super::{Handover, Step, lengths, reshape};
use crate::uff::array::{Array, Elements, is_float, strides, walk};
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::node::required;
use crate::uff::size::{self, Size};
use crate::uff::{Checked, ensure};

const SELU_SCALE: f32 = 1.050_701;
const SELU_ALPHA: f32 = 1.673_263_2;

fn unknown<T>(function: &str) -> Checked<T> {
    Err(format!("its `func` {function:?} is unknown"))
}

/// Folds `function` over a constant, or has `emit` write it for a tensor.
fn each(
    out: &mut Emitter,
    x: &Operand,
    function: impl Fn(f32) -> f32,
    emit: impl FnOnce(&mut Emitter, &Flow) -> Checked<crate::Value>,
) -> Checked<Operand> {
    x.float_type()?;
    match x {
        Operand::Computed(flow) => Ok(flow.like(emit(out, flow)?)),
        Operand::Constant(array) => {
            out.budget.spend(&array.shape, array.data_type)?;
            let elements = array.floats()?.iter().map(|&x| function(x)).collect();
            Ok(Operand::Constant(array.with(&array.shape, elements)))
        }
    }
}

pub(super) fn unary_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    unary(out, step.function()?, &x)
}

pub(super) fn unary(out: &mut Emitter, function: &str, x: &Operand) -> Checked<Operand> {
    let (operation, fold): (&str, fn(f32) -> f32) = match function {
        "square" => return binary(out, "mul", x, x),
        "neg" | "abs" if !is_float(x.data_type()) => return signed_integers(out, function, x),
        "rsqrt" => {
            let root = out.aside("Sqrt", |out| unary(out, "sqrt", x))?;
            let emit = |out: &mut Emitter, x: &Flow| Ok(out.node("Reciprocal", [x.tensor]).add());
            return each(out, &root, f32::recip, emit);
        }
        "neg" => ("Neg", |x| -x),
        "abs" => ("Abs", f32::abs),
        "sqrt" => ("Sqrt", f32::sqrt),
        "exp" => ("Exp", f32::exp),
        "log" => ("Log", f32::ln),
        "sin" => ("Sin", f32::sin),
        "cos" => ("Cos", f32::cos),
        "tan" => ("Tan", f32::tan),
        "sinh" => ("Sinh", f32::sinh),
        "cosh" => ("Cosh", f32::cosh),
        "asin" => ("Asin", f32::asin),
        "acos" => ("Acos", f32::acos),
        "atan" => ("Atan", f32::atan),
        "asinh" => ("Asinh", f32::asinh),
        "acosh" => ("Acosh", f32::acosh),
        "atanh" => ("Atanh", f32::atanh),
        "ceil" => ("Ceil", f32::ceil),
        "floor" => ("Floor", f32::floor),
        "pow" => return Err("the converter wrote this power without its exponent".into()),
        _ => return unknown(function),
    };
    each(out, x, fold, |out, x| Ok(out.node(operation, [x.tensor]).add()))
}

fn signed_integers(out: &mut Emitter, function: &str, x: &Operand) -> Checked<Operand> {
    let zero = Operand::Constant(Array::new(x.data_type(), &[], Elements::Ints(vec![Size::of(0)])));
    match (x, function) {
        (Operand::Computed(flow), "abs") => Ok(flow.like(out.node("Abs", [flow.tensor]).add())),
        (_, "abs") => binary(out, "sub", &zero, x).and_then(|minus| binary(out, "max", x, &minus)),
        _ => binary(out, "sub", &zero, x),
    }
}

pub(super) fn activation(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let [x] = step.inputs()?;
    let (operation, fold): (&str, fn(f32) -> f32) = match step.function()? {
        "relu" => ("Relu", |x| x.max(0.0)),
        "relu6" => ("Clip", |x| x.clamp(0.0, 6.0)),
        "tanh" => ("Tanh", f32::tanh),
        "sigmoid" => ("Sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
        "elu" => ("Elu", |x| if x < 0.0 { x.exp_m1() } else { x }),
        "selu" => ("Selu", |x| SELU_SCALE * if x < 0.0 { SELU_ALPHA * x.exp_m1() } else { x }),
        "softsign" => ("Softsign", |x| x / (1.0 + x.abs())),
        "softplus" => ("Softplus", |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        other => return unknown(other),
    };
    each(out, &x, fold, |out, x| {
        let mut inputs = vec![x.tensor];
        if operation == "Clip" {
            for bound in [0.0, 6.0] {
                inputs.push(out.place(
                    &Operand::Constant(Array::scalar(bound)),
                    &[],
                    x.data_type,
                )?);
            }
        }
        Ok(out.node(operation, inputs).add())
    })
}

pub(super) fn leaky_relu(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let ([x], alpha) = (step.inputs()?, required("alpha", step.node.float("alpha"))?);
    let fold = |x| if x < 0.0 { alpha * x } else { x };
    each(out, &x, fold, |out, x| {
        Ok(out.node("LeakyRelu", [x.tensor]).attribute("alpha", alpha).add())
    })
}

pub(super) fn binary_node(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let operands = step.inputs::<2>()?;
    match step.received {
        Some(Handover::BiasAdded(slot)) => Ok(operands[slot].clone()),
        _ => binary(out, step.function()?, &operands[0], &operands[1]),
    }
}

/// The ONNX operation for a `Binary` function, and what it does to two floats.
pub(super) fn arithmetic(function: &str) -> Checked<(&'static str, Arithmetic)> {
    Ok(match function {
        "add" => ("Add", |a, b| a + b),
        "sub" => ("Sub", |a, b| a - b),
        "mul" => ("Mul", |a, b| a * b),
        "div" => ("Div", |a, b| a / b),
        "min" => ("Min", f32::min),
        "max" => ("Max", f32::max),
        "pow" => ("Pow", f32::powf),
        _ => return unknown(function),
    })
}

type Arithmetic = fn(f32, f32) -> f32;

pub(super) fn binary(
    out: &mut Emitter,
    function: &str,
    a: &Operand,
    b: &Operand,
) -> Checked<Operand> {
    let (operation, fold) = arithmetic(function)?;
    let types = [a, b].map(Operand::data_type);
    ensure!(is_float(types[0]) == is_float(types[1]), "it mixes {} and {}", types[0], types[1]);
    let shape = size::broadcast(&a.shape(), &b.shape())?;
    let rank = shape.len();

    // If one side must move, it is the smaller. Between equals, a layout that some layer asked
    // for is likelier to be wanted again than TensorFlow's own.
    let flows = [b, a].into_iter().filter_map(Operand::computed);
    let weight = |flow: &&Flow| (flow.shape == shape, flow.shape.len(), !flow.layout.is_sorted());
    let Some(lead) = flows.max_by_key(weight) else {
        let (Operand::Constant(a), Operand::Constant(b)) = (a, b) else { unreachable!() };
        return fold_binary(out, function, fold, [a, b], &lengths(&shape)?).map(Operand::Constant);
    };
    let added = rank - lead.shape.len();
    let layout: Vec<usize> =
        (0..added).chain(lead.layout.iter().map(|axis| axis + added)).collect();
    let mut inputs = Vec::new();
    for operand in [a, b] {
        inputs.push(if operand.rank() == 0 || layout.is_sorted() {
            out.place(operand, &size::identity(operand.rank()), lead.data_type)?
        } else {
            let front = size::identity(rank - operand.rank());
            let full = out.aside("Unsqueeze", |out| reshape::expand_dims(out, operand, &front))?;
            out.place(&full, &layout, lead.data_type)?
        });
    }
    Flow::new(out.node(operation, inputs).add(), lead.data_type, shape, layout)
        .map(Operand::Computed)
}

fn fold_binary(
    out: &mut Emitter,
    function: &str,
    fold: Arithmetic,
    [a, b]: [&Array; 2],
    shape: &[usize],
) -> Checked<Array> {
    out.budget.spend(shape, a.data_type)?;
    let offsets = |x: &Array| {
        let steps = [vec![0; shape.len() - x.shape.len()], strides(&x.shape)].concat();
        walk(shape, steps, 0)
    };
    let pairs = offsets(a).zip(offsets(b));
    let elements = if is_float(a.data_type) {
        let (a, b) = (a.floats()?, b.floats()?);
        pairs.map(|(i, j)| fold(a[i], b[j])).collect()
    } else {
        let (a, b) = (a.ints()?, b.ints()?);
        pairs.map(|(i, j)| a[i].apply(function, b[j])).collect::<Checked<_>>()?
    };
    Ok(Array::new(a.data_type, shape, elements))
}
