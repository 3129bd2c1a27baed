//! The fused operations that onnxruntime's optimisers write, apart from attention.

use crate::DataType;
use crate::infer::{Rule, known};
use crate::lower::emit::{Call, END, Value, obstacle};
use crate::lower::form::Outputs;

/// An operation that is the standard one of the same name, once out of its domain.
pub fn standard<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.again(&call.inputs()).all())
}

/// `BiasGelu` and `FastGelu`.
pub fn gelu<'w>(call: &Call<'w>) -> Outputs<'w> {
    let x = call.input(0).plus(call.optional(1));
    let kind = if call.op() == "FastGelu" { "tanh" } else { "none" };
    Ok(call.walk.op("Gelu", &[x]).with("approximate", kind).all())
}

pub fn split_gelu<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, half) = (call.input(0) + call.input(1), call.input(1).fixed(0)? / 2);
    Ok((x.slice(-1, 0, half) * x.slice(-1, half, END).unary("Gelu")).into())
}

pub fn bias_add<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok((call.input(0) + call.input(1) + call.input(2)).into())
}

fn normalized<'w>(call: &Call<'w>, op: &str, inputs: &[Value<'w>]) -> Value<'w> {
    call.walk
        .op(op, inputs)
        .with("axis", -1)
        .with("epsilon", call.float("epsilon", 1e-12) as f32)
        .one()
}

/// `SkipLayerNormalization` and `SkipSimplifiedLayerNormalization`.
pub fn skip_normalization<'w>(call: &Call<'w>) -> Outputs<'w> {
    let is_simple = call.op().contains("Simplified");
    let sum = call.input(0).plus(call.optional(if is_simple { 3 } else { 4 })) + call.input(1);
    let y = match is_simple {
        true => normalized(call, "RMSNormalization", &[sum, call.input(2)]),
        false => normalized(call, "LayerNormalization", &[sum, call.input(2), call.input(3)]),
    };
    let mean = sum.widened().reduce("ReduceMean", &[-1]);
    let centred = if is_simple { sum.widened() } else { sum.widened() - mean };
    let variance = (centred * centred).reduce("ReduceMean", &[-1]) + call.float("epsilon", 1e-12);
    Ok(vec![y, mean, variance.unary("Sqrt").unary("Reciprocal"), sum])
}

pub fn simple_normalization<'w>(call: &Call<'w>) -> Outputs<'w> {
    Ok(call.again_as("RMSNormalization", &call.inputs()).one().into())
}

pub fn embedding<'w>(call: &Call<'w>) -> Outputs<'w> {
    let ids = call.input(0);
    let positions = match call.optional(8) {
        Some(positions) => call.input(3).gather(0, positions),
        None => call.input(3).slice_between(0, call.walk.ints(&[0]), ids.lengths([1])),
    };
    let segments = call.optional(1).map(|segments| call.input(4).gather(0, segments));
    let sum = (call.input(2).gather(0, ids) + positions).plus(segments);
    let lengths = match call.optional(7) {
        Some(mask) => mask.binary("Equal", 1.0).cast(DataType::I32),
        None => ids * 0.0,
    };
    let y = normalized(call, "LayerNormalization", &[sum, call.input(5), call.input(6)]);
    Ok(vec![y, lengths.collapse("ReduceSum", &[1]), sum])
}

/// Does to the channels of `x`, which may be its last axis, what `work` does to axis 1.
pub fn channels_first<'w>(
    x: Value<'w>,
    are_last: bool,
    work: impl FnOnce(Value<'w>) -> Value<'w>,
) -> Rule<Value<'w>> {
    if !are_last {
        return Ok(work(x));
    }
    let last = x.rank()? - 1;
    work(x.move_axis(last, 1)?).move_axis(1, last)
}

pub fn group_normalization<'w>(call: &Call<'w>) -> Outputs<'w> {
    let y = channels_first(call.input(0), call.int("channels_last", 1) != 0, |x| {
        let [scale, bias] = [1, 2].map(|index| call.input(index).cast(x.data_type()));
        let node = call.walk.op("GroupNormalization", &[x, scale, bias]);
        node.with("num_groups", call.int("groups", 1))
            .with("epsilon", call.float("epsilon", 1e-5) as f32)
            .one()
    })?;
    Ok(if call.flag("activation") { y.unary("Swish") } else { y }.into())
}

fn activated<'w>(call: &Call<'w>, x: Value<'w>, parameters: &[Option<f32>]) -> Outputs<'w> {
    let Some(op) = call.node.text("activation") else { return Ok(x.into()) };
    if let ("Clip", &[Some(low), Some(high)]) = (op, parameters) {
        return Ok(call.walk.op(op, &[x, x.like(low.into()), x.like(high.into())]).all());
    }
    let named = ["alpha", "beta", "gamma"].into_iter().zip(parameters);
    let given = named.filter_map(|(name, value)| Some((name, (*value)?)));
    Ok(given.fold(call.walk.op(op, &[x]), |node, (name, value)| node.with(name, value)).all())
}

/// `FusedConv` and `NhwcConv`.
pub fn convolution<'w>(call: &Call<'w>) -> Outputs<'w> {
    let are_last = call.op() == "NhwcConv";
    let kernel = call.input(1);
    let kernel = if are_last { kernel.move_axis(kernel.rank()? - 1, 1)? } else { kernel };
    let y = channels_first(call.input(0), are_last, |x| {
        let node = call.again_as("Conv", &[x, kernel, call.input(2)]);
        node.without(&["activation", "activation_params"]).one()
    })?;
    let listed = call.node.attribute("activation_params").map(|list| &list.floats);
    let parameters: Vec<_> = listed.into_iter().flatten().copied().map(Some).collect();
    activated(call, y.plus(call.optional(3)), &parameters)
}

pub fn gemm<'w>(call: &Call<'w>) -> Outputs<'w> {
    let names = ["activation_alpha", "activation_beta", "activation_gamma"];
    let y = call.again_as("Gemm", &call.inputs()).without(&names).without(&["activation"]).one();
    activated(call, y, &names.map(|name| call.node.float(name)))
}

pub fn matrix_product<'w>(call: &Call<'w>) -> Outputs<'w> {
    let operand = |index, side: &str| {
        let mut x: Value = call.input(index);
        if call.flag(&format!("transBatch{side}")) {
            x = x.move_axis(0, x.rank()? - 2)?;
        }
        match call.flag(&format!("trans{side}")) && x.rank()? > 1 {
            true => x.move_axis(x.rank()? - 1, x.rank()? - 2),
            false => Ok(x),
        }
    };
    let (product, alpha) =
        (operand(0, "A")?.binary("MatMul", operand(1, "B")?), call.float("alpha", 1.0));
    Ok(if alpha == 1.0 { product } else { product * alpha }.into())
}

/// A softmax as before opset 13, over all axes from `axis` on.
pub fn flat_softmax(x: Value, axis: i64) -> Rule<Value> {
    if axis == -1 || axis == x.rank()? - 1 {
        return Ok(x.unary("Softmax"));
    }
    Ok(x.walk.op("Flatten", &[x]).with("axis", axis).one().unary("Softmax").reshape(x.shape()))
}

pub fn bias_softmax<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (x, bias) = (call.input(0), call.input(1));
    if bias.rank()? != x.rank()? && known(call.node.int("is_inner_broadcast"))? != 0 {
        return obstacle("has a bias with fewer axes than its data");
    }
    Ok(flat_softmax(x + bias, call.int("axis", 1))?.into())
}
