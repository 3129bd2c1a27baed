//! How one tensor differs from what it should be.

use nvinfer_model::{DataType, Tensor};

use super::Named;
use super::report::{Agreement, AgreementKind, Oddities, OutputReport};
use crate::error::Result;

fn is_float(tensor: &Tensor) -> bool {
    matches!(tensor.data_type(), DataType::F16 | DataType::BF16 | DataType::F32 | DataType::F64)
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(match tensor.as_slice::<f32>() {
        Ok(values) => values.iter().copied().map(f64::from).collect(),
        Err(_) => tensor.cast(DataType::F64)?.as_slice()?.to_vec(),
    })
}

pub(super) fn is_all_nan(tensor: &Tensor) -> bool {
    !tensor.is_empty() && values(tensor).is_ok_and(|all| all.iter().all(|value| value.is_nan()))
}

/// The largest finite magnitude, if it holds FP32.
pub(super) fn peak(tensor: &Tensor) -> Option<f32> {
    let finite = tensor.as_slice::<f32>().ok()?.iter().filter(|value| value.is_finite());
    Some(finite.fold(0.0, |peak, value| peak.max(value.abs())))
}

/// Whether an input is a picture whose colours are its last axis.
pub(super) fn has_channels_last(inputs: &Named) -> bool {
    inputs.iter().any(|(_, input)| matches!(input.shape(), [_, (5..), _, 1..=4]))
}

pub(super) fn output(
    name: &str,
    actual: &Tensor,
    expected: &Tensor,
    channels_last: bool,
) -> Result<OutputReport> {
    let (got, wanted) = (values(actual)?, values(expected)?);
    let mut report = OutputReport {
        name: name.to_owned(),
        relative_error: f64::INFINITY,
        largest_difference: f64::INFINITY,
        agreement: None,
        engine: oddities(&got),
        reference: oddities(&wanted),
        shapes: None,
    };
    // An engine of NVIDIA's parsers has further axes of length 1.
    let long = |tensor: &Tensor| Vec::from_iter(tensor.shape().iter().copied().filter(|&n| n != 1));
    if long(actual) != long(expected) {
        report.shapes = Some([actual.shape().to_vec(), expected.shape().to_vec()]);
        return Ok(report);
    }
    (report.relative_error, report.largest_difference) = errors(&got, &wanted);
    if is_float(expected) {
        report.agreement = agreement(&got, &wanted, expected.shape(), channels_last);
    } else {
        // These are classes or indices, of which one is no nearer than another.
        let same = count(AgreementKind::Elements, got.iter().zip(&wanted).map(|(a, b)| a == b));
        report.relative_error = (same.total - same.agreeing) as f64 / same.total.max(1) as f64;
        report.agreement = Some(same);
    }
    Ok(report)
}

fn oddities(values: &[f64]) -> Oddities {
    Oddities {
        nan: values.iter().filter(|value| value.is_nan()).count(),
        infinite: values.iter().filter(|value| value.is_infinite()).count(),
        all_zero: !values.is_empty() && values.iter().all(|&value| value == 0.0),
    }
}

/// The relative error and the largest difference. What is not finite must be the same in both.
fn errors(got: &[f64], wanted: &[f64]) -> (f64, f64) {
    let (mut squares, mut norm, mut largest) = (0.0, 0.0, 0.0_f64);
    for (&a, &b) in got.iter().zip(wanted) {
        if a.is_finite() && b.is_finite() {
            (squares, norm) = (squares + (a - b) * (a - b), norm + b * b);
            largest = largest.max((a - b).abs());
        } else if a != b && !(a.is_nan() && b.is_nan()) {
            return (f64::INFINITY, f64::INFINITY);
        }
    }
    (if squares == 0.0 { 0.0 } else { (squares / norm).sqrt() }, largest)
}

fn count(kind: AgreementKind, same: impl ExactSizeIterator<Item = bool>) -> Agreement {
    Agreement { kind, total: same.len(), agreeing: same.filter(|&same| same).count() }
}

/// How often the best class is the same, for the shapes that scores have.
fn agreement(
    got: &[f64],
    wanted: &[f64],
    shape: &[usize],
    channels_last: bool,
) -> Option<Agreement> {
    let (kind, classes, stride) = match *shape {
        _ if wanted.is_empty() => return None,
        [classes] | [_, classes] | [_, classes, 1, 1] | [_, 1, 1, classes] => {
            (AgreementKind::Top1, classes, 1)
        }
        [_, _, _, classes] if channels_last => (AgreementKind::Pixels, classes, 1),
        [_, classes, height, width] => (AgreementKind::Pixels, classes, height * width),
        _ => return None,
    };
    if classes == 1 {
        let is_mask =
            kind == AgreementKind::Pixels && wanted.iter().all(|p| (0.0..=1.0).contains(p));
        let same = got.iter().zip(wanted).map(|(&a, &b)| a.is_finite() && (a > 0.5) == (b > 0.5));
        return is_mask.then(|| count(kind, same));
    }
    let best = |scores: &[f64], place: usize| {
        let score = |class| scores[(place / stride * classes + class) * stride + place % stride];
        let any_nan = (0..classes).any(|class| score(class).is_nan());
        (0..classes).rev().max_by(|&a, &b| score(a).total_cmp(&score(b))).filter(|_| !any_nan)
    };
    Some(count(kind, (0..wanted.len() / classes).map(|at| best(got, at) == best(wanted, at))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compared(shape: &[usize], got: &[f32], wanted: &[f32], last: bool) -> OutputReport {
        let [got, wanted] = [got, wanted].map(|it| Tensor::new(shape, it.to_vec()).unwrap());
        output("y", &got, &wanted, last).unwrap()
    }

    #[test]
    fn errors_are_relative_and_what_is_not_finite_must_match() {
        let error = |got: &[f32], wanted: &[f32]| compared(&[2], got, wanted, false).relative_error;
        assert_eq!(error(&[3.0, 5.0], &[3.0, 4.0]), 0.2);
        assert_eq!(error(&[f32::NEG_INFINITY, 5.0], &[f32::NEG_INFINITY, 4.0]), 0.25);
        assert_eq!(error(&[0.0, 0.0], &[0.0, 0.0]), 0.0);
        assert_eq!(error(&[0.0, 1.0], &[0.0, 0.0]), f64::INFINITY);
        assert_eq!(error(&[1.0, 1.0], &[f32::NAN, 1.0]), f64::INFINITY);
        let odd = compared(&[3], &[f32::NAN, f32::INFINITY, f32::NAN], &[0.0; 3], false);
        assert_eq!((odd.engine.nan, odd.engine.infinite, odd.reference.all_zero), (2, 1, true));
        assert_eq!(odd.relative_error, f64::INFINITY);
    }

    #[test]
    fn agreement_follows_the_layout() {
        let agree = |shape: &[usize], last| {
            let found = compared(shape, &[0.9, 0.1, 0.6, 0.4], &[0.9, 0.3, 0.2, 0.4], last);
            found.agreement.map(|it| (it.kind, it.agreeing, it.total))
        };
        assert_eq!(agree(&[2, 2], false), Some((AgreementKind::Top1, 1, 2)));
        assert_eq!(agree(&[1, 2, 1, 2], false), Some((AgreementKind::Pixels, 2, 2)));
        assert_eq!(agree(&[1, 2, 1, 2], true), Some((AgreementKind::Pixels, 1, 2)));
        assert_eq!(agree(&[1, 1, 2, 2], false), Some((AgreementKind::Pixels, 3, 4)));
        assert_eq!(agree(&[1, 2, 2], false), None);
    }

    #[test]
    fn integers_count_as_same_or_not_and_shapes_must_match() {
        let (got, wanted) =
            (Tensor::vector(vec![1, 2, 3, 900]), Tensor::vector(vec![1_i64, 2, 3, 901]));
        assert_eq!(output("y", &got, &wanted, false).unwrap().relative_error, 0.25);
        let other = output("y", &got.reshape([2, 2]).unwrap(), &wanted, false).unwrap();
        assert_eq!(
            (other.relative_error, other.shapes),
            (f64::INFINITY, Some([vec![2, 2], vec![4]]))
        );
    }
}
