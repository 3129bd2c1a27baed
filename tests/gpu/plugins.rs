use nvinfer::cudarc::driver::CudaContext;
use nvinfer::cudarc::driver::result::memcpy_dtod_async;
use nvinfer::network::Definition;
use nvinfer::plugin::{self, Failure, Fields, Id, Plugin, Run};
use nvinfer::{Builder, DataType, Engine, Launch, Plan, Precision};
use nvinfer_testkit::{Outcome, Trial, trial, trials};

use crate::common::plugins::{Maxout, Probe, one_node, panic_of, with_plugins, with_stock_plugin};
use crate::common::vision::{example, finish};
use crate::common::{assert_error, gpu, gpu_builder};

pub fn trials() -> Vec<Trial> {
    let methods =
        ["new", "output_count", "output_shape", "output_type", "supports", "workspace", "load"];
    let panics = methods.map(|method| {
        trial(format!("plugin_panic_in_{method}_resumes_in_the_build"), move || {
            build_panics(method)
        })
    });
    let others = trials![
        plugin_stock_one_runs_from_a_model_and_a_definition,
        plugin_in_rust_survives_a_saved_plan,
        plugin_example_runs_as_a_program,
        plugin_in_rust_takes_dynamic_shapes_in_two_contexts,
        plugin_on_the_default_stream_gives_right_results,
        plugin_mistakes_are_named,
        plugin_errors_fail_the_build,
        plugin_error_in_enqueue_fails_that_run_alone,
        plugin_panic_in_enqueue_resumes_in_that_run_alone,
        plugin_panic_in_drop_goes_no_further,
        plugin_fields_are_part_of_the_cache_key,
    ];
    others.into_iter().chain(panics).collect()
}

const X: [f32; 6] = [1.0, 2.0, 4.0, 3.0, -5.0, -6.0];

fn builder() -> Outcome<Builder> {
    let (trt, builder) = (with_plugins()?, gpu_builder()?);
    trt.register_plugin::<Maxout>()?;
    trt.register_plugin::<Probe>()?;
    Ok(builder)
}

/// One plugin, from `x` of this shape to `y`.
fn layer<const N: usize>(
    id: impl Into<Id>,
    shape: [i64; N],
    fields: Fields,
) -> Definition<'static> {
    let id = id.into();
    Definition::new(move |net| {
        let x = net.input("x", DataType::F32, &shape)?;
        net.output("y", net.plugin(&id, &[x], &fields)?[0])
    })
}

/// An engine for one to three rows of two, which is tuned for three.
fn probe(builder: Builder, plan: &str) -> nvinfer::Result<Engine> {
    builder.max_batch_size(3).build(&layer(Id::of::<Probe>(), [-1, 2], Probe::fields(plan)))
}

/// The third run replays a graph.
fn assert_gives(engine: &Engine, expected: &[f32]) -> Outcome {
    let mut context = engine.context()?;
    for _ in 0..3 {
        assert_eq!(context.run([("x", &X[..])])?.get::<f32>("y")?, expected);
    }
    Ok(())
}

fn plugin_stock_one_runs_from_a_model_and_a_definition() -> Outcome {
    const NAME: &str = "ResizeNearest_TRT";
    let builder = builder()?.tactic_libraries([]);
    // Before anything else here asks for the stock plugins, which must load by themselves.
    let defined = builder.build(&layer(NAME, [1, 1, 1, 6], Fields::new().with("scale", 2_f32)));
    with_stock_plugin(NAME)?;
    let expected = X.map(|x| [x; 2]).as_flattened().repeat(2);
    assert_gives(&defined?, &expected)?;
    let model = one_node(NAME, [[1, 1, 1, 6], [1, 1, 2, 12]], &[("scale", 2.0)]);
    assert_gives(&builder.build(&model)?, &expected)
}

fn plugin_in_rust_survives_a_saved_plan() -> Outcome {
    let (builder, folder) = (builder()?, tempfile::tempdir()?);
    let path = folder.path().join("maxout.engine");
    let model = one_node("Maxout", [[1, 6], [1, 3]], &[("scale", 10.0)]);
    for precision in [Precision::Fp32, Precision::Fp16] {
        builder.clone().precision(precision).build_plan(&model)?.save(&path)?;
        assert_gives(&with_plugins()?.load_engine(&Plan::open(&path)?)?, &[20.0, 40.0, -50.0])?;
    }
    Ok(())
}

fn plugin_example_runs_as_a_program() -> Outcome {
    let (_, _, folder) = (with_plugins()?, gpu()?, tempfile::tempdir()?);
    let (printed, _) = finish(&mut example("plugin", folder.path())?, 0);
    assert_eq!(String::from_utf8_lossy(&printed), format!("{X:?} gives [20.0, 40.0, -50.0]\n"));
    Ok(())
}

fn plugin_in_rust_takes_dynamic_shapes_in_two_contexts() -> Outcome {
    let engine = probe(builder()?, "dynamic")?;
    let mut contexts = [engine.context()?, engine.context()?];
    drop(engine);
    for (turn, rows) in [3, 1, 2, 2, 2, 3, 2].into_iter().enumerate() {
        let x = &X[..2 * rows];
        assert_eq!(contexts[turn % 2].run([("x", x)])?.get::<f32>("y")?, x);
    }
    assert!(Probe::live("dynamic") > 0);
    drop(contexts);
    assert_eq!(Probe::live("dynamic"), 0);
    Ok(())
}

/// Copies its input on the default stream, whichever stream it is given.
struct Stray;

impl Plugin for Stray {
    const NAME: &str = "Stray_TRT";
    type Kernels = ();

    fn new(_: &Fields) -> Result<Self, Failure> {
        Ok(Stray)
    }

    fn load(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn enqueue(&self, (): &(), run: &Run) -> Result<(), Failure> {
        let (x, y) = (run.input(0), run.output(0));
        let (bytes, default) = (4 * x.layout.elements(), std::ptr::null_mut());
        // SAFETY: the input and the output each have that many bytes.
        Ok(unsafe { memcpy_dtod_async(y.address, x.address, bytes, default) }?)
    }
}

fn plugin_on_the_default_stream_gives_right_results() -> Outcome {
    // Enough for the upload to last until well after the plugin has launched.
    const LENGTH: usize = 1 << 22;
    let (trt, builder) = (with_plugins()?, builder()?);
    // SAFETY: the creator is never freed. A C++ library's gets into the registry in the same way.
    unsafe { trt.sys().register_creator(plugin::creator::<Stray>(trt)?, c"")? };
    let plan = builder.build_plan(&layer(Stray::NAME, [1, LENGTH as i64], Fields::new()))?;
    let stream = CudaContext::new(0)?.new_stream()?;
    for (plan, stream) in [(Plan::from_bytes(plan.as_bytes())?, None), (plan, Some(stream))] {
        let mut context = trt.load_engine(&plan)?.context()?;
        stream.map(|stream| context.set_stream(stream)).transpose()?;
        for turn in 1..5_u8 {
            let x = vec![f32::from(turn); LENGTH];
            assert!(context.run([("x", &x)])?.get::<f32>("y")? == x, "run {turn}");
        }
        assert_eq!(context.last_launch(), Some(Launch::Enqueue));
    }

    // An engine with only Rust plugins keeps its graph.
    let mut context = probe(builder, "beside a stray")?.context()?;
    for _ in 0..3 {
        assert_eq!(context.run([("x", &X[..])])?.get::<f32>("y")?, X);
    }
    assert_eq!(context.last_launch(), Some(Launch::Graph));
    Ok(())
}

fn plugin_mistakes_are_named() -> Outcome {
    let (builder, scale) = (builder()?, || Fields::new().with("scale", 1_f32));
    for (definition, words) in [
        (layer("Nowhere", [1, 6], scale()), "it is not registered"),
        (layer("Probe", [1, 6], scale()), "the registry has tests::Probe (version 2)"),
        (layer("Maxout", [1, 6], Fields::new()), "\"scale\" is missing"),
        (layer("Maxout", [1, 6], Fields::new().with("scale", 1)), "is f32, not i32"),
        (layer("Maxout", [1, 5], scale()), "the last axis is odd"),
    ] {
        assert_error(builder.build_plan(&definition), &[words]);
    }
    let twice = Definition::new(|net| {
        let x = net.input("x", DataType::F32, &[1, 6])?;
        net.output("y", net.plugin("Maxout", &[x, x], &scale())?[0])
    });
    assert_error(builder.build_plan(&twice), &["has 2 inputs, and it takes 1"]);
    assert_error(
        builder.build_plan(&one_node("Nowhere", [[1, 6]; 2], &[])),
        &["register it first"],
    );
    assert_error(builder.build_plan(&one_node("Maxout", [[1, 6], [1, 3]], &[])), &["is missing"]);
    Ok(())
}

fn plugin_errors_fail_the_build() -> Outcome {
    for (plan, words) in [
        ("error in output_shape", "cannot give its output a shape: error in output_shape"),
        ("error in output_type", "has no f64"),
        ("error in supports", "cannot build the engine"),
        ("error in load", "cannot load its kernels: error in load"),
    ] {
        assert_error(probe(builder()?, plan), &[words]);
        assert_eq!(Probe::live(plan), 0, "{plan}");
    }
    Ok(())
}

fn build_panics(method: &str) -> Outcome {
    let (builder, plan) = (builder()?, format!("panic in {method}"));
    assert_eq!(panic_of(|| probe(builder.clone(), &plan)), plan);
    assert_eq!(Probe::live(&plan), 0);
    assert_gives(&probe(builder, "afterwards")?, &X)
}

fn plugin_error_in_enqueue_fails_that_run_alone() -> Outcome {
    let mut context = probe(builder()?, "error in enqueue")?.context()?;
    assert_error(context.run([("x", &X[..2])]), &["Probe", "cannot run: error in enqueue"]);
    assert_eq!(context.run([("x", &X[..])])?.get::<f32>("y")?, X);
    Ok(())
}

fn plugin_panic_in_enqueue_resumes_in_that_run_alone() -> Outcome {
    let mut context = probe(builder()?, "panic in enqueue")?.context()?;
    assert_eq!(panic_of(|| context.run([("x", &X[..2])]).map(drop)), "panic in enqueue");
    assert_eq!(context.run([("x", &X[..])])?.get::<f32>("y")?, X);
    Ok(())
}

fn plugin_panic_in_drop_goes_no_further() -> Outcome {
    assert_gives(&probe(builder()?, "panic in drop")?, &X)?;
    assert_eq!(Probe::live("panic in drop"), 0);
    Ok(())
}

fn plugin_fields_are_part_of_the_cache_key() -> Outcome {
    let folder = tempfile::tempdir()?;
    let builder = builder()?.cache_dir(folder.path());
    for (scale, is_cached) in [(1_f32, false), (2.0, false), (1.0, true)] {
        let plan =
            builder.build_plan(&layer("Maxout", [1, 6], Fields::new().with("scale", scale)))?;
        assert_eq!(plan.path().is_some(), is_cached);
        assert_gives(&with_plugins()?.load_engine(&plan)?, &[2.0, 4.0, -5.0].map(|y| y * scale))?;
    }
    Ok(())
}
