//! Operands that were made for the old batch, such as a class token, a mask or a first state.

use super::rules::{FIXED, MISALIGNED};
use super::{MIXES, Place, Walk, require};
use crate::infer::{Num, Rule, known};
use crate::onnx::Node;
use crate::{DataType, Tensor};

impl Walk<'_> {
    /// Checks that an input has its samples at `place`, along an axis of this `length`. One that
    /// holds none is repeated for each sample, if it was the same for each of the old batch.
    pub(super) fn line_up(
        &mut self,
        node: &mut Node,
        input: usize,
        place: &Place,
        length: &Num,
    ) -> Rule<()> {
        let shape = self.site(node).shape(input)?.to_vec();
        let own = known(shape.get(place.axis))?;
        if let Some(other) = self.place(node, input) {
            let same = other.axis == place.axis && other.outer.same(&place.outer);
            return require(same && own.same(length), MISALIGNED);
        }
        require(own.same(&self.old(length)), FIXED)?;
        let (base, shared) = (node.label().to_owned(), node.inputs[input].clone());
        node.inputs[input] = if own.is(1) {
            let ones = self.editor.ints(&base, "ones", &vec![1; shape.len()]);
            let target = self.with_length(&base, &ones, place.axis, length)?;
            self.editor.op(&base, "Expand", &[&shared, &target])
        } else {
            let outer = known(place.outer.int())?;
            let inner = known(known(own.int())?.checked_div(outer * self.size))?;
            require(self.size == 1 || self.is_uniform(&shared, place.axis, inner), FIXED)?;
            let rows = self.first_sample(&base, outer, inner);
            let gather = self.editor.node(&base, "Gather", &[&shared, &rows]);
            self.editor.add(gather.with("axis", place.axis as i64))
        };
        self.samples.insert(node.inputs[input].clone(), place.clone());
        Ok(())
    }

    /// Whether a weight is the same for each sample of the old batch, each of which has `inner` rows.
    fn is_uniform(&self, name: &str, axis: usize, inner: i64) -> bool {
        let check = || {
            let weight = self.weights.get(name)?;
            let sample =
                inner as usize * weight.data_type().bytes_for(&weight.shape().ok()?[axis + 1..])?;
            let data = weight.data().ok().filter(|_| sample > 0)?;
            let is_repeated = |batch: &[u8]| batch.chunks(sample).all(|it| *it == batch[..sample]);
            Some(data.chunks(sample * self.size as usize).all(is_repeated))
        };
        check().unwrap_or(false)
    }

    /// For each row of a new axis `[outer, batch, inner]`, that of the old batch's first sample.
    fn first_sample(&mut self, base: &str, outer: i64, inner: i64) -> String {
        let (stride, batch) = (self.size * inner, self.batch_size());
        let rows = (0..outer).flat_map(|i| (0..inner).map(move |j| i * stride + j)).collect();
        let rows =
            Tensor::new::<i64>([outer as usize, 1, inner as usize], rows).expect("they fill it");
        let rows = self.editor.constant(base, "rows", rows);
        let [one, flat] = [1, -1].map(|length| self.editor.ints(base, "length", &[length]));
        let shape = self.editor.node(base, "Concat", &[&batch, &one]).with("axis", 0);
        let shape = self.editor.add(shape);
        let rows = self.editor.op(base, "Expand", &[&rows, &shape]);
        self.editor.op(base, "Reshape", &[&rows, &flat])
    }

    /// For a `Gather` along the samples' own axis, as from a tensor that was flattened. With a batch
    /// of one, its indices could only mean that sample, so each sample gets them for its own rows.
    pub(super) fn index_each_sample(&mut self, node: &mut Node, axis: usize) -> Rule<Place> {
        let (site, place) = (self.site(node), self.place(node, 1).unwrap_or(Place::outermost(0)));
        let (shape, data_type) = (site.shape(1)?.to_vec(), site.input(1).data_type);
        require(
            self.size == 1 && !self.was_dynamic && !shape.is_empty() && place.outer.is(1),
            MIXES,
        )?;
        let rows = known(self.old(&site.shape(0)?[axis]).int())?;
        let each = known(self.old(&shape[place.axis]).int())?;
        self.line_up(node, 1, &place, &Num::symbol(self.symbol).times(&each.into()))?;
        let base = node.label().to_owned();
        let [rows, each] =
            [rows, each].map(|x| self.editor.constant(&base, "count", Tensor::scalar(x)));
        let numbers = self.numbers(&base, &each, shape.len() - place.axis);
        let editor = &mut self.editor;
        let starts = editor.op(&base, "Mul", &[&numbers, &rows]);
        if data_type != DataType::I64 {
            let cast = editor.node(&base, "Cast", &[&node.inputs[1]]).with("to", DataType::I64);
            node.inputs[1] = editor.add(cast);
        }
        // A negative index counts from the end of its sample.
        let within = editor.op(&base, "Mod", &[&node.inputs[1], &rows]);
        node.inputs[1] = editor.op(&base, "Add", &[&within, &starts]);
        Ok(place)
    }

    /// Each sample's number, `each` times over, along the first of `rank` axes.
    fn numbers(&mut self, base: &str, each: &str, rank: usize) -> String {
        let (batch, editor) = (self.batch_size(), &mut self.editor);
        let [zero, one] = [0, 1].map(|x| editor.constant(base, "bound", Tensor::scalar::<i64>(x)));
        let batch = editor.op(base, "Gather", &[&batch, &zero]);
        let count = editor.op(base, "Mul", &[&batch, each]);
        let rows = editor.op(base, "Range", &[&zero, &count, &one]);
        let numbers = editor.op(base, "Div", &[&rows, each]);
        let column = editor.ints(base, "shape", &[&[-1], &vec![1; rank - 1][..]].concat());
        editor.op(base, "Reshape", &[&numbers, &column])
    }

    /// For a `GatherND` or a `ScatterND` whose first coordinate names the one sample of the old
    /// batch, and whose rows of coordinates lie along a first axis of length 1.
    pub(super) fn drop_batch_coordinate(&mut self, node: &mut Node) -> Rule<()> {
        let (data, indices) = (self.site(node).shape(0)?, self.site(node).shape(1)?);
        let is_one = |shape: &[Num]| shape.len() > 1 && self.old(&shape[0]).is(1);
        let leads = |input| self.place(node, input).is_none_or(|place| place.axis == 0);
        let has_more = indices.last().and_then(Num::int) > Some(1);
        let is_alone = self.size == 1 && !self.was_dynamic && is_one(data) && is_one(indices);
        require(is_alone && has_more && (0..node.inputs.len()).all(leads), MIXES)?;
        let (base, place) = (node.label().to_owned(), self.place(node, 1));
        let [start, end, axis] =
            [1, i32::MAX.into(), -1].map(|x| self.editor.ints(&base, "bound", &[x]));
        node.inputs[1] = self.editor.op(&base, "Slice", &[&node.inputs[1], &start, &end, &axis]);
        self.samples.extend(place.map(|place| (node.inputs[1].clone(), place)));
        Ok(())
    }

    /// Puts each sample's index before its coordinates.
    pub(super) fn add_batch_coordinate(&mut self, node: &mut Node) -> Rule<()> {
        let (base, indices) = (node.label().to_owned(), node.inputs[1].clone());
        let once = self.editor.constant(&base, "count", Tensor::scalar(1_i64));
        let numbers = self.numbers(&base, &once, self.site(node).shape(1)?.len());
        let editor = &mut self.editor;
        let [start, end, axis] = [0, 1, -1].map(|x| editor.ints(&base, "bound", &[x]));
        let first = editor.op(&base, "Slice", &[&indices, &start, &end, &axis]);
        let shape = editor.op(&base, "Shape", &[&first]);
        let numbers = editor.op(&base, "Expand", &[&numbers, &shape]);
        let joined = editor.node(&base, "Concat", &[&numbers, &indices]).with("axis", -1);
        node.inputs[1] = editor.add(joined);
        Ok(())
    }
}
