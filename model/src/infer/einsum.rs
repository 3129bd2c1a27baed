//! The equation of an `Einsum`.

use super::shapes::broadcast;
use super::{Gap, Num, Rule, Shape, Site, known};

/// What an axis is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Label {
    Letter(char),
    /// An axis of the ellipsis, counted from the back.
    Dots(usize),
}

/// An equation with a label for each axis, and with its output written out.
pub(crate) struct Equation {
    pub(crate) inputs: Vec<Vec<Label>>,
    pub(crate) output: Vec<Label>,
}

impl Equation {
    pub(crate) fn of(site: Site) -> Rule<Self> {
        let text = known(site.node.text("equation"))?.replace(' ', "").replace("...", ".");
        let invalid = || Gap::Conflict("has an equation that does not fit its inputs".to_owned());
        let labels = |term: &str, dots: usize| -> Vec<Label> {
            let of = |letter| match letter {
                '.' => (0..dots).rev().map(Label::Dots).collect(),
                _ => vec![Label::Letter(letter)],
            };
            term.chars().flat_map(of).collect()
        };
        let (terms, output) = text.split_once("->").map_or((&*text, None), |(a, b)| (a, Some(b)));
        let (mut inputs, mut most_dots) = (Vec::new(), 0);
        for (index, term) in terms.split(',').enumerate() {
            let rank = site.shape(index)?.len();
            let dots = rank.checked_sub(labels(term, 0).len()).ok_or_else(invalid)?;
            most_dots = most_dots.max(dots);
            inputs.push(
                Some(labels(term, dots)).filter(|all| all.len() == rank).ok_or_else(invalid)?,
            );
        }
        let output = output.map(|term| labels(term, most_dots)).unwrap_or_else(|| {
            let is_single =
                |letter: &char| letter.is_alphabetic() && terms.matches(*letter).count() == 1;
            let mut single: Vec<char> = terms.chars().filter(is_single).collect();
            single.sort_unstable();
            labels(&format!(".{}", String::from_iter(single)), most_dots)
        });
        let is_given = |label| inputs.iter().any(|input| input.contains(label));
        if inputs.len() != site.node.inputs.len() || !output.iter().all(is_given) {
            return Err(invalid());
        }
        Ok(Self { inputs, output })
    }

    /// The input and the axis of each place where `label` stands.
    pub(crate) fn places(&self, label: Label) -> impl Iterator<Item = (usize, usize)> {
        self.inputs.iter().enumerate().flat_map(move |(input, labels)| {
            (0..labels.len())
                .filter(move |&axis| labels[axis] == label)
                .map(move |axis| (input, axis))
        })
    }

    /// The length that the axes with `label` are broadcast to.
    pub(crate) fn length(&self, site: Site, label: Label) -> Rule<Num> {
        let mut length = vec![Num::from(1)];
        for (input, axis) in self.places(label) {
            length = broadcast(&length, &site.shape(input)?[axis..=axis])?;
        }
        known(length.pop())
    }
}

pub(super) fn infer(site: Site) -> Rule<Shape> {
    let equation = Equation::of(site)?;
    equation.output.iter().map(|&label| equation.length(site, label)).collect()
}
