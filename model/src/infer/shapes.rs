//! The shapes that computing operations give.

use super::{Gap, Num, Rule, Shape, Site, einsum, known, layout};
use crate::info::show_shape;
use crate::onnx::ops;

/// The shapes of a node's first outputs.
pub(super) fn infer(site: Site) -> Rule<Vec<Shape>> {
    let node = site.node;
    let shape = match node.standard_op() {
        "Dropout" => return Ok(vec![site.shape(0)?.to_vec(); 2]),
        "DynamicQuantizeLinear" => return Ok(vec![site.shape(0)?.to_vec(), vec![], vec![]]),
        op if ops::is_unary(op) || ops::is_normalization(op) => site.shape(0)?.to_vec(),
        "CastLike" | "CumSum" | "DequantizeLinear" | "EyeLike" | "QuantizeLinear"
        | "RandomNormalLike" | "RandomUniformLike" | "ReverseSequence" | "RotaryEmbedding"
        | "Scatter" | "ScatterElements" | "ScatterND" | "Trilu" => site.shape(0)?.to_vec(),
        // Before opset 7, the second input is stretched over the first by rules of its own.
        op if op == "PRelu" || node.int("broadcast") == Some(1) && op != "Gemm" => {
            site.shape(0)?.to_vec()
        }
        op if ops::is_broadcast(op) => {
            (0..node.inputs.len()).try_fold(Vec::new(), |all, i| broadcast(&all, site.shape(i)?))?
        }
        op if ops::is_reduction(op) => reduce(site, &site.axes(1)?)?,
        "ArgMax" | "ArgMin" => reduce(site, &[site.axis(0)?])?,
        "Conv" | "ConvInteger" => convolution(site, 1)?,
        "QLinearConv" => convolution(site, 3)?,
        "ConvTranspose" => transposed_convolution(site)?,
        op if ops::is_pooling(op) => return Ok(vec![pooling(site)?; 2]),
        "Gemm" => gemm(site)?,
        "MatMul" | "MatMulInteger" => matrix_product(site.shape(0)?, site.shape(1)?)?,
        "QLinearMatMul" => matrix_product(site.shape(0)?, site.shape(3)?)?,
        "Einsum" => einsum::infer(site)?,
        "Attention" => attention(site)?,
        "RoiAlign" => {
            let size = |name| Num::from(node.int(name).unwrap_or(1));
            let (boxes, channels) = known(site.shape(1)?.first().zip(site.shape(0)?.get(1)))?;
            vec![boxes.clone(), channels.clone(), size("output_height"), size("output_width")]
        }
        "DeformConv" => convolution(site, 1)?,
        "Resize" | "Upsample" => resize(site)?,
        "TopK" => {
            let k = || site.input(1).values.as_ref()?.first().cloned();
            let mut shape = site.shape(0)?.to_vec();
            shape[site.axis(-1)?] = node.int("k").map(Num::from).or_else(k).unwrap_or(Num::Unknown);
            return Ok(vec![shape; 2]);
        }
        "GridSample" => match (site.shape(0)?, site.shape(1)?) {
            ([n, c, ..], [_, grid @ .., _]) => [&[n.clone(), c.clone()], grid].concat(),
            _ => return Err(Gap::Unknown),
        },
        "LSTM" | "GRU" | "RNN" => return recurrent(site),
        "NonMaxSuppression" => vec![Num::Unknown, 3.into()],
        "NonZero" => vec![(site.shape(0)?.len() as i64).into(), Num::Unknown],
        "Split" => return layout::split(site),
        _ => layout::infer(site)?,
    };
    Ok(vec![shape])
}

pub(super) fn mismatch(verb: &str, a: &[Num], b: &[Num]) -> Gap {
    Gap::Conflict(format!("cannot {verb} {} and {}", show_shape(a), show_shape(b)))
}

pub(super) fn broadcast(a: &[Num], b: &[Num]) -> Rule<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (x, y) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if y.is(1) || x.same(y) {
            continue;
        } else if !x.is(1) && x.differs(y) {
            return Err(mismatch("broadcast", a, b));
        } else if x.is(1) || y.int().is_some() {
            *x = y.clone();
        } else if x.int().is_none() {
            // Either may turn out to be 1.
            *x = Num::Unknown;
        }
    }
    Ok(shape)
}

fn reduce(site: Site, axes: &[usize]) -> Rule<Shape> {
    let kept = (site.node.int("keepdims") != Some(0)).then(|| Num::from(1));
    let dim = |(axis, dim): (usize, &Num)| {
        if axes.contains(&axis) { kept.clone() } else { Some(dim.clone()) }
    };
    Ok(site.shape(0)?.iter().enumerate().filter_map(dim).collect())
}

/// How a window moves along one axis. The numbers are wide enough that nothing overflows.
struct Slide {
    stride: i128,
    extent: i128,
    before: i128,
    after: i128,
    same: bool,
}

impl Slide {
    fn new(site: Site, kernel: &[Num], axis: usize) -> Option<Self> {
        let get = |name, index: usize, default| match site.node.ints(name) {
            Some(list) => i32::try_from(*list.get(index)?).ok().map(i128::from),
            None => Some(default),
        };
        Some(Self {
            stride: get("strides", axis, 1).filter(|&stride| stride > 0)?,
            extent: (i128::from(kernel.get(axis)?.int()?) - 1) * get("dilations", axis, 1)? + 1,
            before: get("pads", axis, 0)?,
            after: get("pads", axis + kernel.len(), 0)?,
            same: site.node.has_same_padding(),
        })
    }
}

fn windows(site: Site, channels: &Num, kernel: &[Num]) -> Rule<Shape> {
    let input = site.shape(0)?;
    if input.len() != kernel.len() + 2 {
        return Err(mismatch("match the axes of input and kernel", input, kernel));
    }
    let mut shape = vec![input[0].clone(), channels.clone()];
    for (axis, dim) in input[2..].iter().enumerate() {
        let Slide { stride, extent, before, after, same } = known(Slide::new(site, kernel, axis))?;
        let growth = if same { -1 } else { before + after - extent };
        let Some(length) = dim.int().map(i128::from) else {
            shape.push(if stride == 1 && growth == -1 { dim.clone() } else { Num::Unknown });
            continue;
        };
        let mut count = (length + growth).div_euclid(stride) + 1;
        // Rounding up adds a window, unless it would start in the padding.
        let partial = (length + growth) % stride != 0 && count * stride < length + before;
        count += i128::from(!same && partial && site.node.int("ceil_mode") == Some(1));
        if count < 1 {
            return Err(Gap::Conflict(format!("has a window wider than {}", show_shape(input))));
        }
        shape.push(i64::try_from(count).ok().into());
    }
    Ok(shape)
}

fn convolution(site: Site, weight: usize) -> Rule<Shape> {
    let (input, weight) = (site.shape(0)?, site.shape(weight)?);
    let groups = Num::from(site.node.int("group").unwrap_or(1));
    match (input, weight) {
        ([_, channels, ..], [outputs, each, kernel @ ..])
            if !channels.differs(&each.times(&groups)) =>
        {
            windows(site, outputs, kernel)
        }
        _ => Err(mismatch("convolve", input, weight)),
    }
}

fn pooling(site: Site) -> Rule<Shape> {
    let [batch, channels, rest @ ..] = site.shape(0)? else { return Err(Gap::Unknown) };
    if site.node.op.starts_with("Global") {
        return Ok([vec![batch.clone(), channels.clone()], vec![1.into(); rest.len()]].concat());
    }
    let kernel: Shape = known(site.node.ints("kernel_shape"))?.iter().map(|&k| k.into()).collect();
    windows(site, channels, &kernel)
}

fn transposed_convolution(site: Site) -> Rule<Shape> {
    let (node, input, weight) = (site.node, site.shape(0)?, site.shape(1)?);
    let ([batch, channels, dims @ ..], [inputs, each, kernel @ ..]) = (input, weight) else {
        return Err(Gap::Unknown);
    };
    if channels.differs(inputs) || dims.len() != kernel.len() {
        return Err(mismatch("convolve", input, weight));
    }
    let length = |(axis, dim): (usize, &Num)| {
        if let Some(given) = node.ints("output_shape") {
            return given.iter().rev().nth(dims.len() - 1 - axis).copied();
        }
        let (slide, length) = (Slide::new(site, kernel, axis)?, i128::from(dim.int()?));
        let extra = node.ints("output_padding").and_then(|list| list.get(axis)).unwrap_or(&0);
        let edge = slide.extent + i128::from(*extra) - slide.before - slide.after;
        i64::try_from((length - 1) * slide.stride + if slide.same { slide.stride } else { edge })
            .ok()
    };
    let outputs = each.times(&node.int("group").unwrap_or(1).into());
    let lengths = dims.iter().enumerate().map(length).map(Num::from);
    Ok([batch.clone(), outputs].into_iter().chain(lengths).collect())
}

fn gemm(site: Site) -> Rule<Shape> {
    let operand = |index, flag| {
        let mut shape = site.shape(index)?.to_vec();
        if site.node.int(flag).unwrap_or(0) != 0 {
            shape.reverse();
        }
        known((shape.len() == 2).then_some(shape))
    };
    matrix_product(&operand(0, "transA")?, &operand(1, "transB")?)
}

fn matrix_product(a: &[Num], b: &[Num]) -> Rule<Shape> {
    let (a_stack, a_matrix) = a.split_at(a.len().saturating_sub(2));
    let (b_stack, b_matrix) = b.split_at(b.len().saturating_sub(2));
    match (a_matrix, b_matrix) {
        ([rows @ .., inner], [other, columns @ ..]) if !inner.differs(other) => {
            Ok([&broadcast(a_stack, b_stack)?, rows, columns].concat())
        }
        _ => Err(mismatch("multiply", a, b)),
    }
}

fn resize(site: Site) -> Rule<Shape> {
    let (node, mut shape) = (site.node, site.shape(0)?.to_vec());
    let sized = node.input(3).is_some() && !site.input(3).is_empty();
    let listed = |scales: &[f32]| scales.iter().map(|&scale| Num::real(scale.into())).collect();
    let given = match node.attribute("scales") {
        Some(scales) => Some(listed(&scales.floats)),
        None if sized => site.input(3).values.clone(),
        None => site.input(if node.inputs.len() == 2 { 1 } else { 2 }).values.clone(),
    };
    let plain = node.text("keep_aspect_ratio_policy").is_none_or(|policy| policy == "stretch")
        && (sized || node.text("coordinate_transformation_mode") != Some("tf_crop_and_resize"));
    for (index, axis) in site.axes(usize::MAX)?.into_iter().enumerate() {
        let value = given.as_ref().and_then(|given: &Vec<Num>| given.get(index)).filter(|_| plain);
        shape[axis] = match (value, shape[axis].int()) {
            (Some(size), _) if sized => size.clone(),
            // Runtimes multiply in single precision, and exporters count on its rounding.
            (Some(Num::Real(scale)), Some(length)) => {
                ((length as f32 * *scale as f32) as i64).into()
            }
            (Some(scale), _) => shape[axis].times(scale),
            (None, _) => Num::Unknown,
        };
    }
    Ok(shape)
}

fn attention(site: Site) -> Rule<Shape> {
    let (mut shape, width) = (site.shape(0)?.to_vec(), known(site.shape(2)?.last())?);
    let heads = |name| Num::from(site.node.int(name));
    *known(shape.last_mut())? = match site.shape(0)?.len() {
        3 => known(width.over(&heads("kv_num_heads")))?.times(&heads("q_num_heads")),
        _ => width.clone(),
    };
    Ok(shape)
}

fn recurrent(site: Site) -> Rule<Vec<Shape>> {
    let ([steps, batch, _], [directions, _, hidden]) = (site.shape(0)?, site.shape(2)?) else {
        return Err(Gap::Unknown);
    };
    if site.node.int("layout") == Some(1) {
        let (batch, steps) = (steps, batch);
        let state = vec![batch.clone(), directions.clone(), hidden.clone()];
        return Ok(vec![
            [&state[..1], std::slice::from_ref(steps), &state[1..]].concat(),
            state.clone(),
            state,
        ]);
    }
    let state = vec![directions.clone(), batch.clone(), hidden.clone()];
    Ok(vec![[vec![steps.clone()], state.clone()].concat(), state.clone(), state])
}
