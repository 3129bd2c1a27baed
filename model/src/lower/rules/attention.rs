//! Attention and rotary embeddings, as ONNX and as onnxruntime define them.

use crate::DataType;
use crate::infer::{Rule, known};
use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;

/// From `[batch, sequence, heads * width]` to `[batch, heads, sequence, width]`.
fn split_heads(x: Value, heads: i64) -> Rule<Value> {
    if x.rank()? == 4 {
        return Ok(x);
    }
    let width = x.fixed(2).ok().and_then(|all| all.checked_div(heads)).unwrap_or(-1);
    Ok(x.reshape_to(&[0, 0, heads, width]).transpose(&[0, 2, 1, 3]))
}

fn join_heads(x: Value) -> Value {
    let width = x.fixed(1).and_then(|heads| Ok(heads * x.fixed(3)?)).unwrap_or(-1);
    x.transpose(&[0, 2, 1, 3]).reshape_to(&[0, 0, width])
}

fn after<'w>(past: Option<Value<'w>>, now: Value<'w>) -> Value<'w> {
    past.map_or(now, |past| now.walk.concat(&[past, now], 2))
}

/// Each factor takes the root of the scale, so that their product stays small in FP16.
fn scores<'w>(query: Value<'w>, key: Value<'w>, scale: Option<f64>) -> Value<'w> {
    let root = match scale {
        Some(scale) => query.like(scale.sqrt()),
        None => query.length(3).cast(DataType::F32).binary("Pow", -0.25).cast(query.data_type()),
    };
    (query * root).binary("MatMul", key.transpose(&[0, 1, 3, 2]) * root)
}

/// How many places each key lies behind each query, if `offset` keys come before the first query.
fn distances<'w>(query: Value<'w>, key: Value<'w>, offset: Option<Value<'w>>) -> Value<'w> {
    query.length(2).range().before(1).plus(offset) - key.length(2).range()
}

/// What is added to the scores: 0 where `allowed`, and else `fill`.
fn penalty<'w>(allowed: Value<'w>, like: Value<'w>, fill: f64) -> Value<'w> {
    allowed.select(like.like(0.0), fill)
}

/// TensorRT's attention layer builds only where one of its fused kernels fits. The builder finds the
/// same kernels in the form that is written out, and there has others to fall back on.
pub fn may_lack_kernel(call: &Call) -> bool {
    let width = |index, heads| call.input(index).fixed(-1).ok()?.checked_div(call.int(heads, 1));
    let is_plain =
        |name: &str| ["is_causal", "kv_num_heads", "q_num_heads", "scale"].contains(&name);
    let is_square = call
        .input(0)
        .dim(-2)
        .is_ok_and(|rows| call.input(1).dim(-2).is_ok_and(|it| it.same(&rows)));
    let has_kernel = matches!(call.input(0).data_type(), DataType::F16 | DataType::BF16)
        && (call.node.inputs.len(), call.node.outputs.len()) == (3, 1)
        && call.node.attributes.iter().all(|it| {
            is_plain(&it.name) || it.int.unwrap_or(0) == 0 && it.float.unwrap_or(0.0) == 0.0
        })
        && matches!(width(0, "q_num_heads"), Some(16 | 32 | 64 | 128))
        && width(0, "q_num_heads") == width(2, "kv_num_heads")
        && (is_square || !call.flag("is_causal"));
    !has_kernel
}

pub fn standard<'w>(call: &Call<'w>) -> Outputs<'w> {
    let heads = |index, name| split_heads(call.input(index), call.int(name, 0));
    let query = heads(0, "q_num_heads")?;
    let keys = after(call.optional(4), heads(1, "kv_num_heads")?);
    let values = after(call.optional(5), heads(2, "kv_num_heads")?);
    let shared = |x: Value<'w>| match (query.dim(1)?.int(), x.dim(1)?.int()) {
        (Some(all @ ..=4096), Some(own @ 2..)) if all > own => {
            Ok(x.gather(1, call.walk.ints(&Vec::from_iter((0..all).map(|head| head * own / all)))))
        }
        _ => Ok(x),
    };
    let raw = scores(query, shared(keys)?, call.node.float("scale").map(f64::from));
    let capped = match call.float("softcap", 0.0) {
        0.0 => raw,
        cap => (raw / cap).unary("Tanh") * cap,
    };
    let bias = bias(call, query, keys)?;
    // A query that may see no key gives zeros. A causal mask alone leaves none such.
    let may_be_blind =
        call.optional(3).or(call.optional(6)).is_some() || call.int("left_window_size", -1) >= 0;
    let blind = bias
        .filter(|_| may_be_blind)
        .map(|bias| bias.reduce("ReduceMax", &[-1]).binary("Equal", f64::NEG_INFINITY));
    let unless_blind = |x: Value<'w>| blind.map_or(x, |blind| blind.select(x.like(0.0), x));
    let logits = capped.plus(bias.map(unless_blind));
    let precision =
        call.node.int("softmax_precision").map_or(logits.data_type(), DataType::from_code);
    let weights = logits.cast(precision).unary("Softmax").cast(values.data_type());
    let y = unless_blind(weights.binary("MatMul", shared(values)?));
    let shown = match call.int("qk_matmul_output_mode", 0) {
        0 => raw,
        1 => capped,
        2 => capped.plus(bias),
        _ => unless_blind(weights),
    };
    Ok(vec![if call.input(0).rank()? == 3 { join_heads(y) } else { y }, keys, values, shown])
}

/// The sum of the mask, and of minus infinity for each key that is out of a query's reach.
fn bias<'w>(call: &Call<'w>, query: Value<'w>, keys: Value<'w>) -> Rule<Option<Value<'w>>> {
    let lengths = call.optional(6).map(|lengths| lengths.before(3));
    let offset = match lengths {
        Some(lengths) => Some(lengths - query.length(2)),
        None => call.optional(4).map(|past| past.length(2)),
    };
    let behind = distances(query, keys, offset);
    let window = |name| Some(call.int(name, -1)).filter(|&size| size >= 0).map(|size| size as f64);
    let ahead = if call.flag("is_causal") { Some(0.0) } else { window("right_window_size") };
    let limits = [
        ahead.map(|most| behind.binary("Greater", -most - 1.0)),
        window("left_window_size").map(|most| behind.binary("Less", most + 1.0)),
        lengths.map(|lengths| keys.length(2).range().binary("Less", lengths)),
    ];
    let allowed = limits.into_iter().flatten().reduce(|a, b| a.binary("And", b));
    let reach = allowed.map(|allowed| penalty(allowed, query, f64::NEG_INFINITY));
    let Some(mut mask) = call.optional(3) else { return Ok(reach) };
    if mask.data_type() == DataType::Bool {
        mask = penalty(mask, query, f64::NEG_INFINITY);
    }
    // From opset 24 on it may stop short of the last keys.
    if call.walk.source_opset >= 24 && !mask.dim(-1)?.same(&keys.dim(2)?) {
        let amounts = [call.walk.ints(&[0]), keys.lengths([2]) - mask.lengths([-1])];
        mask = mask.pad(-1, call.walk.concat(&amounts, 0), f64::NEG_INFINITY);
    }
    Ok(Some(mask.cast(query.data_type()).plus(reach)))
}

/// onnxruntime's attention on `[query, keys, values]`, which are split into heads.
fn fused<'w>(
    call: &Call<'w>,
    [query, keys, values]: [Value<'w>; 3],
    padding: Option<Value<'w>>,
    bias: Option<Value<'w>>,
) -> Rule<Value<'w>> {
    if call.flag("do_rotary") || call.flag("past_present_share_buffer") {
        return obstacle("rotates its inputs, or shares a buffer between its past and its present");
    }
    let scale = Some(call.float("scale", 0.0)).filter(|&scale| scale != 0.0);
    let mut logits = scores(query, keys, scale).plus(bias);
    if let Some(mask) = padding {
        let places = keys.length(2).range().cast(mask.data_type());
        let allowed = match mask.rank()? {
            1 if mask.dim(0)?.differs(&query.dim(0)?) => {
                return obstacle("has a mask of start positions");
            }
            1 => places.binary("Less", mask.before(3)),
            2 => mask.unsqueeze(&[1, 2]).binary("Greater", 0.0),
            3 => mask.unsqueeze(&[1]).binary("Greater", 0.0),
            _ => return obstacle("has a mask of four axes"),
        };
        logits = logits + penalty(allowed, query, call.float("mask_filter_value", -10000.0));
    }
    if call.flag("unidirectional") {
        let behind = distances(query, keys, Some(keys.length(2) - query.length(2)));
        logits = logits + penalty(behind.binary("Greater", -1.0), query, f64::NEG_INFINITY);
    }
    Ok(join_heads(logits.unary("Softmax").binary("MatMul", values)))
}

/// onnxruntime's `Attention`, which holds the three projections too.
pub fn projected<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, weights, heads) = (call.input(0), call.input(1), call.int("num_heads", 1));
    let widths = match call.node.ints("qkv_hidden_sizes") {
        Some(&[query, key, value]) => [query, key, value],
        _ => [weights.fixed(1)? / 3; 3],
    };
    let project = |part: usize| {
        let start = widths[..part].iter().sum::<i64>();
        let own = |all: Value<'w>| all.slice(-1, start, start + widths[part]);
        split_heads(x.binary("MatMul", own(weights)).plus(call.optional(2).map(own)), heads)
    };
    let past = |part| call.optional(4).map(|past| past.gather(0, call.walk.int(part)));
    let (query, keys, values) =
        (project(0)?, after(past(0), project(1)?), after(past(1), project(2)?));
    let y = fused(call, [query, keys, values], call.optional(3), call.optional(5))?;
    Ok(vec![y, call.walk.concat(&[keys, values].map(|it| it.unsqueeze(&[0])), 0)])
}

pub fn multi_head<'w>(call: &Call<'w>) -> Outputs<'w> {
    if call.optional(2).is_none() || call.optional(8).is_some() {
        return obstacle("has packed inputs, or shares a buffer between its past and its present");
    }
    let (width, heads) = (call.input(0).fixed(2)?, call.int("num_heads", 1));
    let part = |index: usize, end| {
        let x = call.input(index);
        let bias = call.optional(3).filter(|_| matches!(x.rank(), Ok(3)));
        split_heads(x.plus(bias.map(|bias| bias.slice(0, index as i64 * width, end))), heads)
    };
    let (keys, values) =
        (after(call.optional(6), part(1, 2 * width)?), after(call.optional(7), part(2, END)?));
    let y = fused(call, [part(0, width)?, keys, values], call.optional(4), call.optional(5))?;
    Ok(vec![y, keys, values])
}

pub fn rotary<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = split_heads(call.input(0), call.int("num_heads", 0))?;
    let table = |index| {
        let all: Value = call.input(index);
        call.optional(3).map_or(all, |positions| all.gather(0, positions)).unsqueeze(&[1])
    };
    let (cos, sin, width) = (table(1), table(2), x.fixed(3)?);
    let rotated =
        Some(call.int("rotary_embedding_dim", 0)).filter(|&size| size > 0).unwrap_or(width);
    let interleaved = call.flag("interleaved");
    let [a, b] = match interleaved {
        true => [0, 1].map(|start| x.strided(3, start, rotated, 2)),
        false => [x.slice(3, 0, rotated / 2), x.slice(3, rotated / 2, rotated)],
    };
    let halves = [a * cos - b * sin, a * sin + b * cos];
    let mut y = match interleaved {
        true => call
            .walk
            .concat(&halves.map(|half| half.unsqueeze(&[4])), 4)
            .reshape_to(&[0, 0, 0, rotated]),
        false => call.walk.concat(&halves, 3),
    };
    if rotated < width {
        y = call.walk.concat(&[y, x.slice(3, rotated, END)], 3);
    }
    Ok(if call.input(0).rank()? == 3 { join_heads(y) } else { y }.into())
}

/// onnxruntime's has its inputs in another order, and may be given the first position alone.
pub fn fused_rotary<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, mut positions, cos) = (call.input(0), call.input(1), call.input(2));
    if positions.rank()? < 2 {
        positions = (x.length(-2).range() + positions).unsqueeze(&[0]);
    }
    let mut node =
        call.again(&[x, cos, call.input(3), positions]).without(&["is_packed_batching", "scale"]);
    if call.int("num_heads", 0) == 0 && x.rank()? == 3 {
        node = node.with("num_heads", known(x.fixed(2)?.checked_div(2 * cos.fixed(1)?))?);
    }
    Ok(node.all())
}
