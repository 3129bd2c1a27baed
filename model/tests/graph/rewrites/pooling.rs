use std::cell::Cell;

use nvinfer_model::{DataType, Dim, GraphBuilder, Model, Rewrite, Window};
use nvinfer_testkit::Outcome;
use proptest::prelude::*;

use super::{ensure_each_close, operations, rewritten};
use crate::property::check;
use crate::support::{noise, on_reference};

/// One axis: input, window, stride and both pads.
type Axis = (usize, i64, i64, [i64; 2]);

fn pooling([down, across]: [Axis; 2], rounds_up: bool) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x =
        graph.input("x", DataType::F32, [Dim::from("n"), 3.into(), down.0.into(), across.0.into()]);
    let y = (graph.node("MaxPool", [x]))
        .attribute("kernel_shape", [down.1, across.1])
        .attribute("strides", [down.2, across.2])
        .attribute("pads", [down.3[0], across.3[0], down.3[1], across.3[1]])
        .attribute("ceil_mode", i64::from(rounds_up))
        .add();
    graph.output("y", y);
    Ok(graph.finish()?)
}

pub fn rewritten_poolings_keep_every_element() -> Outcome {
    let mostly = |usual: i64, other: i64| prop_oneof![12 => Just(usual), 1 => Just(other)];
    let axis = || (3..10_usize, mostly(2, 3), mostly(2, 1), [mostly(0, 1), mostly(0, 1)]);
    let counts = [Cell::new(0), Cell::new(0)];
    check(300, ([axis(), axis()], any::<bool>()), |(axes, rounds_up)| {
        let shape = [2, 3, axes[0].0, axes[1].0];
        let (old, inputs) = (pooling(axes, rounds_up)?, [("x".to_owned(), noise(&shape, 7))]);
        let mut new = old.clone();
        let report = new.rewrite_with(&[Rewrite::Pooling], &[], true)?;
        assert_eq!(new.outputs(), old.outputs());
        ensure_each_close(
            &on_reference(&new, &inputs)?[0].1,
            &on_reference(&old, &inputs)?[0].1,
            0.0,
        )?;
        let halves = |&(length, window, stride, pads): &Axis| {
            (window, stride, pads) == (2, 2, [0, 0]) && (length % 2 == 0 || !rounds_up)
        };
        assert_eq!(report.len(), usize::from(axes.iter().all(halves)));
        assert_eq!(operations(&new).contains(&"MaxPool"), report.is_empty());
        counts[report.len()].update(|count| count + 1);
        Ok(())
    })?;
    assert!(counts.iter().all(|count| count.get() >= 50), "{counts:?}");
    Ok(())
}

pub fn a_rewritten_pooling_takes_another_size() -> Outcome {
    let at = |mut model: Model, shape: [usize; 4]| {
        model.set_input_shape("x", &shape)?;
        on_reference(&model, &[("x".to_owned(), noise(&shape, 1))])
    };
    for rounds_up in [false, true] {
        let old = pooling([(4, 2, 2, [0, 0]); 2], rounds_up)?;
        let (new, report) = rewritten(&old, Rewrite::Pooling, &[1, 3, 4, 4])?;
        assert_eq!(report.len(), usize::from(!rounds_up));
        for shape in [2, 3, 10, 11].map(|width| [1, 3, 3, width]) {
            ensure_each_close(&at(new.clone(), shape)?[0].1, &at(old.clone(), shape)?[0].1, 0.0)?;
        }
    }
    Ok(())
}

pub fn a_quantised_model_keeps_its_poolings() -> Outcome {
    for comes_quantised in [false, true] {
        let mut graph = GraphBuilder::new();
        let data_type = if comes_quantised { DataType::I8 } else { DataType::F32 };
        let (x, scale) = (graph.input("x", data_type, [1, 3, 4, 4]), graph.scalar(0.1));
        let x = if comes_quantised { graph.op("DequantizeLinear", [x, scale]) } else { x };
        let x = graph.max_pool(x, &Window::new([2, 2]).strides([2, 2]));
        let y = if comes_quantised { x } else { graph.op("QuantizeLinear", [x, scale]) };
        graph.output("y", y);
        assert_eq!(graph.finish()?.rewrite(&[Rewrite::Pooling])?, []);
    }
    Ok(())
}
