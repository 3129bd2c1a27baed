//! Streams of frames: batches, overlap, and ways of ending early.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use nvinfer::DataType::F32;
use nvinfer::Error;
use nvinfer::cudarc::driver::CudaContext;
use nvinfer::vision::{
    AsFrame, Classifier, Frame, Image, Network, PixelFormat, Preset, Render, Segmenter,
};
use nvinfer_testkit::{Outcome, Stop, Trial, trials};

use super::kernels::contents;
use crate::common::vision::{FORMATS, flattening, negation, noisy};
use crate::common::{assert_error, gpu, gpu_builder};

pub fn trials() -> Vec<Trial> {
    trials![
        vision_a_stream_of_mixed_frames_equals_single_frames,
        vision_a_stream_does_not_wait_to_fill_a_batch,
        vision_a_stream_survives_errors_and_panics,
        vision_cudarc_frames_are_read_in_place,
    ]
}

fn vision_a_stream_of_mixed_frames_equals_single_frames() -> Outcome {
    let (model, device) = (negation(F32, [3, 20, 24]), gpu()?);
    let engine = gpu_builder()?.max_batch_size(4).build(&model)?;
    let image = |index: usize| {
        let image = noisy(
            [40 + index * 58 % 300, 30 + index * 34 % 200],
            FORMATS[index % FORMATS.len()],
            index as u64,
        );
        let mut pinned = Image::pinned(device, image.size(), image.format()).unwrap();
        pinned.bytes_mut().copy_from_slice(image.bytes());
        if index % 5 < 2 { pinned } else { image }
    };
    let segmenter = |network| -> Outcome<Segmenter> {
        let mut segmenter = Segmenter::new(network, Preset::Unit)?;
        segmenter.set_render(&[Render::Classes, Render::Overlay]);
        Ok(segmenter)
    };
    let mut cpu = segmenter(Network::reference(&model))?;
    let expected: Vec<_> =
        (0..30).map(|index| contents(&cpu.segment(image(index)).unwrap())).collect();
    for mapped in [false, true] {
        let mut gpu = segmenter(Network::from(&engine).mapped_memory(mapped))?;
        for count in [30, 0, 3, 8] {
            let mut next = 0;
            gpu.segment_all(
                (0..count).map(|index| (index, image(index))),
                |(index, _), result| {
                    assert!(
                        index == next && contents(&result) == expected[index],
                        "frame {index} of {count}"
                    );
                    next += 1;
                    Ok::<_, Stop>(())
                },
            )?;
            assert_eq!(next, count);
        }
    }
    Ok(())
}

fn vision_a_stream_does_not_wait_to_fill_a_batch() -> Outcome {
    let engine = gpu_builder()?.max_batch_size(4).build(&flattening(F32, [1, 1, 4], None))?;
    let mut classifier = Classifier::new(&engine, nvinfer::vision::Preprocess::new())?;
    classifier.set_softmax(nvinfer::vision::Softmax::Never);
    let bytes: Vec<[u8; 4]> = (1..=6).map(|number| [number, 0, 0, 0]).collect();
    let mut frames = bytes.iter().map(|bytes| Frame::new(bytes, [4, 1], PixelFormat::Grey));
    // Each frame comes only after the answer for the one before it, and then an error does.
    let ((camera, source), mut seen) = (mpsc::channel(), Vec::new());
    camera.send(frames.next().unwrap()).unwrap();
    let ended = classifier.classify_all(source.into_iter().take(7), |_, best| {
        seen.push(best[0].confidence);
        camera.send(frames.next().unwrap_or(Err(Error::Cancelled))).unwrap();
        Ok(())
    });
    assert!(matches!(ended, Err(Error::Cancelled)));
    assert_eq!(seen, [1., 2., 3., 4., 5., 6.]);
    Ok(())
}

/// A frame that panics when it is asked for, if it is not there.
struct Fickle(Option<Image>);

impl AsFrame for Fickle {
    fn as_frame(&self) -> Frame<'_> {
        self.0.as_ref().expect("a panic that the test asks for").as_frame()
    }
}

fn vision_a_stream_survives_errors_and_panics() -> Outcome {
    let engine = gpu_builder()?.max_batch_size(2).build(&flattening(F32, [3, 8, 8], None))?;
    let (mut classifier, device) = (Classifier::new(&engine, Preset::Timm)?, gpu()?);
    let image = noisy([64, 48], PixelFormat::Rgb, 1);
    let expected = classifier.classify(&image)?;
    let mut stages = Vec::new();
    classifier.profile(&image, |name, _| stages.push(name.to_owned()))?;
    assert!(stages[1] == "[preprocess]" && stages[stages.len() - 1] == "[download]", "{stages:?}");
    let pinned = move |_| Image::pinned(device, [1280, 720], PixelFormat::Rgb).unwrap();

    let ended = classifier.classify_all((0..).map(pinned), |_, _| Err(Error::Cancelled));
    assert!(matches!(ended, Err(Error::Cancelled)));
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        classifier
            .classify_all::<_, Error>((0..).map(pinned), |_, _| panic!("the test asks for this"))
    }));
    assert!(panicked.is_err());
    let fickle = (0..).map(|index| Fickle((index != 5).then(|| pinned(index))));
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        classifier.classify_all::<_, Error>(fickle, |_, _| Ok(()))
    }));
    assert!(panicked.is_err());

    // This source gives no batch until it has had the last one's answers.
    let ((free, source), mut count) = (mpsc::channel(), 0);
    [&image; 2].into_iter().for_each(|image| free.send(image).unwrap());
    classifier.classify_all(source.into_iter().take(9), |image, best| {
        assert_eq!(best, expected);
        count += 1;
        free.send(image).ok();
        Ok::<_, Stop>(())
    })?;
    assert_eq!(count, 9);
    Ok(())
}

fn vision_cudarc_frames_are_read_in_place() -> Outcome {
    let engine = gpu_builder()?.build(&flattening(F32, [3, 8, 8], None))?;
    let (mut classifier, image) =
        (Classifier::new(&engine, Preset::Timm)?, noisy([640, 480], PixelFormat::Nv12, 1));
    let slice = CudaContext::new(0)?.new_stream()?.clone_htod(image.bytes())?;
    let frame = Frame::new(&slice, image.size(), image.format())?;
    assert_eq!(classifier.classify(frame)?, classifier.classify(&image)?);
    assert_error(frame.to_rgb(), &["on the GPU"]);
    Ok(())
}
