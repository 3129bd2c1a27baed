//! COCO's AP, on a case that can be worked out by hand.

use nvinfer::vision::{CocoScore, Labels, Object};
use nvinfer_testkit::{Outcome, Trial, trials};
use serde_json::json;

use crate::common::assert_error;

pub fn trials() -> Vec<Trial> {
    trials![coco_score_follows_cocos_rules, coco_score_prefers_names_and_has_pycocotools_recalls]
}

fn coco_score_follows_cocos_rules() -> Outcome {
    let label = |left: u32, crowd: u8| json!({"image_id": 7, "category_id": 3, "bbox": [left, 0, 100, 100], "iscrowd": crowd});
    let labels = json!({
        "images": [{"id": 7, "file_name": "val/a.jpg"}],
        "categories": [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}, {"id": 2, "name": "bicycle"}],
        "annotations": [label(0, 0), label(200, 0), label(400, 1)],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, labels.to_string())?;
    // Right; in the crowd, and so ignored; a double; and right up to an IoU of 0.72.
    let found = [(0.0, 100.0), (410.0, 20.0), (0.0, 100.0), (200.0, 72.0)]
        .into_iter()
        .zip([0.9, 0.8, 0.7, 0.6]);
    for (names, classes, car) in [
        (&["car"][..], None, 0),
        (&["person", "bicycle", "motor car"], None, 2),
        (&[], Some(3), 2),
        (&[], Some(4), 3),
    ] {
        let object = |((left, width), confidence)| {
            Object::new(car, confidence, [left, 0.0, left + width, 100.0])
        };
        let mut score = CocoScore::open(&file, &names.iter().copied().collect(), classes)?;
        let objects = Vec::from_iter(found.clone().map(object));
        assert!(!score.add("a.jpg", &objects) && score.boxes().is_none());
        assert!(score.add("photos/val/a.jpg", &objects) && !score.add("val/a.jpg", &objects));
        let (ap, both, one) =
            (score.boxes().unwrap(), (51.0 + 50.0 * 2.0 / 3.0) / 101.0, 51.0 / 101.0);
        assert!(
            (ap.at_50 - both).abs() + (ap.at_75 - one).abs() + (ap.mean - (both + one) / 2.0).abs()
                < 1e-9,
            "{ap:?}"
        );
        assert!(score.keypoints().is_none());
    }
    assert_error(CocoScore::open(&file, &Labels::default(), Some(9)), &["labels", "no class"]);
    Ok(())
}

fn coco_score_prefers_names_and_has_pycocotools_recalls() -> Outcome {
    let label = |at: u32| json!({"image_id": 7, "category_id": 3, "bbox": [20 * at, 0, 10, 10]});
    let categories =
        (0..).zip(["a", "b", "c", "dog", "emu"]).map(|(id, name)| json!({"id": id, "name": name}));
    let labels = json!({
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "categories": Vec::from_iter(categories),
        "annotations": Vec::from_iter((0..10).map(label)),
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, labels.to_string())?;
    let mut score =
        CocoScore::open(&file, &["a", "b", "c", "x", "dog"].into_iter().collect(), None)?;
    let dog = |at: u8| {
        Object::new(4, 0.9, [20.0 * f32::from(at), 0.0, 20.0 * f32::from(at) + 10.0, 10.0])
    };
    score.add("a.jpg", &Vec::from_iter((0..7).map(dog)));
    assert!((score.boxes().unwrap().mean - 70.0 / 101.0).abs() < 1e-9);
    Ok(())
}
