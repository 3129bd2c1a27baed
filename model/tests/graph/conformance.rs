//! ONNX's own node tests on the CPU reference, which may refuse a test but never get one wrong.

use nvinfer_model::{DataType, Model, Reference, Tensor};
use nvinfer_testkit::{Outcome, Trial, relative_error, run_python, trials};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{FP16, FP32, ensure};

pub fn all() -> Vec<Trial> {
    trials![onnx_node_tests_are_right_or_refused]
}

const MOST_REFUSED: usize = 500;

enum Verdict {
    /// Each element is within the test's own tolerance.
    Right,
    /// The whole is within what two runs in this type may differ by. Some tests expect more digits
    /// than their own graph can give.
    Rounded,
    Wrong(String),
}

fn onnx_node_tests_are_right_or_refused() -> Outcome {
    let folder = TempDir::new()?;
    let script = include_str!("cases/node_tests.py");
    let lines = run_python(&["numpy", "onnx"], script, [folder.path()])?;
    let (mut right, mut rounded, mut refused, mut faults) = (0, 0, 0, String::new());
    for line in lines.lines() {
        let test: Value = serde_json::from_str(line)?;
        match run(&test) {
            Ok(Verdict::Right) => right += 1,
            Ok(Verdict::Rounded) => rounded += 1,
            Ok(Verdict::Wrong(fault)) => faults += &format!("{}: {fault}\n", test["name"]),
            Err(why) if why.contains("panicked") => faults += &format!("{}: {why}\n", test["name"]),
            Err(_) => refused += 1,
        }
    }
    println!("{right} node tests are right, {rounded} differ by rounding, {refused} are refused");
    ensure(faults.is_empty(), || faults.clone())?;
    ensure(refused <= MOST_REFUSED && right > MOST_REFUSED, || format!("{refused} are refused"))
}

/// The error is the reason for a refusal.
fn run(test: &Value) -> Result<Verdict, String> {
    let tensors =
        |role: &str| -> Option<Vec<Tensor>> { test[role].as_array()?.iter().map(tensor).collect() };
    let inputs = tensors("inputs").ok_or("an input is no tensor of numbers")?;
    let model = Model::onnx(test["model"].as_str().unwrap()).map_err(|error| error.to_string())?;
    let declared = model.inputs();
    let named = declared.iter().map(|input| input.name()).zip(&inputs);
    let outputs =
        Reference::new(&model).and_then(|it| it.run(named)).map_err(|error| error.to_string())?;
    let Some(expected) = tensors("outputs") else {
        return Ok(Verdict::Wrong("it gave tensors of numbers for something else".into()));
    };
    let [rtol, atol] = ["rtol", "atol"].map(|name| test[name].as_f64().unwrap() as f32);
    let is_close = |(a, b): (&f32, &f32)| {
        a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= atol + rtol * b.abs()
    };
    let mut verdict = Verdict::Right;
    for ((name, actual), expected) in outputs.iter().zip(&expected).filter(|((_, a), b)| a != *b) {
        let wrong = Ok(Verdict::Wrong(format!("{name} is {actual:?}, not {expected:?}")));
        let tolerance = match expected.data_type() {
            own if (own, expected.shape()) != (actual.data_type(), actual.shape()) => return wrong,
            DataType::F16 | DataType::BF16 => FP16,
            DataType::F32 | DataType::F64 => FP32,
            _ => return wrong,
        };
        let [actual, expected] = [actual, expected].map(|it| it.to_f32().unwrap());
        if !actual.iter().zip(&expected).all(is_close) {
            if relative_error(&actual, &expected) > tolerance {
                return wrong;
            }
            verdict = Verdict::Rounded;
        }
    }
    Ok(verdict)
}

fn tensor(entry: &Value) -> Option<Tensor> {
    let name = match entry["type"].as_str()? {
        "FLOAT" => "f32".to_owned(),
        "DOUBLE" => "f64".to_owned(),
        other => other
            .replace("FLOAT", "f")
            .replace("UINT", "u")
            .replace("INT", "i")
            .replace("M3FN", "M3")
            .replace("M3UZ", "M3FNUZ"),
    };
    let shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).ok()?;
    Tensor::from_bytes(name.parse().ok()?, shape, &std::fs::read(entry["file"].as_str()?).ok()?)
        .ok()
}
