//! The plugins of TensorFlow's SSDs, up to the NMS itself, which a detector does.

use super::{Step, join, reshape};
use crate::suppression::{Origin, Suppression};
use crate::uff::array::Array;
use crate::uff::custom::Node;
use crate::uff::emit::{Emitter, Flow, Operand};
use crate::uff::size::{self, Size};
use crate::uff::{Checked, Fault, ensure};
use crate::{DataType, Tensor};

pub(in crate::uff) const NMS: &str = "_NMS_TRT";

/// A plugin's field, or its default.
fn field<T>(value: Result<Option<T>, Fault>, default: T) -> Checked<T> {
    Ok(value.map_err(|fault| fault.to_string())?.unwrap_or(default))
}

fn list<T>(values: Result<Vec<T>, Fault>, name: &str) -> Checked<Vec<T>> {
    let values = values.map_err(|fault| fault.to_string())?;
    ensure!(!values.is_empty(), "it has no field `{name}`");
    Ok(values)
}

/// Gives `[N, length, 1, 1]`, as the plugin does.
pub(super) fn flatten_concat(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let mut parts = Vec::new();
    for part in &step.operands {
        let shape = part.shape();
        let (&rows, sample) = shape.split_first().ok_or("an input is a scalar")?;
        let flat = [rows, size::product(sample)?, Size::ONE, Size::ONE];
        parts.push(out.aside("Reshape", |out| reshape::reshape(out, part, &flat))?);
    }
    ensure!(!parts.is_empty(), "it has no inputs");
    join::concat(out, &parts, 1)
}

/// Gives `[1, 2, 4 * anchors, 1]`: the corners of each anchor, and then the variances of each.
pub(super) fn grid_anchor(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let node = Node::new(step.node, &[], out);
    let (least, most) = (field(node.float("minSize"), 0.2)?, field(node.float("maxSize"), 0.95)?);
    let ratios = list(node.floats("aspectRatios"), "aspectRatios")?;
    let grids = list(node.ints("featureMapShapes"), "featureMapShapes")?;
    let variances = list(node.floats("variance"), "variance")?;
    let layers = field(node.int("numLayers"), 6)?;
    ensure!(variances.len() == 4, "its `variance` must have four values");
    ensure!(ratios.len() >= 3, "it needs at least three `aspectRatios`");
    ensure!(
        layers > 1 && grids.len() as i64 == layers && grids.iter().all(|&side| side > 0),
        "its `featureMapShapes` are not one side for each of several layers"
    );
    let scale = |layer: usize| match layer < grids.len() {
        true => least + (most - least) * layer as f32 / (grids.len() - 1) as f32,
        false => 1.0,
    };
    let mut corners = Vec::new();
    for (layer, &side) in grids.iter().enumerate() {
        let scaled = ratios.iter().map(|&ratio| (scale(layer), ratio));
        let boxes: Vec<(f32, f32)> = match layer {
            0 => [(0.1, ratios[0])].into_iter().chain(scaled.take(3).skip(1)).collect(),
            _ => scaled.chain([((scale(layer) * scale(layer + 1)).sqrt(), 1.0)]).collect(),
        };
        let side = side as usize;
        out.budget.spend(&[2, side, side, boxes.len(), 4], DataType::F32)?;
        for cell in 0..side * side {
            let [x, y] = [cell % side, cell / side].map(|index| (index as f32 + 0.5) / side as f32);
            for &(scale, ratio) in &boxes {
                let (across, down) = (scale * ratio.sqrt() / 2.0, scale / ratio.sqrt() / 2.0);
                corners.extend([x - across, y - down, x + across, y + down]);
            }
        }
    }
    let length = corners.len();
    let values = corners.into_iter().chain(variances.into_iter().cycle().take(length));
    Ok(Operand::Constant(Array::new(DataType::F32, &[1, 2, length, 1], values.collect())))
}

/// Makes `NAME/boxes` an output, and gives the scores, which become the output `NAME/scores`.
pub(super) fn nms(out: &mut Emitter, step: &mut Step) -> Checked<Operand> {
    let (inputs, name) = (step.inputs::<3>()?, &step.node.id);
    let node = Node::new(step.node, &[], out);
    let order = list(node.ints("inputOrder"), "inputOrder")?;
    let placed = order.iter().map(|&at| inputs.get(usize::try_from(at).ok()?));
    let Some([offsets, scores, anchors]) =
        placed.collect::<Option<Vec<_>>>().and_then(|all| <[_; 3]>::try_from(all).ok())
    else {
        return Err(format!("its `inputOrder` {order:?} does not place three inputs"));
    };
    let supported = [
        ("shareLocation", 1),
        ("isNormalized", 1),
        ("varianceEncodedInTarget", 0),
        ("codeType", 3),
    ];
    for (key, only) in supported {
        ensure!(field(node.int(key), only)? == only, "its `{key}` must be {only}");
    }
    let count = |key: &str| field(node.int(key), -1).map(|count| usize::try_from(count).ok());
    let classes =
        count("numClasses")?.filter(|&classes| classes > 0).ok_or("it has no `numClasses`")?;
    let needs_sigmoid = field(node.bool("confSigmoid"), false)?;
    let found = Suppression {
        origin: Origin::Uff,
        boxes: format!("{name}/boxes"),
        scores: format!("{name}/scores"),
        threshold: field(node.float("confidenceThreshold"), 0.0)?,
        overlap: field(node.float("nmsThreshold"), 0.6)?,
        across_classes: false,
        background: count("backgroundLabelId")?,
        candidates: count("topK")?,
        kept: count("keepTopK")?,
    };

    let anchors = anchors.constant().ok_or("its anchors must be constant")?.floats()?;
    let (corners, variances) = anchors.split_at(anchors.len() / 2);
    let priors = corners.len() / 4;
    let mut table = |operand: &Operand, width: usize| {
        let rows = *operand.shape().first().ok_or("an input is a scalar")?;
        let shape = [rows, Size::of(priors), Size::of(width)];
        let fits =
            anchors.len() % 8 == 0 && size::product(&shape) == size::product(&operand.shape());
        ensure!(fits, "{} does not fit {priors} anchors", size::show(&operand.shape()));
        let table = out.aside("Reshape", |out| reshape::reshape(out, operand, &shape))?;
        Ok((out.place(&table, &[0, 1, 2], DataType::F32)?, shape))
    };
    let ((offsets, box_shape), (scores, score_shape)) =
        (table(offsets, 4)?, table(scores, classes)?);

    // An index is 4 * prior + (left, top, right or bottom), and the offsets are y, x, height, width.
    let extent = |index: usize| corners[index | 2] - corners[index & !2];
    let graph = &mut out.graph;
    let constants: [&dyn Fn(usize) -> f32; 4] = [
        &|index| variances[index & !2] * extent(index),
        &|index| corners[index & !2] + extent(index) / 2.0,
        &|index| variances[index | 2],
        &|index| [-0.5, 0.5][index % 4 / 2] * extent(index),
    ];
    let [steps, centres, rates, reaches] = constants.map(|at| {
        let values = Tensor::new([1, priors, 4], (0..4 * priors).map(at).collect());
        graph.constant(&format!("{name}/table"), values.expect("it has this many values"))
    });
    let [shifts, growths] = [[1, 0, 1, 0], [3, 2, 3, 2]].map(|columns| {
        let columns = graph.ints(&columns);
        graph.node("Gather", [offsets, columns]).attribute("axis", 2_i64).add()
    });
    let shifts = graph.op("Mul", [shifts, steps]);
    let centres = graph.op("Add", [shifts, centres]);
    let growths = graph.op("Mul", [growths, rates]);
    let growths = graph.op("Exp", [growths]);
    let reaches = graph.op("Mul", [growths, reaches]);
    let boxes = graph.op("Add", [centres, reaches]);
    graph.declare(boxes, DataType::F32, box_shape.map(Size::dim));
    graph.output(&found.boxes, boxes);
    graph.properties.extend(found.entries());
    let scores = graph.op(if needs_sigmoid { "Sigmoid" } else { "Identity" }, [scores]);
    Flow::new(scores, DataType::F32, score_shape.into(), size::identity(3)).map(Operand::Computed)
}
