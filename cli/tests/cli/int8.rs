//! `--precision int8` and `trt calibrate`.

use std::fs;

use nvinfer::model::{npy, zoo};
use nvinfer::vision::{AsFrame, Image, PixelFormat, Preprocess, Preset};
use nvinfer::{Model, Tensor};
use nvinfer_testkit::{Outcome, Trial, asset, corpus, onnxruntime_all, relative_error, trials};

use crate::support::{Folder, wave};

pub fn tests() -> Vec<Trial> {
    trials![
        int8_from_a_saved_cache_is_int8_from_the_data,
        int8_refuses_bad_flags_and_files,
        calibrate_reads_subfolders_and_replaces_none_of_its_files,
        int8_builds_or_names_the_versions_that_can,
        int8_resnet18_is_close_to_fp32_in_onnxruntime,
    ]
}

const NET: &str = "net.prototxt --random-weights";

/// With the folders `arrays`, `pictures`, `nan` and `empty`.
fn with_data(folder: Folder) -> Outcome<Folder> {
    for name in ["arrays", "pictures", "nan", "empty"] {
        fs::create_dir(folder.path(name))?;
    }
    npy::write(folder.path("arrays/three.npy"), &wave(&[3, 3, 8, 8])?)?;
    npy::write(folder.path("nan/bad.npy"), &Tensor::new([3, 8, 8], vec![f32::NAN; 192])?)?;
    Image::new([9, 9], PixelFormat::Rgb)?.as_frame().save(folder.path("pictures/black.png"))?;
    Ok(folder)
}

fn int8_from_a_saved_cache_is_int8_from_the_data() -> Outcome {
    let folder = with_data(Folder::new()?)?;
    let data = "--calibration arrays --calibration-method entropy --calibrator cpu";
    folder
        .trt(&format!("calibrate {NET} {data} -o net.cache"))
        .notes(&["Calibrating", "3 tensors"]);
    folder.trt(&format!("convert {NET} --precision int8 {data} -o a.onnx")).succeeds();
    folder
        .trt(&format!("convert {NET} --precision int8 --calibration net.cache -o b.onnx"))
        .succeeds();
    assert!(fs::read(folder.path("a.onnx"))? == fs::read(folder.path("b.onnx"))?);
    assert!(Model::onnx(folder.path("a.onnx"))?.is_quantized());

    // Each value is (0 - 254) / 2, which is 127 steps of 1.
    let pictures = "--calibration pictures --mean 254 --std 2 --percentile 100 --calibrator cpu";
    folder.trt(&format!("calibrate {NET} {pictures} -o black.cache")).succeeds();
    assert!(fs::read_to_string(folder.path("black.cache"))?.contains("\ndata: 3f800000\n"));
    folder
        .trt(&format!("convert {NET} --precision int8 --timing-only -o c.onnx"))
        .notes(&["made up"]);
    Ok(())
}

fn calibrate_reads_subfolders_and_replaces_none_of_its_files() -> Outcome {
    let folder = with_data(Folder::new()?)?;
    fs::create_dir(folder.path("data"))?;
    for name in ["arrays", "pictures"] {
        fs::rename(folder.path(name), folder.path("data").join(name))?;
    }
    fs::write(folder.path("mean.binaryproto"), "")?;
    let calibrate = |rest| format!("calibrate {NET} --calibrator cpu --calibration {rest}");
    for rest in [
        "data --mean 254 -o data/pictures/black.png",
        "data -o data/arrays/three.npy",
        "data --mean-file mean.binaryproto -o mean.binaryproto",
    ] {
        folder.refuses(&calibrate(rest), 2, &["would replace the input"]);
    }
    for [whole, part] in [
        ["data -o a", "data/arrays -o b"],
        ["data --mean 254 -o a", "data/pictures --mean 254 -o b"],
    ] {
        folder.trt(&calibrate(whole)).succeeds();
        folder.trt(&calibrate(part)).succeeds();
        assert_eq!(fs::read(folder.path("a"))?, fs::read(folder.path("b"))?);
    }
    Ok(())
}

fn int8_refuses_bad_flags_and_files() -> Outcome {
    let folder = with_data(Folder::new()?)?;
    fs::write(folder.path("other.cache"), "TRT-8502-EntropyCalibration2\nimage: 3c010a14\n")?;
    fs::write(folder.path("cut.cache"), "TRT-8502-EntropyCalibration2\ndata: 3c01")?;
    for (flags, status, words) in [
        ("", 2, "--calibration: the model has no Q/DQ nodes"),
        ("--calibration gone --preset timm", 1, "gone: No such file"),
        ("--calibration cut.cache", 1, "cut.cache is not a calibration cache: it is damaged"),
        ("--calibration other.cache", 1, "other.cache is for another network"),
        ("--calibration empty", 1, "the data set is empty"),
        ("--calibration nan", 1, "bad.npy is all NaN"),
        ("--calibration pictures", 2, "--preset"),
        ("--calibration pictures --preset unit", 1, "nothing but zeros"),
        ("--calibration other.cache --mean 3", 2, "--mean does not apply"),
        ("--calibration arrays --percentile 0", 2, "the percentile 0"),
        ("--calibration arrays --percentile 99 --calibration-method entropy", 2, "does not apply"),
        ("--calibration arrays --timing-only", 2, "cannot be used with"),
        ("--calibration arrays --int8-skip cnv", 2, "no node \"cnv\""),
    ] {
        folder.refuses(
            &format!("convert {NET} --precision int8 {flags} -o a.onnx"),
            status,
            &[words],
        );
    }
    folder.refuses(
        &format!("convert {NET} --calibration arrays -o a.onnx"),
        2,
        &["add --precision int8"],
    );
    let line = format!("convert {NET} --precision int8 --calibration other.cache -o other.cache");
    folder.refuses(&line, 2, &["would replace the input"]);
    Ok(())
}

fn int8_builds_or_names_the_versions_that_can() -> Outcome {
    let folder = with_data(Folder::building()?)?;
    let line =
        format!("build {NET} --precision int8 --calibration arrays --calibrator cpu -o a.engine");
    if folder.tensorrt().capabilities().int8_convolutions {
        folder.trt(&line).notes(&["Calibrating", "Wrote a.engine"]);
    } else {
        folder.refuses(&line, 1, &["no INT8 convolutions", "8.2 to 11.4, RTX 1.7"]);
    }
    Ok(())
}

fn int8_resnet18_is_close_to_fp32_in_onnxruntime() -> Outcome {
    let (folder, photos) = (Folder::new()?, corpus()?.join("images/imagenet"));
    let mut model = zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?;
    model.make_batch_dynamic()?;
    model.save(folder.path("fp32.onnx"))?;
    let table = fs::read_to_string(photos.join("labels.tsv"))?;
    let names: Vec<_> = table.lines().skip(1).filter_map(|line| line.split('\t').next()).collect();
    let (seen, unseen) = names.split_at(32);
    fs::create_dir(folder.path("photos"))?;
    seen.iter().try_for_each(|name| folder.link(&format!("photos/{name}"), photos.join(name)))?;
    let unseen = unseen.iter().map(|name| Image::open(photos.join(name)));
    let unseen = unseen.collect::<Result<Vec<_>, _>>()?;
    let pixels = Preprocess::from(Preset::Timm).apply(&unseen, &model.inputs()[0])?;
    npy::write_npz(folder.path("in.npz"), [("image", &pixels)])?;

    let line = "convert fp32.onnx --precision int8 --calibration photos --preset timm -o int8.onnx";
    folder.trt(&format!("{line} -v")).notes(&["21 convolutions and products compute in INT8"]);
    let files = |name| [format!("{name}.onnx"), "in.npz".into(), format!("{name}.npz")];
    onnxruntime_all(["fp32", "int8"].map(|name| files(name).map(|file| folder.path(&file))))?;
    let (expected, actual) =
        (folder.npz("fp32.npz")?[0].1.to_f32()?, folder.npz("int8.npz")?[0].1.to_f32()?);
    let best = |row: &[f32]| (0..1000).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let same = actual.chunks(1000).zip(expected.chunks(1000)).filter(|(a, b)| best(a) == best(b));
    let (error, same) = (relative_error(&actual, &expected), same.count());
    println!("relative error {error:.4}; the same class for {same} of {}", unseen.len());
    assert!(error <= 0.05 && same >= 28);
    Ok(())
}
