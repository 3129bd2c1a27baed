//! This crate with its default options against a peer, on device buffers: launch plus wait.

#[path = "../common/mod.rs"]
mod common;
mod load;
mod peer;

use common::raw::Raw;
use common::works::{self, Buffers};
use nvinfer::cudarc::driver::CudaContext;
use nvinfer::{Device, Edition, Launch, Model, Precision, TensorRt};
use nvinfer_testkit::Outcome;

struct Work {
    name: &'static str,
    model: fn(usize) -> Outcome<Model>,
    precision: Precision,
    /// How many times as fast as the peer it is to be at batch 1: on TensorRT-RTX, and elsewhere.
    targets: [f64; 2],
}

const WORKS: [Work; 5] = [
    Work {
        name: "small",
        model: works::small_net,
        precision: Precision::Fp32,
        targets: [2.0, 1.5],
    },
    Work {
        name: "upscore",
        model: works::upscore,
        precision: Precision::Fp32,
        targets: [500.0, 4.0],
    },
    Work {
        name: "fcn",
        model: works::fcn_alexnet,
        precision: Precision::Fp16,
        targets: [80.0, 1.3],
    },
    Work {
        name: "resnet18",
        model: works::resnet18,
        precision: Precision::Fp16,
        targets: [1.2, 1.1],
    },
    Work {
        name: "googlenet",
        model: works::googlenet,
        precision: Precision::Fp16,
        targets: [1.2, 1.1],
    },
];

fn compare(trt: TensorRt, device: Device, name: &str, work: &Work, batch: usize) -> Outcome {
    let (model, rtx) = ((work.model)(batch)?, trt.version().edition == Edition::Rtx);
    let builder = common::sharing_timings(trt, name).precision(work.precision.clone());
    let (plan, plain) = (builder.build_plan(&model)?, builder.rewrites([]));
    let unchanged = plan.metadata().is_some_and(|metadata| metadata.rewrites().is_empty());
    let their_plan = (!rtx && !unchanged).then(|| plain.build_plan(&model)).transpose()?;

    let (mut ours, theirs) = (Buffers::new(device, &model)?, Buffers::new(device, &model)?);
    let mut context = ours.warm(&trt.load_engine(&plan)?)?;
    if common::only_builds() {
        return Ok(());
    }
    let stream = CudaContext::new(device.ordinal())?.new_stream()?;
    // SAFETY: the buffers are for this model, and are declared before the peer.
    let peer = unsafe {
        match rtx {
            true => peer::trtx(
                trt.path(),
                &plain.convert_for(&model, trt.target())?,
                stream,
                theirs.addresses(),
            )?,
            false => {
                Raw::sys(trt, their_plan.as_ref().unwrap_or(&plan), stream, theirs.addresses())?
            }
        }
    };

    let [time, enqueued, captured] = common::race_warm([
        &mut || ours.run(&mut context),
        &mut || peer.run(Launch::Enqueue),
        &mut || peer.run(Launch::Graph),
    ]);
    let difference = ours.difference(&theirs)?;
    println!(
        "  ours {time:.1} us; peer {enqueued:.1} us, or {captured:.1} us as a graph{difference}"
    );
    match batch {
        1 => println!(
            "  times as fast: {}",
            common::at_least(enqueued / time, work.targets[usize::from(!rtx)])
        ),
        _ => println!("  share of the peer's time: {}", common::verdict(time / enqueued, 1.02)),
    }
    Ok(())
}

fn main() {
    if let Some(cache) = std::env::var_os(load::VARIABLE) {
        return load::once(cache.as_ref()).unwrap();
    }
    let Some((trt, device)) = common::machine() else { return };
    for (batch, work) in
        [1, 32].into_iter().flat_map(|batch| WORKS.iter().map(move |work| (batch, work)))
    {
        let name = format!("{}-{batch}", work.name);
        common::part(&name, || compare(trt, device, &name, work, batch));
    }
    common::part("load", || load::compare(trt));
}
