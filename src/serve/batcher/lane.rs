//! A context that runs batches, and its warm-up.

use super::batch::{Batch, Lane};
use super::layout::{Layout, OutputLayout, resized};
use crate::engine::Engine;
use crate::error::{Result, invalid};
use crate::run::{Bindings, Context, Launch};

pub(super) struct GpuLane {
    context: Context,
    bindings: Bindings,
}

impl GpuLane {
    /// Compiles and captures each padded shape, and finds which axes of the outputs are padded.
    pub fn warm(engine: &Engine, layout: &Layout) -> Result<(Self, Vec<OutputLayout>)> {
        let mut this = GpuLane { context: engine.context()?, bindings: engine.bindings()? };
        // A NaN is looked for in each request's own rows.
        this.context.allow_nan(true);
        this.context.set_optimization_profile(Some(0))?;
        // The extra 8 are for shapes that vary along an axis which is not padded.
        this.context.set_cached_shapes(layout.batch_sizes.len() * layout.lengths.len() + 8)?;

        // The largest come first, since reallocating a buffer would invalidate earlier graphs.
        let mut outputs = Vec::new();
        for &size in layout.batch_sizes.iter().rev() {
            let mut seen = Vec::new();
            for &length in layout.lengths.iter().rev() {
                seen.push((length, this.warm_up(layout, size, length)?));
            }
            let describe = |(index, output): (usize, &nvinfer_model::TensorInfo)| {
                let shapes =
                    Vec::from_iter(seen.iter().map(|(length, all)| (*length, &*all[index])));
                let padded = padded_axes(output.name(), size, &shapes)?;
                Ok(OutputLayout {
                    name: output.name().to_owned(),
                    data_type: output.data_type(),
                    padded,
                })
            };
            outputs = engine.outputs().iter().enumerate().map(describe).collect::<Result<_>>()?;
        }
        // Finding the padded axes of an output takes its shapes at two lengths.
        if let ([length], Some(input)) =
            (&layout.lengths[..], layout.inputs.iter().find(|it| !it.padded.is_empty()))
        {
            let (size, range) = (layout.batch_sizes[0], &input.range);
            let other = [range.min[input.padded[0]].max(1), range.max[input.padded[0]]]
                .into_iter()
                .find(|it| it != length);
            let other = other.expect("a padded axis varies");
            let seen = [
                (*length, this.shapes(layout, size, *length)?),
                (other, this.shapes(layout, size, other)?),
            ];
            for (index, output) in outputs.iter_mut().enumerate() {
                let output: &mut OutputLayout = output;
                output.padded = padded_axes(
                    &output.name,
                    size,
                    &seen.each_ref().map(|(length, all)| (*length, &*all[index])),
                )?;
            }
            this.warm_up(layout, size, *length)?;
        }
        this.context.save_kernels();
        Ok((this, outputs))
    }

    fn zeros(&mut self, layout: &Layout, size: usize, length: usize) -> Result<()> {
        layout.inputs.iter().try_for_each(|input| {
            let shape = resized(&input.range.opt, size, &input.padded, length);
            self.bindings.fill(&input.name, &shape, |bytes| bytes.fill(0))
        })
    }

    /// Each output's shape at this size.
    fn shapes(&mut self, layout: &Layout, size: usize, length: usize) -> Result<Vec<Vec<usize>>> {
        self.zeros(layout, size, length)?;
        self.context.prepare(&mut self.bindings)?;
        let outputs = self.context.engine().outputs().iter();
        outputs.map(|output| Ok(self.bindings.shape(output.name())?.to_vec())).collect()
    }

    fn warm_up(&mut self, layout: &Layout, size: usize, length: usize) -> Result<Vec<Vec<usize>>> {
        let shapes = self.shapes(layout, size, length)?;
        for _ in 0..3 {
            self.zeros(layout, size, length)?;
            self.context.enqueue(&mut self.bindings)?;
            if self.context.last_launch() == Some(Launch::Graph) {
                break;
            }
        }
        self.bindings.outputs()?;
        Ok(shapes)
    }
}

/// The axes of an output that have the padded length, given its shape at each length.
fn padded_axes(name: &str, size: usize, shapes: &[(usize, &[usize])]) -> Result<Vec<usize>> {
    let (first, mut padded) = (shapes[0].1, Vec::new());
    if shapes.iter().any(|(_, shape)| shape.first() != Some(&size)) {
        return invalid(
            "batcher",
            format!(
                "the output {name:?} is {first:?} for a batch of {size}, so it has no row for each sample"
            ),
        );
    }
    for axis in 1..first.len() {
        if shapes.iter().all(|(_, shape)| shape[axis] == first[axis]) {
            continue;
        } else if shapes.iter().any(|(length, shape)| shape[axis] != *length) {
            return invalid(
                "pad",
                format!(
                    "axis {axis} of the output {name:?} follows the padded length without being it, so it cannot be cut back"
                ),
            );
        }
        padded.push(axis);
    }
    Ok(padded)
}

impl Lane for GpuLane {
    fn start(&mut self, layout: &Layout, batch: &Batch) -> Result<()> {
        for (index, input) in layout.inputs.iter().enumerate() {
            let shape = batch.shape(index, input);
            self.bindings
                .fill(&input.name, &shape, |bytes| batch.fill(index, input, &shape, bytes))?;
        }
        self.context.enqueue(&mut self.bindings)
    }

    fn finish(&mut self, layout: &Layout, read: &mut dyn FnMut(&[usize], &[u8])) -> Result<()> {
        let outputs = self.bindings.outputs()?;
        for output in &layout.outputs {
            read(outputs.shape(&output.name)?, outputs.bytes(&output.name)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_axis_that_is_the_length_is_cut_back() {
        let axes = |long: &[usize], short: &[usize]| {
            padded_axes("y", 2, &[(32, long), (16, short)]).map_err(|it| it.to_string())
        };
        assert_eq!(axes(&[2, 32, 32, 32], &[2, 16, 32, 16]), Ok(vec![1, 3]));
        assert!(axes(&[2, 16], &[2, 8]).unwrap_err().contains("cannot be cut back"));
        assert!(axes(&[64, 3], &[32, 3]).unwrap_err().contains("no row for each sample"));
    }
}
