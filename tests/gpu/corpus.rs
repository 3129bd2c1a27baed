//! Trained ONNX models on real photos.

use std::fs;

use image::imageops::FilterType;
use nvinfer::model::{Reference, npy, zoo};
use nvinfer::network::Definition;
use nvinfer::{Error, Launch, Model, Precision, Tensor};
use nvinfer_testkit::{Outcome, Trial, asset, onnxruntime, relative_error, trial};

use crate::common::exports::{self, Case};
use crate::common::{
    FP16, Mode, argmax, assert_all_close, assert_close, borrowed, corpus, gpu_builder, tensorrt,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = exports::for_each("runs", |case| !case.is("build"), run_export);
    trials.extend(exports::for_each("parses", |case| case.is("exports"), parse_export));
    for mode in Mode::ALL {
        for name in ["sinet_softmax", "deeplab_person", "prisma"] {
            trials.push(trial(format!("segmenter_{name}_{}", mode.name()), move || {
                segmenter(name, mode)
            }));
        }
    }
    for precision in [Precision::Fp32, Precision::Fp16] {
        trials.push(trial(format!("resnet18_classifies_the_photos_{precision}"), || {
            resnet18(precision)
        }));
    }
    trials
}

/// In FP32 and FP16. TensorRT 8 takes minutes for each, so there it is only the one that matters.
fn run_export(case: &Case) -> Outcome {
    let builder = case.configure(gpu_builder()?)?;
    let is_slow = tensorrt()?.capabilities().timing_cache;
    for precision in [Precision::Fp32, Precision::Fp16] {
        let is_half = matches!(precision, Precision::Fp16);
        if is_slow && is_half != case.is("fp16") {
            continue;
        }
        let engine = builder.clone().precision(precision.clone()).build(&case.model)?;
        let outputs =
            engine.context()?.run(borrowed(&case.inputs_for(engine.inputs())?))?.to_tensors()?;
        case.check(&precision.to_string(), &outputs, case.tolerance(FP16))?;
    }
    Ok(())
}

fn parse_export(case: &Case) -> Outcome {
    let definition = Definition::new(|net| {
        net.parse(&case.model)?;
        Err(Error::Cancelled)
    });
    let result = gpu_builder()?.build_plan(&definition);
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    Ok(())
}

/// The planes of `image`, each value mapped by `convert(plane, pixel)`.
fn planes(image: &image::RgbImage, convert: impl Fn(usize, [f32; 3]) -> f32) -> Outcome<Tensor> {
    let plane = |plane| {
        image.pixels().map(|pixel| convert(plane, pixel.0.map(f32::from))).collect::<Vec<_>>()
    };
    let shape = [1, 3, image.height() as usize, image.width() as usize];
    Ok(Tensor::new(shape, (0..3).flat_map(plane).collect())?)
}

/// Each photo as ResNet-18 takes it, with its class.
fn photos() -> Outcome<Vec<(Tensor, usize)>> {
    let folder = corpus("images/imagenet")?;
    let mut photos = Vec::new();
    for line in fs::read_to_string(folder.join("labels.tsv"))?.lines().skip(1) {
        let fields: Vec<&str> = line.split('\t').collect();
        let photo =
            image::ImageReader::open(folder.join(fields[0]))?.with_guessed_format()?.decode()?;
        let short = photo.width().min(photo.height());
        let (width, height) = (photo.width() * 235 / short, photo.height() * 235 / short);
        let photo = photo.resize_exact(width, height, FilterType::CatmullRom);
        let photo = photo.crop_imm((width - 224).div_ceil(2), (height - 224).div_ceil(2), 224, 224);
        let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        let tensor =
            planes(&photo.into_rgb8(), |c, pixel| (pixel[c] / 255.0 - mean[c]) / deviation[c])?;
        photos.push((tensor, fields[1].parse()?));
    }
    Ok(photos)
}

fn resnet18(precision: Precision) -> Outcome {
    let builder = gpu_builder()?.precision(precision.clone()).max_batch_size(8);
    let (model, photos) = (zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?, photos()?);
    let (cpu, mut context) = (Reference::new(&model)?, builder.build(&model)?.context()?);

    let (mut singles, mut worst, mut right) = (Vec::new(), 0f64, 0);
    for (photo, class) in &photos {
        let logits: &[f32] = context.run([("image", photo)])?.get("logits")?;
        worst = worst.max(relative_error(logits, cpu.run([("image", photo)])?[0].1.as_slice()?));
        right += usize::from(argmax(logits) == *class);
        singles.extend_from_slice(logits);
    }
    println!("{precision}: {right} of {} right, worst relative error {worst:.1e}", photos.len());
    assert!(photos.len() == 63 && right >= 51 && worst <= FP16);
    assert_eq!(context.last_launch(), Some(Launch::Graph));

    let pixels: Vec<f32> = photos.iter().flat_map(|(photo, _)| photo.to_f32().unwrap()).collect();
    for size in [1, 3, 8] {
        let mut worst = 0f64;
        for (batch, expected) in
            pixels.chunks_exact(size * 3 * 224 * 224).zip(singles.chunks(size * 1000))
        {
            let logits: &[f32] = context.run([("image", batch)])?.get("logits")?;
            for (sample, single) in logits.chunks(1000).zip(expected.chunks(1000)) {
                worst = worst.max(relative_error(sample, single));
            }
        }
        println!("{precision}: batch {size} against single runs, worst relative error {worst:.1e}");
        assert!(worst <= FP16);
    }

    let mut layers = 0;
    let outputs = context.profile([("image", &photos[0].0)], |_, _| layers += 1)?;
    assert_close(outputs.get("logits")?, &singles[..1000], FP16);
    assert!(layers >= 20, "{layers} layers");
    Ok(())
}

fn segmenter(name: &str, mode: Mode) -> Outcome {
    let builder = mode.builder()?;
    let (path, folder) = (corpus(&format!("onnx/{name}.onnx"))?, tempfile::tempdir()?);
    let model = Model::onnx(&path)?;
    let input = model.inputs().remove(0);
    let side = input.shape().unwrap()[3].fixed().unwrap() as u32;
    let photo = image::open(corpus("images/scenes/astronaut.png")?)?;
    let photo = photo.resize_exact(side, side, FilterType::Triangle).into_rgb8();
    let (mean, deviation) =
        ([102.890_434, 111.252_47, 126.912_12], [62.932_92, 62.821_38, 66.355_705]);
    let tensor = match name {
        "sinet_softmax" => {
            planes(&photo, |c, pixel| (pixel[2 - c] - mean[c]) / deviation[c] / 255.0)?
        }
        _ => planes(&photo, |c, pixel| pixel[c] / 255.0)?,
    };

    let inputs = vec![(input.name().to_owned(), tensor)];
    let (given, got) = (folder.path().join("in.npz"), folder.path().join("out.npz"));
    npy::write_npz(&given, borrowed(&inputs))?;
    onnxruntime(&path, &given, &got)?;
    let actual = builder.build(&model)?.context()?.run(borrowed(&inputs))?.to_tensors()?;
    assert_all_close(
        &format!("{name} {}", mode.name()),
        &actual,
        &npy::read_npz(got)?,
        mode.tolerance(),
    )
}
