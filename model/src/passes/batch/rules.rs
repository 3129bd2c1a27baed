//! For each operation, where its output's samples lie, if it keeps them apart.

use super::{MIXES, Place, READS_SIZE, Walk, refuse, require};
use crate::infer::{self, Gap, Num, Rule, known};
use crate::onnx::{Node, ops};

pub(super) const MISALIGNED: &str = "combines tensors whose samples do not line up";
pub(super) const FIXED: &str =
    "combines the samples with a tensor that has a fixed length along their axis";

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
            "Einsum" => self.einsum(node),
            "GatherND" => self.gather_blocks(node),
            "ScatterND" => self.scatter_blocks(node),
            "Attention" | "RotaryEmbedding" => self.attention(node),
            op if ops::is_recurrent(op) => self.recurrent(node),
            "GatherElements" | "GridSample" | "ScatterElements" => {
                let place = self.aligned(node, 0..node.inputs.len())?;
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
    pub(super) fn aligned(
        &mut self,
        node: &mut Node,
        inputs: impl IntoIterator<Item = usize>,
    ) -> Rule<Place> {
        let inputs: Vec<usize> = inputs.into_iter().filter(|&i| node.input(i).is_some()).collect();
        let found = inputs.iter().find_map(|&input| Some((input, self.place(node, input)?)));
        let Some((first, place)) = found else { return refuse(MIXES) };
        let length = self.site(node).shape(first)?[place.axis].clone();
        inputs.into_iter().try_for_each(|input| self.line_up(node, input, &place, &length))?;
        Ok(place)
    }

    /// The same for inputs whose axes are matched from the back, and that may be broadcast.
    pub(super) fn broadcast(&mut self, node: &mut Node) -> Rule<Place> {
        let ranks = (0..node.inputs.len()).map(|input| Ok(self.site(node).shape(input)?.len()));
        let ranks = ranks.collect::<Rule<Vec<_>>>()?;
        let found = (0..ranks.len()).find_map(|input| Some((input, self.place(node, input)?)));
        let (first, place) = found.ok_or(Gap::Unknown)?;
        let (length, after) =
            (self.site(node).shape(first)?[place.axis].clone(), ranks[first] - place.axis);
        for (input, rank) in ranks.iter().enumerate() {
            let is_shared = self.place(node, input).is_none();
            match rank.checked_sub(after) {
                Some(axis) if is_shared && self.site(node).shape(input)?[axis].is(1) => {}
                Some(axis) => self.line_up(node, input, &place.at(axis), &length)?,
                None => require(is_shared, MISALIGNED)?,
            }
        }
        Ok(place.at(ranks.into_iter().max().unwrap_or(after) - after))
    }

    fn concat(&mut self, node: &mut Node) -> Rule<Place> {
        let axis = self.site(node).axis(1)?;
        let crosses =
            (0..node.inputs.len()).any(|i| self.place(node, i).is_some_and(|it| it.axis == axis));
        require(!crosses, MIXES)?;
        self.aligned(node, 0..node.inputs.len())
    }

    fn gather_blocks(&mut self, node: &mut Node) -> Rule<Place> {
        let (indices, shared) =
            (self.site(node).shape(1)?, node.int("batch_dims").unwrap_or(0) as usize);
        let (depth, rows) = (known(indices.last().and_then(Num::int))? as usize, indices.len() - 1);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(place), _) | (_, Some(place)) if place.axis < shared => {
                self.aligned(node, [0, 1])
            }
            (None, Some(place)) if place.axis < rows => Ok(place),
            (Some(place), None) if place.axis >= shared + depth => {
                Ok(place.at(place.axis - shared - depth + rows))
            }
            (Some(_), _) if shared == 0 => {
                self.drop_batch_coordinate(node)?;
                node.set("batch_dims", 1);
                self.aligned(node, [0, 1])
            }
            _ => refuse(MIXES),
        }
    }

    fn scatter_blocks(&mut self, node: &mut Node) -> Rule<Place> {
        let indices = self.site(node).shape(1)?;
        let (depth, rows) = (known(indices.last().and_then(Num::int))? as usize, indices.len() - 1);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(place), None) if place.axis >= depth => {
                let length = self.site(node).shape(0)?[place.axis].clone();
                self.line_up(node, 2, &place.at(place.axis - depth + rows), &length).map(|()| place)
            }
            _ => {
                self.drop_batch_coordinate(node)?;
                let place = self.aligned(node, 0..3)?;
                self.add_batch_coordinate(node).map(|()| place)
            }
        }
    }

    fn gather(&mut self, node: &mut Node) -> Rule<Place> {
        let (site, axis) = (self.site(node), self.site(node).axis(0)?);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(data), None) if data.axis < axis => Ok(data),
            (Some(data), None) if data.axis > axis => {
                Ok(data.at(data.axis + site.shape(1)?.len() - 1))
            }
            (None, Some(indices)) => Ok(indices.at(axis + indices.axis)),
            (Some(data), _) if data.axis == axis && data.outer.is(1) => {
                self.index_each_sample(node, axis).map(|indices| indices.at(axis + indices.axis))
            }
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

    fn matrix_product(&mut self, node: &mut Node) -> Rule<Place> {
        require((2..node.inputs.len()).all(|i| self.place(node, i).is_none()), MIXES)?;
        let (a, b) = (self.site(node).shape(0)?.len(), self.site(node).shape(1)?.len());
        let stacked = |input, rank| self.place(node, input).is_none_or(|p| p.axis + 2 < rank);
        let are_stacked = stacked(0, a) && stacked(1, b);
        match (self.place(node, 0), self.place(node, 1)) {
            (Some(place), None) if b == 1 && place.axis + 1 < a => Ok(place),
            _ if a < 2 || b < 2 => refuse(MIXES),
            _ if are_stacked => self.broadcast(node),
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
