//! The nodes that TensorRT was given, which let a profile of the plan name its layers' sources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeCosts {
    /// The inputs' shapes, for which the nodes were counted.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// Left out where the builder chose the weights' types.
    pub weight_bytes: Option<u64>,
    pub nodes: Vec<Node>,
}

/// See `nvinfer_model::cost::NodeCost`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub name: String,
    pub sources: Vec<String>,
    pub operation: String,
    pub bias: bool,
    pub flops: Option<u64>,
    pub parameters: u64,
    pub reads: Option<u64>,
    pub writes: Option<u64>,
}

impl NodeCosts {
    /// What to multiply the counts by for a run at `shapes`. `None` unless only the batch differs.
    pub fn scale(&self, shapes: &BTreeMap<String, Vec<usize>>) -> Option<f64> {
        let mut scale = 1.0;
        for (name, shape) in shapes {
            let counted = self.shapes.get(name)?;
            if counted != shape {
                let ((&from, rest), (&to, same)) = (counted.split_first()?, shape.split_first()?);
                scale = (rest == same && from > 0).then(|| to as f64 / from as f64)?;
            }
        }
        Some(scale)
    }
}
