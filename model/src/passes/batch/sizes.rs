//! Operands that spell out a shape, and with it the old batch size.
//!
//! A node always gets a new operand, because other nodes may share the old one.

use super::{MIXES, Place, READS_SIZE, Walk, refuse, require};
use crate::infer::{self, Gap, Num, Rule};
use crate::onnx::Node;

impl Walk<'_> {
    fn values(&self, node: &Node, input: usize) -> Rule<Vec<Num>> {
        self.site(node).input(input).values.clone().ok_or(Gap::Unknown)
    }

    /// Checks that the batch size is in no element of `list` but the one at `index`.
    fn only_at(&self, list: &[Num], index: Option<usize>) -> Rule<()> {
        let mut elements = list.iter().enumerate();
        require(elements.all(|(i, value)| Some(i) == index || !value.has(self.symbol)), READS_SIZE)
    }

    /// A copy of the tensor `list` with `length`, a number or a multiple of the batch size, at `index`.
    pub(super) fn with_length(
        &mut self,
        base: &str,
        list: &str,
        index: usize,
        length: &Num,
    ) -> Rule<String> {
        let old = self.editor.facts.get(list).values.clone().ok_or(Gap::Unknown)?;
        let element = match length.over(&Num::symbol(self.symbol)).and_then(|each| each.int()) {
            Some(1) => self.batch_size(),
            Some(each) => {
                let (size, each) = (self.batch_size(), self.editor.ints(base, "each", &[each]));
                self.editor.op(base, "Mul", &[&size, &each])
            }
            None => {
                let length = length.int().ok_or(Gap::Unknown)?;
                if let Some(mut all) = self.constant_list(list) {
                    all[index] = length;
                    return Ok(self.editor.ints(base, "shape", &all));
                }
                self.editor.ints(base, "length", &[length])
            }
        };
        let mut parts = vec![element];
        for (range, position) in [(index + 1..old.len(), 1), (0..index, 0)] {
            if range.is_empty() {
                continue;
            }
            let part = match self.constant_list(list) {
                Some(all) => self.editor.ints(base, "lengths", &all[range]),
                None => {
                    let [start, end] = [range.start, range.end]
                        .map(|i| self.editor.ints(base, "index", &[i as i64]));
                    self.editor.op(base, "Slice", &[list, &start, &end])
                }
            };
            parts.insert(position, part);
        }
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let concat = self.editor.node(base, "Concat", &parts).with("axis", 0);
        Ok(self.editor.add(concat))
    }

    /// The values of a tensor that the file holds. Those of a computed one may be known too, but
    /// must go on following the inputs' shapes.
    fn constant_list(&self, name: &str) -> Option<Vec<i64>> {
        self.editor.facts.get(name).ints().filter(|_| self.editor.facts.is_constant(name))
    }

    /// A tensor whose one element is the batch size.
    pub(super) fn batch_size(&mut self) -> String {
        if self.measured.is_none() {
            let shape = self.editor.op(&self.source, "Shape", &[&self.source]);
            let first = self.editor.ints(&self.source, "batch_axis", &[0]);
            self.measured = Some(self.editor.op(&self.source, "Gather", &[&shape, &first]));
        }
        self.measured.clone().unwrap_or_default()
    }

    fn set_length(
        &mut self,
        node: &mut Node,
        input: usize,
        index: usize,
        length: &Num,
    ) -> Rule<()> {
        node.inputs[input] = self.with_length(node.label(), &node.inputs[input], index, length)?;
        Ok(())
    }

    pub(super) fn reshape(&mut self, node: &mut Node, place: &Place) -> Rule<Place> {
        let (input, target) = (self.site(node).shape(0)?.to_vec(), self.values(node, 1)?);
        let literal_zero = node.int("allowzero") == Some(1);
        let old = |list: &[Num]| list.iter().map(|length| self.old(length)).collect::<Vec<_>>();
        let shape = infer::reshaped(Some(&old(&input)), &old(&target), literal_zero)?;
        let new =
            self.place_in(&shape, &target, Num::product(&input[..place.axis]).times(&place.outer))?;
        self.only_at(&target, Some(new.axis))?;

        let copies = |axis: usize| !literal_zero && target.get(axis).is_some_and(|dim| dim.is(0));
        if copies(place.axis) && new.axis != place.axis {
            self.set_length(node, 1, place.axis, &shape[place.axis])?;
        }
        let wanted = &target[new.axis];
        if wanted.is(-1) || wanted.has(self.symbol) || copies(new.axis) && new.axis == place.axis {
            return Ok(new);
        }
        let unchanged =
            new.axis == place.axis && shape[new.axis].same(&self.old(&input[place.axis]));
        let length = if unchanged && !literal_zero {
            0.into()
        } else if target.iter().all(|dim| matches!(dim, Num::Term(0.., _))) {
            (-1).into()
        } else {
            shape[new.axis]
                .over(&self.size.into())
                .ok_or(Gap::Unknown)?
                .times(&Num::symbol(self.symbol))
        };
        self.set_length(node, 1, new.axis, &length).map(|()| new)
    }

    /// Finds the samples in the old `shape` of a reshaped tensor, given the product of the
    /// lengths that are outside them.
    fn place_in(&self, shape: &[Num], target: &[Num], outside: Num) -> Rule<Place> {
        let candidates = (0..shape.len()).filter_map(|axis| {
            let outer = outside.over(&Num::product(&shape[..axis]))?;
            shape[axis].over(&outer.times(&self.size.into()))?;
            Some(Place { axis, outer })
        });
        // A batch of one fits in several places. All are correct so far; this picks the one that
        // later nodes most likely expect, and they are checked in their turn.
        let best = candidates.min_by_key(|Place { axis, outer }| {
            let own = outer.is(1) && shape[*axis].is(self.size);
            (!target[*axis].has(self.symbol), !own, axis + 1 == shape.len(), !outer.is(1))
        });
        best.map_or_else(|| refuse("spreads the samples over several axes"), Ok)
    }

    pub(super) fn squeeze(&mut self, node: &mut Node, place: &Place) -> Rule<Place> {
        if self.site(node).list("axes", 1)?.is_none_or(|axes| axes.is_empty()) {
            // It drops every axis of length 1, which the batch's now is only at times.
            let shape = self.site(node).shape(0)?;
            let old = shape.iter().map(|dim| self.old(dim).int()).collect::<Option<Vec<_>>>();
            let ones = (0..).zip(old.ok_or(Gap::Unknown)?).filter(|&(_, length)| length == 1);
            let axes: Vec<i64> = ones.map(|(axis, _)| axis).collect();
            if axes.is_empty() {
                (node.op, node.attributes) = ("Identity".to_owned(), Vec::new());
                node.inputs.truncate(1);
                return Ok(place.clone());
            }
            let axes = self.editor.ints(node.label(), "axes", &axes);
            node.set_input(1, axes);
        }
        let axes = self.site(node).axes(1)?;
        require(!axes.contains(&place.axis), "drops the axis that holds the samples")?;
        Ok(place.at((0..place.axis).filter(|axis| !axes.contains(axis)).count()))
    }

    pub(super) fn expand(&mut self, node: &mut Node, place: &Place) -> Rule<Place> {
        let (input, target) = (self.site(node).shape(0)?.to_vec(), self.values(node, 1)?);
        let index = (place.axis + target.len()).checked_sub(input.len());
        self.only_at(&target, index)?;
        let length = &input[place.axis];
        if let Some(index) = index.filter(|&i| !target[i].is(1) && !target[i].same(length)) {
            require(target[index].same(&self.old(length)), "repeats the samples along their axis")?;
            self.set_length(node, 1, index, &1.into())?;
        }
        Ok(place.at(place.axis + target.len().saturating_sub(input.len())))
    }

    /// For a node that makes one copy of a constant for each sample.
    pub(super) fn copies(&self, node: &Node) -> Rule<Place> {
        let (data, target) = match node.op.as_str() {
            "ConstantOfShape" => (&[][..], self.values(node, 0)?),
            _ if node.input(0).is_some_and(|data| self.sizes.contains(data)) => {
                return refuse(READS_SIZE);
            }
            _ => (self.site(node).shape(0)?, self.values(node, 1)?),
        };
        let index = target.iter().position(|dim| dim.has(self.symbol)).ok_or(Gap::Unknown)?;
        self.only_at(&target, Some(index))?;
        let once =
            target[index].over(&Num::symbol(self.symbol)).is_some_and(|n| !n.has(self.symbol));
        let along = data.iter().rev().nth(target.len() - 1 - index);
        require(once && along.is_none_or(|dim| dim.is(1)), READS_SIZE)?;
        Ok(Place::outermost(index + data.len().saturating_sub(target.len())))
    }

    pub(super) fn resize(&mut self, node: &mut Node, place: &Place) -> Rule<()> {
        let site = self.site(node);
        let length = site.shape(0)?[place.axis].clone();
        let index = site.axes(usize::MAX)?.iter().position(|&axis| axis == place.axis);
        let sized = node.input(3).is_some() && !site.input(3).is_empty();
        if sized {
            self.only_at(&self.values(node, 3)?, index)?;
        }
        let Some(index) = index else { return Ok(()) };
        let crops = node.text("coordinate_transformation_mode") == Some("tf_crop_and_resize");
        let fits = node.text("keep_aspect_ratio_policy").is_some_and(|policy| policy != "stretch");
        require(!crops && !fits, MIXES)?;
        let given = self
            .values(node, if sized { 3 } else { 2 })?
            .into_iter()
            .nth(index)
            .ok_or(Gap::Unknown)?;
        if !sized || given.same(&length) {
            return require(sized || given.is(1), MIXES);
        }
        require(given.same(&self.old(&length)), MIXES)?;
        self.set_length(node, 3, index, &length)
    }

    pub(super) fn slice(&mut self, node: &mut Node, place: &Place) -> Rule<()> {
        let site = self.site(node);
        let (length, slices) = (site.shape(0)?[place.axis].clone(), infer::slices(site)?);
        let index = slices.iter().position(|slice| slice.axis == place.axis);
        self.only_at(site.input(2).values.as_deref().unwrap_or_default(), index)?;
        let Some(index) = index.filter(|&i| !slices[i].length(&length).same(&length)) else {
            return Ok(());
        };
        let old = self.old(&length).int().ok_or(Gap::Unknown)?;
        let whole = slices[index].step.is(1) && slices[index].range(old) == Some((0, old));
        require(whole && !self.was_dynamic, "takes only some of the samples")?;
        // The bounds may be 32 bits wide, and must all be alike.
        for input in 1..node.inputs.len() {
            if self.site(node).input(input).data_type == crate::DataType::I32 {
                let cast = self.editor.node(node.label(), "Cast", &[&node.inputs[input]]);
                node.inputs[input] = self.editor.add(cast.with("to", crate::DataType::I64));
            }
        }
        self.set_length(node, 1, index, &0.into())?;
        self.set_length(node, 2, index, &i64::from(i32::MAX).into())
    }
}
