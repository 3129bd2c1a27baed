use std::fmt::Debug;

use nvinfer::ndarray::{Array2, ArrayView2, Ix1, s};
use nvinfer::network::Definition;
use nvinfer::{Builder, DataType, Element, Error, Input, Precision, Tensor, bf16, f16};
use nvinfer_testkit::{Outcome, Trial, skip, trial, trials};

use crate::common::models::unary;
use crate::common::{assert_error, gpu, gpu_builder, packed, tensorrt};

pub fn trials() -> Vec<Trial> {
    const SIGNED: [f32; 4] = [-3., 0., 1., 100.];
    let plain = [
        trial("types_go_in_and_out_f16", || round_trip(&SIGNED.map(f16::from_f32), &SIGNED)),
        trial("types_go_in_and_out_bf16", || round_trip(&SIGNED.map(bf16::from_f32), &SIGNED)),
        trial("types_go_in_and_out_i8", || round_trip(&SIGNED.map(|value| value as i8), &SIGNED)),
        trial("types_go_in_and_out_i32", || round_trip(&SIGNED.map(|value| value as i32), &SIGNED)),
        trial("types_go_in_and_out_i64", || round_trip(&SIGNED.map(|value| value as i64), &SIGNED)),
        trial("types_go_in_and_out_u8", || round_trip(&[0_u8, 1, 128, 255], &[0., 1., 128., 255.])),
        trial("types_go_in_and_out_bool", || {
            round_trip(&[true, false, false, true], &[1., 0., 0., 1.])
        }),
    ];
    let others = trials![
        types_of_8_bits_are_bytes,
        types_of_4_bits_are_two_to_a_byte,
        types_of_ndarray_keep_their_shapes
    ];
    plain.into_iter().chain(others).collect()
}

fn with_packed_types() -> Outcome<Builder> {
    if gpu()?.compute_capability() < (8, 9) || tensorrt()?.sys().value("DataType::kINT4").is_err() {
        return skip("a GPU and a TensorRT with FP8 and INT4");
    }
    gpu_builder()
}

/// Converts `values` to `floats` and back, in one engine.
fn round_trip<T: Element + PartialEq + Debug>(values: &[T], floats: &[f32]) -> Outcome {
    let definition = Definition::new(|net| {
        let x = net.input("x", T::TYPE, &[values.len() as i64])?;
        let given = net.input("given", DataType::F32, &[floats.len() as i64])?;
        let scale = || net.constant(Tensor::scalar(1_f32));
        let (widened, narrowed) = match T::TYPE {
            DataType::I8 => (
                net.dequantize(x, scale()?, None, DataType::F32)?,
                net.quantize(given, scale()?, None, T::TYPE)?,
            ),
            _ => (net.cast(x, DataType::F32)?, net.cast(given, T::TYPE)?),
        };
        net.output("widened", widened).and(net.output("narrowed", narrowed))
    });
    let mut built = gpu_builder()?.build(&definition);
    if T::TYPE == DataType::F16 && !tensorrt()?.capabilities().strong_typing {
        assert_error(built, &["FP16 tensors needs `Precision::Fp16`"]);
        built = gpu_builder()?.precision(Precision::Fp16).build(&definition);
    }
    if let Err(error @ Error::Unsupported { .. }) = built {
        return skip(format!("another TensorRT ({error})"));
    }
    let mut context = built?.context()?;
    let outputs = context.run([("x", Input::from(values)), ("given", Input::from(floats))])?;
    assert_eq!((outputs.get::<f32>("widened")?, outputs.get::<T>("narrowed")?), (floats, values));
    Ok(())
}

fn types_of_8_bits_are_bytes() -> Outcome {
    let builder = with_packed_types()?;
    // 1 and -1.5 in FP8, which the scale doubles.
    let (bytes, floats) = ([0x38u8, 0xbc].repeat(32), [2f32, -3.].repeat(32));
    let mut unpack = builder.build(&packed::unpacking(DataType::F8E4M3))?.context()?;
    assert_eq!(unpack.run([("x", &bytes)])?.get::<f32>("y")?, floats);
    assert_error(unpack.run([("x", &[0i8; 64])]), &["holds f8e4m3"]);
    let mut pack = builder.build(&packed::packing(DataType::F8E4M3))?.context()?;
    let outputs = pack.run([("x", &floats)])?;
    assert_eq!(outputs.get::<u8>("y")?, bytes);
    assert_eq!(outputs.tensor("y")?, Tensor::from_bytes(DataType::F8E4M3, [2, 32], &bytes)?);
    Ok(())
}

fn types_of_4_bits_are_two_to_a_byte() -> Outcome {
    let mut unpack = with_packed_types()?.build(&packed::unpacking(DataType::I4))?.context()?;
    // The low half comes first: 3, and then -1.
    let (bytes, floats) = ([0xf3u8; 32], [6f32, -2.].repeat(32));
    assert_eq!(unpack.run([("x", &bytes)])?.get::<f32>("y")?, floats);
    let tensor = Tensor::from_bytes(DataType::I4, [2, 32], &bytes)?;
    assert_eq!(unpack.run([("x", &tensor)])?.get::<f32>("y")?, floats);
    assert_error(unpack.run([("x", &bytes[1..])]), &["has 62 elements"]);
    Ok(())
}

fn types_of_ndarray_keep_their_shapes() -> Outcome {
    let builder = gpu_builder()?.shapes("x", [1, 1], [2, 3], [4, 4]);
    let mut context = builder.build(&unary("Neg", ["n", "m"]))?.context()?;
    let x = Array2::from_shape_fn([4, 3], |(row, column)| (row * 3 + column) as f32);
    let outputs = context.run([("x", &x)])?;
    let y: ArrayView2<f32> = outputs.view("y")?;
    assert_eq!(y, -&x);
    assert_error(outputs.view::<f32, Ix1>("y"), &["rank 1"]);
    assert_error(context.run([("x", &x.t())]), &["as_standard_layout"]);

    let (rows, mut y) = (x.slice(s![1..3, ..]), Array2::<f32>::zeros([3, 2]));
    assert_error(context.run_into([("x", &rows)], [("y", &mut y)]), &["has the shape [2, 3]"]);
    let mut y = Array2::<f32>::zeros([2, 3]);
    context.run_into([("x", &rows)], [("y", &mut y)])?;
    assert_eq!(y, -&rows);
    Ok(())
}
