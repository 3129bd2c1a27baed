//! The shapes, and the values of shape tensors, that a network is built for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;

use nvinfer_model::TensorInfo;
use nvinfer_sys::portable::{self, SELECTORS};
use nvinfer_sys::{Dims64, IOptimizationProfile};

use super::compile::BuildNetwork;
use super::options::Options;
use crate::error::{Result, invalid};
use crate::plan::StoredTensor;
use crate::shape::{OptimizationProfile, ShapeRange, ValueRange};
use crate::trt::accepted;

/// The ranges that a builder was given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shapes {
    /// For each profile that does not name the input itself.
    pub common: OptimizationProfile,
    pub profiles: Vec<OptimizationProfile>,
    /// By the names of axes, until `Builder::resolved` has turned them into the common ranges.
    pub axes: BTreeMap<String, [usize; 3]>,
}

impl Shapes {
    /// Each profile of the engine, with the common ranges. There is at least one.
    pub fn each(&self) -> Vec<OptimizationProfile> {
        let completed = |own: &OptimizationProfile| {
            let mut profile = self.common.clone();
            profile.shapes.extend(own.shapes.clone());
            profile.values.extend(own.values.clone());
            profile
        };
        match &*self.profiles {
            [] => vec![self.common.clone()],
            several => several.iter().map(completed).collect(),
        }
    }

    /// The profile that calibration and checks use.
    pub fn first(&self) -> OptimizationProfile {
        self.each().swap_remove(0)
    }

    /// The inputs that have values.
    pub fn shape_tensors(&self) -> BTreeSet<&str> {
        self.given().flat_map(|profile| profile.values.keys()).map(String::as_str).collect()
    }

    fn given(&self) -> impl Iterator<Item = &OptimizationProfile> {
        self.profiles.iter().chain([&self.common])
    }

    pub fn is_empty(&self) -> bool {
        self.each() == [OptimizationProfile::new()]
    }

    /// Forgets the inputs that a part of a model lacks.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        for profile in self.profiles.iter_mut().chain([&mut self.common]) {
            profile.shapes.retain(|name, _| keep(name));
            profile.values.retain(|name, _| keep(name));
        }
    }

    /// Refuses a range for anything but the inputs `names` of `owner`.
    pub fn check_names(&self, owner: &str, names: &[impl AsRef<str>]) -> Result<()> {
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        let shapes = self.given().flat_map(|profile| profile.shapes.keys());
        let mut given = (shapes.map(|name| ("shapes", name.as_str())))
            .chain(self.shape_tensors().into_iter().map(|name| ("shape_values", name)));
        match given.find(|(_, name)| !names.contains(name)) {
            Some((option, name)) => {
                invalid(option, format!("the {owner} has no input {name:?}; it has {names:?}"))
            }
            None => Ok(()),
        }
    }

    /// Refuses ranges that suit no model.
    pub fn check(&self, max_batch_size: Option<usize>) -> Result<()> {
        let profiles = self.each();
        for (name, range) in profiles.iter().flat_map(|profile| &profile.shapes) {
            let ShapeRange { min, opt, max } = range;
            if !range.contains(opt) {
                let rule = "must have one rank, and not shrink on any axis";
                let reason = format!("min {min:?}, opt {opt:?} and max {max:?} of {name:?} {rule}");
                return invalid("shapes", reason);
            }
            let Some(batch) = max_batch_size else { continue };
            let most = |profile: &OptimizationProfile| {
                profile.shapes.get(name).map_or(Some(batch), |range| range.max.first().copied())
            };
            let largest = profiles.iter().map(most).max().flatten();
            if largest != Some(batch) && largest == max.first().copied() {
                let reason = format!("max {max:?} of {name:?} contradicts max_batch_size {batch}");
                return invalid("shapes", reason);
            }
        }
        for (name, range) in profiles.iter().flat_map(|profile| &profile.values) {
            let ValueRange { min, opt, max } = range;
            if !range.contains(opt) {
                let rule = "must have one length, and not fall in any element";
                let reason = format!("min {min:?}, opt {opt:?} and max {max:?} of {name:?} {rule}");
                return invalid("shape_values", reason);
            }
        }
        Ok(())
    }

    /// Entries for [`Options::record`].
    pub fn describe(&self) -> Vec<(String, String)> {
        let profiles = self.each();
        let several = profiles.len() > 1;
        let mut entries = Vec::new();
        for (index, profile) in profiles.iter().enumerate() {
            let prefix = if several { format!("profile {index} ") } else { String::new() };
            entries.extend(profile.shapes.iter().map(|(name, ShapeRange { min, opt, max })| {
                (format!("{prefix}shapes {name}"), format!("{min:?} {opt:?} {max:?}"))
            }));
            entries.extend(profile.values.iter().map(|(name, ValueRange { min, opt, max })| {
                (format!("{prefix}shape_values {name}"), format!("{min:?} {opt:?} {max:?}"))
            }));
        }
        entries
    }
}

/// The first profile's range for an input whose extents are `declared`, with -1 where dynamic.
pub(crate) fn range(name: &str, declared: &[i64], options: &Options) -> Result<ShapeRange> {
    range_in(&options.shapes.first(), name, declared, options)
}

fn extents(input: &TensorInfo) -> Option<Vec<i64>> {
    Some(input.shape()?.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i64)).collect())
}

/// The same for a model's input, if it has one.
pub(crate) fn of_input(input: &TensorInfo, options: &Options) -> Option<ShapeRange> {
    of_input_in(&options.shapes.first(), input, options)
}

pub(super) fn of_input_in(
    profile: &OptimizationProfile,
    input: &TensorInfo,
    options: &Options,
) -> Option<ShapeRange> {
    range_in(profile, input.name(), &extents(input)?, options).ok()
}

/// For each axis of a model's input, the length that all profiles hold it at, if they do.
pub(crate) fn steady_lengths(input: &TensorInfo, options: &Options) -> Vec<Option<usize>> {
    let (declared, profiles) = (extents(input).unwrap_or_default(), options.shapes.each());
    let ranges = profiles.iter().map(|profile| range_in(profile, input.name(), &declared, options));
    let Ok(ranges) = ranges.collect::<Result<Vec<_>>>() else { return Vec::new() };
    let steady = |axis: usize| {
        let mut ends = ranges.iter().flat_map(|range| [range.min[axis], range.max[axis]]);
        ends.next().filter(|&first| ends.all(|length| length == first))
    };
    (0..declared.len()).map(steady).collect()
}

fn range_in(
    given: &OptimizationProfile,
    name: &str,
    declared: &[i64],
    options: &Options,
) -> Result<ShapeRange> {
    if let Some(range) = given.shapes.get(name) {
        let agrees = |shape: &[usize]| {
            let mut axes = declared.iter().zip(shape);
            shape.len() == declared.len()
                && axes.all(|(&fixed, &given)| fixed < 0 || fixed as usize == given)
        };
        if !agrees(&range.min) || !agrees(&range.max) {
            return invalid(
                "shapes",
                format!("{name:?} is {declared:?} in the model, which cannot be {range}"),
            );
        }
        return Ok(range.clone());
    }
    if let Some(axis) = declared.iter().skip(1).position(|&extent| extent < 0) {
        let reason = format!(
            "{name:?} is {declared:?} in the model, so give the sizes that axis {} may have",
            axis + 1
        );
        return invalid("shapes", reason);
    }
    let with_batch =
        |batch| declared.iter().map(|&extent| usize::try_from(extent).unwrap_or(batch)).collect();
    let most = options.max_batch_size.unwrap_or(1);
    Ok(ShapeRange { min: with_batch(1), opt: with_batch(most), max: with_batch(most) })
}

/// The profiles that TensorRT is to be given for these inputs: none if nothing varies.
pub(crate) fn profiles(
    inputs: &[StoredTensor],
    options: &Options,
) -> Result<Vec<OptimizationProfile>> {
    let given = options.shapes.each();
    let several = given.len() > 1;
    let mut profiles = Vec::new();
    for (index, given) in given.iter().enumerate() {
        profiles.push(completed(given, inputs, options).map_err(|mut error| {
            if let (crate::error::Error::InvalidOption { reason, .. }, true) = (&mut error, several)
            {
                *reason = format!("in profile {index}, {reason}");
            }
            error
        })?);
    }
    match profiles[0] == OptimizationProfile::new() {
        true if several => invalid("optimization_profile", "no input of the network varies"),
        true => Ok(Vec::new()),
        false => Ok(profiles),
    }
}

fn completed(
    given: &OptimizationProfile,
    inputs: &[StoredTensor],
    options: &Options,
) -> Result<OptimizationProfile> {
    let mut profile = OptimizationProfile::new();
    for input @ StoredTensor { name, .. } in inputs {
        let declared = input.shape.as_deref().unwrap_or_default();
        let range = range_in(given, name, declared, options)?;
        if options.dla.is_some() && range.min != range.max {
            // TensorRT would leave the whole network on the GPU.
            return invalid(
                "dla",
                format!("a DLA needs one fixed shape for {name:?}, not {range}"),
            );
        }
        if declared.contains(&-1) {
            profile.shapes.insert(name.clone(), range);
        }
        if let Some(values) = values(given, input)? {
            profile.values.insert(name.clone(), values.clone());
        }
    }
    Ok(profile)
}

fn values<'a>(
    given: &'a OptimizationProfile,
    input: &StoredTensor,
) -> Result<Option<&'a ValueRange>> {
    let (name, declared) = (&input.name, input.shape.as_deref().unwrap_or_default());
    let reason = match (given.values.get(name), input.shape_tensor) {
        (None, false) => return Ok(None),
        (Some(_), false) => format!("no shape is computed from the values of {name:?}"),
        (_, true) if declared.contains(&-1) => {
            format!("shapes are computed from {name:?}, so its own shape cannot be {declared:?}")
        }
        (None, true) => {
            format!("shapes are computed from {name:?}, so give the values it may hold")
        }
        (Some(range), true) if range.opt.len() as i64 != declared.iter().product::<i64>() => {
            format!("{name:?} is {declared:?} in the model, which cannot hold {:?}", range.opt)
        }
        (range, true) => return Ok(range),
    };
    invalid("shape_values", reason)
}

/// `profile` as TensorRT's object, which the builder of `network` owns.
pub(crate) fn create(
    network: &BuildNetwork,
    profile: &OptimizationProfile,
) -> Result<*mut IOptimizationProfile> {
    let trt = network.trt.sys();
    // SAFETY: the builder is live.
    let created = unsafe { trt.IBuilder_createOptimizationProfile(network.builder())? };
    accepted(!created.is_null())?;
    let c_string = |name: &str| CString::new(name).expect("it came from a C string");
    for (name, ShapeRange { min, opt, max }) in &profile.shapes {
        for (selector, shape) in SELECTORS.into_iter().zip([min, opt, max]) {
            let Some(dims) = Dims64::new(shape.iter().copied()) else {
                return invalid("shapes", format!("{shape:?} is too large"));
            };
            let (name, selector) = (c_string(name), trt.value(selector)?);
            // SAFETY: the profile is live, and copies the name.
            accepted(unsafe {
                trt.IOptimizationProfile_setDimensions(created, name.as_ptr(), selector, &dims)?
            })?;
        }
    }
    for (name, ValueRange { min, opt, max }) in &profile.values {
        for (selector, values) in SELECTORS.into_iter().zip([min, opt, max]) {
            let (name, selector) = (c_string(name), trt.value(selector)?);
            // SAFETY: the profile is live.
            unsafe { portable::set_shape_values(trt, created, &name, selector, values)? };
        }
    }
    Ok(created)
}
