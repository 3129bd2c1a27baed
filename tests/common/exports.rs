//! The corpus's exports and faults, its quantised YOLOs and MiniLM, each with its right answers.

use std::fs;
use std::path::{Path, PathBuf};

use image::imageops::FilterType;
use nvinfer::model::npy;
use nvinfer::{Builder, Model, Target, Tensor, TensorInfo};
use nvinfer_testkit::{Outcome, Stop, Trial, asset, onnxruntime, relative_error, trial};

use super::{Named, borrowed, corpus};

const YOLOS: [&str; 3] = ["yolo11n-pose_int8", "yolo26n_int8", "yolov8n-seg_int8"];

pub struct Case {
    pub name: String,
    /// `exports`, `yolo`, `minilm`, or the kind that `cases.tsv` gives a fault.
    kind: String,
    flags: Vec<String>,
    pub model: Model,
    pub inputs: Named,
    pub outputs: Named,
}

pub struct Listed {
    name: String,
    kind: String,
    flags: String,
}

impl Listed {
    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name
    }
}

fn list() -> Outcome<Vec<Listed>> {
    let listed = |name: &str, kind: &str, flags: &str| Listed {
        name: name.into(),
        kind: kind.into(),
        flags: flags.into(),
    };
    let mut all = Vec::from(YOLOS.map(|name| listed(name, "yolo", "")));
    all.push(listed("minilm", "minilm", ""));
    for entry in fs::read_dir(corpus("exports")?)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        all.extend(file.strip_suffix(".onnx").map(|name| listed(name, "exports", "")));
    }
    for line in fs::read_to_string(corpus("faults/cases.tsv")?)?.lines().skip(1) {
        let fields: Vec<&str> = line.split('\t').collect();
        all.push(listed(fields[0], fields[1], fields[2]));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

/// A test `export_WHAT_KIND_NAME` for each case that `choose` accepts.
pub fn for_each(what: &str, choose: fn(&Listed) -> bool, test: fn(&Case) -> Outcome) -> Vec<Trial> {
    let one = |it: Listed| {
        trial(format!("export_{what}_{}_{}", it.kind, it.name), move || test(&Case::open(it)?))
    };
    match list() {
        Ok(all) => all.into_iter().filter(choose).map(one).collect(),
        Err(stop) => vec![trial(format!("export_{what}"), || Err(stop))],
    }
}

impl Case {
    fn open(Listed { name, kind, flags }: Listed) -> Outcome<Self> {
        let path = match &*kind {
            "exports" => corpus(&format!("exports/{name}.onnx"))?,
            "yolo" => corpus(&format!("detection/{name}.onnx"))?,
            "minilm" => asset("minilm.onnx")?,
            _ => corpus(&format!("faults/{name}.onnx"))?,
        };
        let (model, flags) =
            (Model::onnx(&path)?, flags.split_whitespace().map(str::to_owned).collect());
        let mut case =
            Case { name, kind, flags, model, inputs: Named::new(), outputs: Named::new() };
        match &*case.kind {
            "build" => {}
            "minilm" => {
                let ids = vec![
                    101_i64, 7592, 2088, 2003, 2307, 102, 0, 0, 101, 1996, 4937, 2938, 2006, 1996,
                    13523, 102,
                ];
                let (mask, types) =
                    (ids.iter().map(|&id| i64::from(id != 0)).collect(), vec![0; 16]);
                for (input, values) in case.model.inputs().iter().zip([ids, mask, types]) {
                    case.inputs.push((input.name().to_owned(), Tensor::new([2, 8], values)?));
                }
                case.outputs = on_onnxruntime(&case.model, &case.inputs)?;
            }
            // The corpus has their boxes, against which `detections.py` holds the converted model.
            "yolo" => {
                case.inputs =
                    photo(&case.model.inputs()[0], &corpus("images/coco/000000252219.jpg")?)?;
                let converted =
                    Builder::new().rewrites([]).convert_for(&case.model, Target::tensorrt(8, 2))?;
                case.outputs = on_onnxruntime(&converted, &case.inputs)?;
            }
            _ => {
                for (name, tensor) in npy::read_npz(path.with_extension("npz"))? {
                    let (role, name) = name.split_once('/').expect("it is in/NAME or out/NAME");
                    if role == "in" { &mut case.inputs } else { &mut case.outputs }
                        .push((name.to_owned(), tensor));
                }
            }
        }
        Ok(case)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().skip_while(|flag| *flag != name).nth(1).map(String::as_str)
    }

    /// With the case's batch and ranges, and else the shapes of its data.
    pub fn configure(&self, builder: Builder) -> Outcome<Builder> {
        if let Some(batch) = self.flag("--max-batch") {
            return Ok(builder.max_batch_size(batch.parse()?));
        }
        let shape = |flag| {
            let (name, lengths) = self.flag(flag)?.split_once(':')?;
            Some((name, Vec::from_iter(lengths.split('x').map(|it| it.parse::<usize>().unwrap()))))
        };
        if let Some(((name, min), (_, max))) = shape("--min-shape").zip(shape("--max-shape")) {
            return Ok(builder.shapes(name, min, max.clone(), max));
        }
        let fix = |builder: Builder, (name, it): &(String, Tensor)| {
            builder.shapes(name, it.shape(), it.shape(), it.shape())
        };
        Ok(self.inputs.iter().fold(builder, fix))
    }

    /// The inputs in the types that `ports` have.
    pub fn inputs_for(&self, ports: &[TensorInfo]) -> Outcome<Named> {
        let given = |port: &TensorInfo| {
            let (name, tensor) = self.inputs.iter().find(|(name, _)| name == port.name()).unwrap();
            Ok((name.clone(), tensor.cast(port.data_type())?))
        };
        ports.iter().map(given).collect()
    }

    /// `plain`, unless the model is quantised.
    pub fn tolerance(&self, plain: f64) -> f64 {
        if self.is("yolo") || self.model.is_quantized() && plain < 1e-2 { 3e-2 } else { plain }
    }

    pub fn check(&self, label: &str, actual: &Named, tolerance: f64) -> Outcome {
        // These end in a TopK, whose order changes with rounding.
        let is_set = self.name.starts_with("rt_detr") || self.name == "yolo26n_int8";
        for (name, expected) in &self.outputs {
            let (_, actual) = actual.iter().find(|(found, _)| found == name).expect(name);
            assert_eq!(actual.shape(), expected.shape(), "{name}");
            let (mut actual, mut values) = (actual.to_f32()?, expected.to_f32()?);
            if is_set {
                let width = expected.shape()[2];
                // Past the first rows, a detector's scores are all but equal.
                values.truncate(if self.is("yolo") { 3 * width } else { values.len() });
                let nearest = |row: &[f32]| {
                    actual
                        .chunks(width)
                        .min_by(|a, b| relative_error(a, row).total_cmp(&relative_error(b, row)))
                        .unwrap()
                        .to_vec()
                };
                actual = values.chunks(width).flat_map(nearest).collect();
            }
            let error = relative_error(&actual, &values);
            println!("{} {label} {name}: relative error {error:.1e}", self.name);
            if error > tolerance {
                return Err(Stop::Fail(format!("{label}: {name} is off by {error:.1e}")));
            }
        }
        Ok(())
    }
}

fn photo(input: &TensorInfo, path: &Path) -> Outcome<Named> {
    let side = input.fixed_shape().unwrap()[3];
    let photo =
        image::open(path)?.resize_exact(side as u32, side as u32, FilterType::Triangle).into_rgb8();
    let plane = |plane: usize| photo.pixels().map(move |pixel| f32::from(pixel[plane]) / 255.0);
    Ok(vec![(
        input.name().to_owned(),
        Tensor::new([1, 3, side, side], (0..3).flat_map(plane).collect())?,
    )])
}

pub fn on_onnxruntime(model: &Model, inputs: &Named) -> Outcome<Named> {
    let folder = tempfile::tempdir()?;
    let [file, given, taken]: [PathBuf; 3] =
        ["m.onnx", "in.npz", "out.npz"].map(|name| folder.path().join(name));
    model.save(&file)?;
    npy::write_npz(&given, borrowed(inputs))?;
    onnxruntime(&file, &given, &taken)?;
    Ok(npy::read_npz(taken)?)
}
