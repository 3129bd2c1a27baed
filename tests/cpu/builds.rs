use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use nvinfer::model::Window;
use nvinfer::{Builder, ByteSize, Context, DataType, Device, Dim, Engine, Error, GraphBuilder};
use nvinfer::{NvidiaParser, Precision, TensorRt};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::models::{noise, pooling, small_net, unary};
use crate::common::{assert_error, builder, logs, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        types_cross_threads_as_promised,
        every_option_is_accepted_and_recorded,
        fp16_halves_the_weights_and_keeps_the_interface,
        a_fixed_batch_that_cannot_be_freed_names_the_node,
        poolings_are_rewritten_only_for_a_tensorrt_that_gains,
        impossible_options_are_refused,
        shapes_must_suit_the_model,
        what_the_version_lacks_names_the_versions_that_have_it,
        parser_errors_name_the_node,
        builder_errors_carry_tensorrts_message,
        no_gpu_is_an_error,
        a_missing_tensorrt_says_where_it_looked,
        tensorrts_messages_reach_the_log,
        a_panic_in_the_logger_resumes_in_rust,
        progress_is_reported_and_can_cancel,
        a_panic_in_the_progress_closure_resumes_in_rust,
    ]
}

fn types_cross_threads_as_promised() -> Outcome {
    fn shared<T: Send + Sync + 'static>() {}
    fn movable<T: Send + 'static>() {}
    let _ = (
        shared::<Engine>,
        shared::<Builder>,
        shared::<TensorRt>,
        shared::<Error>,
        movable::<Context>,
    );
    let builder = builder()?;
    let plan = std::thread::spawn(move || builder.build_plan(&small_net(1))).join().unwrap()?;
    assert_eq!(plan.built_by(), Some(tensorrt()?.version()));
    Ok(())
}

fn every_option_is_accepted_and_recorded() -> Outcome {
    let level = if tensorrt()?.capabilities().optimization_levels { 1 } else { 3 };
    let plan = builder()?
        .precision(Precision::Fp16)
        .tf32(false)
        .max_batch_size(8)
        .shapes("x", [2, 3, 8, 8], [4, 3, 8, 8], [8, 3, 8, 8])
        .workspace(ByteSize::mib(64))
        .timing_iterations(2)
        .debug_sync(true)
        .optimization_level(level)
        .build_plan(&small_net(1))?;
    let metadata = plan.metadata().unwrap();
    let options: Vec<String> =
        metadata.options().iter().map(|(name, value)| format!("{name}={value}")).collect();
    let expected = format!(
        "debug_sync=true max_batch_size=8 optimization_level={level} precision=fp16 \
         shapes x=[2, 3, 8, 8] [4, 3, 8, 8] [8, 3, 8, 8] tf32=false timing_iterations=2 workspace=67108864"
    );
    assert_eq!(options.join(" "), expected);
    assert_eq!(metadata.outputs()[0].shape().unwrap(), [Dim::Dynamic(None), Dim::Fixed(10)]);
    Ok(())
}

fn fp16_halves_the_weights_and_keeps_the_interface() -> Outcome {
    if tensorrt()?.capabilities().precision_flags {
        return skip("a TensorRT without precision flags, which only allow FP16");
    }
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [256, 2048]);
    let weights = graph.constant("weights", noise(&[2048, 2048], 1, 0.1));
    let y = graph.linear(x, weights, None);
    graph.output("y", y);
    let model = graph.finish()?;

    let plan = builder()?.precision(Precision::Fp16).build_plan(&model)?;
    assert!((8 << 20..10 << 20).contains(&plan.as_bytes().len()), "{plan:?}");
    assert!(builder()?.build_plan(&model)?.as_bytes().len() > 16 << 20);
    let metadata = plan.metadata().unwrap();
    assert_eq!((metadata.inputs(), metadata.outputs()), (model.inputs(), model.outputs()));
    Ok(())
}

fn a_fixed_batch_that_cannot_be_freed_names_the_node() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [2, 6]);
    graph.layer("mixes_samples");
    let y = graph.reshape(x, &[3, 4]);
    graph.output("y", y);
    assert_error(Builder::new().max_batch_size(4).convert(&graph.finish()?), &["mixes_samples"]);
    Ok(())
}

fn poolings_are_rewritten_only_for_a_tensorrt_that_gains() -> Outcome {
    let model = pooling(&Window::new([2, 2]).strides([2, 2]));
    let converted = Builder::new().convert(&model)?;
    assert!(converted.operations().map(|(_, operation)| operation).eq(["MaxPool"]));
    let plan = builder()?.build_plan(&model)?;
    let is_left = plan.metadata().unwrap().rewrites().is_empty();
    assert_eq!(is_left, tensorrt()?.capabilities().fast_pooling);
    Ok(())
}

fn impossible_options_are_refused() -> Outcome {
    let one = [1, 3, 8, 8];
    for (builder, words) in [
        (Builder::new().max_batch_size(0), "max_batch_size: 0"),
        (Builder::new().max_batch_size(usize::MAX), "max_batch_size: 1844"),
        (Builder::new().timing_iterations(0), "timing_iterations: 0"),
        (Builder::new().optimization_level(6), "optimization_level: 6"),
        (Builder::new().shapes("x", [2, 3, 8, 8], one, one), "not shrink"),
        (Builder::new().shapes("x", one, [1], one), "one rank"),
        (Builder::new().shapes("x", one, one, one).max_batch_size(2), "contradicts"),
        (Builder::new().shapes("z", one, one, one), "no input \"z\"; it has [\"x\"]"),
    ] {
        let error = assert_error(builder.convert(&small_net(1)), &[words]);
        assert!(matches!(error, Error::InvalidOption { .. }));
    }
    Ok(())
}

fn shapes_must_suit_the_model() -> Outcome {
    let model = unary("Relu", [Dim::from("n"), Dim::from(3), Dim::from("width")]);
    assert_error(builder()?.build_plan(&model), &["\"x\"", "axis 2"]);
    assert_error(
        builder()?.shapes("x", [1, 4, 1], [1, 4, 2], [1, 4, 3]).build_plan(&model),
        &["[-1, 3, -1]"],
    );
    assert_error(builder()?.shapes("x", [1], [1], [1]).build_plan(&model), &["cannot be [1]"]);
    Ok(())
}

fn what_the_version_lacks_names_the_versions_that_have_it() -> Outcome {
    let (can, model, folder) = (tensorrt()?.capabilities(), small_net(1), tempfile::tempdir()?);
    let mut refusals = Vec::new();
    if !can.optimization_levels {
        for level in [0, 5] {
            refusals.push((builder()?.optimization_level(level).build_plan(&model), "8.6 to 11"));
        }
    }
    if !can.timing_cache {
        refusals.push((
            builder()?.timing_cache(folder.path().join("t")).build_plan(&model),
            "8.2 to 11",
        ));
    }
    if !can.caffe_and_uff_parsers {
        refusals.push((builder()?.build_plan(&NvidiaParser::uff("model.uff")), "8.2 to 8.6"));
    }
    if refusals.is_empty() {
        return skip("a TensorRT that lacks something");
    }
    for (result, versions) in refusals {
        assert!(matches!(assert_error(result, &[versions]), Error::Unsupported { .. }));
    }
    Ok(())
}

fn parser_errors_name_the_node() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [4]);
    let x = graph.relu(x);
    let y = graph.node("Imaginary", [x]).name("culprit").add();
    graph.declare(y, DataType::F32, [4]);
    graph.output("y", y);
    let error = assert_error(builder()?.build_plan(&graph.finish()?), &["\"culprit\" (Imaginary)"]);
    println!("{error}");
    assert!(
        matches!(error, Error::Parse { errors, .. } if errors.iter().all(|error| !error.message.is_empty()))
    );
    Ok(())
}

fn builder_errors_carry_tensorrts_message() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, ["n"]);
    graph.layer("to_six");
    let y = graph.reshape(x, &[2, 3]);
    graph.output("y", y);
    let result = builder()?.shapes("x", [7], [8], [9]).build_plan(&graph.finish()?);
    let error = assert_error(result, &["cannot build the engine", "to_six"]);
    assert!(matches!(error, Error::TensorRt { .. }));
    Ok(())
}

fn no_gpu_is_an_error() -> Outcome {
    let error = match Device::count() {
        Ok(count) => Device::new(count).unwrap_err(),
        Err(_) => tensorrt()?.builder().build(&small_net(1)).unwrap_err(),
    };
    assert!(matches!(error, Error::NoDevice { .. } | Error::NoDriver { .. }), "{error}");
    Ok(())
}

fn a_missing_tensorrt_says_where_it_looked() -> Outcome {
    assert_error(TensorRt::load_from("/no/such/folder"), &["/no/such/folder", "trt setup"]);
    Ok(())
}

fn tensorrts_messages_reach_the_log() -> Outcome {
    let builder = builder()?;
    let (plan, lines) = logs::collect(|| builder.build_plan(&unary("Relu", [4])));
    plan?;
    assert!(
        lines.iter().any(|line| line.starts_with("tensorrt: ") && line.contains("the_node")),
        "{lines:?}"
    );
    Ok(())
}

fn a_panic_in_the_logger_resumes_in_rust() -> Outcome {
    let (builder, model) = (builder()?, unary("Relu", [4]));
    let listener = |record: &log::Record| assert!(record.target() != "tensorrt", "from the logger");
    let panic =
        catch_unwind(AssertUnwindSafe(|| logs::listening(listener, || builder.build_plan(&model))));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"from the logger"));
    builder.build_plan(&model)?;
    Ok(())
}

fn builder_with_progress() -> Outcome<Builder> {
    if tensorrt()?.capabilities().build_progress {
        builder()
    } else {
        skip("a TensorRT that reports progress")
    }
}

fn progress_is_reported_and_can_cancel() -> Outcome {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let observed = builder_with_progress()?.on_progress(move |progress| {
        record.lock().unwrap().push(progress.clone());
        ControlFlow::Continue(())
    });
    observed.build_plan(&small_net(1))?;
    let seen = seen.lock().unwrap();
    let (first, last) = (&seen[0], seen.last().unwrap());
    assert_eq!((first.depth, first.done, last.depth, last.done), (0, 0, 0, last.total));

    let cancelled = builder()?.on_progress(|_| ControlFlow::Break(())).build_plan(&small_net(1));
    assert!(matches!(cancelled, Err(Error::Cancelled)), "{cancelled:?}");
    Ok(())
}

fn a_panic_in_the_progress_closure_resumes_in_rust() -> Outcome {
    let builder = builder_with_progress()?.on_progress(|_| panic!("from the closure"));
    let panic = catch_unwind(AssertUnwindSafe(|| builder.build_plan(&small_net(1))));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"from the closure"));
    Ok(())
}
