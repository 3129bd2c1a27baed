//! `trt detect`, `classify` and `segment` on pictures and video, with `--reference`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use nvinfer::vision::{AsFrame, Image, PixelFormat};
use nvinfer::{DataType, GraphBuilder, Tensor};
use nvinfer_testkit::rtsp::{Camera, PASSWORD};
use nvinfer_testkit::{Outcome, Trial, corpus, run_python, skip, trials};
use nvinfer_video::{Error, Sink, Source};
use serde_json::{Value, json};

use crate::support::{Folder, Ran};

pub fn tests() -> Vec<Trial> {
    trials![
        detect_writes_pictures_and_json_lines,
        detect_refuses_bad_flags,
        detect_does_the_nms_that_a_model_was_converted_without,
        detect_scores_against_cocos_labels,
        detect_tracks_a_person_through_a_clip,
        detect_classify_and_segment_take_several_videos,
        detect_refuses_a_damaged_video,
        detect_leaves_a_file_that_plays_after_ctrl_c,
        detect_leaves_a_file_that_plays_when_a_pipe_stalls,
        detect_keeps_old_files_when_a_source_fails,
        detect_keeps_a_recording_when_the_disk_is_full,
        detect_needs_gstreamer_only_for_video,
    ]
}

/// It has `yolo.onnx`, which finds a dog in the middle of any picture, `rows.onnx` with no metadata,
/// `colour.onnx`, whose classes are red, green and blue, and `a.png`.
fn workshop() -> Outcome<Folder> {
    let folder = Folder::new()?;
    let dog =
        Tensor::new([1, 2, 6], vec![2.0, 3.0, 6.0, 5.0, 0.75, 1.0, 0., 0., 0., 0., 0., 0_f32])?;
    for name in ["rows.onnx", "yolo.onnx"] {
        let mut graph = GraphBuilder::new();
        let x = graph.input("images", DataType::F32, [1, 3, 8, 8]);
        let (brightest, zero) =
            (graph.node("ReduceMax", [x]).attribute("keepdims", 0_i64).add(), graph.scalar(0.0));
        let (zero, dog) = (graph.op("Min", [brightest, zero]), graph.constant("dog", dog.clone()));
        let y = graph.op("Add", [dog, zero]);
        graph.output("output0", y);
        let mut model = graph.finish()?;
        if name == "yolo.onnx" {
            model.set_property("task", "detect");
            model.set_property("names", "{0: 'cat', 1: 'dog'}");
        }
        model.save(folder.path(name))?;
    }
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, [1, 3, 1, 1]);
    let y = graph.op("Identity", [x]);
    graph.output("y", y);
    graph.finish()?.save(folder.path("colour.onnx"))?;
    Image::new([160, 80], PixelFormat::Rgb)?.as_frame().save(folder.path("a.png"))?;
    Ok(folder)
}

/// Writes a blue video.
fn video(folder: &Folder, name: &str, frames: usize) -> Outcome {
    let mut sink = match Sink::open(folder.path(name)) {
        Err(Error::NoGStreamer { .. }) => return skip("GStreamer"),
        sink => sink?,
    };
    let mut image = Image::new([160, 80], PixelFormat::Rgb)?;
    image.bytes_mut().as_chunks_mut().0.fill([0, 0, 200]);
    (0..frames).try_for_each(|_| sink.write(&image))?;
    Ok(sink.finish()?)
}

fn frames_in(folder: &Folder, name: &str) -> Outcome<usize> {
    Ok(Source::open(folder.path(name))?.map(Result::unwrap).count())
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn detect_writes_pictures_and_json_lines() -> Outcome {
    let folder = workshop()?;
    let ran =
        folder.trt("detect file://a.png out.png --model yolo.onnx --reference --json o.jsonl");
    ran.prints(&["a.png: 1 dog"]).notes(&[
        "family: yolo-end-to-end",
        "letterbox on 114",
        "labels: cat, dog",
    ]);
    let dog =
        json!({"class": 1, "label": "dog", "confidence": 0.75, "box": [40.0, 20.0, 120.0, 60.0]});
    assert_eq!(
        lines(&fs::read_to_string(folder.path("o.jsonl"))?),
        [json!({"format": 1, "file": "a.png", "objects": [dog]})]
    );
    let picture = Image::open(folder.path("out.png"))?;
    let is_drawn = |x: usize, y: usize| picture.bytes()[3 * (160 * y + x)..][..3] != [0; 3];
    assert!(is_drawn(40, 40) && is_drawn(119, 59) && !is_drawn(80, 40));

    for flags in ["--classes cat", "--confidence=0.8", "--class_threshold dog=0.8"] {
        folder
            .trt(&format!("detect a.png --model yolo.onnx --reference {flags}"))
            .prints(&["no object"]);
    }
    folder
        .trt("detect a.png --network rows.onnx --reference --family yolo-end-to-end --labels coco")
        .prints(&["1 bicycle"]);
    folder.trt("detect a.png coco --model yolo.onnx --reference --labels coco").succeeds();
    assert!(folder.path("coco/a.png").is_file());
    Ok(())
}

fn detect_does_the_nms_that_a_model_was_converted_without() -> Outcome {
    let folder = workshop()?;
    let ssd = r#"input: "data" input_shape { dim: [1, 3, 2, 2] }
        layer { name: "head" type: "Convolution" bottom: "data" top: "head"
            convolution_param { num_output: 4 kernel_size: 1 } }
        layer { name: "loc" type: "Flatten" bottom: "head" top: "loc" }
        layer { name: "conf" type: "Sigmoid" bottom: "loc" top: "conf" }
        layer { name: "priors" type: "PriorBox" bottom: "head" bottom: "data" top: "priors"
            prior_box_param { min_size: 1 } }
        layer { name: "out" type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "priors"
            top: "out" detection_output_param { num_classes: 4 code_type: CENTER_SIZE keep_top_k: 5
                nms_param { nms_threshold: 0.4 } } }"#;
    fs::write(folder.path("ssd.prototxt"), ssd)?;
    folder.trt("convert ssd.prototxt --random-weights --without-nms -o cut.onnx").prints(&[]);
    let cut = nvinfer::Model::open(folder.path("cut.onnx"))?;
    assert!(cut.operations().all(|(_, operation)| operation != "NonMaxSuppression"));
    let ran = folder.trt(
        "detect a.png --model cut.onnx --reference --mean 0 --std 1 --threshold 0.01 --json -",
    );
    assert_eq!(
        lines(&ran.notes(&["family: caffe-ssd"]).stdout)[0]["objects"].as_array().unwrap().len(),
        5
    );
    folder.refuses("convert yolo.onnx --without-nms -o o.onnx", 2, &["has no NMS"]);
    Ok(())
}

fn detect_refuses_bad_flags() -> Outcome {
    let folder = workshop()?;
    for (flags, status, words) in [
        ("a.png out.png --model rows.onnx", 2, "--family: the file does not tell"),
        ("a.png", 2, "--model"),
        ("a.png --network ssd-mobilenet-v2", 1, "no model is downloaded"),
        ("a.png out.png --model yolo.onnx --classes bird", 1, "no label is \"bird\""),
        ("a.png a.png --model yolo.onnx", 1, "overwrite the input"),
        ("a.png FILE://a.png --model yolo.onnx", 1, "overwrite the input"),
        ("a.png --model yolo.onnx --json yolo.onnx", 1, "overwrite the input"),
        (". --model yolo.onnx --json a.png", 1, "overwrite the input"),
        ("a.png --model yolo.onnx --score rows.onnx --json rows.onnx", 1, "overwrite the input"),
        ("a.png o.png rtsp:/ann:secret@camera/1 --model yolo.onnx", 2, "rtsp:/***@camera/1"),
        ("a.png o.png --model yolo.onnx --json o.png", 2, "two outputs"),
        ("a.png --model yolo.onnx --input-loop 1", 2, "--input-loop does not apply to pictures"),
        ("a.png o.png --model yolo.onnx --bitrate 5000", 2, "--bitrate does not apply"),
        ("a.png --model yolo.onnx --tracker-min-frames 1", 2, "--tracking"),
        ("a.png --model yolo.onnx --score a.png", 1, "COCO's labels"),
        ("a.png o.png rtsp://ann:secret@camera/1 --model yolo.onnx", 2, "rtsp://***@camera/1"),
        ("webrtc://ann:secret@camera/1 --model yolo.onnx", 1, "webrtc://***@camera/1"),
    ] {
        folder.refuses(&format!("detect --reference {flags}"), status, &[words]);
    }
    Ok(())
}

fn detect_scores_against_cocos_labels() -> Outcome {
    let folder = workshop()?;
    let labels = json!({
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 18, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 18, "bbox": [40, 20, 58, 40]}],
    });
    fs::write(folder.path("labels.json"), labels.to_string())?;
    let ran = folder.trt("detect . --model yolo.onnx --reference --score labels.json").succeeds();
    assert_eq!(ran.stdout, "boxes: AP 0.500, AP50 1.000, AP75 0.000, over 1 pictures\n");
    Ok(())
}

fn detect_tracks_a_person_through_a_clip() -> Outcome {
    const CLIP: std::ops::Range<usize> = 57..87;
    let folder = Folder::new()?;
    video(&folder, "clip.mp4", 0)?;
    folder.link("yolox.onnx", corpus()?.join("detection/yolox_nano.onnx"))?;
    let mut clip = Sink::open(folder.path("clip.mp4"))?;
    clip.set_rate([10, 1])?;
    let people = Source::open(corpus()?.join("video/people.mp4"))?;
    assert_eq!(people.frame_count(), Some(1394));
    people.take(CLIP.end).skip(CLIP.start).try_for_each(|frame| clip.write(frame?))?;
    clip.finish()?;

    let ran =
        folder.trt("detect clip.mp4 out.mp4 --model yolox.onnx --reference --tracking --json -");
    let records = lines(&ran.notes(&[&format!("{} frames", CLIP.len())]).stdout);
    let mut in_view = Vec::new();
    for (index, record) in records.iter().enumerate() {
        assert_eq!(
            (&record["frame"], &record["time"]),
            (&json!(index), &json!(index as f64 / 10.0))
        );
        let people = record["objects"].as_array().unwrap().iter().filter(|it| it["class"] == 0);
        in_view.extend(people.map(|person| (index, person["track"].as_u64().unwrap())));
    }
    // The person walks in, and is then there in each frame.
    let (frames, ids): (Vec<usize>, BTreeSet<u64>) = in_view.into_iter().unzip();
    assert!(
        ids.len() == 1
            && (1..20).contains(&frames[0])
            && frames.iter().copied().eq(frames[0]..CLIP.len()),
        "{ids:?} in {frames:?}"
    );

    assert_eq!((records.len(), frames_in(&folder, "out.mp4")?), (CLIP.len(), CLIP.len()));
    let count = "import cv2, sys; video = cv2.VideoCapture(sys.argv[1]); print(sum(iter(video.grab, False)))";
    assert_eq!(
        run_python(&["cv2"], count, [folder.path("out.mp4")])?.trim(),
        CLIP.len().to_string()
    );
    Ok(())
}

fn detect_classify_and_segment_take_several_videos() -> Outcome {
    let folder = workshop()?;
    video(&folder, "a.mp4", 5)?;
    video(&folder, "b.mkv", 3)?;
    for (command, key, class) in [
        ("detect --model yolo.onnx --tracking", "objects", 1),
        ("classify --model colour.onnx", "classes", 2),
        ("segment --model colour.onnx", "classes", 2),
    ] {
        let ran = folder.trt(&format!(
            "{command} a.mp4 out.mp4 --source b.mkv --input-save in.avi --reference --json -"
        ));
        let records = lines(&ran.succeeds().stdout);
        assert!(records.iter().all(|record| record[key][0]["class"] == class), "{records:?}");
        let of = |source: usize| records.iter().filter(|record| record["source"] == source).count();
        assert_eq!([of(0), of(1)], [5, 3]);
        assert_eq!(
            ["out-0.mp4", "out-1.mp4", "in-1.avi"].map(|name| frames_in(&folder, name).unwrap()),
            [5, 3, 3]
        );
    }
    folder.trt("detect a.mp4 frames --model yolo.onnx --reference --frames 2").succeeds();
    assert_eq!(Image::list(folder.path("frames"))?.len(), 2);
    folder.trt("detect frames joined.mp4 --model yolo.onnx --reference").succeeds();
    assert_eq!(frames_in(&folder, "joined.mp4")?, 2);
    Ok(())
}

fn detect_refuses_a_damaged_video() -> Outcome {
    let folder = workshop()?;
    video(&folder, "a.mp4", 5)?;
    let whole = fs::read(folder.path("a.mp4"))?;
    fs::write(folder.path("short.mp4"), &whole[..whole.len() / 2])?;
    fs::write(folder.path("empty.mp4"), "")?;
    for (files, words) in [
        ("short.mp4 out.mp4", "short.mp4: it is cut short"),
        ("empty.mp4 out.mp4", "empty.mp4: it is empty"),
        ("yolo.onnx out.mp4", "cannot read yolo.onnx"),
        ("a.mp4 ./a.mp4", "overwrite the input"),
        ("a.mp4 --output-save file://a.mp4", "overwrite the input"),
        ("a.mp4 --input-save file://a.mp4", "overwrite the input"),
        ("a.mp4 out.png", "need a folder or a video"),
    ] {
        folder.refuses(
            &format!("detect {files} --model yolo.onnx --reference --json o.jsonl"),
            1,
            &[words],
        );
    }
    // It fails after some frames, which leave nothing.
    let mut late = folder.command("detect --model yolo.onnx --reference --json o.jsonl");
    Ran::of(late.args(["gst://videotestsrc ! identity error-after=8 sleep-time=50000", "out.mp4"]))
        .fails(1, &["the pipeline"]);
    assert!(!folder.path("out.mp4").exists() && !folder.path("o.jsonl").exists());
    Ok(())
}

fn detect_leaves_a_file_that_plays_after_ctrl_c() -> Outcome {
    let folder = workshop()?;
    video(&folder, "a.mp4", 5)?;
    let camera = Camera::start(0)?;
    for (input, status) in [(&*camera.url(PASSWORD), 0), ("a.mp4 --input-loop=-1", 130)] {
        let mut command = folder.command(&format!(
            "-vv detect {input} out.mp4 --model yolo.onnx --reference --tracking --json -"
        ));
        let mut trt = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut records = BufReader::new(trt.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(records.nth(9).is_some_and(|line| line.contains("\"track\":1")));
        assert!(
            Command::new("sh").args(["-c", &format!("kill -INT {}", trt.id())]).status()?.success()
        );
        let (count, ended) = (10 + records.count(), trt.wait_with_output()?);
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.code() == Some(status) && !said.contains("s3cr"), "{said}");
        assert_eq!(
            (said.contains("dropped"), frames_in(&folder, "out.mp4")?),
            (status == 0, count)
        );
    }
    Ok(())
}

fn detect_leaves_a_file_that_plays_when_a_pipe_stalls() -> Outcome {
    let folder = workshop()?;
    video(&folder, "a.mkv", 30)?;
    let raw = ("- --input-width 160 --input-height 80", vec![0; 3 * 160 * 80 * 3]);
    let mut encoded = ("/dev/stdin", fs::read(folder.path("a.mkv"))?);
    encoded.1.truncate(encoded.1.len() - 100);
    for ((input, bytes), signal) in [(raw, "HUP"), (encoded, "TERM")] {
        let mut command = folder
            .command(&format!("detect {input} out.mp4 --model yolo.onnx --reference --json -"));
        let mut trt =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut pipe = trt.stdin.take().unwrap();
        pipe.write_all(&bytes)?;
        let mut records = BufReader::new(trt.stdout.take().unwrap()).lines();
        assert!(records.nth(2).is_some());
        // Under `nohup`, the first signal is rightly ignored.
        let kill = format!(
            "kill -{signal} {0}; [ {signal} = TERM ] || grep -q 'SigIgn.*[02468ace]$' /proc/{0}/status || kill {0}",
            trt.id()
        );
        Command::new("sh").args(["-c", &kill]).status()?;
        let count = 3 + records.count();
        assert_eq!((trt.wait()?.code(), frames_in(&folder, "out.mp4")?), (Some(130), count));
    }
    Ok(())
}

fn detect_keeps_old_files_when_a_source_fails() -> Outcome {
    let folder = workshop()?;
    video(&folder, "a.mp4", 5)?;
    ["o.jsonl", "out-1.mp4"].iter().try_for_each(|name| fs::write(folder.path(name), "old"))?;
    let failing = "gst://videotestsrc ! identity error-after=8 sleep-time=50000";
    let trt =
        |flags: &str| folder.command(&format!("detect --model yolo.onnx --reference {flags}"));
    Ran::of(trt("--json o.jsonl").arg(failing)).fails(1, &["the pipeline"]);
    let both = Ran::of(trt("a.mp4 out.mp4 --source").arg(failing));
    assert!(both.status == Some(1) && both.stderr.contains("1 of 2 sources"), "{both:?}");
    assert_eq!(
        ["o.jsonl", "out-1.mp4"].map(|name| fs::read(folder.path(name)).unwrap()),
        [b"old"; 2]
    );
    assert_eq!(frames_in(&folder, "out-0.mp4")?, 5);
    Ran::of(&mut trt("a.mp4 --json o.jsonl")).notes(&["5 frames"]);
    assert_eq!(lines(&fs::read_to_string(folder.path("o.jsonl"))?).len(), 5);
    Ok(())
}

fn detect_keeps_a_recording_when_the_disk_is_full() -> Outcome {
    let folder = workshop()?;
    folder.unless_emulated()?;
    video(&folder, "out.mkv", 5)?;
    let trt = folder.command(
        "detect test://snow out.mkv --width 160 --height 80 --model yolo.onnx --reference",
    );
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 200; exec \"$@\"", "sh"])
        .current_dir(folder.path(""));
    Ran::of(limited.arg(trt.get_program()).args(trt.get_args()))
        .fails(1, &["cannot write out.mkv"]);
    let is_the_draft =
        |it: &fs::DirEntry| it.file_name().to_string_lossy().starts_with(".nvinfer-");
    let draft = fs::read_dir(folder.path(""))?.flatten().find(is_the_draft).expect("it is kept");
    assert!(draft.metadata()?.len() > 50_000 && frames_in(&folder, "out.mkv")? == 5);
    Ok(())
}

fn detect_needs_gstreamer_only_for_video() -> Outcome {
    let folder = workshop()?;
    folder.unless_emulated()?;
    // The loader finds this one first.
    fs::write(folder.path("libgstapp-1.0.so.0"), "")?;
    let without = |input| {
        folder.trt_with(
            &format!("detect {input} --model yolo.onnx --reference"),
            "LD_LIBRARY_PATH",
            folder.path(""),
        )
    };
    without("a.png out.png").prints(&["1 dog"]);
    without("test://").fails(1, &["needs GStreamer", "apt install gstreamer1.0"]);
    without("a.png out.mp4").fails(1, &["needs GStreamer"]);
    Ok(())
}
