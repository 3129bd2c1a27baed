//! Ending a detector before its NMS.

use std::collections::{HashMap, HashSet};

use super::order::prune;
use crate::onnx::{Graph, Node, Property, ValueInfo};
use crate::suppression::{Origin, Suppression};
use crate::{Dim, Model, Result, TensorInfo};

impl Suppression {
    pub(crate) fn entries(&self) -> impl Iterator<Item = Property> {
        self.properties().map(|(key, value)| Property {
            key: key.into(),
            value: value.into(),
            ..Property::default()
        })
    }
}

impl Model {
    /// Ends Caffe's SSD, or an Ultralytics export with `nms=True`, before its non-maximum suppression
    /// (NMS), which TensorRT-RTX and 8.2 cannot build. Its settings become [properties](Self::properties),
    /// from which nvinfer's `Detector` does that step.
    ///
    /// Any other model is left as it is, and the result is then `false`.
    pub fn leave_out_nms(&mut self) -> Result<bool> {
        if !self.operations().any(|(_, operation)| operation == "NonMaxSuppression") {
            return Ok(false);
        }
        let properties = self.properties();
        if let Some(Suppression { boxes, scores, .. }) = Suppression::read(&properties) {
            // A converted model may have lost those names, and then keeps its NMS.
            return Ok(self.select_outputs(&[&boxes, &scores]).is_ok());
        } else if !properties.contains_key("task") {
            return Ok(false);
        }
        self.edit(|proto| {
            let graph = &mut proto.graph;
            let Some((head, found)) = ultralytics(graph) else { return Ok(false) };
            let (name, data_type) = (&found.boxes, graph.outputs[0].data_type());
            graph.nodes.retain(|node| !node.outputs.contains(name));
            graph.nodes.push(Node::new("Identity", name, &[&head], &[name]));
            let shape = Some(vec![Dim::Dynamic(None); 3]);
            graph.outputs[0] = ValueInfo::new(&TensorInfo::new(name, data_type, shape));
            graph.value_info.retain(|value| value.name != *name);
            prune(graph);
            proto.properties.extend(found.entries());
            Ok(true)
        })
    }
}

/// The tensor that a YOLO's head gives, and what the NMS after it does.
fn ultralytics(graph: &Graph) -> Option<(String, Suppression)> {
    let outputs =
        graph.nodes.iter().flat_map(|node| node.outputs.iter().map(move |it| (&**it, node)));
    let writers: HashMap<&str, &Node> = outputs.collect();
    let source = |node: &Node, index: usize, operation: &str| {
        writers.get(node.input(index)?).copied().filter(|it| it.standard_op() == operation)
    };
    let number = |node: &Node, index: usize| {
        let name = node.input(index)?;
        let stored = graph.weights.iter().find(|weight| weight.name == name).cloned();
        let weight = stored.or_else(|| writers.get(name)?.constant())?;
        weight.to_tensor().ok()?.to_f32().ok()?.first().copied()
    };
    let having = |operation| graph.nodes.iter().filter(move |node| node.standard_op() == operation);

    // The boxes are in strides, as (anchor - near, anchor + far) or as their (sum / 2, difference).
    let (head, origin) = having("Transpose").find_map(|node| {
        let head = source(node, 0, "Concat")?;
        source(head, 1, "Sigmoid")?;
        let boxes = source(source(head, 0, "Mul")?, 0, "Concat")?;
        let is = |first, second| source(boxes, 0, first).and(source(boxes, 1, second));
        let corners = is("Sub", "Add").map(|_| Origin::YoloCorners);
        Some((head, corners.or(is("Div", "Sub").map(|_| Origin::YoloCentres))?))
    })?;

    // Classes are kept apart by moving each box according to its class.
    let nms = having("NonMaxSuppression").next()?;
    let mut needed: HashSet<&str> = nms.input(0).into_iter().collect();
    let mut across_classes = true;
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|name| needed.contains(&**name)) {
            across_classes &= node.standard_op() != "ArgMax";
            needed.extend(node.reads());
        }
    }
    let output = graph.outputs.first()?;
    let found = Suppression {
        origin,
        boxes: output.name.clone(),
        scores: output.name.clone(),
        threshold: having("NonZero").find_map(|node| number(source(node, 0, "Greater")?, 1))?,
        overlap: number(nms, 3)?,
        across_classes,
        background: None,
        candidates: None,
        kept: output.shape().and_then(|shape| shape.get(1)?.fixed()),
    };
    Some((head.outputs.first()?.clone(), found))
}
