//! How the outputs compare. In JSON, an infinite error is `null`.

use std::fmt;

use serde::Serialize;

/// How an engine's outputs compare with the reference's. It prints as a few lines.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether every output is within the tolerance in every run.
    pub passed: bool,
    /// The most that a relative error may be.
    pub tolerance: f64,
    /// Whether the converted model on the CPU stood in for the engine.
    pub on_cpu: bool,
    /// Whether the reference was an FP32 engine, and not the CPU.
    pub against_fp32_engine: bool,
    /// Whether the inputs were made up.
    pub on_noise: bool,
    /// How many batches were run.
    pub runs: usize,
    /// The run with the largest error, counted from 0.
    pub worst_run: usize,
    /// The outputs, in the model's order.
    pub outputs: Vec<OutputReport>,
    /// A sentence for each node that stays in FP32, with the reason.
    pub kept_in_fp32: Vec<String>,
}

/// How one output compares, over all runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OutputReport {
    /// Its name.
    pub name: String,
    /// `‖engine − reference‖ / ‖reference‖` in the worst run, or for integers the share that differ.
    /// It is infinite if only one side has a NaN or an infinity somewhere.
    pub relative_error: f64,
    /// The largest difference of one element.
    pub largest_difference: f64,
    /// How often the answer is the same, if the output has the shape of scores, or holds integers.
    pub agreement: Option<Agreement>,
    /// What is odd in the engine's values.
    pub engine: Oddities,
    /// What is odd in the reference's.
    pub reference: Oddities,
    /// The engine's shape and the reference's, if they differ.
    pub shapes: Option<[Vec<usize>; 2]>,
}

/// How often two outputs give the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Agreement {
    /// What is counted.
    pub kind: AgreementKind,
    /// How many are the same.
    pub agreeing: usize,
    /// How many there are.
    pub total: usize,
}

/// What an [`Agreement`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgreementKind {
    /// Each sample's best class.
    Top1,
    /// Each pixel's best class, or in a mask of one channel its side of 0.5.
    Pixels,
    /// The elements of an integer output.
    Elements,
}

/// Values that are seldom meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Oddities {
    /// How many are NaN.
    pub nan: usize,
    /// How many are infinite.
    pub infinite: usize,
    /// Whether there was nothing but zeros in some run.
    pub all_zero: bool,
}

impl Report {
    /// The largest relative error of any output.
    pub fn error(&self) -> f64 {
        self.outputs.iter().map(|output| output.relative_error).fold(0.0, f64::max)
    }

    pub(super) fn add(&mut self, run: usize, new: OutputReport) {
        if new.relative_error > self.error() {
            self.worst_run = run;
        }
        self.passed &= new.relative_error <= self.tolerance;
        let Some(old) = self.outputs.iter_mut().find(|old| old.name == new.name) else {
            return self.outputs.push(new);
        };
        old.relative_error = old.relative_error.max(new.relative_error);
        old.largest_difference = old.largest_difference.max(new.largest_difference);
        old.agreement = old.agreement.zip(new.agreement).map(|(a, b)| Agreement {
            agreeing: a.agreeing + b.agreeing,
            total: a.total + b.total,
            ..a
        });
        old.engine.add(new.engine);
        old.reference.add(new.reference);
        old.shapes = old.shapes.take().or(new.shapes);
    }
}

impl Oddities {
    fn add(&mut self, other: Oddities) {
        self.nan += other.nan;
        self.infinite += other.infinite;
        self.all_zero |= other.all_zero;
    }

    fn write(self, f: &mut fmt::Formatter<'_>, whose: &str) -> fmt::Result {
        for (count, what) in [(self.nan, "NaN"), (self.infinite, "infinite")] {
            if count > 0 {
                write!(f, ", {count} {what}{whose}")?;
            }
        }
        if self.all_zero { write!(f, ", all zero{whose}") } else { Ok(()) }
    }
}

impl fmt::Display for OutputReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shapes {
            Some([got, wanted]) => write!(f, "{}: shape {got:?}, not {wanted:?}", self.name)?,
            None => write!(f, "{}: relative error {:.1e}", self.name, self.relative_error)?,
        }
        if let Some(Agreement { kind, agreeing, total }) = self.agreement {
            let what = match kind {
                AgreementKind::Top1 => "top-1 classes",
                AgreementKind::Pixels => "pixels",
                AgreementKind::Elements => "elements",
            };
            write!(f, ", {agreeing} of {total} {what} agree")?;
        }
        self.engine.write(f, "")?;
        self.reference.write(f, " in the reference")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject =
            if self.on_cpu { "The converted model on the CPU (no engine)" } else { "The engine" };
        let reference =
            if self.against_fp32_engine { "an FP32 engine" } else { "the CPU reference" };
        match self.runs {
            _ if self.on_noise => writeln!(f, "{subject} against {reference}, on noise:")?,
            1 => writeln!(f, "{subject} against {reference}, in 1 run:")?,
            runs => writeln!(f, "{subject} against {reference}, in {runs} runs:")?,
        }
        self.outputs.iter().try_for_each(|output| writeln!(f, "  {output}"))?;
        let verdict = if self.passed { "Passed" } else { "Failed" };
        write!(f, "{verdict}: the tolerance is {:e}", self.tolerance)
    }
}
