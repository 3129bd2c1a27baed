//! Arithmetic. Floats are computed in `f64` and integers in `i64`, and then given their type.

use super::{along, broadcast, broadcast_strides, offsets, strides};
use crate::infer::Site;
use crate::onnx::{Node, ops};
use crate::{DataType, Element, Tensor};

pub(super) fn evaluate(
    site: Site,
    inputs: &[Option<Tensor>],
    data_type: DataType,
    shape: &[usize],
) -> Option<Tensor> {
    let result = match inputs.first()?.as_ref()?.data_type() {
        DataType::U64 => return None,
        float if float.is_float() => compute::<f64>(site, inputs, shape)?,
        _ => compute::<i64>(site, inputs, shape)?,
    };
    result.rounded(data_type)
}

fn compute<T: Number>(site: Site, inputs: &[Option<Tensor>], shape: &[usize]) -> Option<Tensor> {
    let (node, op, first) = (site.node, site.node.standard_op(), inputs[0].as_ref()?);
    let scalar = |index: usize| T::of(inputs.get(index)?.as_ref()?)?.pop();
    let count: usize = shape.iter().product();
    let values = match op {
        "Range" => {
            let (add, multiply) = (T::binary("Add", node)?, T::binary("Mul", node)?);
            let (start, step) = (scalar(0)?, scalar(2)?);
            (0..count).map(|i| add(start, multiply(T::count(i), step)?)).collect::<Option<_>>()?
        }
        "Clip" => {
            let mut values = T::of(first)?;
            for (bound, op) in [(scalar(1), "Max"), (scalar(2), "Min")] {
                let (limit, Some(bound)) = (T::binary(op, node)?, bound) else { continue };
                values = values.into_iter().map(|x| limit(x, bound)).collect::<Option<_>>()?;
            }
            values
        }
        "CumSum"
            if ["exclusive", "reverse"].iter().all(|flag| node.int(flag).unwrap_or(0) == 0) =>
        {
            let (axis, add) = (*site.axes(1).ok()?.first()?, T::binary("Add", node)?);
            let (mut values, step) = (T::of(first)?, strides(shape)[axis] as usize);
            for (at, _) in along(shape, axis).enumerate().filter(|&(_, index)| index > 0) {
                values[at] = add(values[at], values[at - step])?;
            }
            values
        }
        "ReduceMax" | "ReduceMin" | "ReduceProd" | "ReduceSum" => {
            let combine = T::binary(&op["Reduce".len()..], node)?;
            let mut kept = first.shape().to_vec();
            site.axes(1).ok()?.into_iter().for_each(|axis| kept[axis] = 1);
            let places = offsets(first.shape(), 0, broadcast_strides(&kept, kept.len())?);
            let mut totals = vec![None; count];
            for (at, x) in places.zip(T::of(first)?) {
                totals[at] = Some(totals[at].map_or(Some(x), |total| combine(total, x))?);
            }
            totals.into_iter().collect::<Option<_>>()?
        }
        _ if ops::is_unary(op) => {
            let function = T::unary(op)?;
            T::of(first)?.into_iter().map(function).collect()
        }
        _ => {
            let (combine, own) = (T::binary(op, node)?, T::of(first)?);
            let mut values: Vec<T> = broadcast(first, shape)?.map(|at| own[at]).collect();
            for other in &inputs[1..] {
                let other = other.as_ref()?;
                let operands = T::of(other)?;
                for (value, at) in values.iter_mut().zip(broadcast(other, shape)?) {
                    *value = combine(*value, operands[at])?;
                }
            }
            values
        }
    };
    Tensor::new(shape, values).ok()
}

/// It gives `None` where the result is not defined.
type Binary<T> = fn(T, T) -> Option<T>;

trait Number: Element + PartialOrd + From<bool> {
    fn of(tensor: &Tensor) -> Option<Vec<Self>>;
    fn count(count: usize) -> Self;
    fn unary(op: &str) -> Option<fn(Self) -> Self>;
    fn arithmetic(op: &str, node: &Node) -> Option<Binary<Self>>;

    fn binary(op: &str, node: &Node) -> Option<Binary<Self>> {
        Some(match op {
            "Equal" => |a, b| Some((a == b).into()),
            "Greater" => |a, b| Some((a > b).into()),
            "GreaterOrEqual" => |a, b| Some((a >= b).into()),
            "Less" => |a, b| Some((a < b).into()),
            "LessOrEqual" => |a, b| Some((a <= b).into()),
            "Max" => |a, b| Some(if a.partial_cmp(&b)?.is_lt() { b } else { a }),
            "Min" => |a, b| Some(if a.partial_cmp(&b)?.is_gt() { b } else { a }),
            _ => return Self::arithmetic(op, node),
        })
    }
}

impl Number for f64 {
    fn of(tensor: &Tensor) -> Option<Vec<Self>> {
        tensor.floats()
    }

    fn count(count: usize) -> Self {
        count as f64
    }

    fn unary(op: &str) -> Option<fn(Self) -> Self> {
        Some(match op {
            "Abs" => f64::abs,
            "Ceil" => f64::ceil,
            "Cos" => f64::cos,
            "Exp" => f64::exp,
            "Floor" => f64::floor,
            "IsNaN" => |x| x.is_nan().into(),
            "Log" => f64::ln,
            "Neg" => |x| -x,
            "Reciprocal" => f64::recip,
            "Round" => f64::round_ties_even,
            "Sin" => f64::sin,
            "Sqrt" => f64::sqrt,
            _ => return None,
        })
    }

    fn arithmetic(op: &str, _: &Node) -> Option<Binary<Self>> {
        Some(match op {
            "Add" | "Sum" => |a, b| Some(a + b),
            "Sub" => |a, b| Some(a - b),
            "Mul" | "Prod" => |a, b| Some(a * b),
            "Div" => |a, b| Some(a / b),
            "Pow" => |a, b| Some(a.powf(b)),
            _ => return None,
        })
    }
}

impl Number for i64 {
    fn of(tensor: &Tensor) -> Option<Vec<Self>> {
        tensor.integers().filter(|_| !tensor.data_type().is_float())
    }

    fn count(count: usize) -> Self {
        count as i64
    }

    fn unary(op: &str) -> Option<fn(Self) -> Self> {
        Some(match op {
            "Abs" => i64::wrapping_abs,
            "BitwiseNot" => |x| !x,
            "Neg" => i64::wrapping_neg,
            "Not" => |x| (x == 0).into(),
            "Sign" => i64::signum,
            _ => return None,
        })
    }

    fn arithmetic(op: &str, node: &Node) -> Option<Binary<Self>> {
        Some(match op {
            "Add" | "Sum" => |a, b| Some(a.wrapping_add(b)),
            "Sub" => |a, b| Some(a.wrapping_sub(b)),
            "Mul" | "Prod" => |a, b| Some(a.wrapping_mul(b)),
            "Div" => i64::checked_div,
            "Pow" => |a, b| a.checked_pow(b.try_into().ok()?),
            "Mod" if node.int("fmod") == Some(1) => i64::checked_rem,
            "Mod" => |a, b| {
                a.checked_rem(b).map(|r| if r != 0 && (r < 0) != (b < 0) { r + b } else { r })
            },
            "And" | "BitwiseAnd" => |a, b| Some(a & b),
            "Or" | "BitwiseOr" => |a, b| Some(a | b),
            "Xor" | "BitwiseXor" => |a, b| Some(a ^ b),
            _ => return None,
        })
    }
}
