//! Runs that do not wait. Each starts behind a delay, so that a missing order shows as a wrong value.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nvinfer::cudarc::driver::{CudaContext, CudaSlice, DevicePtr, PinnedHostSlice};
use nvinfer::network::Definition;
use nvinfer::vision::{Image, PixelFormat};
use nvinfer::{Context, DataType, DeviceBuffer, Dim, Engine, Error, Event, GraphBuilder, Input};
use nvinfer::{PinnedBuffer, Scratch, Stream, Tensor, TensorFault};
use nvinfer_testkit::{Outcome, Trial, allocations, skip, trials};
use pollster::block_on;

use crate::common::kernels::Kernels;
use crate::common::models::{noise, small_net, unary};
use crate::common::{FP16, assert_close, assert_error, gpu, gpu_builder, reference};

pub fn trials() -> Vec<Trial> {
    trials![
        inflight_runs_are_waited_for_polled_and_awaited,
        inflight_handles_can_be_dropped_and_forgotten,
        inflight_engines_chain_through_a_cudarc_kernel,
        inflight_buffers_pass_between_bindings,
        inflight_state_is_fed_back,
        inflight_state_may_grow,
        inflight_cache_is_updated_in_place,
        inflight_large_copies_keep_their_order,
        inflight_contexts_take_turns_in_a_scratch,
        inflight_errors_give_the_bindings_back,
        inflight_takes_every_kind_of_memory,
    ]
}

fn negation(length: usize) -> Outcome<Engine> {
    Ok(gpu_builder()?.max_batch_size(length).build(&unary("Neg", ["n"]))?)
}

fn delay(context: &Context) -> Outcome {
    Kernels::load()?.delay(context.stream().as_raw(), Duration::from_millis(20))
}

fn inflight_runs_are_waited_for_polled_and_awaited() -> Outcome {
    let engine = negation(4)?;
    let mut context = engine.context()?;
    let mut submit = |value: f32| {
        let mut bindings = engine.bindings()?;
        bindings.write("x", &[value; 4])?;
        delay(&context)?;
        Outcome::Ok(context.submit(bindings)?)
    };
    let (waited, polled) = (submit(1.)?, submit(2.)?);
    let awaited = (3..9_u8).map(|it| Ok((it, submit(it.into())?))).collect::<Outcome<Vec<_>>>()?;
    let tasks = Vec::from_iter(awaited.into_iter().map(|(value, running)| {
        thread::spawn(move || (value, block_on(running).unwrap().read("y").unwrap()))
    }));
    assert_eq!(waited.wait()?.outputs()?.get::<f32>("y")?, [-1.; 4]);
    while !polled.is_done() {
        thread::yield_now();
    }
    let mut bindings = polled.wait()?;
    assert_eq!(bindings.outputs()?.get::<f32>("y")?, [-2.; 4]);
    for (value, y) in tasks.into_iter().map(|task| task.join().unwrap()) {
        assert_eq!(y.as_slice::<f32>()?, [-f32::from(value); 4]);
    }

    let mut bindings = Some(bindings);
    let mut again = || {
        let mut own = bindings.take().unwrap();
        own.write("x", &[5_f32; 4]).unwrap();
        bindings = Some(context.submit(own).unwrap().wait().unwrap());
    };
    (0..3).for_each(|_| again());
    assert_eq!(allocations::during(again), 0);
    Ok(())
}

fn inflight_handles_can_be_dropped_and_forgotten() -> Outcome {
    const LENGTH: usize = 1 << 19;
    let (device, engine) = (gpu()?, negation(LENGTH)?);
    for turn in 0..8 {
        let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
        bindings.bind("x", DeviceBuffer::from_slice(device, &vec![1_f32; LENGTH])?)?;
        bindings.bind("y", PinnedBuffer::<f32>::zeros(device, LENGTH)?)?;
        (0..turn % 2 * 3).try_for_each(|_| context.enqueue(&mut bindings))?;
        delay(&context)?;
        let mut running = context.submit(bindings)?;
        let waker = &mut std::task::Context::from_waker(std::task::Waker::noop());
        match turn / 2 {
            0 => drop(running),
            1 => std::mem::forget(running),
            2 if std::pin::Pin::new(&mut running).poll(waker).is_pending() => drop(running),
            2 => {}
            _ => {
                drop(context);
                assert_eq!(running.wait()?.take::<PinnedBuffer<f32>>("y")?[LENGTH - 1], -1.);
                continue;
            }
        }
        assert_eq!(context.run([("x", &[3_f32])])?.get::<f32>("y")?, [-3.]);
    }
    Ok(())
}

fn inflight_engines_chain_through_a_cudarc_kernel() -> Outcome {
    let (first, second) = (negation(4)?, gpu_builder()?.build(&unary("Abs", [4]))?);
    let (kernels, cuda) = (Kernels::load()?, CudaContext::new(0)?);
    let (stream, another) = (cuda.new_stream()?, cuda.new_stream()?);
    let (mut negate, mut magnitude) = (first.context()?, second.context()?);
    let (mut a, mut b) = (first.bindings()?, second.bindings()?);
    a.bind("y", stream.alloc_zeros::<f32>(4)?)?;
    b.bind("x", stream.alloc_zeros::<f32>(4)?)?;
    for turn in 1..=8_u8 {
        if turn == 5 {
            negate.set_stream(stream.clone())?;
            magnitude.set_stream(stream.clone())?;
        }
        let kernel_stream = if turn % 2 == 0 { &stream } else { &another };
        a.write("x", &[f32::from(turn); 4])?;
        delay(&negate)?;
        negate.enqueue(&mut a)?;
        kernels.twice(kernel_stream, a.buffer::<CudaSlice<f32>>("y")?, b.buffer("x")?)?;
        b = magnitude.submit(b)?.wait()?;
        assert_eq!(b.outputs()?.get::<f32>("y")?, [2. * f32::from(turn); 4]);
    }
    Ok(())
}

fn inflight_buffers_pass_between_bindings() -> Outcome {
    let (device, engine) = (gpu()?, negation(4)?);
    let (mut first, mut second) = (engine.context()?, engine.context()?);
    let (mut a, mut b) = (engine.bindings()?, engine.bindings()?);
    for turn in 1..=6_u8 {
        a.bind("y", DeviceBuffer::<f32>::zeros(device, 4)?)?;
        a.write("x", &[f32::from(turn); 4])?;
        delay(&first)?;
        first.enqueue(&mut a)?;
        let between: DeviceBuffer<f32> = a.take("y")?;
        let y = match turn % 3 {
            0 => between.to_vec()?.iter().map(|it| -it).collect(),
            1 => second.run([("x", &between)])?.get("y")?.to_vec(),
            _ => {
                b.bind("x", between)?;
                second.enqueue(&mut b)?;
                b.outputs()?.get::<f32>("y")?.to_vec()
            }
        };
        assert_eq!(y, [f32::from(turn); 4]);
    }
    assert_error(a.take::<DeviceBuffer<f32>>("y"), &["has no", "DeviceBuffer<f32>"]);
    Ok(())
}

/// `next = state + 1`, or `state` with a 1 after it.
fn stepper(grows: bool) -> Outcome<Engine> {
    let mut graph = GraphBuilder::new();
    let state = graph.input("state", DataType::F32, [Dim::from("n")]);
    let one = graph.constant("one", Tensor::vector(vec![1_f32]));
    let next = match grows {
        true => graph.node("Concat", [state, one]).attribute("axis", 0).add(),
        false => graph.op("Add", [state, one]),
    };
    graph.output("next", next);
    Ok(gpu_builder()?.max_batch_size(8).build(&graph.finish()?)?)
}

fn inflight_state_is_fed_back() -> Outcome {
    let (device, engine) = (gpu()?, stepper(false)?);
    let mut context = engine.context()?;
    for is_bound in [false, true] {
        let mut bindings = engine.bindings()?;
        bindings.write("state", &[0_f32, 10.])?;
        context.enqueue(&mut bindings)?;
        assert_error(bindings.feed_back("next", "state"), &["device memory"]);
        match is_bound {
            true => bindings.bind("next", DeviceBuffer::<f32>::zeros(device, 8)?)?,
            false => bindings.keep_on_device("next")?,
        }
        delay(&context)?;
        for _ in 0..101 {
            context.enqueue(&mut bindings)?;
            bindings.feed_back("next", "state")?;
        }
        assert_error(bindings.feed_back("next", "state"), &["no run has written it"]);
        assert_eq!(bindings.read("state")?.as_slice::<f32>()?, [101., 111.]);
        assert_eq!(context.last_launch(), Some(nvinfer::Launch::Graph));
    }
    Ok(())
}

fn inflight_state_may_grow() -> Outcome {
    let engine = stepper(true)?;
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    bindings.write("state", &[7_f32])?;
    bindings.keep_on_device("next")?;
    for _ in 0..7 {
        context.enqueue(&mut bindings)?;
        bindings.feed_back("next", "state")?;
    }
    context.enqueue(&mut bindings)?;
    assert_error(bindings.feed_back("next", "state"), &["has the shape [9]"]);
    assert_eq!(bindings.read("next")?.as_slice::<f32>()?, [7., 1., 1., 1., 1., 1., 1., 1., 1.]);
    Ok(())
}

fn inflight_cache_is_updated_in_place() -> Outcome {
    let built = gpu_builder()?.build(&Definition::new(|net| {
        let cache = net.input("cache", DataType::F32, &[1, 1, 4, 2])?;
        let x = net.input("x", DataType::F32, &[1, 1, 1, 2])?;
        net.output("y", net.kv_cache_update(cache, x, net.input("at", DataType::I32, &[1])?)?)
    }));
    if let Err(Error::Unsupported { .. }) = built {
        return skip("a TensorRT with a layer that updates a cache");
    }
    let (device, engine) = (gpu()?, built?);
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    bindings.bind("cache", DeviceBuffer::<f32>::zeros(device, 8)?)?;
    let step = |at: i32| {
        let x = DeviceBuffer::from_slice(device, &[at as f32 + 1.; 2])?;
        Outcome::Ok((x, DeviceBuffer::from_slice(device, &[at])?))
    };
    let (steps, mut used) = ((0..3).map(step).collect::<Outcome<Vec<_>>>()?, Vec::new());
    delay(&context)?;
    for (x, at) in steps {
        bindings.bind("x", x)?;
        bindings.bind("at", at)?;
        context.enqueue(&mut bindings)?;
        used.push((
            bindings.take::<DeviceBuffer<f32>>("x")?,
            bindings.take::<DeviceBuffer<i32>>("at")?,
        ));
    }
    let filled = [1., 1., 2., 2., 3., 3., 0., 0.];
    assert_eq!(bindings.read("y")?.as_slice::<f32>()?, filled);
    let cache: DeviceBuffer<f32> = bindings.take("cache")?;
    assert_eq!(cache.to_vec()?, filled);

    // A buffer that is only borrowed is not changed.
    let inputs =
        [("cache", Input::from(&cache)), ("x", (&[9_f32; 2]).into()), ("at", (&[3]).into())];
    assert_eq!(context.run(inputs)?.get::<f32>("y")?, [1., 1., 2., 2., 3., 3., 9., 9.]);
    assert_eq!(cache.to_vec()?, filled);
    Ok(())
}

fn inflight_large_copies_keep_their_order() -> Outcome {
    const LENGTH: usize = 1 << 20;
    let (device, engine) = (gpu()?, negation(LENGTH)?);
    let (mut context, mut flying) = (engine.context()?, std::collections::VecDeque::new());
    let mut idle = vec![engine.bindings()?, engine.bindings()?, engine.bindings()?];
    idle[0].bind("y", PinnedBuffer::<f32>::zeros(device, LENGTH)?)?;
    for turn in 0..30_u8 {
        if let Some(mut bindings) = idle.pop() {
            let x = vec![f32::from(turn); LENGTH];
            match turn % 4 {
                0 => bindings.bind("x", PinnedBuffer::from_slice(device, &x)?)?,
                _ => bindings.write("x", &x)?,
            }
            // The second run must not overwrite what the first is still downloading.
            context.enqueue(&mut bindings)?;
            flying.push_back((turn, context.submit(bindings)?));
        } else if let Some((turn, running)) = flying.pop_front() {
            let mut bindings = running.wait()?;
            assert!(bindings.read("y")?.as_slice::<f32>()?.iter().all(|&y| y == -f32::from(turn)));
            idle.push(bindings);
        }
    }
    Ok(())
}

fn inflight_contexts_take_turns_in_a_scratch() -> Outcome {
    let models = [small_net(1), small_net(2)];
    let engines = [gpu_builder()?.build(&models[0])?, gpu_builder()?.build(&models[1])?];
    let (scratch, x) = (Scratch::new(&engines)?, noise(&[1, 3, 8, 8], 3, 1.0));
    let mut lanes = Vec::new();
    for engine in &engines {
        lanes.push((engine.context_with(&scratch)?, engine.bindings()?));
        lanes.last_mut().unwrap().1.write("x", &x)?;
    }
    for _ in 0..200 {
        lanes.iter_mut().try_for_each(|(context, bindings)| context.enqueue(bindings))?;
    }
    for ((_, bindings), model) in lanes.iter_mut().zip(&models) {
        assert_close(bindings.outputs()?.get("y")?, &reference(model, &x)?, FP16);
    }
    Ok(())
}

fn inflight_errors_give_the_bindings_back() -> Outcome {
    let (device, engine) = (gpu()?, negation(4)?);
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    bindings.bind("y", DeviceBuffer::from_slice(device, &[7_f32; 2])?)?;
    let (error, mut bindings) = context.submit(bindings).unwrap_err().into_parts();
    assert!(matches!(error, Error::Tensor { fault: TensorFault::Missing, .. }), "{error}");
    bindings.write("x", &[1_f32, f32::NAN, 3.])?;
    let (error, mut bindings) = context.submit(bindings).unwrap_err().into_parts();
    assert!(error.to_string().contains("has 2 elements"), "{error}");
    assert_eq!(bindings.take::<DeviceBuffer<f32>>("y")?.to_vec()?, [7.; 2]);

    context.allow_nan(false);
    let (error, mut bindings) = context.submit(bindings)?.wait().unwrap_err().into_parts();
    assert!(matches!(error, Error::Tensor { fault: TensorFault::Nan, .. }), "{error}");
    assert_eq!(bindings.outputs()?.get::<f32>("y")?[2], -3.);

    assert_error(negation(4)?.context()?.enqueue(&mut bindings), &["another engine"]);
    assert_error(bindings.bind("x", DeviceBuffer::<i32>::zeros(device, 1)?), &["holds f32"]);
    assert_error(bindings.write("x", &DeviceBuffer::<f32>::zeros(device, 1)?), &["bind"]);
    bindings.set_shape("x", &[4])?;
    assert_error(context.enqueue(&mut bindings), &["has 3 elements"]);
    bindings.set_shape("x", &[1])?;
    assert_eq!(context.submit(bindings)?.wait()?.outputs()?.get::<f32>("y")?, [-1.]);
    Ok(())
}

fn inflight_takes_every_kind_of_memory() -> Outcome {
    let (device, engine, cuda) = (gpu()?, negation(4)?, CudaContext::new(0)?);
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    let shared: Arc<[f32]> = [1., 2.].into();
    let mut y = DeviceBuffer::<f32>::zeros(device, 4)?;
    context.run_into([("x", &shared)], [("y", y.slice_mut(1..3).unwrap())])?;
    assert_eq!(y.to_vec()?, [0., -1., -2., 0.]);

    // SAFETY: it is filled before it is read.
    let mut theirs = unsafe { cuda.alloc_pinned::<f32>(2)? };
    theirs.as_mut_slice()?.copy_from_slice(&[3., 4.]);
    let mut ours = PinnedBuffer::<f32>::zeros(device, 2)?;
    context.run_into([("x", &theirs)], [("y", &mut ours)])?;
    assert_eq!(*ours, [-3., -4.]);

    // A decoder's surface, which its own stream is still writing.
    let (decoder, kernels) = (cuda.new_stream()?, Kernels::load()?);
    let (source, mut surface) = (decoder.clone_htod(&[5_f32, 6.])?, decoder.alloc_zeros(2)?);
    kernels.delay(decoder.cu_stream(), Duration::from_millis(20))?;
    kernels.twice(&decoder, &source, &mut surface)?;
    let (decoded, address) = (Event::new(device)?, surface.device_ptr(&decoder).0);
    decoded.record(&Stream::try_from(decoder)?)?;
    context.stream().wait(&decoded)?;
    let surface = Arc::new(surface);
    // SAFETY: the slice holds two floats, and the context waits for them.
    let foreign = unsafe { DeviceBuffer::<f32>::from_raw(device, address, 2, surface.clone()) };
    bindings.bind("x", foreign)?;
    bindings.bind("y", theirs)?;
    context.enqueue(&mut bindings)?;
    assert_eq!(bindings.buffer::<PinnedHostSlice<f32>>("y")?.as_slice()?, [-10., -12.]);
    drop(bindings);
    assert_eq!(Arc::strong_count(&surface), 1);

    let mut graph = GraphBuilder::new();
    let picture = graph.input("picture", DataType::U8, [1, 1, 2, 3]);
    let floats = graph.node("Cast", [picture]).attribute("to", 1).add();
    graph.output("floats", floats);
    let mut context = gpu_builder()?.build(&graph.finish()?)?.context()?;
    for mut image in
        [Image::new([2, 1], PixelFormat::Rgb)?, Image::pinned(device, [2, 1], PixelFormat::Rgb)?]
    {
        image.bytes_mut()[5] = 9;
        assert_eq!(context.run([("picture", &image)])?.get::<f32>("floats")?[4..], [0., 9.]);
    }
    Ok(())
}
