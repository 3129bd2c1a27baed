//! The examples as programs, with `--reference`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nvinfer::DataType::F32;
use nvinfer::vision::{AsFrame, Frame, Image, PixelFormat};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::json;

use crate::common::detection::planted;
use crate::common::vision::{example, finish, flattening, json_lines, negation};

pub fn trials() -> Vec<Trial> {
    trials![
        imagenet_goes_on_after_a_bad_picture,
        imagenet_keeps_subfolders_apart,
        segnet_takes_jetson_inference_s_flags,
        segnet_filters_raw_frames,
        detectnet_and_posenet_take_jetson_inference_s_flags,
        the_examples_refuse_what_they_cannot_do,
    ]
}

/// Two red pixels and two green ones.
const PIXELS: [u8; 12] = [200, 0, 10, 200, 0, 10, 0, 40, 10, 0, 40, 10];

/// A folder with networks whose classes are red, green and blue, their files, and a picture.
fn workshop() -> Outcome<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    flattening(F32, [3, 1, 1], None).save(path("imagenet.onnx"))?;
    negation(F32, [3, 1, 4]).save(path("segnet.onnx"))?;
    fs::write(path("labels.txt"), "red\ngreen\nblue\n")?;
    fs::write(path("colors.txt"), "1 1 1\n2 2 2 0\n0 255 10\n")?;
    fs::create_dir(path("in"))?;
    Frame::new(&PIXELS, [4, 1], PixelFormat::Rgb)?.save(path("in/b.png"))?;
    Ok(folder)
}

fn run(name: &str, folder: &Path, flags: &str) -> Outcome<Command> {
    let mut command = example(name, folder)?;
    let scale = if name == "segnet" { "--std=-1" } else { "--std=1" };
    command.args(["--reference", "--labels=labels.txt", "--mean=0", scale]);
    command.arg(format!("--model={name}.onnx")).args(flags.split(' '));
    Ok(command)
}

fn imagenet_goes_on_after_a_bad_picture() -> Outcome {
    let folder = workshop()?;
    let path = |name| folder.path().join(name);
    fs::write(path("in/a.jpg"), "not a picture")?;
    Frame::new(&[0u8, 0, 90].repeat(6000), [200, 30], PixelFormat::Rgb)?.save(path("in/c.png"))?;
    let flags = "in out --json=- --topK=2 --threshold=0.5 --input_blob=x --output-blob=y";
    let (json, errors) = finish(&mut run("imagenet", folder.path(), flags)?, 1);
    assert!(errors.contains("a.jpg as a picture") && errors.contains("1 of 3"), "{errors}");
    let record = |file, class, label| json!({"format": 1, "file": file, "classes": [{"class": class, "label": label, "confidence": 1.0}]});
    assert_eq!(json_lines(&json), [record("in/b.png", 0, "red"), record("in/c.png", 2, "blue")]);
    let captioned = Image::open(path("out/c.png"))?;
    assert!(captioned.bytes().contains(&255) && captioned.bytes().ends_with(&[0, 0, 90]));
    Ok(())
}

fn imagenet_keeps_subfolders_apart() -> Outcome {
    let folder = workshop()?;
    let path = |name| folder.path().join(name);
    fs::create_dir(path("in/in"))?;
    Frame::new(&[0u8, 0, 90], [1, 1], PixelFormat::Rgb)?.save(path("in/in/b.png"))?;
    // The second run does not read the results of the first.
    for _ in 0..2 {
        let (json, _) = finish(&mut run("imagenet", folder.path(), "in in/out --json=-")?, 0);
        let files = Vec::from_iter(json_lines(&json).iter().map(|line| line["file"].clone()));
        assert_eq!(files, ["in/b.png", "in/in/b.png"]);
    }
    assert_eq!(Image::open(path("in/out/b.png"))?.size(), [4, 1]);
    assert_eq!(Image::open(path("in/out/in/b.png"))?.size(), [1, 1]);
    let (_, errors) = finish(&mut run("imagenet", folder.path(), "in .")?, 1);
    assert!(errors.contains("in/b.png would overwrite the input"), "{errors}");
    Ok(())
}

fn segnet_takes_jetson_inference_s_flags() -> Outcome {
    let folder = workshop()?;
    let path = |name| folder.path().join(name);
    let flags = "in/b.png o.png --colors=colors.txt --alpha=51 --ignore_class=RED --filter_mode=point \
                 --visualize=overlay|mask,classes --json=o.jsonl";
    let (printed, _) = finish(&mut run("segnet", folder.path(), flags)?, 0);
    assert_eq!(printed, b"in/b.png: 50.0% green; 50.0% blue\n");
    assert_eq!(Image::open(path("o.png"))?.bytes()[3..9], [160, 51, 10, 0, 40, 10]);
    assert_eq!(Image::open(path("o.png.mask.png"))?.bytes()[3..9], [0, 255, 10, 2, 2, 2]);
    assert_eq!(image::open(path("o.png.classes.png"))?.into_luma16().into_raw(), [2, 2, 1, 1]);
    assert_eq!(
        json_lines(&fs::read(path("o.jsonl"))?)[0]["classes"][1],
        json!({"class": 2, "label": "blue", "pixels": 2})
    );
    Ok(())
}

fn segnet_filters_raw_frames() -> Outcome {
    let folder = workshop()?;
    let video = folder.path().join("video");
    fs::write(&video, [&PIXELS[..], &PIXELS, &[0; 5]].concat())?;
    let flags = "- - --input-width=4 --input-height=1 --input-format=bgr24 --colors=colors.txt --visualize=mask";
    let (frames, errors) =
        finish(run("segnet", folder.path(), flags)?.stdin(File::open(video)?), 1);
    assert_eq!(frames, [0, 255, 10, 0, 255, 10, 2, 2, 2, 2, 2, 2].repeat(2));
    assert!(errors.contains("frame 2 lacks some of its 12 bytes"), "{errors}");
    Ok(())
}

fn detectnet_and_posenet_take_jetson_inference_s_flags() -> Outcome {
    let folder = workshop()?;
    let path = |name| folder.path().join(name);
    planted::frame().as_frame().save(path("black.png"))?;
    fs::write(path("colors.txt"), "0 0 0\n0 200 100\n0 0 0 0\n")?;
    let ssd = "--input-blob=input_0 --output-cvg=scores --output-bbox=boxes --labels=labels.txt \
               --colors=colors.txt --alpha=51 --confidence=0.6 --clustering=0.7 --tracker=IOU --headless";
    let pose = "--output_cmap=cmap --output-paf=paf --threshold=0.2 --link-scale=0.01";
    for (name, case, flags, printed, [x, y], colour) in [
        ("detectnet", "jetson_ssd", ssd, "1 green", [40, 30], [0, 40, 20]),
        ("posenet", "trt_pose", pose, "2 person", [60, 46], [40, 255, 151]),
    ] {
        planted::all()
            .into_iter()
            .find(|it| it.name == case)
            .unwrap()
            .model
            .save(path("net.onnx"))?;
        let mut command = example(name, folder.path())?;
        command
            .args(["--reference", "--model=net.onnx", "black.png", "out.png"])
            .args(flags.split(' '));
        assert_eq!(
            String::from_utf8(finish(&mut command, 0).0)?,
            format!("black.png: {printed}\n")
        );
        assert_eq!(Image::open(path("out.png"))?.bytes()[3 * (128 * y + x)..][..3], colour);
    }
    Ok(())
}

fn the_examples_refuse_what_they_cannot_do() -> Outcome {
    let folder = workshop()?;
    for (name, flags, status, words) in [
        ("imagenet", "in in", 1, "overwrite the input"),
        ("imagenet", "in/b.png in", 1, "overwrite the input"),
        ("imagenet", "in out.png", 1, "need a folder"),
        ("imagenet", "nothing.png", 1, "nothing.png"),
        ("imagenet", "-", 1, "--input-width"),
        ("imagenet", "in --input-blob=data", 1, "no input \"data\""),
        ("imagenet", "in --threshold=50", 2, "from 0 to 1"),
        ("imagenet", "in --profile", 2, "--reference"),
        ("imagenet", "in --calibration=in", 2, "--reference"),
        ("segnet", "in --ignore-class=void", 1, "no label is \"void\""),
        ("segnet", "in - --json=-", 1, "both"),
        ("segnet", "--alpha=1", 1, "trt demo"),
    ] {
        let (_, errors) = finish(&mut run(name, folder.path(), flags)?, status);
        assert!(errors.contains(words), "{flags}: {errors}");
    }
    let flags = ["in", "--model=imagenet.onnx", "--calibration=in"];
    let (_, errors) = finish(example("imagenet", folder.path())?.args(flags), 1);
    assert!(errors.contains("needs --precision=int8"), "{errors}");
    Ok(())
}
