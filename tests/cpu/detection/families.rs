//! Each family is recognised and decoded, and a file that could be two is refused.

use nvinfer::model::Reference;
use nvinfer::vision::{
    Detector, DetectorConfig, Family, Network, Object, PixelFormat, Preprocess, Preset,
};
use nvinfer::{DataType, GraphBuilder, Model, Plan, Tensor};
use nvinfer_testkit::{Outcome, Trial, trial, trials};

use crate::common::detection::planted::{self, FRAME, frame};
use crate::common::detection::{assert_same, columns, planting, rows, ssd, trained};
use crate::common::vision::noisy;
use crate::common::{assert_error, builder, corpus};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        detect_groups_three_people_with_tf_pose,
        detect_gives_masks_and_drops_empty_ones,
        detect_decodes_a_uff_ssd,
        detect_keeps_the_boxes_that_a_caffe_ssd_does,
        detect_ssds_build_with_no_nms_and_their_plans_say_how_to_read_them,
        detect_tells_a_yolo_from_rt_detr,
        detect_never_guesses_a_family,
        detect_refuses_a_wrong_family,
        detect_sizes_a_dynamic_input_from_the_metadata,
    ];
    for case in planted::all() {
        trials.push(trial(format!("detect_planted_{}", case.name), move || {
            let mut detector = Detector::new(Network::reference(&case.model))?;
            assert_eq!(detector.family(), Some(case.family));
            assert_same(&detector.detect(frame())?, &case.expected, 1e-3);
            Ok(())
        }));
    }
    for model in trained::ALL {
        trials.push(trial(format!("detect_trained_{}", model.name), move || {
            model.check(Network::reference(&model.model()?))
        }));
    }
    trials
}

fn detect_groups_three_people_with_tf_pose() -> Outcome {
    trained::check_tf_pose(Network::reference(&trained::tf_pose()?))
}

fn detect_gives_masks_and_drops_empty_ones() -> Outcome {
    let objects = Detector::new(Network::reference(&planted::yolo_seg()))?.detect(frame())?;
    let [Object { mask: Some(mask), class: 0, .. }] = &objects[..] else { panic!("{objects:?}") };
    assert_eq!(mask.input_pixels(), 10 * 20);
    let pixels = (0..FRAME[0]).flat_map(|x| (0..FRAME[1]).map(move |y| (x, y)));
    assert!(
        pixels
            .into_iter()
            .all(|(x, y)| mask.contains(x, y) == ((20..40).contains(&x) && (10..50).contains(&y)))
    );
    let lengths = mask.run_lengths(FRAME);
    assert_eq!(
        (&lengths[..3], lengths.len(), lengths.iter().sum()),
        (&[20 * 64 + 10, 40, 24][..], 41, 128 * 64)
    );
    Ok(())
}

fn detect_decodes_a_uff_ssd() -> Outcome {
    let (model, expected) = ssd::planted_uff();
    let mut detector = Detector::new(Network::reference(&model))?;
    assert_eq!(detector.family(), Some(Family::UffSsd));
    assert_same(&detector.detect(frame())?, &expected, 1e-3);
    Ok(())
}

/// The whole graph, which other tests hold against OpenCV, is the oracle.
fn detect_keeps_the_boxes_that_a_caffe_ssd_does() -> Outcome {
    let (model, photo) = (ssd::caffe(), noisy([32, 32], PixelFormat::Rgb, 3));
    let (network, steps) = (Network::reference(&model), Preprocess::from(Preset::JetsonInception));
    assert_error(Detector::new(network.clone()), &["mean", "127.5"]);
    let mut config = DetectorConfig::read(&network)?;
    config.set_preprocess(steps.clone());
    let objects = Detector::with_config(network, config)?.detect(&photo)?;

    let whole =
        Reference::new(&model)?.run([("data", &steps.apply([&photo], &model.inputs()[0])?)])?;
    let object = |&[_, class, score, ref corners @ ..]: &[f32; 7]| {
        (class >= 0.0).then(|| {
            Object::new(class as usize, score, corners.map(|side| 32.0 * side.clamp(0.0, 1.0)))
        })
    };
    let mut expected = Vec::from_iter(whole[0].1.to_f32()?.as_chunks().0.iter().filter_map(object));
    expected.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    assert!((5..14).contains(&expected.len()), "{}", expected.len());
    assert_same(&objects, &expected, 1e-3);
    Ok(())
}

fn detect_ssds_build_with_no_nms_and_their_plans_say_how_to_read_them() -> Outcome {
    let mut caffe = ssd::caffe();
    assert!(caffe.leave_out_nms()? && !planted::yolo().leave_out_nms()?);
    let folder = tempfile::tempdir()?;
    for (model, key, value) in [
        (caffe, "nvinfer.nms.overlap", "0.2"),
        (ssd::planted_uff().0, "nvinfer.nms.boxes", "NMS/boxes"),
        (planted::yolo(), "task", "detect"),
    ] {
        builder()?.max_batch_size(2).build_plan(&model)?.save(folder.path().join("plan"))?;
        assert_eq!(
            Plan::open(folder.path().join("plan"))?.metadata().unwrap().properties()[key],
            value
        );
    }
    Ok(())
}

fn detect_tells_a_yolo_from_rt_detr() -> Outcome {
    let mut model = planted::yolo();
    model.set_property(
        "description",
        "Ultralytics YOLO11n model trained on /yolo-or-rt-detr/data.yaml",
    );
    let mut graph = GraphBuilder::new();
    let x = graph.input("images", DataType::F32, [1, 3, 64, 64]);
    let grid = graph.constant("grid", Tensor::new([1, 7, 28, 2], vec![0.0_f32; 7 * 28 * 2])?);
    let (y, shape) = (
        graph.op("GridSample", [x, grid]),
        graph.constant("shape", Tensor::vector(vec![1_i64, 7, 84])),
    );
    let y = graph.op("Reshape", [y, shape]);
    graph.output("output0", y);
    let mut sampling = graph.finish()?;
    model.properties().iter().for_each(|(key, value)| sampling.set_property(key, value));
    for model in [model, sampling] {
        assert_eq!(DetectorConfig::read(&Network::reference(&model))?.family(), Family::Yolo);
    }
    Ok(())
}

fn detect_never_guesses_a_family() -> Outcome {
    let only = |name, output: Tensor| planting("images", &[(name, output)], &[]);
    for (model, words) in [
        (
            only("output0", rows([300, 6], 0.0, &[])),
            ["family", "yolo-end-to-end or ultralytics-rt-detr"],
        ),
        (only("output0", columns(&[56, 84], &[])), ["family", "yolo or yolo-pose"]),
        (only("outputs", rows([84, 85], 0.0, &[])), ["family", "yolox or"]),
        (only("logits", Tensor::vector(vec![0.0_f32; 10])), ["family", "is it a detector"]),
        (
            planting("x", &[("y", planted::yolo_output())], &[("task", "obb"), ("names", "['a']")]),
            ["obb", "decoder"],
        ),
        (
            planting(
                "x",
                &[("scores", rows([5, 3], 0.0, &[])), ("boxes", rows([5, 4], 0.0, &[]))],
                &[],
            ),
            ["offsets", "priors"],
        ),
    ] {
        assert_error(DetectorConfig::read(&Network::reference(&model)), &words);
    }
    let network = Network::reference(&Model::onnx(corpus("exports/rt_detr.script.onnx")?)?);
    assert_error(DetectorConfig::read(&network), &["detr or rt-detr or rf-detr"]);
    let config = DetectorConfig::read_as(&network, Some(Family::RtDetr), &[])?;
    assert_eq!(Detector::with_config(network, config)?.class_count(), Some(4));
    Ok(())
}

fn detect_refuses_a_wrong_family() -> Outcome {
    let read_as = |model: &Model, family, outputs: &[&str]| {
        let network = Network::reference(model);
        Detector::with_config(
            network.clone(),
            DetectorConfig::read_as(&network, Some(family), outputs)?,
        )
    };
    assert_error(
        read_as(&planted::yolo(), Family::YoloV5, &[]),
        &["[1, 7, 84] is not what yolov5 gives", "3 classes"],
    );
    assert_error(read_as(&planted::yolo(), Family::Detr, &[]), &["outputs", "output0"]);
    assert_error(read_as(&planted::yolo(), Family::Ssd, &["a", "b"]), &["no output \"a\""]);
    // A YOLOv5 with one class is 6 wide too.
    let one_class = planting("images", &[("output0", rows([252, 6], 0.7, &[]))], &[]);
    assert_eq!(DetectorConfig::read(&Network::reference(&one_class))?.family(), Family::YoloV5);
    assert_error(
        read_as(&one_class, Family::YoloEndToEnd, &[])?.detect(frame()),
        &["family", "no class"],
    );

    let maps = [("cmap", columns(&[2, 8, 8], &[])), ("paf", columns(&[2, 8, 8], &[]))];
    assert_error(
        Detector::new(Network::reference(&planting("x", &maps, &[]))),
        &["topology", "2 keypoints and 1 links"],
    );
    let nan = planting("images", &[("output0", columns(&[7, 84], &[(3, &[f32::NAN])]))], &[]);
    assert_error(Detector::new(Network::reference(&nan))?.detect(frame()), &["output0", "NaN"]);
    Ok(())
}

fn detect_sizes_a_dynamic_input_from_the_metadata() -> Outcome {
    let mut graph = nvinfer::GraphBuilder::new();
    let x = graph.input(
        "picture",
        nvinfer::DataType::F32,
        [nvinfer::Dim::from("n"), 3.into(), "height".into(), "width".into()],
    );
    let y = graph.max_pool(x, &nvinfer::model::Window::new([1, 1]));
    graph.output("images", y);
    let mut model = graph.finish()?.then(&planted::yolo())?;
    [("task", "detect"), ("names", "['a', 'b', 'c']"), ("imgsz", "[64, 64]")]
        .into_iter()
        .for_each(|(key, value)| model.set_property(key, value));
    let mut detector = Detector::new(Network::reference(&model))?;
    assert_eq!(
        (detector.detect(frame())?[0].bounds, &*detector.labels().name(2)),
        (planted::BOX, "c")
    );
    Ok(())
}
