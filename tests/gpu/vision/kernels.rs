//! Each kernel against its twin, through networks that only pass their input on.

use nvinfer::DataType::{self, F16, F32};
use nvinfer::vision::ColourSpace::{Bt601, Bt601Full, Bt709, Bt709Full};
use nvinfer::vision::{
    AsFrame, ChannelOrder, Classifier, Fit, Frame, Image, Network, Palette, PixelFormat,
    Preprocess, Preset, Render, Resize, Segmentation, Segmenter, Softmax, Upsample,
};
use nvinfer::{DeviceBuffer, Model};
use nvinfer_testkit::{Outcome, Trial, trial, trials};

use crate::common::gpu_builder;
use crate::common::models::noise;
use crate::common::vision::{
    FORMATS, assert_nan_is_refused, flattening, input, negation, noisy, scattered, self_division,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![vision_top_k_equals_its_twin, vision_refuses_nan];
    for (name, data_type, axes) in [
        ("planar", F32, [3, 19, 37]),
        ("interleaved_half", F16, [19, 37, 3]),
        ("grey", F32, [1, 19, 37]),
    ] {
        trials.push(trial(format!("vision_preprocess_equals_its_twin_{name}"), move || {
            preprocess(data_type, axes)
        }));
        trials.push(trial(format!("vision_paint_equals_its_twin_{name}"), move || {
            paint(data_type, axes)
        }));
    }
    trials
}

/// Calls `check` with the image in each place that a frame can be.
fn everywhere(image: &Image, mut check: impl FnMut(Frame) -> Outcome) -> Outcome {
    let (device, size, format) = (crate::common::gpu()?, image.size(), image.format());
    let ((bytes, planes), mut pinned) = (scattered(image), Image::pinned(device, size, format)?);
    let on_gpu = DeviceBuffer::from_slice(device, &bytes)?;
    let locked = nvinfer::PinnedBuffer::from_slice(device, &bytes)?;
    for place in [nvinfer::Input::from(&bytes), (&on_gpu).into(), (&locked).into()] {
        check(Frame::with_planes(place, size, format, &planes)?)?;
    }
    pinned.bytes_mut().copy_from_slice(image.bytes());
    check(pinned.as_frame())
}

fn preprocess(data_type: DataType, axes: [usize; 3]) -> Outcome {
    let engine = gpu_builder()?.build(&flattening(data_type, axes, None))?;
    let (input, channels) =
        (input(data_type, [1, axes[0], axes[1], axes[2]]), axes[0].min(axes[2]));
    let cases = [
        (Preprocess::from(Preset::Timm), false),
        (Preprocess::from(Preset::Torchvision).fit(Fit::Crop(0.5)), true),
        (Preprocess::from(Preset::JetsonCaffe).fit(Fit::Letterbox([9, 99, 199])), true),
        (
            Preprocess::new().order(ChannelOrder::Bgr).mean_image(noise(
                &[channels, 24, 40],
                1,
                99.0,
            )),
            false,
        ),
        (Preprocess::new().resize(Resize::AntialiasedBicubic).fit(Fit::Letterbox([0; 3])), false),
        (Preprocess::new(), true),
    ];
    let sizes = [[2, 2], [30, 14], [1280, 720], [90, 1002], [402, 40], [39, 21], [111, 57]];
    for (turn, (steps, mapped)) in cases.into_iter().enumerate() {
        // Ranking all the classes with no softmax shows every value of the input.
        let mut classifier =
            Classifier::new(Network::from(&engine).mapped_memory(mapped), steps.clone())?;
        classifier.set_top_k(usize::MAX);
        classifier.set_softmax(Softmax::Never);
        for (index, format) in FORMATS.into_iter().enumerate() {
            let image = noisy(sizes[(index + turn) % sizes.len()], format, index as u64);
            let colours = [Bt601, Bt601Full, Bt709, Bt709Full][(index + turn) % 4];
            let expected = steps.apply([image.as_frame().in_colours(colours)], &input)?.to_f32()?;
            everywhere(&image, |frame| {
                let mut values = vec![f32::NAN; expected.len()];
                for prediction in classifier.classify(frame.in_colours(colours))? {
                    values[prediction.class] = prediction.confidence;
                }
                let wrong = values.iter().zip(&expected).filter(|(a, b)| a != b).count();
                assert_eq!(wrong, 0, "{frame:?}, mapped: {mapped}, {steps:?}");
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// `model` on the GPU and on the CPU.
fn both(model: &Model) -> Outcome<[Network; 2]> {
    Ok([Network::from(&gpu_builder()?.build(model)?), Network::reference(model)])
}

fn vision_top_k_equals_its_twin() -> Outcome {
    let mut faults = [0.0; 300];
    faults[200] = f32::NEG_INFINITY;
    let image = noisy([300, 1], PixelFormat::Grey, 1);
    let total: f32 = image.bytes().iter().map(|&byte| f32::from(byte)).sum();
    for (classes, offsets) in [(300, None), (300, Some(&faults[..])), (1, None)] {
        let networks = both(&flattening(F32, [1, 1, classes], offsets))?;
        // The second scale makes the scores probabilities.
        for scale in [0.03, 1.0 / total] {
            let steps = Preprocess::new().scale([scale; 3]);
            let [gpu, cpu] =
                networks.clone().map(|network| Classifier::new(network, steps.clone()));
            let mut pair = [gpu?, cpu?];
            for (softmax, k) in [
                (Softmax::Auto, 5),
                (Softmax::Always, 300),
                (Softmax::Never, 300),
                (Softmax::Auto, 0),
            ] {
                let [ours, twins] = pair.each_mut().map(|classifier| {
                    classifier.set_softmax(softmax);
                    classifier.set_top_k(k);
                    classifier.classify(&image).unwrap()
                });
                assert_eq!([ours.len(), twins.len()], [k.min(classes); 2]);
                for (ours, twin) in ours.iter().zip(&twins) {
                    let (a, b) = (ours.confidence, twin.confidence);
                    let close = a == b || (a - b).abs() <= 1e-5 * b;
                    assert!(ours.class == twin.class && close, "{softmax:?}: {ours:?}, {twin:?}");
                }
            }
        }
    }
    Ok(())
}

fn vision_refuses_nan() -> Outcome {
    for data_type in [F32, F16] {
        let engine = gpu_builder()?.max_batch_size(2).build(&self_division(data_type))?;
        assert_nan_is_refused(Network::from(&engine))?;
    }
    Ok(())
}

/// All that a segmentation holds: counts, classes, overlay and mask.
pub type Contents = (Vec<u32>, Option<Vec<u16>>, [Option<Vec<u8>>; 2]);

pub fn contents(result: &Segmentation) -> Contents {
    let pictures =
        [result.overlay(), result.mask()].map(|picture| Some(picture?.bytes()?.to_vec()));
    (result.pixel_counts().to_vec(), result.classes().map(<[_]>::to_vec), pictures)
}

fn paint(data_type: DataType, axes: [usize; 3]) -> Outcome {
    let [gpu, cpu] = both(&negation(data_type, axes))?;
    let all = [Render::Classes, Render::Overlay, Render::Mask];
    for (fit, mapped) in
        [(Fit::Stretch, false), (Fit::Crop(0.8), false), (Fit::Letterbox([0; 3]), true)]
    {
        let steps = Preprocess::new().fit(fit).mean([100.0; 3]).scale([-0.03; 3]);
        let [gpu, cpu] = [gpu.clone().mapped_memory(mapped), cpu.clone()]
            .map(|network| Segmenter::new(network, steps.clone()));
        let mut pair = [gpu?, cpu?];
        for (size, format, upsample, ignored, render) in [
            ([333, 101], PixelFormat::Rgb, Upsample::Bilinear, None, &all[..]),
            ([130, 262], PixelFormat::Nv12, Upsample::Nearest, None, &all),
            ([9, 5], PixelFormat::Bgra, Upsample::Bilinear, Some(0), &all[1..]),
            ([211, 77], PixelFormat::Bgr, Upsample::Bilinear, Some(1), &all[2..]),
            ([64, 64], PixelFormat::Rgba, Upsample::Bilinear, None, &[]),
        ] {
            for segmenter in &mut pair {
                segmenter
                    .set_palette(&Palette::new([[1, 2, 3, 0], [250, 99, 0, 255]]).alpha(77))?;
                segmenter.set_upsample(upsample);
                segmenter.set_ignored_class(ignored)?;
                segmenter.set_render(render);
            }
            let ([gpu, cpu], image) = (&mut pair, noisy(size, format, 5));
            let expected = contents(&cpu.segment(&image)?);
            assert!(ignored.is_some() || expected.0.iter().all(|&count| count > 0));
            everywhere(&image, |frame| {
                assert!(
                    contents(&gpu.segment(frame)?) == expected,
                    "{frame:?}, {fit:?}, {upsample:?}"
                );
                Ok(())
            })?;
        }
    }
    Ok(())
}
