//! The rules for recurrent layers, attention and `Einsum`.

use super::rules::MISALIGNED;
use super::{MIXES, Place, Walk, refuse, require};
use crate::infer::{Equation, Rule, known};
use crate::onnx::Node;

impl Walk<'_> {
    /// Gives the place in its first output.
    pub(super) fn recurrent(&mut self, node: &mut Node) -> Rule<Place> {
        let axis = usize::from(node.int("layout") != Some(1));
        let has_own_weights = [1, 2, 3, 7].iter().all(|&input| self.place(node, input).is_none());
        let place = self.place(node, 0).filter(|place| place.axis == axis && has_own_weights);
        let Some(place) = place else { return refuse(MIXES) };
        let length = self.site(node).shape(0)?[axis].clone();
        // The sequences' lengths, and the first states.
        for (input, axis) in [(4, 0), (5, axis), (6, axis)] {
            if node.input(input).is_some() {
                self.line_up(node, input, &place.at(axis), &length)?;
            }
        }
        Ok(place.at(2 * axis))
    }

    /// `Attention` and `RotaryEmbedding`, whose inputs start with the batch, but for masks and tables.
    pub(super) fn attention(&mut self, node: &mut Node) -> Rule<Place> {
        let inputs: &[usize] = match node.op.as_str() {
            "Attention" if node.input(3).is_none() => &[0, 1, 2, 4, 5, 6],
            "Attention" if self.site(node).shape(3)?.len() < 4 => &[0, 1, 2, 4, 5, 6],
            "Attention" => &[0, 1, 2, 3, 4, 5, 6],
            _ if node.input(3).is_some() => &[0, 3],
            _ => &[0, 1, 2],
        };
        let mut others = (0..node.inputs.len()).filter(|input| !inputs.contains(input));
        require(others.all(|input| self.place(node, input).is_none()), MISALIGNED)?;
        let place = self.aligned(node, inputs.iter().copied())?;
        require(place.axis == 0, MIXES).map(|()| place)
    }

    pub(super) fn einsum(&mut self, node: &mut Node) -> Rule<Place> {
        let equation = Equation::of(self.site(node))?;
        let found =
            (0..node.inputs.len()).find_map(|input| Some((input, self.place(node, input)?)));
        let (first, place) = known(found)?;
        let (label, length) =
            (equation.inputs[first][place.axis], self.site(node).shape(first)?[place.axis].clone());
        for (input, labels) in equation.inputs.iter().enumerate() {
            let is_shared = self.place(node, input).is_none();
            match Vec::from_iter((0..labels.len()).filter(|&axis| labels[axis] == label))[..] {
                [] => require(is_shared, MISALIGNED)?,
                [axis] => self.line_up(node, input, &place.at(axis), &length)?,
                _ => return refuse(MIXES),
            }
        }
        equation
            .output
            .iter()
            .position(|&it| it == label)
            .map_or_else(|| refuse(MIXES), |axis| Ok(place.at(axis)))
    }
}
