//! The cache of CUDA graphs.

use nvinfer::{DeviceBuffer, Input, Launch, Model, Precision};
use nvinfer_testkit::{Outcome, Trial, asset, skip, trials};

use crate::common::models::{noise, unary};
use crate::common::{assert_close, corpus, gpu, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        graphs_of_several_shapes_give_what_an_enqueue_gives,
        graphs_of_several_addresses_give_what_an_enqueue_gives,
        graphs_are_kept_within_a_limit,
    ]
}

fn with_shared_profiles() -> Outcome {
    if tensorrt()?.capabilities().shared_profiles { Ok(()) } else { skip("TensorRT 10 or RTX") }
}

fn graphs_of_several_shapes_give_what_an_enqueue_gives() -> Outcome {
    let (model, builder) = (Model::onnx(asset("minilm.onnx")?)?, gpu_builder()?);
    with_shared_profiles()?;
    let names = ["input_ids", "attention_mask", "token_type_ids"];
    let builder = names.iter().fold(builder, |it, &name| it.shapes(name, [1, 1], [2, 16], [4, 32]));
    let engine = builder.precision(Precision::Fp16).build(&model)?;
    let (mut cached, mut plain) = (engine.context()?, engine.context()?);
    plain.set_launch(Launch::Enqueue);
    for (turn, shape) in [[4, 32], [1, 16], [2, 7]].iter().cycle().take(15).enumerate() {
        let count = shape[0] * shape[1];
        let ids = Vec::from_iter((0..count).map(|at| (1000 + 37 * at + turn) as i64));
        let data = [ids, vec![1; count], vec![0; count]];
        let inputs =
            || names.iter().zip(&data).map(|(name, it)| (name, Input::from(it).with_shape(shape)));
        let expected = plain.run(inputs())?.get("last_hidden_state")?;
        assert_close(cached.run(inputs())?.get("last_hidden_state")?, expected, 1e-3);
        assert!(turn < 9 || cached.last_launch() == Some(Launch::Graph), "run {turn}");
    }
    Ok(())
}

fn graphs_of_several_addresses_give_what_an_enqueue_gives() -> Outcome {
    let (device, model) = (gpu()?, Model::onnx(corpus("detection/yolov8n.onnx")?)?);
    let engine = gpu_builder()?.build(&model)?;
    let (mut cached, mut plain) = (engine.context()?, engine.context()?);
    plain.set_launch(Launch::Enqueue);
    let pair = |_| {
        Ok((
            DeviceBuffer::<f32>::zeros(device, 3 * 640 * 640)?,
            DeviceBuffer::<f32>::zeros(device, 84 * 8400)?,
        ))
    };
    let mut ring = (0..3).map(pair).collect::<Outcome<Vec<_>>>()?;
    for turn in 0..9 {
        let ((x, y), pixels) = (&mut ring[turn % 3], noise(&[1, 3, 640, 640], turn as u64, 1.0));
        x.copy_from_slice(pixels.as_slice()?)?;
        cached.run_into([("images", &*x)], [("output0", &mut *y)])?;
        assert_close(&y.to_vec()?, plain.run([("images", &pixels)])?.get("output0")?, 1e-5);
        assert_eq!(cached.last_launch() == Some(Launch::Graph), turn >= 3);
    }
    Ok(())
}

fn graphs_are_kept_within_a_limit() -> Outcome {
    let mut context = gpu_builder()?.max_batch_size(8).build(&unary("Neg", ["n"]))?.context()?;
    with_shared_profiles()?;
    context.set_cached_shapes(2)?;
    let mut replays = |lengths: &[usize]| {
        let runs = lengths.iter().cycle().take(5 * lengths.len()).map(|&length| {
            let x = vec![length as f32; length];
            assert_eq!(
                context.run([("x", &x)]).unwrap().get::<f32>("y").unwrap(),
                vec![-x[0]; length]
            );
            context.last_launch() == Some(Launch::Graph)
        });
        Vec::from_iter(runs).into_iter().rev().take(lengths.len()).filter(|&it| it).count()
    };
    assert_eq!(replays(&[8, 1]), 2);
    assert!(replays(&[2, 3, 4]) < 3);
    assert_eq!(replays(&[5, 6]), 2);
    Ok(())
}
