//! The file beside a plan: how it was built, and its checksum.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outline, Work};
use crate::{DataType, Device, Placement, PlanFault, TensorInfo, Version, files, shape};

/// The version of the file's format. Fields may be added within it; readers skip unknown ones.
const FORMAT: u32 = 1;

/// How a plan was built. It serialises as the JSON file that is saved beside the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    #[serde(rename = "nvinfer_plan")]
    format: u32,
    size: u64,
    sha256: String,
    tensorrt: String,
    gpu: Option<String>,
    options: BTreeMap<String, String>,
    inputs: Vec<StoredTensor>,
    outputs: Vec<StoredTensor>,
    /// Whether each of those is known to have the batch as its first axis.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) batched: bool,
    /// Whether the network has an if-else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) conditional: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) placement: Vec<Placement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) rewrites: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) kept_in_fp32: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) work: Option<Work>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outline: Option<Outline>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredTensor {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    /// -1 is a dynamic extent.
    pub shape: Option<Vec<i64>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shape_tensor: bool,
}

impl Metadata {
    #[cfg_attr(not(feature = "model"), allow(dead_code))]
    pub(crate) fn new(
        plan: &[u8],
        version: Version,
        device: Option<Device>,
        options: BTreeMap<String, String>,
        [inputs, outputs]: [Vec<StoredTensor>; 2],
    ) -> Self {
        Metadata {
            format: FORMAT,
            size: plan.len() as u64,
            sha256: files::sha256(plan),
            tensorrt: version.to_string(),
            gpu: device.map(|device| device.to_string()),
            options,
            inputs,
            outputs,
            batched: false,
            conditional: false,
            placement: Vec::new(),
            rewrites: Vec::new(),
            kept_in_fp32: Vec::new(),
            work: None,
            outline: None,
        }
    }

    /// The same after a refit. `plan` is the new one, if one was written.
    pub(super) fn refitted(&self, plan: Option<&[u8]>, is_refittable: bool) -> Self {
        let mut new = self.clone();
        if let Some(plan) = plan {
            (new.size, new.sha256) = (plan.len() as u64, files::sha256(plan));
        }
        new.options.remove("strip_weights");
        if !is_refittable {
            new.options.remove("refittable");
            new.outline = None;
        }
        new
    }

    /// `None` if the file is another program's, as one of labels with the same name would be.
    pub(super) fn parse(json: &[u8]) -> Result<Option<Self>, PlanFault> {
        let unreadable = |reason: String| Err(PlanFault::Metadata { reason });
        let text = String::from_utf8_lossy(json);
        // By its text, so that a file of ours is known even when it is cut short.
        if !text.contains("\"nvinfer_plan\"") {
            return Ok(None);
        }
        // An editor on Windows may have added a byte-order mark.
        let parsed = serde_json::from_str::<serde_json::Value>(text.trim_start_matches('\u{feff}'));
        if let Some(format) = parsed.as_ref().ok().and_then(|value| value["nvinfer_plan"].as_u64())
            && format > FORMAT.into()
        {
            return unreadable(format!(
                "it has format {format}, from a newer nvinfer; this one reads {FORMAT}"
            ));
        }
        parsed
            .and_then(serde_json::from_value)
            .map(Some)
            .or_else(|error| unreadable(error.to_string()))
    }

    pub(super) fn is_shape_tensor(&self, name: &str) -> bool {
        self.inputs.iter().any(|it| it.shape_tensor && it.name == name)
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings and numbers always serialise") + "\n"
    }

    pub(super) fn check(&self, plan: &[u8]) -> Result<(), PlanFault> {
        match plan.len() as u64 {
            found if found < self.size => Err(PlanFault::Truncated { found, expected: self.size }),
            _ if files::sha256(plan) != self.sha256 => Err(PlanFault::Damaged),
            _ => Ok(()),
        }
    }

    /// The TensorRT that built the plan.
    pub fn tensorrt(&self) -> Option<Version> {
        self.tensorrt.parse().ok()
    }

    /// The GPU that it was built on, if one was used.
    pub fn gpu(&self) -> Option<&str> {
        self.gpu.as_deref()
    }

    /// The builder's options, by the names of the methods that set them.
    pub fn options(&self) -> &BTreeMap<String, String> {
        &self.options
    }

    /// For a plan that was built for a DLA, each layer of the network and what it was given to.
    /// For other plans this is empty.
    ///
    /// It is the builder's answer for each layer alone. With GPU fallback, TensorRT may still move a
    /// run of layers that is too large for the DLA, and logs a warning when it does.
    pub fn placement(&self) -> &[Placement] {
        &self.placement
    }

    /// A sentence for each change that was made to the model so that it runs faster.
    pub fn rewrites(&self) -> &[String] {
        &self.rewrites
    }

    /// A sentence for each node that stays in FP32 although the precision is lower, with the reason.
    pub fn kept_in_fp32(&self) -> &[String] {
        &self.kept_in_fp32
    }

    pub(crate) fn work(&self) -> Option<&Work> {
        self.work.as_ref()
    }

    pub(super) fn dla_core(&self) -> Option<usize> {
        self.options.get("dla core")?.parse().ok()
    }

    /// The network's inputs.
    pub fn inputs(&self) -> Vec<TensorInfo> {
        self.inputs.iter().map(StoredTensor::info).collect()
    }

    /// The network's outputs.
    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.outputs.iter().map(StoredTensor::info).collect()
    }
}

impl StoredTensor {
    fn info(&self) -> TensorInfo {
        let shape =
            self.shape.as_ref().map(|shape| shape.iter().copied().map(shape::dim).collect());
        TensorInfo::new(&self.name, self.data_type.parse().unwrap_or(DataType::Other), shape)
    }
}
