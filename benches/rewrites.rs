//! Each rewrite alone against none, both replayed as graphs. The defaults follow from this.

mod common;

use common::works::{self, Buffers};
use nvinfer::model::{Value, Window};
use nvinfer::{DataType, Device, GraphBuilder, Model, Precision, Rewrite, TensorRt};
use nvinfer_testkit::{Outcome, Stop};

/// `middle` between two convolutions of 96 channels, at the size of FCN-AlexNet's first LRN.
fn between_convolutions(middle: fn(&mut GraphBuilder, Value) -> Value) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 96, 114, 184]);
    let x = works::conv(&mut graph, x, 96, 96)?;
    let x = middle(&mut graph, x);
    let y = works::conv(&mut graph, x, 96, 96)?;
    graph.output("y", y);
    Ok(graph.finish()?)
}

fn lrn(graph: &mut GraphBuilder, x: Value) -> Value {
    graph.node("LRN", [x]).attribute("size", 5).add()
}

fn scale(graph: &mut GraphBuilder, x: Value) -> Value {
    let (x, factor) = (graph.relu(x), graph.scalar(0.7));
    graph.op("Mul", [x, factor])
}

fn no_ops(graph: &mut GraphBuilder, x: Value) -> Value {
    let (x, zero) = (graph.relu(x), graph.scalar(0.0));
    let x = graph.op("Add", [x, zero]);
    let x = graph.op("Dropout", [x]);
    graph.max_pool(x, &Window::new([1, 1]))
}

fn compare(
    trt: TensorRt,
    device: Device,
    family: &str,
    rewrite: Rewrite,
    model: &Model,
) -> Outcome {
    let builder = common::sharing_timings(trt, family).precision(Precision::Fp16);
    let plain = builder.clone().rewrites([]).build(model)?;
    let rewritten = builder.rewrites([rewrite]).build(model)?;

    let (mut old, mut new) = (Buffers::new(device, model)?, Buffers::new(device, model)?);
    let (first, mut second) = (old.warm(&plain), new.warm(&rewritten)?);
    let mut first = match first {
        Ok(_) if common::only_builds() => return Ok(()),
        Ok(first) => first,
        Err(Stop::Fail(error)) => {
            println!("  it runs only with the rewrite: {error}");
            return Ok(());
        }
        Err(skipped) => return Err(skipped),
    };
    let [before, after] =
        common::race_warm([&mut || old.run(&mut first), &mut || new.run(&mut second)]);
    let (ratio, difference) = (before / after, new.difference(&old)?);
    println!("  {before:.1} us without, {after:.1} us with: {ratio:.2} times as fast{difference}");
    Ok(())
}

fn main() {
    let Some((trt, device)) = common::machine() else { return };
    let case = |rewrite: Rewrite, family: &str, model: &dyn Fn() -> Outcome<Model>| {
        common::part(&format!("{rewrite}/{family}"), || {
            compare(trt, device, family, rewrite, &model()?)
        })
    };
    case(Rewrite::NoOps, "convolutions", &|| between_convolutions(no_ops));
    case(Rewrite::Affine, "convolutions", &|| between_convolutions(scale));
    case(Rewrite::Affine, "resnet18-1", &|| works::resnet18(1));
    case(Rewrite::Affine, "resnet18-32", &|| works::resnet18(32));
    for name in ["mobilenet_v2", "resnet50", "shufflenet_v2"] {
        case(Rewrite::Affine, name, &|| works::deployed(name, [1, 3, 224, 224]));
    }
    case(Rewrite::Lrn, "convolutions", &|| between_convolutions(lrn));
    case(Rewrite::LongSums, "openpose", &works::openpose);
    for batch in [1, 32] {
        case(Rewrite::Pooling, &format!("small-{batch}"), &|| works::small_net(batch));
        let vgg16 = || works::deployed("vgg16_v1", [batch, 3, 224, 224]);
        case(Rewrite::Pooling, &format!("vgg16-{batch}"), &vgg16);
    }
    let deconvolution = |rewrite, family: &str, shape, fields: &str| {
        case(rewrite, family, &|| works::deconvolution(shape, fields))
    };
    let bilinear = "group: 21 weight_filler { type: 'bilinear' }";
    for (family, shape, fields) in [
        ("bilinear-32", [1, 21, 23, 41], &*format!("kernel_size: 63 stride: 32 {bilinear}")),
        ("bilinear-4", [1, 21, 90, 160], &format!("kernel_size: 8 stride: 4 {bilinear}")),
        ("grouped-32", [1, 21, 23, 41], "group: 21 kernel_size: 64 stride: 32"),
        ("grouped-4", [1, 21, 90, 160], "group: 21 kernel_size: 8 stride: 4"),
        ("wide-4", [1, 64, 64, 64], "group: 64 kernel_size: 8 stride: 4 pad: 2"),
    ] {
        deconvolution(Rewrite::Deconvolution, family, shape, fields);
    }
    for (family, shape, fields) in [
        ("dense-32", [1, 21, 23, 41], "kernel_size: 64 stride: 32"),
        ("dense-8", [1, 21, 90, 160], "kernel_size: 16 stride: 8"),
        ("dense-4", [1, 64, 64, 64], "kernel_size: 8 stride: 4 pad: 2"),
    ] {
        deconvolution(Rewrite::DenseDeconvolution, family, shape, fields);
    }
}
