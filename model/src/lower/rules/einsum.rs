//! Any `Einsum`, as ones of at most two operands, in lower-case letters that are not broadcast.

use crate::infer::{Equation, Label, Rule, known};
use crate::lower::emit::{Call, Value};
use crate::lower::form::Outputs;

fn is_plain(call: &Call, equation: &Equation) -> Rule<bool> {
    let text = call.text("equation", "");
    let mut is_plain =
        equation.inputs.len() <= 2 && !text.contains(|c: char| c == '.' || c.is_uppercase());
    for &label in equation.inputs.iter().flatten() {
        let places: Vec<_> = equation.places(label).collect();
        let lengths = places.iter().map(|&(input, axis)| call.input(input).dim(axis as i64));
        let ones = lengths.collect::<Rule<Vec<_>>>()?.iter().filter(|length| length.is(1)).count();
        is_plain &= places.windows(2).all(|pair| pair[0].0 != pair[1].0)
            && (ones == 0 || ones == places.len());
    }
    Ok(is_plain)
}

pub fn is_general(call: &Call) -> bool {
    let equation = call.infer(Equation::of);
    !equation.and_then(|it| is_plain(call, &it)).unwrap_or(!call.text("equation", "").contains('.'))
}

pub fn is_outer_product(call: &Call) -> bool {
    let is_plain =
        |x: &Value| matches!(x.rank(), Ok(2..)) && x.origin(&["DequantizeLinear"]).is_none();
    matches!(call.input(0).fixed(-1), Ok(1)) && call.inputs().iter().all(is_plain)
}

pub fn outer_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok((call.input(0) * call.input(1)).into())
}

pub fn sums_nothing(call: &Call) -> bool {
    let is_kept = |equation: &Equation, labels: &Vec<Label>| {
        equation.output.iter().filter(|label| labels.contains(label)).count() == labels.len()
    };
    call.infer(Equation::of).is_ok_and(|it| it.inputs.iter().all(|labels| is_kept(&it, labels)))
}

pub fn broadcast_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    let equation = call.infer(Equation::of)?;
    let aligned = |(x, labels): (Value<'w>, &Vec<Label>)| {
        let places: Vec<_> =
            equation.output.iter().map(|label| labels.iter().position(|it| it == label)).collect();
        let absent = (0..).zip(&places).filter(|(_, place)| place.is_none()).map(|(axis, _)| axis);
        x.transpose(&Vec::from_iter(places.iter().flatten().map(|&axis| axis as i64)))
            .unsqueeze(&Vec::from_iter(absent))
    };
    Ok(known(call.inputs().into_iter().zip(&equation.inputs).map(aligned).reduce(|a, b| a * b))?
        .into())
}

struct Term<'w> {
    tensor: Value<'w>,
    labels: Vec<Label>,
}

impl<'w> Term<'w> {
    /// With one axis for each label: the diagonal of those that had it.
    fn diagonal(mut self) -> Rule<Self> {
        let repeated = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|b| Some((labels[..b].iter().position(|it| *it == labels[b])?, b)))
        };
        while let Some((a, b)) = repeated(&self.labels) {
            let (x, rank) = (self.tensor, self.tensor.rank()?);
            let [rows, columns] =
                [a, b].map(|axis| x.length(axis as i64).range().before(rank - 1 - axis as i64));
            self.tensor =
                rows.binary("Equal", columns).select(x, 0.0).collapse("ReduceSum", &[b as i64]);
            self.labels.remove(b);
        }
        Ok(self)
    }

    /// Without the axes for which `goes` holds. `drop` takes them out of the tensor.
    fn without(
        self,
        goes: impl Fn(usize, Label) -> bool,
        drop: impl Fn(Value<'w>, &[i64]) -> Value<'w>,
    ) -> Self {
        let (gone, kept): (Vec<_>, Vec<_>) =
            self.labels.into_iter().enumerate().partition(|&(axis, label)| goes(axis, label));
        let axes: Vec<i64> = gone.iter().map(|&(axis, _)| axis as i64).collect();
        Self {
            tensor: drop(self.tensor, &axes),
            labels: kept.into_iter().map(|(_, label)| label).collect(),
        }
    }
}

pub fn in_pairs<'w>(call: &Call<'w>) -> Outputs<'w> {
    let equation = call.infer(Equation::of)?;
    let mut terms = Vec::new();
    for (index, labels) in equation.inputs.iter().enumerate() {
        let mut term = Term { tensor: call.input(index), labels: labels.clone() }.diagonal()?;
        let dims = term.tensor.dims()?;
        let is_long =
            |label| call.infer(|site| !equation.length(site, label).is_ok_and(|it| it.is(1)));
        term = term.without(|axis, label| dims[axis].is(1) && is_long(label), Value::squeeze);
        // A dynamic axis of the ellipsis may turn out to be 1.
        for (axis, &label) in (0..).zip(&term.labels).filter(|(_, it)| matches!(it, Label::Dots(_)))
        {
            for (input, other) in equation.places(label) {
                let theirs = call.input(input).dim(other as i64)?;
                if !theirs.is(1)
                    && !theirs.same(&term.tensor.dim(axis)?)
                    && term.tensor.fixed(axis).is_err()
                {
                    let ones = call.walk.ints(&vec![1; term.labels.len() - 1 - axis as usize]);
                    term.tensor = term.tensor.expand(
                        call.walk.concat(&[call.input(input).lengths([other as i64]), ones], 0),
                    );
                }
            }
        }
        terms.push(term);
    }
    let mut result = known(terms.pop())?;
    while let Some(other) = terms.pop() {
        let mut all = [&other.labels[..], &result.labels].concat();
        all.sort_unstable();
        all.dedup();
        let spell = |labels: &[Label]| -> Rule<String> {
            known(
                labels
                    .iter()
                    .map(|label| ('a'..='z').nth(all.binary_search(label).ok()?))
                    .collect(),
            )
        };
        let is_needed = |label: &Label| {
            equation.output.contains(label) || terms.iter().any(|it| it.labels.contains(label))
        };
        let labels = if terms.is_empty() {
            equation.output.clone()
        } else {
            all.iter().copied().filter(is_needed).collect()
        };
        let text =
            format!("{},{}->{}", spell(&other.labels)?, spell(&result.labels)?, spell(&labels)?);
        let tensor = call
            .walk
            .op("Einsum", &[other.tensor, result.tensor])
            .with("equation", &*text)
            .verbatim();
        result = Term { tensor, labels };
    }
    let result = result.without(
        |_, label| !equation.output.contains(&label),
        |x, axes| x.collapse("ReduceSum", axes),
    );
    let order = equation
        .output
        .iter()
        .map(|label| Some(result.labels.iter().position(|it| it == label)? as i64));
    Ok(result.tensor.transpose(&known(order.collect::<Option<Vec<_>>>())?).into())
}
