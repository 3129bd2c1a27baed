use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use nvinfer::DataType::{self, F32};
use nvinfer::network::*;
use nvinfer::{Builder, Calibration, Error, Plan, Precision, Result, Rewrite, Tensor};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::common::layers::{self, CASES, DEFINED_ONLY, Layers, X_SHAPE, floats, ints, tensor};
use crate::common::models::{small_net, unary};
use crate::common::{assert_error, builder, loops, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        defined_layers_build_into_one_engine,
        every_layer_type_of_the_version_can_be_defined,
        loops_build_with_their_bounds,
        a_parsed_network_is_read_and_extended,
        bad_layers_are_refused_where_they_are_added,
        options_for_a_definition_are_honoured_or_refused,
        a_definition_is_cached_by_all_that_it_does,
        a_definition_that_panics_leaves_the_builder_usable,
    ]
}

/// Runs `look` on an empty network, and builds nothing.
fn inspect<T: Send>(look: impl Fn(&Network) -> Result<T> + Sync) -> Outcome<T> {
    let seen = Mutex::new(None);
    let stopped = builder()?.build_plan(&Definition::new(|net| {
        *seen.lock().unwrap() = Some(look(net)?);
        Err(Error::Cancelled)
    }));
    match stopped {
        Err(Error::Cancelled) => Ok(seen.into_inner().unwrap().unwrap()),
        other => Err(other.unwrap_err().into()),
    }
}

fn build(builder: &Builder, shape: &[i64], layers: Layers) -> Result<Plan> {
    builder.build_plan(&Definition::new(|net| {
        net.output("y", layers(net, net.input("x", F32, shape)?)?)
    }))
}

fn outputs(plan: &Plan) -> Vec<String> {
    plan.metadata().unwrap().outputs().iter().map(|output| output.name().to_owned()).collect()
}

fn defined_layers_build_into_one_engine() -> Outcome {
    let plan =
        builder()?.build_plan(&Definition::new(|net| layers::define(net, CASES).map(drop)))?;
    let names = inspect(|net| layers::define(net, CASES))?;
    assert_eq!(outputs(&plan), names);
    if tensorrt()?.capabilities().builds_without_gpu {
        for case in CASES.iter().filter(|case| names.contains(&case.name)) {
            assert_eq!(outputs(&build(&builder()?, &X_SHAPE, case.layers)?), ["y"]);
        }
    }
    Ok(())
}

fn every_layer_type_of_the_version_can_be_defined() -> Outcome {
    let mut kinds = BTreeSet::new();
    // NVIDIA's library for aarch64 refuses the last of these layers.
    let lacks_collectives = cfg!(target_arch = "aarch64");
    let (collective, others) = DEFINED_ONLY.split_last().unwrap();
    assert_eq!(collective.name, "collective");
    for cases in [CASES, if lacks_collectives { others } else { DEFINED_ONLY }] {
        kinds.extend(inspect(|net| {
            layers::define(net, cases)?;
            net.layers()?.into_iter().map(Layer::kind).collect::<Result<Vec<_>>>()
        })?);
    }
    let trt = tensorrt()?;
    let all = trt.sys().table().enumerators("LayerType").map(|(kind, _)| kind);
    let mut missing =
        Vec::from_iter(all.filter(|kind| !kinds.contains(kind) && !kind.contains("PLUGIN")));
    if !trt.capabilities().data_dependent_shapes {
        missing.retain(|kind| !["kNMS", "kNON_ZERO"].contains(kind));
    }
    if lacks_collectives {
        println!("skipped the collective layer");
        missing.retain(|kind| *kind != "kDIST_COLLECTIVE");
    }
    assert_eq!(missing, [""; 0]);
    Ok(())
}

fn loops_build_with_their_bounds() -> Outcome {
    for case in loops::CASES {
        println!("{}", case.name);
        let plan = case.builder(builder()?).build_plan(&case.definition())?;
        assert_eq!(outputs(&plan), ["y"]);
        let metadata = serde_json::to_value(plan.metadata())?;
        assert_eq!(metadata["conditional"] == true, case.name == "fork");
    }
    Ok(())
}

fn a_parsed_network_is_read_and_extended() -> Outcome {
    let model = small_net(1);
    let plan = builder()?.build_plan(&Definition::new(|net| {
        net.parse(&model)?;
        let (x, y) = (net.value("x")?, net.value("y")?);
        assert_eq!((net.inputs()?, net.outputs()?), (vec![x], vec![y]));
        assert_eq!((x.shape()?, x.data_type()?), (vec![1, 3, 8, 8], F32));
        let mut layers = net.layers()?.into_iter();
        let first = layers.find(|layer| layer.kind().unwrap() == "kCONVOLUTION").unwrap();
        assert_eq!(first.inputs()?[0], Some(x));

        let doubled = net.named("doubling", net.binary(x, Binary::Add, x)?)?;
        assert_eq!(net.layers()?.last().unwrap().name()?, "doubling");
        net.replace_input(first, 0, doubled)?;
        assert_eq!(first.inputs()?[0], Some(doubled));
        assert_error(net.replace_input(first, 0, y), &["its own output"]);
        assert_error(net.replace_input(first, 7, x), &["no input 7"]);
        assert_error(net.parse(&model), &["not empty"]);
        net.remove_output(y)?;
        net.output("best", net.top_k(y, Rank::Greatest, 1, 1)?[1])?;
        net.output("features", first.outputs()?[0])?;
        net.output("x again", x)
    }))?;
    assert_eq!(outputs(&plan), ["best", "features", "x again"]);

    let (kernel, bias) = (tensor(&[1, 2, 1, 1], &[3_f32, 4.]), tensor(&[1], &[5_f32]));
    let read = inspect(|net| {
        net.convolution(
            net.input("x", F32, &X_SHAPE)?,
            &kernel,
            Some((&bias).into()),
            &Window::new(),
        )?;
        net.layers()?[0].weights()
    })?;
    assert_eq!(read, [kernel.reshape([2])?, bias]);

    let unknown = unary("Det", [2, 2]);
    let heedless = Definition::new(|net| {
        assert_error(net.parse(&unknown), &["Det"]);
        net.output("z", floats(net, &[1], &[1.])?)
    });
    assert_error(builder()?.build_plan(&heedless), &["parse: it failed"]);
    Ok(())
}

fn bad_layers_are_refused_where_they_are_added() -> Outcome {
    #[rustfmt::skip]
    let cases: &[(&str, Layers)] = &[
        ("has no axis 4", |net, x| net.softmax(x, 4)),
        ("axis 1 twice", |net, x| net.reduce(x, Reduction::Sum, &[1, 1], true)),
        ("leaves out an axis", |net, x| net.transpose(x, &[1, 0])),
        ("work out a shape", |net, x| net.reshape(x, [3, 3])),
        ("work out a shape", |net, x| net.binary(x, Binary::Add, floats(net, &[3], &[0.; 3])?)),
        ("over 8 axes", |net, x| net.reshape(x, [1; 9])),
        ("no parts", |net, _| net.concat(&[], 0)),
        ("TensorRT cannot", |net, _| net.einsum("->", &[])),
        ("TensorRT cannot", |net, x| net.convolution(x, tensor(&[1, 3, 1, 1], &[0_f32; 3]), None, &Window::new())),
        ("TensorRT cannot", |net, x| net.scale(x, Scaling::Channel(1), tensor(&[1], &[0_f32]), Some(tensor(&[3], &[0_f32; 3]).into()), None)),
        ("TensorRT cannot", |net, x| net.scale(x, Scaling::Element(1), tensor(&[2], &[0_f32; 2]), None, None)),
        ("TensorRT cannot", |net, x| net.scale(x, Scaling::Channel(1), tensor(&[1], &[0_f32]), None, None)),
        ("TensorRT cannot", |net, x| net.convolution(x, tensor(&[2, 2, 1, 1], &[0_f32; 4]), Some(tensor(&[1], &[0_f32]).into()), &Window::new())),
        ("TensorRT cannot", |net, x| net.convolution(x, tensor(&[1, 2, 1, 1], &[0_u8; 2]), None, &Window::new())),
        ("TensorRT cannot", |net, x| net.deconvolution(x, tensor(&[1, 1, 1, 1], &[0_f32]), None, &Window::new())),
        ("TensorRT cannot", |net, x| net.deconvolution(x, tensor(&[2, 1, 1, 1], &[0_f32; 2]), None, &Window::new().groups(0))),
        ("TensorRT cannot", |net, x| net.slice(x, [0], [1], [1], OutOfBounds::Refuse)),
        ("TensorRT cannot", |net, x| net.slice(x, [0; 4], [9; 4], [1; 4], OutOfBounds::Refuse)),
        ("TensorRT cannot", |net, x| net.unsqueeze(x, &[9])),
        ("TensorRT cannot", |net, x| net.gather(x, x, Gather::Slices(0))),
        ("TensorRT cannot", |net, x| net.new_loop()?.iterate(x, 0, Direction::Forward)),
        ("4 or 5 axes", |net, x| net.convolution(x, tensor(&[2], &[0_f32; 2]), None, &Window::new())),
        ("does not suit a window", |net, x| net.pooling(x, Pooling::Max, &[2, 2], &Window::new().stride([1]))),
        ("define the network", |net, x| net.pooling(x, Pooling::Max, &[2, 2], &Window::new().stride([0, 0]))),
        ("neither dilation", |net, x| net.pooling(x, Pooling::Max, &[2, 2], &Window::new().groups(2))),
        ("too large", |net, x| Ok(net.top_k(x, Rank::Least, usize::MAX, 1)?[0])),
        ("do not fit shape [3]", |net, _| net.constant(Weights::borrowed([3], &[1_f32])?)),
        ("the type f64", |net, _| net.constant(Tensor::scalar(1_f64))),
        ("NUL", |net, _| net.input("a\0b", F32, &[1])),
        ("named \"x\" already", |net, _| net.input("x", F32, &[1])),
        ("no tensor named \"z\"", |net, _| net.value("z")),
        ("give 1 and 0 values", |net, x| {
            let yes = net.constant(Tensor::scalar(true))?;
            Ok(net.if_else(yes, &[x], |x| Ok(x.to_vec()), |_| Ok(Vec::new()))?[0])
        }),
        ("another loop's", |net, x| net.new_loop()?.last(net.new_loop()?.recurrence(x)?)),
        ("iterate: it has room for 2 trips, and the loop makes 3", |net, x| {
            let rows = net.new_loop()?;
            rows.repeat(ints(net, &[], &[3])?)?;
            rows.stack(rows.iterate(x, 1, Direction::Forward)?, 0, ints(net, &[], &[3])?, Direction::Forward)
        }),
        ("stack: it has room for 1 trips, and the loop makes 2", |net, x| {
            let rows = net.new_loop()?;
            rows.repeat(ints(net, &[], &[2])?)?;
            rows.stack(rows.iterate(x, 1, Direction::Forward)?, 0, ints(net, &[], &[1])?, Direction::Forward)
        }),
        ("no next value", |net, x| {
            let endless = net.new_loop()?;
            endless.repeat(ints(net, &[], &[2])?)?;
            endless.last(endless.recurrence(x)?)
        }),
    ];
    for (words, layers) in cases {
        assert_error(build(&builder()?, &X_SHAPE, *layers), &[words]);
    }
    assert_error(
        builder()?.build_plan(&Definition::new(|_| Ok(()))),
        &["output: the network has none"],
    );
    Ok(())
}

fn options_for_a_definition_are_honoured_or_refused() -> Outcome {
    let (plain, can) = (builder()?, tensorrt()?.capabilities());
    let relu = |builder: Builder, shape: &[i64]| {
        build(&builder, shape, |net, x| net.activation(x, Activation::Relu))
    };
    let batched = relu(plain.clone().max_batch_size(4), &[-1, 2])?;
    assert_eq!(batched.metadata().unwrap().options()["max_batch_size"], "4");
    assert_error(relu(plain.clone().max_batch_size(4), &[1, 2]), &["max_batch_size", "-1"]);
    assert_error(relu(plain.clone(), &[1, -1]), &["shapes", "axis 1"]);
    assert_error(relu(plain.clone().shapes("z", [1], [1], [1]), &[1]), &["no input \"z\""]);
    assert_error(relu(plain.clone().rewrites([Rewrite::Lrn]), &[1]), &["rewrites"]);
    let int8 = plain.clone().precision(Precision::Int8(Calibration::timing_only()));
    assert_error(relu(int8, &[1]), &["definition"]);
    for (builder, honoured) in [
        (plain.clone().precision(Precision::Fp16), can.precision_flags),
        (plain.clone().tf32(false), can.tf32_flag),
    ] {
        match relu(builder, &[1]) {
            result if honoured => drop(result?),
            result => drop(assert_error(result, &["has no", "definition"])),
        }
    }
    let fp16 = plain.clone().precision(Precision::Fp16);
    assert_error(relu(fp16.clone().keep_fp32_if(|_, _| true), &[1]), &["no model"]);
    let samples = Calibration::batches([[("x", Tensor::vector(vec![1_f32]))]]);
    assert_error(relu(fp16.fp16_samples(samples), &[1]), &["no model"]);
    if !can.precision_flags {
        assert_error(relu(plain.clone().precision(Precision::Bf16), &[1]), &["definition"]);
        assert_error(relu(plain.clone().keep_fp32("y"), &[1]), &["keep_fp32", "defined with"]);
    }
    if can.strong_typing {
        let half = build(&plain, &[1], |net, x| net.cast(x, DataType::F16))?;
        assert_eq!(half.metadata().unwrap().outputs()[0].data_type(), DataType::F16);
    }
    Ok(())
}

fn a_definition_is_cached_by_all_that_it_does() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cached = builder()?.cache_dir(folder.path());
    let was_hit = |(model, weight, function, swap): (&str, f32, Binary, bool)| {
        let model = unary(model, [4]);
        let definition = Definition::new(|net| {
            net.parse(&model)?;
            let (y, constant) = (net.outputs()?[0], floats(net, &[1], &[weight])?);
            let [a, b] = if swap { [constant, y] } else { [y, constant] };
            net.output("z", net.binary(a, function, b)?)
        });
        cached.build_plan(&definition).unwrap().path().is_some()
    };
    let variants = [
        ("Relu", 1., Binary::Sub, false),
        ("Tanh", 1., Binary::Sub, false),
        ("Relu", 2., Binary::Sub, false),
        ("Relu", 1., Binary::Div, false),
        ("Relu", 1., Binary::Sub, true),
    ];
    for expected in [false, true] {
        assert_eq!(variants.map(was_hit), [expected; 5]);
    }
    Ok(())
}

fn a_definition_that_panics_leaves_the_builder_usable() -> Outcome {
    let builder = builder()?;
    let panics =
        || build(&builder, &[1], |net, _| floats(net, &[1], &[1.]).map(|_| panic!("mine")));
    assert_eq!(catch_unwind(AssertUnwindSafe(panics)).unwrap_err().downcast_ref(), Some(&"mine"));
    assert_eq!(outputs(&build(&builder, &[1], |net, x| net.identity(x))?), ["y"]);
    Ok(())
}
