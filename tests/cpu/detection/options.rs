//! A detector's options, a decoder of one's own, and regions of frames.

use nvinfer::DataType::F32;
use nvinfer::vision::{
    AsFrame, Detector, DetectorConfig, Family, Fit, Labels, Network, Object, Preprocess, Skeleton,
};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::common::detection::planted::{self, BOX, frame};
use crate::common::detection::{assert_same, planting, rows};
use crate::common::vision::{FORMATS, input, noisy};
use crate::common::{assert_error, corpus};

pub fn trials() -> Vec<Trial> {
    trials![
        detect_filters_by_class_and_threshold,
        detect_keeps_the_best_of_boxes_that_grow,
        detect_prints_what_it_read,
        detect_takes_a_decoder,
        detect_reads_a_topology,
        detect_has_cocos_labels,
        a_crop_of_any_format_has_the_frames_pixels,
        letterboxes_round_as_their_makers_do,
    ]
}

fn detect_filters_by_class_and_threshold() -> Outcome {
    let mut detector = Detector::new(Network::reference(&planted::yolo()))?;
    let mut found =
        |change: fn(&mut Detector) -> nvinfer::Result<()>| -> Outcome<Vec<(usize, f32)>> {
            change(&mut detector)?;
            Ok(detector.detect(frame())?.iter().map(|it| (it.class, it.confidence)).collect())
        };
    assert_eq!(found(|it| it.set_threshold(0.2))?, [(1, 0.8), (2, 0.5), (0, 0.25)]);
    assert_eq!(found(|it| it.set_overlap(0.9))?, [(1, 0.8), (1, 0.6), (2, 0.5), (0, 0.25)]);
    assert_eq!(found(|it| it.set_class_threshold(1, 0.7))?, [(1, 0.8), (2, 0.5), (0, 0.25)]);
    // The best box also scores 0.3 as class 0, which is not its class.
    assert_eq!(found(|it| it.set_classes(Some(&[0, 2])))?, [(2, 0.5), (0, 0.25)]);
    assert_eq!(found(|it| it.set_classes(None).and(it.set_max_objects(1)))?, [(1, 0.8)]);

    assert_error(detector.set_threshold(f32::NAN), &["threshold", "from 0 to 1"]);
    assert_error(detector.set_classes(Some(&[3])), &["no class 3"]);
    assert_error(detector.set_max_objects(0), &["max_objects"]);
    assert_eq!(detector.detect(frame())?.len(), 1);
    Ok(())
}

fn detect_keeps_the_best_of_boxes_that_grow() -> Outcome {
    let outputs = [
        ("scores", rows([2, 2], 0.0, &[(0, &[0.4, 0.6]), (1, &[0.1, 0.9])])),
        ("boxes", rows([2, 4], 0.0, &[(0, &[0.0, 0.0, 0.4, 0.4]), (1, &[0.7, 0.7, 0.9, 0.9])])),
    ];
    let network = Network::reference(&planting("input_0", &outputs, &[]));
    let config = DetectorConfig::read_as(&network, Some(Family::JetsonSsd), &[])?;
    let mut detector = Detector::with_config(network, config)?;
    detector.set_max_objects(1)?;
    assert_eq!(Vec::from_iter(detector.detect(frame())?.iter().map(|it| it.confidence)), [0.9]);
    Ok(())
}

fn detect_prints_what_it_read() -> Outcome {
    let config = DetectorConfig::read(&Network::reference(&planted::yolo()))?;
    let expected = "family: yolo, from output0\ninput: letterbox on 114, bilinear, RGB, byte / 255\n\
                    labels: cat, the dog's, ünïcorn";
    assert_eq!(config.to_string(), expected);
    Ok(())
}

fn detect_takes_a_decoder() -> Outcome {
    let table = rows(
        [3, 5],
        0.0,
        &[(0, &[0.1; 5]), (1, &[0.5, 11.0, 10.0, 30.0, 50.0]), (2, &[0.9, 10.0, 10.0, 30.0, 50.0])],
    );
    let network = Network::reference(&planting("x", &[("table", table)], &[]));
    let mut detector = Detector::with_decoder(network, Preprocess::new(), |outputs| {
        assert_eq!((&*outputs[0].0, outputs[0].1.shape()), ("table", &[3, 5][..]));
        let object = |&[score, bounds @ ..]: &[f32; 5]| Object::new(4, score, bounds);
        Ok(outputs[0].1.as_slice::<f32>()?.as_chunks().0.iter().map(object).collect())
    })?;
    assert_eq!(detector.detect(frame())?.len(), 2);
    detector.set_overlap(0.5)?;
    assert_same(&detector.detect(frame())?, &[Object::new(4, 0.9, BOX)], 0.0);
    Ok(())
}

fn detect_reads_a_topology() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let open = |links: &str| {
        std::fs::write(&file, format!("\u{feff}{{\"supercategory\": \"hand\", \"keypoints\": [\"a\", \"b\"],\r\n\"skeleton\": {links}}}")).unwrap();
        Skeleton::open(&file)
    };
    assert_error(open("[[0, 1]]"), &["from 1 to 2"]);
    let maps =
        ["cmap", "paf"].map(|name| (name, crate::common::detection::columns(&[2, 8, 8], &[])));
    let network = Network::reference(&planting("x", &maps, &[]));
    let mut config = DetectorConfig::read(&network)?;
    config.set_skeleton(open("[[2, 1]]")?);
    let mut detector = Detector::with_config(network, config)?;
    assert_eq!((detector.skeleton().links(), &*detector.labels().name(0)), (&[[1, 0]][..], "hand"));
    assert_error(detector.set_overlap(0.5), &["no boxes"]);
    Ok(())
}

fn detect_has_cocos_labels() -> Outcome {
    let yolo =
        Network::reference(&nvinfer::Model::onnx(corpus("detection/yolov8n-seg_int8.onnx")?)?);
    assert_eq!(&Labels::coco(), DetectorConfig::read(&yolo)?.labels());
    let file: serde_json::Value =
        serde_json::from_slice(&std::fs::read(corpus("images/coco/instances.json")?)?)?;
    for category in file["categories"].as_array().unwrap() {
        assert_eq!(
            category["name"],
            *Labels::coco_by_id().name(category["id"].as_u64().unwrap() as usize)
        );
    }
    Ok(())
}

fn a_crop_of_any_format_has_the_frames_pixels() -> Outcome {
    for format in FORMATS {
        let image = noisy([13, 9], format, 1);
        let (whole, crop) =
            (image.as_frame().to_rgb()?, image.as_frame().crop([4.5, 2.0, 99.0, 8.2])?);
        assert_eq!(crop.size(), [9, 7]);
        let expected = whole.bytes().chunks(3 * 13).skip(2).flat_map(|row| &row[3 * 4..]);
        assert!(crop.to_rgb()?.bytes().iter().eq(expected), "{format:?}");
        assert_eq!(image.as_frame().crop([13.0, 9.0, 13.0, 9.0])?.size(), [1, 1]);
        assert_error(image.as_frame().crop([14.0, 0.0, 20.0, 5.0]), &["no region"]);
        assert_error(image.as_frame().crop([0.0, f32::NAN, 5.0, 5.0]), &["no region"]);
    }
    Ok(())
}

fn letterboxes_round_as_their_makers_do() -> Outcome {
    for (fit, height, expected) in [
        (Fit::Letterbox([0; 3]), 5, 1..3),
        (Fit::Letterbox([0; 3]), 7, 0..4),
        (Fit::Corner([0; 3]), 7, 0..3),
    ] {
        let mut image =
            nvinfer::vision::Image::new([8, height], nvinfer::vision::PixelFormat::Grey)?;
        image.bytes_mut().fill(9);
        let values =
            Preprocess::new().fit(fit).apply([image], &input(F32, [1, 1, 4, 4]))?.to_f32()?;
        assert!(
            (0..4).all(|row| (values[4 * row] == 9.0) == expected.contains(&row)),
            "{fit:?} {values:?}"
        );
    }
    Ok(())
}
