//! The values of small tensors, through the operations that exporters use to compute shapes.

use super::{Fact, Num, Site, layout, small};
use crate::DataType;
use crate::onnx::ops;

/// The elements of a node's first output, whose shape is `dims`.
pub(super) fn infer(site: Site, data_type: DataType, dims: &[usize]) -> Option<Vec<Num>> {
    let (node, count) = (site.node, dims.iter().product::<usize>());
    let values = match node.standard_op() {
        "Shape" => layout::measured(site).ok()?.to_vec(),
        "Size" => vec![Num::product(site.shape(0).ok()?)],
        op if op == "Identity" || ops::is_reshape(op) => site.input(0).values.clone()?,
        "ReduceProd" if count == 1 => vec![Num::product(site.input(0).values.as_ref()?)],
        "ConstantOfShape" => match node.attribute("value") {
            Some(value) => vec![Fact::of_weight(value.tensor.as_ref()?).values?.pop()?; count],
            None => vec![0.into(); count],
        },
        "Expand" => {
            let data = View::of(site, 0)?;
            each(dims, |index| data.broadcast(index))?
        }
        "Concat" => concat(site, dims)?,
        "Gather" => gather(site, dims)?,
        "Slice" => {
            let (data, slices) = (View::of(site, 0)?, layout::slices(site).ok()?);
            each(dims, |index| {
                let mut source = index.to_vec();
                for slice in &slices {
                    let (start, _) = slice.range(data.dims[slice.axis] as i64)?;
                    let offset = (index[slice.axis] as i64).checked_mul(slice.step.int()?)?;
                    source[slice.axis] = usize::try_from(start.checked_add(offset)?).ok()?;
                }
                data.at(&source)
            })?
        }
        "Transpose" => {
            let (data, order) = (View::of(site, 0)?, site.permutation().ok()?);
            each(dims, |index| {
                let mut source = index.to_vec();
                order.iter().zip(index).for_each(|(&axis, &i)| source[axis] = i);
                data.at(&source)
            })?
        }
        op if ops::is_unary(op) || ops::is_broadcast(op) => {
            let views = (0..node.inputs.len()).map(|index| View::of(site, index));
            let views: Vec<View> = views.collect::<Option<_>>()?;
            each(dims, |index| {
                let operands: Option<Vec<Num>> = views.iter().map(|v| v.broadcast(index)).collect();
                Some(scalar(op, &operands?, data_type).unwrap_or(Num::Unknown))
            })?
        }
        _ => return None,
    };
    (values.len() == count).then_some(values)
}

struct View<'a> {
    dims: Vec<usize>,
    values: &'a [Num],
}

impl<'a> View<'a> {
    fn of(site: Site<'a>, input: usize) -> Option<Self> {
        Some(Self {
            values: site.input(input).values.as_ref()?,
            dims: small(site.shape(input).ok()?)?,
        })
    }

    fn at(&self, index: &[usize]) -> Option<Num> {
        let mut parts = index.iter().zip(&self.dims);
        let offset = parts.try_fold(0, |offset, (&i, &dim)| (i < dim).then(|| offset * dim + i))?;
        self.values.get(offset).cloned()
    }

    fn broadcast(&self, index: &[usize]) -> Option<Num> {
        let tail = &index[index.len().checked_sub(self.dims.len())?..];
        let index = tail.iter().zip(&self.dims).map(|(&i, &dim)| if dim == 1 { 0 } else { i });
        self.at(&index.collect::<Vec<_>>())
    }
}

fn each(dims: &[usize], element: impl Fn(&[usize]) -> Option<Num>) -> Option<Vec<Num>> {
    let at = |mut offset: usize| {
        let mut index = dims.to_vec();
        for i in index.iter_mut().rev() {
            (*i, offset) = (offset % *i, offset / *i);
        }
        element(&index)
    };
    (0..dims.iter().product()).map(at).collect()
}

fn concat(site: Site, dims: &[usize]) -> Option<Vec<Num>> {
    let axis = site.axis(1).ok()?;
    each(dims, |index| {
        let mut index = index.to_vec();
        for input in 0..site.node.inputs.len() {
            let length = site.shape(input).ok()?[axis].int()? as usize;
            if index[axis] < length {
                return View::of(site, input).map_or(Some(Num::Unknown), |part| part.at(&index));
            }
            index[axis] -= length;
        }
        None
    })
}

fn gather(site: Site, dims: &[usize]) -> Option<Vec<Num>> {
    let (data, indices, axis) = (View::of(site, 0)?, View::of(site, 1)?, site.axis(0).ok()?);
    each(dims, |index| {
        let (before, rest) = index.split_at(axis);
        let (middle, after) = rest.split_at(indices.dims.len());
        let chosen = super::axis(indices.at(middle)?.int()?, data.dims[axis]).ok()?;
        data.at(&[before, &[chosen], after].concat())
    })
}

fn scalar(op: &str, operands: &[Num], data_type: DataType) -> Option<Num> {
    let integer = matches!(data_type, DataType::I32 | DataType::I64);
    let negated = |x: &Num| x.times(&(-1).into());
    let exact = match (op, operands) {
        ("Where", [condition, a, b]) => {
            return Some(if condition.int()? != 0 { a } else { b }.clone());
        }
        // A length is never negative, and exporters test it against -1.
        ("Equal", [Num::Term(1.., x), b]) if !x.is_empty() && b.int()? < 0 => {
            return Some(0.into());
        }
        ("Equal", [a, b]) => return Some(i64::from(a.float()? == b.float()?).into()),
        _ if !integer && !matches!(data_type, DataType::F32 | DataType::F64) => return None,
        ("Cast", [Num::Term(big, _)])
            if data_type == DataType::I32 && i32::try_from(*big).is_err() =>
        {
            return None;
        }
        ("Cast" | "Floor" | "Ceil", [whole @ Num::Term(..)]) => whole.clone(),
        ("Neg", [a]) => negated(a),
        ("Add", [a, b]) => a.plus(b),
        ("Sub", [a, b]) => a.plus(&negated(b)),
        ("Mul", [a, b]) => a.times(b),
        ("Div", [a, b]) => a.over(b).unwrap_or(Num::Unknown),
        _ => Num::Unknown,
    };
    if let Num::Term(..) = exact {
        return Some(exact);
    }
    let value = match (op, &operands.iter().map(Num::float).collect::<Option<Vec<_>>>()?[..]) {
        ("Cast", [a]) => *a,
        ("Floor", [a]) => a.floor(),
        ("Ceil", [a]) => a.ceil(),
        ("Add", [a, b]) => a + b,
        ("Sub", [a, b]) => a - b,
        ("Mul", [a, b]) => a * b,
        ("Div", [a, b]) => a / b,
        ("Min", [a, b]) => a.min(*b),
        ("Max", [a, b]) => a.max(*b),
        ("Mod", [a, b]) if *a >= 0.0 && *b > 0.0 => a % b,
        _ => return None,
    };
    Some(match data_type {
        DataType::F32 => Num::real((value as f32).into()),
        DataType::F64 => Num::real(value),
        _ => Num::real(value.trunc()).int().into(),
    })
}
