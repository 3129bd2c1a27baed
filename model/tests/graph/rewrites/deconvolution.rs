use std::cell::Cell;

use nvinfer_model::{DataType, Dim, GraphBuilder, Rewrite, Tensor};
use nvinfer_testkit::Outcome;
use proptest::prelude::*;
use proptest::sample::select;

use super::{ensure_each_close, operations};
use crate::property::check;
use crate::support::{check_declared, ensure, noise, on_reference};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernels {
    Learned,
    /// Each a multiple of one separable kernel.
    Multiples,
    /// That kernel from each channel to itself.
    Same,
}

/// One axis: input, stride, kernel, both pads, output padding, and what a crop takes from each end.
type Axis = (usize, usize, usize, [usize; 2], usize, [usize; 2]);

fn output_length(&(input, stride, kernel, pads, extra, _): &Axis) -> isize {
    ((input - 1) * stride + kernel + extra) as isize - (pads[0] + pads[1]) as isize
}

/// The definition of a deconvolution, which shares no code with the rewrite.
fn scatter(x: &Tensor, weights: &Tensor, groups: usize, axes: &[Axis; 2], bias: &[f32]) -> Tensor {
    let (&[batch, ins, height, width], &[_, outs, rows, columns]) = (x.shape(), weights.shape())
    else {
        unreachable!()
    };
    let [down, across] = axes.map(|axis| output_length(&axis) as usize - axis.5[0] - axis.5[1]);
    let (x, weights) = (x.as_slice::<f32>().unwrap(), weights.as_slice::<f32>().unwrap());
    let channels = outs * groups;
    let mut y = Vec::from_iter(
        (0..batch * channels * down * across).map(|i| bias[i / (down * across) % channels]),
    );
    for (i, value) in x.iter().enumerate() {
        let (sample, input) = (i / (ins * height * width), i / (height * width) % ins);
        for (j, weight) in
            weights[input * outs * rows * columns..][..outs * rows * columns].iter().enumerate()
        {
            let place = |(_, stride, _, pads, _, crop): Axis, cell: usize, tap: usize, length| {
                (cell * stride + tap).checked_sub(pads[0] + crop[0]).filter(|&place| place < length)
            };
            let row = place(axes[0], i / width % height, j / columns % rows, down);
            if let Some((row, column)) = row.zip(place(axes[1], i % width, j % columns, across)) {
                let output = input / (ins / groups) * outs + j / (rows * columns);
                y[((sample * channels + output) * down + row) * across + column] += value * weight;
            }
        }
    }
    Tensor::new([batch, channels, down, across], y).unwrap()
}

pub fn rewritten_deconvolutions_keep_every_element() -> Outcome {
    let axis = || {
        (1..5_usize, 4..7_usize, 1..15_usize, [0..7_usize, 0..7], 0..4_usize, [0..6_usize, 0..6])
    };
    let axis = || {
        axis().prop_filter("empty", |axis| output_length(axis) > (axis.5[0] + axis.5[1]) as isize)
    };
    let kinds = select(vec![Kernels::Learned, Kernels::Multiples, Kernels::Same]);
    let channels = (select(vec![1_usize, 2, 17]), 1..3_usize, 1..3_usize);
    let forms = [Cell::new(0), Cell::new(0)];
    check(200, (axis(), axis(), channels, kinds, any::<[bool; 3]>()), |case| {
        let (down, across, (groups, ins, outs), kind, [biased, cropped, dynamic]) = case;
        let mut axes = [down, across];
        if kind == Kernels::Learned || dynamic {
            // The longer stride only lengthens the output.
            let stride = down.1.max(across.1);
            axes.iter_mut().for_each(|axis| axis.1 = stride);
        }
        if !cropped || dynamic {
            axes.iter_mut().for_each(|axis| axis.5 = [0; 2]);
        }
        let [down, across] = axes;
        let outs = if kind == Kernels::Same { ins } else { outs };
        let shape = [groups * ins, outs, down.2, across.2];
        let random = noise(&[shape.iter().product::<usize>() + 30], 1).to_f32()?;
        let weights = (0..shape.iter().product()).map(|i: usize| {
            let (pair, separable) = (
                i / (down.2 * across.2),
                random[i / across.2 % down.2] * random[15 + i % across.2],
            );
            match kind {
                Kernels::Learned => random[i],
                Kernels::Multiples => separable * random[pair],
                Kernels::Same => separable * f32::from(pair / outs % ins == pair % outs),
            }
        });
        let weights = Tensor::new(shape, weights.collect())?;
        let bias =
            if biased { noise(&[groups * outs], 2).to_f32()? } else { vec![0.0; groups * outs] };

        let mut graph = GraphBuilder::new();
        let side = |axis: Axis, name| if dynamic { Dim::from(name) } else { axis.0.into() };
        let dims = ["n".into(), (groups * ins).into(), side(down, "h"), side(across, "w")];
        let x = graph.input("x", DataType::F32, dims);
        let kernel = graph.constant("kernel", weights.clone());
        let offsets = biased.then(|| graph.constant("bias", Tensor::vector(bias.clone())));
        let mut y = (graph.node("ConvTranspose", [Some(x), Some(kernel), offsets]))
            .attribute("strides", axes.map(|axis| axis.1 as i64))
            .attribute(
                "pads",
                [down.3[0], across.3[0], down.3[1], across.3[1]].map(|pad| pad as i64),
            )
            .attribute("output_padding", axes.map(|axis| axis.4 as i64))
            .attribute("group", groups as i64)
            .add();
        if cropped && !dynamic {
            let starts = graph.ints(&axes.map(|axis| axis.5[0] as i64));
            let ends = graph.ints(&axes.map(|axis| output_length(&axis) as i64 - axis.5[1] as i64));
            let which = graph.ints(&[2, -1]);
            y = graph.op("Slice", [y, starts, ends, which]);
        }
        graph.output("y", y);
        let mut model = graph.finish()?;
        let report = model.rewrite(&[Rewrite::Deconvolution, Rewrite::DenseDeconvolution])?;
        assert_eq!((report.len(), report[0].absorbed.len()), (1, usize::from(cropped && !dynamic)));
        let products = operations(&model).contains(&"MatMul");
        ensure(kind == Kernels::Learned || products != dynamic, || format!("{}", report[0]))?;
        assert_eq!(report[0].rewrite == Rewrite::DenseDeconvolution, !products && ins > 1);
        forms[usize::from(products)].update(|count| count + 1);

        let x = noise(&[2, groups * ins, down.0, across.0], 3);
        let actual = on_reference(&model, &[("x".to_owned(), x.clone())])?;
        check_declared(&model, &actual)?;
        ensure_each_close(&actual[0].1, &scatter(&x, &weights, groups, &axes, &bias), 1e-5)
    })?;
    assert!(forms.iter().all(|count| count.get() >= 40), "{forms:?}");
    Ok(())
}
