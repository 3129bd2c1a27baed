//! The flags for named axes, shape tensors and several optimisation profiles.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use nvinfer::{Builder, Dim, OptimizationProfile, TensorInfo};

use super::values;
use crate::failure::usage;

/// The flags for named axes, shape tensors and several optimisation profiles.
#[derive(Args)]
pub struct ProfileFlags {
    /// The lengths of a named axis, in each input that has it: sequence=1..64..256 (repeatable)
    #[arg(long, value_name = "NAME=MIN..OPT..MAX")]
    axis: Vec<NamedRange>,
    /// The values of an input that shapes are computed from: size:1x1..32x32..64x64 (repeatable)
    #[arg(long, value_name = "NAME:MIN..OPT..MAX")]
    shape_values: Vec<NamedRange>,
    /// Add a profile, with a range for each input: ids:1x1..1x64+mask:1x1..1x64 (repeatable)
    #[arg(long, value_name = "NAME:MIN..OPT..MAX+...", alias = "optimisation-profile")]
    optimization_profile: Vec<Ranges>,
}

impl ProfileFlags {
    /// Sets these options on `builder`.
    pub fn apply(&self, mut builder: Builder) -> Result<Builder> {
        check_distinct("axis", &self.axis)?;
        for NamedRange { name, cases } in &self.axis {
            let length =
                |case: &Vec<i64>| usize::try_from(<[i64; 1]>::try_from(&case[..]).ok()?[0]).ok();
            let [Some(min), Some(opt), Some(max)] = cases.each_ref().map(length) else {
                return usage(format!("--axis takes lengths, as in {name}=1..64..256"));
            };
            builder = builder.axis(name, min, opt, max);
        }
        check_distinct("shape-values", &self.shape_values)?;
        for NamedRange { name, cases: [min, opt, max] } in self.shape_values.iter().cloned() {
            builder = builder.shape_values(name, min, opt, max);
        }
        for Ranges(ranges) in &self.optimization_profile {
            check_distinct("optimization-profile", ranges)?;
            let add = |profile, range| self.add(profile, range);
            builder = builder
                .optimization_profile(ranges.iter().try_fold(OptimizationProfile::new(), add)?);
        }
        Ok(builder)
    }

    /// The range is of values if `--shape-values` names the input too.
    fn add(&self, profile: OptimizationProfile, range: &NamedRange) -> Result<OptimizationProfile> {
        let NamedRange { name, cases } = range.clone();
        if self.shape_values.iter().any(|given| given.name == name) {
            let [min, opt, max] = cases;
            return Ok(profile.shape_values(name, min, opt, max));
        }
        let shape = |case: Vec<i64>| case.into_iter().map(usize::try_from).collect();
        match cases.map(shape) {
            [Ok(min), Ok(opt), Ok(max)] => {
                let [min, opt, max]: [Vec<usize>; 3] = [min, opt, max];
                Ok(profile.shapes(name, min, opt, max))
            }
            _ => usage(format!("--optimization-profile gives {name:?} an axis of negative size")),
        }
    }

    /// Whether a profile has a range for `input`, or one of its axes has.
    pub fn cover(&self, input: &TensorInfo) -> bool {
        let has =
            |axis: &NamedRange| input.shape().unwrap_or_default().contains(&Dim::from(&*axis.name));
        self.axis.iter().any(has)
            || self
                .optimization_profile
                .iter()
                .flat_map(|it| &it.0)
                .any(|range| range.name == input.name())
    }
}

fn check_distinct(flag: &str, ranges: &[NamedRange]) -> Result<()> {
    for (index, NamedRange { name, .. }) in ranges.iter().enumerate() {
        if ranges[..index].iter().any(|earlier| earlier.name == *name) {
            return usage(format!("--{flag} names {name:?} twice"));
        }
    }
    Ok(())
}

/// `NAME:MIN..OPT..MAX`; `NAME:MIN..MAX`, which tunes for the largest; or `NAME:ONLY`.
#[derive(Clone, Debug, PartialEq)]
struct NamedRange {
    name: String,
    cases: [Vec<i64>; 3],
}

impl FromStr for NamedRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "as in x:1x3..4x3..8x3";
        let (name, range) =
            values::named(text.trim()).ok_or(format!("give a name and a range, {FORM}"))?;
        let integer =
            |part: &str| part.parse().map_err(|_| format!("{part:?} is no integer, {FORM}"));
        let cases = range.split("..").map(|case| values::numbers(case).map(integer).collect());
        let cases = match &*cases.collect::<Result<Vec<Vec<i64>>, _>>()? {
            [only] => [only; 3].map(Clone::clone),
            [min, max] => [min, max, max].map(Clone::clone),
            [min, opt, max] => [min, opt, max].map(Clone::clone),
            _ => return Err(format!("a range has at most three parts, {FORM}")),
        };
        if name.contains("..") {
            return Err("put a + between the ranges of a profile".into());
        }
        Ok(NamedRange { name: name.to_owned(), cases })
    }
}

#[derive(Clone, Debug)]
struct Ranges(Vec<NamedRange>);

impl FromStr for Ranges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(['+', ';']).map(str::parse).collect::<Result<_, _>>().map(Ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges() {
        let cases = |text: &str| text.parse::<NamedRange>().map(|range| range.cases);
        assert_eq!(cases("in:0:-1x2..3x4..5x6"), Ok([vec![-1, 2], vec![3, 4], vec![5, 6]]));
        assert_eq!(cases("a=[1, 2] .. [5, 6]"), Ok([vec![1, 2], vec![5, 6], vec![5, 6]]));
        assert_eq!(cases("a:7"), Ok([vec![7], vec![7], vec![7]]));
        for text in ["1..2", "a:", "a:1..", "a:1...2", "a:1..2..3..4", "a:1..2,b:1..2", "a:1.5"] {
            assert!(cases(text).is_err(), "{text}");
        }
        let Ranges(both) = "a:1..2 + 'b:0':3".parse().unwrap();
        assert_eq!([&both[0].name, &both[1].name], ["a", "b:0"]);
    }
}
