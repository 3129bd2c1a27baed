//! Taking work off a model's two ends, for nvinfer's vision kernels to do on their way.

use super::affine::Affine;
use super::deconvolution::{Axis, Deconvolution};
use super::sweep::View;
use crate::onnx::ops;
use crate::onnx::{Graph, Node};
use crate::passes::interface::describe;
use crate::passes::order::prune;
use crate::{Model, Result, Stretch};

/// How far a kernel's taps may be from those of bilinear interpolation. Caffe's filler leaves the
/// last tap off a kernel of odd size, which at a stride of 32 is 1/64.
const NEARLY_BILINEAR: f64 = 0.016;

/// What the first nodes did to the input.
#[derive(Debug)]
pub struct Shift {
    /// The factor and the offset of each of up to three channels.
    pub channels: [(f64, f64); 3],
    /// The nodes.
    pub nodes: Vec<String>,
}

/// What the last nodes did to a grid of scores.
#[derive(Debug)]
pub struct Upsampling {
    /// Its width, and then its height.
    pub axes: [Stretch; 2],
    /// The nodes.
    pub nodes: Vec<String>,
}

/// Takes away the factors and offsets that are all that reads a model's only input, a picture.
pub fn take_shift(model: &mut Model) -> Result<Option<Shift>> {
    model.raise_opset()?;
    model.edit(|proto| {
        let graph = &mut proto.graph;
        let (view, [input]) = (View::new(graph), &graph.inputs[..]) else { return Ok(None) };
        let (nodes, affine) = Affine::after(&view, &input.name);
        let channels = view.length(&input.name, 1).filter(|channels| [1, 3].contains(channels));
        let Some(&last) = nodes.last() else { return Ok(None) };
        let (input, shifted) = (input.name.clone(), graph.nodes[last].outputs[0].clone());
        let named = graph.outputs.iter().map(|output| output.name.as_str());
        if named.chain(graph.nodes.iter().flat_map(Node::captures)).any(|name| name == shifted)
            || !affine.suits(channels.unwrap_or(1))
            || affine.0.iter().any(|&(factor, _)| !(factor as f32).is_normal())
        {
            return Ok(None);
        }
        let shift =
            Shift { channels: [0, 1, 2].map(|i| affine.at(i)), nodes: labels(graph, &nodes) };
        let reads = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        reads.filter(|name| **name == shifted).for_each(|name| name.clone_from(&input));
        prune(graph);
        Ok(Some(shift))
    })
}

/// Takes away the bilinear upsampling that gives the only output, whose layout is NCHW, where the
/// best class can be found without it. The output keeps its name.
pub fn take_upsampling(model: &mut Model) -> Result<Option<Upsampling>> {
    model.raise_opset()?;
    model.edit(|proto| {
        let graph = &mut proto.graph;
        let (view, [output]) = (View::new(graph), &graph.outputs[..]) else { return Ok(None) };
        let Some((grid, axes, nodes)) = upsampling(&view, &output.name) else { return Ok(None) };
        let (name, mut small) = (output.name.clone(), describe(&view.facts, grid)?);
        let copy = Node::new("Identity", graph.nodes[nodes[0]].label(), &[grid], &[&name]);
        let upsampling = Upsampling { axes, nodes: labels(graph, &nodes) };
        graph.nodes[*nodes.last().expect("there is a first")] = copy;
        small.name = name;
        graph.value_info.retain(|value| value.name != small.name);
        graph.outputs = vec![small];
        prune(graph);
        Ok(Some(upsampling))
    })
}

fn labels(graph: &Graph, nodes: &[usize]) -> Vec<String> {
    nodes.iter().map(|&index| graph.nodes[index].label().to_owned()).collect()
}

/// The grid that `scores` is made from, how, and by which nodes.
fn upsampling<'a>(view: &View<'a>, scores: &str) -> Option<(&'a str, [Stretch; 2], Vec<usize>)> {
    // With one channel, the score is compared with a threshold, and so its size matters.
    let ranked = view.length(scores, 1).filter(|_| view.facts.get(scores).rank() == Some(4))? > 1;
    let mut nodes = vec![view.writer(scores)?];
    loop {
        let node = &view.nodes[nodes[0]];
        let (grid, [down, across]) = match node.standard_op() {
            "Resize" => (node.input(0)?, [2, 3].map(|axis| resized(view, node, axis))),
            "ConvTranspose" if ranked => {
                let layer = Deconvolution::of(view, nodes[0])?;
                let kernel = layer.separable().filter(|kernel| kernel.mixing.is_none())?;
                let is_slice = |&index: &usize| view.nodes[index].op == "Slice";
                if layer.bias.iter().flatten().any(|&bias| bias != 0.0)
                    || layer.crop.is_some_and(|crop| !nodes.contains(&crop))
                    || nodes.iter().any(|index| is_slice(index) && layer.crop != Some(*index))
                {
                    return None;
                }
                (layer.input, [0, 1].map(|axis| spread(layer.axes[axis], &kernel.taps[axis])))
            }
            op => {
                let axis = view.facts.site(node).axis(-1).ok();
                let keeps_order = ops::is_softmax(op) && axis == Some(1);
                if !(keeps_order && ranked || matches!(op, "Identity" | "Slice")) {
                    return None;
                }
                nodes.insert(0, view.writer(node.input(0)?)?);
                continue;
            }
        };
        let cropped = nodes.iter().any(|&index| view.nodes[index].op == "Slice");
        let same = |axis: usize| {
            let length = |name| view.facts.get(name).shape.as_ref()?.get(axis);
            length(grid).zip(length(scores)).is_some_and(|(a, b)| a.same(b))
        };
        let suits = same(0) && same(1) && !(cropped && node.op == "Resize");
        return suits.then_some((grid, [across?, down?], nodes));
    }
}

fn resized(view: &View, node: &Node, axis: usize) -> Option<Stretch> {
    let (cells, length) =
        (view.length(node.input(0)?, axis)?, view.length(&node.outputs[0], axis)?);
    if node.text("mode") != Some("linear") || length <= cells || node.attribute("axes").is_some() {
        return None;
    }
    let scales = view.facts.site(node).input(2).floats();
    let step = match scales.as_ref().and_then(|scales| scales.get(axis)) {
        Some(scale) => scale.recip(),
        None => cells as f64 / length as f64,
    };
    let (step, origin) = match node.text("coordinate_transformation_mode") {
        None | Some("half_pixel" | "pytorch_half_pixel") => (step, 0.5 * step - 0.5),
        Some("asymmetric") => (step, 0.0),
        Some("align_corners") => (cells.checked_sub(1)? as f64 / (length - 1) as f64, 0.0),
        Some(_) => return None,
    };
    Some(Stretch { length, step, origin })
}

/// The interpolation that a deconvolution with these taps is, up to a positive factor at each pixel.
fn spread(axis: Axis, taps: &[f32]) -> Option<Stretch> {
    let (stride, total) = (axis.stride as f64, taps.iter().copied().map(f64::from).sum::<f64>());
    let tap = |index: isize| usize::try_from(index).ok().and_then(|index| taps.get(index));
    let is_triangle = |centre: &f64| {
        (-(axis.stride as isize)..(axis.kernel + axis.stride) as isize).all(|index| {
            let wanted = (1.0 - (index as f64 - centre).abs() / stride).max(0.0);
            let found = tap(index).map_or(0.0, |&tap| f64::from(tap) * stride / total);
            (found - wanted).abs() <= NEARLY_BILINEAR
        })
    };
    let mean =
        taps.iter().enumerate().map(|(i, &tap)| i as f64 * f64::from(tap)).sum::<f64>() / total;
    let centre = Some((2.0 * mean).round() / 2.0).filter(is_triangle)?;
    let (origin, length) = ((axis.trimmed.0 as f64 - centre) / stride, axis.output()?);
    // Beyond the kernels' reach all scores are zero, and no class is best.
    let covered = origin > -1.0 && origin + (length as f64 - 1.0) / stride < axis.input? as f64;
    (covered && total > 0.0 && axis.stride > 1 && axis.trimmed.1 >= 0).then_some(Stretch {
        length,
        step: stride.recip(),
        origin,
    })
}
