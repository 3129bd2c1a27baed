//! PriorBox and DetectionOutput, against OpenCV and against Caffe's algorithm written out.

use nvinfer_model::{ImportOptions, Model, Reference, Tensor, npy};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        detections_match_on_the_reference,
        detections_match_in_onnxruntime,
        priors_and_detections_match_opencv,
        the_batch_is_fixed_at_import,
    ]
}

/// 3x4 places with 6 boxes each, and 1x2 with 2.
const PRIORS: usize = 76;
const CLASSES: usize = 4;
const OVERLAP: f32 = 0.4;

#[derive(Clone, Copy, Debug)]
struct Head {
    images: usize,
    code: &'static str,
    shared: bool,
    encoded: bool,
    background: i64,
    top_k: usize,
    keep: usize,
    threshold: f32,
}

const SSD: Head = Head {
    images: 1,
    code: "CENTER_SIZE",
    shared: true,
    encoded: false,
    background: 0,
    top_k: 20,
    keep: 25,
    threshold: 0.25,
};

impl Head {
    fn locations(self) -> usize {
        if self.shared { 1 } else { CLASSES }
    }

    fn text(self) -> String {
        let Self { images, code, shared, encoded, background, top_k, keep, threshold } = self;
        let (offsets, scores) = (PRIORS * self.locations() * 4, PRIORS * CLASSES);
        format!(
            r#"input: "image" input_shape {{ dim: [{images}, 1, 30, 40] }}
            input: "loc" input_shape {{ dim: [{images}, {offsets}] }}
            input: "conf" input_shape {{ dim: [{images}, {scores}] }}
            layer {{ name: "fine" type: "Pooling" bottom: "image" top: "fine"
              pooling_param {{ kernel_size: 10 stride: 10 }} }}
            layer {{ name: "coarse" type: "Pooling" bottom: "image" top: "coarse"
              pooling_param {{ kernel_h: 30 kernel_w: 20 stride: 20 }} }}
            layer {{ name: "small" type: "PriorBox" bottom: "fine" bottom: "image" top: "small"
              prior_box_param {{ min_size: 9 max_size: 16 aspect_ratio: [2, 3] flip: true
                clip: false variance: [0.1, 0.1, 0.2, 0.2] }} }}
            layer {{ name: "large" type: "PriorBox" bottom: "coarse" bottom: "image" top: "large"
              prior_box_param {{ min_size: 24 aspect_ratio: 2 flip: false clip: true
                step_h: 28 step_w: 19 offset: 0.4 variance: 0.15 }} }}
            layer {{ name: "priors" type: "Concat" bottom: "small" bottom: "large" top: "priors"
              concat_param {{ axis: 2 }} }}
            layer {{ name: "rows" type: "DetectionOutput" top: "rows"
              bottom: "loc" bottom: "conf" bottom: "priors"
              detection_output_param {{ num_classes: {CLASSES} code_type: {code}
                share_location: {shared} variance_encoded_in_target: {encoded}
                background_label_id: {background} keep_top_k: {keep}
                confidence_threshold: {threshold}
                nms_param {{ nms_threshold: {OVERLAP} top_k: {top_k} }} }} }}"#
        )
    }

    fn inputs(self) -> Named {
        let scaled = |length, seed, scale: f32, shift: f32| {
            let values = noise(&[self.images, length], seed).to_f32().unwrap();
            let values = values.iter().map(|x| x * scale + shift).collect();
            Tensor::new([self.images, length], values).unwrap()
        };
        // Small enough that no box turns inside out.
        let spread = if self.code == "CORNER" || self.encoded { 0.02 } else { 0.5 };
        vec![
            ("image".into(), noise(&[self.images, 1, 30, 40], 1)),
            ("loc".into(), scaled(PRIORS * self.locations() * 4, 2, spread, 0.0)),
            ("conf".into(), scaled(PRIORS * CLASSES, 3, 0.25, 0.5)),
        ]
    }

    fn decode(self, offset: &[f32], prior: &[f32], variance: &[f32]) -> [f32; 4] {
        let delta = |i: usize| offset[i] * if self.encoded { 1.0 } else { variance[i] };
        let size = |i: usize| prior[i % 2 + 2] - prior[i % 2];
        [0, 1, 2, 3].map(|i| match self.code {
            "CORNER" => prior[i] + delta(i),
            "CORNER_SIZE" => prior[i] + delta(i) * size(i),
            _ => {
                let centre = prior[i % 2] + size(i) * (0.5 + delta(i % 2));
                centre + size(i) * delta(i % 2 + 2).exp() * if i < 2 { -0.5 } else { 0.5 }
            }
        })
    }

    fn detect(
        self,
        image: usize,
        offsets: &[f32],
        scores: &[f32],
        priors: &[f32],
    ) -> Vec<[f32; 7]> {
        let mut rows = Vec::new();
        for class in (0..CLASSES).filter(|&class| class as i64 != self.background) {
            let row = |prior: usize| {
                let at = image * PRIORS + prior;
                let offset = &offsets[4 * (at * self.locations() + class % self.locations())..];
                let [a, b, c, d] =
                    self.decode(offset, &priors[4 * prior..], &priors[4 * (PRIORS + prior)..]);
                [image as f32, class as f32, scores[at * CLASSES + class], a, b, c, d]
            };
            let mut candidates: Vec<_> =
                (0..PRIORS).map(row).filter(|r| r[2] > self.threshold).collect();
            candidates.sort_by(|a, b| b[2].total_cmp(&a[2]));
            let first = rows.len();
            for row in candidates.into_iter().take(self.top_k) {
                if rows[first..].iter().all(|kept| overlap(kept, &row) <= OVERLAP) {
                    rows.push(row);
                }
            }
        }
        rows.sort_by(|a, b| b[2].total_cmp(&a[2]));
        rows.truncate(self.keep);
        rows.sort_by(|a, b| a[1].total_cmp(&b[1]));
        rows.resize(self.keep, [image as f32, -1., -1., -1., -1., -1., -1.]);
        rows
    }

    fn case(self, name: usize) -> Outcome<Case> {
        let (inputs, model) =
            (self.inputs(), Model::from_bytes(self.text(), &ImportOptions::new())?);
        let priors = Model::from_bytes(self.text(), &ImportOptions::new().output("priors"))?;
        let (priors, offsets, scores) =
            (run(&priors, &inputs[0].1)?.to_f32()?, inputs[1].1.to_f32()?, inputs[2].1.to_f32()?);
        let rows =
            (0..self.images).flat_map(|image| self.detect(image, &offsets, &scores, &priors));
        let rows = Tensor::new([1, 1, self.images * self.keep, 7], rows.flatten().collect())?;
        Ok(Case {
            name: format!("head {name}"),
            model,
            inputs,
            expected: vec![("rows".into(), rows)],
        })
    }
}

fn overlap(a: &[f32; 7], b: &[f32; 7]) -> f32 {
    let side = |i: usize| (a[i + 2].min(b[i + 2]) - a[i].max(b[i])).max(0.0);
    let area = |row: &[f32; 7]| (row[5] - row[3]) * (row[6] - row[4]);
    side(3) * side(4) / (area(a) + area(b) - side(3) * side(4))
}

fn cases() -> Outcome<Vec<Case>> {
    let heads = [
        SSD,
        Head { images: 3, threshold: 0.95, ..SSD },
        Head { images: 2, threshold: 2.0, ..SSD },
        Head { code: "CORNER", shared: false, background: 2, ..SSD },
        Head { code: "CORNER_SIZE", background: -1, top_k: 500, keep: 200, ..SSD },
        Head { encoded: true, images: 2, shared: false, ..SSD },
    ];
    heads.into_iter().enumerate().map(|(index, head)| head.case(index)).collect()
}

fn detections_match_on_the_reference() -> Outcome {
    check_on_reference(&cases()?)
}

fn detections_match_in_onnxruntime() -> Outcome {
    check_in_onnxruntime(&cases()?)
}

fn priors_and_detections_match_opencv() -> Outcome {
    let folder = tempfile::tempdir()?;
    let files = ["ssd.prototxt", "in.npz", "out.npz"].map(|name| folder.path().join(name));
    let inputs = SSD.inputs();
    let inputs = || inputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
    std::fs::write(&files[0], SSD.text())?;
    npy::write_npz(&files[1], inputs())?;
    run_python(&["cv2", "numpy"], include_str!("ssd.py"), &files)?;

    let model = Model::open_with(&files[0], &ImportOptions::new().output("priors").output("rows"))?;
    let (ours, theirs) = (Reference::new(&model)?.run(inputs())?, npy::read_npz(&files[2])?);
    assert_eq!(theirs.len(), 2);
    for ((name, ours), (_, theirs)) in ours.iter().zip(&theirs) {
        assert_close(name, ours, theirs);
    }
    Ok(())
}

fn the_batch_is_fixed_at_import() -> Outcome {
    let mut model = Model::from_bytes(SSD.text(), &ImportOptions::new())?;
    let error = model.make_batch_dynamic().unwrap_err().to_string();
    assert!(error.contains("node \"rows"), "{error}");
    Ok(())
}
