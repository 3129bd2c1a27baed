use std::fs;
use std::path::PathBuf;

use nvinfer::model::FileKind;
use nvinfer::{DataType, Dim, Edition, Error, Plan, PlanFault, TensorInfo};
use nvinfer_testkit::{Outcome, Trial, trials};
use tempfile::TempDir;

use crate::common::models::{small_net, unary};
use crate::common::{assert_error, builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        a_saved_plan_is_plain_and_opens_with_or_without_metadata,
        each_kind_of_bad_file_is_named,
        an_ultralytics_engine_opens,
        each_plan_for_triton_is_a_new_version,
        a_plan_of_the_other_edition_names_both_versions,
        saving_spares_a_json_file_that_is_not_ours,
        a_failed_save_leaves_nothing,
        metadata_of_format_1_opens_whole,
    ]
}

fn saved() -> Outcome<(Plan, PathBuf, TempDir)> {
    let (plan, folder) = (builder()?.build_plan(&unary("Relu", [4]))?, tempfile::tempdir()?);
    let path = folder.path().join("net.engine");
    plan.save(&path)?;
    Ok((plan, path, folder))
}

fn fault(result: nvinfer::Result<impl Sized>, words: &[&str]) -> PlanFault {
    match assert_error(result, words) {
        Error::Plan { fault, .. } => fault,
        error => panic!("{error}"),
    }
}

/// The smallest bytes that begin as a plan does.
fn header(letter: u8, version: [u8; 3]) -> Vec<u8> {
    [&[letter][..], b"trt", &[0; 12], &28u64.to_le_bytes(), &version, &[0]].concat()
}

fn a_saved_plan_is_plain_and_opens_with_or_without_metadata() -> Outcome {
    let (plan, path, _folder) = saved()?;
    assert_eq!(fs::read(&path)?, plan.as_bytes());
    assert_eq!(Plan::open(&path)?.metadata(), plan.metadata());

    // A plan without metadata takes the old one's away with it.
    Plan::from_bytes(plan.as_bytes())?.save(&path)?;
    let bare = Plan::open(&path)?;
    assert_eq!((bare.metadata(), bare.as_bytes()), (None, plan.as_bytes()));
    assert!(bare.built_by().is_none_or(|version| Some(version) == plan.built_by()));
    Ok(())
}

fn each_kind_of_bad_file_is_named() -> Outcome {
    let (plan, path, _folder) = saved()?;
    let bytes = plan.as_bytes();
    let open = |contents: &[u8]| fs::write(&path, contents).map(|()| Plan::open(&path)).unwrap();
    for length in [4, 27, 28, bytes.len() / 2, bytes.len() - 1] {
        let fault = fault(open(&bytes[..length]), &["net.engine is truncated"]);
        assert!(matches!(fault, PlanFault::Truncated { found, .. } if found == length as u64));
    }
    fault(open(&small_net(1).to_onnx_bytes()?), &["not a TensorRT plan", "ONNX"]);
    fault(open(b""), &["not a TensorRT plan", "empty"]);
    fault(open(b"<!DOCTYPE html><html>"), &["not a TensorRT plan", "HTML"]);

    let mut flipped = bytes.to_vec();
    flipped[bytes.len() / 2] ^= 1;
    assert_eq!(fault(open(&flipped), &["damaged"]), PlanFault::Damaged);

    fs::write(path.with_extension("engine.json"), r#"{"nvinfer_plan": 2}"#)?;
    fault(open(bytes), &["format 2", "newer nvinfer"]);
    fs::write(path.with_extension("engine.json"), r#"{"nvinfer_plan": 1, "size"#)?;
    fault(open(bytes), &["unreadable metadata"]);
    Ok(())
}

fn an_ultralytics_engine_opens() -> Outcome {
    let (plan, path, folder) = saved()?;
    let wrap = |json: &str| {
        [&(json.len() as u32).to_le_bytes(), json.as_bytes(), plan.as_bytes()].concat()
    };
    let theirs = folder.path().join("yolo.engine");
    let long = format!(r#"{{"names": {{"0": "{}"}}}}"#, "a".repeat(70_000));
    for json in ["{}", r#"{"task": "detect", "names": {"0": "person"}}"#, &long] {
        let file = wrap(json);
        assert_eq!(FileKind::of(&file), FileKind::Plan);
        fs::write(&theirs, &file)?;
        for opened in [Plan::open(&theirs)?, Plan::from_bytes(file)?] {
            assert_eq!(
                (opened.ultralytics_json(), opened.as_bytes()),
                (Some(json), plan.as_bytes())
            );
            opened.save(&path)?;
            assert_eq!(fs::read(&path)?, plan.as_bytes());
        }
    }
    assert_eq!(Plan::open(&path)?.ultralytics_json(), None);

    let file = wrap(r#"{"task": "detect"}"#);
    for length in [10, 22, 30, file.len() - 1] {
        fault(Plan::from_bytes(&file[..length]), &["is truncated"]);
    }
    fault(Plan::from_bytes(wrap(r#"{"task": detect}"#)), &["Ultralytics", "JSON is damaged"]);
    Ok(())
}

fn each_plan_for_triton_is_a_new_version() -> Outcome {
    let (plan, _, folder) = saved()?;
    let model = folder.path().join("relu");
    for version in ["2", "9", "backup"] {
        fs::create_dir_all(model.join(version))?;
        fs::write(model.join(version).join("model.plan"), version)?;
    }
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| plan.save_for_triton(&model).unwrap());
        }
    });
    for version in ["10", "11", "12"] {
        assert_eq!(Plan::open(model.join(version).join("model.plan"))?.metadata(), plan.metadata());
        // The server may run as another user.
        let permissions = |name| model.join(name).metadata().map(|it| it.permissions());
        assert_eq!(permissions(version)?, permissions("9")?);
    }
    assert_eq!(fs::read(model.join("9/model.plan"))?, b"9");
    assert_eq!(fs::read_dir(&model)?.count(), 7);
    Ok(())
}

fn a_plan_of_the_other_edition_names_both_versions() -> Outcome {
    let trt = tensorrt()?;
    let others = match trt.version().edition {
        Edition::Rtx => {
            vec![(header(b'f', [10, 3, 0]), "10.3.0"), (header(b'p', [0; 3]), "8.5 or older")]
        }
        _ => vec![(header(b'v', [1, 6, 1]), "RTX 1.6.1")],
    };
    for (bytes, built_by) in others {
        let fault = fault(
            trt.load_engine(&Plan::from_bytes(bytes)?),
            &[built_by, &trt.version().to_string()],
        );
        assert!(matches!(fault, PlanFault::WrongVersion { .. }));
    }
    Ok(())
}

fn saving_spares_a_json_file_that_is_not_ours() -> Outcome {
    let (plan, path, _folder) = saved()?;
    let json = path.with_extension("engine.json");
    for theirs in [r#"{"labels": ["cat"]}"#, r#"{"format": 1, "labels": []}"#, "{\"layers\": [1,"] {
        fs::write(&json, theirs)?;
        assert_error(plan.save(&path), &["net.engine.json", "not a plan's metadata"]);
        assert_eq!(fs::read_to_string(&json)?, theirs);
        assert_eq!(Plan::open(&path)?.metadata(), None);
    }
    Ok(())
}

fn a_failed_save_leaves_nothing() -> Outcome {
    let (plan, _, folder) = saved()?;
    fs::create_dir(folder.path().join("other.engine.json"))?;
    assert_error(plan.save(folder.path().join("other.engine")), &["other.engine.json"]);
    assert_eq!(fs::read_dir(folder.path())?.count(), 3);
    Ok(())
}

fn metadata_of_format_1_opens_whole() -> Outcome {
    let folder = tempfile::tempdir()?;
    let json = include_str!("../data/plan-format-1.json");
    fs::write(folder.path().join("plan"), header(b'v', [1, 6, 1]))?;
    for text in [json.to_owned(), format!("\u{feff}{}", json.replace('\n', "\r\n"))] {
        fs::write(folder.path().join("plan.json"), text)?;
        let plan = Plan::open(folder.path().join("plan"))?;
        let metadata = plan.metadata().unwrap();
        assert_eq!(
            serde_json::to_value(metadata)?,
            serde_json::from_str::<serde_json::Value>(json)?
        );
        assert_eq!(metadata.tensorrt().unwrap().to_string(), "RTX 1.6.1");
        let shape = vec![Dim::Dynamic(None), Dim::Fixed(4)];
        assert_eq!(metadata.inputs(), [TensorInfo::new("x", DataType::F32, Some(shape))]);
    }
    Ok(())
}
