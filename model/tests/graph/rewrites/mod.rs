//! Each rewrite against the unrewritten graph, element by element, so that the borders count.

mod deconvolution;
mod pooling;

use nvinfer_model::{
    DataType, GraphBuilder, ImportOptions, Model, Rewrite, Rewritten, Tensor, Value, Window,
};
use nvinfer_testkit::{Outcome, Trial, corpus, run_python, trials};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use self::deconvolution::rewritten_deconvolutions_keep_every_element;
use self::pooling::{
    a_quantised_model_keeps_its_poolings, a_rewritten_pooling_takes_another_size,
    rewritten_poolings_keep_every_element,
};
use crate::property::check;
use crate::support::{assert_error, check_declared, ensure, noise, on_onnxruntime, on_reference};

pub fn all() -> Vec<Trial> {
    trials![
        rewritten_deconvolutions_keep_every_element,
        rewritten_poolings_keep_every_element,
        a_rewritten_pooling_takes_another_size,
        a_quantised_model_keeps_its_poolings,
        rewritten_lrn_keeps_every_element,
        rewritten_lrn_does_not_overflow_fp16,
        long_sums_in_parts_keep_every_element,
        only_deep_plain_networks_have_long_sums,
        rewritten_affine_steps_keep_every_element,
        a_shift_stays_before_a_padded_convolution,
        a_large_offset_stays_and_keeps_fp16_accurate,
        a_tensor_that_others_read_is_not_folded_away,
        unnamed_nodes_get_names_of_their_own,
        no_ops_go_and_their_look_alikes_stay,
        fcn_alexnet_is_rewritten_and_keeps_its_result,
        rewrites_parse_from_their_names,
    ]
}

fn operations(model: &Model) -> Vec<&str> {
    model.operations().map(|(_, operation)| operation).collect()
}

fn ensure_each_close(actual: &Tensor, expected: &Tensor, tolerance: f32) -> Outcome {
    ensure(actual.shape() == expected.shape(), || format!("{actual:?} is not {expected:?}"))?;
    let (actual, expected) = (actual.to_f32()?, expected.to_f32()?);
    let largest = expected.iter().fold(0f32, |largest, value| largest.max(value.abs()));
    let is_close = |&i: &usize| (actual[i] - expected[i]).abs() <= tolerance * largest;
    match (0..actual.len()).find(|index| !is_close(index)) {
        Some(i) => ensure(false, || format!("element {i} is {}, not {}", actual[i], expected[i])),
        None => Ok(()),
    }
}

/// Rewrites `model`, and checks that it still gives what it gave for an input `x` of this shape.
fn rewritten(model: &Model, rewrite: Rewrite, shape: &[usize]) -> Outcome<(Model, Vec<Rewritten>)> {
    let (mut new, inputs) = (model.clone(), [("x".to_owned(), noise(shape, 7))]);
    let report = new.rewrite(&[rewrite])?;
    assert_eq!((new.inputs(), new.outputs()), (model.inputs(), model.outputs()));
    let actual = on_reference(&new, &inputs)?;
    check_declared(&new, &actual)?;
    for ((_, actual), (_, expected)) in actual.iter().zip(on_reference(model, &inputs)?) {
        ensure_each_close(actual, &expected, 1e-5)?;
    }
    Ok((new, report))
}

fn lrn(channels: usize, size: usize, [alpha, beta, bias]: [f32; 3]) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2, channels, 3, 2]);
    let node = graph.node("LRN", [x]).attribute("size", size as i64).attribute("alpha", alpha);
    let y = node.attribute("beta", beta).attribute("bias", bias).add();
    graph.output("y", y);
    Ok(graph.finish()?)
}

/// ONNX's definition.
fn normalised(x: &Tensor, size: usize, [alpha, beta, bias]: [f32; 3]) -> Outcome<Tensor> {
    let (channels, values) = (x.shape()[1], x.as_slice::<f32>()?);
    let y = (0..values.len()).map(|i| {
        let channel = i / 6 % channels;
        let window = channel.saturating_sub((size - 1) / 2)..channels.min(channel + size / 2 + 1);
        let sum: f32 = window.map(|other| values[i - 6 * channel + 6 * other].powi(2)).sum();
        values[i] / (bias + alpha / size as f32 * sum).powf(beta)
    });
    Ok(Tensor::new(x.shape(), y.collect())?)
}

fn scaled_noise(channels: usize, scale: f32) -> Outcome<Tensor> {
    let x = noise(&[2, channels, 3, 2], 5);
    let largest = x.to_f32()?.into_iter().map(f32::abs).fold(0.0, f32::max);
    Ok(Tensor::new(x.shape(), x.to_f32()?.into_iter().map(|x| x / largest * scale).collect())?)
}

fn rewritten_lrn_keeps_every_element() -> Outcome {
    let numbers = [(-6.0..-2.5_f32).boxed(), (0.1..1.0_f32).boxed(), (0.5..3.0_f32).boxed()];
    check(60, (1..20_usize, 1..19_usize, numbers), |(channels, size, [power, beta, bias])| {
        let numbers = [10f32.powf(power), beta, bias];
        let (mut model, x) = (lrn(channels, size, numbers)?, scaled_noise(channels, 500.0)?);
        assert_eq!(model.rewrite(&[Rewrite::Lrn])?.len(), 1);
        let actual = on_reference(&model, &[("x".to_owned(), x.clone())])?;
        ensure_each_close(&actual[0].1, &normalised(&x, size, numbers)?, 1e-5)
    })
}

fn rewritten_lrn_does_not_overflow_fp16() -> Outcome {
    let numbers = [1e-4, 0.75, 1.0];
    let mut model = lrn(8, 5, numbers)?;
    model.rewrite(&[Rewrite::Lrn])?;
    assert_eq!(model.convert_to_fp16()?.kept, []);
    let full = Tensor::new([2, 8, 3, 2], vec![65504f32; 96])?;
    for x in [scaled_noise(8, 0.01)?, scaled_noise(8, 300.0)?, scaled_noise(8, 65504.0)?, full] {
        let actual = on_reference(&model, &[("x".to_owned(), x.clone())])?;
        ensure_each_close(&actual[0].1, &normalised(&x, 5, numbers)?, 3e-3)?;
    }
    // No scale suits both the largest squares and the smallest that matter here.
    assert_eq!(lrn(8, 5, [1.0, 0.75, 1.0])?.rewrite(&[Rewrite::Lrn])?, []);
    Ok(())
}

/// One of six factors and offsets, with a value for each channel or one for all.
fn affine_step(
    graph: &mut GraphBuilder,
    x: Value,
    (step, each): (usize, bool),
    shape: &[usize],
) -> Value {
    let mut constant = |shape: &[usize], seed: u32| {
        let values = noise(shape, seed + step as u32).to_f32().unwrap();
        let values = values.into_iter().map(|value| 1.0 + 0.3 * value.sin()).collect();
        graph.constant("values", Tensor::new(shape, values).unwrap())
    };
    if step == 0 {
        let parameters = [1, 2, 3, 4].map(|seed| constant(&shape[..1], seed));
        return graph.batch_norm(x, parameters, 0.01);
    }
    let values = constant(if each { shape } else { &[] }, 1);
    let operation = ["Mul", "Add", "Sub", "Div", "Sub"][step - 1];
    graph.op(operation, if step == 1 || step == 5 { [values, x] } else { [x, values] })
}

fn rewritten_affine_steps_keep_every_element() -> Outcome {
    let steps = || vec((0..6_usize, any::<bool>()), 0..4);
    let layers = select(vec!["Conv", "ConvTranspose", "Gemm"]);
    check(150, (steps(), steps(), layers, any::<[bool; 3]>()), |(before, after, layer, flags)| {
        let [biased, padded, other_form] = flags;
        let pixel: &[usize] = if layer == "Gemm" { &[] } else { &[1, 1] };
        let shape = if layer == "Gemm" { vec![3, 4] } else { vec![3, 4, 4, 6] };
        let mut graph = GraphBuilder::new();
        let mut x = graph.input("x", DataType::F32, &shape);
        for &step in &before {
            x = affine_step(&mut graph, x, step, &[&[4], pixel].concat());
        }
        let groups = 1 + usize::from(other_form);
        let kernel = match layer {
            "Conv" => vec![6, 4 / groups, 3, 3],
            "ConvTranspose" => vec![4, 6 / groups, 3, 3],
            _ => {
                if other_form {
                    vec![6, 4]
                } else {
                    vec![4, 6]
                }
            }
        };
        let kernel = graph.constant("kernel", noise(&kernel, 1));
        let bias = biased.then(|| graph.constant("bias", noise(&[6], 2)));
        let node = graph.node(layer, [Some(x), Some(kernel), bias]).name("layer");
        let mut y = match layer {
            "Gemm" => node.attribute("transB", other_form),
            _ => node
                .attribute("group", groups as i64)
                .attribute("pads", [0, 0, i64::from(padded), 0]),
        }
        .add();
        for &step in &after {
            y = affine_step(&mut graph, y, step, &[&[6], pixel].concat());
        }
        graph.output("y", y);
        let (model, _) = rewritten(&graph.finish()?, Rewrite::Affine, &shape)?;
        assert_eq!(model.operations().last(), Some(("layer", layer)));
        let left = operations(&model);
        ensure(layer != "Conv" || padded || left.len() == 1, || format!("{left:?} are left"))
    })
}

fn long_sums_in_parts_keep_every_element() -> Outcome {
    let cases = (150..200_usize, 1..5_usize, 1..3_usize, 0..3_usize, any::<bool>());
    check(24, cases, |(channels, outputs, stride, pad, has_bias)| {
        let (mut graph, shape) = (GraphBuilder::new(), [2, 8, 6, 5]);
        let x = graph.input("x", DataType::F32, shape);
        // Its sums are long enough to set the rule off, but it has too few channels to split.
        let wide = graph.constant("wide", noise(&[1, 8, 1, 8193], 1));
        let x = graph.conv(x, wide, None, &Window::new([1, 8193]).pads([0, 4096], [0, 4096]));
        let spread = graph.constant("spread", noise(&[channels, 1, 1, 1], 2));
        let x = graph.conv(x, spread, None, &Window::new([1, 1]));
        let x = graph.relu(x);
        graph.layer("long");
        let kernel = graph.constant("kernel", noise(&[outputs, channels, 5, 3], 3));
        let bias = has_bias.then(|| graph.constant("bias", noise(&[outputs], 4)));
        let window = Window::new([5, 3]).strides([stride, 1]).pads([pad, 0], [0, pad]);
        let y = graph.conv(x, kernel, bias, &window);
        graph.output("y", y);
        let (_, report) = rewritten(&graph.finish()?, Rewrite::LongSums, &shape)?;
        ensure(report.iter().map(|change| &change.node).eq(["long"]), || format!("{report:?}"))
    })
}

fn only_deep_plain_networks_have_long_sums() -> Outcome {
    let options = ImportOptions::new().random_weights(1);
    let pose = options.clone().input("image", [1, 3, 64, 64]);
    for (name, options, split) in [
        ("openpose_coco", &pose, 57),
        ("fcn_alexnet", &options, 0),
        ("googlenet", &options, 0),
        ("resnet50", &options, 0),
    ] {
        let path = corpus()?.join(format!("caffe/deploy/{name}.prototxt"));
        let report = Model::open_with(path, options)?.rewrite(&[Rewrite::LongSums])?;
        assert_eq!(report.len(), split, "{name}: {report:?}");
    }
    Ok(())
}

fn a_shift_stays_before_a_padded_convolution() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 2, 4, 4]);
    let [shift, factor] = [-116.0, 0.5].map(|value| graph.scalar(value));
    let x = graph.op("Add", [x, shift]);
    let x = graph.node("Mul", [x, factor]).name("halve").add();
    graph.layer("conv");
    let kernel = graph.constant("kernel", noise(&[2, 2, 3, 3], 1));
    let y = graph.conv(x, kernel, None, &Window::new([3, 3]).pads([1, 1], [1, 1]));
    graph.output("y", y);
    let (model, report) = rewritten(&graph.finish()?, Rewrite::Affine, &[1, 2, 4, 4])?;
    assert_eq!(operations(&model), ["Add", "Conv"]);
    assert_eq!(report[0].to_string(), "conv has new weights, with halve folded in");
    Ok(())
}

fn a_large_offset_stays_and_keeps_fp16_accurate() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 2, 2, 2]);
    let (mean, kernel) = (graph.scalar(1000.0), graph.constant("kernel", noise(&[2, 2, 1, 1], 1)));
    let x = graph.op("Sub", [x, mean]);
    let y = graph.conv(x, kernel, None, &Window::new([1, 1]));
    graph.output("y", y);
    let (model, x) =
        (graph.finish()?, Tensor::new([1, 2, 2, 2], (996..1004).map(|x| x as f32).collect())?);
    let (mut half, inputs) = (model.clone(), [("x".to_owned(), x)]);
    assert_eq!(half.rewrite(Rewrite::ALL)?, []);
    half.convert_to_fp16()?;
    ensure_each_close(
        &on_reference(&half, &inputs)?[0].1,
        &on_reference(&model, &inputs)?[0].1,
        2e-3,
    )
}

fn unnamed_nodes_get_names_of_their_own() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let script = "import onnx, sys\n\
   model = onnx.parser.parse_model('<ir_version: 8, opset_import: [\"\": 13]> \
   g (float[2] x) => (float[2] y) { a = Relu(x) y = Neg(a) }')\n\
   model.graph.node[1].name = 'a'\n\
   onnx.save(model, sys.argv[1], 'protobuf')";
    run_python(&["onnx"], script, [file.path()])?;
    let mut model = Model::onnx(&file)?;
    model.rewrite(Rewrite::ALL)?;
    assert_eq!(Vec::from_iter(model.operations()), [("a_2", "Relu"), ("a", "Neg")]);
    Ok(())
}

fn a_tensor_that_others_read_is_not_folded_away() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 2, 2, 2]);
    let kernels = [1, 2, 3, 4].map(|seed| graph.constant("kernel", noise(&[2, 2, 1, 1], seed)));
    let [shown, shared, wide, tied, twin] =
        [0, 1, 2, 3, 3].map(|i| graph.conv(x, kernels[i], None, &Window::new([1, 1])));
    let two = graph.scalar(2.0);
    graph.output("shown", shown);
    let columns = graph.constant("columns", noise(&[2], 2));
    for (name, operands) in [
        ("a", [shown, two]),
        ("b", [shared, two]),
        ("c", [shared, two]),
        ("d", [wide, columns]),
        ("e", [tied, two]),
        ("f", [twin, two]),
    ] {
        let product = graph.op("Mul", operands);
        graph.output(name, product);
    }
    assert_eq!(rewritten(&graph.finish()?, Rewrite::Affine, &[1, 2, 2, 2])?.1, []);
    Ok(())
}

fn no_ops_go_and_their_look_alikes_stay() -> Outcome {
    const NO_OPS: usize = 9;
    let step = |graph: &mut GraphBuilder, x: Value, step: usize| {
        let [zero, one] = [0.0, 1.0].map(|value| graph.scalar(value));
        let [first, last, far, before] = [0, -1, 9, -9].map(|index| graph.ints(&[index]));
        let [no_pads, moving] = [[0; 8], [0, 0, 1, 0, 0, 0, -1, 0]].map(|pads| graph.ints(&pads));
        match step {
            0 => graph.op("Identity", [x]),
            1 => graph.op("Dropout", [x]),
            2 => graph.op("Add", [zero, x]),
            3 => graph.op("Pow", [x, one]),
            4 => graph.reshape(x, &[0, 3, 3, -1]),
            5 => graph.transpose(x, &[0, 1, 2, 3]),
            6 => graph.op("Slice", [x, first, far, last]),
            7 => graph.op("Pad", [x, no_pads]),
            8 => graph.max_pool(x, &Window::new([1, 1])),
            9 => graph.op("Sub", [zero, x]),
            10 => graph.op("Add", [x, one]),
            11 => graph.transpose(x, &[0, 1, 3, 2]),
            12 => graph.op("Slice", [x, last, before, last, last]),
            13 => graph.max_pool(x, &Window::new([3, 3]).pads([1, 1], [1, 1])),
            _ => graph.op("Pad", [x, moving]),
        }
    };
    check(100, vec((0..14_usize, proptest::bool::weighted(0.2)), 1..8), |steps| {
        let mut graph = GraphBuilder::new();
        let mut x = graph.input("x", DataType::F32, [2, 3, 3, 3]);
        // Between two tensors that must keep their names, one node has to stay.
        let (mut expected, mut since_named) = (0, 0);
        for (index, &(which, shown)) in steps.iter().enumerate() {
            x = step(&mut graph, x, which);
            since_named += usize::from(which >= NO_OPS);
            if shown || index + 1 == steps.len() {
                graph.output(&format!("y{index}"), x);
                expected += std::mem::take(&mut since_named).max(1);
            }
        }
        let (model, report) = rewritten(&graph.finish()?, Rewrite::NoOps, &[2, 3, 3, 3])?;
        let left = operations(&model);
        ensure((left.len(), report.len()) == (expected, steps.len() - expected), || {
            format!("{left:?}")
        })
    })?;

    // This one moves the rows down, and keeps the shape.
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2, 3, 3, 3]);
    let x = step(&mut graph, x, 14);
    let y = graph.relu(x);
    graph.output("y", y);
    assert_eq!(graph.finish()?.rewrite(&[Rewrite::NoOps])?, []);
    Ok(())
}

fn fcn_alexnet_is_rewritten_and_keeps_its_result() -> Outcome {
    let options = ImportOptions::new().random_weights(1).input("data", [1, 3, 70, 45]);
    let model = Model::open_with(corpus()?.join("caffe/deploy/fcn_alexnet.prototxt"), &options)?;
    let mut new = model.clone();
    let report = new.rewrite(Rewrite::ALL)?;
    let report = report.iter().filter(|change| change.rewrite != Rewrite::NoOps);
    assert_eq!(
        report.map(Rewritten::to_string).collect::<Vec<_>>(),
        [
            "upscore_21classes is two matrix products, with score folded in",
            "norm1 sums its window with a 1x1 convolution",
            "norm2 sums its window with a 1x1 convolution",
        ]
    );
    let inputs = [("data".to_owned(), noise(&[1, 3, 70, 45], 1))];
    let [actual, expected] = [new, model].map(|model| on_onnxruntime(&model, &inputs));
    ensure_each_close(&actual?[0].1, &expected?[0].1, 1e-4)
}

fn rewrites_parse_from_their_names() -> Outcome {
    for &rewrite in Rewrite::ALL {
        assert_eq!(rewrite.to_string().to_uppercase().parse::<Rewrite>()?, rewrite);
    }
    assert_error(
        "fast".parse::<Rewrite>(),
        "try no-ops, affine, deconvolution, dense-deconvolution, lrn",
    );
    Ok(())
}
