//! The file beside a plan: how it was built, and its checksum.

use std::collections::{BTreeMap, BTreeSet};

use nvinfer_model::{DataType, Dim, TensorInfo};
use nvinfer_sys::Version;
use serde::{Deserialize, Serialize};

use super::{NodeCosts, Outline, RecordedOptions};
use crate::error::PlanFault;
use crate::gpu::Device;
use crate::plan::Placement;
use crate::{files, shape};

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
    pub(crate) options: RecordedOptions,
    #[serde(skip)]
    options_as_text: BTreeMap<String, String>,
    inputs: Vec<StoredTensor>,
    outputs: Vec<StoredTensor>,
    /// Whether each of those is known to have the batch as its first axis.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) batched: bool,
    /// Whether it was shown that no sample of a batch affects another, or else why that failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) independent_samples: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) samples_may_mix: Option<String>,
    /// Whether the network has an if-else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) conditional: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) placement: Vec<Placement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) rewrites: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) rewrite_records: Vec<RewriteRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) kept_in_fp32: Vec<String>,
    #[serde(default, rename = "work", skip_serializing_if = "Option::is_none")]
    pub(super) costs: Option<NodeCosts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outline: Option<Outline>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) properties: BTreeMap<String, String>,
    /// The ONNX operations of the model, which tell some detectors apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) operations: Option<BTreeSet<String>>,
}

/// One change that was made to the model so that it runs faster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewriteRecord {
    rewrite: String,
    node: String,
    absorbed: Vec<String>,
}

impl RewriteRecord {
    /// Its kind, unless that came with a later release.
    #[cfg(feature = "model")]
    pub fn rewrite(&self) -> Option<nvinfer_model::Rewrite> {
        self.rewrite.parse().ok()
    }

    /// The node that was changed or dropped.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The other nodes whose work that node now does.
    pub fn absorbed(&self) -> &[String] {
        &self.absorbed
    }
}

#[cfg(feature = "model")]
impl From<&nvinfer_model::Rewritten> for RewriteRecord {
    fn from(change: &nvinfer_model::Rewritten) -> Self {
        let (node, absorbed) = (change.node.clone(), change.absorbed.clone());
        RewriteRecord { rewrite: change.rewrite.name().to_owned(), node, absorbed }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredTensor {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    /// -1 is a dynamic extent.
    pub shape: Option<Vec<i64>>,
    /// The model's name for each dynamic axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub axes: Vec<Option<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shape_tensor: bool,
}

impl Metadata {
    #[cfg_attr(not(feature = "model"), allow(dead_code))]
    pub(crate) fn new(
        plan: &[u8],
        version: Version,
        device: Option<Device>,
        options: RecordedOptions,
        [inputs, outputs]: [Vec<StoredTensor>; 2],
    ) -> Self {
        Metadata {
            format: FORMAT,
            size: plan.len() as u64,
            sha256: files::sha256(plan),
            tensorrt: version.to_string(),
            gpu: device.map(|device| device.to_string()),
            options_as_text: options.clone().into(),
            options,
            inputs,
            outputs,
            batched: false,
            independent_samples: false,
            samples_may_mix: None,
            conditional: false,
            placement: Vec::new(),
            rewrites: Vec::new(),
            rewrite_records: Vec::new(),
            kept_in_fp32: Vec::new(),
            costs: None,
            outline: None,
            properties: BTreeMap::new(),
            operations: None,
        }
    }

    /// The same after a refit. `plan` is the new one, if one was written.
    pub(super) fn refitted(&self, plan: Option<&[u8]>, is_refittable: bool) -> Self {
        let mut new = self.clone();
        if let Some(plan) = plan {
            (new.size, new.sha256) = (plan.len() as u64, files::sha256(plan));
        }
        new.options.strip_weights = false;
        new.options.refittable &= is_refittable;
        new.outline.take_if(|_| !is_refittable);
        new.with_text()
    }

    fn with_text(self) -> Self {
        Metadata { options_as_text: self.options.clone().into(), ..self }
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
            .map(|metadata: Metadata| Some(metadata.with_text()))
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
        &self.options_as_text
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

    /// The same changes as records. A plan of release 0.1.0 has only the sentences.
    pub fn rewrite_records(&self) -> &[RewriteRecord] {
        &self.rewrite_records
    }

    /// A sentence for each node that stays in FP32 although the precision is lower, with the reason.
    pub fn kept_in_fp32(&self) -> &[String] {
        &self.kept_in_fp32
    }

    /// The properties of the model that it was built from, such as its classes' names.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    pub(crate) fn costs(&self) -> Option<&NodeCosts> {
        self.costs.as_ref()
    }

    /// Whether the builder showed that no sample of a batch affects another, so that the requests of
    /// different callers can be joined.
    pub fn has_independent_samples(&self) -> bool {
        self.independent_samples
    }

    /// Why it could not show that, if it tried.
    pub fn why_samples_may_mix(&self) -> Option<&str> {
        self.samples_may_mix.as_deref()
    }

    /// The model's name for a dynamic `axis` of `input`.
    pub fn axis_name(&self, input: &str, axis: usize) -> Option<&str> {
        self.inputs.iter().find(|it| it.name == input)?.axes.get(axis)?.as_deref()
    }

    #[cfg_attr(not(feature = "model"), allow(dead_code))]
    pub(crate) fn name_axes(&mut self, declared: &[TensorInfo]) {
        for input in &mut self.inputs {
            let dims = declared.iter().find(|it| it.name() == input.name).and_then(|it| it.shape());
            let name = |dim: &Dim| if let Dim::Dynamic(name) = dim { name.clone() } else { None };
            let names = Vec::from_iter(dims.unwrap_or_default().iter().map(name));
            if names.iter().any(Option::is_some) {
                input.axes = names;
            }
        }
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
