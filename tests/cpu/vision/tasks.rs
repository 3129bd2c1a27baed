use std::sync::mpsc;

use nvinfer::DataType::F32;
use nvinfer::model::zoo;
use nvinfer::vision::{
    Classifier, Fit, Frame, Image, Layout, Network, Palette, PixelFormat, Preprocess, Preset,
    Render, Segmentation, Segmenter, Softmax, Upsample,
};
use nvinfer::{Error, GraphBuilder, Model};
use nvinfer_testkit::{Outcome, Stop, Trial, asset, trials};

use crate::common::models::sum_and_less;
use crate::common::vision::{assert_nan_is_refused, flattening, negation, photos, self_division};
use crate::common::{assert_close, assert_error, corpus};

pub fn trials() -> Vec<Trial> {
    trials![
        softmax_is_applied_only_to_logits,
        nan_is_never_a_label_or_a_mask,
        a_stream_keeps_its_order_and_stops_on_an_error,
        masks_follow_the_scores,
        one_channel_is_two_classes,
        scores_may_have_another_layout_than_the_input,
        masks_undo_crops_and_letterboxes,
        unsuitable_networks_are_refused,
        uff_and_caffe_digits_are_read,
        timm_preprocessing_gets_timm_s_accuracy,
    ]
}

fn grey(bytes: &[u8], size: [usize; 2]) -> Frame<'_> {
    Frame::new(bytes, size, PixelFormat::Grey).unwrap()
}

fn softmax_is_applied_only_to_logits() -> Outcome {
    let network = Network::reference(&flattening(F32, [1, 1, 4], None));
    let mut classifier = Classifier::new(network, Preprocess::new().scale([0.01; 3]))?;
    let best = |classifier: &mut Classifier, bytes: [u8; 4]| -> (Vec<usize>, Vec<f32>) {
        let best = classifier.classify(grey(&bytes, [4, 1])).unwrap();
        best.iter().map(|prediction| (prediction.class, prediction.confidence)).unzip()
    };
    let (classes, confidences) = best(&mut classifier, [20, 50, 10, 20]);
    assert_eq!(classes, [1, 0, 3, 2]);
    assert_close(&confidences, &[0.5, 0.2, 0.2, 0.1], 1e-6);
    assert_close(
        &best(&mut classifier, [0, 0, 200, 0]).1,
        &[0.71123, 0.09626, 0.09626, 0.09626],
        1e-4,
    );
    classifier.set_top_k(1);
    classifier.set_softmax(Softmax::Always);
    assert_close(&best(&mut classifier, [100, 0, 0, 0]).1, &[0.47537], 1e-4);
    classifier.set_top_k(9);
    classifier.set_softmax(Softmax::Never);
    classifier.set_threshold(0.5);
    assert_eq!(best(&mut classifier, [60, 0, 90, 40]).0, [2, 0]);
    Ok(())
}

fn nan_is_never_a_label_or_a_mask() -> Outcome {
    assert_nan_is_refused(Network::reference(&self_division(F32)))?;
    let overflow = flattening(F32, [1, 1, 4], Some(&[0.0, f32::INFINITY, 0.0, 0.0]));
    let mut classifier = Classifier::new(Network::reference(&overflow), Preprocess::new())?;
    assert_error(classifier.classify(grey(&[1, 9, 3, 2], [4, 1])), &["infinite"]);
    Ok(())
}

fn a_stream_keeps_its_order_and_stops_on_an_error() -> Outcome {
    let network = Network::reference(&flattening(F32, [1, 1, 4], None));
    let mut classifier = Classifier::new(network, Preprocess::new())?;
    let frame = |number: usize| {
        let mut image = Image::new([4, 1], PixelFormat::Grey).unwrap();
        image.bytes_mut()[number % 4] = 9;
        (number, image)
    };
    let mut seen = Vec::new();
    let ended = classifier.classify_all((0..).map(frame), |(number, _), best| {
        seen.push((number, best[0].class));
        if number == 9 { Err(Error::Cancelled) } else { Ok(()) }
    });
    assert!(matches!(ended, Err(Error::Cancelled)));
    assert_eq!(seen, (0..10).map(|number| (number, number % 4)).collect::<Vec<_>>());

    // This camera gives no frame until it has had the last one's answer.
    let (answers, camera) = mpsc::channel();
    answers.send(0)?;
    classifier.classify_all(camera.into_iter().take(5).map(frame), |(number, _), _| {
        answers.send(number + 1).ok();
        seen.pop();
        Ok::<_, Stop>(())
    })?;
    assert_eq!(seen.len(), 5);
    Ok(())
}

/// A segmenter whose scores are the frame's bytes, resized to `axes`.
fn brightest(axes: [usize; 3], fit: Fit) -> Outcome<Segmenter> {
    let steps = Preprocess::new().fit(fit).scale([-1.0; 3]);
    Ok(Segmenter::new(Network::reference(&negation(F32, axes)), steps)?)
}

fn masks_follow_the_scores() -> Outcome {
    let bytes = [[[200u8, 0, 10]; 4], [[0, 40, 10]; 4]];
    let frame = Frame::new(bytes.as_flattened().as_flattened(), [8, 1], PixelFormat::Rgb)?;
    let mut segmenter = brightest([3, 1, 2], Fit::Stretch)?;
    // Red falls from 200 to 0 between the cells' centres, and green overtakes it at five sixths.
    assert_eq!(segmenter.segment(frame)?.classes().unwrap(), [0, 0, 0, 0, 0, 1, 1, 1]);
    segmenter.set_upsample(Upsample::Nearest);
    assert_eq!(segmenter.segment(frame)?.classes().unwrap(), [0, 0, 0, 0, 1, 1, 1, 1]);

    segmenter.set_ignored_class(Some(0))?;
    segmenter.set_render(&[Render::Overlay, Render::Mask]);
    segmenter.set_palette(&Palette::new([[0; 4], [9, 9, 9, 0], [0, 255, 10, 255]]).alpha(51))?;
    let result = segmenter.segment(frame)?;
    assert_eq!((result.pixel_counts(), result.classes()), (&[0, 4, 4][..], None));
    assert_eq!(result.mask().unwrap().bytes().unwrap()[9..15], [0, 255, 10, 9, 9, 9]);
    assert_eq!(result.overlay().unwrap().bytes().unwrap()[9..15], [160, 51, 10, 0, 40, 10]);
    assert_error(segmenter.set_ignored_class(Some(3)), &["no class 3"]);
    assert_error(segmenter.set_threshold(0.5), &["one channel"]);
    Ok(())
}

fn one_channel_is_two_classes() -> Outcome {
    let (mut segmenter, frame) = (brightest([1, 1, 4], Fit::Stretch)?, grey(&[0, 1, 7, 9], [4, 1]));
    assert_eq!(segmenter.segment(frame)?.classes().unwrap(), [0, 1, 1, 1]);
    segmenter.set_threshold(7.0)?;
    assert_eq!(
        (segmenter.class_count(), segmenter.segment(frame)?.pixel_counts()),
        (2, &[3, 1][..])
    );
    Ok(())
}

fn scores_may_have_another_layout_than_the_input() -> Outcome {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", F32, [1, 3, 1, 2]);
    let y = graph.transpose(x, &[0, 2, 3, 1]);
    graph.output("y", y);
    let network = Network::reference(&graph.finish()?);
    let mut segmenter = Segmenter::with_layout(network, Preset::Unit, Layout::Nhwc)?;
    let frame = Frame::new(&[1u8, 2, 3, 4, 6, 5], [2, 1], PixelFormat::Rgb)?;
    assert_eq!(segmenter.segment(frame)?.classes().unwrap(), [2, 1]);
    Ok(())
}

fn masks_undo_crops_and_letterboxes() -> Outcome {
    let bytes = [[9, 9, 0, 9, 9, 0, 0, 0], [0, 0, 0, 0, 9, 9, 9, 9]].map(|row| [row; 2]);
    let frame = grey(bytes.as_flattened().as_flattened(), [8, 4]);
    let lit: Vec<u16> = frame.bytes().unwrap().iter().map(|&byte| u16::from(byte > 0)).collect();
    assert_eq!(
        brightest([1, 8, 8], Fit::Letterbox([255; 3]))?.segment(frame)?.classes().unwrap(),
        lit
    );

    let cropped = lit.iter().enumerate().map(|(index, &class)| match index % 8 {
        2..6 => class,
        _ => Segmentation::UNSEEN,
    });
    let mut segmenter = brightest([1, 4, 4], Fit::Crop(1.0))?;
    let result = segmenter.segment(frame)?;
    assert_eq!(result.classes().unwrap(), cropped.collect::<Vec<_>>());
    assert_eq!(result.pixel_counts(), [8, 8]);
    Ok(())
}

fn unsuitable_networks_are_refused() -> Outcome {
    let grid = Network::reference(&negation(F32, [3, 4, 4]));
    let flat = Network::reference(&flattening(F32, [3, 4, 4], None));
    assert_error(Classifier::new(grid.clone(), Preset::Unit), &["[1, 3, 4, 4]", "segmenter"]);
    assert_error(Segmenter::new(flat.clone(), Preset::Unit), &["[1, 48]", "classifier"]);
    assert_error(Segmenter::new(grid.output("z"), Preset::Unit), &["no output \"z\"", "\"y\""]);
    assert_error(Classifier::new(flat.mapped_memory(true), Preset::Unit), &["mapped_memory"]);
    assert_error(
        Classifier::new(Network::reference(&sum_and_less()), Preset::Unit),
        &["one input"],
    );
    Ok(())
}

fn uff_and_caffe_digits_are_read() -> Outcome {
    let caffe = |extension| corpus(&format!("caffe/trained/lenet.{extension}"));
    // The first is NHWC, and the second has a fixed batch.
    for model in [
        Model::open(corpus("uff/lenet5_small.uff")?)?,
        Model::caffe(caffe("prototxt")?, caffe("caffemodel")?)?,
    ] {
        let inverted = Preprocess::new().normalize([1.0; 3], [-1.0; 3]);
        let mut classifier = Classifier::new(Network::reference(&model), inverted)?;
        for path in Image::list(corpus("images/mnist")?)? {
            let digit = classifier.classify(Image::open(&path)?)?[0].class.to_string();
            assert!(path.file_name().unwrap().to_string_lossy().starts_with(&digit), "{path:?}");
        }
    }
    Ok(())
}

fn timm_preprocessing_gets_timm_s_accuracy() -> Outcome {
    let model = zoo::resnet18(&std::fs::read(asset("resnet18.safetensors")?)?)?;
    let mut right = 0;
    Classifier::new(Network::reference(&model), Preset::Timm)?.classify_all(
        photos()?,
        |(class, _), best| {
            right += usize::from(best[0].class == class);
            Ok::<_, Stop>(())
        },
    )?;
    assert_eq!(right, 53);
    Ok(())
}
