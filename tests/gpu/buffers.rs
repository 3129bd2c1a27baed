use std::sync::Arc;

use nvinfer::cudarc::driver::CudaContext;
use nvinfer::{Context, DeviceBuffer, Error, Input, Launch, f16};
use nvinfer_testkit::{Outcome, Trial, allocations, skip, trials};

use crate::common::models::unary;
use crate::common::{assert_error, gpu, gpu_builder};

pub fn trials() -> Vec<Trial> {
    trials![
        device_buffers_hold_what_was_put_in,
        new_addresses_are_captured_again,
        a_new_buffer_at_a_freed_address_is_the_one_that_is_read,
        cudarc_buffers_wait_for_their_streams,
        a_stream_is_let_go_when_another_is_set,
        another_cuda_context_is_refused_and_left_current,
    ]
}

/// A context for `y = -x`, with up to `length` elements.
fn negation(length: usize) -> Outcome<Context> {
    Ok(gpu_builder()?.max_batch_size(length).build(&unary("Neg", ["n"]))?.context()?)
}

fn device_buffers_hold_what_was_put_in() -> Outcome {
    let device = gpu()?;
    let mut buffer = DeviceBuffer::<f16>::zeros(device, 2)?;
    assert_eq!(buffer.to_vec()?, [f16::ZERO; 2]);
    buffer.copy_from_slice(&[f16::ONE, f16::MAX])?;
    assert_error(buffer.copy_from_slice(&[f16::ONE]), &["has 1 elements"]);
    assert_eq!(buffer.to_vec()?, [f16::ONE, f16::MAX]);
    assert!(buffer.slice(1..3).is_none() && buffer.slice(2..).is_some());
    assert!(DeviceBuffer::<u8>::from_slice(device, &[])?.to_vec()?.is_empty());
    assert!(matches!(DeviceBuffer::<f32>::zeros(device, usize::MAX), Err(Error::Cuda { .. })));
    Ok(())
}

fn new_addresses_are_captured_again() -> Outcome {
    let (device, mut context) = (gpu()?, negation(4)?);
    let mut y = DeviceBuffer::<f32>::zeros(device, 4)?;
    let inputs = [[1f32, 2., 3., 4.], [5., 6., 7., 8.]]
        .map(|x| (x, DeviceBuffer::from_slice(device, &x).unwrap()));
    for (index, (x, buffer)) in inputs.iter().enumerate() {
        // The second range does not start at an address that TensorRT takes. It is copied to the
        // context's memory, whose graph then serves both buffers.
        for range in [0..3, 1..4] {
            let first =
                if (index, range.start) == (1, 1) { Launch::Graph } else { Launch::Enqueue };
            for launch in [first, Launch::Graph, Launch::Graph] {
                y.copy_from_slice(&[0.; 4])?;
                context.run_into([("x", buffer.slice(range.clone()).unwrap())], [("y", &mut y)])?;
                let expected: Vec<f32> = x[range.clone()].iter().map(|x| -x).chain([0.]).collect();
                assert_eq!((y.to_vec()?, context.last_launch()), (expected, Some(launch)));
            }
        }
    }
    Ok(())
}

fn a_new_buffer_at_a_freed_address_is_the_one_that_is_read() -> Outcome {
    const LENGTH: usize = 1 << 20;
    let (device, mut context) = (gpu()?, negation(LENGTH)?);
    // From 1, the buffer is copied to an address that TensorRT takes.
    for start in [0, 1] {
        let mut addresses = Vec::new();
        for value in 1..=6u8 {
            let x = DeviceBuffer::from_slice(device, &vec![f32::from(value); LENGTH])?;
            addresses.push(x.address());
            let y: &[f32] = context.run([("x", x.slice(start..).unwrap())])?.get("y")?;
            assert!(y.len() == LENGTH - start && y.iter().all(|&y| y == -f32::from(value)));
        }
        if !addresses.windows(3).any(|run| run == [run[0]; 3]) {
            return skip("a driver that gives a freed address out again");
        }
    }
    Ok(())
}

fn cudarc_buffers_wait_for_their_streams() -> Outcome {
    const LENGTH: usize = 1 << 22;
    let mut context = negation(LENGTH)?;
    let cuda = CudaContext::new(0)?;
    let (theirs, ours) = (cuda.new_stream()?, cuda.new_stream()?);
    let sources = [1f32, 2.].map(|value| theirs.clone_htod(&vec![value; LENGTH]).unwrap());
    let (mut x, mut y) =
        (theirs.alloc_zeros::<f32>(LENGTH)?, theirs.alloc_zeros::<f32>(LENGTH + 1)?);
    for stream in [None, Some(&ours), Some(&theirs), Some(&cuda.default_stream())] {
        if let Some(stream) = stream {
            context.set_stream(stream.clone())?;
        }
        for round in 0..4 {
            // The right values arrive last, behind milliseconds of other work.
            for step in 0..=500 {
                theirs.memcpy_dtod(&sources[(round + usize::from(step < 500)) % 2], &mut x)?;
            }
            context.run_into([("x", &x)], [("y", &mut y.slice_mut(1..))])?;
            let (expected, y) = (-1. - (round % 2) as f32, theirs.clone_dtoh(&y)?);
            assert!(y[0] == 0. && y[1..].iter().all(|&value| value == expected));
        }
        assert_eq!(context.last_launch(), Some(Launch::Graph));
    }
    let mut run = || assert!(context.run_into([("x", Input::from(&x))], [("y", &mut y)]).is_ok());
    (0..2).for_each(|_| run());
    assert_eq!(allocations::during(run), 0);
    Ok(())
}

fn a_stream_is_let_go_when_another_is_set() -> Outcome {
    let (mut context, cuda) = (negation(4)?, CudaContext::new(0)?);
    let mut earlier = std::sync::Weak::new();
    for turn in 0..20_u8 {
        let stream = cuda.new_stream()?;
        let watched = Arc::downgrade(&stream);
        context.set_stream(stream)?;
        assert!(std::mem::replace(&mut earlier, watched).upgrade().is_none());
        // A new length is enqueued, and then replayed.
        let x = vec![f32::from(turn); 1 + usize::from(turn % 2)];
        for _ in 0..3 {
            assert_eq!(context.run([("x", &x)])?.get::<f32>("y")?, vec![-x[0]; x.len()]);
        }
        assert_eq!(context.last_launch(), Some(Launch::Graph));
    }
    let engine = context.engine().clone();
    drop(context);
    assert!(earlier.upgrade().is_none());
    assert_eq!(engine.context()?.run([("x", &[1f32])])?.get::<f32>("y")?, [-1.]);
    Ok(())
}

fn another_cuda_context_is_refused_and_left_current() -> Outcome {
    let mut context = negation(4)?;
    let other = CudaContext::new_non_primary(0, 0)?;
    let stream = other.default_stream();
    let x = stream.clone_htod(&[1f32; 4])?;
    assert_error(context.run([("x", &x)]), &["primary context"]);
    assert_error(context.set_stream(stream), &["primary context"]);

    assert_eq!(context.run([("x", &[1f32])])?.get::<f32>("y")?, [-1.]);
    assert_eq!(nvinfer::cudarc::driver::result::ctx::get_current()?, Some(other.cu_ctx()));
    Ok(())
}
