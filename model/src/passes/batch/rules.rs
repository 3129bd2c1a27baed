//! For each operation, where its output's samples lie, if it keeps them apart.

use super::{MIXES, Place, READS_SIZE, Walk, refuse, require};
use crate::infer::{self, Gap, Num, Rule};
use crate::onnx::{Node, ops};

const MISALIGNED: &str = "combines tensors whose samples do not line up";
const FIXED: &str = "combines the samples with a tensor that has a fixed length along their axis";

impl Walk<'_> {
    /// For a node that reads samples. It may change the node, and add others before it.
    pub(super) fn apply_rule(&mut self, node: &mut Node) -> Rule<Place> {
        let op = node.standard_op().to_owned();
        require(node.subgraphs().next().is_none(), "has a subgraph that reads the samples")?;
        let shape_operands = match op.as_str() {
            "Reshape" | "Expand" => 1..2,
            "Slice" => 2..3,
            "Resize" => 3..4,
            _ => 0..0,
        };
        let mut inputs = node.inputs.iter().enumerate();
        let stray =
            inputs.any(|(i, name)| self.sizes.contains(name) && !shape_operands.contains(&i));
        require(!stray, READS_SIZE)?;
        match op.as_str() {
            op if ops::is_broadcast(op) => self.broadcast(node),
            "Concat" => self.concat(node),
            "Gather" => self.gather(node),
            "MatMul" | "MatMulInteger" => self.matrix_product(node),
            "GatherElements" | "GridSample" => {
                let place = self.aligned(node, [0, 1])?;
                let across = if op == "GridSample" {
                    place.axis != 0
                } else {
                    place.axis == self.site(node).axis(0)?
                };
                require(!across, MIXES).map(|()| place)
            }
            _ => self.first_input(node, &op),
        }
    }

    /// For operations that take samples in their first input, and parameters in the others.
    fn first_input(&mut self, node: &mut Node, op: &str) -> Rule<Place> {
        const NO_RULE: &str = "is not known to keep the samples of a batch apart";
        let alone = (1..node.inputs.len()).all(|index| self.place(node, index).is_none());
        let place = self.place(node, 0).filter(|_| alone || op == "CastLike");
        let Some(place) = place else { return refuse(NO_RULE) };
        let (site, axis) = (self.site(node), place.axis);
        let one_output = node.outputs.iter().skip(1).all(String::is_empty);
        let apart = match op {
            "Reshape" => return self.reshape(node, &place),
            "Squeeze" => return self.squeeze(node, &place),
            "Expand" => return self.expand(node, &place),
            "Resize" => return self.resize(node, &place).map(|()| place),
            "Slice" => return self.slice(node, &place).map(|()| place),
            "Gemm" => return self.gemm(node, &place),
            "Flatten" | "Unsqueeze" | "Transpose" => return self.moved(node, &place),
            "ArgMax" | "ArgMin" => return self.reduced(node, &place, &[site.axis(0)?]),
            op if ops::is_reduction(op) => return self.reduced(node, &place, &site.axes(1)?),
            op if ops::is_unary(op) || op == "CastLike" => true,
            "Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" | "TopK" => {
                site.axis(-1)? != axis
            }
            "Split" => site.axis(0)? != axis,
            "LayerNormalization" | "RMSNormalization" => axis < site.axis(-1)?,
            "Trilu" => axis + 2 < site.shape(0)?.len(),
            "CumSum" => !site.axes(1)?.contains(&axis),
            "MeanVarianceNormalization" => {
                node.ints("axes").is_some() && !site.axes(1)?.contains(&axis)
            }
            "QuantizeLinear" | "DequantizeLinear" => {
                Num::product(site.shape(1)?).is(1)
                    || site.shape(1)?.len() == 1 && site.axis(1)? != axis
            }
            "Tile" => site
                .input(1)
                .values
                .as_ref()
                .and_then(|all| all.get(axis))
                .ok_or(Gap::Unknown)?
                .is(1),
            "Pad" => {
                let (axes, pads) = (site.axes(3)?, site.list("pads", 1)?.unwrap_or_default());
                let mut sides = axes.iter().chain(&axes).zip(pads);
                sides.all(|(&padded, amount)| padded != axis || amount == 0)
            }
            // Further outputs are statistics of the batch, or indices that count through it.
            op if is_per_image(op) => {
                axis == 0 && one_output && node.int("training_mode") != Some(1)
            }
            _ => return refuse(NO_RULE),
        };
        require(apart, MIXES).map(|()| place)
    }

    fn reduced(&self, node: &Node, place: &Place, axes: &[usize]) -> Rule<Place> {
        require(!axes.contains(&place.axis), MIXES)?;
        let dropped = |&axis: &usize| node.int("keepdims") == Some(0) && axes.contains(&axis);
        Ok(place.at(place.axis - (0..place.axis).filter(dropped).count()))
    }

    fn moved(&self, node: &Node, place: &Place) -> Rule<Place> {
        let site = self.site(node);
        let shape = site.shape(0)?;
        let axis = match node.op.as_str() {
            "Transpose" => site.permutation()?.iter().position(|&from| from == place.axis),
            "Unsqueeze" => {
                let added = site.list("axes", 1)?.unwrap_or_default();
                let rank = shape.len() + added.len();
                let added = added
                    .into_iter()
                    .map(|one| infer::axis(one, rank))
                    .collect::<Rule<Vec<_>>>()?;
                (0..rank).filter(|axis| !added.contains(axis)).nth(place.axis)
            }
            _ => {
                let whole = node.int("axis").unwrap_or(1) == shape.len() as i64;
                let cut = if whole { shape.len() } else { site.axis(1)? };
                let (axis, start) = if place.axis < cut { (0, 0) } else { (1, cut) };
                let outer = Num::product(&shape[start..place.axis]).times(&place.outer);
                return Ok(Place { axis, outer });
            }
        };
        Ok(place.at(axis.ok_or(Gap::Unknown)?))
    }

    /// The one place of the samples in these inputs, whose axes are matched from the front.
    fn aligned(&self, node: &Node, inputs: impl IntoIterator<Item = usize>) -> Rule<Place> {
        let mut found: Option<(Place, &Num)> = None;
        for input in inputs {
            let Some(place) = self.place(node, input) else { return refuse(FIXED) };
            let length = &self.site(node).shape(input)?[place.axis];
            let (first, first_length) = found.get_or_insert((place.clone(), length));
            let same = first.axis == place.axis && first.outer.same(&place.outer);
            require(same && first_length.same(length), MISALIGNED)?;
        }
        Ok(found.ok_or(Gap::Unknown)?.0)
    }

    fn broadcast(&self, node: &Node) -> Rule<Place> {
        let site = self.site(node);
        let shapes = (0..node.inputs.len()).map(|i| site.shape(i)).collect::<Rule<Vec<_>>>()?;
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let place = |input: usize| {
            let place = self.place(node, input)?;
            Some((place.at(place.axis + rank - shapes[input].len()), &shapes[input][place.axis]))
        };
        let (first, length) = (0..shapes.len()).find_map(place).ok_or(Gap::Unknown)?;
        for (input, shape) in shapes.iter().enumerate() {
            if let Some((other, other_length)) = place(input) {
                let same = other.axis == first.axis && other.outer.same(&first.outer);
                require(same && other_length.same(length), MISALIGNED)?;
            } else {
                let dim = shape.iter().rev().nth(rank - 1 - first.axis);
                require(dim.is_none_or(|dim| dim.is(1)), FIXED)?;
            }
        }
        Ok(first)
    }

    fn concat(&mut self, node: &mut Node) -> Rule<Place> {
        let count = node.inputs.len();
        let (first, place) =
            (0..count).find_map(|i| Some((i, self.place(node, i)?))).ok_or(Gap::Unknown)?;
        require(self.site(node).axis(1)? != place.axis, MIXES)?;
        let length = self.site(node).shape(first)?[place.axis].clone();
        let (with_samples, shared): (Vec<_>, Vec<_>) =
            (0..count).partition(|&i| self.place(node, i).is_some());
        // A constant part, such as a transformer's class token, is repeated for each sample.
        for input in shared {
            let shape = self.site(node).shape(input)?;
            require(shape.get(place.axis).is_some_and(|dim| dim.is(1)), FIXED)?;
            let (base, ones) = (node.label().to_owned(), vec![1; shape.len()]);
            let ones = self.editor.ints(&base, "ones", &ones);
            let target = self.with_length(&base, &ones, place.axis, &length)?;
            node.inputs[input] = self.editor.op(&base, "Expand", &[&node.inputs[input], &target]);
        }
        self.aligned(node, with_samples)
    }

    fn gather(&self, node: &Node) -> Rule<Place> {
        let (site, axis) = (self.site(node), self.site(node).axis(0)?);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(data), None) if data.axis < axis => Ok(data),
            (Some(data), None) if data.axis > axis => {
                Ok(data.at(data.axis + site.shape(1)?.len() - 1))
            }
            (None, Some(indices)) => Ok(indices.at(axis + indices.axis)),
            _ => refuse(MIXES),
        }
    }

    fn gemm(&self, node: &Node, place: &Place) -> Rule<Place> {
        require(place.axis == usize::from(node.int("transA").unwrap_or(0) != 0), MIXES)?;
        if node.input(2).is_some() {
            require(!matches!(self.site(node).shape(2)?, [rows, _] if !rows.is(1)), FIXED)?;
        }
        Ok(place.at(0))
    }

    fn matrix_product(&self, node: &Node) -> Rule<Place> {
        require((2..node.inputs.len()).all(|i| self.place(node, i).is_none()), MIXES)?;
        let (a, b) = (self.site(node).shape(0)?.len(), self.site(node).shape(1)?.len());
        let stacked = |input, rank| self.place(node, input).is_none_or(|p| p.axis + 2 < rank);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(place), None) if b == 1 && place.axis + 1 < a => Ok(place),
            _ if a < 2 || b < 2 => refuse(MIXES),
            _ if stacked(0, a) && stacked(1, b) => self.broadcast(node),
            (Some(rows), None) if rows.axis == a - 2 => Ok(rows.at(a.max(b) - 2)),
            (None, Some(columns)) if columns.axis == b - 1 => Ok(columns.at(a.max(b) - 1)),
            _ => refuse(MIXES),
        }
    }
}

/// Whether it takes `[N, C, ...]`, and works on each of the `N` alone.
#[rustfmt::skip]
fn is_per_image(op: &str) -> bool {
    ops::is_pooling(op) || matches!(op,
        "BatchNormalization" | "Conv" | "ConvInteger" | "ConvTranspose" | "DepthToSpace"
        | "GroupNormalization" | "InstanceNormalization" | "LRN" | "QLinearConv" | "SpaceToDepth")
}
