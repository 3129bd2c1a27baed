//! The two losses, which an export for evaluation may end in.

use crate::lower::emit::Call;
use crate::lower::form::Outputs;

pub fn negative_log_likelihood<'w>(call: &Call<'w>) -> Outputs<'w> {
    let (scores, mut labels) = (call.input(0), call.input(1));
    let ignored = call.node.int("ignore_index").map(|index| labels.binary("Equal", index as f64));
    if let Some(ignored) = ignored {
        labels = ignored.select(labels.like(0.0), labels);
    }
    let weights = match call.optional(2) {
        Some(weights) => weights.gather(0, labels),
        None => scores.like(1.0).expand(labels.shape()),
    };
    let losses = -scores.gather_elements(1, labels.unsqueeze(&[1])).squeeze(&[1]) * weights;
    let [losses, weights] =
        [losses, weights].map(|x| ignored.map_or(x, |it| it.select(x.like(0.0), x)));
    let total = |x| call.walk.op("ReduceSum", &[x]).with("keepdims", 0).one();
    Ok(match call.text("reduction", "mean") {
        "none" => losses,
        "sum" => total(losses),
        _ => total(losses) / total(weights),
    }
    .into())
}

pub fn cross_entropy<'w>(call: &Call<'w>) -> Outputs<'w> {
    let logs = call.walk.op("LogSoftmax", &[call.input(0)]).with("axis", 1).one();
    let loss = call.again_as("NegativeLogLikelihoodLoss", &[logs, call.input(1), call.input(2)]);
    Ok(vec![loss.one(), logs])
}
