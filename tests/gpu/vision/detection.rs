//! Detectors on a GPU, against their twins and the corpus.

use nvinfer::DataType::{F16, F32};
use nvinfer::vision::{
    AsFrame, Detector, DetectorConfig, Family, Fit, Image, Keypoint, Mark, Network, Object,
    Overlay, PixelFormat, Preprocess, Preprocessor, Preset, Skeleton,
};
use nvinfer::{Model, Plan, Precision, Tensor};
use nvinfer_testkit::{Outcome, Stop, Trial, asset, trial, trials};

use crate::common::detection::planted::{self, frame};
use crate::common::detection::{assert_same, columns, planting, planting_with, ssd, trained};
use crate::common::models::noise;
use crate::common::vision::{FORMATS, example, finish, input, negation, noisy};
use crate::common::{assert_error, corpus, gpu, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        detect_groups_three_people_with_tf_pose,
        detect_ssds_equal_their_twins,
        detect_takes_a_decoder_and_refuses_nan,
        detect_reads_a_plans_metadata_and_ultralytics_json,
        detect_yolox_finds_its_boxes_in_fp32,
        detect_crops_go_to_a_classifier,
        overlay_equals_its_twin,
        preprocessor_equals_its_twin_on_regions,
        preprocessor_takes_every_third_row_of_many_frames,
    ];
    for case in planted::all() {
        trials.push(trial(format!("detect_planted_{}", case.name), move || {
            let mut detector =
                Detector::new(Network::build(&gpu_builder()?.max_batch_size(3), &case.model))?;
            assert_same(&detector.detect(frame())?, &case.expected, 1e-3);
            in_a_stream(&mut detector, &case.expected, 1e-3)
        }));
    }
    for (name, family) in CROWDS {
        trials.push(trial(format!("detect_crowd_equals_its_twin_{name}"), move || {
            crowd(name, family)
        }));
    }
    for model in trained::ALL {
        trials.push(trial(format!("detect_trained_fp16_{}", model.name), move || {
            let builder = gpu_builder()?.precision(Precision::Fp16).max_batch_size(4);
            model.check(Network::build(&builder, &model.model()?))
        }));
    }
    trials
}

fn in_a_stream(detector: &mut Detector, expected: &[Object], tolerance: f32) -> Outcome {
    let mut count = 0;
    detector.detect_all([&frame(); 11], |_, objects| {
        assert_same(&objects, expected, tolerance);
        count += 1;
        Ok::<_, Stop>(())
    })?;
    assert_eq!(count, 11);
    Ok(())
}

const CROWDS: [(&str, Family); 9] = [
    ("masks", Family::Yolo),
    ("half", Family::YoloV5),
    ("rows", Family::YoloEndToEnd),
    ("classes", Family::Ssd),
    ("clusters", Family::JetsonSsd),
    ("touching", Family::DetectNet),
    ("logits", Family::RfDetr),
    ("trt_pose", Family::TrtPose),
    ("openpose", Family::OpenPose),
];

/// Thousands of random candidates, with tied scores.
fn crowd(name: &str, family: Family) -> Outcome {
    // `range` gives the least and the greatest value for each element.
    let random = |shape: &[usize], range: &dyn Fn(usize) -> (f32, f32)| {
        let values = noise(shape, shape[0] as u64, 0.5).to_f32().unwrap().into_iter().enumerate();
        let values = values.map(|(at, value)| {
            range(at).0 + (range(at).1 - range(at).0) * ((value + 0.5) * 512.0).round() / 512.0
        });
        Tensor::new(shape, values.collect()).unwrap()
    };
    let unit = |_| (0.0, 1.0);
    let centred = |column: usize| {
        [(0.0, 64.0), (0.0, 64.0), (2.0, 40.0), (2.0, 40.0)]
            .get(column)
            .copied()
            .unwrap_or((0.0, 1.0))
    };
    let corners = |at: usize| if at % 4 < 2 { (0.0, 0.45) } else { (0.55, 1.0) };
    let outputs = match name {
        "masks" => vec![
            ("output0", random(&[4 + 11 + 3, 3000], &|at| centred(at / 3000))),
            ("output1", random(&[3, 13, 21], &|_| (-1.0, 1.0))),
        ],
        "half" => {
            let values = random(&[2500, 8], &|at| centred(at % 8)).to_f32()?;
            vec![(
                "output0",
                Tensor::new([2500, 8], values.into_iter().map(nvinfer::f16::from_f32).collect())?,
            )]
        }
        "rows" => vec![(
            "output0",
            random(&[700, 57], &|at| if at % 57 == 5 { (2.0, 2.0) } else { centred(at % 57) }),
        )],
        "classes" | "clusters" => vec![
            ("scores", random(&[1500, 4], &unit)),
            ("boxes", random(&[1500, 4, 1], &corners).reshape([1500, 4])?),
        ],
        "touching" => vec![
            ("coverage", random(&[3, 16, 16], &|_| (-3.0, 1.0))),
            ("bboxes", random(&[4, 16, 16], &|at| if at < 512 { (-3.0, 0.0) } else { (0.0, 3.0) })),
        ],
        "logits" => vec![
            ("labels", random(&[300, 91], &|_| (-9.0, 3.0))),
            ("dets", random(&[300, 4], &unit)),
        ],
        "trt_pose" => vec![
            ("cmap", random(&[18, 56, 56], &unit)),
            ("paf", random(&[42, 56, 56], &|_| (-0.5, 0.5))),
        ],
        _ => vec![("net_output", random(&[57, 8, 8], &|_| (-0.2, 1.0)))],
    };
    let model = planting_with("x", &outputs, &[], "Exp");
    let detector = |network: Network| -> Outcome<Detector> {
        let mut detector = Detector::with_config(
            network.clone(),
            DetectorConfig::read_as(&network, Some(family), &[])?,
        )?;
        detector.set_threshold(if name == "trt_pose" { 0.25 } else { 0.001 })?;
        Ok(detector)
    };
    let expected = detector(Network::reference(&model))?.detect(frame())?;
    assert!(expected.len() > 1, "{}", expected.len());
    let mut ours = detector(Network::build(&gpu_builder()?.max_batch_size(2), &model))?;
    let tolerance = if name == "logits" { 1e-6 } else { 0.0 };
    let found = ours.detect(frame())?;
    assert_same(&found, &expected, tolerance);
    assert!(found.iter().zip(&expected).all(|(ours, twin)| ours.mask == twin.mask));
    in_a_stream(&mut ours, &expected, tolerance)
}

fn detect_groups_three_people_with_tf_pose() -> Outcome {
    trained::check_tf_pose(Network::build(
        &gpu_builder()?.precision(Precision::Fp16),
        &trained::tf_pose()?,
    ))
}

/// It is for an old TensorRT, on which a build in FP16 takes minutes.
fn detect_yolox_finds_its_boxes_in_fp32() -> Outcome {
    trained::ALL[0].check(Network::build(&gpu_builder()?, &trained::ALL[0].model()?))
}

fn detect_ssds_equal_their_twins() -> Outcome {
    let (builder, (uff, expected)) =
        (gpu_builder()?.tf32(false).max_batch_size(2), ssd::planted_uff());
    in_a_stream(&mut Detector::new(&builder.build(&uff)?)?, &expected, 1e-3)?;
    let detect = |network: Network| {
        let mut config = DetectorConfig::read(&network)?;
        config.set_preprocess(Preset::JetsonInception);
        Detector::with_config(network, config)?.detect(noisy([32, 32], PixelFormat::Rgb, 3))
    };
    assert_same(
        &detect(Network::build(&builder, &ssd::caffe()))?,
        &detect(Network::reference(&ssd::caffe()))?,
        1e-2,
    );
    Ok(())
}

fn detect_takes_a_decoder_and_refuses_nan() -> Outcome {
    let outputs = [
        ("class", Tensor::vector(vec![7_i32])),
        ("box", Tensor::vector(vec![10.0_f32, 10.0, 30.0, 50.0])),
    ];
    let engine = gpu_builder()?.max_batch_size(3).build(&planting("x", &outputs, &[]))?;
    let mut detector = Detector::with_decoder(&engine, Preprocess::new(), |outputs| {
        let named = |name: &str| outputs.iter().find(|it| it.0 == name).unwrap().1.to_f32();
        Ok(vec![Object::new(named("class")?[0] as usize, 1.0, named("box")?.try_into().unwrap())])
    })?;
    in_a_stream(&mut detector, &[Object::new(7, 1.0, planted::BOX)], 0.0)?;

    let nan = planting("images", &[("output0", columns(&[7, 84], &[(3, &[f32::NAN])]))], &[]);
    assert_error(Detector::new(&gpu_builder()?.build(&nan)?)?.detect(frame()), &["output0", "NaN"]);
    Ok(())
}

fn detect_reads_a_plans_metadata_and_ultralytics_json() -> Outcome {
    let (folder, trt) = (tempfile::tempdir()?, tensorrt()?);
    let reopened = |model: &Model| -> Outcome<Plan> {
        gpu_builder()?.build_plan(model)?.save(folder.path().join("plan"))?;
        Ok(Plan::open(folder.path().join("plan"))?)
    };
    let plan = reopened(&planted::yolo())?;
    assert_eq!(Detector::new(&trt.load_engine(&plan)?)?.labels().name(2), "ünïcorn");
    let json =
        br#"{"task": "detect", "names": {"0": "a", "1": "b", "2": "c"}, "args": {"nms": false}}"#;
    let theirs = Plan::from_bytes(
        [&(json.len() as u32).to_le_bytes(), &json[..], plan.as_bytes()].concat(),
    )?;
    let mut detector = Detector::new(&trt.load_engine(&theirs)?)?;
    assert_eq!((detector.detect(frame())?.len(), &*detector.labels().name(2)), (2, "c"));

    // Only the model's operations tell the two forms of YOLOX apart.
    let plan =
        reopened(&planted::all().into_iter().find(|it| it.name == "yolox_decoded").unwrap().model)?;
    assert_eq!(Detector::new(&trt.load_engine(&plan)?)?.family(), Some(Family::YoloxDecoded));
    assert_error(
        Detector::new(&trt.load_engine(&Plan::from_bytes(plan.as_bytes())?)?),
        &["yolox or yolox-decoded"],
    );
    Ok(())
}

fn detect_crops_go_to_a_classifier() -> Outcome {
    let (folder, _) = (tempfile::tempdir()?, gpu_builder()?);
    nvinfer::model::zoo::resnet18(&std::fs::read(asset("resnet18.safetensors")?)?)?
        .save(folder.path().join("resnet18.onnx"))?;
    let files = [
        corpus("detection/yolov8n.onnx")?,
        "resnet18.onnx".into(),
        asset("imagenet-labels.txt")?,
        corpus("images/coco/000000286994.jpg")?,
    ];
    let printed = String::from_utf8(finish(example("crops", folder.path())?.args(files), 0).0)?;
    println!("{printed}");
    let (found, named) = printed.lines().next().unwrap().split_once(": ").unwrap();
    assert!(
        found.starts_with("elephant")
            && ["elephant", "tusker"].iter().any(|name| named.contains(name))
    );
    Ok(())
}

fn overlay_equals_its_twin() -> Outcome {
    let masked = Detector::new(Network::reference(&planted::yolo_seg()))?.detect(frame())?;
    let numbers = noise(&[300 * 10], 1, 90.0).to_f32()?;
    let objects = numbers.as_chunks::<10>().0.iter().enumerate().map(|(index, it)| {
        let mut object = Object::new(
            index % 7,
            0.5,
            [70.0 + it[0], 30.0 + it[1], 90.0 + it[0] + it[2].abs(), 40.0 + it[1] + it[3].abs()],
        );
        object.keypoints = it[4..]
            .chunks(2)
            .map(|at| Keypoint { x: 70.0 + at[0], y: 40.0 + at[1], confidence: 1.0 })
            .collect();
        object.track = Some(index as u64);
        object
    });
    let objects = Vec::from_iter(masked.into_iter().chain(objects));
    let mut overlays = [Overlay::new(Some(gpu()?))?, Overlay::new(None)?];
    for (turn, format) in FORMATS.into_iter().enumerate() {
        let (image, count) =
            (noisy([150 + turn, 77 + turn / 2], format, 1), [0, 1, 5, 301][turn % 4]);
        let pictures = overlays.each_mut().map(|overlay| {
            overlay.set_skeleton(Skeleton::new(3, [[0, 1], [2, 1]]).unwrap());
            overlay.set_format([PixelFormat::Rgb, PixelFormat::Nv12][turn / 4]).unwrap();
            if turn == 6 {
                overlay.set_marks(&[Mark::Fill, Mark::Mask, Mark::Links]);
            }
            overlay.draw(&image, &objects[..count]).unwrap().bytes().unwrap()
        });
        assert!(pictures[0] == pictures[1], "{format:?}");
    }
    Ok(())
}

fn preprocessor_equals_its_twin_on_regions() -> Outcome {
    for data_type in [F32, F16] {
        let engine = gpu_builder()?.max_batch_size(3).build(&negation(data_type, [3, 20, 24]))?;
        let steps = Preprocess::from(Preset::Unit).fit(Fit::Letterbox([9; 3]));
        let (mut preprocessor, mut context) =
            (Preprocessor::new(&engine, "x", steps.clone())?, engine.context()?);
        for format in FORMATS {
            let image: Image = noisy([301, 203], format, 2);
            let crops = [[100.0, 50.0, 148.0, 70.0], [7.3, 9.9, 301.0, 203.0]]
                .map(|it| image.as_frame().crop(it).unwrap());
            let batch = preprocessor.run(crops)?;
            let negated = context.run([("x", &batch)])?.tensor("y")?.to_f32()?;
            let expected = steps.apply(crops, &input(data_type, [1, 3, 20, 24]))?.to_f32()?;
            assert!(negated.iter().map(|value| -value).eq(expected), "{format:?}");
            assert_eq!(batch.mappings()[0].to_frame([24.0, 5.0]), [148.0, 50.0]);
        }
        assert_error(preprocessor.run([&frame(); 4]), &["there are 4", "1 to 3"]);
    }
    Ok(())
}

fn preprocessor_takes_every_third_row_of_many_frames() -> Outcome {
    let engine = gpu_builder()?.max_batch_size(24).build(&negation(F32, [3, 32, 32]))?;
    let steps = Preprocess::new().fit(Fit::Letterbox([9; 3]));
    let mut images =
        Vec::from_iter((0..19).map(|turn| noisy([96, 54], FORMATS[turn % 8], turn as u64)));
    for image in &mut images[..8] {
        let mut pinned = Image::pinned(gpu()?, image.size(), image.format())?;
        pinned.bytes_mut().copy_from_slice(image.bytes());
        *image = pinned;
    }
    let mut preprocessor = Preprocessor::new(&engine, "x", steps.clone())?;
    let negated =
        engine.context()?.run([("x", &preprocessor.run(&images)?)])?.tensor("y")?.to_f32()?;
    assert!(
        negated
            .iter()
            .map(|value| -value)
            .eq(steps.apply(&images, &input(F32, [1, 3, 32, 32]))?.to_f32()?)
    );
    Ok(())
}
